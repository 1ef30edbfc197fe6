"""The ratio of two regimes' risks of a binary outcome."""

from dataclasses import dataclass
from math import inf, sqrt

import numpy as np

from dtrstat.evaluation.value_estimate import ValueEstimate
from dtrstat.utils.errors import DTRError
from dtrstat.utils.typing import FloatArray


@dataclass(frozen=True, eq=False, repr=False)
class RiskRatio:
    """The ratio of two risks that were estimated on the same patients.

    Attributes:
        risk, reference_risk: The numerator and the denominator, each a `ValueEstimate`.

    Examples:
        >>> data = datasets.setting(3).sample(500).eval("event = Y1 > Y1.median()")
        >>> fit = fit_dtr("Y1 ~ X3 + A1", data=data, n_boot=0)
        >>> ratio = fit.estimate_risk_ratio(outcome="event")
        >>> ratio.conf_int()[0] < ratio.estimate
        True
    """

    risk: ValueEstimate
    reference_risk: ValueEstimate

    @property
    def estimate(self) -> float:
        """The ratio; infinite if only the reference risk is 0, and NaN if both are."""
        risk, reference = max(self.risk.estimate, 0), max(self.reference_risk.estimate, 0)
        return risk / reference if reference else inf * risk

    @property
    def low_overlap(self) -> bool:
        """Whether too few patients were treated as one of the regimes recommends."""
        return self.risk.low_overlap or self.reference_risk.low_overlap

    def conf_int(self, alpha: float = 0.05) -> tuple[float, float]:
        """Fieller's interval from the two risks' own limits, as `(lower, upper)`.

        It inherits their allowances for rare events and low overlap.
        """
        risk, reference = self.risk, self.reference_risk
        limits, reference_limits = risk.conf_int(alpha), reference.conf_int(alpha)
        if np.array_equal(risk.scores, reference.scores):
            return 1.0, 1.0
        estimates = max(risk.estimate, 0), max(reference.estimate, 0)
        correlation = self._compute_correlation()
        lower = _solve_lower_limit(*estimates, limits[0], reference_limits[1], correlation)
        inverse = _solve_lower_limit(*estimates[::-1], reference_limits[0], limits[1], correlation)
        return lower, 1 / inverse if inverse else inf

    def _compute_correlation(self) -> float:
        """Return that of the two estimates; 0 under low overlap, since biases need not cancel."""
        first, second = self.risk.se, self.reference_risk.se
        if self.low_overlap or not first * second:
            return 0.0
        covariance = (first**2 + second**2 - (self.risk - self.reference_risk).se ** 2) / 2
        return float(np.clip(covariance / (first * second), -1, 1))

    def __float__(self) -> float:
        return self.estimate

    def __repr__(self) -> str:
        estimate, lower, upper = (f"{x:#.3g}" for x in (self.estimate, *self.conf_int()))
        overlap_note = "; unreliable, too little overlap" if self.low_overlap else ""
        return f"risk ratio {estimate} (95% interval {lower} to {upper}{overlap_note})"


def _solve_lower_limit(
    numerator: float, denominator: float, lower: float, upper: float, correlation: float
) -> float:
    """Return the ratio r at which the lower limit of `numerator` - r `denominator` is 0.

    `lower` is the numerator's lower limit, and `upper` the denominator's upper limit.
    """
    if lower <= 0:
        return 0.0
    down, up = numerator - lower, upper - denominator
    quadratic, constant = denominator**2 - up**2, numerator**2 - down**2
    linear = numerator * denominator - correlation * down * up
    divisor = linear + sqrt(max(linear**2 - quadratic * constant, 0))
    return constant / divisor if divisor > 0 else 0.0


def check_binary_outcome(outcome: FloatArray, name: str) -> None:
    """Raise unless `outcome`, which is called `name`, is 0 or 1 wherever it is not NaN."""
    if not np.isin(outcome[~np.isnan(outcome)], (0, 1)).all():
        raise DTRError(
            f"A risk ratio needs an `outcome` coded 0 and 1, and {name!r} has other values. Name "
            "a binary column or a condition, such as outcome='score > 5', or use gain()."
        )
