"""Plain text to a typed column, under the table's conventions."""

import re
from dataclasses import dataclass, replace

import numpy as np

from riskfit.arrays import Floats, Mask
from riskfit.errors import RiskfitError, quoted
from riskfit.tables.batch import ZONED, Column, Kind, Numbers, Origin
from riskfit.tables.values.arrow import among, matches, octets, put, take
from riskfit.tables.values.conventions import Conventions
from riskfit.tables.values.dates import read_dates
from riskfit.tables.values.meanings import BOOLEAN, DATE, GAP, NUMBER, WORD, Meanings, interpret
from riskfit.tables.values.numerals import plain_numerals, to_ascii
from riskfit.tables.values.spellings import MARKS, ORDERS, missing_labels, number_gaps, sentinels
from riskfit.tables.values.text import Text, spell_values

# One such label shows a column to be text, without the cost of reading the others.
_SURE_WORD = re.compile(r"(?!(?i:true|false|inf|nan|[kfr][rsp]\d))[A-Za-z][a-z_]*\d*|[A-Za-z ]{9,}")
_MAY_BE_DATE = r"^\S{1,9}[-/. ]\S.*\d\d|^\d\d?[A-Za-z]{3,9}\d\d"
_RULES = {
    NUMBER: ("decimal mark", "decimal", MARKS),
    DATE: ("date order", "date_order", ORDERS),
}


@dataclass(frozen=True, slots=True)
class TextColumn:
    """One batch's cells of a column of plain text."""

    name: str
    text: Text
    origin: Origin
    conventions: Conventions

    def typed(self, na: tuple[str, ...] | None) -> Column:
        """Numbers, unless some cell is a word however it is read, or the units differ."""
        first = set(self.text.labels[:8].to_pylist()) - number_gaps(na)
        if any(map(_SURE_WORD.fullmatch, first)):
            return self.as_labels().finished()
        whole = replace(self, text=self.text.occurring())
        return whole._numbers(na) or self.as_labels().finished()

    def _numbers(self, na: tuple[str, ...] | None) -> Numbers | None:
        labels = self.text.labels
        if len(labels) > 1000 and WORD in interpret(labels[:8], na).kinds:
            return None
        meanings = interpret(labels, na, self.text.typed)
        kinds, values = meanings.kinds, meanings.first_values()
        present = set(np.bincount(kinds).nonzero()[0].tolist()) - {GAP}
        may_be_levels = not present and not among(labels, missing_labels(na)).all()
        if WORD in present or (may_be_levels and self.conventions.holds_text(self.name)):
            return None
        bare = (kinds != GAP) & (meanings.unit_codes < 0) & ~np.isin(values, [0, *sentinels(na)])
        if meanings.units and (len(meanings.units) > 1 or bare.any()):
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
        unit = "".join(meanings.units)
        return Numbers(cells, self._kind(present, values, unit), unit)

    def _kind(self, present: set[int], values: Floats, unit: str) -> Kind:
        if present != {NUMBER} or unit:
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
        choice = (self.conventions.mark if kind == NUMBER else self.conventions.order)(self.name)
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

        If `exact`, a time stays as written where the ISO form would lose its zone or digits.
        """
        labels, conventions = self.text.labels, self.conventions
        data = octets(labels)
        if self.text.declared or not (data - np.uint8(ord("0")) < 10).any():
            return self.text
        if (data == ord(",")).any() and conventions.known_mark(self.name) == ",":
            chosen = matches(labels, ",").copy()
            chosen[chosen.copy()], numerals = plain_numerals(to_ascii(take(labels, chosen)), ",")
            labels = put(labels, chosen, numerals)
        # Among words, 12dec34 is more likely an ID than a date.
        if matches(labels, _MAY_BE_DATE).any() and not conventions.holds_text(self.name):
            moments, ahead = read_dates(labels)
            same = (moments.view(np.int64) == moments[0].view(np.int64)).all(axis=0)
            order = None if same.all() else conventions.order(self.name)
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
