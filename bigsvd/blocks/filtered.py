"""Leaves rows out of a computation, and gives them their places back in its result, as gaps."""

from dataclasses import dataclass, replace

import numpy as np

from bigsvd.blocks.labels import Axis, Labelled
from bigsvd.blocks.select import Selected, selected_axis
from bigsvd.blocks.source import Array, Block, Source, length
from bigsvd.blocks.views import View


@dataclass(frozen=True, eq=False, kw_only=True)
class KeptRows(Axis):
    """The labels of the rows at the ascending ``positions`` of ``whole``."""

    whole: Axis
    positions: Array

    def describe(self, position: int) -> str:
        return self.whole.describe(int(self.positions[position]))


def filtered(data: Labelled, positions: Array) -> Labelled:
    """Return the rows at these ascending ``positions``, which remember where they were."""
    labels = vars(selected_axis(data.rows, positions))
    rows = KeptRows(**labels, whole=data.rows, positions=positions)
    return replace(data, source=Selected(data.source, positions, None), rows=rows)


def unfiltered(result: Labelled) -> Labelled:
    """Return a dense result with a row of NaN for each that ``filtered`` took from its input."""
    if not isinstance(rows := result.rows, KeptRows):
        return result
    source = _Spread(result.source, rows.positions, rows.whole.size)
    return replace(result, source=source, rows=rows.whole)


class _Spread(View):
    """Has ``m`` rows: those of ``base`` at ``positions``, and gaps between them."""

    def __init__(self, base: Source, positions: Array, m: int) -> None:
        if (edges := base.layout.row_edges) is not None:
            edges = np.unique([0, *positions[edges[1:-1]], m])
        super().__init__(base, shape=(m, base.shape[1]), row_edges=edges, resident=False)
        self.positions = positions

    def read(self, rows: slice, columns: slice) -> Block:
        block = np.full((length(rows), length(columns)), np.nan, self.layout.dtype)
        if length(own := self._own(rows)):
            block[self.positions[own] - rows.start] = self.base.read(own, columns)
        return block

    def footprint(self, rows: slice, columns: slice) -> int:
        reading = self.base.footprint(own, columns) if length(own := self._own(rows)) else 0
        return reading + self.nbytes(rows, columns)

    def _own(self, rows: slice) -> slice:
        return slice(*self.positions.searchsorted([rows.start, rows.stop]).tolist())
