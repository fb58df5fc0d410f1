"""Fill with column means, take a rank-k SVD, replace only the gaps, and repeat.

Shrinking follows Josse and Husson (2012). After the first round each row's scores are solved from
its observed cells, which reaches the same fixed point in far fewer rounds than projecting does.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from bigsvd.blocks.arithmetic import dense, strips
from bigsvd.blocks.source import Array, Block, Source, length
from bigsvd.blocks.views import View, transposed
from bigsvd.decompose.problem import FLOAT64, Problem, Spectrum
from bigsvd.decompose.solving import decompose
from bigsvd.decompose.target import Target
from bigsvd.execution.planner import Cost
from bigsvd.execution.progress import retitled
from bigsvd.imputation.factor import Factor
from bigsvd.imputation.lowrank import PAIR_CELLS, LowRank, Posterior, posterior_by_columns
from bigsvd.imputation.method import Sweeps
from bigsvd.imputation.profile import Units

NO_NOISE = 1e-13
"""The noise of a model that does not shrink, as a share of its largest variance."""


@dataclass(frozen=True, eq=False)
class IterativeSVD:
    rank: int
    units: Units
    limits: tuple[Array, Array]
    """The bounds of each column, standardised."""
    center: bool = True
    scale: bool = True
    shrink: bool = True
    name: str = "svd"
    restore = staticmethod(LowRank.restore)

    def cost(self, source: Source, wide: bool) -> Cost:
        # Each decomposition plans its own sweeps; this covers finding the rows' scores.
        cost = Factor(self.rank).cost(source, wide)
        return replace(cost, task=cost.task if wide else 0, driver=cost.driver * wide, passes=1)

    def start(self, sample: Block, simpler: LowRank | None) -> LowRank | None:
        return simpler

    def refit(self, model: LowRank | None, data: Sweeps) -> LowRank:
        source = transposed(data.source) if data.wide else data.source
        known = posterior_by_columns(model or _means(source.shape[1]), data) if data.wide else None
        # Standardising took out the means and the units, which these put back if they are wanted.
        lift = self.units.mean.astype(float) / self.units.unit * (not self.center)
        problem = Problem(
            _Completed(source, model, known, self.limits, lift),
            Target(min(self.rank + self.shrink, *source.shape)),
            self.center,
            self.scale,
            None if self.scale else self.units.unit.astype(float),
            tol=1e-3,
            eps=1e-7,
            updatable=False,
        )
        held = (
            source.shape[1] * (self.rank + 2) * 32 + data.wide * source.shape[0] * self.rank**2 * 8
        )
        budget = data.schedule.budget.less(held)
        with retitled(data.title):
            spectrum = decompose(problem, "auto", budget, "imputing by svd").spectrum
        return self._model(problem, spectrum, lift, projects=model is None)

    def _model(self, problem: Problem, spectrum: Spectrum, lift: Array, projects: bool) -> LowRank:
        """The shrunk SVD is probabilistic PCA, with the shrinkage as its noise."""
        moments = spectrum.moments
        m, n = moments.rows, len(lift)
        variances, k = spectrum.values**2 / m, min(self.rank, len(spectrum.values))
        noise, free = 0.0, m - self.center
        if self.shrink and k < min(free, n, len(variances)):
            beyond = variances[k] + spectrum.remainder / m
            noise = min(variances[k], m * n / min(n, free) * beyond / ((free - k) * (n - k)))
        noise = max(noise, NO_NOISE * (variances[0] or 1))
        factors = problem.factors(moments)
        loadings = (
            spectrum.vectors[:k].T * np.sqrt((variances[:k] - noise).clip(0)) / factors[:, None]
        )
        offset = moments.mean * self.center - lift
        return LowRank(loadings, offset, noise / factors**2, np.zeros((n, k + 1)), projects)


def _means(n: int) -> LowRank:
    return LowRank(np.zeros((n, 1)), np.zeros(n), np.ones(n), np.zeros((n, 2)))


class _Completed(View):
    """``base`` with its gaps filled by ``model``, or else by zeros, plus ``lift``.

    Rows with no cell stay gaps. What is ``known`` of the rows lets a block have only some columns.
    """

    def __init__(
        self,
        base: Source,
        model: LowRank | None,
        known: tuple[Posterior, Array] | None,
        limits: tuple[Array, Array],
        lift: Array,
    ) -> None:
        super().__init__(base)
        self.model, self.known, self.limits, self.lift = model, known, limits, lift
        cuts = base.layout.column_edges if known else np.array([0, base.shape[1]])
        self.layout = replace(base.layout, dtype=FLOAT64, column_edges=cuts, resident=False)

    def read(self, rows: slice, columns: slice) -> Block:
        block = dense(self.base.read(rows, columns)).astype(np.float64)
        model = self.model.take(columns) if self.model and self.known else self.model
        for offset, strip in strips(block, self._height(columns)):
            gaps, here = (
                np.isnan(strip),
                slice(rows.start + offset, rows.start + offset + len(strip)),
            )
            gaps[~self.known[1][here] if self.known else gaps.all(axis=1)] = False
            if model is None:
                strip[gaps] = 0
                continue
            posterior = self.known[0][here] if self.known else model.posterior(strip, False)
            fills = model.rebuilt(posterior, spread=False)
            np.copyto(strip, fills.clip(*(x[columns] for x in self.limits), out=fills), where=gaps)
        block += self.lift[columns]
        return block

    def footprint(self, rows: slice, columns: slice) -> int:
        k, height = self.model.rank if self.model else 0, min(length(rows), self._height(columns))
        pairs = 24 * min(length(columns) * k * k // 2, PAIR_CELLS) * (self.known is None)
        return (
            super().footprint(rows, columns) + height * (36 * length(columns) + 24 * k * k) + pairs
        )

    def _height(self, columns: slice) -> int:
        return max(200_000 // max(length(columns), self.model.rank**2 if self.model else 1), 64)
