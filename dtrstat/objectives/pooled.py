"""The least-squares problem with one weight a patient, which is quick to search over."""

from dataclasses import dataclass

import numpy as np

from dtrstat.scores.arm_scores import ArmScores
from dtrstat.utils.arm_arrays import build_arm_metric
from dtrstat.utils.linalg import compute_gram, solve_symmetric
from dtrstat.utils.typing import FloatArray


@dataclass(frozen=True)
class WeightedRegressionProblem:
    """A weighted regression with a response for each contrast between the arms.

    With two arms it equals `build_least_squares`. With more, the weights of the pairs of arms are
    pooled, which serves for choosing terms, bandwidths and splits, but not for a final fit.

    Attributes:
        weighted_response: Weight times response, shape (arms - 1, patients). The contrasts are
            orthonormal, so sums of squares are symmetric in the arms.
        weights: Shape (patients,).
    """

    weighted_response: FloatArray
    weights: FloatArray

    @classmethod
    def from_arm_scores(cls, arm_scores: ArmScores) -> WeightedRegressionProblem:
        """Return the problem for `arm_scores`, with weights of mean 1 and responses of order 1."""
        propensity = arm_scores.feasible_propensity
        weights = arm_scores.weights * (propensity * (1 - propensity)).sum(axis=0)
        response = arm_scores.weights * propensity * arm_scores.aipw_scores
        response = build_contrast_matrix(arm_scores.arm_count) @ response
        weights = weights / (weights.mean() or 1) + 1e-12
        return cls(response / (np.sqrt((response * response).mean()) or 1), weights)

    def compute_residual(self, features: FloatArray) -> FloatArray:
        """Return the weighted residuals of a fit on `features`, shape (patients, columns)."""
        moments = compute_gram(features, self.weights) + 1e-3 * np.eye(features.shape[1])
        coef = solve_symmetric(moments, (self.weighted_response @ features).T)
        return self.weighted_response - self.weights * (features @ coef).T


def build_contrast_matrix(arm_count: int) -> FloatArray:
    """Return orthonormal rows that sum to zero, shape (`arm_count` - 1, `arm_count`)."""
    differences = np.eye(arm_count)[1:] - np.eye(arm_count)[0]
    return np.linalg.cholesky(build_arm_metric(arm_count) * (arm_count - 1) / 2).T @ differences
