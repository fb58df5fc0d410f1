"""The SVD from the eigenvectors of AᵀA.

One pass, and a few n x n matrices of memory. Squaring halves the digits of small singular values;
the error estimate says when that matters.
"""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from bigsvd.blocks import buffers
from bigsvd.blocks.arithmetic import dense, stored_values
from bigsvd.blocks.source import Array, Block
from bigsvd.decompose.basis import Basis
from bigsvd.decompose.problem import LONG_SUM, Estimate, Problem, Spectrum, value_errors
from bigsvd.execution import timings
from bigsvd.execution.job import blas_threads
from bigsvd.execution.planner import Cost, Schedule
from bigsvd.execution.progress import reporting
from bigsvd.execution.sweep import sweep
from bigsvd.statistics.columns import centred_strips, column_moments
from bigsvd.statistics.moments import EPS, TINY, Moments

SPARSE_PRODUCT = 0.04
"""Below this density, multiplying the entries beats BLAS on strips that were made dense."""
SCIPY_COLUMNS = 900
"""With fewer columns, finding only some eigenpairs does not repay loading SciPy."""
WIDTH = 16
"""The vectors in a block, when the leading eigenpairs are found by iteration."""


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
        driver=matrices * n * n * 8,
        share=2 * n if layout.resident and not layout.sparse else 1,
    )
    seconds = m * n * size * (n * timings.FLOP_SECONDS + timings.CENTRE_SECONDS)
    if (nnz := layout.nnz) is not None and nnz < SPARSE_PRODUCT * m * n:
        seconds = nnz * (timings.SPARSE_ENTRY_SECONDS + timings.SPARSE_PAIR_SECONDS * nnz / m)
    solving = timings.LEADING_EIGH_SECONDS if leading else timings.EIGH_SECONDS
    return Estimate(cost, seconds, n**3 * solving)


def solve(problem: Problem, schedule: Schedule, capacity: int) -> Spectrum:
    kernel = partial(scatter_of, height=schedule.strip, dtype=problem.dtype)
    moments = problem.all_moments(sweep(problem.source, schedule, kernel, title="gram"))
    factors, scatter = problem.factors(moments), moments.as_scatter()
    if (factors != 1).any():
        scatter = scatter * factors
        scatter *= factors[:, None]
    if not np.isfinite(scatter.diagonal()).all():
        raise OverflowError
    squares, vectors = eigenpairs(scatter, _leading(problem))
    spectrum = problem.truncated(moments, np.sqrt(squares.clip(0)), vectors)
    k = spectrum.rank
    noise = rounding_of_squares(spectrum.vectors[:k], squares[:k], moments, factors)
    noise += (2 + np.sqrt(len(factors)) / 4) * EPS * squares[0]
    # A share that is lost in the rounding cannot fix the rank.
    share, resolution = problem.target.residual, 1000 * np.finfo(problem.dtype).eps
    settled = share is None or share > resolution or k == len(factors)
    return replace(spectrum, errors=value_errors(squares[:k], noise), settled=settled)


def rounding_of_squares(vectors: Array, squares: Array, moments: Moments, factors: Array) -> Array:
    """Return how far rounding in the scatter matrix may move each of its eigenvalues ``squares``.

    ``vectors`` holds their eigenvectors as rows, shape (k, n). Every entry may err a little in the
    worst direction. The far larger errors of long sums may be independent from entry to entry, or
    take the same share from all the entries.
    """
    rounding, total = moments.rounding * factors**2, moments.sums_of_squares @ factors**2
    worst, independent = (np.abs(vectors) @ np.sqrt(rounding)) ** 2, vectors**2 @ rounding
    alike = squares.clip(0) / (total or 1) * rounding.sum()
    return np.asarray(3 * worst + LONG_SUM * np.maximum(independent, alike))


def float32_falls_short(problem: Problem, schedule: Schedule) -> bool:
    """Return whether float32 misses ``tol`` on a sample of rows. False if sampling costs much."""
    source, (m, n) = problem.source, problem.source.shape
    count = min(150 + 3 * problem.target.expected(n), schedule.strip // 2)
    cheap = m * n > 150 * count**2 and (source.layout.resident or len(schedule.edges) > 40)
    if source.layout.sparse or count < 100 or not cheap:
        return False
    with reporting():
        rows = problem.sample(schedule, count)
    if len(rows) < 2:
        return False
    with blas_threads(1):
        moments = column_moments(rows, 0, height=len(rows))
        rounding = np.finfo(np.float32).eps * moments.squares
        moments = replace(moments, rounding=rounding, centered=problem.center)
        standardizer = problem.standardizer(moments)
        rows = standardizer.apply(rows.astype(float))
        squares, left = eigenpairs(rows @ rows.T, None)
        values = np.sqrt(squares[:n].clip(1e-16 * squares[0] + TINY))
        choice = problem.target.choose(values, squares.sum(), rows.shape, problem.zero(values))
        k = choice[0] if choice else len(values)
        vectors = left[:k] @ rows / values[:k, None]
        noise = rounding_of_squares(vectors, squares[:k], moments, standardizer.factors)
    return bool((value_errors(squares[:k], noise) > problem.allowed(values[:k])).any())


@np.errstate(over="ignore", invalid="ignore")
def scatter_of(block: Block, start: int, *, height: int, dtype: np.dtype[Any]) -> Moments:
    """Return the moments of a block, with its scatter matrix about its own mean."""
    m, n = block.shape
    if stored_values(block).size < SPARSE_PRODUCT * m * n:
        moments, block = column_moments(block, start, height=height), block.astype(np.float64)
        scatter = dense(block.T @ block)
        rounding = EPS * np.sqrt(m) * scatter.diagonal()
        scatter -= np.outer(moments.mean * m, moments.mean)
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


def eigenpairs(scatter: Array, rank: int | None) -> tuple[Array, Array]:
    """Return at least the ``rank`` largest eigenvalues, or all, with their vectors as rows."""
    n = len(scatter)
    if rank is not None and n >= 7 * rank + 350 and (found := _by_iteration(scatter, rank)):
        return found
    if rank is None or n < SCIPY_COLUMNS:
        values, vectors = np.linalg.eigh(scatter)
    else:
        from scipy.linalg import eigh

        values, vectors = eigh(scatter.T, subset_by_index=(n - rank, n - 1), check_finite=False)
    return values[::-1], vectors.T[::-1]


def _leading(problem: Problem) -> int | None:
    """Return how many leading eigenpairs to find, or None for all."""
    rank = problem.target.rank
    return rank if few_wanted(rank, problem.source.shape[1]) and not problem.all_vectors else None


def _by_iteration(scatter: Array, rank: int) -> tuple[Array, Array] | None:
    """Run block Krylov to LAPACK's accuracy in the values. Return None once LAPACK is quicker."""
    n, random = len(scatter), np.random.default_rng(0)
    basis = Basis(random.standard_normal((WIDTH, n)), min(n // 2, 4 * rank + 200), random)
    while not basis.full:
        basis.absorb(basis.pending @ scatter)
        if basis.done < 2 * rank or basis.done % (2 * WIDTH):
            continue  # Checking costs more than a step.
        values, vectors, residuals = basis.ritz(rank)
        if residuals.max() <= max(1e-9 * values[-1], 1e-14 * values[0]):
            # A block finds at most WIDTH equal values, and small ones need all of LAPACK's digits.
            crowded = (values[WIDTH - 1 :] > 0.999 * values[: 1 - WIDTH]).any()
            if crowded or values[-1] < 1e-6 * values[0]:
                return None
            return values, vectors.T @ basis.rows[: basis.done]
    return None
