"""Says how the rows of a matrix follow each other in time, and cuts windows of them."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np

from bigsvd.blocks.source import Array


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

    def series_of(self, rows: slice) -> Array:
        """Return the number of the series that each of these rows belongs to."""
        return np.searchsorted(self.starts, np.arange(rows.start, rows.stop), side="right") - 1

    def sparing_empty_series(self, row_counts: Array) -> Order:
        """Return an order that leaves a series empty if it has no observed cell at all."""
        has_cells = np.maximum.reduceat(row_counts, self.starts) > 0
        return replace(self, fills_empty=has_cells & self.fills_empty)

    def window(self, values: Array, first: int) -> Window:
        """Return the window that holds ``values``, which are the rows from ``first`` on."""
        series = self.series_of(slice(first, first + len(values)))
        steps = np.arange(first, first + len(values)) - self.starts[series]
        starts = np.flatnonzero(np.diff(series, prepend=-1))
        dated = self.clock is not None
        return Window(values, starts, steps + (self.clock[series] if dated else 0), dated)  # type: ignore[index]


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

    def without(self, hidden: Array) -> Window:
        """Return the window with further gaps, where the mask ``hidden`` is True."""
        return replace(self, values=np.where(hidden, np.nan, self.values))
