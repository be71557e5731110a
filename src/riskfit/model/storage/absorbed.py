"""Absorbed categories to a model file's fields, and back."""

from itertools import zip_longest

import numpy as np

from riskfit.design.formula.expansion import Formula
from riskfit.design.terms.absorbed import KeyedCategory
from riskfit.design.terms.levels import CROSS
from riskfit.model.record import FitRecord
from riskfit.model.storage import schema
from riskfit.model.storage.validation import require
from riskfit.passes.keyed import KeyIndex


def saved_categories(record: FitRecord) -> tuple[schema.Absorbed, ...]:
    if not record.design.absorbed:
        return ()
    from riskfit.tables.values.arrow import lengths, octets

    estimate = record.estimate
    return tuple(
        schema.Absorbed(
            category.index.keys.view(np.int64),
            octets(category.labels).tobytes().decode(),
            lengths(category.labels),
            category.counts,
            effects,
            probe,
            category.verbatim,
        )
        for category, effects, probe in zip_longest(
            record.design.absorbed, estimate.predictor.effects, estimate.checksum.probe_effects
        )
    )


def loaded_categories(file: schema.ModelFile, formula: Formula) -> list[KeyedCategory]:
    """The file's absorbed categories, checked against the formula and against one another."""
    require(len(file.absorbed) == len(formula.absorbed), "absorbed")
    require(file.pooled == formula.pooled, "pooled")
    require(0 <= file.absorbed_rank < file.training_checksum.count + 1, "absorbed_rank")
    return [_category(file, *pair) for pair in zip(formula.absorbed, file.absorbed, strict=True)]


def _category(
    file: schema.ModelFile, columns: tuple[str, ...], own: schema.Absorbed
) -> KeyedCategory:
    import pyarrow.compute as pc

    from riskfit.tables.values.arrow import cut

    size, text, probed = own.keys.size, own.text.encode(), file.training_checksum.probe is not None
    values = [own.effects] if own.probe is None else [own.effects, own.probe]
    require(
        all(x.dtype == np.int64 and x.shape == (size,) for x in (own.keys, own.lengths, own.counts))
        and all(
            x.dtype.kind == "f" and x.shape == (size + 1,) and np.isfinite(x).all() for x in values
        )
        and len(values) == 1 + probed
        and size
        and min(own.lengths.min(), own.counts.min()) > 0
        and own.counts.sum(dtype=float) == file.training_checksum.count
        and own.lengths.sum(dtype=float) == len(text),
        "absorbed",
    )
    index, offsets = KeyIndex(own.keys.view(np.uint64)), np.append(0, own.lengths.cumsum())
    # No label starts inside a character.
    whole = (np.frombuffer(text, np.uint8)[offsets[:-1]] >> 6 != 2).all()
    require(len(index) == size and whole, "absorbed")
    labels = cut(text, offsets)
    if own.verbatim and columns[1:] and CROSS not in own.text:
        labels = pc.replace_substring(labels, ":", CROSS, max_replacements=len(columns) - 1)
    return KeyedCategory(columns, index, labels, own.counts, own.verbatim)
