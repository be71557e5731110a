"""The public calls that fit: to a table by a formula, or to arrays."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np

from riskfit.arrays import Floats
from riskfit.design.counts import MOST_CELLS, looks_like_cells, written_out
from riskfit.design.feed import open_job
from riskfit.design.formula.expansion import MOST_COLUMNS, read_formula
from riskfit.errors import RiskfitError, check_flags, quoted
from riskfit.fitting.pipeline import fit_model
from riskfit.fitting.preparation import (
    checked_missing,
    made_flexible,
    make_inputs,
    prepare,
    wanted_columns,
    with_directions,
)
from riskfit.fitting.spread import with_intervals
from riskfit.holdout.method import make_method
from riskfit.losses import Squared
from riskfit.model.matrices import (
    cluster_vectors,
    default_names,
    frame_names,
    matrix_columns,
    named_columns,
    vector,
)
from riskfit.model.model import Model
from riskfit.model.record import Inputs
from riskfit.passes.runner import MEMORY
from riskfit.solvers.solve import start
from riskfit.time.options import with_time


def fit(
    formula: str,
    data: Any,
    *,
    loss: object = "squared",
    penalty: object = None,
    weights: str | None = None,
    counts: str | None = None,
    cluster: str | Sequence[str] | None = None,
    time: str | Literal[False] | None = None,
    horizon: int = 1,
    series: str | None = None,
    vcov: str | None = None,
    flexible: bool = False,
    spread: bool | None = None,
    increasing: str | Sequence[str] | None = None,
    decreasing: str | Sequence[str] | None = None,
    missing: str = "drop",
    na: Sequence[str] | None = None,
    encoding: str = "utf-8",
    client: Any = None,
    seed: int = 0,
    memory: float = MEMORY,
    threads: int | None = None,
) -> Model:
    """Fit a linear predictor by minimising a loss, and estimate its risk on new data.

    Args:
        formula: As in R, such as `"log(price) ~ log(carat) + cut * color"`. Categories after a
            `|` are absorbed: fitted, but not listed, as in `"wage ~ union | worker + year"`.
        data: A path, glob, folder or `source(...)`; a Polars, pandas, Arrow or Dask table; a dict
            of columns; or a function that yields such tables afresh each time it is called.
        loss: `squared`, `absolute`, `quartic`, `exponential`, `threshold:1.0`, `mismatch`,
            `huber`, `quantile:0.9`, `logistic`, `poisson`, `gamma`, `tweedie:1.5`, or an object.
        penalty: `ridge`, `lasso` or `elastic_net`, tuned unless given a strength: `ridge:0.1`.
        weights: A column of weights. A row of weight zero is not counted.
        counts: A column that says how many identical rows each row stands for. Everything is as if
            they were written out, and takes as long.
        cluster: A column that names each row's group. The risk is then for new groups. A list of
            two gives two-way errors, and the risk is for new groups of the first.
        time: A column of dates or numbers that orders the rows, which need not be sorted. The risk
            is then for later rows. Left out, it is the formula's only date column if the errors
            are correlated in its order. False treats the rows as independent whatever they show.
        horizon: How many periods ahead the model is to predict.
        series: A column that names each row's series, within which lags are taken.
        vcov: `classical`, `HC0` to `HC3`, `CR1`, `CR3` or, with `time`, `HAC:12` for 12 lags. Left
            out: HC3, or CR3 with one cluster column or on runs of periods, or CR1 with two.
        flexible: Numbers become curves, categories are pooled, dates give a trend and their
            calendar, gaps are filled, and the pairs that help are added.
        spread: Also learn how the size of the error varies with the predictors, so that prediction
            intervals follow it. Left out, it is on with `flexible` or `series`.
        increasing: Columns in which the prediction never falls, whatever the others hold.
        decreasing: Columns in which it never rises.
        missing: `drop` leaves out a row with a gap. `fill` keeps it if the gap is in a predictor:
            a number gets its mean and an indicator, and a category a level of its own.
        na: The spellings of a missing value, in place of the usual ones.
        encoding: A text file's encoding.
        client: A Dask client, whose workers then read and summarise the rows.
        seed: Fixes the folds, for the losses and penalties that use them.
        memory: The bytes of rows that may be held. More are spilled to a temporary file.
        threads: Left out, as many as the machine and the usual thread limits allow.

    Returns:
        A `Model`. Print it for the risk on new data, the coefficients and any remarks.

    Example:
        >>> model = riskfit.fit("body_mass_g ~ flipper_length_mm + sex", "examples/penguins.csv")
        >>> model.terms
        ('Intercept', 'flipper_length_mm', 'sex[male]')
        >>> round(model.risk.estimate**0.5)
        357
    """
    check_flags(flexible=flexible, spread=spread)
    inputs = make_inputs(weights, cluster, na, encoding, missing, counts)
    inputs = with_directions(with_time(inputs, time, horizon, series), increasing, decreasing)
    method = make_method(
        loss, penalty, vcov, len(inputs.clusters), seed, flexible, inputs.ahead, inputs.directions
    )
    wanted = [*wanted_columns([formula], inputs), *filter(None, [counts])]
    with open_job(data, wanted, inputs.encoding, memory, threads, client) as job:
        job = written_out(job, [read_formula(formula)], counts)
        inputs = made_flexible(inputs, formula) if flexible else inputs
        model = fit_model(Model, job, formula, inputs, method, partial(with_intervals, spread))
        small = model.n + model.dropped <= MOST_CELLS and not job.table.repeated
        if weights and small and looks_like_cells(job, model.design.formula, weights, inputs.na):
            note = (
                f"These rows look like the cells of a table. If {quoted(weights)} counts the cases "
                "in each, give it as counts= (--counts): weights do not add to the number of rows."
            )
            return replace(model, notes=(note, *model.notes))
        return model


def fit_arrays(
    X: Any,
    y: Any,
    *,
    intercept: bool = True,
    loss: object = "squared",
    penalty: object = None,
    weights: Any = None,
    cluster: Any = None,
    vcov: str | None = None,
    flexible: bool = False,
    spread: bool | None = None,
    increasing: str | Sequence[str] | None = None,
    decreasing: str | Sequence[str] | None = None,
    missing: str = "drop",
    names: Sequence[str] | None = None,
    client: Any = None,
    seed: int = 0,
    memory: float = MEMORY,
    threads: int | None = None,
) -> Model:
    """`fit` for a matrix and a vector, which are read in place. `predict` then takes a matrix.

    Args:
        X: A matrix, sparse or not, or a data frame, with a column for each predictor.
        y: The response. Rows pair with those of X by position.
        intercept: Whether to add one.
        loss: As for `fit`.
        penalty: As for `fit`.
        weights: A weight for each row.
        cluster: A label for each row's group. The risk is then for new groups. For two-way
            errors, a list of two such vectors or a matrix of two columns.
        vcov: As for `fit`.
        flexible: As for `fit`.
        spread: As for `fit`.
        increasing: As for `fit`, by the columns' names.
        decreasing: Likewise.
        missing: As for `fit`.
        names: The columns' names. Left out: a frame's own, or else `x1`, `x2`, ...
        client: As for `fit`.
        seed: As for `fit`.
        memory: As for `fit`.
        threads: As for `fit`.

    Returns:
        A `Model`, whose methods take `X`, `(X, y)` or `(X, y, weights)` as their data.

    Example:
        >>> model = riskfit.fit_arrays([[0], [1], [2], [3]], [1, 2, 5, 8])
        >>> model.predict([[10]]).round(1)
        array([24.4])
    """
    check_flags(flexible=flexible, spread=spread)
    columns, formula, inputs = _array_table(X, y, intercept, weights, cluster, names)
    inputs = replace(inputs, missing=checked_missing(missing))
    inputs = with_directions(inputs, increasing, decreasing)
    method = make_method(
        loss, penalty, vcov, len(inputs.clusters), seed, flexible, None, inputs.directions
    )
    with open_job(columns, (), inputs.encoding, memory, threads, client) as job:
        inputs = made_flexible(inputs, formula) if flexible else inputs
        return fit_model(Model, job, formula, inputs, method, partial(with_intervals, spread))


def least_squares(
    X: Any, y: Any, *, weights: Any = None, intercept: bool = True, threads: int | None = None
) -> Floats:
    """The least-squares coefficients of `fit_arrays` alone, with no risk or standard errors.

    Args:
        X: A matrix or data frame, with a column for each predictor.
        y: The response. A row with NaN in X or y is left out.
        weights: A weight for each row.
        intercept: Whether to add one.
        threads: As for `fit`.

    Returns:
        The coefficients, intercept first, with NaN for an aliased column.

    Example:
        >>> riskfit.least_squares([[0], [1], [2], [3]], [1, 2, 5, 8]).round(1)
        array([0.4, 2.4])
    """
    columns, formula, inputs = _array_table(X, y, intercept, weights, None, None)
    with open_job(columns, (), inputs.encoding, threads=threads) as job:
        rows = prepare(job, formula, inputs).rows
        fit = start(rows, Squared())
    aliased = fit.objective.structure.dropped[rows.layout.places]
    return np.where(aliased, np.nan, fit.predictor.coefficients(rows.layout))


def _array_table(
    X: Any, y: Any, intercept: bool, weights: Any, cluster: Any, names: Sequence[str] | None
) -> tuple[Any, str, Inputs]:
    check_flags(intercept=intercept)
    columns = matrix_columns(X)
    if len(columns) + bool(intercept) > MOST_COLUMNS:
        raise RiskfitError(f"X has {len(columns):,} columns, and the limit is {MOST_COLUMNS:,}.")
    own = frame_names(X)
    # A set's order is arbitrary, and would put the names on the wrong columns.
    ordered = isinstance(names, Collection) and not isinstance(names, set | frozenset)
    if names is not None and not (ordered and own in (None, tuple(names))):
        raise RiskfitError("names is a list, for a matrix whose columns have none of their own.")
    taken = list(map(str, (own or default_names(len(columns))) if names is None else names))
    if len(set(taken)) != len(taken) or len(taken) != len(columns):
        raise RiskfitError(f"X needs a different name for each of its {len(columns):,} columns.")
    roles = {}
    for role, values in ({"y": y, "weights": weights} | cluster_vectors(cluster)).items():
        if values is not None or role == "y":
            roles[role] = role
            while roles[role] in taken:
                roles[role] += "_"
            columns.append(vector(role, values))
    first, second = roles.get("cluster"), roles.get("second_cluster")
    inputs = Inputs(roles.get("weights"), first, from_arrays=True, second_cluster=second)
    formula = f"{roles['y']} ~ " + ("." if intercept else "0 + .")
    return named_columns([*taken, *roles.values()], columns), formula, inputs
