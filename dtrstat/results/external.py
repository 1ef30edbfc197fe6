"""The steps that `evaluate`, `gain` and `diagnostics` share when they are given other patients."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from dtrstat.data import DTRData
from dtrstat.data.external import COHORT_OPTIONS, get_estimator_options, read_external_cohort
from dtrstat.diagnostics.collection import complete_diagnostics, compute_diagnostics
from dtrstat.evaluation.external_validation import (
    ExternalStudy,
    build_external_study,
    hold_out_training_patients,
    list_rule_inputs,
)
from dtrstat.evaluation.fitted_study import FittedStudy
from dtrstat.evaluation.training_rows import compute_cohort_digest
from dtrstat.formula.parsing import get_term_columns
from dtrstat.formula.tokens import quote_column
from dtrstat.report import Diagnostics
from dtrstat.results.store import ResultStore
from dtrstat.utils.errors import DTRError, emit_warning
from dtrstat.utils.parallel import ParallelRunner
from dtrstat.utils.threads import limit_blas_threads

TRAINING_COHORT_WARNING = (
    "These are the patients that the regime was learned from, so its value would be "
    "optimistically biased. Their held-out value, `fit.value`, is used instead."
)


def reject_options(options: Mapping[str, Any], has_data: bool) -> None:
    """Raise unless every one of `options` is in `COHORT_OPTIONS` and the call `has_data`."""
    for name in options:
        if name not in COHORT_OPTIONS:
            raise DTRError(
                f"There is no option {name!r}. The options for other patients are "
                f"{', '.join(COHORT_OPTIONS)}."
            )
        if not has_data:
            raise DTRError(f"`{name}` describes other patients, so it needs `data`.")


def select_study(store: ResultStore, data: Any, options: Mapping[str, Any]) -> FittedStudy | None:
    """Return the study in which the regime of `store` has an unbiased value for `data`.

    For the training patients that is the training study, which is None after `load`.
    """
    cohort = _read_cohort(store, data, options)
    external = _build_study(store, cohort)
    digest = compute_cohort_digest(cohort, list_rule_inputs(store.encoders, store.policies))
    is_training = digest == store.definition.cohort_digest
    if store.study is None:
        return None if is_training else external
    if is_training and not options:
        emit_warning(TRAINING_COHORT_WARNING)
        return store.study
    return hold_out_training_patients(external, store.study)


def diagnose_cohort(store: ResultStore, data: Any, options: Mapping[str, Any]) -> Diagnostics:
    """Return the diagnostics of the regime of `store` in `data`."""
    study = _build_study(store, _read_cohort(store, data, options))
    diagnostics = complete_diagnostics(study, compute_diagnostics(study))
    models = diagnostics.convergence.query("model != 'rule'").reset_index(drop=True)
    # These patients have no summary to hold the notes on their data.
    findings = (*study.data.findings, *diagnostics.findings)
    return replace(diagnostics, convergence=models, findings=findings)


def _build_study(store: ResultStore, cohort: DTRData) -> ExternalStudy:
    runner = store.study.runner if store.study else ParallelRunner()
    regime = list(zip(store.encoders, store.policies, strict=True))
    with limit_blas_threads():
        return build_external_study(cohort, regime, store.definition, runner)


def _read_cohort(store: ResultStore, data: Any, options: Mapping[str, Any]) -> DTRData:
    """Read `data` under the fit's options, as far as they are known, and the user's `options`."""
    store.require_arms()
    reject_options(options, has_data=True)
    if (definition := store.definition.cohort) is None:
        defaults = _infer_options(store, options)
        names = get_term_columns((*encoder.conditions,) for encoder in store.encoders)
        schema = tuple(c for e in store.encoders for c in e.column_schemas if c.name in names)
    else:
        defaults, schema = definition.options, definition.schema
        if store.study:
            defaults |= get_estimator_options(store.study.data)
        for name in definition.estimator_options:
            if not store.study and name not in options:
                emit_warning(
                    f"The regime was fitted with a scikit-learn `{name}`, which a file cannot "
                    f"hold. The built-in model is used in its place, unless you pass {name}=."
                )
    maximize = store.saved.summary.maximize if store.saved else store.require_study().data.maximize
    options, survival = defaults | dict(options), definition.survival if definition else None
    return read_external_cohort(data, store.encoders, schema, maximize, options, survival)


def _infer_options(store: ResultStore, options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options that a format 1 file implies; raise if `options` lack any of the rest."""
    summary, encoders = store.get_summary(None), store.encoders
    required = {}
    if "formulas" not in options:
        outcomes = summary.outcome.split(" + ")
        if len(outcomes) != len(encoders):
            outcomes = [""] * (len(encoders) - 1) + [summary.outcome]
        templates = [
            f"{outcome} ~ covariates + {quote_column(encoder.treatment)}".strip()
            for outcome, encoder in zip(outcomes, encoders, strict=True)
        ]
        required["formulas"] = repr(templates)
    if "dropout" not in options and any(encoder.censoring_conditions for encoder in encoders):
        required["dropout"] = "..."
    if "cluster" not in options and summary.n_clusters:
        required["cluster"] = "..."
    if required:
        example = ", ".join(f"{name}={value}" for name, value in required.items())
        raise DTRError(
            f"This regime's file, of format 1, does not record its {' and '.join(required)}. Give "
            f"them as for fit_dtr, with each stage's outcome and every confounder: {example}. "
            "Pass None for an option that does not apply to these patients."
        )
    missing = "impute" if encoders[0].impute else "raise"
    return {"missing": missing, "weights": summary.weights}
