"""Verify a format 1 file that jq or JavaScript may have rewritten.

Format 1's checksum covers Python's spelling of each number. Those programs write 1.0 as 1, and
JavaScript also writes -0.0 as 0 and rounds integers above 2**53. The floats are restored from the
format's types, and what the types leave open is searched for. A file is accepted only if a
candidate has exactly the saved SHA-256 digest, so corruption is still detected.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain, combinations, islice
from typing import Any, NamedTuple

from dtrstat.persistence.checksum import hash_json
from dtrstat.persistence.codec import MAX_SAFE_INTEGER

_SEARCH_BYTES = 20_000_000
"""The JSON text that each of the two searches may hash, which bounds its time."""
_FLOAT_KEYS = {"state", "scalings", "least", "level", "shares"}
_FLOAT_KEYS |= {"estimate", "se", "interval", "unsupported"}
_BUILTIN_RULES = re.compile(r"(Linear|Spline|Wavelet|Kernel|Neural|Tree|Boosted|Stacked)Rule")


class _Number(NamedTuple):
    """A number at `container[key]`, with the JSON object and field that hold it."""

    container: Any
    key: Any
    owner: dict[str, Any]
    field: Any
    in_custom_rule: bool


type _Edit = list[tuple[_Number, int | float]]


def restore_numbers(content: Any, checksum: Any) -> bool:
    """Restore the numbers of `content` in place, and return whether it then has `checksum`."""
    if (rewritten_checksum := hash_json(content)) == checksum:
        return True
    text = json.dumps(content)
    long_integers = {
        float(digits): int(digits) for digits in re.findall(r"\[(-?\d{16,40})\]", text)
    }
    type_edits: dict[Any, _Edit] = defaultdict(list)
    zeros: dict[int, _Edit] = defaultdict(list)
    for number in _iter_numbers({"regime": content}):
        value = number.container[number.key]
        if _is_float(number):
            number.container[number.key] = float(value)
            if value == 0 and number.owner.get("name") not in ("size", "selection_frequency"):
                zeros[id(number.container)].append((number, -0.0))
        elif abs(value) > MAX_SAFE_INTEGER:
            # The name of a factor's column, such as "site[9007199254740993]", has its exact level.
            number.container[number.key] = long_integers.get(float(value), int(value))
            type_edits["float"].append((number, float(value)))
            type_edits["int"].append((number, int(float(value))))
        elif number.in_custom_rule and "dtype" not in number.owner and type(value) is int:
            type_edits[id(number.owner), number.field].append((number, float(value)))
    if hash_json(content) == rewritten_checksum and not type_edits:
        return False
    single_zeros = [[zero] for edit in zeros.values() if len(edit) > 1 for zero in edit]
    limit = max(2, _SEARCH_BYTES // len(text))
    searches = ([*type_edits.values()], [*type_edits.values(), *zeros.values(), *single_zeros])
    return any(
        _try_edits(content, list(chain(*subset)), checksum)
        for edits in searches
        for subset in islice(_iter_subsets(edits), limit)
    )


def _iter_numbers(node: Any, parent: _Number | None = None) -> Iterator[_Number]:
    """Yield every number under the dict or list `node`, whose own location is `parent`."""
    for key, child in node.items() if isinstance(node, dict) else enumerate(node):
        if parent is None or isinstance(node, dict):
            is_custom = parent is not None and parent.in_custom_rule
            if parent is not None and parent.field in ("rule", "members") and "type" in node:
                name = str(node["type"])
                is_custom |= "columns" in node.get("fields", ()) and not _BUILTIN_RULES.fullmatch(
                    name
                )
            location = _Number(node, key, node, key, is_custom)
        else:
            location = parent._replace(container=node, key=key)
        if isinstance(child, dict | list):
            yield from _iter_numbers(child, location)
        elif type(child) in (int, float):
            yield location


def _is_float(number: _Number) -> bool:
    """Return whether format 1 always wrote a float there. Whole labels were written as ints."""
    if "dtype" in number.owner:
        is_imputed_value = number.owner.get("name") == "value"
        is_float_dtype = str(number.owner["dtype"]).startswith("float")
        return number.field == "values" and (is_float_dtype or is_imputed_value)
    return number.field in _FLOAT_KEYS and not number.in_custom_rule


def _iter_subsets(edits: list[_Edit]) -> Iterator[tuple[_Edit, ...]]:
    return chain.from_iterable(combinations(edits, size) for size in range(len(edits) + 1))


def _try_edits(content: Any, edit: _Edit, checksum: Any) -> bool:
    """Apply `edit`, and undo it unless `content` then has `checksum`."""
    originals = [(number, number.container[number.key]) for number, _ in edit]
    for number, value in edit:
        number.container[number.key] = value
    if hash_json(content) == checksum:
        return True
    for number, value in originals:
        number.container[number.key] = value
    return False
