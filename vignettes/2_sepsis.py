# %% [markdown]
# # Sepsis in health records
#
# **Would tailoring fluids to the patient beat current practice, and a guideline?** Health records
# make that hard to answer: treatment follows severity, patients die between decisions, and tests go
# unordered. The cohort here has all three problems. It is **simulated**, so it is no evidence about
# real care, but the answer can be checked against the truth at the end.

# %%
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from matplotlib import pyplot

from dtrstat import compare, fit_dtr, load
from dtrstat.datasets import load_sepsis, sepsis, sepsis_dictionary

patients = load_sepsis()

# %% [markdown]
# ## Define the stages
#
# Fix the moments of decision first, then sort every column by when it became known. A column may
# enter the formula of a later decision, never that of an earlier one.

# %%
timing = sepsis_dictionary().groupby("when", sort=False)["column"].agg(list)
timing.explode().groupby("when", sort=False).agg(["count", "first", "last"])

# %% [markdown]
# The fluid balance at 24 hours, for instance, results from the first decision and informs the
# second. Adjusting the first decision for it would hide part of that decision's effect. We offer
# each rule everything known at its time, and let the l1 penalty choose.

# %%
admission = " + ".join(timing["admission"])
next_day = "lactate_24h + mean_bp_24h + fluid_balance_24h + urine_24h"
formulas = (
    f"~ {admission} + fluids_0h",
    f"icu_free_days ~ {admission} + fluids_0h + {next_day} + fluids_24h",
)

# %% [markdown]
# ## Three problems in the records
#
# **Confounding.** Those given liberal fluids did worse, but they were sicker to begin with. The
# raw difference is not the effect of fluids.

# %%
patients.groupby("fluids_0h")[["sofa", "lactate", "mean_bp", "icu_free_days"]].mean().round(1)

# %% [markdown]
# **Deaths before the second decision.** The first treatment can affect who survives, so an analysis
# of survivors would be biased. These patients stay in, with an outcome of 0 days, and `eligible`
# says that they had no second decision. (Patients whose outcome is *unknown* need `dropout`.)

# %%
patients.groupby("alive_24h")["icu_free_days"].agg(["size", "mean"]).round(1)

# %% [markdown]
# **Missing laboratory values.** By default they are an error. `missing="drop"` would lose over a
# quarter of the cohort, and more of the less sick. `missing="impute"` fills in the mean and adds an
# indicator. That is sound if clinicians did not know the unrecorded values either; it cannot undo
# confounding by a result that they saw and the extract lacks.

# %%
unmeasured = patients[["platelets", "bilirubin", "albumin"]].isna()
severity = np.where(patients["sofa"] >= 7, "sofa >= 7", "sofa < 7")
unmeasured.assign(any=unmeasured.any(axis=1)).groupby(severity).mean().round(2)

# %%
options = {
    "data": patients,
    "treatments": ["fluids_0h", "fluids_24h"],
    "eligible": {2: "alive_24h"},
    "missing": "impute",
}
fit = fit_dtr(*formulas, **options)

# %% [markdown]
# ## Who is in the analysis
#
# `labels` gives tables, plots and the report readable names. Here they come from the data
# dictionary, with shorter ones where its descriptions are long.

# %%
dictionary = sepsis_dictionary().set_index("column")
names = dictionary["description"].str.split(";").str[0]
labels = {
    column: f"{names[column]}{' at 24 h' * (when == '24 hours')}{f' ({unit})' * bool(unit)}"
    for column, when, unit in dictionary[["when", "unit"]].itertuples()
} | {
    "sex": "Sex",
    "admitted_from": "Admitted from",
    "infection_site": "Site of infection",
    "heart_failure": "Heart failure",
    "kidney_disease": "Kidney disease",
    "sofa": "SOFA score",
    "ventilated": "Ventilated",
    "fluids_0h": "Fluids on day 1",
    "alive_24h": "Alive at 24 h",
    "fluid_balance_24h": "Fluid balance on day 1 (L)",
    "fluids_24h": "Fluids on day 2",
    "icu_free_days": "ICU-free days",
}
fit.plot_flow(labels=labels)
pyplot.show()

# %%
cohort_table = fit.describe_cohort()
print(cohort_table.loc[["Patients", "age", "heart_failure", "sofa", "albumin"]].to_string())

# %% [markdown]
# ## Check overlap before reading the value
#
# A regime can be valued only if some patients like each of ours received what it recommends.

# %%
print(fit.diagnostics())

# %%
figure, (left, right) = pyplot.subplots(1, 2, figsize=(11, 4.5), layout="constrained")
fit.plot_overlap(1, ax=left)
fit.plot_balance(1, ax=right)
pyplot.show()

# %% [markdown]
# Both arms occur over nearly the whole range of propensities, and none had to be clipped at 0.01.
# Weighting shrinks the difference in SOFA score from two thirds of a standard deviation to almost
# nothing. The value rests mainly on the patients who happened to follow the regime throughout, who
# equal about 900 equally weighted ones. None of this checks for confounders that were not
# recorded.
#
# ## The regime, and the variables that it kept

# %%
print(fit.summary())

# %% [markdown]
# The first rule keeps three of its 18 variables, and the second rule two of its 23.
# Each was kept in every resample, and no other in even a third of them. `sofa` is dropped although
# it is the strongest confounder: it predicts how patients fare, but says little about which arm
# suits them. It is still adjusted for. The two notes count the imputed values, which neither rule
# needs.

# %%
fit.plot_path(1)
pyplot.show()

# %% [markdown]
# The three kept terms stand well clear of the rest. A slightly weaker penalty would let `sofa` in
# with a small weight; only one about twenty times as strong would remove the three.
#
# ## Does tailoring help?
#
# A regime can beat the clinicians merely by giving everyone the better arm. The summary's first
# sentence therefore rests on the gain over the best *static* regime, which is chosen afresh in each
# training fold, and on a test that the effect varies between patients.

# %%
print("Gain over the best static regime:", fit.gain(over="best_static"))
print(fit.test_tailoring())

# %% [markdown]
# About 2 of the 3 days gained on the clinicians come from tailoring, and both tests reject.
#
# ## For whom?

# %%
print(fit.estimate_subgroup_gains("heart_failure").round(3))
print(fit.estimate_subgroup_gains("sex").round(3))

# %% [markdown]
# Each subgroup gains about 3 days on the clinicians, and neither interaction test suggests that the
# gains differ. Heart failure changes *which* arm is better, but not how much a patient gains from
# getting it. The intervals in a table hold together.
#
# `predict_effects` gives each patient's recommendation with its advantage in days, and the share of
# refits that agree with it.

# %%
examples = patients.head(6)
effects = fit.predict_effects(examples, stage=1)
print(examples[["heart_failure", "lactate", "mean_bp"]].join(effects).round(1).to_string())

# %%
figure, axes = pyplot.subplots(1, 2, figsize=(13, 4.2), layout="constrained")
for heart_failure, ax in enumerate(axes):
    fit.plot_rule(
        1, "lactate", "mean_bp", at={"heart_failure": heart_failure}, labels=labels, ax=ax
    )
pyplot.show()

# %% [markdown]
# The effects are estimated apart from the rule, from all 18 variables, so their intervals are wide
# and one near the boundary can be negative. There the choice matters little, and the refits
# disagree, which the plots hatch. The hatched band is wider with heart failure, which under a
# quarter of the patients have.
#
# ## What else does it change?
#
# A gain in the mean could hide a harm. The same regime can be valued on another outcome, here
# having no ICU-free day at all, which includes every death.

# %%
no_free_days = "icu_free_days == 0"
for regime in ["learned", "observed"]:
    print(f"Risk, {regime}:", fit.value_of(regime, outcome=no_free_days))
print(fit.estimate_risk_ratio("observed", outcome=no_free_days))

# %% [markdown]
# The regime lowers that risk too, by a little over a quarter.
#
# ## What if a confounder is missing?
#
# Gamma is the largest factor by which an unrecorded confounder changes the odds of a treatment, at
# both stages at once. The bounds are the worst and best cases for the gain over the clinicians.

# %%
sensitivity = fit.analyze_sensitivity(gammas=[1, 1.25, 1.5, 2])
print(sensitivity)
sensitivity.plot()
pyplot.show()

# %% [markdown]
# The gain survives a confounder up to a gamma of about 1.75. Omitting the SOFA score would imply
# more than that, and omitting any other admission variable less for most patients. So the result is
# safe from a modest confounder, but not from an unrecorded measure of severity as strong as SOFA.
#
# ## Against clinicians and a guideline
#
# The regime gains about 3 days on the clinicians, who are `Observed care` above. A written protocol
# is a harder test. State it as one function of the history for each stage; this one is invented for
# the example, and should be fixed before looking at the outcomes.


# %%
def recommend_at_0h(history):
    in_shock = (history["lactate"] >= 4) | (history["mean_bp"] < 65)
    return np.where(in_shock, "liberal", "restrictive")


def recommend_at_24h(history):
    return np.where(history["mean_bp_24h"] < 65, "liberal", "restrictive")


guideline = (recommend_at_0h, recommend_at_24h)
print("Value of the guideline:", fit.value_of(guideline))
print("Gain of the regime:    ", fit.gain(over=guideline))

# %% [markdown]
# The guideline beats the clinicians too, and the learned regime adds more than a day to it. Judge
# that by the gain's own interval, which pairs the two regimes on the same patients, and not by
# whether their separate intervals overlap.
#
# ## Would a non-linear rule do better?
#
# Splines can bend the boundary, and a tree can be followed without arithmetic.

# %%
fits = {"linear": fit}
for rule in ["spline", "tree"]:
    fits[rule] = fit_dtr(*formulas, **options, rule=rule)
print(compare(fits))

# %%
fits["tree"].plot_tree(1)
pyplot.show()

# %% [markdown]
# Splines add nothing that these data can detect, so we keep the linear rule. The tree asks about
# the same three variables, but must approximate a sloping boundary by steps; its estimated cost is
# about half a day.
#
# ## The report, and a second hospital
#
# `report` writes one HTML file for clinical readers, with the conclusion first and small counts
# suppressed. `save` writes the regime without its patients, so that another hospital can load it and
# value it on its own records. Give both a lasting path in your own work.

# %%
with TemporaryDirectory() as directory:
    fit.report(Path(directory, "sepsis.html"), "Fluids in sepsis (simulated)", labels=labels)
    fit.save(Path(directory, "regime.json"))
    saved = load(Path(directory, "regime.json"))

other_hospital = sepsis().sample(1500, random_state=7)
print("Value there:", saved.evaluate(other_hospital))
print("Gain there: ", saved.gain("observed", data=other_hospital))

# %% [markdown]
# The rules stayed fixed, and the propensity and outcome models were fitted to the new patients. The
# gain is the same, as it should be: this hospital comes from the same simulator.

# %% [markdown]
# ## The estimates beside the truth
#
# The simulator can treat fresh patients under any regime, which no real study can.

# %%
truth = sepsis()
fixed = {"guideline": guideline, "best fixed": ("liberal", "restrictive"), "clinicians": "observed"}
rows = {name: (each.value, each) for name, each in fits.items()}
rows |= {name: (fit.value_of(regime), regime) for name, regime in fixed.items()}

for name, (estimate, regime) in rows.items():
    print(f"{name:<11} true {truth.value(regime):.2f}   estimated {estimate}")
print(f"{'optimum':<11} true {truth.optimal_value:.2f}")

# %% [markdown]
# Every interval holds its true value, and the linear regime is within a tenth of a day of the best
# possible. The tree is better than it looked: its true cost is under 0.4 days.
#
# So the answer is yes, in this cohort. It came out right because every confounder was recorded and
# both arms were in use for all kinds of patient. In real records the first is an assumption, and a
# regime like this is a candidate for a trial, not a protocol.
