"""Design matrices, against patsy and against values worked by hand."""

import numpy as np
import pandas as pd
import patsy
import pytest

from dtrstat import DTRError
from dtrstat.data.table import Table
from dtrstat.formula.design import learn_design
from dtrstat.formula.parsing import parse_formula

RNG = np.random.default_rng(0)
DATA = pd.DataFrame(
    {
        "x": RNG.normal(size=120),
        "w": RNG.uniform(1, 9, 120),
        "k": RNG.integers(0, 4, 120),
        "g": RNG.choice(["a", "b", "c"], 120),
        "h": RNG.choice(["u", "v"], 120),
    }
)


def allow_missing(variable, missing_mask):
    """Let missing values through."""


def fit_design(right, data=DATA):
    return learn_design([parse_formula("~" + right).terms], Table.from_data(data), allow_missing)[
        :2
    ]


def encode_rows(design, data):
    return design.build_matrix(
        Table.from_data(data), range(len(design.column_names)), allow_missing
    )


def build_patsy_matrix(right):
    return np.asarray(patsy.dmatrix(right, DATA, eval_env=patsy.EvalEnvironment([{"np": np}])))


@pytest.mark.parametrize(
    ("terms", "patsy_terms"),
    [
        ("x + w + x:w", None),
        ("g", None),
        ("factor(k)", "C(k)"),
        ("C(g, Treatment('b'))", None),
        ("relevel(factor(g), ref='c')", "C(g, Treatment('c'))"),
        ("C(g, levels=['c', 'a', 'b'])", None),
        ("g*h", None),
        ("g:h", None),
        ("g*x", None),
        ("g:x", None),
        ("x + g:x", None),
        ("g/x", None),
        ("g*h*x", None),
        ("(g + h + x)^2", "(g + h + x)**2"),
        ("log(w) + sqrt(w) + np.exp(x)", "np.log(w) + np.sqrt(w) + np.exp(x)"),
        ("I(x^2) + I(k^2) + I(-x^2 + 2*k)", "I(x**2) + I(k**2) + I(-x**2 + 2*k)"),
        ("I(x > 0 & w < 5)", "I((x > 0) & (w < 5))"),
        ("center(x) + scale(w)", "center(x) + standardize(w, ddof=1)"),
        ("poly(x, 2, raw=TRUE)", "x + I(x**2)"),
        ("bs(x, knots=[-1, 1], lower_bound=-4, upper_bound=4)", None),
        ("bs(k, knots=c(1.5), degree=2):h", "bs(k, knots=[1.5], degree=2):h"),
        ("round(x, 1) + log(w, 2) + log(w, base=10)", "np.round(x, 1) + np.log2(w) + np.log10(w)"),
        ("I(w %/% 2) + I(k * w %% 2) + I(k * w % 2)", "I(w // 2) + I(k * (w % 2)) + I(k * w % 2)"),
        ("I(2^-k * w) + I(-k %% 3)", "I(2.0**-k * w) + I(-k % 3)"),
    ],
)
def test_columns_match_patsy(terms, patsy_terms):
    matrix, expected = fit_design(terms)[1], build_patsy_matrix(patsy_terms or terms)[:, 1:]
    assert matrix.shape == expected.shape
    distances = np.abs(matrix[:, :, None] - expected[:, None, :]).max(axis=0)
    assert sorted(distances.argmin(axis=1)) == list(range(matrix.shape[1]))
    assert distances.min(axis=1).max() < 1e-10


@pytest.mark.parametrize(
    ("terms", "patsy_terms"),
    [
        ("poly(x, 3)", "x + I(x**2) + I(x**3)"),
        ("cr(x, df=4)", None),
        ("cr(x, df=4, constraints='center')", None),
        ("cc(x, df=4)", None),
        ("ns(x, 3)", "cr(x, df=4)"),
    ],
)
def test_basis_has_full_rank_and_patsy_span(terms, patsy_terms):
    matrix = np.column_stack([np.ones(len(DATA)), fit_design(terms)[1]])
    low, *knots, high = fit_design(terms)[0].variables[0].state
    settings = f"df=4, knots={knots}, lower_bound={low}, upper_bound={high}"
    expected = build_patsy_matrix((patsy_terms or terms).replace("df=4", settings))
    ranks = [np.linalg.matrix_rank(m, 1e-8) for m in (matrix, expected, np.c_[matrix, expected])]
    assert ranks == [matrix.shape[1]] * 3


ALL_TERM_KINDS = "g*x + poly(w, 3) + bs(x, 5) + ns(w, 3):h + I(scale(w)^2) + factor(k)"


def test_encode_one_row_as_in_training():
    design, matrix = fit_design(ALL_TERM_KINDS)
    np.testing.assert_allclose(encode_rows(design, DATA.iloc[[7], ::-1]), matrix[[7]], atol=1e-12)


def test_extrapolate_bs_as_constant_and_ns_as_linear():
    outside = pd.DataFrame({"x": DATA.x.max() + np.array([0.0, 10, 20])})
    np.testing.assert_allclose(
        np.diff(encode_rows(fit_design("bs(x, 5)")[0], outside), axis=0), 0, atol=1e-12
    )
    np.testing.assert_allclose(
        np.diff(encode_rows(fit_design("ns(x, 3)")[0], outside), 2, axis=0), 0, atol=1e-9
    )


@pytest.mark.parametrize("term", ["bs(k, 8)", "ns(k, 8)", "poly(k, 8)"])
def test_limit_basis_columns_to_distinct_values(term):
    assert fit_design(term)[1].shape[1] == 3


def test_compute_int8_and_boolean_as_float():
    data = pd.DataFrame({"i": np.array([100, 2], "int8"), "b": [True, False]})
    assert fit_design("I(i*i) + I(b + b)", data)[1].tolist() == [[10_000, 2], [4, 0]]


def test_propagate_missing_value_with_indicator():
    design, matrix = fit_design(
        "I(x > 0) + g", pd.DataFrame({"x": [1, np.nan], "g": [None, "a"]}).iloc[[0, 1, 1]]
    )
    assert design.column_names == ("I(x > 0)", "g[(missing)]", "missing(x)")
    np.testing.assert_array_equal(matrix, [[1, 1, 0], [np.nan, 0, 1], [np.nan, 0, 1]])


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("log(k)", "log1p"),
        ("I(x * 9^9^9)", "infinite"),
        ("log(g)", "should hold numbers"),
        ("bs(x, df=500)", "whole number from 3 to 50"),
        ("poly(x, 11)", "whole number from 1 to 10"),
        ("C(round(x, 1)):C(round(w, 1)):g:C(k):h", "columns; the limit is 5,500"),
        ("cut(k, 0:3)", "must cover every value"),
    ],
)
def test_reject_uncomputable_term(term, message):
    with pytest.raises(DTRError, match=message):
        fit_design(term)


def test_spline_knots_are_short_decimals_inside_the_extremes():
    ages = pd.DataFrame({"x": [*np.linspace(20.123, 88.456, 500), 107.31, 3.17]})
    for term, expected in {
        "ns(x, 3)": (20, 43, 66, 89),
        "bs(x, 6)": (20, 37, 54, 71, 89),
        "cr(x, knots=c(10, 50))": (9, 10, 50, 89),
    }.items():
        assert fit_design(term, ages)[0].variables[0].state == expected


def test_pool_single_patient_levels():
    data = pd.DataFrame({"g": ["b", "b", "c", "c", "a_unique", "z_unique", None]})
    design, matrix = fit_design("g", data)
    assert design.column_names == ("g[c]", "g[(rare)]", "g[(missing)]")
    assert matrix.T.tolist() == [[0, 0, 1, 1, 0, 0, 0], [0, 0, 0, 0, 1, 1, 0], [0] * 6 + [1]]
    assert "unique" not in repr(design)
    np.testing.assert_array_equal(encode_rows(design, data.iloc[[5]]), matrix[[5]])
    with pytest.raises(DTRError, match="never had"):
        encode_rows(design, pd.DataFrame({"g": ["unseen"]}))


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("C(k, contr.treatment(4))", [1, 2, 3]),
        ("C(k, contr.treatment)", [1, 2, 3]),
        ("C(k, contr.treatment(4, base=2))", [0, 2, 3]),
        ("C(k, contr.treatment(4, 4))", [0, 1, 2]),
        ("C(k, Treatment(3))", [0, 1, 2]),
        ("factor(k, levels=3:0)", [2, 1, 0]),
    ],
)
def test_select_reference_level(term, expected):
    np.testing.assert_array_equal(fit_design(term)[1], DATA.k.to_numpy()[:, None] == expected)


@pytest.mark.parametrize(
    ("term", "breaks", "options"),
    [
        ("cut(k, c(-Inf, 0, 2, Inf))", [-np.inf, 0, 2, np.inf], {}),
        ("cut(k, breaks=0:4, right=F)", range(5), {"right": False}),
        (
            "cut(k, c(0, 1, 3), c('lo', 'hi'), include.lowest=T)",
            [0, 1, 3],
            {"include_lowest": True},
        ),
    ],
)
def test_cut_matches_pandas(term, breaks, options):
    expected = pd.get_dummies(pd.cut(DATA.k, breaks, **options), drop_first=True)
    np.testing.assert_array_equal(fit_design(term)[1], expected)


def test_interaction_has_one_level_for_each_combination():
    design, matrix = fit_design("interaction(g, factor(h))")
    levels = design.variables[0].levels
    assert levels == ("a.u", "b.u", "c.u", "a.v", "b.v", "c.v")
    np.testing.assert_array_equal(matrix, np.array(DATA.g + "." + DATA.h)[:, None] == levels[1:])
    np.testing.assert_array_equal(encode_rows(design, DATA.iloc[[3]]), matrix[[3]])
