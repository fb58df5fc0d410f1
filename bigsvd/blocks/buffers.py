"""A pool of large arrays for reuse during a sweep, since fresh pages cost as much as decoding."""

import mmap
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from math import prod
from threading import RLock

import numpy as np
from numpy.typing import DTypeLike

from bigsvd.blocks.source import Array

SMALLEST = 2**20
"""Arrays of fewer bytes come from NumPy, whose allocator does well enough with them."""
MAPPED = 2**23
"""From this size memory comes straight from the system: holes in the heap would break a budget."""
MOST_IDLE = 4
_lock = RLock()
_free: list[Array] = []
_sweeps = 0


@contextmanager
def reusing() -> Iterator[None]:
    """Keep the memory of dead arrays from ``empty`` while any thread is inside."""
    global _sweeps
    with _lock:
        _sweeps += 1
    try:
        yield
    finally:
        with _lock:
            _sweeps -= 1
            if not _sweeps:
                _free.clear()


def empty(shape: Sequence[int], dtype: DTypeLike) -> Array:
    """Do as ``numpy.empty``, with memory that is reused once the array and its views are gone."""
    size = prod(shape) * np.dtype(dtype).itemsize
    if size < SMALLEST or not _sweeps:
        return np.empty(shape, dtype)
    with _lock:
        _free.sort(key=len)
        fitting = [i for i, memory in enumerate(_free) if size <= len(memory) <= 1.5 * size]
        memory = _free.pop(fitting[0]) if fitting else None
        if memory is None:  # drop what this may have outgrown, so that the idle ones stay few
            _free[:] = [x for x in _free if not size / 1.5 < len(x) < size][:MOST_IDLE]
    if memory is None:
        memory = _allocate(size + size // 16)  # the spare pages are not touched
    lent = np.frombuffer(memory.data[:size], dtype)
    weakref.finalize(lent, _release, memory).atexit = False
    return lent.reshape(shape)


def empty_like(block: Array, dtype: DTypeLike) -> Array:
    """Return an ``empty`` array with the shape and memory order of ``block``, for a quick copy."""
    if block.strides[0] < block.strides[1]:
        return empty(block.shape[::-1], dtype).T
    return empty(block.shape, dtype)


def _allocate(size: int) -> Array:
    if size < MAPPED or not hasattr(mmap, "MADV_HUGEPAGE"):
        return np.empty(size, np.uint8)
    pages = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    with suppress(OSError):  # a kernel may have no huge pages
        pages.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(pages, np.uint8)


def _release(memory: Array) -> None:
    with _lock:
        if _sweeps:
            _free.append(memory)
