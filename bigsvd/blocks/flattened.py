"""Stored arrays of any number of dimensions, read by boxes, sampled, or flattened to a matrix.

A reader of a dense format implements ``Stored``, and ``Flattened`` makes a source of that:
(time, lat, lon) becomes (time, lat x lon).
"""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import product
from math import prod
from typing import Any, TypeAlias

import numpy as np

from bigsvd.blocks import buffers
from bigsvd.blocks.memory import as_floats, float_dtype
from bigsvd.blocks.source import Array, Edges, Layout, Source, length, regular_edges, whole_chunks
from bigsvd.errors import InputError

Box: TypeAlias = tuple[slice, ...]
"""One span for each dimension of an array."""
_BOX_CELLS = 2**13
"""The cells that each box adds to a sample."""
_CHUNK_CELLS = 2**21
"""A sample reads a chunk of up to this many cells whole, so that it is decoded only once."""


class Stored(ABC):
    """An array that can be read one box at a time. Picklable, and safe to read from threads."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    chunk_edges: tuple[Edges, ...]
    resident = False
    remote = False
    """Whether reads wait for a network, as in ``Layout``."""
    stored_dtype: np.dtype[Any] | None = None
    """The dtype in the file, if ``read`` decodes the cells to another."""

    @abstractmethod
    def read(self, box: Box) -> Array:
        """Return the cells in ``box``, in ``dtype``."""

    @abstractmethod
    def footprint(self, box: Box) -> int:
        """Return the most memory that reading ``box`` takes, the result included."""

    def undecoded(self) -> tuple["Stored", Callable[[Array], Array] | None]:
        """Return the array as its file has it, and any function that turns those cells into its."""
        return self, None

    def whole(self) -> Array:
        return self.read(tuple(slice(0, size) for size in self.shape))

    def nbytes(self, box: Box) -> int:
        return prod(map(length, box)) * self.dtype.itemsize

    def covered(self, box: Box) -> int:
        """Return the bytes in all the chunks that ``box`` touches."""
        return self.nbytes(tuple(map(whole_chunks, self.chunk_edges, box)))


class InMemory(Stored):
    """A NumPy array of any number of dimensions."""

    resident = True

    def __init__(self, values: Array) -> None:
        self.values, self.shape, self.dtype = values, values.shape, values.dtype
        self.chunk_edges = (None,) * values.ndim

    def read(self, box: Box) -> Array:
        return self.values[box]

    def footprint(self, box: Box) -> int:
        return 0


class Reversed(Stored):
    """Reverses the dimensions of ``stored``, to read an array written in Fortran order."""

    def __init__(self, stored: Stored) -> None:
        self.stored, self.dtype, self.resident = stored, stored.dtype, stored.resident
        self.shape, self.chunk_edges = stored.shape[::-1], stored.chunk_edges[::-1]
        self.stored_dtype, self.remote = stored.stored_dtype, stored.remote

    def read(self, box: Box) -> Array:
        return self.stored.read(box[::-1]).T

    def footprint(self, box: Box) -> int:
        return self.stored.footprint(box[::-1])


def edges_of_chunks(shape: Sequence[int], chunks: Sequence[int]) -> tuple[Edges, ...]:
    """Return the ``chunk_edges`` of an array with a regular grid of chunks."""
    return tuple(
        None if chunk == 1 else regular_edges(size, chunk)
        for size, chunk in zip(shape, chunks, strict=True)
    )


class Flattened(Source):
    """The dimensions ``row_dims`` of ``array`` become the rows, and the others the columns.

    Its blocks are floats, unless they are to stay ``as_stored``, beneath a ``Narrow``.
    """

    def __init__(
        self, array: Stored, row_dims: Sequence[int] = (0,), name: str = "", as_stored: bool = False
    ) -> None:
        self.array, self.name = array, name or "the input"
        column_dims = [dim for dim in range(len(array.shape)) if dim not in row_dims]
        self.order = [*row_dims, *column_dims]
        self.shapes = [[array.shape[dim] for dim in dims] for dims in (row_dims, column_dims)]
        self.layout = Layout(
            (prod(self.shapes[0]), prod(self.shapes[1])),
            array.dtype if as_stored else float_dtype(array.dtype, self.name),
            _flat_edges(self.shapes[0], [array.chunk_edges[dim] for dim in row_dims]),
            _flat_edges(self.shapes[1], [array.chunk_edges[dim] for dim in column_dims]),
            resident=array.resident,
            remote=array.remote,
            stored_dtype=array.stored_dtype or array.dtype,
        )

    def read(self, rows: slice, columns: slice) -> Array:
        tiles = list(self._tiles(rows, columns))
        if len(tiles) == 1:
            return self._tile(*tiles[0])
        block = buffers.empty((length(rows), length(columns)), self.layout.dtype)
        for box, target in tiles:
            block[target] = self._tile(box, target)
        return block

    def footprint(self, rows: slice, columns: slice) -> int:
        boxes = [box for box, _ in self._tiles(rows, columns)]
        reading = max(map(self.array.footprint, boxes), default=0)
        scattered = self.order != sorted(self.order) or self.array.resident
        reshaped = len(self.order) > 2 and scattered
        copies = [len(boxes) > 1, reshaped, self.array.dtype != self.layout.dtype].count(True)
        return reading + copies * self.nbytes(rows, columns)

    def _tiles(self, rows: slice, columns: slice) -> Iterator[tuple[Box, Box]]:
        """Yield each box of the array that the block needs, with its two spans in the block."""
        for down, across in product(boxes(self.shapes[0], rows), boxes(self.shapes[1], columns)):
            spans = dict(zip(self.order, down[0] + across[0], strict=True))
            yield tuple(spans[dim] for dim in sorted(spans)), (down[1], across[1])

    def _tile(self, box: Box, target: Box) -> Array:
        values = self.array.read(box).transpose(self.order).reshape([length(x) for x in target])
        return as_floats(values, self.layout.dtype, self.name)


def boxes(shape: Sequence[int], span: slice) -> Iterator[tuple[Box, slice]]:
    """Yield the fewest boxes that make up ``span`` of a flattened ``shape``, and their offsets."""
    if not shape:
        yield (), slice(0, 1)
        return
    start, strides = span.start, [prod(shape[dim + 1 :]) for dim in range(len(shape))]
    while start < span.stop:
        corner = [int(x) for x in np.unravel_index(start, shape)]
        # The outermost dimension along which whole slabs fit from here.
        dim = next(d for d, x in enumerate(strides) if start % x == 0 and start + x <= span.stop)
        count = min((span.stop - start) // strides[dim], shape[dim] - corner[dim])
        sizes = [*[1] * dim, count, *shape[dim + 1 :]]
        box = tuple(slice(x, x + size) for x, size in zip(corner, sizes, strict=True))
        yield box, slice(start - span.start, start - span.start + prod(sizes))
        start += prod(sizes)


def _flat_edges(shape: Sequence[int], edges: Sequence[Edges]) -> Edges:
    """Return the edges of flattened dimensions: those of the outermost one that has chunks."""
    for dim, own in enumerate(edges):
        if own is not None and len(own) <= shape[dim]:
            inner = prod(shape[dim + 1 :])
            starts = np.add.outer(np.arange(prod(shape[:dim])) * shape[dim], own[:-1]) * inner
            return np.append(starts, prod(shape))
    return None


def chunk_pieces(box: Box, chunks: Sequence[int]) -> Iterator[tuple[tuple[int, ...], Box, Box]]:
    """Yield the index of each chunk in ``box``, and their overlap: in the chunk, and in the box."""
    dims = [list(_steps(span, size)) for span, size in zip(box, chunks, strict=True)]
    for steps in product(*dims):
        index, inside, target = zip(*steps, strict=True) if steps else ((), (), ())
        yield index, inside, target


def _steps(span: slice, size: int) -> Iterator[tuple[int, slice, slice]]:
    """Do the work of ``chunk_pieces`` along one dimension, with chunks of ``size``."""
    for number in range(span.start // size, -(-span.stop // size)) if length(span) else ():
        edge = number * size
        low, high = max(span.start, edge), min(span.stop, edge + size)
        yield number, slice(low - edge, high - edge), slice(low - span.start, high - span.start)


def sample_cells(array: Stored, boxes: int) -> Array:
    """Return cells from ``boxes`` small boxes, placed by a Latin hypercube; all of a small array.

    The result has shape (n,), and is the same on every call.
    """
    if prod(array.shape) <= boxes * _BOX_CELLS:
        return array.whole().ravel()
    random, parts = np.random.default_rng(0), [np.empty(0, array.dtype)]
    centres = [
        ((random.permutation(boxes) + random.random(boxes)) * size / boxes).astype(int).tolist()
        for size in array.shape
    ]
    for edges, hits in Counter(_box_around(array, x) for x in zip(*centres, strict=True)).items():
        with suppress(InputError):  # a damaged chunk matters only if it is among those chosen
            cells = array.read(tuple(slice(*pair) for pair in edges))
            parts.append(cells.flat[random.integers(cells.size, size=hits * _BOX_CELLS)])
    return np.concatenate(parts)


def _box_around(array: Stored, cell: tuple[int, ...]) -> tuple[tuple[int, int], ...]:
    """Return the start and stop, along each dimension, of a small box that holds ``cell``."""
    edges, cells = {}, 1
    # Chunked dimensions take their extent first, and inner ones before outer ones.
    for dim in sorted(range(len(cell)), key=lambda dim: (array.chunk_edges[dim] is None, -dim)):
        start, stop, most = 0, array.shape[dim], _BOX_CELLS
        if array.chunk_edges[dim] is not None:
            chunk = whole_chunks(array.chunk_edges[dim], slice(cell[dim], cell[dim] + 1))
            start, stop, most = chunk.start, chunk.stop, _CHUNK_CELLS
        step = max(most // cells, 1)
        start += (cell[dim] - start) // step * step
        edges[dim] = (start, min(start + step, stop))
        cells *= edges[dim][1] - start
    return tuple(edges[dim] for dim in sorted(edges))
