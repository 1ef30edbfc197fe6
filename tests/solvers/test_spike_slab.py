"""The spike-and-slab posterior, against simulated effects whose truth is known."""

import numpy as np

from dtrstat.solvers.spike_slab import SpikeSlabPosterior


def test_shrinkage_adapts_to_other_statistics():
    rng = np.random.default_rng(0)
    noise, real = rng.normal(size=200), rng.normal(size=200) * np.sqrt(1 + 400 * 0.16**2)
    with_noise, with_effects = (
        SpikeSlabPosterior.from_statistics(np.append(z, 2) ** 2, 1, 400) for z in (noise, real)
    )
    assert with_noise.shrinkage[-1] < 0.1
    assert with_effects.shrinkage[-1] > 0.7
    assert with_noise.log_bayes_factor < 0 < with_effects.log_bayes_factor


def test_large_statistic_does_not_overflow():
    with np.errstate(over="raise", invalid="raise", divide="raise"):
        effects = SpikeSlabPosterior.from_statistics(np.array([1e12, 0.1]), 1, 1000)
    assert effects.shrinkage[0] > 0.999
