"""The contents of a saved file: a regime and its tables, without patient data."""

from dataclasses import dataclass, field

import pandas as pd

from dtrstat.data import StageEncoder
from dtrstat.evaluation.external_validation import StudyDefinition
from dtrstat.policy.stage_policy import StagePolicy
from dtrstat.report import Summary
from dtrstat.utils.errors import DTRError

SAVED_ALPHA = 0.05
"""One minus the confidence level of the saved intervals."""

TIDY_INDEX = ["stage", "treatment", "term"]
TIDY_COLUMNS = [*TIDY_INDEX, "estimate", "ci_lower", "ci_upper", "selected", "selection_frequency"]
PATH_COLUMNS = ["stage", "strength", "term", "size", "chosen"]
STANDARD_DEVIATION_COLUMNS = ["stage", "term", "sd"]


@dataclass(frozen=True, repr=False)
class SavedValue:
    """The held-out value of a saved regime, without the patients' scores.

    Attributes:
        estimate, se, unsupported, low_overlap: As in `ValueEstimate`.
        interval: The 95% interval.
        text: Its printed form.
    """

    estimate: float
    se: float
    interval: tuple[float, float]
    unsupported: float
    low_overlap: bool
    text: str

    def conf_int(self, alpha: float = SAVED_ALPHA) -> tuple[float, float]:
        """The saved 95% interval, as `(lower, upper)`; `alpha` must be 0.05."""
        check_saved_alpha(alpha)
        return self.interval

    def __float__(self) -> float:
        return self.estimate

    def __repr__(self) -> str:
        return self.text


@dataclass(frozen=True, eq=False)
class SavedResults:
    """A regime with the tables that remain available after `load`.

    Attributes:
        encoders, policies: One of each for every stage.
        summary: The summary at `SAVED_ALPHA`.
        tidy: The coefficients, with `TIDY_COLUMNS`.
        path: The l1 paths, with `PATH_COLUMNS`.
        standard_deviations: Those of the rules' columns, with `STANDARD_DEVIATION_COLUMNS`.
        value: The held-out value; None if saved with `estimates=False`.
        definition: The formulas and options, for values in other patients.
    """

    encoders: tuple[StageEncoder, ...]
    policies: tuple[StagePolicy, ...]
    summary: Summary
    tidy: pd.DataFrame
    path: pd.DataFrame
    standard_deviations: pd.DataFrame
    value: SavedValue | None
    definition: StudyDefinition = field(default_factory=StudyDefinition)


def check_saved_alpha(alpha: float | None) -> None:
    """Raise a DTRError unless `alpha` is None or `SAVED_ALPHA`."""
    if alpha not in (None, SAVED_ALPHA):
        raise DTRError(
            f"A saved regime holds intervals only for alpha={SAVED_ALPHA}, not {alpha!r}. "
            "Call fit_dtr on the data again for another level."
        )
