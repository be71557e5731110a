"""The commands that fit and compare models, and that use a saved one."""

import json
import sys
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

import riskfit
from riskfit.cli import options as o
from riskfit.design.response import outer_inverse
from riskfit.errors import RiskfitError, printable
from riskfit.fitting.preparation import make_inputs, wanted_columns
from riskfit.model import explanation, prediction, tables
from riskfit.model.storage import file
from riskfit.show.headroom import headroom_fields
from riskfit.show.summary import summary
from riskfit.show.waiting import showing
from riskfit.tables import input_files, open_table
from riskfit.tables.formats.sources import Source

OUTPUT = Option(
    None, "--output", "-o", metavar="FILE", help="A .csv, .parquet, .arrow or .xlsx file."
)
KEEP = o.option("COLUMN", "Copy this column. Repeatable.")


def fit(
    data: o.Data,
    formula: Annotated[str, Argument(metavar="FORMULA", help='As in R: "y ~ x + log(z) + a*b".')],
    loss: str = o.option("LOSS", o.LOSSES, "squared"),
    fitting: o.Fitting = o.GROUP,
    vcov: str | None = o.option("KIND", "classical, HC0 to HC3, CR1, CR3 or HAC:12."),
    save: str | None = o.option("FILE", "Save the model as JSON."),
    report: str | None = o.option("FILE", "Write an HTML report."),
    headroom: bool = Option(
        False, "--headroom", help="Say what a freer shape would gain, and which terms to add."
    ),
    exponentiate: bool = Option(
        False, "--exponentiate", help="Print the coefficients as odds or rate ratios."
    ),
    as_json: bool = o.JSON,
    spread: bool | None = Option(
        None, help="Let prediction intervals follow the predictors. On with --flexible or --series."
    ),
    increasing: list[str] | None = o.option(
        "COLUMN", "The prediction never falls as this rises. Repeatable."
    ),
    decreasing: list[str] | None = o.option(
        "COLUMN", "The prediction never rises as this does. Repeatable."
    ),
    reading: o.Reading = o.GROUP,
    scheduler: str | None = o.SCHEDULER,
) -> None:
    """Fit a formula to a table, and report the error to expect on new data.

    \b
    Examples:
      riskfit fit penguins.csv "body_mass_g ~ flipper_length_mm + species"
      riskfit fit "sales/*.parquet" "log(price) ~ ." --cluster store --save model.json
      riskfit fit trips.csv "minutes ~ km" --loss quantile:0.9 --report report.html
    """
    if "~" in data and "~" not in formula and not Path(data).expanduser().exists():
        raise RiskfitError('The data comes first and the formula second: riskfit fit DATA "y ~ x".')
    if "" in (save, report):
        raise RiskfitError("--save and --report need a file's name, and one is empty.")
    if save and report and Path(save).resolve() == Path(report).resolve():
        raise RiskfitError("--save and --report name the same file.")
    files, options = reading.source(data), fitting.arguments(reading)
    encoding, memory, threads = reading.encoding or "utf-8", options["memory"], fitting.threads
    # Opened here, so that the report need not read standard input again.
    inputs = make_inputs(fitting.weights, fitting.cluster, fitting.na, encoding)
    wanted = wanted_columns([formula], inputs)
    wanted += filter(None, [fitting.time, fitting.series, fitting.counts])
    table = open_table(files, wanted, encoding=encoding, memory=int(memory), threads=threads)
    options |= {"vcov": vcov, "spread": spread, "increasing": increasing, "decreasing": decreasing}
    with o.connect(scheduler) as client:
        model = riskfit.fit(formula, table, loss=loss, client=client, **options)
        # Printed and saved first, so that a long fit is not lost to a later step that fails.
        if not as_json:
            with _then_saved(model, save, files):
                print(summary(model, exponentiate), flush=True)
        resources = {"client": client, "memory": memory, "threads": threads}
        found = model.headroom(table, seed=fitting.seed, **resources) if headroom else None
    if as_json:
        with _then_saved(model, save, files):
            columns = tables.term_columns(model, 0.95, exponentiate)
            rows = zip(model.terms, *(x.tolist() for x in columns.values()), strict=True)
            terms = [dict(zip(("term", *columns), row, strict=True)) for row in rows]
            result = {"model": tables.model_row(model), "terms": terms, "notes": model.notes}
            more = {"headroom": headroom_fields(found)} if found else {}
            o.print_json(result | tables.risk_warnings(model.risk) | more)
    elif found:
        print(f"\nHeadroom\n{found}", flush=True)
    if report:
        with showing("Writing the report"):
            from riskfit.check import training_words
            from riskfit.show.report import write_report

            worst = training_words(model, table)
            write_report(model, table, report, input_files(files), found, worst)


@contextmanager
def _then_saved(model: riskfit.Model, path: str | None, files: Source) -> Iterator[None]:
    """The model is saved even if printing fails, as it does into a pipe that has closed."""
    try:
        yield
    finally:
        if path:
            file.save(model, path, input_files(files))


def predict(
    model: o.ModelFile,
    data: o.Data,
    output: str | None = OUTPUT,
    keep: list[str] | None = KEEP,
    interval: float | None = o.option("LEVEL", "Add an interval, such as 0.9, and a flag."),
    kind: str = o.option("empirical|gaussian|mean", "The kind of interval.", "empirical"),
    scale: str = o.SCALE,
    unseen: str | None = o.UNSEEN,
    as_json: bool = o.JSON,
    reading: o.Reading = o.GROUP,
) -> None:
    """Predict every row of a table, in order. Without -o, print CSV.

    \b
    Examples:
      riskfit predict model.json new.csv --keep id -o predictions.csv
      riskfit predict model.json new.csv --interval 0.9 --scale response
    """
    if interval is None and kind != "empirical":
        raise RiskfitError("--kind needs a level too, as in --interval 0.95.")
    kept, ends = list(dict.fromkeys(keep or ())), None if interval is None else (interval, kind)
    files, fitted = reading.source(data), riskfit.load(model)
    batches = prediction.predictions(fitted, files, unseen, scale, reading.encoding, ends, kept)
    frames = prediction.frames(batches, ends is not None, kept)
    with closing(batches):
        _write_rows(frames, output, as_json, [*input_files(files), Path(model)])
    response = fitted.design.formula.response
    if (inverse := outer_inverse(response)) and scale.strip().lower() != "response":
        note = (
            f"These predictions are {'logs' if inverse.rate else 'square roots'}: "
            f"{response.label}. For {inverse.inner.label} itself, add --scale response."
        )
        print(printable(note), file=sys.stderr)


def explain(
    model: o.ModelFile,
    data: o.Data,
    background: str | None = o.option("DATA", "Typical rows to compare with. Left out, DATA."),
    output: str | None = OUTPUT,
    keep: list[str] | None = KEEP,
    unseen: str | None = o.UNSEEN,
    as_json: bool = o.JSON,
    reading: o.Reading = o.GROUP,
) -> None:
    """Divide each row's prediction among its columns. Without -o, print CSV.

    The parts and `base` add up to the linear predictor, such as the log odds.

    \b
    Examples:
      riskfit explain model.json applicants.csv --background loans.csv --keep id
    """
    files = reading.source(data)
    typical = None if background is None else reading.source(background)
    kept, fitted = list(dict.fromkeys(keep or ())), riskfit.load(model)
    batches = explanation.explained(fitted, files, typical, unseen, reading.encoding, kept)
    inputs = [*input_files(files), *input_files(typical), Path(model)]
    with closing(batches):
        _write_rows(explanation.frames(fitted, batches, kept), output, as_json, inputs)


def _write_rows(
    frames: Iterable[Any], output: str | None, as_json: bool, inputs: list[Path]
) -> None:
    """A table or one JSON list, a batch at a time. With kept columns, a batch is an Arrow table."""
    import polars as pl

    from riskfit.tables.writing import write_table

    if not as_json:
        write_table(frames, output, inputs=inputs)
        return
    if output:
        raise RiskfitError("--json prints to standard output, so it cannot go with --output.")
    before = "["
    for frame in filter(len, frames):
        records = json.dumps(json.loads(pl.DataFrame(frame).write_json()))
        print(before + records[1:-1], end="")
        before = ",\n"
    print("[]" if before == "[" else "]", flush=True)


def evaluate(
    model: o.ModelFile,
    data: o.Data,
    loss: str | None = o.option("LOSS", o.LOSSES),
    scale: str = o.SCALE,
    unseen: str | None = o.UNSEEN,
    weighted: bool = Option(True, help="Apply the weights that the fit used."),
    as_json: bool = o.JSON,
    reading: o.Reading = o.GROUP,
    scheduler: str | None = o.SCHEDULER,
) -> None:
    """Measure a saved model's error on rows that it was not fitted to.

    \b
    Examples:
      riskfit evaluate model.json next_month.csv
      riskfit evaluate model.json test.csv --loss absolute --scale response --json
    """
    files, fitted = reading.source(data), riskfit.load(model)
    options: dict[str, Any] = {"loss": loss, "unseen": unseen, "scale": scale, "weighted": weighted}
    with o.connect(scheduler) as client:
        risk = fitted.evaluate(files, encoding=reading.encoding, client=client, **options)
    if as_json:
        low, high = risk.interval()
        rows = {"n": risk.n, "dropped": risk.dropped, "dropped_causes": risk.dropped_causes or None}
        rows |= {"averaged": risk.averaged, "filled": risk.filled}
        figures = {"risk": risk.estimate, "risk_low": low, "risk_high": high}
        o.print_json({"loss": risk.loss, **rows, **figures})
    else:
        print(risk, flush=True)


def check(
    model: o.ModelFile,
    data: o.Data,
    by: list[str] | None = o.option("COLUMN", "Score this column's segments. Repeatable."),
    reference: str | None = o.option("DATA", "Earlier rows, to measure each column's shift."),
    level: float = o.option("LEVEL", "Of the intervals and tests.", 0.95),
    report: str | None = o.option("FILE", "Write an HTML page."),
    fail: bool = Option(False, "--fail", help="Exit with status 3 if the model does not hold."),
    as_json: bool = o.JSON,
    reading: o.Reading = o.GROUP,
    scheduler: str | None = o.SCHEDULER,
) -> None:
    """Say where a saved model fails on some rows, and whether it still holds.

    \b
    Examples:
      riskfit check model.json march.csv --by region --report march.html
      riskfit check model.json march.csv --reference training.csv --json --fail
    """
    from riskfit.check.result import fields

    if report is not None and (not report or Path(report).resolve() == Path(model).resolve()):
        raise RiskfitError("--report needs a file's name, other than the model's.")
    before = None if reference is None else reading.source(reference)
    files, fitted = reading.source(data), riskfit.load(model)
    with o.connect(scheduler) as client:
        found = fitted.check(
            files, by or None, before, level, encoding=reading.encoding, client=client
        )
    if as_json:
        o.print_json(fields(found))
    else:
        print(found, flush=True)
    if report:
        with showing("Writing the report"):
            found.report(report)
    if fail and found.holds is False:
        raise Exit(3)


def sql(
    model: o.ModelFile,
    table: Annotated[str, Argument(metavar="TABLE", help="A table or view in the database.")],
    dialect: str = o.option(
        "NAME", "duckdb, postgres, sqlite, bigquery, snowflake or spark.", "duckdb"
    ),
    scale: str = o.SCALE,
    unseen: str | None = o.UNSEEN,
) -> None:
    """Print a query that computes a saved model's predictions in a database.

    \b
    Example:
      riskfit sql model.json credit.applications --dialect postgres > score.sql
    """
    text = riskfit.load(model).to_sql(table, dialect, scale, unseen)
    # In UTF-8 whatever the terminal's encoding, since a respelt level would match no row.
    getattr(sys.stdout, "reconfigure", dict)(encoding="utf-8", newline="")
    print(text, flush=True)


def compare(
    data: o.Data,
    formulas: Annotated[
        list[str], Argument(metavar="FORMULA...", help="Two or more formulas or saved models.")
    ],
    refit: bool | None = Option(
        None, help="Fit a saved model again on other rows, or score it as it is."
    ),
    loss: str | None = o.option("LOSS", o.LOSSES),
    fitting: o.Fitting = o.GROUP,
    level: float = o.option("LEVEL", "Of the intervals.", 0.95),
    as_json: bool = o.JSON,
    reading: o.Reading = o.GROUP,
    scheduler: str | None = o.SCHEDULER,
) -> None:
    """Rank formulas by their error on new data, and say which differences are real.

    \b
    Examples:
      riskfit compare sales.csv "price ~ area" "price ~ area + region"
      riskfit compare sales.csv "price ~ area" "log(price) ~ log(area)" --cluster store
    """
    if len(set(formulas)) < len(formulas):
        raise RiskfitError("The same formula is given twice.")
    models = {
        text: riskfit.load(text) if text.lower().endswith(".json") else text for text in formulas
    }
    files, options = reading.source(data), fitting.arguments(reading)
    with o.connect(scheduler) as client:
        table = riskfit.compare(
            models, files, refit=refit, loss=loss, level=level, client=client, **options
        )
    if as_json:
        o.print_json({"models": table.to_dicts(), "notes": table.notes})
    else:
        print(table, flush=True)
