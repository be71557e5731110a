"""Choose a penalty's strength by cross-validation, and choose it again without each fold."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from riskfit.arrays import Floats
from riskfit.solvers.penalised.paths import Paths, Split, Start
from riskfit.solvers.penalised.strengths import Strengths


class Tuning(NamedTuple):
    """The `path` on all rows, each strength's total held-out loss, and the `chosen` position.

    `fits` are the combination for all rows at that strength, and then one without each fold.
    """

    path: Floats
    losses: Floats
    chosen: int
    fits: list[Floats]


def tune(paths: Paths, strengths: Strengths) -> Tuning:
    """A fold's own fit has its strength chosen among the other folds, so the fold has no say in it.

    That holds out each of the others in turn. The fit without j and k serves j's choice and k's.
    """
    folds, runner = paths.products.folds, paths.products.rows.runner
    outer = [(), *((fold,) for fold in folds.held_out())]
    # For each fit that is kept, the fits and folds on which its strength is chosen.
    trials = {excluded: folds.trials(excluded) for excluded in outer if len(strengths) > 1}
    tested: dict[tuple[int, ...], set[int]] = defaultdict(set, {fit: set() for fit in outer})
    for fit, fold in (trial for own in trials.values() for trial in own):
        tested[fit].add(fold)
    splits = [Split(fit, tuple(sorted(own))) for fit, own in tested.items()]

    losses: dict[tuple[tuple[int, ...], int], Floats] = {}
    kept = {}
    for done, (split, path) in enumerate(zip(splits, paths.paths(splits, strengths), strict=True)):
        runner.progress.show("Fitting the folds", done, len(splits))
        losses |= {
            (split.excluded, k): own for k, own in zip(split.tested, path.losses, strict=True)
        }
        if split.excluded in outer:
            kept[split.excluded] = path
    zeros = np.zeros(len(strengths))
    totals = [sum((losses[trial] for trial in trials.get(fit, ())), zeros) for fit in outer]
    starts = [
        Start(fit, best, kept[fit].combinations[best], float(kept[fit].widths[best]))
        for fit, best in zip(outer, map(_best, totals), strict=True)
    ]
    fits, chosen = paths.finish(starts, strengths), starts[0].position
    kept[()].combinations[chosen] = fits[0]
    return Tuning(kept[()].combinations, totals[0], chosen, fits)


def _best(losses: Floats) -> int:
    """The strongest of those that only rounding tells apart."""
    return int((losses <= losses.min() * (1 + 1e-12)).argmax())
