"""Says how the rows of a matrix follow each other in time, and cuts windows of them."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np

from bigsvd.blocks.source import Array, spans


@dataclass(frozen=True, eq=False)
class Order:
    """What is known of a matrix whose rows may be equal steps of time, in one series or several."""

    starts: Array = field(default_factory=lambda: np.zeros(1, int))
    """The first row of each series, rising from 0. No fill draws on another series' rows."""
    known: bool = False
    """Whether dates or the user vouch for the order. Otherwise it may be chance."""
    fills_empty: bool | Array = True
    """Whether rows with no observed cell are filled: one flag for all series, or one for each."""
    periods: tuple[int, ...] = ()
    """Numbers of rows in a cycle that are worth trying, beside any that the data suggests."""
    period: int | None = None
    """The user's own period, which is then the only one tried. 1 means that there is none."""
    clock: Array | None = None
    """For dated rows, the number of steps from a fixed date to the first row of each series."""
    absent: Array | None = None
    """Flags, shape (m,), of the rows that only stand in for absent times. Their cells are not the
    user's gaps, so the error is not measured on their like."""
    new: bool = False
    """Whether a saved model meets these rows for the first time, and so must check their order."""

    def series_of(self, rows: slice | Array) -> Array:
        """Return the number of the series that each of these rows belongs to."""
        return np.asarray(np.searchsorted(self.starts, np.r_[rows], side="right") - 1)

    def may_fill(self, rows: slice | Array) -> Array:
        """Flag those of ``rows`` that are filled even if they have no observed cell."""
        return np.broadcast_to(self.fills_empty, self.starts.shape)[self.series_of(rows)]

    def is_present(self, rows: slice | Array) -> Array | bool:
        """Flag those of ``rows`` that are the user's own, or return True if every row is."""
        return True if self.absent is None else ~self.absent[rows]

    def sparing_empty_series(self, row_counts: Array) -> Order:
        """Return an order that leaves a series empty if it has no observed cell at all."""
        has_cells = np.maximum.reduceat(row_counts, self.starts) > 0
        return replace(self, fills_empty=has_cells & self.fills_empty)

    def window(self, values: Array, rows: int | Array) -> Window:
        """Return the window that holds ``values``, given their rows or just the first of those."""
        rows = rows if isinstance(rows, np.ndarray) else np.arange(rows, rows + len(values))
        series = self.series_of(rows)
        steps = rows - self.starts[series] + (0 if self.clock is None else self.clock[series])
        starts = np.flatnonzero(np.diff(rows + series, prepend=-2) != 1)
        return Window(values, starts, steps, self.clock is not None, self.new)


@dataclass(frozen=True, eq=False)
class Window:
    """Some neighbouring rows of a standardised matrix."""

    values: Array
    """Shape (rows, n), with NaN at the gaps. Nobody writes to it."""
    starts: Array
    """The rows at which it breaks, rising from 0. Nothing may be inferred across a break."""
    steps: Array
    """The time of each row in steps, shape (rows,)."""
    dated: bool
    """Whether ``steps`` counts from a fixed date, and not from the start of the row's series."""
    new: bool = False
    """Whether the model was fitted to other rows."""

    @property
    def series(self) -> list[slice]:
        """The rows between each break and the next."""
        return spans(np.append(self.starts, len(self.values)))

    def without(self, hidden: Array) -> Window:
        """Return the window with further gaps, where the mask ``hidden`` is True."""
        return replace(self, values=np.where(hidden, np.nan, self.values))
