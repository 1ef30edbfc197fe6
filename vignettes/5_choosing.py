# %% [markdown]
# # Choosing a method and a rule class
#
# **Which `method=` and `rule=` should I use?** The *method* is how a regime is learned, and the
# *rule class* is the shape that its rules may take. All the data here are **simulated**, from the
# designs of Laha et al. (2024), so each regime can be scored by its *regret*: how far its true
# value falls short of the best possible.

# %%
import pandas as pd
from matplotlib import pyplot

from dtrstat import compare, fit_dtr
from dtrstat.datasets import counter_example, setting

# %% [markdown]
# ## A method can be wrong with any amount of data
#
# The counter-example has two randomised decisions, no covariates and no noise. Its four outcomes
# can be read from a table.

# %%
example = counter_example()
patients = example.sample(2000)
patients.eval("total = Y1 + Y2").pivot_table("total", index="A1", columns="A2")

# %% [markdown]
# The best sequence is -1, then 1. But `A1 = 1` is better *on average* over the second treatment,
# and that can mislead a method that learns both stages at once through a concave stand-in, or
# surrogate, for the value.

# %%
for method in ["concave", "dtreslo", "qlearning"]:
    fit = fit_dtr(*example.formulas, data=patients, method=method)
    first = fit.predict(patients, stage=1).unique()
    print(f"{method:<10} first treatment {first[0]:>2}, true value {example.value(fit):.0f}")

# %% [markdown]
# The concave surrogate takes the wrong first treatment, and more patients would not help. It is in
# the package only to show this. DTRESLO, the default, uses a sigmoid surrogate and finds the
# optimum; so does Q-learning, which works backwards from the last stage.
#
# ## The rule class often matters more than the method
#
# The paper has five settings. We fit each with five methods and linear rules, and then with DTRESLO
# and three other rule classes. The table is the mean regret over five samples of 1,000 patients.

# %%
methods = ["dtreslo", "qlearning", "dwols", "entropy", "bowl"]
candidates = {name: {"method": name} for name in methods}
candidates |= {name: {"rule": name} for name in ["tree", "spline", "auto"]}


def compute_regret(sim, options):
    samples = (sim.sample(1000, random_state=seed) for seed in range(5))
    fits = (fit_dtr(*sim.formulas, data=sample, **options) for sample in samples)
    return pd.Series([sim.regret(fit) for fit in fits]).mean()


shapes = {1: "discrete", 2: "curved", 3: "linear", 4: "rough", 5: "steps"}
regrets = {
    f"{k} {shape}": {
        name: compute_regret(setting(k), choice) for name, choice in candidates.items()
    }
    for k, shape in shapes.items()
}
pd.DataFrame(regrets).round(2)

# %% [markdown]
# Compare within a column, since each setting has its own scale. In settings 1 and 3 a line is
# enough, and every choice comes close to the optimum. In settings 2, 4 and 5 no linear method does,
# and a spline or `"auto"` removes most of the regret; a tree removes less. `"auto"` is at or near
# the best in all five. Five samples are too few to rank close rivals;
# [Benchmarks](../docs/benchmarks.md) has the larger study.
#
# Setting 2 shows why. Its best second treatment is 1 above the parabola `Z1 = X1²`.

# %%
curved = setting(2)
patients = curved.sample(1000)
fits = {
    name: fit_dtr(*curved.formulas, data=patients, **candidates[name])
    for name in ["dtreslo", "qlearning", "tree", "auto"]
}

figure, axes = pyplot.subplots(1, 3, figsize=(11, 3.8), layout="constrained")
x = patients["X1"].sort_values()
for ax, name in zip(axes, ["dtreslo", "tree", "auto"], strict=True):
    fits[name].plot_rule(2, x="X1", y="Z1", ax=ax)
    ax.plot(x, x**2, "k--")
    ax.set_title(name, loc="left")
pyplot.show()

# %% [markdown]
# The dashed curve is the truth. A line cannot follow it, a tree follows it in steps, and `"auto"`
# follows it closely.
#
# ## Choosing without the truth
#
# Real data give no regret. `compare` estimates each fit's value on the same held-out patients, and
# pairs the differences.

# %%
print(compare(fits))

# %%
print("True values:", {name: round(curved.value(fit), 2) for name, fit in fits.items()})

# %% [markdown]
# From the data alone, `compare` puts the four in the order of their true values. It shows clearly
# that both non-linear rules beat both linear ones. It cannot separate the tree from `"auto"`, as
# that interval includes 0, so a clinic that wants a rule on paper could fairly choose the tree.
#
# ## What to do
#
# | If you want | Use |
# |---|---|
# | a first analysis, or a score to work by hand | the defaults: DTRESLO with linear rules |
# | to know whether a line loses anything | `rule="auto"`, and `compare` it with the default |
# | a rule to follow without arithmetic | `rule="tree"`, and `compare` to see its cost |
# | coefficients that are effects, in the outcome's units | `method="dwols"` or `"gest"`, with two arms; else `"qlearning"` |
#
# Name a few candidates before you look, and report them all: the best of many held-out values is
# optimistically biased. No method corrects unmeasured confounding or a lack of overlap.
# [Methods](../docs/methods.md) and [Rule classes](../docs/rules.md) describe every option.
