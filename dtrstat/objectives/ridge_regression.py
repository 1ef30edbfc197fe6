"""Ridge regressions of the AIPW scores: by Cholesky factors if small, else by iteration."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.linalg import eigh
from scipy.sparse.linalg import LinearOperator, cg

from dtrstat.objectives.least_squares import build_least_squares, compute_weighted_residuals
from dtrstat.scores.arm_scores import ArmScores
from dtrstat.solvers.empirical_bayes_ridge import (
    add_ridge,
    compute_initial_ridges,
    estimate_block_ridges,
)
from dtrstat.solvers.quadratic import QuadraticLoss
from dtrstat.utils.arm_arrays import build_arm_metric, prepend_reference_arm
from dtrstat.utils.linalg import compute_gram, invert_cholesky, solve_symmetric
from dtrstat.utils.typing import BoolArray, FloatArray, IntArray

_MAX_DIRECT_COEFFICIENTS = 250
_TOLERANCE, _MAX_ITERATIONS = 1e-4, 100


@dataclass(frozen=True)
class DirectRegression:
    """The regression of `arm_scores` on `design`, (patients, features), held as its `loss`."""

    arm_scores: ArmScores
    design: FloatArray
    loss: QuadraticLoss

    @property
    def max_information(self) -> float:
        """The largest diagonal entry of the Hessian."""
        return float(self.loss.hessian.diagonal().max())

    def estimate_ridges(self, blocks: IntArray) -> FloatArray:
        """Return each feature's ridge, as `estimate_block_ridges` does for `blocks`."""
        return estimate_block_ridges([self.loss], blocks)

    def select_features(self, is_kept: BoolArray) -> Self:
        """Return the regression on the features `is_kept`."""
        indices, loss = np.tile(is_kept, self.arm_scores.arm_count - 1), self.loss
        loss = replace(loss, hessian=loss.hessian[indices][:, indices], moment=loss.moment[indices])
        return replace(self, design=self.design.T[is_kept].T, loss=loss)

    def solve(self, ridge: FloatArray, excluded_rows: IntArray | None = None) -> FloatArray:
        """Return the coefficients, (arms - 1, features), under `ridge`, less `excluded_rows`."""
        hessian, moment = self.loss.hessian, self.loss.moment
        if excluded_rows is not None:
            scores, design = self.arm_scores.select_rows(excluded_rows), self.design[excluded_rows]
            excluded = build_least_squares(scores, design)
            hessian, moment = hessian - excluded.hessian, moment - excluded.moment
        return solve_symmetric(add_ridge(hessian, ridge), moment).reshape(-1, len(ridge))


@dataclass(frozen=True)
class IterativeRegression:
    """`DirectRegression` without its Hessian, whose factors cost the cube of the number of arms.

    If all patients had the same propensities, the Hessian would be the Kronecker product of a
    matrix of the arms and a Gram matrix of the features. That product preconditions conjugate
    gradients on the exact problem, and stands in for the Hessian in the choice of ridges.
    """

    arm_scores: ArmScores
    design: FloatArray

    @cached_property
    def _factors(self) -> tuple[FloatArray, FloatArray, FloatArray]:
        """The arms' matrix as eigenvalues and axes relative to the ridge's metric; and the Gram."""
        scores = self.arm_scores
        weighted = scores.feasible_propensity * scores.weights
        arms = np.diag(weighted.sum(axis=1)) - weighted @ scores.feasible_propensity.T
        weights = (weighted * (1 - scores.feasible_propensity)).sum(axis=0)
        values, axes = eigh(arms[1:, 1:] / (weights.sum() or 1), build_arm_metric(len(arms)))
        return np.maximum(values, 1e-9), axes, compute_gram(self.design, weights)

    @property
    def max_information(self) -> float:
        """About the largest diagonal entry of the Hessian."""
        values, _, gram = self._factors
        return float(values.max() * gram.diagonal().max())

    def estimate_ridges(self, blocks: IntArray) -> FloatArray:
        """Return the ridges of `blocks`, from the approximate loss around an exact pilot fit."""
        scores, (values, axes, gram) = self.arm_scores, self._factors
        pilot_ridge = compute_initial_ridges(
            values.mean() * gram.diagonal(), blocks, scores.patient_count
        )
        coef = self.solve(pilot_ridge[blocks + 1])
        residuals = scores.aipw_scores - prepend_reference_arm(coef @ self.design.T)
        residuals -= (scores.feasible_propensity * residuals).sum(axis=0)
        weighted = scores.weights * scores.feasible_propensity * residuals
        rotated, gradients = np.linalg.solve(axes, coef), axes.T @ weighted[1:] @ self.design
        moments = values[:, None] * (rotated @ gram) + gradients
        # The noise and the sample size are defined as in `ArmContrasts.build_quadratic`.
        residual_sum = float(np.vdot(weighted, residuals))
        noise = float(np.vdot(weighted, weighted)) / (gram[0, 0] or 1)
        total = residual_sum + float(np.vdot(rotated, moments + gradients))
        design_effect = float(scores.weights @ scores.weights / scores.weights.sum())
        sample_size = residual_sum / max(noise, 1e-300)
        losses = [
            QuadraticLoss(value * gram, moment, total, sample_size, design_effect)
            for value, moment in zip(values, moments, strict=True)
        ]
        return estimate_block_ridges(losses, blocks)

    def select_features(self, is_kept: BoolArray) -> Self:
        """Return the regression on the features `is_kept`."""
        return replace(self, design=self.design.T[is_kept].T)

    def solve(self, ridge: FloatArray, excluded_rows: IntArray | None = None) -> FloatArray:
        """Return the coefficients, (arms - 1, features), under `ridge`, less `excluded_rows`."""
        scores, design, (values, axes, gram) = self.arm_scores, self.design, self._factors
        if excluded_rows is not None:
            rows = np.delete(np.arange(len(design)), excluded_rows)
            scores, design = scores.select_rows(rows), design[rows]
        shape, metric = (len(values), len(ridge)), build_arm_metric(scores.arm_count)
        roots = np.array([invert_cholesky(value * gram + np.diag(ridge)) for value in values])
        propensity = scores.feasible_propensity[1:]

        def apply_hessian(flat: FloatArray) -> FloatArray:
            coef = flat.reshape(shape)
            fitted = coef @ design.T
            fitted -= np.vecdot(propensity, fitted, axis=0)
            return ((fitted * propensity * scores.weights) @ design + metric @ coef * ridge).ravel()

        def precondition(flat: FloatArray) -> FloatArray:
            whitened = np.matvec(roots, axes.T @ flat.reshape(shape))
            return (axes @ np.vecmat(whitened, roots)).ravel()

        moment = compute_weighted_residuals(scores, np.zeros(propensity.shape)) @ design
        hessian, preconditioner = (
            LinearOperator((moment.size, moment.size), function, dtype=float)
            for function in (apply_hessian, precondition)
        )
        options = {"rtol": _TOLERANCE, "maxiter": _MAX_ITERATIONS, "M": preconditioner}
        return cg(hessian, moment.ravel(), **options)[0].reshape(shape)


def build_ridge_regression(
    arm_scores: ArmScores, design: FloatArray
) -> DirectRegression | IterativeRegression:
    """Return the regression of `arm_scores` on `design`, whose first column is all ones."""
    contrast_count = arm_scores.arm_count - 1
    if contrast_count > 2 and contrast_count * design.shape[1] > _MAX_DIRECT_COEFFICIENTS:
        return IterativeRegression(arm_scores, design)
    return DirectRegression(arm_scores, design, build_least_squares(arm_scores, design))
