"""How improbable it is that a region holds so few recipients of an arm."""

import math

import numpy as np
from scipy.special import betaln

from dtrstat.nuisance.base import StepSample
from dtrstat.nuisance.logistic import fit_logistic
from dtrstat.utils.sampling import sample_rows
from dtrstat.utils.typing import BoolArray, IntArray

_MIN_CORRELATION = 1e-6
_MAX_TREND_ROWS = 5000


def estimate_cluster_correlation(is_recipient: BoolArray, cluster_ids: IntArray) -> float:
    """Return the correlation of `is_recipient` within `cluster_ids`, plus two standard errors."""
    rate, sizes = is_recipient.mean(), np.bincount(cluster_ids).astype(float)
    residual = is_recipient - rate
    totals, pair_counts = np.bincount(cluster_ids, residual), sizes * (sizes - 1)
    if not pair_counts.any():
        return 0.0
    products = totals**2 - np.bincount(cluster_ids, residual**2)
    correlation = products.sum() / pair_counts.sum() / (rate * (1 - rate))
    cluster_count = pair_counts.sum() ** 2 / (pair_counts @ pair_counts)
    upper = correlation * (1 + 2 * np.sqrt(2 / max(cluster_count - 1, 1e-9)))
    return float(np.clip(upper, 0, 1 - 1e-9))


def compute_log_p_value(
    cluster_sizes: IntArray, recipient_count: int, rate: float, correlation: float
) -> float:
    """Return the log probability of at most `recipient_count` recipients in a region.

    Args:
        cluster_sizes: The region's patients in each cluster; one entry if they are independent.
        rate: Each patient's probability of receiving the arm, strictly between 0 and 1.
        correlation: Of the arm within a cluster, whose count of recipients is beta-binomial.
    """
    if correlation < _MIN_CORRELATION:
        log_empty = cluster_sizes.sum() * np.log1p(-rate)
    else:
        alpha, beta = np.array([rate, 1 - rate]) * (1 / correlation - 1)
        log_empty = (betaln(alpha, beta + cluster_sizes) - betaln(alpha, beta)).sum()
    # The Poisson tail with the same probability of no recipient.
    terms = (abs(log_empty) ** k / math.factorial(k) for k in range(recipient_count + 1))
    return float(log_empty + math.log(sum(terms)))


def extrapolate_rate(
    sample: StepSample, is_recipient: BoolArray, is_outside: BoolArray, is_inside: BoolArray
) -> float:
    """Return the mean of `is_recipient` inside a region, by a logistic fit to those outside it.

    The masks have shape (patients of `sample`,).
    """
    rows = np.flatnonzero(is_outside)
    rows = rows[sample_rows(len(rows), _MAX_TREND_ROWS, sample.seed)]
    # A column that is constant outside the region says nothing about the inside.
    columns = np.flatnonzero(np.ptp(sample.x[rows], axis=0))
    x, arm = sample.x[np.ix_(rows, columns)], is_recipient[rows].astype(np.intp)
    if not np.ptp(arm):
        return float(arm[0])
    model = fit_logistic(x, sample.scaling.is_binary[columns], arm, 2, np.ones(len(rows)), None)
    return float(model(sample.x[np.ix_(is_inside, columns)], None)[1].mean())
