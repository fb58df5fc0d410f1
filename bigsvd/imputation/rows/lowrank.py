"""The base of the ``factor`` and ``svd`` models: a row is ``offset + loadings @ scores + noise``.

A row's k scores are standard normal beforehand. Their posterior comes from a k x k system over the
row's observed cells. One product of the mask with the loadings' pairwise products makes the
systems of all rows at once.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from bigsvd.blocks.arithmetic import is_sparse, observed, observed_counts, times
from bigsvd.blocks.source import Array, Block, regular_edges, spans
from bigsvd.imputation.model import GapModel, Sweeps
from bigsvd.imputation.rows import systems
from bigsvd.imputation.rows.gaussian import perturbed_normals
from bigsvd.imputation.rows.systems import packed, packed_size, pairs, triangle_indices, unpacked

PAIR_CELLS = 500_000
"""The most pairwise products to form at once for a dense block."""
ROUGH_NOISE = 3e-4
"""Where every column has more noise than this, rounding to float32 is lost in it."""
COSTLY_RANK = 16
"""From this rank on, products and solves take nearly all of a round's time."""


@dataclass(frozen=True, eq=False)
class Posterior:
    """The mean of b rows' scores, shape (b, k), and if asked for their covariance, (b, k, k)."""

    scores: Array
    covariance: Array | None
    has_cells: Any = None
    """For a wide matrix, a mask of the rows that have any observed cell."""

    def __getitem__(self, rows: slice | Array) -> Posterior:
        covariance = None if self.covariance is None else self.covariance[rows]
        return Posterior(self.scores[rows], covariance)


@dataclass(frozen=True, eq=False)
class LowRank(GapModel):
    """A model of n columns with k factors. A subclass says how it is fitted."""

    loadings: Array
    """Shape (n, k)."""
    offset: Array
    noise: Array
    """Each column's variance about the model, shape (n,)."""
    uncertainty: Array
    """The posterior variance of each loading, and last of the offset, shape (n, k + 1)."""
    projects: bool = False
    """Whether gaps count as observed zeros, as in the first round of the iterative SVD."""
    stored = ("loadings", "offset", "noise", "doubt", "projects")
    takes_wide = True

    @classmethod
    def blank(cls, n: int, k: int, noise: float = 1.0) -> Self:
        """Return a model that fills every gap with zero, which is its column's mean."""
        return cls(np.zeros((n, k)), np.zeros(n), np.full(n, noise), np.zeros((n, k + 1)))

    @property
    def rank(self) -> int:
        return int(self.loadings.shape[1])

    def take(self, columns: slice | Array) -> Self:
        """Return the model of some of the columns."""
        loadings, offset, noise = self.loadings[columns], self.offset[columns], self.noise[columns]
        return type(self)(loadings, offset, noise, self.uncertainty[columns], self.projects)

    def widened(self, columns: Array, n: int) -> Self:
        """Undo ``take``: put this model at ``columns`` of a blank one with ``n`` columns."""
        wide = self.blank(n, self.rank, np.median(self.noise))
        wide.loadings[columns], wide.offset[columns] = self.loadings, self.offset
        wide.noise[columns], wide.uncertainty[columns] = self.noise, self.uncertainty
        return wide

    def filling_bytes(self, rows: int, columns: int, sparse: bool = False) -> int:
        k, products = self.rank, columns * (packed_size(self.rank) + self.rank)
        held = len(self.noise) * (2 * k + 3) * 8 + (4 * products if sparse else 0)
        return held + 32 * rows * k * k + 32 * min(products, PAIR_CELLS)

    def expected(self, block: Block) -> Array:
        return self.from_scores(self.posterior(block, False), False)

    def variance(self, block: Block) -> Array:
        return self.from_scores(self.posterior(block, True), True)

    def draw(self, block: Block, random: np.random.Generator) -> Array:
        """Draw each row's scores, which its gaps then share, and add each cell's own noise."""
        posterior = self.posterior(block, True)
        assert posterior.covariance is not None
        variances, axes = np.linalg.eigh(posterior.covariance)
        along = np.sqrt(variances.clip(0)) * random.standard_normal(variances.shape)
        scores = Posterior(posterior.scores + np.einsum("bij,bj->bi", axes, along), None)
        noise = np.sqrt(self.noise) * random.standard_normal(block.shape)
        return np.asarray(self.from_scores(scores, False) + noise)

    def perturbed(self, random: np.random.Generator, counts: Array) -> Self:
        """Draw each column's regression on the scores, and the scores' own mean and covariance."""
        k, counts = self.rank, counts.clip(3)
        variance = np.maximum(self.uncertainty, (self.noise / counts)[:, None])
        errors = np.sqrt(variance) * random.standard_normal(variance.shape)
        loadings, offset = self.loadings + errors[:, :k], self.offset + errors[:, k]
        mean, covariance = perturbed_normals(
            np.zeros(k), np.eye(k), np.full(k, counts.max()), random
        )
        noise = self.noise * counts / random.chisquare(counts)
        loadings, offset = loadings @ np.linalg.cholesky(covariance), offset + loadings @ mean
        return type(self)(loadings, offset, noise, np.zeros_like(variance), self.projects)

    def at(self, block: Block, rows: Array, columns: Array, variance: bool = False) -> Array:
        posterior = self.posterior(block, variance)
        if is_sparse(block):
            return self.at_scores(posterior, rows, columns, variance)
        return np.asarray(self.from_scores(posterior, variance)[rows, columns])

    def predict(self, block: Block, rows: Array, columns: Array) -> tuple[Array, Array]:
        """Take an unseen column for the mean of the others, and as uncertain as they vary."""
        parameters = np.column_stack([self.loadings, self.offset])
        uncertainty = parameters.var(axis=0) + self.uncertainty.mean(axis=0)
        loadings, offset, noise = map(with_mean, (self.loadings, self.offset, self.noise))
        model = type(self)(loadings, offset, noise, np.vstack([self.uncertainty, uncertainty]))
        cells = self.posterior(block, True), rows, columns
        return model.at_scores(*cells, False), model.at_scores(*cells, True)

    def posterior(self, block: Block, covariance: bool) -> Posterior:
        return self.solve(*self.equations(*self._observed(block)), covariance)

    def row_sums(self, block: Block, fitting: bool = False) -> Array:
        """Return each row's ``equations`` and its count of observed cells, side by side."""
        equations = self.equations(*self._observed(block, self.product_dtype(block, fitting)))
        return np.column_stack([*equations, observed_counts(block, axis=1)])

    def row_sums_by_columns(self, data: Sweeps, fitting: bool = False) -> Array:
        """Return the ``row_sums`` of a wide matrix, from one sweep over its columns."""

        def kernel(strip: Block, start: int) -> Array:
            return self.take(slice(start, start + strip.shape[0])).row_sums(strip.T, fitting)

        return np.ascontiguousarray(replace(data, title=f"{data.title} (rows)").sum(kernel))

    def posterior_by_columns(self, data: Sweeps, fitting: bool = False) -> Posterior:
        """Return the posterior of every row of a wide matrix, from one sweep over its columns."""
        return self.posterior_of_sums(self.row_sums_by_columns(data, fitting))

    def posterior_of_sums(self, row_sums: Array) -> Posterior:
        """Solve ``row_sums`` that cover all the columns."""
        triangles, right, counts = np.split(row_sums, [-self.rank - 1, -1], axis=1)
        return replace(self.solve(triangles, right, covariance=True), has_cells=counts[:, 0] > 0)

    def product_dtype(self, block: Block, fitting: bool) -> DTypeLike:
        """Return the type in which a sweep multiplies ``block``. Fills of rows take float64."""
        if self.noise.min() <= ROUGH_NOISE:
            return np.float64
        return np.float32 if fitting and self.rank >= COSTLY_RANK else block.dtype

    def _observed(self, block: Block, dtype: DTypeLike = np.float64) -> tuple[Block, Block]:
        return observed(np.nan_to_num(block) if self.projects else block, dtype)

    def equations(self, mask: Block, values: Block) -> tuple[Array, Array]:
        """Return each row's system, a packed triangle and a right side. They add over columns."""
        k = self.rank
        if is_sparse(mask):
            sums = times(mask, self._all_pairs)
            right = times(values, (self.loadings / self.noise[:, None]).astype(np.float32))
            return sums[:, :-k], right - sums[:, -k:]
        order = systems.memory_order(len(mask), k)
        sums = np.zeros((len(mask), packed_size(k) + k), mask.dtype, order)
        # Each step also adds to all the sums, which takes longer than a product of few columns.
        step = max(PAIR_CELLS // max(sums.shape[1], 1), min(len(mask), 256))
        for columns in spans(regular_edges(len(self.noise), step)):
            products = self.take(columns)._pairs(mask.dtype, margin=systems.margin(mask))
            sums += np.matmul(mask[:, columns], products, np.empty_like(sums))
        weights = (self.loadings / self.noise[:, None]).astype(mask.dtype)
        return sums[:, :-k], values @ weights - sums[:, -k:]

    def solve(
        self, triangles: Array, right: Array, covariance: bool, dtype: DTypeLike = float
    ) -> Posterior:
        """Add the scores' prior to the ``equations``, and solve them."""
        matrices = unpacked(triangles, self.rank, dtype)
        # The second term keeps a system with too few observed cells solvable when noise is tiny.
        diagonal = np.einsum("bii->bi", matrices)
        diagonal += 1 + diagonal * (1e-13 if triangles.dtype == np.float64 else 1e-6)
        if not covariance:
            return Posterior(systems.solutions(matrices, right), None)
        inverse = systems.inverses(matrices)
        right = np.asfortranarray(right) if inverse.flags.f_contiguous else right
        return Posterior(np.einsum("bij,bj->bi", inverse, right), inverse)

    def from_scores(self, posterior: Posterior, variance: bool) -> Array:
        """Return the expected value, or the variance, of every cell of b rows, shape (b, n)."""
        if not variance:
            return np.asarray(posterior.scores @ self.loadings.T + self.offset)
        assert posterior.covariance is not None
        first, second = triangle_indices(self.rank)
        weighted = packed(posterior.covariance) * np.where(first == second, 1, 2)
        total = posterior.scores**2 @ self.uncertainty[:, :-1].T
        total += self.noise + self.uncertainty[:, -1]
        for columns in spans(regular_edges(len(self.noise), PAIR_CELLS // max(len(first), 1))):
            total[:, columns] += weighted @ pairs(self.loadings[columns]).T
        return np.asarray(total.clip(0))

    def at_scores(self, posterior: Posterior, rows: Array, columns: Array, variance: bool) -> Array:
        """Return ``from_scores(posterior, variance)[rows, columns]``, forming only those cells."""
        values, step = np.empty(len(rows)), PAIR_CELLS // (self.rank + 1) ** (2 if variance else 1)
        for some in spans(regular_edges(len(rows), step)):
            part, scores = self.take(columns[some]), posterior.scores[rows[some]]
            w, uncertainty = part.loadings, part.uncertainty
            if variance:
                assert posterior.covariance is not None
                values[some] = np.einsum("bi,bij,bj->b", w, posterior.covariance[rows[some]], w)
                values[some] += np.einsum("bi,bi->b", scores**2, uncertainty[:, :-1])
                values[some] += part.noise + uncertainty[:, -1]
            else:
                values[some] = np.einsum("bi,bi->b", w, scores) + part.offset
        return values

    def _pairs(self, dtype: DTypeLike, margin: float = 0) -> Array:
        """Each column's expected products, loading by loading and by offset, over its noise."""
        scaled = np.vstack([self.loadings.T, self.offset]) / np.sqrt(self.noise)
        products = pairs(scaled.astype(dtype, order="C").T)[:, :-1]  # The last is offset by offset.
        squares = np.flatnonzero(np.equal(*triangle_indices(self.rank)))
        products[:, squares] += (self.uncertainty[:, :-1] + margin * self.loadings**2) / self.noise[
            :, None
        ]
        return products

    @cached_property
    def _all_pairs(self) -> Array:
        """``_pairs`` in float32, made a few columns at a time, for the many columns of ratings."""
        products = np.empty((len(self.noise), packed_size(self.rank) + self.rank), np.float32)
        for columns in spans(regular_edges(len(products), PAIR_CELLS // products.shape[1])):
            products[columns] = self.take(columns)._pairs(np.float32)
        return products


def with_mean(values: Array) -> Array:
    """Return ``values`` with their mean along the first axis as one more entry."""
    return np.concatenate([values, values.mean(axis=0, keepdims=True)])
