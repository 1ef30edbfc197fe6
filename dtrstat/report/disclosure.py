"""Statistical disclosure control: suppress small counts, and the counts that would reveal them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
lazy from scipy.optimize import linprog

from dtrstat.utils.typing import BoolArray, FloatArray, IntArray

MIN_CELL_SIZE = 5
_ROUNDING_UNIT = 10
_TOLERANCE = 1e-7


class PublishedCount(NamedTuple):
    """A count as it may be printed; `value` is None if it is suppressed."""

    value: int | None
    text: str

    @classmethod
    def from_exact(cls, count: int) -> PublishedCount:
        """Return `count` unsuppressed."""
        return cls(int(count), f"{count:,}")


def publish_counts(
    cells: Sequence[BoolArray],
    sizes: IntArray,
    min_cell_size: int,
    public_cells: Sequence[BoolArray] = (),
) -> list[PublishedCount]:
    """Return the printable count of each of `cells`.

    A count from 1 to `min_cell_size` - 1 is suppressed. So is any count that, with those published
    before it, would determine a small count or the sum of the small counts within a cell. Such a
    complementary count is approximated from the published counts alone, so it reveals nothing.
    If the printed bound would determine a count, as in 8 = "<5" + "<5", it is doubled.

    Args:
        cells: Masks over the groups, shape (groups,), with the cells to keep most first.
        sizes: The patients in each of a set of disjoint groups. Their total is taken as public.
        min_cell_size: The smallest positive count that may be printed.
        public_cells: Masks whose counts are printed elsewhere.
    """
    public_count = 1 + len(public_cells)
    masks = np.array([np.ones(len(sizes), bool), *public_cells, *cells]) & (sizes > 0)
    counts = masks @ sizes
    published = list(map(PublishedCount.from_exact, counts))
    if (is_small := (counts > 0) & (counts < min_cell_size)).any():
        sensitive, priors = _collect_sensitive_cells(masks, is_small, min_cell_size)
        is_hidden, protected = _select_hidden_cells(masks, is_small, sensitive, public_count)
        shifts = np.linalg.lstsq(protected, priors - sensitive @ sizes, _TOLERANCE)[0]
        is_determined = _is_count_forced(masks, counts, is_hidden, min_cell_size)
        bound = min_cell_size * (2 if is_determined else 1)
        for index in np.flatnonzero(is_hidden):
            estimate = counts[index] + masks[index] @ shifts
            text = f"<{bound}" if counts[index] < bound else f"about {round_count(estimate):,}"
            published[index] = PublishedCount(None, text)
    return published[public_count:]


def _collect_sensitive_cells(
    masks: BoolArray, is_small: BoolArray, min_cell_size: int
) -> tuple[BoolArray, FloatArray]:
    """Return the small rows of `masks` and their unions within each row, with a prior for each."""
    small = np.unique(masks[is_small], axis=0)
    is_contained = ~(~masks @ small.T)
    unions = is_contained @ small
    is_proper = unions.any(axis=1) & (unions != masks).any(axis=1)
    priors = np.append(np.ones(len(small)), is_contained[is_proper].sum(axis=1))
    sensitive, first = np.unique(np.vstack([small, unions[is_proper]]), axis=0, return_index=True)
    return sensitive, priors[first] * min_cell_size / 2


def _select_hidden_cells(
    masks: BoolArray, is_small: BoolArray, sensitive: BoolArray, public_count: int
) -> tuple[BoolArray, FloatArray]:
    """Return which `masks` to hide, and the `sensitive` masks' residuals on the others.

    The masks that `is_small` marks are always hidden, and the first `public_count` others never.
    """
    is_hidden, residuals, protected = is_small.copy(), masks.astype(float), sensitive.astype(float)
    for index in np.flatnonzero(~is_small):
        if (norm := np.linalg.norm(residuals[index])) < _TOLERANCE:
            continue
        direction = residuals[index] / norm
        remaining = protected - np.outer(protected @ direction, direction)
        was_protected, is_protected = np.linalg.norm([protected, remaining], axis=2) >= _TOLERANCE
        if index >= public_count and (was_protected & ~is_protected).any():
            is_hidden[index] = True
        else:
            protected = remaining
            residuals -= np.outer(residuals @ direction, direction)
    return is_hidden, protected


def _is_count_forced(
    masks: BoolArray, counts: IntArray, is_hidden: BoolArray, min_cell_size: int
) -> bool:
    """Return whether the exact `counts` of `masks` force one that `is_hidden` onto its bound.

    A reader knows that a small count is from 1 to `min_cell_size` - 1, and that any other hidden
    count is larger. None is forced if some change of the groups' sizes that keeps the exact counts
    moves every count that is on a bound away from it.
    """
    lower = masks[is_hidden & np.isin(counts, (1, min_cell_size))].astype(float)
    upper = masks[is_hidden & (counts == min_cell_size - 1)].astype(float)
    outward, exact = np.vstack([-lower, upper]), masks[~is_hidden].astype(float)
    if len(np.unique(outward, axis=0)) < 2:
        return False
    cost, limits = np.zeros(masks.shape[1]), -np.ones(len(outward))
    return not linprog(cost, outward, limits, exact, np.zeros(len(exact)), (None, None)).success


def round_count(count: float) -> int:
    """Return `count` rounded to a positive multiple of 10."""
    return max(int(round(count, 6) / _ROUNDING_UNIT + 0.5), 1) * _ROUNDING_UNIT


def describe_suppression(min_cell_size: int) -> str:
    """Return the legend of a table or figure whose counts below `min_cell_size` are suppressed."""
    return (
        f"To protect patients, counts below {min_cell_size} are not shown, and those from which "
        "they could be worked out are approximate."
    )
