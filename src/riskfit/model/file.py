"""Save a model, and load one from bytes that may be anything."""

from collections.abc import Iterable
from dataclasses import replace
from os import PathLike, fspath
from pathlib import Path

import msgspec
import numpy as np

from riskfit.arrays import Floats
from riskfit.design.formula.expansion import read_formula
from riskfit.design.terms.design import Design, make_design, used_variables
from riskfit.errors import RiskfitError, printable
from riskfit.linalg.algebra import symmetric
from riskfit.linalg.basis import make_basis
from riskfit.linalg.predictor import Predictor
from riskfit.losses import as_loss
from riskfit.model import schema, validation
from riskfit.model.model import Model
from riskfit.model.record import Estimate
from riskfit.tables import atomic_path

LARGEST_FILE = 1 << 31


def save(model: Model, path: str | PathLike[str], inputs: Iterable[Path] = ()) -> None:
    try:
        text = schema.encode(_to_file(model))
    except UnicodeError:
        raise RiskfitError(
            "A name or level is not valid Unicode, so JSON cannot hold it."
        ) from None
    if len(text) > LARGEST_FILE:
        raise RiskfitError("The model is too wide to save: its file would be over 2 GiB.")
    with atomic_path(path, inputs=inputs) as temporary:
        temporary.write_bytes(text)


def load(path: str | PathLike[str]) -> Model:
    """Read a file written by `Model.save`. It is checked, and nothing in it is run as code."""
    if not isinstance(path, str | PathLike):
        raise RiskfitError(f"Give the model file's path, not a {type(path).__name__}.")
    name = printable(fspath(path))
    try:
        text = _read(Path(path).expanduser(), name)
    except (OSError, UnicodeError) as error:
        raise RiskfitError(f"Cannot read {name}: {getattr(error, 'strerror', error)}.") from None
    try:
        header = schema.decode_header(text)
        validation.require(header.format == schema.FORMAT, "format")
        if header.version > schema.VERSION:
            raise RiskfitError(f"it has version {header.version}, which needs a newer riskfit")
        validation.require(header.version == schema.VERSION, "version")
        with np.errstate(all="ignore"):
            return _from_file(schema.decode(text))
    except (msgspec.DecodeError, RecursionError, UnicodeError, RiskfitError) as error:
        cause = printable(" ".join(str(error).split())[:300]).rstrip(".")
        raise RiskfitError(f"{name} is not a usable riskfit model file: {cause}.") from None


def _read(path: Path, name: str) -> bytes:
    if path.stat().st_size > LARGEST_FILE:
        raise RiskfitError(f"{name} is over 2 GiB, the limit for a model file.")
    with path.open("rb") as file:
        # A device may never end, so only what starts as a JSON object is read on.
        start = file.read(1 << 16).removeprefix(b"\xef\xbb\xbf")
        more = start.lstrip().startswith(b"{") and file.peek(1)
        return start + file.read(LARGEST_FILE) if more else start


def _lower(matrices: Floats) -> Floats:
    return matrices[..., np.tri(matrices.shape[-1], dtype=bool)]


def _square(lower: Floats, size: int) -> Floats:
    matrix = np.zeros((size, size))
    matrix[np.tri(size, dtype=bool)] = lower
    return matrix


def _to_file(model: Model) -> schema.ModelFile:
    design, estimate, formula = model.design, model.estimate, model.design.formula
    basis, covariance, scaling = estimate.basis, estimate.covariance, estimate.predictor.scaling
    return schema.ModelFile(
        format=schema.FORMAT,
        version=schema.VERSION,
        formula=formula.text,
        terms=design.names,
        coefficients=tuple(np.where(estimate.aliased, None, model.coef)),  # type: ignore[call-overload]
        loss=estimate.loss.text,
        penalty=estimate.penalty,
        risk=estimate.risk,
        statistics=estimate.statistics,
        notes=model.notes,
        dropped=model.dropped,
        clusters=estimate.clusters,
        inputs=model.inputs,
        others=formula.others,
        levels=tuple(variable.levels for variable in design.variables.values()),
        learned=tuple(design.learned[key] for key in formula.learned),
        dates=tuple(sorted(design.dates)),
        ranges=dict(model.ranges),
        reach=estimate.reach,
        tolerance=estimate.tolerance,
        scaling=scaling,
        combination=estimate.predictor.combination,
        bands=estimate.bands,
        footprint=estimate.footprint,
        basis=None if basis is None else _lower(basis.map[: 1 + scaling.exact]),
        covariance=covariance and replace(covariance, whitened=_lower(covariance.whitened)),
        path=estimate.path,
    )


def _design(file: schema.ModelFile) -> Design:
    formula = read_formula(file.formula, file.others)
    nodes = list(used_variables(formula).values())
    validation.check_learned(file, nodes, list(formula.learned.values()))
    levels = {node.key: found for node, found in zip(nodes, file.levels, strict=True) if found}
    learned = dict(zip(formula.learned, file.learned, strict=True))
    return make_design(formula, levels, learned, file.dates)


def _from_file(file: schema.ModelFile) -> Model:
    design, basis, covariance = _design(file), None, file.covariance
    validation.check_fit(file, design)
    aliased, width = np.array([value is None for value in file.coefficients]), design.layout.width
    if file.basis is not None:
        map = np.zeros((2, width, width))
        map[: len(file.basis)] = [_square(part, width) for part in file.basis]
        basis = make_basis(file.scaling, map)
        validation.require(
            0 < basis.rank == len(aliased) - basis.aliased(design.layout).sum(), "basis"
        )
    if covariance is not None:
        rank = basis.rank if basis else -1
        validation.check_covariance(covariance, rank)
        covariance = replace(covariance, whitened=symmetric(_square(covariance.whitened, rank)))
    estimate = Estimate(
        loss=as_loss(file.loss),
        predictor=Predictor(file.scaling, file.combination),
        aliased=aliased,
        risk=file.risk,
        bands=file.bands,
        footprint=file.footprint,
        basis=basis,
        reach=file.reach,
        tolerance=file.tolerance,
        covariance=covariance,
        statistics=file.statistics,
        clusters=file.clusters,
        penalty=file.penalty,
        path=file.path,
    )
    model = Model(design, file.inputs, estimate, file.dropped, file.ranges, file.notes)
    # The list is there for people and other programs; an edit to it must not pass unnoticed.
    listed = np.array(file.coefficients, dtype=np.float64)
    agree = np.allclose(listed, model.coef, rtol=1e-9, atol=0, equal_nan=True)
    validation.require(agree, "coefficients")
    return model
