"""Write the functions of a basis in the history's own column names and units."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from dtrstat.nuisance.adaptive.conditions import Condition, ConditionBasis, IndexTerm
from dtrstat.nuisance.base import StepSample
from dtrstat.utils.typing import FloatArray, IntArray

THRESHOLD_DIGITS = 3
"""Thresholds are printed to this many decimal digits of the column's standard deviation."""


def format_basis(basis: ConditionBasis, sample: StepSample, columns: IntArray) -> list[str]:
    """Return the names of the functions of `basis`, which reads design `columns` of `sample`."""
    names, scaling = [sample.raw.column_names[j] for j in columns], sample.scaling
    formatter = BasisFormatter(names, scaling.center[columns], scaling.inverse_scale[columns])
    return formatter.format_basis(basis)


@dataclass(frozen=True)
class BasisFormatter:
    """Formats functions of columns that were standardised as (raw - `center`) * `inverse_scale`."""

    names: Sequence[str]
    center: FloatArray
    inverse_scale: FloatArray

    def format_basis(self, basis: ConditionBasis) -> list[str]:
        """Return one name for each product of `basis`, such as "[map <= 65] * [lactate > 2]"."""
        return [
            " * ".join(self.format_condition(basis.conditions[max(k, ~k)], k < 0) for k in product)
            for product in basis.products
        ]

    def format_condition(self, condition: Condition, is_negated: bool) -> str:
        """Return `condition` or, if `is_negated`, one minus it; square brackets are indicators."""
        intercept, *slopes = (-condition.coef if is_negated else condition.coef).tolist()
        pairs = list(zip(condition.terms, slopes, strict=True))
        if not condition.is_indicator:
            parts = [self.convert_term(term, slope) for term, slope in pairs]
            total = "".join(f" {'-+'[b > 0]} {abs(b):.4g} {name}" for _, b, name in parts)
            return f"expit({intercept + sum(offset for offset, _, _ in parts):.4g}{total})"
        steps = [f"{abs(b):g} " * (abs(b) != 1) + self.format_step(t, b > 0) for t, b in pairs]
        if len(steps) == 1:
            return steps[0]
        cutoff = math.ceil(-intercept - sum(min(slope, 0) for slope in slopes))
        return f"[{' + '.join(steps)} >= {cutoff}]"

    def format_step(self, term: IndexTerm, is_above: bool) -> str:
        """Return the indicator of the side of the step `term` that `is_above` selects."""
        scale = 1 / float(self.inverse_scale[term.column])
        threshold = float(self.center[term.column]) + term.location * scale
        threshold = round(threshold, THRESHOLD_DIGITS - math.floor(math.log10(scale)))
        return f"[{self.names[term.column]} {'>' if is_above else '<='} {threshold:z.12g}]"

    def convert_term(self, term: IndexTerm, slope: float) -> tuple[float, float, str]:
        """Return `slope` times `term` in raw units: an offset, a slope and a function's name."""
        name, center = self.names[term.column], float(self.center[term.column])
        raw_slope = slope * float(self.inverse_scale[term.column])
        match term.kind:
            case "step":
                return 0.0, slope, self.format_step(term, is_above=True)
            case "linear":
                return -raw_slope * center, raw_slope, name
            case "log":
                return -raw_slope * center * math.log(center), raw_slope * center, f"log({name})"
            case "square":
                square = f"({name} {'-+'[center < 0]} {abs(center):.4g})^2"
                return 0.0, raw_slope * float(self.inverse_scale[term.column]), square
