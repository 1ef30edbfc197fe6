"""The shortcuts in the linear algebra give what the plain formulas do."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from dtrstat.utils.linalg import add_intercept, allocate_with_intercept, compute_gram


@given(st.slices(5), st.slices(4))
def test_add_intercept_is_correct_for_any_slice(rows, columns):
    table = allocate_with_intercept(5, 4)
    table[:] = np.arange(20).reshape(5, 4)
    part = table[rows, columns]
    np.testing.assert_array_equal(add_intercept(part), np.insert(part, 0, 1, axis=1))
    assert np.shares_memory(add_intercept(table), table)


@given(st.sampled_from([3, 50]), st.sampled_from([-1, 0]))
def test_gram_is_the_weighted_cross_product(p, min_weight):
    rng = np.random.default_rng(0)
    x, weights = rng.normal(size=(9000, p)), rng.uniform(min_weight, 1, 9000)
    np.testing.assert_allclose(compute_gram(x, weights), (x.T * weights) @ x, atol=1e-8)
