"""Turn a fit's record into a model file's fields, and back.

Fields with the same name on both sides are copied, so only the differences are written here.
"""

from dataclasses import replace
from functools import partial
from inspect import signature
from itertools import starmap, zip_longest
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

import numpy as np

from riskfit.arrays import Floats
from riskfit.covariance.matrix import Covariance
from riskfit.design.formula.expansion import read_formula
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
from riskfit.model.storage.validation import require, require_finite
from riskfit.passes.keyed import KeyIndex

T = TypeVar("T")
Loaded = TypeVar("Loaded", bound=FitRecord)


def to_file(record: FitRecord) -> schema.ModelFile:
    design, estimate, formula = record.design, record.estimate, record.design.formula
    whitening, covariance, spread = estimate.whitening, estimate.covariance, estimate.spread
    effects = estimate.predictor.effects, estimate.checksum.probe_effects
    return _copy(
        schema.ModelFile,
        *(estimate, record, estimate.predictor, design, formula),
        coefficients=tuple(np.where(estimate.aliased, None, record.coef)),  # type: ignore[call-overload]
        loss=estimate.loss.text,
        levels=tuple(v.levels for v in design.variables.values()),
        logical=tuple(i for i, v in enumerate(design.variables.values()) if v.logical),
        learned=tuple(design.learned[key] for key in formula.learned),
        dates=tuple(sorted(design.dates)),
        absorbed=tuple(starmap(_saved_category, zip_longest(design.absorbed, *effects))),
        outcomes=design.levels[formula.response.key] if design.outcomes else None,
        knots=tuple(design.knots.values()),
        leverage_tolerance=estimate.tolerance,
        training_checksum=estimate.checksum,
        whitening=whitening and _lower(whitening.map[: 1 + estimate.predictor.scaling.exact]),
        covariance=covariance and replace(covariance, whitened=_lower(covariance.whitened)),
        spread=spread and _copy(schema.Spread, spread, model=to_file(spread.model)),
    )


def _saved_category(own: KeyedCategory, effects: Floats, probe: Floats | None) -> schema.Absorbed:
    from riskfit.tables.values.arrow import lengths, octets

    keys, text = own.index.keys.view(np.int64), octets(own.labels).tobytes().decode()
    sizes = lengths(own.labels)
    return schema.Absorbed(keys, text, sizes, own.counts, effects, probe, own.verbatim)


def from_file(file: schema.ModelFile, kind: type[Loaded]) -> Loaded:
    """A record of that class, once the fields are found to fit one another."""
    design = _design(file)
    validation.check_fit(file, design)
    scaling = _copy(Scaling, file.scaling)
    whitening, spread = _whitening(file, design, scaling), file.spread
    probes = tuple(own.probe for own in file.absorbed if own.probe is not None)
    estimate = _copy(
        Estimate,
        file,
        loss=as_loss(file.loss),
        predictor=Predictor(scaling, file.combination, tuple(own.effects for own in file.absorbed)),
        aliased=np.array([value is None for value in file.coefficients], bool),
        checksum=_copy(TrainingChecksum, file.training_checksum, probe_effects=probes),
        whitening=whitening,
        tolerance=file.leverage_tolerance,
        backtest=None,
        spread=spread and _copy(Spread, spread, model=from_file(spread.model, FitRecord)),
        covariance=file.covariance and _covariance(file.covariance, design, whitening),
    )
    record = _copy(kind, file, design=design, estimate=estimate)
    # The list is there for people and other programs; an edit to it must not pass unnoticed.
    listed = np.array(file.coefficients, dtype=np.float64)
    agree = np.allclose(listed, record.coef, rtol=1e-9, atol=0, equal_nan=True)
    require(agree, "coefficients")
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
    knots = {x.node.key: own for (x, _), own in zip(formula.smooths, file.knots, strict=True)}
    design = make_design(formula, levels, learned, file.dates, logical, knots)
    require(len(file.absorbed) == len(formula.absorbed), "absorbed")
    require(file.pooled == formula.pooled, "pooled")
    require(file.absorbed_rank <= file.training_checksum.count, "absorbed_rank")
    design = design.absorbing(map(partial(_category, file), formula.absorbed, file.absorbed))
    return replace(design, units=file.units, zones=file.zones, fills=file.fills)


def _category(
    file: schema.ModelFile, columns: tuple[str, ...], own: schema.Absorbed
) -> KeyedCategory:
    import pyarrow.compute as pc

    from riskfit.tables.values.arrow import cut

    size, text, checksum = own.keys.size, own.text.encode(), file.training_checksum
    require_finite("absorbed", own.effects, size + 1)
    require_finite("absorbed", own.probe, size + 1)
    require(
        all(x.dtype == np.int64 and x.shape == (size,) for x in (own.keys, own.lengths, own.counts))
        and (own.probe is None) == (checksum.probe is None)
        and size
        and min(own.lengths.min(), own.counts.min()) > 0
        and own.counts.sum(dtype=float) == checksum.count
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


def _whitening(file: schema.ModelFile, design: Design, scaling: Scaling) -> Whitening | None:
    if file.whitening is None:
        return None
    width = design.layout.width
    map = np.zeros((2, width, width))
    map[: len(file.whitening)] = [_square(part, width) for part in file.whitening]
    whitening = make_whitening(scaling, map)
    kept = len(file.terms) - whitening.aliased(design.layout).sum()
    require(whitening.rank == kept and (kept or file.absorbed), "whitening")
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
    for name in signature(kind).parameters.keys() - given.keys():
        given[name] = getattr(next((x for x in sources if hasattr(x, name)), sources[0]), name)
    hints = get_type_hints(kind)
    return kind(**{name: _as_type(hints[name], value) for name, value in given.items()})


def _as_type(hint: Any, value: Any) -> Any:
    """The value, with any record in it, optional or in a tuple, copied to the hinted class."""
    if get_origin(hint) is tuple and get_args(hint)[-1] is ...:
        return tuple(_as_type(get_args(hint)[0], item) for item in value)
    record = next((x for x in get_args(hint) or [hint] if hasattr(x, "__match_args__")), None)
    return value if record is None or isinstance(value, record | None) else _copy(record, value)
