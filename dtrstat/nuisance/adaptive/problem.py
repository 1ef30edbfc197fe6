"""The data of one step, and the regressions on them that the basis search uses."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from dtrstat.nuisance.adaptive.greedy import SMALL_SAMPLE_SIZE
from dtrstat.nuisance.adaptive.joint_regression import JointRegression, Response
from dtrstat.nuisance.adaptive.term_grid import TermGrid
from dtrstat.nuisance.base import OutcomeSample
from dtrstat.nuisance.basis_selection import build_arm_codes, select_basis
from dtrstat.utils.arm_arrays import encode_one_hot
from dtrstat.utils.linalg import invert_cholesky
from dtrstat.utils.sampling import sample_rows
from dtrstat.utils.typing import BoolArray, FloatArray, IntArray

MAX_COLUMNS = 32
MIN_COLUMNS = 8
MIN_ROWS_PER_COLUMN = 10
MAX_SCREENING_ROWS = 20_000
SCREENING_CUTOFFS = (-0.8, 0.0, 0.8)
MAX_MOMENT_SCORE = 3.0
POWER_ITERATIONS = 3
TREATMENT_SAMPLE_CAP, OUTCOME_SAMPLE_CAP = 12_000, 2_500
"""At these sample sizes, a function is significant if it explains about 0.2% and 1% of variance."""


class Outcome(NamedTuple):
    """An outcome's `values` and sample `weights`, which are 0 where it was not observed."""

    values: FloatArray
    weights: FloatArray


@dataclass(frozen=True, eq=False)
class SearchProblem:
    """The patients who face one step.

    Attributes:
        x: Standardised history, shape (n_samples, n_columns).
        origins: The standardised value of a raw 0 in each column; NaN unless its mean is positive.
        is_binary: Which columns take two values.
        arm: Index of the arm received.
        propensity: Probabilities under the plain model, shape (n_arms, n_samples).
        weights: Sample weights.
        outcomes: The parts of the outcome that follow the step, in time order.
        cluster_ids: Each row's cluster, or None for independent rows.
    """

    x: FloatArray
    origins: FloatArray
    is_binary: BoolArray
    arm: IntArray
    propensity: FloatArray
    weights: FloatArray
    outcomes: tuple[Outcome, ...]
    cluster_ids: IntArray | None = None

    def draw_subsample(self, row_count: int, seed: int) -> Self:
        """Return the problem for at most `row_count` rows, drawn from `seed`."""
        if len(self.x) <= row_count:
            return self
        rows = sample_rows(len(self.x), row_count, seed)
        return replace(
            self,
            x=np.asfortranarray(self.x[rows]),
            arm=self.arm[rows],
            propensity=self.propensity[:, rows],
            weights=self.weights[rows],
            outcomes=tuple(
                Outcome(values[rows], weights[rows]) for values, weights in self.outcomes
            ),
            cluster_ids=None if self.cluster_ids is None else self.cluster_ids[rows],
        )

    def orient_columns(self) -> tuple[Self, BoolArray]:
        """Return the problem with no column skewed to the left, and which columns were negated.

        A greedy search breaks ties by side, so this makes it invariant to a column's sign.
        """
        is_negated = np.einsum("ij,ij,ij,i->j", self.x, self.x, self.x, self.weights) < -1e-6
        signs = np.where(is_negated, -1.0, 1.0)
        return replace(self, x=self.x * signs, origins=self.origins * signs), is_negated

    @cached_property
    def arm_indicators(self) -> FloatArray:
        """Shape (n_arms, n_samples)."""
        return encode_one_hot(self.arm, len(self.propensity)).astype(float)

    @cached_property
    def grid(self) -> TermGrid:
        """The candidate terms; in a wide history, on the columns that predict a response best."""
        max_count = int(np.clip(len(self.x) // MIN_ROWS_PER_COLUMN, MIN_COLUMNS, MAX_COLUMNS))
        columns = np.arange(self.x.shape[1])
        if len(columns) > max_count:
            statistics = self.draw_subsample(MAX_SCREENING_ROWS, seed=0).screen_columns()
            columns = np.argsort(-statistics, kind="stable")[:max_count]
        return TermGrid(self.x, columns, self.origins)

    def screen_columns(self) -> FloatArray:
        """Return each column's largest marginal chi-squared statistic over a few cutoffs."""
        responses = [
            *(Outcome(row, self.weights) for row in self.arm_indicators[1:]),
            *self.outcomes,
        ]
        centered = np.array([(y - w @ y / (w.sum() + 1e-300)) * w for y, w in responses])
        centered /= np.sqrt(np.mean(centered**2, axis=1, keepdims=True)) + 1e-300
        statistics = np.zeros(self.x.shape[1])
        for cutoff in SCREENING_CUTOFFS:
            steps = (self.x > cutoff).astype(np.float32)
            counts, scores = steps.sum(axis=0), centered.astype(np.float32) @ steps
            variances = counts * (1 - counts / len(steps)) + 2
            statistics = np.maximum(statistics, (scores**2).sum(axis=0) / variances)
        return statistics

    @cached_property
    def linear_terms(self) -> FloatArray:
        """An intercept and the searched columns, shape (n_terms, n_samples)."""
        return np.vstack([np.ones(len(self.x)), self.x.T[self.grid.columns]])

    def list_treatments(self, *, is_adjusted: bool) -> list[Response]:
        """Return the arms' indicators; if `is_adjusted`, given the columns and the plain model.

        Rows at which an arm is impossible or certain have no weight in its regression.
        """
        arm_count = len(self.propensity)
        share, responses = 1.0 if arm_count == 2 else 1 - 1 / arm_count, []
        for arm in range(arm_count == 2, arm_count):
            propensity = self.propensity[arm]
            covariates = (
                np.vstack([self.linear_terms, propensity]) if is_adjusted else self.linear_terms[:1]
            )
            weights = self.weights * ((propensity > 0) & (propensity < 1))
            responses.append(
                Response(self.arm_indicators[arm], weights, covariates, TREATMENT_SAMPLE_CAP, share)
            )
        return responses

    def list_linear_outcomes(self) -> list[Response]:
        """Return the outcomes, given the searched columns and the arm."""
        covariates = np.vstack([self.linear_terms, self.arm_indicators[1:]])
        return [
            Response(values, weights, covariates, OUTCOME_SAMPLE_CAP)
            for values, weights in self.outcomes
        ]

    def list_smooth_outcomes(self) -> list[Response]:
        """Return the outcomes, given the terms that the built-in outcome model selects for them."""
        arm_count, responses = len(self.propensity), []
        for values, weights in self.outcomes:
            if weights.any():
                sample = OutcomeSample(
                    self.x, self.is_binary, self.arm, arm_count, values, weights, self.cluster_ids
                )
                basis = select_basis(sample)
                covariates = basis.evaluate_functions(self.x)[basis.term_functions]
                covariates *= build_arm_codes(arm_count)[:, self.arm][basis.term_codes]
                responses.append(Response(values, weights, covariates, OUTCOME_SAMPLE_CAP))
        return responses

    def build_regression(self, responses: Sequence[Response]) -> JointRegression:
        """Return the joint regression of `responses` on these rows."""
        return JointRegression(self.x, responses, self.cluster_ids)

    @cached_property
    def adjusted_treatments(self) -> JointRegression:
        """The regression of the arms' indicators, given the columns and the plain model."""
        return self.build_regression(self.list_treatments(is_adjusted=True))

    @cached_property
    def inverse_gram(self) -> FloatArray:
        """The inverse of the weighted Gram matrix of `linear_terms`."""
        inverse_cholesky = invert_cholesky((self.linear_terms * self.weights) @ self.linear_terms.T)
        return inverse_cholesky.T @ inverse_cholesky

    def expand_slopes(self, coef: FloatArray) -> FloatArray:
        """Map rows of `coef` on `linear_terms` to slopes on all columns; 0 for two-valued ones."""
        directions = np.zeros((len(coef), self.x.shape[1]))
        directions[:, self.grid.columns] = coef[:, 1:]
        return directions * ~self.is_binary

    @cached_property
    def treatment_slopes(self) -> FloatArray:
        """Least-squares coefficients of the arms' indicators on `linear_terms`, a row an arm."""
        return self.arm_indicators * self.weights @ self.linear_terms.T @ self.inverse_gram

    @cached_property
    def linear_statistics(self) -> FloatArray:
        """Each column's largest Wald statistic in `treatment_slopes`; 0 if it is not searched."""
        slopes, weights = self.treatment_slopes, self.weights
        residuals = self.arm_indicators - slopes @ self.linear_terms
        variances = residuals**2 @ weights**2 / weights.sum() + 1e-12
        wald = slopes**2 / np.outer(variances, self.inverse_gram.diagonal())
        statistics = np.zeros(self.x.shape[1])
        statistics[self.grid.columns] = wald[:, 1:].max(axis=0)
        return statistics

    @cached_property
    def column_penalties(self) -> list[float]:
        """For each column, minus twice the log probability that it is part of a protocol.

        The prior odds are 1 to the number of columns. In a small sample they are multiplied by the
        likelihood ratio of the column's linear effect on the arms, which the search adjusts away. A
        larger one finds the columns without it, and would only gain redundant terms in them.
        """
        statistics = self.linear_statistics * (len(self.x) < SMALL_SAMPLE_SIZE)
        return list(2 * np.log1p(len(statistics) * np.exp(-statistics / 2)))

    @cached_property
    def treatment_directions(self) -> FloatArray:
        """Least-squares slopes of the arms' indicators, shape (n_directions, n_columns).

        The slopes of a single-index model are proportional to its index (Brillinger, 1983).
        """
        return self.expand_slopes(self.treatment_slopes[int(len(self.propensity) == 2) :])

    @cached_property
    def directions(self) -> FloatArray:
        """`treatment_directions`, and two along which the first outcome is not linear.

        The outcome's own slopes mix a boundary with its linear effects, but its residuals do not.
        Their second moment gives the principal Hessian direction (Li, 1992). That vanishes for a
        boundary through the centre, for which the third moment is maximised by power iteration.
        """
        if not self.outcomes:
            return self.treatment_directions
        (values, weights), inverse_gram = self.outcomes[0], self.inverse_gram
        centered = values - weights @ values / (weights.sum() + 1e-300)
        slopes = inverse_gram @ (self.linear_terms @ (weights * centered))
        residual = weights * (centered - slopes @ self.linear_terms)
        design = self.linear_terms.clip(-MAX_MOMENT_SCORE, MAX_MOMENT_SCORE)
        eigenvalues, eigenvectors = np.linalg.eigh((design[1:] * residual) @ design[1:].T)
        principal = inverse_gram[:, 1:] @ eigenvectors[:, np.abs(eigenvalues).argmax()]
        for _ in range(POWER_ITERATIONS):
            predictor = slopes[1:] @ design[1:]
            slopes = inverse_gram @ (
                design @ (residual * predictor**2 / (predictor @ predictor + 1e-300))
            )
        return np.vstack(
            [self.treatment_directions, self.expand_slopes(np.array([principal, slopes]))]
        )
