"""The one exception that riskfit raises, and helpers for wording it."""

from collections.abc import Iterable
from difflib import get_close_matches


class RiskfitError(ValueError):
    """A refusal: the message names the cause and, where there is one, the remedy."""


def printable(text: str) -> str:
    """Spell out control characters, so that a user's text cannot drive a terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def quoted(text: str, limit: int = 80) -> str:
    """A user's name or value as it should appear in a message."""
    return "'" + printable(text if len(text) <= limit else text[:limit] + "...") + "'"


def listed(names: Iterable[str], limit: int = 8) -> str:
    """The first few names, quoted, and a count of the rest."""
    names = list(names)
    shown = ", ".join(map(quoted, names[:limit]))
    return shown if len(names) <= limit else f"{shown} and {len(names) - limit:,} more"


def counted(count: int, noun: str) -> str:
    """`1 row`, `1,200 rows`."""
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the known name nearest to a mistyped one, or lists them."""
    known = list(known)
    folded = {other.casefold(): other for other in known}
    nearest = get_close_matches(name[:200].casefold(), folded, n=1)
    if nearest:
        return f"Did you mean {quoted(folded[nearest[0]])}?"
    return f"Choose from {listed(known, 20)}." if known else "There are none."


def missing_extra(feature: str, extra: str) -> RiskfitError:
    """The refusal for an optional dependency that is not installed."""
    return RiskfitError(
        f"{feature} needs riskfit's '{extra}' extra. "
        f'In a clone of riskfit, run: pip install ".[{extra}]"'
    )
