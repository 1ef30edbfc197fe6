"""Regret and coverage of dose rules on four simulated, confounded designs.

Usage: python -m benchmarks.doses [replications] [patients]
"""

import sys
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from dtrstat import DoseShift, fit_dtr

type Policy = Callable[[pd.DataFrame, int, np.ndarray], np.ndarray]
"""From the history, the stage and the dose of observed care, to the dose given."""

TEST_SIZE = 20_000
FOLD_COUNT = 2
HISTORY = "X1 + X2 + X3 + X4 + X5"


@dataclass(frozen=True)
class Design:
    """For each stage: observed care's dose, the best dose, and the effect of their distance."""

    assign: tuple[Callable, ...]
    best: tuple[Callable, ...]
    effect: tuple[Callable, ...]
    fixed_dose: float

    @property
    def formulas(self) -> list[str]:
        """One for each stage."""
        if len(self.assign) == 1:
            return [f"Y ~ {HISTORY} + A1"]
        return [f"~ {HISTORY} + A1", f"Y ~ {HISTORY} + A1 + Z + A2"]

    def sample(self, count: int, seed: int, policy: Policy | None = None) -> pd.DataFrame:
        """Return `count` patients from `seed`; under a `policy`, `Y` has no noise."""
        rng = np.random.default_rng(seed)
        data = pd.DataFrame(rng.normal(size=(count, 5)), columns=HISTORY.split(" + "))
        outcome = data.X1 + 0.5 * data.X2**2 + np.sin(data.X3)
        for stage, assign in enumerate(self.assign, 1):
            if stage == 2:
                data["Z"] = 0.5 * data.X1 + 0.2 * (data.A1 - 3) + 0.8 * rng.normal(size=count)
                outcome = outcome + 0.5 * data.Z
            dose = np.clip(assign(data, rng), 0, 6)
            dose = np.asarray(policy(data, stage, dose) if policy else dose, float)
            outcome = outcome + self.effect[stage - 1](dose - self.best[stage - 1](data))
            data[f"A{stage}"] = dose
        return data.assign(Y=outcome + (0 if policy else rng.normal(size=count)))

    def compute_value(self, policy: Policy) -> float:
        """Return the mean outcome under `policy`, with the baseline's sampling error removed."""
        data = self.sample(TEST_SIZE, 10**6, policy)
        return float((data.Y - data.X1 - 0.5 * data.X2**2 - np.sin(data.X3)).mean() + 0.5)


def assign_normal(data, rng):
    return 3 + 0.5 * data.X1 - 0.3 * data.X3 + 1.2 * rng.normal(size=len(data))


def assign_skewed(data, rng):
    """A quarter at 0; the others log-normal, and rounded to 0.25."""
    is_treated = rng.logistic(size=len(data)) < 1.2 + 0.6 * data.X1
    dose = np.exp(0.6 + 0.15 * data.X1 - 0.1 * data.X3 + 0.55 * rng.normal(size=len(data)))
    return is_treated * np.round(4 * dose) / 4


def assign_second(data, rng):
    return 3 + 0.4 * data.Z + 0.15 * (data.A1 - 3) + 1.2 * rng.normal(size=len(data))


def compute_bell(distance):
    return 3 * np.exp(-(distance**2) / 1.5)


def compute_toxicity(distance):
    """A slow rise to the best dose, and a steep fall to a floor beyond it."""
    return 3 * np.exp(-(distance**2) / np.where(distance < 0, 4, 0.8))


DESIGNS = {
    "quadratic": Design(
        (assign_normal,), (lambda d: 3 + 0.5 * d.X1 - 0.4 * d.X2,), (lambda u: -0.5 * u**2,), 3
    ),
    "bell": Design(
        (assign_normal,), (lambda d: 2.5 + 0.3 * d.X1 + 0.5 * d.X2,), (compute_bell,), 3
    ),
    "skewed, zeros": Design(
        (assign_skewed,), (lambda d: 2 + 0.4 * d.X1 - 0.3 * d.X2,), (compute_toxicity,), 1.5
    ),
    "two stages": Design(
        (assign_normal, assign_second),
        (lambda d: 3 + 0.5 * d.X2, lambda d: 2.8 + 0.5 * d.Z),
        (compute_bell, compute_toxicity),
        3,
    ),
}


def fit_three_bins(design: Design, data: pd.DataFrame) -> Policy:
    """Return the default fit to each dose's tertiles, which gives a bin's mean dose."""
    stages, means, names = range(1, len(design.assign) + 1), {}, {}
    for stage in stages:
        bins = pd.qcut(data[f"A{stage}"], 3, labels=False, duplicates="drop")
        means[stage], names[f"B{stage}"] = data[f"A{stage}"].groupby(bins).mean(), bins
    formulas = [f[:-2] + f"B{stage}" for stage, f in enumerate(design.formulas, 1)]
    fit = fit_dtr(*formulas, data=data.assign(**names), treatments=list(names), n_boot=0)

    def recommend(history, stage, _):
        if stage == 2:
            history = history.assign(B1=history.A1.map({m: b for b, m in means[1].items()}))
        return fit.predict(history, stage).map(means[stage])

    return recommend


def run_replication(design: Design, count: int, seed: int, truths: dict) -> dict[str, float]:
    """Return the regrets, and each value's error and coverage, for one sample."""
    data, stage_count = design.sample(count, seed), len(design.assign)
    fits = {
        name: fit_dtr(
            *design.formulas, data=data, doses=(0, 6), n_folds=FOLD_COUNT, n_boot=0, **options
        )
        for name, options in {"default": {}, "dWOLS": {"method": "dwols"}}.items()
    }
    policies = {name: lambda h, s, _, f=fit: f.predict(h, s) for name, fit in fits.items()}
    policies["three bins"] = fit_three_bins(design, data)
    values = {name: design.compute_value(policy) for name, policy in policies.items()}
    row = {f"regret, {name}": truths["best"] - value for name, value in values.items()}
    regimes = {
        "learned": "learned",
        "fixed": (design.fixed_dose,) * stage_count,
        "shift": (DoseShift(0.5),) * stage_count,
    }
    for name, regime in regimes.items():
        value, truth = fits["default"].value_of(regime), truths.get(name, values["default"])
        lower, upper = value.conf_int()
        row |= {
            f"coverage, {name}": lower <= truth <= upper,
            f"error, {name}": value.estimate - truth,
            f"se, {name}": value.se,
            f"half-width, {name}": (upper - lower) / 2,
        }
    return row


def measure_cost(design: Design, count: int) -> tuple[float, float]:
    """Return the least CPU seconds of a dose fit, and of a fit to the dose cut at its median."""
    data, seconds = design.sample(count, 0), []
    names = [name for name in ("A1", "A2") if name in data]
    binary = data.assign(**{name: data[name] > data[name].median() for name in names})
    for table, doses in ((data, (0, 6)), (binary, None)):
        times = []
        for _ in range(5 if count < 10_000 else 1):
            start = time.process_time()
            fit_dtr(*design.formulas, data=table, doses=doses)
            times.append(time.process_time() - start)
        seconds.append(min(times))
    return seconds[0], seconds[1]


def main(replication_count: int = 200, patient_count: int = 2_500) -> None:
    """Print each design's means over `replication_count` samples of `patient_count`."""
    warnings.simplefilter("ignore")
    for name, design in DESIGNS.items():
        truths = {
            "best": design.compute_value(lambda h, s, _, d=design: d.best[s - 1](h).clip(0, 6)),
            "fixed": design.compute_value(lambda h, s, a, d=design: 0 * a + d.fixed_dose),
            "shift": design.compute_value(lambda h, s, a: np.clip(a + 0.5, 0, 6)),
        }
        seeds = range(replication_count)
        rows = pd.DataFrame([run_replication(design, patient_count, s, truths) for s in seeds])
        cost = "CPU seconds: dose {:.3f}, plain {:.3f}".format(*measure_cost(design, patient_count))
        print(f"{name}; {cost}\n{rows.mean().round(4).to_string()}\n", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
