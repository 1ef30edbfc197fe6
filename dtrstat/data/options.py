"""Options that may differ from stage to stage."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any, TypeGuard

from dtrstat.utils.errors import DTRError


def expand_per_stage(value: Any, stage_count: int, name: str) -> list[Any]:
    """Return `stage_count` entries of option `name`.

    `value` is one value for all stages, a list, or a dict keyed by stage from 1.
    """
    if isinstance(value, Mapping):
        for stage in value:
            if not is_stage(stage, stage_count):
                raise DTRError(
                    f"{name}= has the key {stage!r}. Use stage numbers from 1 to {stage_count}."
                )
        return [value.get(stage) for stage in range(1, stage_count + 1)]
    if isinstance(value, list | tuple):
        if len(value) != stage_count:
            raise DTRError(
                f"{name}= lists {len(value)} value(s) for {stage_count} stage(s). Give one for "
                "each stage, one for all, or a dict keyed by stage number."
            )
        return list(value)
    return [value] * stage_count


def is_stage(value: object, stage_count: int) -> TypeGuard[int]:
    """Return whether `value` is an integer from 1 to `stage_count`."""
    is_integer = isinstance(value, Integral) and not isinstance(value, bool)
    return is_integer and value in range(1, stage_count + 1)
