"""Each patient's effect of the recommended arm against the best alternative."""

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from dtrstat.data.level_scores import replace_level_codes
from dtrstat.evaluation.value_estimate import MAX_VIOLATION_RATE
from dtrstat.evidence.effect_basis import Resolution
from dtrstat.evidence.effect_model import StageScores, fit_effect_model
from dtrstat.evidence.stability import StagePatients
from dtrstat.formula.labels import format_values
from dtrstat.utils.errors import emit_warning
from dtrstat.utils.typing import FloatArray

_RESOLUTION = Resolution(curve=20, surface=6, triple_count=30)


def build_effect_table(patients: StagePatients, scores: StageScores, alpha: float) -> pd.DataFrame:
    """Return the table of `DTRResults.predict_effects` for `patients`, from `scores`."""
    _warn_limits(patients, scores)
    encoder = patients.study.data.encoders[patients.step.stage - 1]
    columns = [*_estimate_effects(patients, scores, alpha), patients.compute_stability()]
    names = "effect", "ci_lower", "ci_upper", "stability"
    table = encoder.decode_arms(patients.arms, patients.encoded).to_frame("recommended")
    for name, values in zip(names, columns, strict=True):
        table[name] = patients.build_series(values).to_numpy()
    return table


def _estimate_effects(patients: StagePatients, scores: StageScores, alpha: float) -> FloatArray:
    """Return the effects and the limits of their 1 - `alpha` intervals, shape (3, patients).

    Each is the minimum over the other feasible arms, and NaN if there is none, or if the training
    patients could not receive both arms.
    """
    step, arms, mask = patients.step, patients.arms, patients.feasible_mask
    columns = np.intersect1d(patients.columns, step.raw.rule_columns)
    values = replace_level_codes(step.raw.level_tables, columns, patients.design[:, columns])
    x = step.scaling.select_columns(columns)(values)
    samples = scores.build_contrasts(step.x[:, columns])
    result, comparison_counts = np.full((3, len(arms)), np.inf), np.zeros(len(arms), int)
    for (first, second), sample in samples.items():
        signs = (arms == second).astype(float) - (arms == first)
        rows = np.flatnonzero((signs != 0) & mask[first] & mask[second])
        units = sample.rows if sample.cluster_ids is None else np.unique(sample.cluster_ids)
        if len(rows) and len(units) > 1:
            effects, errors = fit_effect_model(sample, _RESOLUTION).predict_with_errors(x[rows])
            half_widths = stdtrit(len(units) - 1, 1 - alpha / 2) * errors
            limits = signs[rows] * effects + np.outer([0, -1, 1], half_widths)
            result[:, rows] = np.minimum(result[:, rows], limits)
            comparison_counts[rows] += 1
    result[:, comparison_counts < np.maximum(mask.sum(axis=0) - 1, 1)] = np.nan
    return result


def _warn_limits(patients: StagePatients, scores: StageScores) -> None:
    step = patients.step
    if patients.absent_names:
        emit_warning(
            f"Stage {step.stage}: `data` has no {format_values(patients.absent_names)}, so the "
            "effects are averages over patients who match on the other columns."
        )
    is_unsupported = ((step.propensity < step.clipped_propensity) & scores.feasible_mask).any(
        axis=0
    )
    if (rate := np.average(is_unsupported, weights=step.weights)) >= MAX_VIOLATION_RATE:
        emit_warning(
            f"Stage {step.stage}: {rate:.0%} of the training patients have a propensity near 0 for "
            "some arm. Effects for patients like them are extrapolated. See diagnostics()."
        )
