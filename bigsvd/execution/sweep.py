"""The sweep: read each block once, apply a kernel, and merge the small results."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import closing
from operator import add
from typing import cast

from bigsvd.blocks import buffers
from bigsvd.blocks.source import Block, Source, length, spans
from bigsvd.execution.job import Job, T
from bigsvd.execution.planner import Schedule
from bigsvd.execution.progress import track
from bigsvd.execution.threads import Threads


def sweep(
    source: Source,
    schedule: Schedule,
    kernel: Callable[[Block, int], T],
    merge: Callable[[T, T], T] = add,
    *,
    title: str,
) -> T:
    """``kernel(block, first_row)`` for every block of rows, merged in row order.

    For blocks of columns, sweep ``transposed(source)``. A task may run twice if its worker dies,
    so a kernel that writes must write the same thing again, and ``merge`` must return a new value.
    """
    backend = schedule.budget.cluster or Threads(schedule.budget)
    with track(title, source.shape[0]) as advance, buffers.reusing():
        return cast(T, backend.fold(Job(source, kernel), merge, schedule, advance))


def stream(
    source: Source,
    schedule: Schedule,
    kernel: Callable[[Block, int], T],
    consume: Callable[[slice, T], None],
    *,
    title: str,
) -> None:
    """Hand each block's rows and result to ``consume``, in this process and in row order.

    One result more than the schedule's threads may be waiting, so count it in the cost.
    """
    backend = schedule.budget.cluster or Threads(schedule.budget)
    with (
        track(title, source.shape[0]) as advance,
        buffers.reusing(),
        closing(backend.stream(Job(source, kernel), schedule)) as results,
    ):
        for rows in spans(schedule.edges):
            consume(rows, next(results))
            advance(length(rows))
