"""A batch's column as a Polars series again, to be copied into results."""

from typing import TYPE_CHECKING

import numpy as np

from riskfit.tables.batch import Column, Numbers
from riskfit.tables.encoding import encode_values

if TYPE_CHECKING:
    import polars as pl


def as_series(name: str, column: Column) -> "pl.Series":
    """Labels take back the type that their source gave them. Days become dates, as text."""
    import polars as pl

    if isinstance(column, Numbers):
        series = pl.Series(name, column.values, nan_to_null=True)
        if column.kind != "date":
            return series.cast(pl.Boolean if column.kind == "boolean" else pl.Float64)
        moments = (series * 86_400_000).round().cast(pl.Int64).cast(pl.Datetime("ms"))
        column = encode_values(moments.to_numpy(), None)
    series = pl.Series(name, column.labels, pl.String)
    if column.dtype == np.bool_:
        series = series == "true"
    elif column.dtype is not None and column.dtype.kind in "iufM":
        series = pl.Series(name, np.array(column.labels, column.dtype))
    return series.extend_constant(None, 1).gather(column.codes)
