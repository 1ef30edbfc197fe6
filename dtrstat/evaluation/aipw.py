"""Doubly robust scores of held-out patients, under outcome models fitted to the others."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dtrstat.induction.backward_induction import get_decisions, run_backward_induction
from dtrstat.induction.decision_data import DecisionData
from dtrstat.induction.step_data import CensoringData, StepData
from dtrstat.policy.rule import Rule
from dtrstat.utils.arm_arrays import take_per_patient
from dtrstat.utils.typing import FloatArray, IntArray

type StageRegime = Rule | IntArray | None
"""A stage of a regime: a rule; an arm for each patient of the whole cohort; or observed care."""
type FoldQValues = tuple[FloatArray, FloatArray]
"""A step's predictions, shape (arms, patients), for the training and the held-out patients."""


@dataclass(frozen=True)
class FoldData:
    """The `steps` of a fold's training or held-out `patients`, given as cohort indices."""

    patients: IntArray
    steps: Sequence[StepData]

    def apply_policy(self, index: int, policy: StageRegime) -> tuple[IntArray, FloatArray | None]:
        """Return the arms of `policy` at step `index`, and any features for its outcome model."""
        step = self.steps[index]
        if isinstance(step, CensoringData):
            return step.uncensored_arms, None
        if isinstance(policy, np.ndarray):
            return policy[self.patients[step.rows]].astype(np.intp), None
        assert isinstance(step, DecisionData) and policy is not None
        return step.apply_rule(policy)

    def recommend_arms(self, rules: Sequence[Rule]) -> IntArray:
        """Return the arms of `rules`, shape (stages, patients); 0 where there is no decision."""
        arms = np.zeros((len(rules), len(self.patients)), np.int16)
        for step, rule in zip(get_decisions(self.steps), rules, strict=True):
            arms[step.stage - 1, step.rows] = step.apply_rule(rule)[0]
        return arms


class StepPrediction(NamedTuple):
    """A regime's `arms` for the held-out patients of a step, and their `q_values` under it."""

    arms: IntArray
    q_values: FloatArray


class HeldOutStep(NamedTuple):
    """One step's predictions under a regime, from models fitted without the step's patients.

    Attributes:
        rows: The patients' cohort indices, shape (patients,).
        arm, regime_arms: The arm received and the regime's arm, shape (patients,).
        propensity: Each arm's clipped probability, shape (arms, patients).
        q_values: Predictions of `target`, shape (arms, patients); one row at a censoring step.
        target: The step's reward plus the next step's AIPW pseudo-outcome, shape (patients,).
    """

    rows: IntArray
    arm: IntArray
    regime_arms: IntArray
    propensity: FloatArray
    q_values: FloatArray
    target: FloatArray

    @property
    def residual(self) -> FloatArray:
        """`target` less its prediction for the arm received; 0 for a censored patient."""
        is_modeled = self.arm < len(self.q_values)
        return is_modeled * (self.target - take_per_patient(self.q_values, self.arm * is_modeled))


class AIPWScorer:
    """Scores regimes on `test`; those that end alike share their later outcome models.

    If `test` is `train`, its patients get their own out-of-sample outcome predictions.
    `final_q_values` is that property of an earlier scorer of the same patients and outcome.
    """

    def __init__(
        self, train: FoldData, test: FoldData, *, final_q_values: FoldQValues | None = None
    ) -> None:
        self.train, self.test, self._final_key = train, test, (len(train.steps) - 1, 0)
        self._q_values: dict[tuple[int, ...], FoldQValues] = {}
        if final_q_values:
            self._q_values[self._final_key] = final_q_values
        self._regimes: list[Sequence[StageRegime]] = []  # Keeps the `id` of each policy unique.

    @property
    def final_q_values(self) -> FoldQValues | None:
        """The last step's predictions, which all fixed and linear regimes share, once fitted."""
        return self._q_values.get(self._final_key)

    def predict_steps(self, regime: Sequence[StageRegime]) -> dict[int, StepPrediction]:
        """Fit the outcome models of `regime`; steps under observed care have no prediction."""
        self._regimes.append(regime)
        predictions: dict[int, StepPrediction] = {}
        later_policies: list[int] = []

        def fit_step(step: StepData, value: FloatArray, policy: StageRegime = None) -> FloatArray:
            index, target = step.index, value[step.rows]
            train_arms, train_features = self.train.apply_policy(index, policy)
            test_arms, test_features = self.test.apply_policy(index, policy)
            key = (index, *later_policies, 0 if train_features is None else id(policy))
            if key not in self._q_values:
                model, q_values = step.fit_outcome(target, train_features)
                x = self.test.steps[index].build_outcome_features(test_features)
                self._q_values[key] = (
                    q_values,
                    q_values if self.test is self.train else model.predict(x),
                )
            train_q_values, test_q_values = self._q_values[key]
            predictions[index] = StepPrediction(test_arms, test_q_values)
            later_policies.extend([index, id(policy)])
            return step.propagate_modeled_value(target, train_q_values, train_arms)

        def fit_decision(step: DecisionData, value: FloatArray) -> FloatArray:
            policy = regime[step.stage - 1]
            return value[step.rows] if policy is None else fit_step(step, value, policy)

        run_backward_induction(self.train.steps, fit_decision, fit_step)
        return predictions

    def score_regime(self, regime: Sequence[StageRegime], start: int = 0) -> FloatArray:
        """Return each held-out patient's doubly robust score under `regime`, from step `start`."""
        return self.score_steps(regime, start)[0]

    def score_steps(
        self, regime: Sequence[StageRegime], start: int = 0
    ) -> tuple[FloatArray, dict[int, HeldOutStep]]:
        """Return the result of `score_regime`, and by index the steps that have a prediction."""
        predictions, steps = self.predict_steps(regime), {}

        def solve_step(step: StepData, value: FloatArray) -> FloatArray:
            target = value[step.rows].copy()
            if step.index not in predictions:
                return target
            (arms, q_values), rows = predictions[step.index], self.test.patients[step.rows]
            propensity = step.clipped_propensity
            steps[step.index] = HeldOutStep(rows, step.arm, arms, propensity, q_values, target)
            return step.propagate_value(target, q_values, arms)

        return run_backward_induction(self.test.steps[start:], solve_step, solve_step), steps
