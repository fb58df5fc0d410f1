"""Arranges the rows of a matrix as equal steps of time, and maps results back to those rows."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from bigsvd.blocks.labels import LABELS_AT_ONCE, Axis, Labelled
from bigsvd.blocks.memory import DenseSource
from bigsvd.blocks.select import Positions, Selected, selected_axis
from bigsvd.blocks.source import Array, Source, regular_edges, spans
from bigsvd.blocks.stack import Stacked
from bigsvd.errors import BudgetError, log
from bigsvd.execution.budget import Budget
from bigsvd.execution.planner import SLACK, refusal
from bigsvd.imputation.ordered.order import Order
from bigsvd.imputation.profile import find_profile
from bigsvd.imputation.timeline.past import Key, Past
from bigsvd.imputation.timeline.placing import Placer, compact, sorting
from bigsvd.imputation.timeline.views import Checked, OnSteps, reordered
from bigsvd.io.output import gathered
from bigsvd.options.imputing import ImputeOptions
from bigsvd.options.reading import listed

if TYPE_CHECKING:
    from bigsvd.imputation.timeline.labels import RowLabels

DENSE_ENOUGH = 0.2
"""A long table of dated readings is taken for a series if it has this share of its cells."""
SPARE_CELLS = 200_000
"""Empty steps of up to this many cells are always allowed, however few the rows are."""
SORTING_BYTES = 48
"""The peak memory for each row, while rows are sorted by their labels."""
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
    layout: Past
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
        """The memory of its own arrays, and of the like ones in its views."""
        arrays = self.steps, self.sorted_rows, self.order.absent, self.order.starts
        return 2 * sum(getattr(x, "nbytes", 0) for x in arrays)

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
        return replace(self.labels, data=some).read_all(_numbers(self.layout))

    def past(self, count: int, before: Past | None, budget: Budget) -> Past:
        """Return the last ``count`` rows of each series, from ``data`` and the rows ``before``."""
        data, layout, n = self.data, self.layout, self.data.columns.size
        timed = self.labels is not None and self.labels.time is not None
        if not layout.keys or (layout.clock is None and (timed or layout.titles)):
            return before or layout  # No later row could be known to follow these.
        if before and (before.clock, before.titles) != (layout.clock, layout.titles):
            return before
        count = max(min(count, PAST_CELLS // (n * len(layout.keys))), 1)
        ends = np.append(self.firsts[1:], len(self.sorted_rows))
        tails = (
            self.sorted_rows[max(a, b - count) : b] for a, b in zip(self.firsts, ends, strict=True)
        )
        rows = np.concatenate([np.asarray(x) for x in tails])
        rows = np.sort(rows[rows >= 0])
        last = Checked(Selected(data.source, rows, None), data.name)
        values, (times, series) = gathered(last, data.name, budget.local()), self.times_of(rows)
        new = replace(layout, values=values, times=times, series=series)
        return (before or layout).followed_by(new, count)


def row_labels(
    data: Labelled, options: ImputeOptions, past: Past | None = None
) -> RowLabels | None:
    """Return what the labels say of time and series, or None if the rows have no labels."""
    series = None if options.series is None else listed(options.series)
    if not (data.rows.labelled or series or (past and past.titles)):
        return None
    from bigsvd.imputation.timeline.labels import survey_labels  # It imports pandas.

    if past is None:
        return survey_labels(data, series)
    present = {
        *data.rows.titles,
        *map(str, [] if data.columns.names is None else data.columns.names),
    }
    if series is None and past.titles and set(past.titles) <= present:
        series = past.titles
    return survey_labels(data, series, past.times.max() if len(past.times) else np.nan)


def series_keys(data: Labelled, options: ImputeOptions) -> list[str]:
    """Return the titles of the labels that give the rows their times and their series."""
    labels = row_labels(data, options) if options.tries_order and data.rows.size else None
    if labels is None or labels.time is None:
        return labels.titles if labels and options.series else []
    # Where most rows of a series share their time, as in a yearly survey, it is only a group.
    steps = np.column_stack(next(labels.read({})))
    is_series = options.series or 2 * len(np.unique(steps, axis=0)) > len(steps)
    return labels.titles if is_series else list(labels.time.readers)


def arrange(
    data: Labelled, options: ImputeOptions, budget: Budget, past: Past | None = None
) -> Timeline | None:
    """Return the timeline of ``data``, or None if its rows are to be filled one by one.

    Rows that are new to a model continue its ``past``: they keep to its clock, and its last rows
    are put before those that they precede.
    """
    (m, n), layout = data.source.shape, data.source.layout
    long_table = layout.absent_missing and (layout.nnz or 0) >= DENSE_ENOUGH * m * n
    if not (options.tries_order and m and n) or (layout.sparse and not long_table):
        return None
    labels = row_labels(data, options, past)
    calendar = labels.time.calendar if labels and labels.time else None
    if layout.sparse and not (calendar or options.asks_for_order):
        return None
    budget = budget if budget.processes else budget.remeasured()  # pandas may have been loaded
    titles, clock = labels.series if labels else [], past.clock if past else None
    clock = clock if clock and clock.calendar == calendar else None
    empty = np.empty((0, n), layout.dtype), np.empty(0), np.empty(0, np.int32)
    found = Past(clock, titles, bool(options.ordered or (past and past.vouched)), [], *empty)
    if past and past.titles == titles and (clock or (calendar is None and past.clock is None)):
        found = replace(past, vouched=found.vouched)
    try:
        placer, rows, earlier = _placed(labels, found, m, calendar, budget)
    except BudgetError as error:
        if options.asks_for_order:
            raise
        log.warning("each row is filled alone, since %s", error)
        return None
    source, steps = data.source, placer.steps()
    if len(earlier.values) or layout.sparse or not _counts_up(rows) or not _counts_up(steps):
        source = Checked(source, data.name)
        if len(earlier.values):
            source = Stacked([DenseSource(earlier.values.astype(layout.dtype)), source])
        source = reordered(source, rows, budget)
        source = source if isinstance(steps, range) else OnSteps(source, steps)
    own = _steps_of_rows(rows, steps)[len(earlier.values) :]
    order = _order(
        placer, own, labels, options, found.vouched or _may_be_times(data, labels, placer)
    )
    if past:  # Ticks give the phase of a cycle only if the model has counted the same ones.
        order = replace(order, clock=order.clock if clock else None, new=True)
    has_repeats = not isinstance(steps, range) and bool((steps[1:] == steps[:-1]).any())
    found = replace(earlier.taken(np.empty(0, int)), clock=placer.clock)
    rows, firsts = _shifted(rows, -len(earlier.values)), np.concatenate(placer.firsts)
    return Timeline(data, source, order, own, has_repeats, found, labels, rows, firsts)


def _placed(
    labels: RowLabels | None, past: Past, m: int, calendar: str | None, budget: Budget
) -> tuple[Placer, Positions, Past]:
    """Place the rows of ``past`` that precede the ``m`` new ones, and then those.

    Return the placer, the order of all these rows, and the rows of the past that were used, with
    the keys of every series. Rows that are in order already are placed as their labels are read.
    """
    numbers, spare = _numbers(past), SPARE_CELLS // past.values.shape[1]
    placer = Placer(calendar, past.clock, spare)
    if labels is None or not labels.titles:
        placer.add_all(m + len(past.values))
        return placer, range(placer.rows), replace(past, keys=[()])
    if len(past.keys) <= 1:
        for times, series in labels.read(numbers):
            if not placer.rows:
                earlier = past.before(times, series)
                times, series = np.append(earlier.times, times), np.append(earlier.series, series)
            if not placer.add(times, series):
                break
        else:
            return placer, range(placer.rows), replace(earlier, keys=list(numbers))
    if SORTING_BYTES * m > budget.memory * (1 - SLACK):
        remedy = ", or sort them by series and time first"
        raise refusal(f"sorting the rows of {labels.data.name}", SORTING_BYTES * m, budget, remedy)
    times, series = labels.read_all(numbers)
    earlier = past.before(times, series)
    times, series = np.append(earlier.times, times), np.append(earlier.series, series)
    rows, runs = sorting(times, series)
    if runs is not None:
        series, numbers = runs, {}  # Series with no label cannot be recognised later.
    placer = Placer(calendar, past.clock, spare)
    for span in spans(regular_edges(len(rows), LABELS_AT_ONCE)):
        placer.add(times[rows[span]], series[rows[span]])
    del times, series, runs
    return placer, compact(rows), replace(earlier, keys=list(numbers))


def _order(
    placer: Placer, own: Positions, labels: RowLabels | None, options: ImputeOptions, fills: bool
) -> Order:
    """Describe the placed rows to an ordered model. ``own`` holds the steps of the user's rows."""
    absent = None
    if not isinstance(own, range) or len(own) < placer.size:
        absent = np.ones(placer.size, bool)
        absent[slice(own.start, own.stop) if isinstance(own, range) else own] = False
    periods = placer.clock.periods if placer.clock else (placer.rows_at_a_time,)
    return Order(
        starts=np.concatenate(placer.starts),
        known=bool(options.ordered or placer.clock),
        fills_empty=fills,
        periods=tuple(x for x in periods if x > 1),
        period=options.period,
        clock=np.concatenate(placer.ticks) if placer.ticks else None,
        absent=absent if absent is not None and absent.any() else None,
    )


def _may_be_times(data: Labelled, labels: RowLabels | None, placer: Placer) -> bool:
    """Say whether an empty row may be a moment with no reading, and not a place with no data."""
    if placer.clock:
        return True
    if labels is None:
        return data.rows.grid is None
    return labels.only_time and bool(labels.time or not labels.series)


def _steps_of_rows(rows: Positions, steps: Positions) -> Positions:
    """Return the step of each row, given that ``rows[i]`` has ``steps[i]``."""
    if isinstance(rows, range):
        return steps
    own = np.empty(len(rows), rows.dtype if isinstance(steps, range) else steps.dtype)
    own[rows] = np.arange(len(rows), dtype=own.dtype) if isinstance(steps, range) else steps
    return own


def _shifted(rows: Positions, by: int) -> Positions:
    if isinstance(rows, range):
        return range(rows.start + by, rows.stop + by)
    return rows + by if by else rows


def _counts_up(positions: Positions) -> bool:
    return isinstance(positions, range)


def _numbers(past: Past) -> dict[Key, int]:
    return {key: number for number, key in enumerate(past.keys)}
