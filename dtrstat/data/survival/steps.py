"""The time between a decision and the next, and the outcome of survival up to a horizon."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from dtrstat.data.trajectories import CensoringStep, Trajectories
from dtrstat.utils.typing import BoolArray, FloatArray, IntArray


@dataclass(frozen=True)
class Estimand:
    """Survival up to `horizon`, as a restricted mean if `is_mean` and otherwise a probability.

    Attributes:
        sign: -1 if the outcome is minimised, so that higher rewards are better; otherwise 1.
    """

    horizon: float
    is_mean: bool
    sign: int = 1

    @property
    def survivor_reward(self) -> float:
        """The reward of a patient who is alive at `horizon`."""
        return self.sign * (self.horizon if self.is_mean else 1.0)

    @property
    def limits(self) -> tuple[float, float]:
        """The smallest and the largest reward."""
        return min(self.survivor_reward, 0.0), max(self.survivor_reward, 0.0)

    def find_survivors(self, time: FloatArray, has_event: BoolArray) -> BoolArray:
        """Return who is known to outlive `horizon`, from the follow-up `time` and `has_event`."""
        return (time > self.horizon) | ((time == self.horizon) & ~has_event)

    def find_censored(
        self, time: FloatArray, has_event: BoolArray, next_start: FloatArray
    ) -> BoolArray:
        """Return who is censored before `horizon` and before their `next_start`."""
        return ~has_event & (time < self.horizon) & np.isinf(next_start)

    def compute_rewards(self, time: FloatArray, has_event: BoolArray) -> FloatArray:
        """Return the signed outcome for each `time` and `has_event`; 0 where it is unknown."""
        deaths = self.sign * time * has_event if self.is_mean else 0.0
        return np.where(self.find_survivors(time, has_event), self.survivor_reward, deaths)


@dataclass(frozen=True, kw_only=True)
class FollowUpStep(CensoringStep):
    """Follow-up from the time of decision `stage - 1` to the next decision, death or the horizon.

    `arm` says who was censored within it. Times run from the first decision, shape (patients,).

    Attributes:
        start: The time of the decision, for those who faced it and for the ineligible.
        next_start: The time of the next decision that the patient reached; infinite if none.
        time, has_event: The end of the patient's whole follow-up, and whether it was the event.
        scheduled_end: The next decision time that is the same for all; infinite if none is.
        treatment_columns: The design columns of the decision's treatment.
        has_formula: Whether the user chose `propensity_columns`, the censoring model's.
        has_censoring: Whether anyone in the whole cohort was censored in this step.
    """

    start: FloatArray
    next_start: FloatArray
    time: FloatArray
    has_event: BoolArray
    scheduled_end: float
    estimand: Estimand
    treatment_columns: IntArray
    has_formula: bool
    has_censoring: bool

    @property
    def end(self) -> float:
        """The latest time at which anyone leaves the step."""
        return min(self.scheduled_end, self.estimand.horizon)

    @cached_property
    def stop(self) -> FloatArray:
        """When each patient left the step."""
        exit_time = np.minimum(self.time, self.next_start)
        return exit_time.clip(self.start, np.maximum(self.start, self.end))

    @cached_property
    def is_transition(self) -> BoolArray:
        """Who left the step for a later decision, before the horizon."""
        return self.next_start < self.estimand.horizon

    @cached_property
    def is_death(self) -> BoolArray:
        """Who left the step by the event, at or before the horizon."""
        return self.has_event & (self.time <= self.estimand.horizon) & np.isinf(self.next_start)

    def select_patients(self, patients: IntArray) -> Self:
        is_selected = np.zeros(len(self.reward), bool)
        is_selected[patients] = True
        kept = np.flatnonzero(is_selected[self.rows])
        return replace(
            super().select_patients(patients),
            start=self.start[kept],
            next_start=self.next_start[kept],
            time=self.time[kept],
            has_event=self.has_event[kept],
        )


def get_follow_up_steps(trajectories: Trajectories) -> tuple[FollowUpStep, ...]:
    """Return the follow-up steps of `trajectories`: one a stage for survival, and otherwise none.

    The first holds every patient.
    """
    return tuple(step for step in trajectories.steps if isinstance(step, FollowUpStep))


def list_start_times(trajectories: Trajectories) -> list[FloatArray]:
    """Return, for each step of `trajectories`, the time at which each of its patients began it."""
    clock, starts = np.zeros(trajectories.patient_count), list[FloatArray]()
    for step in trajectories.steps:
        starts.append(clock[step.rows])
        if isinstance(step, FollowUpStep):
            clock[step.rows] = step.next_start
    return starts


def truncate_trajectories(
    trajectories: Trajectories, estimand: Estimand, step_count: int, min_row_count: int
) -> Trajectories:
    """Return the first `step_count` steps of `trajectories`, under an earlier `estimand`.

    Patients who begin a step at or after its horizon are left out of that step, except that the
    earliest `min_row_count` stay, so that its models can be fitted. Their outcome is constant.
    """
    first, steps = get_follow_up_steps(trajectories)[0], []
    zeros = np.zeros(trajectories.patient_count)
    starts = list_start_times(trajectories)
    for step, start in zip(trajectories.steps[:step_count], starts, strict=False):
        is_kept = start < estimand.horizon
        if is_kept.sum() < min_row_count:
            is_kept[np.argsort(start, kind="stable")[:min_row_count]] = True
        if not is_kept.all():
            rows = step.rows[is_kept]
            step = replace(step.select_patients(rows), rows=rows)
        if isinstance(step, FollowUpStep):
            is_censored = estimand.find_censored(step.time, step.has_event, step.next_start)
            step = replace(step, estimand=estimand, arm=is_censored.astype(int))
        steps.append(replace(step, reward=zeros))
    steps[-1] = replace(steps[-1], reward=estimand.compute_rewards(first.time, first.has_event))
    return replace(trajectories, steps=tuple(steps))


def drop_late_decisions(trajectories: Trajectories) -> Trajectories:
    """Return `trajectories` without the decisions after the horizon, which only DWSurv keeps."""
    steps = get_follow_up_steps(trajectories)
    if all(step.start.max() < step.estimand.horizon for step in steps):
        return trajectories
    return truncate_trajectories(trajectories, steps[0].estimand, len(trajectories.steps), 0)
