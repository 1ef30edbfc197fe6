"""Choose a linear rule's l1 strength and bandwidth, and the start of its maximisation."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from dtrstat.objectives.contrasts import ArmContrasts
from dtrstat.objectives.effect_modification import (
    compute_effect_modification_test,
    compute_tailoring_level,
)
from dtrstat.objectives.joint import JointObjective, StageTerm
from dtrstat.objectives.smoothed_stage import (
    MIN_SHARPNESS,
    SmoothedStage,
    compute_max_sharpness,
    select_sharpness,
)
from dtrstat.objectives.stage_terms import StageTermBuilder, shrink_intercepts
from dtrstat.objectives.stump import find_best_stump
from dtrstat.rules.base import BasisExpansion, LearnerOptions, RuleFeatures
from dtrstat.scores.arm_scores import ArmScores
from dtrstat.solvers.garrote import Garrote
from dtrstat.utils.typing import BoolArray, FloatArray

_STUMP_LEVEL = 0.05
"""The family-wise error rate, over the columns, of preferring a stump to least squares."""
_TOLERANCE_PER_SHARPNESS = 0.015
"""In standard errors. The maximum's distance from least squares grows with the sharpness too."""
_INITIAL_TOLERANCE = 0.15
"""In standard errors, for the unpenalised maximum that the l1 penalty then shrinks."""


@dataclass(frozen=True)
class LinearStart:
    """A stage's objective, and where its maximisation starts.

    Attributes:
        coef: Shape (arms - 1, columns), in outcome units.
        term: None if the contrasts are all zero, so that there is nothing to maximise.
        tolerance: The gradient, in standard errors, at which the stage has converged.
        detail: The hyperparameters, for the diagnostics.
    """

    coef: FloatArray
    smoothed: SmoothedStage
    term: StageTerm | None
    tolerance: float
    detail: str


class LinearProblem:
    """The least-squares fit to `arm_scores` of `basis`: an intercept and terms of `features`.

    Attributes:
        garrote: The l1 penalty on that fit; None without a penalty or without terms.
        strength: None without `garrote`; infinite if the test finds no effect modification.
        inflation: Each term's variance inflation.
        p_value: That of the test of effect modification, if it decided the strength.
        coef: The unshrunk estimate of the selected terms, shape (arms - 1, columns).
        is_selected: Which columns of `basis` those are; the intercept is one.
    """

    def __init__(
        self,
        features: RuleFeatures,
        basis: BasisExpansion,
        arm_scores: ArmScores,
        options: LearnerOptions,
    ) -> None:
        self.basis, self.arm_scores, self.surrogate = basis, arm_scores, options.surrogate
        self.contrasts, score_count = (
            ArmContrasts.from_arm_scores(arm_scores),
            arm_scores.arm_count - 1,
        )
        self.column_count = len(features.groups)
        self.loss = self.contrasts.build_quadratic(basis.features)
        self.garrote: Garrote | None = None
        self.strength: float | None = None
        self.p_value: float | None = None
        self.inflation: FloatArray = np.ones(int(features.groups.max(initial=-1)) + 1)
        self.factors: FloatArray = np.ones_like(self.inflation)
        if options.penalty is None or not len(features.groups):
            coef = self.loss.solve_coefficients()
        else:
            test = compute_effect_modification_test(self.contrasts, features.x, features.is_binary)
            self.inflation = test.columns.average_inflation(features.groups)
            self.garrote = Garrote(self.loss, np.tile(basis.groups, score_count), self.inflation)
            strength = options.penalty.strength
            if strength is None:
                self.p_value = test.p_value
                is_modified = test.p_value < compute_tailoring_level(*features.x.shape)
                strength = self.garrote.select_strength() if is_modified else np.inf
            self.strength, self.factors = strength, self.garrote.compute_shrinkage_factors(strength)
            coef = self.garrote.compute_relaxed_coefficients(self.factors)
        self.coef = coef.reshape(score_count, -1)
        self.is_selected = np.append(self.factors, 1)[basis.groups] > 0

    def find_start(self) -> LinearStart:
        """Return the start: least squares, or a stump if its value is significantly higher."""
        design, coef, is_selected = self.basis.features, self.coef, self.is_selected
        if not self.loss.total_sum_of_squares:
            smoothed = SmoothedStage(self.contrasts, self.surrogate, 1.0)
            return LinearStart(coef, smoothed, None, 0.0, "no difference between arms")
        scores = coef @ design.T
        if stump := self._find_better_stump(scores):
            coef, is_selected = stump
            scores, sharpness = coef @ design.T, compute_max_sharpness(len(design))
        else:
            selected = design.T[is_selected].T, coef[:, is_selected]
            sharpness = select_sharpness(self.contrasts, *selected, self.surrogate)
        # With no estimated effect at all, any bandwidth on the contrasts' scale serves.
        noise = float(self.loss.total_sum_of_squares / self.contrasts.weights.sum()) ** 0.5
        bandwidth = max(self.contrasts.compute_rms(scores), 1e-6 * noise) / sharpness
        smoothed = SmoothedStage(self.contrasts, self.surrogate, bandwidth)
        builder = StageTermBuilder(smoothed, design, self.arm_scores)
        if sharpness > MIN_SHARPNESS:
            term = self._build_local_term(builder, coef, is_selected)
        else:
            term = self._build_least_squares_term(builder)
        coef, tolerance = (
            term.compute_coefficients(term.start),
            _TOLERANCE_PER_SHARPNESS * sharpness,
        )
        detail = self._describe_tuning(sharpness) + ", stump start" * bool(stump)
        return LinearStart(coef, smoothed, term, tolerance, detail)

    def _describe_tuning(self, sharpness: float) -> str:
        if self.strength == np.inf:
            return f"no effect modification found (p = {self.p_value:.2f})"
        penalty = "" if self.strength is None else f", l1 strength {self.strength:.2g}"
        return f"sharpness {sharpness:.2g}{penalty}"

    def _find_better_stump(self, scores: FloatArray) -> tuple[FloatArray, BoolArray] | None:
        """Return the coefficients and columns of a stump with a higher value than `scores`."""
        design, groups, contrasts = self.basis.features, self.basis.groups, self.contrasts
        if self.strength == np.inf or design.shape[1] == 1:
            return None
        stump = find_best_stump(self.arm_scores, design)
        # A fixed strength alone decides which terms are kept.
        if stump is None or (self.p_value is None and not self.is_selected[stump[0]]):
            return None
        stump_scores, threshold = stump[1] @ design.T, -ndtri(_STUMP_LEVEL / self.column_count)
        if self.arm_scores.compare_values_z(stump_scores, scores) <= threshold:
            return None
        signs = np.sign(contrasts.compute_differences(stump_scores))
        effect = np.vdot(contrasts.weights * signs, contrasts.values) / contrasts.weights.sum()
        if effect <= 0:
            return None
        coef = stump[1] * (effect / contrasts.compute_rms(stump_scores))
        return coef, self.is_selected | (groups == groups[stump[0]])

    def _build_least_squares_term(self, builder: StageTermBuilder) -> StageTerm:
        """Return the term whose multipliers scale the least-squares estimate."""
        if self.garrote is None or not self.strength or self.strength == np.inf:
            return builder.build_unpenalized(self.loss, self.coef, self.is_selected)
        term = builder.build_penalized(self.garrote, self.factors, self.strength)
        if self.p_value is None:
            return term
        return shrink_intercepts(term, self.garrote.compute_overall_shrinkage(self.factors))

    def _build_local_term(
        self, builder: StageTermBuilder, coef: FloatArray, is_selected: BoolArray
    ) -> StageTerm:
        """Return the term whose multipliers scale the unpenalised maximum in `is_selected`.

        The search for that maximum starts at `coef`. Other columns keep their least-squares
        direction, along which they may still enter.
        """
        design, smoothed = builder.features, builder.smoothed
        term = builder.build_unpenalized(smoothed.build_quadratic(design, coef), coef, is_selected)
        [coef], _ = JointObjective([term], [slice(None)], len(design)).maximize(_INITIAL_TOLERANCE)
        loss = smoothed.build_quadratic(design, coef)
        if self.garrote is None or not self.strength:
            return builder.build_unpenalized(loss, coef, is_selected)
        initial_coef = np.where(is_selected, coef, self.garrote.initial_coef.reshape(coef.shape))
        garrote = Garrote(loss, self.garrote.groups, self.inflation, initial_coef.ravel())
        factors = np.isin(np.arange(garrote.group_count), self.basis.groups[is_selected])
        return builder.build_penalized(garrote, factors.astype(float), self.strength)
