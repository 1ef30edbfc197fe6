"""Least squares of several responses on one shared basis, each adjusted for its own covariates."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from dtrstat.nuisance.adaptive.conditions import (
    Condition,
    ConditionBasis,
    Product,
    multiply_literals,
)
from dtrstat.utils.arm_arrays import compute_effective_sample_size
from dtrstat.utils.linalg import invert_cholesky
from dtrstat.utils.typing import FloatArray, IntArray

MAX_STANDARDIZED_RESIDUAL = 5.0
"""Residuals of the covariate-only fit are clipped here, so that outliers do not get conditions."""

MIN_RESIDUAL_SHARE = 1e-4
"""A response counts as fitted exactly below this share of unexplained variance."""


class Response(NamedTuple):
    """A treatment indicator or an outcome.

    Attributes:
        values: Shape (n_samples,).
        weights: Sample weights; 0 where the response was not observed.
        covariates: The terms of its plain model, intercept included, shape (n_terms, n_samples).
        max_sample_size: Cap on the sample size that its score statistics count for, so that a
            negligible share of its variance does not become significant in a large cohort.
        degrees_of_freedom: Below 1 for linearly dependent responses, such as K arms' indicators.
    """

    values: FloatArray
    weights: FloatArray
    covariates: FloatArray
    max_sample_size: float = np.inf
    degrees_of_freedom: float = 1.0


class JointRegression:
    """The responses with their covariates projected out. Arrays have one row a response.

    Args:
        x: Standardised columns that conditions read, shape (n_samples, n_columns).
        responses: Those that their covariates fit exactly are left out.
        cluster_ids: Each row's cluster, or None for independent rows.

    Attributes:
        root_weights: Square roots of the weights, which multiply every row below.
        projectors: For each response, orthonormal rows that span its covariates.
        residuals: Residuals of the covariate-only fits, scaled to a sum of squares of 1.
        sample_sizes: Kish's effective sample sizes, less the number of covariates.
        statistic_weights: The weight of each response in a score statistic.
    """

    def __init__(
        self, x: FloatArray, responses: Sequence[Response], cluster_ids: IntArray | None
    ) -> None:
        self.x, self.cluster_ids, self.degrees_of_freedom = x, cluster_ids, 0.0
        self.projectors: list[FloatArray] = []
        root_weights, residuals, sample_sizes, statistic_weights, is_binary = [], [], [], [], []
        for values, weights, covariates, max_sample_size, degrees_of_freedom in responses:
            observed = values[weights > 0]
            if len(observed) <= 2 * len(covariates) or np.ptp(observed) == 0:
                continue
            root = np.sqrt(weights / weights.mean())
            design = covariates * root
            projector = invert_cholesky(design @ design.T + 1e-7 * np.eye(len(design))) @ design
            centered = (values - weights @ values / weights.sum()) * root
            residual = centered - projector @ centered @ projector
            if residual @ residual <= MIN_RESIDUAL_SHARE * (centered @ centered):
                continue
            limit = MAX_STANDARDIZED_RESIDUAL * root * np.sqrt(residual @ residual / len(x))
            residual = residual.clip(-limit, limit)
            residual -= projector @ residual @ projector
            sample_size = max(compute_effective_sample_size(weights) - len(design), 1)
            self.projectors.append(projector)
            self.degrees_of_freedom += degrees_of_freedom
            root_weights.append(root)
            residuals.append(residual / np.linalg.norm(residual))
            sample_sizes.append(degrees_of_freedom * sample_size)
            statistic_weights.append(degrees_of_freedom * min(max_sample_size / sample_size, 1))
            is_binary.append(((observed == observed.min()) | (observed == observed.max())).all())
        self.root_weights, self.residuals = np.array(root_weights), np.array(residuals)
        self.sample_sizes, self.is_binary = np.array(sample_sizes), np.array(is_binary)
        self.statistic_weights = np.array(statistic_weights)

    def project_out(self, functions: FloatArray) -> FloatArray:
        """Weight `functions` (k, n) and remove the covariates; the shape is (n_responses, k, n)."""
        weighted = functions * self.root_weights[:, None]
        for rows, projector in zip(weighted, self.projectors, strict=True):
            rows -= rows @ projector.T @ projector
        return weighted

    def compute_design_effects(self, functions: FloatArray, residuals: FloatArray) -> FloatArray:
        """Return the factors (n_responses, k) by which clusters inflate the variance of scores.

        They assume one correlation within clusters (Moulton, 1986). A cluster-robust sandwich
        would limit a statistic to the number of clusters, even for a patient-level function.

        Args:
            functions: Weighted and centred, shape (n_responses, k, n_samples).
            residuals: Weighted, shape (n_responses, n_samples).
        """
        effects, cluster_ids = np.ones(functions.shape[:2]), self.cluster_ids
        if cluster_ids is None:
            return effects

        def sum_pair_products(values: FloatArray) -> float:
            totals = np.bincount(cluster_ids, values)
            return float(totals @ totals - values @ values)

        for index, (root, residual) in enumerate(zip(self.root_weights, residuals, strict=True)):
            covariance = sum_pair_products(residual * root) / max(sum_pair_products(root**2), 1)
            correlation = max(covariance, 0) / (np.mean(residual**2) + 1e-300)
            for position, row in enumerate(functions[index]):
                excess = max(sum_pair_products(row * root), 0) / (row @ row + 1e-3)
                effects[index, position] += correlation * excess
        return effects

    @cached_property
    def column_design_effects(self) -> list[float]:
        """For each column of `x`, its largest design effect in any response."""
        if self.cluster_ids is None:
            return [1.0] * self.x.shape[1]
        columns = (column * self.root_weights[:, None] for column in self.x.T)
        return [float(self.compute_design_effects(c, self.residuals).max()) for c in columns]

    def fit_basis(self, basis: ConditionBasis) -> JointFit:
        """Regress every response on `basis`."""
        values = np.array([condition.evaluate(self.x) for condition in basis.conditions])
        functions = basis.evaluate(self.x)
        return JointFit(self, basis, values.reshape(-1, len(self.x)), self.project_out(functions))


@dataclass(frozen=True, eq=False)
class JointFit:
    """The fit of a `JointRegression` on `basis`.

    Attributes:
        condition_values: Shape (n_conditions, n_samples).
        design: The basis with the covariates projected out, (n_responses, n_products, n_samples).
    """

    regression: JointRegression
    basis: ConditionBasis
    condition_values: FloatArray
    design: FloatArray

    @cached_property
    def inverse_gram(self) -> FloatArray:
        """Shape (n_responses, n_products, n_products); a small ridge allows aliased products."""
        return np.linalg.inv(self.design @ self.design.mT + 1e-3 * np.eye(self.design.shape[1]))

    @cached_property
    def coef(self) -> FloatArray:
        """Shape (n_responses, n_products)."""
        return np.matvec(self.inverse_gram, np.matvec(self.design, self.regression.residuals))

    @cached_property
    def residuals(self) -> FloatArray:
        """Weighted residuals, shape (n_responses, n_samples)."""
        if not self.basis.products:
            return self.regression.residuals
        return self.regression.residuals - (self.coef[:, None] @ self.design)[:, 0]

    @cached_property
    def unexplained_shares(self) -> FloatArray:
        """For each response, the share of its residual variance that the basis leaves."""
        return np.vecdot(self.residuals, self.residuals) + MIN_RESIDUAL_SHARE

    @cached_property
    def precisions(self) -> FloatArray:
        """For each response, the factor from a sum of squares to a chi-squared statistic.

        A binary response keeps the variance of its covariate-only fit. With the smaller variance
        of this fit, a Gaussian deviance would overstate the binomial evidence of single rows.
        """
        regression = self.regression
        return regression.sample_sizes / np.where(regression.is_binary, 1, self.unexplained_shares)

    @cached_property
    def deviance(self) -> float:
        """Minus twice the Gaussian log likelihood; about 0 for an empty basis."""
        regression, shares = self.regression, self.unexplained_shares
        return float(
            regression.sample_sizes @ np.where(regression.is_binary, shares - 1, np.log(shares))
        )

    def replace_condition(self, index: int, condition: Condition) -> Self:
        """Refit with `condition` at position `index` of the basis."""
        conditions = list(self.basis.conditions)
        conditions[index] = condition
        values, design, products = (
            self.condition_values.copy(),
            self.design.copy(),
            self.basis.products,
        )
        values[index] = condition.evaluate(self.regression.x)
        changed = [k for k, product in enumerate(products) if index in product or ~index in product]
        functions = np.array([multiply_literals(products[k], values) for k in changed])
        design[:, changed] = self.regression.project_out(functions)
        return type(self)(
            self.regression, ConditionBasis(tuple(conditions), products), values, design
        )

    def add_products(self, conditions: Sequence[Condition], products: Sequence[Product]) -> Self:
        """Refit with `conditions` and `products` appended to the basis."""
        values = np.vstack(
            [self.condition_values, *(c.evaluate(self.regression.x) for c in conditions)]
        )
        functions = np.array([multiply_literals(product, values) for product in products])
        basis = ConditionBasis(
            (*self.basis.conditions, *conditions), (*self.basis.products, *products)
        )
        design = np.concatenate([self.design, self.regression.project_out(functions)], axis=1)
        return type(self)(self.regression, basis, values, design)

    def drop_product(self, index: int) -> Self:
        """Refit without the product at position `index`."""
        basis = self.basis.select_products(
            self.basis.products[:index] + self.basis.products[index + 1 :]
        )
        kept = [self.basis.conditions.index(condition) for condition in basis.conditions]
        design = np.delete(self.design, index, axis=1)
        return replace(
            self, basis=basis, condition_values=self.condition_values[kept], design=design
        )

    def compute_slopes(self, index: int) -> FloatArray:
        """Differentiate the weighted fitted values by condition `index`: (n_responses, n)."""
        slopes = np.zeros_like(self.residuals)
        for product, coef in zip(self.basis.products, self.coef.T, strict=True):
            if sign := (index in product) - (~index in product):
                others = [literal for literal in product if literal not in (index, ~index)]
                slopes += np.outer(sign * coef, multiply_literals(others, self.condition_values))
        return slopes * self.regression.root_weights

    def compute_row_losses(self, index: int) -> tuple[FloatArray, FloatArray]:
        """Return (c, m): a row's deviance is c v^2 - 2 m v at value v of condition `index`."""
        slopes = self.compute_slopes(index)
        curvature = self.precisions @ slopes**2
        gradient = self.precisions @ (slopes * self.residuals)
        return curvature, gradient + curvature * self.condition_values[index]

    def compute_scaled_residuals(self) -> FloatArray:
        """Return single-precision rows whose sums over a region are its unadjusted scores."""
        regression = self.regression
        scale = np.sqrt(self.precisions * regression.statistic_weights)[:, None]
        return (self.residuals * regression.root_weights * scale).astype(np.float32)

    def compute_score_statistics(self, functions: FloatArray) -> FloatArray:
        """Test each row of `functions` for addition; chi-squared with one degree a response.

        The variance is the larger of the model-based and the sandwich estimate, and is multiplied
        by the design effect of the clusters.
        """
        regression = self.regression
        added = regression.project_out(functions)
        if self.basis.products:
            added -= added @ self.design.mT @ self.inverse_gram @ self.design
        norms = np.vecdot(added, added) + 1e-3
        contributions = added * self.residuals[:, None]
        scores = contributions.sum(axis=2)
        variances = np.maximum(
            np.vecdot(contributions, contributions), norms / self.precisions[:, None]
        )
        variances *= regression.compute_design_effects(added, self.residuals)
        return regression.statistic_weights @ (scores**2 / variances)
