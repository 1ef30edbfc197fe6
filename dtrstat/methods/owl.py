"""Outcome-weighted learning, by default with doubly robust labels and weights."""

from dataclasses import dataclass

import numpy as np

from dtrstat.induction.decision_data import DecisionData
from dtrstat.methods.base import MethodFit, TrainingData
from dtrstat.methods.classification import Classification, compute_forced_signs
from dtrstat.methods.feature_space import FeatureSpace
from dtrstat.methods.ipw_owl import fit_ipw_backward
from dtrstat.methods.stagewise import StagewiseFit, fit_stagewise
from dtrstat.rules.base import LearnerOptions, RuleLearner, StageFit
from dtrstat.scores.arm_scores import ArmScores
from dtrstat.utils.validation import validate_boolean


@dataclass(frozen=True)
class OutcomeWeightedLearning(Classification):
    """Outcome-weighted learning of one stage at a time, last stage first."""

    augment: bool = True
    title = ""

    def __post_init__(self) -> None:
        super().__post_init__()
        validate_boolean("augment", self.augment)

    @property
    def label(self) -> str:
        return self.title + " (unaugmented)" * (not self.augment)

    def supports_l1(self, learner: RuleLearner) -> bool:
        return self.augment or not learner.is_linear

    def fit(self, data: TrainingData) -> MethodFit:
        if not self.augment:
            return fit_ipw_backward(self, data)
        return self.fit_augmented(data, reduce_rank=False)[0].build_method_fit()

    def fit_augmented(
        self, data: TrainingData, *, reduce_rank: bool
    ) -> tuple[StagewiseFit, dict[int, FeatureSpace]]:
        """Classify each patient of `data` by the arm with the higher doubly robust score.

        Also returns the feature spaces by step index; `reduce_rank` is as in `FeatureSpace`.
        """
        spaces = {}

        def fit_rule(step: DecisionData, scores: ArmScores, options: LearnerOptions) -> StageFit:
            learner = data.rule_learners[step.stage - 1]
            space = FeatureSpace.from_learner(learner, step.rule_features, scores, options)
            spaces[step.index] = space = space.reduce_rank(step.weights) if reduce_rank else space
            is_free = compute_forced_signs(step.feasible_mask, len(step.arm)) == 0
            contrast = (scores.aipw_scores[1:] - scores.aipw_scores[0]) * is_free
            return self.fit_classifiers(
                [space], np.sign(contrast)[None], np.abs(contrast), step.weights
            )[0]

        return fit_stagewise(data, fit_rule=fit_rule), spaces
