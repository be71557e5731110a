"""Penalties on the coefficients b of standardised columns, added to the mean loss."""

from dataclasses import dataclass
from math import nan
from numbers import Real
from typing import ClassVar, Literal

from riskfit.arrays import Floats
from riskfit.errors import RiskfitError, checked_number, printable, quoted, suggestion

__all__ = ["ElasticNet", "Lasso", "Penalty", "Ridge", "as_penalty"]


@dataclass(frozen=True)
class Penalty:
    """strength·(share·Σ|b| + (1 - share)·Σb²). Left out, the strength is set by held-out risk."""

    strength: float | None = None
    name: ClassVar[str]

    def __post_init__(self) -> None:
        if self.strength is not None:
            checked_number("The penalty's strength", self.strength, above=0)

    @property
    def share(self) -> float:
        """How much of the strength is on Σ|b|."""
        raise NotImplementedError

    @property
    def text(self) -> str:
        """The short text that `as_penalty` turns back into this penalty."""
        return self.name if self.strength is None else f"{self.name}:{float(self.strength)}"


@dataclass(frozen=True)
class Ridge(Penalty):
    """strength·Σb², which shrinks every coefficient.

    Args:
        strength: Left out, it is chosen by cross-validation.

    Example:
        >>> riskfit.penalties.Ridge(0.1).text
        'ridge:0.1'
    """

    name = "ridge"
    share = 0.0


@dataclass(frozen=True)
class Lasso(Penalty):
    """strength·Σ|b|, which sets some coefficients to zero.

    Args:
        strength: Left out, it is chosen by cross-validation.

    Example:
        >>> riskfit.penalties.Lasso(0.1).text
        'lasso:0.1'
    """

    name = "lasso"
    share = 1.0


@dataclass(frozen=True)
class ElasticNet(Penalty):
    """strength·(l1_ratio·Σ|b| + (1 - l1_ratio)·Σb²).

    Args:
        strength: Left out, it is chosen by cross-validation.
        l1_ratio: The share of it that is on Σ|b|.

    Example:
        >>> riskfit.penalties.ElasticNet(0.1, 0.9).text
        'elastic_net:0.1:0.9'
    """

    l1_ratio: float = 0.5
    name = "elastic_net"

    def __post_init__(self) -> None:
        super().__post_init__()
        ratio = self.l1_ratio
        if isinstance(ratio, bool) or not isinstance(ratio, Real) or not 0 <= float(ratio) <= 1:
            shown = printable(repr(ratio)[:80])
            raise RiskfitError(f"The l1_ratio must be a number from 0 to 1, not {shown}.")

    @property
    def share(self) -> float:
        return float(self.l1_ratio)

    @property
    def text(self) -> str:
        if self.l1_ratio == 0.5:
            return super().text
        return f"{self.name}:{'' if self.strength is None else float(self.strength)}:{self.share}"


@dataclass(frozen=True, slots=True, eq=False)
class Roughness:
    """The penalty Σλ·b'Sb on one term's `size` coefficients b, from the kernels' column `start`.

    Each of the `matrices` S has its own strength λ, and one that is diagonal is a vector. They are
    all diagonal in one basis, where they have the `spectra`. A curve has an unpenalised constant,
    which it gives up to the intercept.
    """

    label: str
    start: int
    size: int
    matrices: tuple[Floats, ...]
    spectra: Floats
    kind: Literal["curve", "surface", "pool"]

    @property
    def columns(self) -> slice:
        return slice(self.start, self.start + self.size)


@dataclass(frozen=True, slots=True, eq=False)
class SmoothFit:
    """The strengths that were chosen for an `s` or `pool` term, and its degrees of freedom.

    Where the model has no covariance matrix, a curve has the `covariance` of its own coefficients,
    and a pooled category has only their variances.
    `spread` is the weighted standard deviation of the term's part of the training predictions.
    """

    label: str
    strengths: tuple[float, ...]
    degrees_of_freedom: float
    covariance: Floats | None = None
    spread: float = nan


@dataclass(frozen=True, slots=True, eq=False)
class PenaltyPath:
    """For each strength, strongest first: held-out risk, degrees of freedom and coefficients."""

    strengths: Floats
    risks: Floats
    degrees_of_freedom: Floats
    coefficients: Floats


_KINDS: dict[str, type[Penalty]] = {kind.name: kind for kind in (Ridge, Lasso, ElasticNet)}


def as_penalty(penalty: object) -> Penalty:
    """The penalty that `fit` would use.

    Args:
        penalty: A `Penalty`, or text such as `ridge`, `lasso:0.1` or `elastic_net:0.1:0.9`.

    Returns:
        A `Penalty`.

    Example:
        >>> riskfit.penalties.as_penalty("lasso:0.1")
        Lasso(strength=0.1)
    """
    if isinstance(penalty, Ridge | Lasso | ElasticNet):
        return penalty
    if not isinstance(penalty, str):
        raise RiskfitError(
            "A penalty is text such as 'ridge' or 'lasso:0.1', or an object such as "
            "riskfit.penalties.Ridge(0.1)."
        )
    name, *parts = (part.strip() for part in penalty.split(":"))
    kind = _KINDS.get(name.lower())
    if kind is None:
        raise RiskfitError(f"There is no penalty called {quoted(name)}. {suggestion(name, _KINDS)}")
    try:
        if kind is ElasticNet and len(parts) == 2:
            numbers = [float(parts[0]) if parts[0] else None, float(parts[1])]
        else:
            numbers = [float(":".join(parts))] if parts else []
    except ValueError:
        example = f"'{kind.name}:0.1'" + (" or 'elastic_net:0.1:0.9'" if kind is ElasticNet else "")
        raise RiskfitError(
            f"The penalty {quoted(penalty)} needs its strength after a colon, as in {example}."
        ) from None
    return kind(*numbers)
