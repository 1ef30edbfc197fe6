"""The search for confounding conditions, against planted protocols."""

import re
from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit

from dtrstat.nuisance.adaptive.condition_fitting import ConditionFitter
from dtrstat.nuisance.adaptive.conditions import Condition, ConditionBasis, IndexTerm
from dtrstat.nuisance.adaptive.greedy import refine_basis
from dtrstat.nuisance.adaptive.naming import BasisFormatter
from dtrstat.nuisance.adaptive.problem import Outcome, SearchProblem
from dtrstat.nuisance.adaptive.search import (
    find_confounding_basis,
    find_outcome_basis,
    has_confounding,
    has_points_score,
    predicts_treatment,
)

MEAN = 5.0
"""The raw mean of every column, whose standard deviation is 1."""

PROTOCOLS = {
    "threshold": lambda x: x[:, 0] > 0.37,
    "two of three": lambda x: (x[:, :3] > [0.3, 0.1, 0.5]).sum(axis=1) >= 2,
    "XOR": lambda x: (x[:, 0] > 0) ^ (x[:, 1] > 0),
    "OR of ANDs": lambda x: (x[:, :2] > 0.2).all(axis=1) | (x[:, 2:4] < -0.2).all(axis=1),
    "points": lambda x: (x[:, :4] > 0).sum(axis=1) + (x[:, :3] > 1).sum(axis=1) >= 3,
    "weighted points": lambda x: (x[:, :4] > 0.2) @ [2, 1, 1, 1] >= 3,
    "ratio": lambda x: (x[:, 0] + MEAN) / (x[:, 1] + MEAN) > 1.1,
    "product": lambda x: (x[:, :3] + MEAN).prod(axis=1) > 130,
    "radius": lambda x: x[:, 0] ** 2 + x[:, 1] ** 2 > 1.5,
}


def draw_columns(rng, row_count, column_count=6):
    return np.asfortranarray(rng.standard_normal((row_count, column_count)).clip(-4, 4))


def build_problem(x, arm, outcome, arm_count=2):
    shares = np.bincount(arm, minlength=arm_count) / len(arm)
    weights, column_count = np.ones(len(x)), x.shape[1]
    return SearchProblem(
        x,
        np.full(column_count, -MEAN),
        np.zeros(column_count, bool),
        arm,
        np.tile(shares[:, None], len(x)),
        weights,
        () if outcome is None else (Outcome(outcome, weights),),
    )


def simulate_protocol(protocol, row_count, seed=0, column_count=6, propensities=(0.15, 0.85)):
    rng = np.random.default_rng(seed)
    x = draw_columns(rng, row_count, column_count)
    risk = protocol(x)
    arm = (rng.random(row_count) < np.where(risk, *propensities[::-1])).astype(int)
    return build_problem(x, arm, 0.5 * x[:, -1] - 2 * risk + rng.standard_normal(row_count))


def compute_unexplained_variance(basis, protocol, column_count=6):
    """Of the protocol's indicator in new rows, given the basis: 0.09 or more for linear terms."""
    x = draw_columns(np.random.default_rng(99), 20_000, column_count)
    design = np.column_stack([np.ones(len(x)), basis.evaluate(x).T])
    return np.var(protocol(x) - design @ np.linalg.lstsq(design, 1.0 * protocol(x))[0])


@pytest.mark.parametrize("name", PROTOCOLS)
def test_search_recovers_protocol(name):
    basis = find_confounding_basis(simulate_protocol(PROTOCOLS[name], 3000), seed=0)
    assert compute_unexplained_variance(basis, PROTOCOLS[name]) < 0.006


@pytest.mark.parametrize("name", ["two of three", "ratio"])
def test_search_refines_pilot_basis_on_all_rows(name):
    basis = find_confounding_basis(simulate_protocol(PROTOCOLS[name], 24_000), seed=0)
    assert compute_unexplained_variance(basis, PROTOCOLS[name]) < 0.0006


@pytest.mark.parametrize("name", ["OR of ANDs", "radius"])
def test_basis_is_invariant_to_signs_of_columns(name):
    problem = replace(simulate_protocol(PROTOCOLS[name], 600), origins=np.full(6, np.nan))
    negated = replace(problem, x=problem.x * [-1, 1, -1, 1, 1, -1])
    expected, actual = (find_confounding_basis(p, seed=0).evaluate(p.x) for p in (problem, negated))
    assert len(expected)
    np.testing.assert_allclose(actual, expected, atol=1e-9)


@pytest.mark.parametrize(("name", "limit"), [("OR of ANDs", 0.006), ("radius", 0.008)])
def test_search_avoids_local_optima(name, limit):
    for seed in range(1, 5):
        basis = find_confounding_basis(simulate_protocol(PROTOCOLS[name], 1500, seed), seed=0)
        assert compute_unexplained_variance(basis, PROTOCOLS[name]) < limit


@pytest.mark.parametrize("combine", [np.logical_and, np.logical_or])
def test_search_recovers_boundary_combined_with_threshold(combine):
    def protocol(x):
        return combine((x[:, 0] + MEAN) * (x[:, 1] + MEAN) > 25, x[:, 2] > 0.2)

    for seed in range(3):
        basis = find_confounding_basis(simulate_protocol(protocol, 3000, seed), seed=0)
        assert compute_unexplained_variance(basis, protocol) < 0.004


def test_search_factors_ratio_and_either_threshold():
    def protocol(x):
        return (x[:, 0] - 0.5 * x[:, 1] > -0.3) & (x[:, 2:4] > 0.5).any(axis=1)

    bases = [find_confounding_basis(simulate_protocol(protocol, 2000, s), seed=0) for s in range(5)]
    assert np.mean([compute_unexplained_variance(basis, protocol) for basis in bases]) < 0.005


def test_score_is_rounded_to_whole_points():
    problem = simulate_protocol(PROTOCOLS["weighted points"], 2000)
    (condition,) = find_confounding_basis(problem, seed=0).conditions
    points = {t.column: coef for t, coef in zip(condition.terms, condition.coef[1:], strict=True)}
    assert condition.is_indicator
    assert {column: abs(coef) for column, coef in points.items()} == {0: 2, 1: 1, 2: 1, 3: 1}


def test_refinement_removes_null_terms_and_products():
    problem = simulate_protocol(lambda x: x[:, 0] > x[:, 1], 2000)
    regression = problem.build_regression(problem.list_linear_outcomes())
    terms = IndexTerm(0, "linear"), IndexTerm(1, "linear"), IndexTerm(2, "step", 1.5)
    conditions = (
        Condition(terms, np.array([0.0, 300, -300, 60])),
        Condition.from_step(IndexTerm(3, "step", 0.0)),
    )
    fit = regression.fit_basis(ConditionBasis(conditions, ((0,), (1,))))
    (condition,) = refine_basis(
        fit, ConditionFitter(problem.grid, problem.column_penalties)
    ).basis.conditions
    assert [term.column for term in condition.terms] == [0, 1]


@pytest.mark.parametrize("cutoff", [0, 1.5])
def test_outcome_reveals_weak_oblique_protocol(cutoff):
    detections = 0
    for seed in range(12):
        problem = simulate_protocol(
            lambda x: x[:, :4].sum(axis=1) > cutoff, 2500, seed, propensities=(0.43, 0.57)
        )
        ((values, weights),) = problem.outcomes
        outcome = Outcome(values + problem.x @ [0, 0, 1, 1, 1, 0], weights)
        detections += has_confounding(replace(problem, outcomes=(outcome,)), ConditionBasis())
    assert detections >= 7


def test_term_penalty_grows_with_design_effect_of_column():
    rng, site = np.random.default_rng(0), np.arange(4000) // 20
    x = draw_columns(rng, 4000, 2)
    x[:, 1] = rng.standard_normal(200)[site]
    outcome = rng.standard_normal(200)[site] + rng.standard_normal(4000)
    problem = replace(build_problem(x, rng.integers(0, 2, 4000), outcome), cluster_ids=site)
    fit = problem.build_regression(problem.list_linear_outcomes()).fit_basis(ConditionBasis())
    fitter = ConditionFitter(problem.grid, problem.column_penalties)
    patient_level, site_level = (
        fitter.compute_term_penalty(fit, IndexTerm(j, "step")) for j in (0, 1)
    )
    assert site_level / patient_level == pytest.approx(1 + 19 * 0.5, rel=0.15)


def test_search_screens_wide_history():
    def protocol(x):
        return (x[:, 70] > 0) & (x[:, 140] < 0.3)

    basis = find_confounding_basis(simulate_protocol(protocol, 1500, column_count=200), seed=0)
    assert compute_unexplained_variance(basis, protocol, 200) < 0.006


def test_search_uses_treatment_alone():
    problem = replace(simulate_protocol(PROTOCOLS["two of three"], 3000), outcomes=())
    basis = find_confounding_basis(problem, seed=0)
    assert compute_unexplained_variance(basis, PROTOCOLS["two of three"]) < 0.01


def test_outcome_reveals_weak_protocol():
    protocol = PROTOCOLS["two of three"]
    problems = [simulate_protocol(protocol, 2500, s, propensities=(0.42, 0.58)) for s in range(12)]
    empty = ConditionBasis()
    assert sum(has_confounding(problem, empty) for problem in problems) >= 9
    assert sum(has_confounding(replace(p, outcomes=()), empty) for p in problems) <= 3


def test_search_finds_protocol_of_third_arm():
    rng, protocol = np.random.default_rng(0), PROTOCOLS["two of three"]
    x = draw_columns(rng, 3000)
    arm = np.where(rng.random(3000) < 0.1 + 0.6 * protocol(x), 2, rng.integers(0, 2, 3000))
    basis = find_confounding_basis(build_problem(x, arm, None, arm_count=3), seed=0)
    assert compute_unexplained_variance(basis, protocol) < 0.01


def test_correct_propensity_model_rarely_starts_search():
    detections = 0
    for seed in range(40):
        rng = np.random.default_rng(seed)
        x = draw_columns(rng, 2500)
        propensity = expit(1.5 * x[:, 0] - x[:, 1])
        arm = (rng.random(2500) < propensity).astype(int)
        problem = build_problem(x, arm, np.exp(x[:, 0] / 2) + rng.standard_t(3, 2500))
        problem = replace(problem, propensity=np.array([1 - propensity, propensity]))
        detections += has_confounding(problem, ConditionBasis())
    assert detections <= 6


def test_basis_unrelated_to_treatment_is_rejected():
    protocol = PROTOCOLS["threshold"]
    basis = find_confounding_basis(confounded := simulate_protocol(protocol, 1000), seed=0)
    assert predicts_treatment(confounded, basis)
    randomised = [simulate_protocol(protocol, 300, s, propensities=(0.5, 0.5)) for s in range(30)]
    assert (
        sum(bool(find_confounding_basis(problem, seed=0).products) for problem in randomised) <= 4
    )


def test_declared_clusters_prevent_site_level_conditions():
    detections = np.zeros(2)
    for seed in range(12):
        rng = np.random.default_rng(seed)
        site = rng.integers(0, 100, 3000)
        x = np.asfortranarray(draw_columns(rng, 100)[site])
        arm = (rng.random(3000) < rng.uniform(0.2, 0.8, 100)[site]).astype(int)
        problem = build_problem(x, arm, None)
        for index, cluster_ids in enumerate([None, site]):
            detections[index] += has_confounding(
                replace(problem, cluster_ids=cluster_ids), ConditionBasis()
            )
    assert detections[0] == 12
    assert detections[1] <= 3


def test_search_follows_sample_weights():
    weighted = simulate_protocol(PROTOCOLS["threshold"], 1500)
    ignored = simulate_protocol(lambda x: x[:, 1] > -0.5, 1500, seed=1)
    outcome = np.append(weighted.outcomes[0].values, ignored.outcomes[0].values)
    x, arm = np.vstack([weighted.x, ignored.x]), np.append(weighted.arm, ignored.arm)
    weights = np.repeat([1, 1e-3], 1500)
    problem = replace(
        build_problem(x, arm, None), weights=weights, outcomes=(Outcome(outcome, weights),)
    )
    basis = find_confounding_basis(problem, seed=0)
    assert {term.column for condition in basis.conditions for term in condition.terms} == {0}


def test_outcome_basis_needs_no_confounding():
    def protocol(x):
        return (x[:, 0] > 0.2) & (x[:, 1] < 0.4)

    basis = find_outcome_basis(simulate_protocol(protocol, 2000, propensities=(0.5, 0.5)), seed=0)
    assert compute_unexplained_variance(basis, protocol) < 0.006


def test_thresholds_lie_strictly_between_values():
    problem = simulate_protocol(PROTOCOLS["two of three"], 2000)
    terms = [t for c in find_confounding_basis(problem, seed=0).conditions for t in c.terms]
    assert len(terms) == 3
    for term in terms:
        values = problem.x[:, term.column]
        neighbours = values[values < term.location].max(), values[values > term.location].min()
        assert term.location == pytest.approx(np.mean(neighbours), abs=1e-12)
        assert term.location not in values


def test_names_evaluate_to_basis_in_raw_units():
    center, scale = np.array([90.0, 2.0]), np.array([15.0, 0.4])
    steps = IndexTerm(0, "step", 0.5), IndexTerm(1, "step", -0.25)
    smooth = IndexTerm(0, "linear"), IndexTerm(1, "log", -5.0), IndexTerm(0, "square")
    conditions = (
        Condition(steps, np.array([0.5, 1, -2]), is_indicator=True),
        Condition((*smooth, steps[1]), np.array([0.3, 1, -2, 0.5, 1])),
        Condition.from_step(steps[0]),
    )
    basis = ConditionBasis(conditions, ((0,), (~0,), (1,), (~1, ~2)))
    names = BasisFormatter(["pulse", "lactate"], center, 1 / scale).format_basis(basis)
    assert names[0] == "[[pulse > 97.5] + 2 [lactate <= 1.9] >= 2]"
    x = draw_columns(np.random.default_rng(0), 200, 2)
    pulse, lactate = (center + scale * x).T
    scope = {
        "pulse": pulse,
        "lactate": lactate,
        "log": np.log,
        "expit": expit,
        "ones": np.ones(200),
    }
    for name, expected in zip(names, basis.evaluate(x), strict=True):
        code = re.sub(r"(\d) ([a-z\[(])", r"\1 * \2", name).replace("^", "**")
        code = code.replace("[", "(ones * (").replace("]", "))")
        np.testing.assert_allclose(eval(code, scope), expected, atol=2e-3)


@pytest.mark.parametrize(("row_count", "expected"), [(400, 0), (2000, 2 * np.log(7))])
def test_only_small_samples_waive_the_penalty_of_a_predictive_column(row_count, expected):
    problem = simulate_protocol(PROTOCOLS["threshold"], row_count)
    assert problem.column_penalties[0] == pytest.approx(expected, abs=1e-6)
    assert np.median(problem.column_penalties[1:]) > 3


def test_small_sample_detects_a_score_that_no_single_candidate_reveals():
    def protocol(x):
        return (x[:, :5] > 0).sum(axis=1) + (x[:, :3] > 1).sum(axis=1) >= 4

    problems = [simulate_protocol(protocol, 400, seed) for seed in range(8)]
    assert sum(map(has_points_score, problems)) >= 7


def test_logistic_propensity_is_rarely_taken_for_a_score():
    def simulate_problem(seed):
        rng = np.random.default_rng(seed)
        x = draw_columns(rng, 400)
        arm = (rng.random(400) < expit(x[:, 0] + x[:, 1])).astype(int)
        propensity = expit(np.outer([-1, 1], x[:, 0] + x[:, 1]))
        return replace(build_problem(x, arm, rng.normal(x[:, 0])), propensity=propensity)

    assert sum(has_points_score(simulate_problem(seed)) for seed in range(20)) <= 3
