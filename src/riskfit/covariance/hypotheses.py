"""Wald tests of linear restrictions on the coefficients."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from riskfit.arrays import Floats
from riskfit.covariance.matrix import Covariance
from riskfit.errors import RiskfitError, printable, quoted, suggestion
from riskfit.linalg.whitening import relies_on

_NUMBER = r"(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
_TOKEN = re.compile(rf"(?P<number>{_NUMBER})|(?P<symbol>==|[-+*/=,;])")
LONGEST = 100_000


@dataclass(frozen=True, slots=True)
class WaldTest:
    """F = (Rβ - r)'(RVR')⁻¹(Rβ - r)/df, on `df` and `df_residual` degrees of freedom."""

    hypothesis: str
    statistic: float
    df: int
    df_residual: float
    p_value: float
    vcov: str

    def __str__(self) -> str:
        return (
            f"{printable(self.hypothesis)}: F({self.df}, {self.df_residual:.0f}) = "
            f"{self.statistic:.4g}, p = {self.p_value:.3g}, with {self.vcov} errors"
        )


def wald_test(hypothesis: str, loadings: Floats, gaps: Floats, covariance: Covariance) -> WaldTest:
    """Each restriction is missed by its gap, and moves with z by its row of `loadings`."""
    from scipy import special

    sizes = np.abs(loadings).max(axis=1)
    if not (sizes.all() and np.isfinite(sizes).all() and np.isfinite(gaps).all()):
        raise RiskfitError("Each restriction needs a coefficient, and finite numbers.")
    loadings, gaps = loadings / sizes[:, None], gaps / sizes
    if relies_on(loadings, covariance.unidentified).any():
        raise RiskfitError(
            f"{quoted(hypothesis)} involves a coefficient that a single row or cluster determines, "
            f"so it has no {covariance.kind} test. Merge rare levels, or use vcov='classical'."
        )
    # Orthonormal restrictions keep the columns' ill-conditioning from being squared.
    frame, triangle = np.linalg.qr(loadings.T)
    if len(gaps) > len(frame) or np.abs(triangle.diagonal()).min() < 1e-13:
        raise RiskfitError("The restrictions repeat or contradict one another.")
    variances, axes = np.linalg.eigh(frame.T @ covariance.whitened @ frame)
    if not variances[0] > 1e-13 * variances[-1]:
        raise RiskfitError(
            f"The {covariance.kind} covariance is singular for {quoted(hypothesis)}: the fit is "
            "exact, or there are too few rows or clusters for so many restrictions."
        )
    along = axes.T @ np.linalg.solve(triangle.T, gaps)
    with np.errstate(over="ignore"):
        statistic = float(np.square(along / np.sqrt(variances)).mean())
    p_value = float(special.fdtrc(len(gaps), covariance.degrees_of_freedom, statistic))
    return WaldTest(
        hypothesis, statistic, len(gaps), covariance.degrees_of_freedom, p_value, covariance.kind
    )


def read_restrictions(text: str, names: Sequence[str], terms: Sequence[str]) -> Floats:
    """Rows [R, -r] for text such as `x = 0, 2*a - b = 1`. `terms` only serve to correct a typo."""
    if len(text) > LONGEST:
        raise RiskfitError(f"A hypothesis can have at most {LONGEST:,} characters.")
    rows, sides = [], [np.zeros(len(names) + 1)]
    factor, column, operator = 1.0, -1, "*"
    tokens = [*_tokens(text, names, terms), ","]
    for position, token in enumerate(tokens):
        if isinstance(token, float) and operator and (token or operator == "*"):
            factor, operator = factor * token if operator == "*" else factor / token, ""
        elif isinstance(token, int) and column < 0 and operator != "/":
            if not operator and not isinstance(tokens[position - 1], float):
                break
            column, operator = token, ""
        elif token in ("+", "-") and operator:
            factor *= -1 if token == "-" else 1
        elif not isinstance(token, str) or operator:
            break
        elif token in "*/":
            operator = token
        else:
            sides[-1][column] += factor
            factor, column, operator = -1.0 if token == "-" else 1.0, -1, "*"
            if token in ",;":
                right = sides[1:] or [0 * sides[0]]
                rows += [left - other for left, other in zip(sides, right, strict=False)]
                sides = []
            if token not in "+-":
                sides.append(np.zeros(len(names) + 1))
            if len(rows) + len(sides) > len(names) + 2:
                raise RiskfitError("There are more restrictions than coefficients.")
    else:
        return np.array(rows)
    raise RiskfitError(
        f"{quoted(text)} is neither a term nor linear restrictions such as 'a = 0, 2*b - c = 1'."
    )


def _tokens(text: str, names: Sequence[str], terms: Sequence[str]) -> list[str | int | float]:
    """Symbols, positions of coefficients and numbers. The longest name that fits is taken."""
    positions = {spelt: i for i, name in enumerate(names) for spelt in (name, f"`{name}`")}
    lengths = sorted({len(name) for name in positions if name}, reverse=True)
    tokens: list[str | int | float] = []
    while text := text.lstrip():
        name = next((text[:n] for n in lengths if text[:n] in positions), "")
        token = _TOKEN.match(text)
        if name and not re.match(r"[\w.\[]", text[len(name) :]):
            tokens.append(positions[name])
            text = text[len(name) :]
        elif token:
            tokens.append(float(token[0]) if token["number"] else token[0][0])
            text = text[token.end() :]
        else:
            word = re.split(r"\s*[-+*/=,;]", text)[0]
            advice = suggestion(word, dict.fromkeys([*terms, *names]))
            raise RiskfitError(f"The model has no term or coefficient {quoted(word)}. {advice}")
    return tokens
