"""Check that a model file's fields fit one another, so that nothing later can fail on them."""

import re
from collections.abc import Collection, Sequence
from math import isfinite, isnan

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
from riskfit.model.storage.schema import Bands, Covariance, ModelFile, Risk
from riskfit.risk.bands import MOST_GROUPS
from riskfit.risk.histogram import SHAPE

MOST_ROWS = 1 << 53

_PENALTY = re.compile(r"[a-z_]+(:[0-9]+(\.[0-9]+)?(e[-+]?[0-9]+)?)*")


def require(condition: object, field: str) -> None:
    if not condition:
        raise RiskfitError(f"its field '{field}' is wrong or does not fit the others")


def _finite(array: Array, *shape: int) -> bool:
    return array.dtype == np.float64 and array.shape == shape and bool(np.isfinite(array).all())


def _counts(*values: int) -> bool:
    return all(0 <= value < MOST_ROWS for value in values)


def check_fills(file: ModelFile, formula: Formula) -> None:
    require(file.inputs.missing in ("drop", "fill"), "inputs")
    require(set(file.indicated) <= file.fills.keys() <= formula.uses.columns.keys(), "fills")
    require(np.isfinite(list(file.fills.values())).all(), "fills")


def check_learned(file: ModelFile, variables: Sequence[Node], calls: Sequence[Node]) -> None:
    require(len(file.levels) == len(variables), "levels")
    for node, levels in zip(variables, file.levels, strict=True):
        require(node.kind == "name" or is_category(node) == (levels is not None), "levels")
        if levels is not None:
            require(
                0 < len(set(levels.labels)) == len(levels.labels) == len(levels.counts), "levels"
            )
            require(_counts(*levels.counts), "levels")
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
    layout, scaling, checksum, path = design.layout, file.scaling, file.training_checksum, file.path
    width, size = layout.width, len(design.names)
    require(file.terms == design.names and len(file.coefficients) == size, "terms")
    require(file.ranges.keys() <= design.numeric_columns(), "ranges")
    require(_counts(file.dropped, file.clusters or 0, checksum.count - 1), "dropped")
    require(file.penalty is None or _PENALTY.fullmatch(file.penalty), "penalty")
    require(file.loss == file.risk.loss != "huber", "loss")
    require(
        scaling.coded == layout.coded
        and _finite(scaling.shift, layout.dense + 1)
        and _finite(scaling.scale, layout.dense + 1)
        and min(scaling.scale.min(), scaling.weight_scale) > 1e-305,
        "scaling",
    )
    require(_finite(file.combination, 2, width), "combination")
    require(_finite(checksum.sums, 3, width), "training_checksum")
    require(checksum.probe is None or _finite(checksum.probe, 2, width), "training_checksum")
    triangle = width * (width + 1) // 2
    require(
        file.whitening is None or _finite(file.whitening, 1 + scaling.exact, triangle), "whitening"
    )
    if path is not None:
        count = path.strengths.size
        shapes = [
            a.shape
            for a in (path.strengths, path.risks, path.degrees_of_freedom, path.coefficients)
        ]
        require(count and shapes == [(count,)] * 3 + [(count, size)], "path")
    require(file.inputs.family == (design.formula.family and file.loss), "inputs")
    if file.calibration is not None:
        groups = file.calibration.groups
        require(design.formula.family and _finite(groups, 4, groups.size // 4), "calibration")
    require(len(file.smooths) == len(layout.smooths) + sum(map(bool, layout.pooled)), "smooths")
    for fit, term in zip(file.smooths, layout.smooths, strict=False):
        require(fit.label == term.label and fit.degrees_of_freedom >= 0, "smooths")
        shape = [term.size] * (1 + (term.kind == "curve"))
        require(fit.covariance is None or _finite(fit.covariance, *shape), "smooths")
    inputs, clock = file.inputs, file.inputs.clock
    require((inputs.time is None) == (clock is None) and inputs.horizon > 0, "inputs")
    require(
        not design.formula.lags
        if clock is None
        else clock.step > 0 and isfinite(clock.origin + clock.step + clock.grid),
        "inputs",
    )
    _check_risk(file.risk)
    _check_bands(file.bands)
    if errors := file.mean_errors:
        require(_finite(errors.roots, errors.roots.size // width, width), "mean_errors")
        require(errors.degrees_of_freedom > 0, "mean_errors")
    if spread := file.spread:
        _check_bands(spread.bands)
        require(len(spread.bands.counts) and not len(spread.segments) % 2, "spread")


def check_covariance(covariance: Covariance, design: Design, rank: int) -> None:
    if effects := covariance.effects:
        pairs = zip(design.layout.absorbed, design.layout.pooled, strict=True)
        shapes = [(rank,), (2,), *((2, len(own) * bool(label)) for own, label in pairs)]
        arrays = [effects.centre, effects.overall, *effects.levels]
        fitting = all(_finite(x, *shape) for x, shape in zip(arrays, shapes, strict=False))
        require(fitting and len(arrays) == len(shapes) > 2, "covariance")
    require(
        _finite(covariance.whitened, rank * (rank + 1) // 2)
        and _finite(covariance.unidentified, covariance.unidentified.size // (rank or 1), rank)
        and covariance.degrees_of_freedom >= 1
        and covariance.kind.replace("HAC:", "").isalnum(),
        "covariance",
    )


def _check_risk(risk: Risk) -> None:
    means = (risk.held_out, risk.on_training, risk.of_constant, risk.of_last_value)
    figures = [*(x for mean in means for x in astuple(mean)), *astuple(risk.excess)]
    figures += [risk.parameters, risk.spread, risk.skew, risk.tail, risk.trials]
    require(not 0 < risk.degrees_of_freedom < 0.1, "risk")
    require(
        _counts(risk.n, risk.unscored, risk.dropped) and all(isnan(x) or x >= 0 for x in figures),
        "risk",
    )


def _check_bands(bands: Bands) -> None:
    cells, counts, groups = bands.cells, bands.counts, bands.cuts.size + 1
    require(
        groups <= MOST_GROUPS
        and _finite(bands.cuts, groups - 1)
        and (bands.centres is None or _finite(bands.centres, groups))
        and 0 < bands.unit < 1e300
        and cells.dtype == counts.dtype == np.int64
        and cells.shape == counts.shape == (cells.size,)
        and ((cells >= 0) & (cells < groups * SHAPE[1]) & (counts > 0)).all()
        and counts.sum(dtype=float) < MOST_ROWS,
        "bands",
    )
