"""Turn a fit's record into a model file's fields, and back.

Fields with the same name on both sides are copied, so only the differences are written here.
"""

from dataclasses import replace
from inspect import signature
from itertools import zip_longest
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

import numpy as np

from riskfit.arrays import Floats
from riskfit.covariance.matrix import Covariance
from riskfit.design.formula.expansion import Formula, read_formula
from riskfit.design.formula.indicators import with_indicators
from riskfit.design.terms.design import Design, make_design, used_variables
from riskfit.design.terms.levels import CROSS, KeyedCategory, Levels
from riskfit.linalg.algebra import symmetric
from riskfit.linalg.predictor import Predictor, TrainingChecksum
from riskfit.linalg.scaling import Scaling
from riskfit.linalg.whitening import Whitening, make_whitening
from riskfit.losses import as_loss
from riskfit.model.record import Estimate, FitRecord, Spread
from riskfit.model.storage import schema, validation
from riskfit.model.storage.validation import require
from riskfit.passes.keyed import KeyIndex


def saved_categories(record: FitRecord) -> tuple[schema.Absorbed, ...]:
    if not record.design.absorbed:
        return ()
    from riskfit.tables.values.arrow import lengths, octets

    estimate = record.estimate
    return tuple(
        schema.Absorbed(
            category.index.keys.view(np.int64),
            octets(category.labels).tobytes().decode(),
            lengths(category.labels),
            category.counts,
            effects,
            probe,
            category.verbatim,
        )
        for category, effects, probe in zip_longest(
            record.design.absorbed, estimate.predictor.effects, estimate.checksum.probe_effects
        )
    )


def loaded_categories(file: schema.ModelFile, formula: Formula) -> list[KeyedCategory]:
    """The file's absorbed categories, checked against the formula and against one another."""
    require(len(file.absorbed) == len(formula.absorbed), "absorbed")
    require(file.pooled == formula.pooled, "pooled")
    require(0 <= file.absorbed_rank < file.training_checksum.count + 1, "absorbed_rank")
    return [_category(file, *pair) for pair in zip(formula.absorbed, file.absorbed, strict=True)]


def _category(
    file: schema.ModelFile, columns: tuple[str, ...], own: schema.Absorbed
) -> KeyedCategory:
    import pyarrow.compute as pc

    from riskfit.tables.values.arrow import cut

    size, text, probed = own.keys.size, own.text.encode(), file.training_checksum.probe is not None
    values = [own.effects] if own.probe is None else [own.effects, own.probe]
    require(
        all(x.dtype == np.int64 and x.shape == (size,) for x in (own.keys, own.lengths, own.counts))
        and all(
            x.dtype.kind == "f" and x.shape == (size + 1,) and np.isfinite(x).all() for x in values
        )
        and len(values) == 1 + probed
        and size
        and min(own.lengths.min(), own.counts.min()) > 0
        and own.counts.sum(dtype=float) == file.training_checksum.count
        and own.lengths.sum(dtype=float) == len(text),
        "absorbed",
    )
    index, offsets = KeyIndex(own.keys.view(np.uint64)), np.append(0, own.lengths.cumsum())
    # No label starts inside a character.
    whole = (np.frombuffer(text, np.uint8)[offsets[:-1]] >> 6 != 2).all()
    require(len(index) == size and whole, "absorbed")
    labels = cut(text, offsets)
    if own.verbatim and columns[1:] and CROSS not in own.text:
        labels = pc.replace_substring(labels, ":", CROSS, max_replacements=len(columns) - 1)
    return KeyedCategory(columns, index, labels, own.counts, own.verbatim)


T = TypeVar("T")
Loaded = TypeVar("Loaded", bound=FitRecord)


def to_file(record: FitRecord) -> schema.ModelFile:
    design, estimate, formula = record.design, record.estimate, record.design.formula
    whitening, covariance, scaling = (
        estimate.whitening,
        estimate.covariance,
        estimate.predictor.scaling,
    )
    return _copy(
        schema.ModelFile,
        *(record, estimate, estimate.predictor, design, formula),
        coefficients=tuple(np.where(estimate.aliased, None, record.coef)),  # type: ignore[call-overload]
        loss=estimate.loss.text,
        levels=tuple(
            v.levels and _copy(schema.Levels, v.levels) for v in design.variables.values()
        ),
        logical=tuple(i for i, v in enumerate(design.variables.values()) if v.logical),
        learned=tuple(design.learned[key] for key in formula.learned),
        dates=tuple(sorted(design.dates)),
        units=dict(design.units),
        zones=dict(design.zones),
        absorbed=saved_categories(record),
        outcomes=_copy(schema.Levels, design.levels[formula.response.key])
        if design.outcomes
        else None,
        fills=dict(design.fills),
        knots=tuple(design.knots.values()),
        ranges=dict(record.ranges),
        largest_distance=estimate.largest_distance,
        leverage_tolerance=estimate.tolerance,
        training_checksum=_copy(schema.TrainingChecksum, estimate.checksum),
        whitening=None if whitening is None else _lower(whitening.map[: 1 + scaling.exact]),
        covariance=covariance
        and _copy(schema.Covariance, covariance, whitened=_lower(covariance.whitened)),
        path=estimate.path and _copy(schema.PenaltyPath, estimate.path),
        spread=estimate.spread
        and _copy(schema.Spread, estimate.spread, model=to_file(estimate.spread.model)),
    )


def from_file(file: schema.ModelFile, kind: type[Loaded]) -> Loaded:
    """A record of that class, once the fields are found to fit one another."""
    design = _design(file)
    validation.check_fit(file, design)
    scaling = _copy(Scaling, file.scaling)
    whitening = _whitening(file, design, scaling)
    estimate = _copy(
        Estimate,
        file,
        loss=as_loss(file.loss),
        predictor=Predictor(scaling, file.combination, tuple(own.effects for own in file.absorbed)),
        aliased=np.array([value is None for value in file.coefficients], bool),
        checksum=_copy(
            TrainingChecksum,
            file.training_checksum,
            probe_effects=tuple(own.probe for own in file.absorbed if own.probe is not None),
        ),
        whitening=whitening,
        largest_distance=file.largest_distance,
        tolerance=file.leverage_tolerance,
        backtest=None,
        spread=file.spread
        and _copy(Spread, file.spread, model=from_file(file.spread.model, FitRecord)),
        covariance=file.covariance and _covariance(file.covariance, design, whitening),
    )
    record = _copy(kind, file, design=design, estimate=estimate)
    # The list is there for people and other programs; an edit to it must not pass unnoticed.
    listed = np.array(file.coefficients, dtype=np.float64)
    agree = np.allclose(listed, record.coef, rtol=1e-9, atol=0, equal_nan=True)
    validation.require(agree, "coefficients")
    return record


def _design(file: schema.ModelFile) -> Design:
    formula = read_formula(file.formula, file.others, file.aliases).under(as_loss(file.loss))
    if any(file.pooled):
        formula = formula.eliminating(file.pooled, file.inputs.missing == "fill")
    validation.check_fills(file, formula)
    formula = with_indicators(formula, file.indicated)
    nodes = list(used_variables(formula).values())
    validation.check_learned(file, nodes, list(formula.learned.values()))
    pairs = zip(nodes, file.levels, strict=True)
    levels = {node.key: _copy(Levels, found) for node, found in pairs if found}
    levels |= {formula.response.key: _copy(Levels, file.outcomes)} if file.outcomes else {}
    learned = dict(zip(formula.learned, file.learned, strict=True))
    logical = {nodes[i].key for i in file.logical}
    validation.check_knots(file, formula, levels)
    knots = {
        smooth.node.key: own for (smooth, _), own in zip(formula.smooths, file.knots, strict=True)
    }
    design = make_design(formula, levels, learned, file.dates, logical, knots)
    design = design.absorbing(loaded_categories(file, formula))
    return replace(design, units=file.units, zones=file.zones, fills=file.fills)


def _whitening(file: schema.ModelFile, design: Design, scaling: Scaling) -> Whitening | None:
    if file.whitening is None:
        return None
    width = design.layout.width
    map = np.zeros((2, width, width))
    map[: len(file.whitening)] = [_square(part, width) for part in file.whitening]
    whitening = make_whitening(scaling, map)
    kept = len(file.terms) - whitening.aliased(design.layout).sum()
    validation.require(whitening.rank == kept and (kept or file.absorbed), "whitening")
    return whitening


def _covariance(
    saved: schema.Covariance, design: Design, whitening: Whitening | None
) -> Covariance:
    rank = whitening.rank if whitening else -1
    validation.check_covariance(saved, design, rank)
    return _copy(Covariance, saved, whitened=symmetric(_square(saved.whitened, rank)))


def _lower(matrices: Floats) -> Floats:
    return matrices[..., np.tri(matrices.shape[-1], dtype=bool)]


def _square(lower: Floats, size: int) -> Floats:
    matrix = np.zeros((size, size))
    matrix[np.tri(size, dtype=bool)] = lower
    return matrix


def _copy(kind: type[T], *sources: object, **given: Any) -> T:
    """Build a class, taking each field that is not given from the first source with its name."""
    hints = get_type_hints(kind)
    for name in signature(kind).parameters.keys() - given.keys():
        source = next((source for source in sources if hasattr(source, name)), sources[0])
        given[name] = _as_type(hints[name], getattr(source, name))
    return kind(**given)


def _as_type(hint: Any, value: Any) -> Any:
    """The value, with any record in it, optional or in a tuple, copied to the hinted class."""
    inner = next((kind for kind in get_args(hint) or [hint] if _is_record(kind)), None)
    if inner is None or value is None:
        return value
    if get_origin(hint) is tuple:
        return tuple(_copy(inner, item) for item in value)
    return _copy(inner, value)


def _is_record(kind: Any) -> bool:
    return hasattr(kind, "__match_args__")
