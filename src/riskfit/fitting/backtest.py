"""Give a loaded model its forecasts over time again. They show rows, so its file has none."""

from dataclasses import replace
from typing import Any

from riskfit.design.counts import written_out
from riskfit.design.feed import open_job
from riskfit.fitting.paired import own_method
from riskfit.fitting.pipeline import Record, fit_model
from riskfit.fitting.preparation import wanted_columns
from riskfit.holdout.method import make_method
from riskfit.model.record import FitRecord


def with_backtest(model: Record, data: Any) -> Record:
    """The model, with its backtest made anew from the training data if it needs one."""
    inputs, formula = model.inputs, model.inputs.flexible or model.formula
    if data is None or inputs.time is None or model.estimate.backtest or not model.risk.n:
        return model
    method = make_method(*own_method(model), None, len(inputs.clusters), 0, horizon=inputs.ahead)
    with open_job(data, wanted_columns([formula], inputs), inputs.encoding) as job:
        job = written_out(job, [model.design.formula], inputs.counts)
        backtest = fit_model(FitRecord, job, formula, inputs, method).estimate.backtest
    return replace(model, estimate=replace(model.estimate, backtest=backtest))
