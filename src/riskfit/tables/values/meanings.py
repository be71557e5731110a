"""What labels may mean: a gap, a number, an amount, true or false, a date, or just a word."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow.compute as pc

from riskfit.arrays import Array, Floats, Mask
from riskfit.tables.values.arrow import Strings, among, lengths, matches, strings, take, to_numpy
from riskfit.tables.values.conventions import ORDERS, number_gaps, sentinels
from riskfit.tables.values.dates import TIME_OF_DAY, read_clocks, read_dates
from riskfit.tables.values.numbers import in_days, read_numerals, split_amounts, to_ascii

GAP, NUMBER, BOOLEAN, DATE, WORD = range(5)

_LONGEST = 400


@dataclass(frozen=True, slots=True)
class Meanings:
    """Each label's kind, and its value under each convention, or NaN if that cannot read it.

    `values` has a row for each of the `ORDERS`; for numbers, its first rows follow the `MARKS`.
    `units` is empty for a label that is no amount. `ahead` is a time's offset from UTC, or NaT.
    """

    kinds: Array
    values: Floats
    ahead: Array
    units: Array

    def first_values(self) -> Floats:
        """The values under the first convention that reads each."""
        return np.asarray(np.choose(np.isnan(self.values).argmin(axis=0), self.values))


def interpret(labels: Strings, na: tuple[str, ...] | None, typed: Mask | None = None) -> Meanings:
    """No decimal mark applies to the `typed` labels."""
    size, texts = len(labels), pc.utf8_trim_whitespace(labels)
    kinds, values = np.full(size, WORD, np.uint8), np.full((len(ORDERS), size), np.nan)
    ahead, units = np.full(size, "NaT", "m8[m]"), np.full(size, "", object)
    kinds[among(texts, {gap.strip() for gap in number_gaps(na)})] = GAP
    unread = (kinds == WORD) & (lengths(texts) <= _LONGEST)
    texts = to_ascii(texts)

    def settle(rows: Array, kind: int, found: Floats) -> Mask:
        read = np.asarray(~np.isnan(found).all(axis=0))
        rows = rows[read]
        kinds[rows], values[: len(found), rows], unread[rows] = kind, found[:, read], False
        return read

    numerals = unread & ~to_numpy(pc.match_substring(texts, ":"))
    settle(numerals.nonzero()[0], NUMBER, read_numerals(take(texts, numerals)))
    if (digits := unread & matches(texts, r"^\D{0,11}\d")).any():
        moments, ahead[digits] = read_dates(take(texts, digits))
        settle(digits.nonzero()[0], DATE, in_days(moments))
    if unread.any():
        for word, value in (("false", 0.0), ("true", 1.0)):
            rows = (among(pc.ascii_lower(texts), [word]) & unread).nonzero()[0]
            settle(rows, BOOLEAN, np.full((len(ORDERS), len(rows)), value))
        # Arrow's CSV reader takes all these for NaN.
        kinds[unread & matches(texts, r"(?i)^[-+]?nan(?:\(\w*\))?$")] = GAP
        unread &= digits
    if unread.any() and (clocks := unread & matches(texts, TIME_OF_DAY)).any():
        times = in_days(read_clocks(take(texts, clocks))[0])
        settle(clocks.nonzero()[0], NUMBER, np.stack([times, times]))
    if unread.any():
        found, amounts, marks = split_amounts(take(texts, unread))
        rows = unread.nonzero()[0][found]
        read = settle(rows, NUMBER, read_numerals(amounts))
        units[rows[read]] = take(marks, read).to_pylist()
    if typed is not None:
        values[1] = np.where(typed & (kinds == NUMBER), values[0], values[1])
    return Meanings(kinds, values, ahead, units)


def read_labels(labels: Sequence[str], na: Sequence[str] | None) -> tuple[Floats, Mask, list[str]]:
    """Labels as numbers, NaN for gaps and words; which are words; and each one's unit, or ""."""
    na = None if na is None else tuple(na)
    meanings = interpret(strings(labels), na)
    values = meanings.first_values()
    values[np.isin(values, sentinels(na)) & (meanings.kinds == NUMBER)] = np.nan
    is_word, units = meanings.kinds == WORD, meanings.units
    counted = ~np.isnan(values) & ((values != 0) | (units != ""))
    for usual, _ in Counter(sorted(units[counted])).most_common(1):
        is_word |= counted & (units != usual)
    return np.where(is_word, np.nan, values), is_word, units.tolist()
