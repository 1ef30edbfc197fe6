"""Constant and linearly dependent design columns."""

import numpy as np

from dtrstat.formula.limits import MAX_SIZE
from dtrstat.utils.typing import BoolArray, FloatArray, IntArray

_SUBSAMPLE_SIZE = 1_000
_TOLERANCE = 1e-11
"""The minimum share of a column's variance that earlier columns must leave unexplained."""


def find_varying_columns(matrix: FloatArray) -> BoolArray:
    """Return the mask of the non-constant columns of `matrix`, shape (patients, columns)."""
    is_varying = _is_varying(matrix[:50])
    for index in np.flatnonzero(~is_varying):
        is_varying[index] = _is_varying(matrix[:, index : index + 1])[0]
    return is_varying


def find_independent_columns(matrix: FloatArray, columns: IntArray) -> IntArray:
    """Return the varying `columns` of `matrix` that are linearly independent of earlier ones.

    With as many columns as patients some are always dependent, so only copies are left out.
    """
    row_count, column_count = len(matrix), len(columns)
    if column_count < 2:
        return columns
    if column_count >= row_count:
        return columns[~_find_copies(_standardize_columns(matrix[:, columns]))]
    stride = row_count // (_SUBSAMPLE_SIZE + 5 * column_count)
    if stride > 1 and _is_full_rank(_compute_correlations(matrix[::stride, columns])):
        return columns
    correlations = _compute_correlations(matrix[:, columns])
    if _is_full_rank(correlations):
        return columns
    factor, independent = np.zeros((column_count, column_count)), []
    for index in range(column_count):
        residual = correlations[index:, index] - factor[index:, :index] @ factor[index, :index]
        if residual[0] > _TOLERANCE:
            factor[index:, index] = residual / np.sqrt(residual[0])
            independent.append(index)
    return columns[independent]


def _is_varying(matrix: FloatArray) -> BoolArray:
    """Differences within rounding error, or too small to square, do not count."""
    low, high = np.fmin.reduce(matrix), np.fmax.reduce(matrix)
    return high - low > 2e-15 * np.abs(high) + MAX_SIZE**-2


def _find_copies(block: FloatArray) -> BoolArray:
    """Return which columns of `block`, each of norm 1, equal an earlier one up to sign.

    Copies have the same absolute projection on a random direction, so sorting brings them together.
    """
    direction = np.random.default_rng(0).standard_normal(len(block))
    keys = np.abs(direction @ block) / np.linalg.norm(direction)
    order, is_copy = np.argsort(keys), np.zeros(len(keys), bool)
    for group in np.split(order, 1 + np.flatnonzero(np.diff(keys[order]) ** 2 > 2 * _TOLERANCE)):
        if len(members := np.sort(group)) > 1:
            correlations = block[:, members].T @ block[:, members]
            is_copy[members] = np.tril(correlations**2 > 1 - _TOLERANCE, -1).any(axis=1)
    return is_copy


def _compute_correlations(block: FloatArray) -> FloatArray:
    standardized = _standardize_columns(block)
    return standardized.T @ standardized


def _standardize_columns(block: FloatArray) -> FloatArray:
    """Overwrite `block` with centred columns of norm 1; a missing value is the column's mean."""
    missing_mask = np.isnan(block)
    block[missing_mask] = 0
    block /= np.maximum(np.maximum(block.max(axis=0), -block.min(axis=0)), 1e-300)
    block -= block.sum(axis=0) / np.maximum(len(block) - missing_mask.sum(axis=0), 1)
    block[missing_mask] = 0
    norms = np.sqrt(np.einsum("ij,ij->j", block, block))
    block /= np.where(norms > 1e-14, norms, np.inf)
    return block


def _is_full_rank(correlations: FloatArray) -> bool:
    try:
        return bool(np.diag(np.linalg.cholesky(correlations)).min() ** 2 > _TOLERANCE)
    except np.linalg.LinAlgError:
        return False
