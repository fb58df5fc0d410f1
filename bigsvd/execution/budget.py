"""The resources of one call: the ``Budget`` that it may use, and a ``Meter`` of what it used."""

from __future__ import annotations

import sys
import tempfile
import time
from collections.abc import Container
from dataclasses import dataclass, field, replace
from pathlib import Path
from threading import Event, Thread
from typing import TYPE_CHECKING

from bigsvd.execution.resources import core_count, memory_limit, release_memory, resident_memory
from bigsvd.options.running import RunOptions, ScratchUrl

if TYPE_CHECKING:  # it loads NumPy, which the command line's start does without
    from bigsvd.execution.job import Cluster

LATE_IMPORTS = {"zarr": 25_000_000, "scipy.linalg": 25_000_000, "dask": 10_000_000}
"""Bytes to leave for each library that a job may load after it has been planned."""
INTERVAL = 0.01
"""Seconds between samples of the resident memory."""


@dataclass(frozen=True)
class Budget:
    """What one call may use. ``context.budget_for`` makes it, and callers pass it down."""

    memory: int
    """The bytes that the job may add to this process, and on a cluster to each worker."""
    threads: int
    """The number of tasks that can run at once in one process."""
    processes: int = 0
    """The number of workers in the cluster, or 0 when tasks run in this process."""
    taken: int = 0
    """The part of the user's ``memory`` that is in use before the job starts."""
    options: RunOptions = field(default_factory=RunOptions)
    """The settings that it was made from, which a lazy result remembers."""
    whole_process: bool = False
    """Whether ``memory`` bounds the process, as on the command line, or only what a call adds."""
    cluster: Cluster | None = None
    """The workers that run its sweeps, or None to run them on threads."""
    reserved: int = 0
    """The part of ``taken`` that callers have set aside with ``less``."""

    @classmethod
    def on_threads(cls, options: RunOptions, whole_process: bool = False) -> Budget:
        """Return the budget for work in this process, given what the process holds now."""
        memory, taken = int(options.memory or memory_limit() // 2), 0
        if whole_process and options.memory:
            release_memory()
            taken = resident_memory() + late_imports(sys.modules)
        threads = min(options.workers or core_count(), core_count())  # more would only contend
        return cls(memory - taken, threads, 0, taken, options, whole_process)

    @property
    def scratch(self) -> Path:
        """The folder for temporary copies on this machine."""
        return Path((None if self.scratch_url else self.options.scratch) or tempfile.gettempdir())

    @property
    def scratch_url(self) -> ScratchUrl | None:
        """The folder in an object store, if any, for the copies that sweeps read."""
        return self.options.scratch if isinstance(self.options.scratch, ScratchUrl) else None

    def less(self, size: int) -> Budget:
        """Return what is left while the caller holds ``size`` bytes."""
        taken, reserved = self.taken + size, self.reserved + size
        return replace(self, memory=self.memory - size, taken=taken, reserved=reserved)

    def local(self) -> Budget:
        """Return the budget for work on data that only this process has, such as parsing."""
        return self.remeasured() if self.processes else self

    def remeasured(self) -> Budget:
        """Return the budget for work in this process, counting what it has loaded meanwhile."""
        return Budget.on_threads(self.options, self.whole_process).less(self.reserved)


def late_imports(loaded: Container[str] = ()) -> int:
    """Return the bytes to leave for those of ``LATE_IMPORTS`` that are not yet ``loaded``."""
    return sum(size for name, size in LATE_IMPORTS.items() if name not in loaded)


class Meter:
    """Gives the time and the peak memory of a ``with`` block. Memory counts as in the budget."""

    def __init__(self, budget: Budget) -> None:
        self._cluster, self._done = budget.cluster, Event()
        self._started = time.perf_counter()
        self._highest = resident_memory()
        self._baseline = 0 if budget.whole_process else self._highest

    def __enter__(self) -> Meter:
        Thread(target=self._watch, name="bigsvd-meter", daemon=True).start()
        return self

    def __exit__(self, *error: object) -> None:
        self._done.set()

    def _watch(self) -> None:
        while not self._done.wait(INTERVAL):
            self._highest = max(self._highest, resident_memory())

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._started

    @property
    def peak_memory(self) -> int:
        in_process = max(self._highest, resident_memory()) - self._baseline
        return max(in_process, self._cluster.peak_memory() if self._cluster else 0)
