"""The one-sentence conclusion that opens the summary and the report."""

import math
from dataclasses import dataclass
from typing import Literal

import pandas as pd

from dtrstat.report.numbers import make_interval_formatter
from dtrstat.report.phrases import format_stages

LEARNED_REGIME_LEGEND = (
    '"Learned regime" values the learning procedure: each patient is scored under a regime '
    "learned without them, which can differ from the one below."
)


@dataclass(frozen=True, kw_only=True)
class Conclusion:
    """Whether tailoring beats the best static regime.

    Attributes:
        verdict: Under "modification" and "harm" the effects vary, but no gain is shown.
        static_regime: The name of the best static regime; empty if none is feasible.
        gain, gain_lower, gain_upper: The held-out gain over it, with its interval; else NaN.
        is_learned_static: Whether the fitted regime gives everyone the same treatments.
        p_values: For each stage, the test that no term modifies the effect.
        modified_stages: The stages, from 1, whose test rejects.
        nonlinear_stages: The stages at which a non-linear rule would do clearly better.
    """

    verdict: Literal["benefit", "harm", "unreliable", "modification", "no_evidence"]
    static_regime: str = ""
    gain: float = math.nan
    gain_lower: float = math.nan
    gain_upper: float = math.nan
    is_learned_static: bool = False
    p_values: tuple[float, ...] = ()
    modified_stages: tuple[int, ...] = ()
    nonlinear_stages: tuple[int, ...] = ()

    def format_sentence(self, subject: str, level: float, is_proportion: bool = False) -> str:
        """Return the sentence on `subject`, such as "gain in Y".

        `level` and `is_proportion` are as in `format_gain`.
        """
        stages = self.modified_stages or self.nonlinear_stages
        variation = f"The treatment effect differs between patients at {format_stages(stages)}"
        sentence = {
            "benefit": "Tailoring helps",
            "harm": f"{variation}, but this regime does worse than a static one",
            "unreliable": "These data cannot show whether tailoring helps, because too few "
            "patients were treated as the learned or the best static regime recommends",
            "modification": f"{variation}, but this regime is not shown to gain from it",
            "no_evidence": "There is no evidence for tailoring",
        }[self.verdict]
        if self.verdict == "modification" and not self.static_regime:
            sentence = f"{variation}, and no static regime is feasible for comparison"
        if self.is_learned_static:
            sentence += ": the learned regime gives everyone the same treatment"
        is_self_comparison = self.is_learned_static and self.gain == 0
        if self.static_regime and self.verdict != "unreliable" and not is_self_comparison:
            gain = format_gain(self.gain, self.gain_lower, self.gain_upper, level, is_proportion)
            sentence += ", and" if self.is_learned_static else ":"
            sentence += f" the {subject} over the best static regime is {gain}"
        if stages := self.nonlinear_stages:
            sentence += f"; a non-linear rule would do clearly better at {format_stages(stages)}"
        return f"{sentence}."


def name_gain(maximize: bool) -> str:
    """Return the noun for an improvement in an outcome, by whether to `maximize` it."""
    return "gain" if maximize else "reduction"


def format_gain(gain: float, lower: float, upper: float, level: float, is_proportion: bool) -> str:
    """Return `gain` from `lower` to `upper` at `level`; in percentage points if `is_proportion`."""
    gain, lower, upper = (x * (100 if is_proportion else 1) for x in (gain, lower, upper))
    formatter = make_interval_formatter(*(pd.Series([x]) for x in (gain, lower, upper)))
    if is_proportion and upper - lower >= 10:
        formatter = "{:z.1f}".format
    interval = f"{100 * level:g}% interval {formatter(lower)} to {formatter(upper)}"
    return f"{formatter(gain)}{' percentage points' * is_proportion} ({interval})"
