"""Seeded samples, repeated at several sizes behind a progress bar."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from itertools import product
from typing import Any, TypeVar

import numpy as np
from numpy.random import Generator

from riskfit.arrays import Floats
from riskfit.errors import RiskfitError, checked_count
from riskfit.lab.populations.base import Population, checked_size
from riskfit.passes.progress import Progress

Item = TypeVar("Item")

MOST_REPLICATES = 10**6


def tracked(items: Iterable[Item], total: int) -> Iterator[Item]:
    with closing(Progress()) as progress:
        for done, item in enumerate(items):
            progress.show("Sampling", done, total)
            yield item


def generator(seed: int, n: int, replicate: int) -> Generator:
    """One sample's own random generator, which more replicates or other sizes do not change."""
    return np.random.default_rng([seed, n, replicate])


def repeated(
    measure: Callable[[Floats, Floats], Any],
    population: Population,
    sizes: Sequence[int],
    replicates: int,
    seed: int,
) -> Floats:
    """The measurements of each sample's X and y, by size and then replicate."""
    plan = tracked(product(sizes, range(replicates)), len(sizes) * replicates)
    found = np.array([measure(*population.draw(generator(seed, n, i), n)) for n, i in plan])
    return found.reshape(len(sizes), replicates, *found.shape[1:])


def checked_sizes(population: Population, sizes: Any, usual: Sequence[int]) -> list[int]:
    """The sample sizes in rising order. Defaults are doubled until they suit the coefficients."""
    if sizes is None:
        factor = 2 ** ((4 * population.p - 1) // usual[0]).bit_length()
        sizes = [n * factor for n in usual]
    listing = sizes if isinstance(sizes, Iterable) and not isinstance(sizes, str) else [sizes]
    found = sorted({checked_size(population, n, population.p + 2) for n in listing})
    if not found:
        raise RiskfitError("Give at least one sample size.")
    return found


def checked_plan(replicates: object, seed: object) -> tuple[int, int]:
    count = checked_count("The number of replicates", replicates, 2)
    if count > MOST_REPLICATES:
        raise RiskfitError(f"The limit on replicates is {MOST_REPLICATES:,}, not {count:,}.")
    return count, checked_count("The seed", seed, 0)


def one_sample(population: Population, n: object, usual: int, seed: int) -> tuple[Floats, Floats]:
    """One sample's x and y. Without `n`, the `usual` size is doubled until both of them vary."""
    for size in [usual << k for k in range(8)] if n is None else [n]:
        X, y = population.sample(checked_size(population, size, 4), seed)
        if np.ptp(X) and np.ptp(y):
            return X[:, 0], y
    raise RiskfitError(
        "x or y is the same in every row of this sample, so there is no line to draw. "
        "Use a larger sample or another seed."
    )


def log_slope(sizes: Sequence[int], values: Floats) -> float:
    """The slope of the values against the sample size, on log-log axes."""
    if len(sizes) < 2 or not (values > 0).all():
        return float("nan")
    return float(np.polyfit(np.log(sizes), np.log(values), 1)[0])
