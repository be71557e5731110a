"""Each of a model's plots alone. `model.plot(data)` draws all that apply in one figure.

Each draws on `ax`, or on a new figure, and returns the axes. `data` must be the training data. A
plot that does not apply to the model is a `RiskfitError` that says why.
"""

from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes

from riskfit.model.model import Model
from riskfit.show.figures.coefficients import coefficients_chart, waterfall_chart
from riskfit.show.figures.gallery import drawn
from riskfit.show.text import sharing_arguments
from riskfit.show.waiting import showing

__all__ = [
    "actual",
    "calibration",
    "coefficients",
    "effect",
    "errors",
    "explain",
    "fit",
    "forecast",
    "importance",
    "influence",
    "path",
    "quantiles",
    "residuals",
    "risk",
    "spread",
    "surface",
    "tuning",
]

_plot = sharing_arguments(
    [
        "import riskfit",
        'data = "examples/penguins.csv"',
        'model = riskfit.fit("body_mass_g ~ flipper_length_mm", data)',
    ],
    "The axes.",
    model="A fitted model.",
    data="The training data, in any order. Other data is refused.",
    ax="The Matplotlib axes to draw on. Left out, those of a new figure.",
    predictor="The column whose effect is drawn, or one or both of a surface's columns. Left out, "
    "the most important.",
    keep="Draw only these, unscaled: a term, a column, a coefficient, or a list of them. Other "
    "text is looked for in the coefficients' names, and may be a regular expression. A term such "
    "as `C(since, -1)` is drawn as an event study, with its periods along x.",
    exponentiate="Draw odds ratios or rate ratios, as in `tidy`, on a logarithmic axis.",
    row="A dict of values, or a table of one row.",
    background="Typical rows to compare it with, such as the training data.",
    unseen="As for `predict`.",
)


def _single(model: Model, data: Any, kind: str, ax: Axes | None, predictor: Any = None) -> Axes:
    axes: Axes = model.plot(data, kind, predictor=predictor, ax=ax)
    return axes


@_plot
def actual(model: Model, data: Any, ax: Axes | None = None) -> Axes:
    """Each training row's response against its prediction, unless it is a yes or a no.

    Example:
        >>> model = riskfit.fit("body_mass_g ~ flipper_length_mm + sex", data)
        >>> riskfit.plots.actual(model, data).get_ylabel()
        'Actual body_mass_g'
    """
    return _single(model, data, "actual", ax)


@_plot
def calibration(model: Model, ax: Axes | None = None) -> Axes:
    """For a loss with a link: what happened, against held-out predictions in groups.

    Example:
        >>> model = riskfit.fit("sex ~ body_mass_g", data, loss="logistic")
        >>> riskfit.plots.calibration(model).get_ylabel()
        'Share of male'
    """
    return _single(model, None, "calibration", ax)


@_plot
def coefficients(
    model: Model,
    ax: Axes | None = None,
    *,
    keep: str | Sequence[str] | None = None,
    exponentiate: bool = False,
) -> Axes:
    """The coefficients with 95% intervals: of many, those that move the predictions most.

    A number's effect is drawn for a rise of about one standard deviation, which its label states.
    Numeric levels are in numeric order, and levels that have no order go by their effect.

    Example:
        >>> riskfit.plots.coefficients(model).get_title("left")
        'Coefficients'
    """
    return drawn(coefficients_chart(model, keep=keep, exponentiate=exponentiate), ax)


@_plot
def effect(model: Model, data: Any, predictor: str | None = None, ax: Axes | None = None) -> Axes:
    """The prediction as one column changes, by default the strongest, with the rest typical.

    Example:
        >>> riskfit.plots.effect(model, data).get_title("left")
        'Effect of flipper_length_mm'
    """
    return _single(model, data, "effect", ax, predictor)


@_plot
def surface(
    model: Model, data: Any, predictor: str | Sequence[str] | None = None, ax: Axes | None = None
) -> Axes:
    """What a term `s(x, z)` adds to the prediction, as colours over its two variables.

    Example:
        >>> model = riskfit.fit("body_mass_g ~ s(bill_length_mm, bill_depth_mm)", data)
        >>> riskfit.plots.surface(model, data).get_xlabel()
        'bill_length_mm'
    """
    return _single(model, data, "surface", ax, predictor)


@_plot
def importance(model: Model, data: Any, ax: Axes | None = None) -> Axes:
    """A bar for each column that moves the predictions most, as in `importance(by="column")`.

    Example:
        >>> model = riskfit.fit("body_mass_g ~ flipper_length_mm + species", data)
        >>> riskfit.plots.importance(model, data).get_title("left")
        'Importance'
    """
    return _single(model, data, "importance", ax)


@_plot
def explain(
    model: Model, row: Any, background: Any, ax: Axes | None = None, *, unseen: str | None = None
) -> Axes:
    """One row's `Model.explain` as a waterfall, with the prediction in the response's own units.

    Example:
        >>> ax = riskfit.plots.explain(model, {"flipper_length_mm": 190}, data)
        >>> [label.get_text() for label in ax.get_yticklabels()][1:]
        ['flipper_length_mm = 190', 'Prediction: 3,659']
    """
    with showing("Drawing"):
        return drawn(waterfall_chart(model, row, background, unseen), ax)


@_plot
def errors(model: Model, data: Any, ax: Axes | None = None) -> Axes:
    """For a fit with `time`: the forecasts' error in each tested period.

    Example:
        >>> data = {"t": [1, 2, 3, 4, 5, 6], "y": [3, 1, 4, 1, 5, 9]}
        >>> model = riskfit.fit("y ~ t", data, time="t")
        >>> riskfit.plots.errors(model, data).get_title("left")
        'Error over time'
    """
    return _single(model, data, "errors", ax)


@_plot
def forecast(model: Model, data: Any, ax: Axes | None = None) -> Axes:
    """For a fit with `time`: actual and forecast over time, with a 90% band.

    Example:
        >>> data = {"t": [1, 2, 3, 4, 5, 6], "y": [3, 1, 4, 1, 5, 9]}
        >>> model = riskfit.fit("y ~ t", data, time="t")
        >>> riskfit.plots.forecast(model, data).get_title("left")
        'Actual and forecast'
    """
    return _single(model, data, "forecast", ax)


@_plot
def fit(model: Model, data: Any, ax: Axes | None = None) -> Axes:
    """For one numeric predictor: the rows, the fit, and under squared loss the residual squares.

    Example:
        >>> riskfit.plots.fit(model, data).get_title("left")
        'The fit'
    """
    return _single(model, data, "fit", ax)


@_plot
def residuals(model: Model, data: Any, ax: Axes | None = None) -> Axes:
    """Residuals against fitted values, with the 95% prediction band.

    Example:
        >>> riskfit.plots.residuals(model, data).get_title("left")
        'Residuals against fitted values'
    """
    return _single(model, data, "residuals", ax)


@_plot
def quantiles(model: Model, data: Any, ax: Axes | None = None) -> Axes:
    """The sorted residuals against a normal distribution's quantiles.

    Example:
        >>> riskfit.plots.quantiles(model, data).get_title("left")
        'Normal quantiles'
    """
    return _single(model, data, "quantiles", ax)


@_plot
def influence(model: Model, data: Any, ax: Axes | None = None) -> Axes:
    """For least squares: standardised residuals against leverage, with Cook's distance.

    Example:
        >>> riskfit.plots.influence(model, data).get_title("left")
        'Leverage and influence'
    """
    return _single(model, data, "influence", ax)


@_plot
def risk(model: Model, ax: Axes | None = None) -> Axes:
    """The risk to expect from more or fewer training rows.

    Example:
        >>> riskfit.plots.risk(model).get_title("left")
        'Risk against rows'
    """
    return _single(model, None, "risk", ax)


@_plot
def path(model: Model, ax: Axes | None = None) -> Axes:
    """For a tuned penalty: the standardised coefficients against its strength.

    Example:
        >>> model = riskfit.fit("body_mass_g ~ flipper_length_mm + sex", data, penalty="ridge")
        >>> riskfit.plots.path(model).get_title("left")
        'Penalty path'
    """
    return _single(model, None, "path", ax)


@_plot
def spread(model: Model, ax: Axes | None = None) -> Axes:
    """For a fit with `spread`: where in each column the error is largest, and where least.

    Example:
        >>> model = riskfit.fit("body_mass_g ~ species", data, spread=True)
        >>> riskfit.plots.spread(model).get_xlabel()
        'Mean size of the error'
    """
    return _single(model, None, "spread", ax)


@_plot
def tuning(model: Model, ax: Axes | None = None) -> Axes:
    """For a tuned penalty: the held-out risk against its strength.

    Example:
        >>> model = riskfit.fit("body_mass_g ~ flipper_length_mm + sex", data, penalty="ridge")
        >>> riskfit.plots.tuning(model).get_title("left")
        'Risk against penalty'
    """
    return _single(model, None, "tuning", ax)
