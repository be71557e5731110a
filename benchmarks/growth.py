"""Grow rows, columns, levels, series and periods tenfold in turn, for each kind of fit.

It lists any fit whose processor time or memory grows faster than its job, or falls. Name kinds of
fit to run only those. It takes about a minute.
"""

import sys
import tracemalloc
from time import process_time

import numpy as np
import polars as pl
from harness import heading, machine, row

import riskfit

BASE = {"rows": 4000, "columns": 3, "levels": 30, "series": 30, "periods": 12}
# How many times the work grows. Cross-products take the square of the columns.
JOB = dict.fromkeys(BASE, 10) | {"columns": 100}
# Timing is this noisy, and sorting or a few more steps may add as much.
SLACK = 1.5
PLAIN, GROUPED, TIMED = ("rows", "columns"), ("rows", "columns", "levels"), ("series", "periods")
IN_TIME = {"time": "t", "series": "id"}
# Each is a formula, in which X stands for the columns; its options; and the sizes that it has.
KINDS = {
    "squared": ("y ~ X", {}, PLAIN),
    "category": ("y ~ X + C(g)", {}, GROUPED),
    "clustered": ("y ~ X", {"cluster": "g"}, GROUPED),
    "absorbed": ("y ~ X | g", {}, GROUPED),
    "pooled": ("y ~ X + pool(g)", {}, GROUPED),
    "curve": ("y ~ X + s(z)", {}, PLAIN),
    "lasso": ("y ~ X", {"penalty": "lasso"}, PLAIN),
    "median": ("y ~ X", {"loss": "absolute"}, PLAIN),
    "huber": ("y ~ X", {"loss": "huber"}, PLAIN),
    "poisson": ("count ~ X | g", {"loss": "poisson"}, GROUPED),
    "flexible": ("y ~ X + C(g)", {"flexible": True}, GROUPED),
    "forecast": ("y ~ X + lag(y)", IN_TIME, TIMED),
    "pooled forecast": ("y ~ X + lag(y) + pool(id)", IN_TIME, TIMED),
}


def cost(formula, options, rows, columns, levels, series, periods):
    """Processor seconds on one thread, and the peak bytes that Python and NumPy hold."""
    random, rows = np.random.default_rng(0), series * periods if "time" in options else rows
    table = {f"x{i}": x for i, x in enumerate(random.normal(size=(columns, rows)))}
    formula, (t, names) = formula.replace("X", " + ".join(table)), divmod(np.arange(rows), series)
    g, z = random.integers(levels, size=rows), random.uniform(size=rows)
    linear = table["x0"] / 2 + np.sin(6 * z) / 2 + np.sin(g) / 2
    table |= {"y": linear + random.normal(size=rows), "count": random.poisson(np.exp(linear))}
    table = pl.DataFrame(table | {"g": g, "z": z, "t": t, "id": names})
    tracemalloc.start()
    riskfit.fit(formula, table, threads=1, **options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    start = process_time()
    riskfit.fit(formula, table, threads=1, **options)
    return process_time() - start, peak


if __name__ == "__main__":
    print(machine())
    heading("Fit", "Ten times the", "Time", "Memory", "")
    for kind in sys.argv[1:] or KINDS:
        formula, options, sizes = KINDS[kind]
        cost(formula, options, **BASE)
        before = cost(formula, options, **BASE)
        for size in sizes:
            ratios = np.divide(cost(formula, options, **BASE | {size: 10 * BASE[size]}), before)
            grows, falls = ratios.max() > SLACK * JOB[size], ratios.min() < 1 / SLACK
            remark = "GROWS FASTER THAN THE JOB" if grows else "FALLS" if falls else ""
            row(kind, size, *(f"{ratio:.3g}x" for ratio in ratios), remark)
