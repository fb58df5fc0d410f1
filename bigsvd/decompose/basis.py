"""An orthonormal block Krylov basis of a symmetric matrix M, and M's eigenvalues from it."""

from dataclasses import dataclass

import numpy as np

from bigsvd.blocks.source import Array, regular_edges, spans
from bigsvd.statistics.moments import EPS, TINY


@dataclass(frozen=True, eq=False)
class Extraction:
    """Two estimates of the eigenvalues of M, largest first. Both approach from below."""

    ritz: Array
    nystrom: Array
    noise: Array
    """How far rounding may have moved each value."""
    ritz_vectors: Array
    nystrom_vectors: Array
    """Both kinds of eigenvectors are columns, in the coordinates of the basis."""


class Basis:
    """Rows Q with ``Q[:done] @ M = H.T @ Q[:size]``, for a symmetric M known only by products.

    Rows ``done`` to ``size`` are the block whose product is wanted next. Holding the coefficients
    H in place of the products halves the memory.
    """

    def __init__(self, start: Array, capacity: int, random: np.random.Generator) -> None:
        self.width, n = start.shape
        self.rows = np.empty((min(capacity, n), n), start.dtype)
        self.random = random
        self.done, self.size = 0, self.width
        self.rows[: self.width] = orthonormal(start, self.rows[:0], random)
        self.coefficients = np.zeros((self.width, 0))

    @property
    def pending(self) -> Array:
        return self.rows[self.done : self.size]

    @property
    def exhausted(self) -> bool:
        """Whether the basis spans the whole space, so that its eigenvalues are final."""
        return self.done == int(self.rows.shape[1])

    @property
    def full(self) -> bool:
        """Whether there is no room for another block without a ``restart``."""
        return bool(min(self.size + self.width, self.rows.shape[1]) > len(self.rows))

    def absorb(self, product: Array) -> None:
        """Take ``pending @ M``, and make the next pending block from what is new in it."""
        known, n = self.rows[: self.size], self.rows.shape[1]
        magnitude = float(np.abs(product).max()) or 1.0  # keeps float32 squares in range
        product = np.divide(product, magnitude, dtype=known.dtype, order="C")
        inside = known @ product.T
        product -= inside.T @ known
        count = min(self.width, n - self.size)
        seeds = product if count == len(product) else np.zeros((count, n), known.dtype)
        fresh = orthonormal(seeds, known, self.random)
        self.rows[self.size : self.size + count] = fresh
        column = np.vstack([inside, fresh @ product.T], dtype=np.float64) * magnitude
        self.coefficients = np.hstack([np.pad(self.coefficients, ((0, count), (0, 0))), column])
        self.done, self.size = self.size, self.size + count

    def ritz(self, count: int) -> tuple[Array, Array, Array]:
        """Return the leading Ritz values, their vectors in the basis, and their residual norms."""
        square, coupling = self.coefficients[: self.done], self.coefficients[self.done :]
        values, vectors = _leading((square + square.T) / 2, count)
        return values, vectors, np.linalg.norm(coupling @ vectors, axis=0)

    def extract(self) -> Extraction:
        """Return both estimates of the leading ``done`` eigenpairs, with no further product."""
        square, coupling = self.coefficients[: self.done], self.coefficients[self.done :]
        ritz, inner, _ = self.ritz(self.done)
        noise = self._noise(square, ritz, inner)
        # The Nyström approximation M Qᵀ (Q M Qᵀ)⁻¹ Q M, written in the basis itself.
        reach = coupling @ inner
        corner = reach / (ritz.clip(0) + noise) @ reach.T
        whole = np.block([[(square + square.T) / 2, coupling.T], [coupling, corner]])
        nystrom, outer = _leading(whole, self.done)
        return Extraction(ritz, nystrom, noise, inner, outer)

    def vectors(self, found: Extraction, count: int) -> Array:
        """Return the ``count`` leading Nyström vectors as rows, shape (count, n)."""
        weights = np.ascontiguousarray(found.nystrom_vectors[:, :count].T, self.rows.dtype)
        return np.asarray(weights @ self.rows[: self.size])

    def restart(self, found: Extraction, keep: int) -> None:
        """Keep only ``keep`` Ritz vectors and the pending block (Wu and Simon, 2000)."""
        kept, pending = found.ritz_vectors[:, :keep], self.size - self.done
        weights = np.ascontiguousarray(kept.T, self.rows.dtype)
        for columns in spans(regular_edges(self.rows.shape[1], 4096)):
            self.rows[:keep, columns] = weights @ self.rows[: self.done, columns]
        self.rows[keep : keep + pending] = self.pending
        coupling = self.coefficients[self.done :] @ kept
        self.coefficients = np.vstack([np.diag(found.ritz[:keep]), coupling])
        self.done, self.size = keep, keep + pending

    def restore(self, rows: Array, coefficients: Array) -> None:
        self.size, self.done = coefficients.shape
        self.rows[: self.size], self.coefficients = rows, coefficients

    def _noise(self, square: Array, ritz: Array, vectors: Array) -> Array:
        """Estimate each Ritz value's rounding error from the asymmetry of the computed Q M Qᵀ."""
        top = max(float(ritz[0]), TINY)
        skew, shares, ritz = (square - square.T) / top, vectors**2, ritz.clip(0) / top
        direct = 2 * np.sqrt(np.sum(shares * (skew**2 @ shares), axis=0))
        spill = np.linalg.norm(skew @ vectors, axis=0)
        indirect = spill**2 / np.maximum(ritz, spill).clip(TINY)
        relative = 4 * float(np.finfo(self.rows.dtype).eps) * ritz + 4 * EPS
        return np.asarray((direct + indirect + relative) * top + TINY)


def _leading(symmetric: Array, count: int) -> tuple[Array, Array]:
    values, vectors = np.linalg.eigh(symmetric)
    return values[::-1][:count], vectors[:, ::-1][:, :count]


def orthonormal(rows: Array, known: Array, random: np.random.Generator) -> Array:
    """Return orthonormal rows that span what ``rows`` add to ``known``, filled up with random ones.

    SVQB (Stathopoulos and Wu, 2002): only matrix products, repeated until nothing cancels.
    """
    eps = np.finfo(rows.dtype).eps
    rows = rows.copy()
    for attempt in range(12 if len(rows) else 0):
        before = np.linalg.norm(rows, axis=1)
        if attempt and len(known):
            rows -= (rows @ known.T) @ known
        norms = np.linalg.norm(rows, axis=1)
        if (lost := norms <= 8 * eps * before).any():
            rows[lost] = random.standard_normal((lost.sum(), rows.shape[1]), rows.dtype)
            continue
        rows /= norms[:, None]
        values, vectors = np.linalg.eigh((rows @ rows.T).astype(np.float64))
        # Mixing back through the vectors moves each row least, so small ones stay small. It is a
        # product of its own, or the rounding of the weakest directions would blur the strongest.
        whitening = vectors / np.sqrt(values.clip(eps * values[-1]))
        rows = whitening.T.astype(rows.dtype) @ rows
        rows = vectors.astype(rows.dtype) @ rows
        if attempt and values[0] > 0.5 and (norms > 0.5 * before).all():
            break
        if attempt >= 3:  # rounding alone is not bringing out new directions
            rows += random.standard_normal(rows.shape, rows.dtype) * eps
    return rows
