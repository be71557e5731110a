"""Least squares in memory, against its peers. Name parts, such as `dense`, to run only those."""

import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import polars as pl
from harness import (
    agree,
    heading,
    machine,
    process,
    race,
    ratio_heading,
    ratio_row,
    row,
    seconds,
    verdict,
)

import riskfit

SHAPES = {"10M x 5": (10**7, 5, 8), "4M x 20": (4 * 10**6, 20, 7), "1M x 100": (10**6, 100, 3)}


def numbers(rows, columns, seed=0):
    """Column-major, so that a frame and a matrix can share it. The response is last."""
    data = np.random.default_rng(seed).normal(size=(columns + 1, rows))
    data[-1] = 1 + data[-1] * np.exp(data[0] / 4) + data[:-1].sum(axis=0) / np.sqrt(columns)
    names = [f"x{i}" for i in range(columns)]
    return data[:-1].T, data[-1], pl.DataFrame(dict(zip([*names, "y"], data, strict=True))), names


def fastest(times, prefix):
    return min(value for name, value in times.items() if name.startswith(prefix))


def dense():
    for shape, (rows, columns, target) in SHAPES.items():
        _dense(shape, *numbers(rows, columns), target)


def _dense(shape, X, y, frame, names, target):
    import polars_ds as pds
    import statsmodels.api as sm
    from sklearn.linear_model import LinearRegression

    with_ones = sm.add_constant(X)
    times, results = race(
        {
            "ours": lambda: riskfit.least_squares(X, y),
            "sklearn": lambda: LinearRegression().fit(X, y).coef_,
        },
        rounds=7,
        patience=6,
    )
    agree(results["ours"][1:], results["sklearn"])
    ratio_row(f"`least_squares`, {shape}", times["ours"], "scikit-learn", times["sklearn"])

    report = pds.lin_reg_report(*names, target="y", add_bias=True, std_err="hc3")
    times, results = race(
        {
            "ours": lambda: riskfit.fit("y ~ .", frame).se,
            "pds": lambda: frame.select(report).to_series().struct.field("hc3_se"),
            "sm pinv": lambda: sm.OLS(y, with_ones).fit(cov_type="HC3").bse,
            "sm qr": lambda: sm.OLS(y, with_ones).fit("qr", cov_type="HC3").bse,
        },
        patience=10,
    )
    agree(results["ours"], np.roll(results["pds"], 1))
    agree(results["ours"], results["sm pinv"])
    work = f"`fit`, {shape}"
    ratio_row(work, times["ours"], "polars-ds HC3", times["pds"], target)
    ratio_row(work, times["ours"], "statsmodels HC3", fastest(times, "sm"), 25)


def _pyfixest(formula, frame, vcov):
    import pyfixest as pf

    options = {"lean": True, "copy_data": False, "store_data": False}
    return pf.feols(formula, frame, vcov=vcov, **options)


def categories():
    *_, frame, names = numbers(10**6, 10)
    rng = np.random.default_rng(1)
    a, b = rng.integers(500, size=10**6), rng.integers(50, size=10**6)
    frame = frame.with_columns(pl.col("y") + np.sin(a) + np.cos(b), a=a, b=b)
    frame = frame.with_columns(a=pl.format("store {}", "a"), b=pl.format("week {}", "b"))
    text, terms = frame.to_pandas(), " + ".join(names)
    coded = text.astype({"a": "category", "b": "category"})
    times, results = race(
        {
            "ours": lambda: riskfit.fit(f"y ~ {terms} + a + b", frame),
            "pf text": lambda: _pyfixest(f"y ~ {terms} | a + b", text, "hetero"),
            "pf coded": lambda: _pyfixest(f"y ~ {terms} | a + b", coded, "hetero"),
        },
        rounds=7,
    )
    agree(results["ours"].coef[1:11], results["pf coded"].coef())
    agree(results["ours"].se[1:11], results["pf coded"].se(), 1e-3)
    work = "`fit`, 1M x 10 and text of 500 and 50 levels"
    ratio_row(work, times["ours"], "pyfixest, absorbing both", fastest(times, "pf"), 4)


def clusters():
    for count in (100_000, 50):
        _clusters(count, *numbers(10**6, 10)[2:])


def _clusters(count, frame, names):
    frame = frame.with_columns(c=np.random.default_rng(1).integers(count, size=10**6))
    table, formula = frame.to_pandas(), "y ~ " + " + ".join(names)
    times, results = race(
        {
            "ours": lambda: riskfit.fit(formula, frame, cluster="c"),
            "pf": lambda: _pyfixest(formula, table, {"CRV1": "c"}),
        },
        rounds=7,
    )
    agree(riskfit.fit(formula, frame, cluster="c", vcov="CR1").se, results["pf"].se())
    ratio_row(
        f"`fit` with CR3, 1M x 10 in {count:,} clusters",
        times["ours"],
        "pyfixest CR1",
        times["pf"],
        1,
    )


def small():
    import statsmodels.formula.api as smf

    frame = numbers(200, 2)[2].with_columns(g=np.array(list("abcd"))[np.arange(200) % 4])
    table, formula = frame.to_pandas(), "y ~ x0 + x1 + g"
    times, results = race(
        {
            "polars": lambda: [riskfit.fit(formula, frame).coef for _ in range(100)],
            "pandas": lambda: [riskfit.fit(formula, table).coef for _ in range(100)],
            "sm": lambda: [smf.ols(formula, table).fit().params for _ in range(100)],
        },
        rounds=9,
    )
    agree(np.sort(results["polars"][0]), np.sort(results["sm"][0]))
    for kind in ("polars", "pandas"):
        work = f"`fit`, 200 rows with a category, from {kind}"
        ratio_row(work, times[kind] / 100, "statsmodels formula", times["sm"] / 100, 4)

    script = (
        "import sys, pandas as pd, statsmodels.formula.api as smf;"
        "print(smf.ols(sys.argv[2], pd.read_csv(sys.argv[1])).fit(cov_type='HC3').summary())"
    )
    with tempfile.TemporaryDirectory() as folder:
        frame.write_csv(path := Path(folder, "small.csv"))
        times, _ = race(
            {
                "ours": lambda: process("-m", "riskfit", "fit", path, formula),
                "sm": lambda: process("-c", script, path, formula),
            },
            rounds=9,
        )
    ratio_row(
        "`riskfit fit`, small CSV, whole process",
        times["ours"],
        "pandas and statsmodels",
        times["sm"],
        3,
    )


def exact():
    frame = numbers(4 * 10**6, 20)[2]
    collinear = frame.with_columns(x1=pl.col("x0") + 1e-7 * pl.col("x1"))
    times, results = race(
        {
            "plain": lambda: riskfit.fit("y ~ .", frame),
            "exact": lambda: riskfit.fit("y ~ .", collinear),
        }
    )
    assert [results[name].estimate.predictor.scaling.exact for name in times] == [False, True]
    agree(results["exact"].risk.estimate, results["plain"].risk.estimate)
    ratio_row(
        "`fit`, 4M x 20 in double-double", times["exact"], "our own float64", times["plain"], 0.25
    )


MEASURE = """
import resource, sys, time, numpy as np, riskfit
rows, columns, clusters = map(int, sys.argv[1:])
rng = np.random.default_rng(0)
data = rng.standard_normal((columns + 1, rows))
labels = rng.integers(clusters, size=rows) if clusters else None
before, start = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.perf_counter()
riskfit.fit_arrays(data[1:].T, data[0], cluster=labels)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / before)
"""


def memory():
    heading("Work", "Time", "Peak memory above the input", "Target")
    for work, shape, target in [
        ("10M x 5", (10**7, 5, 0), 200),
        ("100M x 5", (10**8, 5, 0), 200),
        ("1M x 100 in 100,000 shuffled clusters", (10**6, 100, 100_000), 1000),
    ]:
        output, peak = process("-c", MEASURE, *shape)
        elapsed, growth = map(float, output.split())
        extra = peak - peak / growth
        row(work, seconds(elapsed), f"{extra:.0f} MB", f"{target:,} MB, {verdict(extra < target)}")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    parts = {part.__name__: part for part in (dense, categories, clusters, small, exact, memory)}
    print(machine())
    ratio_heading()
    for name in sys.argv[1:] or parts:
        parts[name]()
