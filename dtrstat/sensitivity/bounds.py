"""Bounds on a value or a gain as functions of gamma, and the gamma at which they reach zero."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
lazy from scipy.optimize import brentq

from dtrstat.evaluation.value_estimate import ValueEstimate
from dtrstat.sensitivity.bias_scores import BiasScorer
from dtrstat.sensitivity.regime_arrays import RegimeArrays
from dtrstat.utils.typing import FloatArray

MAX_GAMMA = 100
_SEARCH_GAMMAS = (1.5, 2, 3, 5, 10, 30, MAX_GAMMA)
LOWER, UPPER = -1, 1


@dataclass(eq=False)
class BoundEstimator:
    """The bounds around `estimate`, which is the usual estimate at gamma 1. Higher is better.

    Attributes:
        terms: For each regime in `estimate` but observed care: its sign, and its arrays by split.
        alpha: One minus the level of the intervals.
    """

    estimate: ValueEstimate
    terms: Sequence[tuple[int, Sequence[RegimeArrays]]]
    alpha: float
    _scorers: dict[int, list[list[BiasScorer]]] = field(default_factory=dict, init=False)
    _bounds: dict[tuple[int, float], FloatArray] = field(default_factory=dict, init=False)

    def compute_bound(self, side: int, gamma: float) -> FloatArray:
        """Return the bound on `side`, `LOWER` or `UPPER`, at `gamma`, then its confidence limit."""
        if (side, gamma) not in self._bounds:
            bound = self.estimate
            if gamma > 1:
                bound = replace(bound, scores=bound.scores + side * self._score_bias(side, gamma))
            limit = bound.conf_int(self.alpha)[side == UPPER]
            self._bounds[side, gamma] = np.clip([bound.estimate, limit], *bound.limits)
        return self._bounds[side, gamma]

    def _score_bias(self, side: int, gamma: float) -> FloatArray:
        if side not in self._scorers:
            self._scorers[side] = [
                [BiasScorer(s if sign == side else s.negate_outcome()) for s in splits]
                for sign, splits in self.terms
            ]
        scores = np.zeros(self.estimate.scores.shape)
        for scorers in self._scorers[side]:
            scores += [scorer.compute_scores(gamma) for scorer in scorers]
        return scores

    def compute_table(self, gammas: Sequence[float]) -> FloatArray:
        """Return lower bound, upper bound, lower limit and upper limit for ascending `gammas`.

        The true bounds are nested, so an estimate is widened to those at smaller gammas.
        """
        sides = []
        for side in (LOWER, UPPER):
            rows = np.array([self.compute_bound(side, gamma) for gamma in (1, *gammas)])
            sides.append(side * np.maximum.accumulate(side * rows, axis=0)[1:])
        return np.stack(sides, axis=2).reshape(len(gammas), 4)

    def find_tipping_gamma(
        self, statistic: Literal["bound", "limit"], gammas: Sequence[float]
    ) -> float:
        """Return the smallest gamma at which `statistic` reaches 0; inf if above `MAX_GAMMA`.

        The search brackets it between `gammas` where it can, to agree with `compute_table`.
        """
        side = LOWER if self.estimate.estimate > 0 else UPPER

        def compute_distance(gamma: float) -> float:
            return -side * float(self.compute_bound(side, gamma)[int(statistic == "limit")])

        if compute_distance(previous := 1.0) <= 0:
            return 1.0
        for gamma in sorted({*gammas, *_SEARCH_GAMMAS}):
            if compute_distance(gamma) <= 0:
                return float(brentq(compute_distance, previous, gamma, rtol=1e-4))
            previous = gamma
        return np.inf
