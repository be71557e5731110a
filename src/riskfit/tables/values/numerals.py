"""Numbers as people write them: under either decimal mark, and with a currency or a unit."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riskfit.arrays import Floats, Mask
from riskfit.tables.values.arrow import Strings, extract, matches, octets, strings, take, to_numpy
from riskfit.tables.values.spellings import MARKS, PLAIN_NUMBER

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
