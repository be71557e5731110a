"""The levels of a category: their order and names, and how labels or keys are matched to them."""

import re
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from decimal import Decimal
from functools import cache, cached_property, lru_cache
from itertools import pairwise
from math import isfinite
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from riskfit.arrays import Codes, Floats, Integers, Keys, Mask, mixed
from riskfit.design.formula.categories import Cut
from riskfit.passes.keyed import KeyIndex
from riskfit.tables import date_days
from riskfit.tables.batch import LABEL_MARK, VERBATIM_MARK, Batch, Kind, Labels

MISSING, UNSEEN = -1, -2
# The label of a missing value, on a row that is kept.
GAP = "(missing)"
# Joins the labels in a level of `interaction`. It is shown as R's ".", which would make the pairs
# (1, 1) and (1, 10) the same number.
CROSS = "\x1f"

_NUMERAL = re.compile(r"[-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]{1,4})?")
_ISO_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}")
WHOLE = re.compile(r"^([-+]?[0-9]+)\.0+$")
# A time of day, or a duration as pandas writes it.
_SPAN = re.compile(r"(?:(-?\d{1,6}) days)? ?\+?(?:(\d\d?):([0-5]\d):([0-5]\d(?:\.\d+)?))?")
# Any two labels that differ and have one meaning, other than a date's, include one of these.
_RESPELLABLE = (
    rf"(?i)(?:^|{CROSS})(?:true|false|\+|-?0\d|[-\d]*\.|-?\d+(?:e[-+]?\d+$| day)|[^:]*\d:\d)"
)


@dataclass(frozen=True, slots=True)
class Levels:
    """The levels, baseline first, and how many of the fit's rows had each."""

    labels: tuple[str, ...]
    counts: tuple[int, ...]


def numeral(label: str) -> Decimal | None:
    return Decimal(label) if _NUMERAL.fullmatch(label) else None


def spelled(value: float) -> str:
    """A number as a label."""
    return canonical(repr(float(value) + 0.0))


def canonical(label: str) -> str:
    """`1.0` is `1`. Other spellings stay apart, since `1.1` and `1.10` may be two versions."""
    whole = label.endswith("0") and WHOLE.fullmatch(label)
    return whole[1] if whole else label


def as_label(value: str | float) -> str:
    """A constant in a formula as a label."""
    return value if isinstance(value, str) else spelled(value)


def spelled_date(days: float) -> str:
    """Days since 1970 as a label, to the millisecond."""
    from riskfit.tables.values.text import spell

    return spell(np.datetime64(round(days * 86_400_000), "ms"))


def number_labels(values: Floats, kind: Kind) -> Labels:
    """Numbers as labels, spelt as a column of that kind is. What is not finite has no label."""
    distinct, codes = np.unique(values, return_inverse=True)
    if kind == "boolean":
        labels = ["true" if value else "false" for value in distinct]
    else:
        spell = spelled_date if kind == "date" else spelled
        labels = [spell(value) if isfinite(value) else "" for value in distinct.tolist()]
    return Labels(np.where(np.isfinite(values), codes, MISSING).astype(np.int32), labels)


def with_gap_label(column: Labels) -> Labels:
    """The column, with the label `GAP` on the rows that have none."""
    if column.codes.min(initial=0) >= 0:
        return column
    codes = np.where(column.codes < 0, np.int32(len(column.labels)), column.codes)
    return replace(column, codes=codes, labels=[*column.labels, GAP])


def respellable(labels: Any) -> bool:
    """Whether an Arrow array has a label that may be an unusual spelling of some value."""
    import pyarrow.compute as pc

    from riskfit.tables.values.arrow import matches

    usual_time = rf"(^|{CROSS})\d{{4}}-\d\d-\d\d \d\d:\d\d:\d\d($|{CROSS})"
    others = pc.replace_substring_regex(labels, usual_time, CROSS)
    return bool(matches(others, _RESPELLABLE).any() or matches(labels, " 00:00:00").any())


def crossed(columns: Sequence[Labels]) -> Labels:
    """A label for each combination that occurs. A row that lacks any of the labels has none."""
    present = np.logical_and.reduce([column.codes >= 0 for column in columns])
    found, labels = np.zeros(np.count_nonzero(present), np.int64), [""]
    for column in columns:
        count = len(column.labels)
        pairs, found = np.unique(found * count + column.codes[present], return_inverse=True)
        labels = [
            labels[pair // count] + CROSS + canonical(column.labels[pair % count])
            for pair in pairs.tolist()
        ]
    codes = np.full(len(present), MISSING, np.int32)
    codes[present] = found
    return Labels(codes, [label[1:] for label in labels])


def _days(label: str) -> float | None:
    """`date_days`, but quick for a label in the usual spelling."""
    try:
        since = datetime.fromisoformat(label) - datetime(1970, 1, 1)
    except (ValueError, TypeError):
        return date_days(label)
    return since.days + since % timedelta(1) / timedelta(1)


@lru_cache(maxsize=4096)
def meaning_of(label: str) -> Hashable:
    """The value that a label spells. True is 1, a date is its days since 1970, a duration days."""
    if CROSS in label:
        return tuple(map(meaning_of, label.split(CROSS)))
    if _ISO_DATE.match(label) and (days := _days(label)) is not None:
        return numeral(spelled(days))
    if (span := _SPAN.fullmatch(label)) and any(span.groups()):
        whole, hours, minutes, seconds = map(float, span.groups("0"))
        rest = round((3600 * hours + 60 * minutes + seconds) * 1e6)
        return numeral(spelled(whole + rest / 86_400_000_000))
    value = numeral({"true": "1", "false": "0"}.get(label.lower(), label))
    return label if value is None else value


def sorted_labels(labels: Iterable[str]) -> list[str]:
    """Numbers by value, and then text by code point."""

    def rank(label: str) -> tuple[bool, Decimal, str]:
        value = numeral(label)
        return value is None, value or Decimal(), label

    return sorted(labels, key=rank)


def typed_labels(labels: Sequence[str]) -> Sequence[str | float]:
    """The labels as true and false, whole numbers or numbers, if that loses nothing."""
    if {"true", "false"}.issuperset(labels):
        return [label == "true" for label in labels]
    if not all(numeral(label) is not None and spelled(float(label)) == label for label in labels):
        return labels
    whole = all(label.lstrip("-").isdigit() for label in labels)
    return [int(label) if whole else float(label) for label in labels]


# Some readers of files, such as DuckDB's, turn these words into booleans.
TRUTHS = {"yes": "true", "t": "true", "no": "false", "f": "false"}


def respelled(labels: Any, levels: Any) -> Mask:
    """Which labels are levels but for case, spacing or `TRUTHS`. Each is a list, or is in Arrow."""
    import pyarrow.compute as pc

    from riskfit.tables.values.arrow import strings, to_numpy

    def plain(texts: Any) -> Any:
        texts = texts.cast("large_string") if hasattr(texts, "cast") else strings(texts)
        return pc.replace_substring_regex(pc.utf8_lower(texts), r"[\s\pZ]+", "")

    labels, levels = plain(labels), plain(levels)
    truths = [truth for word, truth in TRUTHS.items() if pc.index(levels, word).as_py() >= 0]
    found = (pc.is_in(labels, value_set=own) for own in (levels, plain(truths)))
    return to_numpy(pc.or_(*found).cast("uint8")) > 0


def match(labels: Iterable[str], levels: Sequence[str]) -> Codes:
    """Each label's position among the levels: by spelling, or else by an unambiguous value.

    One more entry follows, so that the code -1 of an empty cell finds MISSING.
    """
    return matcher(levels)(labels)


def matcher(levels: Sequence[str]) -> Callable[[Iterable[str]], Codes]:
    """`match` with these levels, which are read only once."""
    positions = {label: i for i, label in enumerate(levels)}

    @cache
    def by_value() -> dict[Hashable, int]:
        found: dict[Hashable, int] = {}
        for position, meaning in enumerate(map(meaning_of, levels)):
            found[meaning] = UNSEEN if meaning in found else position
        return found

    def position(label: str) -> int:
        found = positions.get(label, positions.get(canonical(label)))
        return by_value().get(meaning_of(label), UNSEEN) if found is None else found

    return lambda labels: np.array([*map(position, labels), MISSING], dtype=np.int32)


def intervals(cut: Cut, breaks: Sequence[float], x: Floats) -> Labels:
    """The interval of each value, or the code -1 if it is in none."""
    codes = np.searchsorted(breaks, x, "left" if cut.right else "right").astype(np.int32) - 1
    codes[codes == cut.count] = -1
    if cut.include_lowest:
        codes[x == breaks[0 if cut.right else -1]] = 0 if cut.right else cut.count - 1
    labels = [*map(as_label, cut.labels)] if cut.labels else _interval_names(cut, breaks)
    return Labels(codes, labels, declared=True, ordered=True)


def _interval_names(cut: Cut, breaks: Sequence[float]) -> list[str]:
    """Names such as `(0,35]`, with more digits than asked for if the ends would look alike."""
    for digits in range(cut.digits, 18):
        ends = [f"{end + 0.0:.{digits}g}".replace("inf", "Inf") for end in breaks]
        if len(set(ends)) == len(ends):
            break
    names = [f"({a},{b}]" if cut.right else f"[{a},{b})" for a, b in pairwise(ends)]
    if cut.include_lowest:
        closed = 0 if cut.right else -1
        names[closed] = f"[{names[closed][1:-1]}]"
    return names


@dataclass(frozen=True, eq=False)
class KeyedCategory:
    """A category of one column or of several crossed, which may have millions of levels.

    `index` numbers the levels' keys. In that order, `labels` is an Arrow array of their text and
    `counts` has their training rows. `verbatim` keys are those of a version 2 model file.
    """

    columns: tuple[str, ...]
    index: KeyIndex
    labels: Any
    counts: Integers
    verbatim: bool = False

    @property
    def label(self) -> str:
        return ":".join(self.columns)

    def codes(self, batch: Batch) -> Codes:
        """Each row's level, or -1 for one that the fit never saw.

        If the batch has labels, one with an unknown key is matched by value, as a coded one is.
        """
        names = [name + VERBATIM_MARK * self.verbatim for name in self.columns]
        codes = self.index.find(crossed_keys(names, batch.keys))
        labelled = self.columns[0] + LABEL_MARK in batch.kept and not self.verbatim
        if labelled and len(rows := (codes < 0).nonzero()[0]):
            from riskfit.tables.values.text import encode

            new = encode(labels_at(self.columns, batch, rows))
            if self._respellable or respellable(new.labels):
                if self not in _MATCHERS:
                    _MATCHERS[self] = matcher(self.labels.to_pylist())
                codes[rows] = _MATCHERS[self](new.labels.to_pylist()).clip(-1)[new.codes]
        return codes

    @cached_property
    def _respellable(self) -> bool:
        return respellable(self.labels)


# A matcher holds a Python object for each level, so is made only if needed, and never pickled.
_MATCHERS = WeakKeyDictionary[KeyedCategory, Callable[[Sequence[str]], Codes]]()


def crossed_keys(columns: Sequence[str], keys: Mapping[str, Keys]) -> Keys:
    """One key for each combination of the columns' values."""
    total = keys[columns[0]]
    for name in columns[1:]:
        total = mixed(total) + keys[name]
    return total


def labels_at(columns: Sequence[str], batch: Batch, rows: Integers) -> Any:
    """An Arrow array of some rows' levels, spelled as a coded category's are."""
    import pyarrow as pa
    import pyarrow.compute as pc

    from riskfit.tables.values.arrow import strings, take

    gap, cross = strings([GAP, CROSS])
    texts = (take(batch.kept[name + LABEL_MARK], rows).cast(pa.large_string()) for name in columns)
    texts = (pc.replace_substring_regex(own, WHOLE.pattern, r"\1") for own in texts)
    return pc.binary_join_element_wise(*(pc.coalesce(own, gap) for own in texts), cross)
