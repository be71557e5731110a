"""How near `headroom` comes to a known approximation error, and how often it claims a false gain.

python benchmarks/headroom.py [SAMPLES]
"""

import sys

import numpy as np
from harness import heading, row

import riskfit

FORMULA = "y ~ a + b + c + d"
# What the truth adds to a line. Each is uncorrelated with the predictors, and has this variance.
BENDS = {
    "a²/2": (lambda a, b: a**2 / 2, 0.5),
    "a²/4": (lambda a, b: a**2 / 4, 0.125),
    "a·b": (lambda a, b: a * b, 1.0),
    "a·b/3": (lambda a, b: a * b / 3, 1 / 9),
}
NOISES = {
    "Normal": lambda random, a: random.normal(size=len(a)),
    "Uneven": lambda random, a: random.normal(size=len(a)) * np.exp(a / 2),
    "Student's t₅": lambda random, a: random.standard_t(5, len(a)),
}


def sample(seed, rows, bend=lambda a, b: 0, noise=NOISES["Normal"]):
    random = np.random.default_rng([seed, rows])
    columns = dict(zip("abcd", random.normal(size=(4, rows)), strict=True))
    a, b = columns["a"], columns["b"]
    return columns | {"y": sum(columns.values()) / 2 + bend(a, b) + noise(random, a)}


def headroom(table):
    return riskfit.fit(FORMULA, table).headroom(table)


def main(samples=40):
    heading("Truth adds, 8,000 rows", "Gain over truth", "Within 20%", "First term's gain")
    for name, (bend, error) in BENDS.items():
        found = [headroom(sample(seed, 8000, bend)) for seed in range(samples)]
        ratios = np.array([each.gain for each in found]) / error
        first = np.median([each.suggestions["gain"].max() or 0 for each in found]) / error
        near = np.mean(np.abs(ratios - 1) <= 0.2)
        row(name, f"{np.median(ratios):.2f}", f"{near:.0%}", f"{first:.2f}")
    sizes = (200, 2000, 8000)
    heading("Linear truth: gains claimed", *(f"{rows:,} rows" for rows in sizes))
    for name, noise in NOISES.items():
        tables = ([sample(seed, n, noise=noise) for seed in range(samples)] for n in sizes)
        claims = ([headroom(table).interval()[0] > 0 for table in own] for own in tables)
        row(name, *(f"{np.mean(own):.0%}" for own in claims))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
