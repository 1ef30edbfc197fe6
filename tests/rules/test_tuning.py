"""Tuning respects clusters, and does not depend on a period in the order of the rows."""

import numpy as np
import pytest

from dtrstat.rules.quantile_transform import fit_quantile_transform
from dtrstat.rules.tuning import assign_tuning_folds
from dtrstat.scores.arm_scores import ArmScores
from dtrstat.utils.sampling import sample_rows
from tests.rules.cohorts import (
    NONLINEAR_RULES,
    compute_quadratic_effect,
    compute_relative_regret,
    fit_one_stage,
    get_rule,
    simulate_cohort,
)


def test_folds_keep_clusters_whole():
    clusters = np.arange(200) % 20
    folds = assign_tuning_folds(200, 0, clusters)
    assert (folds == folds[clusters]).all()
    assert np.bincount(folds).tolist() == [50] * 4


@pytest.mark.parametrize("clusters", [np.arange(200) % 3, np.maximum(np.arange(200) - 190, 0)])
def test_folds_split_clusters_that_cannot_fill_them(clusters):
    assert np.bincount(assign_tuning_folds(200, 0, clusters)).tolist() == [50] * 4


def test_z_statistic_is_unchanged_by_repeating_rows_within_clusters():
    def compute_z(repeats, cluster_ids):
        outcome, ones = np.repeat([3.0, 1, -1, 2, 1], repeats), np.ones(5 * repeats)
        zeros = np.zeros((2, len(ones)))
        problem = ArmScores(zeros, outcome, ones.astype(int), zeros + 0.5, ones, None, cluster_ids)
        return problem.compare_values_z(ones[None], -ones[None])

    assert compute_z(1, None) == pytest.approx(6 / 4)
    assert compute_z(9, None) == pytest.approx(3 * 6 / 4)
    assert compute_z(9, np.repeat(np.arange(5), 9)) == pytest.approx(6 / 4)


def test_tree_does_not_memorise_site_effects():
    def count_splits(**options):
        rule = get_rule(fit_one_stage(data, "tree", **options))
        return (rule.splits.features >= 0).sum()

    rng, sites = np.random.default_rng(0), np.arange(2400) % 24
    data = simulate_cohort(lambda d: 0.5 + rng.normal(size=24)[sites], row_count=2400)
    data = data.assign(x2=rng.normal(size=24)[sites], w=sites)
    assert count_splits(cluster="w") == 0 < count_splits()


def test_subsample_is_seeded_and_without_replacement():
    rows = sample_rows(1000, 100, 0)
    assert len(set(rows)) == 100
    assert (rows == sample_rows(1000, 100, 0)).all()
    assert (rows != sample_rows(1000, 100, 1)).any()
    assert sample_rows(100, 100, 0) == slice(None)


def test_knots_cover_a_column_that_is_periodic_in_row_order():
    x = (np.arange(60_000.0) % 3 - 1)[:, None]
    assert set(fit_quantile_transform(x, 0).knots[0]) == {-1, 0, 1}


@pytest.mark.parametrize("rule", [*NONLINEAR_RULES, "linear"])
def test_rule_is_recovered_from_subsamples(rule, monkeypatch):
    def sample_few_rows(row_count, max_count, seed):
        return sample_rows(row_count, 300 + max_count // 200, seed)

    for module in (
        "rules.selection",
        "rules.quantile_transform",
        "solvers.histogram",
    ):
        monkeypatch.setattr(f"dtrstat.{module}.sample_rows", sample_few_rows)
    effect = (lambda data: data["x0"]) if rule == "linear" else compute_quadratic_effect
    result = fit_one_stage(simulate_cohort(effect, row_count=1000), rule)
    assert compute_relative_regret(result, effect) < 0.03
