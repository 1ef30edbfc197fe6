"""Whether the effect of each stage's treatment varies, and whether a linear rule captures it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.special import chdtri

from dtrstat.evaluation.cross_fit_result import collect_learned_result
from dtrstat.evaluation.fitted_study import FittedStudy
from dtrstat.evaluation.value_estimate import ValueEstimate
from dtrstat.evidence.effect_basis import RankTransform, Resolution
from dtrstat.evidence.effect_model import ContrastSample, StageScores, fit_effect_model
from dtrstat.induction.decision_data import DecisionData
from dtrstat.objectives.contrasts import ArmContrasts
from dtrstat.objectives.effect_modification import (
    ConstantEffectModel,
    compute_effect_modification_test,
)
from dtrstat.utils.arm_arrays import take_per_patient
from dtrstat.utils.sampling import sample_rows
from dtrstat.utils.typing import FloatArray, IntArray

_SHAPE_WEIGHT = 0.1
"""The share of the test's level that is spent on oscillations and products of columns."""
_MAX_PRODUCT_COLUMNS = 25
_RESOLUTION = Resolution(curve=8, surface=3, triple_count=0)
_MAX_TRAINING_ROWS, _MAX_SCREENING_ROWS, _MIN_TRAINING_ROWS = 3000, 20_000, 30
_MAX_UNSCREENED_COLUMNS = 50
_NONLINEARITY_LEVEL = 0.01
_MIN_Z, _MIN_RELATIVE_GAIN = 2.5, 0.02
"""A gain is clear at this many standard errors and this many of the outcome's deviations."""


@dataclass(frozen=True)
class NonlinearGain:
    """The held-out gain from replacing the linear rule of `stage` (from 1) by a non-linear one.

    `gain` and its standard error `se` are in outcome units, for each patient who faced the
    decision; positive is better.
    """

    stage: int
    gain: float
    se: float


def collect_stage_scores(study: FittedStudy) -> list[StageScores]:
    """Return each stage's scores for every arm, when later stages follow the folds' rules."""
    result, stages = collect_learned_result(study.cross_fitter), []
    for step in study.fit.decision_steps:
        splits = result.build_arm_scores(step)
        scores = np.mean([split.aipw_scores for split in splits], axis=0)
        propensity = np.mean([split.feasible_propensity for split in splits], axis=0)
        mask = np.ones(scores.shape, bool) if step.feasible_mask is None else step.feasible_mask
        stages.append(StageScores(scores, propensity, step.weights, step.cluster_ids, mask))
    return stages


def build_tailoring_table(study: FittedStudy, stages: list[StageScores]) -> pd.DataFrame:
    """Return the table of `DTRResults.test_tailoring` from the `stages` of `study`."""
    p_values = []
    for step, stage in zip(study.fit.decision_steps, stages, strict=True):
        contrasts = ArmContrasts.from_arrays(
            stage.aipw_scores, stage.propensity, stage.weights, stage.cluster_ids
        )
        features = step.rule_features
        test = compute_effect_modification_test(contrasts, features.x, features.is_binary)
        shape_p_value = _test_shapes(contrasts, features.x)
        p_values.append(min(test.p_value / (1 - _SHAPE_WEIGHT), shape_p_value / _SHAPE_WEIGHT, 1))
    index = pd.RangeIndex(1, len(stages) + 1, name="stage")
    return pd.DataFrame({"statistic": chdtri(1, p_values), "p_value": p_values}, index)


def _test_shapes(contrasts: ArmContrasts, x: FloatArray) -> float:
    """Return Bonferroni's p-value for effects that oscillate in a column of `x` or need two."""
    model, transform = ConstantEffectModel(contrasts), RankTransform.from_sample(x)
    angles, limits = transform.compute_angles(x).T, transform.max_frequencies

    def iterate_features() -> Iterator[FloatArray]:
        yield from (np.cos(k * angles[:, limits >= k]) for k in (3, 4))
        if x.shape[1] <= _MAX_PRODUCT_COLUMNS:
            ranks = model.center_columns(np.cos(angles))
            yield from (ranks[:, :j] * ranks[:, j, None] for j in range(1, x.shape[1]))

    p_values = [
        p_value
        for features in iterate_features()
        if features.size
        for p_value in model.test_columns(model.center_columns(features), False).p_values
    ]
    return min(p_values) * len(p_values) if p_values else 1.0


def find_nonlinear_gains(study: FittedStudy, stages: list[StageScores]) -> list[NonlinearGain]:
    """Return the linear stages of `study` at which a non-linear rule does clearly better.

    Where a score test finds curvature or an interaction, an effect model is fitted in each fold of
    the first split, and its best arms are compared with those of the fold's learned rule. In a wide
    table the model has only the rule's columns and those that the score tests find significant.
    """
    gains, trajectories, seed = [], study.data.trajectories, study.estimator.seed
    min_gain = _MIN_RELATIVE_GAIN * float(np.nanstd(trajectories.total_outcome))
    fits = zip(study.fit.decision_steps, study.fit.stage_rules, stages, strict=True)
    for step, rule, stage in fits:
        if not rule.is_linear:
            continue
        samples = stage.build_contrasts(step.rule_features.x)
        subsets = [_limit_rows(sample, _MAX_SCREENING_ROWS, seed) for sample in samples.values()]
        level = _NONLINEARITY_LEVEL / max(len(samples), 1)
        if all(subset.screening.nonlinearity_p_value > level for subset in subsets):
            continue
        if step.rule_features.x.shape[1] > _MAX_UNSCREENED_COLUMNS:
            kept: list[IntArray] = [
                np.flatnonzero(np.isin(step.rule_features.columns, rule.columns))
            ]
            kept += [subset.screening.significant_columns for subset in subsets]
            columns = np.unique(np.concatenate(kept))
            samples = {pair: replace(s, x=s.x.T[columns].T) for pair, s in samples.items()}
        flexible_arms = _cross_fit_best_arms(study, step, stage, samples)
        linear_arms = study.cross_fitter.recommended_arms[0, step.stage - 1][step.rows]
        differences = take_per_patient(stage.aipw_scores, flexible_arms)
        differences -= take_per_patient(stage.aipw_scores, linear_arms.astype(np.intp))
        gain = ValueEstimate(
            differences[None], study.cross_fitter.resampling_design.select_rows(step.raw.rows)
        )
        if gain.estimate > max(_MIN_Z * gain.se, min_gain):
            gains.append(NonlinearGain(step.stage, gain.estimate, gain.se))
    return gains


def _limit_rows(sample: ContrastSample, max_count: int, seed: int) -> ContrastSample:
    if len(sample.rows) <= max_count:
        return sample
    indices = np.arange(len(sample.rows))
    return sample.select_rows(indices[sample_rows(len(indices), max_count, seed)])


def _cross_fit_best_arms(
    study: FittedStudy,
    step: DecisionData,
    stage: StageScores,
    samples: dict[tuple[int, int], ContrastSample],
) -> IntArray:
    """Return each patient's feasible arm whose smallest held-out advantage is the largest."""
    margins: FloatArray = np.where(stage.feasible_mask, np.inf, -np.inf)
    for _, test in study.cross_fitter.fold_splits[: study.n_folds]:
        is_held_out = np.isin(step.raw.rows, test, kind="table")
        for (first, second), sample in samples.items():
            is_test = is_held_out[sample.rows]
            train = sample.select_rows(np.flatnonzero(~is_test))
            train = _limit_rows(train, _MAX_TRAINING_ROWS, study.estimator.seed)
            if len(train.rows) >= _MIN_TRAINING_ROWS:
                rows = sample.rows[is_test]
                effects = fit_effect_model(train, _RESOLUTION).predict_effects(sample.x[is_test])
                for row, advantages in ((margins[first], -effects), (margins[second], effects)):
                    row[rows] = np.minimum(row[rows], advantages)
    return margins.argmax(axis=0)
