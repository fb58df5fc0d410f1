"""A matrix with its gaps filled, as a lazy view."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from bigsvd.algorithms.gaps.lowrank import PAIR_CELLS, LowRank, Posterior
from bigsvd.algorithms.gaps.profile import Units, refuse_infinities, standardized
from bigsvd.blocks import buffers
from bigsvd.blocks.arithmetic import dense, strips
from bigsvd.blocks.source import Array, Block, Source, length
from bigsvd.blocks.views import View


@dataclass(frozen=True, eq=False)
class Filler:
    """A model, with what it takes to speak in the data's own units."""

    model: Any
    units: Units
    low: Array
    high: Array
    deviation: Array
    """For the live columns."""
    stretch: float
    """Turns the model's deviations into standard errors that hold on hidden cells."""
    least: int
    """Rows with fewer observed cells are left as they are."""

    def values(self, estimate: Array, columns: slice | Array, spread: bool) -> Array:
        """From the model's units. ``columns`` are among the live ones."""
        unit = self.units.unit[columns]
        if spread:
            return np.asarray(
                np.sqrt(estimate) * (unit * self.stretch * (self.deviation[columns] > 0))
            )
        return np.asarray(
            (estimate * unit + self.units.mean[columns]).clip(self.low[columns], self.high[columns])
        )


@dataclass(frozen=True, eq=False)
class KnownRows:
    """What a fit has found of every row, which lets a wide matrix be read by columns."""

    posterior: Posterior
    live: Array


class Filled(View):
    """The values with their gaps filled; ones where they were; or each fill's standard error.

    Observed cells are copied as they are. Rows and columns that were left out keep their gaps.
    """

    def __init__(
        self,
        base: Source,
        filler: Filler,
        kind: Literal["filled", "mask", "std"],
        name: str,
        known: KnownRows | None = None,
    ) -> None:
        super().__init__(base)
        self.filler, self.kind, self.name, self.known = filler, kind, name, known
        cuts = base.layout.column_cuts if known else np.array([0, base.shape[1]])
        self.layout = replace(
            base.layout,
            column_cuts=cuts,
            nnz=None,
            absent_missing=False,
            resident=False,
            effort=8 * base.shape[0] * base.shape[1],
        )

    def read(self, rows: slice, columns: slice) -> Block:
        wanted = columns if self.known else self.all_columns
        block = self.base.read(rows, wanted)
        refuse_infinities(block, rows, wanted, self.name)
        result = buffers.empty(block.shape, self.layout.dtype)
        live = self.filler.units.live
        among = slice(*np.searchsorted(live, [wanted.start, wanted.stop]).tolist())
        places = slice(None) if length(among) == length(wanted) else live[among] - wanted.start
        model = self.filler.model.take(among) if self.known else self.filler.model
        for offset, strip in strips(block, self._height(wanted)):
            here = slice(rows.start + offset, rows.start + offset + strip.shape[0])
            out = result[offset : offset + strip.shape[0]]
            values = dense(strip, self.base.layout.absent_missing)
            if self.kind == "filled":
                out[:] = values
            else:
                out[:] = np.where(np.isnan(values), np.nan, 0) if self.kind == "std" else 0
            out[:, places] = self._complete(model, values[:, places], out[:, places], here, among)
        return result if wanted == columns else result[:, columns]

    def _complete(
        self, model: Any, values: Array, out: Array, rows: slice, columns: slice
    ) -> Array:
        filler, gaps = self.filler, np.isnan(values)
        live = (
            self.known.live[rows]
            if self.known
            else values.shape[1] - gaps.sum(axis=1) >= filler.least
        )
        gaps[~live] = False
        if self.kind == "mask" or not (needy := gaps.any(axis=1)).any():
            out[gaps] = 1
            return out
        spread, chosen = self.kind == "std", slice(None) if needy.all() else np.flatnonzero(needy)
        if self.known:
            estimate = model.rebuilt(self.known.posterior[rows][chosen], spread)
        else:
            estimate = model.estimate(standardized(values[chosen], filler.units, columns), spread)
        out[chosen] = np.where(gaps[chosen], filler.values(estimate, columns, spread), out[chosen])
        return out

    def footprint(self, rows: slice, columns: slice) -> int:
        wanted, model = columns if self.known else self.all_columns, self.filler.model
        k = model.rank if isinstance(model, LowRank) else 0
        working = min(length(rows), self._height(wanted)) * (52 * length(wanted) + 32 * k * k)
        pairs = 24 * min(
            length(wanted) * (k * k // 2 if k else length(wanted) * length(rows)), PAIR_CELLS
        )
        own = sum(x.nbytes for x in vars(model).values() if isinstance(x, np.ndarray))
        return super().footprint(rows, wanted) + working + pairs + own

    def _height(self, columns: slice) -> int:
        model = self.filler.model
        if isinstance(model, LowRank):
            return max(250_000 // max(length(columns), model.rank**2), 32)
        return max(400_000 // length(columns), 512)
