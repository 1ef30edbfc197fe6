"""Coverage of the intervals for treatment effects, where the first stage is or is not regular.

Run as `python -m benchmarks.nonregular`.
"""

from itertools import product

import numpy as np
import pandas as pd

from benchmarks.study import is_covered, parse_arguments, print_table, run_replicates
from dtrstat import fit_dtr

N, REFITS = 300, 200
FORMULAS = ("Y ~ (X + W) * A1", "Y ~ X * A1 + (A1 + Z) * A2")
SECOND_EFFECTS = {
    "regular": (1.0, 1.0),
    "non-regular: no effect after A1 = 0": (0.0, 2.0),
    "nearly non-regular": (0.1, 2.0),
    "non-regular: no effect at all": (0.0, 0.0),
}
"""The effect of A2 is the first figure, plus the second if A1 = 1."""


def draw_sample(seed: int, base: float, extra: float) -> pd.DataFrame:
    """Simulated patients, confounded at both stages. W and Z modify no effect."""
    rng = np.random.default_rng(seed)
    x, w, z, noise = rng.standard_normal((4, N))
    first, second = (rng.logistic(size=(2, N)) < 0.5 * np.array([x, z])).astype(int)
    y = x + 0.5 * z + first * (0.3 + 0.8 * x) + second * (base + extra * first) + noise
    return pd.DataFrame({"X": x, "W": w, "A1": first, "Z": z, "A2": second, "Y": y})


def measure_coverage(seed: int, design: str, method: str, penalty: str | None) -> dict[str, float]:
    """Whether each interval holds the true effect."""
    base, extra = SECOND_EFFECTS[design]
    fit = fit_dtr(
        *FORMULAS,
        data=draw_sample(seed, base, extra),
        method=method,
        penalty=penalty,
        n_boot=REFITS,
        progress=False,
    )
    truths = {
        (1, "Intercept"): 0.3 + max(base + extra, 0) - max(base, 0),
        (1, "X"): 0.8,
        (2, "Intercept"): base,
        (2, "A1"): extra,
    }
    bounds = fit.conf_int().droplevel("treatment")
    covered = {
        f"{t}: {term}": is_covered(tuple(bounds.loc[t, term]), v) for (t, term), v in truths.items()
    }
    return covered | {"width of 1: Intercept": np.ptp(bounds.loc[1, "Intercept"].to_numpy())}


def main() -> None:
    """Print one table a design."""
    run = parse_arguments(__doc__, samples=200)
    for design in SECOND_EFFECTS:
        rows = {
            f"{method}, {penalty or 'no penalty'}": run_replicates(
                measure_coverage, run, design, method, penalty
            )
            for method, penalty in product(("qlearning", "dwols", "gest"), (None, "l1"))
        }
        table = pd.DataFrame({name: trials.mean() for name, trials in rows.items()}).T
        print_table(f"{design}: 95% intervals, {run.samples} samples of {N}", table, 2)


if __name__ == "__main__":
    main()
