"""A source: a matrix that can be read one rectangular block at a time."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from scipy.sparse import csc_array, csr_array

Array: TypeAlias = NDArray[Any]
Block: TypeAlias = "Array | csr_array | csc_array"
Edges: TypeAlias = Array | None
"""Where an axis can be cut without decoding anything twice: sorted positions from 0 to its
length, or None for anywhere."""


@dataclass(frozen=True, eq=False)
class Layout:
    """What the planner needs to know about a source."""

    shape: tuple[int, int]
    dtype: np.dtype[Any]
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

    @property
    def sparse(self) -> bool:
        return self.nnz is not None

    @property
    def cut_by_columns(self) -> bool:
        """Whether its chunks part it into more bands of columns than of rows."""
        rows, columns = (
            size if cuts is None else len(cuts) - 1
            for size, cuts in zip(self.shape, (self.row_edges, self.column_edges), strict=True)
        )
        return columns > rows

    def transposed(self) -> Layout:
        m, n = self.shape
        return replace(self, shape=(n, m), row_edges=self.column_edges, column_edges=self.row_edges)


class Source(ABC):
    """Small, picklable and safe to read from many threads; a task opens the store itself.

    Slices have a start and a stop inside the shape, and no step. A block may be shared with the
    user's array or with a cache, so nobody writes to it.
    """

    layout: Layout

    @abstractmethod
    def read(self, rows: slice, columns: slice) -> Block:
        """The cells in ``rows`` and ``columns``, in the layout's dtype, with gaps as NaN."""

    def nbytes(self, rows: slice, columns: slice) -> int:
        """The size of that block. No I/O."""
        layout = self.layout
        cells = length(rows) * length(columns)
        if layout.nnz is None:
            return cells * layout.dtype.itemsize
        stored = layout.nnz * cells // max(layout.shape[0] * layout.shape[1], 1)
        return stored * (layout.dtype.itemsize + 4) + 4 * length(rows)

    def footprint(self, rows: slice, columns: slice) -> int:
        """The most memory that reading that block takes, the block included. No I/O."""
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
    """Return the most blocks of rows that can be read without decoding a chunk twice."""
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
    """The edges of chunks of ``step`` along an axis of ``size``."""
    return np.append(np.arange(0, size, max(step, 1)), size)


def grouped_edges(cuts: Edges, size: int, step: int) -> Array:
    """The edges of blocks of about ``step`` that keep whole the pieces between ``cuts``."""
    if cuts is None:
        count = -(-size // max(step, 1))
        return np.arange(count + 1) * size // max(count, 1)
    if len(cuts) < 2:
        return cuts
    reach = np.searchsorted(cuts, cuts + step, side="right") - 1
    following, kept = np.maximum(reach, np.arange(1, len(cuts) + 1)), [0]
    if (following[:-1] == np.arange(1, len(cuts))).all():
        return cuts
    while kept[-1] < len(cuts) - 1:
        kept.append(following.item(kept[-1]))
    return cuts[kept]


def spans(edges: Array) -> list[slice]:
    return [slice(int(a), int(b)) for a, b in pairwise(edges)]


def pieces(cuts: Edges, span: slice, step: int) -> list[slice]:
    """``span`` in pieces of about ``step``, parted only at ``cuts``."""
    if cuts is not None:
        first, last = np.searchsorted(cuts, [span.start + 1, span.stop])
        cuts = np.concatenate([[span.start], cuts[first:last], [span.stop]]) - span.start
    return spans(grouped_edges(cuts, length(span), step) + span.start)
