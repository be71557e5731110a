"""Bring an earlier version of the model file up to the current one, and find any damage in it."""

from contextlib import suppress
from math import isclose, sqrt
from typing import Any

import numpy as np

from riskfit.design.formula.functions import UNCUT_DATE
from riskfit.design.formula.syntax import Node, arguments
from riskfit.design.terms import transforms
from riskfit.model.record import FitRecord
from riskfit.model.storage.validation import require
from riskfit.tables.values.conventions import number_gaps

# The section, or None for the top level; the field's name in version 1; its name in version 2.
_RENAMED = (
    (None, "footprint", "training_checksum"),
    (None, "basis", "whitening"),
    (None, "reach", "largest_distance"),
    (None, "tolerance", "leverage_tolerance"),
    ("risk", "freedom", "degrees_of_freedom"),
    ("covariance", "freedom", "degrees_of_freedom"),
    ("covariance", "lone", "unidentified"),
    ("path", "freedoms", "degrees_of_freedom"),
)


def from_version_1(document: dict[str, Any]) -> dict[str, Any]:
    """The same model as version 2 would hold it. The argument is changed."""
    require("checksum" not in document, "version")
    for name, old, new in _RENAMED:
        section = document if name is None else document.get(name)
        if section is not None:
            require(isinstance(section, dict) and old in section, name or old)
            section[new] = section.pop(old)
    # Version 1 coded true/false as a number in every term, and rounded as NumPy does.
    document |= {"logical": [], "aliases": [["round", "np.round"]]}
    # It recorded no units or zones, and could have a lone "." as a level.
    document["units"] = {}
    with suppress(AttributeError, KeyError, TypeError):  # The schema words these faults.
        levels = {label for own in document["levels"] if own for label in own["labels"]}
        if "." in levels and document["inputs"]["na"] is None:
            document["inputs"]["na"] = sorted(number_gaps(None) - levels)
    excess = (document.get("risk") or {}).get("excess")
    require(isinstance(excess, list) and len(excess) == 3, "risk")
    names = ("expected", "directions", "degrees_of_freedom")
    document["risk"]["excess"] = dict(zip(names, excess or (), strict=True))
    return document


def from_version_2(document: dict[str, Any]) -> dict[str, Any]:
    """The same model as version 3 would hold it. The argument is left as its checksum has it."""
    # An unseen level got the prediction at the mean effect.
    document = document | {"averages_responses": False}
    with suppress(KeyError, TypeError):  # The schema words these faults.
        if "as.Date" in document["formula"]:
            document["aliases"] = document["aliases"] + [["as.Date", UNCUT_DATE]]
        document["absorbed"] = [own | {"verbatim": True} for own in document["absorbed"]]
        # Only one pooled category could be eliminated, and only with nothing absorbed.
        document["pooled"] = [document["pooled"]] * len(document["absorbed"])
    return document


def check_redundancy(record: FitRecord) -> None:
    design = record.design
    require(record.risk.n <= record.n, "risk")
    require(all(low <= high for low, high in record.ranges.values()), "ranges")
    require(all(sum(levels.counts) == record.n for levels in design.levels.values()), "levels")
    for key, call in design.formula.learned.items():
        _check_state(record, call, design.learned[key])
    for term in design.terms:
        if len(term.numbers) == 1 and not term.categories:
            _check_extremes(record, design.variables[term.numbers[0]].node, term.start)


def _range(record: FitRecord, call: Node) -> tuple[float, float] | None:
    """The range on the rows used of a transform's argument, if that is a bare column."""
    argument = arguments(call)["x"]
    return record.ranges.get(argument.value) if argument.kind == "name" else None


def _check_state(record: FitRecord, call: Node, state: transforms.State) -> None:
    """Check a transform's learned parameters against the range of its argument.

    The transform learned from the rows used, and also from any that were dropped.
    """
    if call.value == "poly" and state:
        rows = round(1 / max(state[2], 1e-9) ** 2)
        require(record.n <= rows <= record.n + record.dropped, "learned")
        require(isclose(state[2] * sqrt(rows), 1, rel_tol=1e-9), "learned")
    ends = _range(record, call)
    if ends and call.value in ("bs", "ns") and "Boundary.knots" not in arguments(call):
        covered = state[0] <= ends[0] and ends[1] <= state[-1]
        require(covered if record.dropped else (state[0], state[-1]) == ends, "learned")


def _check_extremes(record: FitRecord, call: Node, start: int) -> None:
    """The ends of a column's range are training rows, whose leverage is at most the largest.

    A row's leverage in the whole design is no less than in one of its columns.
    """
    estimate, layout = record.estimate, record.design.layout
    state = record.design.learned.get(call.key)
    if not (state and (ends := _range(record, call))):
        return
    largest = estimate.largest_distance or (np.inf if record.inputs.weights else 1.0)
    scaling, (squares, sums, _) = estimate.predictor.scaling, estimate.checksum.sums
    columns = np.atleast_2d(transforms.apply(call, state, np.array(ends)))
    for column, values in enumerate(columns, start):
        place = layout.places[column]
        dense = place - layout.coded - 1
        mean = sums[place] / sums[layout.coded] if layout.intercept else 0.0
        deviations = (values - scaling.shift[dense]) * scaling.scale[dense] - mean
        most = 1.01 * largest * (squares[place] * (1 + 1e-6) - mean * sums[place])
        require(estimate.aliased[column] or (deviations**2 <= most).all(), "learned")
