"""The penalised surrogate objective over all stages with linear rules."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np
from scipy.optimize import Bounds, minimize

from dtrstat.objectives.smoothed_stage import SmoothedStage
from dtrstat.objectives.surrogate_value import MAX_ITERATIONS
from dtrstat.utils.arm_arrays import encode_one_hot, take_per_patient
from dtrstat.utils.typing import BoolArray, FloatArray, IntArray

_ADHERENCE_SHARE = 0.5
"""The share of a patient's weight at later stages that depends on having followed a rule."""
_MAX_STALLED_GRADIENT = 0.1
"""In standard errors: a search that stops early within this of a maximum has converged."""


@dataclass(frozen=True)
class StageTerm:
    """One stage of the objective, with coefficients that are linear in bounded parameters.

    The parameters are in standard errors: the Hessian of the stage's objective in them has a
    diagonal of about -`unit`.

    Attributes:
        features: Shape (patients, columns).
        basis: Maps the parameters to the flattened coefficients, of shape (arms - 1, columns).
        start: The initial parameters.
        is_multiplier: Which parameters are non-negative multipliers of a term's coefficients.
        l1_weights, ridge: The penalty on parameter x is `unit` (`l1_weights` x + `ridge` x^2 / 2).
        arm: The observed arm's index, shape (patients,).
        feasible_mask: Shape (arms, patients); None if every arm is feasible.
    """

    smoothed: SmoothedStage
    features: FloatArray
    basis: FloatArray
    start: FloatArray
    is_multiplier: BoolArray
    l1_weights: FloatArray
    ridge: FloatArray
    unit: float
    arm: IntArray
    feasible_mask: BoolArray | None

    def compute_coefficients(self, parameters: FloatArray) -> FloatArray:
        """Return the coefficients, shape (arms - 1, columns), at `parameters`."""
        return (self.basis @ parameters).reshape(-1, self.features.shape[1])

    def compute_scores(self, parameters: FloatArray) -> FloatArray:
        """Return the scores, shape (arms - 1, patients), at `parameters`."""
        return self.compute_coefficients(parameters) @ self.features.T

    def compute_adherence(self, scores: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return each patient's weight in the later stages' terms, and its gradient in `scores`.

        `_ADHERENCE_SHARE` of it is the smoothed rule's probability of the observed arm, relative to
        a uniform choice. The rest is constant, since later rules also serve those who deviated.
        """
        bandwidth, mask, arm_count = self.smoothed.bandwidth, self.feasible_mask, len(scores) + 1
        probabilities, compute_gradient = self.smoothed.surrogate.compute_arm_probabilities(
            scores * (1 / bandwidth), mask
        )
        share = _ADHERENCE_SHARE * (arm_count if mask is None else mask.sum(axis=0))
        weights = 1 - _ADHERENCE_SHARE + share * take_per_patient(probabilities, self.arm)
        return weights, compute_gradient(encode_one_hot(self.arm, arm_count) * (share / bandwidth))


class JointObjective:
    """The sum over stages and patients of the `SmoothedStage` terms, less the penalties.

    A later term is measured from its value at `StageTerm.start`, under which the earlier stages'
    contrasts were computed, and is weighted by the patient's adherence to the earlier rules. This
    is the telescoping sum for the difference in value between two regimes.

    Args:
        terms: The stages, in time order.
        rows: For each stage, the indices of its patients among the cohort's `patient_count`.
    """

    def __init__(
        self, terms: Sequence[StageTerm], rows: Sequence[IntArray | slice], patient_count: int
    ) -> None:
        self.terms, self.rows, self.patient_count = terms, rows, patient_count
        ends = accumulate((len(term.start) for term in terms), initial=0)
        self.slices = [slice(*pair) for pair in pairwise(ends)]
        self.start = np.concatenate([term.start for term in terms])
        later = (term.smoothed.evaluate(term.compute_scores(term.start))[0] for term in terms[1:])
        self._baselines = [np.zeros(1), *later]

    def evaluate(self, parameters: FloatArray) -> tuple[float, FloatArray]:
        """Return the objective and its gradient at `parameters`."""
        cumulative, tape = np.ones(self.patient_count), []
        for term, rows, part in zip(self.terms, self.rows, self.slices, strict=True):
            scores = term.compute_scores(parameters[part])
            adherence = None if term is self.terms[-1] else term.compute_adherence(scores)
            tape.append((scores, cumulative[rows].copy(), adherence))
            if adherence is not None:
                cumulative[rows] *= adherence[0]

        totals, penalty, gradient = np.zeros(self.patient_count), 0.0, np.empty(len(parameters))
        for index in reversed(range(len(self.terms))):
            term, rows, part = self.terms[index], self.rows[index], self.slices[index]
            (scores, weights, adherence), theta = tape[index], parameters[part]
            values, slopes = term.smoothed.evaluate(scores)
            if adherence is not None:
                slopes += adherence[1] * totals[rows]
                totals[rows] *= adherence[0]
            totals[rows] += values - self._baselines[index]
            slopes *= weights
            gradient[part] = (slopes @ term.features).ravel() @ term.basis
            gradient[part] -= term.unit * (term.l1_weights + term.ridge * theta)
            penalty += term.unit * float((term.l1_weights + term.ridge * theta / 2) @ theta)
        return float(totals.sum()) - penalty, gradient

    def maximize(self, tolerance: float) -> tuple[list[FloatArray], bool]:
        """Return each stage's coefficients at the maximum, and whether L-BFGS-B converged.

        `tolerance` bounds the projected gradient, in standard errors of the parameters.
        """
        unit = min(term.unit for term in self.terms)
        # In these coordinates the Hessian of the loss has a diagonal of about 1 at every stage.
        scale = np.concatenate([np.full(len(t.start), (unit / t.unit) ** 0.5) for t in self.terms])
        is_bounded = np.concatenate([term.is_multiplier for term in self.terms])

        def compute_loss(point: FloatArray) -> tuple[float, FloatArray]:
            value, gradient = self.evaluate(point * scale)
            return -value / unit, gradient * (-scale / unit)

        result = minimize(
            compute_loss,
            self.start / scale,
            jac=True,
            method="L-BFGS-B",
            bounds=Bounds(np.where(is_bounded, 0, -np.inf), np.inf) if is_bounded.any() else None,
            options={"gtol": tolerance, "ftol": 1e-13, "maxiter": MAX_ITERATIONS},
        )
        projected = np.where(is_bounded, np.minimum(result.jac, result.x), result.jac)
        converged = bool(result.success or np.abs(projected).max() < _MAX_STALLED_GRADIENT)
        parameters, parts = result.x * scale, zip(self.terms, self.slices, strict=True)
        return [term.compute_coefficients(parameters[part]) for term, part in parts], converged
