"""The checksum of a saved file's content."""

import json
from hashlib import sha256
from typing import Any


def hash_json(content: Any) -> str:
    """Return the SHA-256 digest of `content` in Python's JSON, sorted and unspaced."""
    text = json.dumps(content, allow_nan=False, sort_keys=True, separators=(",", ":"))
    return sha256(text.encode()).hexdigest()


def compute_checksum(content: Any) -> str:
    """Return `hash_json` with every number of `content` read as a float, so that 1 equals 1.0."""
    return hash_json(json.loads(json.dumps(content), parse_int=float))
