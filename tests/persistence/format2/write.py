"""Write each missing regime with its predictions: `python -m tests.persistence.format2.write`.

A released file is never rewritten: it is what users hold. All the data are simulated.
"""

from pathlib import Path

import numpy as np
import pandas as pd

from dtrstat import Budget, Kernel, fit_dtr
from dtrstat.datasets import SurvivalSimulation

FIXTURE_DIRECTORY = Path(__file__).parent
NEW_PATIENT_COUNT = 30


def simulate_cohort(row_count, seed):
    """One stage, whose effect depends on x and the hospital; arm 1 is not given above z = 1.2."""
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.standard_normal((row_count, 2)), columns=["x", "z"])
    codes = rng.integers(60, size=row_count)
    data["hospital"] = [f"H{code:02}" for code in codes]
    data["A1"] = (rng.random(row_count) < 0.5 * (data["z"] < 1.2)).astype(int)
    effect = 2 * np.cos(2 * data["x"]) + data["x"] + 3 * (codes % 2) - 1.5
    data["Y"] = data["z"] + data["A1"] * effect + rng.standard_normal(row_count)
    data["dose"] = (3 + 0.5 * data["z"] + rng.standard_normal(row_count)).clip(0, 6)
    benefit = 3 * np.exp(-((data["dose"] - 3 - 0.5 * data["x"]) ** 2))
    data["response"] = benefit + rng.standard_normal(row_count)
    return data.round(3)


CASES = {
    "unsupported_region": (["Y ~ x + z + A1"], {}),
    "large_factor": (["Y ~ x + z + C(hospital) + A1"], {}),
    "matern_kernel": (["Y ~ x + z + A1"], {"rule": Kernel(kernel="matern")}),
    "auto": (["Y ~ x + z + A1"], {"rule": "auto"}),
    "budget": (["Y ~ x + z + A1"], {"constraints": [Budget(stage=1, arm=1, max_share=0.2)]}),
    "dose": (["response ~ x + z + dose"], {"treatments": ["dose"], "doses": {1: (0, 6)}}),
    "survival": (
        ["~ age + risk + marker + A1", "Surv(months, died) ~ risk + toxicity + A2"],
        {"decision_times": {2: "decision_months"}, "horizon": 36},
    ),
}


def main():
    for name, (formulas, options) in CASES.items():
        if (path := FIXTURE_DIRECTORY / f"{name}.json").exists():
            continue
        simulate = SurvivalSimulation().sample if name == "survival" else simulate_cohort
        fit = fit_dtr(*formulas, data=simulate(1500, 0), n_boot=20, n_folds=2, **options)
        fit.save(path)
        patients = simulate(200, 1).dropna().head(NEW_PATIENT_COUNT).round(3)
        for stage in range(1, len(formulas) + 1):
            patients[f"recommendation{stage}"] = fit.predict(patients, stage)
        patients.to_csv(path.with_suffix(".csv"), index=False)


if __name__ == "__main__":
    main()
