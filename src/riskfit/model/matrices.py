"""Matrices, vectors and rows as tables of named columns."""

from collections.abc import Iterator, Mapping, Sequence, Sized
from functools import partial
from typing import Any

import numpy as np

from riskfit.errors import RiskfitError, counted

BATCH_CELLS = 1 << 22


def default_names(count: int) -> tuple[str, ...]:
    return tuple(f"x{i + 1}" for i in range(count))


def frame_names(matrix: Any) -> tuple[str, ...] | None:
    """A data frame's own names, if they are text."""
    if hasattr(type(matrix), "collect") or hasattr(type(matrix), "compute"):
        raise RiskfitError("X is a lazy table. Give it to fit() with a formula, which streams it.")
    found = (x for x in ("column_names", "columns") if hasattr(type(matrix), x))
    names = next((tuple(getattr(matrix, attribute)) for attribute in found), (None,))
    return names if all(isinstance(name, str) for name in names) else None


def matrix_columns(matrix: Any) -> list[Any]:
    """The columns of X. A vector is one column, and a data frame's columns keep their types.

    A sparse matrix is not split: it is listed once for each of its columns.
    """
    if names := frame_names(matrix):
        if len(set(names)) < len(names):
            raise RiskfitError("X has two columns with the same name.")
        return [matrix[name] for name in names]
    if _is_series(matrix):
        return [matrix]
    if hasattr(matrix, "iloc"):
        if matrix.columns.dtype.kind == "i" and not matrix.columns.is_monotonic_increasing:
            raise RiskfitError(
                "X's columns are numbered out of order, and only text names are matched. "
                "Sort the columns, or give them names."
            )
        return [column for _, column in matrix.items()]
    if hasattr(matrix, "tocsr"):
        rows = matrix.reshape(matrix.shape[0], -1).tocsr()
        return [rows] * int(rows.shape[1])
    array = _array("X", matrix)
    if array.ndim not in (1, 2):
        raise RiskfitError(f"X must have rows and columns, but its shape is {array.shape}.")
    return [array] if array.ndim == 1 else list(array.T)


def vector(name: str, values: Any) -> Any:
    """A column of numbers, or of labels if it is the cluster."""
    if _is_series(values):
        return values
    if hasattr(values, "iloc") and values.shape[1] == 1:
        return values.iloc[:, 0]
    array = _array(name, values)
    if array.ndim != 1 and array.shape[1:] != (1,):
        raise RiskfitError(f"{name} must have one value a row, but its shape is {array.shape}.")
    return array.reshape(-1)


def cluster_vectors(cluster: Any) -> dict[str, Any]:
    """Labels by their role: from one vector, a list of two, or a matrix or frame of two columns."""
    if isinstance(cluster, list | tuple) and len(cluster) == 2 and np.ndim(cluster[0]):
        vectors = list(cluster)
    elif getattr(cluster, "shape", ())[1:] == (2,):
        names = frame_names(cluster)
        vectors = [cluster[name] for name in names] if names else list(np.asarray(cluster).T)
    else:
        vectors = [cluster]
    return dict(zip(("cluster", "second_cluster"), vectors, strict=False))


def named_columns(names: Sequence[str], columns: Sequence[Any]) -> Any:
    """A table of the columns. That of a sparse matrix is a function that gives dense batches."""
    sizes = [x.shape[0] if hasattr(x, "tocsr") else len(x) for x in columns]
    for name, size in zip(names, sizes, strict=True):
        if size != sizes[0]:
            raise RiskfitError(
                f"{names[0]} has {counted(sizes[0], 'row')}, but {name} has {size:,}."
            )
    if hasattr(columns[0], "tocsr"):
        return partial(_dense_batches, names, columns[0], columns[columns[0].shape[1] :])
    return dict(zip(names, columns, strict=True))


def rows_as_columns(data: Any, used: Sequence[str]) -> Any:
    """A dict of scalars, or a list of such dicts, as a dict of columns. Other data is left alone.

    Only the `used` names need hold scalars. A name that only some rows have is missing in the rest.
    """
    if isinstance(data, Mapping) and data:
        values = [data[name] for name in used if name in data] or data.values()
        return {name: [x] for name, x in data.items()} if all(map(_is_scalar, values)) else data
    if isinstance(data, list | tuple) and data and all(isinstance(row, Mapping) for row in data):
        names = dict.fromkeys(name for row in data for name in row)
        return {name: [row.get(name) for row in data] for name in names}
    return dict.fromkeys(used, ()) if isinstance(data, list) and not data else data


def _is_scalar(value: Any) -> bool:
    return isinstance(value, str | bytes) or not (isinstance(value, Sized) or np.iterable(value))


def _dense_batches(
    names: Sequence[str], matrix: Any, others: Sequence[Any]
) -> Iterator[dict[str, Any]]:
    step = max(BATCH_CELLS // len(names), 1)
    for start in range(0, max(matrix.shape[0], 1), step):
        rows = slice(start, start + step)
        dense = matrix[rows].astype(np.float64).toarray(order="F")
        yield dict(zip(names, [*dense.T, *(column[rows] for column in others)], strict=True))


def _is_series(values: Any) -> bool:
    return hasattr(type(values), "dtype") and hasattr(type(values), "name")


def _array(name: str, values: Any) -> Any:
    try:
        masked = isinstance(values, np.ndarray) and hasattr(values, "mask")
        array = values if masked else np.asarray(values)
        text = array.dtype.kind in "OSU" and not name.endswith("cluster")
        # A yes-or-no response may be two words.
        words = text and name == "y" and all(isinstance(x, str | None) for x in array.flat)
        return array if not text or (words and len(set(array.flat)) <= 3) else array.astype(float)
    except (TypeError, ValueError, OverflowError) as error:
        kind = "labels" if name.endswith("cluster") else "numbers"
        raise RiskfitError(f"{name} must be an array of {kind}: {error}") from None
