"""A robust score test of the hypothesis that no column modifies the treatment effect."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import helmert
from scipy.special import chdtrc, chdtri, fdtrc, fdtri

from dtrstat.objectives.contrasts import ArmContrasts, iterate_unit_scores, sum_by_cluster
from dtrstat.utils.linalg import compute_gram, invert_cholesky, solve_symmetric
from dtrstat.utils.typing import BoolArray, FloatArray, IntArray

_LEVEL, _WIDE_LEVEL, _MIN_WIDE_COLUMNS = 0.055, 0.03, 20
_COMPONENT_WEIGHTS = np.array([0.65, 0.3, 0.05])
"""The prior weights of a sparse, a dense and a U-shaped effect modification."""
MAX_JOINT_COLUMNS = 600
"""Beyond this many columns, no matrix of all their pairs is formed."""
_CORRELATION_RIDGE = 0.1
"""Added to the columns' correlation matrix, so that it is invertible at any column count."""
_MAX_DOUBLE_PRECISION_COLUMNS = 200
_P_VALUE_RANGE = (1e-300, 0.99)
"""A p-value of 1 would have a Cauchy quantile of minus infinity, and cancel all the others."""
_SELECTION_LEVEL = 0.01
"""About the rate at which the l1 penalty keeps a null term; critical values are compared at it."""
_MIN_VARIANCE = 1e-20
"""Below this, a standardised column is constant among the patients with a choice of arms."""


@dataclass(frozen=True)
class ColumnTests:
    """Marginal score tests of each column; both attributes have shape (columns,).

    Attributes:
        variance_inflation: The factor, at least 1, by which clusters, or a rare level with large
            residuals, raise the critical value of a column's model-based squared z-statistic.
    """

    p_values: FloatArray
    variance_inflation: FloatArray

    def average_inflation(self, groups: IntArray) -> FloatArray:
        """Return the mean `variance_inflation` of each of `groups`, which count from 0."""
        return np.bincount(groups, self.variance_inflation) / np.maximum(np.bincount(groups), 1)


@dataclass(frozen=True)
class EffectModificationTest:
    """The combined test.

    Attributes:
        statistic: The weighted mean of the component tests' Cauchy quantiles, whose upper tail is
            approximately standard Cauchy under the null hypothesis.
        columns: The tests of the columns' linear effects.
    """

    statistic: float
    p_value: float
    columns: ColumnTests


class ConstantEffectModel:
    """The fit of a constant effect of each arm to `contrasts`, for score tests against it.

    Attributes:
        residuals: Weighted residuals of uncorrelated contrasts, shape (contrasts, patients). Each
            row has a sum of 0 and a sum of squares of 1. There is no row if the fit is exact.
        weights: The patients' precisions, which sum to 1.
    """

    def __init__(self, contrasts: ArmContrasts) -> None:
        weights, responses = contrasts.weights, contrasts.weights * contrasts.values
        basis = contrasts.incidence @ helmert(contrasts.incidence.shape[1]).T
        information = (basis.T * weights.sum(axis=1)) @ basis
        effects = basis @ solve_symmetric(information, basis.T @ responses.sum(axis=1))
        residuals = np.dot(basis.T, responses - weights * effects[:, None])
        variances, axes = np.linalg.eigh(residuals @ residuals.T)
        is_random = variances > 1e-12 * np.vdot(responses, responses)
        self.residuals = np.dot((axes[:, is_random] / np.sqrt(variances[is_random])).T, residuals)
        self.weights = weights.sum(axis=0) / (weights.sum() or 1)
        self.cluster_ids = contrasts.cluster_ids

    def center_columns(self, features: FloatArray) -> FloatArray:
        """Return `features`, shape (patients, columns), less their weighted means."""
        return features - self.weights @ features

    def test_columns(self, centered: FloatArray, is_binary: BoolArray | bool) -> ColumnTests:
        """Test each column of `centered`, from `center_columns`; `is_binary` marks indicators."""
        df, squares = len(self.residuals), centered * centered
        if not df:
            return ColumnTests(np.ones(centered.shape[1]), np.ones(centered.shape[1]))
        scores = self.residuals @ centered
        products = (self.residuals[:, None] * self.residuals).reshape(df * df, -1)
        covariances = (products @ squares).T.reshape(-1, df, df)
        variances = np.trace(covariances, axis1=1, axis2=2) / df + 1e-200
        covariances += 1e-9 * variances[:, None, None] * np.eye(df)
        solutions = np.linalg.solve(covariances, scores.T[:, :, None])[:, :, 0]
        p_values = chdtrc(df, (scores.T * solutions).sum(axis=1))
        model_variances = np.maximum(self.weights @ squares, _MIN_VARIANCE)
        p_values[model_variances == _MIN_VARIANCE] = 1
        # A continuous column's robust variance also rises with its real effect, so it is not used.
        variances = np.maximum(variances * is_binary, model_variances)
        if self.cluster_ids is not None:
            robust, cluster_df = self._estimate_cluster_variances(
                centered, scores, self.cluster_ids
            )
            ratios = (scores * scores).mean(axis=0) / (robust + 1e-200)
            p_values = np.maximum(p_values, fdtrc(df, df * cluster_df, ratios))
            critical_value = df * fdtri(df, df * cluster_df, 1 - _SELECTION_LEVEL)
            variances = np.maximum(
                variances, robust * critical_value / chdtri(df, _SELECTION_LEVEL)
            )
        return ColumnTests(p_values, variances / model_variances)

    def _estimate_cluster_variances(
        self, centered: FloatArray, scores: FloatArray, cluster_ids: IntArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return the leverage-corrected (CR2) variances of `scores`, and Satterthwaite's df."""
        [sums] = iterate_unit_scores(self.residuals, centered, cluster_ids)
        information = sum_by_cluster(self.weights, centered * centered, cluster_ids) + 1e-200
        shares = information / information.sum(axis=1, keepdims=True)
        totals = sum_by_cluster(self.weights, centered, cluster_ids)
        leverage = np.minimum(shares + totals * totals / information, 0.99)
        squares = ((sums - scores[:, :, None] * shares) ** 2).mean(axis=0) / (1 - leverage)
        effective_count = 1 / (shares * shares).sum(axis=1)
        return squares.sum(axis=1), np.maximum(effective_count - 1, 1)

    def test_jointly(self, centered: FloatArray, variance_inflation: FloatArray) -> float:
        """Return the p-value of the sum of squared scores of the decorrelated `centered` columns.

        Columns are downweighted by their `variance_inflation`. The null distribution is the scaled
        chi-squared with the mean and variance that the sum has if each unit's sign is random.
        """
        # With many columns, single precision halves the time; the ridge keeps it accurate.
        is_wide = centered.shape[1] > _MAX_DOUBLE_PRECISION_COLUMNS and self.cluster_ids is None
        dtype = np.float32 if is_wide else np.float64
        centered, residuals = centered.astype(dtype, copy=False), self.residuals.astype(dtype)
        gram = compute_gram(centered, self.weights.astype(dtype))
        ridge = gram.diagonal() * (variance_inflation - 1 + _CORRELATION_RIDGE) + 1e-12
        transform, size = invert_cholesky(gram + np.diag(ridge)), len(self.residuals) * len(gram)
        total, covariance, fourth_moment = np.zeros(size), np.zeros((size, size)), 0.0
        for chunk in iterate_unit_scores(residuals, centered, self.cluster_ids):
            scores = (transform.astype(dtype, copy=False) @ chunk).reshape(size, -1)
            total += scores.sum(axis=1)
            covariance += scores @ scores.T
            squared_norms = np.einsum("ji,ji->i", scores, scores)
            fourth_moment += float(squared_norms @ squared_norms)
        mean, half_variance = np.trace(covariance), np.vdot(covariance, covariance) - fourth_moment
        if mean < 1e-9 or half_variance <= 1e-9 * mean**2:
            return 1.0
        scale = half_variance / mean
        return float(chdtrc(mean / scale, total @ total / scale))


def compute_tailoring_level(patient_count: int, column_count: int) -> float:
    """Return the p-value below which a rule has terms, unless the l1 strength is fixed.

    The levels give a size of about 0.07 with 250 patients. The size exceeds the level because the
    outcome model's selected interactions lower the residual variance, most of all in a wide table.
    """
    return _WIDE_LEVEL if column_count > max(patient_count / 10, _MIN_WIDE_COLUMNS) else _LEVEL


def _average_cauchy_quantiles(p_values: FloatArray) -> float:
    angles: FloatArray = np.pi * p_values.clip(*_P_VALUE_RANGE)
    return float((1 / np.tan(angles)).mean())


def compute_effect_modification_test(
    contrasts: ArmContrasts, features: FloatArray, is_binary: BoolArray
) -> EffectModificationTest:
    """Test that no column of `features` modifies the difference between any two arms.

    Score tests of each column, of all columns jointly and of each continuous column's absolute
    value are combined by the Cauchy method, which allows for their dependence. The joint test is
    left out beyond `MAX_JOINT_COLUMNS`.

    Args:
        contrasts: From `ArmContrasts.from_arrays`, which takes the sample weights and cluster ids.
        features: Standardised columns without an intercept, shape (patients, columns).
        is_binary: Which columns take two values.
    """
    model = ConstantEffectModel(contrasts)
    if not features.shape[1] or not len(model.residuals):
        ones = np.ones(features.shape[1])
        return EffectModificationTest(-np.inf, 1.0, ColumnTests(ones, ones))
    centered = model.center_columns(features)
    columns = model.test_columns(centered, is_binary)
    components: dict[int, FloatArray] = {0: columns.p_values}
    if features.shape[1] <= MAX_JOINT_COLUMNS:
        components[1] = np.full(1, model.test_jointly(centered, columns.variance_inflation))
    if not is_binary.all():
        centered = centered.T[~is_binary].T
        absolute = model.center_columns(np.abs(centered))
        variances = model.weights @ centered**2 + _MIN_VARIANCE
        absolute -= centered * (model.weights @ (absolute * centered) / variances)
        components[2] = model.test_columns(absolute, is_binary=False).p_values
    quantiles = np.array([*map(_average_cauchy_quantiles, components.values())])
    weights = _COMPONENT_WEIGHTS[list(components)]
    statistic = float(quantiles @ weights / weights.sum())
    return EffectModificationTest(statistic, float(np.arctan2(1, statistic) / np.pi), columns)
