# %% [markdown]
# # A sequentially randomised trial
#
# **Which of the trial's regimes is best, and does the trial support tailoring it further?** In a
# sequential multiple assignment randomised trial (SMART) there is no confounding, but there is
# still room to find subgroups in noise.
#
# ## The trial
#
# We **simulate** 600 patients with depression, randomised equally to medication, therapy or the
# two combined. Those who have not responded by week 8 are randomised again, to switch treatment or
# to augment it. Responders carry on. The outcome is the symptom score at week 16; lower is better.
#
# In this simulation, combined treatment and then augmenting is best for *everyone*. Some covariates
# predict the outcome, but none changes which arm is best, so an honest analysis should find no gain
# from tailoring.

# %%
import numpy as np
import pandas as pd
from matplotlib import pyplot

from dtrstat import compute_sample_size, evaluate_regimes, fit_dtr

rng, n = np.random.default_rng(0), 600
trial = pd.DataFrame(
    {
        "age": rng.integers(18, 75, n),
        "sex": rng.choice(["female", "male"], n),
        "anxiety": rng.binomial(1, 0.4, n),
        "episodes": rng.poisson(2, n),
        "score_0": rng.normal(24, 4, n).round(),
        "A1": rng.choice(["medication", "therapy", "combined"], n),
    }
)
course = 0.7 * trial["score_0"] + trial["anxiety"] - 2 * (trial["A1"] == "combined")
trial["score_8"] = rng.normal(course, 4).round().clip(0)
trial["responder"] = trial["score_8"] <= 14
trial["A2"] = pd.Series(rng.choice(["switch", "augment"], n)).mask(trial["responder"])
course = 2 + 0.7 * trial["score_8"] + 0.3 * trial["episodes"] - 1.5 * (trial["A2"] == "augment")
trial["score_16"] = rng.normal(course, 4).round().clip(0)

pd.crosstab(trial["A1"], trial["A2"].fillna("(responded)"))

# %% [markdown]
# ## Tell the fit about the design
#
# | In the design | In the call |
# |---|---|
# | The probabilities are known | `propensity=[1/3, 1/2]`, one for each stage |
# | Responders are not randomised again | `eligible={2: "not responder"}`; their outcomes still count |
# | Lower scores are better | `maximize=False`; values stay on the symptom scale |
# | There are three arms | nothing: they are read from the data |
#
# If responders had been randomised too, among arms of their own, we would use `feasible` instead
# of `eligible`; see [Data](../docs/data.md#feasible).

# %%
baseline = "age + sex + anxiety + episodes + score_0"
formulas = (f"~ {baseline} + A1", f"score_16 ~ {baseline} + A1 + score_8 + A2")
design = {"propensity": [1 / 3, 1 / 2], "eligible": {2: "not responder"}, "maximize": False}

# %% [markdown]
# ## The primary analysis
#
# The design embeds six regimes: three first treatments, each with two options for non-responders.
# `evaluate_regimes` compares them and learns nothing. The covariates only add precision.

# %%
primary = evaluate_regimes(*formulas, data=trial, **design)
print(primary)

# %% [markdown]
# The global test rejects equality. The best set holds the regimes that the trial cannot tell from
# the best, and it allows for having looked at all six. Had responders been randomised again too,
# `tailor_by={2: "responder"}` would give each regime an arm for them; see
# [Trials](../docs/trials.md).
#
# ## Learning a tailored regime

# %%
fit = fit_dtr(*formulas, data=trial, **design)
print(fit.summary())

# %%
fit.plot_values()
pyplot.show()

# %% [markdown]
# ## Which gain answers the question?
#
# The regime beats `Observed care` by nearly 2 points, and a positive gain always means better, even
# when lower scores are. But observed care in a trial is a lottery among the arms, and any good arm
# beats it. The test of tailoring is the gain over the **best fixed sequence**.

# %%
best_fixed = ("combined", "augment")
print(fit.gain(over=best_fixed))

# %% [markdown]
# **There is no gain**, and the rules agree: no term passed selection, so everyone gets combined
# treatment, and every non-responder augments it.
#
# The interval is narrow because the two regimes treat almost everyone alike. It says that *this*
# regime adds nothing, not that a larger trial could find nothing.
#
# ## How a false subgroup looks
#
# Without selection, the same data tell a story.

# %%
unselected = fit_dtr(*formulas, data=trial, **design, penalty=None)
print(pd.crosstab(unselected.predict(trial, stage=1), trial["sex"]))
print("\nGain over the best fixed sequence:", unselected.gain(over=best_fixed))

# %% [markdown]
# Therapy alone for some men, and medication alone for some women: it would be easy to write an
# explanation. Yet sex plays no part in the simulation, and on held-out patients this regime does no
# better than the fixed sequence. Read the gain before you read the rule.
#
# ## What to report
#
# Report the six values, the global test and the best set. Combined treatment, augmented for those
# who do not respond, had the lowest mean score, and there was no evidence that tailoring it further
# helps. Two cautions belong beside that. The best sequence was picked from the same data, which
# flatters its estimate. And a trial sized to compare arms has much less power to find who benefits
# from which.
#
# ## Sizing the next trial
#
# A successor with two first treatments is to detect 1.5 points between two regimes, at a standard
# deviation of 5.5. It expects 40% to respond, 10% to drop out, and the baseline to explain 15% of
# the variance. For 80% power, it must enrol this many patients:

# %%
compute_sample_size(1.5 / 5.5, response_rate=0.4, baseline_r_squared=0.15, dropout_rate=0.1)
