"""Defines a source: a matrix that can be read one rectangular block at a time.

A *span* is a slice with a start, a stop and no step. A *band* of rows is the thinnest block of
whole rows that can be read without decoding a chunk twice.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from scipy.sparse import csc_array, csr_array

Array: TypeAlias = NDArray[Any]
Block: TypeAlias = "Array | csr_array | csc_array"
Edges: TypeAlias = Array | None
"""The chunk boundaries along an axis, sorted from 0 to its length, or None if it has no chunks
and so can be cut anywhere."""


@dataclass(frozen=True, eq=False)
class Layout:
    """What the planner needs to know about a source."""

    shape: tuple[int, int]
    dtype: np.dtype[Any]
    """The dtype of the blocks that ``read`` returns, and so the one that kernels compute in."""
    row_edges: Edges = None
    column_edges: Edges = None
    nnz: int | None = None
    """Stored entries (an estimate will do) if blocks are sparse, else None."""
    absent_missing: bool = False
    """Whether a cell absent from a sparse block is a gap, rather than zero."""
    resident: bool = False
    """Whether blocks are already in memory, so that keeping them would gain nothing."""
    effort: int = 0
    """Bytes read to make the whole matrix, where that is far more than its size."""
    divisible: bool = False
    """Whether a sweep that has no room for a whole band may take it in parts, decoding it anew."""
    stored_dtype: np.dtype[Any] | None = None
    """The dtype of the cells in the file or array that it reads, such as int8, if that is known."""
    remote: bool = False
    """Whether reads wait for a network, so that a sweep should begin them early."""

    @property
    def sparse(self) -> bool:
        return self.nnz is not None


class Source(ABC):
    """A lazy matrix of shape (m, n). A subclass sets ``layout`` and implements ``read``.

    It must be small, picklable and safe to read from many threads, so a task opens any store
    itself. A block may be shared with the user's array or with a cache, so nobody writes to it.
    """

    layout: Layout

    @abstractmethod
    def read(self, rows: slice, columns: slice) -> Block:
        """Return the cells in ``rows`` and ``columns``, in the layout's dtype, with gaps as NaN."""

    def parts(self, rows: slice, height: int) -> Iterator[tuple[Block, int]]:
        """Yield what a sweep's kernel gets of these rows, each part with its first row.

        Most sources yield one block. An ``InStrips`` yields strips of at most ``height`` rows.
        """
        yield self.read(rows, self.all_columns), rows.start

    def nbytes(self, rows: slice, columns: slice) -> int:
        """Return the bytes in that block, without reading anything."""
        layout = self.layout
        cells = length(rows) * length(columns)
        if layout.nnz is None:
            return cells * layout.dtype.itemsize
        stored = layout.nnz * cells // max(layout.shape[0] * layout.shape[1], 1)
        return stored * (layout.dtype.itemsize + 4) + 4 * length(rows)

    def footprint(self, rows: slice, columns: slice) -> int:
        """Return the peak memory of reading that block, itself included, without reading it."""
        return self.nbytes(rows, columns)

    @property
    def shape(self) -> tuple[int, int]:
        return self.layout.shape

    @property
    def total_bytes(self) -> int:
        """The bytes of the whole matrix as one block."""
        return self.nbytes(self.all_rows, self.all_columns)

    @property
    def all_rows(self) -> slice:
        return slice(0, self.shape[0])

    @property
    def all_columns(self) -> slice:
        return slice(0, self.shape[1])


def band_count(source: Source) -> int:
    """Return the number of bands of rows."""
    edges = source.layout.row_edges
    return source.shape[0] if edges is None else len(edges) - 1


def band_bytes(source: Source) -> int:
    """Return the memory to read the first band of rows: one row, or one row of chunks."""
    edges = source.layout.row_edges
    height = min(source.shape[0], 1 if edges is None or len(edges) < 2 else int(edges[1]))
    band = slice(0, height), source.all_columns
    return max(source.footprint(*band), source.nbytes(*band))


def length(span: slice) -> int:
    return int(span.stop - span.start)


def regular_edges(size: int, step: int) -> Array:
    """Return the edges of chunks of ``step`` along an axis of ``size``."""
    return np.append(np.arange(0, size, max(step, 1)), size)


def grouped_edges(chunks: Edges, size: int, step: int) -> Array:
    """Return the edges of blocks of up to ``step``, made of whole chunks, and at least one each."""
    if chunks is None:
        count = -(-size // max(step, 1))
        return np.arange(count + 1) * size // max(count, 1)
    # A block that starts at edge i ends at edge ends[i].
    neighbours = np.arange(1, len(chunks) + 1)
    ends = np.maximum(np.searchsorted(chunks, chunks + step, side="right") - 1, neighbours)
    if (ends == neighbours).all():
        return chunks
    kept = [0]
    while kept[-1] < len(chunks) - 1:
        kept.append(ends.item(kept[-1]))
    return chunks[kept]


def spans(edges: Array) -> list[slice]:
    """Return the span between each edge and the next."""
    return [slice(int(a), int(b)) for a, b in pairwise(edges)]


def overlaps(edges: Array, span: slice) -> Iterator[tuple[int, slice]]:
    """Yield the number of each chunk that ``span`` touches, and the overlap within that chunk."""
    first = int(np.searchsorted(edges, span.start, side="right")) - 1
    for index in range(first, int(np.searchsorted(edges, span.stop))):
        low, high = int(edges[index]), int(edges[index + 1])
        if low < high:
            yield index, slice(max(span.start, low) - low, min(span.stop, high) - low)


def whole_chunks(chunks: Edges, span: slice) -> slice:
    """Widen ``span`` to the chunks that it touches."""
    if chunks is None or not length(span):
        return span
    first, last = chunks.searchsorted([span.start + 1, span.stop])
    return slice(int(chunks[first - 1]), int(chunks[last]))


def pieces(chunks: Edges, span: slice, step: int) -> list[slice]:
    """Divide ``span`` into pieces of about ``step``, only at chunk boundaries."""
    if chunks is not None:
        first, last = np.searchsorted(chunks, [span.start + 1, span.stop])
        chunks = np.concatenate([[span.start], chunks[first:last], [span.stop]]) - span.start
    return spans(grouped_edges(chunks, length(span), step) + span.start)
