"""The smoothed value of a regime over all its stages, with its gradient, and its maximisation."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Protocol

import numpy as np
from scipy.optimize import Bounds, minimize

from dtrstat.objectives.surrogates import Surrogate
from dtrstat.scores.arm_scores import ArmScores
from dtrstat.utils.arm_arrays import build_arm_metric, take_per_patient
from dtrstat.utils.typing import BoolArray, FloatArray, IntArray

MAX_ITERATIONS = 300
INITIAL_SCORE_SCALE = 3.0
"""The root mean square of scores at which a search starts."""


class ScoreFunction(Protocol):
    """Scores on the training patients as a smooth function of parameters."""

    @property
    def start(self) -> FloatArray:
        """The initial parameters, flat."""

    @property
    def ridge(self) -> FloatArray | float:
        """The weight of each squared parameter, in units of `ArmScores.mean_score_range`."""

    def __call__(self, theta: FloatArray) -> tuple[FloatArray, Callable[[FloatArray], FloatArray]]:
        """Return the scores, and the map from a gradient in them to the gradient in `theta`."""


@dataclass(frozen=True)
class LinearScoreFunction:
    """Scores that are linear in features; the parameters are one row an arm, flattened."""

    features: FloatArray
    start: FloatArray
    ridge: FloatArray | float = 0.0

    def __call__(self, theta: FloatArray) -> tuple[FloatArray, Callable[[FloatArray], FloatArray]]:
        coef = theta.reshape(-1, self.features.shape[1])
        return coef @ self.features.T, lambda gradient: (gradient @ self.features).ravel()


@dataclass(frozen=True)
class StageObjective:
    """One step of the objective.

    Attributes:
        rows: The patients at the step.
        arm_scores: Each arm's reward, shape (arms, rows), excluding the later steps' value, which
            is added to the observed `arm`.
        inverse_propensity: One over the propensity of the observed arm.
        policy: A score function to optimise, or each arm's fixed probability.
        scale_penalty: The weight of the mean squared score.
        score_unit: The scale of the rewards, in which both penalties are measured.
    """

    rows: IntArray | slice
    arm_scores: FloatArray
    arm: IntArray
    inverse_propensity: FloatArray
    feasible_mask: BoolArray | None
    policy: ScoreFunction | FloatArray
    scale_penalty: float = 0.0
    score_unit: float = 1.0


@dataclass(frozen=True)
class Solution:
    """The parameters of each score function, in order, and the optimiser's status."""

    parameters: list[FloatArray]
    value: float
    converged: bool


class SurrogateObjective:
    """The penalised, weighted mean of V_1, where V_t is the smoothed rule's expected reward.

    `outcome` enters after the last of `steps`. With no other reward, this is the objective (16) of
    Laha et al. over 2^K.
    """

    def __init__(
        self,
        steps: Sequence[StageObjective],
        weights: FloatArray,
        surrogate: Surrogate,
        outcome: FloatArray | None = None,
    ) -> None:
        self.steps, self.surrogate, self.outcome = steps, surrogate, outcome
        self.weights = weights / weights.sum()
        starts = [step.policy.start for step in steps if not isinstance(step.policy, np.ndarray)]
        self.start = np.concatenate(starts)
        ends = np.cumsum([0, *map(len, starts)])
        self.parameter_slices = [slice(*pair) for pair in pairwise(ends)]
        self.score_unit = max(step.score_unit for step in steps)
        self.metrics = [build_arm_metric(len(step.arm_scores)) for step in steps]

    def __call__(self, theta: FloatArray) -> tuple[float, FloatArray]:
        """Return the value and its gradient at `theta`, by one forward and one backward pass."""
        ip_weights, slices, tape = self.weights.copy(), iter(self.parameter_slices), []
        smooth_scores = self.surrogate.compute_arm_probabilities
        for step in self.steps:
            if isinstance(step.policy, np.ndarray):
                probabilities, trainable = step.policy, None
            else:
                part = next(slices)
                scores, backpropagate = step.policy(theta[part])
                probabilities, compute_gradient = smooth_scores(scores, step.feasible_mask)
                trainable = (part, scores, backpropagate, compute_gradient, step.policy.ridge)
            tape.append((probabilities, trainable, ip_weights[step.rows].copy()))
            if step is not self.steps[-1]:
                ip_weights[step.rows] *= (
                    take_per_patient(probabilities, step.arm) * step.inverse_propensity
                )

        values = np.zeros(len(ip_weights)) if self.outcome is None else self.outcome.copy()
        value, gradient = 0.0, np.empty(len(theta))
        for step, metric in zip(self.steps[::-1], self.metrics[::-1], strict=True):
            probabilities, trainable, step_weights = tape.pop()
            rewards, weights = step.arm_scores, self.weights[step.rows]
            if self.outcome is not None or step is not self.steps[-1]:
                is_observed = step.arm == np.arange(len(rewards))[:, None]
                rewards = rewards + is_observed * (values[step.rows] * step.inverse_propensity)
            values[step.rows] = (probabilities * rewards).sum(axis=0)
            if trainable is None:
                continue
            part, scores, backpropagate, compute_gradient, ridge = trainable
            score_gradient = step_weights * compute_gradient(rewards)
            unit = step.score_unit
            scale_gradient = np.dot(step.scale_penalty * unit * metric, scores) * weights
            ridge_gradient = unit * ridge * theta[part]
            value -= float(np.vdot(scale_gradient, scores) + ridge_gradient @ theta[part])
            gradient[part] = backpropagate(score_gradient - 2 * scale_gradient) - 2 * ridge_gradient
        return value + float(self.weights @ values), gradient

    def maximize(
        self,
        tolerance: float = 1e-4,
        iterations: int = MAX_ITERATIONS,
        l1_weights: FloatArray | None = None,
    ) -> Solution:
        """Run L-BFGS-B for at most `iterations`, until the gradient is below `tolerance`.

        The sum of `l1_weights` times the parameters' absolute values is subtracted; an infinite
        weight holds its parameter at 0. A penalised parameter is split into its positive and
        negative parts, on which the penalty is linear.
        """
        size = len(self.start)
        weights = np.zeros(size) if l1_weights is None else l1_weights
        split, start, bounds = np.flatnonzero(weights), self.start, None
        weights = np.append(weights, weights[split])
        if len(split):
            bounds = Bounds(
                np.where(weights > 0, 0, -np.inf), np.where(np.isinf(weights), 0, np.inf)
            )
            start = np.append(start, -start[split]).clip(bounds.lb, bounds.ub)
            weights[np.isinf(weights)] = 0

        def merge_parts(point: FloatArray) -> FloatArray:
            theta = point[:size].copy()
            theta[split] -= point[size:]
            return theta

        def compute_loss(point: FloatArray) -> tuple[float, FloatArray]:
            value, gradient = self(merge_parts(point))
            gradient = weights - np.append(gradient, -gradient[split])
            return (float(weights @ point) - value) / self.score_unit, gradient / self.score_unit

        options = {"gtol": tolerance, "ftol": 1e-12, "maxiter": iterations}
        result = minimize(
            compute_loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options
        )
        if not (np.isfinite(result.fun) and np.isfinite(result.x).all()):
            return Solution([self.start[part] for part in self.parameter_slices], -np.inf, False)
        step = result.jac
        if bounds is not None:
            step = result.x - (result.x - step).clip(bounds.lb, bounds.ub)
        converged = bool(result.success or np.abs(step).max() < 10 * tolerance)
        parameters = [merge_parts(result.x)[part] for part in self.parameter_slices]
        return Solution(parameters, -result.fun * self.score_unit, converged)


def build_stage_objective(
    arm_scores: ArmScores, score_function: ScoreFunction, surrogate: Surrogate
) -> SurrogateObjective:
    """Return the objective of the single decision `arm_scores` in `score_function`."""
    data = arm_scores.aipw_scores, arm_scores.arm, np.empty(0), arm_scores.feasible_mask
    step = StageObjective(slice(None), *data, score_function, 0.0, arm_scores.mean_score_range)
    return SurrogateObjective([step], arm_scores.weights, surrogate)
