"""The best rule that splits one feature at one point, as a start that least squares would miss."""

import numpy as np

from dtrstat.scores.arm_scores import ArmScores
from dtrstat.utils.typing import FloatArray, IntArray

_BIN_COUNT, _BIN_WIDTH = 20, 0.25


def _assign_bins(column: FloatArray) -> IntArray:
    return (column * (1 / _BIN_WIDTH) + _BIN_COUNT / 2).clip(0, _BIN_COUNT - 1).astype(np.intp)


def find_best_stump(arm_scores: ArmScores, features: FloatArray) -> tuple[int, FloatArray] | None:
    """Return the best split's feature and linear coefficients; None if one arm is always best.

    `features`, shape (patients, columns), are an intercept followed by standardised columns.
    """
    column_count = features.shape[1] - 1
    contrasts = arm_scores.weights * (arm_scores.aipw_scores[1:] - arm_scores.aipw_scores[0])
    below = np.zeros((arm_scores.arm_count, column_count, _BIN_COUNT))
    for index, column in enumerate(features.T[1:]):
        bins = _assign_bins(column)
        for arm, contrast in enumerate(contrasts, 1):
            below[arm, index] = np.bincount(bins, contrast, _BIN_COUNT)
    below = below.cumsum(axis=2)
    above = below[:, :, -1:] - below
    values = below.max(axis=0) + above.max(axis=0)
    j, bin_index = np.unravel_index(values.argmax(), values.shape)
    left_arm, right_arm = below[:, j, bin_index].argmax(), above[:, j, bin_index].argmax()
    column = features[:, j + 1]
    is_below = _assign_bins(column) <= bin_index
    if left_arm == right_arm or is_below.all() or not is_below.any():
        return None
    threshold = (column[is_below].max() + column[~is_below].min()) / 2
    coef = np.zeros((arm_scores.arm_count, column_count + 1))
    coef[:, 0] = -1
    coef[right_arm, [0, j + 1]] = -threshold / 2, 0.5
    coef[left_arm, [0, j + 1]] = threshold / 2, -0.5
    return int(j + 1), coef[1:] - coef[0]
