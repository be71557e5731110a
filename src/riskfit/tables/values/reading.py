"""Plain text to a typed column, under the table's conventions."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
import pyarrow.compute as pc

from riskfit.arrays import Array, Floats, Mask
from riskfit.errors import RiskfitError, quoted
from riskfit.tables.batch import ZONED, Column, Kind, Numbers, Origin
from riskfit.tables.values.arrow import among, matches, octets, put, strings, take
from riskfit.tables.values.conventions import (
    MARKS,
    ORDERS,
    Conventions,
    agreed,
    missing_labels,
    sentinels,
)
from riskfit.tables.values.dates import TIME_OF_DAY, read_dates
from riskfit.tables.values.meanings import (
    BOOLEAN,
    DATE,
    GAP,
    NUMBER,
    WORD,
    Meanings,
    interpret,
    plain_numerals,
    to_ascii,
)
from riskfit.tables.values.numbers import Values
from riskfit.tables.values.text import Text, spell_values

_MAY_BE_DATE = r"^\S{1,9}[-/. ]\S.*\d\d|^\d\d?[A-Za-z]{3,9}\d\d"
_RULES = {
    NUMBER: ("decimal mark", "decimal", MARKS),
    DATE: ("date order", "date_order", ORDERS),
}


def _winner(kinds: Array, values: Floats, kind: int) -> str | None:
    """The one mark, or order, that reads the most cells, unless the column is mostly words."""
    options = _RULES[kind][2]
    counts: list[int] = (~np.isnan(values[: len(options), kinds == kind])).sum(axis=1).tolist()
    if counts.count(max(counts)) > 1 or 2 * (kinds == WORD).sum() > len(kinds):
        return None
    return options[counts.index(max(counts))]


def read_head(cells: Text, names: Sequence[str], known: Conventions) -> None:
    """Add to what is `known`. `cells` has the first rows of each column, one after another."""
    known.all_text, meanings = True, interpret(cells.labels, None, cells.typed)
    simple = matches(cells.labels, r"^[-+]?\d*[.,]?\d*(?:[eE][-+]?\d+)?$") | (meanings.kinds == GAP)
    for name, codes in zip(names, np.split(cells.codes, len(names)), strict=True):
        codes = np.unique(codes[codes >= 0])
        kinds, values = meanings.kinds[codes], meanings.values[:, codes]
        if mark := _winner(kinds, values, NUMBER):
            known.marks[name] = mark
        if order := _winner(kinds, values, DATE):
            known.orders[name] = order
        if simple[codes].all() and NUMBER in kinds:
            known.plain.add(name)
        if not (values > np.floor(values)).any():
            known.whole.add(name)


@lru_cache(maxsize=1024)
def _has_word(labels: tuple[str, ...], na: tuple[str, ...] | None) -> bool:
    """One word shows a column to be text, and its first labels recur in batch after batch."""
    return WORD in interpret(strings(labels), na).kinds


def _verdict(kind: int, cells: Values | Text) -> str | None:
    if isinstance(cells, Values):
        return None
    meanings = interpret(cells.labels, None, cells.typed)
    return _winner(meanings.kinds, meanings.values, kind)


def _first_kind(cells: Values | Text) -> str | None:
    if isinstance(cells, Values):
        return "values"
    kinds = interpret(cells.labels[:100], None).kinds
    return "words" if WORD in kinds else "values" if (kinds != GAP).any() else None


@dataclass(frozen=True, slots=True)
class TextColumn:
    """One batch's cells of a column of plain text."""

    name: str
    text: Text
    origin: Origin
    conventions: Conventions

    def _mark(self) -> str | None:
        conventions = self.conventions
        if conventions.decimal or agreed(conventions.marks, self.name):
            return conventions.first_mark(self.name)
        usual = conventions.separator != ";"

        def answer(cells: Values | Text) -> str | None:
            # 1.250 has a decimal point, unless semicolons or commas raise a doubt.
            nonlocal usual
            if (mark := _verdict(NUMBER, cells)) or isinstance(cells, Values):
                return mark
            usual = usual and not matches(cells.labels, ",").any()
            return "." if usual and (matches(cells.labels, r"\.\d") & ~cells.typed).any() else None

        return conventions.ask("mark", self.name, answer)

    def _order(self) -> str | None:
        conventions, orders = self.conventions, self.conventions.orders
        own = conventions.date_order or orders.get(self.name)
        own = own or conventions.ask("order", self.name, lambda cells: _verdict(DATE, cells))
        return own or agreed(orders, self.name)

    def _holds_text(self) -> bool:
        """Whether the column's first values are words, which would make `None` a level."""
        return self.conventions.ask("kind", self.name, _first_kind) == "words"

    def typed(self, na: tuple[str, ...] | None) -> Column:
        """Numbers, unless some cell is a word however it is read, or the units differ."""
        first = tuple(self.text.labels[:8].to_pylist())
        if _has_word(first, na):
            return self.as_labels().finished()
        whole = replace(self, text=self.text.occurring())
        return whole._numbers(na) or self.as_labels().finished()

    def _numbers(self, na: tuple[str, ...] | None) -> Numbers | None:
        labels = self.text.labels
        meanings = interpret(labels, na, self.text.typed)
        kinds, values = meanings.kinds, meanings.first_values()
        present = set(np.bincount(kinds).nonzero()[0].tolist()) - {GAP}
        may_be_levels = not present and not among(labels, missing_labels(na)).all()
        if WORD in present or (may_be_levels and self._holds_text()):
            return None
        # Only a zero, or a code for a gap, may lack the unit that the other amounts have.
        marked = (meanings.units != "") | (kinds != GAP) & ~np.isin(values, [0, *sentinels(na)])
        if len(units := set(meanings.units[marked])) > 1:
            return None
        self._refuse_mixture(kinds == DATE, kinds != GAP, "dates and numbers")
        zoned = ~np.isnat(meanings.ahead)
        self._refuse_mixture(zoned, kinds == DATE, "times with and without a zone")
        for kind in present & _RULES.keys():
            values = np.where(kinds == kind, self._settled(meanings, kind), values)
        values[np.isin(values, sentinels(na)) & (kinds == NUMBER)] = np.nan
        cells = np.append(values, np.nan)[self.text.codes]
        if np.isnan(values).all():
            return Numbers(cells, "empty")
        if zoned.any():
            return Numbers(cells, "date", ZONED, meanings.ahead[self.text.codes])
        unit = "".join(units)
        return Numbers(cells, self._kind(present, values, unit), unit)

    def _kind(self, present: set[int], values: Floats, unit: str) -> Kind:
        if present != {NUMBER} or unit:
            # 24h and 48h may be levels, and so may 2 Door and 4 Door.
            if present == {NUMBER} and matches(self.text.labels, r"\d\pL|\d [A-Z][a-z]*$").any():
                return "numerals"
            return "date" if DATE in present else "boolean" if present == {BOOLEAN} else "number"
        if (matches(self.text.labels, r"^\s*0\d+\s*$") & ~np.isnan(values)).any():
            return "padded"
        explained = self.conventions.all_text or np.isnan(values).any() or self.text.typed.any()
        return "number" if explained else "numerals"

    def _settled(self, meanings: Meanings, kind: int) -> Floats:
        """The values of one kind, under the table's decimal mark or date order."""
        what, option, choices = _RULES[kind]
        own, values = meanings.kinds == kind, meanings.values[: len(choices)]
        if not (own & (values != values[0]).any(axis=0)).any():
            return np.asarray(values[0])
        choice = self._mark() if kind == NUMBER else self._order()
        rows = [choices.index(choice)] if choice else list(range(len(choices)))
        if not choice and kind == DATE:
            counts = (~np.isnan(values[:, own])).sum(axis=1)
            rows = (counts == counts.max()).nonzero()[0].tolist()
        if (unclear := own & (values[rows] != values[rows[0]]).any(axis=0)).any():
            if len(rows) == 1:
                cause = f"which does not fit the {what} {choices[rows[0]]!r} of the rest"
                raise self._refusal(unclear, cause, "Correct it")
            remedy = "Convert the column to numbers or dates first"
            if self.conventions.in_file:
                either = " or ".join(repr(choices[row]) for row in rows)
                remedy = (
                    f"Give --{option.replace('_', '-')} {either} "
                    f"(in Python, riskfit.source(path, {option}=...))"
                )
            raise self._refusal(unclear, f"and its {what} is ambiguous", remedy)
        return np.asarray(values[rows[0]])

    def as_labels(self, exact: bool = False) -> Text:
        """As written, but with ISO dates and decimal points, so that levels match across files.

        True, false and times of day are spelled as typed ones are. If `exact`, they stay as
        written, as does a time whose ISO form would lose its zone or digits.
        """
        labels, conventions = self.text.labels, self.conventions
        if self.text.declared:
            return self.text
        data, truths = octets(labels), among(labels, ("True", "TRUE", "False", "FALSE"))
        if not exact and truths.any() and not self._holds_text():
            labels = put(labels, truths, pc.ascii_lower(take(labels, truths)))
        if not exact and (data == ord(":")).any() and (times := matches(labels, TIME_OF_DAY)).any():
            # Polars writes nine decimals, where a typed time of day has six or none.
            short = pc.replace_substring_regex(take(labels, times), r"\.0+$|(\.\d{6})\d+$", r"\1")
            labels = put(labels, times, short)
        if (data == ord(",")).any() and conventions.first_mark(self.name) == ",":
            chosen = matches(labels, ",").copy()
            chosen[chosen.copy()], numerals = plain_numerals(to_ascii(take(labels, chosen)), ",")
            labels = put(labels, chosen, numerals)
        # Among words, 12dec34 is more likely an ID than a date.
        digits = (data - np.uint8(ord("0")) < 10).any()
        if digits and matches(labels, _MAY_BE_DATE).any() and not self._holds_text():
            moments, ahead = read_dates(labels)
            same = (moments.view(np.int64) == moments[0].view(np.int64)).all(axis=0)
            order = None if same.all() else self._order()
            moments = moments[ORDERS.index(order or ORDERS[0])]
            chosen = ~np.isnat(moments) & (same | bool(order))
            if exact:
                chosen &= np.isnat(ahead) & ~matches(labels, r"\d{7}")
            labels = put(labels, chosen, spell_values(moments[chosen]))
        return self.text if labels is self.text.labels else self.text.relabelled(labels)

    def _refuse_mixture(self, some: Mask, every: Mask, what: str) -> None:
        if (some := some & every).any() and (others := every & ~some).any():
            fewer = some if some.sum() < others.sum() else others
            raise self._refusal(fewer, f"so it mixes {what}", "Correct it")

    def _refusal(self, faulty: Mask, cause: str, remedy: str) -> RiskfitError:
        row = int(np.append(faulty, False)[self.text.codes].argmax())
        label = str(self.text.labels[int(self.text.codes[row])])
        return RiskfitError(
            f"Column {quoted(self.name)} holds {quoted(label)} at {self.origin.locate(row)}, "
            f"{cause}. {remedy}, or wrap the column in C() to make it a category."
        )
