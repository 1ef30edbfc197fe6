# %% [markdown]
# # From raw tables to a regime
#
# **How do raw intensive-care tables become a two-stage analysis, and what can it show?** Most of
# the work is deciding what was known when. The example asks whether fluid intake on the first two
# days could be tailored to improve survival.
#
# The data are real: the [eICU Collaborative Research Database
# Demo](https://physionet.org/content/eicu-crd-demo/2.0) (Pollard et al., *Scientific Data*
# 2018;5:180178), under the [Open Database License
# 1.0](https://opendatacommons.org/licenses/odbl/1-0/). This page was made from the copy in the R
# package `eicu.demo` 1.0.1, and shows aggregates only. To run it, download `patient.csv.gz`,
# `intakeOutput.csv.gz` and `vitalAperiodic.csv.gz` from PhysioNet, and set the environment variable
# `DTRSTAT_EICU` to their directory.

# %%
import os
import re
from functools import partial
from pathlib import Path
from tempfile import mkdtemp

import pandas as pd
from matplotlib import pyplot

from dtrstat import EventFeature, build_stages, fit_dtr, format_event_flow, load

if not os.environ.get("DTRSTAT_EICU"):
    raise SystemExit("Set DTRSTAT_EICU to the directory that holds the eICU demo's tables.")

directory, output_directory = Path(os.environ["DTRSTAT_EICU"]), Path(mkdtemp())

# %% [markdown]
# ## Draw the timeline first
#
# The tables count minutes from admission to the unit. No decision is recorded as such, so we place
# two, and read each treatment from the intake that followed it.
#
# | Stage | Decided at | The rule may know | Treatment |
# |---|---|---|---|
# | 1 | hour 2 | admission details; pressure in hours -2 to 2 | intake in hours 2 to 24 |
# | 2 | hour 24 | also the first treatment, urine in hours 2 to 24, pressure in hours 18 to 24 | intake in hours 24 to 46 |
#
# The outcome is being alive at hospital discharge.
#
# ## From the tables to a report

# %%
# fmt: off
stays = pd.read_csv(directory / "patient.csv.gz").sort_values("patientunitstayid")
stays["age"], stays["weight"] = pd.to_numeric(stays.age.replace("> 89", "90")), stays.admissionweight.where(lambda kg: kg.between(30, 300))
stays["sepsis"], stays["alive"] = stays.apacheadmissiondx.str.startswith("Sepsis"), stays.hospitaldischargestatus.map({"Alive": 1, "Expired": 0})
stays = stays.query("age >= 18 and unitstaytype == 'admit' and unitdischargeoffset > 120").drop_duplicates("uniquepid")

pressure = EventFeature(directory / "vitalAperiodic.csv.gz", "observationoffset", "noninvasivemean", "median", [240, 360],
                        valid_range=(20, 200), duplicates="drop")
sum_fluids = partial(EventFeature, directory / "intakeOutput.csv.gz", "intakeoutputoffset", aggregate="sum", duplicates="drop")
urine = sum_fluids("cellvaluenumeric", window={2: 1320}, valid_range=(0, 5000), available="intakeoutputentryoffset",
                   where={"celllabel": re.compile("(?i)urin(?!e count)|foley|voided|urethral")})
intake = sum_fluids("intaketotal", window=1320, valid_range=(1, 20_000), on_exit="extrapolate", bins=[2200], labels=["restrictive", "liberal"])
cohort = build_stages(stays, id="patientunitstayid", end="unitdischargeoffset", exit_reason="unitdischargestatus",
                      decision_times=[120, 1440], covariates={"pressure": pressure, "urine": urine}, treatments={"A": intake})

cohort["urine_2"] = cohort["urine_2"].where(lambda ml: ml < 20_000)
charted, baseline = cohort.dropna(subset="A_1"), "age + gender + weight + sepsis + pressure_1"
fit = fit_dtr(f"~ {baseline} + A_1", f"alive ~ {baseline} + A_1 + urine_2 + pressure_2 + A_2", data=charted,
              eligible={2: "at_risk_2"}, dropout=True, missing="impute", cluster="hospitalid")
fit.report(output_directory / "eicu.html")
# fmt: on

# %% [markdown]
# That is the whole analysis. The rest of this page explains its choices; [Event
# tables](../docs/events.md) has the rules that `build_stages` follows.
#
# **Patients.** We take adults on an ordinary admission who were still in the unit at the first
# decision, and one stay for each. Requiring a stay of 48 hours would be a mistake: it selects on
# what happened next. Ages over 89 are top-coded for privacy.
#
# **Covariates.** Every measurement goes through a window that closes at its decision. A "first-day
# mean pressure" would be partly a result of the first day's fluids. Fluid entries have a second
# clock, the time they were typed in (`available`): urine that was charted after hour 24 could not
# have informed that decision. `valid_range` excludes entries that cannot be right, and a day's
# urine of 20 litres or more is taken as unknown.
#
# **Treatments.** There are three traps. `intaketotal` repeats on every row of a charting time, so it
# must be counted once (`duplicates`). A patient who dies or leaves early has less time to receive
# fluid, so we extend the rate while in the unit to the whole window (`on_exit`), and call 100 mL an
# hour or more liberal (a threshold chosen for this example). And no charted intake means an unknown
# treatment, not a restrictive one; a total of 0 marks a time at which only output was charted.
#
# ## Where the patients and events went

# %%
print(format_event_flow(cohort))

# %%
print(f"{len(cohort):,} patients in {cohort['hospitalid'].nunique()} hospitals")
print(f"{len(charted):,} with a first treatment, in {charted['hospitalid'].nunique()} hospitals")
print(f"{(charted['alive'] == 0).sum()} of them died in hospital")

labels = {
    "A_1": "fluids on day 1",
    "A_2": "fluids on day 2",
    "age": "Age (years)",
    "weight": "Weight (kg)",
    "pressure_1": "Mean pressure (mmHg)",
    ("state_2", "Alive"): "discharged",
    ("state_2", "Expired"): "died",
}
fit.plot_flow(labels=labels)
pyplot.show()

# %%
print(fit.describe_cohort(labels=labels).to_string())

# %% [markdown]
# Half the cohort has no charted intake, and about a third of the hospitals have none for anyone.
# From here on the results are about patients whose intake was charted. That is itself settled after
# hour 2, so it is a possible source of bias. So is the extrapolation: three patients in ten left
# during the first window.
#
# The figure tells deaths from discharges by the `exit_reason` given to `build_stages`. In the table,
# a count below 5 is suppressed, and so are those that would reveal it. Patients given liberal fluids
# were younger, and more often had sepsis.
#
# ## The analysis
#
# An empty `A_2` has two meanings. Those who had left or died faced no decision (`eligible`). Those
# still in the unit did, but we do not know what it was: `dropout=True` reweights similar patients
# to stand in for them, and for the few with no recorded outcome. Patients in one hospital share its
# habits, hence `cluster`.

# %%
print(fit.summary())

# %%
fit.plot_values()
pyplot.show()

# %% [markdown]
# **There is no evidence for tailoring, or that the learned regime improves survival.** Neither
# stage shows that the effect varies between patients, so each rule keeps no variable and gives
# everyone the same arm. Every gain's interval includes zero. Nor is a benefit ruled out: against
# observed care, the data allow anything from several points worse to a few points better.
#
# "Learned regime" and "Always restrictive, restrictive" are the same treatments with different
# values. The first values the whole procedure, which picks other arms in some folds; the second
# takes the choice as given. The patients whom the notes call lost before stage 2 are those with no
# charted second treatment.
#
# It is tempting to pick out "restrictive, then liberal". The diagnostics show what it rests on.

# %%
checks = fit.diagnostics()
for finding in checks.findings:
    print(finding.message)
print(checks.weights[["regime", "stage", "followed", "effective_n"]].round())

# %%
followed = charted.query("A_1 == 'restrictive' and A_2 == 'liberal'")
print(f"{len(followed)} patients had that sequence, and {(followed['alive'] == 0).sum()} died")

# %% [markdown]
# The table's `followed` also counts those who left or died before stage 2. Only a few dozen
# patients had both treatments, and chance alone could leave so small a group with hardly any
# deaths. The estimate is also the highest of four, picked afterwards, and its interval overlaps all
# the others.
#
# ## The reviewer's questions
#
# **Does tailoring help, and for whom?**

# %%
print(fit.test_tailoring().round(2))
print(fit.estimate_subgroup_gains("sepsis").round(3))
effects = fit.predict_effects(charted, stage=1)
print(f"{(effects['ci_lower'] > 0).mean():.0%} of patients have an interval above 0")
print(f"Median stability: {effects['stability'].median():.0%}")

# %% [markdown]
# Neither test rejects, the gain does not differ with sepsis, and no patient's first treatment is
# shown to be the better one. (A warning says that too few of the patients with sepsis followed the
# regime, which widens their interval.) Stability is high all the same: most refits make the same
# choice, which does not make it right.
#
# **What about death as a ratio, and other outcomes?**

# %%
print("Death:", fit.estimate_risk_ratio("observed", outcome="alive == 0"))
long_stay = "unitdischargeoffset > 4320"
for regime in ["learned", "observed"]:
    print(f"Over 3 days in the unit, {regime}:", fit.value_of(regime, outcome=long_stay))

# %% [markdown]
# The risk of death under the regime could be about half that under observed care, or nearly double.
# Long stays are about as common under both.
#
# **How much could a missing confounder hide?**

# %%
print(fit.analyze_sensitivity(gammas=[1, 1.5, 2]))

# %% [markdown]
# There is no finding to overturn. The bounds show how little is excluded: a confounder with a gamma
# of 2, less than age has, would be compatible with a loss of over 20 points.
#
# **Does it hold elsewhere?** We learn a regime in the odd-numbered hospitals, and value its saved
# file in the even-numbered ones.

# %%
is_odd = charted["hospitalid"] % 2 == 1
formulas = f"~ {baseline} + A_1", f"alive ~ {baseline} + A_1 + urine_2 + pressure_2 + A_2"
options = {"eligible": {2: "at_risk_2"}, "dropout": True, "missing": "impute"}
first_half = fit_dtr(*formulas, data=charted[is_odd], **options, cluster="hospitalid")
first_half.save(output_directory / "regime.json")
saved = load(output_directory / "regime.json")
print("Value there:", saved.evaluate(charted[~is_odd]))
print("Gain there: ", saved.gain("observed", data=charted[~is_odd]))

# %% [markdown]
# With half the patients on each side, the gain is near zero and uncertain by about ten points
# either way.
#
# ## What this sample cannot show
#
# - **A benefit of realistic size.** With about 70 deaths, the gain over observed care is uncertain
#   by about six points either way, against a mortality of under 9%.
# - **A causal effect.** Severity is barely measured: there is no lactate, vasopressor dose or
#   severity score here. Diagnostics cannot see a confounder that is not in the table.
# - **The effect of a decision.** Intake over a day is partly a response to how that day went, and
#   includes drinks and feeds. The admission diagnosis and weight carry no time in these tables, and
#   may have been entered after hour 2.
# - **Anything about other patients**, such as the half whose intake was not charted.
#
# Copy the steps, and draw no clinical conclusion. A study would need the full database, richer
# covariates, and a timeline and threshold fixed with clinicians beforehand.
