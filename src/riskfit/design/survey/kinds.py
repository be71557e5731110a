"""Whether a column of text is a category, or a fault: numbers with stray words, or a slip."""

import re
from collections import Counter
from collections.abc import Mapping
from unicodedata import normalize

from riskfit.errors import RiskfitError, quoted
from riskfit.tables import read_numbers

HANDFUL = 20

# A number with a currency sign or a short unit. What is not the number is captured.
_AMOUNT = re.compile(r"[-+(]?([$€£¥₹]?) ?[-+]?[0-9][0-9., ]*+([^\d\s]{0,12}(?:[/^][^\s]{1,4})?)")


def stray_words(counts: Mapping[str, int], na: tuple[str, ...] | None) -> frozenset[str] | None:
    """The words that spoil a column of numbers; an empty set for codes such as 1, 2 and 4+.

    None means plain text. `counts` gives the rows with each label.
    """
    labels = list(counts)
    if not re.search("[0-9]", "".join(labels)):
        return None
    values, is_word = read_numbers(labels, na)
    words = {label for label, word in zip(labels, is_word, strict=True) if word}
    numbers = {label for label, value in zip(labels, values, strict=True) if value == value}
    if amounts := _amounts(words):
        return amounts
    rows, word_rows = sum(counts.values()), sum(counts[word] for word in words)
    if not numbers or not words or (len(numbers) <= len(words) and 2 * word_rows > rows):
        return frozenset() if numbers and words and len(labels) <= HANDFUL else None
    repeated = max(counts[word] for word in words) >= max(3, rows / 200)
    if repeated and len(labels) <= min(HANDFUL, rows / 3):
        return frozenset()
    return frozenset(words)


def _amounts(words: set[str]) -> frozenset[str]:
    """The words, if most are many different numbers in one unit, such as `39.1 mm` or `$12`."""
    units = {w: m[1] + m[2].rstrip(")") for w in words if (m := _AMOUNT.fullmatch(w))}
    most = max(Counter(units.values()).values(), default=0)
    return frozenset(units if most > HANDFUL and 2 * most > len(words) else ())


def refuse_slips(name: str, counts: Mapping[str, int]) -> list[str]:
    """Levels that are spelt almost alike. One that is much the rarer is refused, as a slip."""
    groups: dict[str, list[str]] = {}
    for label in counts:
        plain = re.sub(r"[\s\x00-\x1f]", "", normalize("NFKC", label).casefold()).rstrip(".")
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


def stray_error(name: str, word: str, where: str, count: int) -> RiskfitError:
    others = f", and {count - 1:,} more cells are not numbers" if count > 1 else ""
    return RiskfitError(
        f"Column {quoted(name)} looks like numbers, but holds {quoted(word)} at {where}{others}. "
        "Correct it, list it in na if it means a missing value, or wrap the column in C() "
        "to make it a category."
    )
