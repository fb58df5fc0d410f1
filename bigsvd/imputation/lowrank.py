"""A row is ``offset + loadings @ scores + noise``, with scores from a standard normal.

Each row's scores come from a k x k system over its observed cells. One product of the mask with
the loadings' pairwise products makes all those systems at once.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bigsvd.blocks.arithmetic import observed, observed_counts, strips, times
from bigsvd.blocks.source import Array, Block, regular_edges, spans
from bigsvd.execution.sweep import sweep
from bigsvd.imputation.method import Sweeps
from bigsvd.imputation.systems import (
    inverses,
    memory_order,
    packed,
    packed_size,
    pairs,
    solutions,
    triangle_indices,
    unpacked,
)

PAIR_CELLS = 500_000
"""The most pairwise products to form at once for a dense block."""


@dataclass(frozen=True, eq=False)
class Posterior:
    """What a model believes of some rows' scores."""

    scores: Array
    covariance: Array | None

    def __getitem__(self, rows: slice | Array) -> Posterior:
        return Posterior(
            self.scores[rows], None if self.covariance is None else self.covariance[rows]
        )


@dataclass(frozen=True, eq=False)
class LowRank:
    loadings: Array
    """n x k."""
    offset: Array
    noise: Array
    """Each column's variance about the model."""
    doubt: Array
    """The variance of each loading, and last of the offset: n x (k + 1)."""
    projects: bool = False
    """Whether gaps count as observed zeros, as in the first round of the iterative SVD."""

    @property
    def rank(self) -> int:
        return int(self.loadings.shape[1])

    @classmethod
    def restore(cls, arrays: dict[str, Array]) -> LowRank:
        fields: dict[str, Any] = {**arrays, "projects": bool(arrays["projects"])}
        return cls(**fields)

    def take(self, columns: slice | Array) -> LowRank:
        loadings, offset = self.loadings[columns], self.offset[columns]
        return LowRank(loadings, offset, self.noise[columns], self.doubt[columns], self.projects)

    @property
    def has_faded(self) -> bool:
        """Whether a quarter of the factors have loadings within their own doubt."""
        weights = 1 / self.noise
        return bool(np.mean(weights @ self.loadings**2 < weights @ self.doubt[:, :-1]) >= 0.25)

    def filling_bytes(self, rows: int, columns: int) -> int:
        k = self.rank
        own = len(self.noise) * (2 * k + 3) * 8
        return own + 32 * rows * k * k + 32 * min(columns * (packed_size(k) + k), PAIR_CELLS)

    def estimate(self, block: Array, spread: bool) -> Array:
        """Every cell's expected value or, with ``spread``, its variance."""
        return self.rebuilt(self.posterior(block, spread), spread)

    def at(self, block: Block, rows: Array, columns: Array, spread: bool) -> Array:
        """``estimate`` at some cells only, so that a sparse block stays sparse."""
        if isinstance(block, np.ndarray):
            return np.asarray(self.estimate(block, spread)[rows, columns])
        return self.at_scores(self.posterior(block, spread), rows, columns, spread)

    def at_scores(self, posterior: Posterior, rows: Array, columns: Array, spread: bool) -> Array:
        values = np.empty(len(rows))
        posterior = posterior if spread else Posterior(posterior.scores, None)
        for part in spans(regular_edges(len(rows), PAIR_CELLS // (self.rank + 1) ** (1 + spread))):
            values[part] = self.take(columns[part])._paired(posterior[rows[part]], spread)
        return values

    def posterior(self, block: Block, spread: bool) -> Posterior:
        return self.solve(*self.equations(*self.cells(block)), spread)

    def cells(self, block: Block) -> tuple[Block, Block]:
        """The mask and the values that ``equations`` takes."""
        return observed(np.nan_to_num(block) if self.projects else block)

    def equations(self, mask: Block, values: Block) -> tuple[Array, Array]:
        """These columns' share of each row's system: its packed triangle, and its right side."""
        k = self.rank
        if not isinstance(mask, np.ndarray):
            sums = times(mask, self._all_pairs)
            right = times(values, (self.loadings / self.noise[:, None]).astype(np.float32))
            return sums[:, :-k], right - sums[:, -k:]
        sums = np.empty((len(mask), packed_size(k) + k), order=memory_order(len(mask), k))
        step = PAIR_CELLS // sums.shape[1]
        if step >= len(self.noise):
            np.matmul(mask, self._pairs, out=sums)
        else:
            sums[:] = 0
            for columns in spans(regular_edges(len(self.noise), step)):
                sums += np.matmul(mask[:, columns], self.take(columns)._pairs, np.empty_like(sums))
        return sums[:, :-k], values @ (self.loadings / self.noise[:, None]) - sums[:, -k:]

    def solve(self, triangles: Array, right: Array, spread: bool) -> Posterior:
        k = self.rank
        systems = unpacked(triangles, k)
        # The second term keeps a system with too few observed cells solvable when noise is tiny.
        diagonal = np.einsum("bii->bi", systems)
        diagonal += 1 + diagonal * (1e-13 if triangles.dtype == np.float64 else 1e-6)
        if not spread:
            return Posterior(solutions(systems, right), None)
        covariance = inverses(systems)
        right = np.asfortranarray(right) if covariance.flags.f_contiguous else right
        return Posterior(np.einsum("bij,bj->bi", covariance, right), covariance)

    def rebuilt(self, posterior: Posterior, spread: bool) -> Array:
        """For every row of ``posterior`` and every column."""
        if not spread:
            return np.asarray(posterior.scores @ self.loadings.T + self.offset)
        assert posterior.covariance is not None
        first, second = triangle_indices(self.rank)
        weighted = packed(posterior.covariance) * np.where(first == second, 1, 2)
        variance = posterior.scores**2 @ self.doubt[:, :-1].T + (self.noise + self.doubt[:, -1])
        for columns in spans(regular_edges(len(self.noise), PAIR_CELLS // len(first))):
            variance[:, columns] += weighted @ pairs(self.loadings[columns]).T
        return np.asarray(variance.clip(0))

    def _paired(self, posterior: Posterior, spread: bool) -> Array:
        """For row i of ``posterior`` and column i alone."""
        w, scores = self.loadings, posterior.scores
        if not spread:
            return np.asarray(np.einsum("bi,bi->b", w, scores) + self.offset)
        assert posterior.covariance is not None
        variance = np.einsum("bi,bij,bj->b", w, posterior.covariance, w) + self.noise
        return np.asarray(
            variance + np.einsum("bi,bi->b", scores**2, self.doubt[:, :-1]) + self.doubt[:, -1]
        )

    @cached_property
    def _pairs(self) -> Array:
        """Each column's expected products of two loadings, then of one with the offset."""
        first, second = triangle_indices(self.rank)
        products = np.hstack([pairs(self.loadings), self.loadings * self.offset[:, None]])
        products[:, np.flatnonzero(first == second)] += self.doubt[:, :-1]
        products /= self.noise[:, None]
        return products

    @cached_property
    def _all_pairs(self) -> Array:
        products = np.empty((len(self.noise), packed_size(self.rank) + self.rank), np.float32)
        for columns in spans(regular_edges(len(products), PAIR_CELLS // products.shape[1])):
            products[columns] = self.take(columns)._pairs
        return products

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}


def posterior_by_columns(model: LowRank, data: Sweeps) -> tuple[Posterior, Array]:
    """For every row of a wide matrix, with which rows have any cell. One sweep."""

    def kernel(block: Block, start: int) -> Array:
        total = np.zeros((block.shape[1], packed_size(model.rank) + model.rank + 1))
        for offset, strip in strips(block, data.schedule.strip):
            part = model.take(slice(start + offset, start + offset + strip.shape[0]))
            total[:, : -model.rank - 1] += (equations := part.equations(*part.cells(strip.T)))[0]
            total[:, -model.rank - 1 : -1] += equations[1]
            total[:, -1] += observed_counts(strip, axis=0)
        return total

    total = sweep(data.source, data.schedule, kernel, title=f"{data.title} (rows)")
    triangles, right, counts = np.split(total, [-model.rank - 1, -1], axis=1)
    return model.solve(triangles, right, spread=True), counts[:, 0] > 0
