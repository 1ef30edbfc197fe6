"""Sums over the patients at risk at each event time, without a patients-by-times array."""

from dataclasses import dataclass

import numpy as np

from dtrstat.utils.typing import BoolArray, FloatArray, IntArray

_MAX_LOG_RISK = 10
"""Bounds the cancellation error of the cumulative sums."""


def compute_relative_risk(log_risk: FloatArray) -> FloatArray:
    """Return exp(`log_risk`), with the exponent limited to `_MAX_LOG_RISK` in size."""
    return np.exp(log_risk.clip(-_MAX_LOG_RISK, _MAX_LOG_RISK))


@dataclass(frozen=True)
class RiskSets:
    """Patient i is at risk at the event `times[entry_index[i] : exit_index[i]]`.

    Attributes:
        entry_index: None if everyone is at risk from the first event time.
        weights, event_weights: Each patient's weight; the same for events, and otherwise 0.
        event_totals: The weight of the events at each of `times`.
    """

    times: FloatArray
    entry_index: IntArray | None
    exit_index: IntArray
    weights: FloatArray
    event_weights: FloatArray
    event_totals: FloatArray

    @classmethod
    def from_times(
        cls,
        stop: FloatArray,
        is_event: BoolArray,
        weights: FloatArray,
        start: FloatArray | None = None,
        *,
        exits_first: bool = False,
    ) -> RiskSets:
        """Return the risk sets of patients followed from `start` to `stop`, both included.

        Args:
            is_event: Whose follow-up ended with the event.
            weights: Positive sampling weights.
            exits_first: Other exits precede an event at the same time, as deaths do censoring.
        """
        times, index = np.unique(stop[is_event], return_inverse=True)
        exit_index, is_other = np.empty(len(stop), np.intp), ~is_event
        exit_index[is_event] = index + 1
        exit_index[is_other] = times.searchsorted(
            stop[is_other], "left" if exits_first else "right"
        )
        entry_index = None
        if start is not None and start.max() > times.min(initial=np.inf):
            entry_index = np.minimum(times.searchsorted(start), exit_index)
        weights = weights / weights.mean()
        totals = np.bincount(index, weights[is_event]).astype(float)
        return cls(times, entry_index, exit_index, weights, weights * is_event, totals)

    def sum_at_risk(self, values: FloatArray) -> FloatArray:
        """Return the sum of `values`, shape (patients,), over each risk set."""
        changes = np.bincount(self.exit_index, values, len(self.times) + 1).astype(float)
        if self.entry_index is not None:
            changes -= np.bincount(self.entry_index, values, len(changes))
        return changes[:0:-1].cumsum()[::-1]

    def compute_expected_events(self, risk: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the risk sets' sums of the relative `risk`, and each patient's expected events."""
        weighted = risk * self.weights
        totals = np.maximum(self.sum_at_risk(weighted), 1e-12)
        cumulative = np.append(0, np.cumsum(self.event_totals / totals))
        exposure = cumulative[self.exit_index]
        if self.entry_index is not None:
            exposure -= cumulative[self.entry_index]
        return totals, weighted * exposure

    def estimate_baseline(self, risk: FloatArray) -> FloatArray:
        """Return the cumulative baseline hazard for `risk`, before and after each event time.

        With equal risks its exponential is the Kaplan-Meier curve, except that it stays positive
        when a whole risk set has the event: a held-out patient may outlast that time.
        """
        at_risk = np.maximum(self.sum_at_risk(self.weights), self.event_totals)
        is_exhausted = self.event_totals > at_risk * (1 - 1e-6)
        jumps = -np.log1p(-self.event_totals / (at_risk + is_exhausted))
        totals = np.maximum(self.sum_at_risk(risk * self.weights), 1e-12)
        return np.append(0, np.cumsum(jumps * at_risk / totals))
