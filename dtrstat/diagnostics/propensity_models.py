"""Look up the fitted logistic model of a treatment or of a loss to follow-up."""

from typing import Any

from dtrstat.data import CensoringStep
from dtrstat.data.survival.steps import FollowUpStep
from dtrstat.diagnostics.tables import get_arm_labels, get_model_name, get_reported_stage
from dtrstat.evaluation.fitted_study import FittedStudy
from dtrstat.nuisance.logistic import FittedLogistic
from dtrstat.utils.errors import DTRError
lazy from dtrstat.nuisance.inspection import build_statsmodels_results


def get_logistic_results(study: FittedStudy, stage: int, model: str) -> Any:
    """Return the statsmodels results of `model` at `stage`, as the convergence table names them."""
    steps = {
        get_model_name(step.raw): step
        for step in study.fit.steps
        if get_reported_stage(step.raw) == stage
    }
    if not isinstance(model, str) or model not in steps:
        raise DTRError(f"Stage {stage} has no model {model!r}. Use one of {list(steps)}.")
    step, fitted = steps[model].raw, steps[model].fitted_propensity
    if isinstance(step, FollowUpStep):
        raise DTRError(
            f"Stage {stage}: the model of censoring is a hazard, not a logistic regression. "
            "diagnostics().censoring describes its weights."
        )
    if not isinstance(fitted, FittedLogistic):
        raise DTRError(
            f"Stage {stage} has no logistic model: its propensities are {fitted.detail!r}, as "
            "given by `propensity`."
        )
    if isinstance(step, CensoringStep):
        return build_statsmodels_results(fitted, "lost", [False, True])
    labels, treatment = get_arm_labels(study.data, step), study.data.encoders[stage - 1].treatment
    name = f"{treatment} = {labels[1]}" if len(labels) == 2 else treatment
    return build_statsmodels_results(fitted, name, list(labels.values()))
