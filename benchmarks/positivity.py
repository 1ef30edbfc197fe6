"""Recommendations and values where an arm has no support, and false restrictions where it has.

Every cohort is simulated. The treatment helps where it was given, and harms where it never was.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

from benchmarks.study import is_covered, parse_arguments, print_table, run_replicates
from dtrstat import DTRResults, fit_dtr

FORMULA = "Y ~ potassium + age + x1 + x2 + x3 + female + unit + A1"
SITE_COUNT = 40


class Design(NamedTuple):
    """The probability of treatment as a function of the covariates, and options for `fit_dtr`."""

    propensity: Callable[[pd.DataFrame], Any]
    options: dict[str, Any] = {}  # noqa: RUF012


def exclude_region(condition: str, probability: float = 0.0) -> Design:
    """Return a mildly confounded design that treats with `probability` under `condition`."""
    return Design(lambda d: np.where(d.eval(condition), probability, expit(0.5 * d.x1)))


WITHOUT_SUPPORT = {
    "threshold, 4%": exclude_region("potassium > 5.25"),
    "threshold, 4%, 1 in 200 treated": exclude_region("potassium > 5.25", 0.005),
    "conjunction, 4%": exclude_region("potassium > 4.7 and age > 75"),
    "reference level, 5%": exclude_region("unit == 'burns'"),
    "two of three, 7%": exclude_region("(x1 > 1) * 1 + (x2 > 1) * 1 + (x3 > 1) * 1 >= 2"),
    "smooth, one column": Design(lambda d: expit(2 - 5 * d.x2).clip(0, 0.7)),
    "smooth, three columns": Design(lambda d: expit(2 - 3 * (d.x1 + d.x2 - d.x3)).clip(0, 0.7)),
}
WITH_SUPPORT = {
    "trial, 1:1": Design(lambda d: 0.5),
    "trial, 1:9": Design(lambda d: 0.1),
    "trial randomised by site": Design(lambda d: d.site_draw < 0.5, {"cluster": "site"}),
    "site habits": Design(lambda d: 0.05 + 0.9 * d.site_draw, {"cluster": "site"}),
    "logistic, slope 1": Design(lambda d: expit(0.7 * (d.x1 + d.x2))),
    "logistic, slope 1.5": Design(lambda d: expit(1.5 * d.x1)),
    "protocol, 0.1 or 0.9": Design(lambda d: np.where((d.x1 > 0) & (d.age > 60), 0.9, 0.1)),
}


def sample_cohort(design: Design, patient_count: int, seed: int) -> pd.DataFrame:
    """Return a cohort of `design`, with each patient's `baseline` outcome and `effect`."""
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.standard_normal((patient_count, 3)), columns=["x1", "x2", "x3"])
    data["potassium"], data["age"] = rng.normal([4.2, 65], [0.6, 12], (patient_count, 2)).T
    data["female"], data["site"] = rng.integers([2, SITE_COUNT], size=(patient_count, 2)).T
    data["unit"] = rng.choice(["burns", "medical", "surgical"], patient_count, p=[0.05, 0.5, 0.45])
    data["site_draw"] = rng.random(SITE_COUNT)[data.site]
    if design.options:
        data["x3"] = rng.standard_normal(SITE_COUNT)[data.site]
    propensity = design.propensity(data)
    data["is_unsupported"] = propensity < 0.01
    data["A1"] = (rng.random(patient_count) < propensity).astype(int)
    data["baseline"], data["effect"] = data.x1, np.where(data.is_unsupported, -4.0, 1.0)
    data["Y"] = data.baseline + data.A1 * data.effect + rng.standard_normal(patient_count)
    return data


def fit_cohort(design: Design, patient_count: int, seed: int) -> DTRResults:
    """Fit the default estimator to a cohort of `design`."""
    data = sample_cohort(design, patient_count, seed)
    return fit_dtr(FORMULA, data=data, n_boot=0, progress=False, **design.options)


def measure_restriction(seed: int, name: str, patient_count: int) -> dict[str, Any]:
    """Return the share of new unsupported patients given the arm by a fit to the design `name`."""
    fit = fit_cohort(WITHOUT_SUPPORT[name], patient_count, seed)
    new = sample_cohort(WITHOUT_SUPPORT[name], 20_000, seed + 10**6)
    return {"share": fit.predict(new[new.is_unsupported]).mean()}


def measure_values(seed: int, name: str, patient_count: int) -> dict[str, Any]:
    """Compare the values of one fit to the design `name` with the truth in new patients."""
    fit = fit_cohort(WITHOUT_SUPPORT[name], patient_count, seed)
    new = sample_cohort(WITHOUT_SUPPORT[name], 50_000, seed + 10**6)
    treat_all = fit.value_of(1)
    return {
        "learned: covered": is_covered(
            fit.value.conf_int(), fit.predict(new) @ new.effect / len(new)
        ),
        "learned: flagged": fit.value.low_overlap,
        "treat all: covered": is_covered(treat_all.conf_int(), new.effect.mean()),
        "by IPW: covered": is_covered(fit.value_of(1, "ipw").conf_int(), new.effect.mean()),
        "treat all: flagged": treat_all.low_overlap,
    }


def detect_false_restriction(seed: int, name: str, patient_count: int) -> dict[str, Any]:
    """Return whether one fit to the design `name` of `WITH_SUPPORT` restricts an arm."""
    findings = fit_cohort(WITH_SUPPORT[name], patient_count, seed).diagnostics().findings
    return {"restricted": any("not recommended" in finding.message for finding in findings)}


def main() -> None:
    """Print the tables."""
    run = parse_arguments(__doc__, 200)
    for title, trial, names in (
        ("Share of unsupported patients given the arm", measure_restriction, WITHOUT_SUPPORT),
        ("Share of fits with a false restriction", detect_false_restriction, WITH_SUPPORT),
    ):
        columns = {
            f"n = {n:,}": {
                name: run_replicates(trial, run, name, n).mean().item() for name in names
            }
            for n in (500, 2500)
        }
        print_table(title, pd.DataFrame(columns))
    rows = {
        name: run_replicates(measure_values, run, name, 2500).mean() for name in WITHOUT_SUPPORT
    }
    print_table("Values, n = 2,500", pd.DataFrame(rows).T, 2)


if __name__ == "__main__":
    main()
