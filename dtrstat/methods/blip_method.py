"""What dWOLS and G-estimation share: a linear blip, and a regret pseudo-outcome."""

from abc import abstractmethod
from dataclasses import replace

from dtrstat.induction.decision_data import DecisionData
from dtrstat.methods.base import TrainingData
from dtrstat.methods.blip_model import BlipModel
from dtrstat.methods.regression import BackwardRegression, StageRegression
from dtrstat.rules.base import LearnerOptions, RuleLearner
from dtrstat.utils.typing import FloatArray


class BlipMethod(BackwardRegression):
    """A doubly robust estimator of each stage's treatment effect, which is linear in its terms."""

    def supports_rule(self, learner: RuleLearner) -> bool:
        return learner.is_linear

    @abstractmethod
    def build_model(
        self, step: DecisionData, target: FloatArray, options: LearnerOptions
    ) -> BlipModel:
        """Return the estimating equations for `target` at `step`, under `options`."""

    def fit_stage(
        self, data: TrainingData, step: DecisionData, target: FloatArray
    ) -> StageRegression:
        model, outcome = self.build_model(step, target, data.build_learner_options(step)), None
        if step.spec.outcome_model.estimator is not None:
            # The user's regressor joins the treatment-free model by its held-out predictions.
            outcome, q_values = step.fit_outcome(
                target, None, data.get_step_warm_start(step).outcome
            )
            score = (step.propensity * q_values).sum(axis=0)
            model = replace(model, prognostic_score=(score - score.mean()) / (score.std() or 1))
        return replace(model.fit(keep_residual=True), outcome=outcome)
