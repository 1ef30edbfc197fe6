"""The tables of the diagnostics, from the fit to the whole cohort."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from dtrstat.data import CENSORED, UNCENSORED, CensoringStep, DTRData, Step
from dtrstat.data.survival.steps import FollowUpStep
from dtrstat.diagnostics.balance import compute_balance
from dtrstat.evaluation.estimator import RegimeFit
from dtrstat.formula.labels import Label
from dtrstat.induction.adherence import compute_adherence
from dtrstat.induction.step_data import CensoringData, StepData
from dtrstat.utils.arm_arrays import compute_effective_sample_size
from dtrstat.utils.typing import BoolArray, IntArray

UNCENSORED_LABELS = ("(stayed before)", "(stayed after)")
"""The arm's label where patients may be censored before a decision, or before its outcome."""


def get_reported_stage(step: Step) -> int:
    """Return the stage that lists `step`: censoring before an outcome goes with that outcome."""
    has_outcome = isinstance(step, FollowUpStep) or bool(step.reward.any())
    return step.stage - (isinstance(step, CensoringStep) and has_outcome)


def get_model_name(step: Step) -> str:
    """Return the name of the model of the arms of `step`, as the convergence table gives it."""
    if not isinstance(step, CensoringStep):
        return "propensity"
    if isinstance(step, FollowUpStep):
        return "censoring"
    return "loss after" if get_reported_stage(step) < step.stage else "loss before"


def get_arm_labels(data: DTRData, step: Step) -> dict[int, Label]:
    """Return the labels of the arms of `step` whose propensities are inverted."""
    if isinstance(step, CensoringStep):
        return {UNCENSORED: UNCENSORED_LABELS[get_reported_stage(step) < step.stage]}
    return dict(enumerate(data.encoders[step.stage - 1].arms))


def find_clipped_propensities(step: StepData) -> BoolArray:
    """Return which of the inverted propensities of `step` were clipped, shape (arms, patients)."""
    is_clipped = step.clipped_propensity > step.propensity
    if isinstance(step, CensoringData):
        is_clipped[CENSORED] = False
    return is_clipped if step.raw.feasible_mask is None else is_clipped & step.raw.feasible_mask


def build_flow_table(data: DTRData) -> pd.DataFrame:
    """Count who was censored before each stage, faced its decision, and was censored after it."""
    trajectories, censored = data.trajectories, np.zeros((2, len(data.encoders) + 1), int)
    for step in trajectories.censoring_steps:
        stage = get_reported_stage(step)
        censored[step.stage - stage, stage - 1] += (step.arm == CENSORED).sum()
    before, after = censored[:, :-1]
    remaining = trajectories.patient_count - (before + after).cumsum() + after
    decided = [len(step.rows) for step in trajectories.decision_steps]
    table = pd.DataFrame(
        [(e.stage, e.treatment) for e in data.encoders], columns=["stage", "treatment"]
    )
    table = table.assign(lost_before=before, in_study=remaining, decided=decided)
    return table.assign(no_decision=remaining - decided, lost_after=after)


def build_overlap_table(data: DTRData, fit: RegimeFit, recommended_arms: IntArray) -> pd.DataFrame:
    """Summarise each arm's propensities among the patients who could have received it."""
    rows: list[tuple[object, ...]] = []
    for step in fit.steps:
        clipped, mask = find_clipped_propensities(step).sum(axis=1), step.raw.observable_mask
        if isinstance(step, CensoringData):
            recommended = step.uncensored_arms
        else:
            recommended = recommended_arms[step.stage - 1, step.rows]
        for arm, label in get_arm_labels(data, step.raw).items():
            propensity = step.propensity[arm] if mask is None else step.propensity[arm, mask[arm]]
            counts = np.count_nonzero(step.arm == arm), np.count_nonzero(recommended == arm)
            quantiles = np.quantile(propensity, [0, 0.5, 1]).tolist()
            rows.append((get_reported_stage(step.raw), label, *counts, *quantiles, clipped[arm]))
    dtypes = {"stage": int, "arm": object, "received": int, "advised": int}
    dtypes |= {"lowest": float, "median": float, "highest": float, "raised": int}
    return pd.DataFrame(rows, columns=list(dtypes), dtype=object).astype(dtypes)


def build_weight_table(
    data: DTRData, fit: RegimeFit, regimes: Mapping[str, Sequence[IntArray | None]]
) -> pd.DataFrame:
    """Summarise the weights of those who followed each of `regimes`; the first also by stage."""
    weights, rows = data.trajectories.weights, []
    # A stage ends with the censoring that follows it.
    stage_ends = [*(step.index - 1 for step in fit.decision_steps[1:]), -1]
    for regime_index, (name, regime) in enumerate(regimes.items()):
        history = compute_adherence(fit.steps, weights, regime).ip_weights
        for stage, end in enumerate(stage_ends, 1):
            if not regime_index or stage == len(stage_ends):
                ip_weights = history[end]
                sizes = (
                    np.count_nonzero(ip_weights),
                    compute_effective_sample_size(weights * ip_weights),
                )
                mean = np.average(ip_weights, weights=weights)
                rows.append((name, stage, *sizes, mean, ip_weights.max()))
    names = ["regime", "stage", "followed", "effective_n", "mean", "largest"]
    return pd.DataFrame(rows, columns=names)


def build_balance_table(data: DTRData, fit: RegimeFit) -> pd.DataFrame:
    """Stack the standardised differences of every step of `fit`."""
    tables = []
    for step in fit.steps:
        labels = list(get_arm_labels(data, step.raw).values())
        tables.append(compute_balance(step, labels, data.trajectories))
        tables[-1].insert(0, "stage", get_reported_stage(step.raw))
        tables[-1]["is_censoring"] = isinstance(step, CensoringData)
    return pd.concat([table for table in tables if len(table)] or tables, ignore_index=True)


def build_convergence_table(fit: RegimeFit) -> pd.DataFrame:
    """Describe how each rule, propensity model and censoring model of `fit` ended."""
    rows = []
    for step in fit.steps:
        stage, propensity = get_reported_stage(step.raw), step.fitted_propensity
        rows.append((stage, get_model_name(step.raw), propensity.converged, propensity.detail))
        if isinstance(step, CensoringData):
            continue
        stage_fit = fit.stage_fits[stage - 1]
        detail = ", ".join(filter(None, [stage_fit.rule.name, stage_fit.detail]))
        rows.append((stage, "rule", bool(stage_fit.converged), detail))
    table = pd.DataFrame(rows, columns=["stage", "model", "converged", "detail"])
    return table.astype({"converged": "boolean"})
