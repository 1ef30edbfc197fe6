"""Compare several fits on the same held-out patients."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from dtrstat.data import Trajectories
from dtrstat.data.messages import prefix_errors
from dtrstat.data.survival.steps import drop_late_decisions
from dtrstat.diagnostics.findings import check_clusters, check_fold_convergence
from dtrstat.evaluation.fitted_study import FittedStudy
from dtrstat.evaluation.value_estimate import check_alpha
from dtrstat.formula.labels import format_values
from dtrstat.report import Comparison
from dtrstat.report.values import GAIN_COLUMNS
from dtrstat.results.results import DTRResults
from dtrstat.results.summarize import VALUE_METHOD, format_finding
from dtrstat.results.tables import build_value_table
from dtrstat.utils.errors import DTRError

_MAX_FITS = 50


def compare(fits: Mapping[Any, DTRResults], alpha: float = 0.05) -> Comparison:
    """Held-out values of several fits on the same folds, with their paired differences.

    The fits must share their patients, treatments, outcome, weights and clusters. Their formulas,
    methods and rules may differ. One with another `random_state` or `n_folds` is valued again on
    the folds of the first.

    Args:
        fits: Results of `fit_dtr`, by name.
        alpha: One minus the level of the intervals.

    Returns:
        A `Comparison` with the DataFrames `values` and `differences`. In each pair, a positive
        `gain` favours `regime` over `versus`, whichever direction of the outcome is better.

    Examples:
        >>> from dtrstat import fit_dtr
        >>> from dtrstat.datasets import setting
        >>> data = setting(3).sample(500)
        >>> tailored = fit_dtr("Y1 ~ X3 + A1", data=data)
        >>> alike = fit_dtr("Y1 ~ A1", data=data, propensity="~ X3")
        >>> pairs = compare({"tailored": tailored, "alike": alike}).differences
        >>> bool(pairs["gain_lower"][0] > 0)
        True
    """
    check_alpha(alpha)
    originals = _collect_studies(fits)
    first_name, first = next(iter(originals.items()))
    studies = {name: _align_folds(study, first) for name, study in originals.items()}
    for name, study in studies.items():
        if mismatch := next(_iter_mismatches(study, first), None):
            raise DTRError(
                f"Cannot compare {name!r} with {first_name!r}: they differ in {mismatch}. Fit both "
                "to the same rows in the same order, changing only the covariates, method, rule or "
                "penalty."
            )
    differences = []
    for name, other_name in combinations(studies, 2):
        gain = studies[name].learned_value - studies[other_name].learned_value
        differences.append((name, other_name, gain.estimate, *gain.conf_int(alpha)))
    values = {name: study.restore_sign(study.learned_value) for name, study in studies.items()}
    return Comparison(
        n_patients=first.data.trajectories.patient_count,
        outcome=first.data.outcome_name,
        maximize=first.data.maximize,
        values=build_value_table(values, alpha),
        differences=pd.DataFrame(differences, columns=["regime", "versus", *GAIN_COLUMNS]),
        value_method=VALUE_METHOD,
        resampled=all(study.n_boot for study in studies.values()),
        level=1 - alpha,
        notes=tuple(_iter_notes(originals, studies)),
        footer=("The value of the best of several fits has a small optimistic bias.",),
    )


def _collect_studies(fits: Any) -> dict[Any, FittedStudy]:
    if not isinstance(fits, Mapping) or not 2 <= len(fits) <= _MAX_FITS:
        raise DTRError(
            f"compare takes a dict of 2 to {_MAX_FITS} fits by name, such as "
            "compare({'linear': fit, 'kernel': other})."
        )
    studies = {}
    for name, fit in fits.items():
        with prefix_errors(f"Cannot compare {name!r}"):
            if not isinstance(fit, DTRResults):
                raise DTRError(
                    f"it is a {type(fit).__name__}, not a result of fit_dtr. For a fixed regime, "
                    "use fit.gain(regime)."
                )
            studies[name] = fit._store.require_study()
    return studies


def _align_folds(study: FittedStudy, first: FittedStudy) -> FittedStudy:
    """Return `study` with the seed and the number of folds of `first`."""
    if (study.estimator.seed, study.n_folds) == (first.estimator.seed, first.n_folds):
        return study
    estimator = replace(study.estimator, seed=first.estimator.seed)
    return replace(study, estimator=estimator, n_folds=first.n_folds)


def _iter_mismatches(study: FittedStudy, first: FittedStudy) -> Iterator[str]:
    """Yield what prevents pairing their scores; each check assumes that the earlier ones passed."""
    left, right = study.data.trajectories, first.data.trajectories
    if left.patient_count != right.patient_count:
        yield f"their patients ({left.patient_count:,} against {right.patient_count:,})"
    if study.data.maximize != first.data.maximize:
        yield "maximize="
    if study.data.spec.survival and study.data.outcome_name != first.data.outcome_name:
        yield f"their outcomes ({study.data.outcome_name} against {first.data.outcome_name})"
    if not _are_equal(_list_assignments(left), _list_assignments(right)):
        yield "their patients, treatments, eligible= or dropout="
    totals = [sum(step.reward for step in trajectories.steps) for trajectories in (left, right)]
    if np.abs(totals[0] - totals[1]).max() > 1e-9 * np.ptp(totals[0]):
        yield f"their outcomes ({study.data.outcome_name} against {first.data.outcome_name})"
    if not _are_equal([left.weights, left.cluster_ids], [right.weights, right.cluster_ids]):
        yield "weights= or cluster="
    if not _are_equal(*([test for _, test in s.cross_fitter.fold_splits] for s in (study, first))):
        yield "their folds"


def _list_assignments(trajectories: Trajectories) -> list[np.ndarray]:
    """Return each step's rows and arms, coded independently of the arms' labels."""
    steps = drop_late_decisions(trajectories).steps
    return [part for step in steps for part in (step.rows, pd.factorize(step.arm)[0])]


def _are_equal(left: list[np.ndarray], right: list[np.ndarray]) -> bool:
    return len(left) == len(right) and all(map(np.array_equal, left, right, strict=True))


def _iter_notes(
    originals: dict[Any, FittedStudy], studies: dict[Any, FittedStudy]
) -> Iterator[str]:
    """Yield the warnings about `studies`, which are `originals` after `_align_folds`."""
    first_name, first = next(iter(originals.items()))
    covariates = {name: _list_covariates(study) for name, study in originals.items()}
    for name, study in studies.items():
        if study is not originals[name]:
            yield f"{name!r} was valued with the random_state and n_folds of {first_name!r}."
        omitted = dict.fromkeys(
            column
            for stage, stage_columns in covariates[name].items()
            for other in covariates.values()
            for column in other.get(stage, ())
            if column not in stage_columns
        )
        if omitted:
            yield (
                f"{name!r} does not adjust for {format_values(omitted)}. If they confound "
                "treatment, its value is biased: keep them in the formula, and cross the treatment "
                "with the rule's own terms, as in age + sofa*A1."
            )
        for finding in check_fold_convergence(study.cross_fitter.fitted_folds):
            yield f"{name!r}: {format_finding(finding)}"
    yield from map(format_finding, check_clusters(first.data))


def _list_covariates(study: FittedStudy) -> dict[int, list[str]]:
    """Return the data columns that each stage adjusts for, unless its propensities are known."""
    stages = zip(study.data.trajectories.decision_steps, study.data.encoders, strict=True)
    return {
        step.stage: encoder.get_source_columns([*step.propensity_columns, *step.outcome_columns])
        for step, encoder in stages
        if step.known_propensity is None
    }
