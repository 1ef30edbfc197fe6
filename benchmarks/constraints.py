"""Budgets and limits: the share of the constrained optimum's gain, the excess, and the cost."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from time import process_time
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import expit
from scipy.stats import norm

from benchmarks.study import is_covered, parse_arguments, print_table, run_replicates
from dtrstat import Budget, DTRResults, MeanLimit, fit_dtr

FORMULAS = ("Y1 ~ x1 + x2 + x3 + x4 + x5 + A1", "Y2 ~ x1 + x2 + x3 + x4 + x5 + A1 + w + A2")
BASE_RISK, SECOND_STAGE_RISK, TEST_PATIENT_COUNT = 0.05, 0.1, 100_000


@dataclass(frozen=True)
class Design:
    """A confounded study, in which the first treatment has `effect` and moves `w` by `shift`.

    The second treatment has effect 0.5 + `w`. Both treatments raise the risk of `toxicity`.
    """

    constraints: tuple[Budget | MeanLimit, ...]
    stage_count: int = 1
    shift: float = 0.0
    effect: Callable[[pd.DataFrame], Any] = lambda data: 1 + data.x1 + 0.5 * data.x2

    def simulate_cohort(
        self, patient_count: int, seed: int, fit: DTRResults | None = None
    ) -> pd.DataFrame:
        """Return patients under observed care or `fit`, with their true `gain` and `risk`."""
        rng = np.random.default_rng(seed)
        data = pd.DataFrame(rng.normal(size=(patient_count, 5))).set_axis(
            [f"x{j}" for j in range(1, 6)], axis=1
        )
        noise, uniform = rng.normal(size=(3, patient_count)), rng.random((3, patient_count))
        observed = uniform[0] < expit(0.6 * data.x1 - 0.4 * data.x3)
        data["A1"] = (fit.predict(data, 1) if fit else observed).astype(int)
        data["gain"] = data.A1 * self.effect(data)
        data["Y1"] = data.x1 + data.x3 + data.gain + noise[0]
        data["risk"] = BASE_RISK + data.A1 * compute_added_risk(data)
        if self.stage_count == 2:
            data["w"] = 0.5 * data.x2 + self.shift * data.A1 + noise[1]
            observed = uniform[1] < expit(0.5 * data.w - 0.3 * data.x1)
            data["A2"] = (fit.predict(data, 2) if fit else observed).astype(int)
            data["Y2"] = data.x1 + data.A2 * (0.5 + data.w) + noise[2]
            data["gain"] += data.A2 * (0.5 + data.w)
            data["risk"] += SECOND_STAGE_RISK * data.A2
        return data.assign(toxicity=(uniform[2] < data.risk).astype(int))

    def fit_regime(self, data: pd.DataFrame, is_constrained: bool = True) -> DTRResults:
        """Fit `data`, with the design's constraints if `is_constrained`."""
        constraints, formulas = self.constraints * is_constrained, FORMULAS[: self.stage_count]
        return fit_dtr(*formulas, data=data, constraints=constraints, n_boot=0, progress=False)

    def list_uses(self, data: pd.DataFrame) -> list[tuple[float, float]]:
        """Return each constraint's true mean in `data`, with its limit."""
        return [
            (data[f"A{c.stage}"].mean(), c.max_share)
            if isinstance(c, Budget)
            else (data.risk.mean(), c.max_mean)
            for c in self.constraints
        ]


def compute_added_risk(data: pd.DataFrame) -> Any:
    """Return the first treatment's effect on the risk of toxicity in `data`."""
    return 0.4 * expit(data.x3 + 0.5 * data.x1)


@cache
def compute_optimal_gain(design: Design) -> float:
    """Return the best gain over no treatment in `design`: the minimum of its Lagrangian dual."""
    data = design.simulate_cohort(TEST_PATIENT_COUNT, 0)
    effect, risk = np.asarray(design.effect(data)), compute_added_risk(data).to_numpy()

    def compute_dual(multipliers: np.ndarray) -> float:
        prices, total = np.zeros(3), 0.0  # Of toxicity, then of each stage's treatment.
        for constraint, multiplier in zip(design.constraints, multipliers, strict=True):
            is_budget = isinstance(constraint, Budget)
            prices[constraint.stage if is_budget else 0] = multiplier
            limit = constraint.max_share if is_budget else constraint.max_mean - BASE_RISK
            total += multiplier * limit
        values = np.array([0 * effect, effect - prices[0] * risk - prices[1]])
        if design.stage_count == 2:
            mean = 0.5 + 0.5 * data.x2.to_numpy() - prices[0] * SECOND_STAGE_RISK - prices[2]
            means = np.array([mean, mean + design.shift])
            values += means * norm.cdf(means) + norm.pdf(means)
        return total + values.max(axis=0).mean()

    count = len(design.constraints)
    return float(minimize(compute_dual, np.ones(count), bounds=[(0, None)] * count).fun)


DESIGNS = {
    "budget": Design((Budget(1, 1, 0.3),)),
    "budget, everyone benefits": Design(
        (Budget(1, 1, 0.3),), effect=lambda data: 0.3 + 0.6 * expit(2 * data.x1)
    ),
    "mean limit": Design((MeanLimit("toxicity", 0.12),)),
    "budget and mean limit": Design((Budget(1, 1, 0.35), MeanLimit("toxicity", 0.11))),
    "later budget, demand raised": Design((Budget(2, 1, 0.3),), 2, 1.0),
    "later budget, demand lowered": Design((Budget(2, 1, 0.3),), 2, -1.0),
    "two budgets": Design((Budget(1, 1, 0.3), Budget(2, 1, 0.3)), 2, 1.0),
    "mean limit, two stages": Design((MeanLimit("toxicity", 0.17),), 2, 0.5),
}


def measure_regime(seed: int, name: str) -> dict[str, float]:
    """Return the gain over the optimum's, and the excess on new patients, for the design `name`."""
    design = DESIGNS[name]
    fit = design.fit_regime(design.simulate_cohort(5000, seed))
    new = design.simulate_cohort(TEST_PATIENT_COUNT, 0, fit)
    excess = 100 * np.array([mean - limit for mean, limit in design.list_uses(new)])
    return {
        "% of optimal gain": 100 * new.gain.mean() / compute_optimal_gain(design),
        "excess, points": excess.mean(),
        "positive part": max(excess.max(), 0),
    }


def measure_coverage(seed: int, name: str) -> dict[str, float]:
    """Return whether the intervals of the design `name` cover the fitted regime's true means."""
    design = DESIGNS[name]
    fit = design.fit_regime(design.simulate_cohort(2500, seed))
    new = design.simulate_cohort(TEST_PATIENT_COUNT, 0, fit)
    attained = fit.summary().constraints[-1].attained
    return {
        "value": is_covered(fit.value.conf_int(), new.gain.mean()),
        "error / se": (fit.value.estimate - new.gain.mean()) / fit.value.se,
        "attained": is_covered(attained[1:], design.list_uses(new)[-1][0]),
    }


def measure_time_ratio(design: Design, patient_count: int, repeat_count: int) -> float:
    """Return the least CPU time of a constrained fit of `design` over that of a plain one."""
    data, times = design.simulate_cohort(patient_count, 1), np.empty((repeat_count, 2))
    for index in np.ndindex(times.shape):
        start = process_time()
        design.fit_regime(data, is_constrained=bool(index[1]))
        times[index] = process_time() - start
    plain, constrained = times.min(axis=0)
    return constrained / plain


def main() -> None:
    """Print the tables."""
    run, rows = parse_arguments(__doc__, 40), {}
    for name, design in DESIGNS.items():
        rows[name] = run_replicates(measure_regime, run, name).mean()
        rows[name]["time, n = 2,500"] = measure_time_ratio(design, 2500, 5)
        rows[name]["time, n = 250,000"] = measure_time_ratio(design, 250_000, 1)
    print_table("Constrained regimes, n = 5,000", pd.DataFrame(rows).T, 2)
    names = ("budget", "mean limit", "later budget, demand raised")
    coverage = {name: run_replicates(measure_coverage, run, name).mean() for name in names}
    print_table("Coverage, n = 2,500", pd.DataFrame(coverage).T, 2)


if __name__ == "__main__":
    main()
