"""One step of the doubly robust recursion, and the inverse-probability-weighted scores."""

import numpy as np

from dtrstat.utils.arm_arrays import take_per_patient
from dtrstat.utils.typing import FloatArray, IntArray


def compute_aipw_pseudo_outcome(
    outcome: FloatArray,
    q_values: FloatArray,
    observed_arm: IntArray,
    recommended_arm: IntArray,
    propensity: FloatArray,
) -> FloatArray:
    """Return Q(d) + 1[A = d] / propensity * (outcome - Q(d)): unbiased if either model is right.

    Args:
        outcome: The reward plus the next step's pseudo-outcome, shape (patients,).
        q_values: Out-of-sample predictions of `outcome`, shape (arms, patients).
        observed_arm, recommended_arm: A and d, shape (patients,).
        propensity: The clipped probability of `observed_arm`, shape (patients,).
    """
    predicted = take_per_patient(q_values, recommended_arm)
    return predicted + (observed_arm == recommended_arm) / propensity * (outcome - predicted)


def compute_regret_pseudo_outcome(
    outcome: FloatArray, q_values: FloatArray, observed_arm: IntArray, recommended_arm: IntArray
) -> FloatArray:
    """Return `outcome` + Q(`recommended_arm`) - Q(`observed_arm`), with Q from `q_values`.

    It has far less variance than the AIPW pseudo-outcome, but needs the contrasts to be right.
    """
    recommended = take_per_patient(q_values, recommended_arm)
    return outcome + recommended - take_per_patient(q_values, observed_arm)


def compute_ipw_scores(
    outcome: FloatArray, weights: FloatArray, ip_weights: FloatArray
) -> FloatArray:
    """Return scores whose mean under `weights` is the normalised `ip_weights` mean of `outcome`."""
    mean = np.average(outcome, weights=weights * ip_weights)
    return mean + ip_weights * (outcome - mean) / np.average(ip_weights, weights=weights)
