"""A printed rule can be applied by hand, whatever constants its terms learned."""

import re

import numpy as np
import pandas as pd
import pytest

from dtrstat import fit_dtr, load

RNG = np.random.default_rng(0)
DATA = pd.DataFrame({"age": RNG.normal(60, 12, 600), "A1": RNG.integers(2, size=600)})
DATA["Y"] = DATA.A1 * np.sin(DATA.age / 8) + RNG.normal(0, 0.3, 600)
AGES = np.linspace(5, 120, 200)


def evaluate_printed(text, values):
    """Evaluate the printed arithmetic `text`, in which the keys of `values` are defined."""
    for index, name in sorted(enumerate(values), key=lambda pair: -len(pair[1])):
        text = re.sub(rf"(?<!\w){re.escape(name)}(?!\w)", f"v[{index}]", text)
    functions = {"min": np.minimum, "max": np.maximum, "log": np.log, "v": [*values.values()]}
    return eval(text.replace("^", "**").replace(" mod ", " % "), functions)


@pytest.mark.parametrize(
    "term",
    [
        "scale(age)",
        "center(age)",
        "scale(log(age))",
        "poly(age, 3)",
        "poly(age, 2, raw=TRUE)",
        "bs(age, df=5)",
        "bs(age, knots=c(50, 70), degree=1)",
        "ns(age, 3)",
        "cr(log(age), df=4)",
        "cc(age, df=4)",
        "ns(scale(age), df=3)",
    ],
)
def test_printed_definitions_reproduce_the_scores(term):
    fit = fit_dtr(f"Y ~ {term} + A1", data=DATA, penalty=None, n_boot=0)
    values = {"age": AGES}
    for line in fit._store.get_summary(None).stages[0].definitions:
        name, formula = line.rpartition("below, ")[2].rsplit(" = ", 1)
        values[name] = evaluate_printed(formula, values)
    values["Intercept"] = 1
    scores = sum(coefficient * values[key[2]] for key, coefficient in fit.params.items())
    expected = fit.decision_function(pd.DataFrame({"age": AGES}))
    assert scores == pytest.approx(expected.to_numpy(), abs=1e-4)


def test_every_format_prints_the_constants_of_kept_terms_only(tmp_path):
    data = DATA.assign(noise=RNG.random(600), Y=DATA.A1 * (DATA.age - 60) + RNG.random(600))
    fit = fit_dtr("Y ~ scale(age) + center(noise) + A1", data=data, n_boot=0)
    fit.save(tmp_path / "regime.json")
    for summary in (fit.summary(), load(tmp_path / "regime.json").summary()):
        for text in (summary.as_text(), summary.as_html(), summary.as_latex()):
            assert f"{DATA.age.mean():.10g}" in text and f"{DATA.age.std():.8g}" in text
            assert "center(noise) =" not in text
