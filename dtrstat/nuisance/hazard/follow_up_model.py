"""The hazards of a follow-up step: censoring, death, and reaching the next decision."""

from dataclasses import dataclass

import numpy as np

from dtrstat.data.survival.steps import FollowUpStep
from dtrstat.data.trajectories import CENSORED
from dtrstat.nuisance.base import FittedPropensity, StepSample, select_columns
from dtrstat.nuisance.hazard.cox import CoxModel, fit_cox
from dtrstat.nuisance.hazard.risk_sets import RiskSets
from dtrstat.utils.sampling import sample_rows
from dtrstat.utils.typing import BoolArray, FloatArray

_BIN_COUNT = 12
_MAX_EVENT_MODEL_ROWS = 30_000
"""The event hazards only augment the estimate, so a large cohort fits them to a subsample."""


@dataclass(frozen=True, eq=False)
class BinnedHazard:
    """A `model` of one kind of exit, on the time since the decision.

    Attributes:
        increments: The baseline hazard in each bin.
        positions: How far through each bin its exits occur on average, from 0 to 1.
    """

    model: CoxModel
    increments: FloatArray
    positions: FloatArray


@dataclass(frozen=True, eq=False)
class FollowUpHazards:
    """The hazards of a step. Censoring runs on the time since the first decision.

    Attributes:
        includes_start: Whether a patient can be censored at the very time of the decision.
        edges: The bins of the time since this step's decision, shape (bins + 1,).
        censoring_positions: As `BinnedHazard.positions`, for censoring.
        transition: The hazard of the next decision; None unless its time varies.
    """

    censoring: CoxModel
    includes_start: bool
    edges: FloatArray
    censoring_positions: FloatArray
    death: BinnedHazard
    transition: BinnedHazard | None

    def get_entry_hazard(self, start: FloatArray) -> FloatArray:
        """Return the baseline censoring hazard that precedes each `start` of follow-up."""
        model = self.censoring
        return (model.get_hazard_before if self.includes_start else model.get_hazard_through)(start)

    def predict_proba(self, sample: StepSample) -> FloatArray:
        """Return the probability of being uncensored just before each exit, and its complement."""
        step, model = sample.raw, self.censoring
        assert isinstance(step, FollowUpStep)
        hazard = np.maximum(
            model.get_hazard_before(step.stop) - self.get_entry_hazard(step.start), 0
        )
        uncensored = np.exp(-hazard * model.predict_risk(sample.propensity_features))
        return np.array([uncensored, 1 - uncensored])


@dataclass(frozen=True)
class CensoringHazard:
    """The propensity model of a `FollowUpStep`; without censoring, it predicts none."""

    def predict_proba(self, sample: StepSample) -> FloatArray:
        return np.array([np.ones(len(sample.x)), np.zeros(len(sample.x))])

    def fit(self, sample: StepSample) -> FittedPropensity:
        step = sample.raw
        assert isinstance(step, FollowUpStep)
        if not step.has_censoring:
            return FittedPropensity(self, self.predict_proba(sample), None, "no censoring")
        is_censored, columns = step.arm == CENSORED, step.propensity_columns
        includes_start = bool((step.stop == step.start)[is_censored].any())
        entry = step.start if includes_start else np.nextafter(step.start, np.inf)
        censoring = fit_cox(
            sample.propensity_features,
            RiskSets.from_times(step.stop, is_censored, sample.weights, entry, exits_first=True),
            sample.scaling.is_binary[columns],
            None if step.has_formula else np.flatnonzero(np.isin(columns, step.treatment_columns)),
        )
        rows = sample_rows(len(step.rows), _MAX_EVENT_MODEL_ROWS, sample.seed)
        elapsed, is_early = (step.stop - step.start)[rows], step.stop[rows] < step.end
        edges = _choose_edges(elapsed[is_early], step.end - float(step.start.min()))

        def fit_exit(is_exit: BoolArray) -> BinnedHazard:
            columns = step.outcome_columns
            model = fit_cox(
                select_columns(sample.x[rows], columns),
                RiskSets.from_times(elapsed, is_exit, sample.weights[rows]),
                sample.scaling.is_binary[columns],
                np.flatnonzero(np.isin(columns, step.treatment_columns)),
            )
            increments = np.diff(model.get_hazard_through(edges[1:]), prepend=0)
            return BinnedHazard(model, increments, _locate_exits(elapsed[is_exit], edges, False))

        is_transition = step.is_transition[rows] & is_early
        hazards = FollowUpHazards(
            censoring,
            includes_start,
            edges,
            _locate_exits(elapsed[is_censored[rows]], edges, True),
            fit_exit(step.is_death[rows]),
            fit_exit(is_transition) if is_transition.any() else None,
        )
        detail = "Cox" if censoring.coef.any() else "Kaplan-Meier"
        detail += f", with non-linear terms ({len(censoring.terms)})" * bool(censoring.terms)
        return FittedPropensity(hazards, hazards.predict_proba(sample), censoring.converged, detail)


def _choose_edges(exit_times: FloatArray, span: float) -> FloatArray:
    """Return bin edges from 0 to `span`, at the quantiles of `exit_times`."""
    ordered = np.sort(np.append(exit_times, span))
    quantiles = ordered[np.arange(1, _BIN_COUNT + 1) * (len(ordered) - 1) // _BIN_COUNT]
    return np.unique(np.append(0, quantiles))


def _locate_exits(times: FloatArray, edges: FloatArray, is_left_closed: bool) -> FloatArray:
    """Return the mean relative position of `times` in each bin of `edges`; 0.5 if it has none."""
    bin_count = len(edges) - 1
    index = edges[1:-1].searchsorted(times, "right" if is_left_closed else "left")
    positions = (times - edges[index]) / np.diff(edges)[index]
    counts, sums = np.bincount(index, minlength=bin_count), np.bincount(index, positions, bin_count)
    return np.where(counts > 0, sums / np.maximum(counts, 1), 0.5)
