"""Propose the initial coefficients of a new boundary."""

from collections.abc import Iterator

import numpy as np

from dtrstat.rules.boundary.regression import BoundaryFit
from dtrstat.utils.linalg import solve_symmetric
from dtrstat.utils.typing import FloatArray

_CUTOFFS = np.array([-1.2, -0.6, 0, 0.6, 1.2], np.float32)
_SLOPE = 3.0
"""Cutoffs and the initial slope are in standard deviations of an index."""
_START_COUNT, _MIN_STATISTIC, _MAX_CORRELATION = 2, 8.0, 0.9


def generate_starts(fit: BoundaryFit) -> Iterator[FloatArray]:
    """Yield the coefficients of the distinct sigmoids with the largest score statistics."""
    terms = fit.problem.evaluate_terms(np.zeros(len(fit.problem.z)))
    directions = _list_directions(fit, terms)
    indices = directions @ terms
    means, scales = indices.mean(axis=1), indices.std(axis=1) + 1e-9
    indices = ((indices - means[:, None]) / scales[:, None]).astype(np.float32)
    statistics = _compute_score_statistics(fit, indices)
    threshold, used = max(_MIN_STATISTIC, statistics.max() / 3), list[int]()
    for k in np.argsort(-statistics.max(axis=1), kind="stable").tolist():
        if len(used) == _START_COUNT or statistics[k].max() < threshold:
            return
        if (np.abs(indices[used] @ indices[k]) < _MAX_CORRELATION * indices.shape[1]).all():
            used.append(k)
            coef = directions[k] / scales[k]
            coef[0] -= means[k] / scales[k] + _CUTOFFS[statistics[k].argmax()]
            yield _SLOPE * coef


def _list_directions(fit: BoundaryFit, terms: FloatArray) -> FloatArray:
    """Return coefficients of `terms`: least-squares slopes, their leading parts, and single terms.

    The slopes are those of the residual, with and without its linear part. Each response gives
    their mean over the arms, and the principal component of their differences.
    """
    problem, slopes = fit.problem, []
    responses = np.array([problem.outcome - (fit.jumps * fit.values).sum(axis=0), fit.residual])
    for rows in problem.arm_rows:
        weighted = terms[:, rows] * problem.weights[rows]
        gram = weighted @ terms[:, rows].T
        gram += np.diag(np.append(1e-6, np.full(len(gram) - 1, 5 + 0.02 * gram[0, 0])))
        slopes.append(solve_symmetric(gram, weighted @ responses[:, rows].T))
    shares = np.array([rows.stop - rows.start for rows in problem.arm_rows]) / len(problem.arm)
    fitted = []
    for arm_slopes in np.array(slopes)[:, 1:].transpose(2, 0, 1):
        mean = shares @ arm_slopes
        differences = np.sqrt(shares)[:, None] * (arm_slopes - mean)
        fitted += [mean, np.linalg.svd(differences, full_matrices=False)[2][0]]
    sizes = np.abs(fitted)
    leading = np.where(sizes > sizes.max(axis=1, keepdims=True) / 2, fitted, 0)
    single = np.eye(2 * len(problem.z), len(terms) - 1)
    return np.pad(np.concatenate([fitted, leading, single]), ((0, 0), (1, 0)))


def _compute_score_statistics(fit: BoundaryFit, indices: FloatArray) -> FloatArray:
    """Test a ramp at each cutoff of `indices`; return chi-squared less its degrees of freedom."""
    ramps = (indices[:, None] - _CUTOFFS[:, None]).clip(-2 / _SLOPE, 2 / _SLOPE)
    ramps = ramps.reshape(-1, indices.shape[1]) * fit.root_weights.astype(np.float32)
    residual, total = (fit.residual * fit.root_weights).astype(np.float32), np.zeros(len(ramps))
    for rows, projector in zip(fit.problem.arm_rows, fit.projectors, strict=True):
        block = ramps[:, rows]
        explained = block @ projector.T.astype(np.float32)
        norms = 1.001 * np.vecdot(block, block) - np.vecdot(explained, explained) + 1e-6
        total += (block @ residual[rows]) ** 2 / norms
    statistics = total / (np.mean(residual * residual) + 1e-12) - len(fit.projectors)
    return statistics.reshape(len(indices), -1)
