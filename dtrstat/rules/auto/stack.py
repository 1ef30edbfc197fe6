"""Rules that are a weighted sum of other rules."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.optimize import nnls

from dtrstat.objectives.surrogates import SURROGATES
from dtrstat.policy.rule import Rule
from dtrstat.rules.base import StageFit
from dtrstat.rules.checks import check_shape
from dtrstat.rules.nonlinear import CandidateFit
from dtrstat.rules.selection import FeatureSelection
from dtrstat.scores.arm_scores import ArmScores
from dtrstat.utils.arm_arrays import compute_score_rms
from dtrstat.utils.linalg import compute_cholesky, invert_cholesky
from dtrstat.utils.typing import FloatArray

_MIN_SHARE = 0.1


@dataclass(frozen=True, eq=False)
class StackedRule(Rule):
    """Scores that are `intercept` plus the members' contributions, times their weights.

    Attributes:
        score_scales: For each member, the `score_scale` of `compute_contribution`.
    """

    members: tuple[Rule, ...]
    weights: FloatArray
    score_scales: FloatArray
    intercept: FloatArray
    name = "stacked"

    @property
    def display_name(self) -> str:
        return " + ".join(dict.fromkeys(member.display_name for member in self.members))

    def __post_init__(self) -> None:
        check_shape("weights", self.weights, len(self.members) or 1)
        check_shape("score scales", self.score_scales, len(self.members))
        if not np.array_equal(self.columns, merge_columns(self.members)):
            raise ValueError("a stacked rule's columns must be those of its members, in order")
        for member in self.members:
            contrast_count = len(member.compute_scores(np.zeros((1, len(member.columns)))))
            check_shape("intercept", self.intercept, contrast_count)

    def compute_scores(self, x: FloatArray) -> FloatArray:
        total = np.tile(self.intercept[:, None], len(x))
        for index, member in enumerate(self.members):
            scores = member.compute_scores(x[:, self.columns.searchsorted(member.columns)])
            total += self.weights[index] * compute_contribution(scores, self.score_scales[index])
        return total


def merge_columns(members: Sequence[Rule]) -> np.ndarray:
    """Return the design columns that any of `members` reads, in ascending order."""
    return np.unique(np.concatenate([member.columns for member in members]))


def compute_contribution(scores: FloatArray, score_scale: float) -> FloatArray:
    """Return `scores` if `score_scale` is 0, else the differences in smoothed arm probability."""
    if not score_scale:
        return scores
    probabilities = SURROGATES["arctan"].compute_arm_probabilities(score_scale * scores, None)[0]
    return probabilities[1:] - probabilities[0]


def stack_candidates(
    selection: FeatureSelection, candidates: Sequence[CandidateFit]
) -> CandidateFit:
    """Return the non-negative combination of `candidates` that best predicts the AIPW scores."""
    arm_scores = selection.tuning_scores
    scores = np.array([fit.held_out_scores for fit in candidates])
    rms_values = np.array([compute_score_rms(row, arm_scores.weights) or 1 for row in scores])
    scales = rms_values * [candidate.is_surrogate_fit for candidate in candidates]
    scores /= rms_values[:, None, None]
    parts = np.array(list(map(compute_contribution, scores, scales, strict=True)))
    weights, _ = compute_stacking_weights(arm_scores, parts)
    shares = weights * [compute_score_rms(part, arm_scores.weights) for part in parts]
    kept = np.flatnonzero(shares >= min(_MIN_SHARE * shares.sum(), shares.max()))
    if not shares.any():
        kept = kept[:1]
    weights, intercept = compute_stacking_weights(arm_scores, parts[kept])
    held_out = intercept[:, None] + np.tensordot(weights, parts[kept], 1)
    members = [candidates[index] for index in kept.tolist()]
    if len(members) == 1:
        return CandidateFit(held_out, False, members[0].refit)
    refit = partial(_refit_stack, selection, members, weights, scales[kept], intercept)
    return CandidateFit(held_out, False, refit)


def compute_stacking_weights(
    arm_scores: ArmScores, parts: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the weights of `parts`, shape (parts, arms - 1, patients), and a free intercept."""
    contrast_count = arm_scores.arm_count - 1
    constants = np.repeat(np.eye(contrast_count)[:, :, None], arm_scores.patient_count, axis=2)
    design = np.pad(np.concatenate([parts, constants]), ((0, 0), (1, 0), (0, 0)))
    design -= np.vecdot(design, arm_scores.feasible_propensity, axis=-2)[:, None]
    root_weights = np.sqrt(arm_scores.weights * arm_scores.feasible_propensity)
    design = (design * root_weights).reshape(len(design), -1)
    unit, gram = arm_scores.mean_score_range, design @ design.T
    moment = design @ (arm_scores.aipw_scores * root_weights).ravel() / unit
    # The same problem with one row a coefficient. An intercept has a positive and a negative part.
    upper = compute_cholesky(gram).T
    signed = np.column_stack([upper, -upper[:, len(parts) :]])
    coef = nnls(signed, invert_cholesky(gram) @ moment, maxiter=100 * len(signed.T))[0] * unit
    weights, positive, negative = np.split(coef, [len(parts), len(parts) + contrast_count])
    return weights, positive - negative


def _refit_stack(
    selection: FeatureSelection,
    candidates: list[CandidateFit],
    weights: FloatArray,
    scales: FloatArray,
    intercept: FloatArray,
) -> StageFit:
    fits = [candidate.refit() for candidate in candidates]
    members = tuple(fit.rule for fit in fits)
    rule = StackedRule(merge_columns(members), members, weights, scales, intercept)
    rms = selection.compute_rms(selection.apply_rule(rule))
    rule = replace(rule, weights=weights / rms, intercept=intercept / rms)
    names = ", ".join(dict.fromkeys(member.name for member in members))
    return StageFit(rule, all(fit.converged for fit in fits), f"stack of {names}")
