"""A sample of the cells of an N-dimensional array, read from few of its chunks."""

from __future__ import annotations

from collections import Counter
from contextlib import suppress
from math import prod

import numpy as np

from bigsvd.blocks.flattened import Stored
from bigsvd.blocks.source import Array
from bigsvd.errors import InputError

_BOX_CELLS = 2**13
"""The cells that each box adds to a sample."""
_CHUNK_CELLS = 2**21
"""A chunk of up to this many cells is read whole, so that it is decoded only once."""


def sample_cells(array: Stored, boxes: int) -> Array:
    """Cells from ``boxes`` places, spread evenly along every dimension; all of a small array.

    The result has shape (n,), and is the same on every call.
    """
    if prod(array.shape) <= boxes * _BOX_CELLS:
        return array.whole().ravel()
    random, parts = np.random.default_rng(0), [np.empty(0, array.dtype)]
    places = [
        ((random.permutation(boxes) + random.random(boxes)) * size / boxes).astype(int).tolist()
        for size in array.shape
    ]
    for edges, hits in Counter(_box_around(array, x) for x in zip(*places, strict=True)).items():
        with suppress(InputError):  # a damaged chunk matters only if it is among those chosen
            cells = array.read(tuple(slice(*pair) for pair in edges))
            parts.append(cells.flat[random.integers(cells.size, size=hits * _BOX_CELLS)])
    return np.concatenate(parts)


def _box_around(array: Stored, cell: tuple[int, ...]) -> tuple[tuple[int, int], ...]:
    """The start and stop, along each dimension, of a small box that holds ``cell``."""
    edges, cells = {}, 1
    for dim in sorted(range(len(cell)), key=lambda dim: (array.chunk_edges[dim] is None, -dim)):
        start, stop, most = 0, array.shape[dim], _BOX_CELLS
        if (cuts := array.chunk_edges[dim]) is not None:
            after = int(np.searchsorted(cuts, cell[dim], "right"))
            start, stop, most = int(cuts[after - 1]), int(cuts[after]), _CHUNK_CELLS
        step = max(most // cells, 1)
        start += (cell[dim] - start) // step * step
        edges[dim] = (start, min(start + step, stop))
        cells *= edges[dim][1] - start
    return tuple(edges[dim] for dim in sorted(edges))
