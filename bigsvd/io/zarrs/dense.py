"""Writes a dense matrix as a zarr array. Each task writes whole chunks, straight from its block."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any

import numpy as np

from bigsvd.blocks.flattened import Flattened, chunk_pieces
from bigsvd.blocks.source import Block, Source
from bigsvd.errors import ClusterError
from bigsvd.execution.budget import Budget
from bigsvd.execution.orientation import orient
from bigsvd.execution.planner import Cost, Schedule, plan_sweep
from bigsvd.execution.sweep import sweep
from bigsvd.io.cf import decoded
from bigsvd.io.grids import projections
from bigsvd.io.limits import chunk_counts
from bigsvd.io.zarrs.axes import StoredAxis, coordinates_attribute
from bigsvd.io.zarrs.chunks import store_chunk
from bigsvd.io.zarrs.group import OwnStore, StoreWriter

CHUNK_BYTES = 8_000_000
_SMALLEST_TILE = 250_000
"""The fewest bytes that are worth a file of their own."""
_BAND_BYTES = 32_000_000
"""A wide matrix is tiled so that one band of columns takes about this much."""
_TILE_ROWS = 128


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
    path, title = store.path / name, f"writing {store.path.name}"
    budget = budget.local() if source.layout.resident else budget
    schedule, *chunking = _plan(swept, [x.shape for x in axes[::order]], wanted, budget, title)
    down, across = chunking[::order]
    dims, shape = axes[0].dims + axes[1].dims, axes[0].shape + axes[1].shape
    attrs, scalars = projections(attrs or {})
    for key in (x for x in scalars if x.lower() not in store.taken):
        store.create(store.unique_name(key), (), (), (), np.dtype("i4"), scalars[key])[...] = 0
    attrs |= coordinates_attribute(axes)
    store.create(name, dims, shape, down + across, source.layout.dtype, attrs)
    # Each chunk of the array is a tile of the matrix, and the two come in the same order.
    tile = prod(down), prod(across)
    tile_grid, chunk_grid = chunk_counts(source.shape, tile), chunk_counts(shape, down + across)

    def store_tiles(block: Block, first: int) -> int:
        if path.local and not path.exists():
            raise ClusterError(f"a worker cannot see {path.name}; write where all workers can")
        box = slice(first, first + block.shape[0]), slice(0, block.shape[1])
        values = block.T if by_columns else block
        for index, _, in_block in chunk_pieces(box[::order], tile):
            key = np.unravel_index(np.ravel_multi_index(index, tile_grid), chunk_grid)
            store_chunk(path / "/".join(["c", *map(str, key)]), values[in_block], tile)
        return 0

    if prod(source.shape):
        sweep(swept, schedule, store_tiles, title=title)


def read_dense(store: OwnStore, name: str, gaps: Sequence[float] = ()) -> Source:
    """Open the array ``name`` as a matrix, in which cells that equal one of ``gaps`` are NaN."""
    rows = store.manifest["axes"]["row"]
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
) -> tuple[Schedule, tuple[int, ...], tuple[int, ...]]:
    """Return the sweep's schedule, and the chunks along the rows and the columns of ``source``.

    ``shapes`` are the dimensions that make its rows, and those that make its columns.
    A first plan finds the blocks that suit the source. Chunks are chosen to divide those, unless
    the user ``wanted`` others, and a second plan makes every block hold whole chunks.
    """
    (m, n), itemsize = source.shape, source.layout.dtype.itemsize
    cells = CHUNK_BYTES // itemsize
    wide = n > m and m * n * itemsize > _BAND_BYTES
    width = max(min(n, cells, _BAND_BYTES // (m * itemsize) if wide else n), 1)  # of a chunk
    # A chunk may be copied twice: to pad it, and to send it.
    strip = _TILE_ROWS if wide else cells // width
    cost = Cost(row=2 * width * itemsize, strip=strip, task=2 * _SMALLEST_TILE if wide else 0)
    free = plan_sweep(source, cost, budget, title)
    block = int(np.diff(free.edges).max(initial=1))
    if wide:
        width = max(width, _SMALLEST_TILE // (free.strip * itemsize))
    if not wanted:
        wanted = _part_of(block, min(free.strip, cells // width), source), _even(n, width)
    down, across = map(chunk_shape, shapes, wanted)
    cost = Cost(task=2 * prod(down + across) * itemsize)
    block_rows = max(block // prod(down), 1) * prod(down)
    return plan_sweep(source, cost, budget, title, block_rows), down, across


def _even(size: int, most: int) -> int:
    """Return a step of at most ``most`` that leaves little padding at the end of ``size``."""
    return -(-size // max(-(-size // most), 1))


def _part_of(block: int, most: int, source: Source) -> int:
    """Return the rows of a chunk: at most ``most``, and a divisor of ``block`` if one is near."""
    least = -(-block // max(most, 1))
    if source.layout.row_edges is None:
        return _even(source.shape[0], block // least)
    return block // next((x for x in range(least, 4 * least + 1) if block % x == 0), least)
