"""Three real cohorts, analysed as they are."""

import pandas as pd
import pytest

from dtrstat import DTRError, fit_dtr

pytestmark = pytest.mark.filterwarnings("ignore::dtrstat.DTRWarning")


def test_poats_shows_no_gain_over_the_best_fixed_sequence(shared):
    data = pd.read_csv(shared / "data" / "poats.csv").fillna({"Y2": 0})
    base = "age + male + pain + ever_heroin + major_depression"
    fit = fit_dtr(
        f"Y1 ~ {base} + withdrawal0 + A1",
        f"Y2 ~ {base} + Y1 + withdrawal1 + A1 + A2",
        data=data,
        eligible={2: "status == 'phase2'"},
        missing="impute",
        n_boot=0,
    )
    assert "653 patients" in fit.summary().as_text()
    assert fit.summary().conclusion.startswith("There is no evidence for tailoring")
    assert fit.predict(data, 2).notna().sum() == 360
    assert fit.value_of("observed").estimate == pytest.approx((data.Y1 + data.Y2).mean())
    gains = [fit.gain((a, b)) for a in ("EMM", "SMM") for b in ("EMM", "SMM")]
    assert min(gains, key=lambda gain: gain.estimate).conf_int()[0] <= 0


def test_star_runs_with_three_arms_four_stages_dropout_and_schools(shared):
    data = pd.read_csv(shared / "data" / "star.csv")
    base = "gender + ethnicity + birth + lunch + location"
    fit = fit_dtr(
        f"Y1 ~ {base} + A1",
        f"Y2 ~ {base} + Y1 + A1 + A2",
        f"Y3 ~ {base} + Y2 + A2 + A3",
        f"Y4 ~ {base} + Y3 + A3 + A4",
        data=data,
        dropout=True,
        missing="impute",
        cluster="school",
        n_boot=0,
    )
    assert "4 stages, 6,325 patients in 79 clusters" in fit.summary().as_text()
    assert f"{data.Y1.notna().mul(data.A2.notna()).sum():,}" in str(fit.diagnostics())
    assert fit.predict(data, 1).mode().item() == "small"
    assert fit.value_of(("small",) * 4).estimate > fit.value_of(("regular",) * 4).estimate


def test_eicu_runs_with_deaths_discharges_and_a_binary_outcome(shared):
    data = pd.read_csv(shared / "data" / "eicu_fluids.csv")
    base = "age + gender + weight + sepsis + map0"
    formulas = f"~ {base} + A1", f"alive ~ {base} + urine1_ml + map1 + A1 + A2"
    options = {
        "eligible": {1: "A1.notna()", 2: "status24 == 'in_icu' & A2.notna()"},
        "dropout": {3: "alive.isna()"},
        "missing": "impute",
        "cluster": "hospital",
        "n_boot": 0,
    }
    with pytest.raises(DTRError, match="'age' should hold numbers, but has text such as '> 89'"):
        fit_dtr(*formulas, data=data, **options)
    fit = fit_dtr(*formulas, data=data.replace({"age": {"> 89": "90"}}), **options)
    assert "1,716 patients in 186 clusters" in fit.summary().as_text()
    assert "836" in str(fit.diagnostics())
    assert fit.value_of("observed").estimate == pytest.approx(data.alive.mean(), abs=0.005)
