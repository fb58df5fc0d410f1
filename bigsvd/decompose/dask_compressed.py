"""Dask's own randomised SVD, ``dask.array.linalg.svd_compressed``, repeated until it meets ``tol``.

A run with q power steps takes 2q + 2 passes, and a sweep then checks it. Dask cannot go on from an
earlier answer, so a run that falls short is followed by a longer or a wider one. Unlike
``compressed``, it holds a few m x k matrices.
"""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from bigsvd.blocks.source import Array
from bigsvd.decompose import compressed, dask_matrix, iteration
from bigsvd.decompose.compressed import width_for
from bigsvd.decompose.operator import Operator
from bigsvd.decompose.problem import Estimate, Problem, Spectrum
from bigsvd.execution.planner import Cost, Schedule
from bigsvd.statistics.moments import TINY

FEWEST_PASSES = 4
NARROWEST = 20
"""Dask never iterates on fewer vectors."""
USUAL_RATIO = 0.5
"""The last singular value of the block over the last wanted one, until a run has shown it."""


def estimate(problem: Problem, room: int) -> Estimate:
    dask_matrix.require_passes(problem, "dask_compressed", FEWEST_PASSES)
    layout, size = problem.source.layout, problem.dtype.itemsize
    m, n = layout.shape
    # Each vector has its place in the old Q, the new one and the chunks' own, and in partial sums.
    vector_bytes = (3 * m + (8 + 2 * int(np.log2(m))) * n) * size
    own = compressed.estimate(problem, room)
    width = _width(problem.target.expected(min(m, n)), problem)
    capacity = max(min(own.capacity, room // (4 * vector_bytes)), width)
    height = dask_matrix.chunk_height(problem, capacity, stay_sparse=True)
    chunk_row = problem.source.total_bytes // m * 4 if layout.sparse else n * (size + 1)
    cost = Cost(
        shared=dask_matrix.LIBRARY_BYTES + capacity * vector_bytes,
        task=capacity * n * 56 + 96 * n + height * (2 * chunk_row + capacity * 48),
        row=2 * chunk_row + capacity * 48,
        strip=None if layout.sparse else height,
        copies=own.cost.copies or 1,  # A block waits until its last chunk is cut from it.
        driver=dask_matrix.LIBRARY_BYTES + capacity * n * 56,
        passes=2 * _steps(problem.tol, USUAL_RATIO) + FEWEST_PASSES,
        all_threads=True,
    )
    return replace(own, cost=cost, capacity=capacity)


def solve(problem: Problem, schedule: Schedule, capacity: int) -> Spectrum:
    operator = Operator(problem, schedule, "dask_compressed")
    operator.measure()
    standardizer, shape = problem.standardizer(operator.moments), problem.source.shape
    width = _width(problem.target.expected(min(shape)), problem)
    steps, limit = _steps(problem.tol, USUAL_RATIO), problem.max_passes or iteration.MOST_PASSES
    while True:
        most_steps = (limit - operator.passes - 3) // 2
        if most_steps >= 0 or operator.passes == 1:  # else the check uses up the last passes
            steps = max(min(steps, most_steps), 0) * (width < min(shape))
            run, passes = partial(_run, width, steps, problem.seed), 2 * steps + 2
            values, vectors = dask_matrix.apply_to_matrix(
                run, operator, standardizer, width=capacity, passes=passes, stay_sparse=True
            )
        given = values**2
        triangle, image = operator.project(vectors)
        _, values, vectors = np.linalg.svd(image, full_matrices=False)
        squares, ritz = values**2, np.linalg.svd(triangle, compute_uv=False) ** 2
        # Dask's values and the check's two are half a pass apart, which shows the pace.
        convergence = iteration.Convergence([(given, given), (ritz, given)])
        shortfall, noise, crowded = compressed.errors_of(
            operator, squares, ritz, convergence, capacity
        )
        spectrum, finished = iteration.assess(operator, squares, shortfall, noise)
        rank = spectrum.rank
        if finished:
            return replace(spectrum, vectors=vectors[:rank])
        if width < min(_width(rank, problem), capacity):
            width = min(_width(rank * 3 // 2, problem), capacity)
        elif not spectrum.settled and ritz.sum() > 0.999 * squares.sum():
            raise iteration.out_of_room(operator, squares)
        elif crowded[rank - 1]:
            width = capacity
        else:
            wanted = float((problem.allowed(spectrum.values) / spectrum.errors.clip(TINY)).min())
            more = _steps(wanted / 4, values[-1] / max(values[rank - 1], TINY))
            steps += min(max(more, steps // 2, 1), 8 * steps + 8)


def _width(rank: int, problem: Problem) -> int:
    limit = min(problem.source.shape)
    return min(max(width_for(rank, limit), NARROWEST), limit)


def _steps(factor: float, ratio: float) -> int:
    """Return the power steps that shrink an error by ``factor``. Each does so by ``ratio`` ** 4."""
    return int(np.ceil(np.log(max(factor, TINY)) / (4 * np.log(np.clip(ratio, 1e-8, 0.999)))))


def _run(width: int, steps: int, seed: int, matrix: Any) -> tuple[Array, Array]:
    """Return Dask's singular values, shape (width,), and right vectors, shape (width, n)."""
    import dask.array as da

    # Without ``compute``, Dask would hold every chunk from one power step to the next.
    options = {"iterator": "QR", "n_oversamples": 0, "compute": True, "coerce_signs": False}
    found = da.linalg.svd_compressed(matrix, width, n_power_iter=steps, seed=seed, **options)
    values, vectors = da.compute(*found[1:])
    return values.astype(np.float64), vectors
