"""Checks on the settings that users pass."""

from typing import Any

import numpy as np

from dtrstat.utils.errors import DTRError

_MAX_FOLDS, _MAX_REFITS = 100, 100_000


def validate_integer(name: str, value: Any, minimum: int, maximum: int) -> int:
    """Return `value`, the option `name`, if it is an integer from `minimum` to `maximum`."""
    is_integer = isinstance(value, int | np.integer) and not isinstance(value, bool)
    if not (is_integer and minimum <= value <= maximum):
        raise DTRError(
            f"`{name}` must be a whole number from {minimum} to {maximum:,}; got {value!r}."
        )
    return int(value)


def validate_resampling(n_folds: Any, n_boot: Any, random_state: Any) -> tuple[int, int, int]:
    """Return the options `n_folds`, `n_boot` and `random_state`, if each is within its range."""
    return (
        validate_integer("n_folds", n_folds, 2, _MAX_FOLDS),
        validate_integer("n_boot", n_boot, 0, _MAX_REFITS),
        validate_integer("random_state", random_state, 0, 2**32 - 1),
    )


def validate_boolean(name: str, value: Any) -> bool:
    """Return `value`, the option `name`, if it is a boolean."""
    if not isinstance(value, bool | np.bool_):
        raise DTRError(f"`{name}` must be True or False; got {value!r}.")
    return bool(value)
