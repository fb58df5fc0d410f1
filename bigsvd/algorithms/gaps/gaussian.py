"""A normal distribution with a full covariance, by EM (Dempster, Laird and Rubin, 1977).

Each row solves only for its own gaps, against the precision matrix; rows with as many gaps are
solved together. One sweep a round, and a few n x n matrices of memory.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from bigsvd.algorithms.gaps.method import Sweeps
from bigsvd.blocks.arithmetic import dense, observed, strips
from bigsvd.blocks.source import Array, Block, Source, regular_cuts, spans
from bigsvd.execution.planner import Cost
from bigsvd.execution.sweep import sweep

BATCH_CELLS = 200_000
LEAST_NOISE = 1e-9
SHRINKAGE = 1.0
"""The diagonal gains what each column's regression leaves, times this many columns per row."""


@dataclass(frozen=True, eq=False)
class Normal:
    offset: Array
    precision: Array

    @property
    def rank(self) -> int:
        return len(self.offset)

    @classmethod
    def restore(cls, arrays: dict[str, Array]) -> Normal:
        return cls(**arrays)

    def take(self, columns: slice | Array) -> Normal:
        covariance = np.linalg.inv(self.precision)[columns][:, columns]
        return Normal(self.offset[columns], np.linalg.inv(covariance))

    def estimate(self, block: Array, spread: bool) -> Array:
        filled, pull, gaps = self._begin(block)
        for rows, columns, cells in _batches(gaps):
            systems = self.precision.take(cells)
            if spread:
                filled[rows, columns] = np.einsum("bii->bi", np.linalg.inv(systems))
            else:
                filled[rows, columns] = np.linalg.solve(systems, pull[rows, columns, None])[..., 0]
        return filled.clip(0) if spread else filled + self.offset

    def at(self, block: Block, rows: Array, columns: Array, spread: bool) -> Array:
        wanted, rows = np.unique(rows, return_inverse=True)
        return np.asarray(self.estimate(dense(block[wanted], True), spread)[rows, columns])

    def expected_scatter(self, block: Array) -> Array:
        """Of the rows about ``offset``, each with a 1 appended. Rows with no cell are left out."""
        filled, pull, gaps = self._begin(block[~np.isnan(block).all(axis=1)])
        n = self.rank
        doubt = np.zeros(n * n)
        for rows, columns, cells in _batches(gaps):
            covariance = np.linalg.inv(self.precision.take(cells))
            filled[rows, columns] = np.einsum("bij,bj->bi", covariance, pull[rows, columns])
            np.add.at(doubt, cells.ravel(), covariance.ravel())
        scatter = np.empty((n + 1, n + 1))
        scatter[:n, :n] = filled.T @ filled + doubt.reshape(n, n)
        scatter[n, :n] = scatter[:n, n] = filled.sum(axis=0)
        scatter[n, n] = len(filled)
        return scatter

    def _begin(self, block: Array) -> tuple[Array, Array, Array]:
        gaps = np.isnan(block)
        centred = block - self.offset
        centred.put(np.flatnonzero(gaps), 0)
        return centred, centred @ -self.precision, gaps


def _batches(gaps: Array) -> Iterator[tuple[Array, Array, Array]]:
    """Rows that have the same number of gaps, those gaps, and their cells in an n x n matrix."""
    counts, n = gaps.sum(axis=1), gaps.shape[1]
    order = np.argsort(counts, kind="stable")
    columns = np.flatnonzero(gaps[order]) % n
    sizes, firsts = np.unique(counts[order], return_index=True)
    for size, rows in zip(sizes.tolist(), np.split(order, firsts)[1:], strict=True):
        theirs, columns = columns[: size * len(rows)], columns[size * len(rows) :]
        for part in spans(regular_cuts(len(rows), BATCH_CELLS // size**2)) if size else ():
            batch = theirs.reshape(-1, size)[part]
            yield rows[part, None], batch, batch[:, :, None] * n + batch[:, None, :]


@dataclass(frozen=True)
class Gaussian:
    rank: int
    """The number of columns."""
    name: str = "gaussian"
    restore = staticmethod(Normal.restore)

    def cost(self, source: Source, wide: bool) -> Cost:
        square = (self.rank + 1) ** 2 * 8
        return Cost(
            shared=2 * square,
            task=7 * square + min(BATCH_CELLS, source.shape[0] * self.rank**2) * 24,
            row=self.rank * 36,
            strip=max(400_000 // self.rank, 1024),
            driver=8 * square,
            passes=5,
        )

    def start(self, sample: Block, simpler: Normal | None) -> Normal:
        """From the covariances of the pairs that are observed together, made positive."""
        mask, values = observed(sample)
        values, vectors = np.linalg.eigh(values.T @ values / (mask.T @ mask).clip(1))
        values = values.clip(0) + max(-values[0] / 2, 1e-3)
        return Normal(np.zeros(self.rank), vectors / values @ vectors.T)

    def refit(self, model: Normal, data: Sweeps) -> Normal:
        kernel = partial(_scatter_of_block, model=model, height=data.schedule.strip)
        scatter = sweep(data.source, data.schedule, kernel, title=data.title)
        rows = max(scatter[-1, -1], 1)
        step = scatter[-1, :-1] / rows
        covariance = scatter[:-1, :-1] / rows - np.outer(step, step)
        left = 1 / model.precision.diagonal()
        ridge = min(SHRINKAGE * self.rank / rows, 0.9) * np.sqrt(left * np.median(left))
        covariance += np.diag(ridge + LEAST_NOISE)
        precision = np.linalg.inv(covariance)
        return Normal(model.offset + step, (precision + precision.T) / 2)


def _scatter_of_block(block: Block, start: int, *, model: Normal, height: int) -> Array:
    return np.asarray(
        sum(model.expected_scatter(dense(strip)) for _, strip in strips(block, height))
    )
