"""Simulated studies whose effects are known for every patient, for `benchmarks.evidence`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from dtrstat import DTRResults, fit_dtr

type Effect = Callable[[pd.DataFrame], Any]

EFFECTS: dict[str, Effect] = {
    "constant": lambda d: 0.3 + 0 * d.x1,
    "linear": lambda d: 0.3 + d.x1 - 0.5 * d.x2,
    "weak curve": lambda d: 0.3 * np.sin(2 * d.x1) + 0.15 * d.x2 * d.x3,
    "quadratic": lambda d: d.x1**2 - 1,
    "step": lambda d: np.sign(d.x1 - 0.3),
    "wave": lambda d: np.sin(3 * d.x1),
    "checkerboard": lambda d: np.sign(d.x1 * d.x2),
    "disc": lambda d: 2.0 * (d.x1**2 + d.x2**2 < 1.4) - 1,
    "ball": lambda d: 2.0 * (d.x1**2 + d.x2**2 + d.x3**2 < 2.4) - 1,
    "oblique step": lambda d: np.sign(d.x1 + d.x2 - d.x3),
}


@dataclass(frozen=True)
class Design:
    """A confounded study in which the last stage's arm 1 adds `effect` to the outcome.

    Attributes:
        has_two_stages: Adds a first stage with an effect of 0.3, ineligible patients and dropout.
        site_count: With sites, they are the clusters, and their effects differ at random.
        has_three_arms: Adds an arm 2 whose effect is 0.2 less half of `effect`.
    """

    effect: str = "constant"
    n: int = 1000
    scale: float = 1.0
    column_count: int = 4
    has_two_stages: bool = False
    site_count: int = 0
    has_three_arms: bool = False
    is_weighted: bool = False
    is_binary: bool = False
    rule: str = "linear"

    def draw_baseline(self, n: int, rng: np.random.Generator) -> pd.DataFrame:
        """Return the covariates of `n` patients, and their `group`."""
        names = [f"x{j + 1}" for j in range(self.column_count)]
        data = pd.DataFrame(rng.normal(size=(n, self.column_count)), columns=names)
        data["x4"] = np.exp(0.7 * data.x4)
        return data.assign(group=np.digitize(data.x1, [-1.3, -0.3, 0.7]), noise=rng.choice(3, n))

    def compute_means(self, data: pd.DataFrame) -> np.ndarray:
        """Return the mean outcome under each last arm, shape (arms, patients), less stage 1's."""
        effect = self.scale * EFFECTS[self.effect](data).to_numpy()
        effects = np.array([0 * effect, effect, 0.2 - effect / 2][: 2 + self.has_three_arms])
        baseline = (data.x2 + 0.5 * np.abs(data.x3)).to_numpy()
        if self.is_binary:
            return 0.2 + 0.1 * np.tanh(baseline) + 0.1 * np.tanh(effects)
        return baseline + effects

    def compute_propensity(self, data: pd.DataFrame) -> np.ndarray:
        """Return each last arm's probability, shape (arms, patients)."""
        odds = np.exp(np.array([0 * data.x2, 0.6 * data.x2, -0.4 * data.x1]))
        odds = odds[: 2 + self.has_three_arms]
        return odds / odds.sum(axis=0)

    def sample(self, seed: int) -> pd.DataFrame:
        """Return one simulated study."""
        rng, n = np.random.default_rng(seed), self.n
        data = self.draw_baseline(n, rng)
        arm = (self.compute_propensity(data).cumsum(axis=0) < rng.random(n)).sum(axis=0)
        if self.has_two_stages:
            arm *= data.x3 > -1
        mean = self.compute_means(data)[arm, np.arange(n)]
        noise = rng.normal(size=n) * np.exp(0.3 * data.x1)
        data["Y"] = 1.0 * (rng.random(n) < mean) if self.is_binary else mean + noise
        data["A2" if self.has_two_stages else "A1"] = arm
        if self.site_count:
            data["site"] = rng.choice(self.site_count, n)
            data["Y"] += (arm - 0.5) * rng.normal(0, 0.4, self.site_count)[data.site]
        if self.has_two_stages:
            data["A1"] = rng.binomial(1, expit(0.5 * data.x3))
            data["A2"] = data.A2.where(data.x3 > -1)
            data["Y"] = (data.Y + 0.3 * data.A1).mask(rng.random(n) < expit(0.5 * data.x2 - 2))
        return data.assign(weight=rng.lognormal(0, 0.6, n))

    def fit(self, data: pd.DataFrame, n_boot: int = 0) -> DTRResults:
        """Fit the regime to `data`, a result of `sample`."""
        terms = " + ".join(f"x{j + 1}" for j in range(self.column_count))
        formulas, options = [f"Y ~ {terms} + A1"], dict[str, Any]()
        if self.has_two_stages:
            formulas = [f"~ {terms} + A1", f"Y ~ {terms} + A1 + A2"]
            options = {"eligible": {2: "x3 > -1"}, "dropout": True}
        options["cluster"] = "site" if self.site_count else None
        options["weights"] = "weight" if self.is_weighted else None
        return fit_dtr(
            *formulas, data=data, rule=self.rule, n_boot=n_boot, progress=False, **options
        )
