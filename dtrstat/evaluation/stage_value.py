"""The value of the learned regime from one stage onwards (He, Xu and Wang 2019, section 2)."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dtrstat.data.trajectories import Trajectories
from dtrstat.evaluation.aipw import AIPWScorer
from dtrstat.evaluation.cross_fitting import CrossFitter, FoldFit, build_fold_scorer
from dtrstat.evaluation.estimator import RegimeEstimator
from dtrstat.evaluation.value_estimate import ValueEstimate, build_value_estimate
from dtrstat.induction.adherence import compute_adherence
from dtrstat.induction.backward_induction import get_decisions
from dtrstat.policy.rule import Rule
from dtrstat.utils.typing import FloatArray


def score_from_stage(scorer: AIPWScorer, rules: Sequence[Rule], stage: int) -> FloatArray:
    """Return the scores of `scorer` for the rewards from `stage` on, under the later `rules`."""
    start = get_decisions(scorer.test.steps)[stage - 1].index
    return scorer.score_regime([*[None] * (stage - 1), *rules[stage - 1 :]], start)


def _score_fold(shared: tuple[RegimeEstimator, Trajectories, int], fold: FoldFit) -> FloatArray:
    estimator, trajectories, stage = shared
    return score_from_stage(build_fold_scorer(estimator, trajectories, fold), fold.rules, stage)


def estimate_stage_value(cross_fitter: CrossFitter, stage: int) -> ValueEstimate:
    """Return the held-out value from `stage` (from 1) on, of the patients who faced its decision.

    Earlier stages keep their observed treatments. The folds are those of `cross_fitter`.
    """
    trajectories, decision = cross_fitter.trajectories, get_decisions(cross_fitter.steps)[stage - 1]
    shared, folds = (cross_fitter.estimator, trajectories, stage), cross_fitter.fitted_folds
    scores = cross_fitter.runner.map_items(_score_fold, shared, folds, f"Value from stage {stage}")
    rows, weights = decision.raw.rows, np.zeros(trajectories.patient_count)
    weights[rows] = decision.weights
    adherence = [
        compute_adherence(cross_fitter.steps[decision.index :], weights, tuple(arms))
        for arms in cross_fitter.recommended_arms
    ]
    later = replace(trajectories, steps=trajectories.steps[decision.index :]).select_patients(rows)
    design = replace(
        cross_fitter.resampling_design,
        weights=later.weights,
        cluster_ids=later.cluster_ids,
        outcome=later.total_outcome,
    )
    biases = cross_fitter.estimate_learned_biases(cross_fitter.steps[decision.index :])[rows]
    return build_value_estimate(
        cross_fitter.join_folds(scores)[:, rows], design, adherence, score_biases=biases
    )
