"""The kernel functions, and their derivatives in the bandwidths."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from dtrstat.utils.typing import FloatArray


@dataclass(frozen=True)
class KernelFunction:
    """A function of u, for two points that have been divided by the bandwidths.

    Attributes:
        is_radial: Whether u is minus half their squared distance; otherwise their inner product.
        evaluate_profile: Maps u, which it may overwrite, to the kernel.
        differentiate_profile: Maps u to the kernel's derivative in u.
    """

    display_name: str
    is_radial: bool
    evaluate_profile: Callable[[FloatArray], FloatArray]
    differentiate_profile: Callable[[FloatArray], FloatArray]

    def __call__(self, landmarks: FloatArray, z: FloatArray, bandwidths: FloatArray) -> FloatArray:
        """Return the kernel between `landmarks` and the rows of `z`, shape (landmarks, rows)."""
        return self.evaluate_profile(self._compute_argument(landmarks / bandwidths, z / bandwidths))

    def compute_gradient(
        self, weights: FloatArray, landmarks: FloatArray, z: FloatArray, bandwidths: FloatArray
    ) -> FloatArray:
        """Return the gradient in log `bandwidths` of the kernel's sum under `weights`."""
        landmarks, z = landmarks / bandwidths, z / bandwidths
        weights = weights * self.differentiate_profile(self._compute_argument(landmarks, z))
        gradient = -2 * (landmarks * (weights @ z)).sum(axis=0)
        if self.is_radial:
            gradient += weights.sum(axis=1) @ landmarks**2 + weights.sum(axis=0) @ z**2
        return gradient

    def _compute_argument(self, landmarks: FloatArray, z: FloatArray) -> FloatArray:
        if not self.is_radial:
            return landmarks @ z.T
        left = np.column_stack([landmarks, (landmarks**2).sum(axis=1), np.ones(len(landmarks))])
        return left @ np.concatenate([z.T, np.full((1, len(z)), -0.5), [(z * z).sum(axis=1) / -2]])


def _evaluate_gaussian(u: FloatArray) -> FloatArray:
    return np.exp(np.maximum(u, -50, out=u), out=u)


def _compute_distance(u: FloatArray) -> FloatArray:
    """Return the distance for `u`, bounded against rounding error and subnormal exponentials."""
    return np.sqrt(np.clip(-2 * u, 1e-12, 2500))


def _differentiate_laplacian(u: FloatArray) -> FloatArray:
    distance = _compute_distance(u)
    return np.exp(-distance) / distance


def _evaluate_matern(u: FloatArray) -> FloatArray:
    distance = _compute_distance(3 * u)
    return (1 + distance) * np.exp(-distance)


KERNELS = {
    "gaussian": KernelFunction("Gaussian", True, _evaluate_gaussian, _evaluate_gaussian),
    "laplacian": KernelFunction(
        "Laplacian", True, lambda u: np.exp(-_compute_distance(u)), _differentiate_laplacian
    ),
    "matern": KernelFunction(
        "Matern", True, _evaluate_matern, lambda u: 3 * np.exp(-_compute_distance(3 * u))
    ),
    "polynomial": KernelFunction(
        "polynomial", False, lambda u: (1 + u / 3) ** 2 * (1 + u / 3), lambda u: (1 + u / 3) ** 2
    ),
}
