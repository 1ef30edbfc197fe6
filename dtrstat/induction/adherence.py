"""Who followed a regime, with their inverse-probability weights."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dtrstat.induction.decision_data import DecisionData
from dtrstat.induction.follow_up_data import FollowUpData
from dtrstat.induction.step_data import CensoringData, StepData
from dtrstat.utils.arm_arrays import compute_effective_sample_size, take_per_patient
from dtrstat.utils.typing import FloatArray, IntArray

MIN_EFFECTIVE_SAMPLE_SIZE = 10
_MIN_REGION_ENTRIES, _MIN_REGION_ENTRY_RATE = 5, 0.005
"""Fewer patients than this may enter a region through the sampling error of its bounds."""
_ZERO_PROBABILITY = 1e-12


@dataclass(frozen=True)
class AdherenceWeights:
    """How far the patients' own treatments agreed with a regime.

    Attributes:
        ip_weights: After each step, each patient's inverse probability of having followed the
            regime so far; 0 once they have deviated from it or been censored.
        positivity_violation_rate: The share of patients whom the regime leads to an unsupported
            arm; more, if very few followed it at all.
        effective_sample_size: Of those who followed it throughout.
        unrepresented_rate: The share of patients whom no follower's weight represents. A clipped
            propensity counts by the fraction of the weight that clipping removes.
        unsupported_stages: Where the regime enters a region in which its arm has no support, or
            where too few of the patients who faced the decision followed it.
    """

    ip_weights: list[FloatArray]
    positivity_violation_rate: float
    effective_sample_size: float
    unrepresented_rate: float
    unsupported_stages: tuple[int, ...]


def compute_adherence(
    steps: Sequence[StepData], weights: FloatArray, regime: Sequence[IntArray | None]
) -> AdherenceWeights:
    """Compute the adherence at `steps` of a cohort with sampling `weights`.

    Args:
        regime: For each stage, an arm for each patient of the cohort, or None for observed care.
    """
    ip_weight: FloatArray = np.ones(len(weights))
    history, unsupported_stages = [], []
    complements = np.ones(2)  # Of the violation rate and of the unrepresented rate.
    for step in steps:
        arms: IntArray | None = None
        if isinstance(step, CensoringData):
            arms = step.uncensored_arms
        elif (cohort_arms := regime[step.stage - 1]) is not None:
            arms = cohort_arms[step.rows].astype(np.intp)
        if arms is not None:
            arrived, ip_weight = weights * ip_weight, ip_weight.copy()
            ip_weight[step.rows] *= (step.arm == arms) / step.observed_arm_propensity
            followers = (weights * ip_weight)[step.rows]
            masses, is_unsupported = _measure_violations(step, arms, arrived[step.rows], followers)
            complements *= 1 - masses / max(float(arrived.sum()), 1e-300)
            unsupported_stages += [step.stage] * is_unsupported
        history.append(ip_weight)
    size = compute_effective_sample_size(weights * ip_weight)
    violation_rate, unrepresented_rate = np.maximum(
        1 - complements, compute_scarcity(size)
    ).tolist()
    return AdherenceWeights(
        history, violation_rate, size, unrepresented_rate, tuple(unsupported_stages)
    )


def compute_scarcity(effective_size: float) -> float:
    """Return the share of patients whom `effective_size` followers may fail to represent."""
    return 1 / (1 + effective_size) if effective_size < MIN_EFFECTIVE_SAMPLE_SIZE else 0.0


def _measure_violations(
    step: StepData, arms: IntArray, arrived: FloatArray, followers: FloatArray
) -> tuple[FloatArray, bool]:
    """Return the unsupported and the unrepresented weight at `step`, and whether to flag it.

    Args:
        arms: The regime's, for the patients of `step`.
        arrived, followers: Those patients' weights under the regime, before and after `step`.
    """
    if isinstance(step, FollowUpData):
        return np.full(2, arrived @ step.unobservable_rates), False
    propensity = take_per_patient(step.propensity, arms)
    if step.has_known_propensity:
        removed = (propensity < _ZERO_PROBABILITY).astype(float)
    else:
        removed = 1 - propensity / take_per_patient(step.clipped_propensity, arms)
    total, scarcity, is_unsupported = float(arrived.sum()), 0.0, False
    if isinstance(step, DecisionData) and total > 0:
        is_inside = take_per_patient(step.never_received_mask, arms) & (arrived > 0)
        removed[is_inside] = 1
        scarcity = compute_scarcity(compute_effective_sample_size(followers))
        is_unsupported = scarcity > 0 or bool(
            np.count_nonzero(is_inside) >= _MIN_REGION_ENTRIES
            and arrived @ is_inside >= _MIN_REGION_ENTRY_RATE * total
        )
    masses = np.array([arrived @ (removed > 0), arrived @ removed])
    return np.maximum(masses, scarcity * total), is_unsupported
