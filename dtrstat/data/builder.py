"""The assembly of a cohort's steps from the table."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from dtrstat.data.doses import read_doses
from dtrstat.data.feasibility import compute_feasible_mask, compute_violation_rates
from dtrstat.data.follow_up import DropoutSpec, Event, trace_follow_up
from dtrstat.data.known_propensity import compute_known_propensity, is_contradicted
from dtrstat.data.layout import Layout, learn_censoring_layout, learn_decision_layout
from dtrstat.data.messages import prefix_errors
from dtrstat.data.missing import MissingValueChecker
from dtrstat.data.row_filter import drop_rows, read_clusters, read_weights, select_usable_rows
from dtrstat.data.schema import (
    ColumnSchema,
    ColumnUsage,
    check_columns,
    learn_column_schema,
    record_usage,
)
from dtrstat.data.score_layout import (
    DOSE_LABELS,
    DROPOUT_LABELS,
    FOLLOW_UP_LABELS,
    ScoreLabels,
    add_score_columns,
    build_arm_labels,
)
from dtrstat.data.spec import StageSpec
from dtrstat.data.survival.layout import learn_follow_up_layout
from dtrstat.data.survival.outcome import find_supported_horizon, read_events, read_times
from dtrstat.data.survival.spec import SurvivalSpec
from dtrstat.data.survival.steps import Estimand, FollowUpStep
from dtrstat.data.survival.tracing import FollowUpEvent, SurvivalTracer
from dtrstat.data.table import Table
from dtrstat.data.temporal_order import collect_history_terms, find_first_stages
from dtrstat.data.trajectories import CensoringStep, DecisionStep, Step, Trajectories
from dtrstat.data.treatments import encode_treatments, learn_arms
from dtrstat.data.validation.cohort import check_cohort, check_cumulative_outcomes
from dtrstat.data.validation.covariates import check_labels
from dtrstat.data.validation.duplicates import DUPLICATES, check_duplicates
from dtrstat.data.validation.outliers import check_outliers
from dtrstat.formula.condition import parse_condition
from dtrstat.formula.expression import Expression
from dtrstat.formula.labels import Label, as_labels, format_values
from dtrstat.formula.parsing import get_term_columns
from dtrstat.formula.tokens import quote_column
from dtrstat.formula.variable import Variable, learn_variable
from dtrstat.utils.errors import DTRError
from dtrstat.utils.formatting import format_count
from dtrstat.utils.typing import BoolArray, FloatArray, IntArray

MIN_ARM_SIZE = 10


@dataclass(frozen=True)
class DataSpec:
    """The formulas and the data options of `fit_dtr`, parsed."""

    stages: tuple[StageSpec, ...]
    dropout: DropoutSpec
    maximize: bool
    missing: str
    cluster: str | None
    weights: str | None
    verified: frozenset[str]
    survival: SurvivalSpec | None = None


@dataclass
class Coding:
    """What is learned from the training data; building a cohort adds whatever is absent.

    Attributes:
        arms: By stage.
        layouts: By stage, number of stages ended, and whether the step is a decision.
        schema: By column name.
        event_code: The code of a survival outcome's event.
    """

    arms: dict[int, tuple[Label, ...]] = field(default_factory=dict)
    layouts: dict[tuple[int, int, bool], Layout] = field(default_factory=dict)
    schema: dict[str, ColumnSchema] = field(default_factory=dict)
    event_code: int | None = None


class TrajectoryBuilder:
    """Builds the cohort of `table` as `spec` describes it, learning `coding` if that is empty."""

    def __init__(self, spec: DataSpec, table: Table, coding: Coding) -> None:
        self.spec, self.stages, self.coding, self.notes = spec, spec.stages, coding, table.notes
        self.is_training = not coding.arms
        self.imputed_counts: dict[int, dict[str, int]] = {}
        table = select_usable_rows(table, spec.stages, spec.weights)
        names = get_term_columns([self._cohort_conditions])
        check_columns(coding.schema.values(), names, table)
        self._trace_follow_up(table)
        self.weights = read_weights(self.table, spec.weights)
        if spec.missing == "drop":
            self._trace_follow_up(self._select_complete_cases())
        self.clusters = read_clusters(self.table, spec.cluster)

    def build_trajectories(self) -> Trajectories:
        """Return the validated steps, weights and clusters."""
        steps = []
        for event in self.events:
            stage = event.stage - isinstance(event, FollowUpEvent)
            with prefix_errors(f"Stage {min(stage, len(self.stages))}"):
                steps.append(self._build_step(event))
        for stage, count in self.ignored_treatment_counts.items():
            self.notes.add(
                f"Stage {stage}: the treatment recorded for {format_count(count, 'patient')} who "
                f"faced no decision{' before the horizon' * bool(self.spec.survival)} is unused."
            )
        for stage, counts in self.imputed_counts.items():
            listing = ", ".join(f"{name} ({count:,})" for name, count in counts.items())
            self.notes.add(f"Stage {stage}: missing values imputed, with an indicator: {listing}.")
        trajectories = Trajectories(tuple(steps), self.weights, self.clusters)
        is_complete = ~np.isnan(trajectories.total_outcome)
        self._check_values(is_complete)
        check_cohort(trajectories, self.spec.cluster)
        complete = self.table.select_rows(np.flatnonzero(is_complete))
        if self.spec.survival is None:
            check_cumulative_outcomes(self.stages, complete, self.spec.verified)
        if DUPLICATES not in self.spec.verified:
            check_duplicates(self.stages, self.table, self.clusters)
        return trajectories

    @property
    def _cohort_conditions(self) -> tuple[Expression, ...]:
        """The conditions of `eligible` and `dropout`, which any patient may be tested for."""
        eligibility = filter(None, (spec.eligible for spec in self.stages))
        return (*eligibility, *self.spec.dropout.all_conditions)

    def _check_values(self, is_complete: BoolArray) -> None:
        """Learn or enforce each column's schema, and check its numbers for errors."""
        usages: dict[str, ColumnUsage] = {}
        record_usage(usages, self._cohort_conditions, is_condition=True)
        if self.spec.survival is None:  # Survival times are cut at the horizon, and checked apart.
            record_usage(usages, filter(None, (spec.outcome for spec in self.stages)), is_complete)
        for event in self.events:
            row_mask = np.zeros(self.table.row_count, bool)
            row_mask[event.rows] = True
            variables = self.coding.layouts[_get_layout_key(event)].design.variables
            record_usage(usages, (variable.expression for variable in variables), row_mask)
            if event.censored_mask is None:
                conditions = self.stages[event.stage - 1].stage_conditions
                record_usage(usages, conditions, row_mask, is_condition=True)
        treatments = {spec.treatment for spec in self.stages}
        for name, usage in usages.items():
            rows = np.flatnonzero(np.broadcast_to(usage.row_mask, self.table.row_count))
            table = self.table.select_rows(rows)
            is_verified = name in self.spec.verified or name in treatments
            if self.is_training:
                self.coding.schema[name] = learn_column_schema(name, usage, table, is_verified)
            elif name not in self.coding.schema:
                continue
            column = self.coding.schema[name]
            if column.kind == "number" and usage.expressions and not is_verified:
                modelled = self.table.select_rows(np.flatnonzero(usage.model_row_mask))
                check_outliers(name, [*usage.expressions], modelled)
            if not self.is_training:
                column.check_values(table)
        if self.is_training:
            for name, conditions in self._iter_presence_conditions():
                column = self.coding.schema.get(name) or ColumnSchema(name, "open")
                self.coding.schema[name] = replace(column, presence_conditions=(*conditions,))

    def _iter_presence_conditions(self) -> Iterator[tuple[str, Iterator[Expression]]]:
        """Yield each column that patients lack who skipped its stage, with who should have it."""
        first_stages = find_first_stages(self.stages)
        for name, is_skipped in self.skipped_masks.items():
            if name in self.table.cleaned and self.histories.find_missing(name)[is_skipped].any():
                spec = self.stages[first_stages[name] - 1]
                is_treated = parse_condition(f"notna({quote_column(spec.treatment)})")
                yield name, filter(None, [spec.eligible, is_treated])

    def _trace_events(self, table: Table) -> list[Event]:
        if (survival := self.spec.survival) is None:
            return trace_follow_up(self.stages, self.spec.dropout, table)
        with prefix_errors("Surv()"):
            time = read_times(survival.time, table)
            has_event, code = read_events(survival.event, table, self.coding.event_code)
            horizon = find_supported_horizon(survival, time, has_event, table)
        if code == 2 and self.coding.event_code is None:
            self.notes.add("In Surv(), 2 is read as the event and 1 as censoring, as in R.")
        self.coding.event_code = code
        estimand = Estimand(horizon, survival.is_mean, 1 if self.spec.maximize else -1)
        tracer = SurvivalTracer(survival, estimand, table, time, has_event)
        return tracer.trace_events(self.stages, self.spec.dropout)

    def _trace_follow_up(self, table: Table) -> None:
        """Trace everyone's path, and mark what does not exist for those who skip a stage."""
        self.table = self.histories = table
        self.events = self._trace_events(table)
        self.skipped_masks: dict[str, BoolArray] = {}
        self.ignored_treatment_counts: dict[int, int] = {}
        """By stage, how many patients have a treatment recorded although they faced no decision."""
        first_stages = find_first_stages(self.stages)
        is_active = np.ones(table.row_count, bool)
        for event in self.events:
            if event.censored_mask is not None:
                censored_rows = event.rows[event.censored_mask]
                is_active[censored_rows] = False
                continue
            treatment, is_skipped = self.stages[event.stage - 1].treatment, is_active.copy()
            is_skipped[event.rows] = False
            if is_skipped.any():
                names = (name for name, stage in first_stages.items() if stage == event.stage)
                self.skipped_masks |= dict.fromkeys(names, is_skipped)
                if count := int((is_skipped & ~table.find_missing(treatment)).sum()):
                    self.histories = self.histories.mask_values(treatment, is_skipped)
                    self.ignored_treatment_counts[event.stage] = count

    def _select_complete_cases(self) -> Table:
        is_incomplete, names = np.zeros(self.table.row_count, bool), {}
        for event in self.events:
            if event.censored_mask is not None:
                continue
            stage, table = event.stage, self.histories.select_rows(event.rows)
            history = collect_history_terms(self.stages, stage - 1, stage - 1)
            terms = (*self.stages[stage - 1].covariate_terms, *history)
            checker = MissingValueChecker(table, event.rows, self.skipped_masks)
            with prefix_errors(f"Stage {stage}"):
                for part in dict.fromkeys(part for term in terms for part in term):
                    if not any(table.find_missing(name).any() for name in part.column_names):
                        continue
                    if (missing_mask := learn_variable(part, table)[2]) is not None:
                        for name, mask in checker.find_unexplained(part, missing_mask).items():
                            rows = event.rows[mask]
                            is_incomplete[rows] = names[name] = True
            self._reweight_complete_cases(stage, event.rows, is_incomplete[event.rows])
        reason = f"a missing covariate ({format_values(names)})"
        complete_cases = drop_rows(self.table, is_incomplete, reason)
        self.weights = self.weights[~is_incomplete] / self.weights[~is_incomplete].mean()
        return complete_cases

    def _reweight_complete_cases(self, stage: int, rows: IntArray, is_dropped: BoolArray) -> None:
        """Transfer the weight of the dropped `rows` of `stage` to its other rows.

        Otherwise patients who died or left earlier, and so can lack nothing, would count too much.
        """
        weights, dropped_rows = self.weights[rows], rows[is_dropped]
        has_ineligible_rows = np.count_nonzero(self.weights) > np.count_nonzero(weights)
        self.weights[dropped_rows] = 0
        if has_ineligible_rows and weights[is_dropped].any() and not is_dropped.all():
            self.weights[rows] *= weights.sum() / weights[~is_dropped].sum()
            self.notes.add(
                f"Stage {stage}: the {format_count((~is_dropped).sum(), 'complete patient')} who "
                "faced the decision are reweighted to represent those dropped."
            )

    def _build_step(self, event: Event) -> Step:
        step_type: type[Step] = CensoringStep
        if event.censored_mask is None:
            step_type = DecisionStep
            arm_fields = self._read_arms(self.stages[event.stage - 1], event.rows)
        else:
            arm_fields = {"arm": event.censored_mask.astype(int)}
            self._note_censoring(event, event.rows[event.censored_mask])
        layout, matrix = self._build_design(event)
        if isinstance(event, FollowUpEvent):
            step_type = FollowUpStep
            arm_fields |= event.step_fields | {"treatment_columns": layout.rule_columns}
        if step_type is DecisionStep:
            layout.check_sizes(self.stages[event.stage - 1], len(matrix), arm_fields["arm_count"])
            arm_fields["rule_columns"] = layout.rule_columns
            arm_fields["formula_columns"] = layout.formula_columns
        return step_type(
            stage=event.stage,
            rows=event.rows,
            design=matrix,
            column_names=layout.design.column_names,
            column_terms=layout.design.column_terms,
            propensity_columns=layout.propensity_columns,
            outcome_columns=layout.outcome_columns,
            large_factors=layout.large_factors,
            reward=event.reward if self.spec.maximize else 0 - event.reward,
            **arm_fields,
        )

    def _build_design(self, event: Event) -> tuple[Layout, FloatArray]:
        table, key = self.histories.select_rows(event.rows), _get_layout_key(event)
        checker = MissingValueChecker(table, event.rows, self.skipped_masks)
        on_missing = partial(self._handle_missing, event, checker)
        if layout := self.coding.layouts.get(key):
            columns = range(len(layout.design.column_specs))
            return layout, layout.design.build_matrix(table, columns, on_missing)
        learn = learn_decision_layout if event.censored_mask is None else learn_censoring_layout
        if self.spec.survival and isinstance(event, FollowUpEvent):
            learn = partial(learn_follow_up_layout, self.spec.survival)
        layout, matrix = learn(self.stages, event, table, on_missing)
        layout, matrix = add_score_columns(layout, matrix, self._get_score_labels(event))
        self.coding.layouts[key] = layout
        return layout, matrix

    def _get_score_labels(self, event: Event) -> ScoreLabels:
        if event.censored_mask is not None:
            return FOLLOW_UP_LABELS if isinstance(event, FollowUpEvent) else DROPOUT_LABELS
        has_dose = self.stages[event.stage - 1].dose_range is not None
        return DOSE_LABELS if has_dose else build_arm_labels(self.coding.arms[event.stage])

    def _handle_missing(
        self, event: Event, checker: MissingValueChecker, variable: Variable, mask: BoolArray
    ) -> None:
        if event.censored_mask is not None:
            return
        unexplained = checker.find_unexplained(variable.expression, mask)
        for name, column_mask in unexplained.items():
            if self.spec.missing != "impute":
                raise DTRError(
                    f"{name!r} is missing for {checker.table.describe_rows(column_mask)}. Fill it "
                    "in, or pass missing='impute' or missing='drop'; if they faced no decision, "
                    "use eligible=."
                )
            if self.is_training and column_mask.all():
                raise DTRError(
                    f"{variable.expression.display_name!r} is missing for all {len(mask):,} "
                    "patients who faced the decision. Leave it out of this stage's formula."
                )
            if column_mask.all():
                self.notes.add(
                    f"Stage {event.stage}: {name!r} is missing for all of these patients, so "
                    "their values are not adjusted for it.",
                    warn=True,
                )
        covariates = set(get_term_columns(self.stages[event.stage - 1].covariate_terms))
        covariates -= {spec.treatment for spec in self.stages}
        for name in variable.expression.column_names:
            count = int((mask & checker.table.find_missing(name)).sum())
            if count and (name in unexplained or name in covariates):
                self.imputed_counts.setdefault(event.stage, {})[name] = count

    def _read_arms(self, spec: StageSpec, rows: IntArray) -> dict[str, Any]:
        """Return the step's fields for the received, feasible and observable arms of `rows`."""
        stage, name, table = spec.stage, spec.treatment, self.table.select_rows(rows)
        if not table.row_count:
            if spec.eligible:
                check_labels(spec.eligible, self.table)
            raise DTRError(
                f"none of the {format_count(self.table.row_count, 'patient')} faced the decision. "
                "Check eligible= and dropout=, or leave this stage out."
            )
        if spec.dose_range:
            self.coding.arms[stage] = spec.dose_range
            return read_doses(spec, table)
        received = as_labels(table.get_column(name))
        if stage not in self.coding.arms:
            self.coding.arms[stage] = learn_arms(name, received, table)
        arms = self.coding.arms[stage]
        arm = encode_treatments(name, received, arms, table)
        for label, count in zip(arms, np.bincount(arm, minlength=len(arms)), strict=True):
            if count < MIN_ARM_SIZE:
                self.notes.add(
                    f"Stage {stage}: only {format_count(count, 'patient')} received {name} = "
                    f"{label!r}, too few to judge that arm.",
                    remedy="Consider merging it with another.",
                    warn=True,
                )
        feasible = violation_rates = observable = known = None
        if spec.restrictions:
            names = get_term_columns([tuple(spec.stage_conditions)])
            check_columns(self.coding.schema.values(), names, table)
            feasible, subgroup = compute_feasible_mask(spec.restrictions, arms, table)
            violation_rates = compute_violation_rates(feasible, subgroup, arm)
            observable = feasible | (violation_rates > 0)
            if (is_violation := ~feasible[arm, np.arange(len(arm))]).any():
                self.notes.add(
                    f"Stage {stage}: {is_violation.sum():,} of {format_count(len(arm), 'patient')} "
                    f"received an arm of {name!r} that the feasibility rule closes to them. They "
                    "are kept, but it is never recommended to them.",
                    warn=True,
                    detail=f"({table.format_row_labels(is_violation)})",
                )
            feasible = None if feasible.all() else feasible
            observable = None if observable.all() else observable
        if (value := spec.propensity.known) is not None:
            clusters = None if self.clusters is None else self.clusters[rows]
            known = compute_known_propensity(
                value, arms, arm, feasible, violation_rates, table, clusters
            )
            if isinstance(value, float) and len(arms) == 2 and value != 0.5:
                self.notes.add(
                    f"Stage {stage}: {value:g} is the probability of {name} = {arms[1]!r}."
                )
            if is_contradicted(known, arm, clusters):
                self.notes.add(
                    f"Stage {stage}: the arms of {name!r} were not received as often as the known "
                    "propensity says.",
                    remedy="Check it; a column must hold the probability of the treatment "
                    "received.",
                    warn=True,
                )
        return {
            "arm": arm,
            "arm_count": len(arms),
            "feasible_mask": feasible,
            "observable_mask": observable,
            "known_propensity": known,
        }

    def _note_censoring(self, event: Event, rows: IntArray) -> None:
        if isinstance(event, FollowUpEvent):
            return  # The summary counts them with the events.
        stage, censored = event.stage, self.table.select_rows(rows)
        outcome = self.stages[stage - 2].outcome if event.outcome_count < stage - 1 else None
        time = f"{outcome.display_name} was recorded" if outcome else f"stage {stage}"
        is_treated = [~censored.find_missing(spec.treatment) for spec in self.stages[stage - 1 :]]
        count = np.any(is_treated, axis=0).sum()
        self.notes.add(
            f"{format_count(len(rows), 'patient')} lost to follow-up before {time}"
            + (f"; later records of {count:,} of them are unused." if count else ".")
        )


def _get_layout_key(event: Event) -> tuple[int, int, bool]:
    return event.stage, event.outcome_count, event.censored_mask is None
