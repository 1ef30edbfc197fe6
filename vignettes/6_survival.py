# %% [markdown]
# # Time to death, with censoring
#
# **Which sequence of treatments gives the longest survival, and for whom?** Some patients die before
# the second decision, and others leave the study alive, so that their survival time is unknown.
#
# ## The cohort
#
# We **simulate** 3,000 patients. Each starts on treatment 0 or 1 (`A1`). Those who are alive and
# still followed at a review, whose time varies, get a second (`A2`). Sicker patients (high `risk`)
# get treatment 1 more often, and are lost to follow-up sooner. In truth `A1 = 1` is best where
# `marker` > -0.2, and `A2 = 1` where `toxicity` < 0.2.

# %%
from matplotlib import pyplot

from dtrstat import fit_dtr
from dtrstat.datasets import SurvivalSimulation

simulation = SurvivalSimulation(confounding=0.5)
cohort = simulation.sample(3000, seed=1)
cohort.head(6).round(1)

# %% [markdown]
# `months` runs from the first decision to death (`died` = 1) or to the last contact. The second
# stage's columns are empty for a patient who never reached it.
#
# ## The fit
#
# The outcome is `Surv(months, died)`. With `horizon=36`, a regime's value is the mean number of
# months alive out of the first 36: the restricted mean survival time.

# %%
fit = fit_dtr(
    "~ age + risk + marker + A1",
    "Surv(months, died) ~ risk + toxicity + decision_months + A2",
    data=cohort,
    decision_times={2: "decision_months"},
    horizon=36,
    n_boot=200,
)
print(fit.summary())

# %% [markdown]
# The rules find the two real modifiers. The second also keeps `decision_months`, which in truth
# changes the size of the effect but not its sign. Because the data are simulated, we can check what
# that costs.

# %%
for name, regime in {"learned": fit, "observed": "observed", "optimal": "optimal"}.items():
    print(f"True value, {name}: {simulation.true_value(regime):.1f}")

# %% [markdown]
# Two shortcuts go wrong. Taking the last contact as the time of death understates survival. So does
# dropping the censored, since long survivors have had more time to be censored.

# %%
restricted = cohort["months"].clip(upper=36)
is_known = (cohort["died"] == 1) | (cohort["months"] >= 36)
print(f"Censoring as death: {restricted.mean():.1f}")
print(f"Censored dropped:   {restricted[is_known].mean():.1f}")
print(f"dtrstat:            {fit.value_of('observed')}")

# %% [markdown]
# ## Survival curves
#
# Each curve estimates survival had everyone followed the regime and nobody been censored.

# %%
fit.plot_survival(["learned", "best_static", "observed"])
pyplot.show()

# %%
fit.estimate_survival_curve("learned", times=[12, 24, 36]).round(2)

# %% [markdown]
# To learn the regime with the most survivors at 36 months instead, pass `estimand="survival"`.
#
# ## Is the horizon supported?
#
# Enough patients must remain at risk at the horizon, and no few should carry most of the censoring
# weight. Choose the horizon before comparing regimes.

# %%
diagnostics = fit.diagnostics()
print(diagnostics.at_risk)

# %%
diagnostics.censoring.round(2)

# %% [markdown]
# The weights average 1 and none is extreme. No check can show that censoring depends only on the
# recorded history: if patients leave because they are worsening in unrecorded ways, every curve is
# too high.
#
# ## The next patient
#
# A recommendation needs only the rule's columns. [Survival outcomes](../docs/survival.md) has the
# other options.

# %%
new_patients = cohort[["age", "risk", "marker"]].head(3).round(1)
new_patients.assign(recommended=fit.predict(new_patients, stage=1))
