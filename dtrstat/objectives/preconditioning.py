"""Convert a ridge fit to well-scaled parameters of the smoothed value, with the same prior."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from dtrstat.scores.arm_scores import ArmScores
from dtrstat.utils.arm_arrays import build_arm_metric, compute_score_rms
from dtrstat.utils.linalg import compute_gram, invert_cholesky
from dtrstat.utils.typing import FloatArray, IntArray

_PARAMETER_SCALE = 0.3
"""How far a unit change in a parameter moves the scores, as a share of their size."""


@dataclass(frozen=True)
class RidgeScoreFunction:
    """Scores that are linear in features, in preconditioned parameters.

    Attributes:
        features: The original features times `rotation`.
        arm_map: Maps the parameters' rows to the arms, so that `ridge` is symmetric in
            them.
    """

    features: FloatArray
    rotation: FloatArray
    arm_map: FloatArray
    start: FloatArray
    ridge: FloatArray

    def __call__(self, theta: FloatArray) -> tuple[FloatArray, Callable[[FloatArray], FloatArray]]:
        scores = self.arm_map @ theta.reshape(len(self.arm_map), -1) @ self.features.T
        return scores, lambda gradient: (self.arm_map.T @ (gradient @ self.features)).ravel()

    def compute_coefficients(self, theta: FloatArray) -> FloatArray:
        """Return the coefficients of the original features at `theta`, one row an arm."""
        return self.arm_map @ theta.reshape(len(self.arm_map), -1) @ self.rotation.T

    def start_from(self, coef: FloatArray) -> RidgeScoreFunction:
        """Return a copy that starts from `coef`, coefficients of the original features."""
        start = np.linalg.solve(self.rotation, np.linalg.solve(self.arm_map, coef).T).T
        return replace(self, start=start.ravel())

    def select_rows(self, rows: IntArray | slice) -> RidgeScoreFunction:
        """Return a copy for the patients in `rows`."""
        return replace(self, features=np.ascontiguousarray(self.features.T[:, rows]).T)


def precondition_ridge_fit(
    arm_scores: ArmScores,
    features: FloatArray,
    ridge: FloatArray,
    coef: FloatArray,
    score_scale: float,
) -> tuple[RidgeScoreFunction, float]:
    """Return a score function that starts at a multiple of `coef`, and that multiple.

    The initial scores have the root mean square `score_scale`. If the AIPW scores were +-c, the
    least-squares loss of a deterministic rule would be a constant minus 4 c times the information
    times its value. That converts `ridge` to the units of the value.
    """
    rms = compute_score_rms(coef @ features.T, arm_scores.weights) or arm_scores.mean_score_range
    propensity, contrast_count = arm_scores.feasible_propensity, arm_scores.arm_count - 1
    information = (arm_scores.weights * propensity * (1 - propensity)).sum() / 2 + 1e-300
    ridge = ridge * rms / (4 * information * score_scale**2 * arm_scores.mean_score_range)
    moments = compute_gram(features, arm_scores.weights / arm_scores.weights.sum())
    inverse_cholesky = invert_cholesky(moments + np.diag(4 * ridge * score_scale**2 + 1e-9))
    ridges, eigenvectors = np.linalg.eigh((inverse_cholesky * ridge) @ inverse_cholesky.T)
    rotation = inverse_cholesky.T @ eigenvectors * _PARAMETER_SCALE * score_scale
    arm_map = invert_cholesky(build_arm_metric(contrast_count + 1)).T
    ridges = np.tile(np.maximum(ridges, 0), contrast_count) * (_PARAMETER_SCALE * score_scale) ** 2
    function = RidgeScoreFunction(
        (rotation.T @ features.T).T, rotation, arm_map, np.empty(0), ridges
    )
    return function.start_from(coef * score_scale / rms), score_scale / rms
