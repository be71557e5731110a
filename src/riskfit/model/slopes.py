"""Average marginal effects and contrasts, with standard errors by the delta method.

Each is a weighted mean over rows of c·(f(x₁'β) - f(x₀'β)), where f gives the prediction on the
scale that was asked for. For a number, x₁ and x₀ have the column a small step up and down, and c
is one over their distance. For a category they have a level and the baseline, and c is 1.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from riskfit.arrays import Floats, Integers
from riskfit.design.feed import Job, some_rows
from riskfit.design.formula.expansion import MOST_COLUMNS
from riskfit.design.formula.syntax import column_node
from riskfit.design.terms.bases import SplineMargin
from riskfit.design.terms.blocks import Encoded, design_reading, encode, reevaluated
from riskfit.design.terms.design import Design
from riskfit.design.terms.evaluator import Evaluator
from riskfit.design.terms.finite_differences import Perturbed, moves_with
from riskfit.design.terms.levels import GAP, canonical, sorted_labels, typed_labels, with_gap_label
from riskfit.design.terms.reading import Reading
from riskfit.errors import RiskfitError, checked_level, quoted, suggestion
from riskfit.linalg.algebra import times
from riskfit.linalg.predictor import Predictor
from riskfit.linalg.whitening import relies_on
from riskfit.model.new_rows import as_table, each_encoded, open_rows, unseen_rule
from riskfit.model.prediction import Conversion, scale_conversion
from riskfit.model.reasons import no_covariance, single_source
from riskfit.model.record import FitRecord
from riskfit.model.unseen_levels import LinearPredictor
from riskfit.passes.block import Block, Layout
from riskfit.passes.rows import NO_ROWS
from riskfit.risk.statistics import critical
from riskfit.tables.batch import Labels

# About the cube root of float64's precision, which balances a central difference's two errors.
STEP = 1e-5


class _Question(NamedTuple):
    """`columns` are a column and its lags. `levels`, baseline first, are empty for a number.

    If the column is an eliminated pooled category, `pool` is its position and its levels' codes.
    """

    model: FitRecord
    reading: Reading
    convert: Conversion
    columns: Sequence[str]
    levels: Sequence[str]
    by: str | None
    pool: tuple[int, dict[str, int]] | None


class _Side(NamedTuple):
    """A block with the column changed, its predictions, and their derivatives in x'β."""

    block: Block
    values: Floats
    derivatives: Floats


# Two sides, and the distance between them.
_Pair: TypeAlias = tuple[_Side | None, _Side | None, Floats | float]


def slopes(
    model: FitRecord,
    data: Any,
    column: str,
    by: str | None,
    scale: str,
    level: float,
    unseen: str | None,
    encoding: str | None,
) -> dict[str, Any]:
    """The columns of `Model.slopes`."""
    design, convert, level = model.design, scale_conversion(model, scale), checked_level(level)
    unseen = unseen_rule(unseen, ("error", "missing"))
    predictors = list(design.formula.uses.columns)
    if not isinstance(column, str) or not isinstance(by, str | None):
        raise RiskfitError("column and by each name one column of the data.")
    own = [name for name in predictors if column in (name, *design.formula.sources([name]))]
    pool = _eliminated_pool(design, column)
    own = own or [column] * bool(pool)
    if not own and column in design.formula.uses.keys:
        raise _eliminated_error(column)
    if not own:
        advice = suggestion(column, predictors)
        raise RiskfitError(f"No term of the model uses a column {quoted(column)}. {advice}")
    wanted = [*design.formula.uses.names, *([] if by is None else [by])]
    with open_rows(model, as_table(model, data), wanted, encoding) as job:
        weights = model.inputs.weights if model.inputs.weights in job.table.names else None
        reading = design_reading(design, model.inputs.na, False, weights)
        if by is not None and by not in (request := reading.request).columns:
            request = replace(request, columns=(*request.columns, by), labels=request.labels | {by})
            reading = replace(reading, request=request)
        levels = list(pool[1]) if pool else _levels(job, model, reading, own, unseen)
        # A contrast moves rows between the levels of no eliminated category but the column's pool.
        if levels and sum(column in category.columns for category in design.absorbed) > bool(pool):
            raise _eliminated_error(column)
        question = _Question(model, reading, convert, own, levels, by, pool)
        work = partial(_group_sums, question)
        totals: dict[str, Floats] = {}
        for found in each_encoded(job, design, reading, False, unseen, work):
            for label, sums in found:
                totals[label] = totals.get(label, 0) + sums
            _check_size(len(totals), levels)
    if not totals:
        raise RiskfitError(f"{NO_ROWS} Give rows that have a value for every predictor.")

    order = {label: i for i, label in enumerate(_own_levels(design, by))}
    groups = sorted(sorted_labels(totals), key=lambda label: order.get(label, len(order)))
    sums = np.concatenate([totals[label] for label in groups])
    with np.errstate(invalid="ignore"):
        columns = _inference(question, sums[:, :-1] / sums[:, -1:], level)
    if levels:
        columns = {"level": list(levels[1:]) * len(groups)} | columns
    if by is not None:
        values = [value for value in typed_labels(groups) for _ in levels[1:] or [""]]
        columns = {by + "_" * (by in columns): values} | columns
    return columns


def _eliminated_error(column: str) -> RiskfitError:
    return RiskfitError(
        f"{quoted(column)} is absorbed, or crossed in a large pool, so its own effect has no "
        "standard error. See effects(), compare predictions at two of its values, or write it "
        "only before any '|'."
    )


def _eliminated_pool(design: Design, column: str) -> tuple[int, dict[str, int]] | None:
    """The position of the column's own, if it has one, and each level's code, baseline first."""
    for position, category in enumerate(design.absorbed):
        if design.formula.pooled[position] and category.columns == (column,):
            codes = {canonical(x): code for code, x in enumerate(category.labels.to_pylist())}
            return position, {label: codes[label] for label in sorted_labels(codes)}
    return None


def _own_levels(design: Design, name: str | None) -> Sequence[str]:
    """The levels of a column that the model has as a category, or as true and false."""
    for variable in design.variables.values():
        own = variable.source.kind == "name" and variable.source.value == name
        if own and (variable.levels or variable.logical):
            return variable.levels.labels if variable.levels else ("false", "true")
    return ()


def _levels(
    job: Job, model: FitRecord, reading: Reading, columns: Sequence[str], unseen: str | None
) -> Sequence[str]:
    """The levels to contrast, baseline first, or none if the column is to have a derivative."""
    design, column = model.design, columns[0]
    each = partial(each_encoded, job, design, reading, False, unseen)
    levels = _own_levels(design, column)
    if not levels and column in design.formula.uses.labels - design.numeric_columns():
        # The model has no list of the levels of a column that is only tested or crossed.
        found = {label for labels, _ in each(partial(_groups, column)) for label in labels}
        levels = sorted_labels(found if column in design.fills else found - {GAP})
    elif not levels:
        nodes = [*(v.node for v in design.variables.values()), *design.formula.offsets]
        moves = any(moves_with(node, name) for node in nodes for name in columns)
        if model.ranges.get(column) == (0, 1):
            if "boolean" in each(lambda x: getattr(x.evaluator.batch.columns[column], "kind", "")):
                return "false", "true"
            if not moves or (_was_binary(model, column) and all(each(partial(_is_binary, column)))):
                return "0", "1"
        if moves:
            return ()
        raise RiskfitError(
            f"The predictions change with {quoted(column)} only in steps, so they have no slope. "
            "Compare predictions at two of its values instead."
        )
    if len(levels) < 2:
        raise RiskfitError(f"{quoted(column)} needs two levels for a contrast.")
    return levels


def _is_binary(column: str, encoded: Encoded) -> bool:
    values = encoded.evaluator.kept(encoded.evaluator.unfilled(column))
    return bool(((values == 0) | (values == 1) | np.isnan(values)).all())


def _was_binary(model: FitRecord, column: str) -> bool:
    """False if the training rows' Σw·x·(1 - x) shows a share. Only a term of its own has that."""
    design, scaling = model.design, model.estimate.predictor.scaling
    term = next((x for x in design.terms if x.label == column and not x.categories), None)
    if term is None or column in design.fills:
        return True
    place, sums = design.layout.places[term.start], model.estimate.checksum.sums
    shift, scale = (own[place - scaling.coded - 1] for own in (scaling.shift, scaling.scale))
    square, mean = sums[:2, place] / sums[0, scaling.coded] / [scale**2, scale]
    return bool(abs(shift * (1 - shift) + mean * (1 - 2 * shift) - square) < 1e-9)


def _check_size(groups: int, levels: Sequence[str]) -> None:
    if groups * max(len(levels) - 1, 1) > MOST_COLUMNS:
        raise RiskfitError(
            f"There would be over {MOST_COLUMNS:,} slopes, which is the limit. "
            "Give by= a column with fewer values."
        )


def _groups(name: str | None, encoded: Encoded) -> tuple[list[str], Integers]:
    """The labels that a column has on the block's rows, and each row's position among them."""
    if name is None:
        return [""], np.zeros(encoded.block.size, np.int64)
    column = with_gap_label(encoded.evaluator.labels(column_node(name)))
    codes, groups = np.unique(column.codes, return_inverse=True)
    return [canonical(column.labels[code]) for code in codes], groups


def _group_sums(question: _Question, encoded: Encoded) -> list[tuple[str, Floats]]:
    """For each group, a row for each effect: its gradient, its value and the weight, as totals.

    The gradient ends with the derivatives of the two sides in a constant.
    """
    block, layout = encoded.block, question.model.design.layout
    if not block.size:
        return []
    labels, groups = _groups(question.by, encoded)
    _check_size(len(labels), question.levels)
    weights = np.ones(block.size) if block.weights is None else block.weights
    for column in () if question.levels else question.columns:
        # A gap that was filled is no value, and so has no slope.
        if (gaps := encoded.evaluator.gaps(column)) is not None:
            weights = weights * ~encoded.evaluator.kept(gaps)
    sums = np.zeros((len(labels), max(len(question.levels) - 1, 1), len(layout.places) + 4))
    sums[..., -1] = np.bincount(groups, weights)[:, None]
    steps = ((0, _step(question, encoded, column)) for column in question.columns)
    pairs = enumerate(_contrasts(question, encoded)) if question.levels else steps
    for i, (high, low, distance) in pairs:
        if high is None or low is None:
            sums[:, i, :-1] = np.nan
            continue
        shares = weights / distance
        sums[:, i, :-2] += _gradients(layout, groups, len(labels), shares, high, low)
        sums[:, i, -2] += np.bincount(groups, shares * (high.values - low.values))
    return list(zip(labels, sums, strict=True))


def _side(question: _Question, encoded: Encoded) -> _Side:
    linear, convert = LinearPredictor(question.model, encoded), question.convert
    found = (convert.averaged(linear, own) for own in (convert.centres, convert.derivatives))
    return _Side(encoded.block, *found)


def _step(question: _Question, encoded: Encoded, column: str) -> _Pair:
    """The rows with the column a step up and down. A step is relative to the value or the range."""
    model, base = question.model, encoded.evaluator
    values = base.raw(column).astype(np.float64)
    sizes = np.abs(base.kept(values))
    typical = np.median(sizes[sizes > 0]) if sizes.any() else 1.0
    sizes = np.where(values == 0, typical, np.maximum(np.abs(values), 1e-4 * typical))
    span = np.ptp(model.ranges.get(column, 0)) or np.inf
    steps = np.maximum(STEP * np.minimum(sizes, span), np.spacing(np.abs(values)))
    try:
        ends = _within_curves(model.design, base, column, values, steps)
        rows = partial(reevaluated, model.design, question.reading, encoded)
        up, down = (rows(Perturbed(base, column, end)) for end in ends)
    except RiskfitError as error:
        raise RiskfitError(
            f"There is no slope in {quoted(column)} at the edge of a function's domain: {error} "
            "Leave out the rows at that edge."
        ) from None
    return _side(question, up), _side(question, down), base.kept(ends[0] - ends[1])


def _within_curves(
    design: Design, base: Evaluator, column: str, values: Floats, steps: Floats
) -> Floats:
    """The values a step up and down, but with no step off the end of a curve, where it is flat."""
    ends = values + np.outer([1, -1], steps)
    rows, leaves = base.kept(np.arange(len(values))), np.zeros(ends.shape, bool)
    for basis in (term.basis for term in design.terms if term.basis):
        for position, margin in zip(basis.variables, basis.margins, strict=True):
            node = design.variables[position].node
            if isinstance(margin, SplineMargin) and moves_with(node, column):
                moved = (Perturbed(base, column, end).variable(node) for end in ends)
                inputs = np.array([base.variable(node), *moved])
                inside = (margin.knots[0] <= inputs) & (inputs <= margin.knots[-1])
                leaves[:, rows] |= inside[0] != inside[1:]
    return np.where(leaves & ~leaves.all(axis=0), values, ends)


def _contrasts(question: _Question, encoded: Encoded) -> Iterator[_Pair]:
    """The rows with the column set to each level in turn.

    A level gives None if some row would then have a combination that the fit never saw.
    """
    batch, design = encoded.evaluator.batch, question.model.design
    batch = some_rows(batch, encoded.evaluator.kept(np.arange(batch.size)))
    codes = np.zeros(batch.size, np.int32)

    def at(label: str) -> _Side | None:
        columns = {**batch.columns, **dict.fromkeys(question.columns, Labels(codes, [label]))}
        changed = encode(design, question.reading, False, replace(batch, columns=columns))
        if question.pool:
            absorbed, (position, known) = list(changed.block.absorbed), question.pool
            absorbed[position] = np.full(changed.block.size, known[label], np.int32)
            changed = replace(changed, block=replace(changed.block, absorbed=absorbed))
        return _side(question, changed) if changed.block.size == encoded.block.size else None

    baseline = at(question.levels[0])
    return ((at(label), baseline, 1.0) for label in question.levels[1:])


def _gradients(
    layout: Layout, groups: Integers, count: int, shares: Floats, high: _Side, low: _Side
) -> Floats:
    """Each of `count` groups' Σ share·(f'x₁ - f'x₀), in the order of the coefficients.

    After them come Σ share·f' for x₁ and for x₀.
    """
    up, down = shares * high.derivatives, shares * low.derivatives
    totals = np.zeros((count, layout.width))
    totals[:, layout.coded] = np.bincount(groups, up - down)
    for i, (one, other) in enumerate(zip(high.block.dense, low.block.dense, strict=True)):
        changes = up * high.block.values(one) - down * low.block.values(other)
        totals[:, layout.coded + 1 + i] = np.bincount(groups, changes)

    def coded(factors: Floats, codes: Any, values: Floats | None) -> Floats:
        # The response's place, which is last, takes the rows at a baseline level.
        cells = groups * layout.width + codes.clip(-1) % layout.width
        factors = factors if values is None else factors * values
        return np.asarray(np.bincount(cells, factors, totals.size), float).reshape(totals.shape)

    for term, twin in zip(high.block.terms, low.block.terms, strict=True):
        totals += coded(up, *term) - coded(down, *twin)
    sides = [np.bincount(groups, x) for x in (up, down)]
    return np.column_stack([totals[:, layout.places], *sides])


def _effects_part(question: _Question, up: Floats, down: Floats) -> list[Floats] | None:
    """The eliminated effects' variance and loadings, from both sides' derivatives in them."""
    covariance = question.model.estimate.covariance
    if not (covariance and (effects := covariance.effects)):
        return None
    if not question.pool:
        variance, share = effects.overall
        return [(up - down) ** 2 * variance, np.outer(effects.centre, (up - down) * share)]
    position, known = question.pool
    baseline, *codes = known.values()
    (variances, shares), own = effects.levels[position], np.resize(codes, len(up))
    centres = effects.centres[position] if effects.centres else np.outer(effects.centre, shares)
    loadings = up * centres[:, own] - down * centres[:, [baseline]]
    if len(absorbed := question.model.design.layout.absorbed) > 1:
        # The other categories' effects are on both sides, and take the rest of the overall share.
        mean = np.average(centres, 1, absorbed[position])
        loadings += np.outer(effects.overall[1] * effects.centre - mean, up - down)
    return [up**2 * variances[own] + down**2 * variances[baseline], loadings]


def _inference(question: _Question, means: Floats, level: float) -> dict[str, Any]:
    """Estimates with delta-method errors and intervals. Each row is a gradient, then its value."""
    model, covariance = question.model, question.model.estimate.covariance
    gradients, own = np.nan_to_num(means[:, :-3]), _effects_part(question, *means[:, -3:-1].T)
    estimates = np.where(_undetermined(model, gradients), np.nan, means[:, -1])
    errors, margin = np.full((2, len(means)), np.nan)
    if covariance and model.estimate.whitening:
        loadings, scales = model.estimate.whitening.loadings(model.design.layout)
        loadings = times(gradients * scales, loadings.T)
        errors = np.where(np.isnan(estimates), np.nan, covariance.of_combinations(loadings, own))
        single = relies_on(loadings, covariance.unidentified)
        margin = errors * critical(level, covariance.degrees_of_freedom)
    columns: dict[str, Any] = {
        "estimate": estimates,
        "std_error": errors,
        "conf_low": estimates - margin,
        "conf_high": estimates + margin,
    }

    def reason(i: int) -> str | None:
        if np.isnan(estimates[i]):
            return "The training rows do not determine this effect, or these rows have only gaps."
        if not covariance:
            return no_covariance(model)
        if single[i]:
            return single_source(model, gradients[i : i + 1])
        return "The two-way variance is negative." if np.isnan(errors[i]) else None

    if np.isnan(errors).any():
        columns["flag"] = [*map(reason, range(len(means)))]
    return columns


def _undetermined(model: FitRecord, gradients: Floats) -> Any:
    """Which effects depend on how aliased columns share a coefficient."""
    checksum, scaling = model.estimate.checksum, model.estimate.predictor.scaling
    if checksum.probe is None:
        return False
    layout = model.design.layout
    probe = Predictor(scaling, checksum.probe).coefficients(layout) / scaling.response_unit
    sizes = np.sqrt(checksum.sums[0, :-1] / checksum.sums[0, layout.coded])
    sizes = (np.where(sizes > 0, sizes, 1) / scaling.column_scales())[layout.places]
    return np.abs(gradients @ probe) > 1e-6 * np.abs(gradients / sizes).max(axis=1)
