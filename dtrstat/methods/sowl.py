"""Simultaneous outcome-weighted learning (Zhao, Zeng, Laber and Kosorok, 2015)."""

from dataclasses import dataclass, replace

import numpy as np

from dtrstat.induction.backward_induction import run_backward_induction
from dtrstat.induction.decision_data import DecisionData
from dtrstat.induction.step_data import StepData
from dtrstat.methods.base import MethodFit, TrainingData
from dtrstat.methods.classification import compute_forced_signs
from dtrstat.methods.entropy import Entropy
from dtrstat.methods.ipw_owl import compute_required_signs, fit_ipw_simultaneous
from dtrstat.methods.owl import OutcomeWeightedLearning
from dtrstat.methods.stagewise import StagewiseFit
from dtrstat.policy.arm_selection import select_arms
from dtrstat.rules.base import StageFit
from dtrstat.utils.arm_arrays import encode_one_hot, take_per_patient
from dtrstat.utils.typing import FloatArray

_BOUNDARY_MARGIN = 0.2
"""The distance from its boundary, in root mean square scores, in which a later rule may move."""


@dataclass(frozen=True)
class SOWL(OutcomeWeightedLearning):
    """All stages at once, by the hinge of the minimum of their margins; `method="sowl"`.

    That surrogate can miss the best first treatment however many patients there are.

    Args:
        augment: True for doubly robust weights: each patient is labelled with the arm that looks
            better for them, and weighted by how much. False for the paper's weights, which
            are outcomes over propensities and much noisier.
        ridge: The strength of the ridge penalty; None to choose it from the data.

    Examples:
        >>> SOWL(augment=False).label
        'SOWL (unaugmented)'
    """

    name = "sowl"
    title = "SOWL"

    def fit(self, data: TrainingData) -> MethodFit:
        if not self.augment:
            return fit_ipw_simultaneous(self, data)
        if len(data.rule_learners) == 1:
            return super().fit(data)
        # The scores need provisional later rules, which the smooth loss gives quickly.
        pilot_data = data
        if previous := data.warm_start:
            pilots = tuple(start.pilot for start in previous.step_warm_starts if start.pilot)
            pilot_data = replace(data, warm_start=replace(previous, stages=pilots))
        result, spaces = Entropy(ridge=self.ridge).fit_augmented(pilot_data, reduce_rank=True)
        fits, free = {}, {}
        for step in data.decision_steps:
            index, previous_fit = step.index, data.get_previous_fit(step)
            fits[index] = previous_fit or result.stage_fits[index]
            result.warm_starts[index] = replace(
                result.warm_starts[index], pilot=result.stage_fits[index]
            )
            if space := spaces.get(index):
                template = previous_fit or space.template
                template = replace(template, debiased_coef=space.template.debiased_coef)
                free[index] = replace(space, rows=step.rows, template=template)
        if free:
            signs, rewards = _build_loss_terms(data, result, fits, list(free))
            results = self.fit_classifiers(list(free.values()), signs, rewards, data.weights)
            fits.update(zip(free, results, strict=True))
        return replace(result, stage_fits=fits).build_method_fit()


def _build_loss_terms(
    data: TrainingData, pilot: StagewiseFit, fits: dict[int, StageFit], free: list[int]
) -> tuple[FloatArray, FloatArray]:
    """Write the doubly robust value, less a constant, as positive weights on sequences of signs.

    A stage's term has the weight of the contrast between its arms, and requires the regime to
    follow the patient's treatments up to it and then to pick the better arm. The worse arm's loss
    against `pilot` is propagated to the earlier stage, but only for patients near the boundary:
    the others would add only noise. Each later stage also has a term for every patient.

    Args:
        fits: The current rules, by step index; those at the indices `free` are to be learned.

    Returns:
        The `signs` and `rewards` of `Classification.fit_classifiers`.
    """
    count, steps = len(data.weights), data.steps[free[0] : free[-1] + 1]
    fixed = {index: fit for index, fit in fits.items() if index not in free}
    required = {step.index: compute_required_signs(step, fixed.get(step.index)) for step in steps}
    observed_signs = np.array([required[index][0] for index in free])
    signs, rewards = [], []

    def apply_ip_weights(step: StepData, value: FloatArray) -> FloatArray:
        return (value * required[step.index][1])[step.rows]

    def solve_decision(step: DecisionData, value: FloatArray) -> FloatArray:
        if step.index not in free:
            return apply_ip_weights(step, value)
        stage, aipw_scores = free.index(step.index), pilot.arm_scores[step.index].aipw_scores
        scores = step.compute_rule_scores(pilot.stage_fits[step.index].rule)
        forced = compute_forced_signs(step.feasible_mask, len(step.arm))
        shared = aipw_scores * (np.abs(scores) < _BOUNDARY_MARGIN if stage else 1)
        joint = shared + encode_one_hot(step.arm, 2) * apply_ip_weights(step, value)
        earlier = [weights for index, (_, weights) in required.items() if index < step.index]
        ip_weights = np.prod([np.ones(count), *earlier], axis=0)
        for table, is_joint in [(joint, True), (aipw_scores, False)][: 2 if stage else 1]:
            contrast, term_signs = np.zeros(count), np.zeros_like(observed_signs)
            contrast[step.rows] = (table[1] - table[0]) * (forced == 0)
            term_signs[:stage], term_signs[stage] = (
                observed_signs[:stage] * is_joint,
                np.sign(contrast),
            )
            signs.append(term_signs)
            rewards.append(np.abs(contrast) * (ip_weights if is_joint else 1))
        forced_joint = np.where(forced > 0, joint[1], joint[0])
        joint_minimum = np.where(forced, forced_joint, joint.min(axis=0))
        return joint_minimum - take_per_patient(shared, select_arms(scores, step.feasible_mask))

    run_backward_induction(steps, solve_decision, apply_ip_weights, add_rewards=False)
    return np.array(signs), np.array(rewards)
