"""Choose the panels that apply to a model, and lay them out."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from math import ceil
from typing import TYPE_CHECKING, Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from riskfit.design.response import outer_inverse
from riskfit.errors import RiskfitError, checked_choice
from riskfit.show.figures import diagnostics, effects, estimates
from riskfit.show.figures.fit import fit_panel
from riskfit.show.figures.panel import Inapplicable, Panel
from riskfit.show.figures.scan import Scan, lone_number, scan_rows
from riskfit.show.style import INK, PANEL, literal, new_figure
from riskfit.show.summary import title

if TYPE_CHECKING:
    from riskfit.model.model import Model

OVERVIEW_EFFECTS = 6

_OF_MODEL: dict[str, Callable[["Model"], Panel]] = {
    "coefficients": estimates.coefficients_panel,
    "risk": estimates.risk_panel,
    "path": estimates.path_panel,
    "tuning": estimates.tuning_panel,
}
_OF_ROWS: dict[str, Callable[["Model", Scan], Panel]] = {
    "fit": fit_panel,
    "effect": effects.effect_panel,
    "residuals": diagnostics.residuals_panel,
    "quantiles": diagnostics.quantiles_panel,
    "influence": diagnostics.influence_panel,
}


def sections(model: "Model", scan: Scan, most_effects: int) -> tuple[list[Panel], list[Panel]]:
    """The panels of what the model says, and those of how far to trust it."""

    def applicable(*kinds: str) -> list[Panel]:
        panels = []
        for kind in kinds:
            with suppress(Inapplicable):
                own = _OF_MODEL[kind](model) if kind in _OF_MODEL else _OF_ROWS[kind](model, scan)
                panels.append(own)
        return panels

    says = applicable("fit")
    # With one number, the effect would only repeat the fit, unless it is in other units.
    if not lone_number(model.design) or outer_inverse(model.design.formula.response):
        says += effects.effect_panels(model, scan, most_effects)
    says += applicable("coefficients")
    return says, applicable("residuals", "quantiles", "influence", "risk", "path", "tuning")


def plot(
    model: "Model", data: Any, kind: str | None, ax: Axes | None, predictor: str | None
) -> Figure | Axes:
    if kind is not None:
        return single(model, data, kind, ax, predictor)
    if ax is not None or predictor is not None:
        raise RiskfitError("ax and predictor are for one plot: say which, as with kind='effect'.")
    return _overview(model, data)


def _overview(model: "Model", data: Any) -> Figure:
    says, trust = sections(model, _scan(model, data), OVERVIEW_EFFECTS)
    panels = says + trust
    columns = 2 if len(panels) == 4 else min(len(panels), 3)
    figure, axes = new_figure(ceil(len(panels) / columns), columns)
    for panel, ax in zip(panels, axes, strict=False):
        panel.draw(ax)
    for ax in axes[len(panels) :]:
        ax.remove()
    figure.suptitle(literal(title(model), 40 * columns), color=INK, fontsize=12)
    return figure


def single(
    model: "Model", data: Any, kind: str, ax: Axes | None, predictor: str | None = None
) -> Axes:
    kind = checked_choice("kind", kind, [*_OF_MODEL, *_OF_ROWS])
    if ax is not None and not isinstance(ax, Axes):
        raise RiskfitError(f"ax must be one Matplotlib Axes, not {type(ax).__name__}.")
    if predictor is not None and kind != "effect":
        raise RiskfitError("A predictor goes with kind='effect'.")
    if kind in _OF_MODEL:
        panel = _OF_MODEL[kind](model)
        if data is not None:
            # Unused, but other data is refused for every kind alike.
            scan_rows(model, data)
    else:
        make = _OF_ROWS[kind]
        make = make if predictor is None else partial(effects.effect_panel, predictor=predictor)
        panel = make(model, _scan(model, data))
    if ax is None:
        _, (ax,) = new_figure(panel=(1.25 * PANEL[0], panel.height + 0.5))
    panel.draw(ax)
    return ax


def _scan(model: "Model", data: Any) -> Scan:
    if data is None:
        raise RiskfitError("This plot needs the training data, since a model keeps no rows.")
    return scan_rows(model, data)
