"""The categories after a formula's `|`, whose levels are known by their keys and not their text."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

from riskfit.arrays import Codes, Integers, Keys
from riskfit.design.terms.levels import CROSS, GAP, WHOLE, matcher, respellable
from riskfit.hashing import mixed
from riskfit.passes.keyed import KeyIndex
from riskfit.tables.batch import LABEL_MARK, VERBATIM_MARK, Batch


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

    def count_labels(self, batch: Batch, rows: Integers) -> Counter[str]:
        """How many of these rows of the batch have each label."""
        labels = labels_at(self.columns, batch, rows).to_pylist()
        return Counter(label.replace(CROSS, ":") for label in labels)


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
