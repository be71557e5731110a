"""How often 90% prediction intervals cover held-out diamonds, the table that plotnine ships."""

import numpy as np
import polars as pl
from harness import heading, row
from plotnine.data import diamonds

import riskfit

SPLITS = 100


def covered(table, seed):
    """Overall and over 2 carats: for our intervals, and then for one width for all."""
    shuffled = table[np.random.default_rng(seed).permutation(len(table))]
    training, new = shuffled[: len(table) * 4 // 5], shuffled[len(table) * 4 // 5 :]
    model = riskfit.fit("price ~ carat + cut + color + clarity", training)
    for kind in ("empirical", "gaussian"):
        ends = model.predict_interval(new, 0.9, kind)
        inside = new["price"].is_between(ends["lower"], ends["upper"])
        yield inside.mean(), inside.filter(new["carat"] > 2).mean()


if __name__ == "__main__":
    table = pl.from_pandas(diamonds)
    shares = 100 * np.array([list(covered(table, seed)) for seed in range(SPLITS)])
    heading("Interval", "All stones", "Over 2 carats")
    for kind, share in zip(("empirical", "gaussian"), shares.swapaxes(0, 1), strict=True):
        row(f"`{kind}`", *(f"{x.mean():.1f}% ({x.min():.1f} to {x.max():.1f})" for x in share.T))
