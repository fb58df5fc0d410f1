"""Turns ratings, counts or clicks into weights that say how much a user wanted each item.

A *line* is a cell in which a user (a row) rated or chose an item (a column).
"""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from bigsvd.blocks.arithmetic import entries, is_sparse, mapped, row_sums, scaled_rows
from bigsvd.blocks.source import Array, Block, Source
from bigsvd.blocks.views import View
from bigsvd.statistics.gaps import refuse_infinities

USER_DAMPING = 0.25
"""A user's row is divided by its sum to this power, so that the busiest do not decide all."""
COUNT_SKEW = 1.0
"""Values that are not negative and are more skewed than this are counts, and not ratings."""


@dataclass(frozen=True)
class Feedback:
    """What the values of the lines mean."""

    kind: Literal["ratings", "counts", "clicks"]
    centre: float = 1.0
    """The mean rating, above which an item is liked, or a typical count."""
    spread: float = 1.0
    """The deviation of the ratings."""
    graded: bool = True
    """Whether a larger value weighs more. Otherwise all above zero weigh the same."""

    @classmethod
    def of(cls, values: Array, absent_missing: bool) -> "Feedback":
        """Judge a sample of ``values``. Where an absent cell is zero, they are counts."""
        values = values[np.isfinite(values)].astype(np.float64)
        if not len(values) or values.min() == values.max() > 0:
            return cls("clicks", graded=False)
        usual = values.clip(*np.percentile(values, [1, 99], method="nearest"))  # No wild values.
        mean, deviation = float(usual.mean()), float(usual.std())
        skewed = not deviation or np.mean((usual - mean) ** 3) > COUNT_SKEW * deviation**3
        if usual.min() >= 0 < values.max() and (skewed or not absent_missing):
            return cls("counts", float(np.median(values[values > 0])))
        return cls("ratings", mean, deviation or 1.0)

    def weights(self, values: Array) -> Array:
        """Return the weight of each value, in float32. None is negative."""
        if not self.graded:
            return (values > 0).astype(np.float32)
        if self.kind == "counts":
            return np.asarray(np.log2(1 + values.clip(0) / self.centre), np.float32)
        # This curve is close to the normal distribution's: the share of ratings that are lower.
        deviations = ((values - self.centre) / self.spread).astype(np.float32)
        return np.asarray(0.5 + 0.5 * np.tanh(0.85 * deviations.clip(-4)))

    def liked(self, values: Array) -> Array:
        """Return whether each line is one that a list should have held."""
        return values > (self.centre if self.kind == "ratings" else 0)


class Lines(View):
    """The lines of ``base`` as sparse blocks. A zero is a line only if ``keep_zeros``."""

    copies = 5

    def __init__(self, base: Source, keep_zeros: bool) -> None:
        m, n = base.shape
        nnz = m * n if base.layout.nnz is None else base.layout.nnz
        super().__init__(base, nnz=nnz, absent_missing=True, column_edges=np.array([0, n]))
        self.keep_zeros = keep_zeros

    def read(self, rows: slice, columns: slice) -> Block:
        block = self.base.read(rows, columns)
        refuse_infinities(block, rows.start, columns.start)
        if is_sparse(block) and (np.abs((whole := _csr(block)).data) > 0).all():
            return whole
        down, across, values = entries(block)
        kept = ~np.isnan(values) if self.keep_zeros else np.abs(values) > 0
        cells = down[kept].astype(np.int32), across[kept].astype(np.int32)
        return _csr((values[kept], cells), shape=block.shape)


class Without(View):
    """Sparse rows with zeros at the cells ``(rows[i], columns[i])``, which are in row order."""

    copies = 3

    def __init__(self, base: Source, rows: Array, columns: Array) -> None:
        super().__init__(base, absent_missing=False, resident=False)
        self.rows, self.columns = rows, columns

    def read(self, rows: slice, columns: slice) -> Block:
        block = _csr(self.base.read(rows, self.all_columns))
        some = slice(*np.searchsorted(self.rows, [rows.start, rows.stop]))
        cells = (self.rows[some] - rows.start).astype(np.int32), self.columns[some].astype(np.int32)
        block = block - block.multiply(_csr((np.ones(len(cells[0]), bool), cells), block.shape))
        return block if columns == self.all_columns else block[:, columns]


class Weighted(View):
    """The weights of some ``Lines``, in float32."""

    copies = 3

    def __init__(self, base: Source, feedback: Feedback) -> None:
        super().__init__(base, dtype=np.dtype(np.float32), absent_missing=False, resident=False)
        self.feedback = feedback

    def read(self, rows: slice, columns: slice) -> Block:
        return mapped(self.base.read(rows, columns), self.feedback.weights)


class Damped(View):
    """Rows of weights, each divided by a power of its sum. It is read in whole rows only."""

    copies = 2

    def read(self, rows: slice, columns: slice) -> Block:
        block = self.base.read(rows, columns)
        return scaled_rows(block, row_sums(block).clip(1) ** -USER_DAMPING)


def _csr(content: Any, shape: tuple[int, ...] | None = None) -> Any:
    from scipy.sparse import csr_array

    return csr_array(content, shape=shape)
