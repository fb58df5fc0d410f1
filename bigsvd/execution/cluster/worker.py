"""What runs in a worker's process."""

from __future__ import annotations

import asyncio
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from importlib import import_module
from threading import Event, Lock, Semaphore, Thread
from typing import Any
from weakref import WeakValueDictionary

from distributed import Worker, get_worker

from bigsvd.blocks.source import Array
from bigsvd.execution.job import Job, blas_threads
from bigsvd.execution.meter import INTERVAL
from bigsvd.execution.progress import Advance
from bigsvd.execution.resources import memory_limit, resident_memory

PROGRESS = "bigsvd"
"""The metric, sent with each heartbeat, that gives the rows done by each running task."""

_lock = Lock()
_running: dict[str, int] = {}
_slots: WeakValueDictionary[str, Semaphore] = WeakValueDictionary()
_busy = ExitStack()
_peaks: deque[tuple[float, int]] = deque()
"""Times and resident sizes, each the highest from its time on."""


@dataclass(frozen=True)
class Description:
    threads: int
    limit: int
    """The memory that Dask allows the worker; 0 if it sets no limit."""
    machine_memory: int
    resident: int
    clock: float


@dataclass(frozen=True)
class Sweep:
    """What all the tasks of one sweep share."""

    name: str
    threads: int
    job: Job[Any]
    merge: Callable[[Any, Any], Any] | None = None


def versions() -> dict[str, str]:
    """What must be the same in every process, since they exchange pickles."""
    found = {name: import_module(name).__version__ for name in ("bigsvd", "distributed")}
    return found | {"Python": "{}.{}".format(*sys.version_info)}


def describe(dask_worker: Worker) -> Description:
    import_module("scipy.linalg")  # its BLAS can be limited only once it is loaded
    dask_worker.metrics[PROGRESS] = lambda worker: dict(_running)
    limit = dask_worker.memory_manager.memory_limit or 0
    threads = dask_worker.state.nthreads
    return Description(threads, limit, memory_limit(), resident_memory(), time.monotonic())


def peak_since(clocks: dict[str, float], dask_worker: Worker) -> int:
    start = clocks[dask_worker.address]
    return next((size for moment, size in list(_peaks) if moment >= start), 0)


async def drained(name: str, seconds: float) -> None:
    """Return once no task of the sweep ``name`` is running."""
    deadline = time.monotonic() + seconds
    while any(name in key for key in list(_running)) and time.monotonic() < deadline:
        await asyncio.sleep(INTERVAL)


def fold_run(sweep: Sweep, edges: Array) -> Any:
    assert sweep.merge
    with _task(sweep) as advance:
        return sweep.job.fold(edges, sweep.merge, advance)


def merge_pair(sweep: Sweep, left: Any, right: Any) -> Any:
    assert sweep.merge
    with _task(sweep):
        return sweep.merge(left, right)


def apply_block(sweep: Sweep, rows: slice) -> Any:
    with _task(sweep):
        return sweep.job.apply(rows)


@contextmanager
def _task(sweep: Sweep) -> Iterator[Advance]:
    """Run in one of the sweep's slots, on one BLAS thread, and stop if the client gives up."""
    worker = get_worker()
    key = str(worker.get_current_task())

    def advance(rows: int) -> None:
        _running[key] += rows
        if worker.state.tasks[key].state == "cancelled":
            raise CancelledError

    with _lock:
        slots = _slots.setdefault(sweep.name, Semaphore(sweep.threads))
        if not _running:
            _busy.enter_context(blas_threads(1))
            _busy.enter_context(_watching_memory())
        _running[key] = 0
    try:
        with slots:
            advance(0)
            yield advance
    finally:
        with _lock:
            del _running[key]
            if not _running:
                _busy.close()


@contextmanager
def _watching_memory() -> Iterator[None]:
    done = Event()

    def watch() -> None:
        _sample_memory()
        while not done.wait(INTERVAL):
            _sample_memory()

    watcher = Thread(target=watch, name="bigsvd-meter", daemon=True)
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join()


def _sample_memory() -> None:
    size = resident_memory()
    while _peaks and _peaks[-1][1] <= size:
        _peaks.pop()
    _peaks.append((time.monotonic(), size))
