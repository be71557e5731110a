"""Put a job in time: check the options and the lags, and notice a date that orders the errors."""

from collections.abc import Sequence
from dataclasses import replace

from riskfit.design.feed import Job
from riskfit.design.formula.expansion import Formula
from riskfit.design.formula.expressions import columns_of
from riskfit.design.survey.learning import Learned
from riskfit.design.terms.design import Design, used_variables
from riskfit.errors import RiskfitError, checked_count, counted, printable, quoted
from riskfit.model.record import Estimate, Inputs
from riskfit.solvers.solution import Solution
from riskfit.time.reading import in_time
from riskfit.time.steps import learn_clock
from riskfit.time.timeline import residual_correlation

LONGEST_HORIZON = 1 << 53


def with_time(inputs: Inputs, time: object, horizon: object, series: object) -> Inputs:
    """The inputs with these options, once they are found to make sense together."""
    if not (isinstance(time, str | None) or time is False):
        raise RiskfitError("time names the column that orders the rows, or is False for none.")
    if not isinstance(series, str | None):
        raise RiskfitError("series names one column of the data, which tells the series apart.")
    periods = min(checked_count("The horizon, in periods,", horizon, 1), LONGEST_HORIZON)
    if not isinstance(time, str) and (periods != 1 or series is not None):
        option = "horizon" if series is None else "series"
        raise RiskfitError(f"{option}= needs time=, the column that orders the rows.")
    if series is not None and series == time:
        raise RiskfitError("time and series name the same column.")
    named = time if isinstance(time, str) else None
    return replace(inputs, time=named, horizon=periods, series=series, untimed=time is False)


def timed(job: Job, formulas: Sequence[Formula], inputs: Inputs) -> tuple[Job, Inputs]:
    """The job with periods and lags, and the inputs with their clock, if there is a time column."""
    for formula in formulas:
        if formula.lags and inputs.time is None:
            raise RiskfitError(
                f"{printable(next(iter(formula.lags)))} needs time=, the column that orders the "
                "rows: a lag follows the clock, never the order of the rows."
            )
        _refuse_short_lags(formula, inputs.horizon)
    if inputs.time is None:
        return job, inputs
    clock = learn_clock(job, inputs.time, inputs.series, inputs.na)
    job = in_time(job, formulas, clock, inputs.time, inputs.series)
    return job, replace(inputs, clock=clock.saved())


def _refuse_short_lags(formula: Formula, horizon: int) -> None:
    """A column of the response that stands unlagged among the predictors is known in advance."""
    nodes = *used_variables(formula).values(), *formula.offsets
    variables = [(node, columns_of(node)) for node in nodes]
    responses = set(formula.sources(formula.response_uses.columns))
    known = {name for _, own in variables if formula.lags.keys().isdisjoint(own) for name in own}
    for node, names in variables:
        if formula.lags.keys().isdisjoint(names):
            continue
        for column, periods in (formula.lags.get(name, (name, 0)) for name in names):
            if column in (responses - known or responses) and periods < horizon:
                when = f"from {counted(periods, 'period')} before" if periods else "itself"
                raise node.error(
                    f"This uses the response {quoted(column)} {when}, which is not yet known at a "
                    f"horizon of {horizon:,}. Lag it by {horizon:,} or more"
                    + (", or shorten the horizon." if periods else ".")
                )


def correlated_date(
    job: Job, learned: Learned | None, design: Design, fitted: Solution | Estimate, inputs: Inputs
) -> tuple[str, float] | None:
    """The formulas' only date column, and any correlation of the design's residuals in its order.

    It is looked for only where nothing has been said of time or clusters.
    """
    said = inputs.time is not None or inputs.untimed or inputs.clusters or inputs.from_arrays
    if said or learned is None:
        return None
    dates = {x for own in learned.designs for x in own.dates & own.formula.uses.columns.keys()}
    if len(dates) != 1:
        return None
    (date,) = dates
    job = in_time(job, (), learn_clock(job, date, None, inputs.na), date, None)
    rows = replace(learned, reading=learned.reading.in_time(date, None)).rows(job, design)
    found = residual_correlation(rows, fitted.loss, fitted.predictor)
    return (date, found.value) if found.is_clear else None


def default_note(date: str, correlation: float) -> str:
    return (
        f"The errors are correlated ({correlation:.2f}) in the order of {quoted(date)}, so this "
        f"was done as with time={quoted(date)}: later rows are predicted from earlier ones. "
        "Add horizon= to look further ahead, or give time=False to treat the rows as independent."
    )
