import numpy as np
import pytest
from numpy.testing import assert_allclose

from equipoise.numerics.blocks import InMemory
from equipoise.numerics.index_model import MeanLoss, fit_index_model
from equipoise.numerics.linear import independent_columns
from equipoise.numerics.links import Logit
from equipoise.numerics.moments import weighted_quantiles
from equipoise.numerics.products import cross, gram


def test_a_batch_of_data_tracks_each_members_convergence():
    x = np.array([[0, 0, 0, 0, 1, 1, 1, 1], [0, 0, 0, 0, 2, 2, 2, 2], [0, 0, 0, 0, 1, 1, 1, 1]], float)
    a = np.array([[1, 0, 0, 0, 1, 1, 0, 0], [1, 1, 0, 0, 1, 1, 1, 0], [1, 0, 0, 0, 1, 1, 1, 1]], bool)
    model = fit_index_model(MeanLoss(InMemory(np.stack([x**0, x], axis=1)), Logit(), (a[:, None],), np.ones(8)))
    assert model.solution.converged.tolist() == [True, True, False]
    assert_allclose(model.coefficients[:2, 0], np.log(3) * np.array([[-1, 1], [0, 0.5]]), atol=1e-9)


@pytest.mark.parametrize("n_rows", [1, 8192, 20_001])
def test_sums_over_blocks_equal_whole_products(n_rows):
    rng = np.random.default_rng(0)
    x, v = rng.normal(size=(30, n_rows)), rng.random((2, 3, n_rows))
    matrix = InMemory(x).select([0, *range(2, 30)])
    products, squares = matrix.sum(lambda block, v: (cross(v, block), gram(v[0], block)), v)
    x = np.delete(x, 1, axis=0)
    assert_allclose(products, v @ x.T, atol=1e-9)
    assert_allclose(squares, np.einsum("bn,in,jn->bij", v[0], x, x), atol=1e-9)
    assert np.array_equal(matrix.map(lambda block: block[1]), matrix.column(1))


def test_the_later_of_dependent_columns_is_redundant():
    a, b = np.random.default_rng(0).normal(size=(2, 50))
    x = np.array([a, 0 * a, 1e9 * b, a - b, a + 1e-4 * b**2])
    assert independent_columns(x @ x.T).tolist() == [True, False, True, False, True]


def test_weighted_quantiles_are_those_of_repeated_rows():
    rng, levels = np.random.default_rng(0), np.array([0, 0.25, 0.5, 0.77, 1])
    values, counts = rng.normal(size=40), rng.integers(0, 4, 40)
    expected = np.quantile(values.repeat(counts), levels, method="inverted_cdf")
    assert np.array_equal(weighted_quantiles(values, counts * 0.1, levels), expected)
