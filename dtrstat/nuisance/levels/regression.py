"""Regression with an effect for each level, at a cost that does not grow with the level count."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dtrstat.nuisance.levels.effects import LevelEffects, estimate_mean_effects
from dtrstat.nuisance.levels.grouping import LevelGrouping
from dtrstat.utils.linalg import compute_gram, invert_cholesky
from dtrstat.utils.typing import FloatArray, IntArray

_LEVEL_RIDGE = 0.1
"""Small, so slopes come from within levels; positive, so a level's own covariates have one too."""
_BACKFITTING_SWEEPS = 4


@dataclass(frozen=True, eq=False)
class LevelOffsets:
    """The summed effects of several factors.

    Attributes:
        tables: Each factor's effects, shape (arms, levels).
        held_out: For the training patients, as in `LevelEffects`; shape (arms, patients).
    """

    tables: tuple[FloatArray, ...]
    held_out: FloatArray

    def predict(self, codes: FloatArray) -> FloatArray:
        """Return the offsets of `codes`, shape (patients, factors), as (arms, patients)."""
        pairs = zip(self.tables, codes.T.astype(np.intp), strict=True)
        return sum((table.take(levels, axis=1) for table, levels in pairs), np.zeros((1, 1)))


@dataclass(frozen=True, eq=False)
class LevelRegression:
    """A linear model on `x`, shape (patients, columns), and on the levels of `groupings`.

    Attributes:
        weights: Not negative, shape (patients,).
        is_confounder: As in `estimate_mean_effects`.
    """

    groupings: Sequence[LevelGrouping]
    x: FloatArray
    weights: FloatArray
    is_confounder: bool = True

    @cached_property
    def _unit_weights(self) -> FloatArray:
        return self.weights / self.weights[self.weights > 0].mean()

    @cached_property
    def _sweep_count(self) -> int:
        return 1 if len(self.groupings) == 1 else _BACKFITTING_SWEEPS

    @cached_property
    def _normal_equations(self) -> tuple[FloatArray, FloatArray]:
        """`x` less its level means, and the inverse root of the slopes' Schur complement."""
        weights = self._unit_weights
        within = np.subtract(self.x, weights @ self.x / weights.sum(), order="F").T
        means = [np.zeros((len(within), grouping.level_count)) for grouping in self.groupings]
        for _ in range(self._sweep_count):
            for grouping, mean in zip(self.groupings, means, strict=True):
                gradient = grouping.sum_levels(within * weights) - _LEVEL_RIDGE * mean
                change = gradient / (grouping.sum_levels(weights[None]) + _LEVEL_RIDGE)
                mean += change
                within -= change.take(grouping.codes, axis=1)
        gram = compute_gram(within.T, weights) + _LEVEL_RIDGE * sum(m @ m.T for m in means)
        # The prior lets the columns together explain as much variance as the noise does.
        return within, invert_cholesky(gram + len(within) * np.eye(len(within)))

    def predict_covariate_part(self, targets: FloatArray) -> FloatArray:
        """Return the fit to `targets`, shape (rows, patients), without the levels' effects."""
        weights = self._unit_weights / self._unit_weights.sum()
        mean = (targets @ weights)[:, None]
        if not self.x.shape[1]:
            return mean + np.zeros_like(targets)
        within, root = self._normal_equations
        fitted = ((targets - mean) * self._unit_weights) @ within.T @ root.T @ root @ self.x.T
        return mean + fitted - (fitted @ weights)[:, None]

    def estimate_effects(
        self, residual: FloatArray, arm: IntArray | None = None, arm_count: int = 1
    ) -> list[LevelEffects]:
        """Return each factor's effects on `residual` under each arm, by backfitting.

        With no `arm`, the effects are intercepts.
        """
        arm = np.zeros(len(residual), np.intp) if arm is None else arm
        effects, fitted = dict[int, LevelEffects](), np.zeros((len(self.groupings), len(arm)))
        for _ in range(self._sweep_count):
            for index, grouping in enumerate(self.groupings):
                effects[index] = estimate_mean_effects(
                    grouping,
                    residual - fitted.sum(axis=0) + fitted[index],
                    self._unit_weights,
                    arm,
                    arm_count,
                    is_confounder=self.is_confounder,
                )
                fitted[index] = effects[index].table[arm, grouping.codes]
        return list(effects.values())

    def estimate_offsets(
        self, residual: FloatArray, arm: IntArray | None = None, arm_count: int = 1
    ) -> LevelOffsets:
        """Return the sum of `estimate_effects` for `residual`, `arm` and `arm_count`."""
        tables, held_out = zip(*self.estimate_effects(residual, arm, arm_count), strict=True)
        return LevelOffsets(tables, np.sum(held_out, axis=0))

    def fit_intercepts(self, target: FloatArray) -> LevelOffsets:
        """Return the levels' intercepts in the regression of `target`, shape (patients,)."""
        return self.estimate_offsets(target - self.predict_covariate_part(target[None])[0])
