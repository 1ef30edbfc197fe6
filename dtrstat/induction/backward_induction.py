"""The one backward induction, which every method and every value estimate runs."""

from collections.abc import Callable, Sequence

import numpy as np

from dtrstat.induction.decision_data import DecisionData
from dtrstat.induction.step_data import CensoringData, StepData
from dtrstat.utils.typing import FloatArray


def run_backward_induction(
    steps: Sequence[StepData],
    solve_decision: Callable[[DecisionData, FloatArray], FloatArray],
    solve_censoring: Callable[[CensoringData, FloatArray], FloatArray],
    *,
    add_rewards: bool = True,
    final_value: FloatArray | None = None,
) -> FloatArray:
    """Visit `steps` from the last to the first, and return each patient's value before the first.

    Args:
        solve_decision, solve_censoring: Given a step and the whole cohort's value after it, each
            returns the value before it for `step.rows`. Other patients keep their value.
        add_rewards: Whether each step's reward is added to the value before the step is solved.
        final_value: Each patient's value after the last step; by default 0.
    """
    value = np.zeros(len(steps[0].reward)) if final_value is None else final_value.copy()
    for step in reversed(steps):
        if add_rewards:
            value += step.reward
        if isinstance(step, DecisionData):
            value[step.rows] = solve_decision(step, value)
        elif isinstance(step, CensoringData):
            value[step.rows] = solve_censoring(step, value)
    return value


def get_decisions(steps: Sequence[StepData]) -> tuple[DecisionData, ...]:
    """Return the decisions among `steps`, one a stage."""
    return tuple(step for step in steps if isinstance(step, DecisionData))
