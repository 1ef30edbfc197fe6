"""The options of a survival outcome, checked before any value is read."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

from dtrstat.data.messages import prefix_errors
from dtrstat.data.options import expand_per_stage
from dtrstat.data.spec import StageSpec
from dtrstat.data.table import Table
from dtrstat.data.temporal_order import describe_future_columns, find_first_stages
from dtrstat.formula.condition import parse_condition
from dtrstat.formula.expression import Expression
from dtrstat.formula.functions import SURVIVAL_FUNCTION
from dtrstat.formula.parsing import Term, get_term_columns, parse_formula
from dtrstat.formula.syntax_tree import Node
from dtrstat.formula.tokens import quote_column
from dtrstat.utils.errors import DTRError

_ESTIMANDS = ("rmst", "survival")


@dataclass(frozen=True)
class SurvivalOptions:
    """The survival options of `fit_dtr`, as the user gave them.

    Attributes:
        is_unrestricted: The method learns from whole survival times, and so from the decisions
            after `horizon` too.
    """

    horizon: Any = None
    estimand: Any = None
    decision_times: Any = None
    censoring_model: Any = None
    is_unrestricted: bool = False


@dataclass(frozen=True)
class SurvivalSpec:
    """A parsed `Surv(time, event)` outcome and its options.

    Attributes:
        is_mean: Whether the estimand is the restricted mean, and not the survival probability.
        decision_times: For each stage, a column or a time that is the same for all.
        censoring_terms: For each stage, the user's terms; None for the default model.
        is_unrestricted: As in `SurvivalOptions`.
    """

    time: Node
    event: Node
    horizon: float
    is_mean: bool
    decision_times: tuple[str | float, ...]
    censoring_terms: tuple[tuple[Term, ...] | None, ...]
    is_unrestricted: bool

    @property
    def outcome_name(self) -> str:
        """The estimand, as the summary names it."""
        time, event = ", ".join(self.time.column_names), ", ".join(self.event.column_names)
        if self.is_mean:
            return f"restricted mean of {time} up to {self.horizon:g}"
        return f"probability of no event ({event}) by {time} = {self.horizon:g}"

    def get_scheduled_end(self, stage: int) -> float:
        """Return the first fixed decision time after `stage` (from 1); infinite if none is."""
        return next((t for t in self.decision_times[stage:] if isinstance(t, float)), math.inf)

    def get_absence_conditions(self, stage: StageSpec) -> tuple[Expression, ...]:
        """Return the conditions of which any one shows that a patient never reached `stage`."""
        if stage.stage == 1:
            return ()
        start = self.decision_times[stage.stage - 1]
        texts = [f"isna({quote_column(stage.treatment)})"]
        if isinstance(start, str):
            texts.append(f"isna({quote_column(start)})")
        if self.time.op == "column":
            limit = quote_column(start) if isinstance(start, str) else repr(start)
            texts.append(f"{quote_column(self.time.value)} < {limit}")
        return tuple(map(parse_condition, texts))


def parse_survival(
    stages: Sequence[StageSpec], table: Table, options: SurvivalOptions
) -> SurvivalSpec | None:
    """Return the survival outcome of `stages` under `options`; None for any other outcome."""
    outcomes = [stage.outcome for stage in stages if stage.outcome]
    if not any(outcome.node.op == SURVIVAL_FUNCTION for outcome in outcomes):
        for name in ("horizon", "estimand", "decision_times", "censoring_model"):
            if getattr(options, name) is not None:
                raise DTRError(
                    f"{name}= applies only to a survival outcome. Write Surv(time, event) to the "
                    f"left of ~ in the last formula, or leave {name}= out."
                )
        return None
    if len(outcomes) > 1 or (outcome := stages[-1].outcome) is None:
        raise DTRError(
            "Surv(time, event) must be the last formula's outcome, and the only one. Its time runs "
            "from the first decision, so leave the left of ~ empty in the earlier formulas."
        )
    if not (_is_time(options.horizon) and options.horizon > 0):
        raise DTRError(
            "A survival outcome needs horizon=, a positive number in the units of its time, up to "
            f"which survival counts; got {options.horizon!r}."
        )
    estimand = "rmst" if options.estimand is None else options.estimand
    if not isinstance(estimand, str) or estimand.strip().lower() not in _ESTIMANDS:
        raise DTRError(f"estimand= must be one of {list(_ESTIMANDS)}, not {estimand!r}.")
    time, event = outcome.node.args
    if not (time.column_names and event.column_names):
        raise DTRError(f"In {outcome.text}, the time and the event must each read a column.")
    decision_times = _parse_decision_times(options, stages, table)
    return SurvivalSpec(
        time,
        event,
        float(options.horizon),
        estimand.strip().lower() == "rmst",
        decision_times,
        _parse_censoring_terms(options.censoring_model, stages, decision_times, table),
        options.is_unrestricted,
    )


def _is_time(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and 0 <= float(value) < math.inf


def _parse_decision_times(
    options: SurvivalOptions, stages: Sequence[StageSpec], table: Table
) -> tuple[str | float, ...]:
    value, first_stages = options.decision_times, find_first_stages(stages)
    if len(stages) == 2 and not isinstance(value, Mapping | list | tuple):
        value = {2: value}
    first, *later = expand_per_stage(value, len(stages), "decision_times")
    if first is not None and not (_is_time(first) and first == 0):
        raise DTRError(
            f"decision_times= gives {first!r} for stage 1, which is at time 0. Measure all times "
            "from the first decision, and give the later stages: decision_times={2: ...}."
        )
    times: list[str | float] = [0.0]
    for stage, time in enumerate(later, 2):
        with prefix_errors(f"Stage {stage}"):
            if isinstance(time, str):
                table.require_columns([time])
                if time in stages[-1].outcome_columns or first_stages.get(time, stage) < stage:
                    raise DTRError(
                        f"the decision time {time!r} is also the outcome or a term of an earlier "
                        "stage, when it is not known. Take it out of that formula."
                    )
            elif not _is_time(time):
                raise DTRError(
                    f"a survival outcome needs decision_times={{{stage}: ...}}, a column or a "
                    f"number that is the time since the first decision; got {time!r}."
                )
            elif time < max(t for t in times if isinstance(t, float)):
                raise DTRError(f"its decision time, {time:g}, precedes an earlier stage's.")
            elif time >= options.horizon:
                raise DTRError(
                    f"its decision time, {time:g}, is not before horizon={options.horizon:g}, so "
                    "it cannot affect the outcome. Raise the horizon, or leave this stage out."
                )
        times.append(time if isinstance(time, str) else float(time))
    return tuple(times)


def _parse_censoring_terms(
    value: Any, stages: Sequence[StageSpec], times: Sequence[str | float], table: Table
) -> tuple[tuple[Term, ...] | None, ...]:
    """Return each stage's terms. One formula for all stages loses those that are not yet known."""
    first_stages = find_first_stages(stages)
    first_stages |= {time: stage for stage, time in enumerate(times, 1) if isinstance(time, str)}
    outcome_columns = describe_future_columns(stages, len(stages)).keys() - first_stages.keys()
    result: list[tuple[Term, ...] | None] = []
    for stage, text in enumerate(expand_per_stage(value, len(stages), "censoring_model"), 1):
        if text is None:
            result.append(None)
            continue
        with prefix_errors("censoring_model"):
            if not isinstance(text, str):
                raise DTRError(f"give a formula such as '~ age' or '~ 1', not {text!r:.80}.")
            if (formula := parse_formula(text)).outcome:
                raise DTRError(f"leave the left of ~ empty in {text!r}.")
            table.require_columns(names := get_term_columns(formula.terms))
            future = {name for name in names if first_stages.get(name, 1) > stage}
            for name in names:
                if name in outcome_columns or (name in future and not isinstance(value, str)):
                    raise DTRError(f"{name!r} is not known at the decision of stage {stage}.")
        result.append(tuple(t for t in formula.terms if future.isdisjoint(get_term_columns([t]))))
    return tuple(result)
