"""The coefficients' covariance, in well-conditioned coordinates, and Wald tests of restrictions."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from math import inf, isnan, nan

import numpy as np

from riskfit.arrays import Floats
from riskfit.design.formula.syntax import LONGEST, Node, parse
from riskfit.errors import RiskfitError, printable, quoted, suggestion
from riskfit.linalg.algebra import sandwich, times
from riskfit.linalg.whitening import Whitening, relies_on
from riskfit.passes.block import Block, Layout
from riskfit.risk.statistics import critical


@dataclass(frozen=True, slots=True, eq=False)
class EffectErrors:
    """How uncertain the eliminated categories' effects are, which have no coordinates.

    A level's effect is a share of its rows' mean residual: all of it if absorbed, less if pooled.
    So it has an error of its own, and falls by that share of any rise in those rows' x'β.

    Attributes:
        centre: The mean x of all rows, whitened.
        overall: The variance and the share for the rows' mean effect.
        levels: For each category a row of variances and one of shares, with no level if absorbed.
        centres: For each, the levels' effects on whitened x, with a column for each level. An
            earlier file has none, and a level's share of the `centre` serves.
    """

    centre: Floats
    overall: Floats
    levels: tuple[Floats, ...]
    centres: tuple[Floats, ...] = ()

    def of_rows(self, block: Block, axes: int | slice = slice(None)) -> tuple[Floats, Floats]:
        """Each row's pooled effects' variance, and what they take from its x on these `axes`.

        An unseen level has neither.
        """
        variances, rest = np.zeros(block.size), np.ones(block.size)
        for table, codes in zip(self.levels, block.absorbed, strict=True):
            variance, share = table[:, codes] * (codes >= 0)
            variances, rest = variances + variance, rest * (1 - share)
        if not self.centres:
            return variances, np.multiply.outer(self.centre[axes], 1 - rest)
        pairs = zip(self.centres, block.absorbed, strict=True)
        return variances, np.asarray(sum(own[axes, codes] * (codes >= 0) for own, codes in pairs))


@dataclass(frozen=True, slots=True, eq=False)
class Covariance:
    """`whitened` is the covariance of the fit's whitened coordinates, in the response's units.

    Its t statistics have `degrees_of_freedom`. It says nothing along the orthonormal `unidentified`
    directions, which a single row or cluster determines.
    """

    kind: str
    whitened: Floats
    degrees_of_freedom: float
    unidentified: Floats
    effects: EffectErrors | None = None

    def of_coefficients(
        self, whitening: Whitening, layout: Layout, threads: int | None = None
    ) -> tuple[Floats, Floats]:
        """Standard errors and their matrix, with NaN for what is aliased or undetermined."""
        loadings, scales = whitening.loadings(layout)
        matrix = sandwich(loadings, self.whitened, threads)
        scales[whitening.aliased(layout) | relies_on(loadings, self.unidentified)] = np.nan
        # A variance can leave the range of float64 where its root does not.
        with np.errstate(over="ignore"):
            errors = self._roots(matrix.diagonal(), loadings) * scales
            matrix *= scales
            matrix *= scales[:, None]
        return errors, matrix

    def of_predictions(
        self, whitening: Whitening, block: Block, origin: Block | None = None
    ) -> Floats:
        """sqrt(x'Vx) for each row, or for its difference from the one row of an `origin`."""
        errors, start = [np.zeros(0)], 0.0 if origin is None else whitening.whiten(origin)[:, :-1]
        for chunk in block.chunks(whitening.scaling.width):
            loadings = whitening.whiten(chunk)[:, :-1] - start
            own = self.effects.of_rows(chunk) if self.effects and origin is None else None
            errors.append(self.of_combinations(loadings, own))
        return np.concatenate(errors)

    def of_combinations(self, loadings: Floats, own: Sequence[Floats] | None = None) -> Floats:
        """The standard error of each row's combination of the whitened coordinates.

        Any eliminated effects in it have their `own` variances, and a part of the loadings.
        """
        loadings = loadings if own is None else loadings - own[1].T
        variances = np.einsum("ij,ij->i", times(loadings, self.whitened, 1), loadings)
        return self._roots(variances if own is None else variances + own[0], loadings)

    def _roots(self, variances: Floats, loadings: Floats) -> Floats:
        """NaN if undetermined, or negative by more than rounding, as two-way variances can be."""
        lengths = np.einsum("ij,ij->i", loadings, loadings)
        rounding = 1e-12 * np.abs(self.whitened.diagonal()).max(initial=0) * lengths
        unknown = (variances < -rounding) | relies_on(loadings, self.unidentified)
        return np.where(unknown, np.nan, np.sqrt(variances.clip(0)))


@dataclass(frozen=True, slots=True)
class WaldTest:
    """F = (Rβ - r)'(RVR')⁻¹(Rβ - r)/df, on `df` and `df_residual` degrees of freedom.

    Where the dispersion is known `df_residual` is infinite, and df·F is Wald's chi-squared.
    A single restriction also has the `estimate` of its left side less its right side, with a
    standard error and an interval at `level`. For several restrictions these are NaN.
    """

    hypothesis: str
    statistic: float
    df: int
    df_residual: float
    p_value: float
    vcov: str
    estimate: float = nan
    std_error: float = nan
    conf_low: float = nan
    conf_high: float = nan
    level: float = nan

    def __str__(self) -> str:
        test = (
            f"{printable(self.hypothesis)}: F({self.df}, {self.df_residual:.0f}) = "
            f"{self.statistic:.4g}, p = {self.p_value:.3g}, with {self.vcov} errors"
        )
        if isnan(self.estimate):
            return test
        return (
            f"{test}\nEstimate {self.estimate:.4g}, standard error {self.std_error:.4g}, "
            f"{100 * self.level:g}% interval {self.conf_low:.4g} to {self.conf_high:.4g}"
        )


def wald_test(
    hypothesis: str, loadings: Floats, differences: Floats, covariance: Covariance, level: float
) -> WaldTest:
    """`differences` are Rβ - r, and `loadings` is R in the covariance's whitened coordinates."""
    from scipy import special

    sizes = np.abs(loadings).max(axis=1)
    if not (sizes.all() and np.isfinite(sizes).all() and np.isfinite(differences).all()):
        raise RiskfitError("Each restriction needs a coefficient, and finite numbers.")
    loadings, differences = loadings / sizes[:, None], differences / sizes
    # Orthonormal restrictions keep the columns' ill-conditioning from being squared.
    frame, triangle = np.linalg.qr(loadings.T)
    if len(differences) > len(frame) or np.abs(triangle.diagonal()).min() < 1e-13:
        raise RiskfitError("The restrictions repeat or contradict one another.")
    variances, axes = np.linalg.eigh(frame.T @ covariance.whitened @ frame)
    if variances[0] < -1e-12 * np.abs(covariance.whitened).max():
        raise RiskfitError(
            f"The two-way variance is negative for {quoted(hypothesis)}, as it can be with few "
            "clusters. Clustering on one column gives a test that ignores the other's dependence."
        )
    if not variances[0] > 1e-13 * variances[-1]:
        raise RiskfitError(
            f"The {covariance.kind} covariance is singular for {quoted(hypothesis)}: the fit is "
            "exact, or there are too few rows or clusters for so many restrictions."
        )
    along = axes.T @ np.linalg.solve(triangle.T, differences)
    with np.errstate(over="ignore"):
        statistic = float(np.square(along / np.sqrt(variances)).mean())
    count, spare = len(differences), covariance.degrees_of_freedom
    chi_squared = special.chdtrc(count, count * statistic)
    p_value = float(chi_squared if spare == inf else special.fdtrc(count, spare, statistic))
    test = hypothesis, statistic, count, spare, p_value, covariance.kind
    if count > 1:
        return WaldTest(*test)
    estimate = float(differences[0] * sizes[0])
    error = float(covariance.of_combinations(loadings)[0] * sizes[0])
    margin = error * critical(level, spare)
    return WaldTest(*test, estimate, error, estimate - margin, estimate + margin, level)


def read_restrictions(text: str, names: Sequence[str], terms: Sequence[str]) -> Floats:
    """Rows [R, -r] for text such as `x = 0, 2*a - b = 1`. `terms` only serve to correct a typo."""
    if len(text) > LONGEST:
        raise RiskfitError(f"A hypothesis can have at most {LONGEST:,} characters.")
    equations, rows = _numbered(text, names, terms).split(","), []
    if sum(max(equation.count("="), 1) for equation in equations) > len(names) + 1:
        raise RiskfitError("There are more restrictions than coefficients.")
    try:
        for tree in map(parse, equations):
            with np.errstate(all="ignore"):
                if "=" in tree.tags:
                    sides = [_linear(side, len(names)) for side in tree.parts]
                    rows += [left - right for left, right in pairwise(sides)]
                else:
                    rows.append(_linear(tree, len(names)))
    except RiskfitError:
        raise RiskfitError(
            f"{quoted(text)} is neither a term nor linear restrictions such as "
            "'a = 0, (b + c)/2 = 1'."
        ) from None
    return np.array(rows)


def unspaced(text: str) -> str:
    return "".join(text.split())


def _numbered(text: str, names: Sequence[str], terms: Sequence[str]) -> str:
    """The text with each coefficient's position, in backticks, in place of its name.

    A name such as `cut[Very Good]` is outside the formula's grammar, so names are found first.
    The longest that fits is taken. Its spacing is free, unless only that tells two names apart.
    """
    places = {spelt: i for i, name in enumerate(names) for spelt in (name, f"`{name}`")}
    alike, whole = Counter(map(unspaced, names)), unspaced(text)
    present = [name for name in places if name and unspaced(name) in whole]
    present.sort(key=lambda name: (len(unspaced(name)), len(name)), reverse=True)
    # A column named `a-b` must not capture the difference `a - b`.
    free = {unspaced(x): x for x in present if re.match(r"[\w. ]+[(\[:]", x)}
    free = {key: name for key, name in free.items() if alike[key] == 1}
    spellings = (
        r"\s*".join(map(re.escape, re.findall(r"\w+|\S", x) if unspaced(x) in free else [x]))
        for x in present
    )
    pattern = (
        rf"(?P<name>{'|'.join(spellings) or '(?!)'})(?![\w.:\[])"
        r"|(?P<number>[0-9.]+(?:[eE][-+]?[0-9]+)?)|(?P<symbol>==|[-+*/^()=,;])|"
        r"\S(?:\([^()]*\)|\[[^\[\]]*\]|[^-+*/=,;])*"
    )
    pieces, previous = [], None
    for token in re.finditer(pattern, text):
        if token.lastgroup is None:
            word = token[0].rstrip(" " if "(" in token[0] else " )")
            advice = suggestion(word, dict.fromkeys([*terms, *names]))
            raise RiskfitError(f"The model has no term or coefficient {quoted(word)}. {advice}")
        if token.lastgroup == "name":
            name = free.get(unspaced(token[0]), token[0])
            pieces.append("*" * (previous == "number") + f"`{places[name]}`")
        else:
            pieces.append({"==": "=", ";": ","}.get(token[0], token[0]))
        previous = token.lastgroup
    return " ".join(pieces)


def _linear(node: Node, size: int) -> Floats:
    """The expression's factor on each of `size` coefficients, and then its constant."""
    if node.kind in ("name", "number"):
        row = np.zeros(size + 1)
        place, value = (int(node.value), 1.0) if node.kind == "name" else (size, float(node.value))
        row[place] = value
        return row
    if node.kind == "prefix":
        return _linear(node.parts[0], size) * (-1 if node.value == "-" else 1)
    if node.kind != "chain":
        raise node.error("This is not linear.")
    total = _linear(node.parts[0], size)
    for operator, part in zip(node.tags, node.parts[1:], strict=True):
        other = _linear(part, size)
        if operator in "+-":
            total = total + other if operator == "+" else total - other
        elif operator in "*/" and not other[:-1].any():
            total = total * other[-1] if operator == "*" else total / other[-1]
        elif operator == "*" and not total[:-1].any():
            total = total[-1] * other
        else:
            raise node.error("This is not linear.")
    return total
