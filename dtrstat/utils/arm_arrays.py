"""Operations on arrays of shape (arms, patients), in which arm 0 is the reference."""

import numpy as np
from scipy.linalg import block_diag

from dtrstat.utils.linalg import compute_gram
from dtrstat.utils.typing import BoolArray, FloatArray, IntArray

_MIN_STACKED_CONTRASTS, _STACKED_CELL_COUNT = 5, 2**21


def prepend_reference_arm(scores: FloatArray) -> FloatArray:
    """Return `scores`, shape (arms - 1, patients), below a row of zeros for the reference arm."""
    return np.concatenate([np.zeros_like(scores[:1]), scores])


def encode_one_hot(arm: IntArray, arm_count: int) -> BoolArray:
    """Return the indicators of `arm`, shape (patients,), as (`arm_count`, patients)."""
    return arm == np.arange(arm_count)[:, None]


def take_per_patient(table: np.ndarray, row_indices: IntArray) -> np.ndarray:
    """Return `table[row_indices[i], i]` for each patient i.

    One flat `take` is about three times faster than `np.take_along_axis` on this hot path.
    """
    return table.reshape(-1).take(row_indices * len(row_indices) + np.arange(len(row_indices)))


def build_arm_metric(arm_count: int) -> FloatArray:
    """Return M such that f'Mf is the mean squared difference of two of `arm_count` arms' scores."""
    return 2 / (arm_count - 1) * (np.eye(arm_count - 1) - 1 / arm_count)


def compute_score_rms(scores: FloatArray, weights: FloatArray) -> float:
    """Return the root mean square difference between two arms' `scores`, under `weights`."""
    moments = (scores * weights) @ scores.T / weights.sum()
    return float(np.sqrt((build_arm_metric(len(scores) + 1) * moments).sum()))


def compute_effective_sample_size(weights: FloatArray) -> float:
    """Return Kish's effective sample size for `weights`, shape (patients,)."""
    return float(weights.sum() ** 2 / max(float(weights @ weights), 1e-300))


def compute_multinomial_information(
    features: FloatArray, probabilities: FloatArray, weights: FloatArray
) -> FloatArray:
    """Return the weighted sum of the covariances of (arm indicator x features).

    Args:
        features: Shape (patients, columns).
        probabilities: Each arm's probability, shape (arms, patients).
        weights: Shape (patients,).

    Returns:
        A square matrix with one block of columns for each arm but the reference.
    """
    contrast_count, column_count = len(probabilities) - 1, features.shape[1]
    if contrast_count >= _MIN_STACKED_CONTRASTS:
        return _compute_stacked_information(features, probabilities[1:], weights)
    total = np.empty((contrast_count, column_count, contrast_count, column_count))
    for a in range(contrast_count):
        for b in range(a + 1):
            covariance = weights * probabilities[a + 1] * ((a == b) - probabilities[b + 1])
            total[a, :, b] = total[b, :, a] = compute_gram(features, covariance)
    return total.reshape(contrast_count * column_count, -1)


def _compute_stacked_information(
    features: FloatArray, probabilities: FloatArray, weights: FloatArray
) -> FloatArray:
    """As `compute_multinomial_information` without the reference row, by one large product.

    With 20 arms, that is three times faster than a small product for each pair of arms.
    """
    total = block_diag(*(compute_gram(features, weights * row) for row in probabilities))
    scaled, step = probabilities * np.sqrt(weights), max(_STACKED_CELL_COUNT // len(total), 1)
    for rows in (slice(start, start + step) for start in range(0, len(features), step)):
        stacked = (scaled[:, None, rows] * features[rows].T).reshape(len(total), -1)
        total -= stacked @ stacked.T
    return total


def compute_softmax(logits: FloatArray, mask: BoolArray | None) -> FloatArray:
    """Return probabilities, shape (arms, patients), from `logits` against the reference arm.

    Arms outside `mask` get 0.
    """
    odds = np.empty((len(logits) + 1, logits.shape[1]))
    odds[0] = 1
    np.exp(logits.clip(-300, 300, out=odds[1:]), out=odds[1:])
    if mask is not None:
        odds *= mask
    odds /= odds.sum(axis=0)
    return odds
