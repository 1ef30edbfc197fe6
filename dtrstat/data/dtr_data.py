"""A cohort together with everything that ties it to the user's table."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from dtrstat.data.builder import Coding, DataSpec, TrajectoryBuilder
from dtrstat.data.cleaning import has_intervals
from dtrstat.data.doses import attach_dose_ranges
from dtrstat.data.encoder import StageEncoder
from dtrstat.data.follow_up import parse_dropout
from dtrstat.data.messages import prefix_errors
from dtrstat.data.options import is_stage
from dtrstat.data.schema import read_with_schema
from dtrstat.data.spec import StageSpec, parse_stage_specs
from dtrstat.data.survival.spec import SurvivalOptions, parse_survival
from dtrstat.data.table import Table, as_frame
from dtrstat.data.temporal_order import check_order, describe_future_columns, find_first_stages
from dtrstat.data.trajectories import Trajectories
from dtrstat.data.validation.covariates import check_condition, check_stage
from dtrstat.data.validation.duplicates import DUPLICATES
from dtrstat.formula.labels import Labels
from dtrstat.formula.numeric_parsing import as_numbers, spells_numbers
from dtrstat.formula.parsing import get_term_columns
from dtrstat.report.diagnostics import Finding
from dtrstat.utils.errors import DTRError
from dtrstat.utils.validation import validate_boolean


@dataclass(frozen=True, eq=False)
class DTRData:
    """The result of `read_cohort`.

    Attributes:
        outcome_name: What is optimised, such as 'Y1 + Y2'.
        input_row_count: The rows of the input, including any that were dropped.
        notes: All that was dropped, imputed, merged or left out. They identify no patient.
        findings: The same notes, each with its severity.
        has_all_columns: Whether `table` still has the unused columns, which pickling removes.
    """

    trajectories: Trajectories
    encoders: tuple[StageEncoder, ...]
    outcome_name: str
    maximize: bool
    input_row_count: int
    weight_column: str | None
    notes: tuple[str, ...]
    spec: DataSpec = field(repr=False)
    _coding: Coding = field(repr=False)
    _table: Table = field(repr=False)
    findings: tuple[Finding, ...] = field(default=(), repr=False)
    has_all_columns: bool = field(default=True, repr=False)

    @property
    def table(self) -> Table:
        """The analysed rows of the input, in the order of `trajectories`."""
        return self._table

    def __getstate__(self) -> dict[str, Any]:
        """Keep only the columns that the formulas and conditions read, without index labels."""
        spec, table = self.spec, self._table
        names = {
            *find_first_stages(spec.stages),
            *get_term_columns([(*spec.dropout.all_conditions,)]),
        }
        for stage in spec.stages:
            names.update(stage.outcome_columns, get_term_columns([(*stage.stage_conditions,)]))
        columns = {
            labels[0]: table.get_series(name).array.copy()
            for name, labels in table.column_labels.items()
            if name in names
        }
        cleaned = {name: values for name, values in table.cleaned.items() if name in names}
        table = replace(Table.from_data(pd.DataFrame(columns)), rows=table.rows, cleaned=cleaned)
        return vars(self) | {"_table": table, "has_all_columns": False}

    @property
    def coding(self) -> Coding:
        """The arms, designs and schema that were learned; the caller must not change them."""
        return self._coding

    def get_stage_table(self, stage: int) -> Table:
        """Return the rows of the patients who faced the decision of `stage` (from 1)."""
        return self._table.select_rows(self.trajectories.decision_steps[stage - 1].rows)

    def get_history(self, stage: int) -> pd.DataFrame:
        """Return what was known at the decision of `stage` (from 1) of those who faced it."""
        stages = self.spec.stages
        if not is_stage(stage, len(stages)):
            raise DTRError(f"stage must be a number from 1 to {len(stages)}, not {stage!r}.")
        future = {name for name, first in find_first_stages(stages).items() if first > stage}
        future -= {name for spec in stages[: stage - 1] for name in spec.outcome_columns}
        future -= {*get_term_columns([(*spec.stage_conditions,) for spec in stages[:stage]])}
        future.update(describe_future_columns(stages, stage))
        if survival := self.spec.survival:
            future.update(t for t in survival.decision_times[stage:] if isinstance(t, str))
        table = self.get_stage_table(stage)
        is_known = [str(label) not in future for label in table.frame.columns]
        history = as_frame(table.frame).iloc[table.row_selector, is_known].copy()
        treatments = [spec.treatment for spec in stages]
        for name in table.cleaned.keys() - future:
            values = table.get_column(name)
            if isinstance(values, Labels) and not values.declared:
                column = self._coding.schema.get(name)
                is_number = column is None or not any(isinstance(x, str) for x in column.levels)
                if name not in treatments and is_number and spells_numbers(values):
                    cleaned = as_numbers(values, name, table)
                else:
                    cleaned = np.array([*values.levels, None], dtype=object)[values.codes]
                history[table.column_labels[name][0]] = cleaned
        return history


def read_cohort(
    formulas: Sequence[str] | str,
    data: Any,
    *,
    treatments: Any = None,
    doses: Any = None,
    maximize: bool = True,
    propensity: Any = None,
    outcome_model: Any = None,
    eligible: Any = None,
    feasible: Any = None,
    dropout: Any = None,
    missing: str = "raise",
    cluster: str | None = None,
    weights: str | None = None,
    verified: Any = None,
    survival: SurvivalOptions | None = None,
    coding: Coding | None = None,
) -> DTRData:
    """Validate `formulas`, `data` and the options of `fit_dtr`, and convert them to arrays.

    `coding` holds the arms and the schema of the training data, if `data` are other patients.
    """
    _check_options(maximize, missing, cluster=cluster, weights=weights)
    table = read_with_schema(data, coding.schema.values() if coding else ())
    stages = parse_stage_specs(
        formulas,
        table,
        treatments=treatments,
        propensity=propensity,
        outcome_model=outcome_model,
        eligible=eligible,
        feasible=feasible,
        dropout=dropout,
        cluster=cluster,
        weights=weights,
    )
    survival_spec = parse_survival(stages, table, survival or SurvivalOptions())
    stages = attach_dose_ranges(stages, doses)
    if survival_spec and any(stage.dose_range for stage in stages):
        raise DTRError("doses= cannot be combined with a Surv() outcome. Group the dose into arms.")
    check_order(stages)
    dropout_spec = parse_dropout(dropout, len(stages), table)
    verified = _parse_verified(verified, table)
    for stage in () if coding else stages:
        with prefix_errors(f"Stage {stage.stage}"):
            check_stage(stage, table, verified)
    with prefix_errors("dropout"):
        for condition in () if coding else dropout_spec.all_conditions:
            check_condition(condition, table, warn=False)
    spec = DataSpec(stages, dropout_spec, bool(maximize), missing, cluster, weights, verified)
    spec = replace(spec, survival=survival_spec)
    builder = TrajectoryBuilder(spec, table, coding or Coding())
    trajectories = builder.build_trajectories()
    table.notes.emit_warnings(summarised=coding is None)
    outcome_name = " + ".join(stage.outcome.display_name for stage in stages if stage.outcome)
    return DTRData(
        trajectories=trajectories,
        encoders=tuple(_build_encoder(stage, builder) for stage in stages),
        outcome_name=survival_spec.outcome_name if survival_spec else outcome_name,
        maximize=spec.maximize,
        input_row_count=table.row_count,
        weight_column=weights,
        notes=tuple(table.notes.lines),
        spec=spec,
        _coding=builder.coding,
        _table=builder.table,
        findings=tuple(table.notes.findings.values()),
    )


def _build_encoder(spec: StageSpec, builder: TrajectoryBuilder) -> StageEncoder:
    stage, coding, earlier = spec.stage, builder.coding, builder.stages[: spec.stage - 1]
    design, arms = coding.layouts[stage, stage - 1, True].design, coding.arms[stage]
    censoring_conditions = builder.spec.dropout.get_censoring_conditions(spec)
    if builder.spec.survival:
        censoring_conditions += builder.spec.survival.get_absence_conditions(spec)
    expressions = (
        *(variable.expression for variable in design.variables),
        *(previous.eligible for previous in earlier if previous.eligible),
        *spec.stage_conditions,
        *censoring_conditions,
    )
    names = get_term_columns([expressions])
    is_interval = isinstance(arms[0], str) and arms[0][:1] in "(["
    return StageEncoder(
        stage,
        spec.treatment,
        arms,
        design,
        spec.eligible,
        spec.restrictions,
        builder.spec.missing == "impute",
        {
            previous.treatment: previous.eligible
            for previous in earlier
            if previous.eligible and previous.stage in builder.ignored_treatment_counts
        },
        censoring_conditions,
        tuple(coding.schema[name] for name in names if name in coding.schema),
        has_interval_arms=is_interval and has_intervals(builder.table.get_series(spec.treatment)),
    )


def _parse_verified(verified: Any, table: Table) -> frozenset[str]:
    names = [verified] if isinstance(verified, str) else [] if verified is None else verified
    if not isinstance(names, Iterable) or not all(isinstance(name, str) for name in names):
        raise DTRError(
            f"verified= takes a list of column names, and {DUPLICATES!r} for identical rows; "
            f"not {verified!r:.80}."
        )
    with prefix_errors("verified"):
        table.require_columns(name for name in names if name != DUPLICATES)
    return frozenset(names)


def _check_options(maximize: Any, missing: Any, **columns: Any) -> None:
    validate_boolean("maximize", maximize)
    if not isinstance(missing, str) or missing not in ("raise", "impute", "drop"):
        raise DTRError(f"missing= must be 'raise', 'impute' or 'drop', not {missing!r}.")
    for option, name in columns.items():
        if name is not None and not isinstance(name, str):
            raise DTRError(
                f"{option}= takes the name of a column, not {type(name).__name__}. Store the "
                "values in the data and give their name."
            )
