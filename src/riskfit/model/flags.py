"""Say which rows' predictions rest on little or nothing in the training data."""

from collections.abc import Iterator

import numpy as np

from riskfit.arrays import Floats, Integers, Mask
from riskfit.design.formula.indicators import columns_to_indicate
from riskfit.design.terms.blocks import Encoded
from riskfit.model.record import FitRecord

# A level with fewer training rows than this is flagged.
THIN_LEVEL = 5


def flag_rows(
    model: FitRecord, encoded: Encoded, fitted: Floats, bounds: Floats
) -> tuple[Integers, list[str | None]]:
    """Each row's flag, as an index into a list of reasons whose first entry, None, is no flag."""
    evaluator = encoded.evaluator
    reasons: list[str | None] = [None, "a missing value or an unseen level"]
    own = np.zeros(evaluator.size, np.int64)
    for reason, rows in _doubts(model, encoded, fitted, bounds):
        if rows.any():
            own[rows & (own == 0)] = len(reasons)
            reasons.append(reason)
    positions = np.ones(evaluator.batch.size, np.int64)
    for name in model.design.formula.lags:
        if name in evaluator.columns and (gaps := evaluator.gaps(name)) is not None:
            positions[gaps & (positions == 1)] = len(reasons)
            reasons.append(f"no {name}: these rows lack that earlier value")
    positions[slice(None) if evaluator.index is None else evaluator.index] = own
    return positions, reasons


def _doubts(
    model: FitRecord, encoded: Encoded, fitted: Floats, bounds: Floats
) -> Iterator[tuple[str, Mask]]:
    """Each reason to doubt a prediction, most specific first, with the rows that it applies to."""
    estimate, block, scaling = model.estimate, encoded.block, model.estimate.predictor.scaling
    absorbed = list(zip(model.design.absorbed, block.absorbed, strict=False))
    for category, codes in absorbed:
        yield f"an unseen level of {category.label}, given the mean effect", codes < 0
    for position, rows in encoded.averaged.items():
        name = model.design.variables[position].source.label
        yield f"an unseen level of {name}, given the mean effect", rows
    yield (
        "too few training rows for this interval",
        ~(np.isfinite(bounds[0]) & np.isfinite(bounds[1])),
    )
    if estimate.response_kind and not model.design.formula.family:
        binary = estimate.response_kind == "binary"
        yield (
            "outside 0 to 1" if binary else "a negative count",
            (fitted < 0) | binary & (fitted > 1),
        )
    categories = [own.node.key for own in model.design.variables.values() if own.levels]
    unmarked = columns_to_indicate(model.design.formula, model.design.fills, categories)
    # A forecast lies beyond the training times by design, and the risk allows for that.
    clock, trend = model.inputs.clock, model.inputs.time in model.ranges
    for name, (low, high) in model.ranges.items():
        values = encoded.evaluator.numbers(name)
        if trend and clock and name == model.inputs.time:
            if name not in model.design.dates:
                values, (low, high) = map(clock.as_days, (values, np.array([low, high])))
            high = clock.later(high, model.inputs.horizon)
        yield f"outside the training range of {name}", (values < low) | (values > high)
        if name in unmarked and (gaps := encoded.evaluator.gaps(name)) is not None:
            yield f"no {name}, so its training mean was used", encoded.evaluator.kept(gaps)
    for position, codes in encoded.levels.items():
        variable = model.design.variables[position]
        assert variable.levels
        thin = np.array(variable.levels.counts) < THIN_LEVEL
        yield f"too few training rows with this {variable.source.label}", thin[codes]
    for category, codes in absorbed:
        yield (
            f"too few training rows with this {category.label}",
            category.counts[codes] < THIN_LEVEL,
        )
    yield (
        "a combination that the training rows lack",
        estimate.checksum.undetermined(scaling, block),
    )
    if estimate.whitening is not None and estimate.largest_distance and not trend:
        far = estimate.whitening.diagnose(block)[1] > estimate.largest_distance * (1 + 1e-6)
        yield "further from the centre than any training row", far
