"""Find the subgroups of `feasible` in which no patient received a feasible arm."""

import numpy as np

from dtrstat.utils.typing import BoolArray

FAMILYWISE_ERROR_RATE = 0.001
"""The probability that a check flags a step of a valid randomised trial."""


def find_unreceived_arms(feasible_mask: BoolArray, indicators: BoolArray) -> BoolArray:
    """Return the feasible arms that a subgroup never received, beyond sampling error.

    A subgroup is the patients for whom some arm is feasible, or those for whom it is not. All of
    them may have received an infeasible arm, which the history's columns need not show.

    Args:
        feasible_mask, indicators: The arms feasible and received, shape (arms, patients).
    """
    mask, subgroups = np.zeros_like(indicators), np.concatenate([feasible_mask, ~feasible_mask])
    level = FAMILYWISE_ERROR_RATE / (len(subgroups) * len(indicators))
    for arm, (feasible, received) in enumerate(zip(feasible_mask, indicators, strict=True)):
        members, rate = subgroups & feasible, (feasible & received).sum() / max(feasible.sum(), 1)
        sizes = members.sum(axis=1) * ~(members & received).any(axis=1)
        mask[arm] = members[(1 - rate) ** sizes < level].any(axis=0)
    return mask
