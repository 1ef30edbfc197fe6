"""Empirical Bayes estimates of one factor's effects on a mean or on a rate."""

from typing import NamedTuple

import numpy as np

from dtrstat.nuisance.levels.grouping import LevelGrouping
from dtrstat.utils.arm_arrays import encode_one_hot
from dtrstat.utils.typing import FloatArray, IntArray

_MAIN_EFFECT_LEVEL, _INTERACTION_LEVEL = 0.05, 0.01
"""The significance levels at which a factor has a main effect, and an interaction with the arm."""
_UNDERSMOOTHING = 100.0
"""Divides the ridge. Shrinking a confounder's effects leaves the shrunken part unadjusted."""
_MIN_NOISE_SHARE, _MIN_PRIOR_COUNT = 0.01, 0.5


class LevelEffects(NamedTuple):
    """A factor's effects; all are 0 if the data show none.

    Attributes:
        table: Shape (rows, levels).
        held_out: Each training patient's level's effects, estimated without the patient or their
            cluster; shape (rows, patients).
    """

    table: FloatArray
    held_out: FloatArray

    def subtract_reference(self) -> LevelEffects:
        """Return each row but the first, less the first."""
        return LevelEffects(self.table[1:] - self.table[0], self.held_out[1:] - self.held_out[0])


def estimate_mean_effects(
    grouping: LevelGrouping,
    residual: FloatArray,
    weights: FloatArray,
    arm: IntArray,
    arm_count: int,
    *,
    is_confounder: bool,
) -> LevelEffects:
    """Return, for each arm, a random intercept plus a random interaction with that arm.

    Args:
        grouping: The factor.
        residual, weights, arm: Shape (patients,); the positive weights have a mean of 1.
        arm_count: 1 for intercepts alone.
        is_confounder: Whether to shrink less than would predict best.
    """
    residual = residual - np.average(residual, weights=weights)
    level_variance = grouping.estimate_variance((weights * residual)[None], weights[None])
    indicators = encode_one_hot(arm, arm_count)
    interaction = _estimate_interaction_variance(grouping, residual, weights, indicators)
    intercept = max(level_variance.get_variance(_MAIN_EFFECT_LEVEL) - interaction / arm_count, 0)
    if not intercept and not interaction:
        return build_zero_effects(grouping, arm_count)
    total = float(np.average(residual**2, weights=weights))
    noise = max(total - intercept - interaction, _MIN_NOISE_SHARE * total)
    scale = (_UNDERSMOOTHING if is_confounder else 1) / noise
    intercept_ratio, interaction_ratio = scale * intercept, scale * interaction

    def solve_effects(counts: FloatArray, sums: FloatArray) -> FloatArray:
        discounts = 1 / (1 + interaction_ratio * counts)
        precision = 1 + intercept_ratio * (discounts * counts).sum(axis=0)
        intercepts = intercept_ratio * (discounts * sums).sum(axis=0) / precision
        return intercepts + interaction_ratio * discounts * (sums - intercepts * counts)

    statistics = indicators * weights, indicators * (weights * residual)
    return LevelEffects(
        solve_effects(*map(grouping.sum_levels, statistics)),
        solve_effects(*map(grouping.sum_other_units, statistics)),
    )


def _estimate_interaction_variance(
    grouping: LevelGrouping, residual: FloatArray, weights: FloatArray, indicators: np.ndarray
) -> float:
    """Return the variance of an arm's deviation from its level's mean; 0 if not significant."""
    if (arm_count := len(indicators)) == 1:
        return 0.0
    values = np.vstack([residual, indicators[int(arm_count == 2) :]])
    means = grouping.sum_levels(values * weights) / (grouping.sum_levels(weights[None]) + 1e-300)
    values -= means.take(grouping.codes, axis=1)
    contrasts = values[1:] * weights
    component = grouping.estimate_variance(
        contrasts * values[0], contrasts * values[1:], is_centered=True
    )
    return component.get_variance(_INTERACTION_LEVEL) * (arm_count - 1) / arm_count


def estimate_log_ratios(
    grouping: LevelGrouping, observed: FloatArray, expected: FloatArray, weights: FloatArray
) -> LevelEffects:
    """Return the shrunken log of each level's `observed` count over its `expected` count.

    Args:
        grouping: The factor.
        observed, expected: Shape (rows, patients). One row is an event, whose rate has a gamma
            prior. Several rows are arms, whose probabilities have a Dirichlet prior.
        weights: Shape (patients,), with a mean of 1.
    """
    observed, expected = observed * weights, expected * weights
    is_rate, rows = len(observed) == 1, slice(int(len(observed) == 2), None)
    information = expected if is_rate else np.sqrt(expected * (weights - expected).clip(0))
    component = grouping.estimate_variance((observed - expected)[rows], information[rows])
    if not (variance := component.get_variance(_MAIN_EFFECT_LEVEL)):
        return build_zero_effects(grouping, len(observed))
    shares = np.ones((1, 1)) if is_rate else expected.mean(axis=1, keepdims=True) + 1e-9
    prior_counts = shares * max(1 / variance - (not is_rate), _MIN_PRIOR_COUNT)
    table, held_out = (
        np.log((total(observed) + prior_counts) / (total(expected) + prior_counts))
        for total in (grouping.sum_levels, grouping.sum_other_units)
    )
    return LevelEffects(table, held_out)


def build_zero_effects(grouping: LevelGrouping, row_count: int) -> LevelEffects:
    """Return `row_count` rows of zeros for the levels and patients of `grouping`."""
    shapes = (row_count, grouping.level_count), (row_count, len(grouping.codes))
    return LevelEffects(*map(np.zeros, shapes))
