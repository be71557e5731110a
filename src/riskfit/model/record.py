"""The plain records of a fit: how its data was read, and what it estimated."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any

import numpy as np

from riskfit.arrays import Floats, Mask
from riskfit.covariance.matrix import Covariance, EffectErrors
from riskfit.design.terms.design import Design
from riskfit.errors import RiskfitError
from riskfit.linalg.predictor import Predictor, TrainingChecksum, as_predictor
from riskfit.linalg.scaling import Scaling
from riskfit.linalg.whitening import Whitening
from riskfit.losses import Loss
from riskfit.passes.block import Block
from riskfit.penalties import PenaltyPath, SmoothFit
from riskfit.risk.bands import Bands, Curves
from riskfit.risk.estimate import Risk
from riskfit.risk.scoring import Calibration
from riskfit.risk.statistics import FitStatistics
from riskfit.time.clock import Clock
from riskfit.time.timeline import Backtest


@dataclass(frozen=True, slots=True)
class Inputs:
    """How the training data was read, and so how later data is.

    A model `from_arrays` also takes a matrix with the columns in the formula's `others`.
    `family` is the text of a loss that has a link, through which the response is read.
    """

    weights: str | None = None
    cluster: str | None = None
    na: tuple[str, ...] | None = None
    encoding: str = "utf-8"
    from_arrays: bool = False
    family: str | None = None
    second_cluster: str | None = None
    missing: str = "drop"
    # For a flexible fit, the formula that was given. The model's own is the one written from it.
    flexible: str | None = None
    time: str | None = None
    horizon: int = 1
    series: str | None = None
    clock: Clock | None = None
    # Whether `time=False` was given, so that no date is ever taken for the time.
    untimed: bool = False
    # The column that says how many identical rows each row stands for.
    counts: str | None = None
    # What fixed the folds, so that the same rows can be held out again.
    seed: int = 0
    # The columns in which the prediction never falls, and those in which it never rises.
    increasing: tuple[str, ...] = ()
    decreasing: tuple[str, ...] = ()

    @property
    def directions(self) -> dict[str, int]:
        return dict.fromkeys(self.increasing, 1) | dict.fromkeys(self.decreasing, -1)

    @property
    def ahead(self) -> int | None:
        """The horizon, if there is a time column."""
        return None if self.time is None else self.horizon

    @property
    def clusters(self) -> tuple[str, ...]:
        """The cluster columns: none, one, or two for two-way errors."""
        return tuple(name for name in (self.cluster, self.second_cluster) if name is not None)


@dataclass(frozen=True, slots=True, eq=False)
class MeanErrors:
    """A flexible fit's covariance, as combinations of its columns whose squares add up to x'Vx."""

    roots: Floats
    degrees_of_freedom: float
    # Those of any eliminated pools, with an axis for each root.
    effects: EffectErrors | None = None

    def of_predictions(self, scaling: Scaling, block: Block) -> Floats:
        effects = self.effects
        total = effects.of_rows(block, 0)[0] if effects else np.zeros(block.size)
        for i, root in enumerate(self.roots):
            own = as_predictor(scaling, -root).combined(block)
            total = total + np.square(own - effects.of_rows(block, i)[1] if effects else own)
        return np.sqrt(total)


@dataclass(frozen=True, slots=True)
class Segment:
    """The rows with one level of a column, or a fifth of its values, and their mean |error|."""

    column: str
    level: str
    error: float


@dataclass(frozen=True, slots=True, eq=False)
class Spread:
    """How the size of the error varies from row to row.

    Attributes:
        model: The second fit, which predicts σ, the size of a row's held-out error e.
        bands: Those of e/σ.
        loss_factor: What makes the training rows' mean expected loss equal to the risk.
        segments: For each column, the one with the least error and then that with the largest.
        limits: The least and the largest σ of the rows that the second fit learned from.
    """

    model: "FitRecord"
    bands: Bands
    loss_factor: float
    segments: tuple[Segment, ...]
    limits: tuple[float, float] | None = None


@dataclass(frozen=True, slots=True, eq=False)
class Estimate:
    """An estimator's result. The loss and the penalty have the parameters that the fit chose.

    `aliased` is in the formula's order, and `largest_distance` is the largest z'z of a training
    row, or 0 if unknown. A leverage within `tolerance` of 1 is 1. The predictor, whitening and
    checksum share one scaling, and a covariance needs a whitening. `response_kind` is `binary` or
    `count` if the training responses were all 0 or 1, or all whole, and that matters under this
    loss.
    """

    loss: Loss
    predictor: Predictor
    aliased: Mask
    risk: Risk
    bands: Bands
    checksum: TrainingChecksum
    whitening: Whitening | None = None
    largest_distance: float = 0.0
    tolerance: float = 0.0
    covariance: Covariance | None = None
    statistics: FitStatistics = field(default_factory=FitStatistics)
    clusters: int | None = None
    penalty: str | None = None
    path: PenaltyPath | None = None
    # Whether the risk is for new rows of the clusters that were fitted.
    known_clusters: bool = False
    absorbed_rank: int = 0
    calibration: Calibration | None = None
    response_kind: str | None = None
    # One for each of the design's terms that has a basis, in order.
    smooths: tuple[SmoothFit, ...] = ()
    # Whether an unseen level gets the levels' mean response. Files before version 3 give it the
    # response at their mean effect.
    averages_responses: bool = True
    # With `smooths`, each column's importance on the training rows, largest first.
    column_spreads: tuple[tuple[str, float], ...] = ()
    spread: Spread | None = None
    mean_errors: MeanErrors | None = None
    # Whether a constraint moved the coefficients, in a fit with no ridge or lasso penalty.
    bound: bool = False
    # For a fit in time. It shows training rows, so it is never saved.
    backtest: Backtest | None = None

    def interval_offsets(self, level: float) -> Curves:
        """What to add to a prediction for its interval's ends. Unscored rows leave it unbounded."""
        if self.risk.unscored:
            return Curves(np.zeros(1), np.array([[-np.inf], [np.inf]]))
        return self.bands.offsets(level)

    @property
    def constant(self) -> float:
        """The linear predictor where every column is 0, without any absorbed effect."""
        return float(self.predictor.combined(self.predictor.scaling.origin(), exact=True)[0])

    @property
    def is_least_squares(self) -> bool:
        return self.loss.power == 2 and self.penalty is None and not (self.smooths or self.bound)


class ByPosition(np.ndarray[Any, np.dtype[np.float64]]):
    """A plain array in all but one thing: indexed by a name, it says where names can be used."""

    def __getitem__(self, index: Any) -> Any:
        names = index if isinstance(index, list | tuple) else [index]
        if any(isinstance(name, str) for name in names):
            raise RiskfitError(
                "This array is indexed by position, in the order of model.terms. For names, use "
                "model.tidy() or dict(zip(model.terms, model.coef))."
            )
        return np.asarray(self)[index]

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return np.asarray(array)[()]

    def __repr__(self) -> str:
        return repr(np.asarray(self))


def _read_only(array: Floats) -> Floats:
    array.flags.writeable = False
    return array.view(ByPosition)


@dataclass(frozen=True, eq=False, repr=False)
class FitRecord:
    """Everything that a fit found, as plain data. `Model` adds the methods that users call."""

    design: Design
    inputs: Inputs
    estimate: Estimate
    dropped: int
    ranges: Mapping[str, tuple[float, float]]
    notes: tuple[str, ...]
    coef: Floats = field(init=False)

    def __post_init__(self) -> None:
        coef = self.estimate.predictor.coefficients(self.design.layout)
        object.__setattr__(self, "coef", _read_only(np.where(self.estimate.aliased, np.nan, coef)))

    @cached_property
    def _errors(self) -> tuple[Floats, Floats]:
        """Made when first read, since many records are only steps of a fit, or only predict."""
        covariance, whitening = self.estimate.covariance, self.estimate.whitening
        if covariance and whitening:
            return covariance.of_coefficients(whitening, self.design.layout)
        return np.full(size := len(self.terms), np.nan), np.broadcast_to(np.nan, (size, size))

    @property
    def se(self) -> Floats:
        """The coefficients' standard errors, with NaN where there is none."""
        return _read_only(self._errors[0])

    @property
    def vcov(self) -> Floats:
        """The coefficients' covariance matrix."""
        return _read_only(self._errors[1])

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), tuple(getattr(self, own.name) for own in fields(self) if own.init)

    @property
    def formula(self) -> str:
        """The formula, as it was written."""
        return self.design.formula.text

    @property
    def terms(self) -> tuple[str, ...]:
        """The coefficients' names, in order."""
        return self.design.names

    @property
    def n(self) -> int:
        """The number of rows used."""
        return self.estimate.checksum.count

    @property
    def rank(self) -> int:
        """The number of columns that are not aliased."""
        return len(self.terms) - int(np.count_nonzero(self.estimate.aliased))

    @property
    def risk(self) -> Risk:
        """The risk on new data, with its interval."""
        return self.estimate.risk

    @property
    def loss(self) -> Loss:
        """The loss, with any parameter that the fit chose."""
        return self.estimate.loss

    @property
    def penalty(self) -> str | None:
        """The penalty's short text, with the strength that was given or chosen."""
        return self.estimate.penalty
