"""Rules that add a low-rank kernel to a linear score."""

from dataclasses import dataclass
from numbers import Real

import numpy as np
from scipy.special import ndtri

from dtrstat.objectives.pooled import WeightedRegressionProblem
from dtrstat.policy.rule import Rule
from dtrstat.rules.checks import check_shape
from dtrstat.rules.kernel.bandwidth import JITTER, select_bandwidths
from dtrstat.rules.kernel.functions import KERNELS
from dtrstat.rules.penalized_basis import GroupedBasis, PenalizedBasisLearner, build_centered_basis
from dtrstat.rules.quantile_transform import QuantileTransform
from dtrstat.rules.selection import FeatureSelection
from dtrstat.utils.errors import DTRError
from dtrstat.utils.linalg import invert_cholesky
from dtrstat.utils.typing import FloatArray
from dtrstat.utils.validation import validate_integer

_MAX_COLUMNS = 12
_MAX_TUNING_ROWS, _TUNING_RANK = 3000, 32


@dataclass(frozen=True, eq=False)
class KernelRule(Rule):
    """Scores that are linear in 1, the transformed columns, and the kernel at each landmark.

    Attributes:
        landmarks: Synthetic points, as (landmarks, the first few columns); none is a patient.
        kernel: A key of `KERNELS`.
    """

    transform: QuantileTransform
    landmarks: FloatArray
    bandwidths: FloatArray
    coef: FloatArray
    kernel: str = "gaussian"
    name = "kernel"

    @property
    def display_name(self) -> str:
        return f"{KERNELS[self.kernel].display_name} kernel"

    def __post_init__(self) -> None:
        self.transform.check_columns(self.columns)
        width, columns = self.bandwidths.size, len(self.columns)
        check_shape("bandwidths", self.bandwidths, min(width, columns))
        check_shape("landmarks", self.landmarks, None, width)
        check_shape("coefficients", self.coef, None, 1 + columns + len(self.landmarks))
        if (self.bandwidths <= 0).any():
            raise ValueError("the rule's bandwidths must be positive")
        if self.kernel not in KERNELS:
            raise ValueError(f"the rule's kernel must be one of {list(KERNELS)}")

    def compute_scores(self, x: FloatArray) -> FloatArray:
        z = self.transform(x)
        intercept, slopes, basis_coef = np.split(self.coef, [1, 1 + z.shape[1]], axis=1)
        kernel = KERNELS[self.kernel](self.landmarks, z[:, : len(self.bandwidths)], self.bandwidths)
        return intercept + slopes @ z.T + basis_coef @ kernel


@dataclass(frozen=True)
class Kernel(PenalizedBasisLearner):
    """Smooth rules in several variables at once, by a kernel; `rule="kernel"`.

    Args:
        bandwidth: In standard deviations of each variable. None to choose one for each variable
            from the data.
        rank: The number of landmarks. None for 50 to 150, rising with the number of patients.
        kernel: "gaussian", "laplacian", "matern" (of smoothness 3/2) or "polynomial" (cubic).

    Examples:
        >>> Kernel(bandwidth=1.5)
        Kernel(bandwidth=1.5, rank=None, kernel='gaussian')
    """

    bandwidth: float | None = None
    rank: int | None = None
    kernel: str = "gaussian"
    name = "kernel"

    def __post_init__(self) -> None:
        bandwidth = self.bandwidth
        is_valid = isinstance(bandwidth, Real) and 0.01 <= float(bandwidth) <= 1000
        if bandwidth is not None and not is_valid:
            raise DTRError(
                "`bandwidth` is in standard deviations, and must be None or a number from 0.01 to "
                f"1,000; got {bandwidth!r}."
            )
        if self.rank is not None:
            validate_integer("rank", self.rank, 2, 1000)
        if self.kernel not in tuple(KERNELS):
            raise DTRError(f"`kernel` must be one of {list(KERNELS)}; got {self.kernel!r}.")

    def build_basis(self, selection: FeatureSelection) -> GroupedBasis:
        arm_scores, z = selection.arm_scores, selection.z
        kernel_z, rng = z[:, :_MAX_COLUMNS], np.random.default_rng([selection.options.seed, 4])
        width, function = kernel_z.shape[1], KERNELS[self.kernel]
        bandwidths = np.full(width, float(self.bandwidth or 1))
        rows = selection.sample_rows(_MAX_TUNING_ROWS)
        if width and self.bandwidth is None:
            tuning_landmarks = _sample_landmarks(kernel_z[rows], _TUNING_RANK, rng)
            problem = WeightedRegressionProblem.from_arm_scores(arm_scores.select_rows(rows))
            bandwidths = select_bandwidths(function, tuning_landmarks, kernel_z[rows], problem)
        rank = self.rank or int(np.clip(2 * np.sqrt(arm_scores.patient_count), 50, 150))
        landmarks = _sample_landmarks(kernel_z[rows], rank if width else 1, rng)
        # Nystrom features: the squared length of their coefficients is the RKHS norm.
        gram = function(landmarks, landmarks, bandwidths) + JITTER * np.eye(len(landmarks))
        inverse_cholesky = invert_cholesky(gram)[: len(gram) * bool(width)]
        start, columns, transform = 1 + z.shape[1], selection.design_columns, selection.transform

        def build_rule(coef: FloatArray) -> Rule:
            coef = np.column_stack([coef[:, :start], coef[:, start:] @ inverse_cholesky])
            return KernelRule(columns, transform, landmarks, bandwidths, coef, self.kernel)

        groups = np.append(selection.groups, np.full(len(inverse_cholesky), -1))
        features = [z.T, inverse_cholesky @ function(landmarks, kernel_z, bandwidths)]
        blocks = (groups < 0).astype(np.intp)
        return build_centered_basis(selection, features, groups, blocks, build_rule)


def _sample_landmarks(z: FloatArray, count: int, rng: np.random.Generator) -> FloatArray:
    """Return a Latin hypercube sample of `count` normal points, slightly wider than `z`."""
    grid = ndtri((np.arange(count) + 0.5) / count)
    draws = rng.permuted(np.tile(grid, (z.shape[1], 1)), axis=1).T
    variances, eigenvectors = np.linalg.eigh(z.T @ z / len(z))
    return 1.15 * draws @ (eigenvectors * np.sqrt(np.maximum(variances, 0.1))) @ eigenvectors.T
