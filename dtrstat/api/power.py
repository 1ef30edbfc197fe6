"""The power of a trial's primary analysis, by simulation."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dtrstat.api.evaluate import evaluate_regimes
from dtrstat.api.options import build_runner
from dtrstat.evaluation.value_estimate import check_alpha
from dtrstat.utils.errors import DTRError, DTRWarning, emit_warning
from dtrstat.utils.validation import validate_integer


@dataclass(frozen=True)
class PowerEstimate:
    """The share of simulated trials whose global test rejected.

    Attributes:
        power: That share.
        se: Its Monte Carlo standard error.
        n_trials: The trials simulated.
        failed_count: Those that could not be analysed, which count as not rejecting.
    """

    power: float
    se: float
    n_trials: int
    failed_count: int


def simulate_power(
    simulation: Any,
    n: int,
    *,
    formulas: Sequence[str] | None = None,
    n_trials: int = 1000,
    alpha: float = 0.05,
    random_state: int = 0,
    n_jobs: int | None = None,
    progress: bool | None = None,
    **options: Any,
) -> PowerEstimate:
    """The power of the global test of `evaluate_regimes`, which for two regimes compares the pair.

    Args:
        simulation: A `datasets.Simulation` or a `datasets.SurvivalSimulation`.
        n: The patients in each trial.
        formulas: Those of the planned analysis; by default the simulation's, with all covariates.
        n_trials: The trials to simulate.
        alpha: The level of the test.
        random_state, n_jobs, progress: As in `fit_dtr`.
        **options: For `evaluate_regimes`, such as `regimes` and `tailor_by`; they are added to the
            simulation's own.

    Returns:
        A `PowerEstimate`.
    """
    if not all(hasattr(simulation, name) for name in ("sample", "formulas", "options")):
        raise DTRError(f"`simulation` must be a datasets.Simulation; got {simulation!r:.80}.")
    if "data" in options:
        raise DTRError("simulate_power has no option 'data': `simulation` draws each trial.")
    check_alpha(alpha)
    n = validate_integer("n", n, 2, 10**7)
    n_trials = validate_integer("n_trials", n_trials, 1, 10**6)
    rng = np.random.default_rng(validate_integer("random_state", random_state, 0, 2**32 - 1))
    formulas = [formulas] if isinstance(formulas, str) else formulas or simulation.formulas
    shared = simulation, n, formulas, simulation.options | options
    seeds = rng.integers(2**32, size=n_trials).tolist()
    results = build_runner(n_jobs, progress).map_items(_test_trial, shared, seeds, "Trials")
    errors = [result for result in results if isinstance(result, DTRError)]
    if len(errors) == n_trials:
        raise errors[0]
    if errors:
        emit_warning(
            f"{len(errors):,} of {n_trials:,} simulated trials could not be analysed, and count as "
            f"not rejecting. The first error: {errors[0]}"
        )
    power = sum(isinstance(result, float) and result < alpha for result in results) / n_trials
    return PowerEstimate(power, math.sqrt(power * (1 - power) / n_trials), n_trials, len(errors))


def _test_trial(shared: tuple[Any, int, Sequence[str], dict[str, Any]], seed: int) -> Any:
    """Return the global p-value of the trial drawn from `seed`, or the error that prevented it."""
    simulation, n, formulas, options = shared
    data = simulation.sample(n, seed)
    with warnings.catch_warnings(action="ignore", category=DTRWarning):
        try:
            result = evaluate_regimes(*formulas, data=data, progress=False, **options)
        except DTRError as error:
            return error
        if result.global_test.df:
            return result.global_test.p_value
    return DTRError("The regimes do not differ in any estimate. Give two or more in regimes=.")
