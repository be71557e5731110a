"""What an experiment gives back: a table, a sentence, and a figure that is drawn on demand."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from textwrap import fill
from typing import TYPE_CHECKING, Any

import polars as pl

from riskfit.errors import printable
from riskfit.rounding import significant
from riskfit.show.text import WIDTH, aligned

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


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
