"""How a table's text is written: its spellings of a gap, its decimal marks and its date order."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from string import ascii_lowercase
from typing import Any

from riskfit.tables.batch import Request


def agreed(found: Mapping[str, str], name: str) -> str | None:
    """The column's own verdict, or else the one that all the others share."""
    shared = {found[name]} if name in found else set(found.values())
    return shared.pop() if len(shared) == 1 else None


@dataclass(slots=True)
class Conventions:
    """What the options and the first rows leave open is sought in `frames`, from the start.

    So an answer never depends on which batch or worker asks. `in_file` says that the user has
    options with which to settle a doubt, and `all_text` that the source gives its columns no types.
    The first rows of such a source show its `marks` and `orders`, which columns are `plain` numbers
    with no unit, and which are `whole` so far.
    """

    frames: Callable[[Request], Iterable[Any]] | None
    in_file: bool = False
    separator: str | None = None
    decimal: str | None = None
    date_order: str | None = None
    all_text: bool = False
    marks: dict[str, str] = field(default_factory=dict)
    orders: dict[str, str] = field(default_factory=dict)
    plain: set[str] = field(default_factory=set)
    whole: set[str] = field(default_factory=set)
    answers: dict[tuple[str, str], str | None] = field(default_factory=dict, init=False)

    def first_mark(self, name: str) -> str | None:
        """The decimal mark, if it was given or the first rows show it."""
        mark = agreed(self.marks, name)
        # Beside decimal points and separating commas, "1,2" is as likely to be a list.
        doubtful = mark == "," == self.separator and "." in self.marks.values()
        return self.decimal or (None if doubtful else mark)

    def ask(self, question: str, name: str, answer: Callable[[Any], str | None]) -> str | None:
        """The first answer that the cells of a column give, frame by frame; sought only once."""
        if (question, name) not in self.answers and self.frames:
            frames = self.frames(Request((name,), frozenset([name])))
            answers = (answer(frame.cells(name, exact=False)) for frame in frames)
            self.answers[question, name] = next(filter(None, answers), None)
        return self.answers[question, name]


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
