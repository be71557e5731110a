"""The audit's results as Markdown tables, which also read well in a terminal, and as a figure."""

from typing import Any

import numpy as np
import polars as pl

from riskfit.lab.intervals import scores
from riskfit.lab.intervals.trials import OURS

ORDINARY = (
    "gaussian",
    "heteroskedastic",
    "nonlinear",
    "t5",
    "skewed",
    "uniform",
    "lognormal_x",
    "rare_dummy",
)
HARD = ("outliers", "cubic")

_BY_SIZE = {
    ("risk", OURS): "Risk: riskfit",
    ("risk", "5-fold"): "Risk: 5-fold mean ± 1.96 se",
    ("risk", "leave-one-out"): "Risk: leave-one-out mean ± 1.96 se",
    ("regret", OURS): "Regret: riskfit's upper bound",
    ("slope", f"{OURS} HC3"): "First slope: riskfit's HC3",
    ("slope", "classical"): "First slope: classical",
}
# A study's heading, and the patterns that name its rows and columns.
_OTHERS = {
    "weights": ("Risk with weights, n = 200, p = 5", "{population}", "{setting}"),
    "clusters": ("Clusters, p = 3", "{size} {setting}", "{target}: {method}"),
    "predictions": (
        "90% prediction intervals, n = 2,000, p = 3",
        "{population}",
        "{target}: {method}",
    ),
    "comparisons": ("Comparing two models, n = 200, p = 3", "{setting}", "{target}"),
    "links": ("Risk under a link, with a wrong formula, n = 300, p = 3", "{setting}", "{method}"),
    "flexible": ("Risk of a flexible fit, n = 300, p = 5", "{population}", "{method}"),
    "series": ("A time series, n = 200, p = 3", "{setting}", "{target}: {method}"),
}


def markdown(table: pl.DataFrame) -> str:
    parts = [
        (
            heading,
            table.filter(study="rows", target=target, method=method),
            "{population}",
            "n {size}, p {p}",
        )
        for (target, method), heading in _BY_SIZE.items()
    ]
    for study, (heading, down, across) in _OTHERS.items():
        parts.append((heading, table.filter(study=study), down, across))
    return "\n\n".join(_section(*part) for part in parts)


def _section(heading: str, table: pl.DataFrame, down: str, across: str) -> str:
    cells = {
        (down.format(**row), across.format(**row)): scores.with_error(row)
        + (" MISS" if row["passed"] is False else "")
        for row in table.to_dicts()
    }
    sides, tops = (list(dict.fromkeys(names)) for names in zip(*cells, strict=True))
    rows = [["", *tops], *([side, *(cells.get((side, top), "") for top in tops)] for side in sides)]
    widths = [max(*map(len, column), 3) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])])
    padded = ([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])] for row in rows)
    return f"### {heading}\n\n" + "\n".join(f"| {' | '.join(row)} |" for row in padded)


def draw_audit(table: pl.DataFrame, axes: Any) -> None:
    from riskfit.lab import drawing
    from riskfit.show import style

    rows = table.filter(study="rows")
    sizes = [
        f"{n:,}\np = {p}" for n, p in rows.select("size", "p").unique(maintain_order=True).rows()
    ]

    def worst(target: str, method: str, names: tuple[str, ...] = ORDINARY) -> Any:
        cells = rows.filter(pl.col("population").is_in(names), target=target, method=method)
        return 100 * np.fmin.reduce(cells["coverage"].to_numpy().reshape(len(names), -1))

    charts = {
        "Risk, worst of eight populations": {
            method: worst("risk", method) for method in (OURS, "5-fold", "leave-one-out")
        },
        "First slope, worst of eight": {
            method: worst("slope", method) for method in (f"{OURS} HC3", "classical")
        },
        "Where the risk interval fails": {
            f"{OURS} on {name}": worst("risk", OURS, (name,)) for name in HARD
        },
    }
    for ax, (title, named) in zip(axes, charts.items(), strict=True):
        drawing.series(ax, range(len(sizes)), named)
        ax.axhline(95, color=style.GREY, linewidth=1.2, label="Level asked")
        ax.set_xticks(range(len(sizes)), sizes)
        ax.set_ylim(top=100)
        drawing.finish(ax, title, "Rows, and p coefficients", "Coverage, %", 2)
