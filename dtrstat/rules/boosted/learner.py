"""Boosted trees, one of the classes among which `Auto` chooses."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from dtrstat.policy.rule import Rule
from dtrstat.rules.base import StageFit
from dtrstat.rules.boosted.boosting import fit_boosted_trees
from dtrstat.rules.checks import check_indices, check_shape
from dtrstat.rules.nonlinear import CandidateFit, NonlinearLearner
from dtrstat.rules.selection import FeatureSelection
from dtrstat.rules.tree.learner import Tree
from dtrstat.solvers.histogram import bin_columns
from dtrstat.utils.typing import FloatArray, IntArray

_MAX_ROUNDS, _MAX_COLUMNS = 40, 20


@dataclass(frozen=True, eq=False)
class BoostedRule(Rule):
    """Scores that are sums over trees, as in `Ensemble`, with thresholds in original units."""

    features: IntArray
    thresholds: FloatArray
    leaves: FloatArray
    name = "boosted"

    @property
    def display_name(self) -> str:
        return "boosted tree"

    def __post_init__(self) -> None:
        check_shape("features", self.features, None, None)
        check_indices("features", self.features, 0, len(self.columns))
        trees, depth = self.features.shape
        check_shape("thresholds", self.thresholds, trees, depth)
        check_shape("leaves", self.leaves, None, trees, 2**depth)

    def compute_scores(self, x: FloatArray) -> FloatArray:
        leaf = np.arange(len(self.thresholds))[:, None]
        for features, thresholds in zip(self.features.T, self.thresholds.T, strict=True):
            leaf = 2 * leaf + (x.T[features] > thresholds[:, None])
        return self.leaves.reshape(len(self.leaves), -1).take(leaf, axis=1).sum(axis=1)


@dataclass(frozen=True)
class Boosted(NonlinearLearner):
    """Trees of depth 3, boosted on the tuning patients."""

    name = "boosted"
    is_differentiable = False

    def generate_candidates(self, selection: FeatureSelection) -> Iterator[CandidateFit]:
        if not len(selection.indices):
            yield from Tree().generate_candidates(selection)
            return
        arm_scores, rows = selection.tuning_scores, selection.tuning_rows
        x = selection.get_raw_values(rows)[:, :_MAX_COLUMNS]
        bin_indices, edges = bin_columns(x, selection.options.seed)
        folds, seed = selection.folds[rows], selection.options.seed
        ensemble = fit_boosted_trees(bin_indices, arm_scores, folds, _MAX_ROUNDS, seed)

        def build_stage_fit() -> StageFit:
            used, features = np.unique(ensemble.features, return_inverse=True)
            thresholds = edges[ensemble.features, ensemble.bins]
            rule = BoostedRule(
                selection.design_columns[used], features, thresholds, ensemble.leaves
            )
            rms = selection.compute_rms(selection.apply_rule(rule))
            return StageFit(replace(rule, leaves=rule.leaves / rms), True, "least-squares limit")

        yield CandidateFit(ensemble.held_out_scores, False, build_stage_fit)
