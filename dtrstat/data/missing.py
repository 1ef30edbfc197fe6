"""Missing covariates in the training data."""

from collections.abc import Mapping
from dataclasses import dataclass

from dtrstat.data.table import Table
from dtrstat.formula.expression import Expression
from dtrstat.formula.labels import is_missing
from dtrstat.utils.typing import BoolArray, IntArray


@dataclass(frozen=True)
class MissingValueChecker:
    """Tells unexplained missing values from those of a stage that the patient skipped.

    Attributes:
        table: The patients of one step.
        rows: Their positions in the cohort.
        skipped_masks: For some columns, the patients of the cohort who faced no decision at that
            column's stage.
    """

    table: Table
    rows: IntArray
    skipped_masks: Mapping[str, BoolArray]

    def find_unexplained(
        self, expression: Expression, missing_mask: BoolArray
    ) -> dict[str, BoolArray]:
        """Return, by column of `expression`, the rows of `missing_mask` that need a value."""
        unexplained = {}
        for name in expression.column_names:
            mask = missing_mask & is_missing(self.table.get_column(name))
            if name in self.skipped_masks:
                mask &= ~self.skipped_masks[name][self.rows]
            if mask.any():
                unexplained[name] = mask
        return unexplained
