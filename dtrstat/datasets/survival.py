"""Simulated two-stage cohorts with a censored survival time, and their true values."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, ndtri

from dtrstat.utils.errors import DTRError
from dtrstat.utils.typing import FloatArray
from dtrstat.utils.user_policy import evaluate_user_policy
from dtrstat.utils.validation import validate_integer

_TRUTH_SEED = 2**31


def draw_weibull(log_scale: FloatArray, quantile: FloatArray) -> FloatArray:
    """Return the `quantile` of Weibull times of shape 1.2, with scale 20 exp(`log_scale`)."""
    return 20 * np.exp(log_scale) * (-np.log1p(-quantile)) ** (1 / 1.2)


def draw_log_normal(log_scale: FloatArray, quantile: FloatArray) -> FloatArray:
    """Return the `quantile` of log-normal times, with median 12 exp(`log_scale`)."""
    return 12 * np.exp(log_scale + 0.6 * ndtri(quantile))


def draw_with_cure(log_odds: FloatArray, quantile: FloatArray) -> FloatArray:
    """Return the `quantile` of times that are infinite for the cured, who have 2 `log_odds`."""
    share = quantile / expit(1 - 2 * log_odds)
    return np.where(share < 1, draw_weibull(np.full(len(share), -0.5), share % 1), np.inf)


def _compute_contrast(history: pd.DataFrame, stage: int) -> FloatArray:
    """Return the effect of treatment 1 at `stage`, for the patients of `history`."""
    return (0.1 + 0.5 * history["marker"] if stage == 1 else 0.1 - 0.5 * history["toxicity"]).values


@dataclass(frozen=True)
class SurvivalSimulation:
    """A simulated cohort with two decisions between treatments 0 and 1, in months.

    `A1 = 1` is best where `marker` > -0.2, and `A2 = 1` where `toxicity` < 0.2. `risk` shortens
    survival, and `age` does nothing. All four are standardised. Those alive and uncensored at
    `decision_months` face the second decision.

    Args:
        draw_time: From a prognostic score and a uniform quantile to the time left to live.
        decision_month: The time of the second decision; None for one that varies by patient.
        confounding: The log odds of treatment 1 for a unit of `risk`; 0 is a trial.
        censoring_rate: The hazard of censoring a month, for an average patient.
        censoring_effect: Its log hazard ratio for a unit of `risk`, and half that for `toxicity`.
        horizon, estimand: As in `fit_dtr`.
        resolution: Times are rounded up to a multiple of this, which makes ties; 0 for none.

    Examples:
        >>> simulation = datasets.SurvivalSimulation()
        >>> fit = fit_dtr(*simulation.formulas, data=simulation.sample(1000), **simulation.options)
        >>> simulation.true_value(fit) > simulation.true_value("observed")
        True
    """

    draw_time: Callable[[FloatArray, FloatArray], FloatArray] = draw_weibull
    decision_month: float | None = None
    confounding: float = 0.0
    censoring_rate: float = 0.015
    censoring_effect: float = 0.5
    horizon: float = 36
    estimand: str = "rmst"
    resolution: float = 0

    @property
    def formulas(self) -> tuple[str, str]:
        """One a stage, for `fit_dtr`."""
        history = "age + risk + marker"
        interim = "toxicity" + " + decision_months" * (self.decision_month is None)
        return f"~ {history} + A1", f"Surv(months, died) ~ {history} + {interim} + A1 + A2"

    @property
    def options(self) -> dict[str, Any]:
        """The other arguments of `fit_dtr`."""
        time = "decision_months" if self.decision_month is None else self.decision_month
        return {"horizon": self.horizon, "estimand": self.estimand, "decision_times": {2: time}}

    def sample(self, n: int, seed: int = 0) -> pd.DataFrame:
        """`n` patients under observed care, drawn from `seed`, with what censoring hides empty."""
        rng = np.random.default_rng(seed)
        data = self._simulate_cohort(n, "observed", rng)
        time, start = data["months"].to_numpy(), data["decision_months"].to_numpy()
        rate = self.censoring_rate * np.exp(self.censoring_effect * data["risk"].to_numpy())
        later_rate = rate * np.exp(self.censoring_effect * data["toxicity"].to_numpy() / 2)
        with np.errstate(divide="ignore"):
            first, second = rng.standard_exponential((2, n)) / [rate, later_rate]
        is_reached = (self._round_up(first) >= start) & (start < 2 * self.horizon)
        limit = self._round_up(np.where(is_reached, start + second, first))
        limit = np.minimum(limit, 2 * self.horizon)
        data["months"], data["died"] = np.minimum(time, limit), (time <= limit).astype(int)
        data.loc[~is_reached, ["decision_months", "toxicity", "A2"]] = np.nan
        return data

    def true_value(self, regime: Any, n: int = 100_000) -> float:
        """The estimand under `regime`, from `n` uncensored patients who are the same in each call.

        Args:
            regime: "optimal", "observed", a fit, or a label or a function of the history a stage.
            n: The Monte Carlo sample size.
        """
        if self.estimand == "survival":
            return float(self.true_survival(regime, [self.horizon], n).iloc[0])
        time = self._simulate_cohort(n, regime, np.random.default_rng(_TRUTH_SEED))["months"]
        return float(time.clip(upper=self.horizon).mean())

    def true_survival(self, regime: Any, times: Any, n: int = 100_000) -> pd.Series:
        """The probability of surviving each of `times`; `regime` and `n` are as in `true_value`."""
        time = self._simulate_cohort(n, regime, np.random.default_rng(_TRUTH_SEED))["months"]
        return pd.Series({t: (time > t).mean() for t in times}, name="survival")

    def regret(self, regime: Any, n: int = 100_000) -> float:
        """The optimal value less that of `regime`; `regime` and `n` are as in `true_value`."""
        return self.true_value("optimal", n) - self.true_value(regime, n)

    def _round_up(self, time: FloatArray) -> FloatArray:
        return np.ceil(time / self.resolution) * self.resolution if self.resolution else time

    def _simulate_cohort(self, n: int, regime: Any, rng: np.random.Generator) -> pd.DataFrame:
        """Return `n` uncensored patients under `regime`."""
        n = validate_integer("n", n, 1, 10**8)
        (age, risk, marker, noise, delay), quantiles = rng.normal(size=(5, n)), rng.random((4, n))
        data = pd.DataFrame({"age": age, "risk": risk, "marker": marker})
        data["A1"] = self._choose_arms(regime, 1, data, quantiles[0])
        score = data["A1"].to_numpy() * _compute_contrast(data, 1) - 0.4 * risk
        first_time = self._round_up(self.draw_time(score, quantiles[1]))
        if self.decision_month is None:
            start = self._round_up(6 * np.exp(score + 0.4 * delay))
        else:
            start = np.full(n, float(self.decision_month))
        is_alive = first_time > start
        later = data.assign(decision_months=start, toxicity=0.6 * risk + 0.8 * noise)[is_alive]
        later["A2"] = self._choose_arms(regime, 2, later, quantiles[2, is_alive])
        score = score[is_alive] + later["A2"].to_numpy() * _compute_contrast(later, 2)
        second_time = self.draw_time(score - 0.2 * noise[is_alive], quantiles[3, is_alive])
        first_time[is_alive] = start[is_alive] + self._round_up(second_time)
        return data.join(later[["decision_months", "toxicity", "A2"]]).assign(months=first_time)

    def _choose_arms(
        self, regime: Any, stage: int, history: pd.DataFrame, quantile: FloatArray
    ) -> FloatArray:
        """Return the arms of `regime` at `stage`; `quantile` randomises those of observed care."""
        if isinstance(regime, str) and regime == "optimal":
            arms = _compute_contrast(history, stage) > 0
        elif isinstance(regime, str) and regime == "observed":
            arms = quantile < expit(self.confounding * history["risk"].to_numpy())
        elif hasattr(regime, "predict"):
            arms = regime.predict(history, stage)
        elif isinstance(regime, tuple | list) and len(regime) == 2:
            get_history = partial(pd.DataFrame.copy, history)
            arms = evaluate_user_policy(regime[stage - 1], get_history, len(history), stage)
        else:
            raise DTRError(
                f"`regime` must be 'optimal', 'observed', a fit or a pair; got {regime!r:.80}."
            )
        return np.broadcast_to(np.asarray(arms, int), len(history))
