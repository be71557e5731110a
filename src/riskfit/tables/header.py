"""The header: the row that holds the columns which the job names."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from riskfit.tables.encoding import spell, tidy

HEAD_ROWS = 1000
_MOST_TITLE_ROWS = 200


def _folded(name: str) -> str:
    return tidy(name).casefold()


def respell(names: Sequence[str], wanted: Collection[str]) -> list[str]:
    """Give a name its wanted spelling where only case or spaces differ, and no other fits."""
    names = list(names)
    absent = set(wanted).difference(names)
    for form in (tidy, _folded) if absent else ():
        forms = [None if name in wanted else form(name) for name in names]
        rivals = Counter(map(form, absent))
        for name in sorted(absent):
            if rivals[form(name)] == 1 == forms.count(form(name)):
                names[forms.index(form(name))] = name
                absent.remove(name)
    return names


def texts(row: Sequence[Any]) -> list[str]:
    return [tidy(spell(cell) or "") for cell in row]


def is_blank(row: Sequence[Any]) -> bool:
    return not any(not isinstance(cell, str) or cell.strip() for cell in row)


@dataclass(frozen=True, slots=True)
class Header:
    """Row `position` has `names`, which are empty for unnamed columns; `matches` were wanted."""

    position: int
    names: tuple[str, ...]
    matches: int


def find_header(rows: Sequence[Sequence[Any]], wanted: Collection[str]) -> Header | None:
    """The first row with the most wanted names that is as wide as the rows are, unlike a title."""
    filled = {i: texts(row) for i, row in enumerate(rows[:_MOST_TITLE_ROWS]) if not is_blank(row)}
    if not filled:
        return None
    counts = {i: len(row) - row.count("") for i, row in filled.items()}
    usual = max(Counter(counts.values()).items(), key=lambda item: item[::-1])[0]
    sought = set(map(_folded, wanted))

    def rank(i: int) -> tuple[int, bool]:
        matches = len(sought.intersection(map(str.casefold, filled[i])))
        # The column of row names often has no name, and a title over one column is one cell.
        unnamed = not filled[i][0] or (usual > 2 and len(filled[i]) >= usual)
        return matches, counts[i] >= usual - unnamed

    position = max(filled, key=rank)
    if len(sought) > 1 and rank(position)[0] < len(sought):
        # A wanted name is mistyped: a cell that happens to hold another is not the header.
        position = max(filled, key=lambda i: rank(i)[::-1])
    names = respell(filled[position], wanted)
    return Header(position, tuple(names), len(set(wanted).intersection(names)))
