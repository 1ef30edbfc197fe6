"""Knots and thresholds, which are saved, hold no single patient's value."""

import numpy as np
import pytest

from dtrstat.rules.quantile_transform import fit_quantile_transform
from dtrstat.rules.tree.rounding import round_thresholds
from dtrstat.rules.tree.search import LEAF, Splits
from dtrstat.solvers.histogram import bin_columns


def simulate_columns(row_count):
    """Return a continuous column, a nearly constant one, and one where a single patient differs."""
    x = np.zeros((row_count, 3))
    x[:, 0], x[:2, 1], x[0, 2] = np.random.default_rng(0).normal(size=row_count), [-7.3, 9.1], 8.7
    return x


@pytest.mark.parametrize("row_count", [4, 11, 101, 1001])
def test_knots_are_not_values_of_single_patients(row_count):
    x = simulate_columns(row_count)
    transform = fit_quantile_transform(x, 0)
    for column, knots in zip(x.T, transform.knots, strict=True):
        assert np.abs(column[column != 0, None] - knots).min() > 1e-9
    assert (np.ptp(transform(x), axis=0) > 0).all()


@pytest.mark.parametrize("row_count", [11, 101, 1001])
def test_knots_and_bin_edges_do_not_depend_on_extreme_values(row_count):
    x = simulate_columns(row_count)[:, :1]
    perturbed = x + 0.25 * (x == x.max()) - 0.25 * (x == x.min())
    assert (fit_quantile_transform(x, 0).knots == fit_quantile_transform(perturbed, 0).knots).all()
    assert (bin_columns(x, 0)[1] == bin_columns(perturbed, 0)[1]).all()


@pytest.mark.parametrize(("repeats", "expected"), [(1, 7.5), (2, 7)])
def test_tree_threshold_equals_only_a_shared_value(repeats, expected):
    x = np.repeat(np.arange(1.0, 12), repeats)[None]
    rewards = np.array([0 * x[0], np.where(x[0] > 7, 1.0, -1)])
    tree = Splits(np.array([0, LEAF, LEAF]), np.array([7.2, 0, 0]))
    assert round_thresholds(tree, x, rewards, np.array([False]), 2).thresholds[0] == expected
