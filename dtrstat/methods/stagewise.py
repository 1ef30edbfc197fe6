"""Learn each stage's rule from doubly robust scores, last stage first."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from dtrstat.induction.backward_induction import run_backward_induction
from dtrstat.induction.decision_data import DecisionData
from dtrstat.induction.shrinkage import ResidualTerms, estimate_tail_shrinkage
from dtrstat.induction.step_data import CensoringData
from dtrstat.methods.base import MethodFit, StepWarmStart, TrainingData
from dtrstat.objectives.surrogates import SURROGATES, Surrogate
from dtrstat.policy.arm_selection import select_arms
from dtrstat.rules.base import LearnerOptions, StageFit
from dtrstat.scores.arm_scores import ArmScores
from dtrstat.utils.sampling import sample_rows
from dtrstat.utils.typing import FloatArray

_MAX_TAIL_SHRINKAGE = 0.9
"""Above this factor the tails are left whole, which saves a second outcome model."""

type RuleFitter = Callable[[DecisionData, ArmScores, LearnerOptions], StageFit]


@dataclass
class StagewiseFit:
    """The result of `fit_stagewise`; each dict is keyed by `StepData.index`."""

    stage_fits: dict[int, StageFit] = field(default_factory=dict)
    arm_scores: dict[int, ArmScores] = field(default_factory=dict)
    warm_starts: dict[int, StepWarmStart] = field(default_factory=dict)

    def build_method_fit(self) -> MethodFit:
        """Return the regime, without the training arrays that only this fit needed."""
        stages = (
            replace(fit, parameterize=None, joint_term=None)
            for _, fit in sorted(self.stage_fits.items())
        )
        return MethodFit(
            tuple(stages), tuple(start for _, start in sorted(self.warm_starts.items()))
        )


def fit_stagewise(
    data: TrainingData,
    surrogate: Surrogate = SURROGATES["arctan"],
    fit_rule: RuleFitter | None = None,
) -> StagewiseFit:
    """Learn a regime from `data` by `surrogate`; `fit_rule` replaces the stages' own learners."""
    result, residual_terms = StagewiseFit(), ResidualTerms(len(data.weights))
    rows = sample_rows(len(data.weights), 200, data.seed)
    outcomes = np.sum([step.reward[rows] for step in data.steps], axis=0)

    def solve_censoring(step: CensoringData, value: FloatArray) -> FloatArray:
        target = value[step.rows]
        outcome, q_values = step.fit_outcome(target, None, data.get_step_warm_start(step).outcome)
        result.warm_starts[step.index] = StepWarmStart(outcome)
        return residual_terms.propagate_value(step, target, q_values, step.uncensored_arms)

    def solve_decision(step: DecisionData, value: FloatArray) -> FloatArray:
        start, previous = data.get_step_warm_start(step), data.get_previous_fit(step)
        learner = data.rule_learners[step.stage - 1]
        if (factors := start.residual_shrinkage) is None:
            factors = residual_terms.estimate_shrinkage(step, learner.is_linear)
        residual_terms.transfer_terms(value, factors)
        target = value[step.rows]
        outcome, q_values = step.fit_outcome(target, None, start.outcome)
        tail_factor = start.tail_shrinkage or estimate_tail_shrinkage(
            step, target, q_values, outcomes
        )
        if tail_factor < _MAX_TAIL_SHRINKAGE:
            target = residual_terms.winsorize_target(step, target, q_values, tail_factor)
            outcome, q_values = step.fit_outcome(target, None, start.outcome)
        arm_scores, options = (
            step.build_arm_scores(target, q_values),
            data.build_learner_options(step, surrogate),
        )
        if previous and not previous.rule.is_linear:
            fit = previous
        elif fit_rule:
            fit = fit_rule(step, arm_scores, options)
        else:
            fit = learner.fit_rule(step.rule_features, arm_scores, options)
        if step.index:  # No step needs the value before the first.
            arms = select_arms(step.compute_rule_scores(fit.rule), step.feasible_mask)
            target = residual_terms.propagate_value(step, target, q_values, arms)
        result.stage_fits[step.index], result.arm_scores[step.index] = fit, arm_scores
        result.warm_starts[step.index] = StepWarmStart(outcome, factors, tail_factor)
        return target

    run_backward_induction(data.steps, solve_decision, solve_censoring)
    return result
