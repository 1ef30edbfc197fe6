"""Regress one stage's doubly robust scores on the rule's terms, in outcome units."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from dtrstat.induction.decision_data import DecisionData
from dtrstat.objectives.least_squares import build_least_squares
from dtrstat.policy.rule import Rule
from dtrstat.rules.auto.stack import StackedRule, merge_columns
from dtrstat.rules.base import LearnerOptions, RuleLearner
from dtrstat.rules.linear import Linear, build_normalized_rule
from dtrstat.rules.linear_start import LinearProblem
from dtrstat.rules.penalized_basis import PenalizedBasisLearner
from dtrstat.rules.selection import select_features
from dtrstat.scores.arm_scores import ArmScores
from dtrstat.solvers.empirical_bayes_ridge import add_ridge, estimate_block_ridges
from dtrstat.utils.arm_arrays import compute_score_rms, prepend_reference_arm
from dtrstat.utils.linalg import solve_symmetric
from dtrstat.utils.typing import FloatArray, IntArray

_TIE_BREAKING_RIDGE = 3.0
"""Relative to a column's information, so that a dropped term keeps a quarter of its estimate."""


@dataclass(frozen=True)
class Effect:
    """Each arm's effect against the reference arm.

    Attributes:
        scores: For the training patients, shape (arms - 1, patients).
        columns: The design columns that it depends on.
        coef: Its linear part, for [1, `RuleFeatures.x`], shape (arms - 1, columns).
        rule: A non-linear effect, divided by its root mean square; `coef` is then zero.
    """

    scores: FloatArray
    columns: IntArray
    coef: FloatArray
    rule: Rule | None = None


@dataclass(eq=False)
class EffectRegression(ABC):
    """Models of the arms' effects at `step`, with terms selected under `options`."""

    step: DecisionData
    options: LearnerOptions
    _effects: dict[tuple[int, ...], tuple[ArmScores, Effect]] = field(
        default_factory=dict, init=False
    )

    def estimate_effect(self, scores: ArmScores | None, ranked_arms: Sequence[int] = ()) -> Effect:
        """Return the effect in `scores`; zero for None.

        In the scores of `ranked_arms` against the others, the terms that l1 dropped are shrunk
        instead, and so break ties.
        """
        if scores is None:
            return self.build_constant_effect(np.zeros(self.step.arm_count))
        if (key := (id(scores), *ranked_arms)) not in self._effects:
            # Holding `scores` keeps its id unique.
            self._effects[key] = scores, self._fit_effect(scores, ranked_arms)
        return self._effects[key][1]

    @abstractmethod
    def _fit_effect(self, scores: ArmScores, ranked_arms: Sequence[int]) -> Effect:
        """As `estimate_effect`, without the cache."""

    def build_constant_effect(self, values: FloatArray) -> Effect:
        """Return the effect of arms that have the same `values`, shape (arms,), for everyone."""
        coef = np.zeros((len(values) - 1, 1 + len(self.step.rule_features.columns)))
        coef[:, 0] = values[1:] - values[0]
        return Effect(coef[:, :1].repeat(len(self.step.arm), axis=1), np.empty(0, np.intp), coef)

    def build_rule(self, effects: Sequence[Effect], weights: FloatArray) -> Rule:
        """Return the sum of `effects` times `weights`, as a rule with root mean square score 1."""
        step, pairs = self.step, list(zip(effects, weights.tolist(), strict=True))
        coef = np.tensordot(weights, np.array([effect.coef for effect in effects]), 1)
        members = tuple(effect.rule for effect, weight in pairs if effect.rule and weight)
        if not members:
            return build_normalized_rule(step.rule_features, step.weights, coef)
        scales = [w * compute_score_rms(e.scores, step.weights) for e, w in pairs if e.rule and w]
        scores = np.tensordot(weights, np.array([effect.scores for effect in effects]), 1)
        rms, columns = compute_score_rms(scores, step.weights) or 1, merge_columns(members)
        return StackedRule(
            columns, members, np.array(scales) / rms, np.zeros(len(members)), coef[:, 0] / rms
        )


class LinearEffectRegression(EffectRegression):
    """Least squares on the terms that l1 selects."""

    def _fit_effect(self, scores: ArmScores, ranked_arms: Sequence[int]) -> Effect:
        features = self.step.rule_features
        basis = Linear().expand_basis(features, scores, self.options)
        problem = LinearProblem(features, basis, scores, self.options)
        coef, hessian = problem.coef, problem.loss.hessian
        if ranked_arms and not problem.is_selected.all():
            information = hessian.diagonal().reshape(coef.shape).mean(axis=0)
            ridge = _TIE_BREAKING_RIDGE * information * ~problem.is_selected
            # All indicators get the prior of a balanced one, so rare levels are shrunk the most.
            ranges = np.ptp(features.x, axis=0)
            ridge[1:] *= np.where(features.is_binary, ranges**2 / 4, 1)
            shrunk = solve_symmetric(add_ridge(hessian, ridge), problem.loss.moment)
            change = prepend_reference_arm(shrunk.reshape(coef.shape) - coef)
            if others := [arm for arm in range(len(change)) if arm not in ranked_arms]:
                change[others] = change[others].mean(axis=0)
            coef = coef + change[1:] - change[0]
        return Effect(coef @ basis.features.T, features.columns[coef[:, 1:].any(axis=0)], coef)


@dataclass(eq=False)
class BasisEffectRegression(EffectRegression):
    """Ridge regression on the basis of `learner`. All arms are ranked if any is."""

    learner: PenalizedBasisLearner

    def _fit_effect(self, scores: ArmScores, ranked_arms: Sequence[int]) -> Effect:
        options = replace(self.options, penalty=None) if ranked_arms else self.options
        basis = self.learner.build_basis(select_features(self.step.rule_features, scores, options))
        loss = build_least_squares(scores, basis.features)
        max_ridge = _TIE_BREAKING_RIDGE * loss.hessian.diagonal().max()
        ridge = estimate_block_ridges([loss], basis.blocks)
        ridge = np.minimum(ridge, max_ridge * (1 if ranked_arms else 1e3))
        coef = solve_symmetric(add_ridge(loss.hessian, ridge), loss.moment).reshape(-1, len(ridge))
        if not coef[:, 1:].any():
            return self.build_constant_effect(np.append(0, coef[:, 0]))
        rule, zero = basis.build_rule(coef), self.estimate_effect(None)
        return Effect(coef @ basis.features.T, rule.columns, zero.coef, rule)


def supports_learner(learner: RuleLearner) -> bool:
    """Return whether `build_effect_regression` can estimate effects in the class of `learner`."""
    return isinstance(learner, Linear | PenalizedBasisLearner)


def build_effect_regression(
    step: DecisionData, options: LearnerOptions, learner: RuleLearner
) -> EffectRegression:
    """Return the regression at `step`, under `options`, for the rule class of `learner`."""
    if isinstance(learner, PenalizedBasisLearner):
        return BasisEffectRegression(step, options, learner)
    return LinearEffectRegression(step, options)
