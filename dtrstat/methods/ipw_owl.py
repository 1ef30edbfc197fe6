"""Outcome-weighted learning with the papers' own weights: outcomes over propensities."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dtrstat.data.trajectories import UNCENSORED
from dtrstat.induction.backward_induction import run_backward_induction
from dtrstat.induction.decision_data import DecisionData
from dtrstat.induction.step_data import StepData
from dtrstat.methods.base import MethodFit, TrainingData
from dtrstat.methods.classification import Classification, compute_forced_signs
from dtrstat.methods.feature_space import FeatureSpace
from dtrstat.rules.base import StageFit
from dtrstat.utils.typing import FloatArray


def compute_required_signs(step: StepData, fixed: StageFit | None) -> tuple[FloatArray, FloatArray]:
    """Return what each patient of the cohort needs in order to follow the regime through `step`.

    Args:
        fixed: The step's rule, unless it is still to be learned.

    Returns:
        The sign that the step's score must have, or 0 if it has no effect; and the inverse
        probability of following, or 0 if that is already impossible.
    """
    if not isinstance(step, DecisionData):
        forced = np.full(len(step.arm), 2.0 * UNCENSORED - 1)
    elif fixed is not None:
        forced = 2.0 * step.apply_rule(fixed.rule)[0] - 1
    else:
        forced = compute_forced_signs(step.feasible_mask, len(step.arm))
    signs, ip_weights = np.zeros(len(step.reward)), np.ones(len(step.reward))
    signs[step.rows] = (2 * step.arm - 1) * (forced == 0)
    ip_weights[step.rows] = (forced != 1 - 2 * step.arm) / step.observed_arm_propensity
    return signs, ip_weights


def _fit_decisions(
    method: Classification,
    data: TrainingData,
    decisions: Sequence[DecisionData],
    outcome: FloatArray,
    fits: dict[int, StageFit],
) -> None:
    """Learn `decisions` together and add them to `fits`, which holds the later rules by index.

    A patient's weight is their `outcome` from the first decision on, shifted so that its minimum
    is zero, over their probability of following the regime.
    """
    for step in decisions:
        if (previous := data.get_previous_fit(step)) and not previous.rule.is_linear:
            fits[step.index] = previous
    if not (free := [step for step in decisions if step.index not in fits]):
        return
    later = data.steps[decisions[0].index :]
    required = {step.index: compute_required_signs(step, fits.get(step.index)) for step in later}
    ip_weights = np.prod([step_weights for _, step_weights in required.values()], axis=0)
    is_eligible = np.zeros(len(outcome), bool)
    for step in free:
        is_eligible[step.rows] = True
    rewards = (
        outcome - outcome[is_eligible & (ip_weights > 0)].min(initial=outcome.max())
    ) * ip_weights
    spaces = []
    for step in free:
        target = (rewards / required[step.index][1].clip(1))[step.rows]
        q_values = np.full((2, len(target)), np.average(target, weights=step.weights))
        learner, scores = (
            data.rule_learners[step.stage - 1],
            step.build_arm_scores(target, q_values),
        )
        space = FeatureSpace.from_learner(
            learner, step.rule_features, scores, data.build_learner_options(step)
        )
        space = space.reduce_rank(step.weights) if len(decisions) > 1 else space
        spaces.append(replace(space, rows=step.rows))
    signs = np.array([[required[step.index][0] for step in free]])
    results = method.fit_classifiers(spaces, signs, rewards[None], data.weights)
    fits.update(zip((step.index for step in free), results, strict=True))


def fit_ipw_backward(method: Classification, data: TrainingData) -> MethodFit:
    """Learn one stage at a time by `method`, from the patients who followed the later rules."""
    fits: dict[int, StageFit] = {}

    def solve_decision(step: DecisionData, value: FloatArray) -> FloatArray:
        _fit_decisions(method, data, [step], value, fits)
        return value[step.rows]

    run_backward_induction(data.steps, solve_decision, lambda step, value: value[step.rows])
    return MethodFit(tuple(fits[step.index] for step in data.decision_steps))


def fit_ipw_simultaneous(method: Classification, data: TrainingData) -> MethodFit:
    """Learn all stages of `data` at once by `method`."""
    fits: dict[int, StageFit] = {}
    outcome = np.sum([step.reward for step in data.steps], axis=0)
    _fit_decisions(method, data, data.decision_steps, outcome, fits)
    return MethodFit(tuple(fits[step.index] for step in data.decision_steps))
