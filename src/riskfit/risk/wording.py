"""A risk in words, shared by its own printout, the summary and the report."""

from dataclasses import dataclass
from math import isnan

from riskfit.errors import counted, digits_apart, percentage
from riskfit.losses import Loss
from riskfit.risk.moments import Mean

DEPENDENT = " assumes independent rows, which these may not be"


@dataclass(frozen=True, slots=True)
class Line:
    """One line of a summary: what a figure is, the figure, and a remark on it."""

    label: str
    value: str
    remark: str = ""


def figure(loss: Loss, mean: Mean, digits: int = 3) -> str:
    """A mean loss as the summary shows it: a share of rows, a typical error, or itself."""
    if loss.indicator:
        return percentage(float(mean), digits - 1)
    return mean.root(loss.power).text(digits, loss.logarithmic)


def interval_digits(loss: Loss, ends: tuple[Mean, Mean]) -> int:
    return digits_apart(*(float(end.root(loss.power)) for end in ends))


def headline(loss: Loss, mean: Mean, ends: tuple[Mean, Mean], new: str, dependent: bool) -> Line:
    """The risk on `new` data or clusters, with its 95% interval."""
    label = f"{'Typical error' if loss.power else 'Average loss'} on {new}"
    if isnan(float(mean)):
        return Line(label, "unknown", "there is no estimate")
    digits = interval_digits(loss, ends)
    value, low, high = (figure(loss, each, digits) for each in (mean, *ends))
    remark = f"95% interval {low} to {high}" + DEPENDENT * dependent
    if isnan(float(ends[1])):
        remark = "too few rows for an interval"
    if loss.indicator:
        share = f"{value} of {new.replace('data', 'rows')}"
        return Line(f"{loss.measure.capitalize()} on", share, remark)
    return Line(label, value, remark)


def basis_of_estimate(loss: Loss, mean: Mean, ends: tuple[Mean, Mean], rows: int) -> str:
    """How many rows were scored and, where the headline is a root, the risk itself."""
    measure = "" if loss.indicator else f": the {loss.measure}"
    text = f"From {counted(rows, 'held-out row')}{measure}."
    if (loss.power or 1) > 1 and not isnan(float(mean)):
        low, high = (end.text() for end in ends)
        interval = f" ({low} to {high})" if high else ""
        text += f" The risk, or mean {loss.name} loss, is {mean.text()}{interval}."
    return text


def allowed_unscored(rows: int) -> float:
    """How many of so many rows a risk may leave out."""
    return max(1, 0.02 * rows)


def no_estimate(unscored: int, rows: int | None = None, others: str = "rows") -> str:
    """Why a fit with that many unscored rows has no risk, and the remedy."""
    count = counted(unscored, "row") if rows is None else f"{unscored:,} of the {rows:,} rows"
    if rows and unscored <= allowed_unscored(rows):
        why = "and much of the weight is there. Cap the largest weights."
    elif rows and unscored <= 0.1 * rows:
        why = (
            "which leave some coefficient undetermined, as when one unit has terms of its own. "
            "Leave such terms out, or shrink them with pool() or a penalty."
        )
    else:
        why = (
            "since the model has nearly as many coefficients as the data can determine. Use fewer "
            "terms, or a penalty such as penalty='ridge'."
        )
    start = "There is no estimate of the error on new data"
    return f"{start}: {count} cannot be predicted from the other {others}, {why}"
