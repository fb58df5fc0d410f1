"""Lazy rearrangements of a source."""

from __future__ import annotations

from bigsvd.blocks.source import Block, Source


class View(Source):
    """A source with the shape of ``base``, that makes one new block from each of its blocks."""

    def __init__(self, base: Source) -> None:
        self.base = base
        self.layout = base.layout

    def nbytes(self, rows: slice, columns: slice) -> int:
        if self.layout.sparse and self.base.layout.sparse:
            return self.base.nbytes(rows, columns)
        return super().nbytes(rows, columns)

    def footprint(self, rows: slice, columns: slice) -> int:
        return self.base.footprint(rows, columns) + self.nbytes(rows, columns)


class Transposed(Source):
    def __init__(self, base: Source) -> None:
        self.base = base
        self.layout = base.layout.transposed()

    def read(self, rows: slice, columns: slice) -> Block:
        return self.base.read(columns, rows).T

    def nbytes(self, rows: slice, columns: slice) -> int:
        return self.base.nbytes(columns, rows)

    def footprint(self, rows: slice, columns: slice) -> int:
        return self.base.footprint(columns, rows)


def transposed(source: Source) -> Source:
    return source.base if isinstance(source, Transposed) else Transposed(source)
