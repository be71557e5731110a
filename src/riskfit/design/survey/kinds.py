"""Whether a column of text is a category, or a fault: numbers with stray words, or a slip."""

import re
from collections import Counter
from collections.abc import Collection, Mapping
from unicodedata import normalize

import numpy as np

from riskfit.design.terms.evaluator import UNITS_ROW
from riskfit.errors import RiskfitError, listed, quoted
from riskfit.tables.batch import Batch, Labels

HANDFUL = 20

# Spaces, control characters, and the marks of no width that come with text pasted from the web.
_INVISIBLE = re.compile(r"[\s\x00-\x1f\xad\u200b-\u200f\u202a-\u202e\u2060\ufeff]")
# A number with any short text after it, which is captured.
_SUFFIXED = re.compile(r"[-+(]?[0-9][0-9., ]*+([^\d\s]{1,12}(?:[/^][^\s]{1,4})?)")


def stray_words(counts: Mapping[str, int], na: tuple[str, ...] | None) -> frozenset[str] | None:
    """The words that spoil a column of numbers; an empty set for codes such as 1, 2 and 4+.

    None means plain text. `counts` gives the rows with each label.
    """
    labels = list(counts)
    if not re.search("[0-9]", "".join(labels)):
        return None
    from riskfit.tables.values.meanings import KNOWN_UNIT, read_labels

    values, is_word, units = read_labels(labels, na)
    words = {label for label, word in zip(labels, is_word, strict=True) if word}
    numbers = {label for label, value in zip(labels, values, strict=True) if value == value}
    if marks := set(units) - {""}:
        known = all(re.fullmatch(KNOWN_UNIT, mark) for mark in marks)
        marked = {label for label, unit in zip(labels, units, strict=True) if unit}
        if known and words and not read_labels(list(words - marked), na)[1].any():
            # Amounts in several units, or with and without one.
            return frozenset(words)
        if not known and len(marks) > 1 and len(labels) <= HANDFUL:
            # Such as 1 year, 2 years and 3 years.
            return None
    # Most of the words may be many different numbers with one unknown suffix, such as `39x`.
    suffixes = {w: m[1].rstrip(")") for w in words if (m := _SUFFIXED.fullmatch(w))}
    most = max(Counter(suffixes.values()).values(), default=0)
    if most > HANDFUL and 2 * most > len(words):
        return frozenset(suffixes)
    rows, word_rows = sum(counts.values()), sum(counts[word] for word in words)
    if not numbers or not words or (len(numbers) <= len(words) and 2 * word_rows > rows):
        return frozenset() if numbers and words and len(labels) <= HANDFUL else None
    repeated = max(counts[word] for word in words) >= max(3, rows / 200)
    if repeated and len(labels) <= min(HANDFUL, rows / 3):
        return frozenset()
    return frozenset(words)


def one_unit(name: str, units: Collection[str]) -> str:
    """The unit that all of a column's batches came in."""
    if len(units) > 1:
        found = listed(sorted(unit or "none" for unit in units))
        raise RiskfitError(f"Column {quoted(name)} mixes units or zones: {found}. Use only one.")
    return min(units)


def refuse_slips(name: str, counts: Mapping[str, int]) -> list[str]:
    """Levels that are spelt almost alike. One that is much the rarer is refused, as a slip."""
    groups: dict[str, list[str]] = {}
    for label in counts:
        plain = _INVISIBLE.sub("", normalize("NFKC", label).casefold()).rstrip(".")
        groups.setdefault(plain, []).append(label)
    twins = [sorted(group, key=counts.__getitem__) for group in groups.values() if group[1:]]
    for rare, *_, usual in twins:
        if 4 * counts[rare] <= counts[usual]:
            raise RiskfitError(
                f"Column {quoted(name)} holds {quoted(usual)} on {counts[usual]:,} rows and "
                f"{quoted(rare)} on {counts[rare]:,}. Spell them alike if they are one level, "
                "or wrap the column in C() to keep them apart."
            )
    return [label for group in twins for label in group]


def first_stray(
    name: str, words: frozenset[str], counts: Mapping[str, int], batch: Batch
) -> RiskfitError | None:
    """The refusal for the batch's first stray word, if it has one."""
    column = batch.columns[name]
    if not isinstance(column, Labels):
        return None
    stray = np.array([label in words for label in column.labels] + [False])[column.codes]
    if not stray[row := int(stray.argmax())]:
        return None
    count = sum(counts[word] for word in words)
    others = f", and {count - 1:,} more cells are not numbers" if count > 1 else ""
    remedy = (
        "Correct it (amounts need one unit), list it in na if it means a missing value, "
        "or wrap the column in C() to make it a category."
    )
    return RiskfitError(
        f"Column {quoted(name)} looks like numbers, but holds "
        f"{quoted(column.labels[column.codes[row]])} at {batch.origin.locate(row)}{others}. "
        + (UNITS_ROW if count == 1 and not row else remedy)
    )
