"""What every population offers: samples, the best linear predictor, and any line's exact risk."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import Generator

from riskfit.arrays import Floats
from riskfit.errors import RiskfitError, checked_count, counted, printable
from riskfit.lab.populations.quadrature import Marginal

MOST_NUMBERS = 10**8


@dataclass(frozen=True, eq=False, repr=False)
class Population(ABC):
    """A distribution of rows (x, y).

    `best` holds the coefficients, in the order of `terms`, of the linear predictor whose squared
    loss is least, at `best_risk`. `root` is a matrix R with R'R = E[xx'].
    """

    name: str
    terms: tuple[str, ...]
    response: str
    intercept: bool
    best: Floats
    best_risk: float
    root: Floats

    def __post_init__(self) -> None:
        self.best.flags.writeable = self.root.flags.writeable = False

    @property
    def p(self) -> int:
        """The number of coefficients."""
        return len(self.terms)

    @property
    def moments(self) -> Floats:
        """E[xx'], where x starts with 1 for the intercept."""
        return self.root.T @ self.root

    @property
    @abstractmethod
    def noise(self) -> float:
        """The risk of E[y|x], which no predictor can beat."""

    @property
    @abstractmethod
    def marginal(self) -> Marginal:
        """The distribution of the first predictor."""

    @abstractmethod
    def mean(self, X: Floats) -> Floats:
        """E[y|x] for each row."""

    @abstractmethod
    def respond(self, random: Generator, X: Floats) -> Floats:
        """A draw of y given x for each row."""

    @abstractmethod
    def draw(self, random: Generator, n: int) -> tuple[Floats, Floats]:
        """`sample`, from a generator."""

    def sample(self, n: int, seed: int = 0) -> tuple[Floats, Floats]:
        """X and y for n independent rows. X has no intercept column."""
        random = np.random.default_rng(checked_count("The seed", seed, 0))
        return self.draw(random, self.checked_size(n, 1))

    def regret(self, coef: Any) -> float:
        """(β - β*)'·E[xx']·(β - β*). A NaN, as for an aliased column, counts as 0."""
        try:
            values = np.asarray(coef, dtype=np.float64)
        except (TypeError, ValueError):
            raise RiskfitError("The coefficients must be numbers.") from None
        if values.shape != self.best.shape or np.isinf(values).any():
            first = ", intercept first" if self.intercept else ""
            raise RiskfitError(f"Give {counted(self.p, 'finite coefficient')}{first}.")
        return float(
            np.square(self.root @ (np.where(np.isnan(values), 0, values) - self.best)).sum()
        )

    def risk(self, coef: Any) -> float:
        """The exact expected squared loss of these coefficients on a new row."""
        return self.best_risk + self.regret(coef)

    def design(self, X: Floats) -> Floats:
        """X with the intercept's column."""
        return np.column_stack([np.ones(len(X)), X]) if self.intercept else X

    def checked_size(self, n: object, least: int) -> int:
        rows = checked_count("The sample size", n, least)
        require_room(rows, self.p)
        return rows

    def __repr__(self) -> str:
        return f"Population({printable(self.name)}, p={self.p}, best_risk={self.best_risk:.6g})"


def require_room(rows: int, columns: int) -> None:
    if rows * columns > MOST_NUMBERS:
        raise RiskfitError(
            f"{counted(rows, 'row')} of {counted(columns, 'column')} are too many for the lab, "
            f"which holds them in memory. The limit is {MOST_NUMBERS:,} numbers."
        )
