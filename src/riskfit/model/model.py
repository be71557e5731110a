"""The result of a fit."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np

from riskfit.arrays import Floats
from riskfit.covariance.matrix import WaldTest
from riskfit.design.counts import written_out
from riskfit.design.feed import open_job
from riskfit.model import diagnosis, evaluation, explanation, prediction, tables
from riskfit.model.effects import effects
from riskfit.model.importance import importance
from riskfit.model.new_rows import as_table, open_rows, unseen_rule
from riskfit.model.reasons import test_hypothesis
from riskfit.model.regression_table import Tabulated
from riskfit.model.slopes import slopes
from riskfit.model.storage import file
from riskfit.passes.runner import MEMORY
from riskfit.risk.estimate import Risk

if TYPE_CHECKING:
    import polars as pl

    from riskfit.check import Check
    from riskfit.show.headroom import Headroom

# What statsmodels and scikit-learn call things, by what to use here.
_HERE = {
    "print(model)": ("summary", "summary2"),
    "model.coef, in the order of model.terms, or model.tidy()": ("params", "coef_", "intercept_"),
    "model.se or model.tidy()": ("bse",),
    "model.tidy()": ("pvalues", "tvalues", "conf_int"),
    "model.vcov": ("cov_params",),
    "model.glance()": ("rsquared", "rsquared_adj", "aic", "bic", "llf"),
    "model.n": ("nobs",),
    "model.augment(data)": ("resid", "fittedvalues", "get_influence"),
    "model.predict_interval(data)": ("get_prediction",),
    "model.test(hypothesis)": ("f_test", "t_test", "wald_test", "wald_test_terms"),
    "model.slopes(data, column)": ("get_margeff",),
    "model.evaluate(data)": ("score",),
    "the model as it is, since riskfit.fit has fitted it": ("fit",),
}


@dataclass(frozen=True, eq=False, repr=False)
class Model(Tabulated):
    """A fitted linear predictor with its risk on new data. Print it for a summary.

    It comes from `fit`, `fit_arrays` or `load`. Where a method takes `data`, a model from
    `fit_arrays` takes X, or (X, y), or (X, y, weights).

    Attributes:
        coef: The coefficients, in the order of `terms`, with NaN for an aliased column.
        dropped: How many of the table's rows were left out.
        notes: The summary's remarks.
    """

    @property
    def path(self) -> "pl.DataFrame | None":
        """For a tuned penalty, a row a strength: `strength, risk, df, coefficients`."""
        if (path := self.estimate.path) is None:
            return None
        columns = {"strength": path.strengths, "risk": path.risks, "df": path.degrees_of_freedom}
        return tables.frame(columns | {"coefficients": path.coefficients})

    def tidy(self, level: float = 0.95, *, exponentiate: bool = False) -> "pl.DataFrame":
        """The table of coefficients.

        Args:
            level: The interval's level, between 0 and 1.
            exponentiate: Give the estimate and its interval as odds ratios or rate ratios, under a
                loss with a link or for a log response. `std_error` stays on the log scale.

        Returns:
            A row for each coefficient: `term, estimate, std_error, statistic, p_value, conf_low,
            conf_high`.

        Example:
            >>> import riskfit
            >>> data = "examples/penguins.csv"
            >>> model = riskfit.fit("body_mass_g ~ flipper_length_mm", data)
            >>> round(model.tidy()["conf_low"][1], 1)
            46.8
        """
        return tables.frame({"term": self.terms, **tables.term_columns(self, level, exponentiate)})

    def glance(self) -> "pl.DataFrame":
        """The whole model in one row.

        Returns:
            `n, dropped, rank, training_risk, risk, risk_low, risk_high, baseline_risk, regret`, and
            for least squares `r_squared, adj_r_squared, sigma, log_likelihood, aic, bic`, as R
            defines them. The logistic and Poisson losses have the last three, as in R's `glm`.

        Example:
            >>> import riskfit
            >>> data = "examples/penguins.csv"
            >>> model = riskfit.fit("body_mass_g ~ flipper_length_mm", data)
            >>> model.glance().select("n", "dropped", "rank").row(0)
            (342, 2, 2)
        """
        return tables.frame({name: np.array([v]) for name, v in tables.model_row(self).items()})

    def augment(self, data: Any, y: Any = None) -> "pl.DataFrame":
        """The fit and the influence of each training row that was used.

        Args:
            data: The training data, in any order. Other data is refused.
            y: For a model from `fit_arrays`, the response that goes with X.

        Returns:
            `row`, counted from 0, `fitted` and `residual`, and for least squares `loo_residual,
            leverage, cooks_distance`. Last is `held_out`, the prediction by the fit's own hold-out,
            which is made again. A row that stands for several is listed as many times.

        Example:
            >>> import riskfit
            >>> data = "examples/penguins.csv"
            >>> model = riskfit.fit("body_mass_g ~ flipper_length_mm", data)
            >>> round(model.augment(data)["leverage"].sum(), 6)
            2.0
        """
        from riskfit.fitting.paired import held_out_residuals

        wanted = diagnosis.training_columns(self)
        sources = self.design.formula.sources(wanted)
        with (
            open_job(as_table(self, data, y), sources, self.inputs.encoding) as opened,
            open_rows(self, opened.table, wanted, periods=True) as job,
        ):
            hold_out = partial(held_out_residuals, self, opened.table)
            return tables.frame(diagnosis.augment_columns(self, job, hold_out))

    def check(
        self,
        data: Any,
        by: str | Sequence[str] | None = None,
        reference: Any = None,
        level: float = 0.95,
        *,
        encoding: str | None = None,
        client: Any = None,
    ) -> "Check":
        """Find where the model fails on some rows, and whether it still holds on them.

        The training rows are scored by their held-out predictions, which takes another fit. Other
        rows are scored as they are, and a level that the fit never saw gets the mean effect.

        Args:
            data: Any table that `fit` takes. Without the response, only drift is checked.
            by: The columns whose segments are scored. Left out, every predictor.
            reference: Earlier rows, against which each predictor's shift is measured.
            level: That of the intervals. One less this is the chance of any false alarm.
            encoding: That of both tables' text files, if it is not the fit's.
            client: A Dask client, whose workers score new rows. Training rows are held out here.

        Returns:
            A result that prints the verdict. It has `holds`, `risk`, `expected`, the tables
            `scores`, `segments` and `drift`, and `plot()` and `report(path)`.

        Example:
            >>> import riskfit
            >>> data = "examples/penguins.csv"
            >>> model = riskfit.fit("body_mass_g ~ flipper_length_mm", data)
            >>> model.check(data, by="sex").segments["flag"].to_list()
            [None, 'predicts too high', 'predicts too low']
        """
        from riskfit.check import check

        return check(self, data, by, reference, level, encoding, client)

    def predict(
        self,
        data: Any,
        unseen: str | None = None,
        scale: str = "fitted",
        *,
        encoding: str | None = None,
    ) -> Floats:
        """Predict the response of new rows.

        Args:
            data: Any table that `fit` takes, one row as a dict of values, or a list of such dicts.
                It needs only the predictors.
            unseen: `error` refuses a level that the fit never saw, `missing` leaves its row out,
                and `average` gives it the mean over the known levels. Left out it is `error`, but
                a new pooled level gets the mean, unless it is a known one but for case or spacing.
            scale: `fitted`, or `response` to undo a log or square root of the response. Under a
                loss with a link both give the probability or mean, and `link` the linear predictor.
            encoding: A text file's encoding. Left out, that of the fit.

        Returns:
            An array with one value for every row, in order: NaN where a predictor is missing.

        Example:
            >>> import riskfit
            >>> data = "examples/penguins.csv"
            >>> model = riskfit.fit("body_mass_g ~ flipper_length_mm", data)
            >>> model.predict({"flipper_length_mm": [190, None]}).round().tolist()
            [3659.0, nan]
        """
        batches = prediction.predictions(self, data, unseen, scale, encoding)
        return np.concatenate([np.zeros(0), *(batch.values[0] for batch in batches)])

    def predict_interval(
        self,
        data: Any,
        level: float = 0.95,
        kind: str = "empirical",
        unseen: str | None = None,
        scale: str = "fitted",
        *,
        encoding: str | None = None,
    ) -> "pl.DataFrame":
        """Predict new rows, each with an interval.

        Args:
            data: Any table that `fit` takes. It needs only the predictors.
            level: The interval's level, between 0 and 1.
            kind: `empirical` comes from the held-out errors of similar predictions, scaled to the
                row by any `spread`. For least squares, `gaussian` assumes constant normal noise.
                `mean` is for the line, mean or probability itself.
            unseen: As for `predict`.
            scale: `fitted`, or `response` to undo a log or square root of the response.
            encoding: A text file's encoding. Left out, that of the fit.

        Returns:
            `prediction, lower, upper, flag` for every row. A flag is a reason for doubt, or null.

        Example:
            >>> import riskfit
            >>> data = "examples/penguins.csv"
            >>> model = riskfit.fit("body_mass_g ~ flipper_length_mm", data)
            >>> model.predict_interval({"flipper_length_mm": [190, 300]})["flag"].to_list()
            [None, 'outside the training range of flipper_length_mm']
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
        unseen: str | None = None,
        scale: str = "fitted",
        weighted: bool = True,
        encoding: str | None = None,
        client: Any = None,
    ) -> Risk:
        """Measure the risk on rows that the model was not fitted to.

        The fit's weights apply, and so do its clusters and counts if the rows have those columns.

        Args:
            data: Any table that `fit` takes, with the response and the predictors.
            y: For a model from `fit_arrays`, the response that goes with X.
            loss: The loss to score by. Left out, that of the fit.
            unseen: As for `predict`.
            scale: `fitted`, or `response` to undo a log or square root of the response.
            weighted: False counts every row once, though the fit had weights.
            encoding: A text file's encoding. Left out, that of the fit.
            client: A Dask client, whose workers then read and score the rows.

        Returns:
            A `Risk` with its interval. Its `dropped` counts the rows that were left out for a
            missing value, an unseen level or a weight of zero. `averaged` counts those scored
            with the mean effect for a level, and `filled` those with a filled gap.

        Example:
            >>> import riskfit
            >>> data = "examples/penguins.csv"
            >>> model = riskfit.fit("body_mass_g ~ flipper_length_mm", data)
            >>> new = {"flipper_length_mm": [190, 210, None], "body_mass_g": [3500, 4900, 4000]}
            >>> risk = model.evaluate(new, loss="absolute")
            >>> round(risk.estimate), risk.n, risk.dropped
            (203, 2, 1)
        """
        table = as_table(self, data, y)
        return evaluation.evaluate(self, table, loss, unseen, scale, weighted, encoding, client)

    def explain(
        self,
        data: Any,
        background: Any = None,
        *,
        unseen: str | None = None,
        encoding: str | None = None,
    ) -> "pl.DataFrame":
        """Divide each row's prediction among the table's columns, by exact Shapley values.

        Args:
            data: The rows to explain, as for `predict`.
            background: At least 30 typical rows to compare them with. Left out, `data`. A large
                background is sampled.
            unseen: As for `predict`.
            encoding: A text file's encoding. Left out, that of the fit.

        Returns:
            A row for each row: `base`, the background's mean, and a part for each column that the
            model uses. They add up to `predict(data, scale="link")`, and are null where it is NaN.

        Example:
            >>> import riskfit
            >>> data = "examples/penguins.csv"
            >>> model = riskfit.fit("body_mass_g ~ flipper_length_mm", data)
            >>> parts = model.explain({"flipper_length_mm": 190}, background=data)
            >>> [round(part) for part in parts.row(0)]
            [4202, -542]
        """
        import polars as pl

        batches = explanation.explained(self, data, background, unseen, encoding)
        return pl.concat(explanation.frames(self, batches))

    def importance(
        self, data: Any, unseen: str | None = None, *, by: str = "term", encoding: str | None = None
    ) -> "pl.DataFrame":
        """How far each term of the formula, or each column of the table, moves the predictions.

        A term's contribution is as in `effects`, and a column's is its part in `explain`. Those
        that overlap can be large and cancel, so this is not what the risk would lose without one.

        Args:
            data: Any table that `fit` takes. It needs only the predictors.
            unseen: As for `predict`.
            by: `term` or `column`.
            encoding: A text file's encoding. Left out, that of the fit.

        Returns:
            `term` or `column`, and `spread`, largest first. That is the standard deviation of the
            contribution to the linear predictor, unweighted, over the rows that have one.

        Example:
            >>> import riskfit
            >>> data = "examples/penguins.csv"
            >>> model = riskfit.fit("body_mass_g ~ flipper_length_mm + species", data)
            >>> [(term, round(spread)) for term, spread in model.importance(data).rows()]
            [('flipper_length_mm', 572), ('species', 177)]
        """
        return importance(self, data, by, unseen_rule(unseen), encoding)

    def effects(self, name: str) -> "pl.DataFrame":
        """A term as a rating table: what it adds to the linear predictor at each level or value.

        A column has one curve, and a pair holds only what its columns' own curves and pools do not.
        The first absorbed category's effects include the constant, and every other's average zero
        over the training rows. A pooled category's are shrunk toward zero.

        Args:
            name: A term as the formula has it, such as `pool(street)`; its columns, such as
                `income` or `state:year`; or `Intercept`.

        Returns:
            For a category, `level, estimate, rows`, where `rows` counts the training rows. For a
            number, `value, estimate`, at a curve's knots or else at round values. For a pair, a
            column for each variable, and `estimate`.

        Example:
            >>> import riskfit
            >>> data = "examples/penguins.csv"
            >>> model = riskfit.fit("body_mass_g ~ flipper_length_mm | species", data)
            >>> [(level, round(size), n) for level, size, n in model.effects("species").rows()]
            [('Adelie', -4031, 151), ('Chinstrap', -4238, 68), ('Gentoo', -3765, 123)]
        """
        return effects(self, name)

    def test(self, term_or_hypothesis: str | Sequence[str], level: float = 0.95) -> WaldTest:
        """Test linear restrictions on the coefficients, by Wald's F test with the model's `vcov`.

        Args:
            term_or_hypothesis: A term, whose coefficients are then all zero; restrictions such as
                `(a + b)/2 = 0, c = 1`; or a list of these.
            level: That of a single restriction's interval.

        Returns:
            A result with `statistic, df, df_residual, p_value`. For a single restriction it also
            has `estimate, std_error, conf_low, conf_high`, of the left side less the right side.

        Example:
            >>> import riskfit
            >>> data = "examples/penguins.csv"
            >>> model = riskfit.fit("body_mass_g ~ flipper_length_mm + species", data)
            >>> result = model.test("species")
            >>> result.df, result.p_value < 0.001
            (2, True)
            >>> round(model.test("species[Gentoo] = species[Chinstrap]").estimate)
            473
        """
        return test_hypothesis(self, term_or_hypothesis, level)

    def slopes(
        self,
        data: Any,
        column: str,
        by: str | None = None,
        scale: str = "fitted",
        *,
        level: float = 0.95,
        unseen: str | None = None,
        encoding: str | None = None,
    ) -> "pl.DataFrame":
        """A column's average marginal effect, through every term that uses it.

        For a number that is the mean derivative of the prediction. For a category, or a true/false
        or 0/1 column, it is the mean change from the baseline to each other level. The means have
        the fit's weights if the rows have that column. Standard errors are by the delta method.

        Args:
            data: The rows to average over: any table that `fit` takes, with the predictors.
            column: A column that the formula uses.
            by: A column of `data`. Each of its values gets a mean of its own.
            scale: As for `predict`.
            level: The interval's level, between 0 and 1.
            unseen: `error` refuses a level that the fit never saw, and `missing` drops its rows.
                Left out, as for `predict`.
            encoding: A text file's encoding. Left out, that of the fit.

        Returns:
            `estimate, std_error, conf_low, conf_high`, after the `by` column and a category's
            `level`. If any figure is null, a last column, `flag`, says why.

        Example:
            >>> import riskfit
            >>> data = "examples/penguins.csv"
            >>> model = riskfit.fit("body_mass_g ~ flipper_length_mm * species", data)
            >>> found = model.slopes(data, "flipper_length_mm", by="species")
            >>> found["estimate"].round(1).to_list()
            [32.8, 34.6, 54.6]
        """
        return tables.frame(slopes(self, data, column, by, scale, level, unseen, encoding))

    def save(self, path: str | PathLike[str]) -> None:
        """Write a JSON file that `riskfit.load` reads. It holds no training rows and no code.

        Args:
            path: The file's name. An existing file is replaced only once the new one is whole.

        Example:
            >>> import riskfit
            >>> data = "examples/penguins.csv"
            >>> model = riskfit.fit("body_mass_g ~ flipper_length_mm", data)
            >>> model.save("model.json")
            >>> riskfit.load("model.json").terms
            ('Intercept', 'flipper_length_mm')
        """
        file.save(self, path)

    def to_sql(
        self,
        table: str | Sequence[str],
        dialect: str = "duckdb",
        scale: str = "fitted",
        unseen: str | None = None,
    ) -> str:
        """Write a query that computes the predictions in a database.

        Args:
            table: The name of a table or view, such as `loans` or `credit.loans`, or its parts.
            dialect: `duckdb`, `postgres`, `sqlite`, `bigquery`, `snowflake` or `spark`.
            scale: As for `predict`.
            unseen: As for `predict`.

        Returns:
            A SELECT of the table's columns and `prediction`, which is NULL where `predict` would
            refuse the row or give NaN.

        Example:
            >>> import duckdb, riskfit
            >>> data = "examples/penguins.csv"
            >>> model = riskfit.fit("body_mass_g ~ flipper_length_mm", data)
            >>> _ = duckdb.sql("CREATE TABLE birds AS SELECT 190 AS flipper_length_mm")
            >>> [round(x) for x in duckdb.sql(model.to_sql("birds")).fetchall()[0]]
            [190, 3659]
        """
        from riskfit.export.sql import to_sql

        return to_sql(self, table, dialect, scale, unseen)

    def plot(
        self,
        data: Any = None,
        kind: str | None = None,
        *,
        predictor: str | None = None,
        ax: Any = None,
    ) -> Any:
        """Draw every plot that applies in one figure, or a single plot.

        Args:
            data: The training data, in any order. Other data is refused.
            kind: The name of one function of `riskfit.plots`, to draw that plot alone.
            predictor: With `kind='effect'`, the column whose effect is drawn. With
                `kind='surface'`, a column of the surface.
            ax: With `kind`, the Matplotlib axes to draw on.

        Returns:
            A Matplotlib figure or, with `kind`, the axes.

        Example:
            >>> import riskfit
            >>> data = "examples/penguins.csv"
            >>> model = riskfit.fit("body_mass_g ~ flipper_length_mm", data)
            >>> model.plot(data, kind="residuals").get_xlabel()
            'Predicted body_mass_g'
        """
        from riskfit.fitting.paired import with_backtest
        from riskfit.show.waiting import showing

        with showing("Drawing"):
            from riskfit.show.figures.gallery import plot

            model = with_backtest(self, data) if kind in (None, "forecast", "errors") else self
            return plot(model, data, kind, ax, predictor)

    def headroom(
        self,
        data: Any,
        *,
        seed: int = 0,
        client: Any = None,
        memory: float = MEMORY,
        threads: int | None = None,
    ) -> "Headroom[Model]":
        """Measure what a freer shape would gain, by a flexible fit to the same columns and rows.

        Both fits have this model's loss, weights, clusters and time.

        Args:
            data: The training data. Other data is refused.
            seed: Fixes the folds.
            client: As for `fit`.
            memory: As for `fit`.
            threads: As for `fit`.

        Returns:
            A result that prints the answer. It has the flexible `model`, the `gain` in held-out
            risk, an `interval(level)` for that, and `suggestions` of terms to add.

        Example:
            >>> import riskfit
            >>> data = "examples/penguins.csv"
            >>> model = riskfit.fit("body_mass_g ~ bill_depth_mm", data)
            >>> model.headroom(data).suggestions["term"][0]
            's(bill_depth_mm)'
        """
        from riskfit.fitting.preparation import wanted_columns
        from riskfit.flexible.headroom import find_headroom

        table, wanted = as_table(self, data), wanted_columns([self.formula], self.inputs)
        with open_job(table, wanted, self.inputs.encoding, memory, threads, client) as job:
            job = written_out(job, [self.design.formula], self.inputs.counts)
            return find_headroom(self, job, seed)

    def report(self, data: Any, path: str | PathLike[str], *, headroom: bool = False) -> None:
        """Write one HTML file with the answer, figures and tables. It shows some training rows.

        Args:
            data: The training data, in any order. Other data is refused.
            path: The file's name.
            headroom: Whether to add a section on what a freer shape would gain.

        Example:
            >>> import riskfit
            >>> data = "examples/penguins.csv"
            >>> model = riskfit.fit("body_mass_g ~ flipper_length_mm", data)
            >>> model.report(data, "report.html")
        """
        from riskfit.check import training_words
        from riskfit.fitting.paired import with_backtest
        from riskfit.show.waiting import showing
        from riskfit.tables import input_files

        found = self.headroom(data) if headroom else None
        with showing("Writing the report"):
            from riskfit.show.report import write_report

            worst = training_words(self, data)
            write_report(with_backtest(self, data), data, path, input_files(data), found, worst)

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            pointers = [f". Use {here}." for here, names in _HERE.items() if name in names]
            raise AttributeError(f"'Model' object has no attribute {name!r}" + "".join(pointers))

    def _repr_html_(self) -> str:
        from riskfit.show.page import notebook_view

        return notebook_view(self)

    def __str__(self) -> str:
        from riskfit.show.summary import summary

        return summary(self)

    __repr__ = __str__


def load(path: str | PathLike[str]) -> Model:
    """Read a model file of this or any earlier release. Nothing in it is run as code.

    Args:
        path: A file written by `Model.save`. One that is damaged is refused.

    Returns:
        A `Model` that predicts exactly as the saved one did.

    Example:
        >>> import riskfit
        >>> data = "examples/penguins.csv"
        >>> model = riskfit.fit("body_mass_g ~ flipper_length_mm", data)
        >>> model.save("model.json")
        >>> riskfit.load("model.json").n
        342
    """
    return file.read(path, Model)
