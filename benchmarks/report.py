"""The report's time, size and memory on many rows: python benchmarks/report.py [ROWS]."""

import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from harness import heading, machine, process, row, seconds, verdict

import riskfit

FORMULAS = ("y ~ x0", "y ~ x0 + x1 + x2 + x3 + x4", "y ~ bs(x0, df=5) + x1 * g + x2 + x3 + x4")

# A fresh process, so that the time includes loading Matplotlib and the memory is the report's.
REPORT = """
import sys, time, riskfit
model, start, used = riskfit.load(sys.argv[1]), time.perf_counter(), time.process_time()
model.report(sys.argv[2], sys.argv[3])
print(time.perf_counter() - start, time.process_time() - used)
"""


def table(rows):
    """Heavy-tailed and uneven noise, which fills many of the figures' cells."""
    random = np.random.default_rng(0)
    x, g = random.normal(size=(5, rows)), random.integers(20, size=rows)
    y = x.sum(axis=0) + g / 10 + random.standard_t(5, rows) * np.exp(x[0] / 3)
    levels = pl.Series([f"level {i}" for i in range(20)], dtype=pl.Categorical).gather(g)
    return pl.DataFrame({"y": y, "g": levels} | {f"x{i}": column for i, column in enumerate(x)})


def main(most):
    print(f"From a Parquet file. {machine()}.")
    heading("Formula", "Rows", "Time", "CPU time", "Page", "Peak memory", "Under 10 s and 2 MB")
    with tempfile.TemporaryDirectory() as folder:
        saved, data, page = (Path(folder, name) for name in ("m.json", "d.parquet", "r.html"))
        for rows, formulas in ((most // 10, FORMULAS[-1:]), (most, FORMULAS)):
            table(rows).write_parquet(data)
            for formula in formulas:
                riskfit.fit(formula, data).save(saved)
                output, peak = process("-c", REPORT, saved, data, page)
                (taken, used), size = map(float, output.split()), page.stat().st_size / 1e6
                figures = (seconds(taken), seconds(used), f"{size:.2f} MB", f"{peak:.0f} MB")
                row(f"`{formula}`", f"{rows:,}", *figures, verdict(taken < 10 and size < 2))


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 10_000_000)
