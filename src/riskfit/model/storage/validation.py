"""Check that a model file's fields fit one another, so that nothing later can fail on them."""

from collections.abc import Collection, Sequence
from math import isfinite

import numpy as np
from msgspec.structs import astuple

from riskfit.arrays import Array
from riskfit.design.formula.categories import is_category
from riskfit.design.formula.expansion import Formula
from riskfit.design.formula.expressions import is_logical
from riskfit.design.formula.syntax import Node
from riskfit.design.terms import transforms
from riskfit.design.terms.design import Design
from riskfit.errors import RiskfitError
from riskfit.model.storage.schema import MOST_ROWS, Bands, Covariance, EffectErrors, ModelFile, Risk
from riskfit.passes.block import Layout
from riskfit.risk.bands import MOST_GROUPS
from riskfit.risk.histogram import SHAPE


def require(condition: object, field: str) -> None:
    if not condition:
        raise RiskfitError(f"its field '{field}' is wrong or does not fit the others")


def require_finite(field: str, array: Array | None, *shape: int) -> None:
    """An array of floats with this shape, unless the file has none."""
    if array is not None:
        require(array.dtype == np.float64 and array.shape == shape, field)
        require(np.isfinite(array).all(), field)


def check_fills(file: ModelFile, formula: Formula) -> None:
    require(set(file.indicated) <= file.fills.keys() <= formula.uses.columns.keys(), "fills")
    require(np.isfinite(list(file.fills.values())).all(), "fills")


def check_learned(file: ModelFile, variables: Sequence[Node], calls: Sequence[Node]) -> None:
    require(len(file.levels) == len(variables), "levels")
    for node, own in zip(variables, file.levels, strict=True):
        require(node.kind == "name" or is_category(node) == (own is not None), "levels")
        if own is not None:
            require(0 < len(set(own.labels)) == len(own.labels) == len(own.counts), "levels")
    names = {part.value for node in variables for part in node.walk() if part.kind == "name"}
    possible = {i for i, node in enumerate(variables) if is_logical(node, names)}
    require(all(i in possible and not file.levels[i] for i in file.logical), "logical")
    require(len(file.learned) == len(calls), "learned")
    require(all(map(transforms.is_valid, calls, file.learned)), "learned")


def check_knots(file: ModelFile, formula: Formula, categories: Collection[str]) -> None:
    require(len(file.knots) == len(formula.smooths), "knots")
    for (smooth, _), margins in zip(formula.smooths, file.knots, strict=True):
        require(len(margins) == len(smooth.margins), "knots")
        for node, knots in zip(smooth.margins, margins, strict=True):
            require((node.key in categories) != bool(knots) and len(knots) <= smooth.size, "knots")
            require(np.isfinite(knots).all() and list(knots) == sorted(set(knots)), "knots")


def check_fit(file: ModelFile, design: Design) -> None:
    layout, scaling, checksum = design.layout, file.scaling, file.training_checksum
    width, size, family = layout.width, len(design.names), design.formula.family
    require(file.terms == design.names and len(file.coefficients) == size, "terms")
    require(file.ranges.keys() <= design.numeric_columns(), "ranges")
    require(file.loss == file.risk.loss != "huber", "loss")
    require_finite("scaling", scaling.shift, layout.dense + 1)
    require_finite("scaling", scaling.scale, layout.dense + 1)
    require(min(scaling.scale.min(), scaling.weight_scale) > 1e-305, "scaling")
    require(scaling.coded == layout.coded, "scaling")
    require_finite("combination", file.combination, 2, width)
    require_finite("training_checksum", checksum.sums, 3, width)
    require_finite("training_checksum", checksum.probe, 2, width)
    require_finite("whitening", file.whitening, 1 + scaling.exact, width * (width + 1) // 2)
    if path := file.path:
        count, shapes = path.strengths.size, [array.shape for array in astuple(path)]
        require(count and shapes == [(count,)] * 3 + [(count, size)], "path")
    if calibration := file.calibration:
        require(family, "calibration")
        require_finite("calibration", calibration.groups, 4, calibration.groups.size // 4)
    require(len(file.smooths) == len(layout.smooths) + sum(map(bool, layout.pooled)), "smooths")
    for fit, term in zip(file.smooths, layout.smooths, strict=False):
        require(fit.label == term.label and fit.degrees_of_freedom >= 0, "smooths")
        require_finite("smooths", fit.covariance, *[term.size] * (1 + (term.kind == "curve")))
    inputs, clock = file.inputs, file.inputs.clock
    require(inputs.family == (family and file.loss), "inputs")
    require((inputs.time is None) == (clock is None), "inputs")
    require(clock or not design.formula.lags, "inputs")
    require(not clock or isfinite(clock.origin + clock.step + clock.grid), "inputs")
    _check_risk(file.risk)
    _check_bands(file.bands)
    if errors := file.mean_errors:
        require_finite("mean_errors", errors.roots, errors.roots.size // width, width)
        _check_effects("mean_errors", errors.effects, layout, len(errors.roots))
    if spread := file.spread:
        _check_bands(spread.bands)
        require(len(spread.bands.counts) and not len(spread.segments) % 2, "spread")


def check_covariance(saved: Covariance, design: Design, rank: int) -> None:
    _check_effects("covariance", saved.effects, design.layout, rank)
    require_finite("covariance", saved.whitened, rank * (rank + 1) // 2)
    require_finite("covariance", saved.unidentified, saved.unidentified.size // (rank or 1), rank)
    require(saved.kind.replace("HAC:", "").isalnum(), "covariance")


def _check_effects(field: str, effects: EffectErrors | None, layout: Layout, rank: int) -> None:
    if effects:
        require(len(effects.levels) == len(layout.absorbed) > 0, field)
        require_finite(field, effects.centre, rank)
        require_finite(field, effects.overall, 2)
        for array, own, pool in zip(effects.levels, layout.absorbed, layout.pooled, strict=True):
            require_finite(field, array, 2, len(own) * bool(pool))
        shapes = [(rank, own.shape[1]) for own in effects.levels]
        require([own.shape for own in effects.centres] in ([], shapes), field)
        require(all(np.isfinite(own).all() for own in effects.centres), field)


def _check_risk(risk: Risk) -> None:
    means = (risk.held_out, risk.on_training, risk.of_constant, risk.of_last_value)
    figures = [*(x for mean in means for x in astuple(mean)), *astuple(risk.excess)]
    figures += [risk.parameters, risk.spread, risk.skew, risk.tail, risk.trials]
    require(not 0 < risk.degrees_of_freedom < 0.1, "risk")
    require(not any(x < 0 for x in figures), "risk")


def _check_bands(bands: Bands) -> None:
    cells, counts, groups = bands.cells, bands.counts, bands.cuts.size + 1
    require_finite("bands", bands.cuts, groups - 1)
    require_finite("bands", bands.centres, groups)
    require(all(x.dtype == np.int64 and x.shape == (cells.size,) for x in (cells, counts)), "bands")
    require(((cells >= 0) & (cells < groups * SHAPE[1]) & (counts > 0)).all(), "bands")
    require(groups <= MOST_GROUPS and counts.sum(dtype=float) < MOST_ROWS, "bands")
