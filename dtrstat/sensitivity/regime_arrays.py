"""A regime's held-out predictions as cohort-wide arrays, from which its bounds are computed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from dtrstat.data.survival.steps import FollowUpStep
from dtrstat.evaluation.aipw import HeldOutStep
from dtrstat.evaluation.cross_fit_result import CrossFitResult
from dtrstat.evaluation.cross_fitting import CrossFitter
from dtrstat.induction.decision_data import DecisionData
from dtrstat.induction.step_data import StepData
from dtrstat.nuisance.base import OutcomeSample
from dtrstat.nuisance.outcome import RidgeOutcome
from dtrstat.utils.arm_arrays import take_per_patient
from dtrstat.utils.typing import BoolArray, FloatArray, IntArray

_MIN_RELATIVE_SCALE = 0.1


@dataclass(frozen=True)
class RegimeArrays:
    """One split's predictions under a regime. Arrays have shape (steps, patients) unless stated.

    Attributes:
        outcome: The total outcome, 0 for the censored; shape (patients,).
        extremes: The smallest and the largest observed outcome.
        is_binary: Whether the outcome has no other values.
        weights, fold_ids: Sampling weights and held-out folds, shape (patients,).
        ip_weights: The inverse probability of adherence before each step and after the last,
            shape (steps + 1, patients).
        arms: The regime's arms; -1 for a patient who is not at the step.
        deviation_probability: That of not receiving the regime's arm; 0 where it is exempt.
        mean, scale: The outcome's predicted mean and absolute deviation under the regime.
        is_shared: Whether the comparator has recommended the same arms up to and at the step.
        offset: What is subtracted from the outcome under both regimes, shape (patients,).
    """

    outcome: FloatArray
    extremes: tuple[float, float]
    is_binary: bool
    weights: FloatArray
    fold_ids: IntArray
    ip_weights: FloatArray
    arms: IntArray
    deviation_probability: FloatArray
    mean: FloatArray
    scale: FloatArray
    is_shared: BoolArray
    offset: FloatArray

    def negate_outcome(self) -> RegimeArrays:
        """Return the arrays for the negated outcome, whose upper bound gives the lower bound."""
        extremes = -self.extremes[1], -self.extremes[0]
        return replace(
            self, outcome=-self.outcome, extremes=extremes, mean=-self.mean, offset=-self.offset
        )

    def pair_with(self, other: RegimeArrays) -> RegimeArrays:
        """Return the arrays for this regime's part of its difference from the regime of `other`.

        The two outcomes are equal while the regimes agree. So each is replaced by 0 if they never
        diverge, and otherwise by its difference from their mean prediction where they first do.
        """
        is_shared = np.logical_and.accumulate(self.arms == other.arms, axis=0)
        midpoint = take_per_patient((self.mean + other.mean) / 2, is_shared.argmin(axis=0))
        offset = np.where(is_shared[-1], self.outcome, midpoint)
        return replace(self, is_shared=is_shared, offset=offset)


def is_confoundable(step: StepData) -> bool:
    """Return whether `step` is a treatment decision whose probabilities are not known."""
    return isinstance(step, DecisionData) and not step.has_known_propensity


def build_regime_arrays(cross_fitter: CrossFitter, result: CrossFitResult) -> list[RegimeArrays]:
    """Return the arrays of each split of `result`, a regime scored on `cross_fitter`'s folds."""
    splits, fold_count = cross_fitter.fold_splits, cross_fitter.n_folds
    fold_ids = cross_fitter.join_folds(
        [np.full(len(test), k % fold_count) for k, (_, test) in enumerate(splits)]
    )
    arrays = [
        _expand_steps(cross_fitter, steps, ids)
        for steps, ids in zip(result.splits, fold_ids, strict=True)
    ]
    if arrays[0].is_binary:
        return arrays
    scale = _fit_scales(cross_fitter, result.splits[0], arrays[0])
    return [replace(split, scale=scale) for split in arrays]


def _expand_steps(
    cross_fitter: CrossFitter, held_out_steps: Mapping[int, HeldOutStep], fold_ids: IntArray
) -> RegimeArrays:
    design, steps = cross_fitter.resampling_design, cross_fitter.steps
    shape = len(steps), len(fold_ids)
    arms, ip_weights = np.full(shape, -1), np.ones((shape[0] + 1, shape[1]))
    deviation_probability, mean, past_reward = np.zeros(shape), np.zeros(shape), np.zeros(shape[1])
    for index, step in enumerate(steps):
        held = held_out_steps[index]
        propensity = take_per_patient(held.propensity, held.regime_arms)
        is_follower = held.arm == held.regime_arms
        ip_weights[index + 1 :, held.rows] *= is_follower / np.where(is_follower, propensity, 1)
        arms[index, held.rows] = held.regime_arms
        if is_confoundable(step):
            deviation_probability[index, held.rows] = 1 - propensity
        mean[index] = mean[index - 1]
        if not isinstance(step.raw, FollowUpStep):  # Its Q-values depend on the time of exit.
            q_values = take_per_patient(held.q_values, held.regime_arms)
            mean[index, held.rows] = past_reward[held.rows] + q_values
        past_reward += step.reward
    return RegimeArrays(
        np.nan_to_num(design.outcome),
        (float(np.nanmin(design.outcome)), float(np.nanmax(design.outcome))),
        pd.Series(design.outcome).nunique() == 2,
        design.weights,
        fold_ids,
        ip_weights,
        arms,
        deviation_probability,
        mean,
        scale=np.ones(shape),
        is_shared=np.zeros(shape, bool),
        offset=np.zeros(shape[1]),
    )


def _fit_scales(
    cross_fitter: CrossFitter, held_out_steps: Mapping[int, HeldOutStep], arrays: RegimeArrays
) -> FloatArray:
    """Return each step's out-of-sample absolute deviation by arm received and history.

    Patients who later leave the regime count with their outcome plus the predicted regret.
    """
    outcome, scales = cross_fitter.resampling_design.outcome.copy(), np.ones(arrays.mean.shape)
    steps: Sequence[StepData] = cross_fitter.steps
    for step in reversed(steps):
        if not isinstance(step, DecisionData):
            continue
        held = held_out_steps[step.index]
        target = outcome[held.rows]
        outcome[held.rows] = step.propagate_modeled_value(target, held.q_values, held.regime_arms)
        if is_confoundable(step):
            deviation = np.abs(outcome - arrays.mean[step.index])
            by_arm = _predict_deviation(step, deviation[held.rows])
            scales[step.index, held.rows] = take_per_patient(by_arm, held.regime_arms)
    return scales


def _predict_deviation(step: DecisionData, deviation: FloatArray) -> FloatArray:
    """Regress `deviation`, NaN for the censored; return predictions of shape (arms, patients).

    They are shrunk towards the mean by their out-of-sample calibration slope.
    """
    weights, target = step.weights * ~np.isnan(deviation), np.nan_to_num(deviation)
    if not (weights * target).any():
        return np.ones(step.propensity.shape)
    columns, mean = step.raw.outcome_columns, np.average(target, weights=weights)
    x, is_binary = step.x[:, columns], step.scaling.is_binary[columns]
    sample = OutcomeSample(
        x, is_binary, step.arm, step.arm_count, target, weights, step.cluster_ids, step.seed
    )
    centered = RidgeOutcome().fit(sample).q_values - mean
    received = take_per_patient(centered, step.arm)
    slope = (weights * received) @ (target - mean) / max(float(weights @ received**2), 1e-300)
    return np.maximum(mean + min(max(slope, 0), 1) * centered, _MIN_RELATIVE_SCALE * mean)
