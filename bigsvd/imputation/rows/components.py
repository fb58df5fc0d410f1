"""Conditions many normal distributions on the observed cells of rows, all at once.

There are c components of n columns. Arrays hold the components along their last axis, so that each
step works on long contiguous runs. Rows go in batches of b that have the same number s of gaps.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from bigsvd.blocks.source import Array, regular_edges, spans
from bigsvd.imputation.rows.systems import inverses_across, packed_size, pairs, unpacked

BATCH_CELLS = 150_000
"""About this many numbers in each of a batch's arrays stay in the processor's cache."""


class Batch(NamedTuple):
    """What the observed cells of b rows say about their gaps, under each component."""

    rows: Array
    """The rows' positions in their block, shape (b,)."""
    columns: Array
    """The columns of their gaps, shape (s, b)."""
    known: Array
    """The rows, with zeros in their gaps and a last column of ones, shape (b, n + 1)."""
    responsibilities: Array
    """The probability of each component, shape (b, c)."""
    means: Array
    """Shape (s, b, c)."""
    covariances: Array
    """Shape (s, s, b, c)."""


class Components:
    """An ensemble of e mixtures of k normals each. It averages the mixtures' conditionals."""

    def __init__(
        self, weights: Array, means: Array, covariances: Array, dtype: DTypeLike = float
    ) -> None:
        """Take arrays of shape (e, k), (e, k, n) and (e, k, n, n), and the type to work in."""
        self.members, self.count, self.n = len(weights), weights.size, means.shape[-1]
        n, means = self.n, means.reshape(self.count, -1)
        precisions = np.linalg.inv(covariances.reshape(-1, n, n))
        # With a 1 appended to x, minus twice the log density is the quadratic form xᵀQx.
        forms = np.empty((n + 1, n + 1, self.count))
        forms[:n, :n] = precisions.T
        forms[n, :n] = forms[:n, n] = -np.einsum("cij,cj->ic", precisions, means)
        forms[n, n] = -np.einsum("ic,ci->c", forms[n, :n], means)
        forms[n, n] -= np.linalg.slogdet(precisions)[1] + 2 * np.log(weights.ravel())
        self.forms = forms.astype(dtype)

    def conditioned(self, block: Array) -> Iterator[Batch]:
        """Yield the posterior of every row of ``block``, in batches."""
        gaps, n = np.isnan(block), self.n
        known, counts = (
            np.ones((len(block), n + 1), self.forms.dtype),
            np.count_nonzero(gaps, axis=1),
        )
        known[:, :n] = np.where(gaps, 0, block)
        for size in np.flatnonzero(np.bincount(counts)).tolist():
            alike = np.flatnonzero(counts == size)
            height = max(BATCH_CELLS // max(self.count * max(size**2, n), packed_size(n + 1)), 1)
            for some in spans(regular_edges(len(alike), height)):
                rows = alike[some]
                columns = np.nonzero(gaps[rows])[1].reshape(len(rows), size).T
                yield self._batch(rows, columns, known[rows])

    def _batch(self, rows: Array, columns: Array, known: Array) -> Batch:
        (size, b), width, c = columns.shape, self.n + 1, self.count
        slopes = (known @ self.forms.reshape(width, -1)).reshape(b, width, c)
        distances = np.matmul(known[:, None], slopes)[:, 0]
        pull = slopes[np.arange(b), columns]
        systems = self.forms.reshape(-1, c).take(columns[:, None] * width + columns, axis=0)
        inverses, log_determinants = inverses_across(systems.reshape(size, size, b * c))
        covariances = inverses.reshape(size, size, b, c)
        means = -np.einsum("ijbc,jbc->ibc", covariances, pull)
        distances += np.einsum("ibc,ibc->bc", means, pull) + log_determinants.reshape(b, c)
        odds = distances.reshape(b, self.members, -1)
        odds -= odds.min(axis=2, keepdims=True)
        odds = np.exp(-0.5 * np.minimum(odds, 60))  # Products of tinier numbers are slow.
        odds /= odds.sum(axis=2, keepdims=True) * self.members
        return Batch(rows, columns, known, odds.reshape(b, c), means, covariances)

    def expected_scatter(self, block: Array) -> Array:
        """Return each component's expected XᵀX, shape (c, n + 1, n + 1), as ``Batch.known`` has X.

        Each row counts by its responsibilities, which add up to one in each mixture.
        """
        from scipy.sparse import csc_array

        width, c = self.n + 1, self.count
        seen, unseen = np.zeros((packed_size(width), c)), np.zeros((width * width, c))
        cross = np.zeros((width, width * c))
        for _, columns, known, shares, means, covariances in self.conditioned(block):
            seen += pairs(known).T @ shares
            if not (size := len(columns)):
                continue
            fills = np.zeros((len(known), width, c), known.dtype)
            fills[np.arange(len(known)), columns] = means * shares
            cross += known.T @ fills.reshape(len(known), -1)
            for i in range(size):
                covariances[i] += means[i] * means
            covariances *= shares
            cells = (columns[:, None] * width + columns).ravel()
            parts = np.ones(len(cells), known.dtype), cells, np.arange(len(cells) + 1)
            unseen += csc_array(parts, (width * width, len(cells))) @ covariances.reshape(-1, c)
        mixed = cross.reshape(width, width, c).T
        total = unpacked(seen.T, width) + unseen.T.reshape(c, width, width) + mixed + mixed.mT
        return np.asarray(total * self.members)
