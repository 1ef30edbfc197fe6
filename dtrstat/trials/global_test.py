"""The Wald test that several regimes have the same value."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy.special import fdtrc

from dtrstat.trials.joint import JointEstimate
from dtrstat.utils.typing import FloatArray

_RANK_TOLERANCE = 1e-9


@dataclass(frozen=True)
class GlobalTest:
    """The test that all regimes have the same value.

    Attributes:
        statistic: Wald's statistic, which in a large trial is chi-square on `df`.
        df: The number of linearly independent contrasts. It is below the number of regimes less
            one where regimes share treatment sequences.
        p_value: From Hotelling's F distribution, which allows for the error of the covariance.
        denominator_df: That distribution's second degrees of freedom.
    """

    statistic: float
    df: int
    p_value: float
    denominator_df: float


def find_estimable_contrasts(ip_weights: Iterable[FloatArray]) -> FloatArray:
    """Return a basis of the contrasts that the design leaves free, shape (contrasts, regimes).

    A linear dependence among the regimes' `ip_weights`, each of shape (patients,), holds among
    their true values too, whatever the outcome. Fitted outcome models obey it only approximately,
    so the rank of the estimated covariance would be too high.
    """
    weights = np.array(list(ip_weights))
    weights /= np.maximum(weights.max(axis=0), 1e-300)
    weights -= weights.mean(axis=0)
    eigenvalues, vectors = np.linalg.eigh(weights @ weights.T)
    return vectors.T[eigenvalues > _RANK_TOLERANCE * max(eigenvalues[-1], 1)]


def compute_global_test(joint: JointEstimate, contrasts: FloatArray) -> GlobalTest:
    """Test that `contrasts`, shape (contrasts, regimes), of the values of `joint` are all zero."""
    variances, vectors = np.linalg.eigh(contrasts @ joint.covariance @ contrasts.T)
    is_random = variances > _RANK_TOLERANCE * joint.covariance.trace()
    if not (df := int(is_random.sum())):
        return GlobalTest(np.nan, 0, np.nan, np.nan)
    standardized = (vectors.T @ contrasts)[is_random] / np.sqrt(variances[is_random, None])
    z = standardized @ joint.estimates
    statistic, wishart_df = float(z @ z), max(joint.estimate_wishart_df(standardized), df)
    denominator_df = wishart_df - df + 1
    p_value = fdtrc(df, denominator_df, statistic * denominator_df / (wishart_df * df))
    return GlobalTest(statistic, df, float(p_value), denominator_df)
