"""Propose regions with no or almost no recipient of an arm, from arrays of features."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from dtrstat.utils.typing import BoolArray, FloatArray, IntArray

MAX_EXCEPTION_COUNT = 4
"""The most recipients that a region with one condition may hold."""
_MAX_PAIRED_FEATURES = 32
_MAX_SEED_COUNT = 3
_TAIL_FRACTIONS = np.array([0.75, *0.5 ** np.arange(1, 9)])
_MIN_TAIL_SIZE = 50
_FIRST_BLOCK_WORDS = 4


class Bound(NamedTuple):
    """The condition `sign` * feature > `value` on the feature with index `feature_index`."""

    feature_index: int
    sign: int
    value: float


def screen_tails(
    recipients: FloatArray, others: FloatArray, min_size: float
) -> Iterator[tuple[int, int]]:
    """Yield the index and sign of each feature whose tail may hold `min_size` of the `others`.

    The tail starts after at most `MAX_EXCEPTION_COUNT` recipients, and after none if it is short.

    Args:
        recipients, others: Shape (features, patients); each row is ascending.
    """
    rank, count = min(MAX_EXCEPTION_COUNT, recipients.shape[1] - 1), others.shape[1]
    for sign, signed_recipients, signed_others in (
        (1, recipients[:, ::-1], others[:, ::-1]),
        (-1, recipients, others),
    ):
        is_large = np.zeros(len(others), bool)
        for exceptions, size in ((0, int(min_size) + 1), (rank, _MIN_TAIL_SIZE - 1)):
            if size <= count:
                is_large |= (
                    sign * (signed_others[:, size - 1] - signed_recipients[:, exceptions]) > 0
                )
        yield from ((int(index), sign) for index in np.flatnonzero(is_large))


def screen_gaps(recipients: FloatArray, others: FloatArray, min_size: float) -> Iterator[int]:
    """Yield each feature with about `min_size` of the `others` between two adjacent `recipients`.

    Both have shape (features, patients), and each row is ascending.
    """
    stride = max(int(min_size) // 4, 1)
    for index, (received, sampled) in enumerate(zip(recipients, others[:, ::stride], strict=True)):
        ranks = received.searchsorted(sampled)
        is_inside = (ranks[3:] == ranks[:-3]) & (ranks[3:] > 0) & (ranks[3:] < len(received))
        if is_inside.any() and (received[ranks[3:][is_inside]] > sampled[3:][is_inside]).any():
            yield index


def find_largest_gap(values: FloatArray, is_recipient: BoolArray) -> tuple[float, float, int]:
    """Return the adjacent recipients' `values` with most other patients between, and that count.

    The arrays have shape (patients,), and there are at least two recipients.
    """
    received, others = np.sort(values[is_recipient]), np.sort(values[~is_recipient])
    sizes = others.searchsorted(received[1:]) - others.searchsorted(received[:-1], side="right")
    best = int(sizes.argmax())
    return float(received[best]), float(received[best + 1]), int(sizes[best])


@dataclass(frozen=True)
class PatientGroup:
    """The recipients of an arm, or the other patients, as the screens read them.

    Attributes:
        ordered: Each feature's values in ascending order, shape (features, patients).
        tail_bits: The members of each tail of the paired features, shape (64-bit words, tails).
    """

    ordered: FloatArray
    tail_bits: np.ndarray


@dataclass(frozen=True)
class ArmSplit:
    """The `recipients` of an arm and the `others`.

    Attributes:
        differences: The absolute difference between their means of each feature.
        paired: The indices of the features whose conjunctions are searched.
        tail_rows: Each tail's row of [paired features, -paired features].
    """

    recipients: PatientGroup
    others: PatientGroup
    differences: FloatArray
    paired: IntArray
    tail_rows: IntArray

    @classmethod
    def from_masks(
        cls, values: FloatArray, is_recipient: BoolArray, is_other: BoolArray
    ) -> ArmSplit:
        """Split `values`, shape (features, patients), by two masks of shape (patients,)."""
        recipients, others = (values.compress(mask, axis=1) for mask in (is_recipient, is_other))
        differences = np.abs(recipients.mean(axis=1) - others.mean(axis=1))
        paired = np.sort(np.argsort(-differences)[:_MAX_PAIRED_FEATURES])
        rows, thresholds = _build_grid(recipients[paired], others[paired])

        def build_group(x: FloatArray) -> PatientGroup:
            tail_bits = _pack_tails(x[paired], rows, thresholds)
            x.sort(axis=1)
            return PatientGroup(x, tail_bits)

        return cls(build_group(recipients), build_group(others), differences, paired, rows)

    def swap_groups(self) -> ArmSplit:
        """Return the split for the other of two arms."""
        return replace(self, recipients=self.others, others=self.recipients)


def screen_pairs(split: ArmSplit, min_count: float) -> list[tuple[int, int, int, int]]:
    """Return the pairs of features whose joint tails most clearly lack the recipients of `split`.

    Tails on a geometric grid are held as bit sets, so an intersection costs one operation for 64
    patients, and most pairs are discarded after the first few words.

    Args:
        min_count: The fewest recipients that the two tails' own rates must predict.

    Returns:
        At most `_MAX_SEED_COUNT` tuples (first index, first sign, second index, second sign).
    """
    recipients, others, rows = split.recipients.ordered, split.others.ordered, split.tail_rows
    recipient_bits, other_bits = split.recipients.tail_bits, split.others.tail_bits
    first, second = _find_disjoint_pairs(recipient_bits, rows)
    overall_rate = recipients.shape[1] / (recipients.shape[1] + others.shape[1])
    sizes = np.zeros(len(first))
    for start in range(0, len(other_bits), 256):
        block = other_bits[start : start + 256]
        sizes += np.bitwise_count(block.take(first, axis=1) & block.take(second, axis=1)).sum(
            axis=0
        )
    is_large = sizes * -np.log1p(-overall_rate) >= min_count
    if not is_large.any():
        return []
    first, second, sizes = first[is_large], second[is_large], sizes[is_large]
    received, missed = (np.bitwise_count(bits).sum(axis=0) for bits in (recipient_bits, other_bits))
    totals = received + missed + 1e-9
    rates = np.minimum(*(received[k] / (totals[k] - sizes) for k in (first, second)))
    expected = sizes * -np.log1p(-rates.clip(0, overall_rate))
    order = np.argsort(-expected, kind="stable")[: np.count_nonzero(expected >= min_count)]
    first, second = first[order], second[order]
    pairs = dict.fromkeys(zip(rows[first].tolist(), rows[second].tolist(), strict=True))
    axes = [(index, sign) for sign in (1, -1) for index in split.paired.tolist()]
    return [(*axes[a], *axes[b]) for a, b in list(pairs)[:_MAX_SEED_COUNT]]


def _build_grid(recipients: FloatArray, others: FloatArray) -> tuple[IntArray, FloatArray]:
    """Return each tail's row of [features, -features], and the value above which it lies."""
    ordered = np.concatenate([recipients, others], axis=1)
    ordered.sort(axis=1)
    count = recipients.shape[1] + others.shape[1]
    fractions = _TAIL_FRACTIONS[: max(4, int((_TAIL_FRACTIONS * count >= _MIN_TAIL_SIZE).sum()))]
    ranks = np.append((fractions * count).astype(np.intp), 0)
    quantiles = np.concatenate([ordered[:, count - 1 - ranks], -ordered[:, ranks]])
    # Nothing lies above a tied maximum, so that tail is the maximum itself.
    grid = np.minimum(quantiles[:, :-1], np.nextafter(quantiles[:, -1:], -np.inf))
    is_new = np.ones(grid.shape, bool)
    is_new[:, 1:] = grid[:, 1:] > grid[:, :-1]
    return np.nonzero(is_new)[0], grid[is_new]


def _pack_tails(x: FloatArray, rows: IntArray, thresholds: FloatArray) -> np.ndarray:
    """Return which patients of `x` lie in each tail, as 64-bit words of shape (words, tails)."""
    blocks = []
    for start in range(0, x.shape[1], 4096):
        chunk = x[:, start : start + 4096]
        is_member = np.zeros((len(rows), -(-chunk.shape[1] // 64) * 64), bool)
        signed = np.concatenate([chunk, -chunk]).take(rows, axis=0)
        np.greater(signed, thresholds[:, None], out=is_member[:, : chunk.shape[1]])
        blocks.append(np.packbits(is_member, axis=1).view(np.uint64).T)
    return np.ascontiguousarray(np.concatenate(blocks))


def _find_disjoint_pairs(bits: np.ndarray, rows: IntArray) -> tuple[IntArray, IntArray]:
    """Return the pairs of tails of different `rows` that share no set bit in `bits`."""
    shared = bits[0][:, None] & bits[0]
    for word in bits[1:_FIRST_BLOCK_WORDS]:
        shared |= word[:, None] & word
    first, second = np.divmod(np.flatnonzero((shared == 0) & (rows[:, None] < rows)), len(rows))
    start = _FIRST_BLOCK_WORDS
    while start < len(bits):
        block = bits[start : start + min(2 * start, 256)]
        intersection = np.bitwise_or.reduce(block.take(first, axis=1) & block.take(second, axis=1))
        first, second, start = (
            first[intersection == 0],
            second[intersection == 0],
            start + len(block),
        )
    return first, second


def find_largest_quadrant(
    first: FloatArray, second: FloatArray, is_recipient: BoolArray
) -> tuple[float, float]:
    """Return the bounds (a, b) of the largest set {`first` > a, `second` > b} with no recipient.

    The arrays have shape (patients,). Either bound is minus infinity if it is not needed.
    """
    order = np.argsort(-first[is_recipient])
    first_values, second_values = first[is_recipient][order], second[is_recipient][order]
    running_max = np.append(-np.inf, np.maximum.accumulate(second_values))
    # The maximal empty quadrants have their corners on the recipients' Pareto front.
    front = np.flatnonzero(running_max[1:] > running_max[:-1])
    first_bounds = np.append(first_values[front], -np.inf)
    second_bounds = np.append(-np.inf, second_values[front])
    starts = np.searchsorted(-first_bounds, -first[~is_recipient], side="right")
    stops = np.searchsorted(second_bounds, second[~is_recipient], side="left")
    is_inside, length = starts < stops, len(first_bounds) + 1
    entries, exits = (np.bincount(ends[is_inside], minlength=length) for ends in (starts, stops))
    best = int((entries - exits).cumsum()[:-1].argmax())
    return float(first_bounds[best]), float(second_bounds[best])
