"""Weighted classification by a smooth convex loss of one or more stages' margins, with a ridge."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from dtrstat.utils.linalg import invert_cholesky, solve_symmetric
from dtrstat.utils.typing import BoolArray, FloatArray, IntArray

MAX_ITERATIONS = 100
_RIDGES = np.geomspace(1, 1e-6, 8)
_MIN_RIDGE = 1e-7

type LossTerms = tuple[FloatArray, FloatArray, float | None]
MarginLoss = Callable[[FloatArray, BoolArray], LossTerms]
"""Maps margins and their mask, both (stages, terms), to each term's loss, its multipliers m (minus
the gradient) and an inverse temperature c. Its Hessian: c (diag(m) - mm'); mm' / loss if c = 0;
the identity if c is None."""


@dataclass(frozen=True)
class Softmin:
    """The loss t log(1 + sum of exp((margin - z) / t)), at temperature t.

    With the defaults it is the logistic loss. With `margin` 1 it tends to the hinge as t falls.
    """

    margin: float = 0.0
    temperature: float = 1.0

    def __call__(self, z: FloatArray, mask: BoolArray) -> LossTerms:
        exponents = np.where(mask, (self.margin - z) / self.temperature, -np.inf)
        maximum = exponents.max(axis=0, initial=0)
        # The floor keeps slow subnormal numbers out of the matrix products.
        odds = np.exp(np.maximum(exponents - maximum, -80)) * mask
        total = odds.sum(axis=0) + np.exp(-np.minimum(maximum, 80))
        return self.temperature * (maximum + np.log(total)), odds / total, 1 / self.temperature


def compute_exponential_loss(z: FloatArray, mask: BoolArray) -> LossTerms:
    """The loss exp(-sum of z)."""
    value = np.exp(np.clip(-z.sum(axis=0), -200, 200))
    return value, value * mask, 0.0


def compute_quadratic_loss(z: FloatArray, mask: BoolArray) -> LossTerms:
    """The loss sum of (1 - z)^2 / 2, over the margins in `mask`."""
    residual = (1 - z) * mask
    return (residual * residual).sum(axis=0) / 2, residual, None


@dataclass(frozen=True)
class MarginProblem:
    """Loss terms that each require given signs of one patient's scores at some stages.

    The parameters `theta` are the stages' coefficients, concatenated.

    Attributes:
        features: For each stage, shape (patients, features).
        penalty_weights: For each stage, the relative ridge on each feature.
        patient: Each term's row of `features`.
        signs: Shape (stages, terms): -1 or 1, or 0 where the term does not involve the stage.
        weights: Each term's weight. They are not negative, and sum to 1.
    """

    features: Sequence[FloatArray]
    penalty_weights: Sequence[FloatArray]
    patient: IntArray
    signs: FloatArray
    weights: FloatArray

    @cached_property
    def stage_slices(self) -> list[slice]:
        """The slice of `theta` for each stage."""
        return [slice(*ends) for ends in pairwise(np.cumsum([0, *map(len, self.penalty_weights)]))]

    @cached_property
    def margin_mask(self) -> BoolArray:
        """Which margins enter each term."""
        return self.signs != 0

    def build_penalty(self, ridge: float) -> FloatArray:
        """Return the weight of half of each squared parameter under `ridge`."""
        return ridge * np.concatenate(self.penalty_weights) + _MIN_RIDGE

    def compute_scores(self, theta: FloatArray) -> FloatArray:
        """Return the scores at `theta`, shape (stages, patients)."""
        return np.array([x @ theta[self.stage_slices[s]] for s, x in enumerate(self.features)])

    def compute_margins(self, scores: FloatArray) -> FloatArray:
        """Return the signed `scores` of each term, shape (stages, terms)."""
        return scores.take(self.patient, axis=1) * self.signs

    def evaluate_loss(self, loss: MarginLoss, scores: FloatArray) -> LossTerms:
        """Return the output of `loss` at `scores`, shape (stages, patients)."""
        return loss(self.compute_margins(scores), self.margin_mask)

    def sum_by_patient(self, values: FloatArray) -> FloatArray:
        """Return the weighted sum of `values` over each patient's terms."""
        totals = np.bincount(self.patient, self.weights * values, len(self.features[0]))
        return np.asarray(totals, float)

    def compute_negative_gradient(self, multipliers: FloatArray) -> FloatArray:
        """Return minus the loss's gradient in `theta`, from the `multipliers` of a `MarginLoss`."""
        stages = zip(self.features, multipliers * self.signs, strict=True)
        return np.concatenate([self.sum_by_patient(signed) @ x for x, signed in stages])

    def compute_score_hessians(
        self, losses: FloatArray, multipliers: FloatArray, inverse_temperature: float | None
    ) -> FloatArray:
        """Return the Hessians in the scores, (stages, stages, patients), from a loss's output."""
        signed, stage_count = multipliers * self.signs, len(multipliers)
        if inverse_temperature is None:
            diagonals = np.array([self.sum_by_patient(row) for row in np.abs(self.signs)])
            return np.eye(stage_count)[:, :, None] * diagonals
        scaled = -inverse_temperature * signed if inverse_temperature else signed / losses
        hessians = np.empty((stage_count, stage_count, len(self.features[0])))
        for s in range(stage_count):
            diagonal = scaled[s] * signed[s] + inverse_temperature * multipliers[s]
            hessians[s, s] = self.sum_by_patient(np.maximum(diagonal, 0))
            for t in range(s):
                hessians[s, t] = hessians[t, s] = self.sum_by_patient(scaled[s] * signed[t])
        return hessians

    def compute_hessian(self, hessians: FloatArray, penalty: FloatArray) -> FloatArray:
        """Return the penalised Hessian in `theta`, skipping negligible `score_hessians`."""
        traces, total = hessians.trace(), np.diag(penalty)
        rows: IntArray | slice = np.flatnonzero(traces > 1e-3 * traces.mean())
        rows = slice(None) if 2 * len(traces[rows]) > len(traces) else rows
        features = [x[rows] for x in self.features]
        for s, first in enumerate(self.stage_slices):
            scaled = features[s].T * np.sqrt(hessians[s, s, rows])
            total[first, first] += scaled @ scaled.T
            for t, second in enumerate(self.stage_slices[:s]):
                total[first, second] = (features[s].T * hessians[s, t, rows]) @ features[t]
                total[second, first] = total[first, second].T
        return total


@dataclass(frozen=True)
class MarginSolution:
    """Parameters, the ridge that they were found under, and whether the search converged."""

    theta: FloatArray
    ridge: float
    converged: bool


def minimize_margin_loss(
    problem: MarginProblem,
    loss: MarginLoss,
    ridge: float,
    start: FloatArray | None = None,
    tolerance: float = 1e-12,
) -> MarginSolution:
    """Minimise `loss` under `ridge` from `start`, until the Newton decrement is below `tolerance`.

    The backtracking search reuses the margins of the step. At 2,500 patients and 10 to 100
    features, `scipy.optimize.minimize` takes 1.3 to 1.8 times the CPU time with "trust-exact" and
    1.0 to 1.4 times with "Newton-CG".
    """
    penalty = problem.build_penalty(ridge)
    theta = np.zeros(len(penalty)) if start is None else start
    z = problem.compute_margins(problem.compute_scores(theta))
    state = loss(z, problem.margin_mask)
    current = problem.weights @ state[0] + penalty @ theta**2 / 2
    for _ in range(MAX_ITERATIONS):
        descent = problem.compute_negative_gradient(state[1]) - penalty * theta
        hessian = problem.compute_hessian(problem.compute_score_hessians(*state), penalty)
        step = solve_symmetric(hessian, descent)
        if (decrement := step @ descent) <= tolerance:
            return MarginSolution(theta + step * (decrement <= 1e-12), ridge, True)
        change = problem.compute_margins(problem.compute_scores(step))
        for step_size in min(1, 10 / (np.abs(change).max() or 1)) * 0.5 ** np.arange(40):
            state = loss(z + step_size * change, problem.margin_mask)
            proposal = theta + step_size * step
            value = problem.weights @ state[0] + penalty @ proposal**2 / 2
            if value <= current - 0.1 * step_size * decrement:
                break
        else:
            break
        theta, z, current = proposal, z + step_size * change, value
    return MarginSolution(theta, ridge, False)


def estimate_held_out_loss(
    problem: MarginProblem, loss: MarginLoss, solution: MarginSolution
) -> float:
    """Return the leave-one-patient-out `loss`, with each refit one Newton step from `solution`."""
    scores = problem.compute_scores(solution.theta)
    state = problem.evaluate_loss(loss, scores)
    hessians = problem.compute_score_hessians(*state)
    root = invert_cholesky(problem.compute_hessian(hessians, problem.build_penalty(solution.ridge)))
    inverse, leverage = root.T @ root, np.empty_like(hessians)
    for s, first in enumerate(problem.stage_slices):
        for t, second in enumerate(problem.stage_slices[: s + 1]):
            product = inverse[second, first] @ problem.features[s].T
            leverage[s, t] = leverage[t, s] = np.einsum("ij,ji->j", product, problem.features[t])
    descents = np.array([problem.sum_by_patient(signed) for signed in state[1] * problem.signs])
    complement = np.eye(len(scores)) * (1 + 1e-6) - np.einsum("sui,uti->ist", leverage, hessians)
    displacement = np.einsum("sti,ti->is", leverage, descents)[:, :, None]
    solve = (lambda a, b: b / a) if len(scores) == 1 else np.linalg.solve
    shift = solve(complement, displacement)[:, :, 0].T
    return float(problem.weights @ problem.evaluate_loss(loss, scores - shift)[0])


def tune_ridge(problem: MarginProblem, loss: MarginLoss) -> MarginSolution:
    """Return an approximate fit at the ridge with the least held-out `loss`, strongest first."""
    best = solution = minimize_margin_loss(problem, loss, float(_RIDGES[0]), tolerance=1e-6)
    if not np.concatenate(problem.penalty_weights).any():
        return best
    best_error = estimate_held_out_loss(problem, loss, best)
    for ridge in _RIDGES[1:]:
        solution = minimize_margin_loss(problem, loss, float(ridge), solution.theta, 1e-6)
        if (error := estimate_held_out_loss(problem, loss, solution)) < best_error - 1e-6:
            best, best_error = solution, error
        elif ridge < best.ridge / 10:
            break
    return best
