"""Multiplicity-adjusted comparisons of regimes: of all pairs, and with the best."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from dtrstat.evaluation.simultaneous import MaxT
from dtrstat.trials.joint import JointEstimate
from dtrstat.utils.typing import BoolArray, FloatArray, IntArray


@dataclass(frozen=True, eq=False)
class PairwiseComparisons:
    """The differences of the values of `joint`, with a familywise error rate of `alpha`.

    The arrays have shape (regimes, regimes), and describe the row's value less the column's.
    """

    joint: JointEstimate
    alpha: float
    seed: int

    @cached_property
    def _gains(self) -> FloatArray:
        return np.subtract.outer(self.joint.estimates, self.joint.estimates)

    @cached_property
    def _standard_errors(self) -> FloatArray:
        variances = self.joint.covariance.diagonal()
        sums = np.add.outer(variances, variances)
        differences = sums - 2 * self.joint.covariance
        return np.sqrt(differences * (differences > 1e-12 * sums))

    @cached_property
    def _t_statistics(self) -> FloatArray:
        """Zero where the standard error is, as for two regimes that treat everyone alike."""
        return self._gains / np.where(self._standard_errors > 0, self._standard_errors, np.inf)

    @cached_property
    def _pairs(self) -> tuple[IntArray, IntArray]:
        first, second = np.triu_indices(len(self._gains), 1)
        return first, second

    @cached_property
    def _df(self) -> FloatArray:
        identity, df = np.eye(len(self._gains)), np.ones(self._gains.shape)
        for i, j in zip(*self._pairs, strict=True):
            df[i, j] = df[j, i] = self.joint.estimate_wishart_df(identity[[i]] - identity[[j]])
        return df

    @cached_property
    def _has_low_overlap(self) -> BoolArray:
        flags = np.array([value.low_overlap for value in self.joint.values])
        return np.logical_or.outer(flags, flags)

    def build_table(self, names: Sequence[str]) -> pd.DataFrame:
        """Return one row for each pair of the regimes `names`, with max-t intervals and p-values.

        An interval also contains the pair's own, which allows for rare events and low overlap; the
        p-value is then at least `alpha` if the interval contains zero.
        """
        (first, second), identity, values = self._pairs, np.eye(len(names)), self.joint.values
        contrasts = identity[first] - identity[second]
        max_t = MaxT.from_covariance(self.joint.covariance, contrasts, self.seed)
        gain, se, df = (x[first, second] for x in (self._gains, self._standard_errors, self._df))
        margin = max_t.compute_critical_values(self.alpha, df) * se
        p_value = max_t.adjust_p_values(self._t_statistics[first, second], df)
        pairs = zip(first.tolist(), second.tolist(), strict=True)
        pointwise = np.reshape(
            [(values[i] - values[j]).conf_int(self.alpha) for i, j in pairs], (-1, 2)
        )
        lower, upper = (
            np.minimum(gain - margin, pointwise[:, 0]),
            np.maximum(gain + margin, pointwise[:, 1]),
        )
        labels = np.array(names, object)
        return pd.DataFrame(
            {
                "regime": labels[first],
                "versus": labels[second],
                "gain": gain,
                "se": se,
                "gain_lower": lower,
                "gain_upper": upper,
                "p_value": np.maximum(p_value, self.alpha * ((lower <= 0) & (upper >= 0))),
                "low_overlap": self._has_low_overlap[first, second],
            }
        )

    def find_best_set(self) -> BoolArray:
        """Return the mask of the regimes that no other beats, by Hsu's comparisons with the best.

        A regime with low overlap neither excludes another nor is excluded.
        """
        identity = np.eye(len(self._gains))
        is_kept = np.ones(len(identity), bool)
        for index, row in enumerate(identity):
            max_t = MaxT.from_covariance(self.joint.covariance, identity - row, self.seed, 1)
            critical = max_t.compute_critical_values(self.alpha, self._df[index])
            is_dominated = -self._t_statistics[index] > critical.clip(0)
            is_kept[index] = not (is_dominated & ~self._has_low_overlap[index]).any()
        return is_kept
