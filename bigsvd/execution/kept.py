"""Keeps blocks decoded between sweeps, in whichever process reads them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from secrets import token_hex
from threading import Lock
from typing import Any
from weakref import WeakValueDictionary

from bigsvd.blocks.source import Block, Source
from bigsvd.execution.planner import Schedule

_shelves: WeakValueDictionary[str, Shelf] = WeakValueDictionary()
_lock = Lock()


class Shelf:
    """Up to ``room`` bytes of blocks. Unpickled, it is that process's shelf of the same name."""

    def __init__(self, name: str, room: int) -> None:
        self.name, self.room, self.used = name, room, 0
        self.blocks: dict[tuple[int, ...], Block] = {}
        self.abroad: dict[str, Any] = {}
        """What keeps its namesake alive on each worker."""
        self.closing = ExitStack()

    def offer(self, key: tuple[int, ...], block: Block, size: int) -> None:
        with _lock:
            if key not in self.blocks and self.used + size <= self.room:
                self.blocks[key] = block
                self.used += size

    def close(self) -> None:
        with _lock:
            self.room = 0
            self.blocks.clear()
        self.closing.close()
        self.abroad.clear()

    def __reduce__(self) -> tuple[Callable[[str, int], Shelf], tuple[str, int]]:
        return _shelf_named, (self.name, self.room)


def _shelf_named(name: str, room: int) -> Shelf:
    with _lock:
        return _shelves.setdefault(name, Shelf(name, room))


class Kept(Source):
    """Holds on to the blocks that it reads, until the shelf is full."""

    def __init__(self, base: Source, shelf: Shelf) -> None:
        self.base, self.layout, self.shelf = base, base.layout, shelf

    def read(self, rows: slice, columns: slice) -> Block:
        key = (rows.start, rows.stop, columns.start, columns.stop)
        if (block := self.shelf.blocks.get(key)) is None:
            block = self.base.read(rows, columns)
            self.shelf.offer(key, block, self.base.nbytes(rows, columns))
        return block

    def nbytes(self, rows: slice, columns: slice) -> int:
        return self.base.nbytes(rows, columns)

    def footprint(self, rows: slice, columns: slice) -> int:
        return self.base.footprint(rows, columns)


@contextmanager
def keeping(source: Source, schedule: Schedule) -> Iterator[Source]:
    """``source``, with as many blocks kept between the sweeps inside as the schedule allows."""
    if not schedule.keep:
        yield source
        return
    shelf = Shelf(token_hex(16), schedule.keep)
    try:
        yield Kept(source, shelf)
    finally:
        shelf.close()
