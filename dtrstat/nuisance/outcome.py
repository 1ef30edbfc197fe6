"""The built-in outcome model: a ridge regression with leave-one-out predictions."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dtrstat.nuisance.base import OutcomeSample
from dtrstat.nuisance.basis_selection import (
    OutcomeBasis,
    build_arm_codes,
    build_linear_basis,
    select_basis,
)
from dtrstat.utils.arm_arrays import encode_one_hot, take_per_patient
from dtrstat.utils.linalg import invert_cholesky, make_row_chunks
from dtrstat.utils.typing import FloatArray, IntArray


@dataclass(frozen=True, eq=False)
class FittedRidge:
    """A regression on `basis`, whose predictions stay within `limits`, the target's range.

    Attributes:
        coef: The coefficient of each basis function under each arm, shape (arms, functions).
        x, arm, q_values: The training rows, and their leave-one-out predictions under each arm.
        influence: Maps the flattened sums of function x residual in each arm to `coef`.
        shrinkage: The ridge's effect on `coef`.
    """

    basis: OutcomeBasis
    coef: FloatArray
    limits: tuple[float, float]
    x: FloatArray
    arm: IntArray
    q_values: FloatArray
    influence: FloatArray
    shrinkage: FloatArray

    def predict(self, x: FloatArray) -> FloatArray:
        chunks = (self.basis.evaluate_functions(x[rows]) for rows in make_row_chunks(len(x)))
        return np.concatenate([self.coef @ chunk for chunk in chunks], axis=1).clip(*self.limits)

    @cached_property
    def _training_arrays(self) -> tuple[FloatArray, FloatArray, FloatArray]:
        """The training rows' basis functions, arm indicators and fitted values."""
        functions = self.basis.evaluate_functions(self.x)
        indicators = encode_one_hot(self.arm, len(self.coef)).astype(float)
        return functions, indicators, take_per_patient(self.coef @ functions, self.arm)

    def update_q_values(self, target: FloatArray, weights: FloatArray) -> FloatArray:
        """Return `q_values` after one Newton step towards the fit to `target` under `weights`."""
        functions, indicators, fitted = self._training_arrays
        weights = weights.reshape(-1, len(fitted))
        residual = (target.reshape(weights.shape) - fitted) * weights
        sums = (residual[:, None] * indicators).reshape(-1, len(fitted)) @ functions.T
        sums = sums.reshape(len(weights), -1)
        sums /= weights.mean(axis=1, keepdims=True)
        change = (sums @ self.influence).reshape(-1, *self.coef.shape) - self.shrinkage
        q_values = change.swapaxes(0, 1) @ functions
        q_values += self.q_values[:, None]
        return q_values.reshape(len(self.coef), -1)


@dataclass(frozen=True)
class RidgeOutcome:
    """Regression on a selected basis or, if the user `has_formula`, on exactly its columns."""

    has_formula: bool = False

    def fit(self, sample: OutcomeSample) -> FittedRidge:
        if self.has_formula:
            return fit_ridge(build_linear_basis(sample.x.shape[1], sample.arm_count), sample)
        return fit_ridge(select_basis(sample), sample)


def fit_ridge(basis: OutcomeBasis, sample: OutcomeSample) -> FittedRidge:
    """Regress the target of `sample` on `basis`."""
    x, arm, y, weights = sample.x, sample.arm, sample.target, sample.weights / sample.weights.mean()
    arm_codes, term_count = build_arm_codes(sample.arm_count), len(basis.term_codes)
    root_weights, mean = np.sqrt(weights), float(weights @ y) / len(y)
    response, multipliers = (y - mean) * root_weights, arm_codes.take(arm, axis=1) * root_weights
    chunks = make_row_chunks(len(y))
    gram, moment = np.zeros((term_count, term_count)), np.zeros(term_count)
    for rows in chunks:
        functions = basis.evaluate_functions(x[rows])
        design = functions[basis.term_functions]
        design *= multipliers[basis.term_codes, rows]
        gram += design @ design.T
        moment += design @ response[rows]

    # The prior lets a term explain all the variance, so exact data are fitted exactly.
    total = float(response @ response)
    explained = ((invert_cholesky(gram + 1e-6 * np.eye(term_count)) @ moment) ** 2).sum()
    unexplained = 1 - explained / total if total else 0.0
    ridge = max(unexplained, 1e-9) if len(y) > 3 * term_count else 1.0
    prior = np.where(basis.term_functions + basis.term_codes, ridge, 1e-9)
    inverse_root = invert_cholesky(gram + np.diag(prior))
    inverse, beta = inverse_root.T @ inverse_root, inverse_root.T @ (inverse_root @ moment)
    codes = arm_codes[basis.term_codes].T
    term_to_coef = codes[:, None, :] * encode_one_hot(basis.term_functions, len(functions))
    coef = term_to_coef @ beta
    coef[:, 0] += mean

    q_values = np.empty((sample.arm_count, len(y)))
    for rows in chunks:
        if len(chunks) > 1:
            functions = basis.evaluate_functions(x[rows])
        q_values[:, rows] = fitted = coef @ functions
        if len(chunks) > 1:
            if len(y) > 200 * term_count:
                continue  # Every row's leverage is negligible.
            design = functions[basis.term_functions] * multipliers[basis.term_codes, rows]
        influence = inverse @ design
        leverage = np.einsum("ij,ij->j", influence, design)
        influence *= functions[basis.term_functions]
        residual = (y[rows] - take_per_patient(fitted, arm[rows])) * root_weights[rows]
        q_values[:, rows] -= codes @ influence * (residual / np.maximum(1 - leverage, 1e-6))
    observed = y if weights.all() else y[weights > 0]
    limits = float(observed.min()), float(observed.max())
    half = term_to_coef.reshape(-1, term_count) @ inverse_root.T
    shrinkage = term_to_coef @ (inverse @ (prior * beta))
    return FittedRidge(
        basis, coef, limits, x, arm, q_values.clip(*limits), half @ half.T, shrinkage
    )
