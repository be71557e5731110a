"""Our Student's t against SciPy's."""

import numpy as np
import pytest
from scipy import stats
from support import close

from riskfit.inference.student import critical, tail

FREEDOMS = [1, 1.5, 2, 3, 7.3, 30, 199, 201, 5000, 19_999, 20_000, 1e6, 1e12, np.inf]


@pytest.mark.parametrize("freedom", FREEDOMS)
def test_tails(freedom):
    t = np.array([0, 1e-4, 0.1, 1, 1.7, 1.74, -2, 3, 8, 20, 1e3, 1e30, np.inf, np.nan])
    close([tail(value, freedom) for value in t.tolist()], stats.t.sf(abs(t), freedom), 1e-10)


@pytest.mark.parametrize("freedom", FREEDOMS)
def test_critical_values(freedom):
    levels = np.array([0.01, 0.5, 0.9, 0.95, 0.999, 1 - 1e-9, 1 - 1e-15])
    found = [critical(level, freedom) for level in levels.tolist()]
    close(stats.t.sf(found, freedom), (1 - levels) / 2, 1e-10)


@pytest.mark.parametrize("freedom", [0, -1, np.nan])
def test_no_degrees_of_freedom_give_no_figure(freedom):
    assert np.isnan([tail(1, freedom), critical(0.95, freedom)]).all()


def test_one_degree_of_freedom_is_cauchy():
    """Near zero this is more exact than SciPy."""
    t = np.logspace(-12, 12, 25)
    close([tail(value, 1) for value in t.tolist()], np.arctan(1 / t) / np.pi, 1e-14)
