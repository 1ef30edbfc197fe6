"""A user's scikit-learn estimators as propensity and outcome models."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from dtrstat.data.splitter import assign_folds
from dtrstat.nuisance.base import FittedPropensity, OutcomeSample, StepSample
from dtrstat.nuisance.propensity import (
    EstimatedPropensity,
    add_feasibility_indicators,
    find_restricted_arms,
)
from dtrstat.nuisance.sklearn_fitting import fit_estimator, pad_empty_features
from dtrstat.utils.typing import BoolArray, FloatArray, IntArray

_FOLD_COUNT = 3


def _predict_out_of_fold(
    predict_fold: Callable[[FloatArray, BoolArray], FloatArray],
    sample: StepSample | OutcomeSample,
    arm: IntArray,
    arm_count: int,
) -> FloatArray:
    """Join `predict_fold(training weights, held-out mask)` over folds stratified by `arm`."""
    rng = np.random.default_rng(sample.seed)
    folds = assign_folds(len(arm), _FOLD_COUNT, rng, sample.cluster_ids, arm)
    predictions = np.empty((arm_count, len(arm)))
    for fold in np.unique(folds):
        predictions[:, folds == fold] = predict_fold(
            sample.weights * (folds != fold), folds == fold
        )
    return predictions


@dataclass(frozen=True)
class ClassifierModel:
    """A fitted scikit-learn classifier of `arm_count` arms."""

    estimator: Any
    arm_count: int

    def __call__(self, x: FloatArray, observable_mask: BoolArray | None) -> FloatArray:
        """Return probabilities for `x`, shape (arms, patients); 0 outside `observable_mask`."""
        propensity = np.full((self.arm_count, len(x)), 1e-12)
        if len(x):
            probabilities = self.estimator.predict_proba(pad_empty_features(x))
            propensity[self.estimator.classes_] += probabilities.T
        if observable_mask is not None:
            propensity *= observable_mask
        return propensity / propensity.sum(axis=0)


@dataclass(frozen=True)
class SklearnPropensity:
    """A classifier as the propensity model. Bootstrap refits keep its out-of-fold predictions."""

    estimator: Any

    def fit(self, sample: StepSample) -> FittedPropensity:
        step, restricted_arms = sample.raw, find_restricted_arms(sample.raw)
        x, mask = add_feasibility_indicators(sample, restricted_arms), step.observable_mask

        def fit_classifier(weights: FloatArray) -> ClassifierModel:
            fitted = fit_estimator(
                self.estimator, x, step.arm, weights, sample.seed, sample.cluster_ids
            )
            return ClassifierModel(fitted, step.arm_count)

        def predict_fold(weights: FloatArray, test: BoolArray) -> FloatArray:
            return fit_classifier(weights)(x[test], None if mask is None else mask[:, test])

        predictor = EstimatedPropensity(fit_classifier(sample.weights), restricted_arms)
        propensity = _predict_out_of_fold(predict_fold, sample, step.arm, step.arm_count)
        return FittedPropensity(predictor, propensity, None, type(self.estimator).__name__)


@dataclass(frozen=True)
class FittedRegressor:
    """A regressor fitted to the columns and arm indicators. Bootstrap refits keep `q_values`."""

    estimator: Any
    q_values: FloatArray

    def predict(self, x: FloatArray) -> FloatArray:
        return _predict_each_arm(self.estimator, x, len(self.q_values))

    def update_q_values(self, target: FloatArray, weights: FloatArray) -> FloatArray:
        return np.tile(self.q_values, len(target) // self.q_values.shape[1])


@dataclass(frozen=True)
class SklearnOutcome:
    """A regressor as the outcome model."""

    estimator: Any

    def fit(self, sample: OutcomeSample) -> FittedRegressor:
        design = np.column_stack([sample.x, np.eye(sample.arm_count)[sample.arm]])

        def fit_regressor(weights: FloatArray) -> Any:
            return fit_estimator(
                self.estimator, design, sample.target, weights, sample.seed, sample.cluster_ids
            )

        def predict_fold(weights: FloatArray, test: BoolArray) -> FloatArray:
            return _predict_each_arm(fit_regressor(weights), sample.x[test], sample.arm_count)

        q_values = _predict_out_of_fold(predict_fold, sample, sample.arm, sample.arm_count)
        return FittedRegressor(fit_regressor(sample.weights), q_values)


def _predict_each_arm(estimator: Any, x: FloatArray, arm_count: int) -> FloatArray:
    """Return the predictions of `estimator` for `x` under each arm, shape (arms, patients)."""
    if not len(x):
        return np.empty((arm_count, 0))
    designs = (np.column_stack([x, np.tile(row, (len(x), 1))]) for row in np.eye(arm_count))
    return np.array([estimator.predict(design) for design in designs])
