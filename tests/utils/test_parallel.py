"""Work gives the same figures in one process, in several, and on a Dask cluster."""

import os
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from joblib import parallel_config
from threadpoolctl import threadpool_info, threadpool_limits

from dtrstat import DTRWarning, fit_dtr
from dtrstat.datasets import setting
from dtrstat.evaluation import bootstrap
from dtrstat.evaluation.estimator import RegimeEstimator
from dtrstat.utils import parallel
from dtrstat.utils.parallel import ParallelRunner
from dtrstat.utils.threads import limit_blas_threads


def fit_setting(**options):
    return fit_dtr(*setting(5).formulas, data=setting(5).sample(300), n_boot=40, **options)


def assert_same(fit, other):
    pd.testing.assert_frame_equal(fit.tidy(), other.tidy(), check_exact=True)
    assert fit.value.conf_int() == other.value.conf_int()
    assert str(fit.summary()) == str(other.summary())


@pytest.mark.parametrize("backend", ["loky", "threading", "multiprocessing"])
def test_results_do_not_depend_on_the_backend(backend):
    expected = fit_setting()
    expected.summary()
    with parallel_config(backend):
        assert_same(fit_setting(n_jobs=2), expected)
        assert ParallelRunner(2).map_items(lambda a, b: a + b, 1, [1, 2], "") == [2, 3]


def test_memory_mapped_arrays_arrive_unchanged():
    arrays = [np.arange(3, dtype=np.int8), np.arange(600_000.0).reshape(3, -1).T, np.empty(0)]
    results = ParallelRunner(2).map_items(list.__getitem__, arrays, range(3), "")
    for actual, expected in zip(results, arrays, strict=True):
        np.testing.assert_array_equal(actual, expected, strict=True)


def test_overlapping_blas_limits_restore_the_thread_count():
    def get_thread_counts():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    first, second = limit_blas_threads(), limit_blas_threads()
    with threadpool_limits(2), ThreadPoolExecutor(1) as other_thread:
        first.__enter__()
        other_thread.submit(second.__enter__).result()
        first.__exit__(None, None, None)
        assert other_thread.submit(get_thread_counts).result() == {1}
        other_thread.submit(second.__exit__, None, None, None).result()
        assert get_thread_counts() == {2}


@pytest.mark.parametrize("is_terminal", [True, False])
def test_long_run_shows_a_default_bar_only_on_a_terminal(capsys, monkeypatch, is_terminal):
    monkeypatch.setattr(parallel, "_PROGRESS_DELAY_SECONDS", 0)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    ParallelRunner().map_items(pow, 2, range(3), "Powers")
    assert ("Powers" in capsys.readouterr().err) == is_terminal


def test_another_seed_gives_other_resamples_of_the_same_rule():
    one, other = fit_setting(), fit_setting(random_state=1)
    assert one.params.equals(other.params)
    assert not one.conf_int().equals(other.conf_int())


def test_ctrl_c_leaves_the_fit_usable(monkeypatch):
    fit, refit, calls = fit_setting(), RegimeEstimator.fit, iter(range(1000))

    def fit_with_interrupt(*arguments, **options):
        if next(calls) == 10:
            signal.raise_signal(signal.SIGINT)
        return refit(*arguments, **options)

    monkeypatch.setattr(RegimeEstimator, "fit", fit_with_interrupt)
    with pytest.raises(KeyboardInterrupt):
        fit.summary()
    assert_same(fit, fit_setting())


def test_failed_refits_are_counted(monkeypatch):
    fit, refit, calls = fit_setting(), RegimeEstimator.fit, iter(range(1000))

    def fit_with_failures(*arguments):
        if next(calls) < 3:
            raise np.linalg.LinAlgError
        return refit(*arguments)

    # A batch that fails is repeated one refit at a time.
    monkeypatch.setattr(bootstrap, "refit_stacked", Mock(side_effect=np.linalg.LinAlgError))
    monkeypatch.setattr(RegimeEstimator, "fit", fit_with_failures)
    with pytest.warns(DTRWarning, match="3 of 40") as caught:
        assert fit.conf_int().notna().all(axis=None)
    assert {warning.filename for warning in caught} == {__file__}


@pytest.mark.parametrize("progress", [True, False, None])
def test_a_short_run_shows_a_bar_only_on_request(capsys, progress):
    fit_setting(progress=progress).conf_int()
    assert ("Bootstrap" in capsys.readouterr().err) == bool(progress)


def test_dask_receives_shared_data_once_and_survives_worker_exit(tmp_path):
    distributed = pytest.importorskip("distributed")
    parent_pid = os.getpid()

    class Cohort:
        def __reduce__(self):
            if os.getpid() == parent_pid:
                (tmp_path / f"sent {time.time_ns()}").touch()
            return type(self), ()

    def compute_square(cohort, number):
        if number == 20 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os._exit(1)
        return number**2

    def count_transfers():
        return len(list(tmp_path.glob("sent *")))

    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 100}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster,
        distributed.Client(cluster),
        parallel_config("dask"),
    ):
        assert ParallelRunner().map_items(compute_square, Cohort(), [3], "") == [9]
        single_task_transfers = count_transfers()
        squares = ParallelRunner().map_items(compute_square, Cohort(), range(64), "")
        assert squares == [k**2 for k in range(64)]
        assert (tmp_path / "died").exists()
        # The scheduler, which runs in this process, sends it once more if its holder died.
        assert 0 < count_transfers() - single_task_transfers <= single_task_transfers + 1
        remote = fit_setting()
        remote.summary()
    assert_same(remote, fit_setting())
