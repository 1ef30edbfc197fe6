"""Readable names for columns, levels, terms and conditions."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from dtrstat.formula.design import Design
from dtrstat.formula.labels import normalize_label
from dtrstat.formula.syntax_tree import Node
from dtrstat.formula.variable import Variable
from dtrstat.report.phrases import format_list
from dtrstat.results.store import ResultStore
from dtrstat.utils.errors import DTRError

_COMPARISONS = {
    "==": ("is", "is not"),
    "!=": ("is not", "is"),
    "<": ("is below", "is at least"),
    "<=": ("is at most", "is above"),
    ">": ("is above", "is at most"),
    ">=": ("is at least", "is below"),
}
_OPERATORS = {"+": "+", "-": "-", "*": "\u00d7", "/": "/", "^": "^", "%": "mod", "//": "div"}
_FUNCTION_PHRASES = {
    **dict.fromkeys(("C", "I", "as.numeric"), "{}"),
    **dict.fromkeys(("bs", "ns", "cr", "cc"), "spline of {}"),
    "poly": "polynomial of {}",
    "scale": "standardised {}",
    "center": "centred {}",
    "cut": "band of {}",
    "sqrt": "square root of {}",
    "abs": "absolute value of {}",
    "pmin": "the smaller of {}",
    "pmax": "the larger of {}",
    "as.integer": "whole part of {}",
    "negate": "-{}",
}
_TRUTH_OPERATIONS = (*_COMPARISONS, "and", "or", "not", "isin", "isna", "notna")


@dataclass(frozen=True)
class Labeler:
    """Translates the data's names into the user's labels; anything unlabelled keeps its name.

    Attributes:
        columns: Labels by column name.
        levels: Labels by column name and normalised level.
        terms: Descriptions by the name of a design column or of a term.
    """

    columns: Mapping[str, str] = field(default_factory=dict)
    levels: Mapping[tuple[str, str | float], str] = field(default_factory=dict)
    terms: dict[str, str] = field(default_factory=dict)

    @classmethod
    def from_labels(cls, labels: Any, store: ResultStore) -> Self:
        """Validate `labels`, keyed by column or (column, level), for the regime in `store`.

        With None, terms keep their names too; with an empty dict, they are put into words.
        """
        if labels is None:
            return cls()
        if not hasattr(labels, "items"):
            raise DTRError(
                "`labels` must be a dict from column names to text, such as "
                f"{{'map0': 'Mean arterial pressure (mmHg)'}}; got {type(labels).__name__}."
            )
        columns, levels = {}, {}
        for key, text in labels.items():
            is_level = isinstance(key, tuple) and len(key) == 2
            name = str(key[0] if is_level else key)
            if not isinstance(text, str) or not text.strip():
                raise DTRError(f"`labels` must give text for {key!r}; got {text!r:.60}.")
            data = store.study and store.study.data
            if data and data.has_all_columns and name not in data.table.column_labels:
                raise DTRError(f"`labels` names {name!r}, which is not a column of the data.")
            if is_level:
                levels[name, _normalize_level(key[1])] = text
            else:
                columns[name] = text
        labeler = cls(columns, levels)
        for encoder in store.encoders:
            labeler.terms.update(labeler._describe_design(encoder.design))
        return labeler

    def get_column_label(self, name: str) -> str:
        """Return the label of the column `name`."""
        return self.columns.get(name, name)

    def get_level_label(self, name: str, level: object) -> str:
        """Return the label of `level` of the column `name`."""
        return self.levels.get((name, _normalize_level(level)), _format_constant(level))

    def get_level_labels(self, name: str, levels: Iterable[object]) -> list[str]:
        """Return the label of each of `levels` of the column `name`."""
        return [self.get_level_label(name, level) for level in levels]

    def describe_arms(self, treatment: str, arms: Iterable[object]) -> list[str]:
        """Return the labels of the `arms` of `treatment` for running text: "arm 1" for a code."""
        return [
            self.levels.get((treatment, level := _normalize_level(arm)))
            or "arm " * isinstance(level, float) + _format_constant(arm)
            for arm in arms
        ]

    def translate_term(self, name: object) -> str:
        """Return the description of the design column or term `name`."""
        return self.terms.get(str(name)) or self.translate_text(str(name))

    def translate_text(self, text: str) -> str:
        """Return `text` with labels for the names in it.

        A name that could be an ordinary word is replaced only if it is quoted or used in a formula.
        """
        labels = {**self.terms, **self.columns}
        names = sorted((n for n in labels if labels[n] != n and n in text), key=len, reverse=True)
        if not names:
            return text
        choice = "|".join(map(re.escape, names))
        pattern = (
            rf"(['`]?)(?<![\w.])({choice})(?![\w\[])\1(?=( ?[-+*/<>=^]| \(<?\d| is | was rec)|)"
        )

        def replace_name(match: re.Match[str]) -> str:
            quote, name, operator = match.groups()
            is_name = quote or operator or not name.isalpha() or name == text
            return labels[name] if is_name or text[: match.start()].endswith("*") else match[0]

        return re.sub(pattern, replace_name, text)

    def describe_condition(self, node: Node, *, is_negated: bool = False) -> str:
        """Return the condition `node` in words; its opposite if `is_negated`."""
        op, args = node.op, node.args
        if op == "not":
            return self.describe_condition(args[0], is_negated=not is_negated)
        if op in ("and", "or"):
            parts = [self.describe_condition(arg, is_negated=is_negated) for arg in args]
            is_nested = [_get_connective(arg) not in (None, op) for arg in args]
            parts = [f"({p})" if nested else p for p, nested in zip(parts, is_nested, strict=True)]
            return (" and " if (op == "and") != is_negated else " or ").join(parts)
        if op not in _TRUTH_OPERATIONS:
            return f"{self.describe_value(node)} is {'false' if is_negated else 'true'}"
        subject = self.describe_value(args[0])
        if op in ("isna", "notna"):
            return f"{subject} is {'missing' if (op == 'isna') != is_negated else 'recorded'}"
        name = args[0].value if args[0].op == "column" else ""
        if op == "isin":
            options = self.get_level_labels(name, node.value)
            if is_negated and len(options) > 1:
                return f"{subject} is neither {format_list(options, 'nor', len(options))}"
            return f"{subject} is {'not ' * is_negated}{format_list(options, 'or', len(options))}"
        is_level = op in ("==", "!=") and args[1].op == "constant"
        other = self.get_level_label(name, args[1].value) if is_level else None
        return f"{subject} {_COMPARISONS[op][is_negated]} {other or self.describe_value(args[1])}"

    def describe_value(self, node: Node) -> str:
        """Return the expression `node` in words and arithmetic."""
        if node.op == "column":
            return self.get_column_label(node.value)
        if node.op == "constant":
            return _format_constant(node.value)
        if node.op in _TRUTH_OPERATIONS:
            return self.describe_condition(node)
        is_compound = [bool(arg.args) and arg.op != "ifelse" for arg in node.args]
        parts = [self.describe_value(arg) for arg in node.args]
        if node.op == "ifelse":
            return f"({parts[1]} if {self.describe_condition(node.args[0])}, else {parts[2]})"
        if node.op != "I":
            parts = [f"({p})" if flag else p for p, flag in zip(parts, is_compound, strict=True)]
        if node.op in _OPERATORS:
            return f" {_OPERATORS[node.op]} ".join(parts)
        if node.op == "log":
            base = node.value and _format_constant(node.value[0][1])
            return f"{f'base-{base}' if base else 'natural'} log of {parts[0]}"
        if node.op == "round" and node.value:
            return f"{parts[0]} rounded to {_format_constant(node.value[0][1])} decimals"
        if node.op == "clip":
            return f"{parts[0]} limited to between {parts[1]} and {parts[2]}"
        return _FUNCTION_PHRASES.get(node.op, f"{node.op} of {{}}").format(format_list(parts))

    def _describe_design(self, design: Design) -> dict[str, str]:
        """Return the description of each column and term of `design`, by name."""
        variables, descriptions = design.variables, {}
        names = zip(design.column_specs, design.column_names, design.column_terms, strict=True)
        for spec, column_name, term in names:
            factors = [variables[v] for v, _ in spec]
            descriptions[term] = _join_product(
                [self.describe_value(factor.expression.node) for factor in factors], factors
            )
            parts = [self._describe_part(variables[v], part) for v, part in spec]
            descriptions[column_name] = _join_product(parts, factors)
        return descriptions

    def _describe_part(self, variable: Variable, part: int) -> str:
        node = variable.expression.node
        subject = self.describe_value(node)
        if variable.kind == "number":
            return subject
        level = variable.part_labels[part]
        if variable.is_large_factor:
            return f"{subject}, {level}"
        if variable.kind == "basis":
            return f"{subject}, part {level}"
        if node.op in _TRUTH_OPERATIONS and level != variable.missing_level:
            return self.describe_condition(node, is_negated=not level)
        return f"{subject} is {self.get_level_label(node.column_names[0], level)}"


def _join_product(texts: list[str], variables: list[Variable]) -> str:
    """Return the product of `texts`, in brackets unless their `variables` are plain numbers."""
    is_plain = [v.kind == "number" and v.expression.node.op == "column" for v in variables]
    pairs = zip(texts, is_plain, strict=True)
    return " \u00d7 ".join(
        text if plain or len(texts) == 1 else f"({text})" for text, plain in pairs
    )


def _get_connective(node: Node) -> str | None:
    """Return "and" or "or" if `node` is one, "not" if it negates one, and else None."""
    if node.op == "not":
        return _get_connective(node.args[0]) and "not"
    return node.op if node.op in ("and", "or") else None


def _normalize_level(level: object) -> str | float:
    return normalize_label(level if isinstance(level, int | float) else str(level))


def _format_constant(value: object) -> str:
    return f"{value:.12g}" if isinstance(value, float) else str(value)


def is_truth_operation(node: Node) -> bool:
    """Return whether `node` is a comparison or a logical operation."""
    return is_truth_operation(node.args[0]) if node.op == "I" else node.op in _TRUTH_OPERATIONS
