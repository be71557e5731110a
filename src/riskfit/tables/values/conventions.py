"""A table's decimal marks and date orders, each settled once from the cells that can tell."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

from riskfit.arrays import Array, Floats
from riskfit.tables.values.arrow import matches
from riskfit.tables.values.meanings import DATE, GAP, NUMBER, WORD, interpret
from riskfit.tables.values.spellings import MARKS, ORDERS
from riskfit.tables.values.text import Text

Scan: TypeAlias = Callable[[str], Iterator[Text | None]]
Verdicts: TypeAlias = Mapping[str, str]


def _winner(kinds: Array, values: Floats, kind: int) -> str | None:
    """The one mark, or order, that reads the most cells, unless the column is mostly words."""
    options: Sequence[str] = MARKS if kind == NUMBER else ORDERS
    counts: list[int] = (~np.isnan(values[: len(options), kinds == kind])).sum(axis=1).tolist()
    if counts.count(max(counts)) > 1 or 2 * (kinds == WORD).sum() > len(kinds):
        return None
    return options[counts.index(max(counts))]


@dataclass(frozen=True, slots=True)
class Head:
    """What the first rows of a text file or a sheet show about its columns.

    `plain` columns start as numbers with no unit; `whole` ones have no fractions so far.
    """

    marks: Verdicts = field(default_factory=dict)
    orders: Verdicts = field(default_factory=dict)
    plain: frozenset[str] = frozenset()
    whole: frozenset[str] = frozenset()


def read_head(cells: Text, names: Sequence[str]) -> Head:
    """`cells` has the first rows of each column, one column after another."""
    meanings = interpret(cells.labels, None, cells.typed)
    simple = matches(cells.labels, r"^[-+]?\d*[.,]?\d*(?:[eE][-+]?\d+)?$") | (meanings.kinds == GAP)
    marks, orders, plain, whole = {}, {}, set(), set()
    for name, codes in zip(names, np.split(cells.codes, len(names)), strict=True):
        codes = np.unique(codes[codes >= 0])
        kinds, values = meanings.kinds[codes], meanings.values[:, codes]
        if mark := _winner(kinds, values, NUMBER):
            marks[name] = mark
        if order := _winner(kinds, values, DATE):
            orders[name] = order
        if simple[codes].all() and NUMBER in kinds:
            plain.add(name)
        if not (values > np.floor(values)).any():
            whole.add(name)
    return Head(marks, orders, frozenset(plain), frozenset(whole))


def _agreed(found: Verdicts, name: str) -> str | None:
    """The column's own verdict, or else the one that all the others share."""
    if name in found:
        return found[name]
    shared = set(found.values())
    return shared.pop() if len(shared) == 1 else None


@dataclass(slots=True)
class Conventions:
    """How text is read. None means that nothing in the table tells.

    What the `head` leaves open is sought with `scan`, which gives a column from the table's first
    row on (None where it is not text), so an answer never depends on which batch or worker asks.
    `in_file` says that the user has options with which to settle a doubt, and `all_text` that the
    source gives its columns no types.
    """

    scan: Scan
    in_file: bool = False
    separator: str | None = None
    decimal: str | None = None
    date_order: str | None = None
    all_text: bool = False
    head: Head = field(default_factory=Head)
    _scanned: dict[tuple[str, str], str | None] = field(default_factory=dict, init=False)

    def known_mark(self, name: str) -> str | None:
        """The decimal mark, if it was given or the head shows it."""
        mark = _agreed(self.head.marks, name)
        # Beside decimal points and separating commas, "1,2" is as likely to be a list.
        doubtful = mark == "," == self.separator and "." in self.head.marks.values()
        return self.decimal or (None if doubtful else mark)

    def mark_so_far(self, name: str) -> str | None:
        return self.known_mark(name) or self._scanned.get(("mark", name))

    def mark(self, name: str) -> str | None:
        if self.decimal or _agreed(self.head.marks, name):
            return self.known_mark(name)
        return self._once("mark", name, self._scan_for_mark)

    def _scan_for_mark(self, columns: Iterator[Text | None]) -> str | None:
        usual = self.separator != ";"
        for text in filter(None, columns):
            if mark := _verdict(text, NUMBER):
                return mark
            usual = usual and not matches(text.labels, ",").any()
            if usual and (matches(text.labels, r"\.\d") & ~text.typed).any():
                return "."
        return None

    def order(self, name: str) -> str | None:
        def scan(columns: Iterator[Text | None]) -> str | None:
            return next(filter(None, (_verdict(text, DATE) for text in columns if text)), None)

        own = self.date_order or self.head.orders.get(name) or self._once("order", name, scan)
        return own or _agreed(self.head.orders, name)

    def holds_text(self, name: str) -> bool:
        """Whether the column's first values are words, which would make `None` a level."""
        return bool(self._once("word", name, _first_word))

    def _once(
        self, question: str, name: str, answer: Callable[[Iterator[Text | None]], str | None]
    ) -> str | None:
        if (question, name) not in self._scanned:
            self._scanned[question, name] = answer(self.scan(name))
        return self._scanned[question, name]


def _verdict(text: Text, kind: int) -> str | None:
    meanings = interpret(text.labels, None, text.typed)
    return _winner(meanings.kinds, meanings.values, kind)


def _first_word(columns: Iterator[Text | None]) -> str | None:
    for text in columns:
        if text is None:
            break
        kinds = interpret(text.labels[:100], None).kinds
        if (kinds != GAP).any():
            return str(text.labels[int(kinds.argmax())]) if WORD in kinds else None
    return None
