"""The fields of a model file. These types are the format, and no class of the engine is in it.

To save something more, add a field with a default here, named as in the engine's class. Earlier
files then load with that default; if they need another value, set it in `migration`.
"""

from math import nan
from typing import Annotated, Literal

import msgspec

from riskfit.arrays import Floats, Integers

FORMAT, VERSION = "riskfit model", 3

MOST_ROWS = 1 << 53
Count = Annotated[int, msgspec.Meta(ge=0, lt=MOST_ROWS)]
Positive = Annotated[float, msgspec.Meta(gt=0)]
Penalty = Annotated[str, msgspec.Meta(pattern=r"\A[a-z_]+(:[0-9]+(\.[0-9]+)?(e[-+]?[0-9]+)?)*\Z")]


class Section(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A JSON object in the file."""


class Mean(Section, frozen=True):
    value: float
    exponent: float


class Regret(Section, frozen=True):
    expected: float
    directions: float
    degrees_of_freedom: float


class Risk(Section, frozen=True):
    loss: str
    n: Count
    parameters: float
    held_out: Mean
    on_training: Mean
    of_constant: Mean
    excess: Regret
    spread: float
    skew: float
    degrees_of_freedom: float
    trials: float
    serial_correlation: float = nan
    unscored: Count = 0
    dropped: Count = 0
    dropped_causes: str = ""
    of_last_value: Mean = Mean(nan, 0.0)
    tested: str = ""
    averaged: int = 0
    filled: int = 0
    tail: float = 0.0


class Statistics(Section, frozen=True):
    r_squared: float
    adj_r_squared: float
    sigma: float
    log_likelihood: float
    aic: float
    bic: float


class Clock(Section, frozen=True):
    unit: Literal["value", "month", "rank"]
    origin: float
    step: Positive
    dated: bool
    local: bool
    zones: tuple[str | int, ...] = ()
    digits: Literal["", "week", "half", "third", "quarter"] = ""
    grid: float = 0.0
    longest: float | None = None


class Inputs(Section, frozen=True):
    weights: str | None
    cluster: str | None
    na: tuple[str, ...] | None
    encoding: str
    from_arrays: bool
    family: str | None = None
    second_cluster: str | None = None
    missing: Literal["drop", "fill"] = "drop"
    flexible: str | None = None
    time: str | None = None
    horizon: Annotated[int, msgspec.Meta(gt=0)] = 1
    series: str | None = None
    clock: Clock | None = None
    untimed: bool = False
    counts: str | None = None
    seed: int = 0
    increasing: tuple[str, ...] = ()
    decreasing: tuple[str, ...] = ()


class Levels(Section, frozen=True):
    labels: tuple[str, ...]
    counts: tuple[Count, ...]


class Scaling(Section, frozen=True):
    coded: int
    shift: Floats
    scale: Floats
    weight_scale: float
    exact: bool
    expand: bool


class Bands(Section, frozen=True):
    cuts: Floats
    unit: Annotated[float, msgspec.Meta(gt=0, lt=1e300)]
    cells: Integers
    counts: Integers
    centres: Floats | None = None
    scatter: bool = False


class TrainingChecksum(Section, frozen=True):
    count: Annotated[int, msgspec.Meta(gt=0, le=MOST_ROWS)]
    sums: Floats
    probe: Floats | None


class EffectErrors(Section, frozen=True):
    centre: Floats
    overall: Floats
    levels: tuple[Floats, ...]
    centres: tuple[Floats, ...] = ()


class Covariance(Section, frozen=True):
    """`whitened` holds only the lower triangle."""

    kind: str
    whitened: Floats
    degrees_of_freedom: Annotated[float, msgspec.Meta(ge=1)]
    unidentified: Floats
    effects: EffectErrors | None = None


class PenaltyPath(Section, frozen=True):
    strengths: Floats
    risks: Floats
    degrees_of_freedom: Floats
    coefficients: Floats


class Calibration(Section, frozen=True):
    groups: Floats
    familiar: float
    familiar_baseline: float
    total_ratio: float = nan
    auc: float = nan


class SmoothFit(Section, frozen=True):
    label: str
    strengths: tuple[float, ...]
    degrees_of_freedom: float
    covariance: Floats | None
    spread: float = nan


class Absorbed(Section, frozen=True):
    """A category after the '|', with an entry in each array for each level.

    `keys` are the 64-bit hashes of its values. `text` has the labels end to end, and `lengths`
    their bytes in UTF-8. `effects` and `probe` end with one more entry, their mean. `verbatim` keys
    hash text as it was written, and not its label.
    """

    keys: Integers
    text: str
    lengths: Integers
    counts: Integers
    effects: Floats
    probe: Floats | None
    verbatim: bool = False


class MeanErrors(Section, frozen=True):
    roots: Floats
    degrees_of_freedom: Positive
    effects: EffectErrors | None


class Segment(Section, frozen=True):
    column: str
    level: str
    error: float


class Spread(Section, frozen=True):
    model: "ModelFile"
    bands: Bands
    loss_factor: float
    segments: tuple[Segment, ...]
    limits: tuple[Positive, Positive] | None = None


class ModelFile(Section, frozen=True):
    """Everything in the file but its `format`, `version` and `checksum`.

    `levels` and `learned` follow the formula's variables and transforms in order. `whitening` holds
    only a lower triangle, with the low-order parts as a second row if the scaling is exact.
    """

    formula: str
    terms: tuple[str, ...]
    coefficients: tuple[float | None, ...]
    loss: str
    penalty: Penalty | None
    risk: Risk
    statistics: Statistics
    notes: tuple[str, ...]
    dropped: Count
    clusters: Count | None
    inputs: Inputs
    others: tuple[str, ...]
    aliases: tuple[tuple[str, str], ...]
    levels: tuple[Levels | None, ...]
    logical: tuple[int, ...]
    learned: tuple[tuple[float, ...], ...]
    dates: tuple[str, ...]
    units: dict[str, str]
    ranges: dict[str, tuple[float, float]]
    largest_distance: float
    leverage_tolerance: float
    scaling: Scaling
    combination: Floats
    bands: Bands
    training_checksum: TrainingChecksum
    whitening: Floats | None
    covariance: Covariance | None
    path: PenaltyPath | None
    absorbed: tuple[Absorbed, ...] = ()
    absorbed_rank: Count = 0
    zones: dict[str, tuple[str | int, ...]] = {}
    pooled: tuple[str | None, ...] = ()
    known_clusters: bool = False
    outcomes: Levels | None = None
    calibration: Calibration | None = None
    response_kind: Literal["binary", "count"] | None = None
    fills: dict[str, float] = {}
    indicated: tuple[str, ...] = ()
    # For each `s` or `pool` term in order: its margins' knots, and what was tuned.
    knots: tuple[tuple[tuple[float, ...], ...], ...] = ()
    smooths: tuple[SmoothFit, ...] = ()
    bound: bool = False
    column_spreads: tuple[tuple[str, float], ...] = ()
    averages_responses: bool = True
    spread: Spread | None = None
    mean_errors: MeanErrors | None = None
