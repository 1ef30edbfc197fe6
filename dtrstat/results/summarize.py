"""Collect a fit's estimates into a `Summary`."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from dtrstat.constraints.spec import ShareConstraint
from dtrstat.diagnostics.collection import collect_warnings
from dtrstat.diagnostics.survival import describe_follow_up
from dtrstat.evaluation.fitted_study import FittedStudy
from dtrstat.evaluation.value_estimate import ValueEstimate
from dtrstat.evidence.conclusion import collect_tailoring_evidence
from dtrstat.evidence.constraint_estimates import estimate_attained_mean, estimate_constraint_cost
from dtrstat.methods.dwsurv import DWSurv
from dtrstat.report import Conclusion, Diagnostics, Finding, StageSummary, Summary
from dtrstat.report.conclusion import LEARNED_REGIME_LEGEND
from dtrstat.report.constraints import ConstraintSummary
from dtrstat.results.describe import describe_stage
from dtrstat.results.tables import build_gain_table

VALUE_METHOD = "doubly robust, held-out patients"
SEE_DIAGNOSTICS = " See diagnostics()."


def describe_method(study: FittedStudy) -> str:
    """Return the method, the rule classes and the penalty of `study` as one line."""
    names, has_l1, estimator = [], False, study.estimator
    stages = zip(estimator.rule_learners, study.fit.stage_rules, estimator.penalties, strict=True)
    for learner, rule, penalty in stages:
        # A regressor given to Q-learning replaces the linear rule and its penalty.
        is_replaced = learner.is_linear and not rule.is_linear
        names.append(rule.name if is_replaced else learner.name)
        has_l1 |= bool(penalty) and not is_replaced
    rule_names = names[0] if len(set(names)) == 1 else " then ".join(names)
    return f"{study.fit.method_label}, {rule_names} rules" + ", l1" * has_l1


def format_finding(finding: Finding) -> str:
    """Return the message of `finding` with its stage, and without its remedy."""
    text = finding.message
    return text if finding.stage is None else f"Stage {finding.stage}: {text[0].lower()}{text[1:]}"


def build_conclusion(study: FittedStudy, alpha: float) -> Conclusion | None:
    """Return the evidence for tailoring in `study`, with an interval of level 1 - `alpha`."""
    if study.fit.constrained:  # The best static regime may violate the constraints.
        return None
    evidence = collect_tailoring_evidence(study, alpha)
    conclusion = Conclusion(
        verdict=evidence.verdict,
        p_values=evidence.p_values,
        modified_stages=evidence.modified_stages,
        nonlinear_stages=tuple(gain.stage for gain in evidence.nonlinear_gains),
    )
    if (comparison := evidence.comparison) is None:
        return conclusion
    return replace(
        conclusion,
        static_regime=comparison.name,
        gain=comparison.gain,
        gain_lower=comparison.ci_lower,
        gain_upper=comparison.ci_upper,
        is_learned_static=comparison.is_learned_static,
    )


def summarize_constraints(study: FittedStudy, alpha: float | None) -> tuple[ConstraintSummary, ...]:
    """Return the constraints of `study`, with intervals of level 1 - `alpha` unless it is None."""
    regime = study.fit.constrained
    return tuple(
        ConstraintSummary(
            name=constraint.name,
            limit=constraint.limit,
            is_share=isinstance(constraint, ShareConstraint),
            is_binding=regime is not None and constraint in regime.binding,
            is_tied=regime is not None and constraint in regime.tied,
            attained=None
            if alpha is None
            else _list_bounds(estimate_attained_mean(study, constraint), alpha),
        )
        for constraint in study.constraints
    )


def _list_bounds(value: ValueEstimate, alpha: float) -> tuple[float, float, float]:
    return value.estimate, *value.conf_int(alpha)


def build_summary(
    study: FittedStudy, coefficients: pd.DataFrame, diagnostics: Diagnostics, alpha: float | None
) -> Summary:
    """Return the summary of `study`, which identifies no patient.

    Args:
        study: The fit.
        coefficients: Its coefficient table at `alpha`.
        diagnostics: Its diagnostics before any folds or refits.
        alpha: One minus the level of the intervals; None leaves out the values.
    """
    values = pd.DataFrame() if alpha is None else build_gain_table(study, alpha)
    findings, indices = collect_warnings(study, diagnostics), range(len(study.data.encoders))
    stages = tuple(describe_stage(study, i, coefficients) for i in indices)
    evidence = None if alpha is None else build_conclusion(study, alpha)
    return replace(assemble_summary(study, values, stages, findings, alpha), evidence=evidence)


def assemble_summary(
    study: FittedStudy,
    values: pd.DataFrame,
    stages: tuple[StageSummary, ...],
    findings: Sequence[Finding],
    alpha: float | None,
) -> Summary:
    """Return the summary of `study` with these `values`, `stages` and `findings`, at `alpha`."""
    data, trajectories = study.data, study.data.trajectories
    notes = (*data.notes, *(format_finding(f) + SEE_DIAGNOSTICS for f in findings))
    footer = [describe_follow_up(trajectories)] if data.spec.survival else []
    if any(rule.is_linear for rule in study.fit.stage_rules):
        effects = "effects" if data.maximize else "reductions in the outcome"
        if isinstance(study.fit.method, DWSurv):
            effects = f"{'' if data.maximize else 'negative '}log time ratios"
        footer.append(
            f"Coefficients estimate {effects} against the reference arm, if the model is right."
            if study.fit.method.estimates_effects
            else "Coefficients define the rule; they are not effect sizes."
        )
    cost = None
    if regime := study.fit.constrained:
        footer.append("Under a binding constraint, coefficients have no intervals.")
        footer += [
            f"Stage {t} breaks ties by terms that l1 dropped; the data hardly support them."
            for t in regime.unselected_stages
        ]
        if any(isinstance(c, ShareConstraint) and c.stage > 1 for c in regime.binding):
            footer.append(
                "A stage's heading counts patients after the treatments that they received; a "
                "budget counts them under the regime."
            )
        cost = None if alpha is None else _list_bounds(estimate_constraint_cost(study), alpha)
    outcome = trajectories.total_outcome[~np.isnan(trajectories.total_outcome)]
    is_clustered = trajectories.cluster_codes is not None
    return Summary(
        n_patients=trajectories.patient_count,
        outcome=data.outcome_name,
        maximize=data.maximize,
        method=describe_method(study),
        values=values,
        stages=stages,
        value_method=VALUE_METHOD,
        resampled=bool(study.n_boot),
        level=0.95 if alpha is None else 1 - alpha,
        n_clusters=int(trajectories.cluster_ids.max()) + 1 if is_clustered else None,
        weights=data.weight_column,
        notes=notes,
        findings=(*data.findings, *findings),
        footer=tuple(footer),
        is_proportion=bool(np.isin(outcome, (0, 1 if data.maximize else -1)).all()),
        value_legend=LEARNED_REGIME_LEGEND,
        constraints=summarize_constraints(study, alpha),
        constraint_cost=cost,
    )
