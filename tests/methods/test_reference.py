"""Q-learning, dWOLS and G-estimation give the figures of R's packages."""

import numpy as np
import pandas as pd
import pytest

from dtrstat import fit_dtr
from dtrstat.methods.dwols import DWOLS

OUTCOMES = {
    "bmiData": "I(-100 * (month12BMI - baselineBMI) / baselineBMI)",
    "adhd": "y",
    "twoStageCont": "Y",
}


def fit_reference_model(shared, expected, entry, main, tailoring, **options):
    name = entry["data"]
    data = pd.read_csv(shared / "reference" / f"{name}.csv")
    treatments = expected["data"][name]["treatments"]
    formulas = [
        f"{OUTCOMES[name]} ~ {' + '.join(s[main])} + ({' + '.join(s[tailoring])}) * {treatment}"
        for s, treatment in zip(entry["stages"], treatments, strict=True)
    ]
    return fit_dtr(*formulas, data=data, penalty=None, **options), data


def get_coefficients(fit, stage):
    return fit.params[stage].droplevel(0).to_dict()


@pytest.mark.parametrize("name", ["bmiData", "adhd", "adhd_nonresponders"])
def test_qlearning_matches_dyntxregime(shared, expected, name):
    entry = expected["qlearning"][name]
    rows = entry["stages"][1].get("rows")
    options = {"method": "qlearning", "eligible": rows and {2: rows}}
    fit, data = fit_reference_model(shared, expected, entry, "main", "contrast", **options)
    coding_factor = 2 if entry["data"] == "adhd" else 1  # R's -1/+1 coding gives half the effect.
    for number, stage in enumerate(entry["stages"], 1):
        expected = {term: coding_factor * value for term, value in stage["contrast_coef"].items()}
        assert get_coefficients(fit, number) == pytest.approx(expected, rel=1e-6)
        assert (fit.decision_function(data, number) > 0).sum() == stage["recommended"]["high"]


@pytest.mark.parametrize("data", ["twoStageCont", "bmiData"])
@pytest.mark.parametrize("method_class", ["dwols_overlap", "dwols_ipw", "dwols_none", "gest"])
def test_blip_methods_match_dtrreg(shared, expected, data, method_class):
    entry = expected["blip"][f"{data}_{method_class}"]
    method = "gest" if method_class == "gest" else DWOLS(weight=entry["weight"])
    propensity = ["~ " + " + ".join(stage["propensity"]) for stage in entry["stages"]]
    options = {"method": method, "propensity": propensity}
    fit, table = fit_reference_model(shared, expected, entry, "treatment_free", "blip", **options)
    for number, stage in enumerate(entry["stages"], 1):
        assert get_coefficients(fit, number) == pytest.approx(stage["blip_coef"], rel=1e-6)
        assert np.sum(fit.decision_function(table, number) > 0) == stage["n_recommended_1"]
