"""A normal distribution with a full covariance, by EM (Dempster, Laird and Rubin, 1977).

Each row solves only for its own gaps, against the precision matrix, or for its observed cells if
those are fewer. One sweep a round, and a few n x n matrices of memory.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from bigsvd.blocks.arithmetic import dense, observed, strips
from bigsvd.blocks.source import Array, Block, Source
from bigsvd.execution.planner import Cost
from bigsvd.execution.sweep import sweep
from bigsvd.imputation.method import Sweeps
from bigsvd.imputation.systems import inverses, memory_order, solutions

BATCH_CELLS = 120_000
"""The cells of the systems that are solved at once; or half those of the rows, if that is more."""
SPARE = 3
"""Independent columns that rows take as further gaps, so that there are fewer sizes of system."""
STEADY = 3e6
"""Up to about this condition number, a difference of covariances keeps several digits."""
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
        if not spread:
            return np.asarray(self._completed(block, None)[:, :-SPARE] + self.offset)
        variance = np.zeros((len(block), self.rank + SPARE))
        marked = np.pad(np.isnan(block), ((0, 0), (0, SPARE)))
        places, counts = _topped_up(marked)
        for among, cells in _batches(places, counts, marked.shape[1]):
            covariance = inverses(_taken(self._precision, cells))
            variance.reshape(-1)[places[among]] = np.einsum("bii->bi", covariance)
        return variance[:, :-SPARE].clip(0)

    def at(self, block: Block, rows: Array, columns: Array, spread: bool) -> Array:
        wanted, rows = np.unique(rows, return_inverse=True)
        return np.asarray(self.estimate(dense(block[wanted], True), spread)[rows, columns])

    def expected_scatter(self, block: Array) -> Array:
        """Of the rows about ``offset``, each with a 1 appended. Rows with no cell are left out."""
        n, suspects = self.rank, np.flatnonzero(np.isnan(block[:, 0]))
        if len(empty := suspects[np.isnan(block[suspects]).all(axis=1)]):
            block = np.delete(block, empty, axis=0)
        scatter = np.zeros((n + SPARE, n + SPARE))
        filled = self._completed(block, scatter)
        filled[:, n], scatter[n, :], scatter[:, n] = 1, 0, 0
        scatter += filled.T @ filled
        return scatter[: n + 1, : n + 1]

    def _completed(self, block: Array, doubt: Array | None) -> Array:
        """The rows about ``offset``, filled. The fills' covariances are added to ``doubt``."""
        filled = np.zeros((len(block), self.rank + SPARE))
        np.subtract(block, self.offset, out=filled[:, :-SPARE])
        gaps = np.isnan(filled)
        thin = np.flatnonzero(_counts(gaps) > self._most_gaps)
        seen, cells = ~gaps[thin], np.nan_to_num(filled[thin])
        gaps[thin] = False
        filled[thin] = 0
        places, counts = _topped_up(gaps)
        filled.reshape(-1)[places] = 0
        pull = -(filled @ self._precision).take(places)
        filled.reshape(-1)[places] = _solved(self._precision, places, counts, pull, doubt)
        if len(thin):
            filled[thin] = self._regressed(cells, seen, doubt)
        return filled

    def _regressed(self, cells: Array, seen: Array, doubt: Array | None) -> Array:
        """``_completed`` by way of the observed cells' covariance, for rows that have few."""
        covariance, (places, counts) = self._covariance, _topped_up(seen)
        known = None if doubt is None else np.zeros_like(doubt)
        cells.reshape(-1)[places] = _solved(covariance, places, counts, cells.take(places), known)
        if doubt is not None:
            doubt += len(cells) * covariance - covariance @ known @ covariance
        return np.asarray(cells @ covariance)

    @cached_property
    def _most_gaps(self) -> int:
        """Rows with more are solved for their observed cells, if that keeps enough digits."""
        steady = self.rank * self.precision.diagonal().max() < STEADY
        return max(self.rank // 2, 12) if steady else self.rank

    @cached_property
    def _precision(self) -> Array:
        padded = np.eye(self.rank + SPARE)
        padded[:-SPARE, :-SPARE] = self.precision
        return padded

    @cached_property
    def _covariance(self) -> Array:
        return np.linalg.inv(self._precision)

    def filling_bytes(self, rows: int, columns: int) -> int:
        return 32 * (columns + SPARE) ** 2 + 32 * min(BATCH_CELLS, rows * columns**2)

    def __reduce__(self) -> tuple[type[Normal], tuple[Array, Array]]:
        return Normal, (self.offset, self.precision)


def _counts(marked: Array) -> Array:
    return np.asarray(np.einsum("ij->i", marked.view(np.uint8), dtype=np.int32))


def _topped_up(marked: Array) -> tuple[Array, Array]:
    """The flat positions of the marked cells and of the spare ones; and how many each row has."""
    counts = _counts(marked[:, :-SPARE])
    extra = -counts % (SPARE + 1) * (counts > 2)
    marked[:, -SPARE:] = np.arange(SPARE) < extra[:, None]
    return np.flatnonzero(marked), counts + extra


def _solved(
    matrix: Array, places: Array, counts: Array, right: Array, total: Array | None
) -> Array:
    """Each row's system is ``matrix`` at its columns. Their inverses are added to ``total``."""
    found = np.empty(len(places))
    for among, cells in _batches(places, counts, len(matrix)):
        systems = _taken(matrix, cells)
        if total is None:
            found[among] = solutions(systems, _taken(right, among))
            continue
        inverse = inverses(systems)
        found[among] = np.einsum("bij,bj->bi", inverse, _taken(right, among))
        in_step = inverse if cells.flags.c_contiguous else inverse.T
        np.add.at(total.reshape(-1), cells.ravel("K"), in_step.ravel())
    return found


def _batches(places: Array, counts: Array, width: int) -> Iterator[tuple[Array, Array]]:
    """For rows with equally many ``places``: which of those, and their pairs' cells in a square."""
    firsts, most = counts.cumsum() - counts, max(BATCH_CELLS, len(counts) * width // 2)
    for size in (np.flatnonzero(np.bincount(counts)[1:]) + 1).tolist():
        alike = np.flatnonzero(counts == size)
        step = -(-len(alike) // -(-len(alike) * size**2 // most))
        order = memory_order(step, size)
        for first in range(0, len(alike), step):
            rows = alike[first : first + step, None]
            among = np.add(firsts[rows], np.arange(size), order=order)
            columns = _taken(places, among) - rows * width
            yield among, np.add(columns[:, :, None] * width, columns[:, None, :], order=order)


def _taken(values: Array, positions: Array) -> Array:
    """``values.take(positions)``, in the memory order of ``positions``."""
    return values.take(positions) if positions.flags.c_contiguous else values.take(positions.T).T


@dataclass(frozen=True)
class Gaussian:
    rank: int
    """The number of columns."""
    name: str = "gaussian"
    restore = staticmethod(Normal.restore)

    def cost(self, source: Source, wide: bool) -> Cost:
        square = (self.rank + 1) ** 2 * 8
        return Cost(
            shared=4 * square,
            task=7 * square + min(BATCH_CELLS, source.shape[0] * self.rank**2) * 40,
            row=(self.rank + SPARE) * 60,
            strip=max(1_000_000 // self.rank, 1024),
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
