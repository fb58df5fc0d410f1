"""The SVD from the R of Dask's own tall-skinny QR factorisation, ``dask.array.linalg.tsqr``.

Three passes, in float64: one for the means, Dask's, and one that checks its answer.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from bigsvd.blocks.source import Array
from bigsvd.decompose import dask_matrix, tsqr
from bigsvd.decompose.operator import Operator
from bigsvd.decompose.problem import Estimate, Problem, Spectrum, value_errors
from bigsvd.execution.planner import Cost, Schedule
from bigsvd.statistics.moments import EPS
from bigsvd.statistics.standardize import Standardizer

PASSES = 3


def estimate(problem: Problem, room: int) -> Estimate:
    dask_matrix.require_passes(problem, "dask_tsqr", PASSES)
    (m, n), own = problem.source.shape, tsqr.estimate(problem, room)
    height = dask_matrix.chunk_height(problem, n)
    # At each level of Dask's tree, a chunk's worth of Rs waits to be stacked.
    levels = int(np.log2(m / height)) + 1
    cost = Cost(
        shared=dask_matrix.LIBRARY_BYTES + levels * height * n * 8,
        task=height * n * 8 * 6 + own.cost.task,
        row=n * 8 * 6,
        strip=height,
        copies=1,  # A block waits until its last chunk is cut from it.
        driver=dask_matrix.LIBRARY_BYTES + own.cost.driver,
        passes=PASSES,
        all_threads=True,
    )
    return replace(own, cost=cost, seconds=PASSES * own.seconds)


def solve(problem: Problem, schedule: Schedule, capacity: int) -> Spectrum:
    operator, n = Operator(problem, schedule, "dask_tsqr"), problem.source.shape[1]
    operator.measure()
    # The columns are scaled in R, so that the model keeps a root that it can update.
    centring = Standardizer.fit(operator.moments, problem.center, scale=False)
    root = dask_matrix.apply_to_matrix(_triangle, operator, centring, width=n, passes=1)
    spectrum = tsqr.spectrum_of(problem, replace(operator.moments, root=root))
    errors = spectrum.errors + _discrepancy(operator, spectrum)
    return replace(spectrum, errors=errors, passes=operator.passes)


def _triangle(matrix: Any) -> Array:
    import dask.array as da

    return np.asarray(da.linalg.tsqr(matrix)[1].compute())


def _discrepancy(operator: Operator, spectrum: Spectrum) -> Array:
    """Return how far the data contradict each singular value, beyond the rounding of this check.

    The vectors must give their values again, from both sides, and no variance may be missing.
    """
    values, shape = spectrum.values, operator.problem.source.shape
    sides = operator.project(spectrum.vectors[: spectrum.rank])
    found = [np.linalg.svd(side, compute_uv=False) for side in sides]
    off = np.abs(np.array(found) - values).max(axis=0)
    rounding = 16 * EPS * np.sqrt(sum(shape))
    off[off <= rounding * operator.magnitude(values[0])] = 0
    missing = abs(operator.total - values @ values - spectrum.remainder)
    if missing > rounding * operator.magnitude(operator.total**0.5) ** 2:
        off += value_errors(values**2, np.full(len(values), missing))
    return np.asarray(off)
