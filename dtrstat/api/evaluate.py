"""Value and compare prespecified regimes, without learning one."""

from collections.abc import Mapping, Sequence
from inspect import signature
from typing import Any

from dtrstat.api.options import build_estimator, build_runner, suggest_name
from dtrstat.data import DTRData, read_cohort
from dtrstat.data.messages import prefix_errors
from dtrstat.data.survival.spec import SurvivalOptions
from dtrstat.data.table import Table
from dtrstat.evaluation.cross_fitting import CrossFitter, FixedRegime
from dtrstat.evaluation.fixed_regimes import parse_regime
from dtrstat.evaluation.value_estimate import check_alpha
from dtrstat.trials.embedded import MAX_REGIMES, list_embedded_regimes
from dtrstat.trials.evaluation import RegimeEvaluation
from dtrstat.trials.stratified import build_stratified_estimator
from dtrstat.trials.study import TrialStudy
from dtrstat.trials.tailoring import Tailoring, add_tailoring_terms, find_subgroups, parse_tailoring
from dtrstat.utils.errors import DTRError
from dtrstat.utils.threads import limit_blas_threads
from dtrstat.utils.validation import validate_resampling

_SURVIVAL_OPTIONS = ("horizon", "estimand", "decision_times", "censoring_model")
_DATA_OPTIONS = (
    *("treatments", "maximize", "propensity", "outcome_model", "eligible", "feasible"),
    *("dropout", "missing", "cluster", "weights", "verified", *_SURVIVAL_OPTIONS),
)


def evaluate_regimes(
    *formulas: str,
    data: Any = None,
    regimes: Mapping[str, Any] | None = None,
    tailor_by: Any = None,
    alpha: float = 0.05,
    n_folds: int = 5,
    n_boot: int = 500,
    random_state: int = 0,
    n_jobs: int | None = None,
    progress: bool | None = None,
    **options: Any,
) -> RegimeEvaluation:
    """Value and compare prespecified regimes, as in the primary analysis of a SMART.

    Without covariates, a value is the mean of each treatment sequence, weighted by the observed
    response rates. With them, it is the cross-fitted doubly robust value of `DTRResults.value_of`.

    Args:
        *formulas: One a stage, as in `fit_dtr`. Covariates only adjust the estimates.
        data: A pandas or polars DataFrame with one row a patient.
        regimes: By name, up to 128: "observed", or a tuple with a label or a function of the
            history for each stage. By default, every embedded regime.
        tailor_by: By stage number: a column, a condition, or a list of them. An embedded regime
            names an arm for each of their levels, and under each condition of `feasible`. They are
            added to the stage's formula.
        alpha: One minus the level of the intervals and of the best set.
        n_folds, n_boot, random_state, n_jobs, progress: As in `fit_dtr`; nothing is refitted for
            `n_boot`.
        **options: Those of `fit_dtr` that describe the data: `treatments`, `maximize`,
            `propensity`, `outcome_model`, `eligible`, `feasible` (conditions only), `dropout`,
            `missing`, `cluster`, `weights`, `verified`, and the survival options.

    Returns:
        A `RegimeEvaluation`.

    Examples:
        >>> trial = datasets.setting(3).sample(500)
        >>> result = evaluate_regimes("~ A1", "Y2 ~ A1 + A2", data=trial, tailor_by={2: "Z1"})
        >>> len(result.values), result.global_test.df
        (8, 5)
    """
    for name in options.keys() - _DATA_OPTIONS:
        valid = [*list(signature(evaluate_regimes).parameters)[1:-1], *_DATA_OPTIONS]
        raise DTRError(f"evaluate_regimes has no option {name!r}.{suggest_name(name, valid)}")
    if data is None:
        raise DTRError("Give the table of patients by name: `evaluate_regimes(..., data=df)`.")
    check_alpha(alpha)
    n_folds, n_boot, seed = validate_resampling(n_folds, n_boot, random_state)
    runner = build_runner(n_jobs, progress)
    with limit_blas_threads():
        dtr_data, tailoring = _read_trial(formulas, data, tailor_by, options)
        subgroups = find_subgroups(dtr_data, tailoring)
        if regimes is None:
            fixed, notes = list_embedded_regimes(dtr_data, subgroups)
        else:
            fixed, notes = _parse_regimes(dtr_data, regimes), []
        stratified = build_stratified_estimator(dtr_data, subgroups, list(fixed.values()))
        trajectories = (stratified or dtr_data).trajectories
        # Only the estimator's nuisance models are fitted.
        estimator = build_estimator(dtr_data, "dtreslo", "linear", None, seed)
        steps = estimator.nuisance_fitter.fit_steps(trajectories)
        cross_fitter = CrossFitter(estimator, trajectories, steps, n_folds, n_boot, runner)
        all_notes = (*dtr_data.notes, *notes)
        study = TrialStudy(dtr_data, fixed, subgroups, cross_fitter, stratified, all_notes)
        return RegimeEvaluation(study, alpha)


def _read_trial(
    formulas: Sequence[Any], data: Any, tailor_by: Any, options: dict[str, Any]
) -> tuple[DTRData, Tailoring]:
    """Return the cohort, with the terms of `tailor_by` in its formulas, and those expressions."""
    if len(formulas) == 1 and isinstance(formulas[0], list | tuple):
        formulas = formulas[0]
    tailoring = parse_tailoring(tailor_by, len(formulas), Table.from_data(data))
    if all(isinstance(formula, str) for formula in formulas):
        formulas = list(map(add_tailoring_terms, formulas, tailoring, strict=True))
    survival = SurvivalOptions(**{name: options.pop(name, None) for name in _SURVIVAL_OPTIONS})
    dtr_data = read_cohort(formulas, data, survival=survival, **options)
    for spec in dtr_data.spec.stages:
        if spec.min_propensity:
            raise DTRError(
                f"Stage {spec.stage}: feasible={spec.min_propensity:g} would make the regimes "
                "depend on a fitted model. Give the feasible arms under each condition."
            )
    return dtr_data, tailoring


def _parse_regimes(data: DTRData, regimes: Any) -> dict[str, FixedRegime]:
    is_named = isinstance(regimes, Mapping) and all(isinstance(name, str) for name in regimes)
    if not (is_named and 1 <= len(regimes) <= MAX_REGIMES):
        example = {"standard": tuple(encoder.arms[0] for encoder in data.encoders)}
        raise DTRError(
            f"regimes= takes a dict of 1 to {MAX_REGIMES} regimes by name, such as {example}; "
            f"got {regimes!r:.80}."
        )
    parsed = {}
    for name, regime in regimes.items():
        with prefix_errors(f"Regime {name!r}"):
            parsed[name] = parse_regime(data, regime)
    return parsed
