"""The conclusion's wording follows its verdict, in every rendering."""

from dataclasses import replace

import pytest

from dtrstat.report import Conclusion
from tests.report import examples

GAIN = {"static_regime": "Always a", "gain": 0.031, "gain_lower": -0.012, "gain_upper": 0.074}


@pytest.mark.parametrize(
    ("fields", "phrase"),
    [
        ({"verdict": "no_evidence"}, "no evidence for tailoring: the gain in Y over the best"),
        ({"verdict": "benefit"}, "is 0.031 (95% interval -0.012 to 0.074)."),
        ({"verdict": "modification", "modified_stages": (1, 2)}, "at stages 1 and 2, but"),
        ({"verdict": "harm", "nonlinear_stages": (2,)}, "would do clearly better at stage 2."),
        ({"verdict": "no_evidence", "is_learned_static": True}, "same treatment, and the gain"),
        ({"verdict": "no_evidence", "is_learned_static": True, "gain": 0}, "same treatment."),
        ({"verdict": "unreliable"}, "best static regime recommends."),
    ],
)
def test_sentence_states_the_verdict(fields, phrase):
    assert phrase in Conclusion(**GAIN | fields).format_sentence("gain in Y", 0.95)


def test_gain_in_a_proportion_is_in_percentage_points():
    sentence = Conclusion(verdict="no_evidence", **GAIN).format_sentence("gain in Y", 0.9, True)
    assert sentence.endswith("3.1 percentage points (90% interval -1.2 to 7.4).")


def test_an_improvement_in_a_minimised_outcome_is_a_reduction():
    evidence = Conclusion(verdict="benefit", **GAIN)
    summary = replace(examples.make_summary(), evidence=evidence, maximize=False)
    assert "the reduction in" in summary.conclusion


def test_every_rendering_opens_with_the_conclusion():
    summary = replace(examples.make_summary(), evidence=Conclusion(verdict="benefit", **GAIN))
    for text in (summary.as_text(), summary.as_html(), summary.as_latex()):
        assert text.index("Tailoring helps") < text.index("Outcome")
