"""A proportional-hazards model, with the non-linear terms that score tests call for."""

from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np

from dtrstat.nuisance.hazard.risk_sets import RiskSets, compute_relative_risk
from dtrstat.utils.linalg import compute_gram
from dtrstat.utils.sampling import sample_rows
from dtrstat.utils.typing import BoolArray, FloatArray, IntArray
lazy from dtrstat.nuisance.hazard.partial_likelihood import PartialLikelihood

_MIN_EVENTS, _EVENTS_PER_COLUMN = 5, 10
_WEAK_RIDGE, _MAX_RIDGE = 0.01, 100.0
_NEWTON_TOLERANCE = 0.05
"""Newton's error after a step of this size is about its square."""
_MAX_CROSSED_COLUMNS, _MAX_ADDED_TERMS, _MAX_SEARCH_ROWS = 8, 8, 10_000
_MAX_FACTOR = 4
"""The standardised columns of a non-linear term are clipped to this size."""

type HazardTerm = tuple[int, int]
"""The product of two columns; a second index of -1 means the first column's absolute value."""


@dataclass(frozen=True, eq=False)
class CoxModel:
    """A fitted hazard.

    Attributes:
        terms: The non-linear terms that follow the columns in `coef`.
        times, cumulative_hazard: The event times, and the baseline before and after each.
    """

    terms: tuple[HazardTerm, ...]
    coef: FloatArray
    times: FloatArray
    cumulative_hazard: FloatArray
    converged: bool = True

    def predict_risk(self, x: FloatArray) -> FloatArray:
        """Return the relative risk of each row of `x`, shape (patients, columns)."""
        return compute_relative_risk(_append_terms(x, self.terms) @ self.coef)

    def get_hazard_before(self, time: FloatArray) -> FloatArray:
        """Return the cumulative baseline hazard just before each `time`."""
        return self.cumulative_hazard[self.times.searchsorted(time)]

    def get_hazard_through(self, time: FloatArray) -> FloatArray:
        """Return the cumulative baseline hazard up to and including each `time`."""
        return self.cumulative_hazard[self.times.searchsorted(time, "right")]


def fit_cox(
    x: FloatArray, risk_sets: RiskSets, is_binary: BoolArray, modifiers: IntArray | None
) -> CoxModel:
    """Fit the hazard of `risk_sets`, with a ridge if it has few events for its columns.

    Args:
        x: Standardised columns, shape (patients, columns), of which `is_binary` take two values.
        modifiers: The columns to try crossing with every other; None to add no term at all.
    """
    event_count, column_count = int(np.count_nonzero(risk_sets.event_weights)), x.shape[1]
    coef: FloatArray = np.zeros(column_count)
    converged = True
    terms: tuple[HazardTerm, ...] = ()
    if column_count and event_count >= _MIN_EVENTS:
        needed = column_count * (2 if modifiers is None else _EVENTS_PER_COLUMN)
        ridge = min(column_count * needed / event_count, _MAX_RIDGE)
        ridge = ridge if event_count < needed else _WEAK_RIDGE if modifiers is None else 1.0
        coef, converged = _maximize_likelihood(risk_sets, x, ridge, coef)
        if modifiers is not None and event_count >= needed:
            candidates = _list_candidates(coef, is_binary, modifiers)
            terms = _select_terms(x, coef, risk_sets, candidates, event_count)
        if terms:
            x, start = _append_terms(x, terms), np.append(coef, np.zeros(len(terms)))
            coef, converged = _maximize_likelihood(risk_sets, x, ridge, start)
    baseline = risk_sets.estimate_baseline(compute_relative_risk(x @ coef))
    return CoxModel(terms, coef, risk_sets.times, baseline, converged)


def _maximize_likelihood(
    risk_sets: RiskSets, x: FloatArray, ridge: float, start: FloatArray
) -> tuple[FloatArray, bool]:
    """Return the coefficients of `x` under `ridge`, found from `start`, and if they converged."""
    model = PartialLikelihood(risk_sets, x, ridge)
    if (coef := model.fit_newton(start, _NEWTON_TOLERANCE)) is not None:
        return coef, True
    coef = model.fit_trust_region(start)
    step = np.linalg.lstsq(model.hessian(coef), model.score(coef))[0]
    return coef, bool(np.abs(step).max() < _NEWTON_TOLERANCE)


def _append_terms(x: FloatArray, terms: tuple[HazardTerm, ...]) -> FloatArray:
    """Return `x`, shape (patients, columns), followed by the columns of `terms`."""
    if not terms:
        return x
    first, second = np.array(terms).T
    left = x.T[first].clip(-_MAX_FACTOR, _MAX_FACTOR)
    right = x.T[second].clip(-_MAX_FACTOR, _MAX_FACTOR)
    right[second < 0] = np.sign(left[second < 0])
    return np.concatenate([x.T, left * right]).T


def _list_candidates(
    coef: FloatArray, is_binary: BoolArray, modifiers: IntArray
) -> tuple[HazardTerm, ...]:
    """Return absolute values, products with `modifiers`, and those of the largest `coef`."""
    largest = np.argsort(-np.abs(coef), kind="stable")[:_MAX_CROSSED_COLUMNS]
    pairs = set(combinations_with_replacement(sorted(largest.tolist()), 2))
    pairs |= {(min(i, j), max(i, j)) for i in modifiers.tolist() for j in range(len(coef))}
    pairs |= {(j, -1) for j in range(len(coef))}
    return tuple((i, j) for i, j in sorted(pairs) if not (is_binary[i] and j in (i, -1)))


def _select_terms(
    x: FloatArray,
    coef: FloatArray,
    risk_sets: RiskSets,
    candidates: tuple[HazardTerm, ...],
    event_count: int,
) -> tuple[HazardTerm, ...]:
    """Add `candidates` to the model `coef` of `x` while a score test passes a BIC threshold.

    The tests take the baseline as known, which makes them conservative.
    """
    if not candidates:
        return ()
    expected = risk_sets.compute_expected_events(compute_relative_risk(x @ coef))[1]
    rows = sample_rows(len(x), _MAX_SEARCH_ROWS, seed=0)
    expected, weights = expected[rows], risk_sets.weights[rows]
    residual = risk_sets.event_weights[rows] - expected
    design = np.column_stack([np.ones(len(residual)), _append_terms(x[rows], candidates)])
    gram, score = compute_gram(design, expected), residual @ design
    gram += np.eye(len(gram))
    linear_count, selected = 1 + x.shape[1], list[int]()
    projection = np.linalg.solve(gram[:linear_count, :linear_count], gram[:linear_count]).T
    score = (score - projection @ score[:linear_count])[linear_count:]
    gram = (gram - projection @ gram[:linear_count])[linear_count:, linear_count:]
    design_effect = weights @ weights / weights.sum()
    threshold = (np.log(event_count) + np.log(len(candidates))) * design_effect
    for _ in range(min(_MAX_ADDED_TERMS, event_count // _EVENTS_PER_COLUMN - x.shape[1])):
        statistics = score**2 / np.maximum(gram.diagonal(), 1)
        if statistics[best := int(statistics.argmax())] < threshold:
            break
        selected.append(best)
        slope = gram[best] / gram[best, best]
        score, gram = score - slope * score[best], gram - np.outer(slope, gram[best])
    return tuple(candidates[index] for index in selected)
