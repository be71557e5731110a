from functools import reduce

import numpy as np
import pytest
from support import close

from riskfit.show.figures.summaries import CELLS, Cloud, Distribution, largest


@pytest.mark.parametrize(("shift", "scale"), [(0, 1), (1e12, 1), (-3, 1e-200), (0, 1e200)])
def test_merged_clouds_count_as_a_histogram_of_the_whole_does(shift, scale):
    x, y = np.random.default_rng(0).standard_t(3, (2, 20_000))
    x = np.sort(x) * scale + shift
    parts = zip(np.array_split(x, 13), np.array_split(y, 13), strict=True)
    cloud = reduce(Cloud.merge, (Cloud.of(*part, True) for part in parts))
    expected = np.histogram2d(x, y, cloud.edges())[0].ravel()
    assert len(expected) <= (CELLS + 1) ** 2
    assert cloud.counts.sum() == len(x)
    close(cloud.counts, expected[cloud.cells()])
    assert set(zip(*cloud.points, strict=True)) <= set(zip(x, y, strict=True))


def test_a_cloud_leaves_out_unknown_pairs():
    nothing = Cloud.of(np.full(3, np.nan), np.ones(3), True)
    cloud = nothing.merge(Cloud.of(np.array([1.0, 2, 3]), np.array([5, np.nan, 7]), True))
    assert cloud.points.tolist() == [[1, 3], [5, 7]]


def test_a_merged_distribution_has_every_order_statistic_to_three_digits():
    values = np.random.default_rng(0).standard_cauchy(200_000)
    merged = reduce(Distribution.merge, (Distribution.of(v, True) for v in np.split(values, 8)))
    assert len(merged.values) < 20_000
    close(merged.at(np.arange(len(values))), np.sort(values), rtol=1e-3)


def test_largest_passes_over_nan():
    sizes = np.array([1, np.nan, 5, 3, np.nan])
    assert largest(sizes, 2).tolist() == [2, 3]
    assert largest(sizes, 9).tolist() == [2, 3, 0]
