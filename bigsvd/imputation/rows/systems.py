"""Solves many small positive definite systems at once, held in an array of shape (count, k, k).

LAPACK takes them one by one, and spends most of its time on getting started. Up to ``ACROSS``
unknowns it is quicker to take each step of one factorisation across all the systems, which is
quickest if they lie side by side in memory (Fortran order).
"""

from functools import cache
from typing import Literal

import numpy as np
from numpy.typing import DTypeLike

from bigsvd.blocks.source import Array, regular_edges, spans

ACROSS = 33
CACHED_CELLS = 300_000
"""About this many cells of systems stay in the processor's cache."""
ILL_CONDITIONED = 1e7
FEW_CELLS = 8_000
"""With fewer cells than this in all, NumPy's calls cost more than LAPACK's."""
triangle_indices = cache(np.tril_indices)


def memory_order(count: int, k: int) -> Literal["C", "F"]:
    """Return the memory order in which such systems are solved fastest."""
    return "F" if k <= ACROSS and count >= 64 + 4 * k else "C"


def inverses(systems: Array) -> Array:
    """Return the inverse of each system. It may overwrite ``systems``."""
    count, k, _ = systems.shape
    if systems.size < FEW_CELLS:
        return np.linalg.inv(systems)
    if systems.size > 2 * CACHED_CELLS and systems.flags.c_contiguous and count > 1:
        for part in spans(regular_edges(count, CACHED_CELLS // k**2)):
            systems[part] = inverses(systems[part])
        return systems
    if _suits_across(systems):
        return _inverted(_factored(systems)).T
    try:
        roots = _triangular_inverses(np.linalg.cholesky(systems))
    except np.linalg.LinAlgError:  # rounding has made a nearly singular one indefinite
        return np.linalg.inv(systems)
    return np.asarray(roots.mT @ roots.copy())  # NumPy's shortcut for XᵀX is slow on small ones


def inverses_across(systems: Array) -> tuple[Array, Array]:
    """Invert ``systems``, shape (k, k, count), in place. Also return their log determinants."""
    factors = _factored(systems.T)
    log_determinants = np.log(np.einsum("iib->ib", factors)).sum(axis=0)
    return _inverted(factors), log_determinants


def solutions(systems: Array, right: Array) -> Array:
    """Solve each system for its row of ``right``, shape (count, k). It may overwrite them."""
    # The answer to a nearly singular system would depend on the way, and so on the batch's size.
    if not _suits_across(systems) or np.einsum("bii->bi", systems).max(initial=0) > ILL_CONDITIONED:
        return np.asarray(np.linalg.solve(systems, right[..., None])[..., 0])
    a, x = _factored(systems), right.T.copy()
    for j in range(1, len(a)):
        x[j] -= np.einsum("pb,pb->b", a[j, :j], x[:j])
    x /= np.einsum("iib->ib", a)
    for j in reversed(range(len(a) - 1)):
        x[j] -= np.einsum("pb,pb->b", a[j + 1 :, j], x[j + 1 :])
    return np.asarray(x.T)


def margin(sums: Array) -> float:
    """Return the share by which to raise a diagonal, so that rounded ``sums`` stay positive."""
    return 8 * float(np.finfo(sums.dtype).eps)


def packed_size(k: int) -> int:
    return k * (k + 1) // 2


def pairs(rows: Array) -> Array:
    """Return the packed lower triangle of each row's outer product."""
    first, second = triangle_indices(rows.shape[1])
    products = _columns(rows, first)
    products *= _columns(rows, second)
    return products


def packed(systems: Array) -> Array:
    """Return the lower triangle of each system as one row, shape (count, k(k + 1) / 2)."""
    count, k, _ = systems.shape
    first, second = triangle_indices(k)
    return _columns(systems.reshape(count, k * k, order="A"), first * k + second)


def unpacked(triangles: Array, k: int, dtype: DTypeLike = float) -> Array:
    """Return symmetric k x k matrices from their packed lower triangles."""
    return _columns(triangles, _square_indices(k)).astype(dtype, copy=False)


@cache
def _square_indices(k: int) -> Array:
    high, low = np.maximum(*np.indices((k, k))), np.minimum(*np.indices((k, k)))
    return np.asarray(high * (high + 1) // 2 + low)


def _columns(rows: Array, positions: Array) -> Array:
    """Return ``rows[:, positions]``, in the memory order of ``rows``."""
    if rows.strides[0] < rows.strides[1]:
        return rows.T.take(positions.T, axis=0).T
    return rows.take(positions, axis=1)


def _suits_across(systems: Array) -> bool:
    count, k, _ = systems.shape
    return memory_order(count, k) == "F" and (systems.flags.f_contiguous or k <= 12)


def _factored(systems: Array) -> Array:
    """Return the LDLᵀ factors, shape (k, k, count): L below the diagonal, and DLᵀ in the rest."""
    a = np.ascontiguousarray(systems.T)
    for j in range(len(a)):
        if j:
            a[j, j:] -= np.einsum("pb,pib->ib", a[j, :j], a[:j, j:])
        np.divide(a[j, j + 1 :], a[j, j], out=a[j + 1 :, j])
    return a


def _inverted(a: Array) -> Array:
    """Turn the result of ``_factored`` into the inverses, in place and from the last row up."""
    for j in reversed(range(len(a))):
        below = -a[j + 1 :, j]
        row = np.einsum("pb,pib->ib", below, a[j + 1 :, j + 1 :], out=a[j, j + 1 :])
        a[j, j] = 1 / a[j, j] + np.einsum("pb,pb->b", below, row)
        a[j + 1 :, j] = row
    return a


def _triangular_inverses(lower: Array) -> Array:
    """Invert lower triangular matrices by halves, with both halves of each in one batch."""
    count, k, _ = lower.shape
    if k <= 8:
        across, found = lower.transpose(1, 2, 0).copy(), np.zeros((k, k, count), lower.dtype)
        diagonal = np.einsum("iib->ib", found)
        np.divide(1, np.einsum("iib->ib", across), out=diagonal)
        across *= -diagonal[:, None]
        for j in range(1, k):
            np.einsum("pb,pib->ib", across[j, :j], found[:j, :j], out=found[j, :j])
        return found.transpose(2, 0, 1).copy()
    h = (k + 1) // 2
    halves = _triangular_inverses(np.concatenate([lower[:, :h, :h], lower[:, -h:, -h:]]))
    whole: Array = np.zeros(lower.shape, lower.dtype)
    whole[:, -h:, -h:], whole[:, :h, :h] = halves[count:], halves[:count]
    np.matmul(whole[:, h:, h:], -(lower[:, h:, :h] @ halves[:count]), out=whole[:, h:, :h])
    return whole
