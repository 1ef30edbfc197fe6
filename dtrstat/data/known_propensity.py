"""Treatment probabilities that the design of a trial fixed, as arrays of (arms, patients)."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
from scipy.special import betaln, logsumexp

from dtrstat.data.table import Table
from dtrstat.formula.labels import Label, find_level_indices, format_values, to_builtin
from dtrstat.formula.numeric_parsing import as_numbers
from dtrstat.utils.errors import DTRError
from dtrstat.utils.typing import BoolArray, FloatArray, IntArray

_ROUNDING_TOLERANCE = 0.011
_MIN_LOG_E_VALUE = np.log(1000)
"""A correct column reaches this e-value with probability below 0.001, at any sample size."""


def compute_known_propensity(
    value: float | str | Mapping[Any, float],
    arms: Sequence[Label],
    arm: IntArray,
    feasible: BoolArray | None,
    violation_rates: FloatArray | None,
    table: Table,
    clusters: IntArray | None = None,
) -> FloatArray:
    """Return each patient's probability of each arm, shape (arms, patients).

    Args:
        value: The user's `propensity`: a probability, a column name, or a dict by arm.
        arms: The arms' labels.
        arm: The index of the arm received, shape (patients,).
        feasible: The feasibility mask, shape (arms, patients); None if all arms are feasible.
        violation_rates: The rate at which each infeasible arm was received, which becomes its
            probability; shaped as `feasible`. The feasible arms share the remainder.
        table: The patients who faced the decision.
        clusters: Cluster codes, shape (patients,); None for independent patients.
    """
    if feasible is None or violation_rates is None:
        feasible = np.ones((len(arms), table.row_count), bool)
        violation_rates = np.zeros((len(arms), 1))
    observable = feasible | (violation_rates > 0)
    if isinstance(value, str):
        return _read_column(value, arm, observable, table, clusters)
    if isinstance(value, Mapping):
        probabilities = _read_dict(value, arms, (feasible, observable))
    else:
        probabilities = _read_number(value, arms, (feasible, observable))
    propensity = probabilities[:, None] * feasible
    propensity *= (1 - violation_rates.sum(axis=0)) / propensity.sum(axis=0)
    return propensity + violation_rates


def is_contradicted(propensity: FloatArray, arm: IntArray, clusters: IntArray | None) -> bool:
    """Return whether the count of some `arm` is over 5 standard errors from its expectation.

    `propensity` has shape (arms, patients); `arm` and `clusters` have shape (patients,).
    """
    for index, probability in enumerate(propensity):
        residual = (arm == index) - probability
        variance = probability @ (1 - probability)
        if clusters is not None:
            variance = np.square(np.bincount(clusters, residual)).sum()
        if abs(residual.sum()) > 5 * np.sqrt(variance) + 1:
            return True
    return False


def _sums_to_one(probabilities: FloatArray, masks: Sequence[BoolArray], tolerance: float) -> bool:
    """Return whether `probabilities` sum to 1 over all arms, or each patient's arms in a mask."""
    return abs(float(probabilities.sum()) - 1) <= tolerance or any(
        (abs((probabilities @ mask)[mask.sum(axis=0) > 1] - 1) <= tolerance).all() for mask in masks
    )


def _read_number(value: float, arms: Sequence[Label], masks: Sequence[BoolArray]) -> FloatArray:
    if not 0 < value < 1:
        raise DTRError(f"a known propensity must lie between 0 and 1, not {value:g}.")
    if len(arms) == 2:
        return np.array([1 - value, value])
    if not _sums_to_one(np.full(len(arms), value), masks, _ROUNDING_TOLERANCE * len(arms)):
        raise DTRError(
            f"one probability, {value:g}, does not describe the {len(arms)} arms "
            f"{format_values(arms, 20)}. Give a dict of each arm's probability, or restrict each "
            "patient's arms with feasible=."
        )
    return np.ones(len(arms))


def _read_dict(
    by_arm: Mapping[Any, float], arms: Sequence[Label], masks: Sequence[BoolArray]
) -> FloatArray:
    indices = find_level_indices(map(to_builtin, by_arm), arms)
    if sorted(indices) != list(range(len(arms))):
        raise DTRError(
            f"propensity= has the keys {format_values(by_arm, 20)}, but the arms are "
            f"{format_values(arms, 20)}. Give each arm's probability, or key the dict by stage "
            "number."
        )
    if not all(isinstance(p, Real) and 0 < float(p) <= 1 for p in by_arm.values()):
        raise DTRError("each arm's known propensity must be a number above 0 and at most 1.")
    probabilities = np.empty(len(arms))
    probabilities[indices] = list(by_arm.values())
    if not _sums_to_one(probabilities, masks, _ROUNDING_TOLERANCE * len(arms) / 2):
        raise DTRError(
            f"the known propensities add up to {probabilities.sum():g}. Make them add up to 1, "
            "over all arms or over the feasible arms of each subgroup."
        )
    return probabilities


def _read_column(
    name: str, arm: IntArray, observable: BoolArray, table: Table, clusters: IntArray | None
) -> FloatArray:
    arm_counts = observable.sum(axis=0)
    values = np.where(arm_counts == 1, 1.0, as_numbers(table.get_column(name), name, table))
    if (invalid := ~((values > 0) & (values <= 1))).any():
        raise DTRError(
            f"propensity column {name!r} is missing or outside (0, 1] for "
            f"{table.describe_rows(invalid)}. It should hold the probability of the treatment "
            "that each patient received."
        )
    rows = (arm_counts == 2) & (values != 0.5)
    is_second_arm = arm != observable.argmax(axis=0)
    if rows.any() and _describes_fixed_arm(
        values[rows], is_second_arm[rows], None if clusters is None else clusters[rows]
    ):
        raise DTRError(
            f"propensity column {name!r} agrees with the treatments as the probability of one "
            "fixed arm, such as P(A = 1), but it must hold the probability of the treatment that "
            f"each patient received. Replace it with 1 - {name} for the patients of the other "
            "arm, or omit propensity= to estimate the probabilities."
        )
    propensity = np.full(observable.shape, np.nan)
    if len(observable) == 2:
        propensity[:] = 1 - values
    propensity[arm, np.arange(len(arm))] = values
    return propensity


def _describes_fixed_arm(
    values: FloatArray, is_second_arm: BoolArray, clusters: IntArray | None
) -> bool:
    """Return whether `values` are the probability of one fixed arm, not of the arm received.

    Under every reading, the more probable of two arms has probability max(value, 1 - value); the
    readings differ in who received that arm. The result is True if the documented reading is
    rejected and the evidence against a fixed-arm reading is far smaller, so that a correct column
    from a miscalibrated model is accepted. All arguments have shape (patients,).
    """
    probability = np.maximum(values, 1 - values).round(9).clip(max=1 - 1e-6)
    is_above_half = values > 0.5
    weights = np.ones(len(values))
    if clusters is not None:
        # Patients count as independent only in as far as treatment varies within their cluster.
        sizes = np.bincount(clusters)[clusters]
        residual = is_second_arm - np.bincount(clusters, is_second_arm)[clusters] / sizes
        correlation = 1 - residual.var() / max(float(is_second_arm.var()), 1e-12)
        weights /= 1 + (sizes - 1) * correlation
    agrees = is_above_half == is_second_arm
    if agrees.all() or not agrees.any():  # A fixed-arm reading would make treatment deterministic.
        return False
    received, *fixed = (
        _compute_log_e_value(events, probability, weights)
        for events in (is_above_half, agrees, ~agrees)
    )
    return received > max(_MIN_LOG_E_VALUE, 4 * min(fixed))


def _compute_log_e_value(events: BoolArray, probability: FloatArray, weights: FloatArray) -> float:
    """Return the log Bayes factor against `events` ~ Bernoulli(`probability`), under `weights`.

    The alternative has a free rate, with Jeffreys' prior, in each of 1, 2, 4 or 8 quantile bins.
    """
    log_marginals = []
    for bin_count in (1, 2, 4, 8):
        edges = np.quantile(probability, np.arange(1, bin_count) / bin_count)
        bins = np.searchsorted(edges, probability)
        successes, failures = (np.bincount(bins, weights * mask) for mask in (events, ~events))
        log_marginals.append((betaln(successes + 0.5, failures + 0.5) - betaln(0.5, 0.5)).sum())
    log_likelihood = weights @ np.log(np.where(events, probability, 1 - probability))
    return float(logsumexp(log_marginals, b=1 / len(log_marginals)) - log_likelihood)
