"""The constraints of a regime, with what it attains and what they cost."""

from dataclasses import dataclass

import pandas as pd

from dtrstat.report.numbers import make_interval_formatter


@dataclass(frozen=True)
class ConstraintSummary:
    """One constraint of a regime.

    Attributes:
        name: What is limited, such as "mean of toxicity".
        limit: Its largest permitted value.
        is_share: Whether it is a share of patients, from 0 to 1.
        is_binding: Whether the constraint changed the regime.
        is_tied: Whether patients with equal scores keep the limit from being used in full.
        attained: The held-out estimate, then its interval; None without estimates.
    """

    name: str
    limit: float
    is_share: bool
    is_binding: bool
    is_tied: bool = False
    attained: tuple[float, float, float] | None = None

    def format_sentences(self, level: float) -> str:
        """Return the limit and what is attained, with an interval at `level`."""
        scale, unit = (100, "%") if self.is_share else (1, "")
        text = f"The {self.name} is limited to {scale * self.limit:g}{unit}."
        if self.attained:
            text += f" Attained: {_format_estimate(self.attained, level, scale, unit)}."
        if not self.is_binding:
            text += " This limit does not bind."
        if self.is_tied:
            text += " Patients with equal scores are treated alike, so part of the limit is unused."
        return text


def format_constraint_cost(cost: tuple[float, float, float], outcome: str, level: float) -> str:
    """Return the sentence on `cost`: the loss in `outcome`, then its interval at `level`."""
    return (
        f"Cost in {outcome}, against the regime learned without limits: "
        f"{_format_estimate(cost, level)}. The regimes used for comparison may exceed the limits."
    )


def _format_estimate(
    numbers: tuple[float, float, float], level: float, scale: float = 1, unit: str = ""
) -> str:
    formatter = make_interval_formatter(*(pd.Series([scale * x]) for x in numbers))
    estimate, lower, upper = (formatter(scale * x) + unit for x in numbers)
    return f"{estimate} ({100 * level:g}% interval {lower} to {upper})"
