"""Passes arrays between NumPy and Arrow by sharing their buffers.

Arrow's own conversions import pandas, which takes longer than the whole of a small job.
``np.from_dlpack`` does not, and serves for integers from Arrow.
"""

import numpy as np
import pyarrow as pa

from bigsvd.blocks.source import Array


def taken(cells: pa.Array, positions: Array) -> pa.Array:
    """Return the ``cells`` at these positions, in the order of ``positions.ravel()``."""
    buffer = pa.py_buffer(np.ascontiguousarray(positions, np.int64).reshape(-1))
    return cells.take(pa.Array.from_buffers(pa.int64(), positions.size, [None, buffer]))


def as_cell(content: bytes) -> pa.Array:
    """Return an array of one cell, in which Arrow can search ``content`` without the GIL."""
    offsets = pa.py_buffer(np.array([0, len(content)], np.int32))
    return pa.Array.from_buffers(pa.binary(), 1, [None, offsets, pa.py_buffer(content)])


def without_nulls(text: pa.Array) -> pa.Array:
    """Return freshly parsed ``text`` with the empty string for each null."""
    return pa.Array.from_buffers(text.type, len(text), [None, *text.buffers()[1:]])
