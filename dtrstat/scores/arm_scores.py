"""One stage's decision problem, as each patient's doubly robust (AIPW) score for each arm."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dtrstat.policy.arm_selection import select_arms
from dtrstat.utils.arm_arrays import encode_one_hot, take_per_patient
from dtrstat.utils.typing import BoolArray, FloatArray, IntArray

_MIN_CLUSTERS = 4


@dataclass(frozen=True)
class ArmScores:
    """The components of the AIPW scores.

    Attributes:
        q_values: An outcome model's out-of-sample predictions, shape (arms, patients).
        residual: The outcome minus the prediction for the observed arm, shape (patients,).
        arm: The observed arm's index, shape (patients,).
        propensity: Each arm's probability of being received, shape (arms, patients).
        weights: The sample weights, shape (patients,).
        feasible_mask: Shape (arms, patients); None if every arm is feasible.
        cluster_ids: Each patient's cluster, from 0; None if patients are independent.
    """

    q_values: FloatArray
    residual: FloatArray
    arm: IntArray
    propensity: FloatArray
    weights: FloatArray
    feasible_mask: BoolArray | None = None
    cluster_ids: IntArray | None = None

    @property
    def patient_count(self) -> int:
        """The number of patients."""
        return len(self.arm)

    @property
    def arm_count(self) -> int:
        """The number of arms."""
        return len(self.q_values)

    @cached_property
    def feasible_propensity(self) -> FloatArray:
        """The propensities renormalised over the feasible arms, shape (arms, patients)."""
        propensity = self._mask_infeasible(self.propensity)
        return propensity / np.maximum(propensity.sum(axis=0), 1e-300)

    def compute_uncentered_scores(self) -> FloatArray:
        """Return unbiased estimates of each arm's outcome, shape (arms, patients)."""
        scores = encode_one_hot(self.arm, self.arm_count).astype(float)
        scores *= self.residual / take_per_patient(self.propensity, self.arm)
        scores += self.q_values
        return scores

    @cached_property
    def aipw_scores(self) -> FloatArray:
        """Unbiased estimates of each arm's outcome, up to a constant for each patient."""
        scores = self.compute_uncentered_scores()
        return scores - (self.feasible_propensity * scores).sum(axis=0)

    @cached_property
    def mean_score_range(self) -> float:
        """The weighted mean range of a patient's AIPW scores: the unit of the objectives."""
        scores = self._mask_infeasible(self.aipw_scores)
        score_ranges = scores.max(axis=0) - scores.min(axis=0)
        return float(score_ranges @ self.weights / self.weights.sum()) or 1.0

    def _mask_infeasible(self, values: FloatArray) -> FloatArray:
        return values if self.feasible_mask is None else values * self.feasible_mask

    def compute_total_value(self, scores: FloatArray) -> float:
        """Return the weighted sum of `compute_policy_values` for the rule's `scores`."""
        return float(self.compute_policy_values(scores) @ self.weights)

    def compute_policy_values(self, scores: FloatArray) -> FloatArray:
        """Return each patient's AIPW score for the arm that the rule's `scores` recommend."""
        return take_per_patient(self.aipw_scores, select_arms(scores, self.feasible_mask))

    def compare_values_z(self, scores: FloatArray, baseline: FloatArray) -> float:
        """Return the paired z-statistic of the value of `scores` minus that of `baseline`."""
        values, baseline_values = map(self.compute_policy_values, (scores, baseline))
        return self.compute_z(self.weights * (values - baseline_values))

    def compute_z(self, differences: FloatArray) -> float:
        """Return the self-normalised sum of each patient's `differences`, totalled by cluster.

        It cannot exceed the root of the number of clusters, so with fewer than `_MIN_CLUSTERS` the
        patients are taken as independent.
        """
        clusters = self.cluster_ids
        if clusters is not None and np.count_nonzero(np.bincount(clusters)) >= _MIN_CLUSTERS:
            differences = np.bincount(clusters, differences).astype(float)
        return float(differences.sum() / (np.linalg.norm(differences) or 1))

    def select_rows(self, rows: IntArray | slice) -> ArmScores:
        """Return the same decision problem for the patients in `rows`."""
        return ArmScores(
            np.ascontiguousarray(self.q_values[:, rows]),
            self.residual[rows],
            self.arm[rows],
            np.ascontiguousarray(self.propensity[:, rows]),
            self.weights[rows],
            None if self.feasible_mask is None else self.feasible_mask[:, rows],
            None if self.cluster_ids is None else self.cluster_ids[rows],
        )
