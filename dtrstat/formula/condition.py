"""Conditions that select patients, such as `status == 'phase2' & age >= 18`."""

from collections.abc import Collection, Iterator

import numpy as np

from dtrstat.formula.column_source import ColumnSource
from dtrstat.formula.evaluation import Evaluator
from dtrstat.formula.expression import Expression, make_column_expression, parse_expression
from dtrstat.formula.functions import SCALINGS, TERM_FUNCTIONS
from dtrstat.formula.labels import Label, Labels, as_labels, find_level_indices, normalize_label
from dtrstat.formula.syntax_tree import Node
from dtrstat.formula.tokens import expand_booleans, format_excerpt, quote_column
from dtrstat.utils.errors import DTRError
from dtrstat.utils.typing import BoolArray, FloatArray


def parse_condition(text: object, columns: Collection[str] = ()) -> Expression:
    """Parse `text`: a condition, or the name of a boolean column among the table's `columns`.

    Without `columns`, as for a saved condition, `T` and `F` are column names.
    """
    if not isinstance(text, str):
        raise DTRError(
            "a condition must be text, such as \"status == 'alive'\", or the name of a true/false "
            f"column, not {type(text).__name__}. Store the values in the data and give their name."
        )
    if text in columns:
        return make_column_expression(text)
    condition = parse_expression(expand_booleans(text, columns) if columns else text)
    if any(node.op in (*TERM_FUNCTIONS, *SCALINGS) for node in condition.node.iter_nodes()):
        raise DTRError(
            f"the condition {format_excerpt(text)} depends on other patients' values. "
            "Compare the columns themselves."
        )
    return condition


def evaluate_condition(condition: Expression, source: ColumnSource) -> FloatArray:
    """Return 1 where `condition` holds, 0 where it does not, and NaN where it is unknown."""
    return Evaluator(source).evaluate_truth(condition.node)


def evaluate_mask(condition: Expression, source: ColumnSource) -> BoolArray:
    """Return where `condition` holds; it must be known for every row of `source`."""
    truth = evaluate_condition(condition, source)
    if (is_unknown := np.isnan(truth)).any():
        causes = [c for c in condition.column_names if source.find_missing(c)[is_unknown].any()]
        name = (causes or condition.column_names)[0]
        raise DTRError(
            f"the condition {format_excerpt(condition.text)} cannot be decided for "
            f"{source.describe_rows(is_unknown)}, because {name!r} is "
            f"{'missing' if causes else 'out of range'}. Fill it in, or say what then applies, "
            f"as in '{quote_column(name)}.notna() & (...)'."
        )
    return truth == 1


def drop_clauses(condition: Expression, name: str) -> Expression | None:
    """Return `condition` without the conjuncts that read the column `name`, or None."""
    clauses = tuple(n for n in iter_conjuncts(condition.node) if name not in n.column_names)
    return Expression(Node("and", clauses), condition.text) if clauses else None


def find_unknown_labels(
    expression: Expression, source: ColumnSource
) -> Iterator[tuple[str, Label, Labels]]:
    """Yield (column name, label, column) for each label in `expression` that its column lacks."""
    for node in expression.node.iter_nodes():
        names = [arg.value for arg in node.args if arg.op == "column"]
        if node.op not in ("isin", "==", "!=") or len(names) != 1:
            continue
        labels = node.value or [arg.value for arg in node.args if arg.op == "constant"]
        values = source.get_column(names[0])
        if not isinstance(values, Labels):
            labels = [label for label in labels if isinstance(normalize_label(label), str)]
        if labels:
            column = as_labels(values)
            numbers = {*map(normalize_label, column.levels)}
            for label, index in zip(labels, find_level_indices(labels, column.levels), strict=True):
                if index < 0 and (isinstance(label, str) or label not in numbers):
                    yield names[0], label, column


def iter_conjuncts(node: Node) -> Iterator[Node]:
    """Yield the clauses of `node` that must all hold, from left to right."""
    if node.op == "and":
        for child in node.args:
            yield from iter_conjuncts(child)
    else:
        yield node
