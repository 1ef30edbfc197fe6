"""Sigmoid surrogates, interpreted as a smoothed rule's probability of each arm."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq
lazy from scipy.interpolate import CubicHermiteSpline

from dtrstat.utils.arm_arrays import prepend_reference_arm
from dtrstat.utils.errors import DTRError
from dtrstat.utils.typing import BoolArray, FloatArray

Curve = Callable[[FloatArray], tuple[FloatArray, FloatArray]]


@dataclass(frozen=True)
class Surrogate:
    """A function φ that meets Condition 2 of Laha et al. (2024).

    Attributes:
        curve: x to φ(x) / C, which rises from 0 to 1, and its derivative.
        scale_penalty: x to the integral from 0 to x of v times that derivative at v.
    """

    name: str
    curve: Curve
    scale_penalty: Callable[[FloatArray], FloatArray]

    def compute_arm_probabilities(
        self, scores: FloatArray, feasible_mask: BoolArray | None
    ) -> tuple[FloatArray, Callable[[FloatArray], FloatArray]]:
        """Return the arms' probabilities, and the map from rewards to their mean's gradient.

        Arm a's probability is proportional to the product of φ(f_a - f_b) over the other feasible
        b.

        Args:
            scores: Shape (arms - 1, patients), as is the gradient.
            feasible_mask: Shape (arms, patients), as are the rewards; None if every arm is
                feasible.
        """
        if len(scores) > 1:
            return self._compute_multiarm_probabilities(scores, feasible_mask)
        probability, slope = self.curve(scores)
        if feasible_mask is not None:
            pair_mask = feasible_mask[0] & feasible_mask[1]
            probability = np.where(pair_mask, probability, feasible_mask[1])
            slope = slope * pair_mask
        probabilities = np.concatenate([1 - probability, probability])
        return probabilities, lambda rewards: slope * (rewards[1] - rewards[0])

    def _compute_multiarm_probabilities(
        self, scores: FloatArray, feasible_mask: BoolArray | None
    ) -> tuple[FloatArray, Callable[[FloatArray], FloatArray]]:
        all_scores = prepend_reference_arm(scores)
        probabilities = np.ones_like(all_scores) * (1 if feasible_mask is None else feasible_mask)
        pairs = []
        for a in range(len(all_scores)):
            for b in range(a):
                pairwise, slope = self.curve(all_scores[a] - all_scores[b])
                pairwise = np.clip(pairwise, 1e-12, 1 - 1e-12)
                pair_mask = True if feasible_mask is None else feasible_mask[a] & feasible_mask[b]
                probabilities[a] *= np.where(pair_mask, pairwise, 1)
                probabilities[b] *= np.where(pair_mask, 1 - pairwise, 1)
                slope = pair_mask * slope
                pairs.append((a, b, slope / pairwise, slope / (1 - pairwise)))
        probabilities /= probabilities.sum(axis=0)

        def compute_gradient(rewards: FloatArray) -> FloatArray:
            advantages = probabilities * (rewards - (probabilities * rewards).sum(axis=0))
            total = np.zeros_like(all_scores)
            for a, b, first_slope, second_slope in pairs:
                pair_gradient = advantages[a] * first_slope - advantages[b] * second_slope
                total[a] += pair_gradient
                total[b] -= pair_gradient
            return total[1:]

        return probabilities, compute_gradient


def _evaluate_arctan(x: FloatArray) -> tuple[FloatArray, FloatArray]:
    u = np.pi / 2 * x
    return 0.5 + np.arctan(u) / np.pi, 0.5 / (1 + u * u)


def _evaluate_softsign(x: FloatArray) -> tuple[FloatArray, FloatArray]:
    inverse = 1 / (1 + np.abs(x))
    return 0.5 + 0.5 * x * inverse, 0.5 * inverse * inverse


def _evaluate_algebraic(x: FloatArray) -> tuple[FloatArray, FloatArray]:
    inverse = 1 / np.sqrt(1 + x * x)
    return 0.5 + 0.5 * x * inverse, 0.5 * inverse * inverse * inverse


def _evaluate_tanh(x: FloatArray) -> tuple[FloatArray, FloatArray]:
    t = np.tanh(x)
    return 0.5 + 0.5 * t, 0.5 * (1 - t * t)


def _compute_arctan_penalty(x: FloatArray) -> FloatArray:
    return np.log1p(np.pi**2 / 4 * x * x) * (1 / np.pi**2)


def _compute_softsign_penalty(x: FloatArray) -> FloatArray:
    magnitude = np.abs(x)
    return 0.5 * (np.log1p(magnitude) - magnitude / (1 + magnitude))


def _compute_algebraic_penalty(x: FloatArray) -> FloatArray:
    return 0.5 - 0.5 / np.sqrt(1 + x * x)


def _compute_tanh_penalty(x: FloatArray) -> FloatArray:
    return 0.5 * (x * np.tanh(x) - np.logaddexp(x, -x) + np.log(2))


SURROGATES = {
    "arctan": Surrogate("arctan", _evaluate_arctan, _compute_arctan_penalty),
    "softsign": Surrogate("softsign", _evaluate_softsign, _compute_softsign_penalty),
    "algebraic": Surrogate("algebraic", _evaluate_algebraic, _compute_algebraic_penalty),
    "tanh": Surrogate("tanh", _evaluate_tanh, _compute_tanh_penalty),
}
_QUARTILE_RANGE = (0.5, 1.0)
"""Where the named surrogates reach three quarters of their limit."""


class _NumericalCurve:
    """A user's `phi` over its upper `limit`, differentiated and integrated numerically.

    Its argument is rescaled until its upper quartile lies in `_QUARTILE_RANGE`, so that a bandwidth
    means the same for every surrogate.
    """

    def __init__(self, phi: Callable[[FloatArray], FloatArray], limit: float) -> None:
        self.phi, self.limit = phi, limit
        with np.errstate(over="ignore"):
            quartile = brentq(lambda x: phi(np.array([x]))[0] / limit - 0.75, 0, 1e6)
        self.scale = quartile / float(np.clip(quartile, *_QUARTILE_RANGE))
        grid = np.sinh(np.linspace(0, 12, 1000))
        self._integral = CubicHermiteSpline(grid, *self(grid)).antiderivative()

    def __call__(self, x: FloatArray) -> tuple[FloatArray, FloatArray]:
        with np.errstate(over="ignore"):
            above, below = self.phi((x + 1e-5) * self.scale), self.phi((x - 1e-5) * self.scale)
            return self.phi(x * self.scale) / self.limit, (above - below) / (2e-5 * self.limit)

    def compute_scale_penalty(self, x: FloatArray) -> FloatArray:
        """Return `Surrogate.scale_penalty` at `x`, by integration by parts."""
        magnitude = np.minimum(np.abs(x), self._integral.x[-1])
        with np.errstate(over="ignore"):
            probability = self.phi(magnitude * self.scale) / self.limit
        return magnitude * probability - self._integral(magnitude)


def build_surrogate(phi: Callable[[FloatArray], FloatArray]) -> Surrogate:
    """Return the surrogate for a user's `phi`, after checking it against Condition 2."""
    positive_grid = np.geomspace(1e-3, 1e6, 200)
    grid = np.concatenate([-positive_grid[::-1], [0], positive_grid])
    try:
        with np.errstate(all="ignore"):
            values = np.asarray(phi(grid), dtype=float).reshape(grid.shape)
    except (TypeError, ValueError) as error:
        raise DTRError(
            f"The surrogate must map a NumPy array to one of the same shape, but it gave: {error}"
        ) from error
    limit = 2 * values[len(positive_grid)]
    tolerance = 1e-9 * abs(limit)
    # Far from zero a sigmoid is flat to machine precision, so strictness is asked only near it.
    is_near_zero = np.abs(grid[1:]) < 2
    checks = {
        "finite": lambda: np.isfinite(values).all(),
        "positive": lambda: limit > 0 and values.min() >= -tolerance,
        "strictly increasing": lambda: (
            np.diff(values) > np.where(is_near_zero, 0, -tolerance)
        ).all(),
        "such that phi(x) + phi(-x) is constant": lambda: np.allclose(values + values[::-1], limit),
        "such that phi(x) tends to 0 as x falls": lambda: values[0] < 0.01 * limit,
    }
    for requirement, is_satisfied in checks.items():
        if not is_satisfied():
            raise DTRError(
                f"The surrogate breaks Condition 2 of Laha et al. (2024): it must be {requirement}."
                " `lambda x: 1 + np.tanh(x)` is one that meets it."
            )
    curve = _NumericalCurve(phi, float(limit))
    return Surrogate("user's", curve, curve.compute_scale_penalty)
