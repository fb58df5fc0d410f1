"""A matrix of any size with exactly known singular values, computed one block at a time."""

from typing import Any

import numpy as np

from bigsvd.blocks import buffers
from bigsvd.blocks.source import Array, Block, Layout, Source, length

_STRIP_CELLS = 2**17
"""Angles and random numbers are made this many at a time, to stay in the cache."""


class Synthetic(Source):
    """``U diag(values) Vᵀ + mean``, with a share ``gaps`` of its cells hidden at random.

    The columns of U (m, k) and V (n, k) are distinct vectors of the discrete cosine basis. They are
    orthonormal and U's sum to zero, so ``values`` are the singular values of the centred matrix.
    """

    def __init__(
        self, shape: tuple[int, int], values: Array, dtype: Any, mean: float, gaps: float, seed: int
    ) -> None:
        self.layout = Layout(shape, np.dtype(dtype))
        self.mean, self.gaps, self.seed = mean, gaps, seed
        rng, (m, n) = np.random.default_rng(seed), shape
        self.u_frequencies = 1 + rng.choice(m - 1, len(values), replace=False)
        self.v_frequencies = rng.choice(n, len(values), replace=False)
        lengths = np.sqrt(np.where(self.v_frequencies == 0, 1, 2) / n)
        self.weights = values * lengths * np.sqrt(2 / m)

    def read(self, rows: slice, columns: slice) -> Block:
        (m, n), dtype = self.shape, self.layout.dtype
        right = (_cosines(columns, self.v_frequencies, n, dtype) * self.weights.astype(dtype)).T
        block = buffers.empty((length(rows), length(columns)), dtype)
        step = max(_STRIP_CELLS // len(self.weights), 1)
        for top in range(0, len(block), step):
            strip = slice(rows.start + top, min(rows.start + top + step, rows.stop))
            left = _cosines(strip, self.u_frequencies, m, dtype)
            np.matmul(left, right, out=block[top : top + step])
        if self.mean:
            block += self.mean
        if self.gaps:
            self._hide(block, rows, columns)
        return block

    def footprint(self, rows: slice, columns: slice) -> int:
        working = 28 * (length(columns) * len(self.weights) + max(_STRIP_CELLS, self.shape[1]))
        return self.nbytes(rows, columns) + working

    def _hide(self, block: Array, rows: slice, columns: slice) -> None:
        """Put gaps in ``block``. A cell gets the same random number however the matrix is cut."""
        n = self.shape[1]
        random = np.random.Generator(np.random.PCG64([self.seed, 1]).advance(rows.start * n))
        for top in range(0, len(block), step := max(_STRIP_CELLS // n, 1)):
            strip = block[top : top + step]
            np.putmask(strip, random.random((len(strip), n))[:, columns] < self.gaps, np.nan)


def _cosines(span: slice, frequencies: Array, size: int, dtype: np.dtype[Any]) -> Array:
    """Return ``cos(π (i + ½) f / size)``, shape (span, k). Integers keep large angles exact."""
    period = 4 * size
    first = np.array([(2 * span.start + 1) * f % period for f in frequencies.tolist()])
    steps = np.multiply.outer(np.arange(length(span)), 2 * frequencies)
    steps += first
    steps -= steps // period * period
    angles = np.multiply(steps - 2 * size, np.pi / (2 * size), dtype=dtype)
    return np.asarray(-np.cos(angles, out=angles))
