"""Dynamic weighted ordinary least squares (Wallace and Moodie, 2015)."""

from dataclasses import dataclass

import numpy as np

from dtrstat.induction.decision_data import DecisionData
from dtrstat.methods.blip_method import BlipMethod
from dtrstat.methods.blip_model import BlipModel
from dtrstat.rules.base import LearnerOptions
from dtrstat.utils.arm_arrays import take_per_patient
from dtrstat.utils.errors import DTRError
from dtrstat.utils.typing import FloatArray

_WEIGHTINGS = ("overlap", "ipw", "none", "cipw", "qpom")


@dataclass(frozen=True)
class DWOLS(BlipMethod):
    """Dynamic weighted ordinary least squares; `method="dwols"`.

    Coefficients estimate the treatment's effect in the outcome's units. They are consistent if
    that effect is linear in the rule's terms, and the propensities or the main effects are right.

    Args:
        weight: "overlap" for |A - p|; "ipw" for one over the propensity of the arm received; or
            "none", which gives up double robustness. For doses, also "cipw" and "qpom".

    Examples:
        >>> DWOLS(weight="ipw").label
        'dWOLS (weight: ipw)'
    """

    weight: str = "overlap"
    name = "dwols"

    def __post_init__(self) -> None:
        if not isinstance(self.weight, str) or self.weight not in _WEIGHTINGS:
            raise DTRError(f"Unknown dWOLS weight {self.weight!r}. Use one of {list(_WEIGHTINGS)}.")

    @property
    def label(self) -> str:
        return "dWOLS" if self.weight == "overlap" else f"dWOLS (weight: {self.weight})"

    def build_model(
        self, step: DecisionData, target: FloatArray, options: LearnerOptions
    ) -> BlipModel:
        return BlipModel(step, target, step.weights * self.compute_treatment_weights(step), options)

    def compute_treatment_weights(self, step: DecisionData) -> FloatArray:
        """Return the balancing weight of each patient of `step`."""
        if self.weight in ("cipw", "qpom"):
            raise DTRError(
                f"Stage {step.stage} has arms, and the dWOLS weight {self.weight!r} is for doses. "
                "Use 'overlap', 'ipw' or 'none'."
            )
        other_arm = take_per_patient(step.propensity, 1 - step.arm)
        if self.weight == "ipw":  # A patient with only one possible arm has no counterpart.
            return (other_arm > 0) / step.observed_arm_propensity
        return other_arm if self.weight == "overlap" else np.ones(len(other_arm))
