"""Absorbed and pooled categories. It writes 4 GB under TMPDIR. Name parts to run only those."""

import json
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from harness import agree, heading, machine, process, race, row, seconds, verdict

import riskfit

NUMBERS = " + ".join(f"x{i}" for i in range(5))
YEARS = 10


def panel(workers=100_000, firms=1, distant=0.0, first=0):
    """On 5% of rows a worker moves up to 10 firms along a ring, and on `distant` anywhere."""
    random, shape = np.random.default_rng(first), (workers, YEARS)
    moves = (random.random(shape) < 0.05) * random.choice([*range(-10, 0), *range(1, 11)], shape)
    moves += (random.random(shape) < distant) * random.integers(0, firms, shape)
    firm = ((random.integers(0, firms, (workers, 1)) + moves.cumsum(axis=1)) % firms).ravel()
    worker, year = (places.ravel() for places in np.indices(shape))
    effects = random.normal(size=workers)[worker] + random.normal(size=firms)[firm] + year / 10
    x = random.normal(size=(5, len(worker))) + effects / 2
    y = x.sum(axis=0) + effects + random.normal(size=len(worker))
    labels = {"worker": first + worker, "year": 2000 + year, "firm": firm}
    return pd.DataFrame({"y": y, **{f"x{i}": own for i, own in enumerate(x)}, **labels})


def against_pyfixest(work, data, absorbed, target, rounds):
    import pyfixest

    formula = f"y ~ {NUMBERS} | {absorbed}"
    options = {"demeaner": pyfixest.LsmrDemeaner()} if "firm" in absorbed else {}
    times, fits = race(
        {
            "ours": lambda: riskfit.fit(formula, data, cluster="worker", vcov="CR1"),
            "theirs": lambda: pyfixest.feols(formula, data, {"CRV1": "worker"}, **options),
        },
        rounds,
    )
    agree(fits["ours"].coef, fits["theirs"].coef())
    agree(fits["ours"].se, fits["theirs"].se(), 1e-4)
    with tempfile.TemporaryDirectory() as folder:
        fits["ours"].save(path := Path(folder) / "model.json")
        size = path.stat().st_size / 1e6
    ratio = times["theirs"] / times["ours"]
    goal = f"{target:g}x, {verdict(ratio >= target)}" if target else ""
    row(work, *map(seconds, times.values()), f"{ratio:.2g}x", goal, f"{size:.1f} MB")


def speed():
    heading("1M rows, 100,000 workers, 10 years", "riskfit", "pyfixest", "Ratio", "Target", "File")
    against_pyfixest("No firms", panel(), "worker + year", 4, 6)
    against_pyfixest("The same, shuffled", panel().sample(frac=1), "worker + year", 4, 4)


def firms():
    heading("The same with", "riskfit", "pyfixest's LSMR", "Ratio", "Target", "File")
    for count, distant, target in ((4_000, 0, 1), (20_000, 0, 0.4), (20_000, 0.002, None)):
        work = f"{count:,} firms" + ", and distant moves" * bool(distant)
        against_pyfixest(
            work, panel(firms=count, distant=distant), "worker + firm + year", target, 1
        )


def pooled():
    """The excess error over that of the shrinkage which knows the slope and both variances."""
    random, levels = np.random.default_rng(0), 50_000
    g, x = random.integers(0, levels, 250_000), random.normal(size=250_000)
    effects, noise = random.normal(size=levels)[g] / 2, random.normal(size=250_000)
    data = {"y": x + effects + noise, "x": x, "g": g}
    times, fits = race({"": lambda: riskfit.fit("y ~ x + pool(g)", data)}, 2)
    ideal = (np.bincount(g, effects + noise) / (np.bincount(g) + 4))[g]
    ratio = np.mean((fits[""].predict(data) - x - effects) ** 2) / np.mean((ideal - effects) ** 2)
    heading("pool(g)", "Time", "Squared error over ideal shrinkage's", "Target")
    row("50,000 levels", seconds(times[""]), f"{ratio:.4f}", f"1.02, {verdict(ratio <= 1.02)}")


def large():
    heading("50M rows and 5M workers, from Parquet", "CPU time", "Time", "Peak memory", "Target")
    code = (
        "import riskfit, sys, time; start = time.perf_counter(); "
        "riskfit.fit(*sys.argv[1:], cluster='worker'); "
        "print([time.process_time(), time.perf_counter() - start])"
    )
    with tempfile.TemporaryDirectory() as folder:
        path, schema = Path(folder) / "panel.parquet", pa.table(panel(1)).schema
        with pq.ParquetWriter(path, schema, use_dictionary=False, compression="none") as writer:
            for first in range(0, 5_000_000, 100_000):
                writer.write_table(pa.table(panel(first=first)))
        output, peak = process("-c", code, f"y ~ {NUMBERS} | worker + year", path)
    goal = f"2 GB, {verdict(peak < 2000)}"
    row("With 10 years", *map(seconds, json.loads(output)), f"{peak:,.0f} MB", goal)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print(machine())
    parts = {part.__name__: part for part in (speed, firms, pooled, large)}
    for name in sys.argv[1:] or parts:
        parts[name]()
