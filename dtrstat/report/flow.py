"""The patient-flow figure, as boxes of text that the plot and the HTML report both lay out."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class FlowBox:
    """A `title` with detail `lines`; `is_exit` marks patients who left or faced no decision."""

    title: str
    lines: Sequence[str] = ()
    is_exit: bool = False


@dataclass(frozen=True)
class FlowChart:
    """The flow of a cohort.

    Attributes:
        trunk: The boxes of the whole cohort, from the top.
        rows: Below them, rows with a box or None for each first-stage arm.
        legend: Remarks below the figure.
        is_suppressed: Whether any count is suppressed.
    """

    trunk: Sequence[FlowBox]
    rows: Sequence[Sequence[FlowBox | None]]
    legend: str = ""
    is_suppressed: bool = False
