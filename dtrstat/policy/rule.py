"""The interface of a fitted decision function."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from dtrstat.utils.typing import FloatArray, IntArray


@dataclass(frozen=True, eq=False)
class TreeLeaf:
    """A leaf's `scores`, shape (arms - 1,), and the number of patients who reach it."""

    scores: FloatArray
    patient_count: int


@dataclass(frozen=True, eq=False)
class TreeSplit:
    """Patients go to `above` if the rule's `columns[feature_index]` exceeds `threshold`."""

    feature_index: int
    threshold: float
    below: TreeSplit | TreeLeaf
    above: TreeSplit | TreeLeaf


@dataclass(frozen=True, eq=False)
class Rule(ABC):
    """A fitted function from history to scores.

    Rules are saved field by field, so a field is an array, a number, text, a dataclass of such
    fields or a tuple of them, and holds no patient's row. `__post_init__` checks their shapes.

    Attributes:
        columns: The indices of the design columns that the scores depend on.
    """

    columns: IntArray
    name: ClassVar[str]

    @property
    def display_name(self) -> str:
        """The kind of rule as the summary names it, such as "Gaussian kernel"."""
        return self.name

    @property
    def linear_coefficients(self) -> FloatArray | None:
        """The intercept and the slopes of `columns`, one row an arm; None if it is not linear."""
        return None

    @property
    def is_linear(self) -> bool:
        """Whether the scores are linear in `columns`, so that coefficients describe the rule."""
        return self.linear_coefficients is not None

    def export_tree(self, x: FloatArray) -> TreeSplit | TreeLeaf | None:
        """Return the rule as one decision tree, counting the rows of `x`; None if it is not one."""
        return None

    @abstractmethod
    def compute_scores(self, x: FloatArray) -> FloatArray:
        """Return each other arm's score against the reference arm, shape (arms - 1, patients).

        Unless they are in outcome units, the training scores have a root mean square of about 1.

        Args:
            x: The values of `columns`, shape (patients, columns), in their original units and
                with none missing.
        """
