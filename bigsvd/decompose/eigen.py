"""Eigenpairs of a scatter matrix that is in memory: largest first, with the vectors as rows."""

from __future__ import annotations

import numpy as np

from bigsvd.blocks.source import Array
from bigsvd.decompose.basis import Basis

FEW_OF = 300
"""With at least this many columns, finding only the leading pairs can be the faster way."""
WIDTH = 16


def few(rank: int | None, n: int) -> bool:
    return rank is not None and n >= FEW_OF and rank < n / 6


def eigenpairs(scatter: Array, rank: int | None) -> tuple[Array, Array]:
    """The leading ``rank``, or all."""
    n = len(scatter)
    if rank is not None and (found := _by_iteration(scatter, rank)):
        return found
    if rank is None or n < 3 * FEW_OF:  # too small to repay loading SciPy
        values, vectors = np.linalg.eigh(scatter)
    else:
        from scipy.linalg import eigh

        values, vectors = eigh(scatter.T, subset_by_index=(n - rank, n - 1), check_finite=False)
    return values[::-1], vectors.T[::-1]


def _by_iteration(scatter: Array, rank: int) -> tuple[Array, Array] | None:
    """Block Krylov, to LAPACK's accuracy in the values. None once LAPACK would be quicker."""
    n = len(scatter)
    if n < 7 * rank + 350:
        return None
    random = np.random.default_rng(0)
    basis = Basis(random.standard_normal((WIDTH, n)), min(n // 2, 4 * rank + 200), random)
    while not basis.full:
        basis.absorb(basis.pending @ scatter)
        if basis.done < 2 * rank or basis.done % (2 * WIDTH):
            continue  # looking costs more than a step
        values, vectors, residuals = basis.ritz(rank)
        if residuals.max() <= max(1e-9 * values[-1], 1e-14 * values[0]):
            # A block finds at most WIDTH equal values; and small ones need all of LAPACK's digits.
            crowded = (values[WIDTH - 1 :] > 0.999 * values[: 1 - WIDTH]).any()
            if crowded or values[-1] < 1e-6 * values[0]:
                return None
            return values, vectors.T @ basis.rows[: basis.done]
    return None
