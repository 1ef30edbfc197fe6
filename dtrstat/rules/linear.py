"""Rules that are linear in the formula's terms."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from dtrstat.objectives.contrasts import ArmContrasts
from dtrstat.objectives.effect_modification import MAX_JOINT_COLUMNS, ConstantEffectModel
from dtrstat.objectives.surrogate_value import INITIAL_SCORE_SCALE, LinearScoreFunction
from dtrstat.policy.rule import Rule
from dtrstat.rules.base import (
    BasisExpansion,
    BasisLearner,
    JointTerm,
    LearnerOptions,
    ParametricRule,
    RuleFeatures,
    StageFit,
    find_active_columns,
)
from dtrstat.rules.linear_refit import LinearWarmStart
from dtrstat.rules.linear_start import LinearProblem
from dtrstat.scores.arm_scores import ArmScores
from dtrstat.solvers.garrote import PenaltyPath
from dtrstat.utils.arm_arrays import compute_score_rms
from dtrstat.utils.linalg import add_intercept
from dtrstat.utils.typing import FloatArray, IntArray


@dataclass(frozen=True, eq=False)
class LinearRule(Rule):
    """Scores `coef[:, 0] + coef[:, 1:] @ x`, with one row for each arm but the reference."""

    coef: FloatArray
    name = "linear"

    def __post_init__(self) -> None:
        if self.coef.ndim != 2 or self.coef.shape[1] != len(self.columns) + 1:
            raise ValueError("a linear rule needs an intercept and one coefficient a column")

    @property
    def linear_coefficients(self) -> FloatArray:
        return self.coef

    def compute_scores(self, x: FloatArray) -> FloatArray:
        return self.coef[:, :1] + self.coef[:, 1:] @ x.T


def build_linear_rule(features: RuleFeatures, coef: FloatArray) -> LinearRule:
    """Return the rule in original units for `coef` of [1, `features.x`], one row an arm."""
    slopes = coef[:, 1:] * features.inverse_scale
    intercept = coef[:, 0] - slopes @ features.center
    active = find_active_columns(features.groups, slopes)
    return LinearRule(features.columns[active], np.column_stack([intercept, slopes[:, active]]))


def build_normalized_rule(
    features: RuleFeatures, weights: FloatArray, coef: FloatArray
) -> LinearRule:
    """As `build_linear_rule`, scaled so that the root mean square under `weights` is 1."""
    rms = compute_score_rms(coef[:, :1] + coef[:, 1:] @ features.x.T, weights)
    return build_linear_rule(features, coef / (rms or 1))


@dataclass(frozen=True)
class Linear(BasisLearner):
    """Rules whose scores are linear in the terms of the formula; `rule="linear"`."""

    name = "linear"
    is_linear = True

    def expand_basis(
        self, features: RuleFeatures, arm_scores: ArmScores, options: LearnerOptions
    ) -> BasisExpansion:
        groups = np.concatenate([[-1], features.groups])
        build_rule = partial(build_normalized_rule, features, arm_scores.weights)
        return BasisExpansion(add_intercept(features.x), groups, 1.0 * (groups >= 0), build_rule)

    def fit_rule(
        self, features: RuleFeatures, arm_scores: ArmScores, options: LearnerOptions
    ) -> StageFit:
        basis = self.expand_basis(features, arm_scores, options)
        if (warm_start := options.warm_start) is not None:
            assert isinstance(warm_start, LinearWarmStart)
            refits = warm_start.update_coefficients(arm_scores, basis.features)
            coef = refits.coef[0]
            debiased = refits.debiased_coef[0] if warm_start.selects_terms else None
            parameterize = partial(_build_parametric_rule, basis, arm_scores, coef, warm_start)
            fit = StageFit(basis.build_rule(coef), warm_start=warm_start, parameterize=parameterize)
            return replace(fit, debiased_coef=debiased)

        screened, indices = _screen_basis(basis, arm_scores, options)
        problem = LinearProblem(features, screened, arm_scores, options)
        start = problem.find_start()

        def build_fit(screened_coef: FloatArray) -> StageFit:
            coef = np.zeros((len(screened_coef), len(basis.groups)))
            coef[:, indices] = screened_coef
            compute_path: Callable[[], PenaltyPath] | None = None
            if problem.garrote is not None and problem.strength is not None:
                compute_path = partial(
                    problem.garrote.compute_path, problem.strength, screened_coef.ravel()
                )
            warm_start = LinearWarmStart(
                start.smoothed,
                basis.features,
                basis.groups,
                coef,
                problem.strength,
                problem.inflation,
            )
            parameterize = partial(_build_parametric_rule, basis, arm_scores, coef, warm_start)
            rule = basis.build_rule(coef)
            return StageFit(rule, True, start.detail, compute_path, warm_start, parameterize)

        joint_term = JointTerm(start.term, start.tolerance, build_fit) if start.term else None
        return replace(build_fit(start.coef), joint_term=joint_term)


def _screen_basis(
    basis: BasisExpansion, arm_scores: ArmScores, options: LearnerOptions
) -> tuple[BasisExpansion, IntArray | slice]:
    """Return the columns of `basis` that the l1 penalty is offered, and their indices.

    Of more than `MAX_JOINT_COLUMNS`, about that many are: the terms with the best marginal tests.
    """
    if options.penalty is None or len(basis.groups) <= 1 + MAX_JOINT_COLUMNS:
        return basis, slice(None)
    model, groups = ConstantEffectModel(ArmContrasts.from_arm_scores(arm_scores)), basis.groups
    p_values = model.test_columns(model.center_columns(basis.features[:, 1:]), False).p_values
    best_groups = groups[1:][np.argsort(p_values, kind="stable")[:MAX_JOINT_COLUMNS]]
    indices = np.flatnonzero(np.isin(groups, [-1, *best_groups]))
    columns = basis.features.T[indices].T
    return replace(basis, features=columns, groups=groups[indices]), indices


def _build_parametric_rule(
    basis: BasisExpansion, arm_scores: ArmScores, coef: FloatArray, tuning: LinearWarmStart
) -> ParametricRule:
    """Return the rule with its coefficients, which start at `coef` rescaled, as parameters."""
    rms = compute_score_rms(coef @ basis.features.T, arm_scores.weights)
    function = LinearScoreFunction(basis.features, coef.ravel() * INITIAL_SCORE_SCALE / (rms or 1))
    l1_weights = None
    if tuning.strength is not None:
        term_weights = np.sqrt(tuning.inflation) * (np.inf if tuning.strength == np.inf else 1)
        l1_weights = np.tile(np.append(term_weights, 0)[basis.groups], len(coef))
    return ParametricRule(
        function, lambda theta: basis.build_rule(theta.reshape(coef.shape)), l1_weights
    )
