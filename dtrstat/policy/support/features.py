"""The functions of the history on which a region may have a threshold."""

from collections import defaultdict

import numpy as np

from dtrstat.nuisance.base import StepSample, select_columns
from dtrstat.policy.regions import LinearFeature
from dtrstat.utils.linalg import add_intercept, compute_gram, solve_symmetric
from dtrstat.utils.typing import BoolArray, FloatArray, IntArray

_MIN_RELATIVE_SLOPE = 0.2
_MIN_TAIL_SIZE, _TAIL_SHARE, _REFIT_QUANTILE = 20, 0.02, 0.6
_MAX_RELATIVE_TAIL_RATES = (0.5, 0.1)
_MAX_RECIPIENTS, _MAX_ROW_COUNT, _MAX_COLUMN_COUNT = 5000, 20_000, 12
_MAX_CANDIDATE_COUNT = 48
_RIDGE = 0.01
_START = (0.0, -2.0)
"""The ceiling's logit and the intercept. From a higher ceiling, a sharp boundary is missed."""
_CEILING_DAMPING = 1.0
"""Added to the ceiling's information, which vanishes as the ceiling approaches 1."""
_STEEP_SLOPE = 2.0
"""Beyond this norm of the slopes, ever smaller gains in likelihood still move the boundary."""
_MAX_FIT_COUNT = 4
_MAX_STEP_COUNT, _MAX_HALVING_COUNT, _MAX_LOGIT = 25, 8, 30


def build_feature(sample: StepSample, columns: IntArray, coefficients: FloatArray) -> LinearFeature:
    """Return the sum of `coefficients` times design `columns`, imputed as in `sample`."""
    return LinearFeature(columns, coefficients, sample.scaling.center[columns])


def compute_feature_values(sample: StepSample, feature: LinearFeature) -> FloatArray:
    """Return `feature` for the patients of `sample`, shape (patients,)."""
    return feature.compute_values(select_columns(sample.raw.design, feature.columns))


def list_term_sums(sample: StepSample) -> list[LinearFeature]:
    """Return the sum of the columns of each term of `sample` that has several.

    A factor's reference level has no column of its own: it is where this sum is 0.
    """
    terms = defaultdict[str, list[int]](list)
    for column, term in enumerate(sample.raw.column_terms):
        terms[term].append(column)
    groups = (np.array(columns) for columns in terms.values() if len(columns) > 1)
    return [build_feature(sample, columns, np.ones(len(columns))) for columns in groups]


def fit_boundary_score(
    sample: StepSample, is_recipient: BoolArray, is_active: BoolArray, differences: FloatArray
) -> LinearFeature | None:
    """Return a sparse linear score, to two digits, that is high where an arm is not received.

    Args:
        is_recipient, is_active: Who received the arm, and who is to be used; shape (patients,).
        differences: How far the arm shifts each column's mean; a wide table uses the largest.

    Returns:
        None unless the score needs several columns of `sample`, and a least-squares score
        already has a tail with almost no recipients.
    """
    candidates = np.sort(np.argsort(-differences[: sample.x.shape[1]])[:_MAX_CANDIDATE_COUNT])
    x = select_columns(sample.x, candidates)
    received, rows = is_recipient[is_active], np.flatnonzero(is_active)
    tail_rank = max(len(rows) - max(_MIN_TAIL_SIZE, int(_TAIL_SHARE * len(rows))), 0)
    ranks = [min(int(_REFIT_QUANTILE * len(rows)), tail_rank), tail_rank]
    # The second fit is to the highest scores, where ordinary confounding matters less.
    for max_relative_rate in _MAX_RELATIVE_TAIL_RATES:
        slopes = _fit_least_squares(x.T.take(rows, axis=1), ~is_recipient[rows])
        score = (x @ slopes)[is_active]
        refit_cutoff, tail_cutoff = np.sort(score)[ranks]
        if received[score >= tail_cutoff].mean() > max_relative_rate * received.mean():
            return None
        rows = np.flatnonzero(is_active)[score >= refit_cutoff]
    # The boundary lies among the patients with the highest scores.
    order = np.argsort(-score)
    count = np.searchsorted(
        received[order].cumsum(), min(int(received.sum()) // 2, _MAX_RECIPIENTS)
    )
    rows = np.flatnonzero(is_active)[order[max(count - _MAX_ROW_COUNT, 0) : count + 1]]
    columns = np.sort(np.argsort(-np.abs(slopes))[:_MAX_COLUMN_COUNT])
    design = add_intercept(x.T[columns].take(rows, axis=1).T)
    design[:, 1:] -= design[:, 1:].mean(axis=0)
    theta = np.append(_START, slopes[columns] * 2 / (score.std() or 1))
    for _ in range(_MAX_FIT_COUNT):  # Each fit has only the columns that mattered in the last.
        theta = _fit_vanishing_logit(design, is_recipient[rows], theta)
        is_kept = np.abs(theta[2:]) > _MIN_RELATIVE_SLOPE * np.abs(theta[2:]).max()
        if np.count_nonzero(is_kept) < 2:
            return None
        if is_kept.all():
            break
        columns, theta = columns[is_kept], theta[np.append([True, True], is_kept)]
        design = design.T[np.append(True, is_kept)].T
    columns = candidates[columns]
    slopes = theta[2:] * sample.scaling.inverse_scale[columns]
    slopes /= np.abs(slopes).max()
    return build_feature(sample, columns, np.array([float(f"{slope:.2g}") for slope in slopes]))


def _fit_least_squares(features: FloatArray, target: BoolArray) -> FloatArray:
    """Return the lightly ridged slopes of `target` on `features`, shape (columns, patients)."""
    centered = features - features.mean(axis=1, keepdims=True)
    gram = centered @ centered.T + 0.02 * len(target) * np.eye(len(features))
    return solve_symmetric(gram, centered @ target)


def _fit_vanishing_logit(
    design: FloatArray, is_recipient: BoolArray, theta: FloatArray
) -> FloatArray:
    """Return (c, b) of P(`is_recipient`) = expit(c) expit(-`design` b), by Fisher scoring.

    The ceiling expit(c) lets the slopes describe where the probability vanishes, and nothing else.

    Args:
        design: An intercept and centred columns, shape (patients, columns).
        theta: The start.
    """

    def evaluate_loss(theta: FloatArray) -> tuple[float, float, FloatArray, FloatArray]:
        """Return the loss, 1 - expit(c), and each patient's 1 - expit(-`design` b) and odds."""
        ceiling_odds = np.exp(-np.clip(theta[0], -_MAX_LOGIT, _MAX_LOGIT))
        factor_odds = np.exp((design @ theta[1:]).clip(-_MAX_LOGIT, _MAX_LOGIT))
        odds = 1 / (ceiling_odds + factor_odds * (1 + ceiling_odds))
        loss = (
            np.log((1 + odds) / np.where(is_recipient, odds, 1)).sum() + _RIDGE * theta @ theta / 2
        )
        return loss, ceiling_odds / (1 + ceiling_odds), factor_odds / (1 + factor_odds), odds

    loss, ceiling_slope, factor_slopes, odds = evaluate_loss(theta)
    information = np.empty((len(theta), len(theta)))
    for _ in range(_MAX_STEP_COUNT):
        residual, weights = np.where(is_recipient, 1, -odds), odds * factor_slopes
        gradient = np.append(-residual.sum() * ceiling_slope, (residual * factor_slopes) @ design)
        gradient += _RIDGE * theta
        information[0, 0] = ceiling_slope**2 * odds.sum() + _CEILING_DAMPING
        information[0, 1:] = information[1:, 0] = -ceiling_slope * (weights @ design)
        information[1:, 1:] = compute_gram(design, weights * factor_slopes)
        step = solve_symmetric(information + _RIDGE * np.eye(len(theta)), gradient)
        if step @ gradient / 2 < 1 / max(np.linalg.norm(theta[2:]) / _STEEP_SLOPE, 1) ** 6:
            break
        for _ in range(_MAX_HALVING_COUNT):
            if (trial := evaluate_loss(theta - step))[0] < loss:
                break
            step /= 2
        else:
            break
        theta, (loss, ceiling_slope, factor_slopes, odds) = theta - step, trial
    return theta
