"""Screen curves and products of many columns for the few that modify the treatment effect."""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtri

from dtrstat.objectives.pooled import WeightedRegressionProblem
from dtrstat.utils.linalg import add_intercept
from dtrstat.utils.typing import BoolArray, FloatArray, IntArray

SHAPE_COUNT = 6
_MAX_ROUNDS = 4
_MAX_PER_ROUND = 8
_MAX_PAIRED_COLUMNS, _LEADING_COLUMNS = 500, 30
_WINSOR_LIMIT = 2.0
_FALSE_POSITIVES = np.array([1.0, 0.3, 0.1, 0.05, 0.03, 0.03, 0.2])
"""The expected number for linear terms, each further shape of curve, and products."""


@dataclass(frozen=True)
class ScreeningResult:
    """The curves and products that passed the screen.

    Attributes:
        curves: Rows of (column, shape), where shape counts from 1.
        pairs: Rows of two columns.
        statistics: For each column, the largest test statistic of any feature that involves it.
    """

    curves: IntArray
    pairs: IntArray
    statistics: FloatArray

    def build_features(self, z: FloatArray) -> FloatArray:
        """Evaluate the curves, then the products, at `z`, with shape (features, patients)."""
        columns, shapes = self.curves.T
        curves = _evaluate_shapes(z.T[columns])[shapes, np.arange(len(shapes))]
        return np.concatenate([curves, _evaluate_products(z.T, self.pairs)])


def _evaluate_shapes(z: FloatArray) -> FloatArray:
    """Evaluate a linear, a quadratic and Chebyshev functions of each row of `z`."""
    values = np.empty((SHAPE_COUNT, *z.shape), z.dtype)
    values[0], values[1] = z, np.minimum(z * z, _WINSOR_LIMIT**2)
    first = np.tanh(1.35 * z)
    previous, current = first, 2 * first * first - 1
    for k in range(2, SHAPE_COUNT):
        previous, current = current, 2 * first * current - previous
        values[k] = current
    return values


def _evaluate_products(z: FloatArray, pairs: IntArray) -> FloatArray:
    return z[pairs.T].clip(-_WINSOR_LIMIT, _WINSOR_LIMIT).prod(axis=0)


def screen_features(
    z: FloatArray, is_binary: BoolArray, problem: WeightedRegressionProblem
) -> ScreeningResult:
    """Run rounds of score tests on the residual, with thresholds adjusted for multiplicity.

    Args:
        z: The transformed columns, shape (patients, columns).
        is_binary: Which columns take two values, and so have no curves.
        problem: The regression whose residual is tested.
    """
    (n, p), contrast_count = z.shape, len(problem.weighted_response)
    weights = problem.weights.astype(np.float32)
    candidates = _evaluate_shapes(z.T.astype(np.float32))
    candidates -= (candidates @ weights / weights.sum())[..., None]
    weighted_linear = candidates[0] * weights
    norms = np.einsum("jn,jn->j", candidates[0], weighted_linear) + 1e-9
    slopes = np.einsum("kjn,jn->kj", candidates[1:], weighted_linear) / norms
    candidates[1:] -= slopes[..., None] * candidates[0]
    candidates[1:, is_binary] = 0
    squares, clipped = candidates * candidates, candidates[0].clip(-_WINSOR_LIMIT, _WINSOR_LIMIT)
    width = min(p, _MAX_PAIRED_COLUMNS)
    left, right = rank_pairs = np.stack(np.triu_indices(width, 1))
    limits = chdtri(contrast_count, _FALSE_POSITIVES[:-1, None] / (p + 1))
    # Products of the columns with the largest main effects have a lower threshold.
    is_leading = right < _LEADING_COLUMNS
    counts = np.array([is_leading.sum() + 1, 3 * len(left) + 1])
    pair_limits = np.where(is_leading, *chdtri(contrast_count, _FALSE_POSITIVES[-1] / counts))

    design = np.empty((0, n))
    is_selected, is_paired = np.zeros((SHAPE_COUNT, p), bool), np.zeros((p, p), bool)
    statistics = np.zeros(p)
    for _ in range(_MAX_ROUNDS):
        residual = problem.compute_residual(add_intercept(design.T)).astype(np.float32)
        noise = (residual * residual).mean(axis=0)
        # Halfway to a constant variance: robust to outliers, yet sensitive to a small subgroup.
        noise = (noise + weights * noise.mean()) / 2 + 1e-6
        curve_chi2 = ((candidates @ residual.T) ** 2).sum(axis=2) / (squares @ noise + 1e-3)
        statistics = np.maximum(statistics, curve_chi2.max(axis=0))
        ranking = np.argsort(-statistics, kind="stable")[:width]
        ranked = clipped[ranking]
        product_matrix = sum(((ranked * row) @ ranked.T) ** 2 for row in residual)
        weighted_squares = ranked * ranked * np.sqrt(noise)
        product_matrix = product_matrix / (weighted_squares @ weighted_squares.T + 1e-3)
        pairs = np.sort(ranking[rank_pairs], axis=0)
        pair_chi2 = product_matrix[left, right] * ~is_paired[*pairs]
        criterion = np.append(curve_chi2 * ~is_selected / limits, pair_chi2 / pair_limits)
        best = np.flatnonzero(criterion > max(1, criterion.max() / 4))
        best = best[np.argsort(-criterion[best])][: min(_MAX_PER_ROUND, n // 5 - len(design))]
        if not len(best):
            break
        shape, column = np.divmod(best[best < is_selected.size], p)
        new_pairs = best[best >= is_selected.size] - is_selected.size
        is_selected[shape, column] = is_paired[*pairs[:, new_pairs]] = True
        np.maximum.at(statistics, pairs[:, new_pairs].ravel(), np.tile(pair_chi2[new_pairs], 2))
        products = _evaluate_products(z.T, pairs.T[new_pairs])
        design = np.concatenate([design, candidates[shape, column], products])
    is_selected[0] = False
    return ScreeningResult(np.argwhere(is_selected.T), np.argwhere(is_paired), statistics)
