"""Builds the ``Timeline`` of a matrix: reads its labels, sorts its rows and places them."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from bigsvd.blocks.labels import LABELS_AT_ONCE, UNNAMED, Axis, Held, Labelled
from bigsvd.blocks.memory import DenseSource
from bigsvd.blocks.select import Positions
from bigsvd.blocks.source import regular_edges, spans
from bigsvd.blocks.stack import Stacked
from bigsvd.blocks.views import transposed
from bigsvd.errors import BudgetError, ParameterError, log
from bigsvd.execution.budget import Budget
from bigsvd.execution.planner import SLACK, refusal
from bigsvd.imputation.ordered.order import Order
from bigsvd.imputation.timeline.clock import clock_columns
from bigsvd.imputation.timeline.past import Past
from bigsvd.imputation.timeline.placing import Placer, compact, sorting
from bigsvd.imputation.timeline.timeline import Timeline
from bigsvd.imputation.timeline.views import Checked, OnSteps, reordered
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


def as_column(data: Labelled) -> Labelled:
    """Turn a single row of dated cells, as a pandas Series is read, into a column of dated rows."""
    columns, (m, n) = data.columns, data.source.shape
    if m != 1 or n < 2 or not columns.labelled or columns.grid:
        return data
    if not hasattr(columns.frame(slice(0, 1)).iloc[0, 0], "strftime"):
        return data
    rows = Axis(n, table=Held(columns.frame().rename(columns={"name": UNNAMED})))
    return Labelled(transposed(data.source), rows, Axis(1), data.name)


def row_labels(
    data: Labelled, options: ImputeOptions, past: Past | None = None
) -> RowLabels | None:
    """Return what the labels say of time and series, or None if the rows have no labels."""
    series = None if options.series is None else listed(options.series)
    if not (data.rows.labelled or series or (past and past.series_titles) or clock_columns(data)):
        return None
    from bigsvd.imputation.timeline.labels import survey_labels  # It imports pandas.

    return survey_labels(data, series, past)


def series_keys(data: Labelled, options: ImputeOptions) -> tuple[list[str], list[str]]:
    """Return the titles of the labels that give the rows their times, and then their series."""
    labels = row_labels(data, options) if options.tries_order and data.rows.size else None
    if labels is None or labels.time is None:
        return [], listed(options.series)
    # Where most rows of a series share their time, as in a yearly survey, it is only a group.
    steps = np.column_stack(next(labels.read({})))
    is_series = options.series or 2 * len(np.unique(steps, axis=0)) > len(steps)
    return list(labels.time.readers), labels.series if is_series else []


def arrange(
    data: Labelled, options: ImputeOptions, budget: Budget, past: Past | None = None
) -> Timeline | None:
    """Return the timeline of ``data``, or None if its rows are to be filled one by one.

    Rows that are new to a model continue its ``past``: they keep to its clock, and its last rows
    are put before those that they precede.
    """
    (m, n), layout = data.source.shape, data.source.layout
    asked = options.asks_for_order or past is not None
    long_table = layout.absent_missing and (asked or (layout.nnz or 0) >= DENSE_ENOUGH * m * n)
    if layout.sparse and not long_table and options.forces_order:
        message = f"{data.name} is sparse, so method='temporal' needs absent='missing'"
        raise ParameterError(message, "method")
    if not (options.tries_order and m and n) or (layout.sparse and not long_table):
        return None
    labels = row_labels(data, options, past)
    if layout.sparse and not (asked or (labels and labels.time and labels.time.calendar)):
        return None
    with if_room(options):
        return _timeline(data, labels, options, budget, past)
    return None


@contextmanager
def if_room(options: ImputeOptions) -> Iterator[None]:
    """Turn a lack of memory for ordering the rows into a warning, unless order was asked for."""
    try:
        yield
    except BudgetError as error:
        if options.asks_for_order:
            raise
        log.warning("each row is filled alone, since %s", error)


def _timeline(
    data: Labelled,
    labels: RowLabels | None,
    options: ImputeOptions,
    budget: Budget,
    past: Past | None,
) -> Timeline:
    source, time = data.source, labels.time if labels else None
    calendar = time.calendar if time else None
    found = Past.empty(source, list(time.readers) if time else [], labels.series if labels else [])
    found = past.continued_by(found, calendar) if past else found
    found = replace(found, vouched=bool(options.ordered or found.vouched))
    placer, rows, earlier = _placed(labels, found, source.shape[0], calendar, budget)
    steps, count = placer.steps(), len(earlier.values)
    in_place = isinstance(rows, range) and isinstance(steps, range)
    if count or source.layout.sparse or not in_place:
        source = Checked(source, data.name)
        if count:
            source = Stacked([DenseSource(earlier.values.astype(source.layout.dtype)), source])
        source = reordered(source, rows, budget)
        source = source if isinstance(steps, range) else OnSteps(source, steps)
    own = _steps_of_rows(rows, steps)[count:]
    fills_empty = found.vouched or _may_be_times(data, labels, placer)
    order = _order(placer, own, options, fills_empty)
    if past:  # Ticks give the phase of a cycle only if the model has counted the same ones.
        order = replace(order, clock=order.clock if found.clock else None, new=True)
    has_repeats = not isinstance(steps, range) and bool((steps[1:] == steps[:-1]).any())
    found = replace(earlier.without_rows(), clock=placer.clock)
    rows, firsts = _shifted(rows, -count), np.concatenate(placer.firsts)
    return Timeline(data, source, order, own, has_repeats, found, labels, rows, firsts)


def _placed(
    labels: RowLabels | None, past: Past, m: int, calendar: str | None, budget: Budget
) -> tuple[Placer, Positions, Past]:
    """Place the rows of ``past`` that precede the ``m`` new ones, and then those.

    Return the placer, the order of all these rows, and the rows of the past that were used, with
    the keys of every series. Rows that are in order already are placed as their labels are read.
    """
    numbers, spare = past.numbers(), SPARE_CELLS // past.values.shape[1]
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


def _order(placer: Placer, own: Positions, options: ImputeOptions, fills: bool) -> Order:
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
