"""The functions that run in a worker's process: a sweep's tasks, and the client's queries."""

import asyncio
import ctypes
import os
import platform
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
from weakref import WeakValueDictionary, finalize

from distributed import Worker, get_worker, secede

from bigsvd.blocks import buffers
from bigsvd.blocks.source import Array
from bigsvd.execution.budget import INTERVAL
from bigsvd.execution.cluster.payload import Payload
from bigsvd.execution.job import Job, blas_threads
from bigsvd.execution.progress import Advance
from bigsvd.execution.resources import memory_limit, resident_memory

PROGRESS = "bigsvd"
"""The metric, sent with each heartbeat, that gives the rows done by each running task."""

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3
"""Parameters of mallopt(3)."""

_lock = Lock()
_running: dict[Any, int] = {}
"""Rows done, by task. A task's key is its kind, its job's name, and where its rows begin."""
_slots: WeakValueDictionary[str, Semaphore] = WeakValueDictionary()
_busy = ExitStack()
"""Holds ``_supervised`` open while any task is running."""
_reusing: dict[str, Callable[[], Any]] = {}
"""For the latest job's name, the function that frees its idle buffers."""
_peaks: deque[tuple[float, int]] = deque()
"""Times and resident sizes, each the highest from its time on."""


@dataclass(frozen=True)
class Description:
    """A worker's resources, and its memory and monotonic clock when a call first met it."""

    threads: int
    limit: int
    """The memory that Dask allows the worker; 0 if it sets no limit."""
    machine_memory: int
    resident: int
    clock: float


def versions() -> dict[str, str]:
    """Return the versions that must agree in every process, since they exchange pickles."""
    found = {name: import_module(name).__version__ for name in ("bigsvd", "distributed")}
    return found | {"Python": "{}.{}".format(*sys.version_info)}


def describe(dask_worker: Worker) -> Description:
    """Prepare this worker for a call, and describe it. Dask passes ``dask_worker`` itself."""
    import_module("scipy.linalg")  # its BLAS can be limited only once it is loaded
    _reuse_buffers(None)
    dask_worker.metrics[PROGRESS] = lambda _: [(*k[1:3], n) for k, n in _running.copy().items()]
    limit = dask_worker.memory_manager.memory_limit or 0
    threads = dask_worker.state.nthreads
    return Description(threads, limit, memory_limit(), resident_memory(), time.monotonic())


def peak_since(clocks: dict[str, float], dask_worker: Worker) -> int:
    """Return the peak resident bytes since the time that ``clocks`` gives for this worker."""
    start = clocks[dask_worker.address]
    return next((size for moment, size in list(_peaks) if moment >= start), 0)


async def wait_for_tasks(name: str, seconds: float) -> None:
    """Return once no task of the job ``name`` is running, or after ``seconds``."""
    deadline = time.monotonic() + seconds
    while any(name in key for key in list(_running)) and time.monotonic() < deadline:
        await asyncio.sleep(INTERVAL)


def hold(value: Any) -> Any:
    """Return ``value``, so that Dask keeps it on this worker as a task's result."""
    return value


def fold_run(payloads: list[Payload], edges: Array) -> Any:
    with _task(payloads) as (job, advance):
        return job.fold(edges, advance)


def merge_pair(payloads: list[Payload], left: Any, right: Any) -> Any:
    with _task(payloads) as (job, _):
        return job.merge(left, right)


def apply_block(payloads: list[Payload], rows: slice) -> Any:
    with _task(payloads) as (job, _):
        return job.apply(rows)


@contextmanager
def _task(payloads: list[Payload]) -> Iterator[tuple[Job[Any], Advance]]:
    """Unpickle the job, and wait until fewer than ``job.threads`` of its tasks are running.

    The task then runs on one BLAS thread, and its ``advance`` raises if the client has given up.
    """
    worker = get_worker()
    key = worker.get_current_task()

    def advance(rows: int) -> None:
        _running[key] += rows
        if worker.state.tasks[key].state == "cancelled":
            raise CancelledError

    with _lock:
        job = payloads[0].open(payloads[1:])
        if job.name not in _reusing:
            _reuse_buffers(job)
        slots = _slots.setdefault(job.name, Semaphore(job.threads))
        if not _running:
            _busy.enter_context(_supervised())
        _running[key] = 0
    if not slots.acquire(blocking=False):
        secede()  # the slot's holder may need this thread, to compute a Dask array
        slots.acquire()
    try:
        advance(0)
        yield job, advance
    finally:
        slots.release()
        with _lock:
            del _running[key]
            if not _running:
                _busy.close()


def _reuse_buffers(job: Job[Any] | None) -> None:
    """Free idle buffers, and then keep them from one of ``job``'s tasks to the next."""
    while _reusing:
        _reusing.popitem()[1]()
    if job:
        stack = ExitStack()
        stack.enter_context(buffers.reusing())
        _reusing[job.name] = finalize(job, stack.close)


@contextmanager
def _supervised() -> Iterator[None]:
    """Limit BLAS and sample memory, from the first task's start to the last one's end."""
    ready, done = Event(), Event()

    def watch() -> None:
        with blas_threads(1), _lazy_trimming():  # only the thread that set a limit may lift it
            ready.set()
            _sample_memory()
            while not done.wait(INTERVAL):
                _sample_memory()

    watcher = Thread(target=watch, name="bigsvd-meter", daemon=True)
    watcher.start()
    ready.wait()
    try:
        yield
    finally:
        done.set()
        watcher.join()


@contextmanager
def _lazy_trimming() -> Iterator[None]:
    """Let glibc keep freed memory for the next block, as it does in any other process.

    Dask's nanny has it hand everything back at once, and then each temporary costs fresh pages.
    """
    eager = os.environ.get("MALLOC_TRIM_THRESHOLD_", "")
    libc = ctypes.CDLL(None) if eager.isdigit() and platform.libc_ver()[0] == "glibc" else None
    if libc:
        libc.mallopt(_MMAP_THRESHOLD, 2**25)
        libc.mallopt(_TRIM_THRESHOLD, 2**26)
    yield
    if libc:
        libc.mallopt(_MMAP_THRESHOLD, 2**17)
        libc.mallopt(_TRIM_THRESHOLD, int(eager))
        libc.malloc_trim(0)


def _sample_memory() -> None:
    size = resident_memory()
    while _peaks and _peaks[-1][1] <= size:
        _peaks.pop()
    _peaks.append((time.monotonic(), size))
