"""G-estimation of a structural nested mean model (Robins, 2004)."""

from dataclasses import dataclass

from dtrstat.induction.decision_data import DecisionData
from dtrstat.methods.blip_method import BlipMethod
from dtrstat.methods.blip_model import BlipModel
from dtrstat.rules.base import LearnerOptions
from dtrstat.utils.typing import FloatArray


@dataclass(frozen=True)
class GEstimation(BlipMethod):
    """Doubly robust G-estimation; `method="gest"`.

    Coefficients estimate the treatment's effect in the outcome's units: they leave residuals that
    are uncorrelated with the treatment less its propensity, times each term of the rule.

    Examples:
        >>> GEstimation().label
        'G-estimation'
    """

    name = "gest"

    @property
    def label(self) -> str:
        return "G-estimation"

    def build_model(
        self, step: DecisionData, target: FloatArray, options: LearnerOptions
    ) -> BlipModel:
        return BlipModel(step, target, step.weights, options, is_instrumented=True)
