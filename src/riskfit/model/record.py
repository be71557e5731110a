"""What a fit was asked for, and what it found."""

from dataclasses import dataclass, field

from riskfit.arrays import Floats, Mask
from riskfit.covariance.matrix import Covariance
from riskfit.linalg.basis import Basis
from riskfit.linalg.checksum import TrainingChecksum
from riskfit.linalg.predictor import Predictor
from riskfit.losses import Loss
from riskfit.risk.bands import Bands
from riskfit.risk.estimate import Risk
from riskfit.risk.statistics import FitStatistics


@dataclass(frozen=True, slots=True)
class Inputs:
    """How the training data was read, and so how later data is.

    A model `from_arrays` also takes a matrix with the columns in the formula's `others`.
    """

    weights: str | None = None
    cluster: str | None = None
    na: tuple[str, ...] | None = None
    encoding: str = "utf-8"
    from_arrays: bool = False


@dataclass(frozen=True, slots=True, eq=False)
class PenaltyPath:
    """For each strength, strongest first: held-out risk, degrees of freedom and coefficients."""

    strengths: Floats
    risks: Floats
    freedoms: Floats
    coefficients: Floats


@dataclass(frozen=True, slots=True, eq=False)
class Estimate:
    """An estimator's result. The loss and the penalty have the parameters that the fit chose.

    `aliased` is in the formula's order, and `reach` is the largest z'z of a training row in the
    basis, or 0 if unknown. A leverage within `tolerance` of 1 is 1. The predictor, basis and
    footprint share one scaling, and a covariance needs a basis.
    """

    loss: Loss
    predictor: Predictor
    aliased: Mask
    risk: Risk
    bands: Bands
    footprint: TrainingChecksum
    basis: Basis | None = None
    reach: float = 0.0
    tolerance: float = 0.0
    covariance: Covariance | None = None
    statistics: FitStatistics = field(default_factory=FitStatistics)
    clusters: int | None = None
    penalty: str | None = None
    path: PenaltyPath | None = None

    @property
    def is_least_squares(self) -> bool:
        return self.loss.name == "squared" and self.penalty is None
