"""Rules made of cubic splines."""

from dataclasses import dataclass

import numpy as np

from dtrstat.policy.rule import Rule
from dtrstat.rules.additive import AdditiveBasisLearner, AdditiveRule
from dtrstat.rules.quantile_transform import QuantileTransform
from dtrstat.utils.typing import FloatArray, IntArray
from dtrstat.utils.validation import validate_integer

_SPACING = 1.5
_KNOT_COUNTS = (5, 7, 13, 25, 49)


@dataclass(frozen=True)
class Spline(AdditiveBasisLearner):
    """Rules that add cubic splines in single variables and in pairs; `rule="spline"`.

    Args:
        levels: How many sets of B-splines each variable is offered, from 1 to 5. Knots are 1.5
            standard deviations apart in the first, and twice as close in each of the next.

    Examples:
        >>> Spline(levels=1)
        Spline(levels=1)
    """

    levels: int = 3
    name = "spline"

    def __post_init__(self) -> None:
        validate_integer("levels", self.levels, 1, len(_KNOT_COUNTS))

    @property
    def level_sizes(self) -> list[int]:
        return [1, *_KNOT_COUNTS[: self.levels]]

    @property
    def surface_level(self) -> int:
        return 1

    def evaluate_curves(self, z: FloatArray) -> FloatArray:
        """Evaluate the square of `z`, then each level's uniform cubic B-splines.

        The closed form takes half the CPU time of `scipy.interpolate.BSpline` (0.45 against 0.90 ms
        for 2,500 rows and three levels), and runs in every fit and prediction.
        """
        parts = [[z * z / 2]]
        for level, count in enumerate(_KNOT_COUNTS[: self.levels]):
            distance = np.abs(z * (2**level / _SPACING) - np.arange(count)[:, None] + count // 2)
            outer, inner = np.maximum(2 - distance, 0), np.maximum(1 - distance, 0)
            parts.append((outer * outer * outer - 4 * inner * inner * inner) / 6)
        return np.concatenate(parts)

    def build_rule(
        self, columns: IntArray, transform: QuantileTransform, factors: IntArray, coef: FloatArray
    ) -> Rule:
        return SplineRule(columns, transform, factors, coef, int(self.levels))


@dataclass(frozen=True, eq=False)
class SplineRule(AdditiveRule):
    """A fitted `Spline`."""

    levels: int
    name = "spline"

    @property
    def basis_learner(self) -> AdditiveBasisLearner:
        return Spline(self.levels)
