"""A category's diagonal block is not multiplied out, and gives what NumPy does."""

import numpy as np

from riskfit.linalg import algebra


def test_factors_and_products_of_one_wide_category():
    random = np.random.default_rng(0)
    levels, numbers = np.tile(np.eye(800), (2, 1)), random.normal(size=(1600, 2))
    columns = np.column_stack([levels, levels[:, :9].sum(axis=1), numbers])
    gram, kept = columns.T @ columns, np.delete(np.arange(803), 800)
    root = algebra.inverse_root(gram, np.full(803, 1e-5))
    expected = np.linalg.inv(np.linalg.cholesky(gram[np.ix_(kept, kept)]))
    np.testing.assert_allclose(root[np.ix_(kept, kept)], expected, atol=1e-12)
    assert not root[800].any()
    np.testing.assert_allclose(algebra.sandwich(root, gram), root @ gram @ root.T, atol=1e-12)
    np.testing.assert_allclose(algebra.column_products(root), root.T @ root, atol=1e-12)
