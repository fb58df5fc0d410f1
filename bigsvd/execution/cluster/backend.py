"""Drives a sweep from the client, handing out a bounded number of tasks as workers come free."""

from __future__ import annotations

import asyncio
import logging
import warnings
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import CancelledError, wait
from contextlib import contextmanager, suppress
from dataclasses import replace
from queue import Empty, SimpleQueue
from secrets import token_hex
from typing import Any, TypeAlias, cast
from weakref import WeakSet

from dask.utils import funcname
from distributed import Client, Future, KilledWorker
from distributed.comm.core import CommClosedError

from bigsvd.blocks.source import Array, Source, spans
from bigsvd.errors import ClusterError
from bigsvd.execution.budget import Budget
from bigsvd.execution.cache import BlockCache
from bigsvd.execution.cluster import worker
from bigsvd.execution.cluster.payload import INPUT_TYPES, Payload, found_in, input_bytes
from bigsvd.execution.cluster.pool import REFRESH, WorkerPool
from bigsvd.execution.cluster.tree import Node, Tree, count_runs
from bigsvd.execution.job import Job, T, split_runs
from bigsvd.execution.planner import SLACK
from bigsvd.execution.progress import Advance
from bigsvd.execution.resources import format_bytes
from bigsvd.options.running import RunOptions

log = logging.getLogger("bigsvd")
Task: TypeAlias = "Future[Any]"
SEPARATE_PAYLOAD = 100_000
"""An in-memory input of this many bytes is sent apart from the job, once for all its sweeps."""
STOP_WAIT = 10.0
"""Seconds that the running tasks of an abandoned sweep get to finish their blocks."""


def cluster_budget(client: Client, options: RunOptions, whole_process: bool) -> Budget:
    """Return the budget of one call on ``client``, from the workers that are there now."""
    pool = WorkerPool(client)
    budget = pool.budget(options, whole_process)
    return replace(budget, cluster=DaskCluster(pool, budget))


class DaskCluster:
    """Runs the sweeps of one call on Dask's workers. ``job.Cluster`` describes its methods."""

    def __init__(self, pool: WorkerPool, budget: Budget) -> None:
        self._pool, self._budget = pool, budget
        self._inputs: dict[Any, Task] = {}
        """The in-memory inputs of the last sweep, each with its payload, for the next to reuse."""
        self._warned = False

    def accepts(self, source: Source, peak: int) -> bool:
        size, budget = input_bytes(source), self._budget
        spare = budget.memory * (1 - SLACK) + budget.taken - peak
        if 3 * size <= max(spare, SLACK * budget.memory):  # it is copied on its way, too
            return True
        if not self._warned:
            log.warning(
                "computing on threads, since the input is %s in this process's memory; "
                "for the workers to share it, write it to a store or persist it with Dask",
                format_bytes(size),
            )
        self._warned = True
        return False

    def fold(self, job: Job[T], edges: Array, waiting: int, advance: Advance) -> T:
        with self._dispatching(job) as dispatcher:
            return cast(T, dispatcher.result(_run_tree(dispatcher, edges, waiting, advance)))

    def stream(self, job: Job[T], edges: Array) -> Generator[T, None, None]:
        ahead: deque[tuple[Task, str]] = deque()
        load: Counter[str] = Counter()
        with self._dispatching(job) as dispatcher:
            for rows in spans(edges):
                fraction = rows.start / edges[-1]
                while load[address := self._least_loaded(load, fraction)] > job.threads:
                    load[ahead[0][1]] -= 1
                    yield dispatcher.result(ahead.popleft()[0])
                task = dispatcher.submit(worker.apply_block, (rows.start,), address, rows)
                ahead.append((task, address))
                load[address] += 1
            while ahead:
                yield dispatcher.result(ahead.popleft()[0])

    def peak_memory(self) -> int:
        alive = self._pool.alive
        peaks = self._pool.ask(worker.peak_since, {key: x.clock for key, x in alive.items()})
        if self._budget.whole_process:
            return max(peaks.values(), default=0)
        return max((peak - alive[address].resident for address, peak in peaks.items()), default=0)

    def _least_loaded(self, load: Counter[str], fraction: float) -> str:
        """Return the idlest worker; of equals, the one that may have cached these rows."""
        self._pool.refresh()
        owner = self._pool.owners[int(fraction * len(self._pool.owners))]
        return min(self._pool.alive, key=lambda address: (load[address], address != owner))

    @contextmanager
    def _dispatching(self, job: Job[T]) -> Iterator[_Dispatcher]:
        """Send ``job``. If its sweep fails, stop its tasks, and explain any loss of processes."""
        self._pool.refresh()
        dispatcher = _Dispatcher(self._pool, job, self._inputs)
        try:
            yield dispatcher
        except BaseException as error:
            dispatcher.abandon()
            if isinstance(error, KilledWorker):
                raise ClusterError(
                    f"{error.allowed_failures + 1} workers died on one task, the last at "
                    f"{error.last_worker.address}; see their logs, and lower memory if they ran out"
                ) from error
            if isinstance(error, CancelledError | CommClosedError):
                raise ClusterError(
                    "the scheduler was lost, or dropped the job's tasks; see its log, and run again"
                ) from error
            raise


class _Dispatcher:
    """Submits the tasks of one sweep. It updates ``sent`` to this sweep's in-memory inputs."""

    def __init__(self, pool: WorkerPool, job: Job[Any], sent: dict[Any, Task]) -> None:
        self.pool, self.job, self._client = pool, job, pool.client
        self._tasks: WeakSet[Task] = WeakSet()
        self._caches = found_in(job, BlockCache)
        inputs = [x for x in found_in(job, INPUT_TYPES) if input_bytes(x) >= SEPARATE_PAYLOAD]
        for stale in sent.keys() - inputs:
            del sent[stale]
        sent.update({x: self._send(Payload.of(x)) for x in inputs if x not in sent})
        numbers = {id(x): number for number, x in enumerate(sent)}
        self._payloads = [self._send(Payload.of(job, lambda x: numbers.get(id(x)))), *sent.values()]

    def submit(
        self, function: Callable[..., Any], index: tuple[int, ...], address: str, *args: Any
    ) -> Task:
        """Run a task on the worker at ``address``; if that is lost, Dask finds another."""
        for cache in self._caches:
            self._open_cache(cache, address)
        task = self._client.submit(
            function,
            self._payloads,
            *args,
            key=(funcname(function), self.job.name, *index),
            workers=[address],
            allow_other_workers=True,
            priority=function is worker.merge_pair,  # it frees memory
        )
        self._tasks.add(task)
        return task

    def result(self, task: Task) -> Any:
        """Wait for a task's result. Dask's own call would wait for ever with no workers left."""

        async def fetch() -> Any:
            return await task

        loop: Any = self._client.loop
        fetching = asyncio.run_coroutine_threadsafe(fetch(), loop.asyncio_loop)
        try:
            while not wait([fetching], REFRESH).done:
                self.pool.refresh()
            return fetching.result()
        finally:
            fetching.cancel()

    def abandon(self) -> None:
        """Stop the tasks and wait for them, so that none writes after its caller has cleaned up."""
        if self._client.status == "running":
            with suppress(OSError):
                self._client.cancel(list(self._tasks))
                self.pool.ask(worker.wait_for_tasks, self.job.name, STOP_WAIT)

    def _send(self, payload: Payload) -> Task:
        # Scattered data is lost with its worker, but a task's result is made again.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            return self._client.submit(worker.hold, payload, key=f"operands-{token_hex(16)}")

    def _open_cache(self, cache: BlockCache, address: str) -> None:
        """Make a worker's cache a task's result, so that Dask frees it even if we are killed."""
        if not cache.remote:
            cache.on_close.callback(_close_remote_caches, self.pool, cache)
        if address not in cache.remote:
            cache.remote[address] = self._client.submit(
                worker.hold, cache, key=f"cache-{token_hex(16)}", workers=[address], priority=2
            )


def _close_remote_caches(pool: WorkerPool, cache: BlockCache) -> None:
    if pool.client.status == "running":
        with suppress(OSError):
            pool.ask(BlockCache.close, cache)


def _run_tree(dispatcher: _Dispatcher, edges: Array, waiting: int, advance: Advance) -> Task:
    """Run a reduction tree until its root is done or a task fails, and return that task."""
    pool, job = dispatcher.pool, dispatcher.job
    runs = split_runs(edges, count_runs(len(edges) - 1, len(pool.owners), job.threads, waiting))
    tree = Tree(len(runs), pool.owners, job.threads, waiting)
    tasks: dict[Node, Task] = {}
    finished: SimpleQueue[tuple[Node, Task]] = SimpleQueue()
    reported: Counter[int] = Counter()

    def begin(node: Node, address: str) -> None:
        if node.children:
            parts = (tasks[child] for child in node.children)
            tasks[node] = dispatcher.submit(worker.merge_pair, node, address, *parts)
        else:
            tasks[node] = dispatcher.submit(worker.fold_run, node, address, runs[node.first])
        tasks[node].add_done_callback(lambda task: finished.put((node, task)))

    def report(progress: Iterable[tuple[int, int]]) -> None:
        for run, rows in progress:
            if rows > reported[run]:  # a run that began again must not count twice
                advance(rows - reported[run])
                reported[run] = rows

    while True:
        for node, address in tree.start(pool.alive):
            begin(node, address)
        if pool.refresh():
            report((run, rows) for name, run, rows in pool.progress if name == job.name)
        with suppress(Empty):
            node, task = finished.get(timeout=REFRESH)
            if task.status in ("error", "cancelled"):
                return task
            report((run, int(runs[run][-1] - runs[run][0])) for run in range(*node))
            if node == tree.root:
                return task
            tree.finish(node)
            for child in node.children:
                del tasks[child]
