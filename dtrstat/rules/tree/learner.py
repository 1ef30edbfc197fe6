"""Rules that are shallow decision trees."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import permutations

import numpy as np

from dtrstat.objectives.pooled import WeightedRegressionProblem
from dtrstat.policy.rule import Rule, TreeLeaf, TreeSplit
from dtrstat.rules.base import StageFit
from dtrstat.rules.checks import check_indices, check_shape
from dtrstat.rules.nonlinear import CandidateFit, NonlinearLearner
from dtrstat.rules.selection import FeatureSelection
from dtrstat.rules.tree.rounding import round_thresholds
from dtrstat.rules.tree.search import (
    LEAF,
    Splits,
    grow_regression_tree,
    refine_splits,
    simplify_tree,
)
from dtrstat.rules.tuning import TUNING_FOLD_COUNT
from dtrstat.scores.arm_scores import ArmScores
from dtrstat.solvers.histogram import bin_columns
from dtrstat.utils.arm_arrays import compute_score_rms
from dtrstat.utils.typing import FloatArray
from dtrstat.utils.validation import validate_integer

_MAX_DEPTH = 6
_MAX_COLUMNS = 30
_MAX_ROWS = 100_000
_SPLIT_COSTS = (1e9, 1.0, 0.5, 0.25, 0.12, 0.06, 0.03)
"""The improvement that a split must give, in standard errors of the total reward."""
_SIMPLICITY_Z = 0.7


@dataclass(frozen=True, eq=False)
class TreeRule(Rule):
    """Scores that are constant in each leaf.

    Attributes:
        splits: With thresholds in original units.
        leaves: The scores at each node, as (arms - 1, nodes).
    """

    splits: Splits
    leaves: FloatArray
    name = "tree"

    def __post_init__(self) -> None:
        features = self.splits.features
        node_count = 2 ** min(features.size.bit_length(), _MAX_DEPTH + 1) - 1
        check_shape("features", features, node_count or 1)
        check_indices("features", features, LEAF, len(self.columns))
        check_indices("last level", features[node_count // 2 :], LEAF, LEAF + 1)
        check_shape("thresholds", self.splits.thresholds, node_count)
        check_shape("leaves", self.leaves, None, node_count)

    def compute_scores(self, x: FloatArray) -> FloatArray:
        return self.leaves[:, self.splits.find_leaves(np.ascontiguousarray(x.T))]

    def export_tree(self, x: FloatArray) -> TreeSplit | TreeLeaf:
        features, thresholds = self.splits.features.tolist(), self.splits.thresholds.tolist()
        leaf_indices = self.splits.find_leaves(np.ascontiguousarray(x.T))

        def export_node(node: int) -> TreeSplit | TreeLeaf:
            if features[node] == LEAF:
                return TreeLeaf(self.leaves[:, node], int((leaf_indices == node).sum()))
            children = export_node(2 * node + 1), export_node(2 * node + 2)
            return TreeSplit(features[node], thresholds[node], *children)

        return export_node(0)


@dataclass(frozen=True)
class Tree(NonlinearLearner):
    """Shallow trees, printed as if-then lines; `rule="tree"`.

    Args:
        depth: The maximum number of splits on a path, from 1 to 6. Splits that do not improve
            the held-out value are pruned.
        leaf_size: The minimum number of patients in a leaf. None for 1% of them, and at least 5.

    Examples:
        >>> Tree(depth=2)
        Tree(depth=2, leaf_size=None)
    """

    depth: int = 4
    leaf_size: int | None = None
    name = "tree"
    is_differentiable = False

    def __post_init__(self) -> None:
        validate_integer("depth", self.depth, 1, _MAX_DEPTH)
        if self.leaf_size is not None:
            validate_integer("leaf_size", self.leaf_size, 1, 10**9)

    def generate_candidates(self, selection: FeatureSelection) -> Iterator[CandidateFit]:
        arm_scores, folds = selection.tuning_scores, selection.folds[selection.tuning_rows]
        x = selection.get_raw_values(selection.tuning_rows)[:, :_MAX_COLUMNS]
        bins, _ = bin_columns(x, selection.options.seed)
        held_out = np.zeros((len(_SPLIT_COSTS), arm_scores.arm_count - 1, arm_scores.patient_count))
        for fold in range(TUNING_FOLD_COUNT):
            train, test = np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)
            search = self._build_search(
                selection, bins.take(train, axis=1), arm_scores.select_rows(train)
            )
            tree, test_bins = search.grow_tree(self.depth), bins.take(test, axis=1)
            sums = tree.compute_node_sums(search.x, search.counts_and_rewards)
            scores = search.compute_node_scores(tree)
            for index, cost in enumerate(_SPLIT_COSTS):
                pruned = tree.prune_splits(sums, cost * search.standard_error, search.leaf_size)
                leaf = pruned.find_leaves(test_bins)
                held_out[index][:, test] = scores[:, leaf]
        best = max(held_out, key=arm_scores.compute_total_value)
        index = [arm_scores.compare_values_z(best, s) < _SIMPLICITY_Z for s in held_out].index(True)
        refit = partial(self._refit_tree, selection, _SPLIT_COSTS[index])
        yield CandidateFit(held_out[index], False, refit)

    def _build_search(
        self, selection: FeatureSelection, x: np.ndarray, arm_scores: ArmScores
    ) -> _TreeSearch:
        patient_count = selection.arm_scores.patient_count
        leaf_size = self.leaf_size or max(5, patient_count // 100)
        return _TreeSearch(x, arm_scores, -(-leaf_size * arm_scores.patient_count // patient_count))

    def _refit_tree(self, selection: FeatureSelection, cost: float) -> StageFit:
        rows = selection.sample_rows(_MAX_ROWS)
        x = selection.get_raw_values(rows)[:, :_MAX_COLUMNS]
        arm_scores = selection.arm_scores.select_rows(rows)
        bins, edges = bin_columns(x, selection.options.seed)
        search = self._build_search(selection, bins, arm_scores)
        tree = search.grow_tree(self.depth)
        for _ in range(2):
            tree = refine_splits(
                search.prune_tree(tree, cost), bins, search.rewards, search.leaf_size
            )

        is_split, thresholds = tree.features != LEAF, np.zeros(len(tree.thresholds))
        split_bins = tree.thresholds[is_split].astype(np.intp)
        thresholds[is_split] = edges[tree.features[is_split], split_bins]
        search = self._build_search(selection, np.ascontiguousarray(x.T), arm_scores)
        tree = search.prune_tree(Splits(tree.features, thresholds), cost)
        tree = round_thresholds(
            tree, search.x, search.rewards, selection.is_binary, search.leaf_size
        )
        tree = search.prune_tree(tree, 1e-6)

        scores, is_split = search.compute_node_scores(tree), tree.features != LEAF
        scores /= compute_score_rms(scores[:, tree.find_leaves(search.x)], arm_scores.weights) or 1
        used_features, features = np.unique(tree.features[is_split], return_inverse=True)
        tree.features[is_split] = features
        rule = TreeRule(selection.design_columns[used_features], tree, scores)
        detail = f"{is_split.sum() + 1} leaves" if is_split.any() else "no split improves the value"
        return StageFit(rule, True, detail)


def _build_rankings(arm_scores: ArmScores) -> FloatArray | None:
    """If arms can be infeasible, return scores for each first and second choice, one a column."""
    if arm_scores.feasible_mask is None:
        return None
    arm_count = arm_scores.arm_count
    arm_totals = (arm_scores.aipw_scores * arm_scores.feasible_mask) @ arm_scores.weights
    pairs = np.array(list(permutations(range(arm_count), 2)))
    scores = np.tile(arm_totals.argsort().argsort()[:, None].astype(float), len(pairs))
    scores[pairs.T, np.arange(len(pairs))] = [[arm_count + 1], [arm_count]]
    return scores[1:] - scores[0]


class _TreeSearch:
    """Fits trees to `x`, shape (columns, patients), for the rewards of each arm or ranking."""

    def __init__(self, x: np.ndarray, arm_scores: ArmScores, leaf_size: int) -> None:
        self.x, self.arm_scores, self.leaf_size = x, arm_scores, max(leaf_size, 1)
        self.rankings, rewards = _build_rankings(arm_scores), arm_scores.aipw_scores
        if self.rankings is not None:
            scores = (np.tile(s[:, None], arm_scores.patient_count) for s in self.rankings.T)
            rewards = np.array(list(map(arm_scores.compute_policy_values, scores)))
        self.rewards = rewards * arm_scores.weights
        self.counts_and_rewards = np.vstack([np.ones(arm_scores.patient_count), self.rewards])
        self.standard_error = float(np.linalg.norm(np.ptp(self.rewards, axis=0))) or 1.0

    def grow_tree(self, depth: int) -> Splits:
        problem = WeightedRegressionProblem.from_arm_scores(self.arm_scores)
        values = np.vstack([problem.weights, problem.weighted_response])
        tree = grow_regression_tree(self.x, values, depth, self.leaf_size)
        return refine_splits(tree, self.x, self.rewards, self.leaf_size)

    def prune_tree(self, tree: Splits, cost: float) -> Splits:
        cost *= self.standard_error
        return simplify_tree(tree, self.x, self.counts_and_rewards, cost, self.leaf_size)

    def compute_node_scores(self, tree: Splits) -> FloatArray:
        """Return each node's best ranking, or else its mean AIPW score against the reference."""
        if self.rankings is not None:
            return self.rankings[:, tree.compute_node_sums(self.x, self.rewards).argmax(axis=0)]
        sums = tree.compute_node_sums(self.x, np.vstack([self.arm_scores.weights, self.rewards]))
        return (sums[2:] - sums[1]) / np.where(sums[0] > 0, sums[0], 1)
