"""Repeat an experiment on seeded samples, and give back its table, its sentence and its figure."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property, partial
from importlib import import_module
from itertools import product
from os import PathLike
from textwrap import fill
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import polars as pl
from numpy.random import Generator

from riskfit.arrays import Floats
from riskfit.errors import RiskfitError, checked_count, printable, significant
from riskfit.lab.populations.base import Population, checked_size
from riskfit.passes.runner import Progress
from riskfit.show.text import WIDTH, aligned, sharing_arguments

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Item = TypeVar("Item")

MOST_REPLICATES = 10**6

experiment = sharing_arguments(
    ["from riskfit import lab"],
    "A `Result`, with the table, the conclusion and the figure.",
    population="A population's name, or a `Population`.",
    p="With a name, the number of coefficients, counting the intercept. An experiment that draws "
    "y against x needs 2.",
    n="The rows in a sample.",
    sizes="The rows in a sample: one number, or several.",
    degree="The highest degree, at most 20.",
    replicates="How many samples are drawn of each size.",
    radius="The ball's radius, about the best coefficients.",
    studies="Which of the studies to run.",
    seed="Fixes the samples.",
    workers="How many processes share the work.",
)


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """An experiment's table, conclusion and figure. Print it, or unpack it as `table, figure`.

    Attributes:
        title: What was measured, and on which population.
        table: The measurements, as a Polars frame.
        conclusion: What they show, in a sentence or two.
        facts: The numbers in the conclusion, by name.
        charts: How many axes the figure has, each `chart` inches wide and high.
        draw: Draws on those axes.
        body: The table as text, where its plain columns would not do.
    """

    title: str
    table: pl.DataFrame
    conclusion: str
    facts: Mapping[str, float]
    charts: int
    draw: "Callable[[Sequence[Axes]], None]"
    body: str = ""
    chart: tuple[float, float] = (4.4, 4.5)

    @cached_property
    def figure(self) -> "Figure":
        """A Matplotlib figure, which pyplot and notebooks show."""
        return self._drawn(shown=True)

    def save(self, path: str | PathLike[str], *, dpi: int = 150) -> None:
        """Write the figure to a file.

        Args:
            path: Its name, which ends in .png, .svg or .pdf.
            dpi: Dots to the inch.

        Example:
            >>> from riskfit import lab
            >>> lab.squares().save("squares.svg")
        """
        from riskfit.show.style import save_figure

        save_figure(vars(self).get("figure") or self._drawn(shown=False), path, dpi=dpi)

    def __iter__(self) -> Iterator[Any]:
        yield self.table
        yield self.figure

    def __str__(self) -> str:
        rows = [self.table.columns, *(list(map(_cell, row)) for row in self.table.iter_rows())]
        title, conclusion = (
            fill(printable(text), WIDTH, break_on_hyphens=False)
            for text in (self.title, self.conclusion)
        )
        return f"{title}\n\n{self.body or aligned(rows)}\n\n{conclusion}"

    __repr__ = __str__

    def _drawn(self, shown: bool) -> "Figure":
        from riskfit.show.style import new_figure

        figure, axes = new_figure(1, self.charts, chart=self.chart, shown=shown)
        self.draw(axes)
        return figure


def _cell(value: object) -> str:
    if isinstance(value, float):
        return significant(value, 4)
    return "" if value is None else printable(str(value))


def drawing(name: str, *arguments: Any) -> "Callable[[Sequence[Axes]], None]":
    """A call of that function of `lab.figures`, which loads Matplotlib only once it is made."""
    return partial(_draw, name, arguments)


def _draw(name: str, arguments: Sequence[Any], axes: "Sequence[Axes]") -> None:
    getattr(import_module("riskfit.lab.figures"), name)(axes, *arguments)


def tracked(items: Iterable[Item], total: int) -> Iterator[Item]:
    with closing(Progress()) as progress:
        for done, item in enumerate(items):
            progress.show("Sampling", done, total)
            yield item


def generator(seed: int, n: int, replicate: int) -> Generator:
    """One sample's own random generator, which more replicates or other sizes do not change."""
    return np.random.default_rng([seed, n, replicate])


def repeated(
    population: Population,
    sizes: Sequence[int],
    replicates: int,
    seed: int,
    measure: Callable[[Floats, Floats], Any],
) -> Floats:
    """The measurements of each sample's X and y, by size and then replicate."""
    # A traceback would keep a `tracked` open, and its bar running, for the rest of a session.
    with closing(Progress()) as progress:
        plan = progress.over("Sampling", list(product(sizes, range(replicates))))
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


def log_slope(sizes: Sequence[int], values: Floats) -> float:
    """The slope of the values against the sample size, on log-log axes."""
    if len(sizes) < 2 or not (values > 0).all():
        return float("nan")
    return float(np.polyfit(np.log(sizes), np.log(values), 1)[0])
