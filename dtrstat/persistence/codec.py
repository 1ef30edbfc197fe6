"""Convert dataclasses to and from strict JSON values, guided by their annotations.

Decoding builds only the classes that the annotations name, or their subclasses. A number whose
value or type would change in a program that reads every JSON number as a double is written as
text. cattrs would need a hook for nearly every case here: arrays, tables, numbers and subclasses.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import MISSING, fields, is_dataclass
from functools import cache
from itertools import chain, repeat
from types import NoneType
from typing import Any, Literal, TypeAliasType, Union, get_args, get_origin, get_type_hints

import numpy as np
import pandas as pd

from dtrstat.formula.expression import Expression, parse_expression
from dtrstat.persistence.schema import SCHEMA, get_saved_type
from dtrstat.utils.typing import BoolArray, FloatArray, IntArray

MAX_SAFE_INTEGER = 2**53 - 1
_SCALAR_TYPES = (str, bool, int, float, NoneType)
_ARRAY_KINDS = {FloatArray: "f", IntArray: "iu", BoolArray: "b", np.ndarray: "fiub"}
_ELEMENT_TYPES: dict[str, type] = {
    "bool": bool,
    **dict.fromkeys(["float32", "float64"], float),
    **{f"{sign}int{bits}": int for sign in ("", "u") for bits in (8, 16, 32, 64)},
}
_get_annotations: Callable[[Any], dict[str, Any]] = cache(get_type_hints)


def encode_value(value: Any, annotation: Any = Any) -> Any:
    """Return `value` as dicts, lists and finite scalars.

    Args:
        value: The object to encode.
        annotation: Its declared type. A whole float is tagged unless this says that it is no int.

    Raises:
        TypeError: With the name of a class that has no JSON form.
    """
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, _SCALAR_TYPES):
        is_whole_float = isinstance(value, float) and value.is_integer()
        is_ambiguous = is_whole_float and not {int, Any}.isdisjoint(_list_options(annotation))
        if is_ambiguous or not _is_portable(value):
            return {"type": "float" if isinstance(value, float) else "int", "value": str(value)}
        return value
    if isinstance(value, tuple | list):
        item_annotations = chain(_get_item_annotations(annotation, len(value)), repeat(Any))
        return list(map(encode_value, value, item_annotations, strict=False))
    if isinstance(value, Mapping):
        return {"type": "mapping", "items": encode_value(list(value.items()))}
    if isinstance(value, np.ndarray):
        # The memory order can decide the last bit of a matrix product.
        order: Literal["C", "F"] = "F" if value.flags.fnc else "C"
        elements = _encode_elements(value.ravel(order))
        return {"type": "array", "shape": list(value.shape), "order": order, **elements}
    if isinstance(value, pd.DataFrame):
        columns = [{"name": name, **_encode_elements(value[name])} for name in value]
        return {"type": "table", "columns": columns}
    if isinstance(value, Expression):
        return value.text
    if not is_dataclass(value):
        raise TypeError(type(value).__name__)
    (name, keys), annotations = get_saved_type(type(value)), _get_annotations(type(value))
    members = {
        key: encode_value(getattr(value, attribute), annotations.get(attribute, Any))
        for attribute, key in keys.items()
    }
    return {"type": name, "fields": members}


def decode_value(data: Any, annotation: Any, path: str) -> Any:
    """Rebuild a value of type `annotation` from the JSON value `data`.

    Raises:
        ValueError: With the location of the invalid part; `path` is the location of `data`.
    """
    options = _list_options(annotation)
    tag = data.get("type") if isinstance(data, dict) else None
    if type(data) in _SCALAR_TYPES and type(data) in options:
        return data
    for option in options:
        origin, arguments = get_origin(option), get_args(option)
        if origin is Literal and data in arguments:
            return data
        if option in (int, float) and tag == option.__name__:
            return option(decode_value(data.get("value"), str, path))
        if option is float and type(data) is int:
            return float(data)
        if origin is tuple and isinstance(data, list):
            return _decode_tuple(data, option, path)
        if origin in (Mapping, dict) and tag == "mapping":
            items_annotation = tuple[tuple[*arguments], ...]  # type: ignore[valid-type]
            return dict(decode_value(data.get("items"), items_annotation, path))
        if option in _ARRAY_KINDS and tag == "array":
            return _decode_array(data, _ARRAY_KINDS[option], path)
        if option is pd.DataFrame and tag == "table":
            return _decode_table(data, path)
        if option is Expression and isinstance(data, str):
            return parse_expression(data)
        if isinstance(option, type) and is_dataclass(option) and option is not Expression:
            # Of two classes with one name, the built-in one wins, then the one defined last.
            classes = [cls for cls in _iter_subclasses(option) if get_saved_type(cls).name == tag]
            if classes:
                cls = max(reversed(classes), key=SCHEMA.__contains__)
                return _decode_instance(data.get("fields"), cls, path)
    description = f"an unknown {tag!r:.60}" if tag else "a value of the wrong type"
    raise ValueError(f"{path} holds {description}")


def _is_portable(value: Any) -> bool:
    """Return whether the scalar `value` survives JavaScript's JSON.parse and JSON.stringify."""
    if isinstance(value, float):
        return math.isfinite(value) and (value != 0 or math.copysign(1, value) > 0)
    return not isinstance(value, int) or abs(value) <= MAX_SAFE_INTEGER


def _list_options(annotation: Any) -> list[Any]:
    """Return the members of the union `annotation`, with type aliases resolved."""
    if isinstance(annotation, TypeAliasType) and annotation not in _ARRAY_KINDS:
        return _list_options(annotation.__value__)
    if get_origin(annotation) is Union:
        return [option for member in get_args(annotation) for option in _list_options(member)]
    return [annotation]


def _get_item_annotations(annotation: Any, item_count: int) -> tuple[Any, ...]:
    options = (get_args(o) for o in _list_options(annotation) if get_origin(o) is tuple)
    arguments = next(options, (Any, ...))
    return arguments[:1] * item_count if arguments[-1] is ... else arguments


def _iter_subclasses(cls: Any) -> Iterator[type]:
    yield cls
    for subclass in cls.__subclasses__():
        yield from _iter_subclasses(subclass)


def _encode_elements(values: np.ndarray | pd.Series) -> dict[str, Any]:
    if values.dtype.kind in "fiub":
        elements = [value if _is_portable(value) else str(value) for value in values.tolist()]
    else:
        elements = encode_value(values.tolist())
    return {"dtype": str(values.dtype), "values": elements}


def _decode_instance(members: Any, cls: type, path: str) -> Any:
    """Build `cls`. A field with a default may be absent, so that a later release can add one."""
    if not isinstance(members, dict):
        raise ValueError(f"{path} has no fields")
    keys, annotations = get_saved_type(cls).keys, _get_annotations(cls)
    by_key = {keys[field.name]: field for field in fields(cls) if field.init}
    required = {key for key, f in by_key.items() if f.default is f.default_factory is MISSING}
    if invalid_keys := sorted((required - members.keys()) | (members.keys() - keys.values())):
        raise ValueError(f"{path} lacks or should not have {invalid_keys!s:.200}")
    arguments = {
        field.name: decode_value(members[key], annotations[field.name], f"{path}.{key}")
        for key, field in by_key.items()
        if key in members
    }
    instance = cls(**arguments)
    for attribute, key in keys.items():
        is_derived = key in members and key not in by_key
        if is_derived and encode_value(getattr(instance, attribute)) != members[key]:
            raise ValueError(f"{path}.{key} does not match the other fields")
    return instance


def _decode_tuple(items: list[Any], annotation: Any, path: str) -> tuple[Any, ...]:
    annotations = _get_item_annotations(annotation, len(items))
    if len(annotations) != len(items):
        raise ValueError(f"{path} should have {len(annotations)} items")
    return tuple(decode_value(item, annotations[i], f"{path}[{i}]") for i, item in enumerate(items))


def _decode_numbers(data: dict[str, Any], path: str) -> np.ndarray:
    dtype, elements = decode_value(data.get("dtype"), str, path), data.get("values")
    element_type = _ELEMENT_TYPES.get(dtype)
    json_types = {bool} if element_type is bool else {element_type, int, str}
    if not (element_type and type(elements) is list and set(map(type, elements)) <= json_types):
        raise ValueError(f"{path} holds the wrong kind of number")
    return np.array(list(map(element_type, elements)), dtype)


def _decode_array(data: dict[str, Any], dtype_kinds: str, path: str) -> np.ndarray:
    elements = _decode_numbers(data, path)
    shape = decode_value(data.get("shape"), tuple[int, ...], path)
    is_valid_shape = min(shape, default=0) >= 0 and math.prod(shape) == elements.size
    if elements.dtype.kind not in dtype_kinds or not is_valid_shape:
        raise ValueError(f"{path} holds the wrong kind or count of numbers")
    return elements.reshape(shape, order=decode_value(data.get("order"), Literal["C", "F"], path))


def _decode_table(data: dict[str, Any], path: str) -> pd.DataFrame:
    columns, series = data.get("columns"), {}
    if type(columns) is not list or not all(type(column) is dict for column in columns):
        raise ValueError(f"{path} holds no columns")
    for column in columns:
        name = decode_value(column.get("name"), str, path)
        column_path = f"{path}.{name:.60}"
        if column.get("dtype") in ("str", "object"):
            annotation = tuple[str | bool | int | float, ...]
            labels = decode_value(column.get("values"), annotation, column_path)
            series[name] = pd.Series(labels, dtype=column["dtype"])
        else:
            series[name] = pd.Series(_decode_numbers(column, column_path))
    if len(set(map(len, series.values()))) > 1:
        raise ValueError(f"{path} has columns of different lengths")
    return pd.DataFrame(series)
