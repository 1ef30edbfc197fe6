"""Tables as users store them: each gives the clean result, or names the cause."""

import contextlib
import io

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dtrstat import DTRError, DTRWarning, fit_dtr
from dtrstat.data import read_cohort


def assert_same_steps(dtr_data, clean):
    for step, expected in zip(dtr_data.trajectories.steps, clean.trajectories.steps, strict=True):
        assert step.column_names == expected.column_names
        for field in ("design", "arm", "reward", "rule_columns"):
            np.testing.assert_array_equal(getattr(step, field), getattr(expected, field))


def read_csv_text(text, **options):
    return pd.read_csv(io.StringIO(text), **options)


def set_first_cell(data, name, value):
    return data.assign(**{name: [value, *data[name].iloc[1:]]})


STORAGE = {
    "text": lambda d: read_csv_text(d.to_csv(index=False), dtype=str),
    "objects": lambda d: d.astype(object),
    "nullable": lambda d: d.convert_dtypes(),
    "arrow": lambda d: d.convert_dtypes(dtype_backend="pyarrow"),
    "categories": lambda d: d.astype({"g": "category", "A1": "category", "A2": "category"}),
    "polars": pl.from_pandas,
    "lazy polars": lambda d: pl.from_pandas(d).lazy(),
    "reordered columns": lambda d: d.iloc[:, ::-1],
    "one index label": lambda d: d.set_axis([0] * len(d)),
    "empty rows": lambda d: read_csv_text(d.to_csv(index=False) + ",,,,,,,,\n" * 3),
    "padded labels": lambda d: d.assign(g=d.g + " "),
    "minus signs": lambda d: d.assign(x=d.x.astype(str).str.replace("-", "\u2212")),
    "unused junk": lambda d: d.assign(when=pd.Timestamp("2020"), notes=[[]] * len(d), C=np.nan),
}


@pytest.mark.parametrize("form", STORAGE)
def test_storage_does_not_change_the_cohort(trial, formulas, form):
    assert_same_steps(read_cohort(formulas, STORAGE[form](trial)), read_cohort(formulas, trial))


FAULTS = {
    "'age' should hold numbers.*'> 89' for 1 of 300": lambda d: set_first_cell(d, "age", "> 89"),
    "decimal=','": lambda d: read_csv_text(d.to_csv(sep=";", decimal=","), sep=";"),
    "numbers held as text": lambda d: set_first_cell(d, "age", "> 89").astype({"age": "category"}),
    "sep=';'": lambda d: read_csv_text(d.to_csv(index=False, sep=";")),
    r"sep='\\t'": lambda d: read_csv_text(d.to_csv(index=False, sep="\t")),
    "lines above its header": lambda d: read_csv_text("Trial export\n" + d.to_csv(index=False)),
    "skiprows=": lambda d: read_csv_text("Trial export,,,,,,,,\n" + d.to_csv(index=False)),
    "row of totals": lambda d: read_csv_text(d.to_csv(index=False) + "Total,,,,,,,9,9\n,,,,,,,,\n"),
    "Did you mean 'Age '": lambda d: d.rename(columns={"age": "Age "}),
    "Did you mean 'agee'": lambda d: d.rename(columns={"age": "agee"}),
    "reset_index": lambda d: d.set_index("age"),
    "2 columns named 'x'": lambda d: pd.concat([d, d.x], axis=1),
    r"'x' is infinite.*1 of 300 patients \(row 0\)": lambda d: set_first_cell(d, "x", np.inf),
    "outcome 'Y2' is infinite": lambda d: set_first_cell(d, "Y2", 8.99e307),
    "'age' holds dates": lambda d: d.assign(age=pd.Timestamp("2020")),
    "'g' holds dates": lambda d: d.assign(g=["1/2/2020", "3/4/2020"] * 150),
    "'g' has 300 different labels": lambda d: d.assign(g="P" + d.id.astype(str)),
    "like a dose": lambda d: d.assign(A2=d.z),
    "nothing to compare": lambda d: d.assign(A2=1),
    "'hi.' for only 1 of 300": lambda d: set_first_cell(d, "A1", "hi."),
    "differ only in case": lambda d: set_first_cell(d, "A1", "HI").astype({"A1": "category"}),
    "no rows": lambda d: d.iloc[:0],
    "DataFrame": lambda d: "trial.csv",
}


@pytest.mark.parametrize("message", FAULTS)
def test_malformed_table_error_names_the_cause(trial, formulas, message):
    with pytest.raises(DTRError, match=message):
        read_cohort(formulas, FAULTS[message](trial))


@pytest.mark.parametrize("spelling", ["ÉLEVÉ", " élevé\u00a0", "e\u0301leve\u0301", "élevé\u200b"])
def test_spellings_of_one_label_are_merged_with_a_warning(trial, formulas, spelling):
    clean = set_first_cell(trial.replace({"A1": {"hi": "élevé"}}), "A1", "élevé")
    with pytest.warns(DTRWarning, match="1 label differing only in case or spaces"):
        dtr_data = read_cohort(formulas, set_first_cell(clean, "A1", spelling))
    assert_same_steps(dtr_data, read_cohort(formulas, clean))


def test_declared_categories_keep_their_case_and_order(trial):
    data = trial.assign(g=pd.Categorical(["aa", "Aa", "AA"] * 100, ["aa", "Aa", "AA"]))
    with pytest.warns(DTRWarning, match="keeps the categories"):
        assert read_cohort("Y1 ~ g + A1", data).encoders[0].column_names == ("g[Aa]", "g[AA]")
    ordered = pl.from_pandas(trial).with_columns(pl.col("A1").cast(pl.Enum(["lo", "hi"])))
    assert read_cohort("Y1 ~ A1", ordered).encoders[0].arms == ("lo", "hi")


def test_constant_and_repeated_columns_are_left_out_with_a_note(trial):
    dtr_data = read_cohort("Y1 ~ x + one + twice + A1", trial.assign(one=1, twice=2 * trial.x + 1))
    assert dtr_data.trajectories.steps[0].rule_columns.tolist() == [0]
    assert dtr_data.notes == (
        "Stage 1: left out as constant: 'one'.",
        "Stage 1: left out as determined by other terms: 'twice'.",
    )


def test_wide_table_keeps_all_rule_columns(trial):
    noise = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 60))).add_prefix("v")
    data = pd.concat([trial.iloc[:40], noise], axis=1)
    (step,) = read_cohort(f"Y1 ~ {' + '.join(noise)} + A1", data).trajectories.steps
    assert len(step.rule_columns) == 60


@pytest.mark.parametrize("name", ["id", "PatientID", "subject_no", "patientunitstayid", "MRN"])
def test_an_identifier_is_refused_as_a_covariate(trial, name):
    with pytest.raises(DTRError, match="identifier"):
        read_cohort(f"Y1 ~ {name} + A1", trial.assign(**{name: 7 * trial.id}))


def test_identifier_is_detected_from_its_values(trial):
    with pytest.warns(DTRWarning, match="identifier"):
        read_cohort("Y1 ~ code + A1", trial.assign(code=1000 + trial.id))
    assert not read_cohort("Y1 ~ fluid + A1", trial.assign(fluid=7 * trial.id)).notes


def test_rare_arms_and_many_numbered_arms_get_a_warning(trial):
    with pytest.warns(DTRWarning, match="only 3 patients received A1 = 1"):
        read_cohort("Y1 ~ x + A1", trial.iloc[:60].assign(A1=[1] * 3 + [0] * 57))
    with pytest.warns(DTRWarning, match="like a dose"):
        read_cohort("Y1 ~ x + A1", trial.assign(A1=10 * (trial.id % 10)))


def test_names_may_be_those_of_functions_or_hold_formula_syntax(trial, formulas):
    names = {"age": "C", "x": "Intercept", "g": "a + b", "z": "log"}
    texts = "Y1 ~ C + Intercept + C(`a + b`) + A1", "Y2 ~ I(log) + Y1 + A1 + A2"
    renamed_fit = fit_dtr(*texts, data=trial.rename(columns=names))
    assert renamed_fit.params.index.is_unique
    np.testing.assert_allclose(renamed_fit.params, fit_dtr(*formulas, data=trial).params)


def test_fit_is_isolated_from_the_input_frame(censored_trial, formulas):
    data = censored_trial.assign(
        g=censored_trial.g + " ", x=censored_trial.x.mask(censored_trial.id == 5)
    )
    before = data.copy(deep=True)
    options = {"dropout": True, "missing": "impute", "maximize": False, "n_boot": 0}
    fit, reference_fit = (fit_dtr(*formulas, data=frame, **options) for frame in (data, before))
    fit.predict(data, 2)
    pd.testing.assert_frame_equal(data, before)
    data.loc[:, ["z", "Y1"]] = 0.0
    regime = ("hi", lambda history: (history.z > 0).astype(int))
    assert fit.value_of(regime).estimate == reference_fit.value_of(regime).estimate


CELLS = st.none() | st.booleans() | st.floats() | st.integers() | st.text("a1.,- N", max_size=3)


@pytest.mark.filterwarnings("ignore::dtrstat.DTRWarning")
@pytest.mark.filterwarnings("error::RuntimeWarning")
@given(
    st.sampled_from(["x", "A1", "Y"]),
    st.lists(CELLS, min_size=1, max_size=4),
    st.sampled_from(["x", "log(x)", "C(x)", "bs(x)", "poly(x, 2)", "scale(x)"]),
    st.sampled_from(["raise", "impute", "drop"]),
)
def test_arbitrary_cells_give_finite_arrays_or_dtr_error(name, cells, term, missing):
    columns = {"x": [1.5, 2.5, 4] * 8, "A1": [0, 1] * 12, "Y": list(range(24))}
    columns[name] = [*cells, *columns[name][len(cells) :]]
    with contextlib.suppress(DTRError):
        dtr_data = read_cohort(
            f"Y ~ {term} + A1", pd.DataFrame(columns, dtype=object), missing=missing
        )
        (step,) = dtr_data.trajectories.steps
        assert np.isfinite(step.reward).all()
        assert not np.isinf(step.design).any()
        assert missing == "impute" or not np.isnan(step.design).any()
        assert dtr_data.trajectories.patient_count == 24 or any(
            "Dropped" in note for note in dtr_data.notes
        )
