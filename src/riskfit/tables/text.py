"""Plain text to a typed column, under the table's conventions."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from riskfit.arrays import Array, Floats
from riskfit.errors import RiskfitError, quoted
from riskfit.tables.batch import Column, Kind, Labels, Numbers, Origin
from riskfit.tables.conventions import Conventions, has_mark
from riskfit.tables.dates import (
    MAYBE_DATE,
    ORDER_MATTERS,
    ORDERS,
    read_date,
    read_many_dates,
    spell_date,
)
from riskfit.tables.encoding import relabel
from riskfit.tables.numerals import MARKS, plain_numeral
from riskfit.tables.spellings import (
    BOOLEAN,
    DATE,
    FEW,
    GAP,
    NUMBER,
    WORD,
    Typed,
    missing_labels,
    number_gaps,
    read_label,
    read_labels,
    sentinels,
)


@dataclass(frozen=True, slots=True)
class Text:
    """One batch's cells of a column of plain text."""

    name: str
    column: Labels
    origin: Origin
    conventions: Conventions

    def typed(self, na: tuple[str, ...] | None) -> Column:
        """Numbers, unless some cell is a word however it is read."""
        labels, gaps = self.column.labels, number_gaps(na)
        if any(read_label(label, gaps)[1] == WORD for label in labels[:8]):
            return self.as_labels()
        values, meanings = read_labels(labels, na)
        present = set(np.bincount(meanings).nonzero()[0].tolist()) - {GAP}
        may_be_levels = not present and not missing_labels(na).issuperset(labels)
        if WORD in present or (may_be_levels and self.conventions.holds_text(self.name)):
            return self.as_labels()
        if DATE in present and len(present) > 1:
            is_date, others = meanings == DATE, (meanings == NUMBER) | (meanings == BOOLEAN)
            fewer = is_date if is_date.sum() < others.sum() else others
            raise self._refusal(int(fewer.argmax()), "so it mixes dates and numbers", "Correct it")
        if NUMBER in present:
            self._apply_mark(values, meanings, na)
        if DATE in present:
            self._apply_order(values, meanings)
        kind: Kind = "date" if DATE in present else "boolean" if present == {BOOLEAN} else "number"
        if present == {NUMBER} and not self.conventions.all_text and not np.isnan(values).any():
            kind = "number" if Typed in set(map(type, labels)) else "numerals"
        values = np.append(values, np.nan)
        return Numbers(values[self.column.codes], "empty" if np.isnan(values).all() else kind)

    def as_labels(self) -> Labels:
        """As written, but with ISO dates and decimal points, so that levels match across files."""
        labels = self.column.labels
        joined = "\n".join(labels)
        if "," in joined and self.conventions.known_mark(self.name) == ",":
            labels = [("," in label and plain_numeral(label, ",")) or label for label in labels]
        # Among words, 12dec34 is more likely an ID than a date.
        if MAYBE_DATE.search(joined) and not self.conventions.holds_text(self.name):
            labels = [self._iso(label) if MAYBE_DATE.match(label) else label for label in labels]
        return self.column if labels is self.column.labels else relabel(self.column, labels)

    def _iso(self, label: str) -> str:
        order = self.conventions.order(self.name) if ORDER_MATTERS.match(label) else ORDERS[0]
        moment = read_date(label, order) if order else None
        return spell_date(moment) if moment else label

    def _apply_mark(self, values: Floats, meanings: Array, na: tuple[str, ...] | None) -> None:
        labels = self.column.labels
        joined = "".join(filter(has_mark, labels))
        if not joined:
            return
        mark = self.conventions.mark(self.name)
        if mark == "." and "," not in joined:
            return
        for position in (meanings == NUMBER).nonzero()[0].tolist():
            if has_mark(label := labels[position]):
                # Where nothing tells, only a cell such as 1,250 or 1.250 is left, or a list.
                if mark is None:
                    raise self._unclear(position, "decimal mark", "decimal", MARKS)
                value = self._read(position, label, (mark,), (), f"the decimal mark {mark!r}")
                values[position] = np.nan if value in sentinels(na) else value

    def _apply_order(self, values: Floats, meanings: Array) -> None:
        labels = self.column.labels
        open_to_order = [bool(ORDER_MATTERS.match(label.lstrip())) for label in labels]
        rest = (np.array(open_to_order) & (meanings == DATE)).nonzero()[0]
        order = self.conventions.order(self.name) if len(rest) else None
        if order and len(rest) > FEW:
            values[rest] = read_many_dates([labels[position] for position in rest], order)
            rest = rest[np.isnan(values[rest])]
        for position in rest.tolist():
            label = labels[position].strip()
            if order:
                rule = f"the date order {order!r}"
                values[position] = self._read(position, label, (), (order,), rule)
                continue
            readings = {o: moment for o in ORDERS if (moment := read_date(label, o))}
            if len(set(readings.values())) > 1:
                raise self._unclear(position, "date order", "date_order", list(readings))

    def _read(
        self, position: int, label: str, marks: Sequence[str], orders: Sequence[str], rule: str
    ) -> float:
        value, meaning = read_label(label, frozenset(), marks, orders)
        if meaning == WORD:
            raise self._refusal(position, f"which does not fit {rule} of the rest", "Correct it")
        return value

    def _unclear(
        self, position: int, what: str, option: str, choices: Sequence[str]
    ) -> RiskfitError:
        remedy = "Convert the column to numbers or dates first"
        if self.conventions.in_file:
            flag = "--" + option.replace("_", "-")
            remedy = (
                f"Give {flag} {' or '.join(map(repr, choices))} "
                f"(in Python, riskfit.source(path, {option}=...))"
            )
        return self._refusal(position, f"and its {what} is ambiguous", remedy)

    def _refusal(self, position: int, cause: str, remedy: str) -> RiskfitError:
        where = self.origin.locate(int((self.column.codes == position).argmax()))
        return RiskfitError(
            f"Column {quoted(self.name)} holds {quoted(self.column.labels[position])} at {where}, "
            f"{cause}. {remedy}, or wrap the column in C() to make it a category."
        )
