"""Fits along a path of strengths, and their shortcut under squared loss."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import sqrt
from typing import NamedTuple

import numpy as np

from riskfit.arrays import Floats
from riskfit.linalg.predictor import Predictor
from riskfit.risk.histogram import Grid, make_grid
from riskfit.solvers.penalised.elastic_net import elastic_net_path
from riskfit.solvers.penalised.products import FoldProducts, Standardised
from riskfit.solvers.penalised.ridge import ridge_path
from riskfit.solvers.penalised.strengths import Strengths
from riskfit.solvers.solution import Refits
from riskfit.threads import ordered_map

# Paths of fewer columns than this are mostly Python, which threads would only slow.
THREADED_WIDTH = 64


class Split(NamedTuple):
    """A fit is made without the `excluded` folds, and scored on the `tested` ones."""

    excluded: tuple[int, ...]
    tested: tuple[int, ...]


class Path(NamedTuple):
    """A fit at each strength, as a combination of the kernels' columns like a `Predictor`'s.

    `losses` has each tested fold's total loss under each, and `widths` how smoothed each fit was.
    """

    combinations: Floats
    losses: Floats
    widths: Floats


class Start(NamedTuple):
    """A fit from a path, to be made exact at the strengths in that `position`."""

    excluded: tuple[int, ...]
    position: int
    combination: Floats
    width: float


@dataclass(frozen=True, eq=False)
class Paths(ABC):
    """One loss on one set of rows."""

    products: FoldProducts

    @abstractmethod
    def slopes(self, strengths: Strengths) -> tuple[Floats, float]:
        """At the fit with these strengths, the mean loss's slope along each standardised column,
        and half its curvature.
        """

    @abstractmethod
    def paths(self, splits: Sequence[Split], strengths: Strengths) -> Iterator[Path]:
        """Each split's fits, near enough to the minimum to choose between."""

    @abstractmethod
    def finish(self, starts: Sequence[Start], strengths: Strengths) -> list[Floats]:
        """The exact minimum near each start."""

    @abstractmethod
    def grid(self, combination: Floats) -> Grid:
        """Where the predictions and residuals of this fit lie."""

    def constant(self) -> Refits | None:
        """The best constant without each fold, on a design of no columns, if that needs no pass."""
        return None

    def predictor(self, combination: Floats) -> Predictor:
        return Predictor(self.products.scaling, np.array([combination, 0 * combination]))


@dataclass(frozen=True, eq=False)
class SquaredPaths(Paths):
    """Under squared loss the folds' cross-products give every fit, and its losses, exactly."""

    def slopes(self, strengths: Strengths) -> tuple[Floats, float]:
        problem = self.products.form.standardised(self.products.without())
        fitted = problem.times(self._coefficients(problem, strengths)[0])
        return 2 * (fitted - problem.target) * self.products.scaling.response_unit, 1.0

    def paths(self, splits: Sequence[Split], strengths: Strengths) -> Iterator[Path]:
        wide = self.products.scaling.width >= THREADED_WIDTH
        threads = self.products.rows.runner.threads if wide else 1
        return ordered_map(partial(self._path, strengths), splits, threads)

    def finish(self, starts: Sequence[Start], strengths: Strengths) -> list[Floats]:
        return [start.combination for start in starts]

    def grid(self, combination: Floats) -> Grid:
        products, folds = self.products, range(self.products.folds.count)
        moments = products.form.moments(total := products.without())
        fit = np.append(-combination[:-1], 0)
        mean = float(products.form.products(total, products.form.ones) @ fit) / moments.weight
        both = sum(products.squares(k, np.array([fit, combination])) for k in folds)
        square, residual = np.divide(both, moments.weight)
        # A fit to more columns than rows may leave them no residual, unlike the rows held out.
        residual = max(residual, (1e-4 if products.form.wide else 1e-15) * moments.squares[-1])
        grid = make_grid(mean, sqrt(max(square - mean**2, 0)), sqrt(residual))
        return grid.unscaled(products.scaling)

    def constant(self) -> Refits:
        products, ones = self.products, self.products.form.ones
        sums = np.array([products.form.products(m, ones)[[ones, -1]] for m in products.matrices])
        scaling, predictors = products.scaling, []
        bare = replace(scaling, coded=0, shift=scaling.shift[-1:], scale=scaling.scale[-1:])
        for fold in range(len(sums)):
            weight, total = np.delete(sums, fold, axis=0).sum(axis=0)
            predictors.append(Predictor(bare, np.array([[-total / weight, 1], [0, 0]])))
        return Refits(products.folds, predictors)

    def _path(self, strengths: Strengths, split: Split) -> Path:
        products = self.products
        problem = products.form.standardised(products.without(split.excluded))
        path = problem.combinations(self._coefficients(problem, strengths))
        squares = np.array([products.squares(fold, path) for fold in split.tested])
        return Path(path, squares * products.scaling.response_unit**2, np.zeros(len(path)))

    def _coefficients(self, problem: Standardised, strengths: Strengths) -> Floats:
        squares = strengths.square
        if not strengths.absolute.any() and (squares == squares[:, :1]).all():
            return ridge_path(problem, squares[:, 0])
        absolutes = strengths.absolute / self.products.scaling.response_unit
        return elastic_net_path(problem, absolutes, squares)
