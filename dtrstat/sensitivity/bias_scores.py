"""Scores for the largest bias that confounding of strength gamma can cause in a regime's value.

At one step, the largest mean of Z under the marginal sensitivity model is at most the unconfounded
mean of Z + (1 - propensity) * loss(Z - q), for any function q of the history, with equality at the
gamma / (1 + gamma) quantile. The loss has slope gamma - 1 above 0 and 1 / gamma - 1 below it.
Applying that increasing map for each step in time order bounds the value, whatever the quantiles.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dtrstat.sensitivity.regime_arrays import RegimeArrays
from dtrstat.utils.typing import FloatArray, IntArray

_RAMP_WIDTH = 0.2
"""A binary quantile moves between its two values over this relative range of probabilities."""


def transform_outcome(
    outcome: FloatArray, quantiles: FloatArray, deviation_probability: FloatArray, gamma: float
) -> FloatArray:
    """Return the outcome whose unconfounded mean bounds that of `outcome` from above.

    Args:
        outcome: Shape (patients,).
        quantiles, deviation_probability: Shape (steps, patients).
        gamma: The largest odds ratio, at least 1.
    """
    rows = np.vstack([quantiles, outcome])
    for probability in deviation_probability:
        # The later quantiles pass through the map too, and so stay quantiles of its result.
        excess, rows = rows[1:] - rows[0], rows[1:]
        rows = rows + probability * excess * _compute_loss_slope(excess, gamma)
    return rows[0]


def _compute_loss_slope(excess: FloatArray, gamma: float) -> FloatArray:
    return np.where(excess > 0, gamma - 1, 1 / gamma - 1)


@dataclass(frozen=True)
class _Stratum:
    """The patients who reach step `index` under the regime, with one value of `is_shared`.

    Attributes:
        rows, mean, scale: Their cohort indices, and their outcome's predicted mean and deviation.
        followers: Indices in `rows` of those who follow the regime to the end, by `residuals`.
        residuals: The followers' standardised residuals, ascending.
        training_weights: Their weights in the fit for each fold, shape (folds, followers).
    """

    index: int
    is_shared: bool
    rows: IntArray
    mean: FloatArray
    scale: FloatArray
    followers: IntArray
    residuals: FloatArray
    training_weights: FloatArray

    @cached_property
    def follower_rows(self) -> IntArray:
        """The followers' cohort indices."""
        return self.rows[self.followers]


class BiasScorer:
    """Scores the upper bound on the value of the regime of `arrays`, less its usual estimate."""

    def __init__(self, arrays: RegimeArrays) -> None:
        self.arrays, self.outcome = arrays, arrays.outcome - arrays.offset
        strata = (
            self._build_stratum(index, is_shared)
            for index in range(len(arrays.arms))
            for is_shared in (False, True)
        )
        self._strata = [stratum for stratum in strata if len(stratum.rows)]

    def _build_stratum(self, index: int, is_shared: bool) -> _Stratum:
        arrays = self.arrays
        is_reached = (arrays.arms[index] >= 0) & (arrays.ip_weights[index] > 0)
        rows = np.flatnonzero(is_reached & (arrays.is_shared[index] == is_shared))
        mean: FloatArray = np.zeros(len(rows))
        scale: FloatArray = np.ones(len(rows))
        if not is_shared:  # Before the regimes diverge, the offset is not part of the history.
            mean, scale = arrays.mean[index, rows] - arrays.offset[rows], arrays.scale[index, rows]
        weights = arrays.weights[rows] * arrays.ip_weights[-1, rows]
        residuals = (self.outcome[rows] - mean) / scale
        order = residuals.argsort(kind="stable")
        followers = order[weights[order] > 0]
        folds, fold_ids = np.arange(arrays.fold_ids.max() + 1), arrays.fold_ids[rows]
        training_weights = weights[followers] * (fold_ids[followers] != folds[:, None])
        return _Stratum(
            index, is_shared, rows, mean, scale, followers, residuals[followers], training_weights
        )

    def compute_scores(self, gamma: float) -> FloatArray:
        """Return scores, shape (patients,), whose weighted mean is the largest bias at `gamma`."""
        probability, ip_weights = self.arrays.deviation_probability, self.arrays.ip_weights
        quantiles, expected_losses = self._fit_quantiles(gamma)
        transformed = transform_outcome(self.outcome, quantiles, probability, gamma)
        bias = transformed - self.outcome
        scores = ip_weights[-1] * bias
        for stratum in self._strata:
            index, rows, follower_rows = stratum.index, stratum.rows, stratum.follower_rows
            before, after = ip_weights[index, rows], ip_weights[index + 1, rows]
            deviation, loss = probability[index, rows], expected_losses[index, rows]
            past = quantiles[:index, rows], probability[:index, rows]
            past_bias = transform_outcome(stratum.mean, *past, gamma) - stratum.mean
            features = np.stack([np.ones(len(rows)), past_bias, deviation * loss])
            predicted = self._predict_held_out(stratum, features, bias[follower_rows])
            scores[rows] += (before - after) * predicted.clip(0, bias[follower_rows].max(initial=0))
            if deviation.any():
                # The map depends on the propensity, linearly; this term cancels that error.
                without_step = probability[:, follower_rows]
                without_step[index] = 0
                outcome, follower_quantiles = (
                    self.outcome[follower_rows],
                    quantiles[:, follower_rows],
                )
                reduced = transform_outcome(outcome, follower_quantiles, without_step, gamma)
                share = transformed[follower_rows] - reduced
                predicted = self._predict_held_out(stratum, features[2:], share)
                derivative = predicted / np.where(deviation > 0, deviation, 1)
                scores[rows] -= before * ((after > 0) - (1 - deviation)) * derivative
        return scores

    def _fit_quantiles(self, gamma: float) -> tuple[FloatArray, FloatArray]:
        """Return the quantiles, and what their expected loss is proportional to; (steps, patients).

        A step's quantile is that of the outcome under the worst case of the later steps.
        """
        arrays = self.arrays
        quantiles, losses = np.zeros(arrays.mean.shape), np.zeros(arrays.mean.shape)
        density_ratio = np.ones(len(self.outcome))
        for stratum in reversed(self._strata):
            index, rows = stratum.index, stratum.rows
            deviation = arrays.deviation_probability[index, rows]
            if not deviation.any():
                continue
            if arrays.is_binary and not stratum.is_shared:
                quantile, loss = self._compute_binary_quantile(stratum, gamma)
            else:
                factors = deviation * stratum.scale * density_ratio[rows]
                by_fold = _compute_residual_quantiles(stratum, factors, gamma / (1 + gamma))
                fold_ids = arrays.fold_ids[rows]
                quantile, loss = stratum.mean + stratum.scale * by_fold[fold_ids], stratum.scale
                if not stratum.is_shared:
                    offset = arrays.offset[rows]
                    quantile = np.clip(quantile + offset, *arrays.extremes) - offset
            quantiles[index, rows], losses[index, rows] = quantile, loss
            slope = _compute_loss_slope(self.outcome[rows] - quantile, gamma)
            density_ratio[rows] *= 1 + deviation * slope
        return quantiles, losses

    def _compute_binary_quantile(
        self, stratum: _Stratum, gamma: float
    ) -> tuple[FloatArray, FloatArray]:
        """Return the quantile of a binary outcome in `stratum`, and its relative expected loss."""
        arrays, (low, high) = self.arrays, self.arrays.extremes
        offset = arrays.offset[stratum.rows]
        rate = np.clip((stratum.mean + offset - low) / (high - low), 0, 1)
        worst_rate, reached = rate, arrays.weights * arrays.ip_weights
        for later in range(len(arrays.arms) - 1, stratum.index, -1):
            total = max(float(reached[later].sum()), 1e-300)
            deviation = reached[later] @ arrays.deviation_probability[later] / total
            increase = np.minimum((gamma - 1) * worst_rate, (1 - 1 / gamma) * (1 - worst_rate))
            worst_rate = worst_rate + deviation * increase
        level = np.clip(0.5 + (worst_rate * (1 + gamma) - 1) / _RAMP_WIDTH, 0, 1)
        loss = gamma * rate * (1 - level) + (1 - rate) * level
        return low + (high - low) * level - offset, loss

    def _predict_held_out(
        self, stratum: _Stratum, features: FloatArray, target: FloatArray
    ) -> FloatArray:
        """Predict `target`, known for the followers, by a regression on the other folds.

        Args:
            features: Shape (columns, patients of `stratum`).
        """
        norms = np.sqrt(np.mean(features**2, axis=1, keepdims=True))
        features = features / np.where(norms > 0, norms, 1)
        x, weights = features[:, stratum.followers], stratum.training_weights
        weighted = x * weights[:, None, :]
        ridge = weights.sum(axis=1) / max(len(target), 1) + 1e-12
        gram = weighted @ x.T + ridge[:, None, None] * np.eye(len(x))
        coef = np.linalg.solve(gram, weighted @ target[:, None])[..., 0]
        fold_ids = self.arrays.fold_ids[stratum.rows]
        return np.einsum("ij,ji->i", coef[fold_ids], features)


def _compute_residual_quantiles(stratum: _Stratum, factors: FloatArray, level: float) -> FloatArray:
    """Return for each fold the `level` quantile of the other folds' residuals in `stratum`.

    `factors`, shape (patients of `stratum`,), multiply the weights.
    """
    quantiles = np.zeros(len(stratum.training_weights))
    for fold, weights in enumerate(stratum.training_weights * factors[stratum.followers]):
        if (is_used := weights > 0).any():
            used = weights[is_used]
            midpoints = used.cumsum() - used / 2
            quantiles[fold] = np.interp(level * used.sum(), midpoints, stratum.residuals[is_used])
    return quantiles
