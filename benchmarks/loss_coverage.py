"""How often the 95% risk interval holds a fit's true risk, for each loss at n = 200 and p = 5.

python benchmarks/loss_coverage.py [SAMPLES]
"""

import sys

import numpy as np
from harness import heading, row
from scipy import special

import riskfit
from riskfit import lab

ROWS, COEFFICIENTS, FRESH_ROWS = 200, 5, 400_000
POPULATIONS = ("gaussian", "heteroskedastic", "t5")
# Under standard normal noise, the best predictor misses these thresholds at these rates.
THRESHOLDS = [f"threshold:{-special.ndtri(rate / 2):.3g}" for rate in (0.005, 0.3, 0.95)]
LOSSES = ["absolute", "quantile:0.9", "huber", "quartic", "exponential", *THRESHOLDS]
METHODS = [("loss", loss) for loss in LOSSES] + [("penalty", "ridge"), ("penalty", "lasso")]


def coverage(name, options, samples):
    """The true risk is the mean loss on fresh rows."""
    population, covered = lab.population(name, p=COEFFICIENTS), 0
    X, y = population.sample(FRESH_ROWS, seed=0)
    for seed in range(1, samples + 1):
        model = riskfit.fit_arrays(*population.sample(ROWS, seed=seed), seed=seed, **options)
        low, high = model.risk.interval()
        covered += low <= model.loss.value(y - model.coef[0] - X @ model.coef[1:]).mean() <= high
    return covered / samples


def main(samples=500):
    error = np.sqrt(0.95 * 0.05 / samples)
    print(f"{samples} samples a cell, so a figure near 95% has a standard error of {error:.1%}")
    heading("Method", *POPULATIONS)
    for option, text in METHODS:
        row(text, *(f"{coverage(name, {option: text}, samples):.1%}" for name in POPULATIONS))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
