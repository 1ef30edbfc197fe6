"""Turn what the checks show into findings, each with its remedy."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from dtrstat.data import DTRData
from dtrstat.data.builder import MIN_ARM_SIZE
from dtrstat.diagnostics.balance import MAX_STANDARDIZED_DIFFERENCE
from dtrstat.diagnostics.tables import find_clipped_propensities, get_arm_labels, get_reported_stage
from dtrstat.evaluation.bootstrap import CoefficientBootstrap
from dtrstat.evaluation.cross_fitting import FoldFit
from dtrstat.evaluation.value_estimate import MAX_VIOLATION_RATE
from dtrstat.formula.labels import format_values
from dtrstat.induction.adherence import AdherenceWeights
from dtrstat.induction.step_data import PROPENSITY_CLIP_THRESHOLD, CensoringData, StepData
from dtrstat.report import Finding
from dtrstat.report.numbers import format_percent
from dtrstat.utils.arm_arrays import compute_effective_sample_size, take_per_patient
from dtrstat.utils.formatting import format_count
from dtrstat.utils.typing import FloatArray

_MIN_EFFECTIVE_FOLLOWERS = 15
_MIN_EVENTS = 20
_MIN_WEIGHT_EFFICIENCY = 0.2
_MIN_CLUSTERS, _MIN_CLUSTERS_PER_ARM = 20, 5
_MAX_CENSORING_RATE = 0.1
_MIN_LEVEL_SIZE, _MAX_SMALL_LEVEL_SHARE = 10, 0.25
_RESTRICT_ARMS = (
    "Exclude rare arms with feasible=0.02 or higher, or keep to patients who could get either."
)
_SIMPLIFY = "Try fewer terms, a simpler rule or another method, and compare the recommendations."


def check_clipping(step: StepData) -> Iterator[Finding]:
    """Report the estimated propensities of `step` that were below the clipping threshold."""
    is_clipped, is_censoring = find_clipped_propensities(step), isinstance(step, CensoringData)
    if total := int(is_clipped.sum()):
        used = int(take_per_patient(is_clipped, step.arm).sum())
        threshold = PROPENSITY_CLIP_THRESHOLD
        noun, verb = ("propensity", "was") if total == 1 else ("propensities", "were")
        yield Finding(
            get_reported_stage(step.raw),
            "warning" if used or total >= threshold * len(step.arm) else "note",
            f"{total:,} {noun}{' to stay in the study' * is_censoring} {verb} below {threshold} "
            f"and {verb} raised to it ({used:,} for "
            f"{'those who stayed' if is_censoring else 'the arm received'}).",
            "Keep to patients who could be followed up." if is_censoring else _RESTRICT_ARMS,
        )


def check_level_sizes(step: StepData) -> Iterator[Finding]:
    """Report each large factor that predicts the arms of `step` but has mostly small levels."""
    for factor in step.raw.large_factors:
        codes = step.build_grouping(factor).codes
        share = float(np.mean(np.bincount(codes)[codes] < _MIN_LEVEL_SIZE))
        if share >= _MAX_SMALL_LEVEL_SHARE and step.x[:, factor.propensity_columns].any():
            yield Finding(
                get_reported_stage(step.raw),
                "warning",
                f"{step.raw.column_terms[factor.code_column]!r} predicts "
                f"{'dropout' if isinstance(step, CensoringData) else 'the treatment'}, and "
                f"{format_percent(share)} of patients are in levels of under {_MIN_LEVEL_SIZE}, so "
                "part of its confounding remains and the intervals do not allow for it.",
                "Merge its levels until most have 20 patients or more.",
            )


def check_adherence(adherence: AdherenceWeights, weights: FloatArray) -> Iterator[Finding]:
    """Report if too few patients, or too unevenly weighted, followed the learned regime."""
    ip_weights, size = adherence.ip_weights[-1], adherence.effective_sample_size
    count, rate = int(np.count_nonzero(ip_weights)), adherence.positivity_violation_rate
    if size < _MIN_EFFECTIVE_FOLLOWERS:
        yield Finding(
            None,
            "serious" if rate >= MAX_VIOLATION_RATE else "warning",
            f"Only {format_count(count, 'patient')} followed the learned regime throughout "
            f"(effective sample size {size:.0f}), so its value rests on the outcome models.",
            "Use fewer stages or arms, or more patients.",
        )
    elif rate >= MAX_VIOLATION_RATE:
        yield describe_low_overlap(rate)
    elif adherence.unsupported_stages:
        yield Finding(
            adherence.unsupported_stages[0],
            "serious",
            "Too few of the patients who faced this decision were treated as the learned regime "
            "recommends, so its value is unreliable.",
            "Use fewer arms or more patients at this stage, or restrict its arms with feasible=.",
        )
    elif size < _MIN_WEIGHT_EFFICIENCY * compute_effective_sample_size(weights[ip_weights > 0]):
        message = (
            f"A few large weights (up to {ip_weights.max():,.0f}) dominate: the {count:,} patients "
            f"who followed the learned regime count as {size:,.0f}."
        )
        yield Finding(None, "warning", message, _RESTRICT_ARMS)


def describe_low_overlap(violation_rate: float) -> Finding:
    """Return the finding that the learned regime violates positivity at `violation_rate`."""
    message = (
        "Too little overlap: the data do not support the learned regime's recommendation for "
        f"{format_percent(violation_rate)} of patients, so its value is unreliable."
    )
    return Finding(None, "serious", message, _RESTRICT_ARMS)


def check_balance(balance: pd.DataFrame) -> Iterator[Finding]:
    """Report the terms of the `balance` table that weighting failed to balance."""
    flagged = balance[balance["flagged"].astype(bool)]
    for stage, rows in flagged.sort_values("after", key=abs, ascending=False).groupby("stage"):
        terms = format_values(rows["term"].unique(), 4, max_length=120)
        yield Finding(
            int(stage),
            "warning",
            f"Weighting leaves {terms} unbalanced (standardised "
            f"difference up to {rows['after'].abs().max():.2f}; the aim is under "
            f"{MAX_STANDARDIZED_DIFFERENCE}).",
            "Look at plot_overlap(). If the arms overlap, leave propensity= at its default, which "
            "adapts, or give it a formula with these terms, their splines or their products.",
        )


def check_convergence(convergence: pd.DataFrame) -> Iterator[Finding]:
    """Report the models of the `convergence` table that did not converge."""
    for stage, model, converged, _ in convergence.itertuples(index=False):
        if converged is not pd.NA and not converged:
            subject = "The rule's optimiser" if model == "rule" else f"The model of {model}"
            remedy = _SIMPLIFY if model == "rule" else "Give it fewer terms."
            yield Finding(stage, "warning", f"{subject} stopped before converging.", remedy)


def check_clusters(data: DTRData) -> Iterator[Finding]:
    """Report too few clusters in `data`, in all or in an arm."""
    trajectories, remedy = data.trajectories, "Read the intervals as approximate, or add clusters."
    if trajectories.cluster_codes is None:
        return
    sizes = np.bincount(trajectories.cluster_ids, trajectories.weights).astype(float)
    if (effective := compute_effective_sample_size(sizes)) < _MIN_CLUSTERS:
        uneven = f" (they count as {effective:.0f})" * (round(effective) < len(sizes))
        message = (
            f"With {format_count(len(sizes), 'cluster')}{uneven}, intervals may be too narrow."
        )
        yield Finding(None, "warning", message, remedy)
    for step in trajectories.decision_steps:
        for arm, label in get_arm_labels(data, step).items():
            count = len(np.unique(trajectories.cluster_ids[step.rows[step.arm == arm]]))
            if count < min(_MIN_CLUSTERS_PER_ARM, len(sizes)):
                message = f"Only {format_count(count, 'cluster')} had any patient given {label!r}."
                yield Finding(step.stage, "warning", message, remedy)


def check_event_count(data: DTRData) -> Iterator[Finding]:
    """Report an outcome of `data` that is the same for nearly everyone."""
    outcome = data.trajectories.total_outcome[~np.isnan(data.trajectories.total_outcome)]
    events = min(int((outcome != end).sum()) for end in (outcome.min(), outcome.max()))
    if events < min(_MIN_EVENTS, len(outcome) / 4):
        message = f"The outcome is the same for all but {format_count(events, 'patient')}."
        yield Finding(None, "warning", message, "Use a more frequent outcome, or more patients.")


def check_sample(data: DTRData, flow: pd.DataFrame) -> Iterator[Finding]:
    """Report small arms, excluded rows and heavy censoring in `data` and its `flow` table."""
    patient_count, row_count = data.trajectories.patient_count, data.input_row_count
    for step in data.trajectories.decision_steps:
        for arm, label in get_arm_labels(data, step).items():
            if (count := int((step.arm == arm).sum())) < MIN_ARM_SIZE:
                patients = format_count(count, "patient")
                message = f"Only {patients} received {label!r}, too few to judge it."
                yield Finding(step.stage, "serious", message, "Merge it with another, or add data.")
    if dropped := row_count - patient_count:
        message = f"{dropped:,} of {format_count(row_count, 'row')} could not be analysed."
        remedy = "The notes on the data say why. Check that those patients are like the rest."
        yield Finding(None, "note", message, remedy)
    rate = flow[["lost_before", "lost_after"]].to_numpy().sum() / patient_count
    if rate >= _MAX_CENSORING_RATE:
        message = (
            f"{format_percent(rate)} of patients were lost to follow-up. "
            "The values assume that loss depends only on the recorded history."
        )
        yield Finding(None, "note", message, "Put whatever predicts it in the formulas.")


def check_fold_convergence(folds: list[FoldFit]) -> Iterator[Finding]:
    """Report the `folds` whose optimiser stopped early."""
    if count := sum(not fold.converged for fold in folds):
        message = f"The optimiser stopped early in {count} of {len(folds)} held-out folds."
        yield Finding(None, "warning", message, _SIMPLIFY)


def check_refits(refits: CoefficientBootstrap) -> Iterator[Finding]:
    """Report the bootstrap `refits` that failed or stopped early."""
    total = f"of {refits.attempted_count:,} bootstrap refits"
    if count := refits.failed_count:
        message = f"{count:,} {total} failed, and the intervals leave them out."
        yield Finding(None, "warning", message, "Merge rare arms or levels, or use fewer terms.")
    if count := refits.unconverged_count:
        message = f"The optimiser stopped early in {count:,} {total}, which are kept."
        yield Finding(None, "warning", message, _SIMPLIFY)
