"""Lay out plain text: tables, lists, long names that are cut to fit, and shared docstrings."""

from collections.abc import Callable, Iterable, Sequence
from inspect import cleandoc, signature
from os.path import commonprefix
from textwrap import TextWrapper, fill, indent
from typing import Any, TypeVar
from unicodedata import combining, east_asian_width

from riskfit.errors import printable

# The width of a paragraph, and the most that a table's first column may take.
WIDTH, FIRST_COLUMN = 88, 60

Function = TypeVar("Function", bound=Callable[..., Any])


class Remark(str):
    """Words that take the place of all of a row's figures."""

    __slots__ = ()
    spans = True


def aligned(rows: Sequence[Sequence[str]]) -> str:
    """Rows as a text table, with the first column flush left and the others flush right.

    A first cell that is too long for its column has a line to itself.
    """
    figures = [row[1:] for row in rows if not isinstance(row[-1], Remark)]
    widths = [max(map(len, column)) for column in zip(*figures, strict=True)]
    # In a terminal an accent takes no column, and a wide letter two.
    sizes = [
        sum((not combining(x)) + (east_asian_width(x) in "WF") for x in row[0]) for row in rows
    ]
    first = max((size for size in sizes if size <= FIRST_COLUMN), default=0)
    lines = []
    for (name, *cells), size in zip(rows, sizes, strict=True):
        start = name + (" " * (first - size) if size <= first else "\n" + " " * first)
        rest = cells if cells and isinstance(cells[0], Remark) else map(str.rjust, cells, widths)
        lines.append("  ".join([start, *rest]).rstrip())
    return "\n".join(lines)


def bullets(notes: Sequence[str]) -> str:
    wrapper = TextWrapper(WIDTH, "- ", "  ", break_long_words=False, break_on_hyphens=False)
    return "\n".join(wrapper.fill(printable(note)) for note in notes)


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


def shortened_apart(texts: Iterable[str], limit: int) -> list[str]:
    """Texts that would be cut alike keep the part where they differ or, failing that, all of it."""
    texts = [*map(printable, texts)]
    labels = {text: shortened(text, limit) for text in texts}
    for last_resort in (False, True):
        alike: dict[str, list[str]] = {}
        for text, label in labels.items():
            alike.setdefault(label, []).append(text)
        for text, label in labels.items():
            if others := [other for other in alike[label] if other != text]:
                labels[text] = text if last_resort else _where_it_differs(text, others, limit)
    return [labels[text] for text in texts]


def _where_it_differs(text: str, others: list[str], limit: int) -> str:
    shared = max(len(commonprefix([text, other])) for other in others)  # noqa: RUF071
    head = limit // 3
    start = max(text.rfind(" ", 0, shared) + 1, shared - head)
    text = text[:head] + "…" + text[start:] if start > head else text
    return text if len(text) <= limit else text[: limit - 1] + "…"


def _without_middle(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    return text[: limit // 2] + "…" + text[len(text) - (limit - 1) // 2 :]


def plain_number(value: float) -> str:
    """A column's value to six digits, or to the unit if it has more."""
    return format(value, ",.0f" if 1e5 <= abs(value) < 1e15 else ",.6g")


def sharing_arguments(
    setup: Sequence[str], returns: str = "", **meanings: str
) -> Callable[[Function], Function]:
    """A decorator for a family of functions, which adds Args and any Returns to each docstring.

    Each example opens with the statements of `setup`, except those whose name it assigns itself.
    """

    def document(function: Function) -> Function:
        names = (name for name in signature(function).parameters if name != "self")
        lines = (fill(f"    {x}: {meanings[x]}", WIDTH, subsequent_indent=" " * 8) for x in names)
        shared = "Args:\n" + "\n".join(lines) + f"\n\nReturns:\n    {returns}" * bool(returns)
        text, heading = cleandoc(function.__doc__ or ""), "Example:" if returns else "Returns:"
        opening = "".join(f">>> {x}\n" for x in setup if f"{x.partition(' = ')[0]} = " not in text)
        text = text.replace("Example:\n", "Example:\n" + indent(opening, "    "))
        function.__doc__ = text.replace(heading, f"{shared}\n\n{heading}")
        return function

    return document
