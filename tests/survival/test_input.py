"""Who faces each decision, and the errors in survival data and options."""

import numpy as np
import pandas as pd
import pytest

from dtrstat import DTRError, DTRWarning, EventFeature, build_stages, fit_dtr
from dtrstat.datasets import SurvivalSimulation

SIMULATION = SurvivalSimulation()
DATA = SIMULATION.sample(400)
TREATED = DATA.index[DATA["A2"].notna() & (DATA["died"] == 1)][0]


def fit_cohort(data=DATA, outcome="Surv(months, died)", **options):
    first, second = SIMULATION.formulas
    second = second.replace("Surv(months, died)", outcome)
    options = SIMULATION.options | {"n_boot": 0, "method": "qlearning"} | options
    return fit_dtr(first, second, data=data, **options)


def set_cell(column, value):
    data = DATA.astype({column: float})
    data.loc[TREATED, column] = value
    return data


@pytest.mark.parametrize(
    ("events", "outcome"),
    [
        (DATA["died"] == 1, "Surv(months, died)"),
        (DATA["died"] + 1, "Surv(months, died)"),
        (DATA["died"].map({0: "FALSE", 1: " true"}), "Surv(time = months, event = died)"),
        (DATA["died"].map({0: "alive", 1: "dead"}), "Surv(months, died == 'dead')"),
    ],
)
def test_event_codings_agree(events, outcome):
    assert fit_cohort(DATA.assign(died=events), outcome).params.equals(fit_cohort().params)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (set_cell("died", 2), "competing risk"),
        (set_cell("died", np.nan), "'died' is missing for 1"),
        (DATA.assign(died=DATA["died"].map({0: "alive", 1: "dead"})), "which value is the event"),
        (DATA.assign(died=0), "nobody has an event"),
        (set_cell("months", -1), "'months' is negative"),
        (set_cell("months", np.nan), "'months' is missing"),
        (set_cell("decision_months", -1), "'decision_months' is negative"),
        (set_cell("decision_months", 100), "after death"),
        (set_cell("decision_months", np.nan), "decision time 'decision_months' is empty"),
        (set_cell("A2", np.nan), "'A2' is missing"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_data_errors_are_named(data, message):
    with pytest.raises(DTRError, match=message):
        fit_cohort(data)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"horizon": None}, "needs horizon="),
        ({"horizon": -3}, "needs horizon="),
        ({"horizon": 73}, "beyond the supported follow-up.*at most 72"),
        ({"estimand": "median"}, "estimand="),
        ({"decision_times": None}, "needs decision_times="),
        ({"decision_times": [1, 6]}, "at time 0"),
        ({"decision_times": {2: 36}}, "not before horizon"),
        ({"decision_times": {2: "age"}}, "term of an earlier stage"),
        ({"censoring_model": "~ months"}, "'months' is not known"),
        ({"censoring_model": {1: "~ toxicity"}}, "'toxicity' is not known"),
        ({"dropout": {3: "died == 0"}}, "Record loss between decisions in Surv"),
        ({"outcome": "months"}, "horizon= applies only to a survival outcome"),
        ({"outcome": "Surv(decision_months, months, died)"}, "Delayed entry"),
        ({"outcome": "log(Surv(months, died))"}, "stand alone"),
    ],
    ids=str,
)
def test_option_errors_are_named(options, message):
    with pytest.raises(DTRError, match=message):
        fit_cohort(**options)


def test_dwsurv_and_curves_need_a_survival_outcome():
    with pytest.raises(DTRError, match="DWSurv needs"):
        fit_dtr("months ~ age + A1", data=DATA, method="dwsurv")
    with pytest.raises(DTRError, match="survival curve needs"):
        fit_dtr("months ~ age + A1", data=DATA).estimate_survival_curve()


def test_treatment_after_censoring_is_unused_and_reported():
    data = set_cell("died", 0)
    data.loc[TREATED, "months"] = data.loc[TREATED, "decision_months"] / 2
    with pytest.warns(DTRWarning, match="1 patient censored before the decision"):
        decided = fit_cohort(data).diagnostics().flow["decided"]
    assert decided[1] == (DATA["decision_months"] < 36).sum() - 1


def test_three_stages_with_skipped_decisions_recover_the_truth():
    """The hazard is 0.1, halved once `A2` = 1 and again once `A3` = 1."""
    rng, count = np.random.default_rng(0), 6000
    data = pd.DataFrame(rng.integers(0, 2, (count, 4)), columns=["A1", "A2", "A3", "due"])
    rates = 0.1 / 2 ** np.array([0 * data.A1, data.A2 * data.due, data.A2 * data.due + data.A3])
    first, second, third = rng.exponential(1 / rates)
    death = np.where(first < 3, first, np.where(second < 3, 3 + second, 6 + third))
    limit = rng.exponential(20, count)
    data = data.assign(time=np.minimum(death, limit), event=death <= limit)
    data["A2"] = data["A2"].where((data["time"] > 3) & (data["due"] == 1))
    data["A3"] = data["A3"].where(data["time"] > 6)
    fit = fit_dtr(
        "~ A1",
        "~ A2",
        "Surv(time, event) ~ A3",
        data=data,
        decision_times=[0, 3, 6],
        eligible={2: "due"},
        horizon=12,
        estimand="survival",
        n_boot=0,
        n_folds=2,
    )
    value, truth = fit.value_of((0, 1, 1)), np.exp([-0.3 - 0.15 - 0.15, -0.6 - 0.3]).mean()
    assert abs(value.estimate - truth) < 3 * value.se < 0.07


def test_cohort_from_event_tables_fits_as_documented():
    simulation = SurvivalSimulation(decision_month=6)
    data = simulation.sample(400).rename_axis("id").reset_index()
    doses = pd.concat([data.assign(at=0, arm=data["A1"]), data.assign(at=6, arm=data["A2"])])
    cohort = build_stages(
        data[["id", "marker", "months", "died"]],
        id="id",
        start=0,
        end="months",
        decision_times=[0, 6],
        treatments={
            "A": EventFeature(
                doses.dropna(subset="arm"), time="at", value="arm", aggregate="first", window=1
            )
        },
    )
    built = fit_dtr(
        "~ marker + A_1",
        "Surv(elapsed_end, died) ~ marker + A_2",
        data=cohort,
        treatments=["A_1", "A_2"],
        decision_times={2: "elapsed_2"},
        eligible={2: "at_risk_2"},
        horizon=36,
    )
    formulas = "~ marker + A1", "Surv(months, died) ~ marker + A2"
    direct = fit_dtr(*formulas, data=data, decision_times=6, horizon=36)
    values = [fit.value_of((1, 0), "ipw").estimate for fit in (built, direct)]
    assert values[0] == pytest.approx(values[1], rel=1e-3)
