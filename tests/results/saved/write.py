"""Write each missing saved regime with its predictions: `python -m tests.results.saved.write`.

A released file is never rewritten: it is what users hold. All the data are simulated.
"""

from pathlib import Path

import numpy as np

from dtrstat.rules.catalog import RULE_CLASSES
from tests.results import trials

FIXTURE_DIRECTORY = Path(__file__).parent
CASES = {name: {"rule": name} for name in RULE_CLASSES} | {
    "qlearning": {"method": "qlearning"},
    "guards": {
        "formulas": ["Y1 ~ bs(age, 4) + x + site + A1", "Y2 ~ x + I(z^2) + A2"],
        "penalty": None,
        "eligible": {2: "age < 75"},
        "propensity": {2: {"high": 0.55, "low": 0.45}},
        "feasible": {1: 0.48, 2: 0.48},
        "missing": "impute",
    },
}


def simulate_curved_trial(row_count, seed):
    """A trial with a curved first boundary, so that no rule class falls back on a line."""
    data = trials.simulate_trial(row_count, seed)
    data["Y1"] += 4 * (data["A1"] == "low") * np.cos(2 * data["x"])
    return data.round(3)


def main():
    for name, options in CASES.items():
        if (path := FIXTURE_DIRECTORY / f"{name}.json").exists():
            continue
        data, new_data = (
            simulate_curved_trial(400, 0),
            simulate_curved_trial(25, 1)[["age", "site", "x", "z", "A1", "Y1"]],
        )
        if "missing" in options:
            data.loc[::9, "x"] = new_data.loc[::9, "x"] = np.nan
        fit = trials.fit(data, **options)
        fit.save(path)
        for stage in (1, 2):
            new_data[f"score{stage}"] = fit.decision_function(new_data, stage)
            new_data[f"advice{stage}"] = fit.predict(new_data, stage)
        new_data.to_csv(path.with_suffix(".csv"), index=False)


if __name__ == "__main__":
    main()
