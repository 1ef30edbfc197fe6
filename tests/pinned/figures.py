"""The figures of every method and rule class on seeded, simulated cohorts.

After a deliberate change to an estimator, rewrite them: `python -m tests.pinned.figures`.
"""

import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression, Ridge

import dtrstat
from dtrstat import datasets

PINNED_PATH = Path(__file__).with_name("figures.json")


def sample_simulation(simulation, row_count):
    return simulation.formulas, simulation.sample(row_count, random_state=1), simulation.options


def simulate_health_records(row_count=1000):
    """Return a cohort with eligibility, dropout, missing values, clusters, weights and a mask."""
    rng = np.random.default_rng(2)
    data = pd.DataFrame(rng.normal(size=(row_count, 3)), columns=["x", "w", "z"])
    data["site"], data["weight"] = rng.integers(30, size=row_count), rng.uniform(1, 3, row_count)
    data["A1"] = (rng.logistic(size=row_count) < 0.6 * data.x).astype(int)
    data["A2"] = ((rng.logistic(size=row_count) < 0.5 * data.z) & (data.w < 1)).astype(float)
    data["Y1"] = data.x + data.A1 * (0.3 + data.x) + rng.normal(size=row_count)
    data["Y2"] = data.w + 1.5 * data.A2 * data.z + rng.standard_t(3, row_count)
    data["status"] = rng.choice(["active", "died", "lost"], row_count, p=[0.75, 0.15, 0.1])
    data.loc[data.status != "active", ["z", "A2", "Y2"]] = np.nan
    data.loc[data.status == "died", "Y2"] = 0
    data.loc[::17, "x"] = np.nan
    options = {
        "eligible": {2: "status != 'died'"},
        "dropout": {2: "status == 'lost'"},
        "feasible": {2: {"w >= 1": [0]}},
        "missing": "impute",
        "cluster": "site",
        "weights": "weight",
    }
    return ("Y1 ~ x + w + A1", "Y2 ~ w + z + A1 + A2"), data, options


COHORTS = {
    "curved": lambda: sample_simulation(datasets.setting(2), 500),
    "wide": lambda: sample_simulation(datasets.setting(5), 1500),
    "three_arms": lambda: sample_simulation(datasets.three_arms(), 400),
    "records": simulate_health_records,
}
RULES = ["linear", "spline", "wavelet", "kernel", "neural", "tree", "auto"]
METHODS = {
    **{name: name for name in ["qlearning", "dwols", "gest", "entropy", "bowl", "sowl", "concave"]},
    "dtreslo_unaugmented": dtrstat.DTRESLO(augment=False),
    "bowl_unaugmented": dtrstat.BOWL(augment=False),
    "sowl_unaugmented": dtrstat.SOWL(augment=False),
}
ESTIMATORS = {"propensity": LogisticRegression(), "outcome_model": Ridge()}
CASES = {
    **{f"curved-{rule}": {"rule": rule} for rule in RULES},
    **{f"records-{name}": {"method": method} for name, method in METHODS.items()},
    "curved-entropy_kernel": {"method": "entropy", "rule": "kernel"},
    "curved-sowl_spline": {"method": "sowl", "rule": ["spline", "linear"]},
    "curved-qlearning_neural": {"method": "qlearning", "rule": "neural"},
    "curved-dwols_estimators": {"method": "dwols", **ESTIMATORS},
    "curved-qlearning_estimators": {"method": "qlearning", **ESTIMATORS},
    "curved-known_propensity": {"propensity": 0.5, "penalty": None},
    "wide-linear": {},
    "three_arms-linear": {"feasible": 0.1},
    "three_arms-qlearning": {"method": "qlearning"},
    "records-linear": {},
    "records-tree": {"rule": ["linear", "tree"]},
    "records-cv": {"method": dtrstat.DTRESLO(surrogate="cv")},
}


def compute_figures(case):
    """Return the coefficients, intervals, values and scores of one entry of `CASES`."""
    formulas, data, options = COHORTS[case.partition("-")[0]]()
    with warnings.catch_warnings(action="ignore", category=dtrstat.DTRWarning):
        fit = dtrstat.fit_dtr(*formulas, data=data, n_folds=2, n_boot=5, **options | CASES[case])
        summary = fit.summary()
        figures = {
            "coefficients": fit.params,
            "intervals": fit.conf_int(),
            "values": summary.values[["estimate", "ci_lower", "ci_upper"]],
            "ipw_value": fit.value_of("learned", estimator="ipw").estimate,
            "scores": [fit.decision_function(data.head(8), stage) for stage in (1, 2)],
            "recommended_shares": [stage.shares for stage in summary.stages],
        }
    return {
        name: [float(f"{number:.12g}") for number in np.nan_to_num(np.ravel(figure))]
        for name, figure in figures.items()
    }


if __name__ == "__main__":
    lines = [f"{json.dumps(case)}: {json.dumps(compute_figures(case))}" for case in CASES]
    PINNED_PATH.write_text("{\n" + ",\n".join(lines) + "\n}\n")
