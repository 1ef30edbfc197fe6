"""One stage of Q-learning by a network or by a scikit-learn regressor."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from dtrstat.induction.decision_data import DecisionData
from dtrstat.methods.blip_model import (
    build_interactions,
    estimate_level_intercepts,
    get_main_effect_columns,
)
from dtrstat.methods.regression import StageRegression
from dtrstat.nuisance.base import select_columns
from dtrstat.nuisance.basis_selection import build_arm_codes
from dtrstat.nuisance.sklearn_fitting import fit_estimator, pad_empty_features
from dtrstat.policy.arm_selection import select_arms
from dtrstat.policy.rule import Rule
from dtrstat.rules.base import LearnerOptions, StageFit
from dtrstat.rules.neural.learner import Neural, NeuralRule
from dtrstat.rules.neural.network import fit_network
from dtrstat.rules.selection import select_features
from dtrstat.utils.arm_arrays import take_per_patient
from dtrstat.utils.typing import FloatArray, IntArray


@dataclass(frozen=True, eq=False)
class RegressorRule(Rule):
    """Scores from a user's fitted estimators, which cannot be saved.

    Attributes:
        predict_contrasts: From columns, standardised by `center` and `inverse_scale`, to scores.
    """

    center: FloatArray
    inverse_scale: FloatArray
    predict_contrasts: Callable[[FloatArray], FloatArray]
    arm_count: int
    name = "regressor"

    def compute_scores(self, x: FloatArray) -> FloatArray:
        if not len(x):
            return np.empty((self.arm_count - 1, 0))
        return self.predict_contrasts((x - self.center) * self.inverse_scale)


@dataclass(frozen=True)
class _QFunction:
    """An `estimator` fitted to `_build_design`; calling it gives the contrasts between arms."""

    estimator: Any
    arm_count: int

    def predict_q_values(self, x: FloatArray) -> FloatArray:
        designs = (
            _build_design(x, np.full(len(x), a), self.arm_count) for a in range(self.arm_count)
        )
        return np.array([self.estimator.predict(design) for design in designs])

    def __call__(self, x: FloatArray) -> FloatArray:
        q_values = self.predict_q_values(x)
        return q_values[1:] - q_values[0]


def _predict_each(estimators: list[Any], x: FloatArray) -> FloatArray:
    return np.array([estimator.predict(pad_empty_features(x)) for estimator in estimators])


def _build_design(x: FloatArray, arm: IntArray, arm_count: int) -> FloatArray:
    """Return `x`, `arm` and their products, without which a linear model could not tailor."""
    return build_interactions(x, x, build_arm_codes(arm_count)[1:, arm]).T


def fit_regressor_stage(regressor: Any, step: DecisionData, target: FloatArray) -> StageRegression:
    """Fit `regressor` to `target` on the whole history of `step`.

    If the rule may use only part of that, further copies are fitted to the contrasts on that part.
    """
    features, columns = step.rule_features, get_main_effect_columns(step, whole_history=True)
    uses_whole_history = len(columns) == len(features.columns)
    x = features.x if uses_whole_history else select_columns(step.x, columns)
    fit_copy = partial(
        fit_estimator, regressor, weights=step.weights, seed=step.seed, cluster_ids=step.cluster_ids
    )
    intercepts = estimate_level_intercepts(step, target, step.weights)
    design = _build_design(x, step.arm, step.arm_count)
    model = _QFunction(fit_copy(design, target - intercepts), step.arm_count)
    q_values = model.predict_q_values(x)
    predict: Callable[[FloatArray], FloatArray] = model
    scores = q_values[1:] - q_values[0]
    if not uses_whole_history:
        predict = partial(_predict_each, [fit_copy(features.x, row) for row in scores])
        scores = predict(features.x)
    rule = RegressorRule(
        features.columns, features.center, features.inverse_scale, predict, step.arm_count
    )
    pseudo_outcome = intercepts + take_per_patient(
        q_values, select_arms(scores, step.feasible_mask)
    )
    return StageRegression(StageFit(rule, detail=type(regressor).__name__), pseudo_outcome)


def fit_network_stage(
    learner: Neural, step: DecisionData, target: FloatArray, options: LearnerOptions
) -> StageRegression:
    """Fit `target` by the outcome model's mean over the arms, plus a network of `learner`."""
    q_values = step.fit_outcome(target)[1]
    selection = select_features(
        step.rule_features, step.build_arm_scores(target, q_values), options
    )
    offset, codes = q_values.mean(axis=0), build_arm_codes(step.arm_count)
    z, residual, observed = selection.z, target - offset, codes[:, step.arm]
    network, converged = fit_network(
        z,
        residual,
        step.weights,
        observed,
        step.seed,
        learner.hidden,
        learner.steps,
        step.cluster_ids,
    )
    q_values = offset + codes.T @ network(z)
    contrasts = network.transform_outputs(codes.T[1:] - codes.T[0])
    rule = NeuralRule(selection.design_columns, selection.transform, contrasts)
    arms = select_arms(q_values[1:] - q_values[0], step.feasible_mask)
    stage_fit = StageFit(rule, converged, "least squares", selection.compute_path)
    return StageRegression(stage_fit, take_per_patient(q_values, arms))
