"""Writes a dense matrix as a zarr array. Each task writes whole chunks, straight from its block."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from bigsvd.blocks.flattened import Flattened
from bigsvd.blocks.source import Block, Source
from bigsvd.errors import ClusterError
from bigsvd.execution.budget import Budget
from bigsvd.execution.orientation import orient
from bigsvd.execution.planner import Cost, Schedule, plan_sweep
from bigsvd.execution.sweep import sweep
from bigsvd.io.cf import decoded
from bigsvd.io.limits import chunk_counts
from bigsvd.io.paths import DataPath
from bigsvd.io.zarrs.axes import StoredAxis, coordinates_attribute
from bigsvd.io.zarrs.chunks import store_chunk
from bigsvd.io.zarrs.group import OwnStore, StoreWriter

CHUNK_BYTES = 8_000_000
_SMALLEST_TILE = 250_000
_BAND_BYTES = 32_000_000
"""A wide matrix is tiled so that one band of columns takes about this much."""
_TILE_ROWS = 128


@dataclass(frozen=True)
class _AxisChunks:
    """The dimensions of the array that make one axis of the matrix, and their chunk sizes."""

    shape: tuple[int, ...]
    chunks: tuple[int, ...]

    @property
    def step(self) -> int:
        """The rows or columns in a chunk. They are consecutive in the matrix."""
        return prod(self.chunks)

    def key(self, start: int) -> str:
        """Return this axis's part of the key of the chunk that begins at ``start``."""
        counts = chunk_counts(self.shape, self.chunks)
        return "/".join(map(str, np.unravel_index(start // self.step, counts)))


@dataclass(frozen=True)
class _WriteChunks:
    """The kernel of the sweep: it cuts a block into chunks, and stores each."""

    path: DataPath
    rows: _AxisChunks
    columns: _AxisChunks
    by_columns: bool

    def __call__(self, block: Block, first: int) -> int:
        if self.path.local and not self.path.exists():
            raise ClusterError(f"a worker cannot see {self.path.name}; write where all workers can")
        values, top, left = (block.T, 0, first) if self.by_columns else (block, first, 0)
        height, width = self.rows.step, self.columns.step
        for i in range(0, values.shape[0], height):
            for j in range(0, values.shape[1], width):
                key = f"c/{self.rows.key(top + i)}/{self.columns.key(left + j)}"
                chunk = values[i : i + height, j : j + width]
                store_chunk(self.path / key, chunk, (height, width))
        return 0


def write_dense(
    store: StoreWriter,
    name: str,
    source: Source,
    axes: Sequence[StoredAxis],
    budget: Budget,
    chunks: Sequence[int] | None = None,
    attrs: Mapping[str, Any] | None = None,
) -> None:
    """Write ``source`` as the array ``name``, in one sweep. ``axes`` are its rows and columns.

    ``chunks`` gives the rows, and perhaps the columns, of a chunk. Default: what reads well.
    """
    orientation = orient(source, budget, "prefer rows")
    swept, by_columns = orientation.direct, orientation.by_columns
    order = -1 if by_columns else 1  # turns (rows, columns) into the sweep's order, and back
    wanted = [*chunks, source.shape[1]][:2][::order] if chunks else None
    title = f"writing {store.path.name}"
    budget = budget.local() if source.layout.resident else budget
    shapes = [axis.shape for axis in axes[::order]]
    schedule, *chunking = _plan(swept, shapes, wanted, budget, title)
    rows, columns = chunking[::order]
    store.create(
        name,
        axes[0].dims + axes[1].dims,
        rows.shape + columns.shape,
        rows.chunks + columns.chunks,
        source.layout.dtype,
        {**(attrs or {}), **coordinates_attribute(axes)},
    )
    if prod(source.shape):
        kernel = _WriteChunks(store.path / name, rows, columns, by_columns)
        sweep(swept, schedule, kernel, title=title)


def read_dense(
    store: OwnStore, name: str, rows: Mapping[str, Any], gaps: Sequence[float] = ()
) -> Source:
    """Open the array ``name`` as a matrix. ``rows`` is the manifest's entry for its rows."""
    count = len(rows["grid"]["dims"]) if "grid" in rows else 1
    return Flattened(decoded(store.array(name), {}, name, gaps), range(count), store.path.name)


def chunk_shape(shape: Sequence[int], cells: int) -> tuple[int, ...]:
    """Return chunks that are equally long runs in C order, of at most ``cells`` if possible."""
    chunks: list[int] = []
    for dim in reversed(range(len(shape))):
        size = max(min(shape[dim], cells), 1)
        if dim > 0:  # an inner dimension must be divided evenly
            size = next((x for x in range(size, size // 8, -1) if shape[dim] % x == 0), shape[dim])
        chunks.insert(0, size)
        cells = cells // size if size == shape[dim] else 1
    return tuple(chunks)


def _plan(
    source: Source,
    shapes: Sequence[tuple[int, ...]],
    wanted: Sequence[int] | None,
    budget: Budget,
    title: str,
) -> tuple[Schedule, _AxisChunks, _AxisChunks]:
    """Return the sweep's schedule, and the chunks along the rows and the columns of ``source``.

    A first plan finds the blocks that suit the source. Chunks are chosen to divide those, unless
    the user ``wanted`` others, and a second plan makes every block hold whole chunks.
    """
    (m, n), itemsize = source.shape, source.layout.dtype.itemsize
    cells = CHUNK_BYTES // itemsize
    wide = n > m and m * n * itemsize > _BAND_BYTES
    width = max(min(n, cells, _BAND_BYTES // (m * itemsize) if wide else n), 1)
    # A chunk may be copied twice: to pad it, and to send it.
    strip = _TILE_ROWS if wide else cells // width
    cost = Cost(row=2 * width * itemsize, strip=strip, task=2 * _SMALLEST_TILE if wide else 0)
    free = plan_sweep(source, cost, budget, title)
    block = int(np.diff(free.edges).max(initial=1))
    if wide:
        width = max(width, _SMALLEST_TILE // (free.strip * itemsize))
    if not wanted:
        wanted = _part_of(block, min(free.strip, cells // width), source), _even(n, width)
    rows, columns = (
        _AxisChunks(x, chunk_shape(x, size)) for x, size in zip(shapes, wanted, strict=True)
    )
    cost = Cost(task=2 * rows.step * columns.step * itemsize)
    block_rows = max(block // rows.step, 1) * rows.step
    return plan_sweep(source, cost, budget, title, block_rows), rows, columns


def _even(size: int, most: int) -> int:
    """Return a step of at most ``most`` that leaves little padding at the end of ``size``."""
    return -(-size // max(-(-size // most), 1))


def _part_of(block: int, most: int, source: Source) -> int:
    """Return the rows of a chunk: at most ``most``, and a divisor of ``block`` if one is near."""
    least = -(-block // max(most, 1))
    if source.layout.row_edges is None:
        return _even(source.shape[0], block // least)
    return block // next((x for x in range(least, 4 * least + 1) if block % x == 0), least)
