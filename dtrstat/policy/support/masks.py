"""The patients who count in a search for regions without support."""

import numpy as np

from dtrstat.data.trajectories import Step
from dtrstat.utils.arm_arrays import encode_one_hot
from dtrstat.utils.typing import BoolArray, FloatArray


def build_support_masks(step: Step, propensity: FloatArray) -> tuple[BoolArray, BoolArray]:
    """Return who supports each arm at `step`, and for whom it and another arm were feasible.

    Both have the shape of `propensity`, (arms, patients). A patient supports the arm received or,
    if `propensity` is known, every arm with a positive probability.
    """
    is_known = step.known_propensity is not None
    is_recipient = propensity > 1e-12 if is_known else encode_one_hot(step.arm, step.arm_count)
    has_choice = np.ones(propensity.shape, bool)
    if step.feasible_mask is not None:
        has_choice = step.feasible_mask & (step.feasible_mask.sum(axis=0) > 1)
    return is_recipient, has_choice
