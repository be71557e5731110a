"""The one exception that riskfit raises, and the wording of counts, lists and numbers."""

from collections.abc import Hashable, Iterable
from difflib import get_close_matches
from math import floor, inf, isfinite, isnan, log10
from numbers import Integral, Real
from unicodedata import category


class RiskfitError(ValueError):
    """A refusal: the message names the cause and, where there is one, the remedy."""


def printable(text: str) -> str:
    """Spell out control characters, so that a user's text cannot drive a terminal."""
    if text.isprintable():
        return text
    return "".join(
        c if c.isprintable() or category(c) == "Zs" else c.encode("unicode_escape").decode()
        for c in text
    )


def quoted(text: str, limit: int = 80) -> str:
    """A user's name or value as it should appear in a message."""
    return "'" + printable(text if len(text) <= limit else text[:limit] + "...") + "'"


def listed(names: Iterable[str], limit: int = 8) -> str:
    """The first few names, quoted, and a count of the rest. Of long names there are fewer."""
    names = list(names)
    shown = list(map(quoted, names[:limit]))
    while len(shown) > 2 and len("".join(shown)) > 16 * limit:
        shown.pop()
    rest = len(names) - len(shown)
    return ", ".join(shown) + f" and {rest:,} more" * (rest > 0)


def counted(count: int, noun: str) -> str:
    """`1 row`, `1,200 rows`."""
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def suggestion(name: str, known: Iterable[str], otherwise: str = "") -> str:
    """A sentence that offers the known name nearest to a mistyped one, or else lists them.

    `otherwise` replaces the list where names are many and short, and a loose match is then chance.
    """
    known = list(known)
    folded = {other.casefold(): other for other in known}
    typed = name[:200].casefold()
    # A header often adds a unit to the name that a user has in mind.
    longer = [other for other in folded if typed and other.startswith((f"{typed} ", f"{typed}("))]
    nearest = (
        get_close_matches(typed, folded, n=1, cutoff=0.9)
        or longer
        or [other for other in folded if sorted(other) == sorted(typed)]
        or get_close_matches(typed, folded, n=1, cutoff=0.8 if otherwise else 0.6)
    )
    if nearest:
        return f"Did you mean {quoted(folded[nearest[0]])}?"
    return otherwise or (f"Choose from {listed(known, 20)}." if known else "There are none.")


def missing_extra(feature: str, extra: str) -> RiskfitError:
    """The refusal for an optional dependency that is not installed."""
    return RiskfitError(
        f"{feature} needs riskfit's '{extra}' extra. "
        f'In a clone of riskfit, run: pip install ".[{extra}]"'
    )


def checked_number(
    what: str, value: object, above: float = -inf, below: float = inf, example: str = ""
) -> float:
    """An option that must be a number strictly between two bounds."""
    if isinstance(value, bool) or not isinstance(value, Real) or not above < float(value) < below:
        bounds = f"between {above:g} and {below:g}" if below < inf else f"above {above:g}"
        shown = printable(repr(value)[:80])
        raise RiskfitError(f"{what} must be a number {bounds}{example}, not {shown}.")
    return float(value)


def checked_level(level: object) -> float:
    return checked_number("The level", level, 0, 1, ", such as 0.95")


def checked_count(what: str, value: object, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        shown = printable(repr(value)[:80])
        raise RiskfitError(f"{what} must be a whole number of at least {least:,}, not {shown}.")
    return int(value)


def check_flags(**options: object) -> None:
    """Options that must be true, false or None: any text, even "no", would count as true."""
    for name, value in options.items():
        if not (isinstance(value, Hashable) and value in (True, False, None)):
            raise RiskfitError(f"{name} must be True or False, not {printable(repr(value)[:80])}.")


def checked_choice(what: str, value: object, choices: Iterable[str]) -> str:
    """The choice that the value spells, in any letter case."""
    choices = list(choices)
    for choice in choices:
        if isinstance(value, str) and choice.lower() == value.strip().lower():
            return choice
    raise RiskfitError(f"{what} must be one of {listed(choices, 20)}, not {quoted(str(value))}.")


def significant(value: float, digits: int = 3) -> str:
    """Positional, with thousands separated, except for the very large and the very small."""
    if not isfinite(value):
        return "" if isnan(value) else "infinite" if value > 0 else "-infinite"
    if not value:
        return "0"
    size = floor(log10(abs(float(f"{value:.{digits - 1}e}")) if abs(value) < 1e300 else abs(value)))
    if not -4 <= size < 10:
        return f"{value:.{digits - 1}e}"
    return f"{value:,.{max(digits - 1 - size, 0)}f}"


def digits_apart(low: float, high: float) -> int:
    """Enough significant digits to show the width of an interval."""
    if not (isfinite(high) and 0 < high - low <= high):
        return 3
    return min(max(floor(log10(high)) - floor(log10(high - low)) + 1, 3), 8)


def percentage(share: float, digits: int = 2) -> str:
    if 0 < share < 1e-6:
        return "under 0.0001%"
    return significant(100 * share, digits + (0.995 <= share < 1)) + "%"


def p_value(value: float) -> str:
    return "" if isnan(value) else "<0.001" if value < 0.001 else f"{value:.3f}"
