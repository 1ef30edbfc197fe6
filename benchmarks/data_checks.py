"""False-positive rates of the checks for data errors, on simulated valid data."""

import warnings
from collections import Counter

import numpy as np
import pandas as pd
from scipy.special import expit

from dtrstat import DTRError
from dtrstat.data.dtr_data import read_cohort
from dtrstat.data.table import Table
from dtrstat.data.validation.outliers import check_outliers
from dtrstat.formula.expression import make_column_expression

SIZES, COLUMN_REPLICATES, TABLE_REPLICATES = (30, 250, 2500), 500, 40
SAMPLERS = {
    "normal, rounded": lambda rng, n: rng.normal(50, 20, n).round(),
    "log-normal, sigma 1": lambda rng, n: rng.lognormal(0, 1, n).round(1),
    "log-normal cost, sigma 2": lambda rng, n: rng.lognormal(5, 2, n).round(),
    "Pareto, shape 1.1": lambda rng, n: (100 * (1 + rng.pareto(1.1, n))).round(),
    "Pareto, shape 3": lambda rng, n: 1 + rng.pareto(3, n),
    "zero-inflated": lambda rng, n: (rng.random(n) < 0.1) * rng.lognormal(3, 1.5, n).round(),
    "two-component cost": lambda rng, n: rng.lognormal(5 + 4 * (rng.random(n) < 0.02), 0.7),
    "gamma, shape 0.3": lambda rng, n: rng.gamma(0.3, 10, n),
    "t, 2 df": lambda rng, n: rng.standard_t(2, n),
    "Cauchy": lambda rng, n: rng.standard_cauchy(n),
    "rare counts": lambda rng, n: rng.negative_binomial(0.1, 0.3, n),
    "skewed counts": lambda rng, n: rng.negative_binomial(0.5, 0.05, n),
}


def classify_column(values: np.ndarray) -> str:
    table = Table.from_data(pd.DataFrame({"v": values}))
    try:
        check_outliers("v", [make_column_expression("v")], table)
    except DTRError:
        return "error"
    return "warning" if table.notes.lines else "accepted"


def sample_tied_table(rng: np.random.Generator, size: int) -> pd.DataFrame:
    """Return discrete covariates, a confounded treatment and a binary or count outcome."""
    age = rng.integers(20, 20 + rng.choice([3, 10, 70, 500]), size)
    flag = rng.random(size) < rng.choice([0.05, 0.5])
    score = (age - age.mean()) / age.std()
    treated = rng.random(size) < expit(rng.choice([0, 2, 10]) * score)
    outcome = rng.poisson(rng.choice([0.02, 0.5, 50]) * np.exp(0.5 * score + 0.3 * treated))
    return pd.DataFrame({"age": age, "flag": flag, "A1": treated, "Y": outcome})


def is_refused_as_duplicated(data: pd.DataFrame) -> bool:
    try:
        read_cohort("Y ~ age + flag + A1", data)
    except DTRError as error:
        return "duplicate" in str(error)
    return False


def main() -> None:
    warnings.simplefilter("ignore")
    rng = np.random.default_rng(0)
    for name, sampler in SAMPLERS.items():
        columns = (sampler(rng, size) for size in SIZES for _ in range(COLUMN_REPLICATES))
        print(name, dict(Counter(map(classify_column, columns))), flush=True)
    tables = (sample_tied_table(rng, size) for size in SIZES for _ in range(10 * TABLE_REPLICATES))
    print("tables with natural ties, refused:", Counter(map(is_refused_as_duplicated, tables)))


if __name__ == "__main__":
    main()
