"""A first fit loads only what it uses, and leaves statsmodels whole."""

import subprocess
import sys

PROGRAM = """
import sys

import dtrstat

assert "pandas" not in sys.modules
simulation = dtrstat.datasets.setting(3)
fit = dtrstat.fit_dtr(*simulation.formulas, data=simulation.sample(200))
assert "statsmodels.base.model" in sys.modules
unused = {"formulaic", "matplotlib", "sklearn", "scipy.stats", "dtrstat.trials"}
assert not unused & set(sys.modules), unused & set(sys.modules)

import statsmodels.base.model
from statsmodels.regression.linear_model import OLS

assert fit.get_propensity_model(1).params is not None
result = OLS.from_formula("y ~ 1", {"y": [1.0, 3.0]}).fit()
assert abs(result.t_test([1]).pvalue - 0.2952) < 1e-4
assert isinstance(result.model, statsmodels.base.model.LikelihoodModel)
"""


def test_first_fit_leaves_unused_libraries_unloaded():
    subprocess.run([sys.executable, "-c", PROGRAM], check=True)
