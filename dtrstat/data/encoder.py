"""The link between one stage's rule and the user's columns and labels."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dtrstat.data.feasibility import Restriction, compute_feasible_mask
from dtrstat.data.messages import prefix_errors
from dtrstat.data.schema import (
    ColumnSchema,
    ColumnUsage,
    check_columns,
    read_with_schema,
    record_usage,
)
from dtrstat.data.table import Table
from dtrstat.data.treatments import encode_treatments
from dtrstat.formula.condition import drop_clauses, evaluate_condition, evaluate_mask
from dtrstat.formula.design import Design
from dtrstat.formula.expression import Expression
from dtrstat.formula.labels import Label, as_labels, parse_interval
from dtrstat.formula.variable import Variable
from dtrstat.utils.errors import DTRError
from dtrstat.utils.typing import BoolArray, FloatArray, IntArray


class EncodedFeatures(NamedTuple):
    """New patients, coded as the training data were.

    Attributes:
        index: The labels of all rows of the input.
        rows: The positions of the patients who face the decision.
        values: Their design columns, shape (patients, columns); NaN where to be imputed.
        feasible_mask: Their feasible arms, shape (arms, patients); None when all are.
    """

    index: pd.Index
    rows: IntArray
    values: FloatArray
    feasible_mask: BoolArray | None


@dataclass(frozen=True)
class StageEncoder:
    """Codes patients for one stage; it holds no patient's data.

    Attributes:
        arms: The user's labels, with the reference first.
        impute: Whether any missing covariate is imputed.
        earlier_eligibility: For earlier treatments that were recorded even without a decision,
            the condition for facing it.
        censoring_conditions: Each marks a patient as lost to follow-up before this stage.
        schema: The columns that the stage reads; None selects the semantics of saved format 1.
        has_interval_arms: `arms` are the texts of pandas intervals.
    """

    stage: int
    treatment: str
    arms: tuple[Label, ...]
    design: Design
    eligibility: Expression | None
    restrictions: tuple[Restriction, ...]
    impute: bool
    earlier_eligibility: Mapping[str, Expression]
    censoring_conditions: tuple[Expression, ...] = ()
    schema: tuple[ColumnSchema, ...] | None = None
    has_interval_arms: bool = False

    @property
    def column_names(self) -> tuple[str, ...]:
        """Each design column's name."""
        return self.design.column_names

    @property
    def column_terms(self) -> tuple[str, ...]:
        """Each design column's term."""
        return self.design.column_terms

    @property
    def eligibility_text(self) -> str:
        """The condition for facing the decision; empty if everyone does."""
        return self.eligibility.text if self.eligibility else ""

    @property
    def feasibility_texts(self) -> tuple[str, ...]:
        """The feasible arms of each subgroup, a line each."""
        return tuple(map(str, self.restrictions))

    def get_source_columns(self, columns: Iterable[int]) -> list[str]:
        """Return the data columns from which the design `columns` are computed."""
        names = self.design.get_source_columns(columns)
        conditions = filter(None, map(self.earlier_eligibility.get, names))
        return list(dict.fromkeys([*names, *_get_column_names(conditions)]))

    @property
    def conditions(self) -> list[Expression]:
        """The conditions for facing the decision, for being lost before it, and for its arms."""
        restrictions = (restriction.condition for restriction in self.restrictions)
        return [*filter(None, [self.eligibility]), *self.censoring_conditions, *restrictions]

    def encode_patients(self, data: Any, columns: Iterable[int]) -> EncodedFeatures:
        """Return the design `columns` for the patients of `data` who face the decision."""
        table = read_with_schema(data, self.column_schemas, is_format1=self.schema is None)
        columns = list(columns)
        with prefix_errors(f"Stage {self.stage}"):
            encoded = self._encode_rows(table, self._find_eligible_rows(table, columns), columns)
        table.notes.emit_warnings(summarised=False)
        return encoded

    def encode_eligible_patients(self, eligible: Table, columns: Iterable[int]) -> EncodedFeatures:
        """Return the design `columns` for the rows of `eligible`, who all faced the decision."""
        table = read_with_schema(eligible.frame, self.column_schemas, self.schema is None)
        with prefix_errors(f"Stage {self.stage}"):
            rows = np.arange(table.row_count)[eligible.row_selector]
            return self._encode_rows(table, rows, list(columns))

    def _encode_rows(self, table: Table, rows: IntArray, columns: list[int]) -> EncodedFeatures:
        values: FloatArray = np.empty((0, len(columns)))
        feasible_mask = np.ones((len(self.arms), 0), bool) if self.restrictions else None
        eligible = table.select_rows(rows)
        if len(rows):
            values = self._build_matrix(eligible, columns)
        if len(rows) and self.restrictions:
            self._check_conditions([r.condition for r in self.restrictions], eligible)
            feasible_mask = compute_feasible_mask(self.restrictions, self.arms, eligible)[0]
        return EncodedFeatures(table.row_index, rows, values, feasible_mask)

    def decode_arms(self, codes: IntArray, encoded: EncodedFeatures) -> pd.Series:
        """Return the arm `codes` as labels on the index of `encoded`; missing if ineligible."""
        indices = np.full(len(encoded.index), -1)
        indices[encoded.rows] = codes
        arms = pd.Series([*map(parse_interval, self.arms)] if self.has_interval_arms else self.arms)
        if len(encoded.rows) < len(indices) and arms.dtype == bool:
            arms = arms.astype("boolean")
        values = arms.array.take(indices, allow_fill=True)
        return pd.Series(values, index=encoded.index, name=self.treatment)

    def encode_arms(self, labels: Any) -> IntArray:
        """Return the index in `arms` of each of `labels`; one label gives an array of one."""
        labels = labels if pd.api.types.is_list_like(labels) else [labels]
        with prefix_errors(f"Stage {self.stage}"):
            if getattr(labels, "ndim", 1) != 1:
                raise DTRError("give one treatment label a patient, not a table.")
            schema = [ColumnSchema(self.treatment, "levels", self.arms)]
            table = read_with_schema(pd.Series(labels).to_frame(self.treatment), schema)
            received = as_labels(table.get_column(self.treatment))
            return encode_treatments(self.treatment, received, self.arms, table)

    @cached_property
    def column_schemas(self) -> tuple[ColumnSchema, ...]:
        """`schema`, or for format 1 what its factor levels and tested constants imply."""
        if self.schema is not None:
            return self.schema
        usages: dict[str, ColumnUsage] = {}
        conditions = [self.eligibility, *self.censoring_conditions]
        conditions += self.earlier_eligibility.values()
        record_usage(usages, filter(None, conditions), is_condition=True)
        # Factor levels cover only the patients who faced the decision.
        pending_names = set(usages)
        record_usage(usages, (r.condition for r in self.restrictions), is_condition=True)
        record_usage(usages, (variable.expression for variable in self.design.variables))
        factor_levels = {
            variable.expression.node.value: variable.levels
            for variable in self.design.variables
            if variable.kind == "factor" and variable.expression.node.op == "column"
        }
        return tuple(
            ColumnSchema(
                name,
                "levels" if name in factor_levels.keys() - pending_names else "open",
                tuple(dict.fromkeys([*factor_levels.get(name, ()), *usage.constants])),
            )
            for name, usage in usages.items()
            if usage.constants
        )

    @cached_property
    def _stage_columns(self) -> set[str]:
        """The covariates of this stage that patients who skip it were found to lack."""
        return {
            column.name
            for column in self.column_schemas
            if self.treatment in _get_column_names(column.presence_conditions[-1:])
        } - {self.treatment}

    def _check_conditions(self, conditions: Sequence[Expression], table: Table) -> None:
        names = _get_column_names(conditions)
        check_columns(self.column_schemas, names, table)
        for column in self.column_schemas:
            if column.is_required and column.name in names:
                _refuse_missing(column.name, table.find_missing(column.name), table, "Fill it in.")

    def _find_eligible_rows(self, table: Table, columns: list[int]) -> IntArray:
        """Return the positions of the patients who face the decision, each judged alone.

        A new patient has no treatment yet, so a missing treatment excludes only a patient who has
        no record of this stage, or for whom the design `columns` or a condition cannot be computed.
        """
        has_treatment_column = self.treatment in table.column_labels
        is_untreated, is_active = np.ones((2, table.row_count), bool)
        if has_treatment_column:
            is_active = ~table.find_blank_rows(table.get_series(self.treatment).isna().to_numpy())
        condition = self.eligibility and drop_clauses(self.eligibility, self.treatment)
        for censoring in self.censoring_conditions:
            if all(name in table.column_labels for name in censoring.column_names):
                check_columns(self.column_schemas, censoring.column_names, table)
                is_censored = evaluate_condition(censoring, table) == 1
                if self.treatment in censoring.column_names:
                    test = self.eligibility if self.schema is None else condition
                    is_censored &= self._find_incomplete(table, test, columns)
                is_active &= ~is_censored
        if self.eligibility is None:
            return np.flatnonzero(is_active)
        if has_treatment_column and self.treatment in self.eligibility.column_names:
            is_untreated = table.find_missing(self.treatment) & (self.schema is not None)
            if is_untreated.any():
                is_active &= ~(is_untreated & self._find_incomplete(table, condition, columns))
        for test, mask in ((self.eligibility, ~is_untreated), (condition, is_untreated)):
            if test and len(rows := np.flatnonzero(is_active & mask)):
                self._check_conditions([test], table.select_rows(rows))
                is_active[rows] = evaluate_mask(test, table.select_rows(rows))
        return np.flatnonzero(is_active)

    def _find_incomplete(
        self, table: Table, condition: Expression | None, columns: list[int]
    ) -> BoolArray:
        """Return the mask of patients who lack a value that the rule or a condition needs."""
        is_incomplete = np.zeros(table.row_count, bool)
        if names := self._stage_columns & table.column_labels.keys():
            is_incomplete = np.logical_and.reduce([table.find_missing(name) for name in names])
        for name in [] if self.impute else self.design.get_source_columns(columns):
            is_incomplete |= self._find_unexplained(name, table)
        for test in filter(None, [condition, *(r.condition for r in self.restrictions)]):
            is_incomplete |= np.isnan(evaluate_condition(test, table))
        return is_incomplete

    def _find_unexplained(self, name: str, table: Table) -> BoolArray:
        """Return the mask of patients who lack column `name` and did not skip its stage."""
        missing_mask = table.find_missing(name)
        schemas = [] if name in self._stage_columns else self.column_schemas
        for condition in (c for s in schemas if s.name == name for c in s.presence_conditions):
            if missing_mask.any() and table.column_labels.keys() >= {*condition.column_names}:
                incomplete = table.select_rows(rows := np.flatnonzero(missing_mask))
                check_columns(self.column_schemas, condition.column_names, incomplete)
                missing_mask = missing_mask.copy()
                missing_mask[rows] = evaluate_condition(condition, incomplete) != 0
                break
        return missing_mask

    def _build_matrix(self, table: Table, columns: list[int]) -> FloatArray:
        names, unmasked = self.design.get_source_columns(columns), table
        for name in self.earlier_eligibility.keys() & names:
            condition = self.earlier_eligibility[name]
            check_columns(self.column_schemas, condition.column_names, unmasked)
            table = table.mask_values(name, evaluate_condition(condition, unmasked) == 0)
        check_columns(self.column_schemas, names, table)
        for column in [] if self.impute else self.column_schemas:
            name, conditions, remedy = column.name, column.presence_conditions, _IMPUTATION_REMEDY
            if name in self._stage_columns:
                conditions = ()
            if name in names and (conditions or column.is_required):
                if conditions:
                    remedy += f" It may be empty only where the row fails {conditions[0].text!r}."
                _refuse_missing(name, self._find_unexplained(name, table), table, remedy)
        return self.design.build_matrix(table, columns, partial(self._check_missing, table))

    def _check_missing(self, table: Table, variable: Variable, missing_mask: BoolArray) -> None:
        if not self.impute and not (self.schema is None and variable.missing_level):
            for name in variable.expression.column_names:
                mask = missing_mask & self._find_unexplained(name, table)
                _refuse_missing(name, mask, table, _IMPUTATION_REMEDY)


_IMPUTATION_REMEDY = "Fill it in, or fit the regime with missing='impute'."


def _refuse_missing(name: str, mask: BoolArray, table: Table, remedy: str) -> None:
    if mask.any():
        raise DTRError(f"{name!r} is missing for {table.describe_rows(mask)}. {remedy}")


def _get_column_names(expressions: Iterable[Expression]) -> list[str]:
    return [name for expression in expressions for name in expression.column_names]
