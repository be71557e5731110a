"""Whether forecast errors change over the test period, in size or in sign."""

from collections.abc import Iterator

import numpy as np

from riskfit.arrays import Floats
from riskfit.losses import Loss
from riskfit.risk.mean import Mean
from riskfit.risk.wording import figure
from riskfit.rounding import significant

# The test period is cut into this many runs, and a third of them makes each end.
DRIFT_RUNS = 12
# A change is reported if its t statistic is this large, and the typical error changes this much.
LEAST_T, LEAST_RATIO = 4.0, 1.5


def drift_notes(loss: Loss, totals: Floats, exponent: float) -> Iterator[str]:
    """`totals` has each of the `DRIFT_RUNS` runs' weight, weighted loss and weighted error."""
    if totals.shape[1] < DRIFT_RUNS or not totals[0].all() or not totals[1].any():
        return
    losses, errors = totals[1:] / totals[0]
    ends = totals[:, : DRIFT_RUNS // 3].sum(axis=1), totals[:, -DRIFT_RUNS // 3 :].sum(axis=1)
    (early, early_error), (late, late_error) = (end[1:] / end[0] for end in ends)
    changed = max(early, late) > LEAST_RATIO ** (loss.power or 1) * min(early, late)
    if changed and _changes(np.log(losses + 1e-3 * losses.mean())):
        before, after = (figure(loss, Mean(float(mean), exponent)) for mean in (early, late))
        noun = "typical error" if loss.power else "loss"
        yield (
            f"The errors drift over the test period: the {noun} "
            f"is {before} in its first third and {after} in its last. The headline averages them, "
            "and the last is the better guide to what comes next."
        )
    elif loss.power and _changes(errors):
        typical = float(Mean(float(losses.mean()), exponent).root(loss.power))
        if abs(late_error - early_error) > typical / 2:
            yield (
                "The errors drift over the test period: actual less forecast averages "
                f"{significant(early_error)} in its first third and {significant(late_error)} in "
                "its last. A trend or a lag of the response may follow such a change."
            )


def _changes(values: Floats) -> bool:
    """Whether a straight line, or one step, explains the values far better than their mean does."""
    positions = np.arange(len(values))
    shapes = np.array([positions, *(positions >= k for k in positions[2:-1])], np.float64)
    shapes -= shapes.mean(axis=1, keepdims=True)
    centred = values - values.mean()
    explained = np.square((shapes * centred).sum(axis=1)) / np.square(shapes).sum(axis=1)
    left = np.square(centred).sum() - explained
    return bool((explained * (len(values) - 2) > LEAST_T**2 * left).any())
