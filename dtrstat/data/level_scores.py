"""The design columns of a large factor, and the tables that turn its level codes into scores."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from dtrstat.utils.typing import FloatArray, IntArray


@dataclass(frozen=True, eq=False)
class LargeFactor:
    """A factor that has a column of level codes and a few columns of level scores.

    The score columns also hold the codes until a fit's `LevelTable`s replace them.

    Attributes:
        code_column: The design column of the codes, from 0 to `level_count - 1`.
        propensity_columns: The scores of the arms, the dose or the censoring rate.
        hazard_columns: In a follow-up step, the score of the event rate.
        rule_columns: The scores of each arm's benefit over the reference arm.
        has_intercepts: Whether the outcome model has an effect for each level.
    """

    code_column: int
    level_count: int
    propensity_columns: IntArray
    hazard_columns: IntArray
    rule_columns: IntArray
    has_intercepts: bool


@dataclass(frozen=True, eq=False)
class LevelTable:
    """The `scores`, shape (levels,), that replace the level codes in a design `column`."""

    column: int
    scores: FloatArray


def replace_level_codes(
    tables: Sequence[LevelTable], columns: Iterable[int], x: FloatArray
) -> FloatArray:
    """Return `x`, which holds the design `columns`, with the scores of `tables`; NaN stays NaN."""
    if not tables:
        return x
    scores, x = {table.column: table.scores for table in tables}, np.array(x, order="F")
    for values, column in zip(x.T, columns, strict=True):
        if column in scores:
            is_known = ~np.isnan(values)
            values[is_known] = scores[column][values[is_known].astype(np.intp)]
    return x
