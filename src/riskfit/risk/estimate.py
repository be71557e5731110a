"""The risk on new data, its interval, and the part of it that more rows would remove."""

from dataclasses import dataclass
from math import expm1, hypot, inf, isnan, log, nan, sqrt
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from riskfit.errors import checked_level, checked_number, counted, printable
from riskfit.losses import Loss, as_loss
from riskfit.risk import wording
from riskfit.risk.moments import LossMoments, Mean
from riskfit.risk.statistics import critical


class Regret(NamedTuple):
    """The expected regret, and the degrees of freedom of the F distribution that bounds it.

    Attributes:
        expected: ρ = tr M, where M is the coefficients' covariance times half the risk's Hessian.
        directions: The numerator's degrees of freedom, ρ²/tr M².
        degrees_of_freedom: The denominator's, 2ρ²/Σa², where a is a row's or cluster's part of ρ.
    """

    expected: float = nan
    directions: float = nan
    degrees_of_freedom: float = nan


@dataclass(frozen=True, slots=True, repr=False)
class Risk:
    """The mean loss of a predictor on new rows, in the loss's units. NaN does not apply.

    `n` rows were scored by a fit with this many `parameters`. `spread`, `skew` and `tail` shape the
    interval, with Student's t on `degrees_of_freedom`; an indicator loss has binomial `trials`.

    `serial_correlation` is the residuals' lag-1 correlation, if a test found one. `unscored` counts
    the rows that no held-out fit could predict, if they are so many that there is no estimate.
    `dropped` counts the rows that `evaluate` or `assess` left out, for the `dropped_causes`.
    Of those that `evaluate` scored, `averaged` had an unseen level and `filled` a filled gap.
    For a fit in time, `tested` says how far ahead it predicted, and from when.
    """

    loss: str
    n: int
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
    unscored: int = 0
    dropped: int = 0
    dropped_causes: str = ""
    of_last_value: Mean = Mean()
    tested: str = ""
    averaged: int = 0
    filled: int = 0
    tail: float = 0.0

    @property
    def estimate(self) -> float:
        """The estimated risk on new data."""
        return float(self.held_out)

    @property
    def training(self) -> float:
        """The mean loss on the rows that were fitted."""
        return float(self.on_training)

    @property
    def baseline(self) -> float:
        """The held-out risk of the best constant."""
        return float(self.of_constant)

    @property
    def last_value(self) -> float:
        """For a fit in time, the risk of repeating each series' last known response."""
        return float(self.of_last_value)

    @property
    def regret(self) -> float:
        """How much worse than the best linear predictor a fit to this many rows is, on average."""
        return self.excess.expected

    @property
    def best(self) -> float:
        """The estimated risk of the best linear predictor: estimate - regret."""
        return float(np.maximum(self.estimate - self.regret, 0))

    @property
    def log_estimate(self) -> float:
        """The natural log of the estimate, which is finite where that overflows."""
        return self.held_out.log

    def interval(self, level: float = 0.95) -> tuple[float, float]:
        """An interval for this fit's true risk.

        With c the spread and g the skew, it is R·exp(-c·t) to R·exp(c·(t + g·(2z² + 1)/6)). If the
        largest losses suggest a heavy tail, the upper end also allows for larger ones. Under an
        indicator loss it is Clopper and Pearson's interval for the share of misses.

        Args:
            level: The interval's level, between 0 and 1.

        Returns:
            (low, high), in the loss's units.

        Example:
            >>> import riskfit
            >>> risk = riskfit.fit("body_mass_g ~ flipper_length_mm", "examples/penguins.csv").risk
            >>> [round(end**0.5) for end in risk.interval()]
            [366, 430]
        """
        low, high = self.ends(level)
        return float(low), float(high)

    def log_interval(self, level: float = 0.95) -> tuple[float, float]:
        """The natural logs of the interval's ends, which are finite where the ends overflow.

        Args:
            level: The interval's level, between 0 and 1.

        Returns:
            (log low, log high).

        Example:
            >>> import riskfit
            >>> risk = riskfit.fit("body_mass_g ~ flipper_length_mm", "examples/penguins.csv").risk
            >>> [round(end, 2) for end in risk.log_interval()]
            [11.81, 12.13]
        """
        low, high = self.ends(level)
        return low.log, high.log

    def regret_bound(self, level: float = 0.95) -> float:
        """An upper bound on this fit's own regret: ρ·F(level; ρ²/tr M², 2ρ²/Σa²).

        Args:
            level: How sure the bound is, between 0 and 1.

        Returns:
            The bound, in the loss's units.

        Example:
            >>> import riskfit
            >>> risk = riskfit.fit("body_mass_g ~ flipper_length_mm", "examples/penguins.csv").risk
            >>> round(risk.regret), round(risk.regret_bound())
            (872, 2670)
        """
        from scipy import special

        expected, directions, degrees = self.excess
        quantile = float(special.fdtri(directions, degrees, checked_level(level)))
        return expected and expected * quantile

    def at(self, rows: float) -> float:
        """The risk to expect from a fit to m rows: best + regret·(n - p - 1)/(m - p - 1).

        Args:
            rows: m, the number of training rows, which may be infinite.

        Returns:
            The expected risk, in the loss's units.

        Example:
            >>> import riskfit
            >>> risk = riskfit.fit("body_mass_g ~ flipper_length_mm", "examples/penguins.csv").risk
            >>> round(risk.at(20) ** 0.5), round(risk.at(2000) ** 0.5)
            (416, 394)
        """
        used = self.parameters + 1
        if not (isinstance(rows, float) and rows == inf):
            checked_number("The number of rows", rows, above=used)
        share = (self.n - used) / (rows - used) if self.n > used else nan
        return float(self.best + (self.estimate - self.best) * share)

    def ends(self, level: float) -> tuple[Mean, Mean]:
        """The interval, as numbers that cannot overflow.

        Args:
            level: The interval's level, between 0 and 1.

        Returns:
            (low, high), each with a `log` and a value as a `float`.

        Example:
            >>> import riskfit
            >>> risk = riskfit.fit("body_mass_g ~ flipper_length_mm", "examples/penguins.csv").risk
            >>> tuple(map(float, risk.ends(0.95))) == risk.interval()
            True
        """
        level, value = checked_level(level), self.held_out.value
        side, t, z = (1 - level) / 2, critical(level, self.degrees_of_freedom), critical(level, inf)
        if not isnan(self.trials):
            from scipy import special

            # Korn and Graubard's discount for a variance that few clusters estimate.
            trials = self.trials * ((z / t) ** 2 if t else 1)
            misses, hits = value * trials, (1 - value) * trials
            low = special.betaincinv(misses, hits + 1, side) if misses > 0 else 0.0
            high = special.betaincinv(misses + 1, hits, 1 - side) if hits > 0 else 1.0
            return Mean(float(low)), Mean(float(high))
        down, up = -self.spread * t, self.spread * (t + self.skew * (2 * z * z + 1) / 6)
        if self.tail:
            # A loss that was not met may yet be expected -log(side) times in so many rows. That
            # margin and the other add as independent errors do.
            with np.errstate(over="ignore"):
                margin = hypot(np.expm1(up), self.tail * max(-log(side) - 1, 0))
            up = log(1 + self.tail + margin) if margin < inf else up
        return self.held_out.times_exp(down), self.held_out.times_exp(up)

    def __str__(self) -> str:
        loss, ends = as_loss(self.loss), self.ends(0.95)
        if not self.parameters and self.training == self.estimate:
            own = wording.headline(loss, self.held_out, ends, "the training rows", False)
            return (
                f"{own.label} {own.value}\nThese are the {self.n:,} training rows, so the figure "
                "is too low for new data. For that, see the fit's summary or give other rows."
            )
        dependent = not isnan(self.serial_correlation)
        new = "later rows" if self.tested else "new data"
        first = wording.headline(loss, self.held_out, ends, new, dependent)
        lines = [f"{first.label} {first.value} ({first.remark})"]
        if self.unscored and not self.tested:
            lines.append(wording.no_estimate(self.unscored))
        else:
            lines.append(wording.basis_of_estimate(loss, self.held_out, ends, self.n))
        if self.tested:
            lines.append(f"Tested by {printable(self.tested)}.")
        if self.dropped:
            lines.append(f"Dropped {counted(self.dropped, 'row')}: {self.dropped_causes}.")
        if self.averaged:
            lines.append(f"An unseen level got the mean effect in {counted(self.averaged, 'row')}.")
        if self.filled:
            lines.append(f"A gap was filled in {counted(self.filled, 'row')}.")
        return "\n".join(lines)

    __repr__ = __str__


def make_regret(expected: float, matrix_squares: float, row_squares: float, unit: float) -> Regret:
    """A `Regret` from ρ = tr M, tr M² and Σa², all for losses that were divided by `unit`."""
    if not (matrix_squares > 0 and row_squares > 0):
        return Regret(expected * unit)
    return Regret(expected * unit, expected**2 / matrix_squares, 2 * expected**2 / row_squares)


def make_risk(
    loss: Loss,
    losses: LossMoments,
    *,
    parameters: float = 0,
    training: Mean = Mean(),
    baseline: Mean = Mean(),
    regret: Regret = Regret(),  # noqa: B008
    largest_share: float = inf,
    clustered_rows: int | None = None,
) -> Risk:
    """From held-out losses ℓ with mean R, for the n rows or, given `clustered_rows`, clusters.

    With m₂ and m₃ the moments of w·(ℓ - R)/mean(w), c = sqrt(m₂/(n - 1)·k)/R and
    g = max(m₃, 0)/(m₂^1.5·√n). Held-out losses share training rows, for which k allows: it is
    (n + p)/(n - p) for rows, and 1 + 2ρ/max(R - ρ, R/10) for clusters, with ρ/R at most the
    `largest_share`.
    """
    held_out, count = losses.average, losses.count
    if clustered_rows is None:
        degrees = count - parameters
        inflation = (count + parameters) / degrees if degrees > 0 else nan
    else:
        degrees, share = count - 1, min(_regret_share(held_out, training, regret), largest_share)
        inflation = 1 + 2 * share / max(1 - share, 0.1)
    # Two rows that predict one another have the same loss, which says nothing of its spread.
    enough = count > (2 if parameters and clustered_rows is None else 1)
    spread, skew, trials = (0.0 if enough else nan), 0.0, nan
    if enough and losses.mean:
        centred = losses.centred()
        squares = max(centred.second[2], 0.0)
        spread = sqrt(squares * count / (count - 1) * inflation) / losses.weight
        skew = max(centred.third[3], 0.0) / squares**1.5 if squares > 1e-200 else 0.0
    if loss.indicator and count:
        trials = losses.weight**2 / losses.second[0]
        if clustered_rows is None:
            degrees = inf
        elif spread > 0 and losses.mean < 1:
            trials = min((1 - losses.mean) / (losses.mean * spread**2), clustered_rows)
    return Risk(
        loss.text,
        count if clustered_rows is None else clustered_rows,
        float(parameters),
        held_out,
        training,
        baseline,
        regret,
        spread,
        min(skew, 1.0),
        float(degrees),
        trials,
        tail=_tail(losses) if loss.steep and spread > 0 else 0.0,
    )


def _tail(losses: LossMoments) -> float:
    """The share of the risk that one more loss, beyond the largest, would add.

    Of the largest weighted losses ℓ₁ ≥ ℓ₂ ≥ …, Hill's index γ is the mean of log(ℓᵢ/ℓₖ₊₁) over the
    first k, and γ₀ is that of squared normal errors. The share is ℓ₁/Σℓ·(exp(x) - 1), where x is
    10·(γ - γ₀·(1 + 1/√k)), held between 0 and 2. The 10 and the 2 were set by simulation.
    """
    k = min(losses.count // 10, len(losses.largest) - 1)
    largest = losses.largest[-k - 1 :]
    if not (k and largest[-1] > 0):
        return 0.0
    quantile = NormalDist().inv_cdf
    normal = [quantile((i + 0.5) / (2 * losses.count)) ** 2 for i in range(k, -1, -1)]
    index, usual = (
        sum(map(log, top[1:])) / k - log(top[0]) if top[0] > 0 else inf for top in (largest, normal)
    )
    share = largest[-1] * (losses.unit / losses.mean) / losses.weight
    return share * expm1(min(max(10 * (index - usual * (1 + k**-0.5)), 0), 2))


def _regret_share(held_out: Mean, training: Mean, regret: Regret) -> float:
    """ρ/R. Where theory gives no ρ, it is half the gap between held-out and training risk."""
    if not held_out.value > 0:
        return 0.0
    if not isnan(regret.expected):
        return regret.expected / float(held_out)
    gap = training.log - held_out.log
    return -float(np.expm1(gap)) / 2 if gap < 0 else 0.0
