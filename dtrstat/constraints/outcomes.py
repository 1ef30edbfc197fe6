"""Models of the outcome, and of each constraint's cost, under given recommendations."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from dtrstat.constraints.spec import Constraint, MeanConstraint, ShareConstraint
from dtrstat.data.trajectories import Trajectories
from dtrstat.induction.backward_induction import get_decisions, run_backward_induction
from dtrstat.induction.decision_data import DecisionData
from dtrstat.induction.step_data import CensoringData, StepData
from dtrstat.nuisance.base import FittedOutcome
from dtrstat.nuisance.outcome import FittedRidge
from dtrstat.scores.arm_scores import ArmScores
from dtrstat.utils.typing import FloatArray, IntArray

type RegimeArms = Sequence[IntArray]
"""For each stage, the arm recommended to each patient at its decision."""

_MIN_SHIFT_Z = 2.5
"""The evidence that earlier rules lower the use of an arm, from which a budget relies on it."""


@dataclass(eq=False)
class OutcomeModels:
    """The Q-functions of the sum of the rewards of `steps`.

    Attributes:
        warm_starts: By step index, fits whose basis is reused.
        q_values: By step index, shape (arms, patients).
        arm_scores: By stage. A stage at which the target is constant is absent.
    """

    steps: Sequence[StepData]
    warm_starts: dict[int, FittedOutcome | None] = field(default_factory=dict)
    q_values: dict[int, FloatArray] = field(default_factory=dict)
    arm_scores: dict[int, ArmScores] = field(default_factory=dict)
    _targets: dict[int, FloatArray] = field(default_factory=dict)

    def fit(self, arms: RegimeArms, final_value: FloatArray | None = None) -> None:
        """Fit each step under the later `arms`; `final_value` replaces the steps' rewards."""

        def solve_decision(step: DecisionData, value: FloatArray) -> FloatArray:
            target = self._fit_step(step, value)
            q_values = self.q_values[step.index]
            return step.propagate_modeled_value(target, q_values, arms[step.stage - 1])

        def solve_censoring(step: CensoringData, value: FloatArray) -> FloatArray:
            target = self._fit_step(step, value)
            return step.propagate_value(target, self.q_values[step.index], step.uncensored_arms)

        run_backward_induction(
            self.steps,
            solve_decision,
            solve_censoring,
            add_rewards=final_value is None,
            final_value=final_value,
        )

    def _fit_step(self, step: StepData, value: FloatArray) -> FloatArray:
        """Fit `step` to its part of `value`, unless that is unchanged, and return that part."""
        index, target = step.index, value[step.rows].copy()
        if index in self._targets and np.array_equal(target, self._targets[index]):
            return target
        self._targets[index], start = target, self.warm_starts.get(index)
        is_decision = isinstance(step, DecisionData)
        if is_decision and np.ptp(target) <= 1e-12 * np.abs(target).max():
            self.q_values[index] = np.tile(target, (step.arm_count, 1))
            self.arm_scores.pop(step.stage, None)
            return target
        start = start if isinstance(start, FittedRidge) else None
        self.warm_starts[index], self.q_values[index] = step.fit_outcome(target, None, start)
        if isinstance(step, DecisionData):
            self.arm_scores[step.stage] = step.build_arm_scores(target, self.q_values[index])
        return target

    def score_arms(self, arms: RegimeArms, final_value: FloatArray) -> FloatArray:
        """Return each patient's AIPW score for `final_value` under `arms`, without a refit."""

        def solve_step(step: StepData, value: FloatArray) -> FloatArray:
            is_censoring = isinstance(step, CensoringData)
            step_arms = np.zeros_like(step.arm) if is_censoring else arms[step.stage - 1]
            return step.propagate_value(value[step.rows], self.q_values[step.index], step_arms)

        return run_backward_induction(
            self.steps, solve_step, solve_step, add_rewards=False, final_value=final_value
        )


class ConstraintCost:
    """What a regime uses of `constraint`, in `trajectories` and their fitted `steps`.

    Attributes:
        decision: The step of a budget; None for a limit on a mean.
        models: Those of the steps that precede the cost.
        unit: The scale of `estimate_excess`: the outcome's standard deviation or, for a budget,
            half the share of the cohort that is at its stage.
    """

    def __init__(
        self, constraint: Constraint, steps: Sequence[StepData], trajectories: Trajectories
    ) -> None:
        self.constraint, self.trajectories = constraint, trajectories
        self.weights = trajectories.weights / trajectories.weights.sum()
        self.decision: DecisionData | None = None
        self._is_use_reduced = False
        if isinstance(constraint, ShareConstraint):
            self.decision = get_decisions(steps)[constraint.stage - 1]
            self.models = OutcomeModels(
                steps[: self.decision.index] if constraint.stage > 1 else ()
            )
            self.unit = float(self.weights[self.decision.rows].sum()) / 2
        else:
            self.models = OutcomeModels(steps)
            self.unit = float(self._compute_costs(()).std()) or 1.0

    def _compute_costs(self, arms: RegimeArms) -> FloatArray:
        """Return each patient's cost less the limit, after the treatments that they received."""
        constraint, outcomes = self.constraint, self.trajectories.limited_outcomes
        if isinstance(constraint, MeanConstraint):
            assert outcomes is not None
            return outcomes[constraint.outcome_index] - constraint.limit
        assert self.decision is not None
        costs = np.zeros(len(self.weights))
        is_recommended = arms[constraint.stage - 1] == constraint.arm
        costs[self.decision.rows] = is_recommended - constraint.limit
        return costs

    def fit(self, arms: RegimeArms) -> None:
        """Fit `models` to the cost under `arms`."""
        if not self.models.steps:
            return
        costs = self._compute_costs(arms)
        self.models.fit(arms, costs)
        if self.decision is not None:
            shifts = self.weights * (self.models.score_arms(arms, costs) - costs)
            totals = np.bincount(self.trajectories.cluster_ids, shifts)
            self._is_use_reduced = bool(totals.sum() < -_MIN_SHIFT_Z * np.linalg.norm(totals))

    def estimate_excess(self, arms: RegimeArms) -> float:
        """Return the mean cost less the limit under `arms`, in `unit`s; positive is a violation.

        A budget must also hold after the observed treatments, where its share has less noise,
        unless the earlier rules clearly lower that share.
        """
        costs = self._compute_costs(arms)
        excess = observed = float(self.weights @ costs)
        if self.models.steps:
            excess = float(self.weights @ self.models.score_arms(arms, costs))
            if self.decision is not None and not self._is_use_reduced:
                excess = max(excess, observed)
        return excess / self.unit - 1e-12

    def estimate_mean(self, arms: RegimeArms) -> float:
        """Return the share or the mean under `arms`."""
        scale = self.unit if self.decision is None else 0.5
        mean = self.constraint.limit + scale * self.estimate_excess(arms)
        return mean if self.decision is None else min(max(round(mean, 9), 0.0), 1.0)
