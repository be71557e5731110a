"""The spellings of a missing value, and the choices of decimal mark and date order."""

import re
from collections.abc import Sequence
from functools import lru_cache
from string import ascii_lowercase

MARKS = (".", ",")
ORDERS = ("dmy", "mdy", "ymd")
# Numbers that surveys and instruments write for a gap.
MISSING_CODES = frozenset((-999.0, -999.9, -999.99, -9999.0, -9999.9, -99999.0))
PLAIN_NUMBER = r"[-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"

_IN_TEXT = frozenset(("NA", "NaN", "nan", "."))
_AMONG_NUMBERS = (
    *("na", "n/a", "#n/a", "#na", "<na>", "n.a.", "nat", "null", "none", "\\n"),
    # Stata and SAS tell kinds of missing value apart by a letter.
    *(f".{letter}" for letter in ascii_lowercase),
)


def missing_labels(na: Sequence[str] | None) -> frozenset[str]:
    """The spellings of a missing value in a column of text."""
    return _IN_TEXT if na is None else frozenset(na)


@lru_cache(maxsize=64)
def number_gaps(na: tuple[str, ...] | None) -> frozenset[str]:
    """The spellings of a missing value among numbers, in their usual letter cases."""
    words = ("nan", *(_AMONG_NUMBERS if na is None else ()))
    cased = {case(word) for word in words for case in (str.lower, str.upper, str.capitalize)}
    return missing_labels(na) | cased | {"", "NaN"} | ({"NaT"} if na is None else set())


@lru_cache(maxsize=64)
def sentinels(na: tuple[str, ...] | None) -> tuple[float, ...]:
    """The numbers, such as -999, that `na` declares missing."""
    return tuple(float(text) for text in na or () if re.fullmatch(PLAIN_NUMBER, text))
