"""Randomised subspace iteration (Halko, Martinsson and Tropp, 2011), as in Dask's svd_compressed.

Each pass is one power step, with a QR factorisation on both sides, so small singular values keep
their digits. It takes more passes than block Krylov, and a basis of only the rank and a margin,
which grows while a cluster of values fills it.
"""

from dataclasses import replace

import numpy as np

from bigsvd.blocks.source import Array
from bigsvd.decompose import iteration
from bigsvd.decompose.iteration import CLUSTER, OVERSAMPLING, Convergence
from bigsvd.decompose.operator import Operator
from bigsvd.decompose.problem import Estimate, Problem, Spectrum
from bigsvd.execution import timings
from bigsvd.execution.checkpoint import Checkpoint
from bigsvd.execution.planner import Cost, Schedule

PASSES = 8
LAGGING = 5
"""This many values at the end of a block converge too slowly to judge the others by."""


def width_for(rank: int, n: int) -> int:
    """Return how many vectors to iterate on, for ``rank`` that are wanted."""
    return min(rank + max(OVERSAMPLING, rank // 2), n)


def estimate(problem: Problem, room: int) -> Estimate:
    layout, size = problem.source.layout, problem.dtype.itemsize
    m, n = layout.shape
    width = width_for(problem.target.expected(min(m, n)), n)
    capacity = min(max(room // (800 * n), width), 4 * width, n)
    if problem.target.from_data:
        capacity = min(max(room // (200 * n), width_for(1, n)), n)
    cost = Cost(
        shared=capacity * n * (8 + size) + 48 * n,
        task=capacity * n * 56 + 96 * n,
        row=capacity * 32 + (0 if layout.sparse else n * (2 * size + 10)),
        strip=None if layout.sparse else max(8 * width, 512, 2_000_000 // (n * size)),
        copies=2.5 if layout.sparse else 0,
        driver=capacity * n * 56,
        passes=PASSES,
    )
    products = 4 * m * n * size * timings.FLOP_SECONDS
    if layout.nnz is not None:
        products = layout.nnz * timings.SPARSE_PROJECTION_SECONDS
    each = width * (products + m * width * timings.THIN_QR_SECONDS)
    return Estimate(cost, each * PASSES, n * width**2 * timings.THIN_SVD_SECONDS * PASSES, capacity)


def solve(problem: Problem, schedule: Schedule, capacity: int) -> Spectrum:
    """Take power steps, and widen the block while the rank or a cluster reaches its end."""
    operator, (m, n) = Operator(problem, schedule, "compressed"), problem.source.shape
    random = np.random.default_rng(problem.seed)
    checkpoint, convergence = Checkpoint(f"compressed-{problem.dtype}-{n}"), Convergence()

    def start(rank: int, guess: Array | None) -> Array:
        rows = iteration.starting_rows(problem, min(width_for(rank, n), capacity), random, guess)
        return np.asarray(np.linalg.qr(rows.T)[0].T)

    saved = checkpoint.load()
    rank = problem.target.expected(min(m, n))
    vectors = saved["vectors"][:capacity] if saved else start(rank, problem.start)
    while True:
        triangle, image = operator.project(vectors)
        width = len(vectors)
        _, values, vectors = np.linalg.svd(image, full_matrices=False)
        squares, ritz = values**2, np.linalg.svd(triangle, compute_uv=False) ** 2
        shortfall, noise, crowded = errors_of(operator, squares, ritz, convergence, capacity)
        spectrum, finished = iteration.assess(operator, squares, shortfall, noise)
        if finished:
            return replace(spectrum, vectors=vectors[: spectrum.rank])
        if width < min(width_for(spectrum.rank, n), capacity):
            vectors, convergence = start(spectrum.rank * 3 // 2, vectors), Convergence()
        elif crowded[spectrum.rank - 1]:
            vectors, convergence = start(width, vectors), Convergence()
        elif not spectrum.settled and ritz.sum() > 0.999 * squares.sum():
            raise iteration.out_of_room(operator, squares)
        checkpoint.save({"vectors": vectors})


def errors_of(
    operator: Operator, squares: Array, ritz: Array, convergence: Convergence, capacity: int
) -> tuple[Array, Array, Array]:
    """Judge the ``squares`` of a block's singular values, which were ``ritz`` half a pass before.

    Return how far each may be too low, how far rounding may have moved it, and whether it is in a
    cluster that reaches the end of a block that could be wider.
    """
    problem, values, width = operator.problem, np.sqrt(squares), len(squares)
    rounding = 3 * float(np.finfo(problem.dtype).eps) * operator.magnitude(values[0])
    noise = rounding * (2 * values + rounding) / np.where(values < rounding, 2, 1)
    shortfall = convergence.errors(squares, ritz, noise)
    if width >= min(problem.source.shape):
        return np.zeros(width), noise, np.zeros(width, bool)
    last = max(width - LAGGING, 0)
    end, spread = squares[last] + shortfall[last], squares - squares[last]
    # Rounding can hide a slow rise. Of that, the part that is due to the end's own rise will pass.
    lasting, now = (
        np.where(values > 1e4 * rounding, _still_to_rise(squares, noise, level), noise)
        for level in (squares[last], end)
    )
    crowded = (spread < CLUSTER * squares) & (width < capacity)
    rising = _still_to_rise(squares, np.abs(squares - ritz), end)
    # A block that cuts through a cluster may have missed its top.
    shortfall = np.max([shortfall, rising, 2 * spread * crowded], axis=0)
    return shortfall + now - lasting, lasting, crowded


def _still_to_rise(squares: Array, step: Array, end: float) -> Array:
    """Return how far ``squares`` may still rise, given that half a pass has added ``step``.

    The pace is set by the distance to where the ``end`` of the block may yet rise. Within a cluster
    there is no distance, and the step is about the square of what remains.
    """
    distance = (squares - end).clip(0) / squares.clip(np.finfo(float).tiny)
    return np.asarray(np.minimum(2 * step / distance.clip(1e-12), 4 * np.sqrt(step * squares)))
