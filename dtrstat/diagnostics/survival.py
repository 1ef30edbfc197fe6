"""Numbers at risk, censoring weights and their findings, for a survival outcome."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from dtrstat.data import CENSORED, UNCENSORED, CensoringStep, Trajectories
from dtrstat.data.survival.steps import FollowUpStep, get_follow_up_steps, list_start_times
from dtrstat.evaluation.value_estimate import MAX_VIOLATION_RATE
from dtrstat.induction.follow_up_data import FollowUpData
from dtrstat.induction.step_data import StepData
from dtrstat.report import Finding
from dtrstat.report.numbers import format_percent
from dtrstat.utils.arm_arrays import compute_effective_sample_size

_RISK_INTERVAL_COUNT = 6
_MIN_WEIGHT_EFFICIENCY = 0.3
_SHORTEN_HORIZON = "Use an earlier horizon, or keep to patients who could be followed that long."


def build_risk_table(trajectories: Trajectories) -> pd.DataFrame:
    """Count the patients at risk at even times, and the events and censoring before each."""
    if not (steps := get_follow_up_steps(trajectories)):
        return pd.DataFrame()
    time, has_event = steps[0].time.copy(), steps[0].has_event.copy()
    for step, start in zip(trajectories.steps, list_start_times(trajectories), strict=True):
        if isinstance(step, CensoringStep) and not isinstance(step, FollowUpStep):
            is_lost = step.arm == CENSORED  # Dropout is censoring at the time of the decision.
            time[step.rows[is_lost]], has_event[step.rows[is_lost]] = start[is_lost], False
    rows = [
        (t, (time >= t).sum(), has_event[time < t].sum(), (~has_event[time < t]).sum())
        for t in np.linspace(0, steps[0].estimand.horizon, _RISK_INTERVAL_COUNT + 1)
    ]
    return pd.DataFrame(rows, columns=["time", "at_risk", "events", "censored"])


def build_censoring_table(steps: Sequence[StepData]) -> pd.DataFrame:
    """Summarise the exits and the censoring weights of the follow-up after each decision."""
    rows = []
    for step in steps:
        if isinstance(step, FollowUpData):
            weights = step.exit_weights
            counts = len(weights), step.raw.is_death.sum(), (step.arm == CENSORED).sum()
            size = compute_effective_sample_size(weights * step.weights)
            mean = np.average(weights, weights=step.weights)
            rows.append((step.stage - 1, *counts, size, mean, weights.max()))
    names = ["stage", "entered", "events", "censored", "effective_n", "mean", "largest"]
    return pd.DataFrame(rows, columns=names)


def check_follow_up(steps: Sequence[StepData], patient_count: int) -> Iterator[Finding]:
    """Report follow-up among `steps` that censoring hides for many of `patient_count` patients."""
    for step in steps:
        if not isinstance(step, FollowUpData):
            continue
        weights = (step.exit_weights * step.weights)[step.arm == UNCENSORED]
        size = compute_effective_sample_size(weights)
        unweighted_size = compute_effective_sample_size(step.weights[step.arm == UNCENSORED])
        rate = float(step.unobservable_rates @ step.weights) / patient_count
        if rate >= MAX_VIOLATION_RATE:
            message = (
                f"About {format_percent(rate)} of patients are almost certain to be censored "
                "before their outcome is known, so the values extrapolate from the others."
            )
            yield Finding(step.stage - 1, "serious", message, _SHORTEN_HORIZON)
        elif size < _MIN_WEIGHT_EFFICIENCY * unweighted_size:
            message = (
                f"A few large censoring weights (up to {step.exit_weights.max():,.0f}) dominate: "
                f"the {len(weights):,} uncensored patients count as {size:,.0f}."
            )
            yield Finding(step.stage - 1, "warning", message, _SHORTEN_HORIZON)


def describe_follow_up(trajectories: Trajectories) -> str:
    """Return a sentence that counts the events, the censored and the survivors of the horizon."""
    steps = get_follow_up_steps(trajectories)
    events = sum(int(step.is_death.sum()) for step in steps)
    censored = int(np.isnan(trajectories.total_outcome).sum())
    survivors = trajectories.patient_count - events - censored
    censored_share = format_percent(censored / trajectories.patient_count)
    return (
        f"By the horizon, {events:,} had the event, {censored:,} were censored ({censored_share}) "
        f"and {survivors:,} were event-free."
    )
