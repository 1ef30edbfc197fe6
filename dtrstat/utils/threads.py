"""Keep BLAS to one thread: the matrices are small, and results must not depend on the machine."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from threading import Lock

import scipy.linalg  # noqa: F401 - the controller only finds libraries that are already loaded
from threadpoolctl import LibController, OpenBLASController, ThreadpoolController

_lock = Lock()
_holder_count = 0
_original_counts: list[int] = []


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread within the context.

    OpenBLAS has one limit for the whole process unless it uses OpenMP, so overlapping contexts in
    several threads share it: the first to enter sets it, and the last to exit restores it.
    """
    global _holder_count, _original_counts
    process_wide, per_thread = _find_libraries()
    with _lock:
        if not _holder_count:
            _original_counts = [library.num_threads for library in process_wide]
            _set_thread_counts(process_wide, [1] * len(process_wide))
        _holder_count += 1
    try:
        with per_thread.limit(limits=1):
            yield
    finally:
        with _lock:
            _holder_count -= 1
            if not _holder_count:
                _set_thread_counts(process_wide, _original_counts)


@cache
def _find_libraries() -> tuple[list[LibController], ThreadpoolController]:
    """Return the BLAS libraries with a process-wide limit, and a controller of the others."""
    blas = ThreadpoolController().select(user_api="blas")
    process_wide = blas.select(internal_api="openblas").select(threading_layer="pthreads")
    others = [x.filepath for x in blas.lib_controllers if x not in process_wide.lib_controllers]
    return process_wide.lib_controllers, blas.select(filepath=others)


def _set_thread_counts(libraries: Sequence[LibController], counts: Sequence[int]) -> None:
    for library, count in zip(libraries, counts, strict=True):
        library.set_num_threads(count)
    # Otherwise threadpoolctl ignores every later call from another thread.
    OpenBLASController.clear_controlling_thread()
