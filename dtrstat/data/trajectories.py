"""The checked arrays that all numerical code works on."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from dtrstat.data.level_scores import LargeFactor, LevelTable, replace_level_codes
from dtrstat.utils.typing import BoolArray, FloatArray, IntArray

UNCENSORED, CENSORED = 0, 1
"""The two arms of a censoring step."""


@dataclass(frozen=True, kw_only=True)
class Step:
    """A point in follow-up at which patients' paths branch.

    Attributes:
        stage: From 1. A censoring step has the stage that its censored patients never reach.
        rows: Ascending cohort indices of the patients at this step, shape (patients,).
        arm: What happened to each, from 0 (the reference) to `arm_count - 1`.
        design: The history, shape (patients, columns): column-major, without an intercept, and
            NaN where a value is to be imputed.
        column_names, column_terms: Each design column's name and formula term.
        propensity_columns, outcome_columns: The design columns of each nuisance model.
        reward: For every patient of the cohort, the outcome between this step and the next,
            signed so that higher is better; 0 where there is none or the patient is censored.
        feasible_mask: The arms that may be recommended, shape (arms, patients); None when all may.
        observable_mask: The arms that each patient could have received, shape (arms, patients):
            the feasible ones, and any other that someone in the same subgroup received. None
            when all could.
        known_propensity: Each arm's known probability, shape (arms, patients). With three or more
            arms and a column of probabilities, all but the arm received are NaN.
        large_factors: The factors that are held as level codes; their columns come last.
        level_tables: The scores that have replaced those codes; none before a fit.
    """

    stage: int
    rows: IntArray
    arm: IntArray
    arm_count: int
    design: FloatArray
    column_names: tuple[str, ...]
    column_terms: tuple[str, ...]
    propensity_columns: IntArray
    outcome_columns: IntArray
    reward: FloatArray
    feasible_mask: BoolArray | None = None
    observable_mask: BoolArray | None = None
    known_propensity: FloatArray | None = None
    large_factors: tuple[LargeFactor, ...] = ()
    level_tables: tuple[LevelTable, ...] = ()

    @property
    def ordinary_column_count(self) -> int:
        """The number of leading design columns that belong to no large factor."""
        return self.large_factors[0].code_column if self.large_factors else self.design.shape[1]

    def select_ordinary_columns(self, columns: IntArray) -> IntArray:
        """Return the design `columns` that belong to no large factor."""
        return columns[columns < self.ordinary_column_count]

    def apply_level_tables(self, tables: tuple[LevelTable, ...]) -> Self:
        """Return the step with the scores of `tables`; no model keeps any other score column."""
        if not self.large_factors:
            return self
        is_kept = np.arange(self.design.shape[1]) < self.ordinary_column_count
        is_kept[[table.column for table in tables]] = True
        return replace(
            self,
            design=replace_level_codes(tables, range(len(is_kept)), self.design),
            level_tables=tables,
            **{
                name: columns[is_kept[columns]]
                for name in (
                    "propensity_columns",
                    "outcome_columns",
                    "rule_columns",
                    "formula_columns",
                )
                if (columns := getattr(self, name, None)) is not None
            },
        )

    def select_patients(self, patients: IntArray) -> Self:
        """Return the step for `patients`, which are ascending, distinct cohort indices."""
        new_index = np.full(len(self.reward), -1)
        new_index[patients] = np.arange(len(patients))
        kept = np.flatnonzero(new_index[self.rows] >= 0)
        return replace(
            self,
            rows=new_index[self.rows[kept]],
            design=self.design.T.take(kept, axis=1).T,
            reward=self.reward[patients],
            **{
                name: array.take(kept, axis=-1)
                for name in ("arm", "observable_mask", "feasible_mask", "known_propensity", "dose")
                if (array := getattr(self, name, None)) is not None
            },
        )


@dataclass(frozen=True, kw_only=True)
class DecisionStep(Step):
    """A treatment decision.

    Attributes:
        rule_columns: The design columns that the rule may use.
        formula_columns: All columns of the stage's own formula; a superset of `rule_columns`.
        dose: The doses received, shape (patients,), which `arm` splits in two; None for arms.
    """

    rule_columns: IntArray
    formula_columns: IntArray
    dose: FloatArray | None = None


@dataclass(frozen=True, kw_only=True)
class CensoringStep(Step):
    """A point at which patients can be lost to follow-up; `arm` is `UNCENSORED` or `CENSORED`."""

    arm_count: int = 2


@dataclass(frozen=True)
class Trajectories:
    """Patients' paths through the steps of follow-up.

    Attributes:
        steps: In time order.
        weights: Positive sampling weights, with mean 1 in the cohort as it was read.
        cluster_codes: Clusters in order of first appearance; None if patients are independent.
        limited_outcomes: The outcomes whose means are constrained, shape (outcomes, patients).
    """

    steps: tuple[Step, ...]
    weights: FloatArray
    cluster_codes: IntArray | None = None
    limited_outcomes: FloatArray | None = None

    @property
    def patient_count(self) -> int:
        """The number of patients."""
        return len(self.weights)

    @property
    def decision_steps(self) -> tuple[DecisionStep, ...]:
        """The treatment decisions, one a stage."""
        return tuple(step for step in self.steps if isinstance(step, DecisionStep))

    @property
    def censoring_steps(self) -> tuple[CensoringStep, ...]:
        """The steps at which patients were lost to follow-up."""
        return tuple(step for step in self.steps if isinstance(step, CensoringStep))

    @cached_property
    def cluster_ids(self) -> IntArray:
        """Each patient's independent unit (the cluster, or the patient), numbered consecutively."""
        if self.cluster_codes is None:
            return np.arange(self.patient_count)
        return np.unique(self.cluster_codes, return_inverse=True)[1]

    @cached_property
    def total_outcome(self) -> FloatArray:
        """Each patient's sum of rewards; NaN for those who were censored."""
        total = np.sum([step.reward for step in self.steps], axis=0)
        for step in self.censoring_steps:
            total[step.rows[step.arm == CENSORED]] = np.nan
        return total

    def select_patients(self, patients: IntArray) -> Trajectories:
        """Return the trajectories of `patients`, which are ascending, distinct indices."""
        return Trajectories(
            tuple(step.select_patients(patients) for step in self.steps),
            self.weights[patients],
            None if self.cluster_codes is None else self.cluster_codes[patients],
            None if self.limited_outcomes is None else self.limited_outcomes[:, patients],
        )

    def replace_outcome(self, reward: FloatArray) -> Trajectories:
        """Return the same patients, with `reward` after the last step as their only outcome."""
        *earlier, last = self.steps
        steps = [replace(step, reward=np.zeros(len(reward))) for step in earlier]
        return replace(self, steps=(*steps, replace(last, reward=reward)))

    def scale_weights(self, factors: FloatArray) -> Trajectories:
        """Return the same patients, with their weights multiplied by `factors`."""
        return replace(self, weights=self.weights * factors)
