"""The workers' side: how a job reaches them, its tasks, and answers to the client's questions."""

import asyncio
import ctypes
import io
import os
import pickle
import platform
import time
from collections import Counter, deque
from collections.abc import Callable
from concurrent.futures import CancelledError, wait
from contextlib import ExitStack, nullcontext
from threading import Event, Lock, Semaphore
from typing import Any, cast
from weakref import WeakKeyDictionary, finalize

import cloudpickle
import numpy as np
import scipy.linalg  # noqa: F401  # its BLAS can be limited only once it is loaded
from distributed import Worker, get_worker, secede

from bigsvd.blocks import buffers
from bigsvd.blocks.flattened import Stored
from bigsvd.blocks.memory import DenseSource, SparseSource
from bigsvd.errors import ClusterError
from bigsvd.execution.budget import INTERVAL, Budget, Meter
from bigsvd.execution.job import Job, blas_threads, in_background
from bigsvd.execution.resources import memory_limit, release_memory, resident_memory

_TRIM, _MMAP = -1, -3  # the thresholds of mallopt(3)
_lock = Lock()
_sizes = WeakKeyDictionary[Any, int]()
_slots = WeakKeyDictionary[Job[Any], Semaphore]()
_stopped = deque[str](maxlen=100)
_rows = Counter[str]()
"""The rows done for the latest job, by its name. Each heartbeat takes them to the scheduler."""
_meters = deque[tuple[float, Meter]](maxlen=1000)
"""When each of the latest jobs began here, and what it used."""
_latest = ExitStack()
"""Ends the latest job's settings, which otherwise last until Dask drops the job."""


class Payload:
    """A pickle whose arrays lie beside it, so that they are not copied. Only workers open it."""

    def __init__(self, value: Any, leave_out: Callable[[Any], Any] = lambda _: False) -> None:
        """The objects that ``leave_out`` chooses are not pickled, but listed in ``parts``."""
        header, buffers, parts = io.BytesIO(), list[pickle.PickleBuffer](), dict[int, Any]()
        pickler = cloudpickle.Pickler(header, protocol=5, buffer_callback=buffers.append)
        pickler.persistent_id = lambda x: id(parts.setdefault(id(x), x)) if leave_out(x) else None
        try:
            pickler.dump(value)
        except (pickle.PicklingError, TypeError) as error:
            raise ClusterError(
                f"the input, or a function applied to it, cannot be sent to workers ({error}); "
                "give the input by its path, or close the client to compute here"
            ) from error
        self.id, self.header, self.parts = id(value), header.getvalue(), list(parts.values())
        self.buffers = [np.frombuffer(x.raw(), np.uint8) for x in buffers]

    def open(self, *parts: "Payload") -> Any:
        """Unpickle the value, once. ``parts`` has a payload of each object that was left out."""

        class Unpickler(pickle.Unpickler):
            def persistent_load(self, number: int) -> Any:
                return next(part for part in parts if part.id == number).open()

        if not hasattr(self, "value"):
            self.value = Unpickler(io.BytesIO(self.header), buffers=self.buffers).load()
        return self.value

    def __dask_tokenize__(self) -> int:
        return self.id  # or Dask would pickle it twice more, and hash that

    def __getstate__(self) -> dict[str, Any]:
        return {"id": self.id, "header": self.header, "buffers": self.buffers}


def input_bytes(item: Any) -> int:
    """Return the bytes of the arrays in ``item``, if it is of a kind that holds cells."""
    if not isinstance(item, (Stored, DenseSource, SparseSource)):
        return 0
    if item not in _sizes:
        arrays = Payload(item, lambda x: isinstance(x, np.ndarray)).parts
        _sizes[item] = sum(array.nbytes for array in arrays)
    return _sizes[item]


def describe(dask_worker: Worker) -> dict[str, float]:
    """Prepare this worker for a call, and return what the scheduler does not know of it."""
    if not dask_worker.active_keys:
        _latest.close()  # its idle buffers would count as memory in use
    dask_worker.metrics["bigsvd"] = lambda _: dict(_rows)
    return {"machine": memory_limit(), "resident": resident_memory(), "clock": time.monotonic()}


def peak_memory(described: dict[str, Any], whole_process: bool, dask_worker: Worker) -> int:
    """Return the peak since ``describe`` answered, counted as the budget counts it."""
    start = described[dask_worker.address]
    peak = max((x.peak_memory for began, x in list(_meters) if began >= start["clock"]), default=0)
    return peak if whole_process else peak - int(start["resident"])


async def stop(name: str, dask_worker: Worker) -> None:
    """Have the tasks of the job ``name`` fail, and wait up to ten seconds for them to end."""
    _stopped.append(name)
    deadline = time.monotonic() + 10
    while name in str(dask_worker.active_keys) and time.monotonic() < deadline:
        await asyncio.sleep(INTERVAL)


def run(operands: list[Payload], method: str, *args: Any) -> Any:
    """Call a method of the job. At most ``job.threads`` of its tasks work on blocks at once."""
    worker = get_worker()
    task, loop = worker.state.tasks[worker.get_current_task()], cast(Any, worker.loop).asyncio_loop

    def advance(rows: int) -> None:
        if task.state == "cancelled" or job.name in _stopped:
            raise CancelledError
        _rows[job.name] += rows
        if len(getattr(worker.data, "fast", ())) > job.waiting + len(operands):  # if Dask may spill
            wait([asyncio.run_coroutine_threadsafe(_spill(worker, job), loop)], timeout=10)

    with _lock:
        job = Payload.open(*operands)
        if job not in _slots:
            _slots[job] = Semaphore(job.threads)
            _latest.close()
            ready, done = Event(), Event()
            _latest.callback(in_background(_keep_settings, ready, done).result)
            _latest.callback(finalize(job, done.set))
            ready.wait()
    if job.threads < worker.state.nthreads:
        secede()  # a slot's holder may need this thread, to compute a Dask array
    with nullcontext() if method == "merge" else _slots[job]:  # waiting, it would hold two results
        advance(0)
        return job.fold(*args, advance) if method == "fold" else getattr(job, method)(*args)


def _keep_settings(ready: Event, done: Event) -> None:
    """Use one BLAS thread and reuse memory. Only the thread that sets a limit may lift it."""
    meter, eager = Meter(Budget(0, 1, whole_process=True)), os.getenv("MALLOC_TRIM_THRESHOLD_", "")
    with blas_threads(1), ExitStack() as stack, buffers.reusing(), meter:
        # Dask's nanny has glibc return freed memory at once, so each temporary costs fresh pages.
        if eager.isdigit() and platform.libc_ver()[0] == "glibc":
            stack.callback(release_memory)
            for threshold, lazy, before in ((_MMAP, 2**25, 2**17), (_TRIM, 2**26, int(eager))):
                ctypes.CDLL(None).mallopt(threshold, lazy)
                stack.callback(ctypes.CDLL(None).mallopt, threshold, before)
        _meters.append((time.monotonic(), meter))
        _rows.clear()
        ready.set()
        done.wait()


async def _spill(worker: Any, job: Job[Any]) -> None:
    """Have Dask move to disk the partial results that a worker's loss has left over the budget."""
    room = job.waiting + max(job.threads - len(worker.active_keys), 0)
    in_use = {x.key for task in worker.state.all_running_tasks for x in task.dependencies}
    for key in [x for x in worker.data.fast if job.name in str(x) and x not in in_use][room:]:
        worker.data.fast.evict(key)
