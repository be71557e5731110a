"""Data, oracles and comparisons that the tests share."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest

ROOT = Path(__file__).parents[1]
PENGUINS = ROOT / "examples" / "penguins.csv"
REFERENCE = ROOT.parent / "shared" / "reference"


def reference(name):
    """A reference file's JSON. The test is skipped where these files are absent."""
    if not (REFERENCE / name).exists():
        pytest.skip("the reference data is not in ../shared/reference")
    return json.loads((REFERENCE / name).read_text())


def in_two_batches(passes, x):
    """The result of a generator that yields the passes it needs over a column."""
    total = None
    try:
        while True:
            summarise, merge = passes.send(total)
            total = merge(summarise(x[:1233]), summarise(x[1233:]))
    except StopIteration as end:
        return end.value


def close(actual, expected, rtol=1e-9, atol=0.0):
    actual, expected = np.array(actual, dtype=float), np.array(expected, dtype=float)
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, rtol=rtol, atol=atol)


def sample(n=200, seed=0, levels=4, clusters=25):
    """A table with a curved mean, uneven noise, two categories, weights and clusters."""
    rng = np.random.default_rng(seed)
    x, z = rng.normal(size=(2, n))
    g, h = rng.permutation(n) % levels, rng.permutation(n) % 2
    c = rng.permutation(n) % clusters
    y = 1 + x + 0.3 * z**2 + g / levels + rng.normal(size=clusters)[c] / 2
    y += rng.normal(size=n) * np.exp(x / 3)
    names = np.array([f"g{level:03}" for level in range(levels)])
    columns = {"y": y, "x": x, "z": z, "g": names[g], "h": np.array(["no", "yes"])[h]}
    return pl.DataFrame(columns | {"w": rng.uniform(0.2, 3, n), "c": c})


def matrix(table, *columns):
    """An intercept, then each column, or the dummies of all but its first level."""
    parts = [np.ones(len(table))]
    for name in columns:
        values = table[name].to_numpy()
        parts += (
            [values == v for v in np.unique(values)[1:]] if values.dtype == object else [values]
        )
    return np.column_stack(parts).astype(float)


def solve(X, y, w=None):
    roots = np.ones(len(y)) if w is None else np.sqrt(w)
    return np.linalg.lstsq(X * roots[:, None], y * roots, rcond=None)[0]


def refits(X, y, w, groups):
    """By brute force: each row's residual without its group, and each group's coefficients."""
    residuals, coefficients = np.empty(len(y)), []
    for group in np.unique(groups):
        out = groups == group
        coefficients.append(solve(X[~out], y[~out], w[~out]))
        residuals[out] = y[out] - X[out] @ coefficients[-1]
    return residuals, np.array(coefficients)


def figures(model):
    """Every number that a least-squares fit reports."""
    glance = np.array(model.glance().row(0), dtype=float)
    return np.concatenate([model.coef, model.se, glance, [model.risk.regret_bound()]])


def python(*arguments, **options):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, **options)
