"""Run one function over many items through joblib, with a progress bar if that takes long."""

import sys
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar
from uuid import UUID, uuid4

import numpy as np
lazy import cloudpickle
lazy from joblib import Parallel, delayed, effective_n_jobs, parallel_config
lazy from joblib.parallel import get_active_backend
lazy from tqdm import tqdm

from dtrstat.utils.threads import limit_blas_threads

_PROGRESS_DELAY_SECONDS = 3
_MIN_MEMORY_MAP_SIZE = "4M"
"""A smaller array is faster to copy: joblib waits 0.1 s when it deletes a memory map."""


@dataclass(frozen=True)
class ParallelRunner:
    """Options for parallel work.

    Attributes:
        n_jobs: As in joblib.
        progress: True for a progress bar at once, False for none, None for one after a few
            seconds if standard error is a terminal or a notebook.
    """

    n_jobs: int | None = None
    progress: bool | None = None

    def map_items[Shared, Item, Result](
        self,
        function: Callable[[Shared, Item], Result],
        shared: Shared,
        items: Sequence[Item],
        label: str,
    ) -> list[Result]:
        """Return `function(shared, item)` for each of `items`, in order; `label` names the bar."""
        backend = get_active_backend()[0]
        task: Any = partial(function, shared)
        if effective_n_jobs(self.n_jobs) > 1:
            if client := getattr(backend, "client", None):
                task = _send_to_dask(client, task)
            elif not getattr(backend, "uses_threads", False):
                task = _SerializedTask(task)
        parallel = Parallel(
            self.n_jobs,
            return_as="generator" if backend.supports_return_generator else "list",
            max_nbytes=_MIN_MEMORY_MAP_SIZE,
        )
        results = parallel(delayed(_run_task)(task, item) for item in items)
        if self.progress or (self.progress is None and _is_interactive(sys.stderr)):
            delay = 0 if self.progress else _PROGRESS_DELAY_SECONDS
            results = tqdm(results, total=len(items), desc=label, delay=delay, leave=False)
        return list(results)


class _SerializedTask:
    """A function that is pickled once, and unpickled once in each worker.

    The pickle is an array, so that joblib maps it into its workers' memory. With joblib alone,
    which sends the data again for every batch, 200 refits of 25,000 patients on two workers take
    3.6 s of processor time against 2.5 s.
    """

    _latest: ClassVar[dict[UUID, Callable[[Any], Any]]] = {}

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self.key, self.content = uuid4(), np.frombuffer(cloudpickle.dumps(function), np.uint8)

    def __call__(self, item: Any) -> Any:
        if (function := self._latest.get(self.key)) is None:
            self._latest.clear()
            function = self._latest[self.key] = cloudpickle.loads(self.content.data)
        return function(item)


def _is_interactive(stream: Any) -> bool:
    """Return whether `stream` is a terminal or the output of a Jupyter kernel."""
    is_notebook = any(cls.__module__.startswith("ipykernel.") for cls in type(stream).__mro__)
    return is_notebook or (hasattr(stream, "isatty") and stream.isatty())


def _send_to_dask(client: Any, task: Callable[[Any], Any]) -> Any:
    """Return a future of `task`, so that its data are sent to the cluster of `client` once.

    The scheduler recomputes a future if its worker dies; scattered data would be lost.
    """
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        return client.submit(lambda: task, pure=False)


def _run_task(task: Callable[[Any], Any], item: Any) -> Any:
    with limit_blas_threads(), parallel_config("sequential"):
        return task(item)
