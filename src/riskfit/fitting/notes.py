"""Remarks that apply to a fit by any method, made only where there is something to act on."""

from collections.abc import Iterator
from math import isnan, log

import numpy as np

from riskfit.arrays import Mask
from riskfit.covariance.meats import CLUSTER_KINDS
from riskfit.design.survey.learning import Learned, fill_advice
from riskfit.design.terms.design import Design, Variable
from riskfit.design.terms.levels import CROSS, GAP, KeyedCategory
from riskfit.errors import counted, listed, quoted
from riskfit.model.record import Estimate
from riskfit.passes.nesting import counts_without_singletons
from riskfit.passes.rows import Rows
from riskfit.risk.moments import LossMoments
from riskfit.risk.scoring import FitLosses
from riskfit.solvers.further_levels import Iterated
from riskfit.solvers.solution import Solution

FEW_CLUSTERS = 30


def data_notes(learned: Learned, design: Design) -> Iterator[str]:
    survey = learned.survey
    yield from survey.reading_notes()
    if survey.used < survey.rows:
        spelt = any(map(any, survey.spellings.values()))
        advice = " If such a spelling is a real level, replace the spellings with na." * spelt
        if 10 * survey.used < 9 * survey.rows:
            advice += fill_advice([design.formula], survey)
        yield f"Dropped {counted(survey.rows - survey.used, 'row')}: {survey.causes()}.{advice}"
    if survey.filled:
        yield (
            f"Filled the gaps in rows that are used: {survey.causes(survey.filled)}. A number gets "
            f"its mean and an is.na term, and a category the level {GAP}."
        )
    for name in learned.codes:
        labels = design.levels[repr(name)].labels
        yield f"{quoted(name)} is treated as a category, with the levels {listed(labels)}."
    for name in survey.numerals:
        amounts = any(survey.units.get(name, ()))
        if survey.numerals[name] and not amounts and name not in design.formula.uses.numbers:
            yield (
                f"{quoted(name)} is stored as text but is treated as numbers. If they are codes, "
                "wrap it in C()."
            )
    for name, twins in learned.twins.items():
        yield (
            f"{quoted(name)} has the levels {listed(twins)}, which differ only in letter case, "
            "spacing or punctuation. If they mean the same, spell them alike."
        )
    for variable in design.variables.values():
        if variable.levels and len(variable.levels.labels) == 1:
            yield (
                f"{quoted(variable.node.label)} is constant: its only level on the rows used is "
                f"{quoted(variable.levels.labels[0])}."
            )


def absorption_notes(rows: Rows, design: Design, solution: Solution) -> Iterator[str]:
    if not design.absorbed or any(design.layout.pooled):
        return
    if singletons := rows.count - int(rows.once(counts_without_singletons)[0].sum()):
        lone = ((own, (own.counts == 1).nonzero()[0].tolist()) for own in design.absorbed)
        alone = "; ".join(
            f"{quoted(own.label)} has a single row of {listed_levels(own, codes, 3)}"
            for own, codes in lone
            if codes
        )
        yield (
            f"{counted(singletons, 'singleton')}: the effects fit such a row exactly, so it tells "
            f"nothing about the coefficients. {alone}."
        )
    if free := sum(len(own.counts) - 1 for own in design.absorbed) + 1 - solution.absorbed_rank:
        yield (
            f"The data leaves {free:,} of the absorbed effects undetermined, as when no rows link "
            "some groups of levels. Compare effects only within a group."
        )
    elimination = solution.curvature and solution.curvature.elimination
    if elimination and isinstance(elimination.system, Iterated):
        yield (
            "The absorbed effects were solved iteratively, so leverage, and the risk that rests on "
            "it, are estimated by random projections."
        )


def level_name(category: KeyedCategory | Variable, code: int) -> str:
    if isinstance(category, KeyedCategory):
        return str(category.labels[code]).replace(CROSS, ":")
    assert category.levels
    return category.shown(category.levels.labels[code])


def listed_levels(category: KeyedCategory | Variable, codes: list[int], limit: int = 8) -> str:
    """Of what may be millions, only those that are shown are looked up."""
    names = [level_name(category, code) for code in codes[:limit]]
    return listed(names + [""] * (len(codes) - limit), limit)


def aliasing_notes(estimate: Estimate, design: Design) -> Iterator[str]:
    if not estimate.aliased.any():
        return
    names = named_columns(design, estimate.aliased)
    note = f"Dropped as constant or as a combination of other columns (aliased): {names}."
    if design.unshrunk_absorbed:
        note = (
            f"Dropped {counted(int(estimate.aliased.sum()), 'column')} that the absorbed effects "
            f"determine, alone or with other columns (aliased): {names}."
        )
    if (probe := estimate.checksum.probe) is not None:
        # The columns, other than the intercept, that some aliased column is a combination of.
        places = design.layout.places
        sizes = (np.abs(probe[0]) * np.sqrt(estimate.checksum.sums[0]))[places]
        involved = (sizes > 1e-7 * sizes.max()) & (places != design.layout.coded)
        if (absorbing := involved & ~estimate.aliased).any():
            note += (
                " The data cannot tell such a column's effect from theirs, so it is part of the "
                f"coefficients of {named_columns(design, absorbing)}."
            )
    yield note


def named_columns(design: Design, columns: Mask) -> str:
    """The columns by name or, where they are many of a term's, by the term."""
    names = ["Intercept"] * bool(design.layout.intercept and columns[0])
    for term in design.terms:
        own = [design.names[i] for i in range(term.start, term.stop) if columns[i]]
        names += [term.label] if len(own) > 8 and 2 * len(own) > term.stop - term.start else own
    return listed(names)


def fit_notes(estimate: Estimate, losses: FitLosses) -> Iterator[str]:
    yield from _unscored_note(estimate, losses)
    if estimate.clusters is not None and estimate.clusters < FEW_CLUSTERS:
        yield (
            f"There are only {estimate.clusters} clusters. With fewer than {FEW_CLUSTERS}, the "
            "intervals tend to be too narrow."
        )
    covariance = estimate.covariance
    if covariance and covariance.kind in CLUSTER_KINDS:
        fewest = covariance.degrees_of_freedom + 1
        if fewest < min(FEW_CLUSTERS, estimate.clusters or 0):
            yield (
                f"The second cluster column has only {fewest:.0f} clusters. With fewer than "
                f"{FEW_CLUSTERS}, two-way errors are unreliable, and one is left blank if its "
                "variance comes out negative."
            )
    moments = losses.held_out
    effective = moments.weight**2 / moments.second[0] if moments.count and moments.second[0] else 1
    if effective < min(moments.count / 4, 20):
        what = "weights" if estimate.clusters is None else "clusters' sizes or weights"
        yield (
            f"The {what} are so uneven that the risk rests on about {effective:.0f} of them. "
            "Do not rely on its interval."
        )
    if estimate.risk.n:
        yield from _tail_note(estimate, moments)
    if not isnan(correlation := estimate.risk.serial_correlation):
        yield dependence_note(correlation)


def dependence_note(correlation: float) -> str:
    return (
        f"Neighbouring rows' errors are correlated ({correlation:.2f}). Unless the rows are only "
        "sorted, the intervals are too narrow. If they come in groups, as in a panel, name that "
        "column as cluster= (--cluster). For a time series, name its order as time= (--time)."
    )


def _unscored_note(estimate: Estimate, losses: FitLosses) -> Iterator[str]:
    left_out, covariance = estimate.checksum.count - losses.scored, estimate.covariance
    grouped = covariance and covariance.kind in CLUSTER_KINDS
    unit = "cluster" if grouped and estimate.clusters else "row"
    if estimate.risk.tested:
        unit = "cluster or run of periods" if grouped else unit
    elif estimate.clusters and not losses.scored and not estimate.risk.unscored:
        yield (
            "Every cluster has a coefficient of its own, so nothing can be predicted for a new "
            "cluster and there is no risk to report. Drop that term for the risk on new clusters, "
            "or drop the cluster option for the risk on new rows of these clusters."
        )
    elif left_out and not estimate.risk.unscored:
        exact = estimate.is_least_squares and (estimate.known_clusters or not estimate.clusters)
        why = "of leverage 1" if exact else "that the other rows cannot predict"
        yield (
            f"The risk leaves out {counted(left_out, 'row')} {why}, as when a level occurs "
            "nowhere else."
        )
    if covariance is not None and len(covariance.unidentified):
        flat = "" if estimate.is_least_squares else ", or if the loss is flat along it"
        yield f"A coefficient has no standard error if it rests on a single {unit}{flat}."


def _tail_note(estimate: Estimate, moments: LossMoments) -> Iterator[str]:
    loss, count = estimate.loss, moments.count
    yield from loss.remarks(estimate.risk.log_estimate)
    if count < 30 or loss.indicator or loss.logarithmic or not moments.mean:
        return
    share = sum(moments.largest[-5:]) * moments.unit / (moments.mean * moments.weight)
    # About what the five largest squares, or fourth powers, of that many normal errors carry.
    square, steep = 2 * log(count / 5), loss.power == 4
    usual = 5 * (square**2 / 3 if steep else square) / count
    if share > min(max(2 * usual, 0.2), 0.98 if steep else 0.8):
        units = "rows" if estimate.clusters is None else "clusters"
        yield (
            f"Five {units} carry {min(share, 1):.0%} of the held-out loss. Check them for "
            "mistakes. If they are real, rarer and larger errors may exist, which the interval "
            "cannot fully allow for."
        )
