"""Text fits 80 columns, loses nothing, and states the rule that was learned."""

import re
from collections import Counter

import pandas as pd
import pytest

from dtrstat import report as r
from dtrstat.report.numbers import format_percent
from dtrstat.report.wrapping import measure_width, wrap_text
from dtrstat.utils.errors import DTRError
from tests.report import examples

REPORTS = [examples.make_summary, examples.make_diagnostics, examples.make_comparison]
NAMES = ["lactate", examples.MARKUP_TEXT, "long_" * 30, "two words " * 12, "乳酸" * 30, "a\nb\tc"]


def render_stage(rule, arms=("low", "high"), **options):
    stage = r.StageSummary("A1", arms, 10, [1 / len(arms)] * len(arms), rule, **options)
    return examples.make_summary_of(stage).as_text()


@pytest.mark.parametrize("report", REPORTS)
@pytest.mark.parametrize(("name", "scale"), list(zip(NAMES, [1, 1e-12, 1e15] * 2, strict=True)))
def test_text_fits_80_columns(report, name, scale):
    assert max(map(measure_width, report(name, name, scale).as_text().split("\n"))) <= 80


@pytest.mark.parametrize("name", NAMES[:-1])
@pytest.mark.parametrize("max_width", [7, 30])
def test_wrapping_keeps_every_character_in_order(name, max_width):
    lines = wrap_text(name, max_width, indent=" ")
    assert "".join(lines).replace(" ", "") == name.replace(" ", "")
    assert max(map(measure_width, lines)) <= max_width


@pytest.mark.parametrize("report", REPORTS)
def test_long_names_and_numbers_are_not_truncated(report):
    short, long = (report("Ж" * k, "Ю" * k).as_text() for k in (1, 150))
    for letter in "ЖЮ":
        assert long.count(letter) % 150 == 0
        assert long.count(letter) >= 150 * short.count(letter) > 0
    figures = [Counter(re.findall(r"-?\d+\.\d+", text)) for text in (short, long)]
    assert figures[0] == figures[1]


@pytest.mark.parametrize("scale", [1e-12, 1e-3, 1, 1e6, 1e15])
@pytest.mark.parametrize("digits", [1, 3, 17])
def test_printed_coefficients_parse_back(scale, digits):
    table = examples.make_coefficients(scale=scale)
    text = render_stage(r.LinearSummary(table, digits=digits))
    for row in table.itertuples():
        printed = re.search(rf"^{row.term} +(\S+)", text, re.MULTILINE)[1]
        assert float(printed) == float(f"{row.estimate:.{digits}g}")


def test_values_come_first_with_their_intervals_and_gains():
    text = re.sub(" +", " ", examples.make_summary().as_text())
    assert text.index("Observed care 2.61 [2.49, 2.73] 0.81 [ 0.62, 1.00]") < text.index("Stage 1")
    assert "Always high, high (*)" in text and "(*) Too little overlap" in text


def test_a_split_table_keeps_each_interval_beside_its_estimate():
    text = examples.make_summary(arm="liberal fluids with albumin", scale=1e-7).as_text()
    assert re.search(r"8\.10e-08 +\[ 6\.20e-08, 1\.00e-07\]", text)


def test_the_reference_arm_is_named_as_an_arm():
    rule = r.LinearSummary(examples.make_coefficients(["drug", "talk"]))
    assert "(score of both = 0)" in render_stage(rule, arms=("both", "drug", "talk"))


def test_arm_tables_are_separated_by_blank_lines():
    assert "\n\nScore of high" in examples.make_summary().as_text()


@pytest.mark.parametrize(
    ("terms", "feasible", "expected"),
    [
        (3, (), "A1 = high if score > 0, else low"),
        (3, ("low if frail",), "else low, where both are feasible"),
        (1, (), "A1 = low for everyone"),
        (1, ("high if frail",), "A1 = the first feasible arm of low, high"),
    ],
)
def test_heading_describes_the_linear_rule(terms, feasible, expected):
    rule = r.LinearSummary(examples.make_coefficients().head(terms))
    assert expected in render_stage(rule, feasible=feasible)


def test_a_tree_prints_as_nested_conditions():
    assert "  if lactate > 2:\n      if age > 65: give low (1 patient)\n" in render_stage(
        examples.make_tree()
    )


def test_truncated_lists_are_marked_and_complete_in_tables():
    summary, diagnostics = examples.make_summary(), examples.make_diagnostics()
    assert "and 488 more" in summary.as_text() and len(summary.tables["dropped"]) == 500
    assert "worst 12 of 60" in diagnostics.as_text() and len(diagnostics.tables["balance"]) == 60


def test_serious_findings_print_first():
    text = examples.make_diagnostics().as_text()
    assert text.index("Serious, stage 2") < text.index("Note:")


def test_percentages_are_never_rounded_to_0_or_100():
    assert [format_percent(x) for x in (0, 0.001, 0.999, 1)] == ["0%", "<1%", ">99%", "100%"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: r.LinearSummary(pd.DataFrame({"term": ["x"]})), "needs the columns"),
        (lambda: r.LinearSummary(examples.make_coefficients(), digits=0), "between 1 and 17"),
        (lambda: r.TreeNode(yes_if="x > 1"), "either a label"),
        (lambda: render_stage(examples.make_tree(), arms=("low",)), "two or more arms"),
        (
            lambda: render_stage(r.LinearSummary(examples.make_coefficients(["low"]))),
            "non-reference",
        ),
        (lambda: r.Finding(1, "fatal", "", ""), "severity must be"),
    ],
)
def test_malformed_tables_are_refused(call, message):
    with pytest.raises(DTRError, match=message):
        call()
