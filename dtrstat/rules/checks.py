"""Checks on a fitted rule's arrays."""

import numpy as np

from dtrstat.utils.typing import IntArray


def check_shape(name: str, array: np.ndarray, *shape: int | None) -> None:
    """Raise ValueError unless `array` is finite and has `shape`; None is any positive length."""
    lengths = zip(array.shape, shape, strict=False)
    is_matching = all(actual > 0 if size is None else actual == size for actual, size in lengths)
    if array.ndim != len(shape) or not is_matching or not np.isfinite(array).all():
        raise ValueError(f"the rule's {name} must be finite, with shape {shape}")


def check_indices(name: str, array: IntArray, start: int, stop: int) -> None:
    """Raise ValueError unless `array` holds integers in range(`start`, `stop`)."""
    if array.dtype.kind != "i" or ((array < start) | (array >= stop)).any():
        raise ValueError(f"the rule's {name} must be integers from {start} to {stop - 1}")
