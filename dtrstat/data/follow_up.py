"""Who faced each decision, who was censored, and each patient's rewards."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dtrstat.data.messages import prefix_errors
from dtrstat.data.options import expand_per_stage
from dtrstat.data.spec import StageSpec
from dtrstat.data.table import Table
from dtrstat.formula.condition import evaluate_condition, evaluate_mask, parse_condition
from dtrstat.formula.evaluation import Evaluator
from dtrstat.formula.expression import Expression
from dtrstat.formula.labels import is_missing
from dtrstat.formula.limits import MAX_SIZE
from dtrstat.formula.numeric_parsing import is_extreme, is_within_limits
from dtrstat.formula.tokens import quote_column
from dtrstat.utils.errors import DTRError
from dtrstat.utils.typing import BoolArray, FloatArray, IntArray


@dataclass(frozen=True)
class DropoutSpec:
    """How loss to follow-up is declared."""

    before: tuple[Expression | bool, ...]
    """For stages 1 to K + 1: who never reached it, or whether an empty record means that."""
    any_stage: Expression | None = None
    """Who was lost at some point; only their empty records mean loss."""

    @property
    def all_conditions(self) -> list[Expression]:
        """The conditions among `before` and `any_stage`."""
        return [entry for entry in (*self.before, self.any_stage) if isinstance(entry, Expression)]

    def get_censoring_conditions(self, stage: StageSpec) -> tuple[Expression, ...]:
        """Return the conditions of which any one marks a patient as censored before `stage`."""
        entries = [entry for entry in self.before[: stage.stage] if isinstance(entry, Expression)]
        if self.before[stage.stage - 1] is True:
            entries.append(parse_condition(f"isna({quote_column(stage.treatment)})"))
        return tuple(entries)


@dataclass
class Event:
    """A step of follow-up, before its design is built."""

    stage: int
    rows: IntArray
    censored_mask: BoolArray | None
    """Shape (rows,) in a censoring step; None in a decision step."""
    outcome_count: int
    """How many stages have ended."""
    reward: FloatArray


def parse_dropout(value: Any, stage_count: int, table: Table) -> DropoutSpec:
    """Parse the `dropout` option `value` for `stage_count` stages and the columns of `table`."""
    if isinstance(value, list | tuple) and len(value) != stage_count + 1:
        value = [*expand_per_stage(value, stage_count, "dropout"), None]
    entries = expand_per_stage(value, stage_count + 1, "dropout")
    with prefix_errors("dropout"):
        flag_types = bool | np.bool_ | None
        before = tuple(
            bool(entry)
            if isinstance(entry, flag_types)
            else parse_condition(entry, table.column_labels)
            for entry in entries
        )
        dropout = DropoutSpec(before)
        for condition in dropout.all_conditions:
            table.require_columns(condition.column_names)
    if not isinstance(value, Mapping | list | tuple) and isinstance(before[0], Expression):
        return DropoutSpec((True,) * len(before), before[0])
    return dropout


def start_tracer(dropout: DropoutSpec, table: Table) -> FollowUpTracer:
    """Return a tracer under `dropout`, with all the patients of `table` in follow-up."""
    with prefix_errors("dropout"):
        censorable_mask = np.ones(table.row_count, bool)
        if dropout.any_stage:
            censorable_mask = evaluate_mask(dropout.any_stage, table)
    return FollowUpTracer(table, dropout, censorable_mask, np.arange(table.row_count), [])


def trace_follow_up(stages: Sequence[StageSpec], dropout: DropoutSpec, table: Table) -> list[Event]:
    """Return the steps of the patients of `table` in time order, with unsigned rewards."""
    tracer = start_tracer(dropout, table)
    for stage in stages:
        with prefix_errors(f"Stage {stage.stage}"):
            tracer.add_censoring_step(stage)
            tracer.add_decision_step(stage)
            tracer.record_reward(stage, is_last=stage is stages[-1])
    return tracer.events


@dataclass
class FollowUpTracer:
    """The patients still in follow-up, as they pass through the stages."""

    table: Table
    dropout: DropoutSpec
    censorable_mask: BoolArray
    active_rows: IntArray
    events: list[Event]

    def add_censoring_step(self, stage: StageSpec, lost_mask: BoolArray | bool = False) -> None:
        """Censor the active patients whom `dropout` or `lost_mask` marks before `stage`."""
        table, declared = (
            self.table.select_rows(self.active_rows),
            self.dropout.before[stage.stage - 1],
        )
        if not declared and not np.any(lost_mask):
            return
        eligible = (
            evaluate_condition(stage.eligible, table)
            if stage.eligible
            else np.ones(table.row_count)
        )
        if isinstance(declared, Expression):
            censored_mask = evaluate_mask(declared, table)
        else:
            censored_mask = (
                is_missing(table.get_column(stage.treatment))
                & self.censorable_mask[self.active_rows]
            )
            censored_mask &= (eligible != 0) & declared
        censored_mask = censored_mask | lost_mask
        # If all the lost were known to be due a decision, nobody else could be lost here.
        at_risk = (
            eligible == 1
            if (eligible[censored_mask] == 1).all()
            else np.ones(table.row_count, bool)
        )
        self._apply_censoring(stage.stage, stage.stage - 1, censored_mask, at_risk)

    def add_decision_step(self, stage: StageSpec) -> None:
        """Record the active patients who are eligible for `stage`."""
        rows = self.active_rows
        if stage.eligible:
            rows = rows[evaluate_mask(stage.eligible, self.table.select_rows(rows))]
        table = self.table.select_rows(rows)
        if (missing_mask := is_missing(table.get_column(stage.treatment))).any():
            hint = (
                "If that row holds units or notes, skip it with read_csv's skiprows=[1]."
                if stage.stage == 1 and missing_mask[0] and missing_mask.sum() == 1
                else "(read_csv takes the label 'None' for missing, unless keep_default_na=False.)"
            )
            raise DTRError(
                f"treatment {stage.treatment!r} is missing for "
                f"{table.describe_rows(missing_mask)}. If they faced no decision, say so with "
                f"eligible=; if they were lost to follow-up, with dropout=. {hint}"
            )
        self.events.append(
            Event(stage.stage, rows, None, stage.stage - 1, np.zeros(self.table.row_count))
        )

    def record_reward(self, stage: StageSpec, is_last: bool) -> None:
        """Record the outcome of `stage`, after censoring those who lack it."""
        table, declared = self.table.select_rows(self.active_rows), self.dropout.before[stage.stage]
        outcome = (
            _evaluate_outcome(stage.outcome, table) if stage.outcome else np.zeros(table.row_count)
        )
        missing_mask = np.isnan(outcome)
        censored_mask = missing_mask & self.censorable_mask[self.active_rows] & bool(declared)
        if is_last and self.dropout.any_stage and stage.outcome:
            censored_mask = self.censorable_mask[self.active_rows]
        elif isinstance(declared, Expression) and is_last and stage.outcome:
            censored_mask = evaluate_mask(declared, table)
        elif isinstance(declared, Expression) and missing_mask.any():
            censored_mask[missing_mask] = evaluate_mask(
                declared, table.select_rows(np.flatnonzero(missing_mask))
            )
        if stage.outcome and (unexplained := missing_mask & ~censored_mask).any():
            raise DTRError(
                f"outcome {stage.outcome.display_name!r} is missing for "
                f"{table.describe_rows(unexplained)}. Fill in what it should count as (for those "
                "who died or faced no decision, say), or declare them lost to follow-up: "
                f"dropout={{{stage.stage + 1}: 'condition'}}, or dropout=True for every empty "
                "treatment or outcome."
            )
        self._apply_censoring(
            stage.stage + 1, stage.stage - 1, censored_mask, np.ones(table.row_count, bool)
        )
        self.events[-1].reward[self.active_rows] = outcome[~censored_mask]

    def _apply_censoring(
        self, stage: int, outcome_count: int, censored_mask: BoolArray, at_risk: BoolArray
    ) -> None:
        if not censored_mask.any():
            return
        if censored_mask[at_risk].all():
            raise DTRError(
                f"all {censored_mask.sum():,} remaining patients count as lost to follow-up. "
                "Check dropout=, which should select those who were lost."
            )
        rows, reward = self.active_rows[at_risk], np.zeros(self.table.row_count)
        self.events.append(Event(stage, rows, censored_mask[at_risk], outcome_count, reward))
        self.active_rows = self.active_rows[~censored_mask]


def _evaluate_outcome(outcome: Expression, table: Table) -> FloatArray:
    values = Evaluator(table).evaluate_numbers(outcome.node)
    if not is_within_limits(values):
        missing_mask = np.any(
            [is_missing(table.get_column(name)) for name in outcome.column_names], axis=0
        )
        if (is_invalid := is_extreme(values) | (np.isnan(values) & ~missing_mask)).any():
            raise DTRError(
                f"outcome {outcome.display_name!r} is infinite, beyond {MAX_SIZE:g} or undefined "
                f"for {table.describe_rows(is_invalid)}. Correct those values."
            )
    return values
