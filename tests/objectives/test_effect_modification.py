"""The test of effect modification holds its level, and finds each planted alternative."""

import numpy as np
import pytest
from scipy.stats import norm

from dtrstat.objectives.contrasts import ArmContrasts
from dtrstat.objectives.effect_modification import compute_effect_modification_test


def run_test(scores, features, weights=None, cluster_ids=None):
    """Test the arms' `scores`, or one row of contrasts, under equal propensities."""
    scores = np.array([0 * scores, scores]) if scores.ndim == 1 else scores
    weights = np.ones(len(features)) if weights is None else weights
    propensity = np.full(scores.shape, 1 / len(scores))
    contrasts = ArmContrasts.from_arrays(scores, propensity, weights, cluster_ids)
    is_binary = np.array([len(set(column)) == 2 for column in features.T], bool)
    return compute_effect_modification_test(contrasts, features, is_binary)


def test_column_p_value_matches_hand_calculation():
    rng = np.random.default_rng(0)
    x, contrast, weights = *rng.normal(size=(2, 80)), rng.uniform(1, 3, 80)
    centered, residual = (v - np.average(v, weights=weights) for v in (x, contrast))
    terms = weights * centered * residual
    expected = 2 * norm.sf(abs(terms.sum()) / np.linalg.norm(terms))
    assert run_test(contrast, x[:, None], weights).columns.p_values == pytest.approx([expected])


@pytest.mark.parametrize("arm_count", [2, 3])
def test_level_holds_under_weights_and_unequal_variances(arm_count):
    rng, n, p_values = np.random.default_rng(0), 300, []
    for _ in range(400):
        features = rng.normal(size=(n, 6)) + rng.normal(size=(n, 1))
        noise = rng.standard_t(4, (arm_count, n)) * (0.3 + np.abs(features[:, 0]))
        scores = np.arange(arm_count)[:, None] + noise
        p_values.append(run_test(scores, features, rng.exponential(size=n)).p_value)
    assert 0.015 < np.mean(np.less(p_values, 0.05)) < 0.085


@pytest.mark.parametrize("site_count", [8, 40])
def test_level_holds_only_if_clusters_are_declared(site_count):
    rng, n, p_values = np.random.default_rng(0), 600, []
    for _ in range(200):
        site = rng.integers(site_count, size=n)
        features = np.column_stack([rng.normal(size=(site_count, 3))[site], rng.normal(size=n)])
        contrast = 0.7 * rng.normal(size=site_count)[site] + rng.normal(size=n)
        p_values.append([run_test(contrast, features, None, ids).p_value for ids in (site, None)])
    declared, ignored = np.mean(np.less(p_values, 0.05), axis=0)
    assert declared < 0.09
    assert ignored > 0.5


EFFECTS = {
    "sparse": lambda x: 0.25 * x[:, 0],
    "dense": lambda x: 0.05 * x.sum(axis=1),
    "U-shaped": lambda x: 0.5 * np.abs(x[:, 0]),
}


@pytest.mark.parametrize("name", EFFECTS)
def test_alternative_is_detected(name):
    rng, p_values = np.random.default_rng(0), []
    for _ in range(40):
        features = rng.normal(size=(400, 60))
        p_values.append(run_test(EFFECTS[name](features) + rng.normal(size=400), features).p_value)
    assert np.mean(np.less(p_values, 0.05)) >= 0.8


def test_result_is_invariant_to_arm_order_and_units():
    rng = np.random.default_rng(0)
    scores, features = rng.normal(size=(3, 200)), rng.normal(size=(200, 4))
    expected = run_test(scores, features).statistic
    changed = run_test(1e-6 * scores[[2, 0, 1]], features, np.full(200, 1e3))
    assert changed.statistic == pytest.approx(expected, rel=1e-6)


def test_degenerate_inputs_are_no_evidence():
    rng = np.random.default_rng(0)
    assert run_test(np.full(50, 2.0), rng.normal(size=(50, 2))).p_value == 1
    assert run_test(rng.normal(size=50), np.empty((50, 0))).p_value == 1
    assert run_test(rng.normal(size=50), np.zeros((50, 2))).p_value > 0.9
