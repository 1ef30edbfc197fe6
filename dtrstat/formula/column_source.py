"""The interface that formulas need from a table of patients."""

from typing import Protocol

from dtrstat.formula.labels import Values
from dtrstat.utils.typing import BoolArray


class ColumnSource(Protocol):
    """Cleaned columns, by name."""

    @property
    def row_count(self) -> int:
        """The number of patients."""

    @property
    def is_format1(self) -> bool:
        """Whether the table is read with the semantics of a regime saved in format 1."""

    def get_column(self, name: str) -> Values:
        """Return the column `name`, which the caller must not modify."""

    def find_missing(self, name: str) -> BoolArray:
        """Return the mask of the rows where the column `name`, of any dtype, is missing."""

    def describe_rows(self, mask: BoolArray, /) -> str:
        """Describe the rows in `mask` for a message: '2 of 90 patients (rows 3, 17)'."""
