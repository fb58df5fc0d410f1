import os
import sys
import threading
import time
from collections import Counter
from contextlib import contextmanager
from itertools import pairwise
from operator import add
from types import ModuleType

import dask.array as da
import numpy as np
import pytest
import threadpoolctl
from distributed.versions import get_versions
from numpy.testing import assert_allclose, assert_array_equal

import bigsvd
from bigsvd.blocks.memory import DenseSource
from bigsvd.blocks.source import Layout, Source
from bigsvd.errors import BudgetError, CellError, ClusterError, ParameterError
from bigsvd.execution import cache
from bigsvd.execution.context import budget_for, using
from bigsvd.execution.planner import Schedule
from bigsvd.execution.progress import reporting
from bigsvd.execution.sweep import stream, sweep
from bigsvd.options.running import RunOptions
from tests.known import with_spectrum
from tests.servers import eventually

ROWS = DenseSource(np.arange(64.0)[:, None])


def blocks(threads=2, keep=0, rows=64):
    return Schedule(
        np.arange(0, rows + 1, rows // 32), threads, rows, keep, 0, budget_for(), 2 * threads
    )


def run(kernel, merge=add, source=ROWS, schedule=None):
    return sweep(source, schedule or blocks(), kernel, merge, title="test")


class Journal:
    """Notes from any process, each with that process's id."""

    def __init__(self, folder):
        self.path = folder / "journal"
        self.path.touch()

    def note(self, text=""):
        with self.path.open("a") as file:
            file.write(f"{os.getpid()} {text}\n")

    def notes(self):
        return self.path.read_text().splitlines()


class Arrival:
    """Notes each time that it is unpickled."""

    def __init__(self, journal):
        self.journal = journal

    def __setstate__(self, state):
        vars(self).update(state)
        self.journal.note()


class Noting(Source):
    def __init__(self, journal):
        self.journal, self.layout = journal, Layout((64, 1), np.dtype(float))

    def read(self, rows, columns):
        self.journal.note(rows.start)
        time.sleep(0.005)
        return ROWS.read(rows, columns)


@pytest.fixture
def journal(tmp_path):
    return Journal(tmp_path)


@pytest.fixture(params=["threads", "cluster"])
def anywhere(request):
    if request.param == "cluster":
        request.getfixturevalue("client")


@pytest.mark.usefixtures("anywhere")
class TestEveryBackend:
    def test_a_fold_merges_in_row_order(self):
        assert run(lambda block, start: block[:, 0].tolist()) == list(range(64))

    def test_a_stream_gives_blocks_in_row_order(self):
        seen = []
        stream(ROWS, blocks(), lambda _, start: start, lambda *x: seen.append(x), title="test")
        assert seen == [(slice(start, start + 2), start) for start in range(0, 64, 2)]

    def test_progress_counts_each_row_once(self):
        steps, pause = [], 0.15 * bool(budget_for().cluster)  # workers report with heartbeats

        @contextmanager
        def reporter(title, total):
            yield steps.append

        with reporting(reporter):
            run(lambda block, start: time.sleep(pause) or 0)
        assert sum(steps) == 64
        assert len(steps) > 1

    @pytest.mark.parametrize(
        "error", [CellError(3, "x", True), ParameterError("no", "rank"), BudgetError("no", 7)]
    )
    def test_errors_come_back_as_themselves(self, error):
        def kernel(block, start):
            if start == 40:
                raise error
            return 0

        with pytest.raises(type(error)) as caught:
            run(kernel)
        assert (str(caught.value), vars(caught.value)) == (str(error), vars(error))

    def test_no_task_runs_on_after_an_interruption(self, journal):
        def kernel(block, start):
            time.sleep(0.02)
            journal.note()
            return 0

        @contextmanager
        def interrupting(title, total):
            def advance(rows):
                raise KeyboardInterrupt

            yield advance

        schedule = Schedule(np.arange(2001), 2, 1, 0, 0, budget_for())
        with reporting(interrupting), pytest.raises(KeyboardInterrupt):
            run(kernel, source=DenseSource(np.zeros((2000, 1))), schedule=schedule)
        done = len(journal.notes())
        time.sleep(0.1)
        assert len(journal.notes()) == done < 2000


def test_every_worker_takes_part_and_this_process_does_not(client):
    assert run(lambda *_: {os.getpid()}, set.union) == set(client.run(os.getpid).values())


def test_tasks_use_one_blas_thread_and_leave_the_setting_as_it_was(client):
    def blas(*_):
        pools = threadpoolctl.threadpool_info()
        return {pool["num_threads"] for pool in pools if pool["user_api"] == "blas"}

    def as_if_set_by_the_environment():
        setter = threading.Thread(target=threadpoolctl.threadpool_limits, args=[2])
        setter.start()
        setter.join()

    schedule = blocks()  # which has the workers load SciPy's BLAS
    client.run(as_if_set_by_the_environment)
    assert run(blas, set.union, schedule=schedule) == {1}
    assert eventually(lambda: list(client.run(blas).values()) == [{2}, {2}], 10)


def test_a_worker_runs_no_more_tasks_at_once_than_the_schedule_allows(client):
    def timed(block, start):
        begun = time.monotonic()
        time.sleep(0.005)
        return [(os.getpid(), begun, time.monotonic())]

    times = run(timed, schedule=blocks(threads=1))
    stream(ROWS, blocks(threads=1), timed, lambda _, x: times.extend(x), title="test")
    times.sort()
    assert all(a[0] != b[0] or a[2] <= b[1] for a, b in pairwise(times))


def test_operands_reach_each_worker_once_a_sweep(client, journal):
    operand = Arrival(journal)
    assert run(lambda *_: int(bool(operand))) == 32
    assert list(Counter(journal.notes()).values()) == [1, 1]


def test_an_array_in_memory_is_sent_once_for_many_sweeps(client, journal):
    source = DenseSource(np.ones((64, 1000)))
    source.arrival = Arrival(journal)
    schedule = blocks()
    assert [run(lambda x, _: x.sum(), add, source, schedule) for _ in range(3)] == [64000] * 3
    assert len(journal.notes()) <= 3  # Dask may drop one spare copy between sweeps


def test_an_array_too_large_to_copy_to_each_worker_stays_here(client, caplog):
    with using(RunOptions(memory="10MB")):
        where = run(lambda *_: {os.getpid()}, set.union, DenseSource(np.ones((64, 10_000))))
    assert where == {os.getpid()}
    assert "write it to a store" in caplog.text


def test_workers_keep_their_blocks_between_sweeps_and_then_free_them(client, journal):
    def cached():
        return sum(len(x.blocks) for x in cache._caches.values())

    schedule = Schedule(np.arange(0, 65, 2), 1, 64, 10_000, 0, budget_for())
    with cache.caching(Noting(journal), schedule) as source:
        totals = [run(lambda x, _: x.sum(), source=source, schedule=schedule) for _ in range(3)]
        assert list(client.run(cached).values()) == [16, 16]
    assert totals == [2016] * 3
    assert len(journal.notes()) == 32
    assert list(client.run(cached).values()) == [0, 0]


def test_cached_blocks_stay_within_the_capacity(journal):
    with cache.caching(Noting(journal), blocks(keep=10 * 16)) as source:
        for _ in range(2):
            run(lambda *_: 0, source=source)
    assert len(journal.notes()) == 32 + 22


def test_the_scheduler_holds_nothing_after_a_call(client, local_cluster, tmp_path):
    bigsvd.generate(4000, 100).write(tmp_path / "x.zarr")
    assert bigsvd.pca(tmp_path / "x.zarr", rank=3, method="krylov").diagnostics.peak_memory > 0
    assert eventually(lambda: not local_cluster.scheduler.tasks, 10)


@pytest.mark.parametrize("persisted", [False, True])
def test_a_dask_array_is_an_input(client, persisted):
    values = with_spectrum(8000, 60, [3, 2, 1])
    array = da.from_array(values, chunks=(500, 30)) * 2
    array = array.persist() if persisted else array
    model = bigsvd.svd(array, rank=3)
    assert_allclose(model.singular_values, [6, 4, 2])
    assert_allclose(model.reconstruct(array).to_numpy(), 2 * values, atol=1e-12)


def test_tasks_that_wait_for_a_slot_leave_threads_for_a_persisted_array(client):
    array = da.arange(64.0, chunks=8)[:, None].persist()
    source, seen = bigsvd.read(array).data.source, []
    stream(source, blocks(threads=1), lambda x, _: x, lambda _, x: seen.extend(x), title="test")
    assert_array_equal(seen, ROWS.values)


def test_the_budget_comes_from_the_workers_limits(client):
    default = budget_for()
    assert (default.processes, default.threads) == (2, 2)
    assert 0.5e9 < default.memory < 1.4e9  # of 2 GB, of which Dask spills past 70%
    with using(RunOptions(memory="300MB")):
        assert budget_for().memory == 300e6
    with pytest.raises(BudgetError, match="workers"):
        bigsvd.pca(bigsvd.generate(100_000, 20_000, 1), rank=2, method="gram", memory="100GB")


def test_a_worker_with_another_bigsvd_is_refused(client):
    address = next(iter(client.nthreads()))

    def pose_as(version):
        found = get_versions(["bigsvd"])
        found["packages"]["bigsvd"] = version or found["packages"]["bigsvd"]
        sys.modules["distributed.node"].get_versions = lambda packages: found

    client.run(pose_as, "0.0.1", workers=[address])
    try:
        with pytest.raises(ClusterError, match=f"{address} has bigsvd 0.0.1, but this process"):
            run(lambda *_: 0)
    finally:
        client.run(pose_as, None)


def test_what_cannot_reach_a_worker_is_named(client, monkeypatch):
    lock = threading.Lock()
    with pytest.raises(ClusterError, match=r"cannot be sent to workers.*lock"):
        run(lambda *_: lock.locked())
    module = ModuleType("only_here")
    monkeypatch.setitem(sys.modules, "only_here", module)
    with pytest.raises(ClusterError, match="cannot import only_here"):
        run(lambda *_: module.__name__)
