"""The parts of the search for unsupported regions, against brute force."""

from dataclasses import astuple

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit
from scipy.stats import betabinom, binom

from dtrstat.policy.support.candidates import ArmSplit, find_largest_quadrant
from dtrstat.policy.support.features import _fit_vanishing_logit
from dtrstat.policy.support.significance import compute_log_p_value
from dtrstat.policy.support.thresholds import round_bound


@pytest.mark.parametrize("seed", range(20))
def test_largest_empty_quadrant_equals_exhaustive_search(seed):
    rng = np.random.default_rng(seed)
    first, second = rng.normal(size=(2, 40)).round(seed % 3)
    is_recipient = rng.random(40) < 0.3
    masks = [(first > a) & (second > b) for a in [-np.inf, *first] for b in [-np.inf, *second]]
    a, b = find_largest_quadrant(first, second, is_recipient)
    is_detected = (first > a) & (second > b)
    assert not is_recipient[is_detected].any()
    assert is_detected.sum() == max(mask.sum() for mask in masks if not is_recipient[mask].any())


@pytest.mark.parametrize("seed", range(30))
def test_rounded_bound_covers_the_region_and_is_no_single_value(seed):
    values = np.random.default_rng(seed).normal(seed - 5, 3, 300).round(seed % 5)
    bound = np.sort(values)[270]
    threshold = round_bound(values, bound)
    assert 0 <= (values > threshold).sum() - (values > bound).sum() <= 2
    assert (values == threshold).sum() != 1


def test_p_value_of_an_empty_region_is_binomial_or_beta_binomial():
    sizes = np.array([5, 0, 12])
    assert compute_log_p_value(sizes, 0, 0.3, 0) == pytest.approx(binom.logpmf(0, 17, 0.3))
    expected = betabinom.logpmf(0, sizes, 0.3 * 3, 0.7 * 3).sum()
    assert compute_log_p_value(sizes, 0, 0.3, 0.25) == pytest.approx(expected)


@pytest.mark.parametrize("slope", [1, 4, 50])
def test_fisher_scoring_finds_the_direction_of_a_general_optimizer(slope):
    rng = np.random.default_rng(slope)
    design = np.column_stack([np.ones(3000), rng.normal(size=(3000, 3))])
    is_recipient = rng.random(3000) < 0.6 * expit(-slope * design @ [-1, 1, -0.5, 0])

    def compute_loss(theta):
        probability = expit(theta[0]) * expit(-design @ theta[1:])
        likelihood = np.where(is_recipient, probability, 1 - probability)
        return 0.005 * theta @ theta - np.log(likelihood + 1e-300).sum()

    start = np.array([0, -2, 1, 0, 0.5])
    theta, expected = (
        _fit_vanishing_logit(design, is_recipient, start),
        minimize(compute_loss, start),
    )
    assert compute_loss(theta) < expected.fun + 1.5
    assert theta[2:] / theta[2] == pytest.approx(expected.x[2:] / expected.x[2], abs=0.05)


def test_swapped_split_equals_the_split_for_the_other_arm():
    rng = np.random.default_rng(0)
    values, mask = rng.normal(size=(40, 500)).round(1), rng.random(500) < 0.3
    swapped = ArmSplit.from_masks(values, mask, ~mask).swap_groups()
    np.testing.assert_equal(astuple(swapped), astuple(ArmSplit.from_masks(values, ~mask, mask)))
