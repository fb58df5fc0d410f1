"""What the two one-pass methods share."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from bigsvd.blocks.source import Array, Block
from bigsvd.decompose.problem import Problem, Spectrum
from bigsvd.execution.planner import Schedule
from bigsvd.execution.sweep import sweep
from bigsvd.statistics.gaps import refuse_new_columns
from bigsvd.statistics.moments import Moments

LONG_SUM = 256
"""How far a long sum may be off, in units of eps times its result.

BLAS adds up to about 512 terms in a row, and each addition can lose half an eps. The losses cancel
on most data, but not after an outlier, or along a one-hot column, where they all have one sign.
"""


def strip_rows(n: int, itemsize: int) -> int:
    """Small enough to stay in cache, and tall enough to outweigh adding up the results."""
    return max(4096, 500_000 // (n * itemsize))


def all_moments(
    problem: Problem, schedule: Schedule, kernel: Callable[[Block, int], Moments], title: str
) -> Moments:
    """The moments of the source's rows, with those of the rows seen before."""
    moments = sweep(problem.source, schedule, kernel, title=title)
    if not problem.center:
        moments = moments.about_origin()
    if problem.prior is None:
        return moments
    refuse_new_columns(problem.prior, moments)
    return problem.prior + moments


def conclude(problem: Problem, moments: Moments, values: Array, vectors: Array) -> Spectrum:
    """Cut a spectrum at the target. The caller fills in the errors."""
    total = float(moments.sums_of_squares @ problem.factors(moments) ** 2)
    shape = problem.shape(moments)
    choice = problem.target.choose(values, total, shape, problem.zero(values))
    rank, reason = (choice.rank, choice.reason) if choice else (len(values), "")
    kept, others = values[:rank], values[rank:]
    complete = len(values) >= min(shape)
    remainder = float(others @ others) if complete else max(total - float(kept @ kept), 0)
    return Spectrum(kept, np.zeros(rank), vectors, remainder, moments, 1, reason)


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
