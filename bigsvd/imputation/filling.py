"""A matrix with its gaps filled, as a lazy view."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from bigsvd.blocks import buffers
from bigsvd.blocks.arithmetic import dense, strips
from bigsvd.blocks.source import Array, Block, Source, length
from bigsvd.blocks.views import View
from bigsvd.imputation.lowrank import LowRank, Posterior
from bigsvd.imputation.profile import Units, refuse_infinities, standardized

STRIP_CELLS = 400_000
BYTES_PER_CELL = 72
"""Of a strip that is being filled."""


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
        self.layout = replace(
            base.layout,
            column_edges=base.layout.column_edges if known else np.array([0, base.shape[1]]),
            divisible=True,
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
            down, across, fills = self._fills(model, values[:, places], here, among)
            out[down, live[among][across] - wanted.start] = fills
        return result if wanted == columns else result[:, columns]

    def _fills(
        self, model: Any, values: Array, rows: slice, columns: slice
    ) -> tuple[Array, Array, Array | int]:
        """The row and the column in ``values`` of each gap to fill, and what goes there."""
        filler, gaps = self.filler, np.isnan(values)
        counts = np.count_nonzero(gaps, axis=1)
        live = self.known.live[rows] if self.known else values.shape[1] - counts >= filler.least
        needy = np.flatnonzero(live & (counts > 0))
        chosen = slice(None) if len(needy) == len(values) else needy
        down, across = np.divmod(np.flatnonzero(gaps[chosen]), max(values.shape[1], 1))
        if self.kind == "mask" or not len(needy):
            return needy[down], across, 1
        spread = self.kind == "std"
        if self.known:
            estimate = model.rebuilt(self.known.posterior[rows][chosen], spread)
        else:
            estimate = model.estimate(standardized(values[chosen], filler.units, columns), spread)
        fills = filler.values(estimate[down, across], across + columns.start, spread)
        return needy[down], across, fills

    def footprint(self, rows: slice, columns: slice) -> int:
        wanted = columns if self.known else self.all_columns
        strip = min(length(rows), self._height(wanted)), length(wanted)
        working = BYTES_PER_CELL * strip[0] * strip[1] + self.filler.model.filling_bytes(*strip)
        return super().footprint(rows, wanted) + int(working)

    def _height(self, columns: slice) -> int:
        model, width = self.filler.model, max(length(columns), 1)
        least = 512
        if isinstance(model, LowRank):
            width, least = max(width, model.rank**2), 32
        return max(STRIP_CELLS // width, least)
