"""Levels that a single patient has, kept only as digests that are too short to identify them."""

from bisect import bisect_left
from collections.abc import Sequence
from hashlib import blake2b

from dtrstat.formula.labels import Label, Labels, normalize_spelling

RARE_LEVEL = "(rare)"
_DIGESTS_PER_LEVEL = 256
"""Possible digests for each rare level: 1 in 256 of all labels shares a digest with one."""


def split_rare_levels(labels: Labels, salt: str) -> tuple[tuple[Label, ...], tuple[int, ...]]:
    """Return the levels of `labels` with two or more rows, and the digests of those with one.

    `salt` distinguishes the digests of different columns; use the column name.
    """
    counts = dict(zip(labels.levels, labels.count_levels().tolist(), strict=True))
    rare_levels = [level for level, count in counts.items() if count == 1]
    digests = sorted(_compute_digest(level, salt, len(rare_levels)) for level in rare_levels)
    return tuple(level for level, count in counts.items() if count > 1), tuple(digests)


def is_rare_level(label: Label, digests: Sequence[int], salt: str) -> bool:
    """Return whether `label` matches the sorted `digests` of `split_rare_levels` and `salt`."""
    if not digests:
        return False
    digest = _compute_digest(label, salt, len(digests))
    return digests[bisect_left(digests, digest) % len(digests)] == digest


def _compute_digest(label: Label, salt: str, level_count: int) -> int:
    message = ascii((salt, normalize_spelling(label))).encode()
    return int.from_bytes(blake2b(message).digest()) % (_DIGESTS_PER_LEVEL * level_count)
