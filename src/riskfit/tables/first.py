"""Whole tables in memory, through Polars."""

from functools import lru_cache
from hashlib import blake2b
from os import PathLike, fspath

import numpy as np

from riskfit.errors import RiskfitError, quoted, suggestion
from riskfit.tables.batch import Batch, Labels, Numbers, Origin

GAPS = frozenset({"", "na", "n/a", "#n/a", "null", "nan", "none"})


@lru_cache
def missing_labels(na):
    return frozenset({"", *(("NA", "NaN", "nan") if na is None else na)})


def read_numbers(labels, na):
    values, is_word = np.full(len(labels), np.nan), np.zeros(len(labels), bool)
    for i, label in enumerate(labels):
        if label in missing_labels(na) or (na is None and label.lower() in GAPS):
            continue
        try:
            values[i] = float({"true": "1", "false": "0"}.get(label.lower(), label))
        except ValueError:
            is_word[i] = True
    return values, is_word


def _labels(series):
    cells = series.to_list()
    if series.dtype.is_float():
        cells = [None if c is None or c != c else repr(c).removesuffix(".0") for c in cells]
    cells = [c if c is None else str(c).lower() if isinstance(c, bool) else str(c) for c in cells]
    ordered = hasattr(series.dtype, "categories") and type(series.dtype).__name__ == "Enum"
    labels = list(series.dtype.categories) if ordered else list({*cells} - {None, ""})
    index = {label: i for i, label in enumerate(labels)}
    codes = np.array([index.get(c, -1) for c in cells], np.int32)
    return Labels(codes, labels, hasattr(series.dtype, "categories"), ordered)


def _column(series, as_labels, na):
    import polars as pl

    if not as_labels and series.dtype in (pl.Date, pl.Boolean):
        kind = "date" if series.dtype == pl.Date else "boolean"
        return Numbers(series.to_physical().cast(pl.Float64).to_numpy(), kind)
    if not as_labels and series.dtype.is_numeric():
        return Numbers(series.cast(pl.Float64).to_numpy())
    column = _labels(series)
    values, is_word = read_numbers(column.labels, na)
    if as_labels or column.declared or is_word.any():
        return column
    return Numbers(np.append(values, np.nan)[column.codes])


class Frame:
    def __init__(self, frame):
        self.frame, self.names, self.rows_hint = frame, frame.columns, frame.height

    def batches(self, request):
        for start in range(0, self.frame.height, 262144):
            piece = self.frame.slice(start, 262144)
            columns = {
                name: _column(piece[name], name in request.labels, request.na)
                for name in request.columns
            }
            keys = None
            if request.key is not None:
                key = _labels(piece[request.key])
                digests = b"".join(blake2b(x.encode(), digest_size=8).digest() for x in key.labels)
                keys = np.frombuffer(digests + bytes(8), np.uint64)[key.codes]
            yield Batch(piece.height, columns, Origin(first=start), keys)

    def parts(self):
        return [self]

    def close(self):
        pass


def open_table(data, wanted, *, encoding="utf-8", memory=256_000_000):
    if hasattr(data, "batches") and hasattr(data, "parts"):
        return data
    import polars as pl

    if isinstance(data, str | PathLike):
        path = fspath(data)
        data = pl.read_parquet(path) if path.endswith("parquet") else pl.read_csv(path, infer_schema=False)
    elif type(data).__module__.startswith("pandas"):
        data = pl.from_pandas(data)
    table = Frame(data.collect() if isinstance(data, pl.LazyFrame) else pl.DataFrame(data))
    for name in wanted:
        if name not in table.names:
            raise RiskfitError(f"There is no column {quoted(name)}. {suggestion(name, table.names)}")
    return table
