"""Notice a loss that falls for ever along some direction, and so has no minimum."""

from functools import partial
from math import sqrt

import numpy as np

from riskfit.arrays import Floats
from riskfit.errors import RiskfitError
from riskfit.linalg.predictor import Predictor
from riskfit.solvers.coordinates import Axes, WhitenedBlock
from riskfit.solvers.newton import Stage
from riskfit.solvers.whitened import WhitenedRows

# Near a minimum Newton's steps vanish. With none, each still moves some prediction by about 1.
LEAST_MOVE = 0.3


class Separation(RiskfitError):
    """The fit improves without end along `direction`, whose combination has no response."""

    def __init__(self, direction: Predictor) -> None:
        super().__init__("The loss has no minimum, so there is no finite fit. Use a penalty.")
        self.direction = direction


def has_minimum(training: WhitenedRows, stage: Stage) -> bool:
    axes = training.axes
    # This bounds the move of every row, and spares most fits the pass.
    if (
        sqrt(training.largest_distance * (1 + axes.coded)) * np.hypot.reduce(stage.move)
        < LEAST_MOVE / 10
    ):
        return True
    return training.reduce(partial(_largest_move, axes, stage.move), max) <= LEAST_MOVE


def _largest_move(axes: Axes, move: Floats, whitened: WhitenedBlock) -> float:
    return float(np.abs(axes.fitted(whitened, move)).max())
