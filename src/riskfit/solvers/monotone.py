"""Keep a prediction monotone in some columns, by linear inequalities on the coefficients.

Between knots a term is a polynomial, which rises if its Bernstein coefficients do. At each such
place, the terms' slopes must add up to at least 0 whatever their other variables hold. Those
choices multiply, so only the inequalities that a trial solution breaks are ever written out.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from math import comb, isnan, nan
from typing import Any, NamedTuple

import numpy as np

from riskfit.arrays import Floats, Integers, Mask
from riskfit.design.formula.functions import STATISTICS
from riskfit.design.formula.syntax import Node, arguments
from riskfit.design.terms import transforms
from riskfit.design.terms.bases import SplineMargin
from riskfit.design.terms.design import Design, Term, Variable
from riskfit.design.terms.levels import GAP
from riskfit.errors import RiskfitError, quoted
from riskfit.linalg.algebra import inverse_root, symmetric
from riskfit.linalg.predictor import Predictor
from riskfit.solvers.system import Factor, System
from riskfit.threads import one_blas_thread

# Functions that never fall as their first argument rises.
_RISING = (
    *("I", "as.numeric", "as.Date", "year", "center", "standardize", "scale", "ns", "cut"),
    *("log", "log1p", "log2", "log10", "sqrt", "exp", "expm1", "tanh", "sinh", "asinh", "atan"),
    *("floor", "ceil", "ceiling", "trunc", "round", "np.round", "sign", "np.clip", "offset"),
)
# An inequality holds if it fails by no more than this share of its terms' sizes.
ROUNDING = 1e-14
# This share of the diagonal ties a penalised step to the last, so that twin columns have a minimum.
PROXIMAL = 1e-10
MOST_ROUNDS = 2000


class Slopes(NamedTuple):
    """A `column`'s slopes at some `places`, signed so that they must not be negative.

    Each of the `groups` is a sparse matrix for some terms that share no other variable with the
    rest. For each place in turn, it has a row for every value of those variables.
    """

    column: str
    places: int
    groups: list[Any]


class Nearest(NamedTuple):
    """The `coefficients`, the inequalities' `force` A'μ on them, and the columns that are bound."""

    coefficients: Floats
    force: Floats
    bound: set[str]


@dataclass(frozen=True, slots=True, eq=False)
class Cone:
    """The coefficients b with Ab ≥ 0, for scaled columns in the kernels' order."""

    slopes: Sequence[Slopes]

    def broken(self, own: Floats, scales: Floats) -> dict[tuple[Any, ...], Floats]:
        """The row of A that fails the most at each place, by a key that starts with its column."""
        found, real = {}, own * scales
        for number, (column, places, groups) in enumerate(self.slopes):
            values, picks = np.zeros(places), []
            for group in groups:
                each = (group @ real).reshape(places, -1)
                picks.append(each.argmin(axis=1) + np.arange(places) * each.shape[1])
                values += each.min(axis=1)
            if (values < 0).any():
                chosen = np.array(picks)[:, values < 0]
                rows = scales * sum(x[i].toarray() for x, i in zip(groups, chosen, strict=True))
                fails = np.einsum("ij,j->i", rows, own) < -ROUNDING * np.abs(rows * own).sum(axis=1)
                for key, row in zip(chosen.T[fails].tolist(), rows[fails], strict=True):
                    found[column, number, *key] = row
        return found

    def holds(self, predictor: Predictor) -> bool:
        return not self.broken(-predictor.combination[0, :-1], predictor.scaling.column_scales())

    def nearest(
        self, start: Floats, root: Floats, scales: Floats, signs: Floats | None = None
    ) -> Nearest:
        """The b = start + root'z in the cone that has the least |z|, and any `signs` that it must.

        Lawson and Hanson turn that into non-negative least squares. Each round solves it for the
        inequalities that bound the last round's solution, and those that this broke.
        """
        from scipy.optimize import nnls

        own, rows = start, dict[tuple[Any, ...], Floats]()
        whitened, active, force = rows.copy(), rows.copy(), np.zeros(len(start))
        distance, stalls = 0.0, 0
        for turn in range(MOST_ROUNDS):
            new = self.broken(own, scales)
            for j in () if signs is None else (signs * own < 0).nonzero()[0].tolist():
                new["", j] = -np.sign(own[j]) * np.eye(1, len(own), j)[0]
            with one_blas_thread():
                keys = [key for key in new if key not in rows]
                images = np.array([new[key] for key in keys]).reshape(-1, len(own)) @ root.T
                keys = [k for k, image in zip(keys, images, strict=True) if image.any()]
                # Where a surface is flat, rounding alone breaks ever new inequalities.
                if not keys or stalls > 8:
                    return Nearest(own, force, {key[0] for key in active})
                whitened |= zip(keys, images[images.any(axis=1)], strict=True)
                rows = active if turn % 2 and not stalls else rows
                rows = rows | {key: new[key] for key in keys}
                whitened = {key: whitened[key] for key in rows}
                plain, turned = (np.array([*x.values()]) for x in (rows, whitened))
                norms = np.linalg.norm(turned, axis=1, keepdims=True)
                plain, turned = plain / norms, turned / norms
                unit = float((gaps := -plain @ start).max())
                matrix = np.vstack([turned.T, gaps / unit])
                weights = nnls(matrix, np.eye(1, len(matrix))[0, ::-1], maxiter=50 * len(gaps))[0]
                binds = weights > 0
                active = {key: rows[key] for key, x in zip(rows, binds, strict=True) if x}
                # Solving again for what is left restores the digits that a far start has lost.
                inverse, own, plain = np.linalg.pinv(turned[binds]), start, plain[binds]
                multipliers = inverse.T @ (inverse @ gaps[binds])
                before, distance = distance, float(multipliers @ gaps[binds])
                stalls = (stalls + 1) * (distance <= before * (1 + ROUNDING))
                for _ in range(3):
                    own = own - (inverse @ (plain @ own)) @ root
                force = (multipliers * [bool(key[0]) for key in active]) @ plain
            used = (plain != 0) & (own != 0)
            own[used[used.sum(axis=1) == 1].any(axis=0)] = 0
        raise RiskfitError("The monotone fit did not converge. Try fewer terms.")

    def projected(self, factor: Factor, predictor: Predictor) -> tuple[Predictor, set[str]]:
        """The predictor in the cone that is nearest by a factor's matrix, and the bound columns."""
        start, scales = -predictor.combination[0, :-1], predictor.scaling.column_scales()
        own, _, bound = self.nearest(start, factor.map[0, :-1, :-1], scales)
        if not bound:
            return predictor, bound
        moved = predictor.plus(factor.system.move(np.append(start - own, 0), factor.effects))
        return _having(moved, own), bound

    def exact(self, predictor: Predictor) -> Predictor:
        """With what rounding broke mended, by the least relative change in the coefficients."""
        if self.holds(predictor):
            return predictor
        start, scales = -predictor.combination[0, :-1], predictor.scaling.column_scales()
        return _having(predictor, self.nearest(start, np.diag(np.abs(start)), scales).coefficients)

    def penalised(
        self, system: System, strengths: Floats, absolutes: Floats, squares: Floats, free: Floats
    ) -> Floats:
        """`Objective.path` within the cone, given the combinations that are `free` of it."""
        scaling, centre = system.structure.scaling, system.coefficients
        scales, matrix, out, last = scaling.column_scales(), None, free.copy(), None
        for row, absolute, square in zip(out, absolutes, squares, strict=True):
            if self.broken(own := centre - row[:-1], scales):
                matrix = symmetric(system.reduced(strengths).lower[0]) if matrix is None else matrix
                limits = absolute[:-1] / (2 * system.stiffness * scaling.response_unit)
                usable = ~system.structure.dropped[:-1] & (limits < 1e100)
                ridge = square[:-1] / system.stiffness
                # The last strength's solution has nearly the right signs.
                own = own if last is None else last * usable
                last = self._lasso(matrix, centre, own, limits, ridge, usable, scales)
                row[:-1] = centre - last
        return out

    def _lasso(
        self,
        matrix: Floats,
        centre: Floats,
        own: Floats,
        limits: Floats,
        ridge: Floats,
        usable: Mask,
        scales: Floats,
    ) -> Floats:
        """With given signs Σ|b| is linear. A coefficient at 0 then takes the sign of its pull."""
        gram, signs, still = matrix[:-1, :-1], np.sign(own) * (limits > 0), 0
        sizes, last = np.sqrt(gram.diagonal().clip(0) + ridge), np.inf
        for _ in range(MOST_ROUNDS):
            pull = matrix[-1, :-1] - np.einsum("ij,j->i", gram, own - centre) - ridge * own
            work = usable & ((limits == 0) | (signs != 0))
            # Columns at 0 may outnumber the rows, so a firmer tie keeps the step's digits.
            ties = np.where(own == 0, PROXIMAL**0.4, PROXIMAL) * sizes**2
            block = gram[np.ix_(work, work)] + np.diag((ridge + ties)[work])
            root = np.zeros((len(block), len(own)))
            root[:, work] = inverse_root(block, np.zeros(len(block)))
            image = np.einsum("ij,j->i", root, np.where(work, pull - limits * signs, 0))
            start = own + np.einsum("ij,i->j", root, image)
            found, force = self.nearest(start, root, scales, signs)[:2]
            eased = np.einsum("ij,j->i", gram, found - own) + ridge * (found - own)
            pull += force - eased
            enters = usable & (limits > 0) & (found == 0) & (np.abs(pull) > limits * (1 + 1e-7))
            change = (eased * (found - own)).sum() / (np.square(found * sizes).sum() or 1)
            # A slight change that no longer shrinks is rounding.
            still = (still + 1) * (change < 1e-20 or last / 4 < change < 1e-13)
            own, last = found, change
            # At a corner the force is not unique, so it may point to moves that gain nothing.
            if still > 3 or (still and not enters.any()):
                return own
            signs = np.where(enters, np.sign(pull), signs)
        raise RiskfitError("The monotone fit did not converge. Try a stronger penalty.")


def _having(predictor: Predictor, coefficients: Floats) -> Predictor:
    combination = predictor.combination.copy()
    combination[0, :-1], combination[1] = 0 - coefficients, 0
    return replace(predictor, combination=combination)


def make_cone(design: Design, directions: Mapping[str, int]) -> Cone | None:
    """`directions` has 1 for each increasing column, and -1 for each decreasing one."""
    found = [x for pair in directions.items() for x in _column_slopes(design, *pair)]
    return Cone(found) if found else None


def _column_slopes(design: Design, column: str, sign: int) -> Iterator[Slopes]:
    """Each expression of the column is held on its own. So is each of its lags."""
    formula = design.formula
    names = {column, *(name for name, lag in formula.lags.items() if lag.column == column)}

    def refusal(label: str, reason: str) -> RiskfitError:
        way = "increasing" if sign > 0 else "decreasing"
        return RiskfitError(f"{quoted(label)} cannot be kept {way} in {quoted(column)}: {reason}")

    category = "its levels have no order, or a new one would break it. Use numbers, s() or cut()."
    for absorbed in design.absorbed:
        if column in absorbed.columns:
            raise refusal(absorbed.label, category)
    for offset in formula.offsets:
        if _direction(design, offset, names):
            raise refusal(offset.label, "an offset has no coefficient. Make it an ordinary term.")
    for i, variable in design.variables.items():
        if not (direction := _direction(design, variable.source, names)):
            continue
        terms = [term for term in design.terms if i in _variables(design, term)]
        if variable.levels and not _ordered(variable, any(term.basis for term in terms)):
            raise refusal(terms[0].label, category)
        if isnan(direction):
            reason = "it may both rise and fall. Use the column itself, its log, s() or ns()."
            raise refusal(terms[0].label, reason)
        groups: list[set[int]] = []
        for term in terms:
            others = set(_variables(design, term)) - {i}
            plain = () if term.basis else (design.variables[j] for j in others)
            if any(not (other.levels or other.logical) for other in plain):
                raise refusal(
                    term.label,
                    "its slope changes sign with the other number. Write the pair as s(x, z) or, "
                    "if that number has few values, as x:C(z).",
                )
            joined = others.union(*(x for x in groups if x & others))
            groups = [*(x for x in groups if x and not x & others), joined]
        groups = [x for x in groups if x] or [set()]
        matrices = []
        for group in groups:
            own = (set(_variables(design, term)) - {i} for term in terms)
            mine = [bool(x & group) if x else group is groups[0] for x in own]
            chosen = [term for term, x in zip(terms, mine, strict=True) if x]
            parts = (_term_rows(design, term, terms, [i, *sorted(group)]) for term in chosen)
            matrices.append(sum(parts) * (sign * direction))
        if places := len(_probes(design, terms[0], terms, i, True)):
            yield Slopes(column, places, matrices)


def _ordered(variable: Variable, pooled: bool) -> list[int]:
    """A category's levels in order, or none. If `pooled`, an unseen one would be out of place."""
    labels = variable.levels.labels if variable.levels else ()
    known = {label: k for k, label in enumerate(labels) if label != GAP}
    if known.keys() == {"false", "true"}:
        return [known["false"], known["true"]]
    if variable.node.is_call("cut"):
        return [*known.values()] * (not pooled)
    with suppress(ValueError):
        return [known[label] for label in sorted(known, key=float)] * (not pooled)
    return []


def _direction(design: Design, node: Node, names: Collection[str]) -> float:
    """1 or -1 if an expression only rises or falls with these columns, 0 if unmoved, else NaN."""
    if node.kind == "name" or node.is_call("is.na", *STATISTICS):
        return float(node.kind == "name" and node.value in names)
    parts = [*arguments(node).values()] if node.is_call(*_RISING[:-1]) else node.parts
    ways = [_direction(design, part, names) for part in parts]
    if not any(ways):
        return 0.0
    numbers, tags = [_number(design, part) for part in parts], set(node.tags)
    factors = [nan] * len(parts)
    if node.is_call("pmin", "pmax") or node.kind == "prefix":
        factors = [-1.0 if node.value in "-!" else 1.0] * len(parts)
    elif node.is_call("log") and len(parts) == 2:
        factors[0] = np.sign(numbers[1] - 1)
    elif node.is_call("scale"):
        factors[0] = np.sign(design.learned[node.key][1])
    elif node.is_call(*_RISING):
        factors[0] = 1.0
    elif node.kind == "chain" and tags <= {"+", "-"}:
        factors = [-1.0 if tag == "-" else 1.0 for tag in ("+", *node.tags)]
    elif node.kind == "chain" and tags <= {"*", "/"}:
        factors = [
            nan if tag == "/" else np.sign(np.prod(np.delete(numbers, k)))
            for k, tag in enumerate(("*", *node.tags))
        ]
    elif node.tags == ("^",) and numbers[1] % 2 and (numbers[1] > 0 or numbers[1] % 1):
        factors[0] = np.sign(numbers[1])
    elif node.tags in [(">",), (">=",), ("<",), ("<=",)]:
        factors = [1.0, -1.0] if ">" in node.tags[0] else [-1.0, 1.0]
    found = {way * factor for way, factor in zip(ways, factors, strict=True) if way}
    return float(found.pop()) if len(found) == 1 else nan


def _number(design: Design, node: Node) -> float:
    """The value of an expression that reads no column, and otherwise NaN."""
    if node.is_call(*STATISTICS):
        return design.learned[node.key][0]
    if node.kind == "number":
        return float(node.value)
    values = [_number(design, part) for part in node.parts]
    if node.kind == "prefix" and node.value in "+-":
        return values[0] * (-1 if node.value == "-" else 1)
    return values[0] / values[1] if node.tags == ("/",) and values[1] else nan


def _variables(design: Design, term: Term) -> tuple[int, ...]:
    """A term's, with the one whose columns vary fastest last."""
    if term.basis:
        return term.basis.variables
    return design.formula.terms[design.terms.index(term)][::-1]


def _term_rows(design: Design, term: Term, terms: Sequence[Term], order: list[int]) -> Any:
    """A term's slopes in the first of some variables, at every combination of their probes."""
    from scipy import sparse

    probes = {i: _probes(design, term, terms, i, i == order[0]) for i in order}
    own = _variables(design, term)
    places: Integers = design.layout.places[term.start : term.stop]
    places = places.reshape([probes[i].shape[1] for i in own])
    places = places.transpose([own.index(i) for i in order if i in own]).ravel()
    rows: Any = sparse.coo_array(np.ones((1, 1)))
    for values in probes.values():
        rows = sparse.kron(rows, sparse.coo_array(values), format="coo")
    shape = rows.shape[0], design.layout.width - 1
    return sparse.csr_array((rows.data, (rows.row, places[rows.col])), shape)


def _margin(term: Term, i: int) -> Any:
    pairs = zip(term.basis.variables, term.basis.margins, strict=True) if term.basis else ()
    return dict(pairs).get(i)


def _probes(design: Design, term: Term, terms: Sequence[Term], i: int, rises: bool) -> Floats:
    """Rows whose mixtures give every value of a variable's columns in a term, or all their `rises`.

    They are its levels, or the Bernstein coefficients between the knots of all the `terms`.
    """
    variable, margin = design.variables[i], _margin(term, i)
    splines = [x for own in terms if isinstance(x := _margin(own, i), SplineMargin)]
    natural = design.learned[variable.node.key] if variable.node.is_call("ns") else ()
    degree = max([3 if natural else 1, *(own.degree for own in splines)])
    knots = np.unique(np.concatenate([natural, *(own.knots for own in splines), []]))
    steps, reach = np.linspace(0, 1, degree + 1), (np.ptp(knots) if len(knots) else 0) or 1
    # A piece beyond each end stands for all that lies there, where every term is straight.
    knots = np.r_[knots[0] - reach, knots, knots[-1] + reach] if len(knots) else np.arange(2.0)
    points = (knots[:-1, None] * (1 - steps) + knots[1:, None] * steps).ravel()
    if variable.levels:
        # Only a pooled level may be unseen.
        unseen = any(_margin(own, i) for own in terms)
        levels = range(-unseen, len(variable.levels.labels))
        points = np.array(_ordered(variable, False) if rises else levels)
    if i not in _variables(design, term):
        values = np.ones((len(points), 1))
    elif margin:
        values = np.zeros((len(points), margin.size + 1))
        for codes, own in margin.entries(points, 0):
            values[np.arange(len(points)), codes.clip(-1)] = 1 if own is None else own
        values = values[:, :-1]
    elif variable.levels:
        shares = np.divide(variable.levels.counts, sum(variable.levels.counts))
        values = np.vstack([np.eye(len(shares)), shares])[points, dict(term.categories)[i] :]
    elif natural:
        values = transforms.apply(variable.node, natural, points).T
    else:
        values = np.c_[1 - points, points] if i in term.both_values else points[:, None]
    if variable.levels:
        return np.diff(values, axis=0) if rises else values
    bernstein = [
        [comb(degree, k) * x**k * (1 - x) ** (degree - k) for k in range(degree + 1)] for x in steps
    ]
    pieces = values.reshape(-1, degree + 1, values.shape[1])
    pieces = np.einsum("kj,pjc->pkc", np.linalg.inv(bernstein), pieces - pieces[:, :1] * rises)
    found = (np.diff(pieces, axis=1) if rises else pieces).reshape(-1, values.shape[1])
    return np.where(np.abs(found) > ROUNDING * np.abs(values).max(), found, 0)
