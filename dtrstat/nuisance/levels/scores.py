"""Fit the level scores of a step: the few numeric columns that represent each large factor."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from dtrstat.data.level_scores import LevelTable
from dtrstat.data.survival.steps import FollowUpStep
from dtrstat.data.trajectories import CENSORED, DecisionStep
from dtrstat.nuisance.adaptive.problem import Outcome
from dtrstat.nuisance.base import OutcomeSample, StepSample, select_columns
from dtrstat.nuisance.levels.effects import LevelEffects, build_zero_effects, estimate_log_ratios
from dtrstat.nuisance.levels.outcome import build_pilot_regression, fit_without_levels
from dtrstat.nuisance.levels.regression import LevelRegression
from dtrstat.nuisance.outcome import RidgeOutcome
from dtrstat.nuisance.scaling import fit_scaling
from dtrstat.utils.arm_arrays import encode_one_hot
from dtrstat.utils.typing import BoolArray, FloatArray, IntArray

_MIN_RELATIVE_EXPECTATION = 0.05
"""A linear model's probability or rate is raised to this share of its mean."""
_GRID_STEPS_PER_DEVIATION = 4

type ColumnEffects = Iterator[tuple[IntArray, LevelEffects]]
"""Design columns, with the effects that have one row for each of them."""


def fit_level_scores(sample: StepSample, outcomes: tuple[Outcome, ...]) -> StepSample:
    """Return `sample`, whose score columns still hold level codes, with its scores fitted.

    The new `raw.design` has the scores that new patients get. In the new `x`, which models and
    rules are fitted to, a patient's scores are estimated without the patient or their cluster.

    Args:
        sample: The patients of a step that has large factors.
        outcomes: The outcomes from that step on, as from `list_future_outcomes`.
    """
    tables, held_out = list[LevelTable](), np.array(sample.raw.design, order="F")
    held_out[:, sample.raw.ordinary_column_count :] = 0
    for columns, effects in (*_fit_nuisance_scores(sample), *_fit_rule_scores(sample, outcomes)):
        held_out[:, columns] = effects.held_out.T
        # A factor with no effect keeps one column in the rule, so that it is listed as dropped.
        is_rule_term = np.isin(columns[:1], getattr(sample.raw, "rule_columns", ())).any()
        count = len(columns) if effects.table.any() else int(is_rule_term)
        tables += map(LevelTable, columns[:count].tolist(), effects.table[:count], strict=True)
    scaling, x = fit_scaling(held_out, sample.weights)
    return replace(sample, raw=sample.raw.apply_level_tables(tuple(tables)), scaling=scaling, x=x)


def _fit_nuisance_scores(sample: StepSample) -> ColumnEffects:
    """Yield the scores of the propensity model and, in a follow-up step, of the event hazards."""
    step = sample.raw
    columns = [factor.propensity_columns for factor in step.large_factors]
    if isinstance(step, FollowUpStep):
        if step.has_censoring:
            yield from _fit_rate_scores(
                sample, columns, step.propensity_columns, step.arm == CENSORED
            )
            columns = [factor.hazard_columns for factor in step.large_factors]
            yield from _fit_rate_scores(sample, columns, step.outcome_columns, step.is_death)
    elif step.known_propensity is None and any(map(len, columns)):
        regression = _build_regression(sample, columns, step.propensity_columns)
        if isinstance(step, DecisionStep) and step.dose is not None:
            residual = step.dose - regression.predict_covariate_part(step.dose[None])[0]
            yield from zip(filter(len, columns), regression.estimate_effects(residual), strict=True)
            return
        observed = encode_one_hot(step.arm, step.arm_count).astype(float)
        expected = _predict_positive(regression, observed)
        if step.observable_mask is not None:
            expected *= step.observable_mask
        for targets, grouping in zip(filter(len, columns), regression.groupings, strict=True):
            expected /= expected.sum(axis=0)
            ratios = estimate_log_ratios(grouping, observed, expected, _normalize_weights(sample))
            expected *= np.exp(ratios.held_out)
            yield targets, ratios.subtract_reference()


def _fit_rate_scores(
    sample: StepSample, columns: list[IntArray], covariates: IntArray, has_event: BoolArray
) -> ColumnEffects:
    """Yield each factor's log rate ratio of `has_event` given `covariates`, for its `columns`."""
    step, weights = sample.raw, _normalize_weights(sample)
    assert isinstance(step, FollowUpStep)
    if not any(map(len, columns)) or not has_event.any():
        return
    exposure = step.stop - step.start + 1e-3 * step.estimand.horizon
    regression = replace(_build_regression(sample, columns, covariates), weights=weights * exposure)
    expected = _predict_positive(regression, has_event[None] / exposure) * exposure
    for targets, grouping in zip(filter(len, columns), regression.groupings, strict=True):
        expected *= (has_event @ weights) / (expected @ weights)
        ratios = estimate_log_ratios(grouping, 1.0 * has_event[None], expected, weights)
        expected *= np.exp(ratios.held_out)
        yield targets, ratios


def _fit_rule_scores(sample: StepSample, outcomes: tuple[Outcome, ...]) -> ColumnEffects:
    """Yield each level's effect of each arm, less the common effect, summed over `outcomes`."""
    step = sample.raw
    if not any(len(factor.rule_columns) for factor in step.large_factors):
        return
    columns = step.select_ordinary_columns(step.outcome_columns)
    x, is_binary = select_columns(sample.x, columns), sample.scaling.is_binary[columns]
    groupings = list(map(sample.build_grouping, step.large_factors))
    totals = [build_zero_effects(grouping, step.arm_count) for grouping in groupings]
    for outcome in (outcome for outcome in outcomes if outcome.weights.any()):
        arrays = step.arm, step.arm_count, outcome.values, outcome.weights
        data = OutcomeSample(x, is_binary, *arrays, None, sample.seed)
        regression = build_pilot_regression(groupings, data, is_confounder=True)
        residual = fit_without_levels(RidgeOutcome(), data, regression)[2]
        regression = replace(regression, is_confounder=False)
        effects = regression.estimate_effects(residual, step.arm, step.arm_count)
        totals = [
            LevelEffects(total.table + added.table, total.held_out + added.held_out)
            for total, added in zip(totals, effects, strict=True)
        ]
    for factor, total in zip(step.large_factors, totals, strict=True):
        if len(factor.rule_columns):
            table, held_out = total.subtract_reference()
            yield factor.rule_columns, LevelEffects(_round_to_grid(table, held_out), held_out)


def _build_regression(
    sample: StepSample, columns: list[IntArray], covariates: IntArray
) -> LevelRegression:
    """Return the regression on the ordinary `covariates` and the factors that have `columns`."""
    pairs = zip(sample.raw.large_factors, columns, strict=True)
    groupings = [sample.build_grouping(factor) for factor, targets in pairs if len(targets)]
    x = select_columns(sample.x, sample.raw.select_ordinary_columns(covariates))
    return LevelRegression(groupings, x, sample.weights, is_confounder=False)


def _normalize_weights(sample: StepSample) -> FloatArray:
    return sample.weights / sample.weights.mean()


def _predict_positive(regression: LevelRegression, targets: FloatArray) -> FloatArray:
    """Return what the covariates of `regression` predict of `targets`, kept above 0."""
    means = np.average(targets, axis=1, weights=regression.weights, keepdims=True)
    floor = _MIN_RELATIVE_EXPECTATION * means + 1e-12
    return np.maximum(regression.predict_covariate_part(targets), floor)


def _round_to_grid(table: FloatArray, held_out: FloatArray) -> FloatArray:
    """Round `table` to a one-digit step below the spread of `held_out`, to print it exactly."""
    if not (spacing := float(f"{held_out.std() / _GRID_STEPS_PER_DEVIATION:.1g}")):
        return table
    return (np.round(table / spacing) * spacing).round(1 - int(np.floor(np.log10(spacing)))) + 0.0
