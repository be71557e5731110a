"""The result of a fit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np

from riskfit.arrays import Floats
from riskfit.covariance.hypotheses import WaldTest
from riskfit.design.feed import open_job
from riskfit.design.terms.design import Design
from riskfit.errors import RiskfitError, quoted
from riskfit.losses import Loss, as_loss
from riskfit.model import diagnosis, evaluation, prediction, tables
from riskfit.model.new_rows import as_table
from riskfit.model.record import Estimate, Inputs
from riskfit.model.testing import test_hypothesis
from riskfit.risk.estimate import Risk

if TYPE_CHECKING:
    import polars as pl

# With the powers of the error, these losses mean the same on any scale.
UNITLESS = ("quantile", "mismatch")


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Model:
    """A fitted linear predictor with its risk on new data. Print it for a summary.

    `coef`, `se` and `vcov` are in the order of `terms`, with NaN where they do not exist. Where a
    method takes `data`, a model from `fit_arrays` takes X, or (X, y), or (X, y, weights).
    """

    design: Design
    inputs: Inputs
    estimate: Estimate
    dropped: int
    ranges: Mapping[str, tuple[float, float]]
    notes: tuple[str, ...]
    coef: Floats = field(init=False)
    se: Floats = field(init=False)
    vcov: Floats = field(init=False)

    def __post_init__(self) -> None:
        estimate, layout, size = self.estimate, self.design.layout, len(self.terms)
        coef = np.where(estimate.aliased, np.nan, estimate.predictor.coefficients(layout))
        if estimate.covariance is None or estimate.basis is None:
            se, vcov = np.full(size, np.nan), np.broadcast_to(np.nan, (size, size))
        else:
            se, vcov = estimate.covariance.of_coefficients(estimate.basis, layout)
        for name, array in (("coef", coef), ("se", se), ("vcov", vcov)):
            array.flags.writeable = False
            object.__setattr__(self, name, array)

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, (
            self.design,
            self.inputs,
            self.estimate,
            self.dropped,
            self.ranges,
            self.notes,
        )

    @property
    def formula(self) -> str:
        return self.design.formula.text

    @property
    def terms(self) -> tuple[str, ...]:
        return self.design.names

    @property
    def n(self) -> int:
        """The number of rows used."""
        return self.estimate.footprint.count

    @property
    def rank(self) -> int:
        """The number of columns that are not aliased."""
        return len(self.terms) - int(np.count_nonzero(self.estimate.aliased))

    @property
    def risk(self) -> Risk:
        return self.estimate.risk

    @property
    def loss(self) -> Loss:
        """The loss, with any parameter that the fit chose."""
        return self.estimate.loss

    @property
    def penalty(self) -> str | None:
        """The penalty's short text, with the strength that was given or chosen."""
        return self.estimate.penalty

    @property
    def path(self) -> "pl.DataFrame | None":
        """For a tuned penalty, a row a strength: `strength, risk, df, coefficients`."""
        path = self.estimate.path
        if path is None:
            return None
        return tables.frame(
            {
                "strength": path.strengths,
                "risk": path.risks,
                "df": path.freedoms,
                "coefficients": path.coefficients,
            }
        )

    def tidy(self, level: float = 0.95) -> "pl.DataFrame":
        """A row a term: its estimate, standard error, t test and confidence interval."""
        return tables.frame({"term": self.terms, **tables.term_columns(self, level)})

    def glance(self) -> "pl.DataFrame":
        """One row: the counts, the risks, and for least squares R's fit statistics."""
        return tables.frame({name: np.array([v]) for name, v in tables.model_row(self).items()})

    def augment(self, data: Any, y: Any = None) -> "pl.DataFrame":
        """A row for each training row used, with its fit and influence. Other data is refused."""
        wanted = diagnosis.training_columns(self)
        with open_job(as_table(self, data, y), wanted, self.inputs.encoding) as job:
            return tables.frame(diagnosis.augment_columns(self, job))

    def predict(
        self,
        data: Any,
        unseen: str = "error",
        scale: str = "fitted",
        *,
        encoding: str | None = None,
    ) -> Floats:
        """One value for every row, in order: NaN where a predictor is missing.

        A level that the fit never saw is refused, or with `unseen="missing"` gives NaN.
        `scale="response"` undoes a log or square root of the response.
        """
        batches = prediction.predictions(self, data, unseen, scale, encoding)
        return np.concatenate([np.zeros(0), *(batch.values[0] for batch in batches)])

    def predict_interval(
        self,
        data: Any,
        level: float = 0.95,
        kind: str = "empirical",
        unseen: str = "error",
        scale: str = "fitted",
        *,
        encoding: str | None = None,
    ) -> "pl.DataFrame":
        """`prediction, lower, upper, flag` for every row. A flag is a reason for doubt, or null.

        An `empirical` interval comes from the held-out errors of similar predictions. For least
        squares, `gaussian` assumes constant normal noise, and `mean` is for the line itself.
        """
        import polars as pl

        batches = prediction.predictions(self, data, unseen, scale, encoding, (level, kind))
        return pl.concat(prediction.frames(batches, interval=True))

    def evaluate(
        self,
        data: Any,
        y: Any = None,
        *,
        loss: object = None,
        unseen: str = "error",
        scale: str = "fitted",
        weighted: bool = True,
        encoding: str | None = None,
        client: Any = None,
    ) -> Risk:
        """The risk on held-out rows, under the fit's loss or another.

        Rows with a missing value are left out. The fit's weights apply, and so do its clusters if
        the rows have that column.
        """
        scored = self.loss if loss is None else as_loss(loss)
        convert, refuse = (
            prediction.scale_conversion(self, scale),
            prediction.refuses_unseen(unseen),
        )
        if convert.inverse and loss is None and not (scored.power or scored.name in UNITLESS):
            raise RiskfitError(
                f"The loss {quoted(scored.text)} is in the fitted scale's units. "
                "With scale='response', give a loss in the response's."
            )
        wanted = [*self.design.formula.response_uses.columns, *self.design.formula.uses.columns]
        table, encoding = as_table(self, data, y), encoding or self.inputs.encoding
        with open_job(table, wanted, encoding, client=client) as job:
            return evaluation.evaluate(self, job, scored, convert, refuse, weighted)

    def test(self, term_or_hypothesis: str | Sequence[str]) -> WaldTest:
        """Test that a term's coefficients are all zero, or restrictions like `a = 2*b, c = 1`."""
        return test_hypothesis(self, term_or_hypothesis)

    def save(self, path: str | PathLike[str]) -> None:
        """Write a JSON file that `riskfit.load` reads. It holds no training rows and no code."""
        from riskfit.model.file import save

        save(self, path)

    def plot(
        self,
        data: Any = None,
        kind: str | None = None,
        *,
        predictor: str | None = None,
        ax: Any = None,
    ) -> Any:
        """A Matplotlib figure of every plot that applies. Other data is refused.

        `kind` names one function of `riskfit.plots`, which draws on `ax` and gives the axes.
        """
        from riskfit.show.figures.gallery import plot

        return plot(self, data, kind, ax, predictor)

    def report(self, data: Any, path: str | PathLike[str]) -> None:
        """Write one HTML file with the answer, figures and tables. Other data is refused."""
        from riskfit.show.report import write_report
        from riskfit.tables import input_files

        write_report(self, data, path, input_files(data))

    def _repr_html_(self) -> str:
        from riskfit.show.page import notebook_view

        return notebook_view(self)

    def __str__(self) -> str:
        from riskfit.show.summary import summary

        return summary(self)

    __repr__ = __str__
