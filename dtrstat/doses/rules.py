"""Fitted dose rules, and the support that limits them. They are saved, and hold no patient."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Self

import numpy as np

from dtrstat.induction.decision_data import DecisionData
from dtrstat.nuisance.adaptive.conditions import ConditionBasis
from dtrstat.nuisance.basis_selection import OutcomeBasis
from dtrstat.nuisance.scaling import Scaling
from dtrstat.policy.rule import Rule
from dtrstat.utils.linalg import make_row_chunks
from dtrstat.utils.typing import FloatArray, IntArray


@dataclass(frozen=True, eq=False)
class MeanDoseModel:
    """The mean dose under observed care: `coef` times `basis`, of columns and `conditions`."""

    conditions: ConditionBasis
    basis: OutcomeBasis
    coef: FloatArray

    def predict(self, x: FloatArray) -> FloatArray:
        """Return the mean dose for the standardised `x`, shape (patients, columns)."""
        chunks = (self.conditions.append_to(x[rows]) for rows in make_row_chunks(len(x)))
        return np.concatenate([self.coef @ self.basis.evaluate_functions(c) for c in chunks])


@dataclass(frozen=True)
class DoseCap:
    """A bound on the dose of the patients on one side of a threshold in one column.

    Attributes:
        position: The column's index in `DoseSupport.columns`.
        threshold, is_above: The cap applies above `threshold` if `is_above`, else at or below it.
        dose, is_upper: The bound, and whether it is a maximum.
    """

    position: int
    threshold: float
    is_above: bool
    dose: float
    is_upper: bool


@dataclass(frozen=True, eq=False)
class DoseSupport:
    """The doses that patients with a given history received.

    Attributes:
        columns, scaling: The design columns that it reads, and their scaling.
        knots, offsets: At the mean doses `knots`, the bounds less the mean, shape (2, knots).
        limits: The bounds for every patient.
        empty_intervals: Those within `limits` that hold no observed dose, shape (intervals, 2).
    """

    columns: IntArray
    scaling: Scaling
    mean_model: MeanDoseModel
    knots: FloatArray
    offsets: FloatArray
    limits: tuple[float, float]
    caps: tuple[DoseCap, ...]
    empty_intervals: FloatArray

    def compute_bounds(self, x: FloatArray) -> FloatArray:
        """Return bounds, shape (2, patients), for `x`: `columns` in their own units, imputed."""
        mean = self.mean_model.predict(self.scaling(x))
        bounds = np.array([mean + np.interp(mean, self.knots, row) for row in self.offsets])
        bounds = bounds.clip(*self.limits)
        for cap in self.caps:
            rows = (x[:, cap.position] > cap.threshold) == cap.is_above
            bounds[:, rows] = (np.minimum if cap.is_upper else np.maximum)(
                bounds[:, rows], cap.dose
            )
        return bounds

    def restrict_doses(self, dose: FloatArray, bounds: FloatArray) -> FloatArray:
        """Return the value nearest each `dose` within its `bounds`, outside `empty_intervals`."""
        dose = dose.clip(*bounds)
        for low, high in self.empty_intervals:
            is_down = (bounds[0] <= low) & ((dose < (low + high) / 2) | (bounds[1] < high))
            dose = np.where((dose > low) & (dose < high), np.where(is_down, low, high), dose)
        return dose


@dataclass(frozen=True, eq=False)
class DoseRule(Rule):
    """A rule whose one row of scores is the recommended dose.

    Attributes:
        columns: `term_columns`, then the columns of `support`.
        coef: Rows of an intercept and one slope for each of `term_columns`.
        dose_range: The lowest and the highest dose that the user allows.
        support: The limits for each patient; None under `feasible=0`.
    """

    coef: FloatArray
    dose_range: tuple[float, float]
    support: DoseSupport | None

    def __post_init__(self) -> None:
        support_count = len(self.support.columns) if self.support else 0
        if self.coef.ndim != 2 or self.coef.shape[1] + support_count != len(self.columns) + 1:
            raise ValueError("a dose rule needs an intercept and one coefficient a column")

    @classmethod
    def from_standardized(
        cls, step: DecisionData, columns: IntArray, coef: FloatArray, support: DoseSupport | None
    ) -> Self:
        """Return the rule within `support` for rows `coef` of [1, `step.x[:, columns]`]."""
        assert step.spec.dose_range is not None
        slopes = coef[:, 1:] * step.scaling.inverse_scale[columns]
        intercept = coef[:, 0] - slopes @ step.scaling.center[columns]
        columns = np.append(columns, support.columns) if support else columns
        return cls(columns, np.column_stack([intercept, slopes]), step.spec.dose_range, support)

    @property
    def term_columns(self) -> IntArray:
        """The design columns that have a coefficient."""
        return self.columns[: self.coef.shape[1] - 1]

    @abstractmethod
    def select_doses(self, sums: FloatArray, bounds: FloatArray) -> FloatArray:
        """Return doses within `bounds`, shape (2, patients), from each row of `coef`'s `sums`."""

    def compute_scores(self, x: FloatArray) -> FloatArray:
        terms, history = np.split(x, [len(self.term_columns)], axis=1)
        sums = self.coef[:, :1] + self.coef[:, 1:] @ terms.T
        if self.support is None:
            return self.select_doses(sums, np.array(self.dose_range)[:, None])[None]
        bounds = self.support.compute_bounds(history)
        return self.support.restrict_doses(self.select_doses(sums, bounds), bounds)[None]


@dataclass(frozen=True, eq=False)
class LinearDoseRule(DoseRule):
    """The dose is linear in the terms, and clipped to the patient's bounds."""

    name = "linear dose"

    def select_doses(self, sums: FloatArray, bounds: FloatArray) -> FloatArray:
        return sums[0].clip(*bounds)


@dataclass(frozen=True, eq=False)
class QuadraticDoseRule(DoseRule):
    """The dose maximises L * dose + Q * dose^2, where L and Q are the two rows of `coef`."""

    name = "quadratic dose"

    def select_doses(self, sums: FloatArray, bounds: FloatArray) -> FloatArray:
        return maximize_quadratic(sums, bounds)


def maximize_quadratic(sums: FloatArray, bounds: FloatArray) -> FloatArray:
    """Return the maximiser of `sums[0]` * a + `sums[1]` * a^2 in `bounds`; the lower on a tie."""
    (linear, quadratic), (low, high) = sums, bounds
    vertex = -linear / (2 * np.where(quadratic < 0, quadratic, -1))
    endpoint = np.where(linear + quadratic * (low + high) > 0, high, low)
    return np.where(quadratic < 0, vertex.clip(low, high), endpoint)
