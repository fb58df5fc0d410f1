"""The SVD from the eigenvectors of AᵀA.

One pass, and a few n x n matrices of memory. Squaring halves the digits of small singular values;
the error estimate says when that matters.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from bigsvd.blocks import buffers
from bigsvd.blocks.arithmetic import dense
from bigsvd.blocks.source import Array, Block
from bigsvd.decompose.direct import all_moments, conclude, rounding_of_squares, strip_rows
from bigsvd.decompose.eigen import eigenpairs, few
from bigsvd.decompose.problem import Estimate, Problem, Spectrum, flop_seconds, value_errors
from bigsvd.execution.planner import Cost, Schedule
from bigsvd.statistics.columns import centred_strips, column_moments
from bigsvd.statistics.gaps import finite_rows
from bigsvd.statistics.moments import Moments

SPARSE_PRODUCT = 0.04
"""Below this density, multiplying the entries beats BLAS on strips that were made dense."""


def estimate(problem: Problem, room: int) -> Estimate:
    layout, size = problem.source.layout, problem.dtype.itemsize
    m, n = layout.shape
    partial_solve = _partial_rank(problem) is not None
    matrices = (3 if partial_solve and n >= 900 else 6) + 2 * (problem.prior is not None)
    cost = Cost(
        task=n * n * 28,
        row=n * (size + layout.sparse * layout.dtype.itemsize + 1),
        strip=strip_rows(n, size),
        copies=4 * layout.sparse,
        driver=matrices * n * n * 8,
        share=2 * n if layout.resident and not layout.sparse else 1,
    )
    seconds = m * n * (n * flop_seconds(problem.dtype) + 2e-10 * size)
    if layout.nnz is not None and layout.nnz < SPARSE_PRODUCT * m * n:
        seconds = layout.nnz * (2e-8 + 8e-9 * layout.nnz / m)
    return Estimate(cost, seconds, n**3 * (2e-11 if partial_solve else 1e-10))


def solve(problem: Problem, schedule: Schedule, capacity: int) -> Spectrum:
    kernel = partial(scatter_of, height=schedule.strip, dtype=problem.dtype)
    moments = all_moments(problem, schedule, kernel, "gram")
    factors = problem.factors(moments)
    scatter = moments.as_scatter()
    if (factors != 1).any():
        scatter = scatter * factors
        scatter *= factors[:, None]
    if not np.isfinite(scatter.diagonal()).all():
        raise OverflowError
    squares, vectors = eigenpairs(scatter, _partial_rank(problem))
    spectrum = conclude(problem, moments, np.sqrt(squares.clip(0)), vectors)
    k = len(spectrum.values)
    noise = rounding_of_squares(spectrum.vectors[:k], squares[:k], moments, factors)
    noise += (2 + np.sqrt(len(factors)) / 4) * np.finfo(float).eps * squares[0]
    # A share that is lost in the rounding cannot fix the rank.
    leave, resolution = problem.target.leave, 1000 * np.finfo(problem.dtype).eps
    settled = leave is None or leave > resolution or k == len(factors)
    return replace(spectrum, errors=value_errors(squares[:k], noise), settled=settled)


def too_rough(problem: Problem, sample: Array) -> bool:
    """Whether float32 would miss ``tol`` on a few of the rows, whose own Gram matrix is small."""
    rows = finite_rows(sample).astype(float)
    if len(rows) < 2:
        return False
    moments = column_moments(rows, 0, height=len(rows))
    factors = problem.factors(moments)
    rows = (rows - moments.mean * problem.center) * factors
    squares, left = eigenpairs(rows @ rows.T, None)
    values = np.sqrt(squares[: rows.shape[1]].clip(1e-16 * squares[0] + np.finfo(float).tiny))
    choice = problem.target.choose(values, squares.sum(), rows.shape, problem.zero(values))
    k = choice.rank if choice else len(values)
    rounding = np.finfo(np.float32).eps * moments.squares
    moments = replace(moments, rounding=rounding, centered=problem.center)
    noise = rounding_of_squares(left[:k] @ rows / values[:k, None], squares[:k], moments, factors)
    return bool((value_errors(squares[:k], noise) > problem.allowed(values[:k])).any())


@np.errstate(over="ignore", invalid="ignore")
def scatter_of(block: Block, start: int, *, height: int, dtype: np.dtype[Any]) -> Moments:
    m, n = block.shape
    if not isinstance(block, np.ndarray) and block.nnz < SPARSE_PRODUCT * m * n:
        return _sparse_scatter(block, start)
    scatter, product = np.zeros((n, n)), buffers.empty((n, n), dtype)
    for moments, strip in centred_strips(block, start, height, dtype):  # noqa: B007
        scatter += np.matmul(strip.T, strip, out=product)  # NumPy sees a syrk, and frees the GIL
    squares, limits = scatter.diagonal().copy(), np.finfo(dtype)
    underflow = m * float(limits.smallest_normal) * (moments.mean != 0)
    return replace(
        moments, squares=squares, scatter=scatter, rounding=float(limits.eps) * squares + underflow
    )


def _sparse_scatter(block: Any, start: int) -> Moments:
    moments = column_moments(block, start, height=0)
    block = block.astype(np.float64)
    scatter = dense(block.T @ block)
    rounding = np.finfo(float).eps * np.sqrt(moments.weight) * scatter.diagonal()
    scatter -= np.outer(moments.mean * moments.weight, moments.mean)
    return replace(moments, scatter=scatter, rounding=rounding)


def _partial_rank(problem: Problem) -> int | None:
    rank = problem.target.rank
    return rank if few(rank, problem.source.shape[1]) and not problem.all_vectors else None
