"""A step's design, with the columns that each model may use."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dtrstat.data.follow_up import Event
from dtrstat.data.level_scores import LargeFactor
from dtrstat.data.rank import find_independent_columns, find_varying_columns
from dtrstat.data.spec import StageSpec
from dtrstat.data.table import Table
from dtrstat.data.temporal_order import collect_history_terms
from dtrstat.formula.design import Design, MissingValueHandler, learn_design
from dtrstat.formula.labels import Labels, Values, format_values, is_missing
from dtrstat.formula.limits import MAX_REGRESSION_COEFFICIENTS
from dtrstat.formula.parsing import Term, deduplicate_terms, get_term_columns
from dtrstat.utils.typing import BoolArray, FloatArray, IntArray


@dataclass(frozen=True)
class Layout:
    """A design and the column indices of a `Step`, none of which is of a constant column."""

    design: Design
    rule_columns: IntArray
    formula_columns: IntArray
    propensity_columns: IntArray
    outcome_columns: IntArray
    large_factors: tuple[LargeFactor, ...] = ()

    def check_sizes(self, spec: StageSpec, row_count: int, arm_count: int) -> None:
        """Raise if a model of the decision `spec` is too large for `row_count` and `arm_count`."""
        size = self.design.measure_size(row_count)
        size.check_model("the rule", len(self.rule_columns), arm_count - 1)
        if spec.propensity.known is None and spec.propensity.estimator is None:
            size.check_model("the propensity model", len(self.propensity_columns), arm_count - 1)
        if spec.outcome_model.terms is not None:
            column_count = len(self.outcome_columns)
            size.check_model("outcome_model", column_count, arm_count, MAX_REGRESSION_COEFFICIENTS)


def learn_decision_layout(
    stages: Sequence[StageSpec], event: Event, table: Table, on_missing: MissingValueHandler
) -> tuple[Layout, FloatArray]:
    """Return the layout of the decision `event`, and its matrix for the patients of `table`."""
    stage, spec = event.stage, stages[event.stage - 1]
    history = deduplicate_terms((*spec.terms, *collect_history_terms(stages, stage - 1, stage - 1)))
    nuisance_terms = spec.propensity.terms, spec.outcome_model.terms
    models = [spec.terms, spec.rule_terms, history, *(terms or () for terms in nuisance_terms)]
    models = list(dict.fromkeys(models))
    design, matrix, model_columns = _learn_design(models, stages[: stage - 1], table, on_missing)
    columns = dict(zip(models, model_columns, strict=True))

    is_varying = find_varying_columns(matrix)
    candidates = np.fromiter(dict.fromkeys([*columns[spec.rule_terms], *columns[spec.terms]]), int)
    varying = candidates[is_varying[candidates]]
    is_ordinary = varying < design.ordinary_column_count
    independent = find_independent_columns(matrix, varying[is_ordinary])
    formula_columns = np.append(independent, varying[~is_ordinary])
    is_usable = is_varying.copy()
    is_usable[candidates] = False
    is_usable[formula_columns] = True

    constant: list[str] = []
    aliased: list[str] = []
    for column in candidates[~is_usable[candidates]]:
        # The column's name could hold a level that only one patient has.
        is_rare = np.count_nonzero(matrix[:, column]) <= 1
        names = design.column_terms if is_rare else design.column_names
        name = (
            f"a column of {names[column]}" if names[column] != design.column_names[column] else ""
        )
        (aliased if is_varying[column] else constant).append(name or names[column])
    constant += [
        variable.expression.display_name
        for variable in design.variables
        if variable.kind in ("factor", "basis")
        if len(variable.part_names) == (variable.kind == "factor")
        if (variable.expression,) in spec.terms
    ]
    large = {variable.expression for variable in design.variables if variable.is_large_factor}
    products = [
        ":".join(part.display_name for part in term)
        for terms in (spec.terms, *nuisance_terms)
        for term in terms or ()
        if len(term) > 1 and large.intersection(term)
    ]
    for omitted, reason in (
        (constant, "constant"),
        (aliased, "determined by other terms"),
        (products, "a large factor times a treatment (cross them with interaction())"),
    ):
        if omitted:
            table.notes.add(f"Stage {stage}: left out as {reason}: {format_values(omitted)}.")

    def select_nuisance_columns(terms: tuple[Term, ...] | None) -> IntArray:
        if terms is not None:
            return columns[terms][is_varying[columns[terms]]]
        history_columns = np.union1d(columns[history], formula_columns)
        return history_columns[is_usable[history_columns]]

    rule_columns = columns[spec.rule_terms][is_usable[columns[spec.rule_terms]]]
    propensity, outcome = map(select_nuisance_columns, nuisance_terms)
    return Layout(design, rule_columns, np.sort(formula_columns), propensity, outcome), matrix


def learn_censoring_layout(
    stages: Sequence[StageSpec], event: Event, table: Table, on_missing: MissingValueHandler
) -> tuple[Layout, FloatArray]:
    """Return the layout of the censoring `event`, and its matrix for the patients of `table`.

    It holds the history, and the next stage's terms that were recorded for the censored too.
    """
    stage, censored = event.stage, event.censored_mask
    terms = collect_history_terms(stages, stage - 1, event.outcome_count)
    if stage == 1:
        terms = stages[0].terms
    elif censored is not None and stage <= len(stages) and event.outcome_count == stage - 1:
        spec, history_names = stages[stage - 1], set(get_term_columns(terms))
        treated = ~censored & ~is_missing(table.get_column(spec.treatment))
        interim_names = [
            name
            for name in get_term_columns(spec.covariate_terms)
            if name not in history_names and _is_recorded(table.get_column(name), censored, treated)
        ]
        if interim_names:
            names = history_names.union(interim_names)
            interim = (
                term for term in spec.covariate_terms if names >= {*get_term_columns([term])}
            )
            terms = deduplicate_terms((*terms, *interim))
            table.notes.add(
                f"Stage {stage}: the dropout model also uses {format_values(interim_names)}, "
                "recorded for those who were lost too."
            )
    design, matrix, _ = _learn_design([terms], stages[: stage - 1], table, on_missing)
    columns = np.flatnonzero(find_varying_columns(matrix))
    return Layout(design, columns[:0], columns, columns, columns), matrix


def _learn_design(
    models: Sequence[Sequence[Term]],
    earlier_stages: Sequence[StageSpec],
    table: Table,
    on_missing: MissingValueHandler,
) -> tuple[Design, FloatArray, list[IntArray]]:
    treatments = [spec.treatment for spec in earlier_stages if spec.dose_range is None]
    doses = [spec.treatment for spec in earlier_stages if spec.dose_range]
    return learn_design(models, table, on_missing, treatments, doses)


def _is_recorded(values: Values, censored: BoolArray, treated: BoolArray) -> bool:
    """Return whether the `censored` have real `values` about as often as the `treated`.

    One value for all of them, or labels that only they have, are placeholders for an empty cell.
    """
    missing_mask = is_missing(values)
    missing_rate = missing_mask[treated].sum() / max(int(treated.sum()), 1)
    expected = missing_rate * censored.sum()
    if missing_mask[censored].sum() > expected + 3 * np.sqrt(expected * (1 - missing_rate)):
        return False
    cells = values.codes if isinstance(values, Labels) else values
    recorded = cells[censored & ~missing_mask]
    if isinstance(values, Labels) and 2 * np.isin(recorded, cells[treated]).sum() <= len(recorded):
        return False
    return bool((recorded != recorded[:1]).any())
