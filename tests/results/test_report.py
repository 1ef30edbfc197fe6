"""The report, the cohort table and the flow figure agree with the data and hide small cells."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from dtrstat import DTRError, DTRWarning, fit_dtr, load
from dtrstat.datasets import SurvivalSimulation
from dtrstat.formula.expression import parse_expression
from dtrstat.report import page
from dtrstat.results.reporting.labels import Labeler
from tests.report.test_markup import PageParser
from tests.results import trials

PYTHON_SYNTAX = re.compile(r"\w\(\)|\w=|==|\.notna|\b(?:bs|C|I|missing)\(")
LABELS = {"x": "Lactate (mmol/L)", "A1": "Fluids", ("A1", "low"): "sparing", "Y2": "Days at home"}
SAVED_FILES = [p for p in sorted(Path(__file__).parent.glob("saved/*.json")) if p.stem != "custom"]


def simulate_cohort():
    """Return a trial in which 40 patients die, 30 go home and 20 are lost before stage 2."""
    data = trials.simulate_trial().assign(alive=1, ward="icu", lost=0)
    data.loc[:39, "alive"], data.loc[40:69, "ward"], data.loc[70:89, "lost"] = 0, "home", 1
    data.loc[:89, "A2"], data.loc[70:89, "Y2"], data.loc[100:119, "age"] = None, np.nan, np.nan
    return data


def fit_cohort(data, **options):
    conditions = {"eligible": {2: "alive & ward == 'icu'"}, "dropout": {2: "lost == 1"}}
    return trials.fit(data, **conditions | {"missing": "impute", "n_boot": 0} | options)


DATA = simulate_cohort()


@pytest.fixture(scope="module")
def fit():
    return fit_cohort(DATA)


@pytest.fixture
def read_report(tmp_path, monkeypatch):
    """Return a function that gives a report's text by section, without drawing its plots."""
    monkeypatch.setattr(page, "render_png", lambda draw: (b"", 1))

    def read_sections(fit, **options):
        fit.report(tmp_path / "report.html", **options)
        _, *sections = (tmp_path / "report.html").read_text("utf-8").split("<h2>")
        pairs = (section.split("</h2>") for section in sections)
        return {title: " ".join(PageParser(body).text.split()) for title, body in pairs}

    return read_sections


def read_flow(fit, **options):
    return [text.get_text() for text in fit.plot_flow(ax=Figure().add_subplot(), **options).texts]


def test_report_opens_with_the_conclusion_and_ends_with_the_appendices(fit, read_report):
    sections = read_report(fit, labels=LABELS)
    assert next(iter(sections)) == "Conclusion" and list(sections)[-1].startswith("Appendix")
    assert sections["Conclusion"].startswith("Tailoring helps: the gain in Y1 + Days at home")
    assert not PYTHON_SYNTAX.findall(" ".join(sections.values()))
    assert "only if alive is true and ward is icu" in sections["The regime"]


def test_threshold_in_words_reproduces_the_recommendations(read_report):
    fit = trials.fit(formulas=["Y1 ~ x + A1"], n_boot=0)
    text = read_report(fit, labels=LABELS)["The regime"]
    threshold = re.search(r"Give sparing if Lactate \(mmol/L\) is above (\S+), and", text)[1]
    assert list(DATA.x > float(threshold)) == list(fit.predict(DATA) == "low")


def test_rounded_points_keep_the_recommendations_on_an_uncentred_variable(read_report):
    data = trials.simulate_trial().assign(year=lambda frame: 2000 + frame.x)
    fit = trials.fit(data, ["Y1 ~ year + z + A1"], penalty=None, n_boot=0)
    start, year, z = map(float, re.findall(r"[-+]\d+\.?\d*", read_report(fit)["The regime"]))
    is_low = start + year * data.year + z * data.z > 0
    assert (is_low == (fit.predict(data) == "low")).mean() >= 0.995


def test_methods_follow_the_settings(fit, read_report):
    default = read_report(fit)["Methods"]
    other = trials.fit(method="qlearning", propensity=0.5, penalty=None, n_folds=2, n_boot=0)
    changed = read_report(other)["Methods"]
    for phrase in ("DTRESLO", "l1 penalty", "logistic regression", "3-fold", "Loss to follow-up"):
        assert phrase in default and phrase not in changed
    for phrase in ("Q-learning", "were known", "2-fold"):
        assert phrase in changed and phrase not in default


def test_warnings_are_apart_from_routine_notes_also_after_loading(read_report, tmp_path):
    with pytest.warns(DTRWarning, match="closes to them"):
        fit = fit_cohort(DATA, feasible={1: {"site == 'b'": ["high"]}})
    fit.save(tmp_path / "regime.json")
    loaded = load(tmp_path / "regime.json")
    assert loaded.summary().conclusion == fit.summary().conclusion != ""
    for sections in map(read_report, (fit, loaded)):
        assert "closes to them" in sections["Warnings"] and "imputed" not in sections["Warnings"]
        assert "imputed" in sections["Routine notes"]
        assert "If site is b, give only high." in sections["The regime"]
        assert not PYTHON_SYNTAX.findall(" ".join(sections.values()))


@pytest.mark.parametrize("path", SAVED_FILES, ids=lambda path: path.stem)
def test_every_saved_file_has_a_report(path, read_report):
    sections = read_report(load(path))
    assert {"Conclusion", "The regime", "Methods"} <= sections.keys() and "Patients" not in sections
    assert not PYTHON_SYNTAX.findall(" ".join(sections.values()))


def test_cohort_table_matches_pandas(fit):
    table, low = fit.describe_cohort(labels=LABELS), DATA[DATA.A1 == "low"]
    assert list(table.columns) == ["Overall", "high", "sparing"]
    column = table["sparing"]
    assert column["Patients", "n"] == str(len(low))
    assert column["age", "mean (SD)"] == f"{low.age.mean():.0f} ({low.age.std():.0f})"
    assert column["Lactate (mmol/L)", "median [quartiles]"].startswith(f"{low.x.median():z.1f} [")
    for row, mask in {("site", "b"): low.site == "b", ("age", "missing"): low.age.isna()}.items():
        assert column[row[0], f"{row[1]}, n (%)"] == f"{mask.sum()} ({mask.mean():.0%})"


def test_cohort_table_hides_rare_levels_their_complements_and_sparse_means():
    data = trials.simulate_trial().assign(dose=0.0)
    data.loc[:1, "site"], data.loc[5:7, "dose"] = "island", [3.0, 4.0, 6.0]
    fit = trials.fit(data, ["Y1 ~ site + dose + A1"], verified=["dose"], n_boot=0)
    table = fit.describe_cohort()
    assert "island" not in table.to_string()
    assert table.loc[("site", "rare levels, n (%)"), "Overall"] == "<5"
    assert table.loc["site", "Overall"].str.startswith("about").sum() == 1
    assert set(table.loc["dose", "mean (SD)"]) == {"not shown"}
    assert fit.describe_cohort(min_cell_size=1).loc[("site", "island, n (%)"), "Overall"][0] == "2"


def test_cohort_table_does_not_call_the_frequent_levels_that_it_pools_rare():
    data = trials.simulate_trial().assign(site=lambda frame: frame.index % 16)
    table = trials.fit(data, ["Y1 ~ C(site) + A1"], n_boot=0).describe_cohort()
    assert table.loc[("site", "other levels, n (%)"), "Overall"] == "100 (25%)"


def test_flow_separates_the_reasons_for_leaving_in_each_arm(fit):
    text = " ".join(read_flow(fit))
    for _, arm in DATA.groupby("A1"):
        assert (
            f"Not eligible (alive is false): {(arm.alive == 0).sum()} "
            f"Not eligible (ward is not icu): {(arm.ward == 'home').sum()} "
            f"Lost to follow-up: {arm.lost.sum()} "
        ) in text
        assert f"Outcome known: {(arm.lost == 0).sum()}" in text


def test_flow_uses_the_exits_that_build_stages_recorded():
    data = DATA.assign(state_1="at_risk", at_risk_2=DATA.index >= 70)
    data["state_2"] = np.select([data.alive == 0, data.ward == "home"], ["died", "home"], "at_risk")
    data.attrs["dtrstat_flow"] = {"patients": 450, "stages": [{"exits": {"died": 30}}]}
    text = " ".join(read_flow(fit_cohort(data, eligible={2: "at_risk_2"})))
    assert "Left before stage 1 (died): 30 Not selected for the analysis: 20 Analysed: 400" in text
    assert f"Left (died): {((data.alive == 0) & (data.A1 == 'low')).sum()} " in text


def test_survival_flow_counts_events_censoring_and_survivors():
    simulation = SurvivalSimulation()
    options = simulation.options | {"n_boot": 0}
    fit = fit_dtr(*simulation.formulas, data=simulation.sample(300), **options)
    lines, last = read_flow(fit, min_cell_size=1), fit.diagnostics().at_risk.iloc[-1]
    expected = {"Had the event": last.events, "Event-free at the horizon": last.at_risk}
    for name, count in expected.items():
        assert sum(int(x.split(": ")[1]) for x in lines if x.startswith(f"{name}: ")) == count


def test_a_single_lost_patient_cannot_be_counted_from_the_report(read_report):
    data = trials.simulate_trial().assign(lost=lambda frame: frame.index == 0)
    data.loc[0, ["A2", "Y2"]] = None
    sections = read_report(trials.fit(data, dropout={2: "lost"}, n_boot=0))
    assert "Lost to follow-up: <5" in sections["Patients"]
    assert "Outcome known: about" in sections["Patients"]
    assert "<5 patients lost" in sections["Routine notes"]
    assert not re.findall(r"\b399\b|\b1 patient", " ".join(sections.values()))


def test_a_region_does_not_reveal_the_count_of_its_rare_hospital():
    data = trials.simulate_trial()
    data["hospital"] = np.repeat(["a", "b", "c", "rare"], [60, 150, 187, 3])
    data["region"] = np.where(data.hospital.isin(["c", "rare"]), "south", "north")
    table = trials.fit(data, ["Y1 ~ hospital + region + A1"], n_boot=0).describe_cohort()["Overall"]
    assert table["hospital", "rare levels, n (%)"] == "<5"
    south, c = table["region", "south, n (%)"], table["hospital", "c, n (%)"]
    assert south.startswith("190 ") and c.startswith("about")  # Otherwise 190 - 187 gives 3.


def test_the_flow_does_not_reveal_a_count_of_the_baseline_table():
    data = trials.simulate_trial()
    data["site"] = np.repeat(["a", "b", "c", "rare"], [60, 150, 187, 3])
    data.loc[data.site.isin(["c", "rare"]), "A2"] = None
    fit = trials.fit(data, eligible={2: "site in ['a', 'b']"}, n_boot=0)
    table, flow = fit.describe_cohort(), " ".join(read_flow(fit))
    for arm, rows in data[data.site == "rare"].groupby("A1"):
        level_count = ((data.site == "c") & (arm == data.A1)).sum()
        is_level_exact = table.loc[("site", "c, n (%)"), arm].startswith(f"{level_count} ")
        assert not (is_level_exact and f"nor b): {level_count + len(rows)} " in flow)
    assert flow.count("nor b): ") == 2


def test_notes_do_not_reveal_a_count_of_the_baseline_table(read_report):
    data = trials.simulate_trial()
    rows = [*data.index[data.A1 == "low"][:3], *data.index[data.A1 == "high"][:2]]
    data.loc[rows, "age"] = np.nan
    data.loc[data.index.difference(rows)[:40], "x"] = np.nan
    sections = read_report(trials.fit(data, missing="impute", n_boot=0))
    assert re.search(r"age \(about 10\), x \(about [345]0\)", sections["Routine notes"])


def test_the_share_of_a_recommendation_does_not_give_a_small_count(read_report):
    data = trials.simulate_trial(100).assign(flag=lambda frame: (frame.index < 4) * 1)
    data.loc[:3, "A1"] = ["low", "high"] * 2
    data["Y1"] = data.z + (data.A1 == "low") * (12 * data.flag - 4)
    options = {"method": "qlearning", "penalty": None, "propensity": 0.5, "n_boot": 0}
    fit = trials.fit(data, ["Y1 ~ flag + A1"], **options)
    assert fit.summary().stages[0].shares == (0.96, 0.04)
    assert "high for >95% and low for <5% of patients" in read_report(fit)["The regime"]


def test_a_loaded_report_does_not_reveal_the_few_censored_patients(read_report, tmp_path):
    data = trials.simulate_trial(200).assign(event=lambda frame: frame.index > 2)
    data["time"] = np.where(data.event, np.exp(data.z), 0.5)
    fit = trials.fit(data, ["Surv(time, event) ~ x + A1"], horizon=1, n_boot=0)
    fit.save(tmp_path / "regime.json")
    text = " ".join(read_report(load(tmp_path / "regime.json")).values())
    assert re.search(r"about \d+ had the event, <5 were censored and about \d+ were", text)


def test_the_observed_risk_does_not_give_a_small_count_of_events(read_report):
    data = trials.simulate_trial().assign(Y1=lambda frame: (frame.index < 4) * 1)
    fit = trials.fit(data, ["Y1 ~ x + A1"], n_boot=0)
    assert read_report(fit)["Expected outcomes"].startswith("The means are not shown")
    assert "Observed care1.0" in read_report(fit, min_cell_size=1)["Expected outcomes"]


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("!(x > 2 | z.isna())", "Lactate is at most 2 and z is recorded"),
        ("a & (b | !c)", "a is true and (b is true or c is false)"),
        ("g not in ['p', 'q']", "g is neither p nor q"),
        ("log(x + 1) / 2 >= z", "(natural log of (Lactate + 1)) / 2 is at least z"),
    ],
)
def test_conditions_are_put_into_words(condition, expected):
    assert (
        Labeler({"x": "Lactate"}).describe_condition(parse_expression(condition).node) == expected
    )


def test_labels_replace_names_in_notes_but_not_ordinary_words():
    labeler = Labeler({"A": "Fluids", "weight": "Mass"})
    text = labeler.translate_text("A large weight, in 'A' and weight (12).")
    assert text == "A large weight, in Fluids and Mass (12)."


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"labels": ["x"]}, "`labels` must be a dict"),
        ({"labels": {"lactat": "Lactate"}}, "`labels` names 'lactat'"),
        ({"labels": {"x": 3}}, "`labels` must give text for 'x'"),
        ({"min_cell_size": 0}, "`min_cell_size`"),
    ],
)
def test_invalid_report_options_are_named(fit, options, message, tmp_path):
    with pytest.raises(DTRError, match=message):
        fit.report(tmp_path / "report.html", **options)


def test_rule_plot_uses_only_the_variables_of_the_rule():
    fit = trials.fit(trials.simulate_trial(1000), n_boot=0)
    assert fit.selected[1] == ["x"]
    ax = fit.plot_rule(ax=Figure().add_subplot())
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("x", "")
    ends = ax.collections[-1].get_segments()[0][:, 0]
    assert ends == pytest.approx(trials.simulate_trial(1000).x.quantile([0.25, 0.75]), abs=0.02)


def test_rule_plot_hatches_the_boundary_and_not_the_extremes():
    fit = trials.fit(formulas=["Y1 ~ x + A1"], n_boot=0)
    ax = fit.plot_rule(1, "x", ax=Figure().add_subplot())
    [hatched] = [artist for artist in ax.collections if getattr(artist, "hatches", None) == ["///"]]
    x = np.linspace(-1.5, 1.5, 301)
    is_hatched = hatched.get_paths()[0].contains_points(np.column_stack([x, np.zeros(len(x))]))
    arms = fit.predict(pd.DataFrame({"x": x}), 1)
    assert is_hatched[np.argmax(arms == "low")] and is_hatched.mean() < 0.4


def test_rule_plot_outlines_half_of_the_patients(fit):
    ax = fit.plot_rule(2, "x", "z", ax=Figure().add_subplot())
    points = DATA.loc[90:, ["x", "z"]].to_numpy()
    assert ax.collections[-1].get_paths()[0].contains_points(points).mean() == pytest.approx(
        0.5, abs=0.06
    )


def test_balance_plot_selects_treatment_rows_whatever_the_arms_are_called():
    data = DATA.replace({"low": "(stayed before)", "high": "(stayed after)"})
    fit = fit_cohort(data)
    balance = fit.diagnostics().balance.query("stage == 2")
    ax = fit.plot_balance(2, ax=Figure().add_subplot())
    expected = balance.loc[~balance.groups.str.endswith(" - all"), "after"].abs()
    assert len(expected) < len(balance)
    assert sorted(ax.lines[1].get_xdata()) == sorted(expected)
