"""Draws and expectations that several designs share."""

import numpy as np
from numpy.random import RandomState
from scipy.special import erf

from dtrstat.utils.typing import FloatArray, IntArray


def normal_noise(mean: FloatArray, rng: RandomState, sd: float = 1.0) -> FloatArray:
    """Return `mean` plus normal noise of standard deviation `sd`, drawn with `rng`."""
    return mean + sd * rng.standard_normal(len(mean))


def draw_bernoulli(mean: FloatArray, rng: RandomState) -> IntArray:
    """Return 1 with probability `mean`, else 0, drawn with `rng`."""
    return (rng.random_sample(len(mean)) < mean).astype(np.int64)


def draw_normals(
    n: int, count: int, rng: RandomState, correlation: float = 0.0
) -> dict[str, FloatArray]:
    """Return `count` normal columns X1, X2, ... of length `n`, with equal `correlation`."""
    draws = rng.standard_normal((count, n))
    if correlation:
        draws = np.sqrt(1 - correlation) * draws + np.sqrt(correlation) * rng.standard_normal(n)
    return {f"X{j}": column for j, column in enumerate(draws, start=1)}


def compute_mean_absolute(mean: FloatArray, sd: float | FloatArray) -> FloatArray:
    """Return E|X| for a normal X with this `mean` and standard deviation `sd`."""
    z = mean / sd
    return sd * np.sqrt(2 / np.pi) * np.exp(-(z**2) / 2) + mean * erf(z / np.sqrt(2))
