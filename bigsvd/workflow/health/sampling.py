"""Reads a day's rows once, for a random sample of them, and each sensor's gaps and extremes.

If several stations have rows at the same times, each column at each station is a sensor.
"""

from collections.abc import Container
from datetime import date
from functools import partial
from typing import TypeAlias

import numpy as np

from bigsvd.blocks.arithmetic import dense
from bigsvd.blocks.labels import Axis, Labelled
from bigsvd.blocks.source import Array, Block
from bigsvd.execution.context import budget_for
from bigsvd.execution.orientation import by_rows
from bigsvd.execution.planner import Cost, plan_sweep
from bigsvd.execution.sweep import sweep
from bigsvd.workflow.health.history import (
    CELLS,
    DAYS,
    FEWEST_ROWS,
    MOST_ROWS,
    SENSOR,
    STATES,
    Day,
    days_kept,
)
from bigsvd.workflow.inputs.files import midnight
from bigsvd.workflow.inputs.hashing import times_of

MOST_SENSORS = 5000
"""Of a wider matrix, or a sparse one, only the rows are counted."""
AT = " at "
"""The text between a column's name and its station's, as in "temp at JFK"."""
_CALENDAR = ("month", "quarter", "day", "hour", "minute", "second")
"""Columns with these names are no sensors."""
_Scan: TypeAlias = tuple[Array, Array, Array, Array]


def sampled(data: Labelled, day: date, share: int = 1, skip: Container[str] = ()) -> Day:
    """Return the day, without the columns or sensors to ``skip``.

    The sample may take the room of ``share`` days.
    """
    m, n = data.source.shape
    if n > MOST_SENSORS or data.source.layout.sparse or not m * n:
        return Day([], np.empty((0, 0)), np.empty(0, SENSOR), m)
    places, stations, endings = _stations(data.rows, day, MOST_SENSORS // n) or (None, None, [""])
    times, width = m if places is None else int(places.max()) + 1, n * len(endings)
    each = np.clip(CELLS // (DAYS * width), FEWEST_ROWS, MOST_ROWS)
    size = min(times, min(share, days_kept(width)) * each)
    chosen = np.sort(np.random.default_rng(day.toordinal()).choice(times, size, replace=False))
    rows = chosen if places is None else np.flatnonzero(np.isin(places, chosen))
    budget, title = budget_for(), f"checking {day}"
    source = by_rows(data.source, budget)
    schedule = plan_sweep(source, Cost(task=8 * width * (size + 3), copies=2.5), budget, title)
    kernel = partial(_scan, rows, stations, len(endings))
    cells, observed, least, most = sweep(source, schedule, kernel, _merged, title=title)
    if places is not None and stations is not None:
        stacked, cells = cells, np.full((size, len(endings), n), np.nan)
        cells[np.searchsorted(chosen, places[rows]), stations[rows]] = stacked
    sensors = np.zeros(width, SENSOR)
    sensors["state"], sensors["score"] = STATES.index("unjudged"), np.nan
    sensors["gaps"] = (1 - observed.ravel() / times).clip(0)
    sensors["ends"] = np.column_stack([least.ravel(), most.ravel()])
    columns = data.columns.headings()
    whole = Day([x + y for y in endings for x in columns], cells.reshape(size, width), sensors, m)
    columns = [x for x in columns if x not in skip and x.lower() not in _CALENDAR]
    return whole.in_columns([x + y for y in endings for x in columns if x + y not in skip])


def _stations(rows: Axis, day: date, most: int) -> tuple[Array, Array, list[str]] | None:
    """Number each row's time and station, and name the stations, if there are 2 to ``most``."""
    if len(rows.titles) < 2 or np.isnan(times := times_of(rows, [], midnight(day))).all():
        return None
    from bigsvd.imputation.timeline.past import Key
    from bigsvd.imputation.timeline.series import find_series, numbered

    places = np.unique(times, return_inverse=True)[1]
    if not FEWEST_ROWS / 2 <= places.max() + 1 <= rows.size / 1.5:
        return None
    span, first = next(rows.frames())
    titles, numbers = find_series(first, times[span], rows.size, True), dict[Key, int]()
    stations = [numbered(frame[titles], numbers) for _, frame in rows.frames()]
    names = [AT + " ".join(key) for key in numbers]
    return (places, np.concatenate(stations), names) if 1 < len(names) <= most else None


def _scan(chosen: Array, stations: Array | None, count: int, block: Block, start: int) -> _Scan:
    """Return the ``chosen`` rows, and each sensor's count, least and most, shape (count, n)."""
    cells = dense(block)
    if np.isinf(cells).any():  # which is an error that the stages report, with its place
        cells = np.where(np.isinf(cells), np.nan, cells)
    observed, least, most = np.full((3, count, cells.shape[1]), [[[0]], [[np.nan]], [[np.nan]]])
    own = np.zeros(1, int) if stations is None else stations[start : start + len(cells)]
    for i in np.unique(own):
        rows = cells if stations is None else cells[own == i]
        observed[i] = len(rows) - np.isnan(rows).sum(axis=0)
        least[i], most[i] = np.fmin.reduce(rows), np.fmax.reduce(rows)
    wanted = chosen[(chosen >= start) & (chosen < start + len(cells))] - start
    return cells[wanted].astype(float), observed, least, most


def _merged(a: _Scan, b: _Scan) -> _Scan:
    return np.vstack([a[0], b[0]]), a[1] + b[1], np.fmin(a[2], b[2]), np.fmax(a[3], b[3])
