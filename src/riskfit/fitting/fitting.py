"""One design on its rows: solved, plainly or flexibly, and measured by the hold-out that suits."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from riskfit.design.feed import Job
from riskfit.design.formula.expansion import Formula
from riskfit.design.survey.learning import Learned, learn_designs
from riskfit.design.terms.blocks import trusting_block
from riskfit.design.terms.design import Design
from riskfit.design.terms.reading import Reading
from riskfit.fitting.flexible.additive import Additive
from riskfit.fitting.flexible.fit import measure_flexible, solve_flexible
from riskfit.fitting.flexible.search import Search
from riskfit.fitting.forward import TimedFit, measure_forward
from riskfit.fitting.measurement import Measurement
from riskfit.fitting.method import Method
from riskfit.fitting.pipeline import measure, solve_design
from riskfit.fitting.smoothing import Smoothing, Trials
from riskfit.holdout.forward import MOST_FITS
from riskfit.passes.periods import find_periods
from riskfit.passes.rows import Rows
from riskfit.solvers.solution import Solution

# A flexible fit's search is repeated for about this many rows in all, and at least ten times.
SEARCHED_ROWS, FEWEST_SEARCHES = 50_000, 10


@dataclass(frozen=True, slots=True, eq=False)
class Fitting:
    """The design of the formula at a `position` among some, on the rows that all can use.

    `learned` is None if the rows needed no survey. A flexible fit starts from an `additive` one.
    """

    job: Job
    formulas: Sequence[Formula]
    position: int
    reading: Reading
    learned: Learned | None
    additive: Additive | None
    method: Method
    trials: Trials = field(default_factory=Trials)

    def solve(
        self, design: Design, rows: Rows, smoothing: Smoothing | None = None
    ) -> tuple[Design, Rows, Solution]:
        """The solution, with the design and rows that a flexible fit chose."""
        smoothing = smoothing or self._smoothing(rows)
        if search := self._search():
            return solve_flexible(search, self.method, smoothing)
        method = replace(self.method, multipliers=smoothing.multipliers(design, self.reading))
        return design, rows, solve_design(rows, design, method)

    def measure(
        self, design: Design, rows: Rows, solution: Solution
    ) -> tuple[Solution, Measurement]:
        """Hold out later periods, rows or clusters. A flexible solution loses its curvature."""
        method, search = self.method, self._search() if rows.layout.smooths else None
        kept = replace(solution, curvature=None, least_squares=None) if search else solution
        if method.horizon is not None:
            fits = max(SEARCHED_ROWS // rows.count, FEWEST_SEARCHES) if search else MOST_FITS
            prepare = (
                self.learned.prepare(design)
                if self.learned
                else partial(trusting_block, design, self.reading)
            )
            fit = TimedFit(
                self.job, design, self.reading, prepare, rows, self._refit, min(fits, MOST_FITS)
            )
            return kept, measure_forward(fit, kept, method, method.horizon)
        if search:
            return kept, measure_flexible(search, rows, solution, method)
        return kept, measure(rows, solution, method)

    def _search(self) -> Search | None:
        if self.additive is None or self.learned is None:
            return None
        design = self.learned.designs[self.position]
        return Search(self.job, self.additive, self.learned, design, self.method.loss)

    def _smoothing(self, rows: Rows) -> Smoothing:
        horizon, flexible = self.method.horizon, self.additive is not None
        if horizon is None or not (rows.layout.smooths or rows.layout.pooled):
            return Smoothing()
        periods = rows.once(find_periods)
        return self.trials.best(self.job, self.reading, periods, horizon, self._refit, flexible)

    def _refit(self, job: Job, smoothing: Smoothing | None = None) -> tuple[Design, Solution]:
        """On another job's rows, from which levels, transforms and choices are learned anew."""
        learned = learn_designs(job, self.formulas, self.reading)
        start, own = learned.designs[self.position], replace(self, job=job, learned=learned)
        design, _, solution = own.solve(start, learned.rows(job, start), smoothing)
        return design, solution
