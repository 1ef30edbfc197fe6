"""The grammar of formulas, and what is refused before anything is evaluated."""

import contextlib

import patsy
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dtrstat import DTRError
from dtrstat.formula.expression import parse_expression
from dtrstat.formula.parsing import parse_formula
from dtrstat.formula.tokens import quote_column


def get_term_names(text):
    return [":".join(part.display_name for part in term) for term in parse_formula(text).terms]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("y ~ a*b + c", ["a", "b", "c", "a:b"]),
        ("~ (a + b + c)^2 - b:a", ["a", "b", "c", "a:c", "b:c"]),
        ("y ~ (1 + a):b", ["b", "a:b"]),
        ("y ~ a/b", ["a", "a:b"]),
        ("y ~ a +\n  b + a", ["a", "b"]),
        ("y ~ log(a) + log( a )", ["log(a)"]),
        (
            'y ~ O1.1 + `a b` + Q("c-d") + class + C + µg',
            ["O1.1", "a b", "c-d", "class", "C", "µg"],
        ),
        ("y ~ 1", []),
        ("y ~ b %in% a", ["b:a"]),
        ("y ~ c %in% (a + b)", ["c:a:b"]),
        ("y ~ a*b %in% c", ["a", "b:c", "a:b:c"]),
        ("y ~ (a + b)/c", ["a", "b", "a:b:c"]),
    ],
)
def test_expand_terms(text, expected):
    assert get_term_names(text) == expected


@pytest.mark.parametrize("right", ["0 + a", "a - 1", "-1 + a", "a + -1"])
def test_detect_removed_intercept(right):
    assert not parse_formula(f"y ~ {right}").intercept
    assert parse_formula("y ~ a").intercept


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not a formula"),
        ("y ~", "not a formula"),
        ("y ~ a ~ b", "not a formula"),
        ("y ~ a +", "cannot read"),
        ("y ~ blood pressure", "backticks"),
        ("y ~ (a + b", "brackets"),
        ("y ~ a | b", "no meaning"),
        ("y ~ .", "List them"),
        ("y ~ x^2", r"I\(x\^2\)"),
        ("y ~ log(bs(x))", "term of its own"),
        ("bs(y) ~ x", "one number"),
        ("y ~ cut(x, 3)", "list of distinct breaks"),
        ("y ~ cut(x, 1:3, labels=c('a'))", "2 distinct labels"),
        ("y ~ round(x, 0.5)", "digits"),
        ("y ~ log(x, 1)", "base"),
        ("y ~ I(x %in% 1:1e9)", "range"),
        ("y ~ offset(x)", "not available"),
        ("y ~ I(x - x.mean())", "not available"),
        ("y ~ np.load(x)", "not available"),
        ("y ~ I(x[0])", "cannot read"),
        ("y ~ I((x).real)", "cannot read"),
        ("y ~ I(lambda: x)", "range takes two numbers"),
        ("y ~ I([v for v in x])", "cannot read"),
        ("y ~ log(**x)", "cannot read"),
        ("y ~ bs(x, _state=1)", "takes one variable"),
    ],
)
def test_reject_invalid_formula(text, message):
    with pytest.raises(DTRError, match=message):
        parse_formula(text)


@pytest.mark.parametrize(
    ("right", "message"),
    [
        ("x" * 100_001, "limit is 100,000"),
        ("+".join(f"x{j}" for j in range(5_001)), "5,000 terms"),
        ("*".join(f"x{j}" for j in range(40)), "5,000 terms"),
        (":".join("abcdefg"), "limit is 6"),
        ("(" * 101 + "x" + ")" * 101, "nested"),
        ("I(" + "+".join("x" * 200) + ")", "100 operations"),
    ],
    ids=["length", "terms", "products", "order", "brackets", "chain"],
)
def test_reject_formula_beyond_limits(right, message):
    with pytest.raises(DTRError, match=message):
        parse_formula("y ~ " + right)


def test_accept_five_hundred_modifiers():
    covariates = " + ".join(f"x{j}" for j in range(500))
    assert len(get_term_names(f"y ~ ({covariates})*A")) == 1_001


def test_count_power_terms_after_deduplication():
    assert len(get_term_names("y ~ (x0 + x1 + x2 + x3 + x4 + x5)^6")) == 63
    assert len(get_term_names(f"y ~ ({'+'.join(f'x{j}' for j in range(99))})^2")) == 4_950


def test_expand_dot_without_outcome():
    terms = parse_formula("log(y) ~ .^2 - a", ("y", "a", "b c")).terms
    assert [[part.display_name for part in term] for term in terms] == [["b c"], ["a", "b c"]]
    with pytest.raises(DTRError, match="cannot read"):
        parse_formula("y ~ log(.)", ("a", "b"))


ALGEBRA = st.recursive(
    st.sampled_from("abcde"),
    lambda inner: st.tuples(inner, st.sampled_from("+*:"), inner).map(lambda p: f"({' '.join(p)})"),
    max_leaves=6,
)


@given(ALGEBRA, st.sampled_from("+-*:"), ALGEBRA)
def test_term_expansion_matches_patsy(left, operator, right):
    text = f"y ~ {left} {operator} {right}"
    patsy_terms = patsy.ModelDesc.from_formula(text).rhs_termlist
    expected = {frozenset(f.code for f in term.factors) for term in patsy_terms if term.factors}
    assert {frozenset(term.split(":")) for term in get_term_names(text)} == expected


@given(st.text(min_size=1, max_size=12))
def test_quote_any_column_name(name):
    assert parse_expression(quote_column(name)).column_names == (name,)
    (term,) = parse_formula(f"y ~ log({quote_column(name)})").terms
    assert term[0].column_names == (name,)


TOKENS = (
    "x y.1 0 1 2 .5 + - * : / ^ %in% ( ) [ ] { } , = == ! & ~ ` ' 'a' log( C( bs( I( c( .isna()"
)
TOKENS += " cut( round( interaction( contr.treatment( %/% %% T Inf not in ."


@given(st.lists(st.sampled_from(TOKENS.split()), max_size=10).map(" ".join) | st.text(max_size=20))
def test_parse_any_text_raises_only_dtr_error(right):
    with contextlib.suppress(DTRError):
        assert all(
            part.column_names for term in parse_formula("y ~ " + right).terms for part in term
        )
