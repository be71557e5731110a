"""Trials of coverage: each fits one sample, and says which intervals held the truth."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from math import exp, nan, sqrt
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import polars as pl
from numpy.random import Generator

from riskfit import Model, assess, compare, fit, fit_arrays, least_squares
from riskfit.arrays import Floats
from riskfit.errors import RiskfitError
from riskfit.fitting.learners import BlackBox
from riskfit.lab.populations.base import Population
from riskfit.lab.populations.independent import Independent
from riskfit.lab.result import generator
from riskfit.lab.theory import fitted
from riskfit.losses import Family, Loss, Predictions

# By target and method: 1 for a hit, a share of hits, or NaN where no interval was given.
Hits: TypeAlias = dict[tuple[str, str], float]

OURS, NORMAL_QUANTILE, FOLDS = "riskfit", 1.96, 5
PREDICTION_LEVEL, NEW_ROWS, CLUSTER_ROWS = 0.9, 1000, 20


def rows(population: Population, n: int, random: Generator) -> Hits:
    """A trial of the default fit to independent rows."""
    X, y = population.draw(random, n)
    model = fit_arrays(X, y, intercept=population.intercept)
    regret = population.regret(model.coef)
    return {
        ("risk", OURS): _covers_risk(population, model),
        ("regret", OURS): regret <= model.risk.regret_bound(),
        ("slope", f"{OURS} HC3"): _covers_slope(population, model),
    }


def rivals(population: Population, n: int, random: Generator) -> Hits:
    """The coverage of the usual alternatives to riskfit, on the same samples as `rows`."""
    X, y = population.draw(random, n)
    model = fit_arrays(X, y, intercept=population.intercept, vcov="classical")
    Z, folds, risk = population.design(X), np.arange(n) % FOLDS, population.risk(model.coef)
    by_fold = [
        np.mean(np.square(y[out] - Z[out] @ fitted(population, X[~out], y[~out])))
        for out in (folds == fold for fold in range(FOLDS))
    ]
    by_row = np.square(model.augment(X, y)["loo_residual"].drop_nulls().to_numpy())
    return {
        ("risk", "5-fold"): _usual_interval_covers(np.array(by_fold), risk),
        ("risk", "leave-one-out"): _usual_interval_covers(by_row, risk),
        ("slope", "classical"): _covers_slope(population, model),
    }


def weighted(population: Population, n: int, random: Generator) -> Hits:
    """A trial with random weights, which are independent of the rows and so keep the risk."""
    X, y = population.draw(random, n)
    weights = random.lognormal(0, 0.5, n)
    model = fit_arrays(X, y, intercept=population.intercept, weights=weights)
    return {("risk", OURS): _covers_risk(population, model)}


def precision_weighted(population: Population, n: int, random: Generator) -> Hits:
    """A trial on the `heteroskedastic` population, with the inverse-variance weights exp(-x₁).

    The weighted risk has x₁'s mean moved to -1, and the noise variance to exp(-1/2).
    """
    X, y = population.draw(random, n)
    model = fit_arrays(X, y, weights=np.exp(-X[:, 0]))
    errors = model.coef - population.best
    errors[0] -= errors[1]
    return {("risk", OURS): _within(model.risk.interval(), exp(-0.5) + float(errors @ errors))}


def clustered(unequal: bool, population: Population, clusters: int, random: Generator) -> Hits:
    """A cluster's rows share added noise as large as the best risk, and so half of the total.

    They share the first predictor too, unless the population is a table, whose rows stay whole.
    """
    sizes = np.full(clusters, CLUSTER_ROWS)
    if unequal:
        sizes = np.ceil(sizes * random.lognormal(-(0.7**2) / 2, 0.7, clusters)).astype(int)
    labels = np.repeat(np.arange(clusters), sizes)
    X, y = population.draw(random, len(labels))
    if isinstance(population, Independent):
        X[:, 0] = X[labels, 0]
        y = population.respond(random, X)
    y = y + random.normal(0, sqrt(population.best_risk), clusters)[labels]
    whole, first_order, by_row = (
        fit_arrays(X, y, intercept=population.intercept, cluster=cluster, vcov=vcov)
        for cluster, vcov in ((labels, None), (labels, "CR1"), (None, None))
    )
    return {
        ("risk", OURS): _covers_risk(population, whole, population.best_risk),
        ("risk", "row-wise"): _covers_risk(population, by_row, population.best_risk),
        ("slope", f"{OURS} CR3"): _covers_slope(population, whole),
        ("slope", "CR1"): _covers_slope(population, first_order),
    }


def predictions(population: Population, n: int, random: Generator) -> Hits:
    """The shares of new rows inside their intervals: of all, and of the highest predictions."""
    model = fit_arrays(*population.draw(random, n), intercept=population.intercept)
    X, y = population.draw(random, NEW_ROWS)
    hits = {}
    for method, kind in ((OURS, "empirical"), ("gaussian", "gaussian")):
        ends = model.predict_interval(X, PREDICTION_LEVEL, kind)
        inside = (ends["lower"].to_numpy() <= y) & (y <= ends["upper"].to_numpy())
        highest = ends["prediction"].to_numpy().argsort(kind="stable")[-NEW_ROWS // 10 :]
        hits["new y", method] = inside.mean()
        hits["new y, top tenth", method] = inside[highest].mean()
    return hits


def compared(
    effects: Sequence[float], nested: bool, population: Population, n: int, random: Generator
) -> Hits:
    """New standard normal columns enter y with these effects, in units of the best line's error.

    If `nested`, one model has none of them and the other all. Otherwise each has one of two.
    """
    X, y = population.draw(random, n)
    slopes = np.array(effects) * sqrt(population.best_risk)
    extra = random.standard_normal((n, len(slopes)))
    y, count = y + extra @ slopes, X.shape[1]
    columns = np.column_stack([X, extra])
    formulas, risks = {}, {}
    for name, own in zip("ab", ([], range(len(slopes))) if nested else ([0], [1]), strict=True):
        used = [*range(count), *(count + i for i in own)]
        formulas[name] = f"y ~ {population.intercept:d} + " + " + ".join(f"x{i}" for i in used)
        coef = least_squares(columns[:, used], y, intercept=population.intercept)
        missed = slopes.copy()
        missed[list(own)] -= np.nan_to_num(coef[population.p :])
        risks[name] = population.risk(coef[: population.p]) + missed @ missed
    table = compare(formulas, _table(columns, y))
    (better, *_), (worse, *_, low, high) = table.rows()
    hits: Hits = {("difference", OURS): _within((low, high), risks[worse] - risks[better])}
    if nested and any(effects):
        hits["detected", OURS] = better == "b" and low > 0
    return hits


class _Neighbours(BlackBox):
    """The mean response of the ten nearest rows."""

    formula, raw = "y ~ .", False

    def _trainer(self, loss: Loss, weighted: bool) -> Callable[[Any, Floats, Any, Any], Any]:
        return _nearest_mean


def _nearest_mean(X: Floats, y: Floats, _weights: object, new: Floats) -> Floats:
    from scipy.spatial import KDTree

    return np.asarray(y[KDTree(X).query(new, 10)[1]].mean(axis=1))


def black_box(population: Population, n: int, random: Generator) -> Hits:
    """Nearest neighbours beside the line. The truth is their mean losses on many new rows."""
    (X, y), (new, later) = population.draw(random, n), population.draw(random, 40 * n)
    risk = float(np.square(later - _nearest_mean(X, y, None, new)).mean())
    gap = risk - float(np.square(later - population.design(new) @ least_squares(X, y)).mean())
    table = _table(X, y)
    worse, *_, low, high = compare({"box": _Neighbours(), "line": "y ~ ."}, table).row(1)
    return {
        ("risk", OURS): _within(compare([_Neighbours()], table)._risk.interval(), risk),
        ("difference", OURS): _within((low, high), gap if worse == "box" else -gap),
    }


def serial(correlation: float, population: Population, n: int, random: Generator) -> Hits:
    """A trial on `gaussian` rows, whose predictors and noise are stationary AR(1) series."""
    series = random.standard_normal((n, population.p))
    for row in range(1, n):
        series[row] = correlation * series[row - 1] + sqrt(1 - correlation**2) * series[row]
    X = series[:, 1:]
    y = population.mean(X) + series[:, 0]
    forward = fit("y ~ . - t", _table(X, y) | {"t": np.arange(n)}, time="t")
    by_row = fit_arrays(X, y)
    return {
        ("risk", OURS): _covers_risk(population, forward),
        ("risk", "row-wise"): _covers_risk(population, by_row),
        ("slope", OURS): _covers_slope(population, forward),
        ("slope", "HC3"): _covers_slope(population, by_row),
    }


def flexible(population: Population, n: int, random: Generator) -> Hits:
    """The truth is the flexible fit's mean loss on so many new rows that their error is slight."""
    model = fit_arrays(*population.draw(random, n), flexible=True)
    truth = model.evaluate(*population.draw(random, 100 * n)).estimate
    return {("risk", OURS): _within(model.risk.interval(), truth)}


def checked(population: Population, n: int, random: Generator) -> Hits:
    """Whether a check of n new rows is quiet, and flags a level of 125 once it moves by 0.75 sd."""
    groups = {"g": np.arange(n) // 125}
    model = fit("y ~ . - g + C(g)", _table(*population.draw(random, n)) | groups)
    new = _table(*population.draw(random, n)) | groups
    same = model.check(new)
    moved = new["y"] + 0.75 * sqrt(population.best_risk) * (new["g"] == 0)
    flag = model.check(new | {"y": moved}).segments.filter(column="g", segment="0")["flag"]
    quiet = bool(same.holds and not same.segments["flag"].count())
    return {("no false alarm", OURS): quiet, ("detected", OURS): flag.count()}


def quartic(kurtosis: float, population: Population, n: int, random: Generator) -> Hits:
    """A quartic fit to normal predictors, whose noise is symmetric with this kurtosis.

    A new row's error is the noise plus a normal variable, whose moments the coefficients give.
    """
    model = fit_arrays(*population.draw(random, n), loss="quartic")
    errors, noise = model.coef - population.best, population.best_risk
    second = float(errors @ errors)
    truth = kurtosis * noise**2 + 6 * noise * second + 3 * second**2 - 2 * errors[0] ** 4
    return {("risk", OURS): _within(model.risk.interval(), truth)}


def assessed(population: Population, n: int, random: Generator) -> Hits:
    """The best line's predictions for new rows, scored as `evaluate` scores a model's."""
    X, y = population.draw(random, n)
    risk = assess(y, population.design(X) @ population.best)
    return {("risk", OURS): _within(risk.interval(), population.best_risk)}


def _table(X: Floats, y: Floats) -> dict[str, Any]:
    return {"y": y} | {f"x{i}": column for i, column in enumerate(X.T)}


def _within(ends: tuple[float, float], truth: float) -> float:
    return float(ends[0] <= truth <= ends[1])


def _covers_risk(population: Population, model: Model, added_noise: float = 0) -> float:
    return _within(model.risk.interval(), population.risk(model.coef) + added_noise)


def _covers_slope(population: Population, model: Model) -> float:
    first = int(population.intercept)
    *_, low, high = model.tidy().row(first)
    return nan if low is None else _within((low, high), population.best[first])


def _usual_interval_covers(losses: Floats, risk: float) -> float:
    margin = NORMAL_QUANTILE * losses.std(ddof=1) / sqrt(len(losses))
    return float(abs(losses.mean() - risk) <= margin)


# Gauss and Hermite's rule for two independent standard normals.
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(20)
_POINTS = np.array(np.meshgrid(_NODES, _NODES)).reshape(2, -1).T
_SHARES = np.outer(_WEIGHTS, _WEIGHTS).ravel() / _WEIGHTS.sum() ** 2
# The negative binomial's size: the variance of a count is μ + μ²/SIZE.
SIZE, MOST_COUNT = 2, 80


def _truth(X: Floats) -> Floats:
    """On the link's scale. The fitted formula has neither the bend nor the product."""
    bend = 1.5 * np.tanh(X[:, 0] * 0.6) + 0.4 * np.cos(X[:, 1])
    return np.asarray(bend + 0.3 * np.sin(X.prod(axis=1)))


def linked(loss: Family, _population: Population, n: int, random: Generator) -> Hits:
    """Whether the interval holds the true risk, which is summed over every possible response."""
    from scipy import stats

    X = random.normal(size=(n, 2))
    drawn, possible = (
        stats.bernoulli(mean) if loss.takes_words else stats.nbinom(SIZE, SIZE / (SIZE + mean))
        for mean in (loss.mean(_truth(X)), loss.mean(_truth(_POINTS))[:, None])
    )
    model = fit_arrays(X, drawn.rvs(random_state=random), loss=loss)
    responses = np.arange(2.0 if loss.takes_words else MOST_COUNT)
    targets, linear = loss.targets(responses), model.predict(_POINTS, scale="link")
    losses = loss.losses(Predictions(responses, targets - linear[:, None], targets))
    truth = _SHARES @ (losses * possible.pmf(responses)).sum(axis=1)
    return {("risk", OURS): _within(model.risk.interval(), truth)}


Trial = Callable[[Population, int, Generator], Hits]

CLUSTERS, WIDEST_CLUSTERED = (10, 30, 100), 40
INDEPENDENT = "independent rows"
EQUAL, UNEQUAL = "clusters of 20 rows", "clusters of unequal size"
STUDIES: dict[str, list[tuple[str, Trial]]] = {
    "rows": [(INDEPENDENT, rows), (INDEPENDENT, rivals)],
    "weights": [("random weights", weighted)],
    "clusters": [(EQUAL, partial(clustered, False)), (UNEQUAL, partial(clustered, True))],
    "predictions": [(INDEPENDENT, predictions)],
    "comparisons": [
        ("one useless column", partial(compared, [0], True)),
        ("ten useless columns", partial(compared, [0] * 10, True)),
        ("not nested", partial(compared, [0.5, 0.5], False)),
        ("an effect of 0.5 sd", partial(compared, [0.5], True)),
    ],
}


class Case(NamedTuple):
    """A trial at one `size`: a number of rows, or in the study of clusters a number of those."""

    study: str
    setting: str
    size: int
    trial: Trial


def cases(study: str, sizes: Sequence[int], p: int) -> list[Case]:
    """The trials that a study runs. Samples too small for the fit are refused."""
    settings = STUDIES[study]
    least = {"rows": (p + 2) * 5 // 4 + 1, "comparisons": p + 12}.get(study, p + 2)
    if study == "clusters" and p > WIDEST_CLUSTERED:
        raise RiskfitError(f"The study 'clusters' takes at most {WIDEST_CLUSTERED} coefficients.")
    if study != "clusters" and min(sizes) < least:
        raise RiskfitError(f"The study '{study}' needs sample sizes of at least {least:,} here.")
    if study == "clusters":
        return [Case(study, name, size, trial) for name, trial in settings for size in CLUSTERS]
    return [Case(study, name, size, trial) for size in sizes for name, trial in settings]


def outcomes(case: Case, population: Population, replicates: int, seed: int) -> Iterator[Hits]:
    for replicate in range(replicates):
        yield case.trial(population, case.size, generator(seed, case.size, replicate))


def scored(case: Case, population: Population, found: Iterable[Hits]) -> list[tuple[Any, ...]]:
    """Each interval's coverage and its standard error, over the samples that gave one."""
    hits, rows = list(found), []
    level = PREDICTION_LEVEL if case.study == "predictions" else 0.95
    for target, method in hits[0]:
        values = np.array([sample[target, method] for sample in hits], np.float64)
        values = values[~np.isnan(values)]
        error = values.std(ddof=1) / sqrt(len(values)) if len(values) > 1 else nan
        coverage = values.mean() if len(values) else nan
        where = case.study, case.setting, population.name, case.size, population.p, target, method
        rows.append((*where, nan if target == "detected" else level, coverage, error, len(values)))
    return rows


def score_table(rows: Iterable[tuple[Any, ...]]) -> pl.DataFrame:
    where = ["study", "setting", "population", "size", "p", "target", "method"]
    columns = [*where, "level", "coverage", "error", "samples"]
    return pl.DataFrame(list(rows), columns, orient="row").fill_nan(None)


def with_error(row: dict[str, Any]) -> str:
    if row["error"] is None:
        return "none"
    return f"{100 * row['coverage']:.1f} ± {100 * row['error']:.1f}"
