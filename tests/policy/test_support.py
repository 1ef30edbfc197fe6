"""No arm is recommended where it has no support; all cohorts are simulated."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from dtrstat import DTRWarning, fit_dtr, load
from dtrstat.induction import decision_data

FORMULA = "Y ~ potassium + age + x + unit + A1"


def simulate_cohort(condition, patient_count=2500, seed=0, probability=0.0):
    """Treatment adds 1, but under `condition` it is given with `probability` and subtracts 4."""
    rng = np.random.default_rng(seed)
    columns = rng.normal([4.2, 65, 0], [0.6, 12, 1], (patient_count, 3))
    data = pd.DataFrame(columns, columns=["potassium", "age", "x"])
    data["unit"] = rng.choice(["burns", "medical", "trauma"], patient_count, p=[0.05, 0.9, 0.05])
    data["excluded"] = data.eval(condition)
    data["A1"] = rng.binomial(1, np.where(data.excluded, probability, expit(0.5 * data.x)))
    data["effect"] = np.where(data.excluded, -4, 1)
    return data.assign(Y=data.x + data.A1 * data.effect + rng.standard_normal(patient_count))


def fit_cohort(data, formula=FORMULA, **options):
    return fit_dtr(formula, data=data, n_boot=0, **options)


def get_restrictions(fit, stage=1):
    lines = fit._store.get_summary(None).stages[stage - 1].feasible
    return [line.removesuffix(" (no support in the data)") for line in lines]


@pytest.mark.parametrize(
    ("condition", "printed"),
    [
        ("potassium > 5.25", "not 1 if potassium > 5.2"),
        ("age < 44", "not 1 if age < 44"),
        ("potassium > 4.7 and age > 75", "not 1 if potassium > 4."),
        ("age > 70 and age < 72", "and age < 72"),
        ("unit == 'burns'", "not 1 if unit is burns"),
        ("unit == 'trauma'", "not 1 if unit is trauma"),
        ("unit != 'medical' and x > 0", "not 1 if "),
        ("potassium / 0.6 + age / 12 - x > 14.5", "not 1 if potassium + 0.0"),
    ],
)
def test_region_without_recipients_is_excluded_and_value_is_honest(condition, printed):
    fit, new = fit_cohort(simulate_cohort(condition)), simulate_cohort(condition, 50_000, 1)
    arms = fit.predict(new)
    assert arms[new.excluded].mean() < 0.06 and arms[~new.excluded].mean() > 0.96
    assert printed in get_restrictions(fit)[0]
    assert fit.value.estimate == pytest.approx((arms * new.effect).mean(), abs=0.1)


def test_restriction_is_printed_saved_and_applicable_by_hand(tmp_path):
    data = simulate_cohort("potassium > 4.7 and age > 75")
    fit, new = fit_cohort(data), simulate_cohort("x > 9", 20_000, 1)
    (line,) = get_restrictions(fit)
    condition = line.removeprefix("not 1 if ")
    fit.save(tmp_path / "regime.json")
    for regime in (fit, load(tmp_path / "regime.json")):
        assert condition in " ".join(regime.summary().as_text().split())
        assert (regime.predict(new) == ~new.eval(condition)).all()
    for name, _, threshold in map(str.split, condition.split(" and ")):
        assert len(threshold) <= 5 and float(threshold) not in data[name].to_numpy()


def test_missing_values_are_imputed_before_the_threshold_is_applied():
    data = simulate_cohort("potassium > 5.25")
    data.loc[~data.excluded & (data.index % 10 == 0), "potassium"] = np.nan
    fit = fit_cohort(data, missing="impute")
    assert fit.predict(data.head(2).assign(potassium=[np.nan, 6.0])).tolist() == [1, 0]
    assert "If missing, use: potassium" in fit.summary().as_text()


def test_one_exception_does_not_count_as_support():
    data = simulate_cohort("potassium > 5.25")
    data.loc[data.potassium.idxmax(), "A1"] = 1
    fit = fit_cohort(data)
    assert not fit.predict(data)[data.excluded].any()
    assert "Only 1 of the" in str(fit.diagnostics())


@pytest.mark.parametrize("estimator", ["dr", "ipw"])
def test_fixed_regime_that_enters_a_region_is_flagged_and_widened(estimator):
    data = simulate_cohort("potassium > 5.3")
    fit = fit_cohort(data)
    with pytest.warns(DTRWarning, match="unreliable"):
        value = fit.value_of(1, estimator)
    assert value.unsupported < 0.05 and value.conf_int()[0] < data.effect.mean()
    guideline = fit.value_of(lambda table: (table.potassium <= 5.3).astype(int), estimator)
    assert not guideline.low_overlap
    assert np.ptp(replace(guideline, score_biases=0.0).conf_int()) < 4 * guideline.se


def test_later_stage_with_three_arms_falls_back_to_the_second_best():
    data, rng = simulate_cohort("x > 9", 3000), np.random.default_rng(1)
    data["alive"], data["lactate"] = rng.random(3000) < 0.7, rng.lognormal(size=3000)
    arm = rng.integers(np.where(data.lactate > 4, 2, 3))
    data["A2"] = pd.Series(np.array(["a", "b", "c"])[arm]).where(data.alive)
    data["Y2"] = data.alive * (arm + rng.normal(0, 0.5, 3000))
    formulas = "Y ~ x + A1", "Y2 ~ lactate + A2"
    fit = fit_dtr(*formulas, data=data, eligible={2: "alive"}, n_boot=0)
    new = data[data.alive].head(2).assign(lactate=[3.5, 4.5])
    assert fit.predict(new, 2).tolist() == ["c", "b"] and not get_restrictions(fit, 1)


@pytest.mark.parametrize(
    "options",
    [{"method": name} for name in ("dtreslo", "qlearning", "dwols", "entropy", "bowl", "concave")]
    + [{"rule": name} for name in ("tree", "spline", "kernel", "neural", "auto")],
    ids=str,
)
def test_deterministic_treatment_leaves_the_observed_arm(options):
    data = simulate_cohort("x < 0", 400).eval("A1 = 1 * ~excluded")
    assert (fit_cohort(data, **options).predict(data) == data.A1).mean() > 0.97


def test_known_probability_is_support_unless_it_is_zero():
    data = simulate_cohort("potassium > 5.25")
    assert not get_restrictions(fit_cohort(data, propensity=0.5))
    treated = np.where(data.excluded, 0, expit(0.5 * data.x))
    data["p"] = np.where(data.A1, treated, 1 - treated)
    assert not fit_cohort(data, propensity="p").predict(data)[data.excluded].any()


def test_feasible_zero_allows_every_arm_and_flags_the_value():
    data = simulate_cohort("potassium > 5.25")
    fit = fit_cohort(data, feasible=0)
    assert fit.predict(data)[data.excluded].mean() > 0.9
    with pytest.warns(DTRWarning, match="unreliable"):
        assert fit.value.conf_int()[0] < data.effect.mean()


def test_trials_are_rarely_restricted_even_if_sites_are_randomised():
    counts = np.zeros(3, int)
    for seed in range(20):
        data, rng = simulate_cohort("x > 9", 600, seed), np.random.default_rng(seed)
        data["site"] = np.arange(600) % 12
        by_site = data.assign(A1=rng.permutation(12)[data.site] % 2, x=rng.random(12)[data.site])
        fits = fit_cohort(data), fit_cohort(by_site, cluster="site"), fit_cohort(by_site)
        counts += [bool(get_restrictions(fit)) for fit in fits]
    assert counts[0] == counts[1] == 0 and counts[2] > 15


def test_folds_and_refits_keep_the_regions_of_the_cohort(monkeypatch):
    sizes, search = [], decision_data.find_unsupported_regions

    def record_search(sample, propensity):
        sizes.append(len(sample.x))
        return search(sample, propensity)

    monkeypatch.setattr(decision_data, "find_unsupported_regions", record_search)
    fit = fit_dtr(FORMULA, data=simulate_cohort("potassium > 5", 500), n_boot=10, n_jobs=1)
    fit.summary()
    [regions] = {
        fold.nuisances[0].unsupported_regions for fold in fit._study.cross_fitter.fitted_folds
    }
    assert sizes == [500]
    assert regions and regions is fit._study.fit.steps[0].unsupported_regions
