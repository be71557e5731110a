"""The commands that fit, predict, evaluate and compare."""

import json
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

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
from riskfit.tables import input_files, open_table
from riskfit.tables.formats.sources import Source

if TYPE_CHECKING:
    import polars as pl

Output = Annotated[
    str | None,
    Option("--output", "-o", metavar="FILE", help="A .csv, .parquet, .arrow or .xlsx file."),
]
Keep = Annotated[list[str] | None, Option(metavar="COLUMN", help="Copy this column. Repeatable.")]


def fit(
    data: o.Data,
    formula: Annotated[str, Argument(metavar="FORMULA", help='As in R: "y ~ x + log(z) + a*b".')],
    loss: o.Loss = "squared",
    penalty: o.Penalty = None,
    weights: o.Weights = None,
    counts: o.Counts = None,
    cluster: o.Cluster = None,
    time: o.Time = None,
    horizon: o.Horizon = None,
    series: o.Series = None,
    no_time: o.NoTime = False,
    vcov: Annotated[
        str | None, Option(metavar="KIND", help="classical, HC0 to HC3, CR1, CR3 or HAC:12.")
    ] = None,
    save: Annotated[str | None, Option(metavar="FILE", help="Save the model as JSON.")] = None,
    report: Annotated[str | None, Option(metavar="FILE", help="Write an HTML report.")] = None,
    headroom: Annotated[
        bool,
        Option("--headroom", help="Say what a freer shape would gain, and which terms to add."),
    ] = False,
    exponentiate: Annotated[
        bool, Option("--exponentiate", help="Print the coefficients as odds or rate ratios.")
    ] = False,
    as_json: o.Json = False,
    seed: o.Seed = 0,
    flexible: o.Flexible = False,
    spread: o.Spread = None,
    increasing: o.Increasing = None,
    decreasing: o.Decreasing = None,
    missing: o.Missing = None,
    na: o.Na = None,
    encoding: o.Encoding = None,
    sheet: o.Sheet = None,
    separator: o.Separator = None,
    decimal: o.Decimal = None,
    date_order: o.DateOrder = None,
    scheduler: o.Scheduler = None,
    memory: o.Memory = "256MB",
    threads: o.Threads = None,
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
    files = riskfit.source(
        data, sheet=sheet, separator=separator, decimal=decimal, date_order=date_order
    )
    budget, encoding = o.size_in_bytes(memory), encoding or "utf-8"
    # Opened here, so that the report need not read standard input again.
    wanted = wanted_columns([formula], make_inputs(weights, cluster, na, encoding))
    wanted += [name for name in (time, series, counts) if name is not None]
    table = open_table(files, wanted, encoding=encoding, memory=int(budget), threads=threads)
    with o.connect(scheduler) as client:
        model = riskfit.fit(
            formula,
            table,
            loss=loss,
            penalty=penalty,
            weights=weights,
            counts=counts,
            cluster=cluster,
            time=o.time_option(time, no_time),
            horizon=1 if horizon is None else horizon,
            series=series,
            vcov=vcov,
            flexible=flexible,
            spread=spread,
            increasing=increasing,
            decreasing=decreasing,
            missing=missing or "drop",
            na=na,
            encoding=encoding,
            client=client,
            seed=seed,
            memory=budget,
            threads=threads,
        )
        # Printed and saved first, so that a long fit is not lost to a later step that fails.
        if not as_json:
            with _then_saved(model, save, files):
                print(summary(model, exponentiate), flush=True)
        resources = {"client": client, "memory": budget, "threads": threads}
        found = model.headroom(table, seed=seed, **resources) if headroom else None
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
        from riskfit.check import training_words
        from riskfit.show.report import write_report

        write_report(model, table, report, input_files(files), found, training_words(model, table))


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
    output: Output = None,
    keep: Keep = None,
    interval: Annotated[
        float | None, Option(metavar="LEVEL", help="Add an interval, such as 0.9, and a flag.")
    ] = None,
    kind: Annotated[
        str, Option(metavar="empirical|gaussian|mean", help="The kind of interval.")
    ] = "empirical",
    scale: o.Scale = "fitted",
    unseen: o.Unseen = None,
    as_json: o.Json = False,
    encoding: o.Encoding = None,
    sheet: o.Sheet = None,
    separator: o.Separator = None,
    decimal: o.Decimal = None,
    date_order: o.DateOrder = None,
) -> None:
    """Predict every row of a table, in order. Without -o, print CSV.

    \b
    Examples:
      riskfit predict model.json new.csv --keep id -o predictions.csv
      riskfit predict model.json new.csv --interval 0.9 --scale response
    """
    if as_json and output:
        raise RiskfitError("--json prints to standard output, so it cannot go with --output.")
    if interval is None and kind != "empirical":
        raise RiskfitError("--kind needs a level too, as in --interval 0.95.")
    files = riskfit.source(
        data, sheet=sheet, separator=separator, decimal=decimal, date_order=date_order
    )
    kept, ends = list(dict.fromkeys(keep or ())), None if interval is None else (interval, kind)
    fitted = riskfit.load(model)
    batches = prediction.predictions(fitted, files, unseen, scale, encoding, ends, kept)
    frames = prediction.frames(batches, ends is not None, kept)
    if as_json:
        _print_records(frames)
    else:
        from riskfit.tables.writing import write_table

        write_table(frames, output, inputs=[*input_files(files), Path(model)])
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
    background: Annotated[
        str | None, Option(metavar="DATA", help="Typical rows to compare with. Left out, DATA.")
    ] = None,
    output: Output = None,
    keep: Keep = None,
    unseen: o.Unseen = None,
    as_json: o.Json = False,
    encoding: o.Encoding = None,
    sheet: o.Sheet = None,
    separator: o.Separator = None,
    decimal: o.Decimal = None,
    date_order: o.DateOrder = None,
) -> None:
    """Divide each row's prediction among its columns. Without -o, print CSV.

    The parts and `base` add up to the linear predictor, such as the log odds.

    \b
    Examples:
      riskfit explain model.json applicants.csv --background loans.csv --keep id
    """
    if as_json and output:
        raise RiskfitError("--json prints to standard output, so it cannot go with --output.")
    read = partial(
        riskfit.source, sheet=sheet, separator=separator, decimal=decimal, date_order=date_order
    )
    files, typical = read(data), None if background is None else read(background)
    kept = list(dict.fromkeys(keep or ()))
    fitted = riskfit.load(model)
    batches = explanation.explained(fitted, files, typical, unseen, encoding, kept)
    frames = explanation.frames(fitted, batches, kept)
    if as_json:
        _print_records(frames)
    else:
        from riskfit.tables.writing import write_table

        write_table(
            frames, output, inputs=[*input_files(files), *input_files(typical), Path(model)]
        )


def _print_records(frames: Iterable["pl.DataFrame"]) -> None:
    """One JSON list, written a batch at a time. With kept columns, a batch is an Arrow table."""
    import polars as pl

    before = "["
    for frame in filter(len, frames):
        print(
            before, json.dumps(json.loads(pl.DataFrame(frame).write_json()))[1:-1], sep="", end=""
        )
        before = ",\n"
    print("[]" if before == "[" else "]", flush=True)


def evaluate(
    model: o.ModelFile,
    data: o.Data,
    loss: o.Loss = None,
    scale: o.Scale = "fitted",
    unseen: o.Unseen = None,
    weighted: Annotated[bool, Option(help="Apply the weights that the fit used.")] = True,
    as_json: o.Json = False,
    encoding: o.Encoding = None,
    sheet: o.Sheet = None,
    separator: o.Separator = None,
    decimal: o.Decimal = None,
    date_order: o.DateOrder = None,
    scheduler: o.Scheduler = None,
) -> None:
    """Measure a saved model's error on rows that it was not fitted to.

    \b
    Examples:
      riskfit evaluate model.json next_month.csv
      riskfit evaluate model.json test.csv --loss absolute --scale response --json
    """
    files = riskfit.source(
        data, sheet=sheet, separator=separator, decimal=decimal, date_order=date_order
    )
    with o.connect(scheduler) as client:
        risk = riskfit.load(model).evaluate(
            files,
            loss=loss,
            unseen=unseen,
            scale=scale,
            weighted=weighted,
            encoding=encoding,
            client=client,
        )
    if as_json:
        low, high = risk.interval()
        o.print_json(
            {
                "loss": risk.loss,
                "n": risk.n,
                "dropped": risk.dropped,
                "dropped_causes": risk.dropped_causes or None,
                "averaged": risk.averaged,
                "filled": risk.filled,
                "risk": risk.estimate,
                "risk_low": low,
                "risk_high": high,
            }
        )
    else:
        print(risk, flush=True)


def check(
    model: o.ModelFile,
    data: o.Data,
    by: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="Score this column's segments. Repeatable.")
    ] = None,
    reference: Annotated[
        str | None, Option(metavar="DATA", help="Earlier rows, to measure each column's shift.")
    ] = None,
    level: Annotated[float, Option(metavar="LEVEL", help="Of the intervals and tests.")] = 0.95,
    report: Annotated[str | None, Option(metavar="FILE", help="Write an HTML page.")] = None,
    fail: Annotated[
        bool, Option("--fail", help="Exit with status 3 if the model does not hold.")
    ] = False,
    as_json: o.Json = False,
    encoding: o.Encoding = None,
    sheet: o.Sheet = None,
    separator: o.Separator = None,
    decimal: o.Decimal = None,
    date_order: o.DateOrder = None,
    scheduler: o.Scheduler = None,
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
    read = partial(
        riskfit.source, sheet=sheet, separator=separator, decimal=decimal, date_order=date_order
    )
    before = None if reference is None else read(reference)
    with o.connect(scheduler) as client:
        found = riskfit.load(model).check(
            read(data), by or None, before, level, encoding=encoding, client=client
        )
    if as_json:
        o.print_json(fields(found))
    else:
        print(found, flush=True)
    if report:
        found.report(report)
    if fail and found.holds is False:
        raise Exit(3)


def sql(
    model: o.ModelFile,
    table: Annotated[str, Argument(metavar="TABLE", help="A table or view in the database.")],
    dialect: Annotated[
        str, Option(metavar="NAME", help="duckdb, postgres, sqlite, bigquery, snowflake or spark.")
    ] = "duckdb",
    scale: o.Scale = "fitted",
    unseen: o.Unseen = None,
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
    refit: Annotated[
        bool | None, Option(help="Fit a saved model again on other rows, or score it as it is.")
    ] = None,
    loss: o.Loss = None,
    penalty: o.Penalty = None,
    weights: o.Weights = None,
    counts: o.Counts = None,
    cluster: o.Cluster = None,
    time: o.Time = None,
    horizon: o.Horizon = None,
    series: o.Series = None,
    no_time: o.NoTime = False,
    level: Annotated[float, Option(metavar="LEVEL", help="Of the intervals.")] = 0.95,
    as_json: o.Json = False,
    seed: o.Seed = 0,
    flexible: o.Flexible = False,
    missing: o.Missing = None,
    na: o.Na = None,
    encoding: o.Encoding = None,
    sheet: o.Sheet = None,
    separator: o.Separator = None,
    decimal: o.Decimal = None,
    date_order: o.DateOrder = None,
    scheduler: o.Scheduler = None,
    memory: o.Memory = "256MB",
    threads: o.Threads = None,
) -> None:
    """Rank formulas by their error on new data, and say which differences are real.

    \b
    Examples:
      riskfit compare sales.csv "price ~ area" "price ~ area + region"
      riskfit compare sales.csv "price ~ area" "log(price) ~ log(area)" --cluster store
    """
    files = riskfit.source(
        data, sheet=sheet, separator=separator, decimal=decimal, date_order=date_order
    )
    if len(set(formulas)) < len(formulas):
        raise RiskfitError("The same formula is given twice.")
    models = {
        text: riskfit.load(text) if text.lower().endswith(".json") else text for text in formulas
    }
    with o.connect(scheduler) as client:
        table = riskfit.compare(
            models,
            files,
            refit=refit,
            loss=loss,
            penalty=penalty,
            weights=weights,
            counts=counts,
            cluster=cluster,
            time=o.time_option(time, no_time),
            horizon=horizon,
            series=series,
            level=level,
            flexible=flexible,
            missing=missing,
            na=na,
            encoding=encoding,
            client=client,
            seed=seed,
            memory=o.size_in_bytes(memory),
            threads=threads,
        )
    if as_json:
        o.print_json({"models": table.to_dicts(), "notes": table.notes})
    else:
        print(table, flush=True)
