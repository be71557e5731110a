"""A model's query, run in real databases, gives what `predict` gives."""

import sys
from datetime import datetime, timedelta
from functools import cache

import numpy as np
import polars as pl
import pytest
import sqlglot
from support import close, sample

import riskfit
from riskfit import RiskfitError, cli, thresholds
from riskfit.design.formula.functions import CALENDAR, FUNCTIONS, OPERATORS


@pytest.fixture(autouse=True)
def strengths_are_tuned_once(monkeypatch):
    """Tuning them again in each fold changes only the risk, which is no part of a query."""
    monkeypatch.setattr(thresholds, "UNITS_PER_STRENGTH", 0)


def table(n, seed):
    rng, rows = np.random.default_rng(seed), sample(n, seed)
    start = datetime(1896, 1, 1)
    times = [start + timedelta(minutes=int(x)) for x in rng.integers(0, 110_000_000, n)]
    return rows.with_columns(
        t=pl.Series(times),
        d=pl.Series(times).dt.date(),
        b=rng.random(n) < 0.4,
        k=rng.integers(-3, 9, n),
        half=rng.integers(-30, 30, n) / 20,
        yes=pl.col("y") > 1.5,
        amount=pl.col("y").exp(),
        many=pl.Series(rng.permutation(n) % 300).cast(pl.String) + "m",
    )


def with_gaps(rows, names):
    place = pl.int_range(pl.len()) % 23
    return rows.with_columns(pl.when(place != i + 9).then(x).alias(x) for i, x in enumerate(names))


def edited(rows, **first):
    """With these values at the top of their columns."""
    return rows.with_columns(
        pl.Series(x, [*own, *rows[x][len(own) :]], rows[x].dtype) for x, own in first.items()
    )


TRAINING = table(600, 0)
NEW = edited(
    with_gaps(table(36, 1), ["x", "z", "g", "h", "b", "k", "t", "d", "c", "many"]),
    x=[-9.0, 9.0, 0.0, 1.0, np.inf, np.nan],
    w=[1.0, 0.0, -1.0],
    g=["g001", "g002", "new", "G001 ", "g000", "g003", "new", "NA", ""],
    h=["no", "maybe", "maybe"],
    c=[1, 2, 3, 4, 5, 6, 99, 98],
    many=["1m", "2m", "3m", "4m", "5m", "6m", "7m", "other"],
    d=[datetime(*x).date() for x in [(1900, 2, 28), (1900, 3, 1), (2000, 2, 29), (2000, 12, 31)]],
)
FILL = {"missing": "fill"}
LOGISTIC = {"loss": "logistic"}
MODELS = {
    "plain": ("y ~ x*g + z:h + b:z + C(k) + h:g + I(2*x)", {}),
    "no intercept": ("y ~ 0 + b + x + offset(z)", {}),
    "bases": ("y ~ poly(x, 3):h + bs(z, df=6) + ns(w, 4)*poly(k, 2, raw=TRUE) + ns(x, 3)", {}),
    "curves": (
        "y ~ s(x) + s(z, w, k=5) + s(w, g, k=6) + s(x, h, degree=1) + s(g, h, degree=1)",
        {},
    ),
    "tests": (
        "y ~ I(g == 'g001') + I(k %in% c(1, 2)) + I(h != 'no' & !b | x > 1) + scale(z) + center(w)"
        " + I(x - mean(x)):z + I(d >= '1990-04-01') + pmin(w / k, 2) + pmax(log(abs(k)), -1)"
        " + as.numeric(cut(z, 3)) + as.numeric(factor(h, levels=c('yes', 'no'))):x",
        {},
    ),
    "own gaps": ("y ~ is.na(x) + ifelse(is.na(x), 0, x) + is.na(g) + I(!is.na(z) & z > 0)", FILL),
    "categories": (
        "y ~ cut(x, c(-Inf, 0, 1, Inf)) + cut(half, c(-1, 0, 1), right=FALSE, include.lowest=TRUE)"
        " + factor(g, levels=c('g002', 'g001', 'g000')) + interaction(h, b) + C(k %% 3)",
        {},
    ),
    "dates": (
        "y ~ d + hour(t) + " + " + ".join(f"{x}(d)" for x in CALENDAR) + " + C(month(t))",
        {},
    ),
    "fills": ("y ~ x*g + log(w) + b + s(z) + pool(h) + month(d) + cut(k, 3)", FILL),
    "absorbed": ("y ~ x | g + c:h", {}),
    "pooled": ("y ~ x + pool(g) + pool(c, k=5) + pool(many)", {}),
    "cells": (
        "yes ~ pool(interaction(cut(x, c(-Inf, 0, 1, Inf)), g, b)) + pool(g)",
        LOGISTIC | FILL,
    ),
    "logistic": ("yes ~ x*h + pool(g) + s(z, g, k=5) + pool(many)", LOGISTIC),
    "poisson": ("abs(k) ~ x + offset(log(w)) | g", {"loss": "poisson"}),
    "log": ("log(amount + 1) ~ x + z + pool(g) + offset(half)", {}),
    "root": ("sqrt(amount) ~ x + g", {}),
    "median": ("log10(amount) ~ x", {"loss": "absolute"}),
    "flexible": ("yes ~ x + z + g + h + b + k", LOGISTIC | {"flexible": True}),
}
CASES = [(name, {}) for name in MODELS]
CASES += [
    (x, {"unseen": "average"}) for x in ("plain", "curves", "absorbed", "logistic", "poisson")
]
CASES += [("pooled", {"unseen": "error"}), ("logistic", {"scale": "link"})]
CASES += [(x, {"scale": "response", "unseen": "average"}) for x in ("log", "root", "median")]


@cache
def fitted(name):
    formula, options = MODELS[name]
    rows = with_gaps(TRAINING, ["x", "z", "g", "b", "d"]) if "missing" in options else TRAINING
    return riskfit.fit(formula, rows, time=False, **options)


def predicted(model, rows, **options):
    """NaN for each row that `predict` refuses."""
    try:
        return model.predict(rows, **options)
    except RiskfitError:
        if len(rows) == 1:
            return np.array([np.nan])
        halves = rows[: len(rows) // 2], rows[len(rows) // 2 :]
        return np.concatenate([predicted(model, half, **options) for half in halves])


def agree(found, expected):
    assert np.isfinite(expected).mean() > 0.2
    assert [x is None for x in found] == np.isnan(expected).tolist()
    close(found, expected, 1e-9, 1e-11)


@cache
def expected(name, **options):
    return predicted(fitted(name), NEW, **options)


@pytest.mark.parametrize(("name", "options"), CASES, ids=str)
def test_the_query_equals_predict(database, name, options):
    agree(database(fitted(name), NEW, **options), expected(name, **options))


@cache
def every_function():
    calls = [f"{name}(half)" for name, own in FUNCTIONS.items() if own.parameters[1:2] == ()]
    calls = [
        x for x in calls if x.split("(")[0] not in (*CALENDAR, "as.character") and "," not in x
    ]
    calls += [f"(half {operator} 0.1) + (k {operator} half)" for operator in OPERATORS]
    calls += ["round(half, 1)", "round(half)", "np.round(half, 1)", "log(half, 3)", "-half"]
    calls += ["np.clip(half, 0, 1)", "np.power(half, k)", "floor(log10(10^k))", "acosh(k)"]
    # The inner test keeps the rows outside a function's domain, and atan those at its poles.
    terms = [f"ifelse(is.na(I({x})), 7, atan({x}))" for x in calls if not x.endswith(" half)")]
    terms += [
        f"ifelse(half == 0, 0, ifelse(is.na(I({x})), 7, atan({x})))"
        for x in calls
        if x.endswith(" half)")
    ]
    return riskfit.fit("y ~ x + " + " + ".join(f"offset({x})" for x in terms), TRAINING)


def test_every_function_and_operator(database):
    rows = TRAINING[:61].with_columns(half=np.arange(-30, 31) / 20)
    agree(database(every_function(), rows), every_function().predict(rows))


ODD = ["it's", 'a "b"', "back\\", "\\'; DROP TABLE new; --", "%s ? :x $1", "日本\n`é`", "Infinity"]


@cache
def oddly_named():
    rows = pl.DataFrame({"y": TRAINING["y"], ODD[1]: np.resize(ODD, 600), ODD[3]: TRAINING["x"]})
    rows = rows.with_columns(TRAINING["z"].alias("select"), TRAINING["w"].alias("t"))
    return riskfit.fit("y ~ .", rows), rows[:14]


def test_names_and_levels_stay_text(database):
    model, rows = oddly_named()
    agree(database(model, rows, "a.b \"c\" 'd'"), model.predict(rows))


def test_a_level_is_matched_by_its_value_in_a_column_of_any_type(database):
    days = pl.date(2020, 1, pl.col("k").abs() + 1)
    rows = TRAINING.with_columns(d=days, long=pl.col("k") % 2 + 2**60)
    model = riskfit.fit("y ~ C(k) + C(b) + C(d) + C(half) + C(long) + x:b", rows, time=False)
    other = rows[:30].cast({"k": pl.Float64, "b": pl.Int64, "d": pl.Datetime, "half": pl.String})
    agree(database(model, other), model.predict(rows[:30]))


def test_the_fits_own_words_for_a_gap(database):
    rows = edited(TRAINING, x=[-99.0, 1.0, -99.0], g=["?", "?", "NA", "NA", "NA"])
    model = riskfit.fit("y ~ x + g", rows, na=["-99", "?"], missing="fill")
    agree(database(model, rows[:9]), model.predict(rows[:9]))


def test_times_with_a_zone(database):
    recent = pl.datetime(2021, 1, 1) + pl.duration(hours=pl.int_range(pl.len()) * 17)
    zoned = recent.dt.replace_time_zone("UTC").dt.convert_time_zone("America/Chicago")
    rows = TRAINING.select("y", t=zoned)
    model = riskfit.fit("y ~ t + hour(t) + weekday(t)", rows, time=False)
    if database.dialect == "sqlite":
        with pytest.raises(RiskfitError, match="'t' cannot be written as SQL"):
            database(model, rows)
        model = riskfit.fit("y ~ t", rows, time=False)
    agree(database(model, rows[::10]), model.predict(rows[::10]))


@cache
def wide():
    """A model of the kind that a flexible fit writes, without the time that its search takes."""
    rng = np.random.default_rng(0)
    columns = {f"x{i}": rng.normal(size=300) for i in range(60)}
    columns |= {f"g{i}": rng.choice(list("abc"), 300) for i in range(20)}
    rows = pl.DataFrame(columns | {"y": rng.random(300) < 0.5})
    terms = [f"s({x}, k=4, degree=1)" if x < "y" and x[0] == "x" else f"pool({x})" for x in columns]
    terms += [f"s(x{i}, {'xg'[i % 2]}{i + 1}, k=3, degree=1)" for i in range(8)]
    return riskfit.fit("y ~ " + " + ".join(terms), rows, loss="logistic"), edited(
        rows[:5], g2=["z"]
    )


def test_eighty_columns(database):
    model, rows = wide()
    agree(database(model, rows), model.predict(rows))


@pytest.mark.parametrize("dialect", ["bigquery", "snowflake", "spark"])
def test_the_other_dialects_parse_and_keep_their_text(dialect, caplog):
    for name in ("dates", "cells", "poisson"):
        query = sqlglot.parse_one(fitted(name).to_sql("a.b", dialect), read=dialect)
        assert query.named_selects == ["*", "prediction"]
    query = sqlglot.parse_one(oddly_named()[0].to_sql("new", dialect), read=dialect)
    assert {x.name for x in query.find_all(sqlglot.exp.Literal)} >= set(ODD)
    assert {x.name for x in query.find_all(sqlglot.exp.Column)} >= {ODD[1], ODD[3]}
    assert not caplog.records


def test_what_cannot_be_written_is_refused_by_name():
    rows = TRAINING.with_row_index("period")
    with pytest.raises(RiskfitError, match=r"'lag\(x\)' cannot be written"):
        riskfit.fit("y ~ lag(x)", rows, time="period").to_sql("new")
    rng = np.random.default_rng(0)
    rows = {
        "y": rng.normal(size=20_002),
        "x": rng.normal(size=20_002),
        "id": np.arange(20_002) // 2,
    }
    with pytest.raises(RiskfitError, match=r"'id' cannot be written.*10,001 levels"):
        riskfit.fit("y ~ x | id", rows).to_sql("new")
    rows = TRAINING.with_columns(pl.col("g") + "g" * 300_000)[:20]
    with pytest.raises(RiskfitError, match=r"bigquery takes.*'g'"):
        riskfit.fit("y ~ x + g", rows).to_sql("new", "bigquery")
    with pytest.raises(RiskfitError, match="dialect must be one of"):
        fitted("root").to_sql("new", "oracle")
    for name in ("", "a.b.c.d", TRAINING):
        with pytest.raises(RiskfitError, match="The table must be a name"):
            fitted("root").to_sql(name)


def test_the_command_prints_a_saved_models_query(tmp_path, monkeypatch, capsys):
    fitted("root").save(path := tmp_path / "model.json")
    options = ["--dialect", "sqlite", "--scale", "response", "--unseen", "average"]
    monkeypatch.setattr(sys, "argv", ["riskfit", "sql", str(path), "a.b", *options])
    with pytest.raises(SystemExit):
        cli.main()
    query = fitted("root").to_sql("a.b", "sqlite", "response", "average")
    assert capsys.readouterr().out == query + "\n"


def test_yes_and_no_that_were_read_as_booleans_never_pass_for_new_levels(tmp_path):
    import duckdb

    model, path = riskfit.fit("y ~ pool(h) + I(h == 'yes'):x", TRAINING), tmp_path / "rows.csv"
    TRAINING["x", "h"].write_csv(path)
    database = duckdb.connect()
    database.execute("CREATE TABLE rows AS FROM read_csv(?)", [str(path)])
    scores = database.sql(model.to_sql("rows", dialect="duckdb")).pl()
    assert scores["h"].dtype == pl.Boolean
    np.testing.assert_allclose(scores["prediction"], model.predict(TRAINING), atol=1e-9)
    with pytest.raises(RiskfitError, match="true"):
        model.predict(scores)
    database.execute("ALTER TABLE rows ALTER h TYPE text")
    assert database.sql(model.to_sql("rows", dialect="duckdb")).pl()["prediction"].is_null().all()
