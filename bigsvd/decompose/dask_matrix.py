"""Hands the standardised matrix to a function of ``dask.array.linalg``, in chunks that suit it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from bigsvd.blocks.arithmetic import dense, scaled_rows, stack
from bigsvd.blocks.source import Array, Block
from bigsvd.decompose.operator import Operator
from bigsvd.decompose.problem import Problem
from bigsvd.errors import ParameterError
from bigsvd.execution.dask_arrays import on_dask_array
from bigsvd.execution.job import T
from bigsvd.execution.planner import BLOCK_BYTES
from bigsvd.statistics.standardize import Standardizer

LIBRARY_BYTES = 60_000_000
"""What importing ``dask.array`` takes, with the ``distributed`` that ``svd_compressed`` loads."""


def chunk_height(problem: Problem, width: int, stay_sparse: bool = False) -> int:
    """Return the rows to aim at in a chunk, for a QR factorisation that is ``width`` columns wide.

    Dask's ``tsqr`` gathers every chunk's R in one task, unless chunks have twice that many rows.
    A chunk that stays sparse must be large enough to repay its dense product, shape (n, width).
    """
    m, n = problem.source.shape
    rows = BLOCK_BYTES // (32 * n)
    if stay_sparse and problem.source.layout.sparse:
        wanted = max(BLOCK_BYTES // 4, n * width * problem.dtype.itemsize)
        rows = min(m * wanted // max(problem.source.total_bytes, 1), BLOCK_BYTES // (8 * width))
    return min(max(4 * width, rows, 1), m)


def require_passes(problem: Problem, method: str, fewest: int) -> None:
    """Refuse a ``max_passes`` that leaves no room for the means, Dask's work and the check."""
    if (limit := problem.max_passes) and limit < fewest:
        raise ParameterError(
            f"method={method} takes at least {fewest} passes, and max_passes={limit}; "
            "raise that, or use method=auto",
            "max_passes",
        )


def apply_to_matrix(
    function: Callable[[Any], T],
    operator: Operator,
    standardizer: Standardizer,
    *,
    width: int,
    passes: int,
    stay_sparse: bool = False,
) -> T:
    """Return ``function`` of the standardised matrix as a Dask array, and count its ``passes``."""
    problem = operator.problem
    make_chunk: Callable[[list[Block]], Any] = partial(_dense_chunk, standardizer, problem.dtype)
    if stay_sparse and problem.source.layout.sparse:
        make_chunk = partial(_sparse_chunk, standardizer, problem.dtype, problem.center_rows)
    operator.passes += passes
    return on_dask_array(
        function,
        problem.source,
        operator.schedule,
        make_chunk,
        dtype=problem.dtype,
        height=chunk_height(problem, width, stay_sparse),
        passes=passes,
        title=f"{operator.title} in Dask",
    )


def _dense_chunk(standardizer: Standardizer, dtype: np.dtype[Any], blocks: list[Block]) -> Array:
    """Return the blocks standardised. Their only gaps are whole rows or columns, which become 0."""
    chunk = np.concatenate([dense(block) for block in blocks], dtype=dtype)
    standardizer.apply(chunk, out=chunk)
    np.copyto(chunk, 0, where=np.isnan(chunk))
    return chunk


def _sparse_chunk(
    standardizer: Standardizer, dtype: np.dtype[Any], center_rows: bool, blocks: list[Block]
) -> SparseChunk:
    factors = standardizer.factors.astype(dtype)
    cells = stack(blocks).astype(dtype, copy=False)
    if (factors != 1).any():
        cells = scaled_rows(cells.T, factors).T
    m, n = cells.shape
    if center_rows:
        return SparseChunk(cells, cells @ np.full((n, 1), 1 / n, dtype), np.ones((1, n), dtype))
    means = (standardizer.mean * factors).astype(dtype)
    return SparseChunk(cells, np.ones((m, 1), dtype), means[None])


@dataclass(frozen=True, eq=False)
class SparseChunk:
    """The matrix ``cells - column @ row``, with as much of NumPy's interface as Dask's dot uses."""

    cells: Any
    column: Array
    row: Array

    __array_priority__ = 1

    def transpose(self) -> SparseChunk:
        return SparseChunk(self.cells.T, self.row.T, self.column.T)

    def __matmul__(self, other: Array) -> Array:
        return np.asarray(self.cells @ other - self.column @ (self.row @ other))

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        if function is np.transpose:
            return self.transpose()
        if function is np.tensordot:
            left, right = args
            return self @ right if left is self else (self.transpose() @ left.T).T
        return NotImplemented
