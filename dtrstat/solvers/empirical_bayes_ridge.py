"""Ridge penalties for blocks of features, chosen by their marginal likelihood."""

from collections.abc import Sequence

import numpy as np

from dtrstat.solvers.quadratic import QuadraticLoss
from dtrstat.utils.arm_arrays import build_arm_metric
from dtrstat.utils.linalg import invert_cholesky
from dtrstat.utils.typing import FloatArray, IntArray

_ITERATIONS = 9
_RIDGE_INFLATION = 1.8
"""A block stays if it explains about this many times what noise would."""


def add_ridge(hessian: FloatArray, ridge: FloatArray) -> FloatArray:
    """Return `hessian` plus each feature's `ridge`, in a metric that is symmetric in the arms."""
    contrast_count, features = len(hessian) // len(ridge), np.arange(len(ridge))
    total = hessian.reshape(contrast_count, len(ridge), contrast_count, len(ridge)).copy()
    total[:, features, :, features] += ridge[:, None, None] * build_arm_metric(contrast_count + 1)
    return total.reshape(hessian.shape)


def compute_initial_ridges(diagonal: FloatArray, blocks: IntArray, row_count: float) -> FloatArray:
    """Return 0, then the ridge at which each of `blocks` may explain a tenth of the variance.

    `diagonal` holds each feature's information in `row_count` rows.
    """
    return np.append(0, 10 * np.bincount(blocks + 1, diagonal)[1:] / max(row_count, 1) + 1e-300)


def estimate_block_ridges(losses: Sequence[QuadraticLoss], blocks: IntArray) -> FloatArray:
    """Return each feature's ridge by MacKay's updates; infinite if its block explains nothing.

    Args:
        losses: Independent parts of one loss in the same features. Each has the total sum of
            squares and the sample size of the whole.
        blocks: Each feature's block, from 0; -1 where it is not penalised.
    """
    loss, feature_count, labels = losses[0], len(blocks), blocks + 1
    contrast_count = len(loss.moment) // feature_count
    metric = build_arm_metric(contrast_count + 1)
    diagonal = np.reshape([part.hessian.diagonal() for part in losses], (-1, feature_count)).mean(0)
    traces = np.bincount(labels, diagonal)
    ridge = compute_initial_ridges(diagonal, blocks, loss.effective_sample_size)
    is_active = traces > 1e-9 * traces.max()
    is_active[0] = True
    for _ in range(_ITERATIONS):
        active = np.flatnonzero(is_active[labels])
        indices = (active + feature_count * np.arange(contrast_count)[:, None]).ravel()
        block, explained = labels[active], 0.0
        effective_df, squared_norms = np.zeros((2, len(ridge)))
        for part in losses:
            root = invert_cholesky(add_ridge(part.hessian[indices][:, indices], ridge[block]))
            coef = (root.T @ (root @ part.moment[indices])).reshape(contrast_count, -1)
            root = root.reshape(len(root), contrast_count, -1)
            covariances = np.einsum("iak,ibk->abk", root, root)
            variances = (metric[:, :, None] * covariances).sum(axis=(0, 1))
            effective_df += np.bincount(
                block, contrast_count - ridge[block] * variances, len(ridge)
            )
            squared_norms += np.bincount(block, (coef * (metric @ coef)).sum(axis=0), len(ridge))
            explained += coef.ravel() @ part.moment[indices]
        noise = loss.estimate_noise_variance(explained + squared_norms @ ridge, effective_df.sum())
        is_active[1:] &= (effective_df[1:] > 0.02) & (squared_norms[1:] > 0)
        divisors = np.where(squared_norms > 0, squared_norms, 1)
        updated = noise * effective_df * _RIDGE_INFLATION / divisors
        ridge[1:] = np.maximum(updated, 1e-8 * traces)[1:]
    return np.where(is_active, ridge, np.inf)[labels]
