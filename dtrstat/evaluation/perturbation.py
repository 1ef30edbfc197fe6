"""The held-out value with the perturbation interval of He, Xu and Wang (2019, section 2)."""

from dataclasses import dataclass, field, fields
from functools import cached_property

import numpy as np

from dtrstat.data import Trajectories
from dtrstat.evaluation.aipw import AIPWScorer, FoldData
from dtrstat.evaluation.bootstrap import resample_trajectories
from dtrstat.evaluation.estimator import RegimeEstimator
from dtrstat.evaluation.fitted_study import FittedStudy
from dtrstat.evaluation.stage_value import score_from_stage
from dtrstat.evaluation.value_estimate import ValueEstimate, check_alpha
from dtrstat.utils.errors import DTRError, emit_warning
from dtrstat.utils.typing import FloatArray
from dtrstat.utils.validation import validate_integer

_MIN_PERTURBATIONS, _MAX_PERTURBATIONS = 20, 100_000


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PerturbationValue(ValueEstimate):
    """The held-out value, with the spread of regimes that were relearned under Exp(1) weights.

    Attributes:
        draws: The paper's W over root n, one for each refit that succeeded, about their mean. They
            are centred because a refit is scored on its own patients: that optimism is no part of
            the held-out estimate's error.
    """

    draws: FloatArray = field(repr=False)

    @cached_property
    def se(self) -> float:
        """The standard deviation of the draws."""
        return float(self.draws.std(ddof=1))

    def conf_int(self, alpha: float = 0.05) -> tuple[float, float]:
        """The draws' symmetric interval, within `limits` and allowing for `max_bias`.

        With low overlap or rare events, it is at least the usual interval.
        """
        check_alpha(alpha)
        half = float(np.quantile(np.abs(self.draws), 1 - alpha, method="weibull"))
        half += self._compute_bias_margin(alpha)
        lower, upper = self._build_interval(half, half)
        if self.low_overlap or self.jumps.any():
            members = (getattr(self, member.name) for member in fields(ValueEstimate))
            usual = ValueEstimate(*members).conf_int(alpha)
            return min(lower, usual[0]), max(upper, usual[1])
        return lower, upper


def estimate_perturbation_value(
    study: FittedStudy, count: int, stage: int | None = None
) -> ValueEstimate:
    """Return the learned value of `study`, higher being better, with `count` perturbed refits.

    With `stage`, it is the value from that stage onwards, as in `estimate_stage_value`.
    """
    validate_integer("n_perturbations", count, _MIN_PERTURBATIONS, _MAX_PERTURBATIONS)
    value = study.learned_value if stage is None else study.estimate_stage_value(stage)
    shared = study.estimator, study.data.trajectories, stage
    draws = np.array(study.runner.map_items(_draw_value, shared, range(count), "Perturbations"))
    draws = draws[np.isfinite(draws)]
    failures = f"{count - len(draws):,} of {count:,} perturbed refits failed"
    if 2 * len(draws) <= count:
        raise DTRError(
            f"{failures}, so there is no interval. Merge rare arms or levels, or use fewer terms."
        )
    if len(draws) < count:
        emit_warning(f"{failures} and are left out.")
    members = {member.name: getattr(value, member.name) for member in fields(value)}
    return PerturbationValue(**members, draws=draws - draws.mean())


def _draw_value(shared: tuple[RegimeEstimator, Trajectories, int | None], seed: int) -> float:
    """Relearn everything under the weights of `seed`, and value it under the same weights."""
    estimator, trajectories, stage = shared
    trajectories = resample_trajectories(trajectories, (estimator.seed, 4, seed))
    try:
        fit = estimator.fit(trajectories)
        patients = FoldData(np.arange(trajectories.patient_count), fit.steps)
        scorer = AIPWScorer(patients, patients)
        if stage is None:
            rows, scores = patients.patients, scorer.score_regime(fit.stage_rules)
        else:
            rows = trajectories.decision_steps[stage - 1].rows
            scores = score_from_stage(scorer, fit.stage_rules, stage)
    except np.linalg.LinAlgError, DTRError:
        return np.nan
    return float(np.average(scores[rows], weights=trajectories.weights[rows]))
