"""A fit's plots and report show that fit."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from dtrstat import DTRError
from tests.report.test_markup import PageParser
from tests.results import trials

DATA = trials.simulate_trial()


@pytest.fixture(scope="module")
def fit():
    return trials.fit(DATA)


@pytest.fixture
def ax():
    return Figure().add_subplot()


def get_texts(labels):
    return [label.get_text() for label in labels]


@pytest.mark.parametrize("kind", ["values", "coefficients", "path", "overlap", "balance", "rule"])
def test_plot_with_default_arguments_returns_its_axes(fit, kind, ax):
    assert getattr(fit, f"plot_{kind}")(ax=ax) is ax
    assert ax.has_data()


def test_coefficients_are_drawn_per_standard_deviation(fit, ax):
    fit.plot_coefficients(2, ax=ax)
    assert get_texts(ax.get_yticklabels())[0] == "z"
    expected = fit.params[2, "low", "z"] * DATA.z.std(ddof=0)
    assert ax.lines[-1].get_xdata()[0] == pytest.approx(expected)


def test_plot_rule_matches_predict(ax):
    fit = trials.fit(DATA, penalty=None)
    fit.plot_rule(1, "x", "site", at={"age": 90}, ax=ax)
    assert get_texts(ax.get_yticklabels()) == ["a", "b", "c"] and "age = 90" in ax.get_title("left")
    low, high = DATA.x.quantile([0.01, 0.99])
    x = np.linspace(np.ceil(10 * low) / 10, np.floor(10 * high) / 10, 200)
    for site, row in zip("abc", ax.collections[0].get_array(), strict=True):
        arms = fit.predict(pd.DataFrame({"x": x, "site": site, "age": 90}), 1)
        assert list(row) == list(arms == "low")


def test_plot_rule_applies_feasibility_and_defaults_to_most_important_variable(ax):
    with pytest.warns(match="closes to them"):
        fit = trials.fit(DATA, feasible={1: {"site == 'b'": ["high"]}})
    fit.plot_rule(y="site", ax=ax)
    assert ax.get_xlabel() == "x"
    assert list(ax.collections[0].get_array().any(axis=1)) == [True, False, True]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.plot_tree(), "No stage has a tree"),
        (lambda fit: fit.plot_overlap(3), "from 1 to 2"),
        (lambda fit: fit.plot_rule(1, "z"), "Choose among"),
        (lambda fit: fit.plot_rule(1, "x", "x"), "different variables"),
        (lambda fit: fit.report("no/such/directory/report.html"), "directory does not exist"),
    ],
)
def test_invalid_plot_arguments_raise(fit, call, message):
    with pytest.raises(DTRError, match=message):
        call(fit)


def test_report_is_self_contained_and_escapes_names(tmp_path):
    name = "<b>$x^$"
    data = trials.simulate_trial(arms=("<i>", "$\\low$")).rename(columns={"x": name})
    fit = trials.fit(data, [f"Y1 ~ `{name}` + A1"])
    fit.report(tmp_path / "report.html")
    page = PageParser((tmp_path / "report.html").read_text("utf-8"))
    assert not {"b", "i", "script", "link"} & set(page.tags) and page.tags.count("img") == 5
    assert name in page.text and "Outcome known" in page.text
    assert f"{fit.value.estimate:.2f}" in page.text


def test_plot_tree_matches_printed_conditions(ax):
    fit = trials.fit(DATA, rule={2: "tree"})
    drawn = get_texts(fit.plot_tree(ax=ax).texts)
    assert ax.get_title("left") == "Stage 2: A2" and any(text.startswith("z >") for text in drawn)
    printed = fit.summary().as_text()
    assert all(f"if {text}:" in printed for text in drawn if not text.startswith("Give"))


def test_a_rule_without_covariates_can_be_drawn(ax):
    fit = trials.fit(DATA, ["Y1 ~ A1"])
    assert len(np.unique(fit.plot_rule(ax=ax).collections[0].get_array())) == 1
    assert "No covariates" in fit.plot_balance(ax=Figure().add_subplot()).texts[0].get_text()


@pytest.mark.parametrize(
    "column",
    [
        np.append([3.5, 5.25, 7.0], np.zeros(len(DATA) - 3)),
        pd.array(DATA.index % 30, dtype="Int64"),
        pd.Categorical(DATA.index % 3),
        DATA.age > 60,
        DATA.age * 1e-9,
    ],
    ids=["sparse", "nullable", "categorical", "boolean", "tiny"],
)
def test_plot_rule_accepts_any_column_as_axis_or_fixed_value(column, ax):
    fit = trials.fit(DATA.assign(w=column), ["Y1 ~ x + z + w + A1"], penalty=None)
    assert fit.plot_rule(1, "x", "w", ax=ax).collections[0].get_array().shape[0] > 1
    assert "at w = " in fit.plot_rule(1, "x", "z", ax=Figure().add_subplot()).get_title("left")
