"""Rows that are generated afresh for each pass are fitted in memory that does not grow."""

import tracemalloc

import numpy as np
import pytest
from support import close

import riskfit


def batches(count):
    for seed in range(count):
        x, noise = np.random.default_rng(seed).normal(size=(2, 20_000))
        yield {"x": x, "y": 1 + 2 * x + noise}


@pytest.mark.parametrize("options", [{"loss": "absolute"}, {"loss": "huber"}, {"penalty": "lasso"}])
def test_memory_is_flat(options):
    peaks = []
    for count in (4, 32):
        tracemalloc.start()
        model = riskfit.fit("y ~ x", lambda n=count: batches(n), memory=1e5, threads=1, **options)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    close(model.coef, [1, 2], 0.005)
    # The further rows are 9 MB.
    assert peaks[1] < peaks[0] + 2e6
