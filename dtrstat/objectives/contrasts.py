"""One stage's doubly robust scores as weighted contrasts between pairs of arms."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import combinations

import numpy as np
from scipy.sparse import csr_array

from dtrstat.scores.arm_scores import ArmScores
from dtrstat.solvers.quadratic import QuadraticLoss
from dtrstat.utils.linalg import compute_gram, make_row_chunks
from dtrstat.utils.typing import FloatArray, IntArray


@cache
def _build_incidence_matrix(arm_count: int) -> FloatArray:
    first, second = np.array(list(combinations(range(arm_count), 2))).T
    identity = np.eye(arm_count)
    return identity[second] - identity[first]


@dataclass(frozen=True)
class ArmContrasts:
    """The response and the weights of a regression of treatment effects.

    Attributes:
        incidence: Maps a value for each arm to the pairwise differences, shape (pairs, arms).
        values: The differences of the AIPW scores, shape (pairs, patients), in outcome units.
        weights: The sample weight times the two arms' propensities, shape (pairs, patients). The
            product of propensities is the precision of `values`, and 0 if an arm is infeasible.
        design_effect: The mean square sample weight over the mean sample weight.
        cluster_ids: Non-negative, shape (patients,); None if patients are independent.
    """

    incidence: FloatArray
    values: FloatArray
    weights: FloatArray
    design_effect: float
    cluster_ids: IntArray | None

    @classmethod
    def from_arrays(
        cls,
        aipw_scores: FloatArray,
        propensity: FloatArray,
        sample_weights: FloatArray,
        cluster_ids: IntArray | None = None,
    ) -> ArmContrasts:
        """Build the contrasts of `aipw_scores` under `propensity`, both of shape (arms, patients).

        `propensity` is 0 for an infeasible arm. `sample_weights` has shape (patients,).
        """
        incidence = _build_incidence_matrix(len(aipw_scores))
        first, second = incidence.argmin(axis=1), incidence.argmax(axis=1)
        weights = sample_weights * propensity[first] * propensity[second]
        design_effect = float(sample_weights @ sample_weights / sample_weights.sum())
        return cls(incidence, incidence @ aipw_scores, weights, design_effect, cluster_ids)

    @classmethod
    def from_arm_scores(cls, scores: ArmScores) -> ArmContrasts:
        """Build the contrasts of the decision problem `scores`."""
        return cls.from_arrays(
            scores.compute_uncentered_scores(),
            scores.feasible_propensity,
            scores.weights,
            scores.cluster_ids,
        )

    def compute_differences(self, scores: FloatArray) -> FloatArray:
        """Return the differences, shape (pairs, patients), of `scores`, (arms - 1, patients)."""
        return scores if len(scores) == 1 else self.incidence[:, 1:] @ scores

    def sum_by_score(self, pair_values: FloatArray) -> FloatArray:
        """Apply the transpose of `compute_differences` to `pair_values`, (pairs, patients)."""
        return pair_values if len(pair_values) == 1 else self.incidence[:, 1:].T @ pair_values

    def compute_rms(self, scores: FloatArray) -> float:
        """Return the weighted root mean square of the pairwise differences of `scores`."""
        squares = np.vdot(self.weights, self.compute_differences(scores) ** 2)
        return float(np.sqrt(squares / (self.weights.sum() or 1)))

    def compute_hessian(self, features: FloatArray, pair_weights: FloatArray) -> FloatArray:
        """Return the Gram matrix of the differences of linear scores, in flattened coefficients.

        `features` has shape (patients, columns), and `pair_weights` (pairs, patients).
        """
        if len(pair_weights) == 1:
            return compute_gram(features, pair_weights[0])
        grams = compute_grams(features, pair_weights)
        signs = self.incidence[:, 1:]
        blocks = np.tensordot(signs[:, :, None] * signs[:, None, :], grams, (0, 0))
        return blocks.transpose(0, 2, 1, 3).reshape(len(blocks) * features.shape[1], -1)

    def build_quadratic(
        self,
        features: FloatArray,
        coef: FloatArray | None = None,
        kernel: FloatArray | None = None,
    ) -> QuadraticLoss:
        """Return the loss of the regression of `values` on `features`, (patients, columns).

        Args:
            coef: The point, shape (arms - 1, columns), whose residuals give the gradient and the
                noise variance; None for zero.
            kernel: Multiplies `weights`, shape (pairs, patients).
        """
        weights, residuals = self.weights if kernel is None else self.weights * kernel, self.values
        if coef is not None:
            residuals = residuals - self.compute_differences(coef @ features.T)
        hessian = self.compute_hessian(features, weights)
        weighted = weights * residuals
        moment = gradient = (self.sum_by_score(weighted) @ features).ravel()
        total = residual_sum = float(np.vdot(weighted, residuals))
        if coef is not None:
            moment = hessian @ coef.ravel() + gradient
            total += float(coef.ravel() @ (moment + gradient))
        # The moment's variance is the squared responses over the information, summed over all arms.
        responses = np.dot(self.incidence.T, weighted)
        noise_variance = float(np.vdot(responses, responses)) / (2 * float(weights.sum()) or 1)
        sample_size = residual_sum / max(noise_variance, 1e-300)
        return QuadraticLoss(hessian, moment, total, sample_size, self.design_effect)


def compute_grams(features: FloatArray, weights: FloatArray) -> FloatArray:
    """Return the Gram matrix of `features`, (patients, columns), under each row of `weights`."""
    width = features.shape[1]
    if width > len(weights):
        return np.array([compute_gram(features, row) for row in weights])
    # With many rows of weights, it is quicker to multiply each pair of columns once.
    grams = np.zeros((len(weights), width, width))
    for rows in make_row_chunks(len(features)):
        columns = features[rows].T
        for j, column in enumerate(columns):
            grams[:, j, : j + 1] += weights[:, rows] @ (columns[: j + 1] * column).T
    return grams + np.tril(grams, -1).mT


def sum_by_cluster(weights: FloatArray, features: FloatArray, cluster_ids: IntArray) -> FloatArray:
    """Sum `weights` times `features`, (patients, columns), into shape (columns, clusters)."""
    return (csr_array((weights, (cluster_ids, np.arange(len(weights))))) @ features).T


def iterate_unit_scores(
    residuals: FloatArray, features: FloatArray, cluster_ids: IntArray | None
) -> Iterator[FloatArray]:
    """Yield each independent unit's sum of `residuals` times `features`.

    Args:
        residuals: Shape (responses, patients).
        features: Shape (patients, columns).
        cluster_ids: Each patient's unit; None if each patient is one.

    Yields:
        Chunks of shape (responses, columns, units).
    """
    if cluster_ids is not None:
        yield np.array([sum_by_cluster(row, features, cluster_ids) for row in residuals])
        return
    for rows in make_row_chunks(len(features)):
        yield residuals[:, None, rows] * features[rows].T
