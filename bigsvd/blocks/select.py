"""Selects some of the rows and columns of a source, in any order, and their labels."""

from functools import partial
from typing import TypeAlias

import numpy as np

from bigsvd.blocks.arithmetic import stack
from bigsvd.blocks.labels import LABELS_AT_ONCE, Axis, Coordinate, Frame, Grid
from bigsvd.blocks.source import Array, Block, Edges, Source, grouped_edges, length
from bigsvd.blocks.views import View

Positions: TypeAlias = Array | range
_PIECE_BYTES = 8_000_000
"""Scattered rows are gathered from pieces of the base of about this size."""


class Cover:
    """The ``span`` around some positions, and their ``offsets`` in it (None for all, in order)."""

    def __init__(self, positions: Positions) -> None:
        self.span, self.offsets = slice(0, 0), None
        if isinstance(positions, range) and positions.step == 1 and positions:
            self.span = slice(positions.start, positions.stop)
        elif len(index := np.asarray(positions)):
            self.span = slice(int(index.min()), int(index.max()) + 1)
            if length(self.span) != len(index) or not _ascending(index):
                self.offsets = index - self.span.start


class Selected(View):
    """The ``rows`` and ``columns`` of ``base``, given as positions, or as None for all."""

    def __init__(self, base: Source, rows: Positions | None, columns: Positions | None) -> None:
        layout, (m, n) = base.layout, base.shape
        self.rows = range(m) if rows is None else rows
        self.columns = range(n) if columns is None else columns
        shape = (len(self.rows), len(self.columns))
        super().__init__(
            base,
            shape=shape,
            row_edges=selected_edges(layout.row_edges, self.rows),
            column_edges=selected_edges(layout.column_edges, self.columns),
            nnz=layout.nnz and layout.nnz * shape[0] * shape[1] // (m * n),
        )

    def read(self, rows: slice, columns: slice) -> Block:
        across, (pieces, order) = self._across(columns), self._pieces(rows, columns)
        blocks = (self._picked(piece, across) for piece in pieces)
        if len(pieces) == 1:
            return next(blocks)
        if self.layout.sparse:
            return stack(list(blocks))[np.argsort(np.concatenate(order))]
        block = np.empty((length(rows), length(columns)), self.layout.dtype)
        for group in order:
            block[group] = next(blocks)
        return block

    def nbytes(self, rows: slice, columns: slice) -> int:
        if not self.layout.sparse:
            return super().nbytes(rows, columns)
        # The chosen columns may hold all the entries.
        down, across = Cover(self.rows[rows]), Cover(self.columns[columns])
        return self.base.nbytes(down.span, across.span) * length(rows) // max(length(down.span), 1)

    def footprint(self, rows: slice, columns: slice) -> int:
        across, (pieces, _) = self._across(columns), self._pieces(rows, columns)
        reading = max(self.base.footprint(piece.span, across.span) for piece in pieces)
        gathered = pieces[0].offsets is not None or len(pieces) > 1
        copies = [across.offsets is not None, gathered, len(pieces) > 1 and self.layout.sparse]
        return reading + copies.count(True) * self.nbytes(rows, columns)

    def _across(self, columns: slice) -> Cover:
        """Return the base's columns to read: all, if trimming sparse rows would only copy them."""
        cover, layout = Cover(self.columns[columns]), self.base.layout
        whole_rows = layout.column_edges is not None and len(layout.column_edges) == 2
        if layout.sparse and whole_rows and cover.offsets is not None:
            cover.span, cover.offsets = self.base.all_columns, cover.offsets + cover.span.start
        return cover

    def _pieces(self, rows: slice, columns: slice) -> tuple[list[Cover], list[Array]]:
        """Return the spans of the base to read and, if several, the block's rows that each has."""
        whole = Cover(self.rows[rows])
        if whole.offsets is None or length(whole.span) <= 2 * length(rows):
            return [whole], []
        base, index = self.base, np.asarray(self.rows[rows])
        size = base.nbytes(base.all_rows, Cover(self.columns[columns]).span)
        step = base.shape[0] * _PIECE_BYTES // (size + 1)
        edges = grouped_edges(base.layout.row_edges, base.shape[0], step)
        order = _grouped(np.searchsorted(edges, index, side="right"))
        return [Cover(index[group]) for group in order], order

    def _picked(self, down: Cover, across: Cover) -> Block:
        block = self.base.read(down.span, across.span)
        if down.offsets is not None:
            block = block[down.offsets]
        if across.offsets is None:
            return block
        if isinstance(block, np.ndarray):
            return block.take(across.offsets, axis=1)
        block = block[:, across.offsets]
        block.sort_indices()
        return block


def selected_axis(axis: Axis, positions: Positions) -> Axis:
    """Return the labels at ``positions``. A grid of several dimensions becomes a point list."""
    names = None if axis.names is None else axis.names[np.asarray(positions, int)]
    grid = axis.grid
    if grid:
        index, dims = np.asarray(positions, int), grid.dims if len(grid.dims) == 1 else ("point",)
        coords = {k: Coordinate(dims, grid.flat(k, index), x.attrs) for k, x in grid.coords.items()}
        grid = Grid(dims, (len(index),), coords)
    table = partial(_selected_labels, axis, positions) if axis.table else None
    return Axis(len(positions), names, table, grid)


def _selected_labels(axis: Axis, positions: Positions, span: slice) -> Frame:
    import pandas as pd

    index = np.asarray(positions[span], int)
    order = _grouped(index // LABELS_AT_ONCE)
    runs = [Cover(index[group]) for group in order]
    frames = [
        axis.frame(x.span).iloc[slice(None) if x.offsets is None else x.offsets] for x in runs
    ]
    return pd.concat(frames).iloc[np.argsort(np.concatenate(order))].reset_index(drop=True)


def _grouped(keys: Array) -> list[Array]:
    """Return, for each distinct key in ascending order, the positions at which it occurs."""
    order = np.argsort(keys, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(keys[order])) + 1)


def _ascending(index: Array) -> bool:
    return bool((index[1:] > index[:-1]).all())


def selected_edges(edges: Edges, positions: Positions) -> Edges:
    """Return the edges of a selection: wherever it passes from one chunk of the base to another."""
    if edges is None:
        return None
    if isinstance(positions, range) and positions.step == 1:
        return np.unique(np.clip(edges - positions.start, 0, len(positions)))
    index = np.asarray(positions)
    steps = np.diff(np.searchsorted(edges, index, side="right"))
    if (steps < 0).any():
        return None  # no cut saves any decoding, so memory alone decides
    return np.unique([0, *(np.flatnonzero(steps) + 1), len(index)])
