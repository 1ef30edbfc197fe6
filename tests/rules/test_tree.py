"""A tree finds planted thresholds, and its printed lines are the rule."""

import operator
import re

import numpy as np
import pandas as pd
import pytest

from dtrstat import fit_dtr
from dtrstat.rules.tree.learner import Tree
from dtrstat.rules.tree.rounding import find_shortest_decimal
from dtrstat.rules.tree.search import LEAF, Splits, simplify_tree
from tests.rules.cohorts import fit_one_stage, get_rule, simulate_cohort

COMPARISONS = {"<=": operator.le, ">": operator.gt, "=": operator.eq}


def simulate_tree_cohort(count, seed):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(
        {
            "age": rng.integers(30, 95, count),
            "troponin": np.round(0.03 * np.exp(rng.standard_normal(count)), 4),
            "site": rng.choice(["gut", "lung", "skin"], count),
            "diabetes": rng.integers(2, size=count),
            "A": rng.choice(["early", "late"], count),
        }
    )
    young = (data["site"] == "lung") & (data["diabetes"] == 1)
    benefits = np.where(data["age"] > 65, data["troponin"] <= 0.04, young)
    outcome = np.where(benefits == (data["A"] == "late"), 1, -1) + 0.5 * rng.standard_normal(count)
    return data.assign(Y=outcome), benefits


def evaluate_printed_tree(lines, patient):
    """Follow the printed lines as a reader would, and give the text of the leaf reached."""
    depth = 0
    for line in lines:
        indent, condition, leaf = re.fullmatch(r"( *)if (.*?):(?: give (.*))?", line).groups()
        name, comparison, value = re.fullmatch(r"(\w+) (is not|is|<=|>|=) (.*)", condition).groups()
        if comparison in COMPARISONS:
            is_true = COMPARISONS[comparison](patient[name], float(value))
        else:
            is_true = (patient[name] == value) == (comparison == "is")
        if len(indent) == depth and is_true:
            if leaf:
                return leaf
            depth = len(re.match(" *", lines[lines.index(line) + 1]).group())
    raise AssertionError("No line applies.")


def get_printed_lines(result):
    lines = [line for line in str(result.summary()).split("\n") if line.lstrip().startswith("if ")]
    return [line[len(lines[0]) - len(lines[0].lstrip()) :] for line in lines]


def test_printed_tree_matches_predict():
    data, (new_data, benefits) = simulate_tree_cohort(1500, 0)[0], simulate_tree_cohort(1500, 1)
    result = fit_one_stage(data, "tree", n_folds=2, n_boot=0)
    lines = get_printed_lines(result)
    recommended = [
        evaluate_printed_tree(lines, patient).split()[0] for patient in new_data.to_dict("records")
    ]
    assert recommended == result.predict(new_data).tolist()
    assert ((result.predict(new_data) == "late") == benefits).mean() > 0.99
    text = "\n".join(lines)
    for condition in ("age > 65:", "troponin <= 0.04:", "site is lung:", "diabetes = 1:"):
        assert condition in text
    assert (
        sum(int(count.replace(",", "")) for count in re.findall(r"\(([\d,]+) patient", text))
        == 1500
    )


def test_leaf_ranks_arms_when_some_are_infeasible():
    data = simulate_cohort(lambda d: np.sign(d["x0"]), row_count=400).assign(
        frail=lambda d: d["x2"] > 1
    )
    data.loc[data["frail"], "A"] = 0
    options = {"feasible": {1: {"frail": [0]}}, "n_folds": 2, "n_boot": 0}
    result = fit_dtr("Y ~ x0 + x1 + A", data=data, rule="tree", **options)
    assert "1 if open, else 0" in evaluate_printed_tree(
        get_printed_lines(result), {"x0": 1.0, "x1": 0.0}
    )


def test_noise_is_not_split():
    result = fit_one_stage(
        simulate_cohort(lambda d: 0.5, noise=1), "tree", penalty=None, n_folds=2, n_boot=0
    )
    assert result.selected == {1: []}
    assert "A = 1 for everyone" in str(result.summary())


def test_redundant_split_is_removed():
    x = np.arange(100.0)[None]
    counts_and_rewards = np.array([np.ones(100), np.zeros(100), np.where(x[0] > 60, 1, -1)])
    redundant = Splits(np.array([0, LEAF, 0, *[LEAF] * 4]), np.array([20.0, 0, 60, 0, 0, 0, 0]))
    simplified = simplify_tree(redundant, x, counts_and_rewards, 0.1, 5)
    assert simplified.thresholds[simplified.features != LEAF].tolist() == [60]


def test_depth_and_leaf_size_are_respected():
    data = simulate_cohort(lambda d: np.sin(3 * d["x0"]) + d["x2"], row_count=1500)
    rule = get_rule(fit_one_stage(data, Tree(depth=3, leaf_size=150)))
    leaves = rule.splits.find_leaves(np.ascontiguousarray(data.to_numpy()[:, rule.columns].T))
    assert 2 <= (rule.splits.features != LEAF).sum() <= 7
    assert np.unique(leaves, return_counts=True)[1].min() >= 150


@pytest.mark.parametrize(
    ("low", "high", "expected"),
    [(64.2, 65.9, 65), (0.0391, 0.0412, 0.04), (-0.2, 3, 0), (-7.46, -7.44, -7.45), (96, 131, 100)],
)
def test_thresholds_take_the_fewest_digits(low, high, expected):
    assert find_shortest_decimal(low, high) == expected
