"""Some of the rows and columns of a matrix, in any order."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from bigsvd.blocks.labels import LABELS_AT_ONCE, Axis, Coordinate, Grid
from bigsvd.blocks.source import Array, Block, Edges, Source, grouped_edges, length

if TYPE_CHECKING:
    import pandas as pd

Positions: TypeAlias = "Array | range"
_PIECE_BYTES = 8_000_000
"""Scattered rows are gathered from pieces of the base of about this size."""


@dataclass(frozen=True, eq=False)
class _Run:
    """The span of the base that covers some positions, and where they lie in it."""

    span: slice
    inside: Array | None

    @classmethod
    def covering(cls, positions: Positions) -> _Run:
        if len(positions) == 0:
            return cls(slice(0, 0), None)
        if isinstance(positions, range) and positions.step == 1:
            return cls(slice(positions.start, positions.stop), None)
        index = np.asarray(positions)
        low, high = int(index.min()), int(index.max()) + 1
        whole = high - low == len(index) and _ascending(index)
        return cls(slice(low, high), None if whole else index - low)


class Selected(Source):
    def __init__(self, base: Source, rows: Positions | None, columns: Positions | None) -> None:
        self.base, layout = base, base.layout
        m, n = layout.shape
        self.rows = range(m) if rows is None else rows
        self.columns = range(n) if columns is None else columns
        shape = (len(self.rows), len(self.columns))
        self.layout = replace(
            layout,
            shape=shape,
            row_edges=_cuts_among(layout.row_edges, self.rows),
            column_edges=_cuts_among(layout.column_edges, self.columns),
            nnz=layout.nnz and layout.nnz * shape[0] * shape[1] // (m * n),
        )

    def read(self, rows: slice, columns: slice) -> Block:
        across, (pieces, order) = _Run.covering(self.columns[columns]), self._pieces(rows, columns)
        blocks = (self._picked(piece, across) for piece in pieces)
        if len(pieces) == 1:
            return next(blocks)
        if self.layout.sparse:
            from scipy.sparse import vstack

            return vstack(list(blocks), "csr")[np.argsort(np.concatenate(order))]
        block = np.empty((length(rows), length(columns)), self.layout.dtype)
        for places in order:
            block[places] = next(blocks)
        return block

    def nbytes(self, rows: slice, columns: slice) -> int:
        if not self.layout.sparse:
            return super().nbytes(rows, columns)
        # The chosen columns may hold all the entries.
        down, across = _Run.covering(self.rows[rows]), _Run.covering(self.columns[columns])
        return self.base.nbytes(down.span, across.span) * length(rows) // max(length(down.span), 1)

    def footprint(self, rows: slice, columns: slice) -> int:
        across, (pieces, _) = _Run.covering(self.columns[columns]), self._pieces(rows, columns)
        reading = max(self.base.footprint(piece.span, across.span) for piece in pieces)
        copies = (across.inside is not None) + (pieces[0].inside is not None or len(pieces) > 1)
        copies += len(pieces) > 1 and self.layout.sparse
        return reading + copies * self.nbytes(rows, columns)

    def _pieces(self, rows: slice, columns: slice) -> tuple[list[_Run], list[Array]]:
        """The runs of the base to read, and where the rows of each go in the block."""
        whole = _Run.covering(self.rows[rows])
        if whole.inside is None or length(whole.span) <= 2 * length(rows):
            return [whole], []
        base, index = self.base, np.asarray(self.rows[rows])
        size = base.nbytes(base.all_rows, _Run.covering(self.columns[columns]).span)
        step = base.shape[0] * _PIECE_BYTES // (size + 1)
        edges = grouped_edges(base.layout.row_edges, base.shape[0], step)
        order = _grouped(np.searchsorted(edges, index, side="right"))
        return [_Run.covering(index[places]) for places in order], order

    def _picked(self, down: _Run, across: _Run) -> Block:
        block = self.base.read(down.span, across.span)
        if down.inside is not None:
            block = block[down.inside]
        if across.inside is None:
            return block
        if isinstance(block, np.ndarray):
            return block.take(across.inside, axis=1)
        return block[:, across.inside].sorted_indices()


def selected_axis(axis: Axis, positions: Positions) -> Axis:
    """The labels at ``positions``. A grid of several dimensions becomes a list of its points."""
    names = None if axis.names is None else axis.names[np.asarray(positions, int)]
    grid = axis.grid
    if grid:
        index, dims = np.asarray(positions, int), grid.dims if len(grid.dims) == 1 else ("point",)
        coords = {k: Coordinate(dims, grid.flat(k, index), x.attrs) for k, x in grid.coords.items()}
        grid = Grid(dims, (len(index),), coords)

    def table(span: slice) -> pd.DataFrame:
        import pandas as pd

        index = np.asarray(positions[span], int)
        order = _grouped(index // LABELS_AT_ONCE)
        runs = [_Run.covering(index[places]) for places in order]
        frames = [
            axis.frame(x.span).iloc[slice(None) if x.inside is None else x.inside] for x in runs
        ]
        return pd.concat(frames).iloc[np.argsort(np.concatenate(order))].reset_index(drop=True)

    return Axis(len(positions), names, table if axis.table else None, grid)


def _grouped(keys: Array) -> list[Array]:
    """The places at which each distinct key occurs."""
    order = np.argsort(keys, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(keys[order])) + 1)


def _ascending(index: Array) -> bool:
    return bool((index[1:] > index[:-1]).all())


def _cuts_among(cuts: Edges, positions: Positions) -> Edges:
    if cuts is None:
        return None
    if isinstance(positions, range) and positions.step == 1:
        return np.unique(np.clip(cuts - positions.start, 0, len(positions)))
    index = np.asarray(positions)
    if len(cuts) > 2 and not _ascending(index):
        return None  # no cut saves any decoding, so memory alone decides
    changes = np.flatnonzero(np.diff(np.searchsorted(cuts, index, side="right"))) + 1
    return np.unique([0, *changes, len(index)])
