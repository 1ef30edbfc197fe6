"""Read and write the files that a user names."""

import os
import shutil
from pathlib import Path
from typing import Any
from uuid import uuid4

from dtrstat.utils.errors import DTRError

_MAX_FILE_BYTES = 500_000_000


def resolve_output_path(path: Any) -> Path:
    """Return `path` resolved, after checking that it names a file in an existing directory."""
    target = _resolve_path(path)
    if not os.path.isdir(target.parent):
        raise DTRError(f"Cannot write {str(path)!r}: its directory does not exist.")
    if os.path.exists(target) and not target.is_file():
        raise DTRError(f"Cannot write {str(path)!r}: it is not an ordinary file. Name a file.")
    return target


def write_atomically(target: Path, text: str) -> None:
    """Write `text` as UTF-8, so that `target` holds either all of it or what it held before."""
    temporary_path = target.with_name(f".{uuid4().hex}.tmp")
    try:
        try:
            with temporary_path.open("xb") as file:
                if target.exists():
                    shutil.copymode(target, temporary_path)
                file.write(text.encode(errors="backslashreplace"))
                file.flush()
                os.fsync(file.fileno())
            temporary_path.replace(target)
        finally:
            temporary_path.unlink(missing_ok=True)
    except OSError as error:
        raise DTRError(f"Cannot write {str(target)!r}: {error.strerror}.") from error


def read_bytes(path: Any) -> bytes:
    """Return the contents of the regular file `path`, which may hold at most 500 MB."""
    source = _resolve_path(path)
    if not os.path.isfile(source):
        raise DTRError(f"There is no file {str(source)!r}. Check the name and directory.")
    if source.stat().st_size > _MAX_FILE_BYTES:
        raise DTRError(f"{str(source)!r} is over the limit of {_MAX_FILE_BYTES // 10**6} MB.")
    try:
        return source.read_bytes()
    except OSError as error:
        raise DTRError(f"Cannot read {str(source)!r}: {error.strerror}.") from error


def _resolve_path(path: Any) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise DTRError(f"`path` must be a file's name, not {type(path).__name__}.")
    return Path(os.path.realpath(os.path.expanduser(path)))
