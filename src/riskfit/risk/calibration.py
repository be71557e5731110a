"""Calibration of held-out probabilities or means, and their misclassification or squared error."""

from dataclasses import dataclass
from math import nan

import numpy as np

from riskfit import _native
from riskfit.arrays import Floats
from riskfit.losses import Family, Predictions
from riskfit.losses.family import bounded
from riskfit.risk.moments import sum_present

# Predictions are binned on the link's scale, this many bins to a unit, up to this far from 0.
PER_UNIT, FURTHEST = 64, 48
BINS = 2 * PER_UNIT * FURTHEST
MOST_GROUPS, LEAST_ROWS = 20, 40


@dataclass(frozen=True, slots=True, eq=False)
class Calibration:
    """Held-out predictions beside what happened, under a loss with a link.

    Attributes:
        groups: A column for each group of similar predictions: its count, mean prediction, mean
            response, and the standard error of the difference of those means.
        familiar: The share of wrong calls under logistic loss, or else the mean squared error.
        familiar_baseline: The same for the best constant.
        total_ratio: The weighted total of the predictions over that of the responses.
    """

    groups: Floats
    familiar: float
    familiar_baseline: float
    total_ratio: float = nan


def calibration_sums(
    family: Family, held_out: Predictions, baseline: Predictions, weights: Floats | None
) -> Floats:
    """The count, Σw, Σwμ, Σwy and Σw²(y - μ)² in each bin of the linear predictor.

    A last column starts with the totals of `Family.familiar` for the model and for the baseline.
    """
    linear, sums = bounded(held_out.values), np.zeros((BINS + 1, 5))
    places = (linear + FURTHEST) * PER_UNIT
    _native.calibrate(places, family.mean(linear), held_out.response, weights, sums[:-1])
    scored = (linear == linear) * (1.0 if weights is None else weights)
    sums[-1, :2] = [sum_present(scored * family.familiar(own)) for own in (held_out, baseline)]
    return sums.T


def make_calibration(sums: Floats, cap_wrong_calls: bool = False) -> Calibration:
    """Join the bins into groups of about equal size.

    With even classes, leaving out a row tips the constant's call against that row every time. So
    `cap_wrong_calls` holds the baseline's share of them to that of the rarer class.
    """
    bins, weight = sums[:, :-1], sums[1, :-1].sum()
    if not weight:
        return Calibration(np.zeros((4, 0)), nan, nan)
    bins = bins[:, bins[0] > 0]
    rows = bins[0].sum()
    wanted = min(max(rows // LEAST_ROWS, 1), MOST_GROUPS)
    labels = (bins[0].cumsum() - bins[0] / 2) * wanted // rows
    counts, weights, *totals, squares = np.add.reduceat(bins, np.unique(labels, True)[1], axis=1)
    groups = np.array([counts, *np.divide([*totals, np.sqrt(squares)], weights)])
    familiar, baseline = (sums[:2, -1] / weight).tolist()
    if cap_wrong_calls:
        share = float(totals[1].sum() / weight)
        baseline = min(baseline, share, 1 - share)
    predicted, actual = (float(own.sum()) for own in totals)
    return Calibration(groups, familiar, baseline, predicted / actual if actual else nan)
