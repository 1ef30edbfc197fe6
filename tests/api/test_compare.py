"""Fits are comparison on the same patients, outcome and folds, or not at all."""

import pytest

from dtrstat import DTRError
from dtrstat.api.compare import compare
from dtrstat.results.saving import load
from tests.results import trials
from tests.results.trials import flatten_text

DATA = trials.simulate_trial().assign(ward=lambda d: d.index % 40)
UNTAILORED_FORMULAS = ["Y1 ~ A1", "Y2 ~ A2"]


@pytest.fixture(scope="module")
def fit():
    return trials.fit(DATA)


def test_differences_are_paired(fit):
    unpenalized = trials.fit(DATA, penalty=None)
    comparison = compare({"l1": fit, "unpenalized": unpenalized})
    assert list(comparison.values.estimate) == [fit.value.estimate, unpenalized.value.estimate]
    (pair,) = comparison.differences.itertuples()
    assert pair.gain == pytest.approx(fit.value.estimate - unpenalized.value.estimate)
    assert pair.gain_upper - pair.gain_lower < 2 * fit.value.se and not comparison.notes


@pytest.mark.parametrize("sign", [1, -1])
def test_a_positive_gain_favours_the_first_in_either_direction(sign):
    data = DATA.assign(Y1=sign * DATA.Y1, Y2=sign * DATA.Y2)
    options = {"maximize": sign > 0, "propensity": 0.5}
    fits = {
        "tailored": trials.fit(data, **options),
        "alike": trials.fit(data, UNTAILORED_FORMULAS, **options),
    }
    comparison = compare(fits)
    assert comparison.differences.gain_lower[0] > 1 and not comparison.notes
    assert (sign * comparison.values.estimate > 9).all()


def test_other_seeds_and_folds_are_valued_on_those_of_the_first(fit):
    other = trials.fit(DATA.replace({"low": "a", "high": "b"}), random_state=7, n_folds=4)
    original_value = other.value.estimate
    comparison = compare({"first": fit, "other": other})
    assert comparison.differences.gain[0] == pytest.approx(0, abs=1e-6)
    assert "random_state and n_folds of 'first'" in flatten_text(comparison)
    assert other.value.estimate == original_value != pytest.approx(fit.value.estimate, abs=1e-6)


def test_omitted_covariates_are_reported(fit):
    assert "'alike' does not adjust for 'age'" in flatten_text(
        compare({"all": fit, "alike": trials.fit(DATA, UNTAILORED_FORMULAS)})
    )


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (DATA.head(300), {}, "300 against 400"),
        (DATA[::-1], {}, "patients, treatments"),
        (DATA.assign(Y2=DATA.Y2 + 1), {}, "outcomes"),
        (DATA, {"maximize": False}, "maximize"),
        (DATA, {"cluster": "ward"}, "cluster"),
        (DATA, {"weights": "age"}, "weights"),
    ],
)
def test_fits_to_different_studies_are_refused(fit, data, options, message):
    with pytest.raises(DTRError, match=f"'other' with 'first'.*{message}"):
        compare({"first": fit, "other": trials.fit(data, **options)})


def test_compare_requires_a_dict_of_fits_with_training_data(fit, tmp_path):
    fit.save(tmp_path / "regime.json", estimates=False)
    for fits, message in (
        ([fit, fit], "dict of 2"),
        ({"a": fit, "b": ("low", "low")}, "'b'.*fit.gain"),
        ({"a": fit, "b": load(tmp_path / "regime.json")}, "'b'.*needs the patients"),
    ):
        with pytest.raises(DTRError, match=message):
            compare(fits)
