"""Propose functions to add to a basis, and test them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import chdtri

from dtrstat.nuisance.adaptive.conditions import (
    Condition,
    ConditionBasis,
    IndexTerm,
    Product,
    multiply_literals,
)
from dtrstat.nuisance.adaptive.joint_regression import JointFit
from dtrstat.nuisance.adaptive.term_grid import TermGrid, select_best_per_group
from dtrstat.utils.typing import FloatArray, IntArray

MAX_PARENTS = 24
SHORTLIST_SIZE = 6
PAIR_COUNT = 3
MAX_BOUNDARY_TERMS = 6
MIN_RELATIVE_COEF = 0.2
BOUNDARY_CUTOFFS = np.linspace(-1.6, 1.6, 9)
"""In standard deviations of a linear predictor."""
START_SLOPE = 3.0
"""The slope of a new sigmoid, for each standard deviation of its index."""


class Candidate(NamedTuple):
    """New `conditions` and `products` for a basis, and the `values` (n,) that are tested."""

    conditions: tuple[Condition, ...]
    products: tuple[Product, ...]
    values: FloatArray

    @property
    def kind(self) -> tuple[bool, bool]:
        """Whether the candidate is a pair of thresholds, and whether it is an oblique boundary."""
        return len(self.conditions) > 1, any(not c.is_indicator for c in self.conditions)


def rank_candidates(
    fit: JointFit, grid: TermGrid, directions: FloatArray
) -> tuple[list[Candidate], FloatArray]:
    """Return candidates for `fit` and their score statistics, in descending order.

    Args:
        fit: The current fit.
        grid: The candidate terms.
        directions: Linear predictors along which to look for an oblique boundary, as coefficients
            of the columns, shape (n_directions, n_columns).
    """
    residuals = fit.compute_scaled_residuals()
    rows = np.vstack([(fit.regression.root_weights**2).mean(axis=0), residuals], dtype=np.float32)
    candidates = [
        *propose_splits(fit, grid, rows),
        *propose_pairs(fit, grid, residuals),
        *propose_boundaries(fit, grid, rows, directions),
    ]
    statistics = fit.compute_score_statistics(np.array([c.values for c in candidates]))
    order = np.argsort(-statistics, kind="stable")
    return [candidates[k] for k in order], statistics[order]


def compute_critical_value(fit: JointFit, grid: TermGrid, level: float) -> float:
    """Return the Bonferroni bound at `level` for the largest statistic of `rank_candidates`.

    The count of tests is twice that of the steps of `grid`, scaled up for the columns that were
    screened out. That allows for the pairs, and for the correlation of neighbouring steps.
    """
    test_count = 2 * len(grid.step_columns) * grid.x.shape[1] / len(grid.columns)
    return float(chdtri(fit.regression.degrees_of_freedom, min(level / test_count, 1)))


def list_parents(basis: ConditionBasis) -> list[Product]:
    """Return the regions of `basis` to split: all rows, each product, literal and sibling."""
    parents: list[Product] = [(), *basis.products[::-1]]
    parents += [(literal,) for k in reversed(range(len(basis.conditions))) for literal in (k, ~k)]
    for product in basis.products[::-1]:
        parents += [tuple(sorted({*product} - {literal} | {~literal})) for literal in product]
    return list(dict.fromkeys(parents))[:MAX_PARENTS]


def compute_split_statistics(
    rows: FloatArray, parents: FloatArray, splits: FloatArray
) -> FloatArray:
    """Score each of `splits` within each of `parents`, without adjustment: (n_parents, n_splits).

    `rows` holds the sample weights and then the scaled residuals.
    """
    weighted = rows[:, None] * parents.astype(np.float32)
    sums = (splits @ weighted.reshape(-1, rows.shape[1]).T).T.reshape(len(rows), len(parents), -1)
    totals = weighted.sum(axis=2, keepdims=True)
    shares = sums[0] / (totals[0] + 1e-6)
    scores = sums[1:] - shares * totals[1:]
    return (scores**2).sum(axis=0) / (np.abs(sums[0] * (1 - shares)) + 2)


def propose_splits(fit: JointFit, grid: TermGrid, rows: FloatArray) -> Iterator[Candidate]:
    """Yield the best products of a region of `fit` with a step of `grid` or with another region."""
    parents, new = list_parents(fit.basis), len(fit.basis.conditions)
    regions = np.array([multiply_literals(parent, fit.condition_values) for parent in parents])
    statistics = compute_split_statistics(rows, regions, grid.step_values)
    best_parents = statistics.argmax(axis=0)
    for k in select_best_per_group(statistics.max(axis=0), grid.step_columns, SHORTLIST_SIZE):
        parent, region = parents[best_parents[k]], regions[best_parents[k]]
        conditions, above = (Condition.from_step(grid.get_step(k)),), region * grid.step_values[k]
        yield Candidate(conditions, ((*parent, new),), above)
        if parent:
            yield Candidate(conditions, ((~new, *parent),), region - above)
    if new:
        statistics = compute_split_statistics(rows, regions, regions.astype(np.float32))
        for k in np.argsort(-statistics, axis=None)[:SHORTLIST_SIZE]:
            first, second = divmod(k, len(parents))
            product = tuple(sorted({*parents[first], *parents[second]}))
            if product and not any(~literal in product for literal in product):
                yield Candidate((), (product,), multiply_literals(product, fit.condition_values))


def propose_pairs(fit: JointFit, grid: TermGrid, residuals: FloatArray) -> Iterator[Candidate]:
    """Yield the pairs of steps whose interaction best explains `residuals`, main effects or not."""
    steps, new = grid.step_values[grid.coarse_steps], len(fit.basis.conditions)
    steps -= steps.mean(axis=1, keepdims=True)
    variances, columns = np.vecdot(steps, steps), grid.step_columns[grid.coarse_steps]
    statistics = sum(((steps * row) @ steps.T) ** 2 for row in residuals) / np.outer(
        variances, variances
    )
    first, second = np.nonzero(columns[:, None] < columns)
    groups = columns[first] * grid.x.shape[1] + columns[second]
    for k in select_best_per_group(statistics[first, second], groups, PAIR_COUNT):
        pair = grid.coarse_steps[[first[k], second[k]]]
        conditions = tuple(Condition.from_step(grid.get_step(step)) for step in pair)
        products = (new,), (new + 1,), (new, new + 1)
        yield Candidate(conditions, products, steps[first[k]] * steps[second[k]])


def select_leading_columns(direction: FloatArray) -> IntArray:
    """Return the indices of the largest coefficients of `direction`, largest first."""
    columns = np.argsort(-np.abs(direction))[:MAX_BOUNDARY_TERMS]
    return columns[np.abs(direction[columns]) > MIN_RELATIVE_COEF * np.abs(direction).max()]


def propose_boundaries(
    fit: JointFit, grid: TermGrid, rows: FloatArray, directions: FloatArray
) -> Iterator[Candidate]:
    """Yield the best cutoff on each linear predictor in `directions`, as a sigmoid."""
    for direction in directions:
        columns = select_leading_columns(direction)
        if len(columns) < 2:
            continue
        predictor = grid.x[:, columns] @ direction[columns]
        scale = predictor.std() + 1e-12
        splits = (predictor > scale * BOUNDARY_CUTOFFS[:, None]).astype(np.float32)
        best = compute_split_statistics(rows, np.ones((1, len(predictor))), splits).argmax()
        terms = tuple(IndexTerm(column, "linear") for column in columns.tolist())
        coef = START_SLOPE * np.append(-BOUNDARY_CUTOFFS[best], direction[columns] / scale)
        yield Candidate((Condition(terms, coef),), ((len(fit.basis.conditions),),), splits[best])
