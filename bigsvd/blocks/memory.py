"""Sources over matrices that are already in memory, and the rules for making cells floats."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from bigsvd.blocks import buffers
from bigsvd.blocks.source import Array, Block, Layout, Source, length, regular_edges, spans
from bigsvd.errors import InputError

_HALVES_AT_ONCE = 2**17


def float_dtype(stored: np.dtype[Any], name: str = "the input") -> np.dtype[Any]:
    """Return float32 if it holds every value of the dtype ``stored``, and otherwise float64."""
    if stored.kind == "c":
        raise InputError(f"{name} holds complex numbers; split them into real and imaginary parts")
    if stored.kind not in "biuf":
        raise InputError(f"{name} holds {stored}, not numbers")
    return np.dtype(np.float32 if np.can_cast(stored, np.float32) else np.float64)


def as_floats(values: Array, dtype: np.dtype[Any], name: str = "the input") -> Array:
    """Return ``values`` as the float ``dtype``, refusing integers that it would round."""
    if values.dtype == np.float16 and dtype == np.float32 and values.size > _HALVES_AT_ONCE:
        return _widened_halves(values)
    floats = values.astype(dtype, copy=False)
    if values.dtype.kind in "iu" and values.dtype.itemsize == 8 and values.size:
        require_exact(values[np.abs(floats) >= 2**53].tolist(), name)
    return floats


def _widened_halves(halves: Array) -> Array:
    """Convert float16 to float32 by moving its bits, in a third of the time that NumPy takes."""
    if halves.strides[0] < halves.strides[-1]:
        return _widened_halves(halves.T).T
    floats = buffers.empty(halves.shape, np.float32)
    for rows in spans(regular_edges(len(halves), _HALVES_AT_ONCE // halves[0].size)):
        part, bits = floats[rows], floats[rows].view(np.int32)
        bits[:] = halves[rows].view(np.int16)
        bits <<= 13
        bits &= ~0x70000000  # These were copies of the sign.
        part *= 2.0**112  # the difference between the two types' biases of the exponent
        if max(part.max(), -part.min()) >= 2**16:  # That is what infinities and NaN have become.
            np.bitwise_or(bits, 0x7F800000, out=bits, where=np.abs(part) >= 2**16)
    return floats


def require_exact(integers: Iterable[int], name: str) -> None:
    for value in integers:
        if float(value) != value:
            raise InputError(
                f"{name} holds {value}, which no float holds exactly; if such numbers are "
                "keys, name their column in labels=, or else convert them to floats"
            )


class DenseSource(Source):
    """A NumPy array of shape (m, n). Blocks are views of it, unless they must be converted."""

    def __init__(self, values: Array) -> None:
        self.values, dtype = values, float_dtype(values.dtype)
        self.layout = Layout(values.shape, dtype, resident=True, stored_dtype=values.dtype)

    def read(self, rows: slice, columns: slice) -> Block:
        return as_floats(self.values[rows, columns], self.layout.dtype)

    def footprint(self, rows: slice, columns: slice) -> int:
        return 0 if self.values.dtype == self.layout.dtype else self.nbytes(rows, columns)


class SparseSource(Source):
    """A SciPy sparse matrix, held as CSR floats. Blocks of whole rows share its memory."""

    def __init__(self, matrix: Any, absent_missing: bool = False) -> None:
        from scipy.sparse import csr_array

        self.matrix = csr_array(matrix, dtype=float_dtype(matrix.dtype))
        if not self.matrix.has_canonical_format:
            self.matrix = self.matrix.copy()  # the user's arrays stay as they are
            self.matrix.sum_duplicates()
        self.layout = Layout(
            self.matrix.shape,
            self.matrix.dtype,
            column_edges=np.array([0, self.matrix.shape[1]]),
            nnz=int(self.matrix.nnz),
            absent_missing=absent_missing,
            resident=True,
            stored_dtype=self.matrix.dtype,
        )

    def read(self, rows: slice, columns: slice) -> Block:
        whole, starts = self.matrix, self.matrix.indptr[rows.start : rows.stop + 1]
        entries = slice(starts[0], starts[-1])
        # SciPy copies a small view of a large array at every step, unless it cannot see the array.
        data, indices = (np.asarray(x[entries].data)[:] for x in (whole.data, whole.indices))
        block = type(whole)((data, indices, starts - starts[0]), (length(rows), whole.shape[1]))
        return block if columns == self.all_columns else block[:, columns]

    def nbytes(self, rows: slice, columns: slice) -> int:
        starts = self.matrix.indptr
        nnz = int(starts[rows.stop] - starts[rows.start]) * length(columns) // max(self.shape[1], 1)
        return int(nnz * self.layout.dtype.itemsize + (nnz + length(rows)) * starts.itemsize)

    def footprint(self, rows: slice, columns: slice) -> int:
        return 8 * length(rows) if columns == self.all_columns else self.nbytes(rows, columns)
