"""The subgroups for which an embedded regime names an arm, and the text of those choices."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from dtrstat.data import DTRData, expand_per_stage
from dtrstat.data.messages import prefix_errors
from dtrstat.data.table import Table
from dtrstat.formula.condition import evaluate_mask, parse_condition
from dtrstat.formula.expression import Expression
from dtrstat.formula.labels import as_labels, normalize_label
from dtrstat.formula.tokens import quote_column
from dtrstat.utils.errors import DTRError
from dtrstat.utils.typing import BoolArray, IntArray

_MAX_LEVELS = 8

type Tailoring = list[list[Expression]]
"""For each stage, the columns and conditions of `tailor_by`."""


def parse_tailoring(tailor_by: Any, stage_count: int, table: Table) -> Tailoring:
    """Parse the option `tailor_by` for `stage_count` stages and the columns of `table`."""
    if isinstance(tailor_by, str) and stage_count > 1:
        raise DTRError(
            f"tailor_by= must name the stage, as in tailor_by={{{stage_count}: {tailor_by!r}}}."
        )
    stages = []
    for entry in expand_per_stage(tailor_by, stage_count, "tailor_by"):
        texts = [] if entry is None else entry if isinstance(entry, list | tuple) else [entry]
        with prefix_errors("tailor_by"):
            stages.append([parse_condition(text, table.column_labels) for text in texts])
            table.require_columns(name for term in stages[-1] for name in term.column_names)
    return stages


def add_tailoring_terms(formula: str, expressions: Sequence[Expression]) -> str:
    """Return `formula` with a term for each of `expressions`, so that its models adjust for it."""
    terms = (
        quote_column(e.column_names[0]) if e.node.op == "column" else f"I({e.text})"
        for e in expressions
    )
    return " + ".join([formula, *terms])


@dataclass(frozen=True)
class Subgroups:
    """The partition of one stage's patients by `tailor_by` and the conditions of `feasible`.

    Attributes:
        codes: Each patient's subgroup, shape (patients,).
        conditions: The text of each condition.
        membership: Whether each subgroup meets each condition, shape (conditions, subgroups).
    """

    codes: IntArray
    conditions: tuple[str, ...]
    membership: BoolArray

    def format_policy(self, arms: dict[int, str]) -> str:
        """Return `arms`, by subgroup, as 'a if condition, else b'; the first match applies."""
        subgroups = list(arms)
        met: dict[int, list[int]] = {subgroup: [] for subgroup in subgroups}
        for index, row in enumerate(self.membership):
            # A condition is named only where it splits subgroups that earlier ones did not.
            keys = {subgroup: tuple(met[subgroup]) for subgroup in subgroups}
            splittable = {keys[subgroup] for subgroup in subgroups if not row[subgroup]}
            for subgroup in subgroups:
                if row[subgroup] and keys[subgroup] in splittable:
                    met[subgroup].append(index)
        subgroups.sort(key=lambda subgroup: [*met[subgroup], len(self.conditions)])
        default = arms[subgroups[-1]]
        while subgroups and arms[subgroups[-1]] == default:
            subgroups.pop()
        clauses = [f"{arms[s]} if {self._join_conditions(met[s])}" for s in subgroups]
        return ", else ".join([*clauses, default])

    def describe_subgroup(self, subgroup: int) -> str:
        """Return the conditions that hold for `subgroup`, and the negations of the others."""
        texts = zip(self.conditions, self.membership[:, subgroup], strict=True)
        return " and ".join(
            _parenthesize_condition(text) if is_met else f"not {_parenthesize_condition(text)}"
            for text, is_met in texts
        )

    def _join_conditions(self, indices: Sequence[int]) -> str:
        texts = [self.conditions[index] for index in indices]
        return texts[0] if len(texts) == 1 else " and ".join(map(_parenthesize_condition, texts))


def find_subgroups(data: DTRData, tailoring: Tailoring) -> list[Subgroups]:
    """Return the subgroups of each stage of `data`, given its `tailoring` expressions."""
    stages = []
    for step, spec, expressions in zip(
        data.trajectories.decision_steps, data.spec.stages, tailoring, strict=True
    ):
        table, masks = data.table.select_rows(step.rows), dict[str, BoolArray]()
        with prefix_errors(f"Stage {step.stage}: tailor_by"):
            for expression in expressions:
                if spec.treatment in expression.column_names:
                    raise DTRError(f"{spec.treatment!r} is the treatment that the regime chooses.")
                masks.update(_iter_level_masks(expression, table))
        masks.update(
            (r.condition.text, evaluate_mask(r.condition, table)) for r in spec.restrictions
        )
        codes = np.zeros(table.row_count, np.intp)
        for mask in masks.values():
            codes = pd.factorize(2 * codes + ~mask, sort=True)[0]
        first_rows = np.unique(codes, return_index=True)[1]
        membership = np.array([mask[first_rows] for mask in masks.values()], bool)
        stages.append(Subgroups(codes, tuple(masks), membership.reshape(-1, len(first_rows))))
    return stages


def _iter_level_masks(expression: Expression, table: Table) -> Iterator[tuple[str, BoolArray]]:
    """Yield the text and the mask of each level of `expression` but the last."""
    if expression.node.op != "column":
        yield expression.text, evaluate_mask(expression, table)
        return
    name = expression.column_names[0]
    labels = as_labels(table.get_column(name))
    if (is_missing := labels.codes < 0).any():
        raise DTRError(f"{name!r} is missing for {table.describe_rows(is_missing)}. Fill it in.")
    levels = labels.get_observed_levels()
    if len(levels) > _MAX_LEVELS:
        raise DTRError(
            f"{name!r} has {len(levels):,} levels, and the limit is {_MAX_LEVELS}. Give a "
            f"condition, such as '{quote_column(name)} > 0'."
        )
    if set(map(normalize_label, levels)) == {0, 1}:
        yield name, evaluate_mask(expression, table)
        return
    for level in levels[:-1]:
        yield f"{name} = {level}", labels.codes == labels.levels.index(level)


def _parenthesize_condition(text: str) -> str:
    return text if text.isidentifier() else f"({text})"
