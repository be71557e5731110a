"""Choose the charts that apply to a model, and lay them out."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from riskfit.design.response import outer_inverse
from riskfit.errors import RiskfitError, checked_choice
from riskfit.model.record import FitRecord
from riskfit.show.figures import diagnostics, effects
from riskfit.show.figures.chart import Chart, Inapplicable, in_grid
from riskfit.show.figures.coefficients import coefficients_chart, importance_chart
from riskfit.show.figures.scan import Scan, only_number, scan_rows, with_calendar_columns
from riskfit.show.figures.surfaces import surface_chart, surface_charts
from riskfit.show.style import CHART_INCHES, INK, literal, new_figure
from riskfit.show.summary import title
from riskfit.show.waiting import showing

# In one figure. A model with curves has little to show but its effects, so it gets more.
OVERVIEW_EFFECTS, OVERVIEW_CURVES, OVERVIEW_SURFACES = 6, 12, 3

_OF_MODEL: dict[str, Callable[[FitRecord], Chart]] = {
    "coefficients": coefficients_chart,
    "calibration": diagnostics.calibration_chart,
    "errors": diagnostics.errors_chart,
    "risk": diagnostics.risk_chart,
    "spread": diagnostics.spread_chart,
    "path": diagnostics.path_chart,
    "tuning": diagnostics.tuning_chart,
}
_OF_ROWS: dict[str, Callable[..., Chart]] = {
    "forecast": diagnostics.forecast_chart,
    "fit": diagnostics.fit_chart,
    "effect": effects.effect_chart,
    "surface": surface_chart,
    "importance": importance_chart,
    "actual": diagnostics.actual_chart,
    "residuals": diagnostics.residuals_chart,
    "quantiles": diagnostics.quantiles_chart,
    "influence": diagnostics.influence_chart,
}
_TRUST = ("calibration", "residuals", "spread", "quantiles", "influence", "risk", "path", "tuning")


def _chart(kind: str, model: FitRecord, scan: Scan | None, *chosen: object) -> Chart:
    return _OF_MODEL[kind](model) if kind in _OF_MODEL else _OF_ROWS[kind](model, scan, *chosen)


def sections(
    model: FitRecord, scan: Scan, most_effects: int, every_smooth: bool = False
) -> tuple[list[Chart], list[Chart]]:
    """The charts of what the model says, and those of how far to trust it."""
    model = with_calendar_columns(model)

    def applicable(*kinds: str) -> Iterator[Chart]:
        for kind in kinds:
            with suppress(Inapplicable):
                yield _chart(kind, model, scan)

    smooths, one_number = len(model.estimate.smooths), only_number(model.design)
    says = [*applicable("forecast", "errors", "fit", *["importance"] * (smooths > 3))]
    # With one number, the effect would only repeat the fit, unless it has a band or other units.
    if smooths or not one_number or outer_inverse(model.design.formula.response):
        says += effects.effect_charts(model, scan, most_effects, bool(smooths and every_smooth))
    says += islice(surface_charts(model, scan), None if every_smooth else OVERVIEW_SURFACES)
    with suppress(Inapplicable):
        says.append(coefficients_chart(model, scan.contributions))
    # With one number, the fit shows the same.
    actual = ["actual"] * bool(model.design.terms and not one_number)
    return says, [*applicable(*actual, *_TRUST)]


@showing("Drawing")
def plot(
    model: FitRecord, data: Any, kind: str | None, ax: Axes | None, predictor: object
) -> Figure | Axes:
    """One kind of chart or, with no `kind`, a figure of all that apply."""
    if kind is not None:
        kind = checked_choice("kind", kind, [*_OF_MODEL, *_OF_ROWS])
    elif ax is not None or predictor is not None:
        raise RiskfitError("ax and predictor are for one plot: say which, as with kind='effect'.")
    if predictor is not None and kind not in ("effect", "surface"):
        raise RiskfitError("A predictor goes with kind='effect' or kind='surface'.")
    if data is None and kind not in (*_OF_MODEL, "forecast"):
        raise RiskfitError("This plot needs the training data, since a model keeps no rows.")
    # Even where it is not used, other data is refused.
    scan = None if data is None else scan_rows(model, data)
    if kind is None:
        assert scan
        return _overview(model, scan)
    chosen = [] if predictor is None else [predictor]
    return drawn(_chart(kind, with_calendar_columns(model), scan, *chosen), ax)


def _overview(model: FitRecord, scan: Scan) -> Figure:
    most = OVERVIEW_CURVES if model.estimate.smooths else OVERVIEW_EFFECTS
    charts = list(chain(*sections(model, scan, most)))
    columns = 2 if len(charts) == 4 else 4 if len(charts) > 15 else min(len(charts), 3)
    figure = in_grid(charts, columns)
    figure.suptitle(literal(title(model), 40 * columns), color=INK, fontsize=12)
    return figure


def drawn(chart: Chart, ax: Axes | None) -> Axes:
    """The axes with the chart on them: those given, or a new figure's."""
    if ax is not None and not isinstance(ax, Axes):
        raise RiskfitError(f"ax must be one Matplotlib Axes, not {type(ax).__name__}.")
    if ax is None:
        _, (ax,) = new_figure(chart=(1.25 * CHART_INCHES[0], chart.height + 0.5))
    chart.draw(ax)
    return ax
