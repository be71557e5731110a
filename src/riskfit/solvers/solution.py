"""What every solver gives: the fit, and what hold-outs and covariances need to know about it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from riskfit.arrays import Floats, Mask
from riskfit.linalg.checksum import TrainingChecksum
from riskfit.linalg.predictor import Predictor
from riskfit.losses import Loss, Predictions
from riskfit.passes.block import Block
from riskfit.passes.folds import Folds, SingledOut
from riskfit.penalties import PenaltyPath, SmoothFit
from riskfit.risk.histogram import Grid
from riskfit.solvers.absorbed.within import Within
from riskfit.solvers.curvature import Curvature
from riskfit.solvers.squares import LeastSquares


@dataclass(frozen=True, slots=True, eq=False)
class Refits:
    """A predictor that was fitted without each fold.

    A fold's probe, if it has one, is far from zero on the rows that the other folds cannot predict.
    """

    folds: Folds
    predictors: Sequence[Predictor]
    probes: Sequence[Predictor | None] = ()


@dataclass(frozen=True, slots=True, eq=False)
class Solution:
    """The predictor that minimises the mean loss plus any penalty.

    Attributes:
        loss: With any parameter that the fit chose, as `penalty` has.
        aliased: Which columns were dropped, in the formula's order.
        ranges: The least and the greatest value of each dense column and of the response.
        parameters: The fit's degrees of freedom.
        grid: Where its predictions and residuals lie, for their histogram.
        refit: Fits again without each fold. Least squares has no need to.
        refit_few: Fits again without each of a few rows or clusters, if one Newton step can be
            mended so. A fit that has no minimum is None.
        total_loss: About Σw·loss with the scaled weights, where there is `refit_few`.
        least_squares: The least-squares fit to the same design, unless there is a penalty.
        curvature: The loss about its minimum, where that gives standard errors.
        largest_distance: The largest z'z of a row in the least-squares whitening, if the solver met
            it.
        clusters: How many there are, if the solver dealt them into folds.
        constant: The best constant without each fold, if the solver found that on its way.
        constant_by_rows: Finds the best constant without each row, if the solver has a quick way.
        notes: Remarks that only this solver can make.
        smooths: What was tuned for each `s` or `pool` term.
        smoother: The predictor with those strengths multiplied, by term. Under a loss other than
            the squared, it is one Newton step's.
        retuned: Whether only `refit` allows for the choices that the fit made from the response.
        within: What any absorbed categories leave of the rows.
    """

    loss: Loss
    predictor: Predictor
    aliased: Mask
    checksum: TrainingChecksum
    ranges: Floats
    parameters: float
    grid: Grid
    refit: Callable[[], Refits] | None = None
    refit_few: Callable[[SingledOut], Sequence[Predictor | None]] | None = None
    total_loss: float = 0.0
    least_squares: LeastSquares | None = None
    curvature: Curvature | None = None
    largest_distance: float = 0.0
    clusters: int | None = None
    constant: Refits | None = None
    constant_by_rows: Callable[[], Callable[[Block], Predictions] | None] = lambda: None
    penalty: str | None = None
    path: PenaltyPath | None = None
    notes: tuple[str, ...] = ()
    smooths: tuple[SmoothFit, ...] = ()
    smoother: Callable[[Mapping[str, float]], Predictor] | None = None
    retuned: bool = False
    within: Within | None = None
