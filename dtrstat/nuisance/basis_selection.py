"""The basis of the built-in outcome model, and its forward selection."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from dtrstat.nuisance.base import OutcomeSample
from dtrstat.solvers.forward_selection import select_forward
from dtrstat.utils.arm_arrays import compute_effective_sample_size
from dtrstat.utils.linalg import solve_symmetric
from dtrstat.utils.sampling import sample_rows
from dtrstat.utils.typing import BoolArray, FloatArray, IntArray

_KNOTS = np.array([0, -0.7, 0.7])
_WINSOR_LIMIT = 3.0
_ABSOLUTE_VALUE_VARIANCE = 1 - 2 / np.pi
"""That of a standard normal variable."""
_MAX_PRODUCT_COLUMNS, _MAX_KNOT_COLUMNS = 12, 100
_CANDIDATES_PER_ROUND = 16
_MAX_ROUNDS = 8
_MAX_SEARCH_ROWS = 10_000
_ROWS_PER_FORCED_TERM, _MAX_FORCED_TERMS = 100, 30
_NO_INDICES = np.empty(0, np.intp)


@cache
def build_arm_codes(arm_count: int) -> FloatArray:
    """Return a row of ones and symmetric contrasts of the arms, shape (codes, `arm_count`)."""
    contrasts = 2 * (np.eye(arm_count) - 1 / arm_count)
    return np.concatenate([np.ones((1, arm_count)), contrasts[1:] if arm_count <= 2 else contrasts])


@dataclass(frozen=True)
class OutcomeBasis:
    """Functions of the standardised columns, each multiplied by a row of `build_arm_codes`.

    The functions are, in order: 1; `linear_columns`; |x - knot| for `knot_columns` and `knots`;
    and the products of the winsorised `column_pairs`, shape (2, products).

    Attributes:
        term_functions, term_codes: Each term's function and its row of arm codes.
    """

    linear_columns: IntArray
    knot_columns: IntArray
    knots: FloatArray
    column_pairs: IntArray
    term_functions: IntArray
    term_codes: IntArray

    @property
    def _block_starts(self) -> tuple[int, int]:
        """The indices of the first absolute-value function and of the first product."""
        return 1 + len(self.linear_columns), 1 + len(self.linear_columns) + len(self.knots)

    def evaluate_functions(self, x: FloatArray) -> FloatArray:
        """Return the functions of `x`, shape (patients, columns), as (functions, patients)."""
        x, (first_knot, first_product), (left, right) = x.T, self._block_starts, self.column_pairs
        values = np.empty((first_product + len(left), x.shape[1]), x.dtype)
        values[0], values[1:first_knot] = 1, x[self.linear_columns]
        if len(self.knots):
            distances = x[self.knot_columns] - self.knots[:, None].astype(x.dtype)
            np.abs(distances, out=values[first_knot:first_product])
        if len(left) > len(x):
            x = x.clip(-_WINSOR_LIMIT, _WINSOR_LIMIT)
            np.multiply(x[left], x[right], out=values[first_product:])
        elif len(left):
            pairs = x[self.column_pairs].clip(-_WINSOR_LIMIT, _WINSOR_LIMIT)
            np.multiply(pairs[0], pairs[1], out=values[first_product:])
        return values

    def select_terms(self, term_functions: IntArray, term_codes: IntArray) -> OutcomeBasis:
        """Return the basis of `term_functions` and `term_codes`, without unused functions."""
        used, term_functions = np.unique(term_functions, return_inverse=True)
        first_knot, first_product = self._block_starts
        linear = self.linear_columns[used[(used > 0) & (used < first_knot)] - 1]
        knotted = used[(used >= first_knot) & (used < first_product)] - first_knot
        pairs = self.column_pairs[:, used[used >= first_product] - first_product]
        columns, knots = self.knot_columns[knotted], self.knots[knotted]
        return OutcomeBasis(linear, columns, knots, pairs, term_functions, term_codes)


def build_linear_basis(column_count: int, arm_count: int) -> OutcomeBasis:
    """Return an intercept and `column_count` columns, each crossed with `arm_count` arms."""
    term_count = len(build_arm_codes(arm_count)) * (column_count + 1)
    codes, functions = np.divmod(np.arange(term_count), column_count + 1)
    no_pairs = _NO_INDICES.reshape(2, 0)
    return OutcomeBasis(
        np.arange(column_count), _NO_INDICES, np.empty(0), no_pairs, functions, codes
    )


def select_basis(sample: OutcomeSample) -> OutcomeBasis:
    """Return terms that predict the target of `sample`, by screening and forward selection.

    Every linear term is included if there are few of them. A large sample is subsampled.
    """
    rows = np.flatnonzero(sample.weights)
    rows = rows[sample_rows(len(rows), _MAX_SEARCH_ROWS, sample.seed)]
    weights, column_count = sample.weights[rows], sample.x.shape[1]
    y = sample.target[rows] - np.average(sample.target[rows], weights=weights)
    if not column_count or y.min() == y.max():
        return build_linear_basis(0, sample.arm_count)
    x = sample.x if len(rows) == len(sample.x) else sample.x.T[:, rows].T
    root_weights, sample_size = (
        np.sqrt(weights / weights.mean()),
        compute_effective_sample_size(weights),
    )
    y = y / y.std() * root_weights
    multipliers = build_arm_codes(sample.arm_count).take(sample.arm[rows], axis=1) * root_weights
    # Single precision halves the cost, and only the choice of terms depends on it.
    x = x.astype(np.float32, order="F")
    candidates = _build_candidates(x, sample.is_binary, (multipliers * y).astype(np.float32))
    values = candidates.evaluate_functions(x)
    values[1 + column_count :] -= values[1 + column_count :].mean(axis=1, keepdims=True)
    norms = np.einsum("ij,ij->i", values, values) * (multipliers**2).mean(axis=1)[:, None] + 1e-6
    # The best of m null terms has a squared t near 2 log m; linear terms are likelier to be real.
    screened_count = len(_KNOTS) * np.count_nonzero(~sample.is_binary) - len(candidates.knots)
    thresholds = np.full(norms.shape, 2 * np.log(norms.size + len(norms) * screened_count))
    thresholds[:, : 1 + column_count] = max(2 * np.log(column_count + 1) - 1.5, 2)

    max_forced = min(len(y) / _ROWS_PER_FORCED_TERM, _MAX_FORCED_TERMS)
    is_forced = column_count * (sample.arm_count - 1) <= max_forced
    initial = build_linear_basis(column_count * is_forced, sample.arm_count)
    required = np.array(() if is_forced else sample.required_columns, np.intp)
    functions = np.append(initial.term_functions, 1 + required)
    codes = np.append(initial.term_codes, np.zeros_like(required))
    design = values[functions] * multipliers[codes]
    gram, moment, total = design @ design.T, design @ y, float(y @ y)
    for _ in range(_MAX_ROUNDS):
        residual = y - solve_symmetric(gram, moment) @ design
        noise_variance = residual @ residual / max(sample_size - len(codes), 1)
        if noise_variance * sample_size <= 1e-12 * total:
            break
        statistics = ((multipliers * residual).astype(np.float32) @ values.T) ** 2 / norms
        statistics[codes, functions] = 0
        criterion = (statistics / thresholds).ravel()
        best = np.argsort(-criterion)[:_CANDIDATES_PER_ROUND]
        best = best[criterion[best] > 0.25 * noise_variance]
        if not len(best):
            break
        (new_codes, new_functions), count = np.divmod(best, len(values)), len(codes)
        codes, functions = np.append(codes, new_codes), np.append(functions, new_functions)
        new = values[new_functions] * multipliers[new_codes]
        extended = np.empty((len(codes), len(codes)))
        extended[:count, :count], extended[count:, count:] = gram, new @ new.T
        extended[count:, :count] = new @ design.T
        extended[:count, count:] = extended[count:, :count].T
        moment = np.append(moment, new @ y)
        limits, max_added = thresholds[codes, functions], int(sample_size / 5) - count
        added = select_forward(extended, moment, count, total, sample_size, limits, max_added)
        kept = np.array([*range(count), *added])
        codes, functions, design = (
            codes[kept],
            functions[kept],
            np.concatenate([design, new[kept[count:] - count]]),
        )
        gram, moment = extended[kept][:, kept], moment[kept]
        if not added:
            break
    return candidates.select_terms(functions, codes)


def _build_candidates(x: FloatArray, is_binary: BoolArray, responses: FloatArray) -> OutcomeBasis:
    """Return every column of `x`, knots in those not `is_binary`, and products of columns.

    Products are of the columns that correlate most with `responses`, shape (codes, patients).
    In a wide table, knots are in those whose value or absolute value does.
    """
    columns = paired = np.arange(x.shape[1])
    continuous = np.flatnonzero(~is_binary)
    if len(columns) > _MAX_PRODUCT_COLUMNS:
        relevance = ((responses @ x) ** 2).sum(axis=0)
        paired = np.sort(np.argsort(-relevance)[:_MAX_PRODUCT_COLUMNS])
        if len(continuous) > _MAX_KNOT_COLUMNS:
            centered = responses - responses.mean(axis=1, keepdims=True)
            curvature = ((centered @ np.abs(x)) ** 2).sum(axis=0) / _ABSOLUTE_VALUE_VARIANCE
            ranking = np.argsort(-np.maximum(relevance, curvature)[continuous])
            continuous = np.sort(continuous[ranking[:_MAX_KNOT_COLUMNS]])
    pairs = paired[np.array(np.tril_indices(len(paired)))]
    pairs = pairs[:, (pairs[0] != pairs[1]) | ~is_binary[pairs[0]]]
    knot_columns, knots = np.repeat(continuous, len(_KNOTS)), np.tile(_KNOTS, len(continuous))
    return OutcomeBasis(columns, knot_columns, knots, pairs, _NO_INDICES, _NO_INDICES)
