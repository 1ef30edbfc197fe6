"""Pose the basis search for one step of a cohort."""

import numpy as np

from dtrstat.data.trajectories import CENSORED, CensoringStep, Trajectories
from dtrstat.nuisance.adaptive.problem import Outcome, SearchProblem
from dtrstat.nuisance.base import StepSample, select_columns
from dtrstat.utils.typing import FloatArray, IntArray


def list_future_outcomes(trajectories: Trajectories, step_index: int) -> tuple[Outcome, ...]:
    """Return the first reward from step `step_index` on, and the sum of any later ones.

    They are kept apart because the later rewards' noise would hide a condition of the first.
    Patients who were censored before a reward have weight 0 in it.
    """
    rows, weights = trajectories.steps[step_index].rows, trajectories.weights.copy()
    outcomes: list[Outcome] = []
    for step in trajectories.steps[step_index:]:
        if isinstance(step, CensoringStep):
            weights[step.rows[step.arm == CENSORED]] = 0
        if (values := step.reward[rows]).any():
            if len(outcomes) == 2:
                values = values + outcomes.pop().values
            outcomes.append(Outcome(values, weights[rows]))
    return tuple(outcomes)


def build_search_problem(
    sample: StepSample, columns: IntArray, propensity: FloatArray, outcomes: tuple[Outcome, ...]
) -> SearchProblem:
    """Return the search among the design `columns` of `sample`.

    Args:
        sample: The patients at the step.
        columns: The design columns that conditions may read; terms index into this array.
        propensity: The probabilities to be tested for misfit, shape (arms, patients).
        outcomes: As from `list_future_outcomes`.
    """
    scaling = sample.scaling
    standardized_means = (scaling.center * scaling.inverse_scale)[columns]
    return SearchProblem(
        x=select_columns(sample.x, columns),
        origins=np.where(standardized_means > 0, -standardized_means, np.nan),
        is_binary=scaling.is_binary[columns],
        arm=sample.raw.arm,
        propensity=propensity,
        weights=sample.weights,
        outcomes=outcomes,
        cluster_ids=sample.cluster_ids,
    )
