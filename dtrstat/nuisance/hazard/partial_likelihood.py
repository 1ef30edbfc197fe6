"""Cox's partial likelihood in statsmodels, with the weights and ridge that `PHReg` lacks.

`PHReg` also loops in Python over the event times, where these sums take time linear in patients.
"""

import numpy as np

from dtrstat.nuisance.hazard.risk_sets import RiskSets, compute_relative_risk
from dtrstat.nuisance.likelihood import NewtonModel
from dtrstat.utils.linalg import compute_gram
from dtrstat.utils.typing import FloatArray


class PartialLikelihood(NewtonModel):
    """Breslow's form for `risk_sets`, on `x`, shape (patients, columns), with a `ridge`."""

    def __init__(self, risk_sets: RiskSets, x: FloatArray, ridge: float) -> None:
        super().__init__(risk_sets.event_weights, x, hasconst=False)
        self.risk_sets, self.ridge = risk_sets, ridge
        self._cache: tuple[bytes, tuple[FloatArray, ...]] = (b"", ())

    def _compute_sums(self, params: FloatArray) -> tuple[FloatArray, ...]:
        """Return the relative risks, their risk-set sums, and each patient's expected events."""
        if params.tobytes() != self._cache[0]:
            risk = compute_relative_risk(self.exog @ params)
            self._cache = params.tobytes(), (risk, *self.risk_sets.compute_expected_events(risk))
        return self._cache[1]

    def loglike(self, params: FloatArray) -> float:
        risk, totals, _ = self._compute_sums(params)
        value = self.endog @ np.log(risk) - self.risk_sets.event_totals @ np.log(totals)
        return float(value - 0.5 * self.ridge * params @ params)

    def score(self, params: FloatArray) -> FloatArray:
        return (self.endog - self._compute_sums(params)[2]) @ self.exog - self.ridge * params

    def hessian(self, params: FloatArray) -> FloatArray:
        (risk, totals, expected), sets = self._compute_sums(params), self.risk_sets
        weighted = risk * sets.weights
        means = np.array([sets.sum_at_risk(column * weighted) for column in self.exog.T]) / totals
        information = compute_gram(self.exog, expected) - compute_gram(means.T, sets.event_totals)
        return -information - self.ridge * np.eye(len(params))
