"""The g-formula on the cells of a trial without covariates, which needs no model and no folds."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from dtrstat.data import DecisionStep, DTRData
from dtrstat.data.survival.steps import FollowUpStep, get_follow_up_steps
from dtrstat.data.trajectories import UNCENSORED, Step, Trajectories
from dtrstat.evaluation.cross_fitting import FixedRegime
from dtrstat.trials.tailoring import Subgroups
from dtrstat.utils.arm_arrays import take_per_patient
from dtrstat.utils.typing import BoolArray, FloatArray, IntArray

_MAX_LEVERAGE = 1 - 1e-9


class _StepCells(NamedTuple):
    """The strata of `step`. A cell is a stratum and an arm; arrays have shape (patients,).

    Attributes:
        step: Its `known_propensity` is each arm's share of the patient's stratum.
        totals: The weight of each cell, shape (arms, strata).
        leverage: The share of the patient's cell that their cluster holds.
    """

    step: Step
    strata: IntArray
    totals: FloatArray
    leverage: FloatArray

    def get_regime_arms(self, regime: FixedRegime) -> IntArray | None:
        """Return the arms of `regime` for the step's patients; None under observed care."""
        if not isinstance(self.step, DecisionStep):
            return np.full(len(self.strata), UNCENSORED)
        arms = regime[self.step.stage - 1]
        return None if arms is None else arms[self.step.rows].astype(np.intp)


@dataclass(frozen=True)
class StratifiedEstimator:
    """Averages the outcome within each sequence of strata and arms.

    This is also the inverse-probability-weighted mean under each stratum's observed arm shares.

    Attributes:
        trajectories: The cohort, with those shares as its known propensities.
        cells: Of the steps at which paths branch.
    """

    trajectories: Trajectories
    cells: tuple[_StepCells, ...]

    def score_regime(self, regime: FixedRegime, outcome: FloatArray) -> FloatArray:
        """Return scores whose mean is the value of `outcome` under `regime`, shape (patients,).

        Their deviations are the influence function, with each patient's last residual corrected
        for its leverage. For independent patients, that gives each cell's unbiased variance.
        """
        weights, count = self.trajectories.weights, self.trajectories.patient_count
        value, residuals, is_last = np.nan_to_num(outcome), np.zeros(count), np.ones(count, bool)
        for cells in reversed(self.cells):
            if (arms := cells.get_regime_arms(regime)) is None:
                continue
            step, rows = cells.step, cells.step.rows
            assert step.known_propensity is not None
            means = _sum_by_cell(step, cells.strata, weights[rows] * value[rows])
            means /= np.maximum(cells.totals, 1e-300)
            predicted = means[arms, cells.strata]
            leverage = np.where(is_last[rows], cells.leverage.clip(max=_MAX_LEVERAGE), 0)
            residual = (value[rows] - predicted) / np.sqrt(1 - leverage) + residuals[rows]
            propensity = take_per_patient(step.known_propensity, step.arm)
            residuals[rows] = (step.arm == arms) * residual / propensity
            value[rows], is_last[rows] = predicted, False
        estimate = np.average(value, weights=weights)
        deviations = value + residuals - np.average(value + residuals, weights=weights)
        # `ValueEstimate.se` multiplies the variance by n / (n - 1), which the leverages replace.
        return estimate + deviations * np.sqrt(1 if is_last.all() else (count - 1) / count)

    def has_replicates(self, regime: FixedRegime) -> bool:
        """Return whether every cell that `regime` reaches holds two or more independent units."""
        is_follower: BoolArray = np.ones(self.trajectories.patient_count, bool)
        for cells in self.cells:
            if (arms := cells.get_regime_arms(regime)) is None:
                continue
            is_reached, is_consistent = is_follower[cells.step.rows], cells.step.arm == arms
            is_empty = cells.totals[arms, cells.strata] == 0
            if (is_reached & (is_empty | (is_consistent & (cells.leverage > _MAX_LEVERAGE)))).any():
                return False
            is_follower[cells.step.rows] &= is_consistent
        return True


def build_stratified_estimator(
    data: DTRData, subgroups: Sequence[Subgroups], regimes: Sequence[FixedRegime]
) -> StratifiedEstimator | None:
    """Return the estimator for `regimes`, or None if `data` need models.

    The strata are those of `stratify_cohort` for `subgroups`. Models are needed for any covariate
    or known propensity that varies within a stratum, for a model that the user chose, for censored
    times, and for a cell without replicates.
    """
    for spec in data.spec.stages:
        if any(m.estimator is not None or m.terms for m in (spec.propensity, spec.outcome_model)):
            return None
    if any(step.has_censoring for step in get_follow_up_steps(data.trajectories)):
        return None
    estimator = stratify_cohort(data.trajectories, subgroups, regimes)
    steps = (step for step in data.trajectories.steps if not isinstance(step, FollowUpStep))
    for step, cells in zip(steps, estimator.cells, strict=True):
        if not _is_constant(step.design, cells.strata):
            return None
        if step.known_propensity is not None:
            known = take_per_patient(step.known_propensity, step.arm)
            if not _is_constant(known, _cross_codes(cells.strata, step.arm)):
                return None
    return estimator if all(map(estimator.has_replicates, regimes)) else None


def stratify_cohort(
    trajectories: Trajectories, subgroups: Sequence[Subgroups], regimes: Sequence[FixedRegime] = ()
) -> StratifiedEstimator:
    """Stratify `trajectories` by the earlier arms, the `subgroups` and the arms of `regimes`."""
    steps, all_cells = list(trajectories.steps), []
    history = np.zeros(trajectories.patient_count, np.intp)
    for index, step in enumerate(steps):
        if isinstance(step, FollowUpStep):
            continue
        strata = pd.factorize(history[step.rows])[0]
        if isinstance(step, DecisionStep):
            strata = _cross_codes(strata, subgroups[step.stage - 1].codes)
            for regime in regimes:
                if (arms := regime[step.stage - 1]) is not None:
                    strata = _cross_codes(strata, arms[step.rows])
        cell_codes = _cross_codes(strata, step.arm)
        all_cells.append(_build_cells(trajectories, step, strata, cell_codes))
        steps[index] = all_cells[-1].step
        history[step.rows] = history.max() + 1 + cell_codes
    return StratifiedEstimator(replace(trajectories, steps=tuple(steps)), tuple(all_cells))


def _build_cells(
    trajectories: Trajectories, step: Step, strata: IntArray, cell_codes: IntArray
) -> _StepCells:
    weights = trajectories.weights[step.rows]
    totals = _sum_by_cell(step, strata, weights)
    units = _cross_codes(cell_codes, trajectories.cluster_ids[step.rows])
    leverage = np.bincount(units, weights)[units] / totals[step.arm, strata]
    shares = totals / totals.sum(axis=0)
    return _StepCells(replace(step, known_propensity=shares[:, strata]), strata, totals, leverage)


def _sum_by_cell(step: Step, strata: IntArray, values: FloatArray) -> FloatArray:
    """Return the sums of `values` by the arm at `step` and by `strata`, shape (arms, strata)."""
    count = int(strata.max()) + 1
    sums = np.bincount(step.arm * count + strata, values, step.arm_count * count)
    return sums.reshape(step.arm_count, count).astype(float)


def _cross_codes(first: IntArray, second: IntArray) -> IntArray:
    """Return consecutive codes for the pairs of the non-negative codes `first` and `second`."""
    return pd.factorize(first * (int(second.max()) + 1) + second)[0]


def _is_constant(values: FloatArray, codes: IntArray) -> bool:
    """Return whether `values`, shape (patients, ...), are the same within each of `codes`."""
    first_rows = np.unique(codes, return_index=True)[1]
    return np.array_equal(values, values[first_rows[codes]], equal_nan=True)
