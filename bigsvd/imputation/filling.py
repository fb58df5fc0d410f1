"""Applies a fitted model to data: as lazy views of a whole matrix, or at single cells."""

from dataclasses import dataclass, replace
from typing import Literal, cast

import numpy as np

from bigsvd.blocks import buffers
from bigsvd.blocks.arithmetic import dense, entries, strips
from bigsvd.blocks.labels import Labelled
from bigsvd.blocks.source import (
    Array,
    Block,
    Layout,
    Source,
    length,
    regular_edges,
    spans,
    whole_chunks,
)
from bigsvd.blocks.views import View
from bigsvd.imputation.model import GapModel
from bigsvd.imputation.ordered.interpolation import shown_around
from bigsvd.imputation.ordered.model import OrderedModel
from bigsvd.imputation.ordered.order import Order, Window
from bigsvd.imputation.profiling.units import Standardized, Units
from bigsvd.imputation.rows.cautious import out_of_reach
from bigsvd.imputation.rows.lowrank import LowRank, Posterior, with_mean
from bigsvd.statistics.gaps import refuse_infinities

Kind = Literal["filled", "mask", "std", "draw"]
STRIP_CELLS = 400_000
BYTES_PER_CELL = 72
"""The working memory for each cell of a strip that is being filled."""


@dataclass(frozen=True, eq=False)
class Filler:
    """A model with the units of its data. As a ``Predictor``, it also serves ``Ratings``."""

    model: GapModel
    units: Units
    calibration: float
    """The factor that makes the model's standard errors hold on hidden cells."""
    min_observed: int
    """Rows with fewer observed cells than this keep their gaps."""
    ordered: OrderedModel | None = None
    """The model that also uses neighbouring rows, if they helped."""
    ordered_calibration: float = 1.0

    def source(
        self,
        data: Labelled,
        kind: Kind,
        posterior: Posterior | None = None,
        order: Order | None = None,
        seed: int = 0,
    ) -> Source:
        """Return one lazy view of ``data``. With no ``order``, each row is filled alone."""
        order = self.usable_order(order)
        if self.ordered and not self.ordered.needs_tiles and order and posterior and kind != "draw":
            may_fill = order.may_fill(slice(0, len(posterior.scores)))
            posterior = self.ordered.completed(posterior, order.starts, may_fill)
            return Filled(data, self, kind, posterior)
        if kind == "draw" or (order and self.ordered):
            return FilledByTiles(data, self, kind, order if self.ordered else None, seed)
        return Filled(data, self, kind, posterior)

    def usable_order(self, order: Order | None) -> Order | None:
        """Return ``order``, or a stand-in if the ordered model helps even without one."""
        if order is None and self.ordered and not self.ordered.needs_order:
            return Order(fills_empty=False)
        return order

    @property
    def filled_units(self) -> Units:
        """The units of the columns that it fills. An ordered model may add some to ``units``."""
        return self.ordered.units(self.units) if self.ordered else self.units

    def on(self, order: Order | None) -> "Filler":
        """Return it as it screens rows in this ``order`` for wild cells."""
        if not (order and order.new and order.known and self.ordered and self.ordered.needs_order):
            return self
        return replace(self, units=self.units._replace(in_order=True))

    def perturbed(self, seed: int) -> "Filler":
        """Return it with the parameters of its row model drawn at random, as for draw ``seed``."""
        if (counts := self.units.counts) is None:
            return self
        return replace(
            self, model=self.model.perturbed(np.random.default_rng([seed, 0, 1]), counts)
        )

    def standardized(self, source: Source, kept_rows: Array | None = None) -> Source:
        return Standardized(source, self.units, self.model.takes_sparse, kept_rows)

    def ranking(self, block: Block) -> Array:
        values = self.model.expected(block)
        values *= -self.units.scale  # This is minus ``invert``, with no copies.
        values -= self.units.mean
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
        units = self.units  # Column n, an unknown one, gets typical units and the widest bounds.
        centre, scale, deviation = map(with_mean, (units.mean, units.scale, units.deviation))
        low, high = np.append(units.low, units.low.min()), np.append(units.high, units.high.max())
        units = Units(units.kept, centre, scale, low, high, deviation)
        std = units.to_std(variance, columns, self.calibration)
        return np.column_stack([units.to_values(mean, columns), std])

    def working_bytes(self, rows: int, sparse: bool) -> int:
        return self.model.filling_bytes(rows, len(self.units.kept), sparse)


class Filled(View):
    """A lazy view of the values with their gaps filled, of ones at the fills, or of their errors.

    Observed cells are copied as they are. Rows and columns that were left out keep their gaps.
    A fill needs its whole row, unless a wide fit gives the ``posterior`` of every row. Then the
    view can be read by blocks of columns too.
    """

    def __init__(
        self, data: Labelled, filler: Filler, kind: Kind, posterior: Posterior | None
    ) -> None:
        super().__init__(data.source)
        self.name, self.filler, self.kind, self.posterior = data.name, filler, kind, posterior
        base, (m, n) = self.layout, self.shape
        edges = base.row_edges, base.column_edges if posterior else np.array([0, n])
        self.layout = Layout(base.shape, base.dtype, *edges, effort=8 * m * n, divisible=True)

    def read(self, rows: slice, columns: slice) -> Block:
        span = columns if self.posterior else self.all_columns
        block = self.base.read(rows, span)
        refuse_infinities(block, rows.start, span.start, self.name)
        result, kept = buffers.empty(block.shape, self.layout.dtype), self.filler.units.kept
        # These are the kept columns within the span: their range in the model, and their offsets.
        in_model = slice(*np.searchsorted(kept, [span.start, span.stop]).tolist())
        in_block = kept[in_model] - span.start
        for top, strip in strips(block, self._strip_height(span)):
            values = dense(strip, self.base.layout.absent_missing)
            out = result[top : top + len(values)]
            out[:] = _before_filling(values, self.kind)
            values = values if len(in_block) == length(span) else values[:, in_block]
            down, across, fills = self._fills(values, rows.start + top, in_model)
            out[down, in_block[across]] = fills
        return result if span == columns else result[:, columns]

    def _fills(self, values: Array, top: int, columns: slice) -> tuple[Array, Array, Array | int]:
        """Return the row and the column in ``values`` of each gap to fill, and what goes there."""
        filler, gaps, rows = self.filler, np.isnan(values), slice(top, top + len(values))
        counts = np.count_nonzero(gaps, axis=1)
        if self.posterior:
            kept_rows = self.posterior.has_cells[rows]
        else:
            kept_rows = values.shape[1] - counts >= filler.min_observed
        gappy = np.flatnonzero(kept_rows & (counts > 0))
        chosen = slice(None) if len(gappy) == len(values) else gappy  # A slice spares a copy.
        down, across = np.divmod(np.flatnonzero(gaps[chosen]), max(values.shape[1], 1))
        if self.kind == "mask" or not len(gappy):
            return gappy[down], across, 1
        model, units, std = filler.model, filler.units, self.kind == "std"
        if self.posterior:
            part = cast(LowRank, model).take(columns)
            estimate, given = part.from_scores(self.posterior[rows][chosen], std), None
        else:
            block = units.standardize(values[chosen], columns)
            estimate, given = (model.variance if std else model.expected)(block), (block, down)
        cells = estimate[down, across], across + columns.start
        fills = units.to_std(*cells, filler.calibration) if std else units.to_values(*cells, given)
        return gappy[down], across, fills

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


class FilledByTiles(View):
    """A lazy view like ``Filled``, made in fixed tiles of rows so that blocks do not change it.

    An ordered model needs that for its halo, and a random draw for its seed. With no ``order``, it
    draws from the row model.
    """

    def __init__(
        self, data: Labelled, filler: Filler, kind: Kind, order: Order | None, seed: int
    ) -> None:
        super().__init__(data.source)
        self.name, self.filler, self.kind, self.seed = data.name, filler, kind, seed
        self.order = order or Order(fills_empty=False)
        self.model = filler.ordered if order else None
        self.units = self.model.units(filler.on(order).units) if self.model else filler.units
        # All tiles share one draw of the parameters.
        self.drawn_model = filler.model if self.model else filler.perturbed(seed).model
        m, n = self.shape
        self.tile = self.model.tile if self.model else max(STRIP_CELLS // 4 // n, 1)
        self.halo = self.model.halo if self.model and (kind != "mask" or self.order.new) else 0
        edges = regular_edges(m, self.tile), np.array([0, n])
        self.layout = Layout((m, n), self.layout.dtype, *edges, effort=40 * m * n, divisible=True)

    def read(self, rows: slice, columns: slice) -> Block:
        tiles = whole_chunks(self.layout.row_edges, rows)
        span = self._with_halo(tiles)
        block = self.base.read(span, self.all_columns)
        refuse_infinities(block, span.start, 0, self.name)
        result = buffers.empty((length(tiles), self.shape[1]), self.layout.dtype)
        for tile in spans(regular_edges(length(tiles), self.tile) + tiles.start):
            around = self._with_halo(tile)
            values = dense(block[_within(around, span)], self.base.layout.absent_missing)
            self._fill(result[_within(tile, tiles)], values, tile, around)
        return result[_within(rows, tiles), columns]

    def _fill(self, out: Array, values: Array, tile: slice, around: slice) -> None:
        """Write the rows ``tile`` to ``out``, given the ``values`` of the rows ``around`` them."""
        filler, units, inner = self.filler, self.units, _within(tile, around)
        out[:] = _before_filling(values[inner], self.kind)
        values = values if len(units.kept) == values.shape[1] else values[:, units.kept]
        gaps = np.isnan(values)
        thin = values.shape[1] - np.count_nonzero(gaps, axis=1) < filler.min_observed
        allowed = ~thin[inner] | (self.order.may_fill(tile) & (filler.min_observed == 1))
        gaps, in_order = gaps[inner] & allowed[:, None], np.ones(len(values), bool)
        if gaps.any() and (self.kind != "mask" or (self.order.new and thin.any())):
            values = units.standardize(values, slice(None))
            values[thin] = np.nan
            window = self.order.window(values, around.start)
            if self.model and self.order.new:
                in_order = self.model.confirms_order(window, filler.model, self.order.known)
                gaps &= (in_order | ~thin)[inner, None]
        if self.kind == "mask" or not gaps.any():
            if self.kind == "mask":
                out[:, units.kept] = gaps
            return
        estimate = self._estimate(self.model if in_order.any() else None, window, tile)
        alone = ~in_order[:, None]
        blind = filler.model.blind_columns
        if blind is not None and self.model and self.model.shares_blind_spots:
            alone = alone | (blind & out_of_reach(window.values))
        if in_order.any() and alone.any():
            np.copyto(estimate, self._estimate(None, window, tile), where=alone)
        estimate = estimate[inner]
        shown = window.values
        if self.model and in_order.any():
            shown = shown_around(window, units, by_cell=self.model.needs_order)
        for top, strip in strips(gaps, max(STRIP_CELLS // gaps.shape[1], 1)):
            down, across = np.divmod(np.flatnonzero(strip), gaps.shape[1])
            cells, given = (estimate[down + top, across], across), (shown[inner], down + top)
            is_std = self.kind == "std"
            fills = units.to_std(*cells, 1) if is_std else units.to_values(*cells, given)
            out[down + top, units.kept[across]] = fills

    def _estimate(self, model: OrderedModel | None, window: Window, tile: slice) -> Array:
        """Return the standardised fills, calibrated variances or draws of a window."""
        filler, by_row = self.filler, self.filler.model
        # The last number keeps this apart from a stream with which the user made the data.
        random = np.random.default_rng([self.seed, tile.start, 2])
        if model is None and self.kind == "std":
            return by_row.variance(window.values) * filler.calibration**2
        if model is None and self.kind == "filled":
            return by_row.expected(window.values)
        if model is None:
            draw = self.drawn_model.draw(window.values, random)
            if by_row.has_posterior:
                return draw
            mean = self.drawn_model.expected(window.values)
            return np.asarray(mean + filler.calibration * (draw - mean))
        if self.kind == "std":
            return model.variance(window, by_row) * filler.ordered_calibration**2
        mean = model.expected(window, by_row)
        if self.kind == "draw":
            mean += filler.ordered_calibration * (model.draw(window, by_row, random) - mean)
        return mean

    def _with_halo(self, rows: slice) -> slice:
        return slice(max(rows.start - self.halo, 0), min(rows.stop + self.halo, self.shape[0]))

    def footprint(self, rows: slice, columns: slice) -> int:
        span = self._with_halo(whole_chunks(self.layout.row_edges, rows))
        shape = min(length(span), self.tile + 2 * self.halo), self.shape[1]
        cells, strip = shape[0] * shape[1], max(STRIP_CELLS, shape[1])
        working = BYTES_PER_CELL * min(cells, strip) + (2 + 3 * self.layout.dtype.itemsize) * cells
        if self.model is None or self.model.needs_order:  # Only then is the row model asked.
            working += BYTES_PER_CELL * cells + self.filler.model.filling_bytes(*shape)
        else:  # But it is held.
            working += self.filler.model.stored_bytes()
        working += self.model.filling_bytes(*shape) if self.model else 0
        return super().footprint(span, self.all_columns) + int(working)


def _before_filling(values: Array, kind: Kind) -> Array | int:
    """Return what a view holds at observed cells, and at the gaps that stay gaps."""
    if kind == "std":
        return np.where(np.isnan(values), np.nan, 0)
    return 0 if kind == "mask" else values


def _within(inner: slice, outer: slice) -> slice:
    """Return the span ``inner``, counted from the start of ``outer``."""
    return slice(inner.start - outer.start, inner.stop - outer.start)
