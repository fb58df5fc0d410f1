"""The SVD from the eigenvectors of AᵀA.

One pass, and a few n x n matrices of memory. Squaring halves the digits of small singular values;
the error estimate says when that matters. A plan for float32 goes over to float64 where it must.
"""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from bigsvd.blocks import buffers
from bigsvd.blocks.arithmetic import COMPILER_BYTES, sparse_gram, stored_values
from bigsvd.blocks.narrow import InStrips
from bigsvd.blocks.source import Array, Block, band_bytes
from bigsvd.decompose.basis import Basis
from bigsvd.decompose.problem import FLOAT64, Estimate, Problem, Spectrum, value_errors
from bigsvd.decompose.rounding import Forecast, Probed, rounding_of_squares
from bigsvd.execution import timings
from bigsvd.execution.job import blas_threads
from bigsvd.execution.planner import Cost, Schedule
from bigsvd.execution.progress import reporting
from bigsvd.execution.sampling import sample_rows
from bigsvd.execution.sweep import sweep
from bigsvd.statistics.columns import centred_strips, column_moments
from bigsvd.statistics.moments import EPS, TINY, Moments

SPARSE_PRODUCT = 0.04
"""Below this density, multiplying the entries beats BLAS on strips that were made dense."""
SHORT_STRIP = 256
"""The rows to make dense at a time, where a block is denser than that and the whole is not."""
SCIPY_COLUMNS = 900
"""With fewer columns, finding only some eigenpairs does not repay loading SciPy."""
WIDTH = 16
"""The vectors in a block, when the leading eigenpairs are found by iteration."""
MARGIN = 0.8
"""The share of ``tol`` that the forecast of the error may take."""
PROBED_ROWS = 2000
"""Measuring lowers the bound by about the square root of the rows over this number."""


def estimate(problem: Problem, room: int) -> Estimate:
    layout, size = problem.source.layout, problem.dtype.itemsize
    m, n = layout.shape
    leading = _leading(problem) is not None
    matrices = (3 if leading and n >= SCIPY_COLUMNS else 6) + (2 if problem.prior else 0)
    cost = Cost(
        task=n * n * 28,
        row=n * (size + 1 + (layout.dtype.itemsize if layout.sparse else 0)),
        # A strip should stay in cache, and be tall enough to outweigh adding up the results.
        strip=max(4096, 500_000 // (n * size)),
        copies=4 if layout.sparse else 0,
        driver=max(matrices * n * n * 8, 0 if size == 8 else Forecast.cost(problem)[1]),
        share=2 * n if layout.resident and not layout.sparse else 1,
    )
    seconds, copies = m * n * size * n * timings.FLOP_SECONDS, size / layout.dtype.itemsize
    if layout.sparse:
        seconds, copies = seconds + m * n * size * timings.CENTRE_SECONDS, 0
    if _by_entries(problem):
        nnz = layout.nnz or 0
        cost = replace(cost, task=cost.task + SHORT_STRIP * cost.row, row=0, strip=None)
        seconds = nnz * (timings.SPARSE_ENTRY_SECONDS + timings.SPARSE_PAIR_SECONDS * nnz / m)
    serial = n**3 * (timings.LEADING_EIGH_SECONDS if leading else timings.EIGH_SECONDS)
    if problem.compiled:
        cost = replace(cost, shared=COMPILER_BYTES, copies=2, driver=cost.driver + COMPILER_BYTES)
        seconds = nnz * (timings.SPARSE_ENTRY_SECONDS / 2 + timings.NUMBA_PAIR_SECONDS * nnz / m)
        serial += timings.COMPILER_SECONDS
    return Estimate(cost, seconds, serial, copies=copies)


def solve(problem: Problem, schedule: Schedule, capacity: int) -> Spectrum:
    moments = problem.all_moments(_swept_moments(problem, schedule))
    factors, scatter = problem.factors(moments), moments.as_scatter()
    if (factors != 1).any():
        scatter = scatter * factors
        scatter *= factors[:, None]
    if not np.isfinite(scatter.diagonal()).all():
        raise OverflowError
    squares, vectors = eigenpairs(scatter, _leading(problem), problem.spare)
    spectrum = problem.truncated(moments, np.sqrt(squares.clip(0)), vectors)
    k = spectrum.rank
    noise = rounding_of_squares(spectrum.vectors[:k], squares[:k], moments, factors)
    noise += (2 + np.sqrt(len(factors)) / 4) * EPS * squares[0]
    settled = _resolves(problem, FLOAT64) or k == len(factors)
    return replace(spectrum, errors=value_errors(squares[:k], noise), settled=settled)


def ran_in_float64(moments: Moments) -> bool:
    """Return whether no block of these rows was multiplied in float32."""
    return bool(np.all(moments.rounding <= 1e4 * EPS * moments.sums_of_squares + TINY / EPS**2))


def _by_entries(problem: Problem) -> bool:
    """Return whether sparse blocks are to be multiplied as they are, and not made dense."""
    nnz, (m, n) = problem.source.layout.nnz, problem.source.shape
    return problem.compiled or (nnz is not None and nnz < SPARSE_PRODUCT * m * n)


def _swept_moments(problem: Problem, schedule: Schedule) -> Moments:
    """Return the moments of the source, each block in the cheapest way that should meet ``tol``.

    One forecast serves all blocks if its sample is cheap to read. Otherwise each makes its own.
    """
    source, layout, (m, n) = problem.source, problem.source.layout, problem.source.shape
    (count, memory, seconds), blocks = Forecast.cost(problem), len(schedule.edges) - 1
    blocks = max(blocks, m // schedule.strip) if isinstance(source, InStrips) else blocks
    reading = 0 if layout.resident else 2 * band_bytes(source) * timings.READ_SECONDS
    once = reading + seconds + timings.PASS_SECONDS / 2
    fits_a_task = count * blocks <= m and memory <= n * (n * 28 + schedule.strip * 4)
    shared = once < seconds * blocks or not fits_a_task
    saving = 4 * m * n * (n * timings.FLOP_SECONDS + timings.CENTRE_SECONDS)  # against float64
    if (
        problem.dtype == FLOAT64
        or (once if shared else seconds * blocks) > saving / 2
        or _by_entries(problem)
        or not _resolves(problem, np.float32)
    ):
        height = max(schedule.strip * problem.dtype.itemsize // 8, 1)
        height = min(height, SHORT_STRIP) if _by_entries(problem) else height
        exact = partial(scatter_of, height=height, dtype=FLOAT64, compiled=problem.compiled)
        return sweep(source, schedule, exact, title="gram")
    forecast = None
    if shared:
        with reporting(), blas_threads(1):
            forecast = Forecast.of(problem, sample_rows(source, schedule, count, problem.seed)[0])
    kernel = partial(_cheapest_scatter, problem, forecast, schedule.strip)
    return sweep(source, schedule, kernel, title="gram").bounded()


def _cheapest_scatter(
    problem: Problem, forecast: Forecast | None, height: int, block: Block, start: int
) -> Probed:
    """Return a block's moments from float32, with the rounding measured if need be, or float64.

    A block with an outlier, which no sample foresees, is multiplied again while it is at hand.
    """
    rows, m, count = block.shape[0], problem.source.shape[0], Forecast.cost(problem)[0]
    forecast = forecast or Forecast.of(problem, block[:: max(rows // count, 1)][:count])
    if forecast and forecast.excess(forecast.sample) < MARGIN * max(np.sqrt(m / PROBED_ROWS), 1):
        moments = scatter_of(block, start, height=height, dtype=np.dtype(np.float32))
        if (excess := forecast.excess(moments)) < MARGIN:
            return Probed(moments)
        if np.isfinite(excess):
            probed = Probed.of(block, moments)
            if forecast.excess(probed.bounded(shrink=np.sqrt(rows / m))) < MARGIN:
                return probed
            del probed
        del moments
    return Probed(scatter_of(block, start, height=max(height // 2, 1), dtype=FLOAT64))


def _resolves(problem: Problem, dtype: DTypeLike) -> bool:
    """Return False if the share of the variance that may be left out is lost in the rounding."""
    share = problem.target.residual
    return share is None or bool(share > 1000 * np.finfo(dtype).eps)


@np.errstate(over="ignore", invalid="ignore")
def scatter_of(
    block: Block, start: int, *, height: int, dtype: np.dtype[Any], compiled: bool = False
) -> Moments:
    """Return the moments of a block, with its scatter matrix about its own mean."""
    m, n = block.shape
    if compiled or stored_values(block).size < SPARSE_PRODUCT * m * n:
        moments, scatter = column_moments(block, start, height=height), sparse_gram(block, compiled)
        rounding = EPS * np.sqrt(m) * scatter.diagonal()
        scatter -= np.outer(moments.mean * m, moments.mean, buffers.empty((n, n), float))
        return replace(moments, scatter=scatter, rounding=rounding)
    scatter, product = np.zeros((n, n)), buffers.empty((n, n), dtype)
    for moments, strip in centred_strips(block, start, height, dtype):  # noqa: B007
        scatter += np.matmul(strip.T, strip, out=product)  # NumPy sees a syrk, and frees the GIL
    squares, limits = scatter.diagonal().copy(), np.finfo(dtype)
    underflow = np.where(moments.mean, m * float(limits.smallest_normal), 0)
    rounding = float(limits.eps) * squares + underflow
    return replace(moments, squares=squares, scatter=scatter, rounding=rounding)


def few_wanted(rank: int | None, n: int) -> bool:
    """Return whether finding only ``rank`` of n eigenpairs can be faster than finding all."""
    return rank is not None and n >= 300 and rank < n / 6


def eigenpairs(scatter: Array, rank: int | None, spare: int = 0) -> tuple[Array, Array]:
    """Return at least the ``rank`` largest eigenvalues, or all, with their vectors as rows.

    Up to ``spare`` more pairs follow, which may be rough.
    """
    n = len(scatter)
    if rank is not None and n >= 7 * rank + 350 and (found := _by_iteration(scatter, rank, spare)):
        return found
    if rank is None or n < SCIPY_COLUMNS:
        values, vectors = np.linalg.eigh(scatter)
    else:
        from scipy.linalg import eigh

        wanted = (max(n - rank - spare, 0), n - 1)
        values, vectors = eigh(scatter.T, subset_by_index=wanted, check_finite=False)
    return values[::-1], vectors.T[::-1]


def _leading(problem: Problem) -> int | None:
    """Return how many leading eigenpairs to find, or None for all."""
    rank = problem.target.rank
    return rank if few_wanted(rank, problem.source.shape[1]) and not problem.all_vectors else None


def _by_iteration(scatter: Array, rank: int, spare: int) -> tuple[Array, Array] | None:
    """Run block Krylov to LAPACK's accuracy in the values. Return None once LAPACK is quicker."""
    n, random = len(scatter), np.random.default_rng(0)
    basis = Basis(random.standard_normal((WIDTH, n)), min(n // 2, 4 * rank + 200), random)
    while not basis.full:
        basis.absorb(basis.pending @ scatter)
        if basis.done < 2 * rank or basis.done % (2 * WIDTH):
            continue  # Checking costs more than a step.
        found, vectors, residuals = basis.ritz(rank + spare)
        values = found[:rank]
        if residuals[:rank].max() <= max(1e-9 * values[-1], 1e-14 * values[0]):
            # A block finds at most WIDTH equal values, and small ones need all of LAPACK's digits.
            crowded = (values[WIDTH - 1 :] > 0.999 * values[: 1 - WIDTH]).any()
            if crowded or values[-1] < 1e-6 * values[0]:
                return None
            return found, vectors.T @ basis.rows[: basis.done]
    return None
