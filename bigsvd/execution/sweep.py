"""The sweep: read each block of rows once, and apply a kernel to it, on threads or a cluster.

``sweep`` merges the small results into one, and ``stream`` hands them over one by one.
"""

from collections import deque
from collections.abc import Callable, Generator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import closing
from functools import partial
from operator import add
from threading import Event
from typing import Any

from bigsvd.blocks import buffers
from bigsvd.blocks.source import Array, Block, Source, length, spans
from bigsvd.execution.job import Job, T, blas_threads, ordered_map, split_runs
from bigsvd.execution.planner import Schedule
from bigsvd.execution.progress import Advance, track
from bigsvd.execution.resources import core_count


def sweep(
    source: Source,
    schedule: Schedule,
    kernel: Callable[[Block, int], T],
    merge: Callable[[T, T], T] = add,
    *,
    title: str,
) -> T:
    """Return ``kernel(block, first_row)`` of every block of rows, merged in row order.

    For blocks of columns, sweep ``transposed(source)``. A task may run twice if its worker dies,
    so a kernel that writes must write the same thing again, and ``merge`` must return a new value.
    """
    threads, strip, ahead = schedule.threads, schedule.strip, schedule.ahead
    job = Job(source, kernel, threads, merge, schedule.waiting, title, strip, ahead)
    cluster = schedule.budget.cluster
    with track(title, source.shape[0]) as advance, buffers.reusing():
        if cluster and cluster.accepts(source, schedule.memory):
            return cluster.fold(job, schedule.edges, advance)
        # A cluster's budget counts the threads of a worker, and not those of this process.
        cores = core_count() if cluster else schedule.budget.threads
        return _fold_on_threads(job, schedule.edges, cores, advance)


def stream(
    source: Source,
    schedule: Schedule,
    kernel: Callable[[Block, int], T],
    consume: Callable[[slice, T], None],
    *,
    title: str,
) -> None:
    """Call ``consume(rows, kernel(block, first_row))`` in this process, for each block in order.

    One result more than the schedule's threads may be waiting, so count it in the cost.
    The results of a block's ``parts`` are added, so a kernel for an ``InStrips`` returns a list.
    """
    job = Job(source, kernel, schedule.threads, add, 1, title, schedule.strip, schedule.ahead)
    if (cluster := schedule.budget.cluster) and cluster.accepts(source, schedule.memory):
        results = cluster.stream(job, schedule.edges)
    else:
        results = _stream_on_threads(job, schedule.edges)
    with track(title, source.shape[0]) as advance, buffers.reusing(), closing(results):
        for rows in spans(schedule.edges):
            consume(rows, next(results))
            advance(length(rows))
        next(results, None)  # or a cluster would take its closing for a failure


def _fold_on_threads(job: Job[T], edges: Array, cores: int, advance: Advance) -> T:
    """Give each thread one run of blocks, so that there are no more accumulators than threads."""
    runs = split_runs(edges, job.threads)
    if len(runs) == 1:
        return job.fold(edges, advance)
    from dask.threaded import get

    stopped = Event()

    def advance_or_stop(rows: int) -> None:
        if stopped.is_set():  # another run has failed, or the user has interrupted
            raise CancelledError
        advance(rows)

    graph: dict[Any, Any] = {
        f"run-{i}": (partial(job.fold, run, advance_or_stop),) for i, run in enumerate(runs)
    }
    with blas_threads(max(cores // len(runs), 1)), ThreadPoolExecutor(len(runs)) as pool:
        try:
            parts: deque[T] = deque(get(graph, list(graph), pool=pool))
        finally:
            stopped.set()
    total = parts.popleft()
    while parts:  # each part is freed once it is merged
        total = job.merge(total, parts.popleft())
    return total


def _stream_on_threads(job: Job[T], edges: Array) -> Generator[T, None, None]:
    with closing(job.blocks(edges, job.threads * job.ahead)) as blocks:
        if job.threads == 1:
            yield from map(job.result, blocks)
            return
        with blas_threads(1):
            yield from ordered_map(job.result, blocks, job.threads)
