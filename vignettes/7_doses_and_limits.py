# %% [markdown]
# # Doses and limits
#
# **How much fluid should each patient get?** Cutting a dose into "low" and "high" discards most of
# the answer. Here the rule gives millilitres.
#
# ## The cohort
#
# We **simulate** 2,500 patients. Clinicians give more fluid at a lower blood pressure (`map`), round
# it to 100 mL, and give none to about one in six. In truth the best dose is 25 mL for each kilogram
# of `weight`; the benefit rises slowly up to it, and falls quickly beyond it.

# %%
import numpy as np
import pandas as pd
from matplotlib import pyplot

from dtrstat import Budget, DoseShift, MeanLimit, fit_dtr

rng = np.random.default_rng(1)
count = 2500
cohort = pd.DataFrame(
    {
        "age": rng.normal(65, 12, count).round(),
        "weight": rng.normal(80, 14, count).round(),
        "map": rng.normal(70, 10, count).round(),
    }
)
is_treated = rng.logistic(size=count) < 1.8 - 0.06 * (cohort["map"] - 70)
volume = np.exp(7.5 - 0.015 * (cohort["map"] - 70) + rng.normal(0, 0.5, count))
cohort["fluid"] = is_treated * volume.round(-2).clip(upper=6000)
excess = (cohort["fluid"] - 25 * cohort["weight"]) / 1000
benefit = 4 * np.exp(-(excess**2) / np.where(excess < 0, 2, 0.6))
baseline = 15 + 0.15 * (cohort["map"] - 70) - 0.05 * (cohort["age"] - 65)
cohort["days_free"] = baseline + benefit + rng.normal(0, 2, count)
cohort.head().round(1)

# %% [markdown]
# ## The dose rule
#
# `doses` gives the range. The coefficients are in millilitres.

# %%
fit = fit_dtr(
    "days_free ~ age + weight + map + fluid",
    data=cohort,
    treatments=["fluid"],
    doses={1: (0, 6000)},
)
print(fit.summary())

# %%
patients = pd.DataFrame({"age": 70, "weight": [55, 80, 110], "map": 65})
patients.assign(fluid=fit.predict(patients).round(-1), best=25 * patients["weight"])

# %% [markdown]
# ## Simpler policies
#
# Would one dose for everyone do as well? Or the clinicians' own doses, less 300 mL?

# %%
print("Gain over 2,000 mL for all:", fit.gain(2000))
print("Gain over 300 mL less than now:", fit.gain(DoseShift(-300)))
fit.plot_dose_response(doses=[0, 1000, 1500, 2000, 2500, 3000], labels={"fluid": "Fluid (mL)"})
pyplot.show()

# %% [markdown]
# ## Is there overlap?
#
# A dose can be valued only where similar patients received about that much. The dashed line should
# cross the bars.

# %%
fit.plot_overlap(labels={"fluid": "fluid (mL)"})
pyplot.show()

# %% [markdown]
# [Doses](../docs/doses.md) explains the estimator, its smoothing and each patient's support.


# %% [markdown]
# ## A budget, and a limit on harm
#
# In this simulated cohort, intensive therapy helps most patients, and the sickest most. It also
# causes bleeding, mainly in the old.

# %%
rng = np.random.default_rng(0)
ward = pd.DataFrame({"severity": rng.normal(8, 2, 3000), "age": rng.uniform(30, 90, 3000)})
is_intensive = rng.random(3000) < 1 / (1 + np.exp(2.4 - 0.3 * ward["severity"]))
ward["A1"] = np.where(is_intensive, "intensive", "standard")
effect = 0.5 * (ward["severity"] - 4)
ward["days"] = 25 - ward["severity"] + is_intensive * effect + rng.normal(0, 2, 3000)
ward["bleeding"] = rng.random(3000) < 0.03 + is_intensive * (ward["age"] - 30) / 150

# %% [markdown]
# There are beds for 30% of patients. The rule gives them to those who gain most, and the summary
# says what the shortage costs.

# %%
beds = Budget(stage=1, arm="intensive", max_share=0.3)
budgeted = fit_dtr("days ~ severity + age + A1", data=ward, constraints=[beds])
print(budgeted.summary())

# %% [markdown]
# The budget curve shows what more beds would gain.

# %%
ax = budgeted.plot_budget_curve(stage=1, arm="intensive")

# %% [markdown]
# With a limit of 10% on bleeding instead, the rule weighs severity against age.

# %%
limit = MeanLimit("bleeding", max_mean=0.1)
print(fit_dtr("days ~ severity + age + A1", data=ward, constraints=[limit]).summary())
