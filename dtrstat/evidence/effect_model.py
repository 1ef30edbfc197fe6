"""A Gaussian-process regression of treatment effects, whose intervals allow for its bias."""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np

from dtrstat.evidence.effect_basis import (
    EffectBasis,
    EffectScreening,
    RankTransform,
    Resolution,
    build_effect_basis,
    screen_effects,
)
from dtrstat.objectives.contrasts import iterate_unit_scores
from dtrstat.utils.arm_arrays import compute_effective_sample_size
from dtrstat.utils.linalg import add_intercept, invert_cholesky, make_row_chunks, solve_symmetric
from dtrstat.utils.typing import BoolArray, FloatArray, IntArray

_ITERATION_COUNT = 12
_CONSTANT_VARIANCE, _MIN_VARIANCE, _MIN_NOISE_VARIANCE = 100.0, 1e-10, 1e-6
"""Relative to the mean squared response."""
_MARGIN, _INTERACTION_MARGIN = 0.6, 1.25
"""Standard errors added to each variance component for the intervals. The second applies if the
effect is curved in several columns, which then often interact in ways too fine to detect."""


@dataclass(frozen=True)
class ContrastSample:
    """The difference between two arms' AIPW scores, for the patients who may receive both.

    Attributes:
        rows: The patients' indices among those who faced the decision.
        x: Their standardised columns, shape (patients, columns).
        response: The second arm's score less the first's, in outcome units.
        weights: The sample weights times the precision of `response`.
        cluster_ids: Each patient's cluster; None if patients are independent.
    """

    rows: IntArray
    x: FloatArray
    response: FloatArray
    weights: FloatArray
    cluster_ids: IntArray | None

    @cached_property
    def transform(self) -> RankTransform:
        """The ranks of `x`."""
        return RankTransform.from_sample(self.x)

    @cached_property
    def screening(self) -> EffectScreening:
        """The columns and pairs on which `response` depends."""
        return screen_effects(self.x, self.transform, self.response, self.weights)

    def select_rows(self, indices: IntArray) -> ContrastSample:
        """Return the sample of the patients at `indices`."""
        clusters = None if self.cluster_ids is None else self.cluster_ids[indices]
        x, weights = self.x.T.take(indices, axis=1).T, self.weights[indices]
        return ContrastSample(self.rows[indices], x, self.response[indices], weights, clusters)


@dataclass(frozen=True)
class StageScores:
    """The cross-fitted AIPW scores of one decision, averaged over the splits into folds.

    Attributes:
        aipw_scores, propensity: Shape (arms, patients); an infeasible arm's propensity is 0.
        weights, cluster_ids: As in `ArmScores`.
        feasible_mask: Shape (arms, patients).
    """

    aipw_scores: FloatArray
    propensity: FloatArray
    weights: FloatArray
    cluster_ids: IntArray | None
    feasible_mask: BoolArray

    def build_contrasts(self, x: FloatArray) -> dict[tuple[int, int], ContrastSample]:
        """Return a sample on the columns `x` for each pair of arms that some patients may receive.

        The precisions are projected on `x`. If they varied with the rest of the history, the
        regression would estimate a reweighted effect.
        """
        samples, propensity = {}, np.maximum(self.propensity, 1e-6)
        all_rows = np.arange(len(x))
        for first, second in combinations(range(len(propensity)), 2):
            rows = np.flatnonzero(self.feasible_mask[first] & self.feasible_mask[second])
            if len(rows) < 2:
                continue
            log_variance = np.log(1 / propensity[first] + 1 / propensity[second])[rows]
            response = self.aipw_scores[second] - self.aipw_scores[first]
            sample = ContrastSample(all_rows, x, response, self.weights, self.cluster_ids)
            sample = sample.select_rows(rows)
            if np.ptp(log_variance) > 1e-9:
                features = add_intercept(sample.x)
                fitted = features @ solve_symmetric(features.T @ features, log_variance @ features)
                sample.weights[:] *= np.exp(-fitted.clip(log_variance.min(), log_variance.max()))
            samples[first, second] = sample
        return samples


@dataclass(frozen=True)
class EffectModel:
    """The posterior of the coefficients of `basis`, with variances by marginal likelihood.

    Attributes:
        coef: The posterior mean, in outcome units.
        components: The variance components, in squared outcome units.
        information: The likelihood's precision matrix, for the weights `precisions`.
        covariance: The posterior covariance.
        precisions: Each patient's weight over the noise variance.
    """

    sample: ContrastSample
    basis: EffectBasis
    coef: FloatArray
    components: FloatArray
    information: FloatArray
    covariance: FloatArray
    precisions: FloatArray

    def predict_effects(self, x: FloatArray) -> FloatArray:
        """Return the effects for the standardised columns `x`, shape (patients, columns)."""
        chunks = (self.basis.evaluate_functions(x[rows]) for rows in make_row_chunks(len(x)))
        return np.concatenate([self.coef @ functions for functions in chunks])

    def predict_with_errors(self, x: FloatArray) -> FloatArray:
        """Return the effects for `x` above their root mean squared errors, shape (2, patients).

        The error adds the sampling variance, the squared bias from shrinkage that the prior
        expects, and the prior variance of the frequencies that the basis leaves out. The prior's
        components are raised by a share of their standard errors, since estimates of 0 are too low.
        """
        loadings, smoother = self.basis.loadings, self.covariance @ self.information
        projection = self.information - self.information @ smoother
        fisher_information = ((projection * projection @ loadings) * loadings).sum(axis=0) / 2
        errors = 1 / np.sqrt(fisher_information + self.components[0] ** -2.0)
        has_curves = self.sample.screening.curved_column_count > 1
        components = self.components + errors * (_INTERACTION_MARGIN if has_curves else _MARGIN)
        shrinkage = np.eye(len(smoother)) - smoother
        bias = (shrinkage * (loadings @ components)) @ shrinkage.T
        model_variance = smoother @ self.covariance
        robust_variance = self.covariance @ self._compute_score_variance() @ self.covariance
        # The robust variance is too low where patients or clusters are few, so the larger is used.
        matrices = robust_variance + bias, model_variance + bias
        result = np.empty((2, len(x)))
        for rows in make_row_chunks(len(x)):
            functions = self.basis.evaluate_functions(x[rows])
            variances = [np.einsum("ij,ij->j", m @ functions, functions) for m in matrices]
            result[:, rows] = self.coef @ functions, np.max(variances, axis=0)
        result[1] = np.sqrt(result[1].clip(0) + self.basis.tail_variances @ components)
        return result

    def _compute_score_variance(self) -> FloatArray:
        """Return the sum of the squared scores of patients or clusters, corrected for leverage."""
        sample, size = self.sample, len(self.coef)
        functions = self.basis.evaluate_functions(sample.x)
        residuals = self.precisions * (sample.response - self.coef @ functions)
        variance = np.zeros((size, size))
        for [scores] in iterate_unit_scores(residuals[None], functions.T, sample.cluster_ids):
            variance += scores @ scores.T
        parameter_count = float(np.vdot(self.covariance, self.information))
        return variance * len(residuals) / max(len(residuals) - parameter_count, 1)


def fit_effect_model(sample: ContrastSample, resolution: Resolution) -> EffectModel:
    """Regress the response of `sample` on a basis of `resolution`, by MacKay's fixed point."""
    basis = build_effect_basis(sample.transform, sample.screening, resolution)
    sample_size = compute_effective_sample_size(sample.weights)
    weights = sample.weights * (sample_size / sample.weights.sum())
    loadings, roots = basis.loadings, np.sqrt(weights)
    gram, moment = np.zeros((len(loadings), len(loadings))), np.zeros(len(loadings))
    for rows in make_row_chunks(len(weights)):
        functions = basis.evaluate_functions(sample.x[rows])
        functions *= roots[rows]
        gram += functions @ functions.T
        moment += functions @ (roots * sample.response)[rows]
    total = float(weights @ sample.response**2)
    noise_variance = scale = total / sample_size or 1e-60
    components = scale / (10 * loadings.shape[1] * loadings.sum(axis=0))
    for _ in range(_ITERATION_COUNT):
        components[0] = _CONSTANT_VARIANCE * scale
        prior, information = loadings @ components, gram / noise_variance
        deviations, precisions = np.sqrt(prior), weights / noise_variance
        root = invert_cholesky(np.eye(len(prior)) + information * np.outer(deviations, deviations))
        determined = np.maximum(1 - (root * root).sum(axis=0), 1e-9)
        root *= deviations
        coef = (root @ moment) @ root / noise_variance
        components[1:] *= ((coef / prior) ** 2 @ loadings / (determined / prior @ loadings))[1:]
        components = components.clip(_MIN_VARIANCE * scale, _CONSTANT_VARIANCE * scale)
        residual_sum = total - float(coef @ (2 * moment - gram @ coef))
        noise_variance = residual_sum / max(sample_size - float(determined.sum()), 1)
        noise_variance = max(noise_variance, _MIN_NOISE_VARIANCE * scale)
    return EffectModel(sample, basis, coef, components, information, root.T @ root, precisions)
