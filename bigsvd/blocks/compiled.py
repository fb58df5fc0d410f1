"""Products of a sparse block with a few vectors or with itself, compiled by Numba on first use."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.extending import intrinsic

from bigsvd.blocks import buffers
from bigsvd.blocks.source import Array

LANES = 16
CACHE_LINE = 64
AHEAD = np.uint64(20)
"""A product asks for the row that an entry will need this many entries before it gets there."""


def sparse_times(block: Any, right: Array) -> Array:
    """Return ``block @ right``, shape (m, k), in ``right``'s dtype, for a CSR or CSC block.

    It is several times as fast as SciPy, since 16 vectors move together, and are fetched early.
    """
    arrays, parts = (block.indptr, block.indices, block.data), []
    for first in range(0, right.shape[1], LANES):
        vectors = right[:, first : first + LANES]
        count = vectors.shape[1]
        source, target = (
            aligned_lines(len(right), right.dtype),
            aligned_lines(block.shape[0], right.dtype),
        )
        source[:, :count], source[:, count:], target[:] = vectors, 0, 0
        _multiply(*arrays, block.format == "csr", source, target)
        parts.append(target[:, :count])
    return parts[0] if len(parts) == 1 else np.hstack(parts)


def gram_of(block: Any) -> Array:
    """Return ``block.T @ block`` in float64, shape (n, n), in a tenth of SciPy's time."""
    block, half = block.tocsr(), np.zeros((block.shape[1],) * 2)
    unsigned = block.indices.view(f"u{block.indices.itemsize}")  # spares a test for negative ones
    _add_pairs(block.indptr, unsigned, block.data, half)
    whole = half + half.T
    np.fill_diagonal(whole, half.diagonal())
    return whole


@njit(nogil=True)
def _add_pairs(starts: Array, indices: Array, values: Array, half: Array) -> None:
    """Add to ``half`` the product of each entry of a CSR row with itself and with later ones."""
    for row in range(len(starts) - 1):
        end = np.uint64(starts[row + 1])
        for first in range(np.uint64(starts[row]), end):
            value, column = np.float64(values[first]), indices[first]
            for entry in range(first, end):
                half[column, indices[entry]] += value * values[entry]


def aligned_lines(count: int, dtype: np.dtype[Any]) -> Array:
    """Return an empty array of shape (count, LANES), whose rows each start a cache line."""
    size = count * LANES * dtype.itemsize
    memory = buffers.empty([size + CACHE_LINE], np.uint8)
    return memory[-memory.ctypes.data % CACHE_LINE :][:size].view(dtype).reshape(count, LANES)


@njit(nogil=True)
def _multiply(
    starts: Array, indices: Array, values: Array, by_rows: bool, source: Array, target: Array
) -> None:
    """Add ``block @ source`` to ``target``, for the arrays of a CSR (``by_rows``) or CSC block."""
    last = np.uint64(len(indices) - 1)
    for major in range(len(starts) - 1):
        entries = range(np.uint64(starts[major]), np.uint64(starts[major + 1]))
        if by_rows:
            for entry in entries:
                _prefetch(source, indices[min(entry + AHEAD, last)])
                add_multiple(target, major, values[entry], source, indices[entry])
        else:
            for entry in entries:
                _prefetch(target, indices[min(entry + AHEAD, last)])
                add_multiple(target, indices[entry], values[entry], source, major)


@intrinsic
def _prefetch(_: Any, lines: Any, row: Any) -> Any:
    """Emit a request to bring ``lines[row]`` into the cache, without waiting for it."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address, flag, size = ir.IntType(8).as_pointer(), ir.IntType(32), lines.dtype.bitwidth // 8
        kind = ir.FunctionType(ir.VoidType(), [address, flag, flag, flag])
        function = builder.module.declare_intrinsic("llvm.prefetch", [address], kind)
        data, index = context.make_array(lines)(context, builder, arguments[0]).data, arguments[1]
        for lane in range(0, LANES, CACHE_LINE // size):
            cell = builder.add(builder.mul(index, index.type(LANES)), index.type(lane))
            pointer = builder.bitcast(builder.gep(data, [cell]), address)
            builder.call(function, [pointer, flag(0), flag(3), flag(1)])  # read, keep, data

    return types.void(lines, types.intp), emit


@intrinsic
def add_multiple(_: Any, target: Any, row: Any, value: Any, source: Any, column: Any) -> Any:
    """Emit ``target[row] += value * source[column]``, which Numba would do a cell at a time."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        lanes = ir.VectorType(context.get_value_type(target.dtype), LANES)

        def line(kind: Any, array: Any, index: Any) -> Any:
            data = context.make_array(kind)(context, builder, array).data
            return builder.gep(builder.bitcast(data, lanes.as_pointer()), [index])

        written, read = line(target, *arguments[:2]), line(source, *arguments[3:])
        factor = lanes(None)
        for lane in range(LANES):
            factor = builder.insert_element(factor, arguments[2], ir.IntType(32)(lane))
        product = builder.fmul(factor, builder.load(read, align=CACHE_LINE))
        total = builder.fadd(builder.load(written, align=CACHE_LINE), product)
        builder.store(total, written, align=CACHE_LINE)

    return types.void(target, types.intp, target.dtype, source, types.intp), emit
