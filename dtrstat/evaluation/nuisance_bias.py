"""A jackknife estimate of the bias that errors in both nuisance models leave in a value.

That bias is the mean of (true / fitted propensity - 1) (true - fitted Q-value). It is not
negligible when both models share a term that a small sample determines poorly, since their errors
are then correlated. Each split predicts a patient from a different (K - 1) / K of the cohort, so K
times the covariance between splits estimates that of the errors (the delete-d jackknife).
"""

from collections.abc import Mapping, Sequence

import numpy as np

from dtrstat.data.trajectories import UNCENSORED
from dtrstat.evaluation.aipw import HeldOutStep
from dtrstat.induction.decision_data import DecisionData
from dtrstat.induction.follow_up_data import FollowUpData
from dtrstat.induction.step_data import StepData
from dtrstat.utils.arm_arrays import take_per_patient
from dtrstat.utils.typing import FloatArray, IntArray

_SHARED_ERROR_FACTOR = 2.0
"""An error that every split shares is not seen. A selected model balances it against the error that
varies, so the two are taken to be equal."""


def estimate_score_biases(
    steps: Sequence[StepData],
    fold_steps: Sequence[Mapping[int, HeldOutStep]],
    fold_count: int,
    regimes: Sequence[Sequence[IntArray | None]],
) -> FloatArray:
    """Return the estimated bias of each patient's doubly robust score, shape (patients,).

    Args:
        steps: The whole cohort's steps that the scores cover.
        fold_steps: Each fold's held-out predictions by step index, in the order of the splits.
        fold_count: The folds in one split. With a single split, the result is 0.
        regimes: The cohort's arms at each stage: one regime, or one for each split.
    """
    biases, split_count = np.zeros(len(steps[0].reward)), len(fold_steps) // fold_count
    if split_count == 1:
        return biases
    for step in steps:
        is_exempt = step.has_known_propensity or isinstance(step, FollowUpData)
        if is_exempt or step.index not in fold_steps[0]:
            continue
        held_out = [fold[step.index] for fold in fold_steps]
        shape = split_count, len(held_out[0].q_values), len(biases)
        propensity, q_values = np.ones(shape), np.zeros(shape)
        for index, held in enumerate(held_out):
            propensity[index // fold_count][:, held.rows] = held.propensity[: shape[1]]
            q_values[index // fold_count][:, held.rows] = held.q_values
        products = (propensity.mean(axis=0) / propensity - 1) * (q_values.mean(axis=0) - q_values)
        covariances = products.sum(axis=0) / (split_count - 1)
        if not isinstance(step, DecisionData):
            biases += covariances[UNCENSORED]
            continue
        arms = (np.asarray(regime[step.stage - 1], np.intp) for regime in regimes)
        biases += np.mean([take_per_patient(covariances, row) for row in arms], axis=0)
    return _SHARED_ERROR_FACTOR * fold_count * biases
