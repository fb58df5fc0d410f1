"""Cuts a grid into overlapping boxes that are small enough to solve, and leaves out the land."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from math import prod

import numpy as np
import scipy

from bigsvd.blocks.labels import Axis
from bigsvd.blocks.source import Array, grouped_edges, spans
from bigsvd.blocks.units import full_circle

MARGIN = 16
"""The cells by which a box overlaps its neighbour on each side."""


@dataclass(frozen=True, eq=False)
class Box:
    """A rectangle of the grid."""

    positions: Array
    """The place of each of its cells in a row of the sea's cells, or -1 for land."""
    own: Array
    """Flags of the sea cells that this box fills. The others belong to its neighbours."""

    def take(self, rows: Array, land: float = np.nan) -> Array:
        """Lay out rows of the sea's cells, shape (..., s), as float32 of shape (..., *box)."""
        maps = np.take(rows, self.positions, axis=-1).astype(np.float32, copy=False)
        np.copyto(maps, land, where=self.positions < 0)
        return maps

    def put(self, maps: Array, rows: Array) -> None:
        """Undo ``take``, for the box's own cells."""
        rows[..., self.positions[self.own]] = maps[..., self.own]


@dataclass(frozen=True, eq=False)
class Sea:
    """The s cells of a grid that have values or are to get them. All others are *land*."""

    columns: Array
    """Their columns in the matrix, shape (s,)."""
    shape: Array
    wraps: Array
    """Whether each axis is a full circle of longitudes."""

    @classmethod
    def of(cls, axis: Axis, columns: Array) -> "Sea":
        """Return the sea of these ``columns``. Columns with no grid lie along one line."""
        if (grid := axis.grid) is None or not grid.dims:
            return cls(columns, np.array([axis.size]), np.array([False]))
        wraps = dict.fromkeys(grid.dims, False)
        for name, x in grid.coords.items():
            if len(x.dims) == 1 and x.values.dtype.kind in "iuf" and len(x.values) > 2:
                circle = full_circle(name, x.attrs) or np.nan
                steps = np.abs(np.diff(np.unwrap(x.values.astype(float), period=circle)))
                wraps[x.dims[0]] |= bool(abs(circle - steps.sum()) < 1.5 * steps.mean())
        return cls(columns, np.array(grid.shape), np.array(list(wraps.values())))

    @cached_property
    def extent(self) -> list[range]:
        """The cells along each axis from the first of the sea to the last."""
        cells = np.unravel_index(self.columns, tuple(self.shape))
        return [range(int(x.min()), int(x.max()) + 1) for x in cells]

    def sides(self, cells: int) -> Array:
        """Return the sides, before margins, of boxes that hold at most about ``cells``."""
        whole = np.array([len(x) for x in self.extent])
        parts = np.ones(len(whole), int)
        while True:
            sides = -(-whole // parts)
            if self.cells(sides) <= cells or sides.max() <= 3 * MARGIN:
                return np.asarray(sides)
            parts[sides.argmax()] += max(parts[sides.argmax()] // 8, 1)

    def cells(self, sides: Array) -> int:
        """Return the most cells in a box with these sides, its margins included."""
        is_cut = sides < [len(x) for x in self.extent]
        lengths = sides + 2 * MARGIN * (is_cut | self.wraps)
        return prod(scipy.fft.next_fast_len(int(x), real=True) for x in lengths)

    def boxes(self, sides: Array) -> Iterator[Box]:
        """Yield the boxes that have any sea of their own."""
        for corner in product(*map(self._cuts, range(len(sides)), sides)):
            cells, own = zip(*corner, strict=True)
            positions = self._positions[np.ix_(*cells)]
            if (
                flags := np.all(np.broadcast_arrays(*np.ix_(*own)), axis=0) & (positions >= 0)
            ).any():
                yield Box(positions, flags)

    def as_map(self, values: Array) -> Array:
        """Return the whole grid with the sea's ``values``, and zeros on land."""
        whole = np.zeros(prod(self.shape), values.dtype)
        whole[self.columns] = values
        return whole.reshape(self.shape)

    @cached_property
    def _positions(self) -> Array:
        """``Box.positions`` of the whole grid, with one more cell of land along each axis."""
        numbers = np.arange(1, len(self.columns) + 1, dtype=np.int32)
        return np.asarray(np.pad(self.as_map(numbers), (0, 1)) - 1)

    def _cuts(self, axis: int, side: int) -> Iterator[tuple[Array, Array]]:
        """Yield each box's cells along ``axis``, with ones at those that are its own."""
        extent, size = self.extent[axis], self.shape[axis]
        for own in spans(grouped_edges(None, len(extent), side) + extent.start):
            start, stop = own.start - MARGIN, own.stop + MARGIN
            if not self.wraps[axis]:
                start, stop = max(start, extent.start), min(stop, extent.stop)
            cells = start + np.arange(scipy.fft.next_fast_len(stop - start, real=True))
            flags = ((cells >= own.start) & (cells < own.stop)).astype(np.int8)
            yield cells % size if self.wraps[axis] else cells.clip(max=size), flags
