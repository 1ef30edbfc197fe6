"""A simulated two-stage cohort whose hospitals confound treatment and outcome."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from dtrstat.utils.typing import FloatArray, IntArray

type ArmChooser = Callable[[pd.DataFrame, int], IntArray]


@dataclass(frozen=True)
class HospitalSimulation:
    """Each hospital has one standard normal trait, and `*_sd` is its slope in each model.

    Attributes:
        preference_sd: In the log odds of arm 1, at both stages.
        outcome_sd: In each stage's outcome, whose noise has a standard deviation of 1.
        effect_sd: In the effect of arm 1 at stage 1.
        case_mix_sd: In the covariate x0.
        size_skew: The standard deviation of the log of the hospitals' sizes.
    """

    level_count: int
    preference_sd: float = 0.7
    outcome_sd: float = 0.5
    effect_sd: float = 0.0
    case_mix_sd: float = 0.0
    size_skew: float = 0.0
    arm_count: int = 2
    covariate_count: int = 10

    @property
    def formulas(self) -> tuple[str, str]:
        """The two stages' formulas."""
        terms = " + ".join([*(f"x{j}" for j in range(self.covariate_count)), "C(hospital)"])
        return f"Y1 ~ {terms} + A1", f"Y2 ~ {terms} + Y1 + A1 + A2"

    @cached_property
    def traits(self) -> pd.Series:
        """Each hospital's trait, by its name."""
        names = [f"H{k:05}" for k in range(self.level_count)]
        return pd.Series(np.random.default_rng(1).standard_normal(self.level_count), names)

    def sample_patients(
        self, row_count: int, seed: int = 0, choose_arms: ArmChooser | None = None
    ) -> pd.DataFrame:
        """Return `row_count` patients, treated by `choose_arms` or else as their hospital does."""
        rng, sizes = (
            np.random.default_rng(seed),
            np.random.default_rng(2).normal(size=len(self.traits)),
        )
        codes = rng.choice(self.level_count, row_count, p=softmax(self.size_skew * sizes))
        trait, x = (
            self.traits.to_numpy()[codes],
            rng.standard_normal((self.covariate_count, row_count)),
        )
        x[0] += self.case_mix_sd * trait
        data = pd.DataFrame({f"x{j}": column for j, column in enumerate(x)})
        data["hospital"] = self.traits.index[codes]
        effects: list[FloatArray] = [x[1] + self.effect_sd * trait, x[3] - 0.3]
        for stage, confounder in ((1, x[0]), (2, x[2])):
            utilities = rng.gumbel(size=(self.arm_count, row_count))
            utilities[1] += self.preference_sd * trait + 0.5 * confounder
            arm = choose_arms(data, stage) if choose_arms else utilities.argmax(axis=0)
            mean = self.outcome_sd * trait + confounder + (arm == 1) * effects[stage - 1]
            data[f"A{stage}"], data[f"Y{stage}"] = arm, mean + rng.standard_normal(row_count)
        return data

    def compute_true_value(self, fit: Any, training: pd.DataFrame) -> float:
        """Return the value of `fit`; a hospital that `training` lacks is read as its smallest."""
        counts = training["hospital"].value_counts()

        def choose_arms(data: pd.DataFrame, stage: int) -> IntArray:
            names = data["hospital"].where(data["hospital"].isin(counts.index), counts.idxmin())
            return np.asarray(fit.predict(data.assign(hospital=names), stage), np.intp)

        # The same patients under arm 0, whose mean is known, remove most of the simulation error.
        regime, control = (
            self.sample_patients(200_000, 10**6, chooser)[["Y1", "Y2"]].to_numpy().sum(axis=1)
            for chooser in (choose_arms, lambda data, _: np.zeros(len(data), np.intp))
        )
        return float((regime - control).mean()) + self.compute_static_value(0)

    def compute_static_value(self, arm: int) -> float:
        """Return the value of giving `arm` at both stages."""
        sizes = softmax(self.size_skew * np.random.default_rng(2).normal(size=len(self.traits)))
        slope = 2 * self.outcome_sd + self.case_mix_sd + (arm == 1) * self.effect_sd
        return float(slope * (sizes @ self.traits)) - 0.3 * (arm == 1)
