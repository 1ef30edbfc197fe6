"""An estimate of value, held as one score a patient so that differences are paired."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Real

import numpy as np
from scipy.special import chndtrix, ndtri, stdtrit

from dtrstat.evaluation.resampling import UNBOUNDED, ResamplingDesign
from dtrstat.induction.adherence import MIN_EFFECTIVE_SAMPLE_SIZE, AdherenceWeights
from dtrstat.utils.errors import DTRError
from dtrstat.utils.typing import FloatArray

MAX_VIOLATION_RATE = 0.05
"""A value is unreliable if the data say nothing about this share of the patients."""
_FULL_RANGE_RATE = 0.02
"""From this unrepresented share on, an outcome model may be wrong by the outcome's whole range."""
_MAX_NONCENTRALITY = 100


def check_alpha(alpha: float) -> None:
    """Refuse an `alpha` outside (0, 1)."""
    if not (isinstance(alpha, Real) and 0 < alpha < 1):
        raise DTRError(f"`alpha` must lie between 0 and 1, as 0.05 does; got {alpha!r}.")


@dataclass(frozen=True, eq=False, repr=False)
class ValueEstimate:
    """The mean outcome under a regime, or the difference between two such means.

    Subtracting one estimate from another on the same patients gives their paired difference.

    Attributes:
        scores: One row for each split into folds, and one column a patient.
        sampling: The patients' weights and clusters, which the interval needs.
        unsupported: The share of patients whom the regime leads to an arm without support.
        jumps: How far down and up one more rare event among its followers would move the estimate.
        limits: Its smallest and largest possible values, as for a risk.
        max_bias: The bias that unsupported arms and clipped propensities could cause.
        has_unsupported_stage: Whether, at some stage, the regime enters a region in which its arm
            has no support, or too few of the patients who faced the decision followed it.
        score_biases: Each score's estimated bias from errors in both nuisance models, or 0.

    Examples:
        >>> fit = fit_dtr("Y1 ~ X3 + A1", data=datasets.setting(3).sample(500), n_boot=0)
        >>> lower, upper = fit.value.conf_int(alpha=0.1)
        >>> lower < fit.value.estimate < upper
        True
    """

    scores: FloatArray
    sampling: ResamplingDesign = field(repr=False)
    unsupported: float = 0.0
    jumps: FloatArray = field(default_factory=lambda: np.zeros(2))
    limits: tuple[float, float] = UNBOUNDED
    max_bias: float = 0.0
    has_unsupported_stage: bool = False
    score_biases: FloatArray | float = 0.0

    @cached_property
    def estimate(self) -> float:
        """The estimate, on the outcome's own scale and within `limits`."""
        return float(np.clip(self._mean_score, *self.limits))

    @cached_property
    def _mean_score(self) -> float:
        return float(np.average(self.scores.mean(axis=0), weights=self.sampling.weights))

    @cached_property
    def se(self) -> float:
        """Its standard error: that of one split, with the spread between splits added."""
        totals = np.array([self.sampling.compute_influence(row) for row in self.scores])
        cluster_count = totals.shape[1]
        variance = (totals**2).sum(axis=1).mean() * cluster_count / max(cluster_count - 1, 1)
        between = np.average(self.scores, axis=1, weights=self.sampling.weights).var()
        return float(np.sqrt(variance + between))

    @property
    def low_overlap(self) -> bool:
        """Whether too few patients were treated as the regime recommends to value it."""
        return self.unsupported >= MAX_VIOLATION_RATE or self.has_unsupported_stage

    def conf_int(self, alpha: float = 0.05) -> tuple[float, float]:
        """A bootstrap-t interval, as `(lower, upper)`.

        It is never narrower than Student's, or than Wilson's on the side of rare events. It keeps
        its level under any bias up to `max_bias`, contains the interval that would result from
        subtracting `score_biases`, and lies within `limits`.
        """
        check_alpha(alpha)
        sampling = self.sampling
        critical = float(stdtrit(max(len(sampling.cluster_shares) - 1, 1), 1 - alpha / 2))
        shift = critical**2 * self.jumps / 2
        wilson = shift + np.hypot(shift, critical * self.se)
        if sampling.n_boot:
            draws = sampling.draw_t_statistics(self.scores.mean(axis=0))
            critical = max(critical, float(np.quantile(draws, 1 - alpha)))
        half_widths = np.maximum(critical * self.se, wilson) + self._compute_bias_margin(alpha)
        return self._build_interval(*half_widths.tolist())

    def _compute_bias_margin(self, alpha: float) -> float:
        """Return what the 1 - `alpha` quantile of |error| gains from a bias of `max_bias`."""
        if self.max_bias == 0 or self.max_bias > _MAX_NONCENTRALITY * self.se:
            return self.max_bias
        quantile = np.sqrt(chndtrix(1 - alpha, 1, (self.max_bias / self.se) ** 2))
        return max(float(quantile - ndtri(1 - alpha / 2)), 0.0) * self.se

    def _build_interval(self, down: float, up: float) -> tuple[float, float]:
        """Return the interval from `down` below the estimate to `up` above it, within `limits`.

        The mean of `score_biases` extends it on the side on which the truth would then lie.
        """
        weights = self.sampling.weights
        bias = float((self.score_biases * weights).sum() / weights.sum())
        lower, upper = self.estimate - down - max(bias, 0), self.estimate + up - min(bias, 0)
        return max(lower, self.limits[0]), min(upper, self.limits[1])

    def __neg__(self) -> ValueEstimate:
        limits = 0 - self.limits[1], 0 - self.limits[0]
        scores, biases = -self.scores, -self.score_biases
        return replace(
            self, scores=scores, jumps=self.jumps[::-1], limits=limits, score_biases=biases
        )

    def __sub__(self, other: ValueEstimate) -> ValueEstimate:
        design, other_design = self.sampling, other.sampling
        if not np.array_equal(design.weights, other_design.weights) or not np.allclose(
            design.outcome, other_design.outcome, 0, 1e-9 * design.outcome_range, equal_nan=True
        ):
            raise DTRError(
                "Only estimates on the same patients, in the same order, can be subtracted."
            )
        scores = self.scores - other.scores
        is_distinct = bool(scores.any())
        # The difference is that of the two estimates, either of which may have been clipped.
        scores += (self.estimate - self._mean_score) - (other.estimate - other._mean_score)
        return ValueEstimate(
            scores,
            design,
            max(self.unsupported, other.unsupported),
            np.maximum(self.jumps, other.jumps[::-1]) * is_distinct,
            (self.limits[0] - other.limits[1], self.limits[1] - other.limits[0]),
            (self.max_bias + other.max_bias) * is_distinct,
            self.has_unsupported_stage or other.has_unsupported_stage,
            (self.score_biases - other.score_biases) * is_distinct,
        )

    def __float__(self) -> float:
        return self.estimate

    def __repr__(self) -> str:
        digits = int(np.clip(1 - np.floor(np.log10(self.se or 0.01)), 0, 12))
        estimate, lower, upper = (f"{x:z,.{digits}f}" for x in (self.estimate, *self.conf_int()))
        overlap_note = "; unreliable, too little overlap" if self.low_overlap else ""
        return f"{estimate} (95% interval {lower} to {upper}{overlap_note})"


def build_value_estimate(
    scores: FloatArray,
    design: ResamplingDesign,
    adherence: Sequence[AdherenceWeights],
    has_outcome_model: bool = True,
    score_biases: FloatArray | float = 0.0,
) -> ValueEstimate:
    """Return the estimate for `scores`, shape (splits, patients), given each split's `adherence`.

    Args:
        design: How the patients were sampled.
        has_outcome_model: Whether a model predicts for the patients whom no weight represents.
            While they are very few, it extrapolates little, and its error is taken to be smaller.
        score_biases: As in `ValueEstimate`.
    """
    rows = [
        (
            a.positivity_violation_rate,
            a.unrepresented_rate,
            a.effective_sample_size,
            any(a.unsupported_stages),
        )
        for a in adherence
    ]
    violation_rate, rate, size, flag_rate = np.mean(rows, axis=0).tolist()
    jumps = design.rare_event_sizes / max(size, MIN_EFFECTIVE_SAMPLE_SIZE)
    error = design.outcome_range * (min(rate / _FULL_RANGE_RATE, 1) if has_outcome_model else 1)
    limits = design.outcome_limits
    return ValueEstimate(
        scores, design, violation_rate, jumps, limits, rate * error, flag_rate > 0.5, score_biases
    )
