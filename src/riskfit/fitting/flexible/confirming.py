"""Check by leaving rows out that the terms which a round of the search added do predict better.

The likelihood takes the noise as normal and constant. Where it is not, a pair can gain likelihood
by following the noisiest rows, and predict worse.
"""

from dataclasses import replace
from functools import partial
from operator import add

import numpy as np

from riskfit.arrays import Floats
from riskfit.holdout.one_step import OneStep
from riskfit.holdout.predictions import UnseenLevels
from riskfit.losses import Loss
from riskfit.passes.block import Block
from riskfit.passes.rows import Rows
from riskfit.risk.scoring import Predict, predictions_of
from riskfit.solvers.curvature import loss_curvature, squares_curvature
from riskfit.solvers.fits import Fit
from riskfit.solvers.solution import residual_profile


def without_each_row(fit: Fit) -> Predict:
    """By one Newton step at the fit's strengths. A loss with no curvature allows no step."""
    loss = fit.objective.problem.loss
    if loss.power == 2:
        curvature = squares_curvature(fit, fit.factor())
    elif isinstance(found := loss_curvature(fit, *residual_profile(fit, False)), str):
        return partial(predictions_of, fit.predictor)
    else:
        curvature = found[-1]
    return OneStep(fit.predictor, loss, None, curvature, UnseenLevels(loss, []), [])


def is_confirmed(joined: Rows, loss: Loss, before: Predict, after: Predict, terms: int) -> bool:
    """Whether the rows' mean gain in held-out loss is over √`terms` of its standard errors.

    A term that was picked for fitting noise gains about one standard error of its own. `joined` has
    the layout from `before`, and then the entries for `after`.
    """
    summarise = partial(_gain_sums, loss, before, after, joined.layout.terms)
    count, total, squares = joined.reduce(summarise, add, "Checking pairs")
    return not total <= np.sqrt(terms * max(squares - total**2 / max(count, 1), 0))


def _gain_sums(loss: Loss, before: Predict, after: Predict, own: int, block: Block) -> Floats:
    with np.errstate(all="ignore"):
        gains = loss.losses(before(replace(block, terms=block.terms[:own])))
        gains = gains - loss.losses(after(replace(block, terms=block.terms[own:])))
        if block.weights is not None:
            gains = (gains * block.weights)[block.weights > 0]
        gains = gains[~np.isnan(gains)]
        return np.array([len(gains), gains.sum(), np.square(gains).sum()])
