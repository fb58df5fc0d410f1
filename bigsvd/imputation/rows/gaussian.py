"""The ``gaussian`` model: a normal distribution with a full covariance, fitted by EM.

Each row solves a system only for its own gaps, against the precision matrix, or for its observed
cells if those are fewer. It takes one sweep a round, and a few n x n matrices of memory. See
Dempster, Laird and Rubin (1977).
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from math import ceil

import numpy as np

from bigsvd.blocks.arithmetic import observed, observed_counts
from bigsvd.blocks.source import Array, Block
from bigsvd.execution.planner import Cost
from bigsvd.imputation.losses import rms
from bigsvd.imputation.model import GapModel, Problem, Stop, Sweeps, TrialPlan
from bigsvd.imputation.rows.systems import inverses, memory_order, solutions

MOST_COLUMNS, MOST_GAPS = 1024, 200
"""With more columns, or more gaps in a row, the model is too slow for ``auto`` to try."""
LOW_LEVERAGE, HIGH_LEVERAGE = 0.01, 0.7
"""Under the first, no smaller model can gain enough to be worth a trial. Over the second, there are
too few rows for this one."""
THIN, TOO_THIN = 0.5, 0.15
"""EM learns a column only as fast as the share of it that is observed."""
BATCH_CELLS = 120_000
"""The cells of the systems that are solved at once; or half those of the rows, if that is more."""
PADDING = 3
"""Independent extra columns. Rows take them as further gaps, so that systems have fewer sizes."""
WELL_CONDITIONED = 3e6
"""Up to about this condition number, a difference of covariances keeps several digits."""
MANY_COLUMNS, ROUGH_PRECISION = 40, 1000
"""With this many columns, and no precision above the second, a fit solves in float32."""
LEAST_NOISE = 1e-9
MOST_RAISED = 300
"""Shrinkage adds to an eigenvalue at most this multiple of itself, times the columns per row. With
many rows it can then fall to zero, as it must where a column is an exact sum of others."""


@dataclass(frozen=True, eq=False)
class Gaussian(GapModel):
    """The mean of the columns, shape (n,), and the inverse of their covariance, shape (n, n)."""

    offset: Array
    precision: Array
    stored = ("offset", "precision")
    has_posterior = True

    @property
    def rank(self) -> int:
        return len(self.offset)

    @classmethod
    def cost(cls, problem: Problem) -> Cost:
        m, n = problem.source.shape
        square = (n + 1) ** 2 * 8
        return Cost(
            shared=4 * square,
            task=7 * square + min(BATCH_CELLS, m * n**2) * 40,
            row=(n + PADDING) * 60,
            strip=max(1_000_000 // n, 1024),
            driver=8 * square,
            passes=5,
        )

    def filling_bytes(self, rows: int, columns: int, sparse: bool = False) -> int:
        return 32 * (columns + PADDING) ** 2 + 32 * min(BATCH_CELLS, rows * columns**2)

    @classmethod
    def plan_trial(cls, problem: Problem, sample: Block) -> TrialPlan:
        n, seen = sample.shape[1], observed_counts(sample, axis=1)
        seen, thinnest = seen[seen > 0], problem.thinnest
        # Leverage is the share by which having to estimate the covariance adds to squared errors.
        leverage = n * np.mean(1 / problem.counts.clip(1))
        in_sample = n * np.mean(1 / observed_counts(sample, axis=0).clip(1))
        quick = n <= MOST_COLUMNS and rms(n - seen) <= MOST_GAPS
        certain = leverage < LOW_LEVERAGE and thinnest > THIN
        # A long fit to a mere sample only leads away from the covariance of the whole.
        brief = sample.shape != problem.source.shape and thinnest > THIN
        return TrialPlan(
            auto=quick and thinnest > TOO_THIN and leverage < HIGH_LEVERAGE,
            certain="there are rows enough for a full covariance" if certain else "",
            rounds=6 if brief else TrialPlan.rounds,
            error_ratio=np.sqrt((1 + leverage) / (1 + in_sample)),
            rival_rank=32,  # A higher rank is about as good as a full covariance, but slower.
        )

    @classmethod
    def stop(cls, problem: Problem, whole: bool) -> Stop:
        """Stop later where a column is thin: EM creeps there, so a small step is not the end."""
        usual = super().stop(problem, whole)
        return replace(usual, relative_tol=problem.thinnest * problem.loosened(usual.relative_tol))

    @classmethod
    def start(cls, sample: Block, rank: int, simpler: Gaussian | None) -> Gaussian:
        """Take the covariance of each pair where both are observed, and make it positive."""
        mask, values = observed(sample)
        values, vectors = np.linalg.eigh(values.T @ values / (mask.T @ mask).clip(1))
        values = values.clip(0) + max(-values[0] / 2, 1e-3)
        return cls(np.zeros(len(values)), vectors / values @ vectors.T)

    def refit(self, data: Sweeps) -> Gaussian:
        return self.updated(data.sum(lambda strip, _: self.expected_scatter(strip)))

    def updated(self, scatter: Array) -> Gaussian:
        """Return the next model, from the sum of ``expected_scatter`` over all the rows."""
        rows = max(scatter[-1, -1], 1)
        step = scatter[-1, :-1] / rows
        covariance = scatter[:-1, :-1] / rows - np.outer(step, step)
        # In units of what each column's regression leaves, sampling spreads the small eigenvalues
        # by about the columns per row. They are raised by that, and the large ones hardly at all.
        residual = 1 / self.precision.diagonal()
        unit = (residual * np.median(residual)) ** 0.25
        covariance += LEAST_NOISE * np.eye(self.rank)
        values, vectors = np.linalg.eigh(covariance / np.outer(unit, unit))
        values = values.clip(LEAST_NOISE)
        typical, columns_per_row = np.median(values), min(self.rank / rows, 0.9)
        raised = np.minimum(3 * typical**2 / (values + typical), MOST_RAISED * values)
        values += columns_per_row * raised
        root = vectors / np.sqrt(values) / unit[:, None]
        return Gaussian(self.offset + step, root @ root.T)

    def expected(self, block: Array) -> Array:
        return np.asarray(self._completed(block, None)[:, :-PADDING] + self.offset)

    def variance(self, block: Array) -> Array:
        gaps = np.pad(np.isnan(block), ((0, 0), (0, PADDING)))
        variance, (positions, counts) = np.zeros(gaps.shape), _padded(gaps)
        for among, cells in _batches(positions, counts, gaps.shape[1]):
            covariance = inverses(_taken(self._precision, cells))
            variance.reshape(-1)[positions[among]] = np.einsum("bii->bi", covariance)
        return variance[:, :-PADDING].clip(0)

    def draw(self, block: Array, random: np.random.Generator) -> Array:
        """Draw whole rows, and correct them by their misses at the observed cells (Matheron)."""
        rows = random.standard_normal(block.shape) @ self._root.T
        return np.asarray(rows + self.expected(block - rows))

    def perturbed(self, random: np.random.Generator, counts: Array) -> Gaussian:
        mean, covariance = perturbed_normals(self.offset, self._root @ self._root.T, counts, random)
        precision = np.linalg.inv(covariance)
        return Gaussian(mean, (precision + precision.T) / 2)

    def expected_scatter(self, block: Array) -> Array:
        """Return the expected XᵀX, shape (n + 1, n + 1), of the rows that have any observed cell.

        X holds those rows less ``offset``, and then a column of ones.
        """
        n, maybe_empty = self.rank, np.flatnonzero(np.isnan(block[:, 0]))
        if len(empty := maybe_empty[np.isnan(block[maybe_empty]).all(axis=1)]):
            block = np.delete(block, empty, axis=0)
        scatter = np.zeros((n + PADDING, n + PADDING))
        filled = self._completed(block, scatter)
        filled[:, n], scatter[n, :], scatter[:, n] = 1, 0, 0
        scatter += filled.T @ filled
        return scatter[: n + 1, : n + 1]

    def _completed(self, block: Array, total: Array | None) -> Array:
        """Return the filled, padded rows less ``offset``. Add their covariances to ``total``."""
        filled = np.zeros((len(block), self.rank + PADDING))
        np.subtract(block, self.offset, out=filled[:, :-PADDING])
        gaps = np.isnan(filled)
        thin = np.flatnonzero(_counts(gaps) > self._most_gaps)
        seen, cells = ~gaps[thin], np.nan_to_num(filled[thin])
        gaps[thin] = False
        filled[thin] = 0
        positions, counts = _padded(gaps)
        filled.reshape(-1)[positions] = 0
        pull = -(filled @ self._precision).take(positions)  # P[gaps, gaps] @ fills = pull
        precision = self._precision if total is None else self._fitting_precision
        filled.reshape(-1)[positions] = _solved(precision, positions, counts, pull, total)
        if len(thin):
            filled[thin] = self._regressed(cells, seen, total)
        return filled

    def _regressed(self, cells: Array, seen: Array, total: Array | None) -> Array:
        """Fill rows by solving for their few ``seen`` cells. Add their covariances to ``total``."""
        covariance, (positions, counts) = self._covariance, _padded(seen)
        known = None if total is None else np.zeros_like(total)
        weights = _solved(covariance, positions, counts, cells.take(positions), known)
        cells.reshape(-1)[positions] = weights
        if total is not None:
            total += len(cells) * covariance - covariance @ known @ covariance
        return np.asarray(cells @ covariance)

    @cached_property
    def _most_gaps(self) -> int:
        """The number of gaps above which a row is solved for its observed cells instead."""
        accurate = self.rank * self.precision.diagonal().max() < WELL_CONDITIONED
        return max(self.rank // 2, 12) if accurate else self.rank

    @cached_property
    def _precision(self) -> Array:
        padded = np.eye(self.rank + PADDING)
        padded[:-PADDING, :-PADDING] = self.precision
        return padded

    @cached_property
    def _fitting_precision(self) -> Array:
        """``_precision``, in float32 where a fit's systems are slow and would lose nothing."""
        is_rough = self.rank >= MANY_COLUMNS and self.precision.diagonal().max() < ROUGH_PRECISION
        return self._precision.astype(np.float32) if is_rough else self._precision

    @cached_property
    def _covariance(self) -> Array:
        return np.linalg.inv(self._precision)

    @cached_property
    def _root(self) -> Array:
        """A matrix whose product with its transpose is the covariance."""
        values, vectors = np.linalg.eigh(self.precision)
        return np.asarray(vectors / np.sqrt(values.clip(values[-1] * 1e-15)))


def perturbed_normals(
    means: Array, covariances: Array, counts: Array, random: np.random.Generator
) -> tuple[Array, Array]:
    """Draw from the posterior of normals' means, shape (..., n), and covariances, (..., n, n).

    ``counts``, shaped as ``means``, holds the rows behind each column. Each column's regression on
    the fuller ones is drawn as if from that many rows (Bartlett's decomposition of a Wishart).
    """
    n = means.shape[-1]
    order = np.argsort(-counts.sum(axis=tuple(range(counts.ndim - 1))), kind="stable")
    counts, back = counts[..., order], np.argsort(order)
    # With few rows, the fit's shrinkage stands in for more.
    freedom = np.maximum(counts - np.arange(n), counts / 2).clip(np.arange(n) + 5)
    factor = np.tril(random.standard_normal(covariances.shape), -1)
    factor += np.sqrt(random.chisquare(freedom))[..., None] * np.eye(n)
    root = np.linalg.cholesky(covariances[..., order, :][..., order] * (1 + 1e-10 * np.eye(n)))
    root = (root @ np.linalg.inv(factor / np.sqrt(freedom)[..., None]))[..., back, :]
    step = root @ (random.standard_normal(means.shape) / np.sqrt(freedom))[..., None]
    return means + step[..., 0], root @ root.mT


def _counts(marked: Array) -> Array:
    """Count each row's marked cells. This is faster than ``sum`` along short rows."""
    return np.asarray(np.einsum("ij->i", marked.view(np.uint8), dtype=np.int32))


def _padded(marked: Array) -> tuple[Array, Array]:
    """Mark padding cells too, to round each row's count of marked cells up to a multiple of four.

    Return the flat positions of all the marked cells, and the count for each row.
    """
    counts = _counts(marked[:, :-PADDING])
    extra = np.where(counts > 2, -counts % (PADDING + 1), 0)
    marked[:, -PADDING:] = np.arange(PADDING) < extra[:, None]
    return np.flatnonzero(marked), counts + extra


def _solved(
    matrix: Array, positions: Array, counts: Array, right: Array, total: Array | None
) -> Array:
    """Solve, for each row, the system that ``matrix`` has at that row's marked columns.

    ``right`` and the result have an entry for each position. The inverses are added to ``total``.
    """
    found, right = np.empty(len(positions)), right.astype(matrix.dtype, copy=False)
    for among, cells in _batches(positions, counts, len(matrix)):
        systems = _taken(matrix, cells)
        if total is None:
            found[among] = solutions(systems, _taken(right, among))
            continue
        inverse = inverses(systems)
        found[among] = np.einsum("bij,bj->bi", inverse, _taken(right, among))
        same_order = inverse if cells.flags.c_contiguous else inverse.T
        np.add.at(total.reshape(-1), cells.ravel("K"), same_order.astype(float, copy=False).ravel())
    return found


def _batches(positions: Array, counts: Array, width: int) -> Iterator[tuple[Array, Array]]:
    """Yield batches of b rows that each have s positions, as two arrays of indices.

    The first, shape (b, s), indexes ``positions``. The second, shape (b, s, s), picks each row's
    system out of a flattened ``width`` x ``width`` matrix.
    """
    firsts, most = counts.cumsum() - counts, max(BATCH_CELLS, len(counts) * width // 2)
    for size in (np.flatnonzero(np.bincount(counts)[1:]) + 1).tolist():
        alike = np.flatnonzero(counts == size)
        step = ceil(len(alike) / ceil(len(alike) * size**2 / most))  # Batches are about equal.
        order = memory_order(step, size)
        for first in range(0, len(alike), step):
            rows = alike[first : first + step, None]
            among = np.add(firsts[rows], np.arange(size), order=order)
            columns = _taken(positions, among) - rows * width
            yield among, np.add(columns[:, :, None] * width, columns[:, None, :], order=order)


def _taken(values: Array, positions: Array) -> Array:
    """Return ``values.take(positions)``, in the memory order of ``positions``."""
    return values.take(positions) if positions.flags.c_contiguous else values.take(positions.T).T
