"""Applies a fitted model to data: as lazy views of a whole matrix, or at single cells."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from bigsvd.blocks import buffers
from bigsvd.blocks.arithmetic import dense, entries, strips
from bigsvd.blocks.labels import Labelled, Quantity
from bigsvd.blocks.source import Array, Block, Source, length
from bigsvd.blocks.views import View
from bigsvd.imputation.lowrank import Posterior, with_mean
from bigsvd.imputation.model import GapModel
from bigsvd.imputation.profile import Standardized, Units
from bigsvd.matrix import Matrix
from bigsvd.statistics.gaps import refuse_infinities
from bigsvd.statistics.standardize import Standardizer

STRIP_CELLS = 400_000
BYTES_PER_CELL = 72
"""The working memory for each cell of a strip that is being filled."""


@dataclass(frozen=True, eq=False)
class Filler:
    """A model with the units of its data. It is also the ``Predictor`` that rankings use."""

    model: GapModel
    units: Units
    calibration: float
    """The factor that makes the model's standard errors hold on hidden cells."""
    min_observed: int
    """Rows with fewer observed cells than this keep their gaps."""

    @property
    def kept(self) -> Array:
        return self.units.kept

    def views(
        self,
        data: Labelled,
        quantity: Quantity | None,
        posterior: Posterior | None = None,
        kept_rows: Array | None = None,
    ) -> tuple[Matrix, Matrix, Matrix]:
        """Return the lazy matrices ``filled``, ``mask`` and ``std``. See ``Filled``."""

        def view(kind: Literal["filled", "mask", "std"], holds: Quantity | None) -> Matrix:
            source = Filled(data, self, kind, posterior, kept_rows)
            name = f"{data.name}, {kind}"
            return Matrix(
                Labelled(source, data.rows, data.columns, name, origin=data, quantity=holds)
            )

        std = None
        if quantity:  # A standard error shares the variable's unit, but not its meaning.
            attrs = {"units": quantity.units} if quantity.units else {}
            std = Quantity(quantity.name and f"{quantity.name}_std", attrs, quantity.file_attrs)
        return view("filled", quantity), view("mask", None), view("std", std)

    def standardized(self, source: Source, kept_rows: Array | None = None) -> Source:
        return Standardized(source, self.units, self.model.takes_sparse, kept_rows)

    def to_values(self, fills: Array, columns: Array) -> Array:
        """Convert the model's fills, each in the given kept column, to the data's units."""
        return self.clip(self.units.standardizer.take(columns).invert(fills), columns)

    def to_std(self, variance: Array, columns: Array) -> Array:
        """Convert the model's variances likewise, to calibrated standard errors."""
        scale = self.units.standardizer.scale[columns] * self.calibration
        return np.where(self.units.deviation[columns] > 0, np.sqrt(variance) * scale, 0)

    def clip(self, values: Array, columns: Array) -> Array:
        return np.asarray(values.clip(self.units.low[columns], self.units.high[columns]))

    def ranking(self, block: Block) -> Array:
        values = self.model.expected(block)
        values *= -self.units.standardizer.scale  # This is minus ``invert``, with no copies.
        values -= self.units.standardizer.mean
        return values

    def predict(self, block: Block, rows: Array, columns: Array) -> Array:
        wanted, rows = np.unique(rows, return_inverse=True)
        block, width = block[wanted], block.shape[1] + 1
        mean, variance = self.model.predict(block, rows, columns)
        down, across, values = entries(block)
        if len(values):  # A cell that is observed keeps its value.
            cells, asked = down * width + across, rows * width + columns
            order = np.argsort(cells, kind="stable")
            found = order.take(np.searchsorted(cells, asked, sorter=order), mode="clip")
            seen = cells[found] == asked
            mean[seen], variance[seen] = values[found[seen]], 0
        units, scaling = self.units, self.units.standardizer
        with_typical = replace(
            units,
            standardizer=Standardizer(with_mean(scaling.mean), with_mean(scaling.scale)),
            deviation=with_mean(units.deviation),
            low=np.append(units.low, units.low.min()),
            high=np.append(units.high, units.high.max()),
        )
        filler = replace(self, units=with_typical)
        return np.column_stack([filler.to_values(mean, columns), filler.to_std(variance, columns)])

    def working_bytes(self, rows: int, sparse: bool) -> int:
        return self.model.filling_bytes(rows, len(self.kept), sparse)


class Filled(View):
    """A lazy view of the values with their gaps filled, of ones at the fills, or of their errors.

    Observed cells are copied as they are. Rows and columns that were left out keep their gaps.
    A fill needs its whole row, unless a wide fit gives the ``posterior`` of every row and says
    which are the ``kept_rows``. Then the view can be read by blocks of columns too.
    """

    def __init__(
        self,
        data: Labelled,
        filler: Filler,
        kind: Literal["filled", "mask", "std"],
        posterior: Posterior | None,
        kept_rows: Array | None,
    ) -> None:
        super().__init__(data.source)
        self.name, self.filler, self.kind = data.name, filler, kind
        self.posterior, self.kept_rows = posterior, kept_rows if posterior else None
        m, n = self.shape
        self.layout = replace(
            self.layout,
            column_edges=self.layout.column_edges if posterior else np.array([0, n]),
            nnz=None,
            absent_missing=False,
            resident=False,
            effort=8 * m * n,
            divisible=True,
        )

    def read(self, rows: slice, columns: slice) -> Block:
        span = columns if self.posterior else self.all_columns
        block = self.base.read(rows, span)
        refuse_infinities(block, rows.start, span.start, self.name)
        result = buffers.empty(block.shape, self.layout.dtype)
        # These are the kept columns within the span: their range in the model, and their offsets.
        in_model = slice(*np.searchsorted(self.filler.kept, [span.start, span.stop]).tolist())
        in_block = self.filler.kept[in_model] - span.start
        for top, strip in strips(block, self._strip_height(span)):
            values = dense(strip, self.base.layout.absent_missing)
            out = result[top : top + len(values)]
            if self.kind == "filled":
                out[:] = values
            else:
                out[:] = np.where(np.isnan(values), np.nan, 0) if self.kind == "std" else 0
            values = values if len(in_block) == length(span) else values[:, in_block]
            down, across, fills = self._fills(values, rows.start + top, in_model)
            out[down, in_block[across]] = fills
        return result if span == columns else result[:, columns]

    def _fills(self, values: Array, top: int, columns: slice) -> tuple[Array, Array, Array | int]:
        """Return the row and the column in ``values`` of each gap to fill, and what goes there."""
        filler, gaps, rows = self.filler, np.isnan(values), slice(top, top + len(values))
        counts = np.count_nonzero(gaps, axis=1)
        if self.kept_rows is None:
            kept_rows = values.shape[1] - counts >= filler.min_observed
        else:
            kept_rows = self.kept_rows[rows]
        gappy = np.flatnonzero(kept_rows & (counts > 0))
        chosen = slice(None) if len(gappy) == len(values) else gappy
        down, across = np.divmod(np.flatnonzero(gaps[chosen]), max(values.shape[1], 1))
        if self.kind == "mask" or not len(gappy):
            return gappy[down], across, 1
        model: Any = filler.model
        std = self.kind == "std"
        if self.posterior:
            estimate = model.take(columns).from_scores(self.posterior[rows][chosen], std)
        else:
            block = filler.units.standardize(values[chosen], columns)
            estimate = model.variance(block) if std else model.expected(block)
        convert = filler.to_std if std else filler.to_values
        return gappy[down], across, convert(estimate[down, across], across + columns.start)

    def footprint(self, rows: slice, columns: slice) -> int:
        span = columns if self.posterior else self.all_columns
        height, width = min(length(rows), self._strip_height(span)), length(span)
        working = BYTES_PER_CELL * height * width + self.filler.model.filling_bytes(height, width)
        return super().footprint(rows, span) + int(working)

    def _strip_height(self, columns: slice) -> int:
        model, width = self.filler.model, max(length(columns), 1)
        if model.ranks:  # Each row also takes a system of rank x rank.
            return max(STRIP_CELLS // max(width, model.rank**2), 32)
        return max(STRIP_CELLS // width, 512)
