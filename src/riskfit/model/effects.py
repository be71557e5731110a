"""The effects of the levels that a model's coefficients do not list."""

from typing import TYPE_CHECKING

from riskfit.errors import RiskfitError, listed, quoted
from riskfit.model.record import FitRecord

if TYPE_CHECKING:
    import polars as pl


def level_effects(model: FitRecord, name: str) -> "pl.DataFrame":
    """`level, estimate, rows`. Levels that are numbers come in their order, and then text."""
    import polars as pl

    categories, predictor = model.design.absorbed, model.estimate.predictor
    wanted = {part.strip(" `") for part in str(name).replace("^", ":").split(":")}
    for position, category in enumerate(categories):
        if name == category.label or wanted == set(category.columns):
            constant = 0 if position else predictor.combined(predictor.scaling.origin(), True)[0]
            table = pl.DataFrame(
                {
                    "level": pl.Series(category.labels),
                    "estimate": predictor.effects[position][:-1] + constant,
                    "rows": category.counts,
                }
            )
            count = len(category.columns)
            parts = pl.col("level").str.splitn(":", count).struct
            keys = [(parts[i].cast(pl.Float64, strict=False), parts[i]) for i in range(count)]
            return table.sort([key for pair in keys for key in pair], nulls_last=True)
    labels = [category.label for category in categories]
    raise RiskfitError(
        f"{quoted(str(name))} is not an absorbed or pooled category of this model, "
        + (f"which has {listed(labels)}." if labels else "which has none: tidy() lists every term.")
    )
