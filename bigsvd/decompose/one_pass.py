"""What the two one-pass methods, ``gram`` and ``tsqr``, share."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from bigsvd.blocks.source import Array, Block
from bigsvd.decompose.problem import LONG_SUM, Problem, Spectrum
from bigsvd.execution.planner import Schedule
from bigsvd.execution.sweep import sweep
from bigsvd.statistics.gaps import refuse_new_columns
from bigsvd.statistics.moments import Moments


def all_moments(
    problem: Problem, schedule: Schedule, kernel: Callable[[Block, int], Moments], title: str
) -> Moments:
    """Sweep the source with ``kernel``, and add the moments of any rows seen before."""
    moments = sweep(problem.source, schedule, kernel, title=title)
    if not problem.center:
        moments = moments.about_origin()
    if problem.prior is None:
        return moments
    refuse_new_columns(problem.prior, moments)
    return problem.prior + moments


def truncated(problem: Problem, moments: Moments, values: Array, vectors: Array) -> Spectrum:
    """Return the spectrum that keeps as many ``values`` as the target asks, with errors of zero."""
    total = float(moments.sums_of_squares @ problem.factors(moments) ** 2)
    choice = problem.target.choose(values, total, moments.shape, problem.zero(values))
    rank, reason = choice or (len(values), "")
    kept, others = values[:rank], values[rank:]
    complete = len(values) >= min(moments.shape)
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
