"""Writes a dense matrix as a zarr array. Each task writes whole chunks, straight from its block."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from bigsvd.blocks.flattened import Flattened
from bigsvd.blocks.source import Block, Source
from bigsvd.blocks.views import transposed
from bigsvd.errors import ClusterError
from bigsvd.execution.budget import Budget
from bigsvd.execution.orientation import orient
from bigsvd.execution.planner import Cost, Schedule, plan_sweep
from bigsvd.execution.sweep import sweep
from bigsvd.io.cf import decoded
from bigsvd.io.paths import DataPath
from bigsvd.io.zarrs.axes import StoredAxis, coordinates_attribute
from bigsvd.io.zarrs.chunks import store_chunk
from bigsvd.io.zarrs.group import Draft, Written

CHUNK_BYTES = 8_000_000
_SMALLEST_TILE = 250_000
_BAND_BYTES = 32_000_000
"""A wide matrix is tiled so that one band of columns takes about this much."""
_TILE_ROWS = 128


@dataclass(frozen=True)
class _Folding:
    """One axis of the matrix, as dimensions of the array with chunks that are runs of the axis."""

    shape: tuple[int, ...]
    chunks: tuple[int, ...]

    @property
    def step(self) -> int:
        return prod(self.chunks)

    def key(self, start: int) -> str:
        counts = [-(-size // chunk) for size, chunk in zip(self.shape, self.chunks, strict=True)]
        return "/".join(map(str, np.unravel_index(start // self.step, counts)))


@dataclass(frozen=True)
class _WriteChunks:
    place: DataPath
    rows: _Folding
    columns: _Folding
    turned: bool

    def __call__(self, block: Block, first: int) -> int:
        if self.place.local and not self.place.exists():
            raise ClusterError(
                f"a worker cannot see {self.place.name}; write where all workers can"
            )
        values, top, left = (block.T, 0, first) if self.turned else (block, first, 0)
        height, width = self.rows.step, self.columns.step
        for i in range(0, values.shape[0], height):
            for j in range(0, values.shape[1], width):
                key = f"c/{self.rows.key(top + i)}/{self.columns.key(left + j)}"
                chunk = values[i : i + height, j : j + width]
                store_chunk(self.place / key, chunk, (height, width))
        return 0


def write_dense(
    draft: Draft,
    name: str,
    source: Source,
    axes: Sequence[StoredAxis],
    budget: Budget,
    chunks: Sequence[int] | None = None,
    attrs: Mapping[str, Any] | None = None,
) -> None:
    """``chunks`` gives the rows, and perhaps the columns, of a chunk. Default: what reads well."""
    turned = orient(source, budget, "prefer rows").by_columns
    swept, order = (transposed(source), -1) if turned else (source, 1)
    wanted = [*chunks, source.shape[1]][:2][::order] if chunks else None
    title = f"writing {draft.place.name}"
    budget = budget.local() if source.layout.resident else budget
    shapes = [axis.shape for axis in axes[::order]]
    schedule, *foldings = _plan(swept, shapes, wanted, budget, title)
    rows, columns = foldings[::order]
    draft.create(
        name,
        axes[0].dims + axes[1].dims,
        rows.shape + columns.shape,
        rows.chunks + columns.chunks,
        source.layout.dtype,
        {**(attrs or {}), **coordinates_attribute(axes)},
    )
    if prod(source.shape):
        kernel = _WriteChunks(draft.place / name, rows, columns, turned)
        sweep(swept, schedule, kernel, title=title)


def read_dense(
    store: Written, name: str, rows: Mapping[str, Any], gaps: Sequence[float] = ()
) -> Source:
    """``rows`` is the entry of the rows' axis."""
    count = len(rows["grid"]["dims"]) if "grid" in rows else 1
    return Flattened(decoded(store.array(name), {}, name, gaps), range(count), store.place.name)


def chunk_shape(shape: Sequence[int], cells: int) -> tuple[int, ...]:
    """Chunks that are equally long runs of the array in C order; of at most ``cells`` if it can."""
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
) -> tuple[Schedule, _Folding, _Folding]:
    """Blocks that hold whole chunks of the result and, if they can, whole chunks of the source."""
    (m, n), itemsize = source.shape, source.layout.dtype.itemsize
    cells, wide = CHUNK_BYTES // itemsize, n > m and m * n * itemsize > _BAND_BYTES
    width = max(min(n, cells, _BAND_BYTES // (m * itemsize) if wide else n), 1)
    # A chunk may be copied twice: to pad it, and to send it.
    strip = _TILE_ROWS if wide else cells // width
    cost = Cost(row=2 * width * itemsize, strip=strip, task=2 * _SMALLEST_TILE * wide)
    free = plan_sweep(source, cost, budget, title)
    block = int(np.diff(free.edges).max(initial=1))
    if wide:
        width = max(width, _SMALLEST_TILE // (free.strip * itemsize))
    if not wanted:
        wanted = _part_of(block, min(free.strip, cells // width), source), _even(n, width)
    rows, columns = (
        _Folding(x, chunk_shape(x, size)) for x, size in zip(shapes, wanted, strict=True)
    )
    cost = Cost(task=2 * rows.step * columns.step * itemsize)
    block_rows = max(block // rows.step, 1) * rows.step
    return plan_sweep(source, cost, budget, title, block_rows), rows, columns


def _even(size: int, most: int) -> int:
    """A step of at most ``most`` that leaves little padding at the end of ``size``."""
    return -(-size // max(-(-size // most), 1))


def _part_of(block: int, most: int, source: Source) -> int:
    """The rows of a chunk: at most ``most``, and a divisor of ``block`` if one is near."""
    least = -(-block // max(most, 1))
    if source.layout.row_edges is None:
        return _even(source.shape[0], block // least)
    return block // next((x for x in range(least, 4 * least + 1) if block % x == 0), least)
