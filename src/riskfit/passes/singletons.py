"""Find the singletons: rows that are alone in an absorbed level, or are once those are gone."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from riskfit.arrays import Integers, Mask
from riskfit.passes.block import Block
from riskfit.passes.keyed import KeyedSums, keyed_sums
from riskfit.passes.rows import Rows
from riskfit.passes.runner import merge_each


def counts_without_singletons(rows: Rows) -> Sequence[Integers]:
    """Each absorbed level's rows, less the singletons. It takes a pass only if there are some.

    A level's sums of its rows' codes are, once a single row is left, that row's own codes. So the
    rows are removed in turn without being read again.
    """
    counts = rows.layout.absorbed
    if all(own.min() > 1 for own in counts):
        return counts
    if len(counts) == 1:
        return [np.where(counts[0] > 1, counts[0], 0)]
    merge = merge_each(*[KeyedSums.merge] * len(counts))
    tables = [own.by_code() for own in rows.reduce(_code_sums, merge, "Finding singletons")]
    suspects = [(own == 1).nonzero()[0] for own in counts]
    while any(map(len, suspects)):
        for k, table in enumerate(tables):
            alone = table[np.unique(suspects[k])]
            alone = alone[alone[:, 0] == 1]
            for j, codes in enumerate(alone[:, 1:].T.astype(np.int64)):
                np.subtract.at(tables[j], codes, alone)
                suspects[j] = codes[:0] if j == k else np.append(suspects[j], codes)
    return [table[:, 0].astype(np.int64) for table in tables]


def is_singleton(emptied: Sequence[Mask], block: Block) -> Mask:
    """`emptied` marks the levels that have no rows but singletons."""
    marks = map(np.take, emptied, block.absorbed)
    return np.asarray(np.logical_or.reduce(list(marks)))


def _code_sums(block: Block) -> tuple[KeyedSums, ...]:
    columns = [codes.astype(np.float64) for codes in block.absorbed]
    return tuple(map(partial(keyed_sums, columns=columns, weights=None), block.absorbed))
