"""Doubly robust scores of held-out patients, for regimes that have a dose stage."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from dtrstat.doses.distribution import get_doses
from dtrstat.doses.estimator import DoseRegimeFit, has_dose
from dtrstat.doses.kernel_search import select_response_design
from dtrstat.doses.regimes import DoseShift, StageTreatment
from dtrstat.doses.response import (
    DoseResponse,
    compute_rule_doses,
    fit_dose_intercepts,
    fit_response,
    select_main_effects,
)
from dtrstat.evaluation.aipw import FoldData
from dtrstat.induction.backward_induction import run_backward_induction
from dtrstat.induction.decision_data import DecisionData
from dtrstat.induction.step_data import StepData
from dtrstat.solvers.garrote import L1
from dtrstat.utils.arm_arrays import take_per_patient
from dtrstat.utils.typing import FloatArray

BANDWIDTH_FACTORS = (1.0, 2**0.5)
"""The smoothing bias is quadratic in the bandwidth, so these estimates differ by that bias."""


class StepScores(NamedTuple):
    """A regime at one step, for held-out patients.

    Attributes:
        recommended, received: The outcome model under the regime's and the observed treatment.
        weights: The residual's weight under each of `BANDWIDTH_FACTORS`, shape (2, patients).
        clipped_share: The share of each patient's weight that clipping removes.
    """

    recommended: FloatArray
    received: FloatArray
    weights: FloatArray
    clipped_share: FloatArray


@dataclass(frozen=True)
class DoseScorer:
    """Scores regimes on `test` under models of `train`, the patients of `fit`."""

    fit: DoseRegimeFit
    train: FoldData
    test: FoldData
    _responses: dict[tuple[int, int], DoseResponse] = field(default_factory=dict)

    def score_regime(self, regime: Sequence[StageTreatment]) -> FloatArray:
        """Return rows of shape (patients,) for `regime`.

        They are the score under each of `BANDWIDTH_FACTORS`; the product of the weights; whether
        any weight was clipped; and the share of the weight that clipping removed.
        """
        steps = self._predict_steps(regime)
        rows = [self._compute_scores(steps, k) for k in range(len(BANDWIDTH_FACTORS))]
        weight, violation, unrepresented = np.ones_like(rows[0]), *np.zeros((2, len(rows[0])))
        for index, scores in sorted(steps.items()):
            members = self.test.steps[index].rows
            violation[members] += weight[members] * (scores.clipped_share > 0)
            unrepresented[members] += weight[members] * scores.clipped_share
            weight[members] *= scores.weights[0]
        return np.array([*rows, weight, violation, unrepresented])

    def _compute_scores(self, steps: dict[int, StepScores], factor_index: int) -> FloatArray:
        def solve_step(step: StepData, value: FloatArray) -> FloatArray:
            if (scores := steps.get(step.index)) is None:
                return value[step.rows]
            residual = value[step.rows] - scores.received
            return scores.recommended + scores.weights[factor_index] * residual

        return run_backward_induction(self.test.steps, solve_step, solve_step)

    def _predict_steps(self, regime: Sequence[StageTreatment]) -> dict[int, StepScores]:
        """Fit the outcome models of `regime`; steps under observed care have no entry."""
        steps: dict[int, StepScores] = {}

        def fit_step(step: StepData, value: FloatArray) -> FloatArray:
            target = value[step.rows]
            policy = regime[step.stage - 1] if isinstance(step, DecisionData) else None
            if isinstance(policy, str) and policy == "observed":
                return target
            predict = self._predict_doses if has_dose(step) else self._predict_arms
            steps[step.index], target = predict(step.index, policy, target)
            return target

        run_backward_induction(self.train.steps, fit_step, fit_step)
        return steps

    def _predict_arms(
        self, index: int, policy: StageTreatment | None, target: FloatArray
    ) -> tuple[StepScores, FloatArray]:
        """Return the scores of step `index` under `policy`, and `target` before the step."""
        train, test = self.train.steps[index], self.test.steps[index]
        assert not isinstance(policy, DoseShift)
        rule = self.fit.stage_rules[train.stage - 1] if isinstance(policy, str) else policy
        train_arms, train_features = self.train.apply_policy(index, rule)
        arms, features = self.test.apply_policy(index, rule)
        model, train_q_values = train.fit_outcome(target, train_features)
        q_values = take_per_patient(model.predict(test.build_outcome_features(features)), arms)
        weights = (test.arm == arms) / test.observed_arm_propensity
        propensity = take_per_patient(test.propensity, arms)
        retained = propensity / np.maximum(take_per_patient(test.clipped_propensity, arms), 1e-12)
        scores = StepScores(q_values, q_values, np.array([weights, weights]), 1 - retained)
        return scores, train.propagate_modeled_value(target, train_q_values, train_arms)

    def _predict_doses(
        self, index: int, policy: StageTreatment | None, target: FloatArray
    ) -> tuple[StepScores, FloatArray]:
        """As `_predict_arms`, for a step that has a dose."""
        train, test = self.train.steps[index], self.test.steps[index]
        assert isinstance(train, DecisionData) and isinstance(test, DecisionData)
        response, distribution = (
            self._fit_response(train, target),
            self.fit.distributions[test.stage],
        )
        dose = self._get_policy_doses(self.test, test, policy)
        widths = [distribution.bandwidth * factor for factor in BANDWIDTH_FACTORS]
        if isinstance(policy, DoseShift):
            weights = [distribution.compute_shift_weights(test, policy.amount, w) for w in widths]
        else:
            weights = [distribution.compute_weights(test, dose, w) for w in widths]
        mass = distribution.compute_kernel_mass(test, dose, widths[0])
        clipped_share = np.maximum(1 - mass / distribution.compute_min_mass(widths[0]), 0)
        recommended, received = response.predict(test, dose, get_doses(test))
        scores = StepScores(recommended, received, np.array(weights), clipped_share)
        if index:
            train_dose = self._get_policy_doses(self.train, train, policy)
            recommended, received = response.predict(train, train_dose, get_doses(train))
            target = target + recommended - received
        return scores, target

    def _fit_response(self, step: DecisionData, target: FloatArray) -> DoseResponse:
        """Return the outcome model of `target` at `step`; regimes that end alike share it."""
        if (key := (step.index, hash(target.tobytes()))) not in self._responses:
            fitted = self.fit.responses.get(step.stage)
            if fitted is None or step.index < len(self.train.steps) - 1:
                distribution = self.fit.distributions[step.stage]
                intercepts = fit_dose_intercepts(step, target)
                target = target - intercepts.held_out[0]
                design = select_response_design(step, target, distribution, L1())[0]
                pilot = fitted.design.pilot if fitted else None
                design = design.add_pilot(step, pilot or self.fit.stage_rules[step.stage - 1])
                fitted = fit_response(step, target, select_main_effects(step, target, design))
                fitted = replace(fitted, intercepts=intercepts)
            self._responses[key] = fitted
        return self._responses[key]

    def _get_policy_doses(
        self, fold: FoldData, step: DecisionData, policy: StageTreatment | None
    ) -> FloatArray:
        """Return the doses of `policy` for the patients of `step`, which belongs to `fold`."""
        if isinstance(policy, DoseShift):
            return (get_doses(step) + policy.amount).clip(*step.spec.dose_range or ())
        if isinstance(policy, np.ndarray):
            return policy[fold.patients[step.rows]]
        return compute_rule_doses(step, self.fit.stage_rules[step.stage - 1])
