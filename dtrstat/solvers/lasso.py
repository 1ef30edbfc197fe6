"""The group lasso for a least-squares loss, tuned by generalised cross-validation."""

import numpy as np

from dtrstat.solvers.garrote import PenaltyPath
from dtrstat.solvers.quadratic import ProfiledLoss, QuadraticLoss
from dtrstat.utils.typing import FloatArray, IntArray

MAX_ITERATIONS = 20_000
_STRENGTHS = np.geomspace(4.5, 0.1, 24) ** 2
_TUNING_TOLERANCE = 1e-3


class Lasso:
    """The lasso on groups of coefficients, each made orthonormal so that its coding is immaterial.

    A group is dropped when the squared z-statistic of its score, per coefficient, is below the
    strength. Solutions are in those orthonormal coordinates, one row a strength.

    Args:
        groups: Each coefficient's group, from 0; -1 where it is not penalised.
        noise: As from `QuadraticLoss.estimate_noise_variance`; None to estimate it.
    """

    def __init__(self, loss: QuadraticLoss, groups: IntArray, noise: float | None = None) -> None:
        self.loss, self.unpenalized = loss, np.flatnonzero(groups < 0)
        self.penalized = np.argsort(groups, kind="stable")[len(self.unpenalized) :]
        self.group_sizes = np.bincount(groups[self.penalized])
        self.starts = self.group_sizes.cumsum() - self.group_sizes
        self.profile = ProfiledLoss(loss, self.unpenalized, self.penalized)
        hessian, diagonal = self.profile.hessian, loss.hessian.diagonal()[self.penalized]
        self.basis = np.zeros_like(hessian)
        for start, width in zip(self.starts, self.group_sizes, strict=True):
            group = slice(start, start + width)
            values, vectors = np.linalg.eigh(hessian[group, group])
            active = values > 1e-7 * diagonal[group].sum() + 1e-300
            self.basis[group, group] = vectors * (active / np.sqrt(np.where(active, values, 1)))
        self.hessian = self.basis.T @ hessian @ self.basis
        self.moment = self.profile.moment @ self.basis
        self.step_size = 1 / max(np.linalg.eigvalsh(self.hessian)[-1], 1)
        self.noise_variance = self._estimate_noise() if noise is None else noise

    def compute_group_norms(self, solutions: FloatArray) -> FloatArray:
        """Return each group's Euclidean norm in each row of `solutions`."""
        return np.sqrt(np.add.reduceat(solutions * solutions, self.starts, axis=1))

    def solve_path(
        self, strengths: FloatArray, tolerance: float = _TUNING_TOLERANCE
    ) -> tuple[FloatArray, bool]:
        """Solve at `strengths` by accelerated proximal gradient, and report convergence."""
        noise, step_size = self.noise_variance, self.step_size
        thresholds = step_size * np.sqrt(noise * np.outer(strengths, self.group_sizes))
        max_step = step_size * (tolerance * np.sqrt(noise) + 1e-12 * np.abs(self.moment).max())
        update, offset = (
            np.eye(len(self.moment)) - step_size * self.hessian,
            step_size * self.moment,
        )
        current = extrapolated = np.zeros((len(strengths), len(offset)))
        momentum_age = np.zeros((len(strengths), 1))
        for _ in range(MAX_ITERATIONS):
            proposal = extrapolated @ update + offset
            norms = np.maximum(self.compute_group_norms(proposal), 1e-300)
            proposal *= (np.maximum(norms - thresholds, 0) / norms).repeat(self.group_sizes, axis=1)
            step, change = proposal - extrapolated, proposal - current
            if np.abs(step).max() <= max_step:
                return proposal, True
            # Momentum restarts wherever it is no longer a descent direction.
            momentum_age = (momentum_age + 1) * ((step * change).sum(axis=1, keepdims=True) > 0)
            current, extrapolated = proposal, proposal + momentum_age / (momentum_age + 3) * change
        return current, False

    def compute_coefficients(self, solution: FloatArray) -> FloatArray:
        """Return `solution` as coefficients of the loss, exactly zero in dropped groups."""
        coef = np.empty(len(self.loss.moment))
        coef[self.penalized] = self.basis @ solution
        coef[self.unpenalized] = self.profile.solve_unpenalized(coef[self.penalized])
        return coef

    def select_strength(self) -> float:
        """The strength with the least generalised cross-validation error."""
        return self._minimize_gcv()[0]

    def compute_path(self, selected: float, group_count: int) -> PenaltyPath:
        """Return the first `group_count` groups' sizes at `selected` and on a grid."""
        squares = self.compute_group_norms(self.moment[None]) ** 2 / self.group_sizes
        max_strength = squares.max() / self.noise_variance
        strengths = np.union1d(np.geomspace(0.01, 1.05 * max(max_strength, 1), 40), [selected])
        norms = self.compute_group_norms(self.solve_path(strengths, 1e-6)[0])[:, :group_count]
        scale = np.sqrt(self.noise_variance * self.loss.effective_sample_size)
        return PenaltyPath(strengths, norms / scale, selected)

    def _minimize_gcv(self) -> tuple[float, float]:
        """The best strength, and the noise that its residuals imply."""
        best = np.inf, float(_STRENGTHS[0]), self.noise_variance
        sample_size, total = self.loss.effective_sample_size, self.loss.total_sum_of_squares
        # Weak penalties are slow to solve, so they are tried only while the error still falls.
        for strengths in np.split(_STRENGTHS, 1 if len(self.moment) < 50 else 4):
            solutions = self.solve_path(strengths)[0]
            explained = ((2 * self.moment - solutions @ self.hessian) * solutions).sum(axis=1)
            residual_sums = np.maximum(total - self.profile.explained - explained, 0)
            norms = self.compute_group_norms(solutions)
            thresholds = np.outer(strengths, self.group_sizes) * self.noise_variance
            # The degrees of freedom of Yuan and Lin (2006).
            shares = norms / (norms + np.sqrt(thresholds))
            df = len(self.unpenalized) + ((norms > 0) + shares * (self.group_sizes - 1)).sum(axis=1)
            error = residual_sums / np.maximum(sample_size - df, 1) ** 2
            error[df >= 0.6 * sample_size] = np.inf
            index = int(np.flatnonzero(error <= error.min() * (1 + 1e-9))[0])
            if error[index] < best[0]:
                noise = self.loss.estimate_noise_variance(
                    total - residual_sums[index], round(df[index])
                )
                best = error[index], float(strengths[index]), noise
            if error[-1] > 1.01 * best[0] or error[-1] == np.inf:
                break
        return best[1:]

    def _estimate_noise(self) -> float:
        """From least squares if there are enough rows, and otherwise from the best lasso."""
        loss = self.loss
        if 2 * len(loss.moment) < loss.effective_sample_size:
            explained = float(loss.solve_coefficients() @ loss.moment)
            return loss.estimate_noise_variance(explained, len(loss.moment))
        self.noise_variance = loss.estimate_noise_variance(
            self.profile.explained, len(self.unpenalized)
        )
        for _ in range(5):
            previous, self.noise_variance = self.noise_variance, self._minimize_gcv()[1]
            if self.noise_variance > 0.25 * previous:
                break
        return self.noise_variance
