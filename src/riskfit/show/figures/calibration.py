"""The chart of whether held-out probabilities and means come true."""

import numpy as np
from matplotlib.axes import Axes

from riskfit.model.record import FitRecord
from riskfit.rounding import significant
from riskfit.show.figures.chart import Chart, Inapplicable
from riskfit.show.style import BLUE, GREY, add_legend, literal, set_labels


def calibration_chart(model: FitRecord) -> Chart:
    calibration, family = model.estimate.calibration, model.design.formula.family
    if calibration is None or family is None or not calibration.groups.size:
        raise Inapplicable(
            "There is no calibration plot: it is for the held-out predictions of a loss with a "
            "link, such as 'logistic' or 'poisson'."
        )
    _, predicted, observed, errors = calibration.groups
    # The standard errors are those of independent rows.
    independent = not (model.inputs.clusters or model.inputs.time)
    low, high = (observed + np.outer([-1.96, 1.96], errors * independent)).clip(*family.ends)
    ends = [min(predicted.min(), low.min()), max(predicted.max(), high.max())]
    name = literal(model.design.formula.response.label, 24)
    guess, outcome = name, f"Mean {name}"
    if family.takes_words:
        guess, yes = "probability", (model.design.outcomes or ["yes"])[-1]
        outcome = f"Share of {literal(yes, 24)}"

    def draw(ax: Axes) -> None:
        ax.plot(ends, ends, "--", color=GREY, linewidth=1.2, label="Predictions come true")
        ax.vlines(predicted, low, high, color=BLUE, linewidth=1.2)
        ax.plot(predicted, observed, "o", color=BLUE, markersize=4)
        set_labels(ax, "Calibration", f"Predicted {guess}, held out", outcome)
        add_legend(ax, loc="upper left")

    return Chart(
        "Do the predictions come true?",
        "Rows are grouped by a prediction that was made without them. Each dot is what a group "
        f"turned out to be{', with a 95% interval' * independent}. Dots above the line were "
        "predicted too low.",
        f"What happened against what was predicted, in {len(predicted)} groups. The predictions "
        f"run from {significant(predicted[0])} to {significant(predicted[-1])}.",
        draw,
    )
