"""The effects of a factor's levels, against dense algebra and planted variances."""

import numpy as np
import pytest

from dtrstat.nuisance.levels.effects import estimate_log_ratios, estimate_mean_effects
from dtrstat.nuisance.levels.grouping import LevelGrouping
from dtrstat.nuisance.levels.regression import LevelRegression


def simulate_levels(seed, row_count=20_000, level_count=1000):
    rng = np.random.default_rng(seed)
    return rng, LevelGrouping(rng.integers(level_count, size=row_count), level_count)


def test_sums_over_other_units_leave_out_the_whole_cluster():
    grouping = LevelGrouping(np.array([0, 0, 0, 1, 1]), 3, np.array([7, 7, 8, 8, 9]))
    values = np.array([[1.0, 2, 4, 8, 16]])
    assert grouping.sum_levels(values).tolist() == [[7, 24, 0]]
    assert grouping.sum_other_units(values).tolist() == [[4, 4, 3, 16, 8]]
    assert grouping.count_units(values > 0).tolist() == [[2, 2, 0]]


def test_the_variance_between_levels_is_recovered():
    rng, grouping = simulate_levels(0)
    effects, weights = rng.normal(0, 0.5, 1000), rng.uniform(0.2, 1.8, 20_000)
    values = effects[grouping.codes] + rng.normal(size=20_000)
    component = grouping.estimate_variance((weights * values)[None], weights[None])
    assert component.variance == pytest.approx(effects.var(), rel=0.1)
    assert component.p_value < 1e-10


@pytest.mark.parametrize("has_dominant_effect", [False, True])
def test_the_variance_is_found_whether_large_or_small_levels_have_it(has_dominant_effect):
    rng, grouping = simulate_levels(0)
    codes = grouping.codes * (rng.random(20_000) > (0.05 if has_dominant_effect else 0.6))
    effects = np.append(0.3, np.zeros(999)) if has_dominant_effect else rng.normal(0, 0.3, 1000)
    values = effects[codes] * (has_dominant_effect | (codes > 0)) + rng.normal(size=20_000)
    ones = np.ones((1, 20_000))
    component = LevelGrouping(codes, 1000).estimate_variance(values[None] - values.mean(), ones)
    assert component.variance == pytest.approx(0.08, rel=0.5)
    assert component.p_value < 1e-6


def test_clusters_are_not_mistaken_for_levels():
    rng, grouping = simulate_levels(0, 5000, 200)
    codes, cluster_ids = np.repeat(grouping.codes, 3), np.repeat(np.arange(5000), 3)
    values, ones = np.repeat(rng.normal(size=5000), 3)[None], np.ones((1, 15_000))
    assert LevelGrouping(codes, 200).estimate_variance(values, ones).p_value < 1e-6
    assert LevelGrouping(codes, 200, cluster_ids).estimate_variance(values, ones).p_value > 0.01


@pytest.mark.parametrize(("row_count", "arm_count"), [(600, 2), (4000, 2), (4000, 4)])
def test_large_intercepts_are_rarely_mistaken_for_an_interaction(row_count, arm_count):
    rejections = 0
    for seed in range(100):
        rng, grouping = simulate_levels(seed, row_count, 200)
        traits = rng.normal(size=200)[grouping.codes]
        utilities = rng.gumbel(size=(arm_count, row_count))
        arm = (utilities + np.outer(np.arange(arm_count) == 1, traits)).argmax(axis=0)
        residual = 3 * traits + rng.normal(size=row_count)
        effects = estimate_mean_effects(
            grouping, residual, np.ones(row_count), arm, arm_count, is_confounder=False
        )
        rejections += effects.subtract_reference().table.any()
    assert rejections <= 4


def test_held_out_effects_do_not_hold_the_patients_own_noise():
    rng, grouping = simulate_levels(0)
    noise, arm = rng.normal(size=20_000), rng.integers(2, size=20_000)
    residual = rng.normal(size=(2, 1000))[arm, grouping.codes] + noise
    table, held_out = estimate_mean_effects(
        grouping, residual, np.ones(20_000), arm, 2, is_confounder=True
    )
    assert np.corrcoef(table[arm, grouping.codes], noise)[0, 1] > 0.07
    assert abs(np.corrcoef(held_out[arm, np.arange(20_000)], noise)[0, 1]) < 0.025


def test_a_confounders_effects_are_barely_shrunk():
    rng, grouping = simulate_levels(0)
    arm, effects = rng.integers(2, size=20_000), rng.normal(0, 0.3, (2, 1000))
    arrays = effects[arm, grouping.codes] + rng.normal(size=20_000), np.ones(20_000), arm, 2
    slopes = [
        np.polyfit(effects[1] - effects[0], estimates.subtract_reference().table[0], 1)[0]
        for is_confounder in (False, True)
        for estimates in [estimate_mean_effects(grouping, *arrays, is_confounder=is_confounder)]
    ]
    assert slopes == pytest.approx([0.9 / 1.9, 1], abs=0.08)  # Ten patients a cell, variance 0.09.


def test_log_ratios_recover_planted_rates():
    rng, grouping = simulate_levels(0, 50_000, 200)
    log_rates, expected = rng.normal(0, 0.7, 200), rng.uniform(0.1, 0.5, (1, 50_000))
    observed = rng.poisson(expected * np.exp(log_rates[grouping.codes])).astype(float)
    table = estimate_log_ratios(grouping, observed, expected, np.ones(50_000)).table
    assert np.abs(table[0] - log_rates).mean() < 0.12


def test_block_randomisation_within_levels_gives_no_propensity_score():
    grouping, arm = LevelGrouping(np.repeat(np.arange(200), 4), 200), np.arange(800) % 2
    observed = np.array([1.0 - arm, arm])
    ratios = estimate_log_ratios(grouping, observed, np.full((2, 800), 0.5), np.ones(800))
    assert not ratios.held_out.any()


@pytest.mark.parametrize("factor_count", [1, 2])
def test_slopes_match_least_squares_on_indicators(factor_count):
    rng = np.random.default_rng(0)
    codes, weights = rng.integers(50, size=(factor_count, 3000)), rng.uniform(0.5, 1.5, 3000)
    traits = sum(rng.normal(size=50)[row] for row in codes)
    x = rng.normal(size=(3000, 2)) + traits[:, None]
    target = x @ [1, -2] + 3 * traits + rng.normal(size=3000)
    dense = np.hstack([x, *(np.eye(50)[row] for row in codes)]) * np.sqrt(weights)[:, None]
    expected = x @ np.linalg.lstsq(dense, target * np.sqrt(weights))[0][:2]
    regression = LevelRegression([LevelGrouping(row, 50) for row in codes], x, weights)
    fitted = regression.predict_covariate_part(target[None])[0]
    assert np.std(fitted - expected) < 0.01 * np.std(target)  # The levels have a small ridge.
    offsets = regression.fit_intercepts(target).predict(codes.T)[0]
    assert np.std(offsets - 3 * traits) < 0.25
