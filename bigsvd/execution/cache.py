"""A block cache: it keeps blocks decoded between sweeps, in whichever process reads them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from secrets import token_hex
from threading import Lock
from typing import Any, cast
from weakref import WeakValueDictionary

import numpy as np

from bigsvd.blocks.arithmetic import dense
from bigsvd.blocks.narrow import narrowed
from bigsvd.blocks.source import Array, Block, Source, length, overlaps, regular_edges, whole_chunks
from bigsvd.blocks.views import View
from bigsvd.execution.budget import Budget
from bigsvd.execution.planner import SMALLEST_SHARE, Schedule

_caches: WeakValueDictionary[str, BlockCache] = WeakValueDictionary()
_lock = Lock()


class BlockCache:
    """Holds blocks up to ``capacity`` bytes. It evicts none, since every sweep reads them all.

    Its blocks are not pickled: a worker that unpickles it gets its own cache of the same name.
    """

    def __init__(self, name: str, capacity: int) -> None:
        self.name, self.capacity, self.used = name, capacity, 0
        self.blocks: dict[tuple[int, ...], Block] = {}
        self.remote: dict[str, Any] = {}
        """For each worker's address, the Dask future that keeps that worker's cache alive."""
        self.on_workers: Callable[..., Any] | None = None
        """Calls a function on each worker. A cluster sets it, so that their caches close too."""

    def add_if_room(self, key: tuple[int, ...], block: Block, size: int) -> None:
        with _lock:
            if key not in self.blocks and self.used + size <= self.capacity:
                self.blocks[key] = block
                self.used += size

    def close(self) -> None:
        with _lock:
            self.capacity = 0
            self.blocks.clear()
        if self.on_workers:
            self.on_workers(BlockCache.close, self)
        self.on_workers, self.remote = None, {}

    def __reduce__(self) -> tuple[Callable[[str, int], BlockCache], tuple[str, int]]:
        return _cache_named, (self.name, self.capacity)


def _cache_named(name: str, capacity: int) -> BlockCache:
    with _lock:
        return _caches.setdefault(name, BlockCache(name, capacity))


class Cached(View):
    """Reads blocks of ``base`` through a cache. Only a block with the same bounds is a hit."""

    copies = 0  # a read takes no memory beyond the base's; the schedule counts the cache

    def __init__(self, base: Source, cache: BlockCache) -> None:
        super().__init__(base)
        self.cache = cache

    def read(self, rows: slice, columns: slice) -> Block:
        key = (rows.start, rows.stop, columns.start, columns.stop)
        if (block := self.cache.blocks.get(key)) is None:
            block = self.base.read(rows, columns)
            self.cache.add_if_room(key, block, self.nbytes(rows, columns))
        return block


class CachedBands(View):
    """Reads a dense ``base`` through a cache of its bands of rows, which serves any block.

    It suits a job whose passes each cut the rows in their own way.
    """

    def __init__(self, base: Source, cache: BlockCache) -> None:
        (m, n), self.cache = base.shape, cache
        super().__init__(base, column_edges=np.array([0, n]))
        height = m * SMALLEST_SHARE // max(base.total_bytes, 1)
        chunks = base.layout.row_edges
        self.edges = regular_edges(m, height) if chunks is None else chunks

    def read(self, rows: slice, columns: slice) -> Block:
        if not (self.cache.capacity and length(rows)):
            return self.base.read(rows, columns)
        wanted = dict(overlaps(self.edges, rows))
        bands = {i: self.cache.blocks.get((i,)) for i in wanted}
        if absent := [i for i, band in bands.items() if band is None]:
            edges = self.edges[absent[0] : absent[-1] + 2]
            block = dense(self.base.read(slice(int(edges[0]), int(edges[-1])), self.all_columns))
            for i, band in enumerate(np.split(block, edges[1:-1] - edges[0]), absent[0]):
                bands[i] = own = band.copy("K")  # a view would keep the whole block alive
                self.cache.add_if_room((i,), own, own.nbytes)
        parts = [cast(Array, bands[i])[span, columns] for i, span in wanted.items()]
        return np.concatenate(parts) if parts[1:] else parts[0]

    def footprint(self, rows: slice, columns: slice) -> int:
        box = whole_chunks(self.edges, rows), self.all_columns
        return self.base.footprint(*box) + 2 * self.nbytes(*box)


@contextmanager
def caching_remote(source: Source, budget: Budget) -> Iterator[tuple[Source, Budget]]:
    """Cache a dense remote source whose share fits a quarter of the budget; give what is left."""
    size, room = source.total_bytes, budget.memory // 4
    if not source.layout.remote or source.layout.sparse or size > room * max(budget.processes, 1):
        yield source, budget
        return
    with closing(BlockCache(token_hex(16), min(size, room))) as cache:
        yield CachedBands(source, cache), budget.less(cache.capacity)


@contextmanager
def caching(source: Source, schedule: Schedule) -> Iterator[Source]:
    """Give ``source`` a cache of ``schedule.keep`` bytes, for the sweeps inside.

    Cells of a small dtype are kept in that, beneath their widening.
    """
    with closing(BlockCache(token_hex(16), schedule.keep)) as cache:
        if not schedule.keep:
            yield source
        elif narrow := narrowed(source):
            yield narrow.over(Cached(narrow.stored, cache))
        else:
            yield Cached(source, cache)
