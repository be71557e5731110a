"""Bring the parsed JSON of an earlier version of the model file up to the current one."""

from contextlib import suppress
from typing import Any

from riskfit.design.formula.functions import UNCUT_DATE
from riskfit.model.storage.validation import require
from riskfit.tables.values.spellings import number_gaps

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
