"""Local search for the shallow tree with the highest total reward."""

from dataclasses import dataclass

import numpy as np

from dtrstat.solvers.histogram import BIN_COUNT, compute_split_gains, compute_split_sums
from dtrstat.utils.arm_arrays import take_per_patient
from dtrstat.utils.typing import FloatArray, IntArray

LEAF = -1


@dataclass(frozen=True, eq=False)
class Splits:
    """A full binary tree in an array: node k has the children 2k + 1 and 2k + 2.

    Attributes:
        features: The column that each node reads, or `LEAF`.
        thresholds: A row goes to the second child if its value is above this.
    """

    features: IntArray
    thresholds: FloatArray

    @property
    def max_depth(self) -> int:
        """The maximum number of splits on a path to a leaf."""
        return len(self.features).bit_length() - 1

    def find_leaves(
        self, x: np.ndarray, node: IntArray | None = None, levels: int | None = None
    ) -> IntArray:
        """Return where `x`, shape (columns, rows), is after `levels` splits from `node`.

        By default the rows start at the root and descend to their leaves.
        """
        node = np.zeros(x.shape[1], np.intp) if node is None else node
        for _ in range((self.max_depth if levels is None else levels) * bool(len(x))):
            feature = self.features[node]
            is_above = take_per_patient(x, np.maximum(feature, 0)) > self.thresholds[node]
            node = np.where(feature == LEAF, node, 2 * node + 1 + is_above)
        return node

    def compute_node_sums(self, x: np.ndarray, values: FloatArray) -> FloatArray:
        """Sum `values` over the rows of `x` that pass each node, with shape (values, nodes)."""
        leaf = self.find_leaves(x)
        sums: FloatArray = np.array([np.bincount(leaf, row, len(self.features)) for row in values])
        for level in reversed(range(self.max_depth)):
            children = sums[:, _slice_level(level + 1)]
            sums[:, _slice_level(level)] += children[:, ::2] + children[:, 1::2]
        return sums

    def compute_reward_differences(
        self, x: np.ndarray, rewards: FloatArray, arms: IntArray, node: IntArray
    ) -> FloatArray:
        """Return each row's reward under the first child of `node` minus that under the second.

        `arms` holds each node's row of `rewards`. The difference is 0 at a leaf.
        """
        is_split = self.features[node] != LEAF
        first, second = (self.find_leaves(x, node + is_split * (node + k)) for k in (1, 2))
        return take_per_patient(rewards, arms[first]) - take_per_patient(rewards, arms[second])

    def prune_splits(self, sums: FloatArray, cost: float, leaf_size: int) -> Splits:
        """Remove the splits that gain at most `cost`, or leave under `leaf_size` rows.

        `sums` are the node sums of ones and then of the rewards.
        """
        values, features = sums[1:].max(axis=0), self.features.copy()
        for level in reversed(range(self.max_depth)):
            parents, children = _slice_level(level), _slice_level(level + 1)
            split_values = values[children][::2] + values[children][1::2] - cost
            is_large_enough = sums[0, children].reshape(-1, 2).min(axis=1) >= leaf_size
            keep = is_large_enough & (split_values > values[parents]) & (features[parents] != LEAF)
            features[parents][~keep], values[parents][keep] = LEAF, split_values[keep]
        for level in range(self.max_depth):
            features[_slice_level(level + 1)][(features[_slice_level(level)] == LEAF).repeat(2)] = (
                LEAF
            )
        return Splits(features, np.where(features == LEAF, 0, self.thresholds))


def _slice_level(level: int) -> slice:
    return slice(2**level - 1, 2 ** (level + 1) - 1)


def _split_level(
    tree: Splits,
    bins: IntArray,
    node: IntArray,
    level: int,
    values: FloatArray,
    leaf_size: int,
    is_growing: bool,
) -> None:
    """Set the best splits of `level`: by squared error if `is_growing`, else by reward."""
    nodes = _slice_level(level)
    below, above = compute_split_sums(
        bins, node, nodes.stop, np.vstack([np.ones(len(node)), values])
    )
    below, above = below[:, nodes], above[:, nodes]
    criterion = compute_split_gains(below[1:], above[1:], 1e-9) if is_growing else below[1]
    criterion = np.where(np.minimum(below[0], above[0]) >= leaf_size, criterion, -np.inf)
    feature, bin_index = np.divmod(criterion.argmax(axis=1), BIN_COUNT)
    current_splits = (tree.features * BIN_COUNT + tree.thresholds)[nodes].astype(np.intp)
    current = criterion[np.arange(len(criterion)), current_splits]
    minimum = -np.inf if is_growing else current + 1e-9 * np.abs(values).max()
    is_better = criterion.max(axis=1) > minimum
    if not is_growing:
        is_better &= tree.features[nodes] != LEAF
    tree.features[nodes][is_better] = feature[is_better]
    tree.thresholds[nodes][is_better] = bin_index[is_better]


def grow_regression_tree(bins: IntArray, values: FloatArray, depth: int, leaf_size: int) -> Splits:
    """Return the greedy regression tree; `values` are the weights, then the weighted responses."""
    tree = Splits(np.full(2 ** (depth + 1) - 1, LEAF), np.zeros(2 ** (depth + 1) - 1))
    node: IntArray = np.zeros(bins.shape[1], np.intp)
    for level in range(depth * bool(len(bins))):
        _split_level(tree, bins, node, level, values, leaf_size, is_growing=True)
        node = tree.find_leaves(bins, node, 1)
    return tree


def simplify_tree(
    tree: Splits, x: np.ndarray, counts_and_rewards: FloatArray, cost: float, leaf_size: int
) -> Splits:
    """Prune `tree`, replacing a split by one of its subtrees wherever that loses no reward.

    `counts_and_rewards` holds a row of ones and then the rewards.
    """

    def evaluate_tree(candidate: Splits) -> tuple[float, Splits]:
        sums = candidate.compute_node_sums(x, counts_and_rewards)
        pruned = candidate.prune_splits(sums, cost, leaf_size)
        parents = np.flatnonzero(pruned.features != LEAF)
        values = sums[1:].max(axis=0)
        improvements = values[2 * parents + 1] + values[2 * parents + 2] - values[parents] - cost
        return float(improvements.sum()), pruned

    best, tree = evaluate_tree(tree)
    for child in range(1, len(tree.features)):
        if tree.features[child] != LEAF:
            value, promoted = evaluate_tree(_promote_subtree(tree, child))
            if value >= best:
                best, tree = value, promoted
    return tree


def _promote_subtree(tree: Splits, child: int) -> Splits:
    """Return `tree` with the subtree at `child` replacing its parent."""
    features, thresholds = tree.features.copy(), tree.thresholds.copy()
    source, target, width = child, (child - 1) // 2, 1
    while source < len(features):
        features[target : target + width] = tree.features[source : source + width]
        thresholds[target : target + width] = tree.thresholds[source : source + width]
        source, target, width = 2 * source + 1, 2 * target + 1, 2 * width
    return Splits(features, thresholds)


def refine_splits(tree: Splits, bins: IntArray, rewards: FloatArray, leaf_size: int) -> Splits:
    """Return `tree` with each split in turn set to maximise `rewards`, given the others."""
    tree = Splits(tree.features.copy(), tree.thresholds.copy())
    node: IntArray = np.zeros(bins.shape[1], np.intp)
    for level in range(tree.max_depth):
        if (tree.features[_slice_level(level)] != LEAF).any():
            arms = tree.compute_node_sums(bins, rewards).argmax(axis=0)
            differences = tree.compute_reward_differences(bins, rewards, arms, node)
            _split_level(tree, bins, node, level, differences[None], leaf_size, is_growing=False)
            node = tree.find_leaves(bins, node, 1)
    return tree
