"""Rules made of wavelets."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.special import ndtr
lazy import pywt

from dtrstat.policy.rule import Rule
from dtrstat.rules.additive import AdditiveBasisLearner, AdditiveRule
from dtrstat.rules.quantile_transform import QuantileTransform
from dtrstat.utils.errors import DTRError
from dtrstat.utils.typing import FloatArray, IntArray
from dtrstat.utils.validation import validate_integer

_GRID_LEVELS = 9
_RANK_SCALE = 1.4


@cache
def _tabulate_wavelets(wavelet: str, levels: int) -> FloatArray:
    """Evaluate the first `levels` levels of the periodic `wavelet` on a grid over (0, 1)."""
    unit_vectors = np.eye(2**levels, 2**_GRID_LEVELS)[1:]
    coefficients = np.split(unit_vectors, 2 ** np.arange(_GRID_LEVELS), axis=1)
    return pywt.waverec(coefficients, wavelet, mode="periodization") * 2 ** (_GRID_LEVELS / 2)


@dataclass(frozen=True)
class Wavelet(AdditiveBasisLearner):
    """Rules that add wavelet series in single variables and in pairs; `rule="wavelet"`.

    Args:
        wavelet: The name of a discrete wavelet of PyWavelets, such as "db4" or "haar".
        levels: How many levels of detail each variable is offered, from 2 to 6. The finest has
            2 ** (levels - 1) wavelets.

    Examples:
        >>> Wavelet("haar", levels=4)
        Wavelet(wavelet='haar', levels=4)
    """

    wavelet: str = "sym4"
    levels: int = 5
    name = "wavelet"

    def __post_init__(self) -> None:
        validate_integer("levels", self.levels, 2, 6)
        if not isinstance(self.wavelet, str) or self.wavelet not in pywt.wavelist(kind="discrete"):
            raise DTRError(
                f"Unknown wavelet {self.wavelet!r}. Use 'sym4', 'db4', 'haar' or another name in "
                "`pywt.wavelist(kind='discrete')`."
            )

    @property
    def level_sizes(self) -> list[int]:
        return [3, *(2**level for level in range(2, self.levels))]

    @property
    def surface_level(self) -> int:
        return 0

    def evaluate_curves(self, z: FloatArray) -> FloatArray:
        """Interpolate the tabulated wavelets at the approximate ranks of `z`."""
        table = _tabulate_wavelets(self.wavelet, int(self.levels))
        coordinates = np.clip(ndtr(z / _RANK_SCALE) * table.shape[1] - 0.5, 0, table.shape[1] - 1)
        indices = coordinates.astype(np.intp)
        slopes = np.diff(table, append=0)
        return table.take(indices, axis=1) + (coordinates - indices) * slopes.take(indices, axis=1)

    def build_rule(
        self, columns: IntArray, transform: QuantileTransform, factors: IntArray, coef: FloatArray
    ) -> Rule:
        return WaveletRule(columns, transform, factors, coef, self.wavelet, int(self.levels))


@dataclass(frozen=True, eq=False)
class WaveletRule(AdditiveRule):
    """A fitted `Wavelet`."""

    wavelet: str
    levels: int
    name = "wavelet"

    @property
    def basis_learner(self) -> AdditiveBasisLearner:
        return Wavelet(self.wavelet, self.levels)
