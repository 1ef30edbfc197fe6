"""The fixed table of functions that formulas and conditions may call, and their signatures."""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np

from dtrstat.formula.syntax_tree import Node
from dtrstat.utils.errors import DTRError

_UNARY_NAMES = "log log2 log10 log1p exp exp2 expm1 sqrt square abs sign floor round sin cos tanh"
ELEMENTWISE: dict[str, tuple[int, Callable[..., Any]]] = {
    **{name: (1, getattr(np, name)) for name in _UNARY_NAMES.split()},
    "ceiling": (1, np.ceil),
    "as.numeric": (1, np.positive),
    "as.integer": (1, np.trunc),
    "pmin": (2, np.minimum),
    "pmax": (2, np.maximum),
    "power": (2, np.power),
    "clip": (3, np.clip),
}
"""Each numeric function's argument count and implementation."""

SURVIVAL_FUNCTION = "Surv"
SCALINGS = ("center", "scale")
METHODS = ("isna", "isnull", "notna", "notnull", "isin")
"""Functions that may also be written as in pandas: `x.isna()`."""

_ARITIES = {name: count for name, (count, _) in ELEMENTWISE.items()}
_ARITIES |= dict.fromkeys(("I", "isna", "notna", *SCALINGS), 1) | {"isin": 2, "ifelse": 3}

TERM_FUNCTIONS = {
    "C": ("reference", "levels"),
    "poly": ("degree", "raw"),
    "bs": ("df", "knots", "degree", "lower_bound", "upper_bound"),
    "ns": ("df", "knots", "lower_bound", "upper_bound"),
    "cr": ("df", "knots", "lower_bound", "upper_bound", "constraints"),
    "cc": ("df", "knots", "lower_bound", "upper_bound", "constraints"),
}
"""Functions that turn one variable into several columns, with their settings in order."""

_SETTINGS = TERM_FUNCTIONS | {
    "cut": ("breaks", "labels", "include.lowest", "right"),
    "round": ("digits",),
    "log": ("base",),
}
_SETTING_ALIASES = {
    "ref": "reference",
    "bins": "breaks",
    "include_lowest": "include.lowest",
    "decimals": "digits",
}
_FUNCTION_ALIASES = {
    **dict.fromkeys(("factor", "as.factor", "relevel"), "C"),
    **dict.fromkeys(("is.na", "isnull", "isnan", "missing"), "isna"),
    "notnull": "notna",
    "where": "ifelse",
    "standardize": "scale",
    "ceil": "ceiling",
    "minimum": "pmin",
    "maximum": "pmax",
}
_NAMED_CONSTANTS = {"T": True, "F": False, "Inf": math.inf, "np.inf": math.inf}
"""Names that are constants in a list or a setting, where no column is allowed."""


def make_list(items: tuple[Node, ...]) -> Node:
    """Return the list of the constants `items`, with nested lists flattened."""
    values: list[Any] = []
    for item in map(_fold_constant, items):
        if item.op not in ("constant", "list"):
            raise DTRError("a list may hold only numbers and quoted labels, as in ['a', 'b'].")
        values += item.value if item.op == "list" else [item.value]
    return Node("list", value=tuple(values))


def make_operation(op: str, *args: Node) -> Node:
    """Return the node that applies `op` to `args`; only the second of "isin" may be a list."""
    if op == "isin":
        return Node(op, make_operation("in", args[0]).args, make_list(args[1:]).value)
    if any(arg.op == "list" for arg in args):
        raise DTRError(f"a list cannot be used with {op!r}. To test membership, write x in [1, 2].")
    return Node(op, args)


def make_call(written_name: str, args: tuple[Node, ...], keywords: dict[str, Node]) -> Node:
    """Return the node of a call to the function `written_name`, after checking its signature."""
    name = written_name.removeprefix("np.").removeprefix("pd.")
    name = _FUNCTION_ALIASES.get(name, name)
    if name == "c" and not keywords:
        return make_list(args)
    if name in ("Q", "Treatment", "contr.treatment"):
        first, *others = *args, *keywords.values(), Node("constant", value=1.0)
        if name == "contr.treatment" and isinstance(first.value, float) and len(others) <= 2:
            # As in R, the arguments are the level count and the reference's 1-based index.
            base = keywords.get("base", others[0] if others and args else Node("", value=1.0))
            return Node("contrast", value=base.value)
        if len(others) != 1 or first.op != "constant":
            raise DTRError(f'{written_name}() takes one quoted name, as in {written_name}("a b").')
        return Node("column", value=str(first.value)) if name == "Q" else first
    if name in _SETTINGS:
        return _make_call_with_settings(name, args, keywords)
    if name == "interaction":
        if not args or keywords.keys() - {"drop"}:
            raise DTRError("interaction() takes one or more factors.")
        return make_operation(name, *(arg.args[0] if arg.op == "C" else arg for arg in args))
    if name == SURVIVAL_FUNCTION:
        names = ("time", "event")[len(args) :]
        if len(args) > 2 or keywords.keys() != set(names):
            raise DTRError(
                "write Surv(time, event), with the time from the first decision to the event or "
                "censoring. Delayed entry and interval censoring are not supported."
            )
        return make_operation(name, *args, *(keywords[key] for key in names))
    if name not in _ARITIES:
        raise DTRError(
            f"{written_name}() is not available. Compute it as a column of the data, or use one "
            f"of: {', '.join(sorted({*_ARITIES, *_SETTINGS, 'interaction'}, key=str.lower))}."
        )
    if len(args) != _ARITIES[name] or keywords:
        raise DTRError(f"{written_name}() takes {_ARITIES[name]} argument(s), given without names.")
    return make_operation(name, *args)


def _fold_constant(node: Node) -> Node:
    """Return `node` as a constant if it is `T`, `F`, `Inf` or `-Inf`."""
    if node.op == "column" and node.value in _NAMED_CONSTANTS:
        return Node("constant", value=_NAMED_CONSTANTS[node.value])
    if node.op == "negate" and _fold_constant(node.args[0]).value == math.inf:
        return Node("constant", value=-math.inf)
    return node


def _make_call_with_settings(name: str, args: tuple[Node, ...], keywords: dict[str, Node]) -> Node:
    allowed = _SETTINGS[name]
    nodes = dict(zip(allowed, args[1:], strict=False))
    nodes |= {_SETTING_ALIASES.get(key, key): node for key, node in keywords.items()}
    nodes = {key: _fold_constant(node) for key, node in nodes.items()}
    settings = {}
    if name == "C" and "reference" in nodes:
        if nodes["reference"].op == "contrast":
            settings["base"] = nodes.pop("reference").value
        elif nodes["reference"] == Node("column", value="contr.treatment"):
            del nodes["reference"]
    is_constant = all(node.op in ("constant", "list") for node in nodes.values())
    if not (1 <= len(args) <= len(allowed) + 1 and is_constant and nodes.keys() <= {*allowed}):
        raise DTRError(
            f"{name}() takes one variable, then constants for any of: {', '.join(allowed)}."
        )
    settings |= {key: node.value for key, node in nodes.items()}
    (variable,) = make_operation(name, args[0]).args
    if name == variable.op == "C":
        variable, settings = variable.args[0], dict(variable.value) | settings
    _check_settings(name, settings)
    return Node(name, (variable,), tuple(sorted(settings.items())))


def _check_settings(name: str, settings: dict[str, Any]) -> None:
    if name == "round" and settings.get("digits", 0) not in range(-15, 16):
        raise DTRError("digits of round() must be an integer from -15 to 15.")
    base = settings.get("base", math.e)
    if name == "log" and not (isinstance(base, float) and 0 < base != 1):
        raise DTRError("base of log() must be a positive number other than 1.")
    if name != "cut":
        return
    breaks, labels = settings.get("breaks", ()), settings.get("labels", False)
    is_numeric = isinstance(breaks, tuple) and {*map(type, breaks)} == {float}
    if not (is_numeric and len(breaks) > 1 and all(a < b for a, b in pairwise(sorted(breaks)))):
        raise DTRError(
            "cut() needs a list of distinct breaks, as in cut(age, c(0, 40, 65, Inf)). A number of "
            "intervals would make them depend on the most extreme patients."
        )
    if labels is not False and not (
        isinstance(labels, tuple) and len({*labels}) == len(labels) == len(breaks) - 1
    ):
        raise DTRError(f"labels of cut() must be {len(breaks) - 1} distinct labels, or FALSE.")
