"""Which arms are feasible for which patients."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from dtrstat.data.table import Table
from dtrstat.formula.condition import evaluate_mask, parse_condition
from dtrstat.formula.expression import Expression
from dtrstat.formula.labels import Label, find_level_indices, format_values, to_builtin
from dtrstat.utils.errors import DTRError
from dtrstat.utils.typing import BoolArray, FloatArray, IntArray


@dataclass(frozen=True)
class Restriction:
    """Only `arms` are feasible for patients who meet `condition`."""

    condition: Expression
    arms: tuple[Label, ...]

    def __str__(self) -> str:
        return f"{' or '.join(map(str, self.arms))} if {self.condition.text}"


def parse_feasible(option: Any, table: Table) -> tuple[tuple[Restriction, ...], float | None]:
    """Parse one stage's `feasible` `option` into restrictions and a minimum propensity."""
    if option is None:
        return (), None
    if isinstance(option, Real) and 0 <= float(option) < 0.5:
        return (), float(option)
    if not isinstance(option, Mapping):
        raise DTRError(
            "feasible= takes a minimum propensity from 0 to below 0.5, or the feasible arms under "
            "each condition, such as {2: {'responder == 1': ['stay', 'taper']}}."
        )
    restrictions = []
    for text, arms in option.items():
        labels = map(to_builtin, arms if pd.api.types.is_list_like(arms) else [arms])
        condition = parse_condition(text, table.column_labels)
        restrictions.append(Restriction(condition, tuple(sorted(labels, key=str))))
    return tuple(restrictions), None


def compute_feasible_mask(
    restrictions: Sequence[Restriction], arms: Sequence[Label], table: Table
) -> tuple[BoolArray, IntArray]:
    """Apply `restrictions` on `arms` to the patients of `table`.

    Returns:
        The feasible mask, shape (arms, patients), and each patient's subgroup: a code shared by
        those who meet the same conditions.
    """
    feasible_mask = np.ones((len(arms), table.row_count), bool)
    subgroup = np.zeros(table.row_count, int)
    for restriction in restrictions:
        indices = find_level_indices(restriction.arms, arms)
        if -2 in indices:
            raise DTRError(
                f"feasible= names the arm {restriction.arms[indices.index(-2)]!r}, which nobody "
                f"received at this stage. The arms are {format_values(arms, 20)}."
            )
        is_member = evaluate_mask(restriction.condition, table)
        feasible_mask &= ~is_member | np.isin(np.arange(len(arms)), indices)[:, None]
        subgroup = pd.factorize(2 * subgroup + is_member)[0]
    if (has_no_arm := ~feasible_mask.any(axis=0)).any():
        raise DTRError(
            f"feasible= leaves no arm open for {table.describe_rows(has_no_arm)}. A patient who "
            "meets several conditions may have only the arms that they share; if there was no "
            "decision to make, use eligible=."
        )
    return feasible_mask, subgroup


def compute_violation_rates(
    feasible_mask: BoolArray, subgroup: IntArray, arm: IntArray
) -> FloatArray:
    """Return the share of each patient's `subgroup` whose `arm` was each infeasible arm.

    The result has the shape of `feasible_mask`, (arms, patients), and is 0 for feasible arms.
    """
    counts = np.zeros((len(feasible_mask), subgroup.max(initial=0) + 1))
    np.add.at(counts, (arm, subgroup), 1)
    return (counts / counts.sum(axis=0))[:, subgroup] * ~feasible_mask
