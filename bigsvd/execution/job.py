"""What a task does, wherever it runs, and what a place to run tasks must offer."""

from __future__ import annotations

import sys
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from threading import RLock
from typing import Generic, Protocol, TypeVar

from threadpoolctl import ThreadpoolController

from bigsvd.blocks import buffers
from bigsvd.blocks.source import Array, Block, Source, length, spans
from bigsvd.execution.budget import Budget
from bigsvd.execution.planner import Schedule
from bigsvd.execution.progress import Advance

T = TypeVar("T")
_limiting = RLock()
"""The thread that is limiting BLAS holds this lock."""


@dataclass(frozen=True)
class Job(Generic[T]):
    source: Source
    kernel: Callable[[Block, int], T]
    """A pure function of a block and the number of its first row."""

    def apply(self, rows: slice) -> T:
        return self.kernel(self.source.read(rows, self.source.all_columns), rows.start)

    @buffers.reusing()
    def fold(self, edges: Array, merge: Callable[[T, T], T], advance: Advance) -> T:
        """Merge the results of a run of blocks, in order, holding one block at a time."""
        first, *rest = spans(edges)
        total = self.apply(first)
        advance(length(first))
        for rows in rest:
            total = merge(total, self.apply(rows))
            advance(length(rows))
        return total


class Backend(Protocol):
    """Threads, or a cluster."""

    @property
    def budget(self) -> Budget: ...

    def fold(
        self, job: Job[T], merge: Callable[[T, T], T], schedule: Schedule, advance: Advance
    ) -> T:
        """All the blocks' results, merged in row order. ``merge`` leaves its arguments alone."""

    def stream(self, job: Job[T], schedule: Schedule) -> Generator[T, None, None]:
        """Each block's result in row order, computing only a few ahead."""

    def peak_memory(self) -> int:
        """The most that a worker has held during this call; 0 without a cluster."""


def split_runs(edges: Array, count: int) -> list[Array]:
    """The edges of at most ``count`` runs of neighbouring blocks, of about equal length."""
    blocks = len(edges) - 1
    count = min(count, blocks)
    return [edges[blocks * i // count : blocks * (i + 1) // count + 1] for i in range(count)]


@contextmanager
def blas_threads(count: int) -> Iterator[None]:
    """Limit BLAS in this process, so that tasks do not fight for cores.

    Only one thread sets limits at a time. A second would take the first one's limit for the
    user's own setting, and restore that at its end.
    """
    if not _limiting.acquire(blocking=False):
        yield
        return
    try:
        with _controller("scipy.linalg" in sys.modules).limit(limits=count, user_api="blas"):
            yield
    finally:
        _limiting.release()


@cache
def _controller(scipy_loaded: bool) -> ThreadpoolController:
    # Finding the libraries is slow, and SciPy brings a BLAS of its own.
    return ThreadpoolController()
