"""Repeat a trial, and give each interval's coverage with its Monte Carlo error."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from math import nan, sqrt
from typing import Any

import numpy as np
import polars as pl
from numpy.random import Generator

from riskfit.errors import RiskfitError
from riskfit.lab.intervals import trials
from riskfit.lab.intervals.trials import Hits
from riskfit.lab.populations.base import Population
from riskfit.lab.repeats import generator

Trial = Callable[[Population, int, Generator], Hits]

CLUSTERS, WIDEST_CLUSTERED = (10, 30, 100), 40
INDEPENDENT = "independent rows"
EQUAL, UNEQUAL = "clusters of 20 rows", "clusters of unequal size"
STUDIES: dict[str, list[tuple[str, Trial]]] = {
    "rows": [(INDEPENDENT, trials.rows), (INDEPENDENT, trials.rivals)],
    "weights": [("random weights", trials.weighted)],
    "clusters": [
        (EQUAL, partial(trials.clustered, False)),
        (UNEQUAL, partial(trials.clustered, True)),
    ],
    "predictions": [(INDEPENDENT, trials.predictions)],
    "comparisons": [
        ("one useless column", partial(trials.compared, [0], True)),
        ("ten useless columns", partial(trials.compared, [0] * 10, True)),
        ("not nested", partial(trials.compared, [0.5, 0.5], False)),
        ("an effect of 0.5 sd", partial(trials.compared, [0.5], True)),
    ],
}


@dataclass(frozen=True, slots=True)
class Case:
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


def scored(case: Case, population: Population, found: Iterable[Hits]) -> list[dict[str, Any]]:
    """Each interval's coverage and its standard error, over the samples that gave one."""
    hits, rows = list(found), []
    for target, method in hits[0]:
        values = np.array([sample[target, method] for sample in hits], np.float64)
        values = values[~np.isnan(values)]
        level = trials.PREDICTION_LEVEL if case.study == "predictions" else 0.95
        rows.append(
            {
                "study": case.study,
                "setting": case.setting,
                "population": population.name,
                "size": case.size,
                "p": population.p,
                "target": target,
                "method": method,
                "level": nan if target == "detected" else level,
                "coverage": values.mean() if len(values) else nan,
                "error": values.std(ddof=1) / sqrt(len(values)) if len(values) > 1 else nan,
                "samples": len(values),
            }
        )
    return rows


def score_table(rows: Iterable[dict[str, Any]]) -> pl.DataFrame:
    return pl.DataFrame(list(rows)).fill_nan(None)


def ours() -> pl.Expr:
    """A filter for the rows of a score table that are about riskfit's default methods."""
    return pl.col("method").str.starts_with(trials.OURS)


def with_error(row: dict[str, Any]) -> str:
    if row["error"] is None:
        return "none"
    return f"{100 * row['coverage']:.1f} ± {100 * row['error']:.1f}"
