"""The ``Timeline``: the rows of a matrix as equal steps of time, and the way back to them."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from bigsvd.blocks.labels import Axis, Labelled
from bigsvd.blocks.select import Positions, Selected, selected_axis
from bigsvd.blocks.source import Array, Source
from bigsvd.execution.budget import Budget
from bigsvd.imputation.ordered.order import Order
from bigsvd.imputation.profiling.profile import find_profile
from bigsvd.imputation.timeline.past import Past
from bigsvd.imputation.timeline.views import Checked, reordered
from bigsvd.io.output import gathered

if TYPE_CHECKING:
    from bigsvd.imputation.timeline.labels import RowLabels

PAST_CELLS = 2_000_000
"""The last rows that a model keeps have at most this many cells, but one row for each series."""


@dataclass(frozen=True, eq=False)
class Timeline:
    """The rows of ``data`` as equal steps of time, one series after another."""

    data: Labelled
    source: Source
    """It has a row for each step, which is empty if its time is absent from ``data``."""
    order: Order
    steps: Positions
    """The step of each row of ``data``."""
    has_repeats: bool
    """Whether some rows share a step, which then holds their mean."""
    found: Past
    """The clock and the series that were found, with no rows."""
    labels: RowLabels | None
    sorted_rows: Positions
    firsts: Array
    """The rows of ``data`` by series and time, where those from a model's past are negative; and
    the position in that order at which each series starts."""

    @property
    def is_as_given(self) -> bool:
        return self.source is self.data.source

    @property
    def on_steps(self) -> Labelled:
        """The matrix to fit or fill. An error in it names the user's row."""
        if self.is_as_given:
            return self.data
        return replace(
            self.data, source=self.source, rows=Axis(self.source.shape[0]), origin=self.data
        )

    @property
    def held_bytes(self) -> int:
        """The memory of its own arrays, of the like in its views, and of any sorted copy."""
        arrays = self.steps, self.sorted_rows, self.order.absent, self.order.starts
        is_copied = self.source.layout.resident and not self.data.source.layout.resident
        copy = self.source.total_bytes if is_copied else 0
        return 2 * sum(getattr(x, "nbytes", 0) for x in arrays) + copy

    def back(self, result: Source, budget: Budget) -> Source:
        """Given a ``result`` with a row for each step, return one with the rows of ``data``."""
        return reordered(result, self.steps, budget)

    def sparing_empty_series(self, budget: Budget) -> Timeline:
        """Return it with an order that leaves a series empty if it has no observed cell.

        That takes a pass, unless there is one series whose first rows have values.
        """
        source, order = self.source, self.order
        top = slice(0, min(source.shape[0], 1 + 10_000 // source.shape[1]))
        if not order.fills_empty:
            return self
        if len(order.starts) == 1 and not np.isnan(source.read(top, source.all_columns)).all():
            return self
        counts = find_profile(source, budget.less(self.held_bytes)).row_counts
        return replace(self, order=order.sparing_empty_series(counts))

    def times_of(self, rows: Array) -> tuple[Array, Array]:
        """Return the time and the series of these rows of ``data``. Both are 0 with no labels."""
        data = self.data
        if self.labels is None or not self.labels.titles:
            return np.zeros(len(rows)), np.zeros(len(rows), np.int32)
        some = replace(
            data, source=Selected(data.source, rows, None), rows=selected_axis(data.rows, rows)
        )
        return replace(self.labels, data=some).read_all(self.found.numbers())

    def past(self, count: int, before: Past | None, budget: Budget) -> Past:
        """Return the last ``count`` rows of each series, from ``data`` and the rows ``before``."""
        data, found, n = self.data, self.found, self.data.columns.size
        timed = self.labels is not None and self.labels.time is not None
        if not found.keys or (found.clock is None and (timed or found.series_titles)):
            return before or found  # No later row could be known to follow these.
        if before and (before.clock, before.series_titles) != (found.clock, found.series_titles):
            return before
        count = max(min(count, PAST_CELLS // (n * len(found.keys))), 1)
        ends = np.append(self.firsts[1:], len(self.sorted_rows))
        tails = (
            self.sorted_rows[max(a, b - count) : b] for a, b in zip(self.firsts, ends, strict=True)
        )
        rows = np.concatenate([np.asarray(x) for x in tails])
        rows = np.sort(rows[rows >= 0])
        last = Checked(Selected(data.source, rows, None), data.name)
        values, (times, series) = gathered(last, data.name, budget.local()), self.times_of(rows)
        new = replace(found, values=values, times=times, series=series)
        return (before or found).followed_by(new, count)
