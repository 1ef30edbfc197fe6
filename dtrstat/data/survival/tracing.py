"""Who reached each decision alive and uncensored, and when they left each follow-up step."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dtrstat.data.follow_up import DropoutSpec, Event, FollowUpTracer, start_tracer
from dtrstat.data.messages import prefix_errors
from dtrstat.data.spec import StageSpec
from dtrstat.data.survival.outcome import read_times
from dtrstat.data.survival.spec import SurvivalSpec
from dtrstat.data.survival.steps import Estimand
from dtrstat.data.table import Table
from dtrstat.formula.condition import evaluate_condition
from dtrstat.formula.expression import Expression
from dtrstat.formula.syntax_tree import Node
from dtrstat.utils.errors import DTRError
from dtrstat.utils.formatting import format_count
from dtrstat.utils.typing import BoolArray, FloatArray


@dataclass
class FollowUpEvent(Event):
    """A `FollowUpStep` before its design is built; `step_fields` are those that hold its times."""

    step_fields: dict[str, Any]


@dataclass(frozen=True)
class SurvivalTracer:
    """Traces the patients of `table`, whose follow-up ended at `time`, by the event or not."""

    spec: SurvivalSpec
    estimand: Estimand
    table: Table
    time: FloatArray
    has_event: BoolArray

    def trace_events(self, stages: Sequence[StageSpec], dropout: DropoutSpec) -> list[Event]:
        """Return each of `stages` as its `dropout`, its decision and its follow-up."""
        if isinstance(dropout.before[-1], Expression):
            raise DTRError(
                f"dropout= has a condition for the time after stage {len(stages)}. Record loss "
                "between decisions in Surv(), as censoring at the last contact."
            )
        starts = np.zeros((len(stages), len(self.time)))
        for stage in stages[1:]:
            with prefix_errors(f"Stage {stage.stage}"):
                starts[stage.stage - 1] = self._read_starts(stage, starts[: stage.stage - 1])
        tracer, is_lost = start_tracer(dropout, self.table), np.zeros(len(self.time), bool)
        for stage, start in zip(stages, starts, strict=True):
            reached = tracer.active_rows = np.flatnonzero(np.isfinite(start) & ~is_lost)
            with prefix_errors(f"Stage {stage.stage}"):
                if not len(reached):
                    raise DTRError(
                        "nobody reached the decision alive and uncensored before the horizon. "
                        "Check decision_times=, whose times run from the first decision."
                    )
                tracer.add_censoring_step(stage, self._find_lost(stage, start)[reached])
                if stage.stage == 1 and (count := len(reached) - len(tracer.active_rows)):
                    raise DTRError(
                        f"dropout= marks {format_count(count, 'patient')} as lost before the "
                        "first decision, at which survival time starts. Leave them out."
                    )
                tracer.add_decision_step(stage)
            is_lost[reached] = True
            is_lost[tracer.active_rows] = False
            next_start = starts[stage.stage :].min(axis=0, initial=np.inf)
            tracer.events.append(self._build_event(stage.stage, tracer, start, next_start))
        rewards = self.estimand.compute_rewards(self.time, self.has_event)
        tracer.events[-1].reward = np.abs(rewards) * ~is_lost
        return tracer.events

    def _evaluate_eligibility(self, stage: StageSpec) -> BoolArray:
        """Return who is not known to be ineligible for `stage`."""
        if stage.eligible is None:
            return np.ones(len(self.time), bool)
        return evaluate_condition(stage.eligible, self.table) != 0

    def _read_starts(self, stage: StageSpec, earlier: FloatArray) -> FloatArray:
        """Return when each patient reached `stage`, after the `earlier` ones; infinite if never."""
        value, table, time = self.spec.decision_times[stage.stage - 1], self.table, self.time
        if isinstance(value, str):
            start = read_times(Node("column", value=value), table, allow_missing=True)
        else:
            start = np.full(len(time), value)
        has_treatment = ~table.find_missing(stage.treatment)
        is_treated = has_treatment & self._evaluate_eligibility(stage)
        label = repr(value) if isinstance(value, str) else f"time {value:g}"
        # Times that were computed in two ways may differ by rounding error.
        start = np.where(np.isclose(start, time, 1e-12, 0), time, start)
        previous = np.where(np.isfinite(earlier), earlier, 0).max(axis=0)
        for mask, problem in (
            (is_treated & np.isnan(start), f"is recorded, but its decision time {label} is empty,"),
            (is_treated & self.has_event & (start > time), f"is decided at {label}, after death,"),
            (start < previous, f"is decided at {label}, before an earlier stage's treatment,"),
        ):
            if mask.any():
                raise DTRError(
                    f"{stage.treatment!r} {problem} for {table.describe_rows(mask)}. Correct the "
                    "times, which all run from the first decision, or leave the treatment empty."
                )
        if (is_unused := is_treated & (start > time)).any():
            table.notes.add(
                f"Stage {stage.stage}: {format_count(is_unused.sum(), 'patient')} censored before "
                f"the decision, at {label}, have a treatment recorded. It is unused.",
                warn=True,
                detail=f"({table.format_row_labels(is_unused)})",
            )
        # A death at the time of the decision precedes it, unless a treatment was given.
        is_reached = (start < time) | ((start == time) & (is_treated | ~self.has_event))
        if not self.spec.is_unrestricted:
            is_reached &= start < self.estimand.horizon
        return np.where(is_reached, start, np.inf)

    def _find_lost(self, stage: StageSpec, start: FloatArray) -> BoolArray:
        """Return who was censored at their `start` of `stage`, without a treatment.

        Only patients who are due a decision can be lost so, and therefore it is dropout at the
        decision, not censoring in the time before it.
        """
        if stage.stage == 1:
            return np.zeros(len(start), bool)
        is_lost = (start == self.time) & self.table.find_missing(stage.treatment)
        is_eligible = self._evaluate_eligibility(stage)
        # If no ineligible patient was followed further, `eligible` only restates the loss.
        restates_loss = is_lost[np.isfinite(start) & ~is_eligible].all()
        return is_lost if restates_loss else is_lost & is_eligible

    def _build_event(
        self, stage: int, tracer: FollowUpTracer, start: FloatArray, next_start: FloatArray
    ) -> FollowUpEvent:
        rows = tracer.active_rows
        time, has_event = self.time[rows], self.has_event[rows]
        is_censored = self.estimand.find_censored(time, has_event, next_start[rows])
        if is_censored.all():
            raise DTRError(f"Stage {stage}: everyone who reached it is censored before the next.")
        step_fields = {
            "start": start[rows],
            "next_start": next_start[rows],
            "time": time,
            "has_event": has_event,
            "scheduled_end": self.spec.get_scheduled_end(stage),
            "estimand": self.estimand,
            "has_formula": self.spec.censoring_terms[stage - 1] is not None,
            "has_censoring": bool(is_censored.any()),
        }
        return FollowUpEvent(
            stage + 1, rows, is_censored, stage - 1, np.zeros(len(start)), step_fields
        )
