"""A regime's value, gain and diagnostics in a second hospital, before and after `load`."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.linear_model import LogisticRegression

from dtrstat import DTRError, DTRWarning, datasets, fit_dtr, load
from dtrstat.data.external import CohortDefinition
from dtrstat.formula.parsing import parse_formula
from tests.results import trials
from tests.results.saved.write import simulate_curved_trial

FORMULAS = ("~ x*A1 + severity + ward", "Y ~ z*A2 + severity")
OPTIONS = {"eligible": {2: "stayed"}, "dropout": True, "cluster": "team", "weights": "weight"}
FORMAT1_DIRECTORY = Path(__file__).parents[1] / "results" / "saved"


def simulate_hospital(row_count, seed, wards=("a", "b"), regime=None):
    """Return confounded records, with ward "c" treated more and doing worse; `regime` overrides."""
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.normal(size=(row_count, 4)), columns=["x", "z", "severity", "Y"])
    data["ward"], data["team"] = rng.choice(wards, row_count), np.arange(row_count) // 5
    data["weight"], data["stayed"] = 1.0 + (data.x > 0), rng.random(row_count) < 0.8
    risk = data.severity + 1.5 * (data.ward == "c")
    data["Y"] -= 2 * risk
    for stage, name in enumerate("xz", 1):
        arm = (rng.logistic(size=row_count) < 0.6 * risk).astype(float)
        arm = arm if regime is None else regime.predict(data, stage)
        data[f"A{stage}"] = arm.where(data.stayed | (stage == 1))
        data["Y"] += (2 * data[name] * data[f"A{stage}"]).fillna(0)
    if regime is None:
        data["Y"] = data.Y.mask(rng.random(row_count) < 0.05 + 0.2 * (data.severity > 0))
    return data


def save_and_load(fit, directory, **options):
    fit.save(directory / "regime.json", **options)
    return load(directory / "regime.json")


TRAINING, OTHER = simulate_hospital(600, 0), simulate_hospital(3000, 1, ("b", "c"))


@pytest.fixture(scope="module")
def fit():
    return fit_dtr(*FORMULAS, data=TRAINING, n_boot=0, n_folds=2, **OPTIONS)


@pytest.fixture(scope="module")
def regime(fit, tmp_path_factory):
    return save_and_load(fit, tmp_path_factory.mktemp("saved"))


def test_loaded_regime_recovers_its_true_value_despite_a_new_adjustment_level(regime):
    followed = simulate_hospital(200_000, 2, ("b", "c"), regime)
    truth, value = np.average(followed.Y, weights=followed.weight), regime.evaluate(OTHER)
    assert abs(value.estimate - truth) < 2.5 * value.se < 0.25
    untreated = np.average(
        -2 * followed.severity - 3 * (followed.ward == "c"), weights=followed.weight
    )
    gain = regime.gain((0, 0), data=OTHER)
    unadjusted = regime.gain((0, 0), data=OTHER, formulas=["~ x + severity + A1", FORMULAS[1]])
    assert abs(gain.estimate - (truth - untreated)) < 2.5 * gain.se
    assert abs(unadjusted.estimate - (truth - untreated)) > 2.5 * gain.se


@pytest.mark.parametrize(
    ("over", "estimator"), [("observed", "dr"), ("best_static", "dr"), ((1, 0), "ipw")]
)
def test_gain_equals_that_of_the_same_rules_in_a_fit_to_those_patients(regime, over, estimator):
    data = OTHER[:400]
    local = fit_dtr(*FORMULAS, data=data, n_boot=0, n_folds=2, **OPTIONS)
    rules = tuple(lambda history, s=s: regime.predict(history, s) for s in (1, 2))
    expected = local.value_of(rules, estimator) - local.value_of(over, estimator)
    actual = regime.gain(over, estimator, data=data)
    assert actual.conf_int() == pytest.approx(expected.conf_int(), abs=1e-9)


def test_fit_and_loaded_regime_agree_exactly(fit, regime):
    data = OTHER[:400]
    assert fit.evaluate(data).conf_int() == regime.evaluate(data).conf_int()
    assert fit.gain(data=data).estimate == regime.gain(data=data).estimate
    assert fit.diagnostics(data).as_text() == regime.diagnostics(data=data).as_text()
    as_polars = pl.DataFrame({name: data[name].tolist() for name in data})
    assert regime.evaluate(as_polars).estimate == fit.evaluate(data).estimate


def test_diagnostics_describe_the_other_patients(regime):
    diagnostics = regime.diagnostics(data=OTHER)
    assert list(diagnostics.flow.decided) == [len(OTHER), OTHER.stayed.sum()]
    overlap = diagnostics.overlap.query("stage == 1")
    assert list(overlap.advised) == list(regime.predict(OTHER, 1).value_counts().sort_index())
    assert diagnostics.balance.term.str.contains(r"ward\[").any()
    assert "rule" not in set(diagnostics.convergence.model)


def test_confounder_that_nobody_has_recorded_is_reported(regime):
    data = OTHER[:400].assign(ward=None)
    with pytest.warns(DTRWarning, match="'ward' is missing for all.*not adjusted"):
        diagnostics = regime.diagnostics(data, missing="impute")
    assert "missing values imputed" in trials.flatten_text(diagnostics)


def test_survival_options_are_saved(tmp_path):
    simulation = datasets.SurvivalSimulation()
    options = simulation.options | {"n_boot": 0, "n_folds": 2, "estimand": "survival"}
    options["censoring_model"] = "~ 1"
    training, other = (simulation.sample(400, seed) for seed in (0, 1))
    fit, local = (fit_dtr(*simulation.formulas, data=d, **options) for d in (training, other))
    regime = save_and_load(fit, tmp_path, estimates=False)
    observed = regime.evaluate(other).estimate - regime.gain(data=other).estimate
    assert observed == pytest.approx(local.value_of("observed").estimate)


def test_dropped_rows_and_a_minimised_outcome(tmp_path):
    fit = trials.fit(maximize=False, missing="drop", n_boot=0)
    regime, data = save_and_load(fit, tmp_path, estimates=False), trials.simulate_trial(600, 1)
    incomplete = data.assign(x=data.x.mask(data.index % 7 == 0))
    with pytest.warns(DTRWarning, match="Dropped 86 rows"):
        value = regime.evaluate(incomplete)
    assert value.estimate == pytest.approx(regime.evaluate(incomplete.dropna()).estimate)
    assert value.estimate == pytest.approx(10 - 4 / np.sqrt(2 * np.pi), abs=0.4)
    assert regime.gain(data=data).estimate > 1


def test_training_patients_are_recognised_after_load_and_a_csv_round_trip(regime):
    data = pd.read_csv(io.StringIO(TRAINING[::-1].to_csv()))
    with pytest.warns(DTRWarning, match="learned from"):
        assert regime.evaluate(data) is regime.value
    with pytest.raises(DTRError, match="learned from"):
        regime.gain(data=data)


def test_training_patients_are_recognised_among_others_with_new_levels(fit):
    with pytest.warns(DTRWarning, match="learned from 200 of these 700"):
        fit.evaluate(pd.concat([OTHER[:500], TRAINING[:200]]))


def test_formulas_are_saved_with_dot_expanded_and_parse_to_the_same_terms():
    data = trials.simulate_trial().rename(columns={"age": "age (years)"})
    formulas = ["Y1 ~ bs(`age (years)`, 4) + (x + site)^2 + I(x > 0 & T) + A1", "I(-Y2) ~ ."]
    cohort = trials.fit(data, formulas, propensity={1: "A1 ~ 1"})._study.data
    definition = CohortDefinition.from_data(cohort)
    parsed = list(map(parse_formula, definition.formulas))
    assert [(f.outcome, f.terms) for f in parsed] == [
        (stage.outcome, stage.formula_terms) for stage in cohort.spec.stages
    ]
    assert definition.propensity == ("~ 1", None)


def test_unsaved_estimator_is_reported_and_can_be_passed_again(tmp_path):
    fit, data = (
        trials.fit(propensity=LogisticRegression(fit_intercept=False), n_boot=0),
        trials.simulate_trial(seed=1),
    )
    regime = save_and_load(fit, tmp_path, estimates=False)
    with pytest.warns(DTRWarning, match="scikit-learn `propensity`"):
        default = regime.evaluate(data).estimate
    supplied = regime.evaluate(data, propensity=LogisticRegression(fit_intercept=False)).estimate
    assert supplied == fit.evaluate(data).estimate != default


def test_format1_file_needs_formulas_and_then_gives_the_true_value():
    regime, data = load(FORMAT1_DIRECTORY / "linear.json"), simulate_curved_trial(2000, 5)
    with pytest.raises(DTRError, match=r"format 1.*formulas=\['Y1 ~ covariates \+ A1'"):
        regime.evaluate(data)
    first, second = (regime.predict(data, stage) == "low" for stage in (1, 2))
    truth = 10 + np.mean(first * (2 * data.x + 4 * np.cos(2 * data.x)) + second * 2 * data.z)
    value = regime.evaluate(data, formulas=trials.FORMULAS)
    assert abs(value.estimate - truth) < 3 * value.se < 0.5
    assert regime.gain(data=data, formulas=trials.FORMULAS).conf_int()[0] > 0


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (OTHER, {"formula": FORMULAS}, "no option 'formula'"),
        (OTHER, {"formulas": FORMULAS[1]}, "`formulas` must be a list.*2 stage"),
        (OTHER, {"formulas": ["~ severity + A1", FORMULAS[1]]}, "the rule uses 'x'"),
        (OTHER.drop(columns="weight"), {}, "weights=None"),
        (OTHER.drop(columns="severity"), {}, "no column 'severity'"),
        (OTHER.assign(A1=OTHER.A1 + 1), {}, "'A1' is 2"),
        (OTHER.assign(stayed=OTHER.stayed + 1), {}, "'stayed' is 2"),
        (None, {"weights": None}, "`weights`.*needs `data`"),
        ([1, 2], {}, "DataFrame"),
    ],
)
def test_invalid_input_is_named(regime, data, options, message):
    with pytest.raises(DTRError, match=message):
        regime.gain(data=data, **options)
