"""Regress each arm's outcome on covariates and on sigmoids that all arms share.

A jump in prognosis then locates a boundary as well as a jump in the treatment effect does.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from dtrstat.rules.boundary.sigmoid import SHAPE_COUNT, Sigmoid, apply_sigmoid, evaluate_terms
from dtrstat.utils.linalg import invert_cholesky
from dtrstat.utils.typing import BoolArray, FloatArray, IntArray

PRECISION_LIMITS = (1e-5, 1e5)
_MAX_ACTIVE_PRECISION = 100.0
"""A coefficient with a larger prior precision counts as pruned."""
_KNOT_PRECISION = 10.0
_MIN_NOISE_VARIANCE = 1e-3
_BERNOULLI_SHARE = 0.5
_MAX_LEVERAGE = 0.9


@dataclass(frozen=True)
class BoundaryProblem:
    """The patients, in ascending order of `arm`.

    Attributes:
        z: The columns that an index may read, shape (columns, patients).
        is_binary: Which of them take two values, and so have only a linear term.
        covariates: An intercept and the linear terms of each arm, shape (covariates, patients).
        outcome: Standardised, shape (patients,).
        weights: Sample weights of mean 1.
    """

    z: FloatArray
    is_binary: BoolArray
    covariates: FloatArray
    outcome: FloatArray
    weights: FloatArray
    arm: IntArray

    @cached_property
    def arm_rows(self) -> list[slice]:
        """The rows of each arm that has any."""
        ends = np.unique(np.append(0, np.bincount(self.arm).cumsum()))
        return [slice(*pair) for pair in pairwise(ends)]

    def evaluate_terms(self, knots: FloatArray) -> FloatArray:
        """Return the terms of an index with `knots`; a binary column's curved terms are 0."""
        terms = evaluate_terms(self.z, knots)
        terms[1 + len(knots) :][np.tile(self.is_binary, SHAPE_COUNT - 1)] = 0
        return terms


@dataclass(frozen=True, eq=False)
class Boundary:
    """A `sigmoid` on the rows of `problem`, with the prior `precisions` of its coefficients."""

    problem: BoundaryProblem
    sigmoid: Sigmoid
    precisions: FloatArray

    @cached_property
    def terms(self) -> FloatArray:
        """The terms of the index, shape (terms, patients)."""
        return self.problem.evaluate_terms(self.sigmoid.knots)

    @cached_property
    def index(self) -> FloatArray:
        """The sigmoid's argument, shape (patients,)."""
        return self.sigmoid.coef @ self.terms

    @cached_property
    def values(self) -> FloatArray:
        """The sigmoid, shape (patients,)."""
        return apply_sigmoid(self.index)

    @property
    def is_active(self) -> BoolArray:
        """Which coefficients have not been pruned."""
        return self.precisions < _MAX_ACTIVE_PRECISION

    def compute_derivatives(self) -> FloatArray:
        """Differentiate the index by its coefficients, then its knots: (parameters, patients)."""
        coef, knots = self.sigmoid.coef, self.sigmoid.knots
        by_knots = coef[-len(knots) :, None] * np.sign(knots[:, None] - self.problem.z)
        return np.concatenate([self.terms, by_knots])

    def append_knot_precisions(self, precisions: FloatArray) -> FloatArray:
        """Return the coefficients' `precisions`, followed by those of the knots."""
        return np.append(precisions, np.full(len(self.sigmoid.knots), _KNOT_PRECISION))

    def replace_parameters(self, parameters: FloatArray, precisions: FloatArray) -> Boundary:
        """Return the boundary with `parameters`, the coefficients and then the knots."""
        coef, knots = np.split(parameters, [len(precisions)])
        return replace(self, sigmoid=Sigmoid(coef, knots.clip(-2, 2)), precisions=precisions)


class BoundaryFit:
    """The regression of `problem` on `boundaries`, under the row `weights`.

    Attributes:
        values: Each sigmoid, shape (boundaries, patients).
        jumps: Its coefficient in each patient's arm, of the same shape.
        residual: Unweighted, shape (patients,).
        projectors: For each arm, orthonormal rows that span its weighted design.
    """

    def __init__(
        self, problem: BoundaryProblem, boundaries: tuple[Boundary, ...], weights: FloatArray
    ) -> None:
        self.problem, self.boundaries, self.weights = problem, boundaries, weights
        self.values = np.array([b.values for b in boundaries]).reshape(-1, len(weights))
        self.root_weights, self.jumps = np.sqrt(weights), np.empty_like(self.values)
        self.residual, self.projectors = problem.outcome.copy(), list[FloatArray]()
        design = np.concatenate([problem.covariates, self.values])
        weighted, response = design * self.root_weights, problem.outcome * self.root_weights
        ridge = 1e-3 * weights.mean() * np.eye(len(design))
        for rows in problem.arm_rows:
            root = invert_cholesky(weighted[:, rows] @ weighted[:, rows].T + ridge)
            self.projectors.append(root @ weighted[:, rows])
            coef = self.projectors[-1] @ response[rows] @ root
            self.residual[rows] -= coef @ design[:, rows]
            self.jumps[:, rows] = coef[len(problem.covariates) :, None]

    @cached_property
    def slopes(self) -> FloatArray:
        """The fitted values' derivatives by each index, shape (boundaries, patients)."""
        return self.jumps * self.values * (1 - self.values)

    @cached_property
    def residual_sum(self) -> float:
        """The residual sum of squares under the sample weights."""
        return float(self.problem.weights @ self.residual**2)

    def estimate_row_weights(self) -> FloatArray:
        """Return the sample weights over each row's variance.

        A patient's side of a boundary is uncertain, which adds a Bernoulli variance to the noise.
        Without it, the misfit next to a sharp boundary would count as evidence for more terms.
        """
        row_count, coef_count = len(self.weights), sum(map(len, self.projectors))
        noise = float(np.average(self.residual**2, weights=self.weights))
        noise = max(noise * row_count / max(row_count - coef_count, 1), _MIN_NOISE_VARIANCE)
        variances = noise + _BERNOULLI_SHARE * (self.jumps * self.slopes).sum(axis=0)
        return self.problem.weights / variances

    def project_out(self, functions: FloatArray) -> FloatArray:
        """Weight `functions`, shape (functions, patients), and remove each arm's design."""
        weighted = functions * self.root_weights
        for rows, projector in zip(self.problem.arm_rows, self.projectors, strict=True):
            weighted[:, rows] -= weighted[:, rows] @ projector.T @ projector
        return weighted

    @cached_property
    def _leverage(self) -> FloatArray:
        return np.concatenate([np.vecdot(p.T, p.T) for p in self.projectors])

    @cached_property
    def index_influence(self) -> FloatArray:
        """How far each patient's outcome moved their own indices, to first order.

        The shape is (boundaries, patients). An index less this is its leave-one-out estimate.
        """
        if not self.boundaries:
            return self.values
        derivatives, precisions = [], []
        for boundary in self.boundaries:
            is_active = boundary.is_active
            is_active = np.append(is_active, is_active[-len(self.problem.z) :])
            derivatives.append(boundary.compute_derivatives()[is_active])
            precisions.append(boundary.append_knot_precisions(boundary.precisions)[is_active])
        counts, design = np.array([*map(len, precisions)]), np.concatenate(derivatives)
        jacobian = self.project_out(design * self.slopes.repeat(counts, axis=0))
        root = invert_cholesky(jacobian @ jacobian.T + np.diag(np.concatenate(precisions)))
        whitened = root @ jacobian
        leverage = np.minimum(self._leverage + np.vecdot(whitened.T, whitened.T), _MAX_LEVERAGE)
        changes = (root.T @ whitened) * design
        totals = np.add.reduceat(changes, counts.cumsum() - counts)
        return totals * (self.residual * self.root_weights / (1 - leverage))

    @cached_property
    def held_out_error(self) -> float:
        """The approximate leave-one-out sum of squared errors."""
        indices = np.array([b.index for b in self.boundaries]).reshape(self.values.shape)
        changes = self.values - apply_sigmoid(indices - self.index_influence)
        errors = self.residual + (self.jumps * changes).sum(axis=0)
        errors /= 1 - np.minimum(self._leverage, _MAX_LEVERAGE)
        return float(self.problem.weights @ errors**2) + 1e-12
