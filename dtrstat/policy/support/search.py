"""Find the regions in which an arm was received too rarely for sampling error to explain.

A candidate region is tested against the arm's rate among the patients just outside it, and against
a logistic trend, so a propensity that is merely low is not taken for a lack of support. The null
rate is at least `MIN_NULL_RATE` and at most the overall rate, which bounds the error in a trial.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dtrstat.nuisance.base import StepSample
from dtrstat.policy.regions import LinearFeature, ThresholdCondition, UnsupportedRegion
from dtrstat.policy.support.candidates import (
    MAX_EXCEPTION_COUNT,
    ArmSplit,
    Bound,
    find_largest_gap,
    find_largest_quadrant,
    screen_gaps,
    screen_pairs,
    screen_tails,
)
from dtrstat.policy.support.features import (
    build_feature,
    compute_feature_values,
    fit_boundary_score,
    list_term_sums,
)
from dtrstat.policy.support.masks import build_support_masks
from dtrstat.policy.support.significance import (
    compute_log_p_value,
    estimate_cluster_correlation,
    extrapolate_rate,
)
from dtrstat.policy.support.thresholds import round_bound
from dtrstat.utils.typing import BoolArray, FloatArray

FALSE_REGION_RATE = 0.01
"""The familywise probability of finding any region at a stage of a valid randomised trial."""
MIN_NULL_RATE = 0.05

_MIN_SCORE_NULL_RATE = 0.1
"""For the tail of a linear score, whose neighbours' rate is low if the propensity is smooth."""
_FAMILY_COUNT = 5
"""Empty tails, tails with exceptions, gaps, conjunctions and linear scores share the rate."""
_QUADRANTS_PER_PAIR = 50
"""About how many maximal empty quadrants of two continuous features are independent tests."""
_MAX_EXCEPTION_RATE, _MAX_RELATIVE_EXCEPTION_RATE = 0.02, 0.07
_MIN_NEIGHBOR_COUNT = 20
_VANISHING_RATE = 0.01
"""A smooth trend that falls below this explains an empty region, but gives it no support."""
_MIN_SCORE_Z = 2.5
"""A linear score is tried only if the arm shifts the means of several features by this much."""
_MAX_ROUND_COUNT = 4


class DetectedRegion(NamedTuple):
    """A `region`, and the training patients in it before rounding, shape (patients,)."""

    region: UnsupportedRegion
    members: BoolArray


class _Candidate(NamedTuple):
    """The conjunction of `bounds`, one of a family of about exp(`log_test_count`) regions."""

    bounds: tuple[Bound, ...]
    log_test_count: float
    min_null_rate: float = MIN_NULL_RATE


def find_unsupported_regions(sample: StepSample, propensity: FloatArray) -> list[DetectedRegion]:
    """Return the regions of `sample` in which a feasible arm has no support.

    Args:
        propensity: Shape (arms, patients). If it is known, any positive probability is support.
    """
    step = sample.raw
    is_recipient, has_choice = build_support_masks(step, propensity)
    if not sample.x.shape[1] or (is_recipient | ~has_choice).all():
        return []
    table, regions = _FeatureTable(sample, list_term_sums(sample)), list[DetectedRegion]()
    for arm in range(step.arm_count):
        search = _ArmSearch(table, arm, is_recipient[arm], has_choice[arm].copy())
        regions += search.find_regions()
    return regions


@dataclass
class _FeatureTable:
    """The design columns of `sample`, followed by the `sums` of several columns."""

    sample: StepSample
    sums: list[LinearFeature]
    _last_split: tuple[BoolArray, BoolArray, ArmSplit] | None = None

    @cached_property
    def screening_values(self) -> FloatArray:
        """The columns and term sums in single precision, shape (features, patients)."""
        sums = [
            self.compute_values(self.sample.x.shape[1] + k)[None] for k in range(len(self.sums))
        ]
        return np.concatenate([self.sample.x.T, *(row - row.mean() for row in sums)], dtype="f4")

    def split_patients(self, is_recipient: BoolArray, is_other: BoolArray) -> ArmSplit:
        """Return `screening_values` split by the masks; the second of two arms reuses the split."""
        if last := self._last_split:
            self._last_split = None
            if (last[0] == is_other).all() and (last[1] == is_recipient).all():
                return last[2].swap_groups()
        split = ArmSplit.from_masks(self.screening_values, is_recipient, is_other)
        self._last_split = is_recipient, is_other, split
        return split

    def get_feature(self, index: int) -> LinearFeature:
        """Return the feature with `index`."""
        if index < (column_count := self.sample.x.shape[1]):
            return build_feature(self.sample, np.array([index]), np.ones(1))
        return self.sums[index - column_count]

    def compute_values(self, index: int) -> FloatArray:
        """Return the feature with `index` in its original units, shape (patients,)."""
        if index < self.sample.x.shape[1] and self.sample.scaling.is_complete:
            return self.sample.raw.design[:, index]
        return compute_feature_values(self.sample, self.get_feature(index))


@dataclass
class _ArmSearch:
    """The greedy search for one `arm`.

    Attributes:
        is_active: The patients who had a choice that included the arm, and are in no region yet.
    """

    table: _FeatureTable
    arm: int
    is_recipient: BoolArray
    is_active: BoolArray
    rate: float = field(init=False)

    def __post_init__(self) -> None:
        received = np.count_nonzero(self.is_recipient & self.is_active)
        self.rate = int(received) / max(int(self.is_active.sum()), 1)

    @cached_property
    def _log_level(self) -> float:
        """The log of the error rate of one family of regions for this arm."""
        return float(np.log(FALSE_REGION_RATE / _FAMILY_COUNT / self.table.sample.raw.arm_count))

    @cached_property
    def _cluster_correlation(self) -> float:
        clusters, rows = self.table.sample.cluster_ids, self.is_active
        if clusters is None:
            return 0.0
        return estimate_cluster_correlation(self.is_recipient[rows], clusters[rows])

    def find_regions(self) -> Iterator[DetectedRegion]:
        """Yield the significant regions, largest first."""
        for round_index in range(_MAX_ROUND_COUNT):
            active_count, received = self.is_active.sum(), self.is_recipient[self.is_active]
            if received.all() or not received.any():
                return
            candidates = list(self._propose_candidates(is_first_round=round_index == 0))
            for candidate in sorted(candidates, key=self._compute_priority, reverse=True):
                members = self._evaluate_bounds(candidate.bounds)
                if self._is_significant(candidate, members):
                    yield DetectedRegion(self._build_region(candidate.bounds), members)
                    self.is_active &= ~members
            if self.is_active.sum() == active_count:
                return

    def _propose_candidates(self, is_first_round: bool) -> Iterator[_Candidate]:
        values, log_miss = self.table.screening_values, -np.log1p(-self.rate)
        split = self.table.split_patients(
            self.is_active & self.is_recipient, self.is_active & ~self.is_recipient
        )
        recipients, others = split.recipients.ordered, split.others.ordered
        standard_error = np.sqrt(1 / recipients.shape[1] + 1 / others.shape[1])
        shifted_count = np.count_nonzero(split.differences > _MIN_SCORE_Z * standard_error)
        if is_first_round and shifted_count > 1:
            yield from self._propose_score_tail(split.differences)
        log_pair_count = float(np.log(2 * len(values) ** 2 * _QUADRANTS_PER_PAIR))
        # The grid's tails hold only part of a quadrant, so a seed needs less evidence.
        min_count = (log_pair_count - self._log_level) / 2
        for i, i_sign, j, j_sign in screen_pairs(split, min_count):
            axes = (i, i_sign), (j, j_sign)
            first, second = (s * self.table.compute_values(k)[self.is_active] for k, s in axes)
            corner = find_largest_quadrant(first, second, self.is_recipient[self.is_active])
            if np.isfinite(corner).all():
                bounds = (Bound(*axis, value) for axis, value in zip(axes, corner, strict=True))
                yield _Candidate(tuple(bounds), log_pair_count)
        log_gap_count = float(np.log(recipients.size))
        min_size = (log_gap_count - self._log_level) / log_miss
        for index in screen_gaps(recipients, others, min_size):
            column = self.table.compute_values(index)[self.is_active]
            low, high, size = find_largest_gap(column, self.is_recipient[self.is_active])
            if size >= min_size:
                yield _Candidate((Bound(index, 1, low), Bound(index, -1, -high)), log_gap_count)
        log_tail_count = float(np.log(2 * len(values)))
        min_size = (log_tail_count - self._log_level) / log_miss
        for index, sign in screen_tails(recipients, others, min_size):
            yield from self._propose_tails(index, sign, log_tail_count)

    def _propose_tails(self, index: int, sign: int, log_test_count: float) -> Iterator[_Candidate]:
        """Yield the tail of feature `index` beyond every recipient, and beyond all but a few."""
        values = sign * self.table.compute_values(index)
        extremes = np.sort(values[self.is_active & self.is_recipient])[::-1]
        yield _Candidate((Bound(index, sign, float(extremes[0])),), log_test_count)
        for value in np.unique(extremes[: MAX_EXCEPTION_COUNT + 1])[:-1].tolist():
            size = np.count_nonzero(self.is_active & (values > value))
            if np.count_nonzero(extremes > value) <= _MAX_EXCEPTION_RATE * size:
                bounds = (Bound(index, sign, value),)
                yield _Candidate(bounds, log_test_count + np.log(MAX_EXCEPTION_COUNT))

    def _propose_score_tail(self, differences: FloatArray) -> Iterator[_Candidate]:
        """Yield the empty tail of a linear score of several columns, if one is found."""
        table = self.table
        if feature := fit_boundary_score(
            table.sample, self.is_recipient, self.is_active, differences
        ):
            table.sums.append(feature)
            index = table.sample.x.shape[1] + len(table.sums) - 1
            bound = table.compute_values(index)[self.is_active & self.is_recipient].max()
            # The score was fitted to these patients: its columns and coefficients are searches.
            width, column_count = len(feature.columns), table.sample.x.shape[1]
            log_test_count = np.log(2 * column_count) + width * (3 + np.log(column_count / width))
            yield _Candidate((Bound(index, 1, float(bound)),), log_test_count, _MIN_SCORE_NULL_RATE)

    def _evaluate_bounds(self, bounds: tuple[Bound, ...]) -> BoolArray:
        mask = self.is_active.copy()
        for index, sign, value in bounds:
            mask &= sign * self.table.compute_values(index) > value
        return mask

    def _compute_priority(self, candidate: _Candidate) -> float:
        """Return the region's log likelihood ratio, less a penalty for its complexity."""
        members = self._evaluate_bounds(candidate.bounds)
        received = np.count_nonzero(members & self.is_recipient)
        ratio = -np.log1p(-self.rate) * np.count_nonzero(members)
        ratio += received * np.log(_MAX_EXCEPTION_RATE / self.rate / 20)
        width = sum(len(self.table.get_feature(b.feature_index).columns) for b in candidate.bounds)
        return float(ratio * (0.9 if width > 1 else 1) - candidate.log_test_count)

    def _is_significant(self, candidate: _Candidate, members: BoolArray) -> bool:
        size, received = np.count_nonzero(members), np.count_nonzero(members & self.is_recipient)
        if not size:
            return False
        rate = min(self._compute_neighbor_rate(candidate, b, int(size)) for b in candidate.bounds)
        if received > size * min(_MAX_EXCEPTION_RATE, _MAX_RELATIVE_EXCEPTION_RATE * rate):
            return False
        clusters = self.table.sample.cluster_ids
        sizes = np.array([size]) if clusters is None else np.bincount(clusters[members])

        def rejects_rate(null_rate: float) -> bool:
            null_rate = min(max(null_rate, candidate.min_null_rate), self.rate)
            log_p = compute_log_p_value(sizes, int(received), null_rate, self._cluster_correlation)
            return log_p + candidate.log_test_count < self._log_level

        if not rejects_rate(rate) or rejects_rate(0):
            return rejects_rate(0)
        outside = self.is_active & ~members
        trend = extrapolate_rate(self.table.sample, self.is_recipient, outside, members)
        return trend < _VANISHING_RATE or rejects_rate(trend)

    def _select_axis(self, bounds: tuple[Bound, ...], bound: Bound) -> tuple[FloatArray, BoolArray]:
        """Return the signed feature of `bound`, and who meets the other `bounds`."""
        rows = self._evaluate_bounds(tuple(other for other in bounds if other is not bound))
        return bound.sign * self.table.compute_values(bound.feature_index), rows

    def _compute_neighbor_rate(self, candidate: _Candidate, bound: Bound, size: int) -> float:
        """Return the arm's rate among the `size` patients who most narrowly fail only `bound`."""
        values, rows = self._select_axis(candidate.bounds, bound)
        rows &= values <= bound.value
        if not rows.any():
            return 0.0
        values = values[rows]
        rank = max(len(values) - max(size, _MIN_NEIGHBOR_COUNT), 0)
        return float(self.is_recipient[rows][values >= np.partition(values, rank)[rank]].mean())

    def _build_region(self, bounds: tuple[Bound, ...]) -> UnsupportedRegion:
        conditions = []
        for bound in bounds:
            values, rows = self._select_axis(bounds, bound)
            if (values[rows] <= bound.value).any():
                threshold = bound.sign * round_bound(values[rows], bound.value) + 0.0
                feature = self.table.get_feature(bound.feature_index)
                conditions.append(ThresholdCondition(feature, threshold, bound.sign > 0))
        return UnsupportedRegion(self.arm, tuple(conditions))
