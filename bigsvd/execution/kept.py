"""Keeps blocks decoded between sweeps."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from threading import Lock
from typing import Any

from bigsvd.blocks.source import Block, Source
from bigsvd.execution.planner import Schedule


class Kept(Source):
    """Holds on to the blocks that it reads, until ``room`` bytes are used."""

    def __init__(self, base: Source, room: int) -> None:
        self.base, self.layout, self.room = base, base.layout, room
        self.blocks: dict[tuple[int, ...], Block] = {}
        self._lock = Lock()

    def read(self, rows: slice, columns: slice) -> Block:
        key = (rows.start, rows.stop, columns.start, columns.stop)
        if (block := self.blocks.get(key)) is None:
            block = self.base.read(rows, columns)
            size = self.base.nbytes(rows, columns)
            with self._lock:
                if size <= self.room:
                    self.blocks[key] = block
                    self.room -= size
        return block

    def nbytes(self, rows: slice, columns: slice) -> int:
        return self.base.nbytes(rows, columns)

    def footprint(self, rows: slice, columns: slice) -> int:
        return self.base.footprint(rows, columns)

    def __reduce__(self) -> tuple[Any, ...]:
        return Kept, (self.base, 0)


@contextmanager
def keeping(source: Source, schedule: Schedule) -> Iterator[Source]:
    """``source``, with as many blocks kept between the sweeps inside as the schedule allows."""
    if not schedule.keep:
        yield source
        return
    kept = Kept(source, schedule.keep)
    try:
        yield kept
    finally:
        kept.blocks.clear()
