"""For rows in time, choose by forecasts how much smoother than REML's a fit should be.

REML takes the rows as independent, so errors that persist look like a shape to it. Trials fit
earlier periods by REML, and forecast a run of later ones at each of some `Shrinkage`s. The runs are
counted from the first period, so the refits of a forward hold-out all share the same trials.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import product
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from riskfit.design.feed import Job, some_rows
from riskfit.design.terms.blocks import design_reading, encode
from riskfit.design.terms.design import Design
from riskfit.design.terms.reading import Reading
from riskfit.errors import RiskfitError
from riskfit.passes.block import PERIOD, Block
from riskfit.passes.rows import Rows
from riskfit.passes.runner import merge_each
from riskfit.risk.moments import LossMoments
from riskfit.risk.scoring import block_losses, predictions_of
from riskfit.solvers.fits import smoothed
from riskfit.solvers.solution import Solution
from riskfit.tables.batch import Batch
from riskfit.time.periods import find_periods
from riskfit.time.reading import until

TREND_MULTIPLIERS, OTHER_MULTIPLIERS = (1.0, 10.0, 1e3, 1e8), (1.0, 30.0, 1e6)
# What may change, to what, and by how many standard errors it must gain. A trend is forecast where
# it has no rows, so REML says least about that.
CHANGES: tuple[tuple[str, tuple[Any, ...], float], ...] = (
    ("trend", TREND_MULTIPLIERS, 0.75),
    ("others", OTHER_MULTIPLIERS, 1.5),
    ("pairs", (True, False), 1.5),
)
# How many runs the later half of the periods has. A flexible fit's trials each make a search.
RUNS, FLEXIBLE_RUNS = 16, 6
TRYING = "Trying strengths on later periods"


class Shrinkage(NamedTuple):
    """Whether a flexible fit looks for `pairs`, and what REML's strengths are multiplied by.

    A `trend` is a term with the time column itself as a margin.
    """

    pairs: bool = True
    trend: float = 1.0
    others: float = 1.0

    def multipliers(self, design: Design, reading: Reading) -> dict[str, float]:
        """By the label of each term."""
        trends = {
            smooth.node.label
            for smooth, _ in design.formula.smooths
            if any(node.kind == "name" and node.value == reading.time for node in smooth.margins)
        }
        return {label: self.trend if label in trends else self.others for label in design.labels}


# Learns a design from a job's rows, and fits it.
Fitter: TypeAlias = Callable[[Job, Shrinkage], tuple[Design, Solution]]
# The logarithm of each one's total loss on a run's rows.
Trial: TypeAlias = Mapping[Shrinkage, float]


@dataclass(frozen=True, slots=True, eq=False)
class Trials:
    """Those of one formula, `made` as they are first needed, by a run's first and last period."""

    made: dict[tuple[int, int], Trial | None] = field(default_factory=dict)

    def best(
        self, job: Job, reading: Reading, rows: Rows, horizon: int, fit: Fitter, flexible: bool
    ) -> Shrinkage:
        """By the whole runs in the later half of the periods. With too few of them it is REML's."""
        periods = rows.once(find_periods)
        ranks = periods.doubling(FLEXIBLE_RUNS if flexible else RUNS)
        ranks = ranks[2 * ranks >= periods.count]
        firsts, lasts = periods.at(ranks[:-1]).tolist(), periods.at(ranks[1:] - 1).tolist()
        runs = list(zip(firsts, lasts, strict=True))
        for done, (first, last) in enumerate(runs):
            if (first, last) not in self.made:
                job.runner.progress.show(TRYING, done, len(runs))
                self.made[first, last] = None
                with suppress(RiskfitError):
                    found: dict[Shrinkage, float] = {}
                    for pairs in (True, False)[: 1 + flexible]:
                        fitted = fit(until(job, first - horizon), Shrinkage(pairs))
                        found |= _trial(until(job, last), reading, first, pairs, *fitted)
                    self.made[first, last] = found
        trials = [trial for run in runs if (trial := self.made[run])]
        return _clearly_best(trials) if len(trials) > 1 else Shrinkage()


@np.errstate(all="ignore")
def _clearly_best(trials: list[Trial]) -> Shrinkage:
    """From REML's, make each change in turn whose gain over the runs is beyond their noise."""
    best, logs = Shrinkage(), np.array([list(trial.values()) for trial in trials])
    unit = max(trial[best] for trial in trials)
    losses = dict(zip(trials[0], np.exp(logs - unit).T, strict=True))
    for name, values, errors in CHANGES:
        tried = [own for x in values if (own := best._replace(**{name: x})) in losses]
        gains = losses[best] - np.array([losses[own] for own in tried])
        clear = gains.mean(axis=1) - errors * gains.std(axis=1, ddof=1) / len(trials) ** 0.5
        if (clear > 1e-9 * losses[best].mean()).any():
            best = tried[int(np.nanargmax(clear))]
    return best


def _trial(
    job: Job, training: Reading, first: int, pairs: bool, design: Design, solution: Solution
) -> Trial:
    """One pass over the job's rows from the `first` period on."""
    tried = [Shrinkage(pairs, *own) for own in product(TREND_MULTIPLIERS, OTHER_MULTIPLIERS)]
    # Without a trend, or with nothing else, many of them are the same.
    labels = [term.label for term in solution.smooths]
    keys = [tuple(map(own.multipliers(design, training).__getitem__, labels)) for own in tried]
    predictors = {
        key: smoothed(solution.fit, dict(zip(labels, key, strict=True))).predictor
        for key in dict.fromkeys(keys)
    }
    reading = design_reading(design, training.request.na, True, training.weights)
    reading = reading.in_time(training.time, None)
    rows = job.rows(design.layout, reading.request, partial(_later_block, design, reading, first))
    forecasts = [partial(predictions_of, own) for own in predictors.values()]
    losses = partial(block_losses, solution.loss, solution.predictor.scaling)
    merge = merge_each(*[LossMoments.merge] * len(predictors))
    found = rows.reduce(lambda block: [losses(own, block) for own in forecasts], merge, TRYING)
    totals = {k: x.average.log + np.log(x.count) for k, x in zip(predictors, found, strict=True)}
    return {own: totals[key] for own, key in zip(tried, keys, strict=True)}


def _later_block(design: Design, reading: Reading, first: int, batch: Batch) -> Block:
    later = (batch.keys[reading.keys[PERIOD]] >= first).nonzero()[0]
    if not len(later):
        return Block(0, (), np.zeros(0))
    return encode(design, reading, True, some_rows(batch, later)).block
