"""The one assignment of patients to folds, which keeps clusters whole."""

import numpy as np
import pandas as pd

from dtrstat.data.survival.steps import drop_late_decisions
from dtrstat.data.trajectories import Trajectories
from dtrstat.utils.errors import DTRError
from dtrstat.utils.typing import IntArray


def assign_folds(
    row_count: int,
    fold_count: int,
    rng: np.random.Generator,
    cluster_ids: IntArray | None = None,
    strata: IntArray | None = None,
) -> IntArray:
    """Return a random fold, from 0 to `fold_count - 1`, for each of `row_count` rows.

    Args:
        rng: The source of the assignment.
        cluster_ids: Rows with the same integer share a fold; None if rows are independent.
        strata: Independent rows with the same integer are divided evenly among the folds.
    """
    if cluster_ids is not None:
        clusters, unit_ids = np.unique(cluster_ids, return_inverse=True)
        return assign_folds(len(clusters), fold_count, rng)[unit_ids]
    order = rng.permutation(row_count)
    if strata is not None:
        order = order[np.argsort(strata[order], kind="stable")]
    folds = np.empty(row_count, np.intp)
    folds[order] = np.arange(row_count) % fold_count
    return folds


def split_trajectories(
    trajectories: Trajectories, n_folds: int, rng: np.random.Generator
) -> list[tuple[IntArray, IntArray]]:
    """Return the training and held-out patients of `n_folds` folds, stratified by arm sequence."""
    clusters, unit_count = trajectories.cluster_codes, int(trajectories.cluster_ids.max()) + 1
    if unit_count < n_folds:
        raise DTRError(
            f"{n_folds} folds need at least {n_folds} "
            f"{'patients' if clusters is None else 'clusters'}, but there are {unit_count}. "
            "Lower `n_folds`, or add data."
        )
    strata = _encode_arm_sequences(drop_late_decisions(trajectories))
    folds = assign_folds(trajectories.patient_count, n_folds, rng, clusters, strata)
    for step in trajectories.steps:
        if np.ptp(folds[step.rows]) == 0:
            raise DTRError(
                f"Stage {step.stage}: its {len(step.rows):,} patients all fall in one fold, so "
                "none is left for training when they are held out. Omit the stage, or add data."
            )
    return [(np.flatnonzero(folds != k), np.flatnonzero(folds == k)) for k in range(n_folds)]


def _encode_arm_sequences(trajectories: Trajectories) -> IntArray:
    """Return a code for each patient's sequence of arms that does not depend on their labels."""
    codes = np.zeros(trajectories.patient_count, np.intp)
    for step in trajectories.steps:
        arms = np.zeros_like(codes)
        arms[step.rows] = 1 + pd.factorize(step.arm)[0]
        codes = pd.factorize(codes * (step.arm_count + 1) + arms, sort=True)[0]
    return codes
