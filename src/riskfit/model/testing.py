"""Turn a term's name, or restrictions in words, into a Wald test of a model."""

from collections.abc import Sequence

import numpy as np

from riskfit.arrays import Floats
from riskfit.covariance.hypotheses import WaldTest, wald_test
from riskfit.covariance.restrictions import read_restrictions
from riskfit.design.formula.expansion import term_keys
from riskfit.design.terms.design import Design, Term
from riskfit.errors import RiskfitError, checked_level, listed, quoted
from riskfit.linalg.whitening import relies_on
from riskfit.model.reasons import no_covariance, single_source
from riskfit.model.record import FitRecord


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
    return found if len(found) >= len(keys) else []
