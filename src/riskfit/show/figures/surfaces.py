"""Charts of the terms `s(x, z)`: what each adds to the prediction, over its two variables."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm, LinearSegmentedColormap
from scipy import ndimage

from riskfit.arrays import Array, Floats
from riskfit.design.terms.bases import LevelMargin, Margin
from riskfit.design.terms.blocks import Encoded
from riskfit.design.terms.design import Term
from riskfit.errors import RiskfitError, listed, significant
from riskfit.model.effects import Inputs, pure_terms
from riskfit.model.record import FitRecord
from riskfit.show.figures.chart import Chart, Inapplicable, number_axis
from riskfit.show.figures.scan import Scan
from riskfit.show.figures.scenarios import encode_columns
from riskfit.show.figures.summaries import largest
from riskfit.show.style import BLUE, GREY, INK, VERMILION, literal, literals, set_labels
from riskfit.show.text import shortened

CELLS, MOST_LEVELS = 48, 12
# A number with no more values than this is drawn as a category is.
FEW_VALUES = 5
# A cell this many steps from every sampled row is left blank.
FURTHEST = 5

_SHADES = LinearSegmentedColormap.from_list("parts", [BLUE, "#FAF7F2", VERMILION])


class _Side(NamedTuple):
    """One variable of a surface: what its basis is given at each cell, and the cells' `edges`.

    `cells` has the cell of each sampled row, or -1. A number has no `labels`.
    """

    name: str
    inputs: Array
    edges: Array
    cells: Array
    labels: list[str] | None = None
    dated: bool = False


def surface_charts(model: FitRecord, scan: Scan) -> Iterator[Chart]:
    """A chart for each surface, the most important first."""
    if pairs := _pairs(model, scan):
        sample = encode_columns(model, scan.columns)
        yield from (_chart(model, sample, term) for term in pairs)


def surface_chart(
    model: FitRecord, scan: Scan, predictor: str | Sequence[str] | None = None
) -> Chart:
    """The most important surface among those that use the given column or columns."""
    pairs = _pairs(model, scan)
    if not pairs:
        raise Inapplicable("There is no surface to plot: the model has no term such as s(x, z).")
    wanted = {predictor} if isinstance(predictor, str) else set(predictor or ())
    for term in pairs:
        if wanted <= {term.label, *model.design.columns_of(term)}:
            return _chart(model, encode_columns(model, scan.columns), term)
    known = listed(term.label for term in pairs)
    raise RiskfitError(f"No surface uses {listed(sorted(wanted))}. The model has {known}.")


def _pairs(model: FitRecord, scan: Scan) -> list[Term]:
    terms = zip(model.design.terms, scan.contributions, strict=False)
    ranked = sorted(terms, key=lambda pair: -pair[1].sd)
    return [term for term, _ in ranked if term.basis and len(term.basis.margins) == 2]


def _side(model: FitRecord, sample: Encoded, position: int, margin: Margin) -> _Side:
    variable = model.design.variables[position]
    name = variable.source.label
    if isinstance(margin, LevelMargin):
        assert variable.levels
        counts = np.array(variable.levels.counts, float)
        shown = np.sort(largest(counts, MOST_LEVELS))
        cells = np.full(len(counts), -1)
        cells[shown] = np.arange(len(shown))
        labels = [variable.shown(variable.levels.labels[i]) for i in shown]
        edges = np.arange(len(shown) + 1) - 0.5
        return _Side(name, shown, edges, cells[sample.levels[position]], labels)
    values = sample.evaluator.variable(variable.node)
    dated = variable.node.kind == "name" and name in model.design.dates
    distinct, cells = np.unique(values, return_inverse=True)
    if len(distinct) <= FEW_VALUES and not dated:
        labels = [f"{value:g}" for value in distinct]
        return _Side(name, distinct, np.arange(len(distinct) + 1) - 0.5, cells, labels)
    low, high = np.quantile(values, [0.005, 0.995])
    if low == high:
        low, high = values.min() - 0.5, values.max() + 0.5
    edges = np.linspace(low, high, CELLS + 1)
    cells = (edges.searchsorted(values) - 1).clip(0, CELLS - 1)
    return _Side(name, (edges[1:] + edges[:-1]) / 2, edges, cells, dated=dated)


def _chart(model: FitRecord, sample: Encoded, term: Term) -> Chart:
    assert term.basis
    sides = list(map(partial(_side, model, sample), term.basis.variables, term.basis.margins))
    grids = np.meshgrid(*(side.inputs for side in sides), indexing="ij")
    parts = pure_terms(model.design, model.estimate)[0][model.design.labels.index(term.label)]
    values = {x.key: grid.ravel() for x, grid in zip(parts[0].factors, grids, strict=True)}
    heights = np.asarray(sum(part.at(Inputs(None, values)) for part in parts))
    heights = heights.reshape(grids[0].shape)

    cells = np.array([side.cells for side in sides])
    rows = np.zeros(heights.shape)
    np.add.at(rows, tuple(cells[:, (cells >= 0).all(axis=0)]), 1)
    heights -= (heights * rows).sum() / max(rows.sum(), 1)
    # Rows of one level say nothing of the next level's cells.
    steps = [FURTHEST + 1 if side.labels else 1 for side in sides]
    heights[ndimage.distance_transform_edt(rows == 0, steps) > FURTHEST] = np.nan
    if sides[0].labels and not sides[1].labels:
        sides, heights = sides[::-1], heights.T

    first, second = (shortened(side.name) for side in sides)
    family, response = model.design.formula.family, model.design.formula.response.label
    units = f"the {family.link} of {response}" if family else response
    low, high = (significant(end.reduce(heights, None)) for end in (np.fmin, np.fmax))
    return Chart(
        f"{first} and {second} together",
        f"What the pair adds to {shortened(units)}, beside the other terms. Red is above its "
        "average and blue is below. Grey areas have few or no rows.",
        f"A surface over {first} and {second}. It runs from {low} to {high}.",
        partial(_draw, sides[0], sides[1], heights),
    )


def _draw(across: _Side, up: _Side, heights: Floats, ax: Axes) -> None:
    ax.set_facecolor("#C5C8CC")
    ax.grid(False)
    shading = {"cmap": _SHADES, "norm": CenteredNorm(), "rasterized": True}
    mesh = ax.pcolormesh(across.edges, up.edges, heights.T, **shading)  # type: ignore[arg-type]
    bar = ax.figure.colorbar(mesh, ax.inset_axes((1.03, 0, 0.04, 1)))
    bar.ax.tick_params(color=GREY, labelcolor=INK, labelsize=8)
    bar.ax.spines["outline"].set_visible(False)
    if across.labels:
        names = literals(across.labels, 10)
        tilt = {"rotation": 45, "ha": "right"} if len("".join(names)) > 28 else {}
        ax.set_xticks(range(len(names)), names, **tilt)  # type: ignore[arg-type]
    else:
        number_axis(ax, across.dated, steps=4)
    if up.labels:
        ax.set_yticks(range(len(up.labels)), literals(up.labels, 14))
        ax.invert_yaxis()
    elif up.dated:
        number_axis(ax, True, "y")
    title = f"{literal(across.name, 14)} and {literal(up.name, 14)}"
    set_labels(ax, title, literal(across.name), literal(up.name, 30))
