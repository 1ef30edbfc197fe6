"""How often the regime, learned again from other patients, makes the same recommendation."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from dtrstat.data import EncodedFeatures
from dtrstat.data.table import Table
from dtrstat.evaluation.fitted_study import FittedStudy
from dtrstat.policy.arm_selection import select_arms
from dtrstat.policy.stage_policy import StagePolicy
from dtrstat.utils.linalg import make_row_chunks
from dtrstat.utils.typing import BoolArray, FloatArray, IntArray


class StagePatients:
    """The patients of `data` who face the decision of `stage` (from 1) of `study`.

    Without `check_eligibility`, the stage's `eligible` condition is not applied.

    Attributes:
        columns: The design columns that any refit may use, if `data` has their variables.
        absent_names: The variables that `data` lacks. The fitted rule reads none of them.
        design: Shape (patients, design columns); NaN where a value is missing or was not read.
        feasible_mask: Shape (arms, patients).
        arms: The fitted rule's recommendations, shape (patients,).
    """

    def __init__(
        self, study: FittedStudy, stage: int, data: Any, check_eligibility: bool = True
    ) -> None:
        self.study, self.step = study, study.fit.decision_steps[stage - 1]
        encoder, names = study.data.encoders[stage - 1], Table.from_data(data).column_labels.keys()
        encoder = encoder if check_eligibility else replace(encoder, eligibility=None)
        policy = self.step.build_policy(study.fit.stage_rules[stage - 1])
        refit_columns = (fold.rules[stage - 1].columns for fold in study.cross_fitter.fitted_folds)
        candidates = np.unique(np.concatenate([self.step.raw.rule_columns, *refit_columns]))
        is_present = [names >= {*encoder.get_source_columns([j])} for j in candidates]
        self.columns: IntArray = candidates[np.array(is_present, bool)].astype(np.intp)
        self.absent_names = [n for n in encoder.get_source_columns(candidates) if n not in names]
        columns = np.union1d(self.columns, policy.required_columns).astype(np.intp)
        self.encoded: EncodedFeatures = encoder.encode_patients(data, columns)
        self.design = np.full((len(self.encoded.rows), self.step.x.shape[1]), np.nan, order="F")
        self.design[:, columns] = self.encoded.values
        required = self.encoded._replace(values=self.design[:, policy.required_columns])
        mask = policy.compute_feasible_mask(required, self.step.arm_count)
        shape = self.step.arm_count, len(self.design)
        self.feasible_mask: BoolArray = np.ones(shape, bool) if mask is None else mask
        self.arms = policy.predict_arms(required)

    def compute_stability(self) -> FloatArray:
        """Return the share of the folds' rules that recommend `arms`, shape (patients,).

        Folds share most of their training patients, so their scores vary less than those of
        independent samples. As in the jackknife, the deviations from the mean score are multiplied
        by the square root of `n_folds` - 1.
        """
        index, policies = self.step.index, []
        for fold in self.study.cross_fitter.fitted_folds:
            rule, fitted = fold.rules[self.step.stage - 1], fold.nuisances[index]
            means = fitted.scaling.center[rule.columns]
            policies.append(StagePolicy(rule, means, level_tables=fitted.level_tables))
        stability = np.empty(len(self.design))
        for rows in make_row_chunks(len(self.design)):
            x, mask = self.design[rows], self.feasible_mask[:, rows]
            scores = np.array([p.compute_scores(x[:, p.rule.columns]) for p in policies])
            mean = scores.mean(axis=0)
            scores = mean + np.sqrt(self.study.n_folds - 1) * (scores - mean)
            agreements = [select_arms(refit, mask) == self.arms[rows] for refit in scores]
            stability[rows] = np.mean(agreements, axis=0)
        return stability

    def build_series(self, values: FloatArray) -> pd.Series:
        """Return `values`, shape (patients,), on the input's index; NaN without a decision."""
        expanded = np.full(len(self.encoded.index), np.nan)
        expanded[self.encoded.rows] = values
        return pd.Series(expanded, self.encoded.index)


def estimate_stability(
    study: FittedStudy, stage: int, data: Any, *, check_eligibility: bool = True
) -> pd.Series:
    """Return `StagePatients.compute_stability` for `stage` of `study` on the index of `data`."""
    patients = StagePatients(study, stage, data, check_eligibility)
    return patients.build_series(patients.compute_stability()).rename("stability")
