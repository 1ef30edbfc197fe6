"""The schema lists every saved class and field, under names that do not depend on Python's."""

from dataclasses import dataclass, fields, is_dataclass
from typing import TypeAliasType, get_args, get_type_hints

import numpy as np
import pytest

from dtrstat import DTRError
from dtrstat.formula.expression import Expression
from dtrstat.persistence import schema
from dtrstat.persistence.codec import decode_value, encode_value
from dtrstat.persistence.file_format import FORMAT, MIGRATIONS, check_savable
from dtrstat.persistence.saved_results import SavedResults
from dtrstat.persistence.schema import SCHEMA, define_type
from dtrstat.policy.stage_policy import StagePolicy
from dtrstat.rules.linear import LinearRule

UNSAVABLE_CLASSES = {"RegressorRule", "ClassifierModel"}
"""They hold a scikit-learn estimator, so `save` refuses them."""


def collect_saved_classes(annotation, classes):
    """Add the package's dataclasses that a value of type `annotation` can contain to `classes`."""
    children = get_args(annotation)
    if isinstance(annotation, TypeAliasType):
        children = [annotation.__value__]
    elif isinstance(annotation, type) and is_dataclass(annotation):
        is_excluded = annotation is Expression or annotation.__name__ in UNSAVABLE_CLASSES
        if annotation.__module__.startswith("dtrstat.") and not (
            is_excluded or annotation in classes
        ):
            classes.add(annotation)
            hints = get_type_hints(annotation)
            children = [*(hints[f.name] for f in fields(annotation)), *annotation.__subclasses__()]
    for child in children:
        collect_saved_classes(child, classes)
    return classes


def test_schema_lists_exactly_the_saved_classes():
    assert collect_saved_classes(SavedResults, set()) == set(SCHEMA)
    assert len({saved.name for saved in SCHEMA.values()}) == len(SCHEMA)


@pytest.mark.parametrize("cls", SCHEMA, ids=lambda cls: cls.__name__)
def test_schema_lists_every_field(cls):
    keys, field_names = SCHEMA[cls].keys, {f.name for f in fields(cls) if f.init}
    assert field_names <= set(keys)
    assert all(hasattr(cls, attribute) for attribute in set(keys) - field_names)
    assert len(set(keys.values())) == len(keys)


def test_every_older_format_has_a_migration():
    assert list(MIGRATIONS) == list(range(1, FORMAT))


def test_renamed_class_and_field_read_the_same_json(monkeypatch):
    @dataclass
    class Original:
        count: int

    @dataclass
    class Renamed:
        row_count: int

    monkeypatch.setattr(schema, "SCHEMA", {})
    define_type(Renamed, "Original", row_count="count")
    assert decode_value(encode_value(Original(3)), Renamed, "") == Renamed(3)
    assert encode_value(Renamed(3)) == {"type": "Original", "fields": {"count": 3}}


def test_user_rule_with_builtin_name_is_refused():
    rule = type("LinearRule", (LinearRule,), {})(np.arange(1), np.ones((1, 2)))
    with pytest.raises(DTRError, match="Rename the class"):
        check_savable([StagePolicy(rule, np.zeros(1))])
    assert type(decode_value(encode_value(rule), LinearRule, "")) is LinearRule
