"""Wald tests of a model's terms, and why a fit or a combination has no standard error."""

from collections.abc import Sequence

import numpy as np

from riskfit.arrays import Floats, Mask
from riskfit.covariance.matrix import WaldTest, read_restrictions, unspaced, wald_test
from riskfit.design.formula.expansion import term_keys
from riskfit.design.terms.design import Design, Term
from riskfit.errors import RiskfitError, checked_level, listed, quoted
from riskfit.linalg.whitening import relies_on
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
    what = "a constraint that binds" if model.estimate.bound else what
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


def test_hypothesis(model: FitRecord, hypothesis: str | Sequence[str], level: float) -> WaldTest:
    whitening, covariance = model.estimate.whitening, model.estimate.covariance
    if whitening is None or covariance is None:
        raise RiskfitError(no_covariance(model))
    parts = list(hypothesis) if isinstance(hypothesis, list | tuple) else [hypothesis]
    texts = [part for part in parts if isinstance(part, str)]
    if not texts or len(texts) < len(parts):
        raise RiskfitError("Give a term such as 'cut', text such as 'a = b', or a list of these.")
    restrictions = np.concatenate([_restrictions(model, text) for text in texts])
    aliased = model.estimate.aliased
    if (lost := aliased & restrictions[:, :-1].any(axis=0)).any():
        names = listed(model.terms[i] for i in lost.nonzero()[0])
        raise RiskfitError(f"There is no coefficient to test for the aliased {names}.")
    loadings, scales = whitening.loadings(model.design.layout)
    with np.errstate(all="ignore"):
        differences = restrictions @ np.append(np.nan_to_num(model.coef), 1)
        loadings = (restrictions[:, :-1] * scales) @ loadings
        single = relies_on(
            loadings / np.abs(loadings).max(axis=1)[:, None], covariance.unidentified
        )
    text = ", ".join(texts)
    if single.any():
        reason = single_source(model, restrictions[single, :-1])
        raise RiskfitError(f"{quoted(text)} has no {covariance.kind} test. {reason}")
    return wald_test(text, loadings, differences, covariance, checked_level(level))


def _restrictions(model: FitRecord, text: str) -> Floats:
    terms = _find_terms(model.design, text)
    if any(term.basis for term in terms) or text in model.design.labels[len(model.design.terms) :]:
        raise RiskfitError(
            f"{quoted(text)} is tuned or absorbed, so it has no Wald test. To see whether it "
            "helps, give compare the formula with it and without it."
        )
    if not terms:
        return read_restrictions(text, model.terms, [term.label for term in model.design.terms])
    columns = [i for x in terms for i in range(x.start, x.stop) if not model.estimate.aliased[i]]
    rows = np.equal.outer(columns, range(len(model.terms) + 1)).astype(np.float64)
    if not len(rows):
        raise RiskfitError(f"There is no coefficient to test: {quoted(text)} is aliased.")
    return rows


def _find_terms(design: Design, text: str) -> list[Term]:
    try:
        keys = set(term_keys(text, design.formula))
    except RiskfitError:
        keys = set()
    found = [term for term in design.terms if term.label == text or term.keys in keys]
    # A name with a space in it is no formula, so only its label can match.
    alike = [term for term in design.terms if unspaced(term.label) == unspaced(text) and not keys]
    found = found or alike * (len(alike) == 1)
    return found if len(found) >= len(keys) else []
