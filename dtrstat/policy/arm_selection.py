"""The one path from scores to arms."""

import numpy as np

from dtrstat.utils.arm_arrays import prepend_reference_arm
from dtrstat.utils.typing import BoolArray, FloatArray, IntArray


def select_arms(scores: FloatArray, feasible_mask: BoolArray | None) -> IntArray:
    """Return each patient's feasible arm with the highest score.

    Args:
        scores: Shape (arms - 1, patients). The reference arm scores 0 and wins ties.
        feasible_mask: Shape (arms, patients); None if every arm is feasible.
    """
    if feasible_mask is None and len(scores) == 1:
        return (scores[0] > 0).astype(np.intp)
    all_scores = prepend_reference_arm(scores)
    if feasible_mask is not None:
        all_scores = np.where(feasible_mask, all_scores, -np.inf)
    return all_scores.argmax(axis=0)


def mask_low_propensity_arms(
    propensity: FloatArray, min_propensity: float, feasible_mask: BoolArray | None
) -> BoolArray:
    """Return `feasible_mask` without the arms whose `propensity` is below `min_propensity`.

    A patient's most probable feasible arm always remains. Arrays have shape (arms, patients).
    """
    if feasible_mask is not None:
        propensity = np.where(feasible_mask, propensity, -1)
    return propensity >= np.minimum(min_propensity, propensity.max(axis=0))
