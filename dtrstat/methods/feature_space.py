"""The features in which a classification method fits one stage's rule."""

from dataclasses import dataclass, replace

import numpy as np

from dtrstat.objectives.margins import MarginSolution
from dtrstat.rules.base import (
    BasisExpansion,
    BasisLearner,
    LearnerOptions,
    RuleFeatures,
    RuleLearner,
    RuleWarmStart,
    StageFit,
)
from dtrstat.scores.arm_scores import ArmScores
from dtrstat.utils.linalg import compute_gram
from dtrstat.utils.typing import FloatArray, IntArray

_MAX_JOINT_FEATURES = 64


@dataclass(frozen=True)
class ClassifierWarmStart(RuleWarmStart):
    """The `ridge`, and the warm start of the l1 `selection` of a linear rule's terms."""

    ridge: float | None = None
    selection: RuleWarmStart | None = None


@dataclass(frozen=True)
class FeatureSpace:
    """The rules available to one stage.

    Attributes:
        active: The features of `basis` that may be used.
        template: A fit with zero scores, which holds the l1 path and the warm start.
        rows: The stage's patients, among those of the classification problem.
    """

    basis: BasisExpansion
    active: IntArray
    template: StageFit
    rows: IntArray | slice

    @classmethod
    def from_learner(
        cls,
        learner: RuleLearner,
        features: RuleFeatures,
        scores: ArmScores,
        options: LearnerOptions,
    ) -> FeatureSpace:
        """Return the basis of `learner` for `features`, less the terms that l1 drops."""
        assert isinstance(learner, BasisLearner)
        start = options.warm_start or ClassifierWarmStart()
        assert isinstance(start, ClassifierWarmStart)
        options = replace(options, warm_start=start.selection)
        basis = learner.expand_basis(features, scores, options)
        is_active = np.ones(len(basis.groups), bool)
        template = StageFit(basis.build_rule(np.zeros((1, len(is_active)))), warm_start=start)
        if learner.is_linear and options.penalty is not None:
            selected = learner.fit_rule(features, scores, options)
            is_active[1:] = np.isin(features.columns, selected.rule.columns)
            start = replace(start, selection=selected.warm_start)
            template = replace(template, compute_path=selected.compute_path, warm_start=start)
            if selected.debiased_coef is not None:
                dropped_coef = np.where(is_active, np.nan, selected.debiased_coef)
                template = replace(template, debiased_coef=dropped_coef)
        return cls(basis, np.flatnonzero(is_active), template, slice(None))

    @property
    def warm_start(self) -> ClassifierWarmStart:
        """That of `template`."""
        assert isinstance(self.template.warm_start, ClassifierWarmStart)
        return self.template.warm_start

    def reduce_rank(self, weights: FloatArray) -> FeatureSpace:
        """Keep the directions of a non-linear basis that the ridge shrinks least under `weights`.

        The cost of learning stages together is quadratic in the number of all their features.
        """
        basis, is_penalized = self.basis, self.basis.penalty_weights > 0
        if self.template.rule.is_linear or is_penalized.sum() <= _MAX_JOINT_FEATURES:
            return self
        identity = np.eye(len(is_penalized))
        scaling = identity[:, is_penalized] / np.sqrt(basis.penalty_weights[is_penalized])
        moments = scaling.T @ compute_gram(basis.features, weights[self.rows]) @ scaling
        leading = scaling @ np.linalg.eigh(moments)[1][:, -_MAX_JOINT_FEATURES:]
        rotation = np.column_stack([identity[:, ~is_penalized], leading])
        active = np.arange(rotation.shape[1])
        reduced = BasisExpansion(
            (rotation.T @ basis.features.T).T,
            np.full(len(active), -1),
            1.0 * (active >= (~is_penalized).sum()),
            lambda coef: basis.build_rule(coef @ rotation.T),
        )
        return replace(self, basis=reduced, active=active)

    def build_features(self, patient_count: int) -> FloatArray:
        """Return the active features of `patient_count` patients; zeros outside `rows`."""
        features = np.zeros((len(self.active), patient_count))
        features[:, self.rows] = self.basis.features.T[self.active]
        return features.T

    def compute_penalty_weights(self, weights: FloatArray) -> FloatArray:
        """Return relative ridges such that, as a prior, a ridge of 1 gives scores of variance 1."""
        penalties, x, weights = self.basis.penalty_weights, self.basis.features, weights[self.rows]
        variance = np.einsum("ij,ij,i->j", x, x, weights) / weights.sum()
        penalized = self.active[penalties[self.active] > 0]
        return penalties[self.active] * (variance[penalized] / penalties[penalized]).sum()

    def build_stage_fit(self, theta: FloatArray, solution: MarginSolution, note: str) -> StageFit:
        """Return the fit with active coefficients `theta`, described by `solution` and `note`."""
        coef = np.zeros((1, len(self.basis.groups)))
        coef[0, self.active] = theta
        return replace(
            self.template,
            rule=self.basis.build_rule(coef),
            converged=solution.converged,
            detail=f"ridge {solution.ridge:.2g}{note}",
            warm_start=replace(self.warm_start, ridge=solution.ridge),
        )
