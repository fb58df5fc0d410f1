"""Workers that die, and workers that join."""

import logging
import os
import signal
import time
from contextlib import contextmanager

import dask
import numpy as np
import pytest
from distributed import Client, LocalCluster, Worker, get_worker
from numpy.testing import assert_allclose, assert_array_equal

import bigsvd
from bigsvd.blocks.memory import DenseSource
from bigsvd.errors import ClusterError
from bigsvd.execution.context import budget_for
from bigsvd.execution.planner import Schedule
from bigsvd.execution.progress import reporting
from bigsvd.execution.sweep import stream, sweep

SOURCE = DenseSource(np.zeros((64, 1)))


def blocks():
    return Schedule(np.arange(65), 1, 1, 0, 0, budget_for(), waiting=2)


@contextmanager
def killing_a_worker(client, during):
    """Kill one when the first part of the sweep titled ``during`` is done, and the rest is not."""
    victims, titles = [min(client.run(os.getpid).values())], []

    @contextmanager
    def reporter(title, total):
        def advance(rows):
            if victims and during in title and rows < total:
                os.kill(victims.pop(), signal.SIGKILL)

        titles.append(title)
        yield advance

    with reporting(reporter):
        yield
    assert not victims, titles


@pytest.mark.parametrize(("method", "during"), [("gram", "gram"), ("krylov", "krylov pass 2")])
def test_a_decomposition_is_unchanged_by_a_worker_s_death(client, method, during):
    x = bigsvd.generate(30_000, 100, rank=40, mean=5)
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
        dask.config.set({"distributed.comm.timeouts.connect": "2s"}),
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
    time.sleep(0.03)
    return [get_worker().address]


def test_a_worker_that_joins_takes_part_in_the_sweep(small_cluster):
    with at_the_start(lambda: small_cluster.scale(2)):
        workers = sweep(SOURCE, blocks(), whose, title="test")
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
