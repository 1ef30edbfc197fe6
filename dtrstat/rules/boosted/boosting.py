"""Boost small symmetric trees, one ensemble without each fold, stopping on the held-out loss.

In 26 simulated cohorts (five designs, 250 and 2,500 patients), scikit-learn's histogram boosting
took 1.8 to 3.5 times the CPU time of this code and LightGBM 1.0 to 1.3 times. Neither lowered the
mean regret of `Auto`, and neither fits the contrasts of several arms with shared splits.
"""

from dataclasses import dataclass

import numpy as np

from dtrstat.objectives.least_squares import build_least_squares, compute_weighted_residuals
from dtrstat.objectives.pooled import build_contrast_matrix
from dtrstat.rules.tuning import TUNING_FOLD_COUNT, compute_squared_errors
from dtrstat.scores.arm_scores import ArmScores
from dtrstat.solvers.histogram import BIN_COUNT, compute_split_gains, compute_split_sums
from dtrstat.utils.typing import FloatArray, IntArray

_DEPTH, _LEARNING_RATE, _RIDGE, _N_ITER_NO_CHANGE = 3, 0.25, 5.0, 5
_LEAF_COUNT = TUNING_FOLD_COUNT << _DEPTH
_MIN_IMPROVEMENT = 1e-3


@dataclass(frozen=True)
class Ensemble:
    """Additive symmetric trees: all nodes of a tree's level share one split.

    Attributes:
        features, bins: Shape (trees, depth). A row goes right if the feature's bin is above this.
        leaves: The scores, shape (arms - 1, trees, leaves); a leaf's index has one bit a level.
        held_out_scores: Each row's scores from the trees that were grown without its fold.
    """

    features: IntArray
    bins: IntArray
    leaves: FloatArray
    held_out_scores: FloatArray


def fit_boosted_trees(
    bins: IntArray, arm_scores: ArmScores, folds: IntArray, max_rounds: int, seed: int
) -> Ensemble:
    """Boost the least-squares loss of `arm_scores`; each tree uses 60% of its training rows.

    Args:
        bins: Shape (columns, patients).
        folds: Each patient's fold. One ensemble is grown without each, and they are averaged.
        max_rounds: The maximum number of trees in each fold's ensemble.
        seed: Seeds the row sampling.
    """
    rng, n = np.random.default_rng([seed, 7]), arm_scores.patient_count
    members = np.arange(TUNING_FOLD_COUNT)
    propensity = arm_scores.feasible_propensity
    contrasts = build_contrast_matrix(arm_scores.arm_count)
    output_map = (contrasts[:, 1:] - contrasts[:, :1]).T
    weights = arm_scores.weights * (propensity * (1 - propensity)).sum(axis=0) / len(contrasts)
    ridge = _RIDGE * float(weights.mean()) + 1e-300
    constant = build_least_squares(arm_scores, np.ones((n, 1))).solve_coefficients()
    scores = np.tile(constant[:, None, None], (1, TUNING_FOLD_COUNT, n))

    best = scores[:, folds, np.arange(n)]
    best_loss, best_count = compute_squared_errors(arm_scores, best).sum(), 0
    trees: list[tuple[list[tuple[IntArray, IntArray]], FloatArray]] = []
    while len(trees) < min(max_rounds, best_count + _N_ITER_NO_CHANGE):
        is_sampled = rng.random((TUNING_FOLD_COUNT, n)) < 0.6
        member, rows = np.nonzero((folds != members[:, None]) & is_sampled)
        residuals = compute_weighted_residuals(
            arm_scores.select_rows(rows), scores[:, member, rows]
        )
        values = np.vstack([weights[rows], output_map.T @ residuals])
        sampled_bins = bins.take(rows, axis=1)
        leaf = np.tile(members[:, None], n)
        splits: list[tuple[IntArray, IntArray]] = []
        for level in range(_DEPTH):
            sides = compute_split_sums(
                sampled_bins, leaf[member, rows], TUNING_FOLD_COUNT << level, values
            )
            criterion = compute_split_gains(*sides, ridge)
            split = criterion.reshape(TUNING_FOLD_COUNT, 1 << level, -1).sum(axis=1).argmax(axis=1)
            feature, bin_index = np.divmod(split, BIN_COUNT)
            leaf = 2 * leaf + (bins[feature] > bin_index[:, None])
            splits.append((feature, bin_index))
        sampled_leaves = leaf[member, rows]
        sums = np.array([np.bincount(sampled_leaves, row, _LEAF_COUNT) for row in values])
        step = _LEARNING_RATE * output_map @ (sums[1:] / (sums[0] + ridge))
        scores += step.take(leaf, axis=1)
        trees.append((splits, step))
        held_out = scores[:, folds, np.arange(n)]
        loss = compute_squared_errors(arm_scores, held_out).sum()
        if loss < best_loss * (1 - _MIN_IMPROVEMENT):
            best_loss, best_count, best = loss, len(trees), held_out

    # The constant is a first round of trees, whose leaves are all alike.
    trees = [(trees[0][0], np.tile(constant[:, None], _LEAF_COUNT)), *trees[:best_count]]
    features, split_bins = np.array([tree_splits for tree_splits, _ in trees]).transpose(2, 0, 3, 1)
    leaves = np.hstack([step for _, step in trees]) / TUNING_FOLD_COUNT
    leaves = leaves.reshape(len(contrasts), -1, 1 << _DEPTH)
    return Ensemble(features.reshape(-1, _DEPTH), split_bins.reshape(-1, _DEPTH), leaves, best)
