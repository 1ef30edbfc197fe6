"""Reduce the variance of the pseudo-outcome from which a stage's rule is learned.

The AIPW pseudo-outcome has components whose mean is the same under every arm if a model is right.
Each is kept to the extent that score tests relate it to the contrasts. Reported values keep all.
"""

from collections.abc import Iterator

import numpy as np
from scipy.special import expit

from dtrstat.induction.decision_data import DecisionData
from dtrstat.induction.follow_up_data import FollowUpData
from dtrstat.induction.step_data import StepData
from dtrstat.solvers.spike_slab import SpikeSlabPosterior
from dtrstat.utils.arm_arrays import encode_one_hot, take_per_patient
from dtrstat.utils.linalg import compute_gram, make_row_chunks
from dtrstat.utils.sampling import sample_rows
from dtrstat.utils.typing import FloatArray, IntArray

_UNDETECTED_BIAS = 0.01
"""The bias that a term may remove although no test detects it, in its standard deviations."""
_PRODUCT_PRIOR_ODDS = 0.1
"""The prior odds that the later residuals are related to a product of two columns."""
_PRIOR_ODDS = np.array([2, 0.1])
"""The prior odds that each residual term is related to a decision's contrasts."""
_HUBER_DELTA, _MIN_VARIANCE_RATIO = 1.5, 1.25
_MAX_TAIL_TEST_ROWS, _MAX_DISCRETE_VALUES = 5000, 20


class ResidualTerms:
    """The components of later steps' AIPW pseudo-outcomes that are not yet in the value.

    Attributes:
        terms: Shape (2, `patient_count`): the later residuals, which Q-learning omits; then their
            inverse-propensity correction, which dWOLS also omits.
    """

    def __init__(self, patient_count: int) -> None:
        self.terms = np.zeros((2, patient_count))

    def estimate_shrinkage(self, step: DecisionData, is_linear: bool) -> FloatArray:
        """Return the share of each term to keep at `step`, for a rule class that `is_linear`."""
        terms = self.terms[:, step.rows]
        if not terms.any():
            return np.zeros(2)
        residual, correction = _estimate_posterior_shrinkage(step, terms, _PRIOR_ODDS)
        if not is_linear and step.rule_features.x.shape[1] > 1:
            residual = max(residual, _estimate_product_shrinkage(step, terms[0]))
        # A stage with no outcome of its own is expected to act on the later ones.
        minimum = _compute_min_shrinkage(step) if step.reward.any() else 1.0
        return np.array([max(residual, minimum), correction])

    def transfer_terms(self, value: FloatArray, factors: FloatArray) -> None:
        """Move the share `factors` of each term into the whole cohort's `value`, in place."""
        if factors.any():
            value += factors @ self.terms
            self.terms *= 1 - factors[:, None]

    def winsorize_target(
        self, step: DecisionData, target: FloatArray, q_values: FloatArray, factor: float
    ) -> FloatArray:
        """Return `target` with the share `factor` of its residual tails; the rest joins `terms`."""
        removed = (1 - factor) * _compute_tails(step, target - take_per_patient(q_values, step.arm))
        self.terms[0, step.rows] += removed
        return target - removed

    def propagate_value(
        self, step: StepData, target: FloatArray, q_values: FloatArray, arms: IntArray
    ) -> FloatArray:
        """Return the `q_values` of `arms`, and add the rest of the pseudo-outcome to `terms`."""
        if isinstance(step, FollowUpData):  # Its Q-values predict nothing, so nothing is shrunk.
            self.terms[:, step.rows] *= step.exit_weights
            return step.propagate_value(target, q_values, arms)
        predicted = take_per_patient(q_values, arms)
        modeled = step.propagate_modeled_value(target, q_values, arms)
        self.terms[0, step.rows] += modeled - predicted
        self.terms[1, step.rows] += step.propagate_value(target, q_values, arms) - modeled
        return predicted


def estimate_tail_shrinkage(
    step: DecisionData, target: FloatArray, q_values: FloatArray, outcomes: FloatArray
) -> float:
    """Return the share of the tails of `target` less `q_values` to keep: 1 unless they are heavy.

    If a sample of `outcomes` has few distinct values, the rare ones, such as death, are signal.
    """
    residual = target - take_per_patient(q_values, step.arm)
    subset = residual[sample_rows(len(residual), _MAX_TAIL_TEST_ROWS, step.seed)]
    is_light_tailed = subset.var() <= _MIN_VARIANCE_RATIO * _compute_huber_residual(subset).var()
    if is_light_tailed or len(set(outcomes)) <= _MAX_DISCRETE_VALUES:
        return 1.0
    tails = _compute_tails(step, residual)[None]
    factor = float(_estimate_posterior_shrinkage(step, tails, np.ones(1))[0])
    return max(factor, _compute_min_shrinkage(step))


def _compute_huber_residual(residual: FloatArray) -> FloatArray:
    """Return Huber's pseudo-residuals, which move one for one with a shift in a `residual` row."""
    centered = residual - np.median(residual, axis=-1, keepdims=True)
    limit = _HUBER_DELTA * np.abs(centered).mean(axis=-1, keepdims=True)
    return centered.clip(-limit, limit) / np.mean(np.abs(centered) <= limit, axis=-1, keepdims=True)


def _compute_tails(step: DecisionData, residual: FloatArray) -> FloatArray:
    """Return what clipping removes from `residual`, less each arm's mean: rare harms count.

    In a batch of bootstrap refits, each copy of the patients of `step` is clipped separately.
    """
    copies = residual.reshape(-1, len(step.x))
    excess = (copies - _compute_huber_residual(copies)).ravel()
    cells = step.arm + step.arm_count * np.arange(len(copies)).repeat(len(step.x))
    totals = np.maximum(np.bincount(cells, step.weights), 1e-300)
    return excess - (np.bincount(cells, step.weights * excess) / totals)[cells]


def _compute_min_shrinkage(step: DecisionData) -> float:
    """Return the share b^2 / (b^2 + 1 / n) that minimises the squared error under a bias b."""
    return _UNDETECTED_BIAS**2 / (_UNDETECTED_BIAS**2 + 1 / len(step.x))


def _estimate_posterior_shrinkage(
    step: DecisionData, terms: FloatArray, prior_odds: FloatArray
) -> FloatArray:
    """Return, for each row of `terms`, the posterior share of its strongest contrast that is real.

    The contrasts are score tests of the arm, alone and crossed with each column and its absolute
    value. `prior_odds` are the odds that a term has any.
    """
    features, sums, variances = step.rule_features, np.zeros(1), np.full(1, 1e-300)
    for x, products in _iterate_arm_products(step, terms):
        absolute = np.abs(x[~features.is_binary]) - np.sqrt(2 / np.pi)
        basis = np.concatenate([np.ones((1, x.shape[1])), x, absolute]).T
        sums = sums + products @ basis
        variances = variances + (products * products).sum(axis=1) @ (basis * basis)
    ratios = zip(np.square(sums).sum(axis=1) / variances, prior_odds, strict=True)
    return np.array([_compute_posterior_share(step, row, odds) for row, odds in ratios])


def _estimate_product_shrinkage(step: DecisionData, term: FloatArray) -> float:
    """As `_estimate_posterior_shrinkage`, for the arm crossed with each product of two columns."""
    sums, variances = np.zeros(1), np.full(1, 1e-300)
    for x, [products] in _iterate_arm_products(step, term[None]):
        sums = sums + np.array([compute_gram(x.T, row) for row in products])
        variances = variances + compute_gram((x * x).T, (products * products).sum(axis=0))
    ratios = np.square(sums).sum(axis=0) / variances
    pairs = np.triu_indices(len(ratios), 1)
    return _compute_posterior_share(step, ratios[pairs], _PRODUCT_PRIOR_ODDS)


def _iterate_arm_products(
    step: DecisionData, terms: FloatArray
) -> Iterator[tuple[FloatArray, FloatArray]]:
    """Yield chunks of the rule's columns, and of the centred `terms` times the arm's residual.

    Their shapes are (columns, patients) and (terms, arms, patients).
    """
    weights = step.weights
    arm_residual = encode_one_hot(step.arm, step.arm_count) - step.propensity
    centered = (terms - (terms @ weights / weights.sum())[:, None]) * weights
    for rows in make_row_chunks(len(weights)):
        yield step.rule_features.x[rows].T, centered[:, None, rows] * arm_residual[:, rows]


def _compute_posterior_share(step: DecisionData, ratios: FloatArray, prior_odds: float) -> float:
    """Return the posterior share of the largest of `ratios`, squared scores over variances."""
    df = step.arm_count - 1
    posterior = SpikeSlabPosterior.from_statistics(df * ratios, df, len(step.weights))
    probability = expit(posterior.log_bayes_factor + np.log(prior_odds))
    return float(probability * posterior.shrinkage.max())
