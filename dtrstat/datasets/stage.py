"""One decision in a simulated course of care."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import RandomState
from numpy.typing import NDArray

from dtrstat.datasets.distributions import normal_noise
from dtrstat.utils.errors import DTRError
from dtrstat.utils.typing import FloatArray, IntArray

Patients = Mapping[str, NDArray[Any]]
"""The history so far: one array a column, one entry a patient."""


@dataclass(frozen=True)
class Stage:
    """The covariates, treatment and outcome at one stage of a `Simulation`.

    Attributes:
        treatment: Name of the treatment column.
        arms: Its labels.
        covariates: `(n, patients, rng)` to the new columns, measured before the decision.
        propensity: `patients` to the probabilities of the arms under observed care: an array
            with a column for each arm or, with two arms, the probability of the second.
            By default all arms are equally likely.
        outcome: Name of the outcome that follows the decision, if the stage has one.
        mean: `patients`, this treatment included, to the expected outcome.
        noise: `(mean, rng)` to the recorded outcome, whose expectation must be `mean`.
        future: `patients`, this treatment included, to the expected sum of later outcomes when
            later decisions are optimal. Terms that this treatment cannot change may be left out.
            The optimum is known when every stage but the last has one.
        eligible: A boolean covariate. Where it is false there is no decision, the stage's other
            covariates are empty and its outcome is zero.
        ineligible_mean: `patients`, without this treatment, to the expected outcome of those who
            are not `eligible`, such as responders who are not randomised again. With it, their
            covariates and their outcome, with the same `noise`, are recorded.
    """

    treatment: str
    arms: tuple[Any, ...] = (-1, 1)
    covariates: Callable[[int, Patients, RandomState], Patients] | None = None
    propensity: Callable[[Patients], FloatArray] | None = None
    outcome: str | None = None
    mean: Callable[[Patients], Any] | None = None
    noise: Callable[[FloatArray, RandomState], NDArray[Any]] = normal_noise
    future: Callable[[Patients], Any] | None = None
    eligible: str | None = None
    ineligible_mean: Callable[[Patients], Any] | None = None

    def __post_init__(self) -> None:
        if len(self.arms) < 2 or len(set(self.arms)) < len(self.arms):
            raise DTRError(
                f"Treatment {self.treatment!r} needs two or more different arms; got {self.arms!r}."
            )
        if (self.outcome is None) != (self.mean is None):
            raise DTRError(
                f"Treatment {self.treatment!r}: give both `outcome` and `mean`, or neither."
            )
        if self.ineligible_mean is not None and None in (self.eligible, self.outcome):
            raise DTRError(
                f"Treatment {self.treatment!r}: `ineligible_mean` needs `eligible` and `outcome`."
            )

    def probabilities(self, patients: Patients, n: int) -> FloatArray:
        """Each arm's probability for the `n` `patients` under observed care, shape (n, arms)."""
        shape = (n, len(self.arms))
        if self.propensity is None:
            return np.full(shape, 1 / len(self.arms))
        probability = np.asarray(self.propensity(patients), dtype=float)
        if probability.ndim < 2:
            probability = np.stack([1 - probability, probability], axis=-1)
        valid = probability.shape in (shape, shape[1:]) and (probability >= 0).all()
        if not (valid and np.allclose(probability.sum(axis=-1), 1)):
            raise DTRError(
                f"The propensity of {self.treatment!r} must give each patient {len(self.arms)} "
                "probabilities that sum to 1 or, with two arms, the probability of the second."
            )
        return np.broadcast_to(probability, shape)

    def observed_care(self, patients: Patients, n: int, rng: RandomState) -> IntArray:
        """Indices in `arms` of treatments for the `n` `patients`, drawn with `rng`."""
        edges = self.probabilities(patients, n).cumsum(axis=1)[:, :-1]
        return (rng.random_sample(n)[:, None] > edges).sum(axis=1)

    def arm_values(self, patients: Patients, n: int) -> FloatArray:
        """The optimal Q-function of the `n` `patients`, up to a constant each, shape (arms, n)."""
        values = np.zeros((len(self.arms), n))
        for row, arm in zip(values, np.array(self.arms), strict=True):
            treated = {**patients, self.treatment: np.full(n, arm)}
            for part in (self.mean, self.future):
                if part is not None:
                    row += part(treated)
        return values
