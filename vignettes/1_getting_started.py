# %% [markdown]
# # Getting started
#
# **Which treatment should the next patient get?** A dynamic treatment regime answers with one rule
# for each decision, using what is known about the patient by then. This page learns one, reads its
# summary and applies it, in about five minutes.
#
# ## The data
#
# The table has one row a patient. These 4,000 intensive-care patients are **simulated**, and are no
# evidence about real care. Each gets restrictive or liberal fluids on admission and, if still
# alive, again a day later. The outcome is the days spent out of intensive care by day 28.

# %%
import pandas as pd
from matplotlib import pyplot

from dtrstat import fit_dtr
from dtrstat.datasets import load_sepsis

patients = load_sepsis()
patients[["lactate", "mean_bp", "fluids_0h", "alive_24h", "fluids_24h", "icu_free_days"]].head()

# %% [markdown]
# ## The formulas
#
# Write one formula for each decision, in time order: `outcome ~ history + treatment`.

# %%
fit = fit_dtr(
    "~ age + sofa + lactate + mean_bp + heart_failure + fluids_0h",
    "icu_free_days ~ lactate_24h + mean_bp_24h + fluid_balance_24h + fluids_24h",
    data=patients,
    treatments=["fluids_0h", "fluids_24h"],
    eligible={2: "alive_24h"},
)

# %% [markdown]
# - **Left of `~`** is the outcome. The first stage has none of its own. Higher is better unless you
#   pass `maximize=False`.
# - **Right of `~`** are the treatment and the variables that its rule may use. List only what was
#   known before the decision: the package cannot tell when a column was measured.
# - **`treatments`** names the treatment columns. Columns called `A1` and `A2` need no naming.
# - **`eligible`** says who faced the second decision. The others stay in the analysis.
#
# Each stage is adjusted for the variables of its own formula and of all earlier ones.
#
# ## The summary

# %%
print(fit.summary())

# %% [markdown]
# Line by line:
#
# | Line | What it says |
# |---|---|
# | `Tailoring helps` | The conclusion: whether the rules beat the best single sequence for everyone. |
# | `Outcome`, `Method` | What was optimised, in which direction, and how. Check the direction. |
# | `Learned regime` | The *value*: the mean outcome if everyone followed the rules, here about 17.5 days. Each patient is scored under rules learned without them, so overfitting does not inflate it. |
# | `Observed care` | The mean outcome as patients were in fact treated. The regime gains about 3 days on it. |
# | `Always ...` | One sequence for everyone. The gain over the best of these, nearly 2 days, is what tailoring adds. If its interval included 0, there would be no evidence for tailoring. |
# | `Stage 1: ...` | The rule. Multiply each `Coef` by the patient's measurement and add the intercept: a positive score means restrictive fluids. High lactate points to liberal fluids; high pressure and heart failure point to restrictive. |
# | `95% interval` | How precisely the data fix the rule. Coefficients are not effects on the outcome. |
# | `Selected in resamples` | How often the term was kept when the rule was learned again on reweighted patients. |
# | `Dropped by l1` | Terms that the rule does not need, with the same percentage. They are still adjusted for. |
# | `Decided only for` | Stage 2's rule is for the patients who were alive to face it. |
#
# Any caution about the data or the fit would follow after a `!`. There is none here.
#
# ## Recommendations for a new patient
#
# `predict` needs only the columns that the stage's rule kept.

# %%
new = pd.DataFrame(
    {"lactate": [5.5, 1.8, 3.0], "mean_bp": [58, 72, 78], "heart_failure": [0, 1, 0]},
    index=["in shock", "heart failure", "borderline"],
)
new.assign(advice=fit.predict(new, stage=1), score=fit.decision_function(new, stage=1)).round(2)

# %% [markdown]
# The first score is about `-2.23 - 0.352 * 5.5 + 0.0424 * 58 = -1.7`, so the rule gives liberal.
# The third is close to zero: that patient is on the boundary, and another sample could select the
# other arm.

# %%
fit.plot_rule(1, x="lactate", y="mean_bp", at={"heart_failure": 0})
pyplot.show()

# %% [markdown]
# A day later, the second rule takes the new measurements.

# %%
next_day = pd.DataFrame(
    {"alive_24h": [True], "mean_bp_24h": [74], "fluid_balance_24h": [3.5]}, index=["in shock"]
)
fit.predict(next_day, stage=2)

# %% [markdown]
# With the pressure restored and 3.5 litres retained, the rule changes to restrictive.
#
# ## Before you rely on it
#
# Unless treatments were randomised, the value is right only if the formulas hold everything that
# drove both treatment and outcome, and if similar patients received both arms. The first holds here
# by construction and can never be checked in real records. The second can:
# [the next vignette](2_sepsis.md) does so, and compares the estimates with the truth.
