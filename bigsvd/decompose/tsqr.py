"""The SVD from the R of a tall-skinny QR factorisation (Demmel et al., 2012).

One pass, in float64, and a few n x n matrices of memory. As accurate as LAPACK's SVD.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from bigsvd.blocks.source import Block
from bigsvd.decompose.problem import FLOAT64, Estimate, Problem, Spectrum, value_errors
from bigsvd.decompose.rounding import rounding_of_squares
from bigsvd.execution import timings
from bigsvd.execution.planner import Cost, Schedule
from bigsvd.execution.sweep import sweep
from bigsvd.statistics.columns import centred_strips
from bigsvd.statistics.moments import EPS, Moments, column_squares, triangle


def estimate(problem: Problem, room: int) -> Estimate:
    layout = problem.source.layout
    m, n = layout.shape
    side = n if problem.prior else min(m + 1, n)
    cost = Cost(
        task=side * n * 8 * 8,
        row=n * (8 * 4 + (layout.dtype.itemsize if layout.sparse else 0)),
        strip=max(4 * n, 500_000 // (n * 8), 2048),
        copies=int(layout.sparse),
        driver=side * n * 8 * 10,
    )
    seconds = m * n * (side * timings.QR_SECONDS + timings.QR_CELL_SECONDS)
    return Estimate(cost, seconds, side**2 * n * timings.SVD_SECONDS)


def solve(problem: Problem, schedule: Schedule, capacity: int) -> Spectrum:
    kernel = partial(root_of, height=schedule.strip)
    moments = problem.all_moments(sweep(problem.source, schedule, kernel, title="tsqr"))
    if not np.isfinite(moments.sums_of_squares).all():
        raise OverflowError
    return spectrum_of(problem, moments)


def spectrum_of(problem: Problem, moments: Moments) -> Spectrum:
    """Return the spectrum from the root of ``moments``, with the errors that rounding leaves."""
    factors = problem.factors(moments)
    _, values, vectors = np.linalg.svd(moments.as_root() * factors, full_matrices=False)
    spectrum = problem.truncated(moments, values, vectors)
    k = spectrum.rank
    # Only rows seen before, and kept as a scatter matrix, bring rounding of that kind.
    inherited = rounding_of_squares(vectors[:k], values[:k] ** 2, moments, factors)
    errors = value_errors(values[:k] ** 2, inherited) + 8 * EPS * values[0]
    return replace(spectrum, errors=errors)


@np.errstate(over="ignore", invalid="ignore")
def root_of(block: Block, start: int, *, height: int) -> Moments:
    """Return the moments of a block, with the R of its rows less their own mean."""
    root = np.empty((0, block.shape[1]))
    for moments, strip in centred_strips(block, start, height, FLOAT64):  # noqa: B007
        root = triangle(root, strip)
    return replace(moments, squares=column_squares(root), root=root)
