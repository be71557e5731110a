"""The result of a fit."""

from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np

from riskfit.arrays import Floats
from riskfit.covariance.hypotheses import WaldTest
from riskfit.design.feed import open_job
from riskfit.errors import RiskfitError, quoted
from riskfit.losses import as_loss
from riskfit.model import diagnosis, evaluation, prediction, tables
from riskfit.model.importance import importance
from riskfit.model.new_rows import as_table
from riskfit.model.record import FitRecord
from riskfit.model.storage import file
from riskfit.model.testing import test_hypothesis
from riskfit.risk.estimate import Risk

if TYPE_CHECKING:
    import polars as pl


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Model(FitRecord):
    """A fitted linear predictor with its risk on new data. Print it for a summary.

    `coef`, `se` and `vcov` are in the order of `terms`, with NaN where they do not exist. Where a
    method takes `data`, a model from `fit_arrays` takes X, or (X, y), or (X, y, weights).
    """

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
                "df": path.degrees_of_freedom,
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
        if convert.inverse and loss is None and not scored.unitless:
            raise RiskfitError(
                f"The loss {quoted(scored.text)} is in the fitted scale's units. "
                "With scale='response', give a loss in the response's."
            )
        wanted = [*self.design.formula.response_uses.columns, *self.design.formula.uses.columns]
        table, encoding = as_table(self, data, y), encoding or self.inputs.encoding
        with open_job(table, wanted, encoding, client=client) as job:
            return evaluation.evaluate(self, job, scored, convert, refuse, weighted)

    def importance(
        self, data: Any, unseen: str = "error", *, encoding: str | None = None
    ) -> "pl.DataFrame":
        """x"""
        return tables.frame(importance(self, data, prediction.refuses_unseen(unseen), encoding))

    def test(self, term_or_hypothesis: str | Sequence[str]) -> WaldTest:
        """Test that a term's coefficients are all zero, or restrictions like `a = 2*b, c = 1`."""
        return test_hypothesis(self, term_or_hypothesis)

    def save(self, path: str | PathLike[str]) -> None:
        """Write a JSON file that `riskfit.load` reads. It holds no training rows and no code."""
        file.save(self, path)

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


def load(path: str | PathLike[str]) -> Model:
    """Read a file written by `Model.save`. It is checked, and nothing in it is run as code."""
    return file.read(path, Model)
