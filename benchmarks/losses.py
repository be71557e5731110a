"""Time the median, Huber's loss and tuned ridge, each with its risk, against one fit by a peer.

python benchmarks/losses.py [ROWS]
"""

import sys

import numpy as np
from harness import agree, machine, race, ratio_heading, ratio_row
from sklearn.linear_model import HuberRegressor, RidgeCV
from statsmodels.regression.quantile_regression import QuantReg

import riskfit


def coefficients(estimator):
    return np.append(estimator.intercept_, estimator.coef_)


def median(X, y):
    design = np.column_stack([np.ones(len(y)), X])
    times, fits = race(
        {
            "ours": lambda: riskfit.fit_arrays(X, y, loss="absolute"),
            "peer": lambda: QuantReg(y, design).fit(0.5),
        },
        rounds=3,
    )
    # The peer's iteration stops short of the minimum.
    agree(fits["ours"].coef, fits["peer"].params, 1e-3)
    assert fits["ours"].risk.training <= np.abs(fits["peer"].resid).mean() * (1 + 1e-12)
    ratio_row("Median, with its risk", times["ours"], "statsmodels QuantReg", times["peer"], 3)


def huber(X, y):
    times, fits = race(
        {
            "ours": lambda: riskfit.fit_arrays(X, y, loss="huber"),
            "peer": lambda: HuberRegressor(alpha=0).fit(X, y),
        }
    )
    # The peer has another rule for delta, so the answers are compared at its own.
    delta = fits["peer"].epsilon * fits["peer"].scale_
    agree(riskfit.fit_arrays(X, y, loss=f"huber:{delta}").coef, coefficients(fits["peer"]), 1e-3)
    ratio_row("Huber, with its risk", times["ours"], "HuberRegressor", times["peer"], 2)


def ridge(X, y):
    standard = (X - X.mean(axis=0)) / X.std(axis=0)
    alphas = riskfit.fit_arrays(standard, y, penalty="ridge").path["strength"].to_numpy() * len(y)
    times, fits = race(
        {
            "ours": lambda: riskfit.fit_arrays(standard, y, penalty="ridge"),
            "grid": lambda: RidgeCV(alphas).fit(standard, y),
            "default": lambda: RidgeCV().fit(standard, y),
        }
    )
    # The two choose among equally good strengths, so the answers are compared at the peer's.
    same = riskfit.fit_arrays(standard, y, penalty=f"ridge:{fits['grid'].alpha_ / len(y)}")
    agree(same.coef, coefficients(fits["grid"]))
    work = "Tuned ridge, with its risk"
    ratio_row(work, times["ours"], f"RidgeCV, the same {len(alphas)} strengths", times["grid"], 10)
    ratio_row(work, times["ours"], "RidgeCV, its default 3 strengths", times["default"])


def main(rows=1_000_000):
    random = np.random.default_rng(0)
    X = random.normal(size=(rows, 10))
    y = 1 + X @ random.normal(size=10) + random.standard_t(5, size=rows)
    print(f"{rows:,} x 10 on {machine()}")
    ratio_heading()
    for benchmark in (median, huber, ridge):
        benchmark(X, y)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
