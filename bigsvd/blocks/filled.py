"""A view that fills each gap with a value that is known for its column."""

from dataclasses import replace

import numpy as np

from bigsvd.blocks import buffers
from bigsvd.blocks.arithmetic import dense, with_values
from bigsvd.blocks.packed import Packed
from bigsvd.blocks.source import Array, Block, Source
from bigsvd.blocks.views import View


class MeanFilled(View):
    """Fills a gap in row i and column j with ``means[periods[i], j]``, unless the row is empty.

    ``observed``, shape (m,), says which rows are not. Without it, a read takes whole rows to tell.
    A sparse source stays sparse, unless its absent cells are gaps, and has no empty row or column.
    """

    def __init__(self, base: Source, means: Array, periods: Array, observed: Array | None) -> None:
        layout = base.layout
        edges = np.array([0, base.shape[1]]) if observed is None else layout.column_edges
        nnz = None if layout.absent_missing else layout.nnz
        super().__init__(base, column_edges=edges, nnz=nnz, absent_missing=False)
        self.means, self.periods, self.observed = means, periods, observed
        self.cellwise, self.copies = observed is not None, 1.5 if len(means) == 1 else 4.5
        self.keeps_packed = observed is not None and len(means) == 1 and bool(observed.all())

    def read(self, rows: slice, columns: slice) -> Block:
        span = self.all_columns if self.observed is None else columns
        block, means = self.base.read(rows, span), self.means[:, span]
        if isinstance(block, Packed) and block.by_columns and self.keeps_packed:
            fills = means.T.astype(self.layout.dtype)
            return replace(block, table=np.where(np.isnan(block.table), fills, block.table))
        block = block if self.layout.sparse else dense(block, self.base.layout.absent_missing)
        observed = observed_rows(block) if self.observed is None else self.observed[rows]
        block = self._filled(block, means, self.periods[rows], observed)
        return block if span == columns else block[:, columns]

    def _filled(self, block: Block, means: Array, periods: Array, observed: Array) -> Block:
        if not isinstance(block, np.ndarray):
            if not np.isnan(block.data).any():
                return block
            cells = block.tocoo(copy=False)
            fills = np.nan_to_num(means[periods[cells.row], cells.col]).astype(block.dtype)
            return with_values(block, np.where(np.isnan(block.data), fills, block.data))
        if not (gaps := np.isnan(block)).any():
            return block
        gaps[~observed] = False
        filled = buffers.empty_like(block, block.dtype)
        filled[:] = block
        fills = means[periods] if len(means) > 1 else means
        np.copyto(filled, fills.astype(block.dtype), where=gaps)
        return filled


def observed_rows(block: Block) -> Array:
    """Return whether each row has a cell that is not NaN, shape (m,)."""
    if isinstance(block, Packed):
        return block.observed_across()
    if isinstance(block, np.ndarray):
        first = ~np.isnan(block[:, :16]).all(axis=1)  # These nearly always settle it.
        return np.asarray(first if first.all() else ~np.isnan(block).all(axis=1))
    return np.ones(block.shape[0], bool)
