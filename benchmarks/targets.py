"""The speed targets, each a ratio within one run. Name parts to run only those.

It takes about six minutes, and writes 3 GB under TMPDIR. RELEASED_PYTHON names a Python that has
riskfit 0.1.0, which `benchmarks/run` installs if it is not set.
"""

import json
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow.parquet as pq
from harness import agree, heading, machine, process, race, row, seconds, verdict
from large import FORMULA, chunk, fit, write_csv
from speed import SHAPES, fastest, numbers

import riskfit
from riskfit import _native
from riskfit.threads import ordered_map


def faster(work, ours, peer, theirs, bar):
    ratio = theirs / ours
    goal = f"{bar:g}x, {verdict(ratio >= bar)}"
    row(work, seconds(ours), peer, seconds(theirs), f"{ratio:.2f}x as fast", goal)


def within(work, ours, other, theirs, bar):
    ratio = ours / theirs
    goal = f"{bar:g}, {verdict(ratio <= bar)}"
    row(work, seconds(ours), other, seconds(theirs), f"{ratio:.2f} times the time", goal)


def dense():
    for shape, (rows, columns, _) in SHAPES.items():
        _dense(shape, *numbers(rows, columns))


def _dense(shape, X, y, frame, names):
    import polars_ds as pds
    from polars_ds.linear_models import LR

    def lin_reg(solver):
        options = {"add_bias": True, "solver": solver, "null_policy": "ignore"}
        return frame.select(pds.lin_reg(*names, target="y", **options)).item()

    by_rows, square = np.ascontiguousarray(X), np.random.default_rng(0).normal(size=(1500, 1500))
    pieces = [column[i : i + 10**6] for column in (*X.T, y) for i in range(0, len(y), 10**6)]
    times, results = race(
        {
            "fit": lambda: riskfit.fit("y ~ .", frame).coef,
            "rows": lambda: riskfit.least_squares(by_rows, y),
            "pds qr": lambda: lin_reg("qr"),
            "pds cholesky": lambda: lin_reg("choleskey"),
            "pds arrays": lambda: LR(has_bias=True, solver="choleskey").fit(X, y[:, None]),
            "read": lambda: list(ordered_map(np.max, pieces)),
            "blas": lambda: square @ square,
        },
        rounds=7,
        patience=4,
    )
    for ours in ("fit", "rows"):
        agree(results[ours], np.roll(results["pds cholesky"], 1))
    # Cross-products, whitening and the sandwich's meat each take half a square of multiply-adds.
    triangle = len(y) * (X.shape[1] + 2) ** 2 / 2 * times["blas"] / 1500**3
    limit = max(times["read"], triangle) + max(times["read"], 2 * triangle)
    peer = "polars-ds, bare coefficients", fastest(times, "pds")
    faster(f"`fit`, {shape}", times["fit"], *peer, 2)
    within(f"`fit`, {shape}", times["fit"], "the machine's limit", limit, 1.5)
    faster(f"`least_squares`, row-major {shape}", times["rows"], *peer, 3)


def builds():
    for shape, (rows, columns, _) in SHAPES.items():
        X, y, *_ = numbers(rows, columns)
        X = np.ascontiguousarray(X)
        calls = {name: partial(_fit_with, name, X, y) for name in _native.builds()}
        times, _ = race(calls, patience=3)
        _native.use(default := _native.builds()[0])
        if others := [name for name in times if name != default]:
            best = min(others, key=times.get)
            work = f"Default kernels, row-major {shape}"
            within(work, times[default], f"the best other build, {best}", times[best], 1.1)


def _fit_with(build, X, y):
    _native.use(build)
    return riskfit.fit_arrays(X, y)


# A term that stands with seven plain columns, and how many columns it makes.
TERMS = {"gappy": 1, "log(size)": 1, "scale(x0)": 1, "poly(x0, 3)": 3}
TERMS |= {"bs(x0, df=6)": 6, "ns(x0, df=4)": 4}


def formulas():
    *_, frame, names = numbers(2 * 10**6, 13)
    present = pl.Series(np.random.default_rng(1).random(len(frame)) > 0.05)
    frame = frame.with_columns(size=pl.col("x0").exp(), gappy=pl.when(present).then("x0"))
    for term, width in TERMS.items():
        terms = {"own": [term, *names[1:8]], "plain": names[: 7 + width]}
        texts = {name: "y ~ " + " + ".join(own) for name, own in terms.items()}
        fits, models = race({x: partial(riskfit.fit, text, frame) for x, text in texts.items()}, 7)
        assert len(models["own"].coef) == len(models["plain"].coef)
        predictions, _ = race({x: partial(model.predict, frame) for x, model in models.items()}, 7)
        what = "5% gaps in a column" if term == "gappy" else f"`{term}`"
        for call, times in (("fit", fits), ("predict", predictions)):
            work, plain = f"`{call}`, 2M rows with {what}", f"{7 + width} plain columns"
            within(work, times["own"], plain, times["plain"], 2.5)


def huber():
    random = np.random.default_rng(0)
    X = random.normal(size=(10**6, 10))
    y = 1 + X @ random.normal(size=10) + random.standard_t(5, size=10**6)
    times, _ = race({x: partial(riskfit.fit_arrays, X, y, loss=x) for x in ("huber", "squared")})
    within("Huber, 1M x 10", times["huber"], "squared loss", times["squared"], 10)


CATEGORY = """
import json, sys, time, numpy as np, polars as pl, riskfit
random, options = np.random.default_rng(0), json.loads(sys.argv[1])
X, levels = random.normal(size=(10, 10**6)), random.integers(500, size=10**6)
y = X.sum(axis=0) / 3 + np.sin(levels) + random.standard_t(5, 10**6)
frame = pl.DataFrame({"y": y, "g": levels, **{f"x{i}": x for i, x in enumerate(X)}})
frame = frame.with_columns(g=pl.format("store {}", "g"))
riskfit.fit("y ~ x0 + g", frame.filter(pl.col("g") < "store 101")[:500], **options)
times = []
while len(times) < 5 and sum(times) < 8:
    start = time.perf_counter()
    model = riskfit.fit("y ~ .", frame, **options)
    times.append(time.perf_counter() - start)
print(json.dumps([np.median(times), model.risk.estimate, *model.coef]))
"""


def categories():
    bare = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    pythons = (sys.executable, None), (os.environ["RELEASED_PYTHON"], bare)
    for work, options in (("Median", {"loss": "absolute"}), ("Tuned lasso", {"penalty": "lasso"})):
        script = ["-c", CATEGORY, json.dumps(options)]
        ours, old = (json.loads(subprocess.check_output([x, *script], env=e)) for x, e in pythons)
        agree(ours[1:], old[1:])
        faster(f"{work}, 1M x 10 and 500 levels", ours[0], "riskfit 0.1.0", old[0], 3)


def _with_text(seed):
    levels = pl.Series(np.random.default_rng(seed).integers(50, size=10**6))
    return chunk(seed).with_columns(g="store " + levels.cast(pl.String)).to_arrow()


def parquet():
    script = (
        "import sys, polars as pl; pl.scan_parquet(sys.argv[1])"
        ".select(pl.exclude('g').sum(), pl.col('g').str.len_bytes().sum())"
        ".collect(engine='streaming')"
    )
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "table.parquet")
        with pq.ParquetWriter(path, _with_text(0).schema, use_dictionary=["g"]) as writer:
            for seed in range(30):
                writer.write_table(_with_text(seed))
        calls = {"ours": lambda: fit(path, FORMULA + " + g")}
        times, results = race(calls | {"scan": lambda: process("-c", script, path)}, 3)
    work = f"30M rows of Parquet with text, in {results['ours'][1]:.0f} MB"
    within(work, times["ours"], "a bare Polars scan", times["scan"], 4)


def csv():
    script = (
        "import sys, pandas as pd, statsmodels.api as sm; d = pd.read_csv(sys.argv[1]);"
        "print(sm.OLS(d.pop('y'), sm.add_constant(d)).fit(cov_type='HC3').bse.tolist())"
    )
    with tempfile.TemporaryDirectory() as folder:
        path = write_csv(Path(folder, "table.csv"), 10, 630_000)
        calls = {"ours": lambda: fit(path), "sm": lambda: process("-c", script, path)}
        times, results = race(calls, 3, 30)
    agree(results["ours"][0], json.loads(results["sm"][0]))
    peer = f"pandas and statsmodels HC3, in {results['sm'][1]:,.0f} MB"
    faster(f"600 MB of CSV, in {results['ours'][1]:.0f} MB", times["ours"], peer, times["sm"], 3.5)


if __name__ == "__main__":
    parts = {x.__name__: x for x in (dense, builds, formulas, huber, categories, parquet, csv)}
    print(machine())
    heading("Work", "riskfit", "Against", "Its time", "Ratio", "Target")
    for name in sys.argv[1:] or parts:
        parts[name]()
