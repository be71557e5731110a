"""What every population offers: samples, the best linear predictor, and any line's exact risk."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import Generator

from riskfit.arrays import Floats
from riskfit.errors import RiskfitError, checked_count, counted, printable
from riskfit.lab.populations.quadrature import Marginal
from riskfit.show.text import sharing_arguments

MOST_NUMBERS = 10**8

GAUSSIAN_EXAMPLE = ["from riskfit import lab", 'population = lab.population("gaussian", p=2)']
_method = sharing_arguments(
    GAUSSIAN_EXAMPLE,
    X="Rows of predictors, without an intercept column.",
    random="A NumPy generator.",
    n="The number of rows.",
    seed="Fixes the sample.",
    coef="β, in the order of `terms`. A NaN, as for an aliased column, counts as 0.",
)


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
    @_method
    def mean(self, X: Floats) -> Floats:
        """The best predictor of all, E[y|x].

        Returns:
            Its value on each row.

        Example:
            >>> import numpy as np
            >>> population.mean(np.array([[2.0]])).tolist()
            [2.0]
        """

    @abstractmethod
    @_method
    def respond(self, random: Generator, X: Floats) -> Floats:
        """Draw y given x.

        Returns:
            A response for each row.

        Example:
            >>> import numpy as np
            >>> population.respond(np.random.default_rng(0), np.zeros((4, 1))).shape
            (4,)
        """

    @abstractmethod
    @_method
    def draw(self, random: Generator, n: int) -> tuple[Floats, Floats]:
        """Draw independent rows with a given generator.

        Returns:
            X, without an intercept column, and y.

        Example:
            >>> import numpy as np
            >>> population.draw(np.random.default_rng(0), 4)[0].shape
            (4, 1)
        """

    @_method
    def sample(self, n: int, seed: int = 0) -> tuple[Floats, Floats]:
        """Draw independent rows.

        Returns:
            X, without an intercept column, and y.

        Example:
            >>> X, y = population.sample(50)
            >>> X.shape, y.shape
            ((50, 1), (50,))
        """
        random = np.random.default_rng(checked_count("The seed", seed, 0))
        return self.draw(random, checked_size(self, n, 1))

    @_method
    def regret(self, coef: Any) -> float:
        """How much worse some coefficients are than the best: (β - β*)'·E[xx']·(β - β*).

        Returns:
            Their risk less `best_risk`.

        Example:
            >>> population.regret([0.5, 1])
            0.25
        """
        try:
            values = np.asarray(coef, dtype=np.float64)
        except (TypeError, ValueError):
            raise RiskfitError("The coefficients must be numbers.") from None
        if values.shape != self.best.shape or np.isinf(values).any():
            first = ", intercept first" if self.intercept else ""
            raise RiskfitError(f"Give {counted(self.p, 'finite coefficient')}{first}.")
        errors = np.nan_to_num(values) - self.best
        return float(np.square(self.root @ errors).sum())

    @_method
    def risk(self, coef: Any) -> float:
        """The exact risk of some coefficients.

        Returns:
            Their expected squared loss on a new row.

        Example:
            >>> population.risk([0.5, 1])
            1.25
        """
        return self.best_risk + self.regret(coef)

    @_method
    def design(self, X: Floats) -> Floats:
        """Add the intercept's column, if the population has one.

        Returns:
            A column for each of `terms`.

        Example:
            >>> X, y = population.sample(50)
            >>> population.design(X).shape
            (50, 2)
        """
        return np.column_stack([np.ones(len(X)), X]) if self.intercept else X

    def __repr__(self) -> str:
        return f"Population({printable(self.name)}, p={self.p}, best_risk={self.best_risk:.6g})"


def checked_size(population: Population, n: object, least: int) -> int:
    """A sample size, unless it is too small or too large for memory."""
    rows = checked_count("The sample size", n, least)
    require_room(rows, population.p)
    return rows


def require_room(rows: int, columns: int) -> None:
    if rows * columns > MOST_NUMBERS:
        raise RiskfitError(
            f"{counted(rows, 'row')} of {counted(columns, 'column')} are too many for the lab, "
            f"which holds them in memory. The limit is {MOST_NUMBERS:,} numbers."
        )
