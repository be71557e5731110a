"""What labels may mean: a gap, a number, an amount, true or false, a date, or just a word."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riskfit.arrays import Array, Floats, Mask
from riskfit.tables.values import arrow
from riskfit.tables.values.arrow import Strings, among, matches, strings, take, to_numpy
from riskfit.tables.values.conventions import MARKS, ORDERS, PLAIN_NUMBER, number_gaps, sentinels
from riskfit.tables.values.dates import PART_OF_YEAR, TIME_OF_DAY, read_clocks, read_dates
from riskfit.tables.values.numbers import in_days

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
    unread = (kinds == WORD) & (arrow.lengths(texts) <= _LONGEST)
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
        unread &= digits & ~matches(texts, PART_OF_YEAR)
    if unread.any() and (clocks := unread & matches(texts, TIME_OF_DAY)).any():
        times = in_days(read_clocks(take(texts, clocks))[0])
        settle(clocks.nonzero()[0], NUMBER, np.stack([times, times]))
    if unread.any():
        # An amount, such as -$5 or 39 mm, is a number and a unit.
        found, parts = arrow.extract(take(texts, unread), _AMOUNT)
        opening, before, number, after, closing = parts
        rows, nothing = unread.nonzero()[0][found], strings([""])[0]
        amounts = pc.binary_join_element_wise(opening, number, closing, nothing)
        marks = pc.binary_join_element_wise(before, pc.ascii_trim_whitespace(after), nothing)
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


_SIGNS = "$€£¥₹₩₽₺₪₫₱₦₴฿¢"
_CURRENCY = (
    f"[A-Z]{{0,2}}[{_SIGNS}]|USD|EUR|GBP|CHF|JPY|CNY|RMB|INR|CAD|AUD|NZD|SEK|NOK|DKK|ISK|PLN|CZK|"
    "HUF|RON|RUB|UAH|TRY|BRL|MXN|ARS|CLP|COP|ZAR|NGN|KES|EGP|AED|SAR|ILS|KRW|SGD|HKD|TWD|THB|IDR|"
    r"MYR|PHP|VND|PKR|(?:S?Fr|[Kk]r|Rs|Rp)\.?|zł|Kč"
)
_PER = r"(?:[/^][^\s]{1,6})?"
# These count even with no space before them, where other letters make a code, such as 4WD or 2nd.
KNOWN_UNIT = (
    f"(?:{_CURRENCY}|[%‰]|° ?[CF]?|[kcmμn]?m[23]?|[kmμ]?g|[mdc]?l|m?L|ha|lbs?|"
    r"(?:(?:sq|cu|fl)\.? ?)?(?:in|ft|yd|mi|oz|k?m)|K[GgMm]|[CM]M|"
    f"ms|sec|min|hr?s?|[kM]Wh?|[kMG]?Hz|[kKMGT]B|[hkM]?Pa|bar|psi|mph|cc|hp|kcal|ppm|mmHg|dB|kJ|mAh){_PER}"
)
_WORD = r"[a-zμ][a-zA-Z23]{0,11}\.?|[A-Z][a-z]*"
_AMOUNT = (
    rf"^(?P<open>[-+(]?)(?P<before>{_CURRENCY})? ?(?P<number>[-+(]?[.,]?\d(?:[\d.,' ]*\d)?\)?)"
    rf"(?P<after> ?{KNOWN_UNIT}| (?:{_WORD}){_PER})?(?P<close>[-)]?)$"
)


def to_ascii(texts: Strings) -> Strings:
    """Wide digits, narrow spaces, typographic minus signs and apostrophes as their plain twins."""
    if arrow.octets(texts).max(initial=0) < 128:
        return texts
    # NFKC would turn a footnote's raised digit into a digit of the number before it.
    texts = pc.replace_substring_regex(texts, r"(\d)[⁰¹²³⁴-⁹₀-₉①-⑳]", r"\1?")
    texts = pc.replace_substring_regex(pc.utf8_normalize(texts, "NFKC"), "[−–]", "-")
    return pc.replace_substring(texts, "’", "'")


def plain_numerals(texts: Strings, mark: str) -> tuple[Mask, Strings]:
    """Which texts are numbers under a decimal mark, and those as a program would write them.

    They may have thousands marked off, and be negative as `(12)` or `12-`.
    """
    others = ("," if mark == "." else ".") + " '"
    groups = "|".join(rf"(?:[{other}]\d{{3}})+" for other in others)
    lakhs = r"|[1-9]\d?(?:,\d\d)+,\d{3}" if mark == "." else ""
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:{groups}){lakhs})"
    size = rf"(?:{whole}(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+)?"
    found = matches(texts, rf"^(?:[-+]?{size}|{size}-|\({size}\))$")
    if found.any():
        texts = pc.replace_substring_regex(take(texts, found), f"[{others}]", "")
        texts = pc.replace_substring_regex(texts, r"^\((.*)\)$|^(.*)-$", r"-\1\2")
        return found, pc.replace_substring(texts, ",", ".")
    return found, texts[:0]


def read_numerals(texts: Strings) -> Floats:
    """Each text's value under each of the `MARKS`, or NaN, with a row for each mark."""
    values = np.full((len(MARKS), len(texts)), np.nan)
    plain = matches(texts, f"^(?:{PLAIN_NUMBER}|[-+]?(?i:inf|infinity))$")
    values[:, plain] = to_numpy(take(texts, plain).cast(pa.float64()))
    values[1, to_numpy(pc.match_substring(texts, "."))] = np.nan
    # Of the plain numbers, only one such as 1.250 has a second reading.
    rest = matches(texts, r"^[-+]?\d{1,3}\.\d{3}(?:$|[.eE])|^[-+(]?[\d.]*[, ')]|^[\d.].*-$")
    for row, mark in enumerate(MARKS if rest.any() else ()):
        found, numerals = plain_numerals(take(texts, rest), mark)
        values[row, rest.nonzero()[0][found]] = to_numpy(numerals.cast(pa.float64()))
    return values
