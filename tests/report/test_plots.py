"""Each plot draws the figures that it is given, on the axes that it returns."""

from io import StringIO
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

from dtrstat import report as r
from dtrstat.utils.errors import DTRError
from tests.report import examples

PLOTS = examples.make_plots()


@pytest.fixture
def ax():
    return Figure(figsize=(5, 3)).add_subplot()


def get_points(ax):
    """The horizontal positions of each set of markers."""
    return [list(line.get_xdata()) for line in ax.lines if line.get_linestyle() == "None"]


def get_intervals(ax):
    return np.array([s[:, 0] for lines in ax.collections for s in lines.get_segments()])


def get_row_labels(ax):
    return [label.get_text() for label in ax.get_yticklabels()]


@pytest.mark.parametrize("kind", PLOTS)
def test_a_plot_returns_the_callers_axes_and_draws_names_literally(kind, ax):
    name = r"_a<$\x^$"
    assert examples.make_plots(name)[kind](ax) is ax
    assert tuple(ax.figure.get_size_inches()) == (5, 3)
    svg = StringIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(svg, format="svg")
    assert any(name in text for text in ElementTree.fromstring(svg.getvalue()).itertext())


def test_plot_creates_axes_by_default():
    pyplot.switch_backend("agg")
    figure = r.plot_values(examples.make_values()).figure
    assert figure is pyplot.gcf()
    pyplot.close(figure)


def test_value_plot_draws_intervals_and_marks_low_overlap(ax):
    values = examples.make_values()
    r.plot_values(values, outcome="death", maximize=False, ax=ax)
    assert get_points(ax) == [[3.4212, 2.61], [3.05]]
    assert get_intervals(ax) == pytest.approx(values[["ci_lower", "ci_upper"]].to_numpy())
    assert get_row_labels(ax) == list(values["regime"])
    assert ax.get_xlabel() == "Mean death (lower is better)"


def test_coefficients_are_scaled_by_standard_deviation_and_ranked(ax):
    r.plot_coefficients(examples.make_coefficients(), {"lactate": 2, "platelets": 1000}, ax=ax)
    assert get_row_labels(ax) == ["platelets", "lactate"]
    assert get_points(ax) == [pytest.approx([-1.23456, 1.1])]
    assert get_intervals(ax)[1] == pytest.approx([0.825, 1.375])


def test_the_path_traces_each_term_and_marks_the_chosen_strength(ax):
    table = [(0.1, "a", 1, False), (0.1, "b", 3, False), (1, "a", 0.5, True)]
    r.plot_path(pd.DataFrame(table, columns=["strength", "term", "size", "chosen"]), ax=ax)
    a, b, chosen = (line.get_xydata().tolist() for line in ax.lines)
    assert (a, b, chosen[0][0]) == ([[0.1, 1], [1, 0.5]], [[0.1, 3], [1, 0]], 1)


def test_overlap_puts_the_treated_above_and_the_others_below(ax):
    p = np.array([0.81, 0.81, 0.11])
    r.plot_overlap(np.c_[1 - p, p], [1, 1, 0], ["low", "high"], ax=ax)
    (up, edges, _), (down, _, _) = (patch.get_data() for patch in ax.patches)
    assert [*edges[:-1][up > 0], *edges[:-1][down < 0]] == pytest.approx([0.8, 0.1])
    assert get_row_labels(ax) == ["Given high\n(n = 2)", "Given low\n(n = 1)"]


def test_balance_plot_shows_each_terms_maximum(ax):
    table = {"term": ["a", "b", "b"], "before": [0.5, -0.7, 0.1], "after": [0.1, 0.05, -0.2]}
    r.plot_balance(pd.DataFrame(table), ax=ax)
    assert (get_row_labels(ax), get_points(ax)) == (["b", "a"], [[0.7, 0.5], [0.2, 0.1]])


def test_the_rule_map_colours_each_cell_as_its_legend_says(ax):
    r.plot_rule([[0, 1, 1], [-1, 0, 1]], [1, 2, 3], ["f", "m"], ["low", "high"], ax=ax)
    legend, mesh = ax.get_legend(), ax.collections[0]
    keys = zip(legend.get_patches(), legend.get_texts(), strict=True)
    names = {to_hex(patch.get_facecolor()): text.get_text() for patch, text in keys}
    drawn = [names[to_hex(color)] for color in mesh.to_rgba(mesh.get_array().ravel())]
    assert drawn == ["low", "high", "high", "No decision", "low", "high"]


def test_drawing_over_the_rule_map_does_not_shrink_it(ax):
    r.plot_rule([[0, 1, 1], [0, 0, 1]], [1, 2, 3], ["f", "m"], ["low", "high"], ax=ax)
    ax.plot([-10, 10], [-10, 10])
    assert (ax.get_xlim(), ax.get_ylim()) == ((1, 3), (-0.5, 1.5))


def test_each_leaf_is_aligned_with_its_condition(ax):
    r.plot_tree(examples.make_tree(), ax=ax)
    heights = {t.get_text(): getattr(t, "xy", t.get_position())[1] for t in ax.texts}
    assert heights["age <= 65"] == heights["Give high\n1,200 patients"] == 1
    assert heights["lactate <= 2"] == heights["Give low\n9 patients"] == 2


@pytest.mark.parametrize("plot", [r.plot_values, r.plot_path, r.plot_balance])
def test_an_empty_table_is_explained(plot, ax):
    assert plot(pd.DataFrame(), ax=ax).texts[0].get_text().startswith("No ")


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: r.plot_coefficients(examples.make_coefficients(), {}), "No standard deviation"),
        (lambda: r.plot_overlap(np.ones((3, 2)), [0], "ab"), "a row for each patient"),
        (lambda: r.plot_rule([[0]], [1, 2], [1], "ab"), "a column for each value of x"),
    ],
)
def test_mismatched_input_is_refused(draw, message):
    with pytest.raises(DTRError, match=message):
        draw()
