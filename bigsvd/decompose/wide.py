"""A wide matrix is swept by blocks of columns, each of which can be centred and scaled alone.

The methods see the transpose, so they find the left vectors; a second read gives the components.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from bigsvd.blocks import buffers
from bigsvd.blocks.arithmetic import dense, scaled_rows, sparse_moments, strips, times
from bigsvd.blocks.source import Array, Block, Source, regular_edges, spans
from bigsvd.blocks.views import View
from bigsvd.decompose.problem import Problem, Spectrum
from bigsvd.execution.planner import Cost, Schedule
from bigsvd.execution.sweep import stream
from bigsvd.statistics.moments import Moments, column_squares
from bigsvd.statistics.standardize import Standardizer


class Standardized(View):
    """``base``, whose rows are the problem's columns, with each row centred, scaled and weighted.

    Rows that stay sparse are not centred. Gaps and infinities stay where they are.
    """

    def __init__(self, base: Source, problem: Problem, stay_sparse: bool) -> None:
        super().__init__(base)
        nnz = base.layout.nnz if stay_sparse else None
        self.layout = replace(base.layout, dtype=problem.dtype, nnz=nnz)
        self.center, self.scale, self.weights = problem.center, problem.scale, problem.weights

    def read(self, rows: slice, columns: slice) -> Block:
        block = self.base.read(rows, self.all_columns)
        if self.layout.sparse and not self.scale and self.weights is None:
            return block
        return self.prepare(block, rows.start)[0]

    def prepare(self, block: Block, start: int) -> tuple[Block, Array, Array]:
        """The block prepared, with each row's mean and its sum of squares about that."""
        if self.layout.sparse:
            (mean, squares), count = sparse_moments(block.T), block.shape[1]
        else:
            block = dense(block)
            centred, mean, squares, count = _centred_rows(block, self.layout.dtype)
            block = centred if self.center else block.astype(self.layout.dtype, copy=False)
        if self.scale or self.weights is not None:
            factors = Standardizer.fit(Moments.of(count, mean, squares), scale=self.scale).factors
            if self.weights is not None:
                factors *= self.weights[start : start + len(mean)]
            block = scaled_rows(block, factors)
        return block, mean, squares

    def footprint(self, rows: slice, columns: slice) -> int:
        copies = 1.25 + (self.scale or self.weights is not None) + self.base.layout.sparse
        return self.base.footprint(rows, columns) + int(copies * self.nbytes(rows, columns))


def turned(problem: Problem, base: Source, stay_sparse: bool) -> Problem:
    """The problem for the left vectors, where ``base`` is the transpose of its source."""
    view = Standardized(base, problem, stay_sparse)
    center_rows = problem.center and view.layout.sparse
    return replace(
        problem, source=view, center=False, scale=False, weights=None, center_rows=center_rows
    )


def with_components(cost: Cost, shape: tuple[int, int], rank: int, itemsize: int) -> Cost:
    """``cost``, for a matrix of this ``shape``, with room for the second read and its result."""
    m, n = shape
    result = n * (rank * itemsize + 48)
    return replace(
        cost,
        shared=cost.shared + result + m * rank * 16,
        driver=max(cost.driver, result + n * rank * itemsize),
        passes=cost.passes + 1,
    )


def components(left: Spectrum, problem: Problem, schedule: Schedule, count: int) -> Spectrum:
    """The spectrum of the matrix itself, from that of the ``turned`` problem.

    Its moments hold a root of ``count`` rows: UᵀA, still scaled.
    """
    view = problem.source
    assert isinstance(view, Standardized)
    inner, n = left.moments, view.shape[0]
    vectors = left.vectors[:count]
    if problem.center_rows:
        vectors = vectors - vectors.mean(axis=1, keepdims=True)
    right = np.ascontiguousarray(vectors[:, ~inner.empty].T, view.layout.dtype)
    root = np.empty((right.shape[1], n), view.layout.dtype)
    mean, squares = np.empty(n), np.empty(n)

    def place(rows: slice, part: tuple[Array, Array, Array]) -> None:
        root[:, rows], mean[rows], squares[rows] = part

    kernel = partial(_images, view=view, right=right, seen=~inner.empty, height=schedule.strip)
    stream(view.base, schedule, kernel, place, title="components")
    empty = np.isnan(mean)
    root[:, empty] = mean[empty] = squares[empty] = 0
    moments = Moments(
        len(right),
        mean,
        np.zeros(n),
        squares,
        empty,
        empty_rows=int(inner.empty.sum()),
        root=root,
        centered=view.center,
    )
    vectors = _unit_rows(root[: len(left.values)], empty)
    return replace(left, vectors=vectors, moments=moments, passes=left.passes + 1)


def _images(
    block: Block, start: int, *, view: Standardized, right: Array, seen: Array, height: int
) -> tuple[Array, Array, Array]:
    parts = []
    for offset, strip in strips(block, height):
        prepared, mean, squares = view.prepare(
            strip if seen.all() else strip[:, seen], start + offset
        )
        parts.append((times(prepared, right), mean, squares))
    image, mean, squares = (np.concatenate(arrays) for arrays in zip(*parts, strict=True))
    return image.T, mean, squares


def _unit_rows(root: Array, empty: Array) -> Array:
    """Orthonormal rows along those of ``root``, which are orthogonal but for rounding."""
    largest = np.maximum(root.max(axis=1), -root.min(axis=1))
    rows: Array = root / np.where(largest, largest, 1)[:, None]
    overlap = (rows @ rows.T).astype(np.float64)
    norms = np.sqrt(overlap.diagonal())
    if norms.all() and (np.abs(overlap / np.outer(norms, norms)).sum(axis=1) < 1.5).all():
        mixing = np.linalg.inv(np.linalg.cholesky(overlap)).astype(rows.dtype)
        for columns in spans(regular_edges(rows.shape[1], 16384)):
            rows[:, columns] = mixing @ rows[:, columns]
        return rows
    # Some rows belong to singular values of zero, and are only noise.
    from scipy.linalg import qr

    live = ~empty if empty.any() else slice(None)
    rows[:, live] = qr(rows[:, live].T, mode="economic", overwrite_a=True)[0].T
    return rows


@np.errstate(invalid="ignore", over="ignore")
def _centred_rows(block: Array, dtype: np.dtype[Any]) -> tuple[Array, Array, Array, int]:
    """The rows less their means; those means; the rows' squares; and how many cells they have."""
    n = block.shape[1]
    shift = block[:, :: max(n // 16, 1)].mean(axis=1, dtype=dtype)
    centred = np.subtract(block, shift[:, None], out=buffers.empty_like(block, dtype))
    rest = centred @ np.ones(n, dtype) / n
    if not (odd := ~np.isfinite(rest)).any() or np.isnan(block[odd]).all():
        centred -= rest[:, None]
        squares = column_squares(centred.T).astype(np.float64)
        return centred, shift.astype(np.float64) + rest, squares, n
    # Go by the columns that have values. The census refuses any other gap.
    finite = np.isfinite(block)
    seen = finite.any(axis=0)
    if finite.all():
        raise OverflowError
    centred = block.astype(dtype)
    if not seen.any():
        return centred, np.zeros(len(block)), np.zeros(len(block)), 0
    inner, mean, squares, count = _centred_rows(np.where(finite, block, 0)[:, seen], dtype)
    centred[:, seen] = np.where(finite[:, seen], inner, centred[:, seen])
    return centred, mean, squares, count
