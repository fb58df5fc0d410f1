"""Measures the time and the peak memory of a call."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Event, Thread

from bigsvd.execution.budget import Budget
from bigsvd.execution.resources import resident_memory

INTERVAL = 0.01


class Meter:
    """Memory is counted as the budget counts it, from samples of the resident set."""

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
        return max(
            self._highest - self._baseline, self._cluster.peak_memory() if self._cluster else 0
        )


@contextmanager
def metered(budget: Budget) -> Iterator[Meter]:
    meter, done = Meter(budget), Event()

    def watch() -> None:
        while not done.wait(INTERVAL):
            meter.sample()

    Thread(target=watch, name="bigsvd-meter", daemon=True).start()
    try:
        yield meter
    finally:
        done.set()
