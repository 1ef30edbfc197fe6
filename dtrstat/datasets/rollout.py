"""Simulate patients through the stages under a regime."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.random import PCG64, RandomState
from numpy.typing import NDArray

from dtrstat.datasets.regimes import Policy
from dtrstat.datasets.stage import Patients, Stage
from dtrstat.utils.arm_arrays import take_per_patient
from dtrstat.utils.errors import DTRError
from dtrstat.utils.typing import BoolArray, FloatArray, IntArray

_COVARIATES, _TREATMENT, _OUTCOME = range(3)


@dataclass
class Rollout:
    """The trajectories of one population under one regime."""

    columns: dict[str, NDArray[Any]]
    recorded: dict[str, BoolArray] = field(default_factory=dict)  # Incomplete columns only.
    expected_outcome: float = 0.0
    regret: float = 0.0


class Population:
    """Patients with fixed baseline covariates and noise, so that only the regime varies.

    Each step draws from a stream of its own, which keeps the random numbers common to all
    regimes. `RandomState` is used because numpy promises never to change its algorithms.
    """

    def __init__(self, stages: Sequence[Stage], sign: int, n: int, seed: tuple[int, ...]) -> None:
        self.stages, self.sign, self.n, self.seed = stages, sign, n, seed
        self._baseline = self._draw_covariates(1, {})
        for column in self._baseline.values():
            column.flags.writeable = False

    def roll_out(self, policy: Policy | None, *, regret: bool = False) -> Rollout:
        """Simulate under `policy` (None for observed care), and with `regret` accumulate that."""
        rollout = Rollout({})
        columns = rollout.columns
        for number, stage in enumerate(self.stages, start=1):
            covariates = self._baseline if number == 1 else self._draw_covariates(number, columns)
            columns.update(covariates)
            eligible = None if stage.eligible is None else columns[stage.eligible].astype(bool)
            arm = self._select_arms(number, rollout, eligible, policy)
            if regret:
                regrets = take_per_patient(self._get_regrets(number, columns), arm)
                rollout.regret += float(_zero_ineligible(eligible, regrets).mean())
            columns[stage.treatment] = np.array(stage.arms)[arm]
            if eligible is not None:
                unmeasured = covariates if stage.ineligible_mean is None else ()
                masked_columns = {*unmeasured, stage.treatment} - {str(stage.eligible)}
                rollout.recorded.update(dict.fromkeys(masked_columns, eligible))
            if regret and number == len(self.stages):
                break
            if stage.outcome is not None and stage.mean is not None:
                mean = np.zeros(self.n) + stage.mean(columns)
                if eligible is not None and stage.ineligible_mean is not None:
                    history = {name: x for name, x in columns.items() if name != stage.treatment}
                    mean, eligible = np.where(eligible, mean, stage.ineligible_mean(history)), None
                rollout.expected_outcome += float(_zero_ineligible(eligible, mean).mean())
                outcome = stage.noise(mean, self._make_rng(number, _OUTCOME))
                columns[stage.outcome] = _zero_ineligible(eligible, outcome)
        return rollout

    def build_frame(self, rollout: Rollout, rows: BoolArray | None = None) -> pd.DataFrame:
        """Return the columns of `rollout` so far, for the patients in the mask `rows`."""
        columns = {**rollout.columns, **self._baseline_series}
        frame = pd.DataFrame(columns, index=pd.RangeIndex(self.n), copy=False)
        if rows is not None:
            frame = frame.take(np.flatnonzero(rows))
        for name, recorded in rollout.recorded.items():
            frame[name] = frame[name].where(recorded if rows is None else recorded[rows])
        return frame

    def _select_arms(
        self, number: int, rollout: Rollout, eligible: BoolArray | None, policy: Policy | None
    ) -> IntArray:
        if policy is None:
            rng = self._make_rng(number, _TREATMENT)
            return self.stages[number - 1].observed_care(rollout.columns, self.n, rng)
        history = partial(self.build_frame, rollout, eligible)
        if eligible is None:
            return policy(number, history, self.n)
        arm = np.zeros(self.n, dtype=np.intp)
        if eligible.any():
            arm[eligible] = policy(number, history, int(eligible.sum()))
        return arm

    def _draw_covariates(self, number: int, patients: Patients) -> dict[str, NDArray[Any]]:
        stage = self.stages[number - 1]
        rng = self._make_rng(number, _COVARIATES)
        drawn = stage.covariates(self.n, patients, rng) if stage.covariates else {}
        covariates = {name: np.asarray(column) for name, column in drawn.items()}
        for name, column in covariates.items():
            if column.shape != (self.n,):
                raise DTRError(
                    f"Stage {number}: covariate {name!r} has shape {column.shape}. "
                    f"Return one value for each of the {self.n:,} patients."
                )
        if stage.eligible is not None and stage.eligible not in {*patients, *covariates}:
            raise DTRError(
                f"Stage {number}: eligible={stage.eligible!r} is not a column. "
                "Return it from the stage's `covariates`."
            )
        return covariates

    def _get_regrets(self, number: int, patients: Patients) -> FloatArray:
        if number == 1:
            return self._first_stage_regrets
        return self._compute_regrets(self.stages[number - 1], patients)

    def _compute_regrets(self, stage: Stage, patients: Patients) -> FloatArray:
        values = self.sign * stage.arm_values(patients, self.n)
        return values.max(axis=0) - values

    @cached_property
    def _first_stage_regrets(self) -> FloatArray:
        return self._compute_regrets(self.stages[0], self._baseline)

    @cached_property
    def _baseline_series(self) -> dict[str, Any]:
        """Baseline text columns, converted once because pandas is slow at it."""
        return {name: pd.Series(x) for name, x in self._baseline.items() if x.dtype.kind in "UO"}

    def _make_rng(self, number: int, step: int) -> RandomState:
        return RandomState(PCG64([number, step, *self.seed]))


def _zero_ineligible(eligible: BoolArray | None, values: NDArray[Any]) -> NDArray[Any]:
    return values if eligible is None else np.where(eligible, values, 0)
