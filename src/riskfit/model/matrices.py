"""Matrices and vectors as tables of named columns, without copying them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from riskfit.errors import RiskfitError, counted


def default_names(count: int) -> tuple[str, ...]:
    return tuple(f"x{i + 1}" for i in range(count))


def frame_names(matrix: Any) -> tuple[str, ...] | None:
    """A data frame's own names, if they are text."""
    names = tuple(getattr(matrix, "columns", [None]))
    return names if all(isinstance(name, str) for name in names) else None


def matrix_columns(matrix: Any) -> list[Any]:
    """A vector is one column."""
    if names := frame_names(matrix):
        if len(set(names)) < len(names):
            raise RiskfitError("X has two columns with the same name.")
        return [matrix[name] for name in names]
    if hasattr(matrix, "toarray"):
        raise RiskfitError(
            "X is a sparse matrix. Pass X.toarray(), or give categories to fit() in a formula, "
            "which never writes their columns out."
        )
    array = _numbers("X", matrix)
    if array.ndim not in (1, 2):
        raise RiskfitError(f"X must have rows and columns, but its shape is {array.shape}.")
    return [array] if array.ndim == 1 else list(array.T)


def vector(name: str, values: Any) -> Any:
    """A column of numbers, or of labels if it is the cluster."""
    if hasattr(values, "dtype") and hasattr(values, "name"):
        return values
    array = np.asarray(values) if name == "cluster" else _numbers(name, values)
    if array.ndim != 1 and array.shape[1:] != (1,):
        raise RiskfitError(f"{name} must have one value a row, but its shape is {array.shape}.")
    return array.reshape(-1)


def named_columns(names: Sequence[str], columns: Sequence[Any]) -> dict[str, Any]:
    for name, column in zip(names, columns, strict=True):
        if len(column) != len(columns[0]):
            raise RiskfitError(
                f"{names[0]} has {counted(len(columns[0]), 'row')}, but {name} has {len(column):,}."
            )
    return dict(zip(names, columns, strict=True))


def _numbers(name: str, values: Any) -> Any:
    try:
        if np.ma.isMaskedArray(values):
            return np.ma.filled(values.astype(np.float64), np.nan)
        array = np.asarray(values)
        return array.astype(np.float64) if array.dtype.kind in "OSU" else array
    except (TypeError, ValueError) as error:
        raise RiskfitError(f"{name} must be an array of numbers: {error}") from None
