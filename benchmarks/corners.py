"""The speed targets where features meet, each a ratio within one run. Name parts to run only those.

It takes about three minutes.
"""

import sys
from functools import partial

import numpy as np
import polars as pl
from harness import agree, heading, machine, race
from speed import numbers
from targets import faster, within

import riskfit


def panel(rows, **levels):
    """Five numbers, some categories with these numbers of levels, and three kinds of response."""
    random = np.random.default_rng(0)
    table = {f"x{i}": x for i, x in enumerate(random.normal(size=(5, rows)))}
    linear = sum(table.values()) / 5
    for name, count in levels.items():
        table[name] = random.integers(count, size=rows)
        linear = linear + random.normal(0, 0.5, count)[table[name]]
    table["y"], table["count"] = linear + random.normal(size=rows), random.poisson(np.exp(linear))
    return pl.DataFrame(table | {"yes": random.logistic(linear) > 0})


def series(count, periods):
    random = np.random.default_rng(0)
    y, means = np.zeros((periods, count)), random.normal(size=count)
    for period in range(periods):
        y[period] = 0.5 * y[period - 1] + means + random.normal(size=count)
    t, names = np.divmod(np.arange(y.size), count)
    return pl.DataFrame({"y": y.ravel(), "t": t, "id": names})


COLUMNS = "x0 + x1 + x2 + x3 + x4"


def poisson():
    import pyfixest

    table, formula = panel(10**6, unit=100_000, year=10), f"count ~ {COLUMNS} | unit + year"
    frame = table.to_pandas()
    times, results = race(
        {
            "ours": lambda: riskfit.fit(formula, table, loss="poisson").coef,
            "peer": lambda: pyfixest.fepois(formula, frame, vcov="hetero").coef(),
        },
        rounds=3,
    )
    agree(results["ours"], results["peer"], 1e-5)
    work = "Poisson, 1M x 5, with 100,000 units and 10 years absorbed"
    faster(work, times["ours"], "pyfixest's `fepois`", times["peer"], 2)


def lasso_table():
    random = np.random.default_rng(0)
    X = random.normal(size=(3000, 200))
    return X, random.logistic(X[:, :10].sum(axis=1) / 2) > 0


def lasso():
    from sklearn.linear_model import LogisticRegressionCV

    X, y = lasso_table()
    options = {"l1_ratios": [1], "solver": "liblinear", "scoring": "neg_log_loss"}
    peer = LogisticRegressionCV(Cs=61, cv=10, use_legacy_attributes=False, **options)
    ours = partial(riskfit.fit_arrays, X, y, loss="logistic", penalty="lasso")
    times, _ = race({"ours": ours, "peer": partial(peer.fit, X, y)}, rounds=1, patience=1)
    work = "Tuned logistic lasso, 3,000 x 200"
    faster(work, times["ours"], "`LogisticRegressionCV`", times["peer"], 2)


def forecasts():
    fit = partial(riskfit.fit, "y ~ lag(y) + pool(id)", time="t", series="id")
    calls = {count: partial(fit, series(count, 36)) for count in (1000, 1900, 2100)}
    times, _ = race(calls, rounds=1, patience=1)
    for count in (1000, 1900):
        work = f"`y ~ lag(y) + pool(id)`, {count:,} series of 36 periods"
        within(work, times[count], "2,100 series", times[2100], 1)


def pools():
    table = panel(40_000, a=4000, b=4000)
    formulas = {"pooled": "y ~ x0 + pool(a) + pool(b)", "absorbed": "y ~ x0 | a + b"}
    times, _ = race({x: partial(riskfit.fit, text, table) for x, text in formulas.items()}, 2, 5)
    work = "Two pools of 4,000 levels, 40,000 rows"
    within(work, times["pooled"], "the same absorbed", times["absorbed"], 5)


def timed():
    random = np.random.default_rng(0)
    X = random.normal(size=(600, 10))
    table = pl.DataFrame(X).with_columns(y=random.poisson(np.exp(X[:, 0] / 2)), t=pl.int_range(600))
    fit = partial(riskfit.fit, "y ~ . - t", table, loss="poisson", penalty="lasso")
    times, _ = race({x: partial(fit, time=x) for x in ("t", False)}, rounds=1, patience=1)
    within("Tuned Poisson lasso with `time`, 600 x 10", times["t"], "without", times[False], 5)
    fit = partial(riskfit.fit, f"y ~ {COLUMNS}", panel(2 * 10**6).with_row_index("t"))
    times, _ = race({x: partial(fit, time=x) for x in ("t", False)})
    within("2M x 5 with `time`", times["t"], "without", times[False], 4)


def threads():
    table = panel(10**6, unit=100_000, year=10)
    for work, formula, loss in [
        ("Absorbed", f"y ~ {COLUMNS} | unit + year", "squared"),
        ("Logistic", f"yes ~ {COLUMNS}", "logistic"),
        ("Median", f"y ~ {COLUMNS}", "absolute"),
    ]:
        fit = partial(riskfit.fit, formula, table, loss=loss)
        times, _ = race({count: partial(fit, threads=count) for count in (1, 2)})
        faster(f"{work}, 1M x 5, on two threads", times[2], "one thread", times[1], 1.7)


def transforms():
    *_, frame, names = numbers(2 * 10**6, 32)
    positive = frame.with_columns(pl.col(names[:8]).exp())
    for term, width in {"log({})": 1, "scale({})": 1, "poly({}, 3)": 3, "ns({}, df=4)": 4}.items():
        terms = {"own": map(term.format, names[:8]), "plain": names[: 8 * width]}
        table = positive if term.startswith("log") else frame
        texts = {x: "y ~ " + " + ".join(own) for x, own in terms.items()}
        times, _ = race({x: partial(riskfit.fit, text, table) for x, text in texts.items()}, 3)
        work = f"2M rows, eight columns in `{term.format('x')}`"
        within(work, times["own"], f"{8 * width} plain columns", times["plain"], 2.5)


if __name__ == "__main__":
    parts = {x.__name__: x for x in (poisson, lasso, forecasts, pools, timed, threads, transforms)}
    print(machine())
    heading("Work", "riskfit", "Against", "Its time", "Ratio", "Target")
    for name in sys.argv[1:] or parts:
        parts[name]()
