"""Predictions for made-up rows, in which some predictors vary and the rest stay typical."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from riskfit.arrays import Array, Floats
from riskfit.design.terms.blocks import Encoded, design_reading, encode
from riskfit.design.terms.design import Design
from riskfit.design.terms.levels import GAP
from riskfit.errors import RiskfitError
from riskfit.model.record import FitRecord
from riskfit.show.figures.scan import Scan
from riskfit.tables.batch import VERBATIM_MARK, Batch, Column, Labels, Numbers, Origin


@dataclass(frozen=True, slots=True, eq=False)
class Scenario:
    """A model, its rows, and each predictor's typical value: a number, or text as an object."""

    model: FitRecord
    scan: Scan
    typical: Mapping[str, Array]

    def predict(self, changes: Mapping[str, Array]) -> Floats:
        """Rows of predictions and the ends of their 95% intervals, with NaN for what is unknown.

        A made-up row may be outside a function's domain, or one that the data does not determine.
        """
        size = max(map(len, changes.values()), default=1)
        try:
            return self._predict(changes, size)
        except RiskfitError:
            if size == 1:
                return np.full((3, 1), np.nan)
        halves = (slice(size // 2), slice(size // 2, None))
        parts = (
            {name: v[half] if len(v) > 1 else v for name, v in changes.items()} for half in halves
        )
        return np.hstack(list(map(self.predict, parts)))

    def levels(self, name: str) -> tuple[Array, Floats]:
        """A column's labels, in the model's order, and how many rows have each."""
        for variable in self.model.design.variables.values():
            levels, source = variable.levels, variable.source
            if levels and source.kind == "name" and source.value == name:
                return np.array(levels.labels, object), np.array(levels.counts, float)
        labels, counts = np.unique(self.scan.columns[name], return_counts=True)
        return labels, counts.astype(float)

    def grid(self, name: str, trimmed: bool = False) -> Floats:
        """Values across a column's training range. One with just two, as 0 and 1, has those.

        If `trimmed`, tails that would take up most of the range are left out. In a periodic term
        even steps could trace a cycle that is not there, so the rows' own values are used.
        """
        values = np.unique(np.append(self.scan.columns[name], self.model.ranges.get(name, ())))
        values = np.asarray(values[~np.isnan(values)])
        if len(values) <= 2 or _is_periodic(self.model.design, name):
            return values
        if trimmed:
            sample = np.append(self.scan.columns[name], values[1])
            low, high = np.nanquantile(sample, [0.005, 0.995], method="nearest")
            if 0 < 2 * (high - low) < np.ptp(values):
                values = values[(low <= values) & (values <= high)]
        # Quantiles follow a curve where the rows are crowded, as near zero under a logarithm.
        crowded = np.quantile(values, np.linspace(0, 1, 30), method="nearest")
        return np.union1d(np.linspace(values[0], values[-1], 100), crowded)

    def _predict(self, changes: Mapping[str, Array], size: int) -> Floats:
        design, estimate = self.model.design, self.model.estimate
        encoded = encode_columns(self.model, {**self.typical, **changes})
        block, out = encoded.block, np.full((3, size), np.nan)
        if not block.size:
            return out
        fitted, margin = estimate.predictor.predict(block), np.full(block.size, np.nan)
        # With absorbed effects at their means, only changes are determined and have an interval.
        origin = encode_columns(self.model, self.typical).block if design.absorbed else None
        fitted[estimate.checksum.undetermined(estimate.predictor.scaling, block, origin)] = np.nan
        if estimate.covariance and estimate.whitening:
            margin = estimate.covariance.of_predictions(estimate.whitening, block, origin)
            margin *= special.stdtrit(estimate.covariance.degrees_of_freedom, 0.975)
        else:
            margin = special.ndtri(0.975) * _curve_errors(self.model, encoded, changes)
        out[:, encoded.evaluator.kept(np.arange(size))] = fitted, fitted - margin, fitted + margin
        return design.formula.family.mean(out) if design.formula.family else out


def encode_columns(model: FitRecord, values: Mapping[str, Array]) -> Encoded:
    """The rows that these predictors make. A column of one value is repeated."""
    design, size = model.design, max(map(len, values.values()), default=1)
    columns = {name: _column(v, size, name in design.dates) for name, v in values.items()}
    reading = design_reading(design, model.inputs.na, False)
    # No absorbed level is likely to have this key, so each category gives its mean effect.
    names = [name + mark for name in design.formula.uses.keys for mark in ("", VERBATIM_MARK)]
    keys = dict.fromkeys(names, np.full(size, 2, np.uint64))
    return encode(design, reading, False, Batch(size, columns, Origin(), keys), bool(keys))


def _curve_errors(model: FitRecord, encoded: Encoded, changed: Collection[str]) -> Floats:
    """The standard error of the changed column's own curves about their means, or NaN if none.

    With two changed columns it is NaN, since the doubt about their pair is not known.
    """
    variances = []
    terms = (term for term in model.design.terms if term.basis)
    for term, smooth in zip(terms, model.estimate.smooths, strict=False):
        if smooth.covariance is None or list(changed) != model.design.columns_of(term):
            continue
        assert term.basis
        if term.categories:
            ((codes, _),) = term.basis.entries([encoded.levels[term.categories[0][0]]])
            variances.append(np.append(smooth.covariance, np.nan)[codes.clip(-1)])
            continue
        x = encoded.evaluator.variable(model.design.variables[term.numbers[0]].node)
        codes, values = map(np.array, zip(*term.basis.entries([x]), strict=True))
        own = smooth.covariance[codes[:, None], codes]
        variances.append(np.einsum("in,ijn,jn->n", values, own, values))
    return np.sqrt(np.sum(variances, axis=0).clip(0)) if variances else np.full(1, np.nan)


def _column(values: Array, size: int, dated: bool) -> Column:
    if values.dtype == object:
        codes = np.where(values == GAP, -1, np.arange(len(values))).astype(np.int32)
        return Labels(np.resize(codes, size), values.tolist())
    return Numbers(np.broadcast_to(values, size), "date" if dated else "number")


def _is_periodic(design: Design, name: str) -> bool:
    parts = (part for variable in design.variables.values() for part in variable.node.walk())
    cycles = (part for part in parts if part.is_call("sin", "cos") or "%%" in part.tags)
    return any(node.value == name for cycle in cycles for node in cycle.walk())


def make_scenario(model: FitRecord, scan: Scan) -> Scenario:
    """Medians and commonest levels or, if no row could have them all, the real row nearest them."""
    typical: dict[str, Array] = {}
    scenario, distance = Scenario(model, scan, typical), np.zeros(len(scan.sample))
    for name, values in scan.columns.items():
        if values.dtype == object:
            labels, counts = scenario.levels(name)
            typical[name] = labels[[counts.argmax()]]
            distance += values != typical[name]
        else:
            known = values[~np.isnan(values)] if not np.isnan(values).all() else values
            typical[name] = np.quantile(known, [0.5], method="lower")
            distance += np.nan_to_num(np.abs(values - typical[name]) / (np.ptp(known) or 1), nan=1)
    if np.isnan(scenario.predict({})[0, 0]):
        row = [distance.argmin()]
        return replace(scenario, typical={name: v[row] for name, v in scan.columns.items()})
    return scenario


def ranked_predictors(model: FitRecord, scan: Scan) -> dict[str, str | None]:
    """The predictors, by their importance. A part of a date has that of its most important term.

    Each has the other column of its most important interaction, if it has one. A surface has its
    own chart, so it counts only if it outranks the column's own curve or pooled category.
    """
    design = model.design
    partners: dict[str, str | None] = {}
    columns = [design.columns_of(term) for term in design.terms]
    alone, spreads = set[str](), dict(scan.importance)
    for i in sorted(range(len(columns)), key=lambda i: -scan.contributions[i].sd):
        if design.terms[i].basis and len(columns[i]) == 1:
            alone.update(columns[i])
        for name in columns[i]:
            spreads.setdefault(name, scan.contributions[i].sd)
            other = next((other for other in columns[i] if other != name), None)
            drawn_apart = design.terms[i].basis and name in alone
            partners[name] = partners.get(name) or (None if drawn_apart else other)
    return dict(sorted(partners.items(), key=lambda pair: -spreads[pair[0]]))
