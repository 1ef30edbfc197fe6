"""Fit a rule that is linear in blocks of features, with an empirical Bayes ridge on each."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from dtrstat.objectives.preconditioning import RidgeScoreFunction, precondition_ridge_fit
from dtrstat.objectives.ridge_regression import build_ridge_regression
from dtrstat.objectives.surrogate_value import (
    INITIAL_SCORE_SCALE,
    MAX_ITERATIONS,
    Solution,
    build_stage_objective,
)
from dtrstat.policy.rule import Rule
from dtrstat.rules.base import (
    BasisExpansion,
    BasisLearner,
    LearnerOptions,
    ParametricRule,
    RuleFeatures,
    StageFit,
)
from dtrstat.rules.nonlinear import MAX_SURROGATE_ARMS, CandidateFit, NonlinearLearner
from dtrstat.rules.selection import FeatureSelection, select_features
from dtrstat.scores.arm_scores import ArmScores
from dtrstat.utils.arm_arrays import compute_score_rms
from dtrstat.utils.typing import FloatArray, IntArray

_MAX_SURROGATE_ROWS = 50_000
_CV_ITERATIONS = 10
_SCORE_SCALE = 10.0


@dataclass(frozen=True)
class GroupedBasis(BasisExpansion):
    """An expansion whose features fall into blocks that share a ridge.

    Attributes:
        blocks: Each feature's block, from 0; -1 for the intercept.
    """

    blocks: IntArray


def build_centered_basis(
    selection: FeatureSelection,
    parts: list[FloatArray],
    groups: IntArray,
    blocks: IntArray,
    build_rule: Callable[[FloatArray], Rule],
) -> GroupedBasis:
    """Return the expansion of an intercept and the centred `parts`.

    Args:
        selection: Supplies the sample weights.
        parts: Arrays of features, each of shape (features, patients).
        groups, blocks: Each feature's term and ridge block.
        build_rule: Maps an intercept and coefficients of the uncentred features to the rule.
    """
    weights = selection.arm_scores.weights
    design = np.concatenate([np.ones((1, len(weights))), *parts])
    means = design[1:] @ weights / weights.sum()
    design[1:] -= means[:, None]

    def build_scaled_rule(coef: FloatArray) -> Rule:
        coef = coef / (compute_score_rms(coef @ design, weights) or 1)
        coef[:, 0] -= coef[:, 1:] @ means
        return build_rule(coef)

    blocks = np.append(-1, blocks)
    return GroupedBasis(
        design.T, np.append(-1, groups), 1.0 * (blocks >= 0), build_scaled_rule, blocks
    )


class PenalizedBasisLearner(NonlinearLearner, BasisLearner):
    """A non-linear class whose rules are linear in features."""

    @abstractmethod
    def build_basis(self, selection: FeatureSelection) -> GroupedBasis:
        """Return the basis expansion of the columns in `selection`."""

    def expand_basis(
        self, features: RuleFeatures, arm_scores: ArmScores, options: LearnerOptions
    ) -> BasisExpansion:
        return self.build_basis(select_features(features, arm_scores, options))

    def generate_candidates(self, selection: FeatureSelection) -> Iterator[CandidateFit]:
        return generate_ridge_candidates(selection, self.build_basis(selection))


def generate_ridge_candidates(
    selection: FeatureSelection, basis: GroupedBasis
) -> Iterator[CandidateFit]:
    """Yield the ridge fit of `basis`, then the surrogate fit. The folds share their ridges."""
    arm_scores, tuning = selection.arm_scores, selection.tuning_scores
    regression = build_ridge_regression(arm_scores, basis.features)
    ridge = regression.estimate_ridges(basis.blocks)
    # Only the l1 penalty drops a variable, so each keeps a linear term, however small.
    linear = np.arange(1, 1 + selection.z.shape[1])
    ridge[linear] = np.minimum(ridge[linear], 50 * regression.max_information)
    active = np.isfinite(ridge)
    regression, ridge = regression.select_features(active), ridge[active]
    design, coef = regression.design, regression.solve(ridge)

    def build_rule(active_coef: FloatArray) -> Rule:
        full_coef = np.zeros((len(active_coef), len(active)))
        full_coef[:, active] = active_coef
        return basis.build_rule(full_coef)

    tuning_design, folds = design[selection.tuning_rows], selection.folds[selection.tuning_rows]
    if tuning.patient_count < arm_scores.patient_count:
        regression = build_ridge_regression(tuning, tuning_design)
    held_out, starts = np.empty((len(coef), tuning.patient_count)), {}
    for fold in np.unique(folds).tolist():
        test = np.flatnonzero(folds == fold)
        starts[fold] = regression.solve(ridge + 1e-9 * regression.max_information, test)
        held_out[:, test] = starts[fold] @ tuning_design[test].T

    parameterize = partial(parameterize_ridge_fit, arm_scores, design, ridge, coef, build_rule)
    make_fit = partial(StageFit, detail="least-squares limit", parameterize=parameterize)
    yield CandidateFit(held_out, False, lambda: make_fit(build_rule(coef)))
    if len(ridge) == 1 or arm_scores.arm_count > MAX_SURROGATE_ARMS:
        return
    # Fine blocks mostly fit the size of a jump, which does not affect the boundary.
    labels = basis.blocks[active] + 1
    variances = np.bincount(labels, tuning_design.var(axis=0) / np.maximum(ridge, 1e-300))
    variances[0] = variances[1:].max()
    reweighted = ridge * (variances[0] / np.maximum(variances[labels], 1e-300)) ** 0.5
    function, factor = precondition_ridge_fit(arm_scores, design, reweighted, coef, _SCORE_SCALE)
    tuning_function = function.select_rows(selection.tuning_rows)
    scores = np.empty_like(held_out)
    for fold, start in starts.items():
        train, test = np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)
        initial = tuning_function.select_rows(train).start_from(start * factor)
        result = _maximize_surrogate(selection, tuning.select_rows(train), initial, _CV_ITERATIONS)
        scores[:, test] = (
            function.compute_coefficients(result.parameters[0]) @ tuning_design[test].T
        )
    yield CandidateFit(scores, True, partial(_refit_surrogate, selection, function, build_rule))


def parameterize_ridge_fit(
    arm_scores: ArmScores,
    design: FloatArray,
    ridge: FloatArray,
    coef: FloatArray,
    build_rule: Callable[[FloatArray], Rule],
) -> ParametricRule:
    """Return the fit `coef` of `design` under `ridge` as parameters of the surrogate value."""
    function, _ = precondition_ridge_fit(arm_scores, design, ridge, coef, INITIAL_SCORE_SCALE)
    return _build_parametric_rule(function, build_rule)


def _build_parametric_rule(
    function: RidgeScoreFunction, build_rule: Callable[[FloatArray], Rule]
) -> ParametricRule:
    return ParametricRule(function, lambda theta: build_rule(function.compute_coefficients(theta)))


def _maximize_surrogate(
    selection: FeatureSelection,
    arm_scores: ArmScores,
    function: RidgeScoreFunction,
    iterations: int,
) -> Solution:
    objective = build_stage_objective(arm_scores, function, selection.options.surrogate)
    return objective.maximize(iterations=iterations)


def _refit_surrogate(
    selection: FeatureSelection,
    function: RidgeScoreFunction,
    build_rule: Callable[[FloatArray], Rule],
) -> StageFit:
    rows = selection.sample_rows(_MAX_SURROGATE_ROWS)
    subset = selection.arm_scores.select_rows(rows)
    result = _maximize_surrogate(selection, subset, function.select_rows(rows), MAX_ITERATIONS)
    parametric = _build_parametric_rule(replace(function, start=result.parameters[0]), build_rule)
    rule = parametric.build_rule(result.parameters[0])
    return StageFit(rule, result.converged, "smoothed value", parameterize=lambda: parametric)
