"""Invented reports and plots, into which a test can put any name."""

import numpy as np
import pandas as pd

from dtrstat import report as r

NAN = float("nan")
MARKUP_TEXT = r"_a_b & 50% <b>$x$</b> #{~^\}"


def make_values(name="high", scale=1.0):
    rows = [
        ("Learned regime", 3.4212, 3.21, 3.63, NAN, NAN, NAN),
        ("Observed care", 2.61, 2.49, 2.73, 0.81, 0.62, 1.0),
        (f"Always {name}, {name}", 3.05, 2.53, 3.57, 0.37, -0.16, 0.9),
    ]
    numbers = ["estimate", "ci_lower", "ci_upper", "gain", "gain_lower", "gain_upper"]
    frame = pd.DataFrame(rows, columns=["regime", *numbers])
    frame[numbers] *= scale
    return frame.assign(low_overlap=[False, False, True])


def make_coefficients(arms=("high",), name="lactate", scale=1.0):
    terms = [("Intercept", -1.31234, NAN), (name, 0.55, 1.0), ("platelets", -0.00123456, 0.73)]
    rows = [
        (arm, term, k * b * scale, (k * b - abs(b) / 4) * scale, (k * b + abs(b) / 4) * scale, f)
        for k, arm in enumerate(arms, 1)
        for term, b, f in terms
    ]
    columns = ["treatment", "term", "estimate", "ci_lower", "ci_upper", "selection_frequency"]
    return pd.DataFrame(rows, columns=columns)


def make_tree(name="lactate", arm="high"):
    by_age = r.TreeNode(
        yes_if="age > 65", no_if="age <= 65", yes=r.TreeNode("low", 1), no=r.TreeNode(arm, 1200)
    )
    return r.TreeNode(
        yes_if=f"{name} > 2", no_if=f"{name} <= 2", yes=by_age, no=r.TreeNode("low", 9)
    )


def make_summary_of(*stages, **options):
    defaults = {"n_patients": 1000, "outcome": "Y", "maximize": True, "values": make_values()}
    return r.Summary(stages=stages, method="DTRESLO, l1", **{**defaults, **options})


def make_summary(name="lactate", arm="high", scale=1.0, digits=3):
    noise = [f"x{i}" for i in range(500)]
    dropped = pd.DataFrame({"term": noise, "selection_frequency": np.linspace(0, 0.4, 500)})
    importance = pd.DataFrame({"variable": [*noise[:14], name], "share": [0.02] * 14 + [0.72]})
    binary = r.LinearSummary(make_coefficients([arm], name, scale), dropped, digits)
    three = r.LinearSummary(make_coefficients(["mid", arm], name, scale), digits=digits)
    filled = pd.DataFrame({"variable": [name, "sex"], "value": [1.85, "female"]})
    two = ("low", arm)
    return make_summary_of(
        r.StageSummary("A1", two, 1000, (0.38, 0.62), binary, filled=filled),
        r.StageSummary(
            "A2",
            ("low", "mid", arm),
            812,
            (0.5, 0.499, 0.001),
            three,
            eligible=f"{name} > 0",
            feasible=("low or mid if responder == 1",),
        ),
        r.StageSummary("A3", two, 700, (0.5, 0.5), r.NonlinearSummary("spline", importance)),
        r.StageSummary("A4", two, 650, (0.1, 0.9), make_tree(name, arm)),
        values=make_values(arm, scale),
        value_method="doubly robust, held-out patients",
        n_clusters=40,
        weights=name,
        notes=(f"Stage 2: 31 propensities for {arm} are below 0.01. See make_diagnostics().",),
        footer=("Coefficients define the rule; they are not effect sizes.",),
    )


def make_balance(name="lactate"):
    after = np.linspace(0.001, 0.3, 60) * (-1) ** np.arange(60)
    terms = [*(f"x{i}" for i in range(59)), name]
    return pd.DataFrame({"stage": 1, "term": terms, "before": after[::-1] + 0.3, "after": after})


def make_diagnostics(name="lactate", arm="high", scale=1.0):
    quantiles = {f"quantile_{q}": [q / 107 * scale, NAN] for q in (1, 5, 25, 50, 75, 95, 99)}
    return r.Diagnostics(
        flow=pd.DataFrame({"stage": [1, 2], "patients": [1000, 812], "lost": [NAN, 12]}),
        overlap=pd.DataFrame({"stage": 1, "treatment": ["low", arm], **quantiles}),
        weights=pd.DataFrame({"followed": [410], "effective_n": [287.3]}, index=["Learned"]),
        balance=make_balance(name),
        convergence=pd.DataFrame({"model": [name, "rule"], "converged": [True, False]}),
        findings=(
            r.Finding(None, "note", "Two resamples failed.", "Nothing needs doing."),
            r.Finding(2, "serious", f"Few patients got {arm}.", "Mask rare arms with feasible=."),
        ),
    )


def make_comparison(name="linear", arm="kernel", scale=1.0):
    pair = {"regime": [name], "versus": arm, "gain": 0.0213 * scale}
    return r.Comparison(
        n_patients=1000,
        outcome="death",
        maximize=False,
        values=make_values(scale=scale).head(2).assign(regime=[name, arm]),
        differences=pd.DataFrame(pair).assign(gain_lower=-0.004 * scale, gain_upper=0.047 * scale),
    )


def make_plots(name="lactate"):
    """Functions that each draw one plot, in which `name` appears, on the axes given."""
    rng = np.random.default_rng(0)
    arms = ["low", "mid", name]
    p = rng.dirichlet([2, 3, 2], 900)
    received = rng.multinomial(1, p).argmax(axis=1)
    strengths = np.geomspace(0.001, 1, 12)
    path = pd.DataFrame(
        [
            (s, term, max(0, 1 / (1 + i) - s**0.5), s == strengths[5])
            for s in strengths
            for i, term in enumerate([name, *(f"x{i}" for i in range(20))])
        ],
        columns=["strength", "term", "size", "chosen"],
    )
    x = np.linspace(20, 90, 60)
    codes = np.digitize(x, [40, 70]) - np.arange(3)[:, None] % 2
    sd = {name: 2.0, "platelets": 400.0}
    return {
        "values": lambda ax: r.plot_values(make_values(name), ax=ax),
        "coefficients": lambda ax: r.plot_coefficients(
            make_coefficients(arms[1:], name), sd, ax=ax
        ),
        "path": lambda ax: r.plot_path(path, ax=ax),
        "overlap": lambda ax: r.plot_overlap(p, received, arms, ax=ax),
        "balance": lambda ax: r.plot_balance(make_balance(name), ax=ax),
        "rule": lambda ax: r.plot_rule(codes, x, arms, arms, xlabel="age", ylabel=name, ax=ax),
        "tree": lambda ax: r.plot_tree(make_tree(name, name), arms=arms, ax=ax),
    }
