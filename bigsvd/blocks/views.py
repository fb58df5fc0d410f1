"""Views: sources that wrap a source, and change each of its blocks as it is read."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from bigsvd.blocks.arithmetic import dense, entries, is_sparse
from bigsvd.blocks.memory import float_dtype
from bigsvd.blocks.source import Array, Block, Source, length
from bigsvd.errors import InputError


class View(Source):
    """A base for sources that wrap ``base``, and have its layout but for the given ``changes``."""

    copies: float = 1
    """The memory that ``read`` takes beyond reading that block of ``base``, in blocks."""
    cellwise = False
    """Whether ``read`` cheaply changes just that block of ``base``, which may be ``Packed``."""
    keeps_packed = False
    """Whether it then gives a ``Packed`` block too."""

    def __init__(self, base: Source, **changes: Any) -> None:
        self.base, self.layout = base, replace(base.layout, **changes)

    def nbytes(self, rows: slice, columns: slice) -> int:
        if self.layout.sparse and self.base.layout.sparse:
            return self.base.nbytes(rows, columns)
        return super().nbytes(rows, columns)

    def footprint(self, rows: slice, columns: slice) -> int:
        return self.base.footprint(rows, columns) + int(self.copies * self.nbytes(rows, columns))


class Transposed(View):
    """Shape (n, m), so that a sweep over its rows takes blocks of the base's columns."""

    keeps_packed = True

    def __init__(self, base: Source) -> None:
        down, across = base.layout.row_edges, base.layout.column_edges
        super().__init__(base, shape=base.shape[::-1], row_edges=across, column_edges=down)

    def read(self, rows: slice, columns: slice) -> Block:
        return self.base.read(columns, rows).T

    def nbytes(self, rows: slice, columns: slice) -> int:
        return self.base.nbytes(columns, rows)

    def footprint(self, rows: slice, columns: slice) -> int:
        return self.base.footprint(columns, rows)


def transposed(source: Source) -> Source:
    return source.base if isinstance(source, Transposed) else Transposed(source)


class Transformed(View):
    """Passes each block through ``function(block, rows, columns)``, which keeps its shape.

    The function gets dense blocks unless it ``keeps_sparse``, and every column if it needs
    ``whole_rows``. ``copies`` is its working memory, as a multiple of its result.
    """

    def __init__(
        self,
        base: Source,
        function: Callable[[Block, slice, slice], Block],
        keeps_sparse: bool = False,
        whole_rows: bool = False,
        copies: float = 0,
        **changes: Any,
    ) -> None:
        self.function, self.whole_rows, self.copies = function, whole_rows, 1 + copies
        self.cellwise = not whole_rows
        edges = np.array([0, base.shape[1]]) if whole_rows else base.layout.column_edges
        nnz = base.layout.nnz if keeps_sparse else None
        super().__init__(base, column_edges=edges, nnz=nnz, **changes)

    def read(self, rows: slice, columns: slice) -> Block:
        span = self.all_columns if self.whole_rows else columns
        block = self.base.read(rows, span)
        block = block if self.layout.sparse else dense(block, self.base.layout.absent_missing)
        block = self.function(block, rows, span).astype(self.layout.dtype, copy=False)
        return block if span == columns else block[:, columns]


def with_blank_columns(source: Source, blank: Array) -> Source:
    """Return ``source`` with gaps in the columns that the mask ``blank``, shape (n,), marks."""
    return Transformed(source, partial(_blanked, blank), resident=False) if blank.any() else source


def _blanked(blank: Array, block: Block, rows: slice, columns: slice) -> Array:
    return np.where(blank[columns], np.nan, block)


class Relocated(View):
    """Moves column j of a sparse source to ``targets[j]`` among ``width`` columns; -1 drops it."""

    def __init__(self, base: Source, targets: Array, width: int) -> None:
        super().__init__(base, shape=(base.shape[0], width), column_edges=np.array([0, width]))
        self.targets = targets

    def read(self, rows: slice, columns: slice) -> Block:
        from scipy.sparse import csr_array

        row, column, values = entries(self.base.read(rows, self.base.all_columns))
        kept = self.targets[column] >= 0
        cells = (row[kept].astype(np.int32), self.targets[column[kept]].astype(np.int32))
        block = csr_array((values[kept], cells), (length(rows), self.shape[1]))
        return block if columns == self.all_columns else block[:, columns]

    def nbytes(self, rows: slice, columns: slice) -> int:
        return self.base.nbytes(rows, self.base.all_columns)

    def footprint(self, rows: slice, columns: slice) -> int:
        return self.base.footprint(rows, self.base.all_columns) + 6 * self.nbytes(rows, columns)


class WithGaps(View):
    """Turns into gaps the cells of a dense source that equal one of ``markers[column]``."""

    cellwise = True

    def __init__(self, base: Source, markers: dict[int, list[float]]) -> None:
        super().__init__(base, resident=False)
        self.markers = markers

    def read(self, rows: slice, columns: slice) -> Block:
        block = np.array(dense(self.base.read(rows, columns)))
        for column, markers in self.markers.items():
            if columns.start <= column < columns.stop:
                cells = block[:, column - columns.start]
                cells[np.isin(cells, np.array(markers, block.dtype))] = np.nan
        return block


class Mapped(Source):
    """Applies a user's ``function`` to blocks of whole rows, for ``Matrix.map_blocks``.

    The function is tried on the first two rows at once, to learn the result's width and dtype.
    """

    def __init__(self, base: Source, function: Callable[[Any], Any]) -> None:
        self.base, self.function = base, function
        first = self._apply(slice(0, min(base.shape[0], 2)))
        sparse = is_sparse(first)
        self.layout = replace(
            base.layout,
            shape=(base.shape[0], first.shape[1]),
            dtype=float_dtype(first.dtype, "the result of map_blocks"),
            column_edges=np.array([0, first.shape[1]]),
            nnz=(base.layout.nnz or base.shape[0] * first.shape[1]) if sparse else None,
            absent_missing=sparse and base.layout.absent_missing,
            resident=False,
        )

    def read(self, rows: slice, columns: slice) -> Block:
        block = self._apply(rows)
        if block.shape[1] != self.shape[1]:
            raise InputError(
                f"map_blocks got {self.shape[1]} columns from one block and {block.shape[1]} "
                "from another; the function must give the same columns for any rows"
            )
        block = block.astype(self.layout.dtype, copy=False)
        return block if columns == self.all_columns else block[:, columns]

    def footprint(self, rows: slice, columns: slice) -> int:
        base, whole = self.base, self.base.all_columns
        size = max(base.nbytes(rows, whole), self.nbytes(rows, self.all_columns))
        # A guess: the function's own copy of the block, a temporary, and its result.
        return base.footprint(rows, whole) + 3 * size

    def _apply(self, rows: slice) -> Block:
        block = self.base.read(rows, self.base.all_columns)
        result = self.function(block.copy())  # it may write to its argument
        if hasattr(result, "tocsr"):
            from scipy.sparse import csr_array

            result = csr_array(result)
        else:
            result = np.asarray(result)
        if result.ndim != 2 or result.shape[0] != block.shape[0]:
            raise InputError(
                f"map_blocks got the shape {result.shape} from a block of {block.shape}; "
                "the function must give one row for each row"
            )
        return result
