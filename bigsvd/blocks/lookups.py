"""Products of a ``Packed`` block with a few vectors, by table look-up. Numba compiles them.

Two cells have only 16 pairs of codes. So their 16 possible shares of a product are worked out once,
and each row adds the one that its four bits name (the method of the four Russians). No cell is ever
made a float, and it takes half the time of unpacking and BLAS.
"""

from functools import reduce
from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.extending import intrinsic

from bigsvd.blocks import buffers
from bigsvd.blocks.compiled import CACHE_LINE, LANES, add_multiple, aligned_lines
from bigsvd.blocks.packed import COUNTS, GAP, Packed
from bigsvd.blocks.source import Array

WORD = 16
"""The cells in a word of 32 bits."""
_ROWS_AT_ONCE = 2048
"""The rows whose sums stay in the cache while every word of theirs is added."""


def packed_times(block: Packed, right: Array) -> Array:
    """Return ``block @ right`` in float32, shape (m, k). The block's table must have no NaN."""
    table, lines = block.table, len(block.bits)
    words = block.padded(lines + -lines % WORD).view(np.uint32)
    if block.by_columns:
        groups = _transposed_tiles(words)
        sums = _product(groups.reshape(len(groups), -1), table, right, np.empty(0, np.float32))
        in_order = sums.reshape(WORD, -1, sums.shape[1]).swapaxes(0, 1)
        return in_order.reshape(sums.shape)[: block.size]
    # Each line has its own table, but all are ``offset + slope * count``, apart from their gaps.
    offset, slope = table[:, 3], table[:, 2] - table[:, 3]  # the codes for 0 and 1
    gaps = (table[:, GAP] - offset) / np.where(slope, slope, 1)
    sums = _product(words[:lines].T, np.nan_to_num(COUNTS), right, gaps)
    return np.asarray(slope[:, None] * sums + np.outer(offset, right.sum(axis=0)))


def _product(words: Array, table: Array, right: Array, gaps: Array) -> Array:
    """Multiply rows whose codes are the columns of ``words`` by ``right``, shape (n, k).

    Cell j stands for ``table[j, code]``. If there are ``gaps``, a gap in row i adds ``gaps[i]``.
    """
    (n, k), padded, rows = right.shape, WORD * len(words), words.shape[1]
    values, sums = np.zeros((padded, 4), np.float32), np.empty((rows, k), np.float32)
    values[:n] = table
    for first in range(0, k, LANES):
        part = right[:, first : first + LANES]
        vectors, shares, total = (_zeros(count) for count in (padded, 8 * 16, rows))
        vectors[:n, : part.shape[1]] = part
        _add_shares(words, values, gaps, vectors, shares, total)
        sums[:, first : first + LANES] = total[:, : part.shape[1]]
    return sums


def _zeros(count: int) -> Array:
    rows = aligned_lines(count, np.dtype(np.float32))
    rows[:] = 0
    return rows


def _transposed_tiles(words: Array) -> Array:
    """Transpose in place each tile of 16 lines by one word, and return shape (tiles, 16, words)."""
    spare = buffers.empty([words.size // 2], words.dtype)
    for lines, mask in ((8, 0x0000FFFF), (4, 0x00FF00FF), (2, 0x0F0F0F0F), (1, 0x33333333)):
        upper, lower = words.reshape(-1, 2, lines * words.shape[1]).swapaxes(0, 1)
        swapped = np.right_shift(upper, 2 * lines, out=spare.reshape(upper.shape))
        swapped ^= lower
        swapped &= mask
        lower ^= swapped
        swapped <<= 2 * lines
        upper ^= swapped
    return words.reshape(-1, WORD, words.shape[1])


@intrinsic
def _add_named(_: Any, total: Any, row: Any, shares: Any, word: Any) -> Any:
    """Emit ``total[row] += shares[16 * i + nibble]``, for each ``nibble`` i of the word."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vector, number = ir.VectorType(ir.FloatType(), LANES).as_pointer(), ir.IntType(64)
        sums, table = (
            builder.bitcast(context.make_array(kind)(context, builder, array).data, vector)
            for kind, array in ((total, arguments[0]), (shares, arguments[2]))
        )
        terms = []
        for i in range(8):
            nibble = builder.and_(builder.lshr(arguments[3], number(4 * i)), number(15))
            share = builder.gep(table, [builder.add(nibble, number(16 * i))])
            terms.append(builder.load(share, align=CACHE_LINE))
        terms.append(builder.load(target := builder.gep(sums, [arguments[1]]), align=CACHE_LINE))
        builder.store(reduce(builder.fadd, terms), target, align=CACHE_LINE)

    return types.void(total, types.intp, shares, types.int64), emit


@intrinsic
def _trailing_zeros(_: Any, word: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], ir.IntType(1)(1))

    return types.int64(types.int64), emit


# With its types stated, one compilation serves words in either order.
@njit("void(u4[:, :], f4[:, ::1], f4[::1], f4[:, ::1], f4[:, ::1], f4[:, ::1])", nogil=True)
def _add_shares(
    words: Array, values: Array, gaps: Array, vectors: Array, shares: Array, total: Array
) -> None:
    low_bits = 0x55555555 if len(gaps) else 0
    for top in range(0, words.shape[1], _ROWS_AT_ONCE):
        for group in range(len(words)):
            for share in range(8 * 16):
                cell = WORD * group + 2 * (share >> 4)
                for lane in range(LANES):
                    shares[share, lane] = 0
                add_multiple(shares, share, values[cell, share & 3], vectors, cell)
                add_multiple(shares, share, values[cell + 1, share >> 2 & 3], vectors, cell + 1)
            for row in range(top, min(top + _ROWS_AT_ONCE, words.shape[1])):
                word = np.int64(words[np.uint64(group), np.uint64(row)])
                _add_named(total, row, shares, word)
                word &= ~word >> 1 & low_bits  # This leaves a bit for each gap.
                while word:
                    cell = WORD * group + (_trailing_zeros(word) >> 1)
                    add_multiple(total, row, gaps[row], vectors, cell)
                    word &= word - 1
