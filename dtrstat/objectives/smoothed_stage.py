"""One stage's surrogate value with its scale penalty, and the choice of its bandwidth."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import eigh
from scipy.special import chdtrc, chdtri

from dtrstat.objectives.contrasts import ArmContrasts, iterate_unit_scores
from dtrstat.objectives.surrogates import Surrogate
from dtrstat.solvers.quadratic import QuadraticLoss
from dtrstat.utils.linalg import invert_cholesky
from dtrstat.utils.typing import FloatArray

MIN_SHARPNESS = 0.2
"""With normal scores, every named surrogate is at least 96% as efficient as least squares here."""
_AKAIKE_PENALTY = 2.0
"""A smaller chi-squared statistic on one degree of freedom is no evidence of bias."""
_SHARPNESS_PER_Z = 1 / 3
_MIN_CURVATURE_RATIO = 0.25
_DIFFERENCE_STEP = 0.25
"""In bandwidths; wide enough to smooth the kink in softsign's derivative."""


@dataclass(frozen=True)
class SmoothedStage:
    """The surrogate value of a stage's scores, less their scale penalty.

    With S = φ / C, a pair of arms with contrast c and score difference f contributes
    (S(f / h) - 1/2) c - h Ψ(f / h), where Ψ is `Surrogate.scale_penalty`. The derivative in f is
    S'(f / h) (c - f) / h, so the expected contrast is the maximiser at every bandwidth h. As h
    grows the objective becomes least squares, and as h falls to 0 it becomes the rule's value.

    Attributes:
        bandwidth: h, in outcome units.
    """

    contrasts: ArmContrasts
    surrogate: Surrogate
    bandwidth: float

    def evaluate(self, scores: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return each patient's term, and its gradient in `scores`, shape (arms - 1, patients)."""
        contrasts, bandwidth = self.contrasts, self.bandwidth
        differences = contrasts.compute_differences(scores)
        arguments = differences * (1 / bandwidth)
        probability, density = self.surrogate.curve(arguments)
        terms = (probability - 0.5) * contrasts.values
        terms -= bandwidth * self.surrogate.scale_penalty(arguments)
        slopes = contrasts.weights * density * (contrasts.values - differences) * (1 / bandwidth)
        return np.einsum("pi,pi->i", contrasts.weights, terms), contrasts.sum_by_score(slopes)

    def compute_kernel(self, scores: FloatArray) -> FloatArray:
        """Return 2 S'(f / h) at `scores`, shape (pairs, patients): local regression weights."""
        arguments = self.contrasts.compute_differences(scores) / self.bandwidth
        return 2 * self.surrogate.curve(arguments)[1]

    def build_quadratic(self, features: FloatArray, coef: FloatArray) -> QuadraticLoss:
        """Return the local regression whose gradient at `coef` is -4 h times this objective's."""
        kernel = self.compute_kernel(coef @ features.T)
        return self.contrasts.build_quadratic(features, coef, kernel)

    def compute_curvature(self, features: FloatArray, coef: FloatArray) -> FloatArray:
        """Return -2 h times the Hessian in `coef`, shape (arms - 1, columns), made definite.

        In no direction is it below `_MIN_CURVATURE_RATIO` times its expectation under a linear
        effect, which bounds a Newton step where the objective is flat or convex.
        """
        if len(features) < features.shape[1]:
            # The patients span few directions, and the eigenproblem is cubic in their number.
            span, coordinates = np.linalg.qr(features.T)
            lift = np.kron(np.eye(len(coef)), span)
            return _add_jitter(lift @ self.compute_curvature(coordinates.T, coef @ span) @ lift.T)
        contrasts, scores = self.contrasts, coef @ features.T
        differences, step = contrasts.compute_differences(scores), _DIFFERENCE_STEP
        above, below = (
            self.surrogate.curve(differences / self.bandwidth + offset)[1]
            for offset in (step, -step)
        )
        correction = (above - below) / step * (contrasts.values - differences) / self.bandwidth
        kernel = self.compute_kernel(scores)
        expected = _add_jitter(contrasts.compute_hessian(features, contrasts.weights * kernel))
        observed = expected - contrasts.compute_hessian(features, contrasts.weights * correction)
        ratios, axes = eigh(observed, expected)
        axes = expected @ axes
        return (axes * np.maximum(ratios, _MIN_CURVATURE_RATIO)) @ axes.T


def _add_jitter(matrix: FloatArray) -> FloatArray:
    """Make the positive semi-definite `matrix` definite, in place."""
    matrix[np.diag_indices_from(matrix)] += 1e-9 * matrix.diagonal().max() + 1e-200
    return matrix


def compute_max_sharpness(patient_count: int) -> float:
    """Return `patient_count`^(1/5), which balances squared bias, h^4, and variance, 1 / (n h)."""
    return float(patient_count**0.2)


def select_sharpness(
    contrasts: ArmContrasts, features: FloatArray, coef: FloatArray, surrogate: Surrogate
) -> float:
    """Return the ratio of the scores' root mean square to the bandwidth.

    If the effect is linear in `features`, least squares is efficient, and the objective's gradient
    at sharpness 1 has mean 0 at its solution. Hansen's J test of that gradient estimates the bias
    of least squares at the boundary, in standard errors; the sharpness is proportional to it.

    Args:
        features: The intercept and the selected columns, shape (patients, columns).
        coef: Their least-squares estimate, shape (arms - 1, columns).
    """
    scores = coef @ features.T
    rms, residuals = contrasts.compute_rms(scores), contrasts.values
    residuals = contrasts.weights * (residuals - contrasts.compute_differences(scores))
    is_exact = np.abs(residuals).max() < 1e-6 * rms * contrasts.weights.max()
    if features.shape[1] == 1 or not rms or is_exact:
        return MIN_SHARPNESS
    kernel, size = SmoothedStage(contrasts, surrogate, rms).compute_kernel(scores), 2 * coef.size
    stacked = np.concatenate([contrasts.sum_by_score(r) for r in (residuals, residuals * kernel)])
    total, covariance = np.zeros(size), np.zeros((size, size))
    for chunk in iterate_unit_scores(stacked, features, contrasts.cluster_ids):
        moments = chunk.reshape(size, -1)
        total += moments.sum(axis=1)
        covariance += moments @ moments.T
    covariance += 1e-6 * np.diag(covariance.diagonal())
    overidentifying = (invert_cholesky(covariance) @ total)[coef.size :]
    p_value = max(float(chdtrc(coef.size, overidentifying @ overidentifying)), 1e-300)
    bias = max(float(chdtri(1, p_value)) - _AKAIKE_PENALTY, 0) ** 0.5
    return min(max(_SHARPNESS_PER_Z * bias, MIN_SHARPNESS), compute_max_sharpness(len(features)))
