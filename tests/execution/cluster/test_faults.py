"""Workers that die, and workers that join."""

import logging
import os
import signal
import time
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import replace

import dask
import numpy as np
import pytest
from distributed import Client, LocalCluster, SchedulerPlugin, Worker, get_worker
from numpy.testing import assert_allclose, assert_array_equal

import bigsvd
from bigsvd.blocks.memory import DenseSource
from bigsvd.errors import ClusterError
from bigsvd.execution.context import budget_for
from bigsvd.execution.dask_arrays import on_dask_array
from bigsvd.execution.planner import Schedule
from bigsvd.execution.progress import reporting
from bigsvd.execution.sweep import stream, sweep
from tests.servers import eventually

SOURCE = DenseSource(np.zeros((64, 1)))


def blocks():
    return Schedule(np.arange(65), 1, 1, 0, 0, budget_for(), waiting=2)


class Killer(SchedulerPlugin):
    """Once it is armed, kills the first worker to finish a task over blocks, with that result."""

    def __init__(self, pids):
        self.pids, self.armed = pids, False

    def transition(self, key, start, finish, *args, worker=None, **kwargs):
        if self.armed and self.pids and finish == "memory" and isinstance(key, tuple):
            os.kill(self.pids[worker], signal.SIGKILL)
            self.pids = None


@contextmanager
def killing_a_worker(client, during):
    """Kill one when the first part of the sweep titled ``during`` is done, and the rest is not."""
    killer, titles = Killer(client.run(os.getpid)), []

    @contextmanager
    def reporter(title, total):
        titles.append(title)
        killer.armed = during in title
        yield lambda rows: None

    client.cluster.scheduler.add_plugin(killer, name="killer")
    with reporting(reporter):
        yield
    client.cluster.scheduler.remove_plugin("killer")
    assert not killer.pids, titles


@pytest.mark.parametrize(
    ("method", "during"),
    [("gram", "gram"), ("krylov", "krylov pass 2"), ("dask_compressed", "in Dask")],
)
def test_a_decomposition_is_unchanged_by_a_worker_s_death(client, method, during):
    x = bigsvd.generate(15_000, 100, rank=40, mean=5)
    undisturbed = bigsvd.pca(x, rank=5, method=method)
    with killing_a_worker(client, during):
        model = bigsvd.pca(x, rank=5, method=method)
    assert_allclose(model.singular_values, x.attrs["singular_values"][:5], rtol=1e-4)
    assert_array_equal(model.components, undisturbed.components)


def test_an_imputation_is_unchanged_by_a_worker_s_death(client):
    x = bigsvd.generate(40_000, 30, rank=3, gaps=0.1, dtype="float64")
    undisturbed = bigsvd.impute(x, method="svd", rank=3).filled.to_numpy()
    with killing_a_worker(client, "iteration 1"):
        result = bigsvd.impute(x, method="svd", rank=3)
    assert_allclose(result.filled.to_numpy(), undisturbed, atol=1e-12)


@pytest.mark.parametrize("name", ["x.zarr", "x.npy"])
def test_a_written_matrix_is_unchanged_by_a_worker_s_death(client, tmp_path, name):
    x = bigsvd.generate(200_000, 50, rank=2)
    expected = x.to_numpy()
    with killing_a_worker(client, "writ"):
        x.write(tmp_path / name)
    assert_allclose(bigsvd.read(tmp_path / name).to_numpy(), expected, atol=1e-5)


@pytest.fixture
def small_cluster():
    """One worker, inside this process, so that others can be added and removed at once."""
    with (
        dask.config.set({"distributed.comm.timeouts.connect": "1s"}),
        LocalCluster(
            n_workers=1,
            threads_per_worker=1,
            memory_limit=0,
            worker_class=Worker,
            host="127.0.0.1",
            protocol="tcp://",
            dashboard_address="127.0.0.1:0",
            silence_logs=logging.CRITICAL,
        ) as cluster,
        Client(cluster),
    ):
        yield cluster


@contextmanager
def at_the_start(action):
    @contextmanager
    def reporter(title, total):
        actions = [action]
        yield lambda rows: actions and actions.pop()()

    with reporting(reporter):
        yield


def whose(block, start):
    time.sleep(0.05)
    return [get_worker().address]


def test_a_worker_that_joins_takes_part_in_the_sweep(small_cluster, tmp_path):
    def waiting_for_help(block, start):
        (mark := tmp_path / str(get_worker().name)).touch()
        if start % 16:  # past the first block of a run, which shows as progress
            eventually(lambda: len(list(tmp_path.iterdir())) == 2, 30)
        return [mark.name]

    with at_the_start(lambda: small_cluster.scale(2)):
        workers = sweep(SOURCE, blocks(), waiting_for_help, title="test")
    assert (len(workers), len(set(workers))) == (64, 2)


@pytest.mark.parametrize("streamed", [False, True])
def test_losing_every_worker_is_an_error_and_not_a_wait(small_cluster, streamed):
    way, last = (stream, lambda *_: None) if streamed else (sweep, list.__add__)
    with (
        dask.config.set({"bigsvd.wait": 0.3}),
        at_the_start(lambda: small_cluster.scale(0)),
        pytest.raises(ClusterError, match="every worker was lost"),
    ):
        way(SOURCE, blocks(), whose, last, title="test")


def test_losing_the_scheduler_is_an_error(small_cluster):
    with (
        dask.config.set({"bigsvd.wait": 0.3}),
        at_the_start(lambda: small_cluster.sync(small_cluster.scheduler.close)),
        pytest.raises(ClusterError, match="scheduler was lost"),
    ):
        sweep(SOURCE, blocks(), whose, title="test")


def test_an_adaptive_cluster_starts_with_no_workers_and_may_lose_them_between_calls(small_cluster):
    small_cluster.adapt(minimum=0, maximum=2, interval="50ms", wait_count=4)
    x = bigsvd.generate(2000, 20, rank=3)
    for _ in range(2):
        eventually(lambda: not small_cluster.scheduler.workers)
        model = bigsvd.pca(x, rank=3)
        assert_allclose(model.singular_values, x.attrs["singular_values"][:3], rtol=1e-4)


def test_a_survivor_keeps_no_more_partial_results_in_memory_than_were_planned(client):
    def held(block, start):
        time.sleep(0.01)
        return [sum(isinstance(key, tuple) for key in list(get_worker().data.fast))]

    # It is planned for 16 workers with no room to spare, of which two are left.
    budget = budget_for()
    budget.cluster._budget = replace(budget, processes=16)
    counts = sweep(SOURCE, Schedule(np.arange(65), 1, 1, 0, 0, budget), held, title="test")
    assert len(counts) == 64
    # Results are spilled after each block, and one may just have arrived for a merge.
    assert np.reshape(counts, (16, 4)).min(axis=1).max() <= 1


def test_tasks_are_named_after_their_sweep(small_cluster):
    sweep(SOURCE, blocks(), lambda *_: 0, title="krylov pass 2")
    assert {"operands", "krylov-fold", "krylov-merge"} == set(small_cluster.scheduler.task_prefixes)


def test_a_failure_stops_dask_s_own_graph_and_leaves_the_client_its_other_results(small_cluster):
    kept, schedule = Client.current().submit(int, "7"), blocks()

    def fail_meanwhile(array):
        fail_meanwhile.total = array.sum().persist()
        raise ZeroDivisionError

    slowly = lambda blocks: time.sleep(0.1) or np.vstack(blocks)  # noqa: E731
    settings = {"dtype": np.dtype(float), "height": 1, "passes": 1, "title": "test"}
    with pytest.raises(ZeroDivisionError):
        on_dask_array(fail_meanwhile, SOURCE, schedule, slowly, **settings)
    with pytest.raises(CancelledError):
        fail_meanwhile.total.compute()
    assert kept.result() == 7


def test_dask_s_own_methods_run_on_the_workers_and_end_without_them(small_cluster):
    x = bigsvd.generate(500, 30, rank=5)
    bigsvd.pca(x, rank=2, method="dask_tsqr")
    assert any("getitem" in name for name in small_cluster.scheduler.task_prefixes)  # Dask's R

    @contextmanager
    def reporter(title, total):
        if title == "dask_tsqr in Dask":
            small_cluster.scale(0)
            eventually(lambda: not small_cluster.scheduler.workers, 10)
        yield lambda rows: None

    patience = dask.config.set({"bigsvd.wait": 0.3})
    with patience, reporting(reporter), pytest.raises(ClusterError, match="every worker was lost"):
        bigsvd.pca(x, rank=2, method="dask_tsqr")
