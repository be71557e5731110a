"""Whether a column of text is a category, or numbers among which a few words have strayed."""

import re
from collections.abc import Mapping

from riskfit.errors import RiskfitError, quoted
from riskfit.tables import read_numbers

HANDFUL = 20

_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}([T ][0-9:.]+)?")
_AMOUNT = re.compile(r"[-+(]?[$€£¥₹] ?-?[0-9][0-9., ]*\)?|[-+]?[0-9][0-9., ]*[%$€£¥₹]")


def stray_words(counts: Mapping[str, int], na: tuple[str, ...] | None) -> frozenset[str] | None:
    """The words that spoil a column of numbers; an empty set for codes such as 1, 2 and 4+.

    None means plain text. `counts` gives the rows with each label.
    """
    labels = list(counts)
    if not any(label[:1].isdigit() or label[-1:].isdigit() for label in labels):
        return None
    values, is_word = read_numbers(labels, na)
    words = {label for label, word in zip(labels, is_word, strict=True) if word}
    numbers = {label for label, value in zip(labels, values, strict=True) if value == value}
    numbers |= set(filter(_DATE.fullmatch, words))
    words -= numbers
    amounts = frozenset(filter(_AMOUNT.fullmatch, words))
    if len(amounts) > HANDFUL and 2 * len(amounts) > len(words):
        return amounts
    rows, word_rows = sum(counts.values()), sum(counts[word] for word in words)
    if not numbers or not words or (len(numbers) <= len(words) and 2 * word_rows > rows):
        return frozenset() if numbers and words and len(labels) <= HANDFUL else None
    repeated = max(counts[word] for word in words) >= max(3, rows / 200)
    if repeated and len(labels) <= min(HANDFUL, rows / 3):
        return frozenset()
    return frozenset(words)


def stray_error(name: str, word: str, where: str, count: int) -> RiskfitError:
    others = f", and {count - 1:,} more cells are not numbers" if count > 1 else ""
    return RiskfitError(
        f"Column {quoted(name)} looks like numbers, but holds {quoted(word)} at {where}{others}. "
        "Correct it, list it in na if it means a missing value, or wrap the column in C() "
        "to make it a category."
    )
