"""Find the levels of large factors in which an arm has no support."""

import numpy as np

from dtrstat.nuisance.base import StepSample
from dtrstat.policy.regions import LevelCondition, LinearFeature, UnsupportedRegion
from dtrstat.policy.support.masks import build_support_masks
from dtrstat.policy.support.search import FALSE_REGION_RATE, MIN_NULL_RATE, DetectedRegion
from dtrstat.utils.typing import FloatArray


def find_unsupported_levels(sample: StepSample, propensity: FloatArray) -> list[DetectedRegion]:
    """Return, by large factor and arm, the levels that never received it, beyond sampling error.

    Args:
        sample: The patients of a decision; those of one cluster count once in a level.
        propensity: Shape (arms, patients). If it is known, any positive probability is support.
    """
    step, regions = sample.raw, list[DetectedRegion]()
    if not step.large_factors:
        return regions
    is_recipient, has_choice = build_support_masks(step, propensity)
    rates = (is_recipient & has_choice).sum(axis=1) / np.maximum(has_choice.sum(axis=1), 1)
    test_count = step.arm_count * sum(factor.level_count for factor in step.large_factors)
    for factor in step.large_factors:
        grouping = sample.build_grouping(factor)
        recipient_counts = grouping.sum_levels(1.0 * (is_recipient & has_choice))
        null_probabilities = (1 - rates[:, None]) ** grouping.count_units(has_choice)
        is_unsupported = (recipient_counts == 0) & (rates[:, None] >= MIN_NULL_RATE)
        is_unsupported &= null_probabilities < FALSE_REGION_RATE / test_count
        feature = LinearFeature(np.array([factor.code_column]), np.ones(1), -np.ones(1))
        for arm in np.flatnonzero(is_unsupported.any(axis=1)).tolist():
            condition = LevelCondition(feature, np.flatnonzero(is_unsupported[arm]))
            members = is_unsupported[arm, grouping.codes] & has_choice[arm]
            regions.append(DetectedRegion(UnsupportedRegion(arm, (condition,)), members))
    return regions
