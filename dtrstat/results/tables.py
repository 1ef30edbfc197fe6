"""The estimates of a fit as DataFrames."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from dtrstat.evaluation.bootstrap import extract_coefficients
from dtrstat.evaluation.fitted_study import FittedStudy
from dtrstat.evaluation.value_estimate import ValueEstimate
from dtrstat.persistence.saved_results import PATH_COLUMNS, STANDARD_DEVIATION_COLUMNS, TIDY_COLUMNS
from dtrstat.report.stages import INTERCEPT


def build_value_table(values: Mapping[str, ValueEstimate], alpha: float) -> pd.DataFrame:
    """Return one row for each of the named `values`, with its interval of level 1 - `alpha`."""
    rows = [(name, v.estimate, *v.conf_int(alpha), v.low_overlap) for name, v in values.items()]
    return pd.DataFrame(rows, columns=["regime", "estimate", "ci_lower", "ci_upper", "low_overlap"])


def build_gain_table(study: FittedStudy, alpha: float) -> pd.DataFrame:
    """Return `build_value_table` for the learned regime and its comparators, with its gains."""
    comparators, learned = study.comparator_values, study.learned_value
    values = {"Learned regime": learned, **comparators}
    table = build_value_table({name: study.restore_sign(v) for name, v in values.items()}, alpha)
    gains = [learned - comparator for comparator in comparators.values()]
    gain_rows = [(np.nan,) * 3, *((gain.estimate, *gain.conf_int(alpha)) for gain in gains)]
    table[["gain", "gain_lower", "gain_upper"]] = gain_rows
    return table


def build_standard_deviation_table(study: FittedStudy) -> pd.DataFrame:
    """Return the standard deviation of each design column that a rule of `study` may use."""
    rows = [
        (data.raw.stage, data.raw.column_names[j], 1 / (data.scaling.inverse_scale[j] or np.inf))
        for data in study.fit.decision_steps
        for j in data.raw.rule_columns
    ]
    return pd.DataFrame(rows, columns=STANDARD_DEVIATION_COLUMNS)


def build_coefficient_table(study: FittedStudy, alpha: float | None) -> pd.DataFrame:
    """Return one row for each stage, non-reference arm and design column of `study`.

    Intervals have level 1 - `alpha`; with None, no refits are run. A stage that is not linear has
    a row for each term, which says only whether the term is selected.
    """
    estimates = extract_coefficients(study.fit)
    rows: list[tuple[object, ...]] = []
    for index, encoder in enumerate(study.data.encoders):
        step_data = study.fit.decision_steps[index]
        columns = step_data.raw.rule_columns
        terms = [encoder.column_terms[j] for j in columns]
        selected_terms = {encoder.column_terms[j] for j in study.fit.stage_rules[index].columns}
        if index not in estimates:
            rows += [
                (encoder.stage, arm, term, np.nan, np.nan, np.nan, term in selected_terms, np.nan)
                for arm in encoder.arms[1:]
                for term in dict.fromkeys(terms)
            ]
            continue
        estimate = estimates[index]
        names = [INTERCEPT, *(encoder.column_names[j] for j in columns)]
        is_selected = [True, *(term in selected_terms for term in terms)]
        limits, frequency = np.full((2, *estimate.shape), np.nan), np.full(len(names), np.nan)
        if alpha is not None and len(study.coefficient_bootstrap.draws.get(index, ())):
            limits = study.coefficient_bootstrap.compute_interval(index, estimate, alpha)
            frequency = study.coefficient_bootstrap.selections[index].mean(axis=0)
        for arm, *statistics in zip(encoder.arms[1:], estimate, *limits, strict=True):
            arm_rows = zip(names, *statistics, is_selected, frequency, strict=True)
            rows += [(encoder.stage, arm, *row) for row in arm_rows]
    # The object dtype keeps one stage's label 1 from becoming 1.0 beside another stage's 0.5.
    dtypes = dict.fromkeys(TIDY_COLUMNS[3:], float) | {"stage": int, "term": str, "selected": bool}
    return pd.DataFrame(rows, columns=TIDY_COLUMNS, dtype=object).astype(dtypes)


def build_path_table(study: FittedStudy) -> pd.DataFrame:
    """Return one row for each penalised stage of `study`, l1 strength and term."""
    rows = []
    for step_data, stage_fit in zip(study.fit.decision_steps, study.fit.stage_fits, strict=True):
        if stage_fit.compute_path is not None:
            path, step = stage_fit.compute_path(), step_data.raw
            terms = dict.fromkeys(step.column_terms[j] for j in step.rule_columns)
            rows += [
                (step.stage, strength, term, size, strength == path.chosen)
                for strength, sizes in zip(path.strengths, path.sizes, strict=True)
                for term, size in zip(terms, sizes, strict=True)
            ]
    return pd.DataFrame(rows, columns=PATH_COLUMNS)
