"""Sharp, oblique or curved boundaries, one of the classes among which `Auto` chooses."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import compress

import numpy as np

from dtrstat.policy.rule import Rule
from dtrstat.rules.boundary.regression import BoundaryProblem
from dtrstat.rules.boundary.search import find_boundaries
from dtrstat.rules.boundary.sigmoid import Sigmoid, apply_sigmoid
from dtrstat.rules.checks import check_shape
from dtrstat.rules.nonlinear import CandidateFit, NonlinearLearner
from dtrstat.rules.penalized_basis import build_centered_basis, generate_ridge_candidates
from dtrstat.rules.quantile_transform import QuantileTransform, fit_quantile_transform
from dtrstat.rules.selection import FeatureSelection
from dtrstat.utils.arm_arrays import take_per_patient
from dtrstat.utils.linalg import add_intercept, make_row_chunks
from dtrstat.utils.typing import FloatArray, IntArray

_MAX_INDEX_COLUMNS, _COVARIATE_LIMITS, _ROWS_PER_COEFFICIENT = 10, (3, 20), 12


@dataclass(frozen=True, eq=False)
class BoundaryRule(Rule):
    """Scores that are linear in 1, the transformed columns, and `sigmoids` of the first few."""

    transform: QuantileTransform
    sigmoids: tuple[Sigmoid, ...]
    coef: FloatArray
    name = "boundary"

    @property
    def display_name(self) -> str:
        return "sigmoid boundary"

    def __post_init__(self) -> None:
        self.transform.check_columns(self.columns)
        check_shape("coefficients", self.coef, None, 1 + len(self.columns) + len(self.sigmoids))
        if any(len(sigmoid.knots) > len(self.columns) for sigmoid in self.sigmoids):
            raise ValueError("a sigmoid must have at most one knot for each column of the rule")

    def compute_scores(self, x: FloatArray) -> FloatArray:
        z = self.transform(x)
        sigmoids = apply_sigmoid(_compute_indices(self.sigmoids, z))
        return self.coef @ np.concatenate([add_intercept(z).T, sigmoids])


@dataclass(frozen=True)
class SigmoidBoundaries(NonlinearLearner):
    """A linear score plus jumps at a few boundaries, which are found in the arms' outcomes.

    The sizes of the jumps are fitted to the doubly robust scores. Each patient's sigmoids are
    leave-one-out estimates in that fit, so that its held-out scores compare with other classes'.
    """

    name = "boundary"
    is_differentiable = False

    def generate_candidates(self, selection: FeatureSelection) -> Iterator[CandidateFit]:
        z, (sigmoids, rows, influence) = selection.z, _find_sigmoids(selection)
        indices = _compute_indices(sigmoids, z)
        indices[:, rows] -= influence
        width, columns, transform = 1 + z.shape[1], selection.design_columns, selection.transform

        def build_rule(coef: FloatArray) -> Rule:
            is_used = np.append(np.ones(width, bool), coef[:, width:].any(axis=0))
            used = tuple(compress(sigmoids, is_used[width:]))
            return BoundaryRule(columns, transform, used, coef[:, is_used])

        groups = np.append(selection.groups, np.full(len(sigmoids), -1))
        labels = np.append(selection.groups, -1 - np.arange(len(sigmoids)))
        blocks = np.unique(labels, return_inverse=True)[1]
        features = [z.T, apply_sigmoid(indices)]
        basis = build_centered_basis(selection, features, groups, blocks, build_rule)
        yield next(generate_ridge_candidates(selection, basis))


def _compute_indices(sigmoids: tuple[Sigmoid, ...], z: FloatArray) -> FloatArray:
    """Return the indices of `sigmoids` at `z`, (patients, columns), as (sigmoids, patients)."""
    indices = np.empty((len(sigmoids), len(z)))
    for rows in make_row_chunks(len(z)):
        for index, sigmoid in zip(indices, sigmoids, strict=True):
            index[rows] = sigmoid.compute_index(z[rows].T)
    return indices


def _find_sigmoids(selection: FeatureSelection) -> tuple[tuple[Sigmoid, ...], IntArray, FloatArray]:
    """Return the sigmoids, the rows searched, and their `BoundaryFit.index_influence`.

    The search also reads prognostic columns, to lower the noise; the sigmoids returned do not.
    """
    features, tuning = selection.features, selection.tuning_scores
    order = np.argsort(tuning.arm, kind="stable")
    rows, scores = (
        np.arange(len(selection.z))[selection.tuning_rows][order],
        tuning.select_rows(order),
    )
    outcome = take_per_patient(scores.q_values, scores.arm) + scores.residual
    if not len(selection.indices) or not outcome.std():
        return (), rows, np.empty((0, len(rows)))
    count = int(np.clip(len(rows) / _ROWS_PER_COEFFICIENT / scores.arm_count, *_COVARIATE_LIMITS))
    prognostic = _rank_prognostic_columns(selection)[: max(count - len(selection.indices), 0)]
    x = features.x[np.ix_(rows, prognostic)]
    z = np.column_stack(
        [selection.z[rows, :count], fit_quantile_transform(x, selection.options.seed)(x)]
    )
    width = min(z.shape[1], _MAX_INDEX_COLUMNS)
    is_binary = features.is_binary[np.append(selection.indices, prognostic)[:width]]
    covariates, weights = add_intercept(z).T, scores.weights / scores.weights.mean()
    outcome = (outcome - outcome.mean()) / outcome.std()
    fit = find_boundaries(
        BoundaryProblem(
            covariates[1 : 1 + width], is_binary, covariates, outcome, weights, scores.arm
        )
    )
    sigmoids = (b.sigmoid.truncate_columns(len(selection.indices)) for b in fit.boundaries)
    return tuple(sigmoids), rows, fit.index_influence


def _rank_prognostic_columns(selection: FeatureSelection) -> IntArray:
    """Return the unselected columns, by descending covariance with the predicted outcome."""
    features, scores = selection.features, selection.tuning_scores
    x, prognosis = features.x[selection.tuning_rows], scores.q_values.mean(axis=0)
    prognosis = prognosis - prognosis.mean()
    statistics = (prognosis @ x) ** 2 + (prognosis @ np.abs(x)) ** 2
    order = np.argsort(-statistics, kind="stable")
    return order[~np.isin(order, selection.indices) & (features.inverse_scale[order] > 0)]
