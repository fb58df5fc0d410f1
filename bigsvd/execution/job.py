"""The work of one sweep, the same on threads and on a cluster, and the limit on BLAS's threads."""

import os
import sys
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from contextvars import copy_context
from dataclasses import dataclass, field
from functools import cache, reduce
from itertools import chain, starmap
from operator import add
from threading import RLock, Thread
from typing import Any, Generic, Protocol, TypeVar

from threadpoolctl import ThreadpoolController

from bigsvd.blocks import buffers
from bigsvd.blocks.source import Array, Block, Source, length, spans
from bigsvd.execution.progress import Advance

T = TypeVar("T")
Parts = Iterator[tuple[Block, int]]
"""One block, as ``Source.parts`` gives it."""
_blas_lock = RLock()


@dataclass(frozen=True, eq=False)
class Job(Generic[T]):
    """What all the tasks of one sweep share. A cluster sends it once to each worker."""

    source: Source
    kernel: Callable[[Block, int], T]
    """A pure function of a block and the number of its first row."""
    threads: int
    """The most tasks that may run at once in one process."""
    merge: Callable[[T, T], T] = add
    waiting: int = 0
    """The finished results that a cluster's worker may hold, beside its running tasks'."""
    title: str = "sweep"
    strip: int = 1
    """The most rows that the kernel gets at once from a source that gives blocks in parts."""
    ahead: int = 0
    """The blocks that a task reads ahead of its kernel."""
    name: str = field(default_factory=lambda: os.urandom(16).hex())

    def task_name(self, method: str) -> str:
        """Return a name for Dask, whose dashboard shows it as, say, ``krylov-merge``."""
        return f"{self.title.split()[0]}-{method}-{self.name}"

    def apply(self, rows: slice) -> T:
        """Read these rows, and return the kernel's result for them."""
        return self.result(self.source.parts(rows, self.strip))

    def result(self, parts: Parts) -> T:
        return reduce(self.merge, starmap(self.kernel, parts))

    def blocks(self, edges: Array, ahead: int) -> Generator[Parts, None, None]:
        """Yield each block unread, or, with ``ahead`` further threads to read them, in hand."""
        unread = (self.source.parts(rows, self.strip) for rows in spans(edges))
        if not ahead:
            return unread
        return ordered_map(lambda parts: chain(iter([next(parts)]), parts), unread, ahead)

    @buffers.reusing()
    def fold(self, edges: Array, advance: Advance) -> T:
        """Merge the results of the blocks between ``edges`` in order, holding one at a time."""
        with closing(self._results(edges, advance)) as results:
            total = next(results)
            with suppress(StopIteration):
                while True:  # A ``for`` would keep each result while the next is made.
                    total = self.merge(total, next(results))
        return total

    def _results(self, edges: Array, advance: Advance) -> Generator[T, None, None]:
        with closing(self.blocks(edges, self.ahead)) as blocks:
            for rows in spans(edges):
                yield from starmap(self.kernel, next(blocks))
                advance(length(rows))


class Cluster(Protocol):
    """Workers that run jobs. ``cluster/backend.py`` implements it, and is slow to import."""

    def accepts(self, source: Source, peak: int) -> bool:
        """Return whether workers have room for what ``source`` holds, beside a sweep's ``peak``."""

    def fold(self, job: Job[T], edges: Array, advance: Advance) -> T:
        """Return the blocks' results merged in row order."""

    def stream(self, job: Job[T], edges: Array) -> Generator[T, None, None]:
        """Yield each block's result in row order, computing only a few ahead."""

    def compute(self, job: Job[Any], call: Callable[[Callable[[Array], Any]], T]) -> T:
        """Return ``call(task)``, where ``task(edges)`` gives a Dask task to fold those blocks."""

    def peak_memory(self) -> int:
        """Return the most that any worker has held, counted as the budget counts it."""


def split_runs(edges: Array, count: int) -> list[Array]:
    """Divide blocks into at most ``count`` even runs of neighbours, and return each one's edges."""
    blocks = len(edges) - 1
    count = min(count, blocks)
    return [edges[blocks * i // count : blocks * (i + 1) // count + 1] for i in range(count)]


def ordered_map(
    function: Callable[[Any], T], items: Iterable[Any], threads: int
) -> Generator[T, None, None]:
    """Yield ``function(item)`` in order. Unlike ``Executor.map``, it takes few items ahead."""
    with ThreadPoolExecutor(threads) as pool:
        ahead: deque[Future[T]] = deque()
        for item in items:
            ahead.append(pool.submit(function, item))
            if len(ahead) > threads:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()


def in_background(function: Callable[..., T], *arguments: Any) -> Future[T]:
    """Start a call that may never end. Unlike an executor's thread, it lets the program exit."""
    future = Future[T]()

    def run() -> None:
        try:
            future.set_result(function(*arguments))
        except BaseException as error:
            future.set_exception(error)

    Thread(target=copy_context().run, args=[run], daemon=True).start()
    return future


@contextmanager
def blas_threads(count: int) -> Iterator[None]:
    """Limit BLAS in this process, so that tasks do not fight for cores.

    Only one thread sets limits at a time. A second would take the first one's limit for the
    user's own setting, and restore that at its end.
    """
    if not _blas_lock.acquire(blocking=False):
        yield
        return
    try:
        with _controller("scipy.linalg" in sys.modules).limit(limits=count, user_api="blas"):
            yield
    finally:
        _blas_lock.release()


@cache
def _controller(scipy_loaded: bool) -> ThreadpoolController:
    """Find the BLAS libraries, which is slow: once, and again when SciPy has brought its own."""
    return ThreadpoolController()
