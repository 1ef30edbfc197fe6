"""Folds, and that nothing about a held-out patient reaches the fit."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from dtrstat import fit_dtr
from dtrstat.data import read_cohort
from dtrstat.data.splitter import split_trajectories
from dtrstat.datasets import setting


@given(st.integers(40, 120), st.integers(2, 8), st.booleans())
def test_folds_partition_the_patients_and_keep_clusters_whole(n, n_folds, clustered):
    data = setting(3).sample(n).assign(site=np.arange(n) % 11)
    cohort = read_cohort(["Y1 ~ X3 + A1"], data, cluster="site" if clustered else None).trajectories
    folds = split_trajectories(cohort, n_folds, np.random.default_rng(0))
    assert sorted(np.concatenate([test for _, test in folds])) == list(range(n))
    for train, test in folds:
        assert len(train) + len(test) == n
        assert not set(cohort.cluster_ids[train]) & set(cohort.cluster_ids[test])
    if not clustered:
        assert np.ptp([(data["A1"].iloc[test] == 1).sum() for _, test in folds]) <= 1


def test_fold_fit_is_independent_of_held_out_patients():
    data = setting(3).sample(300)
    data.loc[::7, "X3"] = np.nan

    def fit_first_fold(frame):
        fit = fit_dtr(*setting(3).formulas, data=frame, missing="impute")
        return fit._study.cross_fitter.fitted_folds[0]

    fold = fit_first_fold(data)
    data.loc[fold.test, ["X3", "Y1", "Y2"]] *= -3
    other = fit_first_fold(data)
    for rule, other_rule in zip(fold.rules, other.rules, strict=True):
        np.testing.assert_array_equal(rule.coef, other_rule.coef)
    assert not np.allclose(fold.scores, other.scores)
