"""Eigenpairs of a scatter matrix that is in memory: largest first, with the vectors as rows."""

from __future__ import annotations

import numpy as np

from bigsvd.algorithms.basis import Basis
from bigsvd.blocks.source import Array

FEW_OF = 300
"""With at least this many columns, finding only the leading pairs can be the faster way."""


def few(rank: int, n: int) -> bool:
    return n >= FEW_OF and rank < n / 6


def eigenpairs(scatter: Array, rank: int | None) -> tuple[Array, Array]:
    """The leading ``rank``, or all. ``scatter`` may be overwritten."""
    n = len(scatter)
    if rank is not None and (found := _by_iteration(scatter, rank)):
        return found
    if rank is None or n < 3 * FEW_OF:  # too small to repay loading SciPy
        values, vectors = np.linalg.eigh(scatter)
    else:
        from scipy.linalg import eigh

        wanted = (n - rank, n - 1)
        values, vectors = eigh(
            scatter.T, subset_by_index=wanted, overwrite_a=True, check_finite=False
        )
    return values[::-1], vectors.T[::-1]


def _by_iteration(scatter: Array, rank: int) -> tuple[Array, Array] | None:
    """Block Krylov, to LAPACK's accuracy in the values. None once LAPACK would be quicker."""
    n, width = len(scatter), rank + 6
    capacity = min(n // 3, 600)
    if capacity < 7 * width:
        return None
    random = np.random.default_rng(0)
    basis = Basis(random.standard_normal((width, n)), capacity, random)
    while not basis.full:
        basis.absorb(basis.pending @ scatter)
        values, vectors, residuals = basis.ritz(rank)
        if values[-1] < 1e-4 * values[0] and basis.done > 2 * width:
            return None  # small values need every digit that LAPACK can give
        if residuals.max() <= 1e-9 * values[-1]:
            return values, vectors.T @ basis.rows[: basis.done]
    return None
