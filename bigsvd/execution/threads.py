"""Runs sweeps in this process, on Dask's threaded scheduler."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Generator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from threading import Event
from typing import Any, cast

from bigsvd.blocks.source import spans
from bigsvd.execution.budget import Budget
from bigsvd.execution.job import Job, T, blas_threads, split_runs
from bigsvd.execution.planner import Schedule
from bigsvd.execution.progress import Advance


@dataclass(frozen=True)
class Threads:
    budget: Budget

    def fold(
        self, job: Job[T], merge: Callable[[T, T], T], schedule: Schedule, advance: Advance
    ) -> T:
        runs = split_runs(schedule.edges, schedule.threads)
        if len(runs) == 1:
            return job.fold(runs[0], merge, advance)
        from dask.threaded import get

        stopped = Event()

        def step(rows: int) -> None:
            if stopped.is_set():
                raise CancelledError
            advance(rows)

        # One task for each thread, so that there are never more accumulators than threads.
        graph: dict[Any, Any] = {
            f"run-{i}": (partial(job.fold, run, merge, step),) for i, run in enumerate(runs)
        }
        share = max(self.budget.threads // len(runs), 1)
        with blas_threads(share), ThreadPoolExecutor(len(runs)) as pool:
            try:
                parts = deque(get(graph, list(graph), pool=pool))
            finally:
                stopped.set()
        total = parts.popleft()
        while parts:
            total = merge(total, parts.popleft())
        return cast(T, total)

    def stream(self, job: Job[T], schedule: Schedule) -> Generator[T, None, None]:
        if schedule.threads == 1:
            yield from map(job.apply, spans(schedule.edges))
            return
        with blas_threads(1), ThreadPoolExecutor(schedule.threads) as pool:
            ahead: deque[Future[T]] = deque()
            for rows in spans(schedule.edges):
                ahead.append(pool.submit(job.apply, rows))
                if len(ahead) > schedule.threads:
                    yield ahead.popleft().result()
            while ahead:
                yield ahead.popleft().result()

    def peak_memory(self) -> int:
        return 0
