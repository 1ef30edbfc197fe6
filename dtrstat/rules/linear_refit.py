"""Refit a linear rule under bootstrap weights, by one Newton step from its estimate."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dtrstat.objectives.contrasts import ArmContrasts
from dtrstat.objectives.smoothed_stage import SmoothedStage
from dtrstat.rules.base import RuleWarmStart
from dtrstat.scores.arm_scores import ArmScores
from dtrstat.solvers.garrote import select_groups
from dtrstat.solvers.quadratic import QuadraticLoss, solve_subsets
from dtrstat.utils.arm_arrays import build_arm_metric
from dtrstat.utils.typing import FloatArray, IntArray


@dataclass(frozen=True, eq=False)
class LinearRefits:
    """Several refits of a linear rule.

    Attributes:
        coef: The unshrunk coefficients of the terms that each refit selected again, shape (refits,
            arms - 1, columns).
        debiased_coef: Likewise, `StageFit.debiased_coef`; `coef` on that scale if there is no
            finite l1 strength.
    """

    coef: FloatArray
    debiased_coef: FloatArray


@dataclass(frozen=True, eq=False)
class LinearWarmStart(RuleWarmStart):
    """The maximum `coef`, shape (arms - 1, columns), of `smoothed`, with its hyperparameters.

    Attributes:
        features: The intercept and the standardised columns, shape (patients, columns).
        groups: Each column's term; -1 for the intercept.
        strength: The l1 strength; None without a penalty.
        inflation: Each term's variance inflation.
    """

    smoothed: SmoothedStage
    features: FloatArray
    groups: IntArray
    coef: FloatArray
    strength: float | None
    inflation: FloatArray

    @cached_property
    def _kernel(self) -> FloatArray:
        return self.smoothed.compute_kernel(self.coef @ self.features.T)

    @cached_property
    def _curvature(self) -> FloatArray:
        return self.smoothed.compute_curvature(self.features, self.coef)

    @property
    def selects_terms(self) -> bool:
        """Whether a refit repeats the l1 selection."""
        return self.strength is not None and self.strength < np.inf

    def update_coefficients(self, arm_scores: ArmScores, features: FloatArray) -> LinearRefits:
        """Refit to `arm_scores`: reweighted copies, end to end, of the patients of `features`."""
        weights = arm_scores.weights.reshape(-1, len(features))
        losses = self._build_losses(ArmContrasts.from_arm_scores(arm_scores), weights, features)
        groups, shape = np.tile(self.groups, len(self.coef)), (-1, *self.coef.shape)
        if not self.selects_terms:
            is_free = np.tile((groups < 0) | (self.strength is None), (len(losses), 1))
            coef = debiased = scale_coef = solve_subsets(losses, is_free)
        else:
            coef, debiased, scale_coef = self._select_terms(losses, groups)
        scores = scale_coef.reshape(shape).swapaxes(0, 1) @ features.T
        moments = np.vecdot((scores * weights)[:, None], scores) / weights.sum(axis=1)
        rms = np.sqrt(build_arm_metric(len(scores) + 1).ravel() @ moments.reshape(-1, len(losses)))
        debiased = debiased / np.where(rms, rms, 1)[:, None]
        return LinearRefits(coef.reshape(shape), debiased.reshape(shape))

    def _build_losses(
        self, contrasts: ArmContrasts, sample_weights: FloatArray, features: FloatArray
    ) -> list[QuadraticLoss]:
        """Return each copy's local regression, whose minimum is one Newton step from `coef`.

        This is `ArmContrasts.build_quadratic` with the original fit's kernel and curvature.
        """
        shape, flat = (-1, *sample_weights.shape), self.coef.ravel()
        weights = contrasts.weights.reshape(shape) * self._kernel[:, None]
        fitted = contrasts.compute_differences(self.coef @ features.T)
        residuals = contrasts.values.reshape(shape) - fitted[:, None]
        weighted = weights * residuals
        by_score = contrasts.sum_by_score(weighted.reshape(len(weights), -1)).reshape(shape)
        gradients = np.concatenate(by_score @ features, axis=1)
        moments, residual_sums = self._curvature @ flat + gradients, np.vecdot(weighted, residuals)
        totals = residual_sums.sum(axis=0) + (moments + gradients) @ flat
        products = np.vecdot(weighted[:, None], weighted)
        squares = np.tensordot(contrasts.incidence @ contrasts.incidence.T, products)
        noise = np.maximum(squares / np.maximum(2 * weights.sum(axis=(0, 2)), 1e-300), 1e-300)
        design_effects = np.vecdot(sample_weights, sample_weights) / sample_weights.sum(axis=1)
        rows = np.array([totals, residual_sums.sum(axis=0) / noise, design_effects]).T.tolist()
        return [QuadraticLoss(self._curvature, m, *r) for m, r in zip(moments, rows, strict=True)]

    def _select_terms(
        self, losses: list[QuadraticLoss], groups: IntArray
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return the selected, debiased and scale-setting coefficients, (refits, coefficients)."""
        assert self.strength is not None
        is_selected, debiased, screens = select_groups(
            losses, groups, self.inflation, self.strength
        )
        # The scale comes from the terms of either fit: all terms would add their noise to it, and
        # a refit that selects none has only the noise in its intercept.
        is_scaling = is_selected | (self.coef.ravel() != 0)
        for index, screened in screens.items():
            indices = np.union1d(screened, np.flatnonzero(is_scaling[index]))
            debiased[index] = losses[index].solve_debiased_coefficients(indices)
        return solve_subsets(losses, is_selected), debiased, solve_subsets(losses, is_scaling)
