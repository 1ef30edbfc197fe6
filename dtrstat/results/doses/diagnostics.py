"""The overlap between the doses that a regime recommends and those that patients received."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from dtrstat.diagnostics.collection import diagnose_steps
from dtrstat.diagnostics.findings import describe_low_overlap
from dtrstat.doses.distribution import get_doses
from dtrstat.doses.estimator import has_dose
from dtrstat.doses.response import compute_rule_doses
from dtrstat.doses.rules import DoseRule
from dtrstat.doses.study import DoseStudy
from dtrstat.evaluation.value_estimate import MAX_VIOLATION_RATE
from dtrstat.induction.adherence import compute_adherence
from dtrstat.induction.decision_data import DecisionData
from dtrstat.report import Diagnostics, Finding
from dtrstat.report.numbers import format_percent
from dtrstat.utils.arm_arrays import compute_effective_sample_size

_LIMITED_SHARE_THRESHOLD = 0.2
_MIN_GROUP_SIZE, _MAX_GROUPS = 100, 12
_PERCENTILES = (5, 25, 50, 75, 95)


def diagnose_doses(study: DoseStudy) -> Diagnostics:
    """Return the checks on `study`, with a row of `doses` for each dose stage."""
    fit, weights = study.fit, study.data.trajectories.weights
    diagnostics = diagnose_steps(study, tuple(step for step in fit.steps if not has_dose(step)))
    rows, findings = [], list[Finding]()
    for step, rule in zip(fit.decision_steps, fit.stage_rules, strict=True):
        if isinstance(rule, DoseRule):
            rows.append(row := _measure_overlap(study, step, rule))
            findings += _check_overlap(step.stage, row["clipped"], row["at_limit"])
        else:
            adherence = compute_adherence([step], weights, tuple(study.recommended_arms))
            if (rate := adherence.positivity_violation_rate) >= MAX_VIOLATION_RATE:
                findings.append(replace(describe_low_overlap(rate), stage=step.stage))
    return replace(
        diagnostics, doses=pd.DataFrame(rows), findings=(*findings, *diagnostics.findings)
    )


def _measure_overlap(study: DoseStudy, step: DecisionData, rule: DoseRule) -> dict[str, Any]:
    """Return the row of the `doses` table for `step` of `study`, under its `rule`."""
    distribution, dose = study.fit.distributions[step.stage], compute_rule_doses(step, rule)
    bandwidth = distribution.bandwidth
    propensity = distribution.compute_kernel_mass(step, dose, bandwidth)
    weights = distribution.compute_weights(step, dose, bandwidth)
    sums = rule.coef[:, :1] + rule.coef[:, 1:] @ step.get_imputed_columns(rule.term_columns).T
    unrestricted_dose = rule.select_doses(sums, np.array(rule.dose_range)[:, None])
    return {
        "stage": step.stage,
        "treatment": study.data.encoders[step.stage - 1].treatment,
        "bandwidth": bandwidth,
        "propensity_1%": np.quantile(propensity, 0.01),
        "propensity_median": np.median(propensity),
        "clipped": np.mean(propensity < distribution.compute_min_mass(bandwidth)),
        "at_limit": np.mean(~np.isclose(unrestricted_dose, dose, 1e-9, 0)),
        "effective_n": compute_effective_sample_size(weights * step.weights),
        "mean": weights.mean(),
        "largest": weights.max(),
    }


def _check_overlap(stage: int, clipped_share: float, limited_share: float) -> Iterator[Finding]:
    """Report a large `clipped_share` of propensities or `limited_share` of doses at `stage`."""
    if clipped_share >= MAX_VIOLATION_RATE:
        remedy = "Restrict the cohort to patients who could have received the recommended dose."
        yield replace(describe_low_overlap(clipped_share), stage=stage, advice=remedy)
    if limited_share >= _LIMITED_SHARE_THRESHOLD:
        message = (
            f"The dose of {format_percent(limited_share)} of patients is set by the limit of their "
            "support, so their best dose may lie where there are no data."
        )
        remedy = "Use predict(), which applies those limits, and not the coefficients alone."
        yield Finding(stage, "warning", message, remedy)


def tabulate_received_doses(study: DoseStudy, stage: int) -> pd.DataFrame:
    """Return percentiles of the doses received at `stage`, in groups by the recommended dose."""
    step = study.fit.decision_steps[stage - 1]
    recommended = compute_rule_doses(step, study.fit.stage_rules[stage - 1])
    group_count = int(np.clip(len(recommended) // _MIN_GROUP_SIZE, 1, _MAX_GROUPS))
    rows = [
        (recommended[group].mean(), *np.percentile(get_doses(step)[group], _PERCENTILES))
        for group in np.array_split(np.argsort(recommended, kind="stable"), group_count)
    ]
    return pd.DataFrame(rows, columns=["recommended", *(f"p{p}" for p in _PERCENTILES)])
