"""Samples the cells of an N-dimensional array from few of its chunks, to judge what it holds."""

from __future__ import annotations

from collections import Counter
from contextlib import suppress
from math import prod

import numpy as np

from bigsvd.blocks.flattened import Stored
from bigsvd.blocks.source import Array, whole_chunks
from bigsvd.errors import InputError

_BOX_CELLS = 2**13
"""The cells that each box adds to a sample."""
_CHUNK_CELLS = 2**21
"""A chunk of up to this many cells is read whole, so that it is decoded only once."""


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
