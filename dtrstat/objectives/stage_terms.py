"""Parameterise a stage of the joint objective so that L-BFGS-B needs few iterations."""

from dataclasses import dataclass, replace

import numpy as np

from dtrstat.objectives.joint import StageTerm
from dtrstat.objectives.smoothed_stage import SmoothedStage
from dtrstat.scores.arm_scores import ArmScores
from dtrstat.solvers.garrote import Garrote
from dtrstat.solvers.quadratic import QuadraticLoss
from dtrstat.utils.linalg import compute_cholesky, invert_cholesky, solve_symmetric
from dtrstat.utils.typing import BoolArray, FloatArray

_MIN_RELATIVE_NOISE = 1e-8
"""Of the total sum of squares: keeps parameters in standard errors finite for exact data."""
_MIN_INTERCEPT_FACTOR = 0.05


@dataclass(frozen=True)
class StageTermBuilder:
    """Builds the term of `arm_scores` for linear scores in `features`, (patients, columns)."""

    smoothed: SmoothedStage
    features: FloatArray
    arm_scores: ArmScores

    def build_unpenalized(
        self, loss: QuadraticLoss, coef: FloatArray, is_free: BoolArray
    ) -> StageTerm:
        """Return the term in the columns `is_free`, which starts at `coef`, (arms - 1, columns).

        `loss` approximates the objective near `coef`, and its Hessian whitens the parameters.
        """
        flat, indices = coef.ravel(), np.flatnonzero(np.tile(is_free, len(coef)))
        noise = loss.estimate_noise_variance(loss.compute_explained(flat), len(indices))
        noise = max(noise, _MIN_RELATIVE_NOISE * loss.total_sum_of_squares)
        precision = loss.hessian[indices][:, indices] / noise
        precision += 1e-6 * precision.diagonal().max() * np.eye(len(indices))
        basis, zeros = np.zeros((coef.size, len(indices))), np.zeros(len(indices))
        basis[indices] = invert_cholesky(precision).T
        start, unit = (
            flat[indices] @ compute_cholesky(precision),
            noise / 2 / self.smoothed.bandwidth,
        )
        arm, mask = self.arm_scores.arm, self.arm_scores.feasible_mask
        return StageTerm(
            self.smoothed, self.features, basis, start, zeros > 0, zeros, zeros, unit, arm, mask
        )

    def build_penalized(self, garrote: Garrote, factors: FloatArray, strength: float) -> StageTerm:
        """Return the term in the intercepts and the groups' multipliers, under the l1 `strength`.

        It starts at the shrinkage `factors` of `garrote`, whose loss approximates the objective.
        Each multiplier also moves the intercepts, so that it is uncorrelated with them.
        """
        loss, intercepts, groups = garrote.loss, garrote.unpenalized, garrote.active
        coef = garrote.compute_coefficients(0 * factors).reshape(len(intercepts), -1)
        term = self.build_unpenalized(loss, coef, np.arange(coef.shape[1]) == 0)
        noise = 2 * self.smoothed.bandwidth * term.unit
        directions = (garrote.membership[groups] * garrote.initial_coef).T
        cross = loss.hessian[intercepts]
        directions[intercepts] = -solve_symmetric(cross[:, intercepts], cross @ directions)
        noise_ratio = garrote.noise_variance / noise
        z = np.sqrt(garrote.hessian.diagonal()[groups] * noise_ratio)
        l1_weights = strength * noise_ratio * garrote.penalty_weights[groups] / z
        return replace(
            term,
            basis=np.column_stack([term.basis, directions / z]),
            start=np.append(term.start, factors[groups] * z),
            is_multiplier=np.append(term.is_multiplier, z > 0),
            l1_weights=np.append(term.l1_weights, l1_weights),
            ridge=np.append(term.ridge, 0 * z),
        )


def shrink_intercepts(term: StageTerm, slope_shrinkage: float) -> StageTerm:
    """Return `term` with a ridge that multiplies its intercepts by `slope_shrinkage` and more.

    The l1 penalty scales the slopes by `slope_shrinkage`, which alone would move the boundary
    towards one arm for all. The further factor z^2 / (1 + z^2) gives the intercepts' posterior mean
    under a normal prior as wide as their estimate. They move by at most one standard error, so
    that a clear average effect stays as it is.
    """
    is_intercept = ~term.is_multiplier
    squared_z = float(np.mean(term.start[is_intercept] ** 2))
    min_factor = max(1 - max(squared_z, 1) ** -0.5, _MIN_INTERCEPT_FACTOR)
    factor = max(slope_shrinkage * squared_z / (1 + squared_z), min_factor)
    factors = np.where(is_intercept, factor, 1)
    scale = np.sqrt(factors)
    return replace(term, basis=term.basis * scale, start=term.start * scale, ridge=1 - factors)
