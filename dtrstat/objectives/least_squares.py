"""The least-squares problem that the smoothed objective becomes as its bandwidth grows."""

from dtrstat.objectives.contrasts import ArmContrasts
from dtrstat.scores.arm_scores import ArmScores
from dtrstat.solvers.quadratic import QuadraticLoss
from dtrstat.utils.arm_arrays import prepend_reference_arm
from dtrstat.utils.typing import FloatArray


def compute_weighted_residuals(arm_scores: ArmScores, scores: FloatArray) -> FloatArray:
    """Return minus half the gradient of each patient's least-squares loss in `scores`."""
    residuals = arm_scores.aipw_scores - prepend_reference_arm(scores)
    residuals -= (arm_scores.feasible_propensity * residuals).sum(axis=0)
    return arm_scores.weights * arm_scores.feasible_propensity[1:] * residuals[1:]


def build_least_squares(arm_scores: ArmScores, features: FloatArray) -> QuadraticLoss:
    """Return the overlap-weighted regression of the AIPW score contrasts on `features`."""
    return ArmContrasts.from_arm_scores(arm_scores).build_quadratic(features)
