"""The ``svd`` model: fill with column means, take a rank-k SVD, replace the gaps, and repeat.

Shrinking follows Josse and Husson (2012). After the first round each row's scores are solved from
its observed cells, which reaches the same fixed point in far fewer rounds than projecting does.
Each round is one decomposition, with the passes and the memory that it takes.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from bigsvd.blocks.arithmetic import strips
from bigsvd.blocks.source import Array, Block, length
from bigsvd.blocks.views import View, transposed
from bigsvd.decompose.problem import Problem as Decomposing
from bigsvd.decompose.solving import decompose
from bigsvd.decompose.target import Target
from bigsvd.execution.planner import Cost
from bigsvd.execution.progress import retitled
from bigsvd.imputation.model import Problem, Stop, Sweeps
from bigsvd.imputation.rows.factor import Factor
from bigsvd.imputation.rows.lowrank import PAIR_CELLS, LowRank

NO_NOISE = 1e-13
"""The noise of a model that does not shrink, as a share of its largest variance."""
SMALL_CELLS = 5000
"""On a matrix of fewer cells than this, more digits cost next to nothing."""


class IterativeSVD(LowRank):
    """A low-rank model whose loadings are the shrunk singular vectors of the filled matrix."""

    ranks = (1, 2, 3, 4, 5, 6, 8, 10, 12, 16, 20, 24, 32, 48, 64, 96, 128)
    flags = ("center", "scale", "shrink")
    is_reference = True

    @classmethod
    def cost(cls, problem: Problem) -> Cost:
        """Cover finding the rows' scores. Each decomposition plans its own sweeps."""
        cost = replace(Factor.cost(problem), passes=1)
        return cost if problem.wide else replace(cost, task=0, driver=0)

    @classmethod
    def stop(cls, problem: Problem, whole: bool) -> Stop:
        return Stop(1e-4, polish_tol=1e-8 if np.prod(problem.source.shape) < SMALL_CELLS else None)

    @classmethod
    def start(cls, sample: Block, rank: int, simpler: IterativeSVD | None) -> IterativeSVD:
        return simpler or cls.blank(sample.shape[1], 1)

    def for_new_rows(self) -> IterativeSVD:
        """Solve new rows from their observed cells, even if the only round was a projection."""
        return replace(self, projects=False)

    def refit(self, data: Sweeps) -> IterativeSVD:
        options, rank, (m, n) = data.problem.options, data.problem.rank, data.problem.source.shape
        completed, scale = _Completed(self, data), data.problem.units.scale
        svd = Decomposing(
            completed,
            Target(min(rank + 1 if options.shrink else rank, m, n)),
            options.center,
            options.scale,
            None if options.scale else scale.astype(float),  # These weights undo standardising.
            tol=1e-3,
            eps=1e-7,
            updatable=False,
        )
        held = n * (rank + 2) * 32 + (m * rank**2 * 8 if data.problem.wide else 0)
        budget = data.problem.budget.less(held)
        with retitled(data.title):
            spectrum = decompose(svd, "auto", budget, "imputing by svd")[0]
        # A shrunk SVD is probabilistic PCA, with the shrinkage as its noise.
        moments, m = spectrum.moments, spectrum.moments.rows
        variances, k = spectrum.values**2 / m, min(rank, len(spectrum.values))
        noise, free = 0.0, m - 1 if options.center else m
        if options.shrink and k < min(free, n, len(variances)):
            beyond = variances[k] + spectrum.remainder / m
            noise = min(variances[k], m * n / min(n, free) * beyond / ((free - k) * (n - k)))
        noise, factors = max(noise, NO_NOISE * (variances[0] or 1)), svd.factors(moments)
        loadings = spectrum.vectors[:k].T * np.sqrt((variances[:k] - noise).clip(0))
        loadings, noises = loadings / factors[:, None], noise / factors**2
        offset = moments.mean if options.center else -completed.shift
        return IterativeSVD(loadings, offset, noises, np.zeros((n, k + 1)), completed.is_first)


class _Completed(View):
    """The standardised matrix with its gaps filled by ``model``, but for rows that have no cell.

    For a wide matrix it first sweeps for the rows' scores, so that a block needs no whole rows.
    """

    def __init__(self, model: LowRank, data: Sweeps) -> None:
        problem, units = data.problem, data.problem.units
        base = transposed(data.source) if problem.wide else data.source
        edges = base.layout.column_edges if problem.wide else np.array([0, base.shape[1]])
        super().__init__(base, dtype=np.dtype("f8"), column_edges=edges, resident=False)
        self.model, self.limits = model, units.limits
        self.is_first = not (model.loadings.any() or model.offset.any())
        self.posterior = model.posterior_by_columns(data) if problem.wide else None
        # Standardising took the means out, so ``center=False`` has to put them back.
        means = units.mean.astype(float) / units.scale
        self.shift: Array = np.zeros(len(means)) if problem.options.center else means

    def read(self, rows: slice, columns: slice) -> Block:
        block = self.base.read(rows, columns).astype(np.float64)
        model = self.model.take(columns) if self.posterior else self.model
        for top, strip in strips(block, self._strip_height(columns)):
            gaps, here = np.isnan(strip), slice(rows.start + top, rows.start + top + len(strip))
            gaps[~self.posterior.has_cells[here] if self.posterior else gaps.all(axis=1)] = False
            if self.is_first:
                strip[gaps] = 0
                continue
            scores = self.posterior[here] if self.posterior else model.posterior(strip, False)
            fills = model.from_scores(scores, variance=False)
            np.copyto(strip, fills.clip(*(x[columns] for x in self.limits), out=fills), where=gaps)
        block += self.shift[columns]
        return block

    def footprint(self, rows: slice, columns: slice) -> int:
        k, width = 0 if self.is_first else self.model.rank, length(columns)
        working = min(length(rows), self._strip_height(columns)) * (36 * width + 24 * k * k)
        pairs = 0 if self.posterior else 24 * min(width * k * k // 2, PAIR_CELLS)
        return super().footprint(rows, columns) + working + pairs

    def _strip_height(self, columns: slice) -> int:
        return max(200_000 // max(length(columns), self.model.rank**2), 64)
