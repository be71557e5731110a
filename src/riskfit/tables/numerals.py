"""Numbers as people write them, under either decimal mark."""

import re
from functools import cache

MARKS = (".", ",")

_ASCII = str.maketrans("０１２３４５６７８９．，＋－−–\u00a0\u202f\u2009’", "0123456789.,+---   '")
_PLAIN = re.compile(r"[-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
_INFINITY = re.compile(r"[-+]?inf(?:inity)?", re.IGNORECASE | re.ASCII)


@cache
def _unsigned(mark: str) -> re.Pattern[str]:
    other = "," if mark == "." else "."
    thousands = rf"[1-9][0-9]{{0,2}}([{other} '])[0-9]{{3}}(?:\1[0-9]{{3}})*"
    lakhs = r"|[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}" if mark == "." else ""
    whole = f"(?:[0-9]+|{thousands}{lakhs})"
    return re.compile(rf"(?:{whole}(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:[eE][-+]?[0-9]+)?")


def is_plain(text: str) -> bool:
    """Whether the text is a number as a program would write it."""
    return _PLAIN.fullmatch(text) is not None


def plain_numeral(text: str, mark: str) -> str | None:
    """`1.234,5`, `(12)` or `12-` as a program would write it; None if it is no number."""
    if (mark == "." and is_plain(text)) or _INFINITY.fullmatch(text):
        return text
    if not text.isascii():
        text = text.translate(_ASCII)
    sign = ""
    if text.startswith(("-", "+")):
        sign, text = text[0], text[1:]
    elif text.endswith("-"):
        sign, text = "-", text[:-1]
    elif text.startswith("(") and text.endswith(")"):
        sign, text = "-", text[1:-1]
    if not _unsigned(mark).fullmatch(text):
        return None
    digits = text.replace("," if mark == "." else ".", "").replace(" ", "").replace("'", "")
    return sign + digits.replace(",", ".")


def spell_float(value: float) -> str:
    """A number as a label: whole numbers have no point."""
    return str(int(value)) if value.is_integer() and abs(value) < 2**63 else repr(value)
