"""Q-learning: regress the outcome on history and treatment, and propagate the maximum."""

from dataclasses import dataclass
from typing import Any

from dtrstat.induction.decision_data import DecisionData
from dtrstat.methods.base import TrainingData
from dtrstat.methods.blip_model import BlipModel
from dtrstat.methods.nonlinear_q import fit_network_stage, fit_regressor_stage
from dtrstat.methods.regression import BackwardRegression, StageRegression
from dtrstat.rules.base import RuleLearner
from dtrstat.rules.neural.learner import Neural
from dtrstat.utils.errors import DTRError
from dtrstat.utils.typing import FloatArray


@dataclass(frozen=True)
class QLearning(BackwardRegression):
    """Q-learning; `method="qlearning"`.

    Linear rules are fitted by the lasso, or by least squares with `penalty=None`, and their
    coefficients are effects in the outcome's units. `rule="neural"` fits a network.

    Args:
        regressor: A scikit-learn regressor to fit in place of the linear model; the rule recommends
            the arm that it predicts to be best, and cannot be saved. By default, any regressor
            given as `outcome_model`.

    Examples:
        >>> from sklearn.ensemble import RandomForestRegressor
        >>> QLearning(regressor=RandomForestRegressor()).label
        'Q-learning (RandomForestRegressor)'
    """

    regressor: Any = None
    name = "qlearning"
    supports_multiple_arms = True

    def __post_init__(self) -> None:
        regressor = self.regressor
        if regressor is not None and (
            isinstance(regressor, type)
            or not all(hasattr(regressor, member) for member in ("fit", "predict", "get_params"))
            or hasattr(regressor, "predict_proba")
            or hasattr(regressor, "decision_function")
        ):
            raise DTRError(
                "`regressor` must be a scikit-learn regressor, such as `RandomForestRegressor()`, "
                f"even for a binary outcome; got {regressor!r}."
            )

    @property
    def label(self) -> str:
        if self.regressor is None:
            return "Q-learning"
        return f"Q-learning ({type(self.regressor).__name__})"

    def supports_rule(self, learner: RuleLearner) -> bool:
        return learner.is_linear or (self.regressor is None and isinstance(learner, Neural))

    def supports_l1(self, learner: RuleLearner) -> bool:
        return self.regressor is None

    def fit_stage(
        self, data: TrainingData, step: DecisionData, target: FloatArray
    ) -> StageRegression:
        learner, options = data.rule_learners[step.stage - 1], data.build_learner_options(step)
        regressor = step.spec.outcome_model.estimator if self.regressor is None else self.regressor
        if learner.is_linear and regressor is None:
            return BlipModel(step, target, step.weights, options).fit(keep_residual=False)
        previous, pseudo_outcome = (
            data.get_previous_fit(step),
            data.get_step_warm_start(step).pseudo_outcome,
        )
        if previous and pseudo_outcome is not None:
            return StageRegression(previous, pseudo_outcome)
        if isinstance(learner, Neural):
            return fit_network_stage(learner, step, target, options)
        if options.penalty and options.penalty.strength is not None:
            raise DTRError(
                f"Stage {step.stage}: Q-learning fits the regressor given as `outcome_model`, "
                "which has no l1 penalty, so a strength would do nothing. Leave out `penalty`."
            )
        return fit_regressor_stage(regressor, step, target)
