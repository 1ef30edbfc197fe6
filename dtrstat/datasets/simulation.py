"""A data-generating design that scores regimes against its known truth."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from dtrstat.datasets.regimes import make_policy
from dtrstat.datasets.rollout import Population
from dtrstat.datasets.stage import Stage
from dtrstat.utils.errors import DTRError
from dtrstat.utils.validation import validate_integer

SCORING_PATIENTS = 20_000
_OPTIMUM_BATCHES = 20
# Separate streams, so that a regime is never scored on the patients it was learned from.
_SAMPLE, _SCORE, _OPTIMUM = range(3)


class Simulation:
    """Simulated patients, and the true value of any regime for treating them.

    Args:
        name: A label for tables.
        stages: The decisions, in time order.
        maximize: False if a lower sum of outcomes is better.
        options: Further arguments that `fit_dtr` needs for these data.

    Attributes:
        options: The arguments that complete
            `fit_dtr(*sim.formulas, data=sim.sample(500), **sim.options)`.
    """

    def __init__(
        self,
        name: str,
        stages: Sequence[Stage],
        *,
        maximize: bool = True,
        options: dict[str, Any] | None = None,
    ) -> None:
        if not isinstance(stages, list | tuple) or not all(isinstance(s, Stage) for s in stages):
            raise DTRError("`stages` must be a list of Stage objects, in time order.")
        if not any(stage.outcome for stage in stages):
            raise DTRError("No stage has an outcome. Give `outcome` and `mean` to at least one.")
        self.name, self.stages, self.maximize = name, tuple(stages), maximize
        self._extra_options = dict(options or {})
        self._sign = 1 if maximize else -1
        self._scoring_population: Population | None = None

    def __repr__(self) -> str:
        return f"<Simulation {self.name!r}: {', '.join(s.treatment for s in self.stages)}>"

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_scoring_population": None}

    @cached_property
    def formulas(self) -> tuple[str, ...]:
        """One formula a stage, with every history column as a linear term."""
        flags = {stage.eligible for stage in self.stages}
        terms = [column for column in self.sample(1).columns if column not in flags]
        return tuple(
            f"{_quote_column(stage.outcome or '')} ~ ".lstrip()
            + " + ".join(map(_quote_column, terms[: terms.index(stage.treatment) + 1]))
            for stage in self.stages
        )

    @property
    def options(self) -> dict[str, Any]:
        """What `fit_dtr` needs besides the formulas and the data."""
        numbered = list(enumerate(self.stages, start=1))
        options: dict[str, Any] = {}
        if any(stage.treatment != f"A{t}" for t, stage in numbered):
            options["treatments"] = [stage.treatment for stage in self.stages]
        if eligible := {t: stage.eligible for t, stage in numbered if stage.eligible}:
            options["eligible"] = eligible
        if not self.maximize:
            options["maximize"] = False
        return options | self._extra_options

    def sample(self, n: int, random_state: int = 0, *, regime: Any = "observed") -> pd.DataFrame:
        """Records of `n` patients treated under `regime`, seeded by `random_state`."""
        _validate_sample_options(n, random_state)
        population = Population(self.stages, self._sign, n, (_SAMPLE, random_state))
        return population.build_frame(population.roll_out(make_policy(regime, self.stages))).copy()

    def value(self, regime: Any, n: int = SCORING_PATIENTS, random_state: int = 0) -> float:
        """The expected sum of outcomes if everyone followed `regime`.

        A regime is anything with `predict(data, stage)`, a tuple with one label or one function
        of the history a stage, or "observed". Where the optimum is known, this is the optimal
        value less the regret, which is far more precise than an average of `n` outcomes.
        """
        if self._has_known_optimum:
            return self.optimal_value - self._sign * self.regret(regime, n, random_state)
        policy = make_policy(regime, self.stages)
        return self._get_population(n, random_state).roll_out(policy).expected_outcome

    def regret(self, regime: Any, n: int = SCORING_PATIENTS, random_state: int = 0) -> float:
        """How much worse than the optimum `regime` is; never negative.

        `n` patients, seeded by `random_state`, are simulated under the regime. The regret is the
        sum over stages of each decision's expected loss against the optimal arm.
        """
        self._require_optimum()
        policy = make_policy(regime, self.stages)
        return self._get_population(n, random_state).roll_out(policy, regret=True).regret

    @cached_property
    def optimal_value(self) -> float:
        """The value of the optimal regime, from the expected outcomes of 400,000 patients."""
        policy = make_policy(self.optimal_regime, self.stages)
        batches = (
            Population(self.stages, self._sign, SCORING_PATIENTS, (_OPTIMUM, batch))
            for batch in range(_OPTIMUM_BATCHES)
        )
        return float(np.mean([batch.roll_out(policy).expected_outcome for batch in batches]))

    @property
    def optimal_regime(self) -> tuple[Callable[[pd.DataFrame], NDArray[Any]], ...]:
        """For each stage, the function from a table of histories to the best treatments."""
        self._require_optimum()
        return tuple(partial(_select_optimal_arms, stage, self._sign) for stage in self.stages)

    @property
    def _has_known_optimum(self) -> bool:
        return all(stage.future is not None for stage in self.stages[:-1])

    def _require_optimum(self) -> None:
        if not self._has_known_optimum:
            raise DTRError(
                f"The optimum of {self.name!r} is unknown. Give every stage but the last a "
                "`future`, or compare regimes with `value`."
            )

    def _get_population(self, n: int, random_state: int) -> Population:
        _validate_sample_options(n, random_state)
        population, seed = self._scoring_population, (_SCORE, random_state)
        if population is None or (population.n, population.seed) != (n, seed):
            population = self._scoring_population = Population(self.stages, self._sign, n, seed)
        return population


def _select_optimal_arms(stage: Stage, sign: int, history: pd.DataFrame) -> NDArray[Any]:
    patients = {str(name): column.to_numpy() for name, column in history.items()}
    try:
        values = sign * stage.arm_values(patients, len(history))
    except KeyError as error:
        raise DTRError(
            f"The optimal rule for {stage.treatment!r} needs the column {error}. "
            "Pass the whole history."
        ) from error
    return np.array(stage.arms)[values.argmax(axis=0)]


def _validate_sample_options(n: int, random_state: int) -> None:
    validate_integer("n", n, 1, 10**9)
    validate_integer("random_state", random_state, 0, 2**32 - 1)


def _quote_column(name: str) -> str:
    return name if not name or name.isidentifier() else f"`{name}`"
