"""Refuse, before any array is built, a design that would exhaust the memory or stall a fit."""

from dataclasses import dataclass

from dtrstat.formula import limits
from dtrstat.utils.errors import DTRError

_REMEDY = "Use fewer terms, products, levels or arms."


@dataclass(frozen=True)
class DesignSize:
    """A design of `row_count` patients and `column_count` columns, from `source_count` of data."""

    row_count: int
    column_count: int
    source_count: int

    @property
    def is_expanded(self) -> bool:
        """Whether factors, splines and products make it much wider than the data."""
        return self.column_count > limits.MAX_EXPANSION * self.source_count

    def check_design(self) -> None:
        """Raise if the design has too many columns or cells."""
        self.check_model("the history", self.column_count)
        cell_count = self.row_count * self.column_count
        if self.is_expanded and cell_count > limits.MAX_EXPANDED_CELLS:
            raise DTRError(
                f"the terms expand {self.source_count:,} data columns to {self.column_count:,}, "
                f"which for {self.row_count:,} patients is {cell_count:,} cells "
                f"({8e-9 * cell_count:,.1f} GB a copy); the limit is "
                f"{limits.MAX_EXPANDED_CELLS:,}. {_REMEDY}"
            )

    def check_model(
        self,
        name: str,
        column_count: int,
        block_count: int = 1,
        max_count: int = limits.MAX_COEFFICIENTS,
    ) -> None:
        """Raise if the Gram matrix of a model on the design is too large or too slow to compute.

        Args:
            name: The model, such as "the rule".
            column_count: The design columns that it uses.
            block_count: Its coefficients for each column, such as one for each other arm.
            max_count: The limit on its coefficients.
        """
        count, description = block_count * column_count, f"{name} has {column_count:,} columns"
        if block_count > 1:
            description += f", which with the arms make {count:,} coefficients"
        if count > max_count:
            raise DTRError(f"{description}; the limit is {max_count:,}. {_REMEDY}")
        limit = limits.MAX_EXPANDED_OPERATIONS if self.is_expanded else limits.MAX_OPERATIONS
        if (operation_count := self.row_count * count**2) > limit:
            raise DTRError(
                f"{description}. For {self.row_count:,} patients, each step of its fit takes "
                f"{operation_count:.1e} operations (patients x coefficients^2); the limit is "
                f"{limit:.0e}. {_REMEDY}"
            )
