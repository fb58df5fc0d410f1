"""Lets a model with categories predict and rank from the numbers alone, as ``Ratings`` asks."""

from dataclasses import dataclass, replace

import numpy as np

from bigsvd.blocks.source import Array, Block, Source
from bigsvd.imputation.filling import Filler
from bigsvd.imputation.profiling.units import Units


@dataclass(frozen=True, eq=False)
class FromNumbers:
    """A ``Predictor`` of the first n columns of ``filler``. It takes the others for gaps."""

    filler: Filler
    n: int

    @property
    def units(self) -> Units:
        return self.filler.units.take(np.flatnonzero(self.filler.units.kept < self.n))

    def standardized(self, source: Source, kept_rows: Array | None = None) -> Source:
        return replace(self.filler, units=self.units).standardized(source, kept_rows)

    def ranking(self, block: Block) -> Array:
        return self.filler.ranking(self._padded(block))[:, : block.shape[1]]

    def predict(self, block: Block, rows: Array, columns: Array) -> Array:
        padded = self._padded(block)
        columns = np.where(columns == block.shape[1], padded.shape[1], columns)  # an unknown one
        return self.filler.predict(padded, rows, columns)

    def working_bytes(self, rows: int, sparse: bool) -> int:
        return self.filler.working_bytes(rows, sparse) + 24 * rows * len(self.filler.units.kept)

    def _padded(self, block: Block) -> Array:
        added = len(self.filler.units.kept) - block.shape[1]
        return np.pad(block, ((0, 0), (0, added)), constant_values=np.nan)
