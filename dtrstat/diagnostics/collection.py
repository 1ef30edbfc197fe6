"""Collect the checks on a fit; none of them refits anything."""

from dataclasses import replace

from dtrstat.diagnostics import findings, survival, tables
from dtrstat.diagnostics.support import check_support
from dtrstat.evaluation.fitted_study import FittedStudy
from dtrstat.evaluation.fixed_regimes import list_static_regimes
from dtrstat.induction.adherence import compute_adherence
from dtrstat.induction.step_data import StepData
from dtrstat.report import Diagnostics, Finding


def compute_diagnostics(study: FittedStudy) -> Diagnostics:
    """Return the tables of `study`, with the findings that its data's notes do not state."""
    data, fit, learned = study.data, study.fit, tuple(study.recommended_arms)
    regimes = {"Learned regime": learned, **list_static_regimes(data)}
    weights, diagnostics = data.trajectories.weights, diagnose_steps(study, fit.steps)
    return replace(
        diagnostics,
        at_risk=survival.build_risk_table(data.trajectories),
        censoring=survival.build_censoring_table(fit.steps),
        weights=tables.build_weight_table(data, fit, regimes),
        findings=(
            *survival.check_follow_up(fit.steps, len(weights)),
            *findings.check_adherence(compute_adherence(fit.steps, weights, learned), weights),
            *diagnostics.findings,
        ),
    )


def diagnose_steps(study: FittedStudy, steps: tuple[StepData, ...]) -> Diagnostics:
    """Return the checks on the cohort of `study`, and on each of `steps`, which have no dose."""
    data, fit = study.data, replace(study.fit, steps=steps)
    flow = tables.build_flow_table(data)
    cohort_findings = (*findings.check_clusters(data), *findings.check_event_count(data))
    if not steps:
        return Diagnostics(flow=flow, findings=cohort_findings)
    balance = tables.build_balance_table(data, fit)
    convergence = tables.build_convergence_table(fit)
    return Diagnostics(
        flow=flow,
        overlap=tables.build_overlap_table(data, fit, study.recommended_arms),
        balance=balance,
        convergence=convergence,
        findings=(
            *[*findings.check_clipping(step) for step in steps],
            *[*findings.check_level_sizes(step) for step in steps],
            *[*check_support(data.encoders[step.stage - 1], step) for step in fit.decision_steps],
            *findings.check_balance(balance),
            *findings.check_convergence(convergence),
            *cohort_findings,
        ),
    )


def collect_warnings(study: FittedStudy, diagnostics: Diagnostics) -> tuple[Finding, ...]:
    """Return the findings of `diagnostics`, and those of any folds and refits that have run."""
    collected = list(diagnostics.findings)
    if study.has_run("learned_value"):
        value = study.learned_value
        if value.low_overlap and not any(finding.severity == "serious" for finding in collected):
            collected.insert(0, findings.describe_low_overlap(value.unsupported))
        collected += findings.check_fold_convergence(study.cross_fitter.fitted_folds)
    if study.has_run("coefficient_bootstrap"):
        collected += findings.check_refits(study.coefficient_bootstrap)
    return tuple(collected)


def complete_diagnostics(study: FittedStudy, diagnostics: Diagnostics) -> Diagnostics:
    """Return `diagnostics`, from `compute_diagnostics`, with every finding about `study`."""
    notes = findings.check_sample(study.data, diagnostics.flow)
    return replace(diagnostics, findings=(*collect_warnings(study, diagnostics), *notes))
