"""Dense linear algebra on tall tables, in blocks that stay in the processor's cache."""

import numpy as np
from scipy.linalg.lapack import dpotrf, dpotrs, dtrtri

from dtrstat.utils.typing import FloatArray

CHUNK_ROW_COUNT = 8192
_MIN_SYRK_COLUMNS = 40


def make_row_chunks(row_count: int) -> list[slice]:
    """Return slices that split `row_count` rows into chunks of at most `CHUNK_ROW_COUNT`."""
    starts = range(0, max(row_count, 1), CHUNK_ROW_COUNT)
    return [slice(start, start + CHUNK_ROW_COUNT) for start in starts]


def compute_gram(x: FloatArray, weights: FloatArray) -> FloatArray:
    """Return x' diag(`weights`) x for `x` of shape (rows, columns)."""
    total = np.zeros((x.shape[1], x.shape[1]))
    use_syrk = x.shape[1] >= _MIN_SYRK_COLUMNS and weights.min(initial=0) >= 0
    for rows in make_row_chunks(len(x)):
        if use_syrk:  # BLAS computes only one triangle of a matrix times its own transpose.
            scaled = x[rows].T * np.sqrt(weights[rows])
            total += scaled @ scaled.T
        else:
            total += (x[rows].T * weights[rows]) @ x[rows]
    return total


def allocate_with_intercept(row_count: int, column_count: int) -> FloatArray:
    """Return an empty (`row_count`, `column_count`) array that `add_intercept` need not copy."""
    buffer = np.empty((column_count + 1, row_count))
    buffer[0] = 1
    return buffer[1:].T


def add_intercept(x: FloatArray) -> FloatArray:
    """Return `x`, shape (rows, columns), after a column of ones, in column-major order.

    For an array from `allocate_with_intercept` the result is a read-only view. At a million rows
    and 20 columns that takes 0.2 ms, where `np.column_stack` takes 27 ms and 168 MB for each call.
    """
    (row_count, column_count), buffer = x.shape, x.base
    if (
        isinstance(buffer, np.ndarray)
        and buffer.ndim == 2
        and len(buffer) > column_count
        and buffer[1 : column_count + 1].T.__array_interface__ == x.__array_interface__
        and (buffer[0] == 1).all()
    ):
        view = buffer[: column_count + 1].T
        view.flags.writeable = False
        return view
    out = np.empty((column_count + 1, row_count))
    out[0], out[1:] = 1, x.T
    return out.T


def compute_cholesky(matrix: FloatArray) -> FloatArray:
    """Return the lower triangular L such that L L' = `matrix`.

    A relative jitter of 1e-10 on the diagonal allows for aliased and zero columns.
    """
    jittered = matrix.copy()
    diagonal = jittered.reshape(-1)[:: len(matrix) + 1]
    diagonal += 1e-10 * diagonal + (1e-13 * max([0, *diagonal.tolist()]) + 1e-200)
    lower, status = dpotrf(jittered, lower=1)
    if status:
        raise np.linalg.LinAlgError("The matrix is not positive semi-definite.")
    return lower


def invert_cholesky(matrix: FloatArray) -> FloatArray:
    """Return the lower triangular W such that W' W is the inverse of `matrix`."""
    return dtrtri(compute_cholesky(matrix), lower=1)[0]


def solve_symmetric(matrix: FloatArray, rhs: FloatArray) -> FloatArray:
    """Return x with `matrix` x = `rhs`, for a positive semi-definite `matrix`."""
    if not rhs.size:
        return np.zeros(rhs.shape)
    return dpotrs(compute_cholesky(matrix), rhs, lower=1)[0]
