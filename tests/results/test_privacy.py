"""The summary, the report, the plots and the saved file identify no patient."""

import re

import numpy as np
import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text

from dtrstat import Auto
from dtrstat.rules.boosted.learner import Boosted
from dtrstat.rules.boundary.learner import SigmoidBoundaries
from dtrstat.rules.catalog import RULE_CLASSES
from tests.results import trials

pytestmark = pytest.mark.filterwarnings("ignore::dtrstat.DTRWarning")

ROW_COUNT = 301  # The median and the 1% and 99% quantiles are then patients' own values.
SECRET = re.compile("secret", re.IGNORECASE)
FORMULAS = ["Y1 ~ bs(weight, 4) + cost + x + site + A1", "Y2 ~ weight + cost + z + site + A2"]
RULES = {name: name for name in RULE_CLASSES} | {
    "auto": Auto(("spline",)),
    "boosted": Boosted(),
    "boundary": SigmoidBoundaries(),
}


def simulate_records():
    """Return records whose identifiers all match SECRET, and which trigger the usual notes."""
    rng, data = np.random.default_rng(3), trials.simulate_trial(ROW_COUNT)
    data["weight"] = rng.normal(70_000, 9_000, ROW_COUNT)
    data["cost"] = 5_000 + 3_000 * rng.lognormal(0, 1, ROW_COUNT)
    data["Y1"] += 4 * (data.A1 == "low") * np.sign(data.weight - 70_000)
    data["Y2"] += 4 * (data.A2 == "low") * np.sign(data.cost - 8_000)
    data["record"] = [f"secret-record-{i}" for i in range(ROW_COUNT)]
    data["ward"] = [f"secret-ward-{max(i % 40, 15)}" for i in range(ROW_COUNT)]
    data.loc[[5, 6], "ward"] = ["SECRET-ward-20 ", "secret-ward-single"]
    data.loc[[7, 8], "site"] = ["secret-island", "secret-ship"]
    data.loc[:11, "x"] = np.nan
    return data.set_axis([f"O'Secret (MRN, {i})" for i in range(ROW_COUNT)])


DATA = simulate_records()


def assert_anonymous(text):
    """Assert that `text` has no identifier, and no number within 1e-7 of a weight or a cost."""
    assert not SECRET.search(text), re.findall("(?i).{0,80}secret.{0,30}", text)[:3]
    numbers = np.array(re.findall(r"\d{4,6}\.\d+", text), float)
    values = DATA[["weight", "cost"]].to_numpy().ravel()
    assert not list(numbers[np.isclose(numbers[:, None], values, rtol=1e-7).any(axis=1)])


def fit_records(**options):
    defaults = {"missing": "impute", "cluster": "ward", "penalty": None, "n_boot": 0}
    return trials.fit(DATA, FORMULAS, **defaults | options)


@pytest.mark.parametrize("rule", RULES.values(), ids=RULES)
def test_saved_rule_and_its_summary_identify_no_patient(rule, tmp_path):
    fit_records(rule=rule).save(tmp_path / "regime.json", estimates=False)
    assert_anonymous((tmp_path / "regime.json").read_text())


@pytest.mark.parametrize(
    "options",
    [
        {"feasible": {1: {"site == 'b'": ["high"]}, 2: 0.1}},
        {"missing": "drop", "cluster": "record", "weights": "age", "eligible": {2: "age < 75"}},
    ],
)
def test_summary_diagnostics_report_and_file_identify_no_patient(options, tmp_path):
    fit = fit_records(**options)
    fit.save(tmp_path / "regime.json")
    fit.report(tmp_path / "report.html")
    assert fit.summary().notes
    for document in (fit.summary(), fit.diagnostics()):
        tables = [table.to_csv() for table in document.tables.values()]
        assert_anonymous("\n".join([document.as_text(), document.as_latex(), *tables]))
    for path in tmp_path.iterdir():
        assert_anonymous(re.sub(r"base64,[^\"]*", "", path.read_text()))


@pytest.mark.parametrize("axes", [("weight", "site"), ("cost", "weight"), ("z", "site")])
def test_plot_rule_shows_no_single_patient_value(axes):
    ax = fit_records().plot_rule(2, *axes, ax=Figure().add_subplot())
    edges = ax.collections[0].get_coordinates()[0, :, 0]
    limits = [edges[0], edges[:2].mean(), edges[-2:].mean(), edges[-1]]
    texts = [text.get_text() for text in ax.figure.findobj(Text)]
    assert_anonymous(" ".join([*texts, *map(str, limits)]))
    assert DATA[axes[0]].min() < limits[1] < limits[2] < DATA[axes[0]].max()


def test_kernel_landmarks_are_not_patient_rows():
    fit = fit_records(rule="kernel")
    rule, step = fit._store.policies[1].rule, fit._study.fit.decision_steps[1]
    rows = rule.transform(step.get_imputed_columns(rule.columns))
    for landmarks in (rule.landmarks, rule.landmarks * rule.bandwidths):
        assert np.abs(landmarks[:, None] - rows).max(axis=2).min() > 1e-4
