"""The numbers from which the summary's opening conclusion is drawn."""

from dataclasses import dataclass
from typing import Literal

from dtrstat.evaluation.fitted_study import FittedStudy
from dtrstat.evidence.tailoring import (
    NonlinearGain,
    build_tailoring_table,
    collect_stage_scores,
    find_nonlinear_gains,
)
from dtrstat.utils.errors import DTRError
from dtrstat.utils.threads import limit_blas_threads

type Verdict = Literal["benefit", "harm", "unreliable", "modification", "no_evidence"]


@dataclass(frozen=True)
class StaticComparison:
    """The learned regime's gain over the best static regime, `name`; positive is better.

    Attributes:
        low_overlap: Whether the data support one of the two regimes too poorly to value it.
        is_learned_static: Whether the fitted regime gives everyone the same treatments.
    """

    name: str
    gain: float
    ci_lower: float
    ci_upper: float
    low_overlap: bool
    is_learned_static: bool


@dataclass(frozen=True)
class TailoringEvidence:
    """Whether tailoring helps, as plain numbers.

    Attributes:
        alpha: One minus the level of the interval, and the level of the tests taken together.
        comparison: None if `feasible` leaves no static regime.
        p_values: Each stage's test of effect modification.
        nonlinear_gains: The stages at which a non-linear rule would do clearly better.
    """

    alpha: float
    comparison: StaticComparison | None
    p_values: tuple[float, ...]
    nonlinear_gains: tuple[NonlinearGain, ...]

    @property
    def modified_stages(self) -> tuple[int, ...]:
        """The stages, from 1, whose test is significant after Bonferroni's correction."""
        level = self.alpha / len(self.p_values)
        return tuple(stage for stage, p in enumerate(self.p_values, 1) if p < level)

    @property
    def verdict(self) -> Verdict:
        """The conclusion. Effects vary under "modification" and "harm", but no gain is shown."""
        is_modified = bool(self.modified_stages or self.nonlinear_gains)
        if comparison := self.comparison:
            if comparison.low_overlap and not comparison.is_learned_static:
                return "unreliable"
            if comparison.ci_lower > 0:
                return "benefit"
            if comparison.ci_upper < 0 and is_modified:
                return "harm"
        return "modification" if is_modified else "no_evidence"


def collect_tailoring_evidence(study: FittedStudy, alpha: float) -> TailoringEvidence:
    """Return the evidence for tailoring in `study`, with an interval of level 1 - `alpha`."""
    stages, learned = collect_stage_scores(study), study.learned_value
    try:
        best = study.best_static
    except DTRError:
        comparison = None
    else:
        gain = learned - best.value
        comparison = StaticComparison(
            best.name,
            gain.estimate,
            *gain.conf_int(alpha),
            gain.low_overlap,
            best.is_learned_static,
        )
    with limit_blas_threads():
        p_values = tuple(build_tailoring_table(study, stages)["p_value"].tolist())
        nonlinear_gains = tuple(find_nonlinear_gains(study, stages))
    return TailoringEvidence(alpha, comparison, p_values, nonlinear_gains)
