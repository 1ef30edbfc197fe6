"""The calls beyond a fit and its summary, at several sizes and on a local Dask cluster."""

import tempfile
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from distributed import Client
from joblib import parallel_config

from benchmarks.scale import fit_cohort, simulate_cohort
from benchmarks.study import print_table, time_call
from dtrstat import Budget, DTRResults, DTRWarning, MeanLimit, evaluate_regimes, simulate_power
from dtrstat.datasets import setting

PERTURBATION_COUNT, TRIAL_COUNT = 20, 10


@dataclass
class Cohort:
    """A simulated cohort, with a fit of each kind whose held-out value has been computed."""

    row_count: int = 2500
    covariate_count: int = 10
    stage_count: int = 2
    cluster_count: int = 0

    def __post_init__(self) -> None:
        self.formulas, data = simulate_cohort(
            self.row_count, self.covariate_count, self.stage_count
        )
        rng, count = np.random.default_rng(1), len(data)
        self.data = data.assign(
            site=rng.integers(max(self.cluster_count, 1), size=count),
            group=rng.choice([*"abcd"], count),
            toxicity=rng.binomial(1, 0.1 + 0.2 * data["A1"]),
        )
        self.options = {"cluster": "site"} if self.cluster_count else {}

    def fit_regime(self, **options: Any) -> DTRResults:
        """Fit the cohort's own formulas with `options`."""
        return fit_cohort(self.formulas, self.data, **self.options, **options)

    def fit_survival(self) -> DTRResults:
        """Fit a censored time, with a decision every half month, to a horizon after the last."""
        rng, stages = np.random.default_rng(2), range(1, self.stage_count + 1)
        total = sum(self.data[f"Y{t}"] for t in stages) / self.stage_count
        death, exit_time = rng.exponential([[12], [30]], (2, len(total)))
        death *= np.exp(0.3 * total)
        data = self.data.assign(months=np.minimum(death, exit_time), died=death < exit_time)
        times = {t: (t - 1) / 2 for t in stages[1:]}
        for stage, time in times.items():
            data[f"A{stage}"] = data[f"A{stage}"].where(data["months"] > time)
        *earlier, last = (formula[formula.index("~") :] for formula in self.formulas)
        formulas = [*earlier, f"Surv(months, died) {last}"]
        return fit_cohort(formulas, data, decision_times=times, horizon=24, **self.options)

    def fit_doses(self) -> DTRResults:
        """Fit a dose at the first stage, whose best value is linear in a covariate."""
        rng, data = np.random.default_rng(3), self.data
        dose = (3 + 0.3 * data["x1"] + rng.standard_normal(len(data))).clip(0, 6)
        outcome = data["Y1"] - 0.3 * (dose - 3 - 0.5 * data["x2"]) ** 2
        data = data.assign(A1=dose, Y1=outcome)
        return fit_cohort(self.formulas, data, doses={1: (0, 6)}, **self.options)

    @cached_property
    def fit(self) -> DTRResults:
        """The default fit, after `summary()`."""
        fit = self.fit_regime()
        fit.summary()
        return fit

    @cached_property
    def survival_fit(self) -> DTRResults:
        """The result of `fit_survival`, after its held-out value."""
        fit = self.fit_survival()
        _ = fit.value
        return fit

    def write_report(self) -> None:
        """Write the report of `fit` to a temporary directory."""
        with tempfile.TemporaryDirectory() as directory:
            self.fit.report(Path(directory, "report.html"))

    def evaluate_static_regimes(self) -> Any:
        """Value the two regimes that never switch, without learning one."""
        regimes = {str(arm): (arm,) * self.stage_count for arm in (0, 1)}
        return evaluate_regimes(
            *self.formulas, data=self.data, regimes=regimes, progress=False, **self.options
        )

    def validate_externally(self) -> Any:
        """Value `fit` on a cohort of the same size whose rows all differ from its own."""
        noise = np.random.default_rng(4).normal(0, 0.1, (len(self.data), 2))
        return self.fit.evaluate(self.data.assign(**self.data[["x0", "Y1"]] + noise))


SIZES = {
    "usual": {},
    "250 rows": {"row_count": 250},
    "25,000 rows": {"row_count": 25_000},
    "100 covariates": {"covariate_count": 100},
    "6 stages": {"stage_count": 6},
    "40 clusters": {"cluster_count": 40},
}
CALLS: dict[str, Callable[[Cohort], Any]] = {
    "`test_tailoring`": lambda c: c.fit.test_tailoring(),
    "`estimate_subgroup_gains`": lambda c: c.fit.estimate_subgroup_gains("group"),
    "`predict_effects`": lambda c: c.fit.predict_effects(c.data, 1),
    "`value_of`, second outcome": lambda c: c.fit.value_of("learned", outcome="toxicity"),
    "`stage_value`": lambda c: c.fit.stage_value(2),
    "`analyze_sensitivity`": lambda c: c.fit.analyze_sensitivity(),
    "`evaluate`": Cohort.validate_externally,
    "`report`": Cohort.write_report,
    f"`perturbation_value({PERTURBATION_COUNT})`": lambda c: c.fit.perturbation_value(
        PERTURBATION_COUNT
    ),
    "`estimate_budget_curve`": lambda c: c.fit.estimate_budget_curve(1, 1),
    "`evaluate_regimes`": Cohort.evaluate_static_regimes,
    "survival: `summary()`": lambda c: c.fit_survival().summary(),
    "`estimate_survival_curve`": lambda c: c.survival_fit.estimate_survival_curve(),
    "doses: `summary()`": lambda c: c.fit_doses().summary(),
    "`Budget`: `summary()`": lambda c: c.fit_regime(constraints=[Budget(1, 1, 0.2)]).summary(),
    "`MeanLimit`: `summary()`": lambda c: c.fit_regime(
        constraints=[MeanLimit("toxicity", 0.15)]
    ).summary(),
}
"""A call on a fit excludes that fit and its summary. A `summary()` row includes its fit."""


def time_calls(cohort: Cohort) -> dict[str, float]:
    """Return the seconds that each of `CALLS` takes on `cohort`."""
    _ = cohort.fit, cohort.survival_fit
    return {name: time_call(call, cohort) for name, call in CALLS.items()}


def time_power(row_count: int) -> float:
    """Return the seconds of `simulate_power` for `TRIAL_COUNT` trials of `row_count` patients."""
    return time_call(simulate_power, setting(3), row_count, n_trials=TRIAL_COUNT, progress=False)


def main() -> None:
    warnings.simplefilter("ignore", DTRWarning)
    time_calls(Cohort(250, 4))  # Warm-up, so that imports are not timed.
    times = {name: time_calls(Cohort(**size)) for name, size in SIZES.items()}
    power = {"250 rows": time_power(250), "usual": time_power(2500)}
    cluster = Client(n_workers=2, threads_per_worker=1, dashboard_address="127.0.0.1:0")
    with cluster, parallel_config("dask"):
        _ = Cohort(250, 4).fit  # The workers import the package.
        times["usual, 2 Dask workers"] = time_calls(Cohort())
        power["usual, 2 Dask workers"] = time_power(2500)
    print_table("Seconds", pd.DataFrame(times), 2)
    print_table(f"`simulate_power`, {TRIAL_COUNT} trials", pd.DataFrame(power, ["seconds"]), 2)


if __name__ == "__main__":
    main()
