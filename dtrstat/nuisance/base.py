"""The interfaces of propensity and outcome models, and the samples that they are fitted to."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import numpy as np

from dtrstat.data.level_scores import LargeFactor
from dtrstat.data.trajectories import Step
from dtrstat.nuisance.levels.grouping import LevelGrouping
from dtrstat.nuisance.scaling import Scaling
from dtrstat.utils.typing import BoolArray, FloatArray, IntArray


def select_columns(x: FloatArray, columns: IntArray) -> FloatArray:
    """Return `x[:, columns]`, column-major, and without a copy if `columns` are consecutive."""
    if len(columns) and (columns[1:] - columns[:-1] == 1).all():
        return x[:, columns[0] : columns[-1] + 1]
    return x.T[columns].T


@dataclass(frozen=True)
class StepSample:
    """The patients at one step, with their design imputed and standardised.

    Attributes:
        raw: The step as it was read.
        x: `raw.design` under `scaling`, shape (patients, columns). A training patient's level
            scores are those estimated without the patient, and level codes are 0.
        weights: Sampling weights, shape (patients,).
        cluster_ids: Each patient's cluster; None if patients are independent.
        seed: The seed of any randomness in fitting.
    """

    raw: Step
    scaling: Scaling
    x: FloatArray
    weights: FloatArray
    cluster_ids: IntArray | None
    seed: int

    @cached_property
    def propensity_features(self) -> FloatArray:
        """The propensity model's columns of `x`."""
        return select_columns(self.x, self.raw.propensity_columns)

    def build_grouping(self, factor: LargeFactor) -> LevelGrouping:
        """Return the patients grouped by the levels of `factor`."""
        codes = self.raw.design[:, factor.code_column].astype(np.intp)
        return LevelGrouping(codes, factor.level_count, self.cluster_ids)

    def drop_large_factors(self) -> StepSample:
        """Return the sample without the columns of its large factors."""
        if not (step := self.raw).large_factors:
            return self
        count = step.ordinary_column_count
        step = replace(
            step,
            design=step.design[:, :count],
            column_names=step.column_names[:count],
            column_terms=step.column_terms[:count],
            propensity_columns=step.select_ordinary_columns(step.propensity_columns),
            outcome_columns=step.select_ordinary_columns(step.outcome_columns),
            large_factors=(),
            level_tables=(),
        )
        scaling = self.scaling.select_columns(np.arange(count))
        return StepSample(
            step, scaling, self.x[:, :count], self.weights, self.cluster_ids, self.seed
        )


class PropensityPredictor(Protocol):
    """A fitted propensity model that holds no patient's data."""

    def predict_proba(self, sample: StepSample) -> FloatArray:
        """Return each arm's probability for `sample`, shape (arms, patients)."""


@dataclass(frozen=True)
class FittedPropensity:
    """A propensity model with its training sample's probabilities.

    Attributes:
        propensity: Shape (arms, patients); out of fold if the model can overfit.
        converged: None if no optimiser of ours ran.
        detail: A few words for the diagnostics.
    """

    predictor: PropensityPredictor
    propensity: FloatArray
    converged: bool | None = None
    detail: str = ""

    def update_weights(self, sample: StepSample) -> FittedPropensity:
        """Return the fit for `sample`, which is the training sample under bootstrap weights."""
        return self


class PropensityModel(Protocol):
    """A model of each arm's probability, for treatment and for censoring alike."""

    def fit(self, sample: StepSample) -> FittedPropensity:
        """Fit the model to the arms of `sample`."""


@dataclass(frozen=True)
class OutcomeSample:
    """The training data of an outcome model.

    Attributes:
        x: Standardised columns, shape (patients, columns).
        is_binary: Which columns are to enter linearly, because they take two values.
        arm: The arm received, from 0 to `arm_count - 1`.
        target: What is to be predicted, shape (patients,).
        weights: Not negative; a patient of weight 0 only receives predictions.
        cluster_ids, seed: As in `StepSample`.
        required_columns: Columns whose main effects a selected model must keep.
    """

    x: FloatArray
    is_binary: BoolArray
    arm: IntArray
    arm_count: int
    target: FloatArray
    weights: FloatArray
    cluster_ids: IntArray | None = None
    seed: int = 0
    required_columns: range = range(0)


class FittedOutcome(Protocol):
    """A fitted outcome model."""

    @property
    def q_values(self) -> FloatArray:
        """Out-of-sample predictions for the training patients, shape (arms, patients)."""

    def predict(self, x: FloatArray) -> FloatArray:
        """Return predictions under each arm for the rows of `x`, shape (arms, patients)."""

    def update_q_values(self, target: FloatArray, weights: FloatArray) -> FloatArray:
        """Return `q_values` for the same patients with a bootstrap `target` and `weights`.

        These may hold several copies of the patients end to end, each a refit of its own.
        """


class OutcomeModel(Protocol):
    """A model of the outcome under each arm."""

    def fit(self, sample: OutcomeSample) -> FittedOutcome:
        """Fit the model to `sample`."""
