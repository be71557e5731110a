"""Flexible fits against tuned LightGBM, and curves against mgcv, which needs R.

python benchmarks/flexible.py [tables] [ames] [risk] [mgcv] [curves]
"""

import subprocess
import sys
from pathlib import Path
from statistics import geometric_mean
from tempfile import TemporaryDirectory
from time import process_time

import lightgbm
import numpy as np
import polars as pl
from harness import heading, machine, ratio_heading, ratio_row, row, seconds, verdict
from real_tables import RAW_AMES, TABLES, split, tuned_lightgbm

import riskfit


def timed(call, *arguments, **options):
    """The result, and the processor seconds that it took."""
    start = process_time()
    return call(*arguments, **options), process_time() - start


def rmse(model, test):
    """Every row must have a prediction."""
    return float(np.sqrt(np.mean((model.predict(test) - test["y"].to_numpy()) ** 2)))


def compared(name, table, seed=0):
    train, test = split(table, seed)
    model, ours = timed(riskfit.fit, "y ~ .", train, flexible=True)
    error, (peer, theirs) = rmse(model, test), tuned_lightgbm(train, test)
    figures = (f"{len(train):,}", f"{error:.4g}", f"{peer:.4g}", f"{error / peer:.3f}")
    row(name, *figures, seconds(ours), seconds(theirs))
    return error / peer, ours, theirs


COLUMNS = ("Table", "Rows", "Test RMSE", "LightGBM's", "Ratio", "Time", "LightGBM's")


def tables():
    heading(*COLUMNS)
    ratios, ours, theirs = np.array([compared(*pair) for pair in TABLES.items()]).T
    mean, close, time = geometric_mean(ratios), (ratios <= 1.02).sum(), ours.sum() / theirs.sum()
    print(f"\nGeometric mean {mean:.3f} (at most 1.04: {verdict(mean <= 1.04)})")
    print(f"{close} within 2% (7 or more: {verdict(close >= 7)})")
    print(f"{time:.2f} times the search's time (at most 3: {verdict(time <= 3)})")


def ames():
    heading(*COLUMNS)
    mean = geometric_mean(compared(f"raw ames, split {i}", RAW_AMES, i)[0] for i in range(4))
    print(f"\nGeometric mean {mean:.3f} (at most 1.05: {verdict(mean <= 1.05)})")


def risk(samples=4):
    """The truth is a fit's mean loss on the table's test rows."""
    heading("Table", "Median estimate over truth", "Covered")
    found = []
    for name, table in TABLES.items():
        train, test = split(table)
        for seed in range(samples):
            model = riskfit.fit("y ~ .", train.sample(300, random_state=seed), flexible=True)
            truth, (low, high) = rmse(model, test) ** 2, model.risk.interval()
            found.append((model.risk.estimate / truth, low <= truth <= high))
        ratios, hits = np.array(found[-samples:]).T
        row(name, f"{np.median(ratios):.2f}", f"{hits.mean():.0%}")
    median, covered = np.median(np.array(found)[:, 0]), np.array(found)[:, 1].mean()
    print(f"\nMedian {median:.3f} (0.96 to 1.15: {verdict(0.96 <= median <= 1.15)})")
    print(f"{covered:.0%} covered (86% or more: {verdict(covered >= 0.86)})")


def in_r(data, script):
    """The numbers that a script prints. It has the table as `d`."""
    with TemporaryDirectory() as folder:
        data.write_csv(path := Path(folder, "data.csv"))
        start = f'suppressMessages(library(mgcv)); d <- read.csv("{path}", colClasses="numeric"); '
        output = subprocess.check_output(["Rscript", "-e", start + script], text=True)
    return np.array(output.split(), float)


# How to draw x, and the true mean.
TRUTHS = {
    "a line": (lambda random, n: random.random(n), lambda x: 2 * x),
    "a wave": (lambda random, n: random.random(n), lambda x: np.sin(2 * np.pi * x)),
    "a bump": (lambda random, n: random.random(n), lambda x: x + 2 * np.exp(-200 * (x - 0.5) ** 2)),
    "a wave, normal x": (lambda random, n: random.normal(size=n), lambda x: np.sin(2 * x)),
    "a log, skewed x": (lambda random, n: random.lognormal(size=n), np.log),
    "40 levels": (lambda random, n: random.integers(0, 40, n), lambda x: 0.3 * np.sin(x * x)),
}


def mgcv(samples=12, n=500):
    """The root mean squared distance from the true mean, over the training rows."""
    heading("Truth", "riskfit", "mgcv, REML", "Ratio")
    for name, (draw, mean) in TRUTHS.items():
        random, pooled = np.random.default_rng(0), "levels" in name
        x = draw(random, samples * n)
        data = pl.DataFrame({"x": x, "mean": mean(x), "y": mean(x) + random.normal(0, 0.5, len(x))})
        data = data.with_columns(sample=np.arange(len(x)) // n)
        ours = [
            (
                (
                    riskfit.fit("y ~ pool(x)" if pooled else "y ~ s(x)", own).predict(own)
                    - own["mean"].to_numpy()
                )
                ** 2
            ).mean()
            for own in data.partition_by("sample")
        ]
        term = 's(g, bs="re")' if pooled else "s(x, k=20)"
        theirs = in_r(
            data,
            "for (e in split(d, d$sample)) { e$g <- factor(e$x); "
            f'cat(mean((fitted(gam(y ~ {term}, data=e, method="REML")) - e$mean)^2), "") }}',
        )
        ours, theirs = np.mean(ours) ** 0.5, theirs.mean() ** 0.5
        row(name, f"{ours:.4f}", f"{theirs:.4f}", f"{ours / theirs:.2f}")


def curves(n=1_000_000):
    """Processor seconds. Only riskfit estimates its risk as well."""
    random = np.random.default_rng(0)
    X = random.random((n, 8))
    y = np.sin(X * np.arange(1, 9)).sum(axis=1) + random.normal(size=n)
    data = pl.DataFrame({f"x{i}": column for i, column in enumerate(X.T)} | {"y": y})
    formula = "y ~ " + " + ".join(f"s(x{i})" for i in range(8))
    ours = min(timed(riskfit.fit, formula, data)[1] for _ in range(3))
    trees = timed(lightgbm.train, {"verbose": -1}, lightgbm.Dataset(X, y))[1]
    (bam,) = in_r(data, f"cat(sum(system.time(bam({formula}, data=d, discrete=TRUE))[1:2]))")
    ratio_heading()
    ratio_row("8 curves on 1M rows", ours, "LightGBM's defaults", trees, 3)
    ratio_row("8 curves on 1M rows", ours, "mgcv's bam", bam, 8)


if __name__ == "__main__":
    print(machine())
    parts = {part.__name__: part for part in (tables, ames, risk, mgcv, curves)}
    for name in sys.argv[1:] or parts:
        parts[name]()
