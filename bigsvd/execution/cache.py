"""A block cache: it keeps blocks decoded between sweeps, in whichever process reads them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from secrets import token_hex
from threading import Lock
from typing import Any
from weakref import WeakValueDictionary

from bigsvd.blocks.narrow import narrowed
from bigsvd.blocks.source import Block, Source
from bigsvd.blocks.views import View
from bigsvd.execution.planner import Schedule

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
