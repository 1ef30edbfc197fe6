"""Cross-validation within one stage: the folds, and comparisons of held-out loss."""

import numpy as np

from dtrstat.data.splitter import assign_folds
from dtrstat.scores.arm_scores import ArmScores
from dtrstat.utils.arm_arrays import prepend_reference_arm
from dtrstat.utils.typing import FloatArray, IntArray

TUNING_FOLD_COUNT = 4
_MAX_FOLD_SHARE = 0.9
_HUBER_DELTA = 2.5


def assign_tuning_folds(row_count: int, seed: int, cluster_ids: IntArray | None) -> IntArray:
    """Return a fold for each of `row_count` rows that keeps `cluster_ids` whole.

    Clusters are split only if they are too few or too unequal to leave each fold a training set.
    """
    rng = np.random.default_rng([seed, 3])
    folds = assign_folds(row_count, TUNING_FOLD_COUNT, rng, cluster_ids)
    counts = np.bincount(folds, minlength=TUNING_FOLD_COUNT)
    if counts.all() and counts.max() <= _MAX_FOLD_SHARE * row_count:
        return folds
    return assign_folds(row_count, TUNING_FOLD_COUNT, rng)


def compute_squared_errors(arm_scores: ArmScores, scores: FloatArray) -> FloatArray:
    """Return each patient's least-squares loss under `scores`, shape (arms - 1, patients)."""
    residuals = arm_scores.aipw_scores - prepend_reference_arm(scores)
    residuals -= (arm_scores.feasible_propensity * residuals).sum(axis=0)
    return arm_scores.weights * (arm_scores.feasible_propensity * residuals * residuals).sum(axis=0)


def compare_losses_z(arm_scores: ArmScores, scores: FloatArray, baseline: FloatArray) -> float:
    """Return the paired z-statistic of the decrease in loss from `baseline` to `scores`.

    Patients with large errors under both fits are down-weighted, as in Huber's loss, so that heavy
    tails do not dominate the comparison.
    """
    before, after = (compute_squared_errors(arm_scores, fit) for fit in (baseline, scores))
    cutoff = _HUBER_DELTA**2 * (before + after).mean() + 1e-300
    decrease = (before - after) * np.sqrt(cutoff / np.maximum(before + after, cutoff))
    return arm_scores.compute_z(decrease)
