"""Time other losses and tuned ridge, each with its risk, against one fit by a peer.

python benchmarks/losses.py [ROWS [median] [huber] [links] [ridge]]
"""

import sys

import numpy as np
from glum import GeneralizedLinearRegressor
from harness import agree, machine, race, ratio_heading, ratio_row
from sklearn.linear_model import HuberRegressor, LogisticRegression, PoissonRegressor, RidgeCV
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
            "squared": lambda: riskfit.fit_arrays(X, y),
        }
    )
    # The peer has another rule for delta, so the answers are compared at its own.
    delta = fits["peer"].epsilon * fits["peer"].scale_
    agree(riskfit.fit_arrays(X, y, loss=f"huber:{delta}").coef, coefficients(fits["peer"]), 1e-3)
    ratio_row("Huber, with its risk", times["ours"], "HuberRegressor", times["peer"], 2)
    ratio_row(
        "Huber, with its risk", times["ours"], "riskfit's squared loss", times["squared"], 0.1
    )


def links(X, _):
    random, linear = np.random.default_rng(1), X.sum(axis=1) / 3
    options = {"solver": "newton-cholesky"}
    yes = random.random(len(X)) < 1 / (1 + np.exp(-linear))
    link("logistic", X, yes * 1.0, LogisticRegression(C=np.inf, **options), "binomial")
    counts = random.poisson(np.exp(linear / 2))
    link("poisson", X, counts * 1.0, PoissonRegressor(alpha=0, **options), "poisson")


def link(loss, X, y, peer, family):
    times, fits = race(
        {
            "ours": lambda: riskfit.fit_arrays(X, y, loss=loss),
            "peer": lambda: peer.fit(X, y),
            "glum": lambda: GeneralizedLinearRegressor(family=family, alpha=0).fit(X, y),
        }
    )
    # The peers' default tolerances stop short of the minimum.
    for name in ("peer", "glum"):
        agree(fits["ours"].coef, coefficients(fits[name]), 1e-3)
    work, name = f"{loss.title()}, with its risk", f"{type(peer).__name__}, newton-cholesky"
    ratio_row(work, times["ours"], name, times["peer"], 1.5)
    ratio_row(work, times["ours"], "glum", times["glum"])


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


def main(rows=1_000_000, *parts):
    rows = int(rows)
    random = np.random.default_rng(0)
    X = random.normal(size=(rows, 10))
    y = 1 + X @ random.normal(size=10) + random.standard_t(5, size=rows)
    print(f"{rows:,} x 10 on {machine()}")
    ratio_heading()
    for benchmark in (median, huber, links, ridge):
        if benchmark.__name__ in parts or not parts:
            benchmark(X, y)


if __name__ == "__main__":
    main(*sys.argv[1:])
