"""Write these fixtures from simulated data; run it with the release that saves format 1."""

from pathlib import Path

import numpy as np
import pandas as pd

from dtrstat import fit_dtr

DIRECTORY = Path(__file__).parent
ROW_COUNT = 400
CASES = {
    "precedence": (
        "I(dose * site %in% c(1, 2)) + I(dose*site%%3)",
        {"eligible": "dose + site %in% c(2, 3, 4, 5)", "feasible": {"2 * dose %% 3 == 0": [0]}},
    ),
    "missing_membership": ("I(reason %in% c('moved'))", {"missing": "impute"}),
    "labels": ("C(code) + genotype", {"eligible": "code != '7'"}),
    "types": ("I(creatinine >= 1.3) + I(rank > 1) + drug", {"missing": "impute"}),
}

if __name__ == "__main__":
    rng = np.random.default_rng(0)
    choices = {
        "dose": [1, 2, 3],
        "site": [1, 2, 3],
        "reason": ["moved", "moved", "stayed", None],
        "code": ["042", "0042", "007", "V08"],
        "genotype": ["AA", "Aa", "aa", "other"],
        "creatinine": [1.2, 1.3, 1.4],
        "rank": [1, 2, 3],
        "drug": ["NA", "AVP", "DOPA"],
        "A1": [0, 1],
    }
    data = pd.DataFrame({name: rng.choice(values, ROW_COUNT) for name, values in choices.items()})
    data.head(100).to_json(DIRECTORY / "patients.json", orient="split", index=False)
    data = data.astype({"creatinine": "float32", "drug": "category"})
    data["rank"] = pd.Categorical(data["rank"], [3, 2, 1], ordered=True)
    effects = {
        "precedence": (data.dose * data.site).isin([1, 2])
        - 0.4 * (data.dose * data.site % 3)
        - 0.2,
        "missing_membership": data.reason.ne("stayed") - 0.5,
        "labels": 1.0 * data.code.eq("V08") + data.genotype.eq("other") - 0.5,
        "types": 1.0 * data.creatinine.gt(1.35) + data["rank"].eq(1) + data.drug.eq("NA") - 0.5,
    }
    expected = {}
    for name, (terms, options) in CASES.items():
        data["Y"] = 5 * data.A1 * effects[name] + rng.normal(size=ROW_COUNT)
        fit = fit_dtr(f"Y ~ {terms} + A1", data=data, penalty=None, n_boot=0, **options)
        fit.save(DIRECTORY / f"{name}.json")
        expected[name] = fit.predict(data.head(100))
    pd.DataFrame(expected).to_csv(DIRECTORY / "predictions.csv", index=False)
