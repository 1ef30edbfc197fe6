"""The learned regime's gain within baseline subgroups."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import fdtrc

from dtrstat.data.extra_columns import read_subgroups
from dtrstat.evaluation.cross_fitting import FixedRegime
from dtrstat.evaluation.fitted_study import FittedStudy
from dtrstat.evaluation.fixed_regimes import parse_regime
from dtrstat.evaluation.resampling import ResamplingDesign
from dtrstat.evaluation.value_estimate import ValueEstimate
from dtrstat.evidence.regimes import resolve_regime
from dtrstat.formula.labels import Label, Labels, format_values
from dtrstat.induction.adherence import compute_adherence
from dtrstat.utils.arm_arrays import compute_effective_sample_size
from dtrstat.utils.errors import DTRError, emit_warning
from dtrstat.utils.formatting import format_count
from dtrstat.utils.typing import FloatArray, IntArray

MIN_SUBGROUP_SIZE = 10
MISSING_LABEL, POOLED_LABEL = "(missing)", "(other)"
_MAX_SUBGROUPS = 50


def build_subgroup_table(study: FittedStudy, by: str, over: Any, alpha: float) -> pd.DataFrame:
    """Return the table of `DTRResults.estimate_subgroup_gains` for `study`."""
    subgroups = _split_patients(read_subgroups(study.data, by), by, study)
    learned = _RegimeScores.from_regime(study, "learned")
    fitted_regime = tuple(study.recommended_arms)
    is_fixed = not (isinstance(over, str) and over in ("learned", "best_static"))
    # One pass over the folds scores both fixed regimes, and the study caches the second.
    fixed_regimes = [fitted_regime, *([parse_regime(study.data, over)] if is_fixed else [])]
    fitted = _RegimeScores(study.estimate_fixed_values(fixed_regimes)[0], [fitted_regime])
    comparator = _RegimeScores.from_regime(study, over)
    if comparator.value is learned.value:
        fitted = learned
    gains = [_estimate_gain(study, learned, comparator, rows) for rows in subgroups.values()]
    if labels := [label for label, gain in zip(subgroups, gains, strict=True) if gain.low_overlap]:
        emit_warning(
            f"The gain is unreliable where {by!r} is {format_values(labels)}: too few patients "
            "were treated as one of the regimes recommends. Those intervals are widened."
        )
    subgroup_alpha = 1 - (1 - alpha) ** (1 / len(gains))  # Sidak's, valid under any correlation.
    records = []
    for gain, rows in zip(gains, subgroups.values(), strict=True):
        # An unstable rule can treat a subgroup otherwise than the folds' rules do, so the interval
        # also spans that of the fitted regime itself.
        fitted_gain = _estimate_gain(study, fitted, comparator, rows)
        limits = *gain.conf_int(subgroup_alpha), *fitted_gain.conf_int(subgroup_alpha)
        records.append((len(rows), gain.estimate, min(limits), max(limits)))
    table = pd.DataFrame(
        records,
        index=pd.Index(list(subgroups), name=by),
        columns=["n", "estimate", "ci_lower", "ci_upper"],
    )
    design = study.cross_fitter.resampling_design
    return table.assign(interaction_p_value=_test_interaction(design, [*subgroups.values()], gains))


class _RegimeScores(NamedTuple):
    """A regime's cross-fitted `value`, and its arms in each split."""

    value: ValueEstimate
    split_regimes: Sequence[FixedRegime]

    @classmethod
    def from_regime(cls, study: FittedStudy, regime: Any) -> _RegimeScores:
        """Score `regime`, as in `DTRResults.value_of`, on the folds of `study`."""
        return cls(study.estimate_value(regime, "dr"), resolve_regime(study, regime).split_regimes)

    def restrict_support(self, study: FittedStudy, weights: FloatArray) -> ValueEstimate:
        """Return `value` with the overlap and event counts of the patients with `weights`."""
        adherence = [compute_adherence(study.fit.steps, weights, r) for r in self.split_regimes]
        return study.cross_fitter.build_estimate(
            self.value.scores, adherence, self.value.score_biases
        )


def _estimate_gain(
    study: FittedStudy, learned: _RegimeScores, comparator: _RegimeScores, rows: IntArray
) -> ValueEstimate:
    design = study.cross_fitter.resampling_design
    weights = np.zeros(len(design.weights))
    weights[rows] = design.weights[rows]
    gain = learned.restrict_support(study, weights) - comparator.restrict_support(study, weights)
    # The whole cohort's outcomes bound what an unsupported patient's outcome could be.
    sampling = replace(design.select_rows(rows), outcome=design.outcome)
    biases = np.broadcast_to(gain.score_biases, len(weights))[rows]
    return replace(gain, scores=gain.scores[:, rows], sampling=sampling, score_biases=biases)


def _split_patients(labels: Labels, by: str, study: FittedStudy) -> dict[Label, IntArray]:
    """Return the rows of each level of `labels`, with the small levels pooled or left out."""
    levels = (*labels.levels, MISSING_LABEL)
    codes = np.where(labels.codes < 0, len(labels.levels), labels.codes)
    is_large = np.bincount(codes, minlength=len(levels)) >= MIN_SUBGROUP_SIZE
    is_pooled = ~is_large[codes]
    if is_large.sum() > _MAX_SUBGROUPS or is_pooled.mean() > 0.5:
        raise DTRError(
            f"`by`: {by!r} has {len(np.unique(codes)):,} distinct values, too many for subgroups. "
            f"At most {_MAX_SUBGROUPS} levels of {MIN_SUBGROUP_SIZE} or more patients must hold "
            "most of the cohort. For a measurement, give a condition, such as by='age > 65'."
        )
    is_large &= np.array([level != POOLED_LABEL for level in levels])
    subgroups: dict[Label, IntArray] = {
        levels[k]: np.flatnonzero(codes == k) for k in np.flatnonzero(is_large)
    }
    if len(pooled_rows := np.flatnonzero(~is_large[codes])) >= MIN_SUBGROUP_SIZE:
        subgroups[POOLED_LABEL] = pooled_rows
    elif len(pooled_rows):
        emit_warning(
            f"The table leaves out {format_count(len(pooled_rows), 'patient')} at levels of {by!r} "
            f"that have fewer than {MIN_SUBGROUP_SIZE} patients."
        )
    cluster_ids = study.data.trajectories.cluster_ids
    if any(np.ptp(cluster_ids[rows]) == 0 for rows in subgroups.values()):
        raise DTRError(
            f"`by`: a level of {by!r} lies within one cluster, so its gain has no interval. Name "
            "a column whose levels each span several clusters."
        )
    return subgroups


def _test_interaction(
    design: ResamplingDesign, subgroups: Sequence[IntArray], gains: Sequence[ValueEstimate]
) -> float:
    """Return the p-value of a Wald test that the `gains` of the `subgroups` are equal.

    It is the larger of Welch's, for small subgroups, and Hotelling's, for few shared clusters.
    """
    count, cluster_count = len(gains), len(design.cluster_shares)
    if count == 1 or cluster_count < count:
        return np.nan
    estimates, errors = np.array([(gain.estimate, gain.se) for gain in gains]).T
    if not errors.any():
        return float(np.ptp(estimates) == 0)
    errors, correlation = np.maximum(errors, 1e-6 * errors.max()), np.eye(count)
    if cluster_count < len(design.weights):
        influence = np.zeros((count, cluster_count))
        for row, rows, gain in zip(influence, subgroups, gains, strict=True):
            totals = gain.sampling.compute_influence(gain.scores.mean(axis=0))
            row[np.unique(design.cluster_ids[rows])] = totals / (np.linalg.norm(totals) or 1)
        correlation = influence @ influence.T
        np.fill_diagonal(correlation, 1 + 1e-9)
    contrasts, df = np.diff(np.eye(count), axis=0), count - 1
    differences, scaled = contrasts @ estimates, contrasts * errors
    statistic = differences @ np.linalg.solve(scaled @ correlation @ scaled.T, differences) / df
    sizes = np.array([compute_effective_sample_size(g.sampling.cluster_shares) for g in gains])
    shares = errors**-2 / (errors**-2).sum()
    welch = ((1 - shares) ** 2 / np.maximum(sizes - 1, 1)).sum() / (count**2 - 1)
    welch_p_value = fdtrc(df, 1 / (3 * welch), statistic / (1 + 2 * (count - 2) * welch))
    residual_df = cluster_count - df
    hotelling_p_value = fdtrc(df, residual_df, statistic * residual_df / (cluster_count - 1))
    return float(max(welch_p_value, hotelling_p_value))
