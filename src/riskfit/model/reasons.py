"""Why a fit, or a combination of its coefficients, has no standard error."""

import numpy as np

from riskfit.arrays import Floats, Mask
from riskfit.design.terms.design import Design, Term
from riskfit.errors import listed, quoted
from riskfit.losses import Logistic
from riskfit.model.record import Estimate, FitRecord

# Log odds beside an effect for every T rows are too large by about 1/(T - 1).
FEW_ROWS = 10

MATCHED = (
    "Matched sets need conditional logistic regression. For pairs, that is the logistic fit of "
    "the differences, as in first_is_yes ~ 0 + difference_in_x, on the pairs with one yes."
)


def incidental_bias(design: Design, estimate: Estimate) -> str:
    """The warning for log odds that stand beside an unshrunk effect for every few rows, or none.

    This is the incidental parameter problem. The effects may be absorbed or written as terms. A
    handful of levels is only a small sample, so there must be twice as many as each has rows.
    """
    if not isinstance(estimate.loss, Logistic) or estimate.response_kind != "binary":
        return ""
    layout, kept, trials = design.layout, ~estimate.aliased, float(estimate.checksum.count)
    if estimate.covariance and estimate.covariance.kind == "classical":
        trials = estimate.checksum.sums[0, layout.coded] / estimate.predictor.scaling.weight_scale
    sizes = {x.label: len(x.counts) for x in design.unshrunk_absorbed}
    for effects in () if estimate.penalty else layout.effects:
        # With no other coefficient, the effects are just the levels' own log odds.
        if (own := int(kept[effects.columns].sum()) + layout.intercept) < kept.sum():
            sizes[effects.label] = own
    label, levels = max(sizes.items(), key=lambda pair: pair[1], default=("", 1))
    if (rows := trials / levels) >= FEW_ROWS or levels < 2 * rows:
        return ""
    return (
        f"{quoted(label)} has an effect for every {rows:.2g} rows. Under the logistic loss that "
        "biases the other coefficients away from zero, by a factor of 2 with pairs, so there are "
        f"no standard errors. {MATCHED}"
    )


def no_covariance(model: FitRecord) -> str:
    """Why the fit has no standard errors at all."""
    what = "a penalty" if model.penalty else f"the {model.loss.name} loss"
    what = "flexible=True" if model.inputs.flexible else what
    biased = incidental_bias(model.design, model.estimate)
    return biased or f"This fit, with {what}, has no standard errors, and so no tests."


def single_source(model: FitRecord, combinations: Floats) -> str:
    """The reason for combinations of coefficients that a single row or cluster determines."""
    covariance = model.estimate.covariance
    assert covariance
    lost, used = np.isnan(model.se), combinations.any(axis=0) & ~model.estimate.aliased
    parts = [_named(model.design, term, lost, used) for term in model.design.terms]
    unit = "row"
    if covariance.kind.startswith("CR"):
        clusters = " or ".join(map(quoted, model.inputs.clusters))
        unit = f"cluster of {clusters}" if clusters else "run of periods"
    flat = "" if model.estimate.is_least_squares else ", or the loss is flat along them"
    return (
        f"The coefficients of {'; '.join(filter(None, parts)) or 'the intercept'} rest on a single "
        f"{unit}{flat}, so nothing shows how much they vary. Merge such levels with others, or "
        "leave them out for an answer about the rest."
    )


def _named(design: Design, term: Term, lost: Mask, used: Mask) -> str:
    """A term's used columns that are lost: as the fewest levels that hold just them, or by name."""
    own = slice(term.start, term.stop)
    lost, used = (lost & used)[own], used[own]
    if not lost.any():
        return ""
    codes, options = design.layout.places[own] - term.first_code, []
    for position, skip in () if term.basis else term.categories:
        variable = design.variables[position]
        codes, levels = np.divmod(codes, variable.columns(skip))
        found = np.unique(levels[lost])
        if variable.levels and (np.isin(levels, found) & used == lost).all():
            names = listed(variable.shown(variable.levels.labels[skip + i]) for i in found)
            options.append((len(found), f"the levels {names} of {quoted(variable.source.label)}"))
    return min(options)[1] if options else listed(np.array(design.names[own])[lost].tolist())
