"""The effects of the levels that a model's coefficients do not list."""

from typing import TYPE_CHECKING

import numpy as np

from riskfit.design.terms.bases import LevelMargin
from riskfit.design.terms.levels import CROSS
from riskfit.errors import RiskfitError, listed, quoted
from riskfit.model.record import FitRecord
from riskfit.model.tables import frame

if TYPE_CHECKING:
    import polars as pl


def level_effects(model: FitRecord, name: str) -> "pl.DataFrame":
    """`level, estimate, rows`. `name` is a term's label, or its columns joined by colons."""
    design, name = model.design, str(name)
    wanted = {part.strip(" `") for part in name.replace("^", ":").split(":")}
    labels = design.labels[len(design.terms) :]
    for position, category in enumerate(design.absorbed):
        if name in (category.label, labels[position]) or wanted == set(category.columns):
            return _keyed_effects(model, position)
    for term in design.terms:
        if term.basis and not term.numbers and len(term.categories) == 1:
            variable = design.variables[term.categories[0][0]]
            labels.append(term.label)
            if name in (term.label, variable.source.label) or wanted == {*design.columns_of(term)}:
                margin = term.basis.margins[0]
                assert variable.levels and isinstance(margin, LevelMargin)
                # With `k`, the rarer levels have no column, and so no effect.
                estimates = np.append(model.coef[term.start : term.stop], 0)
                return frame(
                    {
                        "level": list(map(variable.shown, variable.levels.labels)),
                        "estimate": estimates[margin.columns[:-1].clip(-1)],
                        "rows": variable.levels.counts,
                    }
                )
    raise RiskfitError(
        f"{quoted(name)} is not an absorbed or pooled category of this model, "
        + (f"which has {listed(labels)}." if labels else "which has none: tidy() lists every term.")
    )


def _keyed_effects(model: FitRecord, position: int) -> "pl.DataFrame":
    """Levels that are numbers come in their order, and then text."""
    import polars as pl

    category, predictor = model.design.absorbed[position], model.estimate.predictor
    effects = predictor.effects[position][:-1]
    if not (position or model.design.layout.pooled[0]):
        effects = effects + predictor.combined(predictor.scaling.origin(), exact=True)
    table = frame(
        {"level": pl.Series(category.labels), "estimate": effects, "rows": category.counts}
    )
    parts = pl.col("level").str.splitn(CROSS, count := len(category.columns)).struct
    keys = [(parts[i].cast(pl.Float64, strict=False), parts[i]) for i in range(count)]
    table = table.sort([key for pair in keys for key in pair], nulls_last=True)
    joint = "." if model.design.formula.pooled[position] and not category.verbatim else ":"
    return table.with_columns(pl.col("level").str.replace_all(CROSS, joint))
