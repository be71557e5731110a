"""A table's decimal marks and date orders, each settled once from the cells that can tell."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import TypeAlias

from riskfit.tables.dates import ORDER_MATTERS, ORDERS, read_date
from riskfit.tables.numerals import MARKS, plain_numeral
from riskfit.tables.spellings import GAP, WORD, Typed, number_gaps, read_label

Scan: TypeAlias = Callable[[str], Iterator[Sequence[str]]]
Verdicts: TypeAlias = Mapping[str, str]


def has_mark(label: str) -> bool:
    return ("." in label or "," in label) and not isinstance(label, Typed)


def _winner(
    labels: Sequence[str],
    telling: Callable[[str], object],
    options: Sequence[str],
    read: Callable[[str, str], object],
) -> str | None:
    """The one option that reads the most labels, unless the column is mostly words."""
    gaps = number_gaps(None)
    told = [label.strip() for label in labels if telling(label)]
    if not told or 2 * sum(read_label(x, gaps)[1] == WORD for x in labels[:20]) > len(labels[:20]):
        return None
    # A hundred cells at a time, since the first few nearly always tell.
    for start in range(0, len(told), 100):
        counts = [sum(bool(read(x, o)) for x in told[start : start + 100]) for o in options]
        if counts.count(max(counts)) == 1:
            return options[counts.index(max(counts))]
    return None


def _mark(labels: Sequence[str]) -> str | None:
    return _winner(labels, has_mark, MARKS, plain_numeral)


def _order(labels: Sequence[str]) -> str | None:
    return _winner(labels, ORDER_MATTERS.match, ORDERS, read_date)


def verdicts(head: Mapping[str, Sequence[str]]) -> tuple[Verdicts, Verdicts]:
    """The marks, and the orders, of the columns whose first labels leave no doubt."""
    return (
        {name: mark for name, labels in head.items() if (mark := _mark(labels))},
        {name: order for name, labels in head.items() if (order := _order(labels))},
    )


def _agreed(found: Verdicts, name: str) -> str | None:
    """The column's own verdict, or else the one that all the others share."""
    shared = set(found.values())
    return found.get(name) or (shared.pop() if len(shared) == 1 else None)


@dataclass(slots=True)
class Conventions:
    """How text is read. None means that nothing in the table tells.

    `marks` and `orders` come from the head of a file. Failing those, `scan` gives a column's labels
    from the table's first row on, so an answer never depends on which batch or worker asks.
    `in_file` says that the user has options with which to settle a doubt, and `all_text` that the
    source gives its columns no types.
    """

    scan: Scan
    in_file: bool = False
    separator: str | None = None
    decimal: str | None = None
    date_order: str | None = None
    all_text: bool = False
    marks: Verdicts = field(default_factory=dict)
    orders: Verdicts = field(default_factory=dict)
    _scanned: dict[tuple[str, str], str | None] = field(default_factory=dict, init=False)

    def known_mark(self, name: str) -> str | None:
        """The decimal mark, if it was given or the head shows it."""
        if self.decimal:
            return self.decimal
        mark = _agreed(self.marks, name)
        # Beside decimal points and separating commas, "1,2" is as likely to be a list.
        doubtful = mark == "," == self.separator and "." in self.marks.values()
        return None if doubtful else mark

    def mark_so_far(self, name: str) -> str | None:
        return self.known_mark(name) or self._scanned.get(("mark", name))

    def mark(self, name: str) -> str | None:
        if self.decimal or _agreed(self.marks, name):
            return self.known_mark(name)
        return self._once("mark", name, self._scan_for_mark)

    def _scan_for_mark(self, samples: Iterator[Sequence[str]]) -> str | None:
        usual = self.separator != ";"
        for labels in samples:
            if mark := _mark(labels):
                return mark
            marked = "".join(filter(has_mark, labels))
            usual = usual and "," not in marked
            if usual and marked:
                return "."
        return None

    def order(self, name: str) -> str | None:
        return (
            self.date_order
            or self.orders.get(name)
            or self._once(
                "order", name, lambda labels: next(filter(None, map(_order, labels)), None)
            )
            or _agreed(self.orders, name)
        )

    def holds_text(self, name: str) -> bool:
        """Whether the column's first values are words, which would make `None` a level."""
        return bool(self._once("word", name, _first_word))

    def _once(
        self, question: str, name: str, answer: Callable[[Iterator[Sequence[str]]], str | None]
    ) -> str | None:
        if (question, name) not in self._scanned:
            self._scanned[question, name] = answer(self.scan(name))
        return self._scanned[question, name]


def _first_word(samples: Iterator[Sequence[str]]) -> str | None:
    gaps = number_gaps(None)
    for labels in samples:
        meanings = {x: read_label(x, gaps)[1] for x in islice(labels, 100)}
        if set(meanings.values()) - {GAP}:
            return next((x for x, meaning in meanings.items() if meaning == WORD), None)
    return None
