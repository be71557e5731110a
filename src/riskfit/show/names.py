"""Long names, cut to fit a figure or a page while they can still be told apart."""

from unicodedata import east_asian_width

from riskfit.errors import printable


def shortened(text: str, limit: int = 60) -> str:
    """The text, cut to about `limit` letters. In `name[level]` the name is cut first."""
    text = printable(text)
    wide = sum(east_asian_width(letter) == "W" for letter in text)
    limit = limit * len(text) // (len(text) + wide) if wide else limit
    name, bracket, level = text.rpartition("[")
    if len(text) > limit and name and level.endswith("]"):
        level = _without_middle(level, max(limit - 1 - len(name), limit // 2))
        return _without_middle(name, limit - 1 - len(level)) + bracket + level
    return _without_middle(text, limit)


def _without_middle(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    return text[: limit // 2] + "…" + text[len(text) - (limit - 1) // 2 :]
