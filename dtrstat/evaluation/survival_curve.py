"""Doubly robust survival curves under regimes, on the folds and hazards of the fit."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
lazy from scipy.optimize import isotonic_regression

from dtrstat.data.survival.steps import (
    Estimand,
    get_follow_up_steps,
    list_start_times,
    truncate_trajectories,
)
from dtrstat.data.trajectories import Trajectories
from dtrstat.evaluation.aipw import AIPWScorer, FoldData, StageRegime
from dtrstat.evaluation.best_static import BestStatic
from dtrstat.evaluation.cross_fitting import CrossFitter, FixedRegime, FoldFit, build_fold_scorer
from dtrstat.evaluation.estimator import RegimeEstimator
from dtrstat.evaluation.resampling import ResamplingDesign
from dtrstat.evaluation.value_estimate import ValueEstimate, build_value_estimate, check_alpha
from dtrstat.induction.adherence import MIN_EFFECTIVE_SAMPLE_SIZE, AdherenceWeights
from dtrstat.induction.nuisance_fitting import FittedNuisance
from dtrstat.policy.rule import Rule
from dtrstat.utils.errors import DTRError, emit_warning
from dtrstat.utils.typing import FloatArray

_DEFAULT_INTERVAL_COUNT, _MAX_TIME_COUNT = 12, 200
_MIN_TRAINING_ROWS = 30
_MAX_BATCH_SCORES = 2_000_000
"""Times are scored in batches, so that memory does not grow as patients times `times`."""


def parse_curve_times(trajectories: Trajectories, times: Any) -> FloatArray:
    """Return `times` sorted and distinct; for None, an even grid from 0 to the horizon."""
    if not (steps := get_follow_up_steps(trajectories)):
        raise DTRError("A survival curve needs a `Surv(time, event)` outcome.")
    horizon = steps[0].estimand.horizon
    if times is None:
        return np.linspace(0, horizon, _DEFAULT_INTERVAL_COUNT + 1)
    grid = np.atleast_1d(times if np.ndim(times) or not np.iterable(times) else [*times])
    if grid.dtype.kind not in "fiu" or grid.ndim != 1 or not 0 < len(grid) <= _MAX_TIME_COUNT:
        raise DTRError(f"`times` must be 1 to {_MAX_TIME_COUNT} numbers; got {times!r:.80}.")
    if not (is_valid := (grid >= 0) & (grid <= horizon)).all():
        raise DTRError(
            f"`times` must lie between 0 and the horizon, {horizon:g}; got {grid[~is_valid][0]:g}. "
            "For later times, fit again with a later `horizon`."
        )
    return np.unique(grid).astype(float)


def estimate_survival_curves(
    cross_fitter: CrossFitter,
    regimes: Sequence[FixedRegime | BestStatic | None],
    times: Any = None,
    alpha: float = 0.05,
    score_times: Callable[[FloatArray], FloatArray] | None = None,
) -> list[pd.DataFrame]:
    """Return each regime's `survival`, `ci_lower` and `ci_upper`, indexed by time.

    Each column is projected onto the non-increasing curves within [0, 1].

    Args:
        cross_fitter: The folds of a cohort with a survival outcome.
        regimes: Fixed regimes, the best static one, and None for the learned one.
        times: As in `parse_curve_times`.
        alpha: One minus the level of the pointwise intervals.
        score_times: From times to scores, shape (splits, times, regimes, patients), which replace
            the cross-fitted ones.
    """
    check_alpha(alpha)
    grid = parse_curve_times(cross_fitter.trajectories, times)
    rows = np.empty((len(regimes), 3, len(grid)))
    adherences = [
        r.adherence if isinstance(r, BestStatic) else cross_fitter.compute_adherence(r)
        for r in regimes
    ]
    score_times = score_times or partial(_cross_fit_times, cross_fitter, regimes)
    patient_count = cross_fitter.trajectories.patient_count
    outcome = np.arange(patient_count) % 2.0  # Stands for any binary outcome.
    design = replace(cross_fitter.resampling_design, outcome=outcome, known_limits=(0.0, 1.0))
    batch_size = max(_MAX_BATCH_SCORES // (patient_count * len(regimes)), 1)
    is_unreliable = False
    for first in range(0, len(grid), batch_size):
        batch = grid[first : first + batch_size]
        scores = score_times(batch)
        for offset, index in np.ndindex(len(batch), len(regimes)):
            value = _build_probability(scores[:, offset, index], design, adherences[index])
            rows[index, :, first + offset] = value.estimate, *value.conf_int(alpha)
            is_unreliable |= value.low_overlap
    if is_unreliable:
        emit_warning(
            "A survival curve is unreliable: too few patients followed its regime uncensored, and "
            "its band is widened for that. See diagnostics()."
        )
    if grid[0] == 0:  # Without an event at time 0, survival there is 1 by definition.
        rows[rows[:, 0, 0] == 1, :, 0] = 1
    return [_build_curve(grid, regime_rows) for regime_rows in rows]


def _cross_fit_times(
    cross_fitter: CrossFitter, regimes: Sequence[FixedRegime | BestStatic | None], times: FloatArray
) -> FloatArray:
    """Return the scores of surviving `times`, shape (splits, times, regimes, patients)."""
    is_learned = any(regime is None for regime in regimes)
    jobs = []
    for k, fold in enumerate(
        cross_fitter.fitted_folds if is_learned else cross_fitter.nuisance_folds
    ):
        resolved_regimes = [
            r.fold_regimes[k] if isinstance(r, BestStatic) else r or fold.rules for r in regimes
        ]
        jobs.append((fold, resolved_regimes))
    shared = cross_fitter.estimator, cross_fitter.trajectories, times
    results = cross_fitter.runner.map_items(_score_times, shared, jobs, "Survival curves")
    return cross_fitter.join_folds(results)


def _build_probability(
    scores: FloatArray, design: ResamplingDesign, adherence: Sequence[AdherenceWeights]
) -> ValueEstimate:
    """Return the estimate for `scores`, with Wilson's allowance for a probability near 0 or 1."""
    value = build_value_estimate(scores, design, adherence)
    size = max(np.mean([a.effective_sample_size for a in adherence]), MIN_EFFECTIVE_SAMPLE_SIZE)
    excess = 2 * value.estimate - 1
    return replace(value, jumps=np.array([max(excess, 0), max(-excess, 0)]) / size)


def _build_curve(times: FloatArray, rows: FloatArray) -> pd.DataFrame:
    """Return the table of `rows`, the estimates and their limits, shape (3, `times`)."""
    monotone = [isotonic_regression(row, increasing=False).x.clip(0, 1) for row in rows]
    columns = dict(zip(("survival", "ci_lower", "ci_upper"), monotone, strict=True))
    return pd.DataFrame(columns, index=pd.Index(times, name="time"))


def _fix_arms(scorer: AIPWScorer, regime: Sequence[StageRegime]) -> Sequence[StageRegime]:
    """Return `regime` with any rules replaced by their arms for the patients of `scorer`."""
    if not (rules := [rule for rule in regime if isinstance(rule, Rule)]):
        return regime
    arms = np.zeros((len(rules), len(scorer.train.patients) + len(scorer.test.patients)), np.int16)
    for data in (scorer.train, scorer.test):
        arms[:, data.patients] = data.recommend_arms(rules)
    return tuple(arms)


def _score_times(
    shared: tuple[RegimeEstimator, Trajectories, FloatArray],
    job: tuple[FoldFit, Sequence[Sequence[StageRegime]]],
) -> FloatArray:
    """Return the held-out scores of a fold and its regimes, shape (times, regimes, patients)."""
    (estimator, trajectories, times), (fold, regimes) = shared, job
    scorer = build_fold_scorer(estimator, trajectories, fold)
    nuisances = FittedNuisance.from_steps(scorer.train.steps)
    policies = [_fix_arms(scorer, regime) for regime in regimes]
    train, test = trajectories.select_patients(fold.train), trajectories.select_patients(fold.test)
    first_starts = [start.min() for start in list_start_times(trajectories)]
    fitter, scores = estimator.nuisance_fitter, np.empty((len(times), len(regimes), len(fold.test)))
    first = get_follow_up_steps(trajectories)[0]
    for row, time in zip(scores, times.tolist(), strict=True):
        if time == 0 or not first.has_event[first.time <= time].any():
            row[:] = ~(first.has_event & (first.time <= time))[fold.test]
            continue
        estimand = Estimand(time, is_mean=False)
        step_count = 1 + max(i for i, start in enumerate(first_starts) if start < time)
        sides = (fold.train, train, _MIN_TRAINING_ROWS), (fold.test, test, 1)
        data = []
        for patients, subset, min_row_count in sides:
            truncated = truncate_trajectories(subset, estimand, step_count, min_row_count)
            data.append(FoldData(patients, fitter.apply_fitted(truncated, nuisances[:step_count])))
        row[:] = list(map(AIPWScorer(*data).score_regime, policies))
    return scores
