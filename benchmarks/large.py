"""Tables in files and streams. It writes 3 GB under TMPDIR. Name parts to run only those."""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow.parquet as pq
from harness import heading, machine, process, race, row, seconds, verdict

import riskfit

NAMES = [f"x{i}" for i in range(9)]
FORMULA = "y ~ " + " + ".join(NAMES)


def chunk(seed, rows=10**6):
    data = np.random.default_rng(seed).normal(size=(10, rows))
    data[0] += 1 + data[1:].sum(axis=0) / 3
    return pl.DataFrame(dict(zip(["y", *NAMES], data, strict=True)))


def fit(path, formula=FORMULA):
    output, peak = process("-m", "riskfit", "fit", path, formula, "--json")
    return [term["std_error"] for term in json.loads(output)["terms"]], peak


def write_csv(path, chunks, rows):
    with path.open("wb") as file:
        for seed in range(chunks):
            chunk(seed, rows).write_csv(file, include_header=not seed, float_precision=6)
    return path


def write_parquet(path, chunks):
    with pq.ParquetWriter(path, chunk(0, 1).to_arrow().schema, use_dictionary=False) as writer:
        for seed in range(chunks):
            writer.write_table(chunk(seed).to_arrow())
    return path


def size(path):
    return f"{path.stat().st_size / 1e6:,.0f} MB"


def ten_times(kind, small, large):
    times, results = race({"small": lambda: fit(small), "large": lambda: fit(large)}, rounds=3)
    growth, peaks = times["large"] / times["small"], [results[name][1] for name in times]
    against = f"{size(small)}: {seconds(times['small'])}, {peaks[0]:.0f} MB"
    goal = f"{growth:.1f}x the time; 12x, {verdict(growth <= 12)}"
    row(f"{size(large)} of {kind}", seconds(times["large"]), f"{peaks[1]:.0f} MB", against, goal)


def csv(folder):
    ten_times("CSV", write_csv(folder / "a.csv", 2, 10**6), write_csv(folder / "b.csv", 20, 10**6))


def parquet(folder):
    path = write_parquet(folder / "table.parquet", 31)
    script = (
        "import sys, polars as pl; pl.scan_parquet(sys.argv[1]).sum().collect(engine='streaming')"
    )
    times, results = race({"ours": lambda: fit(path), "scan": lambda: process("-c", script, path)})
    ratio, peak = times["ours"] / times["scan"], results["ours"][1]
    against = f"a bare Polars scan: {seconds(times['scan'])}"
    goal = f"{ratio:.1f}x the time; 4x and 600 MB, {verdict(ratio <= 4 and peak < 600)}"
    row(f"{size(path)} of Parquet", seconds(times["ours"]), f"{peak:.0f} MB", against, goal)
    ten_times("Parquet", write_parquet(folder / "tenth.parquet", 3), write_parquet(path, 30))


TRUTH = np.array([1.0, 2, -1, 0.5, 0, 3])


def stream():
    for seed in range(4000):
        rng = np.random.default_rng(seed)
        x = rng.random((5, 250_000))
        y = TRUTH[0] + np.einsum("i,ij->j", TRUTH[1:], x) + (rng.random(250_000) - 0.5) * (1 + x[0])
        yield {"y": y, **{f"x{i}": column for i, column in enumerate(x)}}


def fit_stream():
    model = riskfit.fit("y ~ .", stream)
    assert model.n == 10**9
    print(np.abs((model.coef - TRUTH) / model.se).max())


def billion(_folder):
    code = "import sys; sys.path[0] = sys.argv[1]; import large; large.fit_stream()"
    times, results = race({"ours": lambda: process("-c", code, Path(__file__).parent)}, rounds=0)
    worst, peak = float(results["ours"][0]), results["ours"][1]
    goal = f"within {worst:.1f} standard errors; 4, {verdict(worst < 4)}"
    row(
        "1 billion rows x 5, generated",
        seconds(times["ours"]),
        f"{peak:.0f} MB",
        "the true coefficients",
        goal,
    )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (csv, parquet, billion)}
    print(machine())
    heading("Whole process", "Time", "Peak memory", "Against", "Result and target")
    for name in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder))
