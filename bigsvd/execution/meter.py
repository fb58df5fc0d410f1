"""Measures the time and the peak memory of a call."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Event, Thread

from bigsvd.execution.context import bounds_whole_process, computing
from bigsvd.execution.job import Backend
from bigsvd.execution.resources import resident_memory

INTERVAL = 0.01


class Meter:
    """Memory is counted as the budget counts it, from samples of the resident set."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._started = time.perf_counter()
        self._highest = resident_memory()
        self._baseline = 0 if bounds_whole_process() else self._highest

    def sample(self) -> None:
        self._highest = max(self._highest, resident_memory())

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._started

    @property
    def peak_memory(self) -> int:
        self.sample()
        return max(self._highest - self._baseline, self._backend.peak_memory())


@contextmanager
def metered() -> Iterator[Meter]:
    with computing() as backend:
        meter, done = Meter(backend), Event()

        def watch() -> None:
            while not done.wait(INTERVAL):
                meter.sample()

        Thread(target=watch, name="bigsvd-meter", daemon=True).start()
        try:
            yield meter
        finally:
            done.set()
