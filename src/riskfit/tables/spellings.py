"""What a label means: a gap, a number, true or false, a date, or just a word."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from riskfit.arrays import Array, Floats, Mask
from riskfit.tables.dates import (
    ORDERS,
    array_days,
    days,
    read_date,
    read_many_dates,
    read_time_of_day,
)
from riskfit.tables.numerals import MARKS, is_plain, plain_numeral

GAP, NUMBER, BOOLEAN, DATE, WORD, _UNREAD = range(6)

# Up to this many cells or labels, a Python loop is quicker than importing or calling Polars.
FEW = 4096

_NOT_A_NUMBER = ("nan", "-nan")
_AMONG_NUMBERS = ("na", "n/a", "#n/a", "#na", "<na>", "n.a.", "nat", "null", "none", "\\n")
_TRUTH = {"true": 1.0, "false": 0.0}


class Typed(str):
    """The spelling of a cell that was a true number: no decimal mark applies to it."""

    __slots__ = ()


@lru_cache(maxsize=64)
def _spellings(na: tuple[str, ...] | None) -> frozenset[str]:
    return frozenset(("NA", "NaN", "nan") if na is None else na)


def missing_labels(na: Sequence[str] | None) -> frozenset[str]:
    """The spellings of a missing value in a column of text."""
    return _spellings(None if na is None else tuple(na))


@lru_cache(maxsize=64)
def number_gaps(na: tuple[str, ...] | None) -> frozenset[str]:
    """The spellings of a missing value among numbers, in their usual letter cases."""
    words = (*_NOT_A_NUMBER, *(_AMONG_NUMBERS if na is None else ()))
    cased = {case(word) for word in words for case in (str.lower, str.upper, str.capitalize)}
    return missing_labels(na) | cased | {"", "NaN"} | ({"NaT"} if na is None else set())


@lru_cache(maxsize=64)
def sentinels(na: tuple[str, ...] | None) -> tuple[float, ...]:
    """The numbers, such as -999, that `na` declares missing."""
    return tuple(float(text) for text in na or () if is_plain(text))


# Dates are slow to read, and the same ones recur in every batch.
@lru_cache(maxsize=2 * FEW, typed=True)
def read_label(
    label: str, gaps: frozenset[str], marks: Sequence[str] = MARKS, orders: Sequence[str] = ORDERS
) -> tuple[float, int]:
    """The label's value and meaning, under the first decimal mark or date order that reads it."""
    text = label.strip()
    if label in gaps or text in gaps:
        return np.nan, GAP
    for mark in () if ":" in text else "." if isinstance(label, Typed) else marks:
        if numeral := plain_numeral(text, mark):
            return float(numeral), NUMBER
    if (truth := _TRUTH.get(text.lower())) is not None:
        return truth, BOOLEAN
    if text[:1].isdigit() or text[-1:].isdigit() or ":" in text:
        for order in orders:
            if moment := read_date(text, order):
                return days(moment), DATE
        if clock := read_time_of_day(text):
            return days(clock), NUMBER
    return np.nan, WORD


def read_labels(labels: Sequence[str], na: Sequence[str] | None) -> tuple[Floats, Array]:
    """Each label's value and meaning."""
    na = None if na is None else tuple(na)
    gaps = number_gaps(na)
    if len(labels) > FEW:
        values, meanings = _read_plain(labels, gaps)
    else:
        values, meanings = np.empty(len(labels)), np.full(len(labels), _UNREAD, np.uint8)
    rest = (meanings == _UNREAD).nonzero()[0]
    for order in ORDERS:
        if len(rest) > FEW and any(":" in labels[position] for position in rest[:8]):
            unread = [labels[position] for position in rest.tolist()]
            values[rest] = read_many_dates(unread, order)
            is_date = ~np.isnan(values[rest]) & np.array([x not in gaps for x in unread])
            meanings[rest[is_date]] = DATE
            rest = rest[~is_date]
    if len(rest):
        found = [read_label(labels[position], gaps) for position in rest.tolist()]
        values[rest], meanings[rest] = zip(*found, strict=True)
    for sentinel in sentinels(na):
        values[(values == sentinel) & (meanings == NUMBER)] = np.nan
    return values, meanings


def _read_plain(labels: Sequence[str], gaps: frozenset[str]) -> tuple[Floats, Array]:
    """Settle at once the plain numbers, the ISO dates and what can be neither."""
    import polars as pl

    texts = pl.Series(labels, dtype=pl.String).str.strip_chars()
    values = texts.cast(pl.Float64, strict=False).to_numpy(writable=True)
    meanings = np.where(np.isnan(values), _UNREAD, NUMBER).astype(np.uint8)
    if np.isnan(values).any():
        month = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
        possible = rf"(?i)^(?:[^\pL]*(?:e[^\pL]*)?|[-+]?inf.*|true|false)$|\d:\d|(?:{month}).*\d"
        meanings[~texts.str.contains(possible).to_numpy()] = WORD
        iso = texts.str.contains(r"^[1-9]\d{3}-\d\d-\d\d(?:[T ]\d\d:\d\d:[0-5]\d(?:\.\d{1,6})?)?$")
        if iso.any():
            chosen = texts.filter(iso).str.replace("T", " ", literal=True)
            chosen = chosen.zip_with(chosen.str.len_bytes() > 10, chosen + " 00:00:00")
            moments = chosen.str.to_datetime("%Y-%m-%d %H:%M:%S%.f", time_unit="us", strict=False)
            where = iso.to_numpy()
            values[where] = array_days(moments.to_numpy())
            meanings[where] = np.where(np.isnan(values[where]), WORD, DATE)
    meanings[texts.is_in([gap.strip() for gap in gaps]).to_numpy()] = _UNREAD
    return values, meanings


def read_numbers(labels: Sequence[str], na: Sequence[str] | None) -> tuple[Floats, Mask]:
    """Labels as numbers, NaN for gaps and words; and which of them are words.

    A label is a word only if no decimal mark or date order reads it.
    """
    values, meanings = read_labels(labels, na)
    return values, meanings == WORD
