"""Arithmetic on one block, so that code elsewhere need not tell dense blocks from sparse ones.

A dense block is an array with NaN at its gaps. A sparse one is a SciPy CSR or CSC array; functions
about *observed* cells take its absent cells as gaps, and the others take them as zeros.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from bigsvd.blocks import buffers
from bigsvd.blocks.packed import Packed
from bigsvd.blocks.source import Array, Block, grouped_edges, regular_edges, spans

COMPILER_BYTES = 115_000_000
"""The memory that loading Numba and compiling a product take in each process."""
WIDENED_BYTES = 4_000_000
"""A strip that is widened to this size stays in the cache, and repays the calls that make it."""
LONG_ROW = 8192
"""The cells in NumPy's buffer."""
ENTRIES_AT_ONCE = 2**16
"""This many entries of a sparse block stay in the cache as float64."""


def is_sparse(block: Block) -> bool:
    """Return whether the block stores only some of its cells, to choose between two algorithms."""
    return not isinstance(block, np.ndarray)


def stored_values(block: Block) -> Array:
    """Return a dense block as it is, or the entries of a sparse one as a column, shape (nnz, 1)."""
    return block if isinstance(block, np.ndarray) else block.data[:, None]


def dense(block: Block, absent_missing: bool = False) -> Array:
    """Return the block as an array. Cells absent from a sparse block become zeros, or gaps."""
    if isinstance(block, np.ndarray):
        return block
    if not absent_missing:
        return np.asarray(block.toarray())
    values = np.full(block.shape, np.nan, block.dtype)
    entries = block.tocoo()
    values[entries.row, entries.col] = entries.data
    return values


def subtract_row(values: Array, row: Array, out: Array) -> Array:
    """Write ``values - row`` to ``out`` and return it, for shapes (m, n) and (n,).

    NumPy copies short rows through a buffer, so this hands it several at a time as one long row.
    """
    m, n = values.shape
    joined, whole = LONG_ROW // max(n, 1) + 1, 0
    if joined > 1 and m >= 8 * joined and values.flags.c_contiguous and out.flags.c_contiguous:
        whole, long = m - m % joined, (-1, joined * n)
        np.subtract(values[:whole].reshape(long), np.tile(row, joined), out[:whole].reshape(long))
    np.subtract(values[whole:], row, out[whole:])
    return out


def widened_height(row_bytes: int) -> int:
    """Return the rows of a strip that is widened to this many bytes a row."""
    return max(WIDENED_BYTES // max(row_bytes, 1), 32)


def strips(block: Block, height: int, packed: bool = False) -> Iterator[tuple[int, Block]]:
    """Yield about equal strips of at most ``height`` rows, each after its offset in the block.

    A ``Packed`` block is unpacked in short strips, or stays whole if it may and has no gap.
    """
    if isinstance(block, Packed) and not (packed and block.complete):
        height = min(height, widened_height(block.table.itemsize * block.size))
        for rows in spans(grouped_edges(None, block.shape[0], height)):
            yield rows.start, block.lines(rows).toarray()
        return
    if block.shape[0] <= height or isinstance(block, Packed):
        yield 0, block
        return
    if not isinstance(block, np.ndarray):
        block = block.tocsr()
    for rows in spans(grouped_edges(None, block.shape[0], height)):
        yield rows.start, block[rows]


def times(block: Block, right: Array, compiled: bool = False) -> Array:
    """Return ``block @ right``, shape (m, k). ``compiled`` uses Numba, for sparse blocks only."""
    if isinstance(block, Packed):
        from bigsvd.blocks.lookups import packed_times

        return packed_times(block, right)
    if compiled and is_sparse(block):
        from bigsvd.blocks.compiled import sparse_times

        return sparse_times(block, right)
    return np.asarray(block @ right)


def times_block(left: Array, block: Block, compiled: bool = False) -> Array:
    """Return ``left.T @ block``, shape (k, n), for a ``left`` of shape (m, k)."""
    if isinstance(block, np.ndarray):
        return np.asarray(left.T @ block)
    return times(block.T, left, compiled).T


def sparse_gram(block: Any, compiled: bool) -> Array:
    """Return ``block.T @ block`` for a sparse block, dense and in float64, shape (n, n)."""
    if compiled:
        from bigsvd.blocks.compiled import gram_of

        return gram_of(block)
    columns, gram = block.tocsc().astype(np.float64), buffers.empty([block.shape[1]] * 2, float)
    # In panels, SciPy's sparse results stay small, and most of one triangle is never computed.
    for panel in spans(regular_edges(len(gram), 400)):
        before = slice(0, panel.stop)
        gram[before, panel] = dense(columns[:, before].T @ columns[:, panel])
        gram[panel, : panel.start] = gram[: panel.start, panel].T
    return gram


def scaled_rows(block: Block, factors: Array) -> Block:
    """Return the block with each row multiplied by its factor, from shape (m,)."""
    if isinstance(block, np.ndarray):
        return block * factors.astype(block.dtype)[:, None]
    block = block.tocsr()
    per_entry = factors.astype(block.dtype).repeat(np.diff(block.indptr))
    return with_values(block, block.data * per_entry)


def mapped(block: Block, function: Callable[[Array], Array]) -> Block:
    """Apply an elementwise ``function`` to the stored cells. It must leave zero as zero."""
    if isinstance(block, np.ndarray):
        return function(block)
    return with_values(block, function(block.data))


def by_column(block: Block, values: Array) -> Array:
    """Return one of ``values``, shape (n,), for each cell that ``mapped`` gives its function."""
    values = values.astype(block.dtype)
    if isinstance(block, np.ndarray):
        return values
    return values[block.indices] if block.format == "csr" else values.repeat(np.diff(block.indptr))


def with_values(block: Any, values: Array) -> Block:
    """Return a sparse block with the same stored positions and new ``values``, shape (nnz,)."""
    return type(block)((values, block.indices, block.indptr), shape=block.shape)


def row_sums(block: Block) -> Array:
    """Return each row's sum, shape (m,), in float64 and leaving out gaps."""
    if isinstance(block, np.ndarray):
        return np.asarray(np.nansum(block, axis=1, dtype=np.float64))
    values, ones = block.data.astype(np.float64), np.ones(block.shape[1])
    if np.isnan(sums := times(with_values(block, values), ones)).any():
        values[np.isnan(values)] = 0
        return times(with_values(block, values), ones)
    return sums


def first_cell(block: Block, test: Callable[[Array], Array]) -> tuple[int, int] | None:
    """Return the row and column of a stored cell that passes ``test``, if there is one."""
    if isinstance(block, np.ndarray):
        found = test(block)
        row, column = divmod(int(found.argmax()), block.shape[1])
        return (row, column) if found[row, column] else None
    if not (found := test(block.data)).any():
        return None
    entries = block.tocoo()
    return int(entries.row[found.argmax()]), int(entries.col[found.argmax()])


def _column_sums(block: Any) -> tuple[Array, Array]:
    """Return the sums of each column's entries and of their squares, each of shape (n,).

    Few entries are widened at a time, so this takes no memory that grows with the block.
    """
    n = block.shape[1]
    sums, squares = np.zeros(n), np.zeros(n)
    if block.format == "csr":
        for part in spans(regular_edges(block.nnz, max(ENTRIES_AT_ONCE, 2 * n))):
            columns, values = block.indices[part].astype(np.intp), block.data[part].astype(float)
            sums += np.bincount(columns, values, n)
            squares += np.bincount(columns, values * values, n)
        return sums, squares
    for part in spans(regular_edges(n, max(ENTRIES_AT_ONCE * n // max(block.nnz, 1), 1))):
        starts = block.indptr[part.start : part.stop + 1]
        values = block.data[starts[0] : starts[-1]].astype(float)
        stored = np.flatnonzero(np.diff(starts))
        sums[part][stored] = np.add.reduceat(values, starts[stored] - starts[0])
        squares[part][stored] = np.add.reduceat(values * values, starts[stored] - starts[0])
    return sums, squares


def sparse_moments(block: Any) -> tuple[Array, Array]:
    """Return each column's mean and sum of squares about it, each of shape (n,) in float64."""
    sums, raw = _column_sums(block)
    mean = sums / block.shape[0]
    squares = raw - sums * mean
    # Only a column that is nearly full and nearly constant cancels, so these are few.
    if len(steady := np.flatnonzero(squares < 1e-3 * raw)):
        columns = dense(block[:, steady]).astype(np.float64)
        mean[steady] = columns[0] + (columns - columns[0]).mean(axis=0)
        squares[steady] = np.square(columns - mean[steady]).sum(axis=0)
    return mean, squares


def observed(block: Block, dtype: Any = np.float64) -> tuple[Block, Block]:
    """Return a mask with ones at the observed cells, and the values. Both are zero at gaps.

    They have this ``dtype``, except that a sparse block is never widened.
    """
    if not isinstance(block, np.ndarray):
        if block.dtype.itemsize > np.dtype(dtype).itemsize:
            block = with_values(block, block.data.astype(dtype))
        return mapped(block, np.ones_like), block
    seen = block == block
    return seen.astype(dtype), np.where(seen, block, np.zeros((), dtype)).astype(dtype, copy=False)


def observed_counts(block: Block, axis: int) -> Array:
    """Count the observed cells of each column (``axis=0``) or of each row (``axis=1``)."""
    if isinstance(block, np.ndarray):
        return np.asarray(np.count_nonzero(block == block, axis=axis))
    return np.asarray(mapped(block, np.ones_like).sum(axis=axis, dtype=np.float64)).astype(int)


def entries(block: Block) -> tuple[Array, Array, Array]:
    """Return the row, the column and the value of each observed cell, in row order."""
    if isinstance(block, np.ndarray):
        rows, columns = np.nonzero(block == block)
        return rows, columns, block[rows, columns]
    block = block.tocsr()
    return np.arange(block.shape[0]).repeat(np.diff(block.indptr)), block.indices, block.data


def from_entries(like: Block, rows: Array, columns: Array, values: Array) -> Block:
    """Return a block of the kind and shape of ``like``, observed at these cells (in row order)."""
    if isinstance(like, np.ndarray):
        block = np.full(like.shape, np.nan, like.dtype)
        block[rows, columns] = values
        return block
    from scipy.sparse import csr_array

    starts = np.searchsorted(rows, np.arange(like.shape[0] + 1)).astype(np.int32)
    return csr_array((values.astype(like.dtype), columns.astype(np.int32), starts), like.shape)


def stack(blocks: list[Block]) -> Block:
    """Join blocks of one kind, each below the last."""
    if isinstance(blocks[0], np.ndarray):
        return np.concatenate(blocks)
    from scipy.sparse import vstack

    return vstack(blocks, "csr")
