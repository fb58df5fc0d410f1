"""An array of any number of dimensions, seen as a matrix."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from itertools import product
from math import prod
from typing import Any, TypeAlias

import numpy as np

from bigsvd.blocks.memory import as_floats, float_dtype
from bigsvd.blocks.source import Array, Block, Edges, Layout, Source, length, regular_edges

Box: TypeAlias = tuple[slice, ...]


class Stored(ABC):
    """An array that can be read one box at a time. Picklable, and safe to read from threads."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    chunk_edges: tuple[Edges, ...]
    resident = False

    @abstractmethod
    def read(self, box: Box) -> Array: ...

    @abstractmethod
    def footprint(self, box: Box) -> int:
        """The most memory that reading ``box`` takes, the result included."""

    def whole(self) -> Array:
        return self.read(tuple(slice(0, size) for size in self.shape))

    def nbytes(self, box: Box) -> int:
        return prod(map(length, box)) * self.dtype.itemsize

    def covered(self, box: Box) -> int:
        """The bytes in all the chunks that ``box`` touches."""
        sizes = [
            length(span)
            if cuts is None or not length(span)
            else cuts[cuts.searchsorted(span.stop)] - cuts[cuts.searchsorted(span.start + 1) - 1]
            for span, cuts in zip(box, self.chunk_edges, strict=True)
        ]
        return prod(map(int, sizes)) * self.dtype.itemsize


class InMemory(Stored):
    resident = True

    def __init__(self, values: Array) -> None:
        self.values, self.shape, self.dtype = values, values.shape, values.dtype
        self.chunk_edges = (None,) * values.ndim

    def read(self, box: Box) -> Array:
        return self.values[box]

    def footprint(self, box: Box) -> int:
        return 0


class Reversed(Stored):
    """An array in Fortran order is the transpose of one in C order."""

    def __init__(self, stored: Stored) -> None:
        self.stored, self.dtype, self.resident = stored, stored.dtype, stored.resident
        self.shape, self.chunk_edges = stored.shape[::-1], stored.chunk_edges[::-1]

    def read(self, box: Box) -> Array:
        return self.stored.read(box[::-1]).T

    def footprint(self, box: Box) -> int:
        return self.stored.footprint(box[::-1])


def edges_of_chunks(shape: Sequence[int], chunks: Sequence[int]) -> tuple[Edges, ...]:
    return tuple(
        None if chunk == 1 else regular_edges(size, chunk)
        for size, chunk in zip(shape, chunks, strict=True)
    )


class Flattened(Source):
    """The dimensions ``row_dims`` of ``array`` become the rows, and the others the columns."""

    def __init__(self, array: Stored, row_dims: Sequence[int] = (0,), name: str = "") -> None:
        self.array, self.name = array, name or "the input"
        column_dims = [dim for dim in range(len(array.shape)) if dim not in row_dims]
        self.order = [*row_dims, *column_dims]
        self.shapes = [[array.shape[dim] for dim in dims] for dims in (row_dims, column_dims)]
        self.layout = Layout(
            (prod(self.shapes[0]), prod(self.shapes[1])),
            float_dtype(array.dtype, self.name),
            _folded_cuts(self.shapes[0], [array.chunk_edges[dim] for dim in row_dims]),
            _folded_cuts(self.shapes[1], [array.chunk_edges[dim] for dim in column_dims]),
            resident=array.resident,
        )

    def read(self, rows: slice, columns: slice) -> Block:
        tiles = list(self._tiles(rows, columns))
        if len(tiles) == 1:
            return self._tile(*tiles[0])
        block = np.empty((length(rows), length(columns)), self.layout.dtype)
        for box, place in tiles:
            block[place] = self._tile(box, place)
        return block

    def footprint(self, rows: slice, columns: slice) -> int:
        boxes = [box for box, _ in self._tiles(rows, columns)]
        reading = max(map(self.array.footprint, boxes), default=0)
        reordered = len(self.order) > 2 and (
            self.order != sorted(self.order) or self.array.resident
        )
        copies = (len(boxes) > 1) + (self.array.dtype != self.layout.dtype) + reordered
        return reading + copies * self.nbytes(rows, columns)

    def _tiles(self, rows: slice, columns: slice) -> Iterator[tuple[Box, Box]]:
        """Each box of the array that the block needs, with its place in the block."""
        for down, across in product(boxes(self.shapes[0], rows), boxes(self.shapes[1], columns)):
            spans = dict(zip(self.order, down[0] + across[0], strict=True))
            yield tuple(spans[dim] for dim in sorted(spans)), (down[1], across[1])

    def _tile(self, box: Box, place: Box) -> Array:
        values = self.array.read(box).transpose(self.order).reshape([length(x) for x in place])
        return as_floats(values, self.layout.dtype, self.name)


def boxes(shape: Sequence[int], span: slice) -> Iterator[tuple[Box, slice]]:
    """The fewest boxes that make up ``span`` of a folded axis, each with its place in the span."""
    if not shape:
        yield (), slice(0, 1)
        return
    start = span.start
    while start < span.stop:
        corner = [int(x) for x in np.unravel_index(start, shape)]
        strides = [prod(shape[dim + 1 :]) for dim in range(len(shape))]
        dim = next(d for d, x in enumerate(strides) if start % x == 0 and start + x <= span.stop)
        count = min((span.stop - start) // strides[dim], shape[dim] - corner[dim])
        sizes = [*[1] * dim, count, *shape[dim + 1 :]]
        box = tuple(slice(x, x + size) for x, size in zip(corner, sizes, strict=True))
        yield box, slice(start - span.start, start - span.start + prod(sizes))
        start += prod(sizes)


def _folded_cuts(shape: Sequence[int], cuts: Sequence[Edges]) -> Edges:
    """The outermost dimension that has chunks decides."""
    for dim, own in enumerate(cuts):
        if own is not None and len(own) <= shape[dim]:
            inner = prod(shape[dim + 1 :])
            starts = np.add.outer(np.arange(prod(shape[:dim])) * shape[dim], own[:-1]) * inner
            return np.append(starts, prod(shape))
    return None


def chunk_pieces(box: Box, chunks: Sequence[int]) -> Iterator[tuple[tuple[int, ...], Box, Box]]:
    """Each chunk that ``box`` touches, the part of it that is wanted, and where that goes."""
    dims = [list(_steps(span, size)) for span, size in zip(box, chunks, strict=True)]
    for steps in product(*dims):
        index, inside, place = zip(*steps, strict=True) if steps else ((), (), ())
        yield index, inside, place


def _steps(span: slice, size: int) -> Iterator[tuple[int, slice, slice]]:
    """Along one dimension: each chunk's number, the part that is wanted, and where that goes."""
    for number in range(span.start // size, -(-span.stop // size)) if length(span) else ():
        edge = number * size
        low, high = max(span.start, edge), min(span.stop, edge + size)
        yield number, slice(low - edge, high - edge), slice(low - span.start, high - span.start)
