"""Round a tree's thresholds to short decimals, at a negligible cost in value."""

import numpy as np

from dtrstat.rules.tree.search import LEAF, Splits
from dtrstat.utils.typing import BoolArray, FloatArray


def round_thresholds(
    tree: Splits, x: FloatArray, rewards: FloatArray, is_binary: BoolArray, leaf_size: int
) -> Splits:
    """Return `tree` with the shortest near-optimal thresholds.

    Args:
        x: Shape (columns, patients), in original units.
        rewards: Shape (arms or rankings, patients).
        is_binary: Which columns take two values.
        leaf_size: The minimum number of patients on each side of a split.
    """
    tree = Splits(tree.features, tree.thresholds.copy())
    arms = tree.compute_node_sums(x, rewards).argmax(axis=0)
    for node in np.flatnonzero(tree.features != LEAF):
        feature = tree.features[node]
        if is_binary[feature]:
            low, high = x[feature].min(), x[feature].max()
            tree.thresholds[node] = find_shortest_decimal(
                (2 * low + high) / 3, (low + 2 * high) / 3
            )
            continue
        rows = tree.find_leaves(x, levels=int(node + 1).bit_length() - 1) == node
        node_x, start = np.ascontiguousarray(x[:, rows]), np.full(rows.sum(), node)
        differences = tree.compute_reward_differences(node_x, rewards[:, rows], arms, start)
        if (interval := _find_interval(node_x[feature], differences, leaf_size)) is None:
            tree.features[node] = LEAF
        else:
            tree.thresholds[node] = _select_threshold(x[feature], *interval)
    return tree


def _select_threshold(column: FloatArray, low: float, high: float) -> float:
    """Return the shortest decimal in [`low`, `high`] that discloses no one patient's `column`."""
    inside = column[(low <= column) & (column <= high)]
    if len(inside) == 1:
        low, high = float(3 * inside[0] + high) / 4, float(inside[0] + 3 * high) / 4
    return find_shortest_decimal(low, high)


def _find_interval(
    column: FloatArray, differences: FloatArray, leaf_size: int
) -> tuple[float, float] | None:
    """Return the thresholds of `column` that lose at most about one patient's reward."""
    values, indices, counts = np.unique(column, return_inverse=True, return_counts=True)
    ranks = counts.cumsum()
    is_allowed = np.minimum(ranks, len(column) - ranks) >= leaf_size
    if not is_allowed.any():
        return None
    totals = np.where(is_allowed, np.bincount(indices, differences).cumsum(), -np.inf)
    best = int(totals.argmax())
    max_loss = np.sqrt(np.mean(differences**2)) * max(1, len(column) / 1000)
    is_distant = np.abs(ranks - ranks[best]) > len(column) / 25
    rejected = np.flatnonzero((totals < totals[best] - max_loss) | is_distant)
    first, end = (
        rejected[rejected < best].max(initial=-1) + 1,
        rejected[rejected > best].min(),
    )
    # The values were rebuilt from standardised ones, so 65 may have become 65.00000000000001.
    tolerance = 1e-6 * np.diff(values[first : end + 1]).min()
    return float(values[first] - tolerance), float(values[end] - tolerance)


def find_shortest_decimal(low: float, high: float) -> float:
    """Return the number in [`low`, `high`] with the fewest digits; the most central of several."""
    if low <= 0 <= high:
        return 0.0
    midpoint = (low + high) / 2
    rounded = (float(f"{midpoint:.{digits}g}") for digits in range(1, 18))
    return next(number for number in rounded if low <= number <= high)
