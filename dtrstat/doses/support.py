"""Learn which doses the data support for each history."""

from dataclasses import replace

import numpy as np

from dtrstat.doses.distribution import (
    DoseDistribution,
    fit_location_model,
    get_doses,
    winsorize_doses,
)
from dtrstat.doses.rules import DoseCap, DoseSupport
from dtrstat.induction.decision_data import DecisionData
from dtrstat.nuisance.scaling import Scaling
from dtrstat.utils.sampling import sample_rows
from dtrstat.utils.typing import FloatArray, IntArray

_TAIL_SHARE = 0.01
"""A patient's support omits this share of each tail of the dose given their history."""
_MIN_INTERVAL_SHARE, _MIN_INTERVAL_SPACINGS = 0.1, 3
_MAX_CAP_ROWS, _MAX_CAPS = 10_000, 8
_MIN_EXPECTED_COUNT, _MIN_MARGINAL_COUNT = 4, 30
"""A cap needs so many patients to be expected beyond it, where none was: under the dose model, and
if the dose did not depend on the history."""
_CAP_LEVELS = np.linspace(0.02, 0.98, 25)


def fit_dose_support(step: DecisionData, distribution: DoseDistribution) -> DoseSupport:
    """Return the support of the doses of `step`, whose `distribution` has been fitted."""
    dose, columns, location = get_doses(step), step.raw.propensity_columns, distribution.location
    if distribution.atom is not None:
        location = fit_location_model(step, np.arange(len(dose)))
    full = step.scaling
    scaling = Scaling(
        full.center[columns], full.inverse_scale[columns], full.is_binary[columns], False
    )
    low, high = np.quantile(winsorize_doses(dose), [0.005, 0.995]).tolist()
    offsets = location.compute_quantiles(np.array([_TAIL_SHARE, 1 - _TAIL_SHARE])).T
    rows = np.arange(len(dose))[sample_rows(len(dose), _MAX_CAP_ROWS, step.seed)]
    intervals = _find_empty_intervals(dose[rows].clip(low, high))
    support = DoseSupport(
        columns, scaling, location.mean_model, location.knots, offsets, (low, high), (), intervals
    )
    x = step.get_imputed_columns(columns, rows)
    mean = location.mean_model.predict(step.propensity_features[rows])
    nodes = location.compute_quantiles(_CAP_LEVELS)[np.searchsorted(location.edges, mean)]
    nodes = (mean[:, None] + nodes).clip(low, high)
    upper, lower = _find_caps(x, dose[rows], nodes, 1), _find_caps(x, -dose[rows], -nodes, -1)
    return replace(support, caps=(*upper, *lower))


def _find_empty_intervals(dose: FloatArray) -> FloatArray:
    """Return the empty intervals of `dose` that rounding does not explain, shape (n, 2)."""
    distinct = np.unique(dose)
    if len(widths := np.diff(distinct)) == 0:
        return np.empty((0, 2))
    threshold = max(_MIN_INTERVAL_SHARE * widths.sum(), _MIN_INTERVAL_SPACINGS * np.median(widths))
    starts = np.flatnonzero(widths > threshold)
    return np.column_stack([distinct[starts], distinct[starts + 1]])


def _find_caps(x: FloatArray, dose: FloatArray, nodes: FloatArray, sign: int) -> list[DoseCap]:
    """Return upper bounds on `dose` in half-lines of the columns of `x`, strongest first.

    Args:
        x: Shape (patients, columns).
        dose: The doses times `sign`, which is -1 to find lower bounds.
        nodes: Evenly spaced quantiles of `dose` under the model, shape (patients, nodes).
        sign: 1 or -1.
    """
    levels = np.unique(np.quantile(dose, _CAP_LEVELS))
    cells = np.searchsorted(levels, nodes) + np.arange(len(x))[:, None] * (len(levels) + 1)
    counts = np.bincount(cells.ravel(), minlength=len(x) * (len(levels) + 1)).reshape(len(x), -1)
    survival = 1 - counts.cumsum(axis=1)[:, :-1] / nodes.shape[1]
    marginal_survival, candidates = (dose[:, None] > levels).mean(axis=0), []
    for position, column in enumerate(x.T):
        ascending = np.argsort(column)
        for is_above, order in ((False, ascending), (True, ascending[::-1])):
            values, maxima = column[order], np.maximum.accumulate(dose[order])
            # For each level, the longest run of patients, ties kept whole, with no dose above it.
            ends = np.append(0, np.flatnonzero(values[1:] != values[:-1]) + 1)
            runs = ends[
                np.searchsorted(ends, np.searchsorted(maxima, levels, "right"), "right") - 1
            ]
            if runs[-1] <= _MIN_MARGINAL_COUNT:
                continue
            totals = survival[order[: runs[-1]]].cumsum(axis=0)
            expected = totals[runs - 1, np.arange(len(levels))]
            expected *= runs * marginal_survival >= _MIN_MARGINAL_COUNT
            if expected[best := int(expected.argmax())] >= _MIN_EXPECTED_COUNT:
                run = int(runs[best])
                threshold = float(values[run - 1] + values[run]) / 2
                members: IntArray = order[:run]
                region_doses: FloatArray = dose[members]
                bound = sign * float(np.quantile(region_doses, 1 - _TAIL_SHARE))
                cap = DoseCap(position, threshold, is_above, bound, sign > 0)
                candidates.append((expected[best], cap))
    return [cap for _, cap in sorted(candidates, key=lambda pair: -pair[0])[:_MAX_CAPS]]
