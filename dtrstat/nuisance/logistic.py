"""The built-in propensity model: logistic regression, with a ridge where it is needed."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from dtrstat.nuisance.adaptive.conditions import EMPTY_BASIS, ConditionBasis
from dtrstat.nuisance.base import FittedPropensity, StepSample
from dtrstat.nuisance.propensity import (
    EstimatedPropensity,
    add_feasibility_indicators,
    find_restricted_arms,
)
from dtrstat.utils.arm_arrays import (
    compute_multinomial_information,
    compute_softmax,
    encode_one_hot,
)
from dtrstat.utils.formatting import format_count
from dtrstat.utils.linalg import add_intercept, compute_gram, invert_cholesky, solve_symmetric
from dtrstat.utils.sampling import sample_rows
from dtrstat.utils.typing import BoolArray, FloatArray, IntArray
lazy from dtrstat.nuisance.likelihood import WeightedLogit

_MIN_PATIENTS_PER_COLUMN = 10
_WARM_START_ROW_COUNT = 20_000
_MAX_NEWTON_COEFFICIENTS = 200
"""With more, a ridged fit is faster without Hessians."""
_MIN_RIDGE = 1e-6
_MIN_BASIS_RIDGE = 0.15
_NULL_WALD_PER_BASIS_TERM = 10.0
"""About the Wald statistic that a search reaches under the null for each term that it chooses."""
_MAX_BASIS_SHRINKAGE = 0.9
_MAX_CALIBRATION_ERROR = 0.02


@dataclass(frozen=True, eq=False)
class LogisticModel:
    """A fitted multinomial logistic regression.

    Attributes:
        coef: Coefficients of [1, x, `basis`], one row for each arm but the reference.
        ridge: The prior precision of each column's coefficient.
        reason: Why a ridge was used; empty if none was.
        basis: Functions of the leading columns of x.
    """

    coef: FloatArray
    ridge: FloatArray
    reason: str = ""
    basis: ConditionBasis = EMPTY_BASIS

    def __call__(self, x: FloatArray, observable_mask: BoolArray | None) -> FloatArray:
        """Return probabilities for `x`, shape (arms, patients); 0 outside `observable_mask`."""
        logits = self.coef[:, :1] + self.coef[:, 1 : 1 + x.shape[1]] @ x.T
        if self.basis.products:
            logits += self.coef[:, 1 + x.shape[1] :] @ self.basis.evaluate(x)
        return compute_softmax(logits, observable_mask)


@dataclass(frozen=True, kw_only=True)
class FittedLogistic(FittedPropensity):
    """A logistic fit to `sample`, which bootstrap refits update by one Newton step."""

    model: LogisticModel
    restricted_arms: IntArray
    sample: StepSample = field(repr=False)

    @cached_property
    def linearization(self) -> tuple[FloatArray, FloatArray, FloatArray, FloatArray]:
        """The design, residuals, weights of mean 1 and inverse information at the maximum."""
        x = add_feasibility_indicators(self.sample, self.restricted_arms)
        design = add_intercept(self.model.basis.append_to(x))
        residual = (encode_one_hot(self.sample.raw.arm, len(self.propensity)) - self.propensity)[1:]
        weights = self.sample.weights / self.sample.weights.mean()
        information = compute_multinomial_information(design, self.propensity, weights)
        root = invert_cholesky(information + np.diag(np.tile(self.model.ridge, len(residual))))
        return design, residual, weights, root.T @ root

    def compute_reweighted_propensity(self, weights: FloatArray) -> FloatArray:
        """Return the probabilities after one Newton step under each row of `weights`.

        `weights` has shape (refits, patients), and the result (arms, refits x patients).
        """
        design, residual, fitted_weights, covariance = self.linearization
        changes = weights / weights.mean(axis=1, keepdims=True) - fitted_weights
        scores = np.concatenate([(changes * row) @ design for row in residual], axis=1)
        coef = self.model.coef + (scores @ covariance).reshape(-1, *self.model.coef.shape)
        # The coefficients and thresholds are for this design, not for a rescaled one.
        logits = (coef.swapaxes(0, 1) @ design.T).reshape(len(residual), -1)
        mask = self.sample.raw.observable_mask
        return compute_softmax(logits, None if mask is None else np.tile(mask, len(weights)))

    def update_weights(self, sample: StepSample) -> FittedPropensity:
        propensity = self.compute_reweighted_propensity(sample.weights[None])
        return FittedPropensity(self.predictor, propensity)


@dataclass(frozen=True)
class LogisticPropensity:
    """Logistic regression on the propensity columns and on `basis`, functions of those columns.

    `has_formula` is True if the user named the columns.
    """

    has_formula: bool = False
    basis: ConditionBasis = EMPTY_BASIS

    def fit(self, sample: StepSample) -> FittedLogistic:
        fit = self._fit_with_ridge(sample, np.full(len(self.basis.products), _MIN_BASIS_RIDGE))
        return (
            self._fit_with_ridge(sample, compute_basis_ridge(fit)) if self.basis.products else fit
        )

    def _fit_with_ridge(self, sample: StepSample, basis_ridge: FloatArray) -> FittedLogistic:
        step, weights, mask = sample.raw, sample.weights, sample.raw.observable_mask
        arms = find_restricted_arms(step)
        # If nobody received an infeasible arm, the mask alone accounts for feasibility.
        if len(arms) and np.all(step.feasible_mask == (True if mask is None else mask)):
            arms = arms[:0]
        x = add_feasibility_indicators(sample, arms)
        is_binary = np.append(sample.scaling.is_binary[step.propensity_columns], arms >= 0)
        model = fit_logistic(
            x,
            is_binary,
            step.arm,
            step.arm_count,
            weights,
            mask,
            self.has_formula,
            self.basis,
            basis_ridge,
        )
        propensity = model(x, mask)
        # At its maximum, a logistic model predicts each arm as often as it was received.
        error = np.abs(propensity @ weights - np.bincount(step.arm, weights, step.arm_count)).max()
        return FittedLogistic(
            EstimatedPropensity(model, arms),
            propensity,
            bool(error < _MAX_CALIBRATION_ERROR * weights.sum()),
            describe_model(model),
            model=model,
            restricted_arms=arms,
            sample=sample,
        )


def compute_basis_ridge(fit: FittedLogistic) -> FloatArray:
    """Return ridges that undo the selection bias of the basis functions' coefficients in `fit`.

    The functions were fitted to the same arms, so a false positive gives extreme probabilities to
    new patients. A coefficient shrinks by (null statistic / Wald statistic)^2, which is most of it
    for a false positive and vanishes as 1 / n^2 for a real protocol. The ratio is the larger of
    the whole basis's and the function's own, which counts only conditions that it alone uses.
    """
    model, covariance = fit.model, fit.linearization[3]
    indices = np.arange(model.coef.size).reshape(model.coef.shape)[:, -len(model.basis.products) :]

    def compute_ratio(index: IntArray, term_count: int) -> float:
        coef = model.coef.ravel()[index]
        wald = coef @ solve_symmetric(covariance[index][:, index], coef)
        return _NULL_WALD_PER_BASIS_TERM * term_count / (float(wald) + 1e-12)

    term_count = sum(len(condition.terms) for condition in model.basis.conditions)
    joint_ratio, ridges = compute_ratio(indices.ravel(), term_count), []
    for index, own_count in zip(indices.T, model.basis.count_own_terms(), strict=True):
        shrinkage = min(
            max(joint_ratio, compute_ratio(index, own_count)) ** 2, _MAX_BASIS_SHRINKAGE
        )
        information = np.mean(1 / covariance.diagonal()[index])
        ridges.append(_MIN_BASIS_RIDGE + information * shrinkage / (1 - shrinkage))
    return np.array(ridges)


def describe_model(model: LogisticModel) -> str:
    """Return the form of `model` in a few words, for the diagnostics."""
    count, parts = len(model.basis.products), []
    if count:
        parts.append(format_count(count, "adaptive term"))
    if model.reason:
        parts.append(f"a ridge for {model.reason}")
    return f"logistic, with {' and '.join(parts)}" if parts else "logistic"


def fit_logistic(
    x: FloatArray,
    is_binary: BoolArray,
    arm: IntArray,
    arm_count: int,
    weights: FloatArray,
    observable_mask: BoolArray | None,
    has_formula: bool = False,
    basis: ConditionBasis = EMPTY_BASIS,
    basis_ridge: FloatArray | tuple[()] = (),
) -> LogisticModel:
    """Fit by maximum likelihood where that is stable, and otherwise with a ridge.

    Args:
        x: Standardised columns, shape (patients, columns), of which `is_binary` take two values.
        arm, arm_count, weights, observable_mask: As in `WeightedLogit`.
        has_formula: The user named these columns, so a ridge is used only if it must be.
        basis, basis_ridge: Further functions of `x`, and the prior precision of each one.
    """
    design, column_count = add_intercept(basis.append_to(x)), x.shape[1]
    weights = weights / weights.mean()
    intercepts = np.zeros((arm_count - 1, design.shape[1]))
    if observable_mask is None:
        totals = np.bincount(arm, weights, arm_count) + 0.01
        intercepts[:, 0] = np.log(totals[1:] / totals[0])

    def prepare_model(ridge: FloatArray) -> tuple[WeightedLogit, FloatArray]:
        """Return the model with `ridge`, and a start that a large cohort takes from a subsample."""
        start = None
        if len(arm) > 3 * _WARM_START_ROW_COUNT:
            rows = sample_rows(len(arm), _WARM_START_ROW_COUNT, seed=0)
            mask = None if observable_mask is None else observable_mask[:, rows]
            subset = np.asfortranarray(design[rows])
            pilot = WeightedLogit(arm[rows], subset, arm_count, weights[rows], ridge + 1, mask)
            start = pilot.fit_newton(intercepts.ravel(), 0.01)
        model = WeightedLogit(arm, design, arm_count, weights, ridge, observable_mask)
        return model, intercepts.ravel() if start is None else start

    # Under a ridge, a category's log odds ratio has a prior standard deviation of at most 1.5.
    category_ridge = np.zeros(column_count + 1)
    category_ridge[1:][is_binary] = np.ptp(x[:, is_binary], axis=0) ** 2 / 1.5**2
    reason, min_arm_size = "many covariates", np.bincount(arm, minlength=arm_count).min()
    if min_arm_size >= column_count * (2 if has_formula else _MIN_PATIENTS_PER_COLUMN):
        lacks_arm = np.zeros(column_count + 1, bool)
        indicators = encode_one_hot(arm, arm_count)
        lacks_arm[1:][is_binary] = _find_empty_cells(
            x[:, is_binary] > 0, indicators, observable_mask
        )
        ridge = np.append(np.where(lacks_arm, category_ridge, _MIN_RIDGE), basis_ridge)
        reason = "separation"
        model, start = prepare_model(ridge)
        if (params := model.fit_newton(start, 3e-4 if has_formula else 0.01)) is not None:
            reason = "a category that lacks an arm" if lacks_arm.any() else ""
            return LogisticModel(params.reshape(intercepts.shape), ridge, reason, basis)
    null_propensity = compute_softmax(np.repeat(intercepts[:, :1], len(arm), 1), observable_mask)
    ridge = np.maximum(category_ridge, _estimate_ridge(x, arm, null_propensity, weights))
    ridge = np.concatenate([[0.01], ridge[1:], basis_ridge])
    model, start = prepare_model(ridge)
    is_wide = len(start) > _MAX_NEWTON_COEFFICIENTS
    if (
        params := model.fit_quasi_newton(start) if is_wide else model.fit_newton(start, 0.01)
    ) is None:
        params = model.fit_trust_region(start)
    return LogisticModel(params.reshape(intercepts.shape), ridge, reason, basis)


def _find_empty_cells(
    is_high: BoolArray, indicators: BoolArray, observable_mask: BoolArray | None
) -> BoolArray:
    """Return the columns of `is_high` with a value at which an observable arm never occurs."""
    cells = np.concatenate([is_high, ~is_high], axis=1).astype(np.float32)
    is_empty = indicators.astype(np.float32) @ cells == 0
    if observable_mask is not None:
        is_empty &= observable_mask.astype(np.float32) @ cells > 0
    return np.asarray(is_empty.reshape(2 * len(indicators), -1).any(axis=0))


def _estimate_ridge(
    x: FloatArray, arm: IntArray, null_propensity: FloatArray, weights: FloatArray
) -> float:
    """Return the prior precision at which the score under `null_propensity` has its actual size."""
    score = (encode_one_hot(arm, len(null_propensity)) - null_propensity)[1:] * weights @ x
    trace, squared_norm = _compute_information_norms(x, null_propensity, weights)
    excess = (score**2).sum() - trace * (weights @ weights) / len(arm)
    variance = float(excess) / max(squared_norm, 1e-12)
    return float(np.clip(1 / max(variance, 1e-12), 1, 10 * len(arm)))


def _compute_information_norms(
    x: FloatArray, propensity: FloatArray, weights: FloatArray
) -> tuple[float, float]:
    """Return the trace and the squared Frobenius norm of `compute_multinomial_information`."""
    if (propensity != propensity[:, :1]).any():
        information = compute_multinomial_information(x, propensity, weights)
        return float(information.trace()), float(np.vdot(information, information))
    # It is the Kronecker product of the arms' covariance and the columns' Gram matrix.
    arms = np.diag(propensity[1:, 0]) - np.outer(propensity[1:, 0], propensity[1:, 0])
    if x.shape[1] <= _MAX_NEWTON_COEFFICIENTS:
        gram = compute_gram(x, weights)
    else:  # Single precision is enough for a ridge, and XX' has the eigenvalues of X'X.
        scaled = np.multiply(x.T, np.sqrt(weights), dtype=np.float32)
        gram = (scaled.T @ scaled if len(x) < x.shape[1] else scaled @ scaled.T).astype(float)
    return float(arms.trace() * gram.trace()), float(np.vdot(arms, arms) * np.vdot(gram, gram))
