"""Print the analysis of the simulated sepsis cohort."""

from dtrstat import fit_dtr
from dtrstat.datasets import load_sepsis

fit = fit_dtr(
    "~ age + sofa + lactate + mean_bp + heart_failure + fluids_0h",
    "icu_free_days ~ lactate_24h + mean_bp_24h + fluid_balance_24h + fluids_24h",
    data=load_sepsis(),
    treatments=["fluids_0h", "fluids_24h"],
    eligible={2: "alive_24h"},
)
print(fit.summary())
