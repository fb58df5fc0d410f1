"""Lazy rearrangements of a source."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from bigsvd.blocks.arithmetic import dense, entries
from bigsvd.blocks.source import Array, Block, Source, length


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


class Shifted(View):
    """Each row of ``base`` less ``shift``. Its blocks are dense."""

    def __init__(self, base: Source, shift: Array) -> None:
        super().__init__(base)
        self.layout, self.shift = replace(base.layout, nnz=None), shift

    def read(self, rows: slice, columns: slice) -> Block:
        shift = self.shift[columns]
        rough = shift.astype(self.layout.dtype)
        block = dense(self.base.read(rows, columns)) - rough
        block -= (shift - rough).astype(rough.dtype)
        return np.asarray(block)


class Relocated(View):
    """A sparse source with column j moved to ``places[j]`` among ``width``; -1 drops it."""

    def __init__(self, base: Source, places: Array, width: int) -> None:
        super().__init__(base)
        self.places, shape = places, (base.shape[0], width)
        self.layout = replace(base.layout, shape=shape, column_edges=np.array([0, width]))

    def read(self, rows: slice, columns: slice) -> Block:
        from scipy.sparse import csr_array

        down, across, values = entries(self.base.read(rows, self.base.all_columns))
        kept = self.places[across] >= 0
        cells = (down[kept].astype(np.int32), self.places[across[kept]].astype(np.int32))
        block = csr_array((values[kept], cells), (length(rows), self.shape[1]))
        return block if columns == self.all_columns else block[:, columns]

    def nbytes(self, rows: slice, columns: slice) -> int:
        return self.base.nbytes(rows, self.base.all_columns)

    def footprint(self, rows: slice, columns: slice) -> int:
        return self.base.footprint(rows, self.base.all_columns) + 6 * self.nbytes(rows, columns)


class WithGaps(View):
    """A dense source in which the ``markers`` listed for each column's position are gaps."""

    def __init__(self, base: Source, markers: dict[int, list[float]]) -> None:
        super().__init__(base)
        self.layout, self.markers = replace(base.layout, resident=False), markers

    def read(self, rows: slice, columns: slice) -> Block:
        block = np.array(self.base.read(rows, columns))
        for column, markers in self.markers.items():
            if columns.start <= column < columns.stop:
                cells = block[:, column - columns.start]
                cells[np.isin(cells, np.array(markers, block.dtype))] = np.nan
        return block
