"""The main entry point."""

from dataclasses import replace
from inspect import signature
from typing import Any

from dtrstat.api.options import build_estimator, build_runner, is_unrestricted, suggest_name
from dtrstat.constraints.spec import resolve_constraints
from dtrstat.data import read_cohort
from dtrstat.data.survival.spec import SurvivalOptions
from dtrstat.doses.estimator import DoseEstimator, DoseRegimeFit
from dtrstat.evaluation.fitted_study import FittedStudy
from dtrstat.results.results import DTRResults
from dtrstat.utils.errors import DTRError, emit_warning
from dtrstat.utils.threads import limit_blas_threads
from dtrstat.utils.validation import validate_resampling
lazy from dtrstat.doses.study import DoseStudy
lazy from dtrstat.results.doses.results import DoseResults


def fit_dtr(
    *formulas: str,
    data: Any = None,
    treatments: Any = None,
    doses: Any = None,
    maximize: bool = True,
    method: Any = "dtreslo",
    rule: Any = "linear",
    penalty: Any = "l1",
    propensity: Any = None,
    outcome_model: Any = None,
    eligible: Any = None,
    feasible: Any = None,
    constraints: Any = None,
    dropout: Any = None,
    horizon: float | None = None,
    estimand: str | None = None,
    decision_times: Any = None,
    censoring_model: Any = None,
    missing: str = "raise",
    cluster: str | None = None,
    weights: str | None = None,
    verified: Any = None,
    n_folds: int = 5,
    n_boot: int = 500,
    random_state: int = 0,
    n_jobs: int | None = None,
    progress: bool | None = None,
    **unknown: Any,
) -> DTRResults:
    """Learn a dynamic treatment regime. Its value and intervals are computed when first used.

    An option marked "per stage" takes one value for all stages, a list, or a dict keyed by stage
    number (from 1).

    Args:
        *formulas: One a stage, in time order: `outcome ~ history + treatment`. The sum of the
            left-hand sides is optimised.
        data: A pandas or polars DataFrame with one row a patient. It is never modified.
        treatments: Each stage's treatment column; by default `A1`, `A2` and so on.
        doses: Per stage: `(lowest, highest)` if the treatment is a continuous dose in that range.
        maximize: False if lower outcomes are better. Estimates stay on the outcome's own scale.
        method: "dtreslo", "entropy", "qlearning", "dwols", "gest", "dwsurv", "bowl", "sowl",
            "concave", or an object with that method's settings, such as
            `DTRESLO(surrogate="tanh")`.
        rule: Per stage: "linear", "spline", "wavelet", "kernel", "neural", "tree", "auto", or an
            object with that class's settings.
        penalty: Per stage: "l1" (strength chosen from the data), None, or `L1(strength)`.
        propensity: Per stage: a formula such as "~ age + sofa", a known probability, a dict of
            them by arm, a column of known probabilities of the treatment received, or a
            scikit-learn classifier. By default, logistic regression on the whole history
            and on the thresholds, scores and ratios that the data show to confound it.
        outcome_model: Per stage: a formula or a scikit-learn regressor. By default, a regression
            on linear, piecewise-linear and product terms of the whole history, and on the same
            thresholds, scores and ratios.
        eligible: Per stage: who faced the decision, as a boolean column or a condition. The others
            stay in the analysis with the outcomes recorded for them.
        feasible: Per stage: a dict from conditions to the arms feasible under them, or a number
            that excludes the arms whose propensity is below it, except for the most probable arm.
            An arm is also excluded where the data give it no support, unless the number is 0.
        constraints: A list of `Budget` and `MeanLimit` objects that the regime must meet.
        dropout: Per stage: who was lost to follow-up before it, as for `eligible`; or True to take
            the first empty treatment or outcome as the loss. The others are reweighted.
        horizon: For a `Surv(time, event)` outcome, the time up to which survival counts.
        estimand: For survival: "rmst", the restricted mean survival time and the default; or
            "survival", the probability of surviving `horizon`.
        decision_times: For survival, per stage after the first, which is at time 0: a number, or a
            column that is empty where the decision never arose.
        censoring_model: For survival, per stage: a formula for a Cox model of censoring, where
            "~ 1" is Kaplan-Meier. By default, a Cox model on the whole history.
        missing: For covariates: "raise", "impute" (the training mean, with an indicator) or "drop".
        cluster: A column of clusters, which folds and resamples keep whole.
        weights: A column of sampling weights.
        verified: Columns whose values are real although they look like sentinel codes, gross
            errors or a cumulative indicator; "duplicates" if identical rows are different patients.
        n_folds: The folds for held-out values, from 2 to 100.
        n_boot: The bootstrap refits; 0 leaves coefficients without intervals, and gives values
            Student's interval.
        random_state: The seed. A rerun gives the same results, whatever `n_jobs` is.
        n_jobs: Processes for folds and refits, as in joblib.
        progress: True for a progress bar, False for none; by default, one on long runs.

    Returns:
        A `DTRResults`; with `doses`, its subclass `DoseResults`.

    Examples:
        >>> from dtrstat.datasets import setting
        >>> fit = fit_dtr("Y1 ~ X3 + A1", "Y2 ~ X3 + Y1 + A1 + A2", data=setting(3).sample(500))
        >>> fit.selected[1]
        ['X3']
    """
    for name in unknown:
        options = list(signature(fit_dtr).parameters)[1:-1]
        raise DTRError(f"fit_dtr has no option {name!r}.{suggest_name(name, options)}")
    if data is None:
        raise DTRError("Give the table of patients by name: `fit_dtr(formula1, ..., data=df)`.")
    n_folds, n_boot, seed = validate_resampling(n_folds, n_boot, random_state)
    runner = build_runner(n_jobs, progress)
    with limit_blas_threads():
        dtr_data = read_cohort(
            formulas,
            data,
            treatments=treatments,
            doses=doses,
            maximize=maximize,
            propensity=propensity,
            outcome_model=outcome_model,
            eligible=eligible,
            feasible=feasible,
            dropout=dropout,
            missing=missing,
            cluster=cluster,
            weights=weights,
            survival=SurvivalOptions(
                horizon, estimand, decision_times, censoring_model, is_unrestricted(method)
            ),
            verified=verified,
        )
        estimator = build_estimator(dtr_data, method, rule, penalty, seed)
        if constraints and isinstance(estimator, DoseEstimator):
            raise DTRError("constraints= cannot be combined with doses=. Group the dose into arms.")
        dtr_data, constraints = resolve_constraints(dtr_data, constraints)
        estimator.check_constraints(constraints)
        fit = replace(estimator, constraints=constraints).fit(dtr_data.trajectories)
    if fit.constrained:  # If none binds, the folds and refits are those of a plain fit too.
        if fit.constrained.infeasibility:
            raise DTRError(fit.constrained.infeasibility)
        estimator = replace(estimator, constraints=constraints)
    for number, stage in enumerate(fit.stage_fits, 1):
        if not stage.converged:
            emit_warning(
                f"Stage {number}: the optimiser stopped before converging, so the rule may not be "
                "the best of its class. See diagnostics()."
            )
    if isinstance(estimator, DoseEstimator) and isinstance(fit, DoseRegimeFit):
        return DoseResults(DoseStudy(dtr_data, estimator, fit, n_folds, n_boot, runner))
    return DTRResults(
        FittedStudy(dtr_data, estimator, fit, n_folds, n_boot, runner, constraints=constraints)
    )
