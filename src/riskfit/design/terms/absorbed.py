"""The categories after a formula's `|`, whose levels are known by their keys and not their text."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from riskfit.arrays import Codes, Integers, Keys
from riskfit.design.terms.levels import GAP
from riskfit.hashing import mixed
from riskfit.passes.keyed import KeyIndex
from riskfit.tables.batch import Batch


@dataclass(frozen=True, slots=True, eq=False)
class KeyedCategory:
    """A category of one column or of several crossed, which may have millions of levels.

    `index` numbers the levels' keys. In that order, `labels` is an Arrow array of their text and
    `counts` has their training rows.
    """

    columns: tuple[str, ...]
    index: KeyIndex
    labels: Any
    counts: Integers

    @property
    def label(self) -> str:
        return ":".join(self.columns)

    def codes(self, keys: Mapping[str, Keys]) -> Codes:
        """Each row's level, or -1 for one that the fit never saw. `keys` are by column."""
        return self.index.find(crossed_keys(self.columns, keys))

    def count_labels(self, batch: Batch, rows: Integers) -> Counter[str]:
        """How many of these rows of the batch have each label."""
        return Counter(spelled_levels(cells_at(self.columns, batch, rows)).to_pylist())


def crossed_keys(columns: Sequence[str], keys: Mapping[str, Keys]) -> Keys:
    """One key for each combination of the columns' values."""
    total = keys[columns[0]]
    for name in columns[1:]:
        total = mixed(total) + keys[name]
    return total


def cells_at(columns: Sequence[str], batch: Batch, rows: Integers) -> list[Any]:
    """Some rows of each of a batch's kept columns, as Arrow arrays."""
    import pyarrow as pa

    from riskfit.tables.values.arrow import from_numpy

    found = []
    for name in columns:
        cells, kind = batch.kept[name], batch.kept[name].type
        if pa.types.is_dictionary(kind):
            cells = cells.cast(pa.dictionary(kind.index_type, pa.large_string()))
        elif not pa.types.is_primitive(kind):
            cells = cells.cast(pa.large_string())
        taken = cells.take(from_numpy(rows))
        found.append(taken.combine_chunks() if isinstance(taken, pa.ChunkedArray) else taken)
    return found


def spelled_levels(cells: Sequence[Any]) -> Any:
    """The text of each combination of cells, joined by colons."""
    import pyarrow as pa
    import pyarrow.compute as pc

    from riskfit.tables.values.arrow import lengths, strings, take, to_numpy
    from riskfit.tables.values.text import spell_values

    def spelled(own: Any) -> Any:
        if pa.types.is_timestamp(own.type):
            return spell_values(to_numpy(own).view(f"M8[{own.type.unit}]"))
        if pa.types.is_floating(own.type) and not own.null_count:
            own = spell_values(to_numpy(own))
            return take(own, np.where(lengths(own) > 0, np.arange(len(own)), -1))
        return own.cast(pa.large_string())

    texts = [pc.coalesce(spelled(own), strings([GAP])[0]) for own in cells]
    return pc.binary_join_element_wise(*texts, strings([":"])[0]) if texts[1:] else texts[0]
