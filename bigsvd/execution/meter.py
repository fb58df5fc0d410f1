"""Measures the time and the peak memory of a call."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Event, Thread

from bigsvd.execution.budget import Budget
from bigsvd.execution.resources import resident_memory

INTERVAL = 0.01
"""Seconds between samples of the resident memory."""


class Meter:
    """Gives the time and peak memory since it was made. Memory counts as in the budget."""

    def __init__(self, budget: Budget) -> None:
        self._cluster = budget.cluster
        self._started = time.perf_counter()
        self._highest = resident_memory()
        self._baseline = 0 if budget.whole_process else self._highest

    def sample(self) -> None:
        self._highest = max(self._highest, resident_memory())

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._started

    @property
    def peak_memory(self) -> int:
        self.sample()
        on_workers = self._cluster.peak_memory() if self._cluster else 0
        return max(self._highest - self._baseline, on_workers)


@contextmanager
def metered(budget: Budget) -> Iterator[Meter]:
    """Give a meter that a background thread keeps up to date while the code inside runs."""
    meter, done = Meter(budget), Event()

    def watch() -> None:
        while not done.wait(INTERVAL):
            meter.sample()

    Thread(target=watch, name="bigsvd-meter", daemon=True).start()
    try:
        yield meter
    finally:
        done.set()
