"""A batch's numbers, from NumPy arrays without a copy, or from text as people write it."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riskfit.arrays import Array, Floats, Mask
from riskfit.tables.batch import ZONED, Kind, Numbers
from riskfit.tables.values.arrow import Strings, extract, matches, octets, strings, take, to_numpy
from riskfit.tables.values.conventions import MARKS, PLAIN_NUMBER, sentinels

_AS_THEY_ARE = frozenset(map(np.dtype, (np.float64, np.float32, np.int64, np.int32)))


@dataclass(frozen=True, slots=True)
class Values:
    """Numbers, truth values, dates or durations. Dates that had a `zone` are in UTC."""

    values: Array
    missing: Mask | None = None
    zone: str = ""

    def __getitem__(self, rows: slice) -> "Values":
        missing = None if self.missing is None else self.missing[rows]
        return Values(self.values[rows], missing, self.zone)

    def numbers(self, na: tuple[str, ...] | None) -> Numbers:
        values, code = self.values, self.values.dtype.kind
        kind: Kind = "date" if code == "M" else "boolean" if code == "b" else "number"
        if code in "Mm":
            values = in_days(values)
        if self.missing is not None:
            wide = values if values.dtype == np.float32 else values.astype(np.float64, copy=False)
            values = np.where(self.missing, np.nan, wide)
        elif values.dtype not in _AS_THEY_ARE or not values.flags.aligned:
            values = values.astype(np.float64)
        for sentinel in sentinels(na) if na and code in "fiu" else ():
            if (found := values == sentinel).any():
                values = np.where(found, np.nan, values)
        if values[0] != values[0] and np.isnan(values).all():
            return Numbers(values, "empty")
        return Numbers(values, kind, ZONED if self.zone else "", self.zone)


def in_days(values: Array) -> Floats:
    """NumPy dates as days since 1970, or durations as days."""
    kind = values.dtype.kind
    if np.datetime_data(values.dtype)[0] in ("Y", "M", "W", "generic"):
        values = values.astype(f"{kind}8[D]")
    unit, count = np.datetime_data(values.dtype)
    per_day = int(np.timedelta64(1, "D").astype(f"m8[{count}{unit}]").astype(np.int64))
    whole, rest = np.divmod(values.view(np.int64), per_day)
    return np.where(np.isnat(values), np.nan, whole + rest / per_day)


def are_whole(values: Array) -> bool:
    """Whether int64 holds every one of these numbers exactly."""
    if values.dtype.kind == "f":
        return bool(((values == np.trunc(values)) & (abs(values) < np.float64(2**63))).all())
    return values.dtype.kind == "i" or (values.dtype.kind == "u" and values.max(initial=0) < 2**63)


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
    if octets(texts).max(initial=0) < 128:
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


def split_amounts(texts: Strings) -> tuple[Mask, Strings, Strings]:
    """Which texts are amounts, such as `-$5` or `39 mm`; and their numbers and their units."""
    found, (opening, before, number, after, closing) = extract(texts, _AMOUNT)
    nothing = strings([""])[0]
    units = pc.binary_join_element_wise(before, pc.ascii_trim_whitespace(after), nothing)
    return found, pc.binary_join_element_wise(opening, number, closing, nothing), units
