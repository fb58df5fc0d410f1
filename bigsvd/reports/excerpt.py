"""Picks a stretch of a series that shows its gaps well, and reads its fills."""

from dataclasses import dataclass

import numpy as np

from bigsvd.blocks.labels import Axis
from bigsvd.blocks.select import Selected
from bigsvd.blocks.source import Array, Source
from bigsvd.execution.budget import Budget
from bigsvd.imputation.imputer import Imputer
from bigsvd.imputation.timeline.arranging import arrange
from bigsvd.imputation.timeline.timeline import Timeline
from bigsvd.io.output import gathered
from bigsvd.matrix import Matrix
from bigsvd.options.imputing import ImputeOptions
from bigsvd.reports.gaps import GapMap

STEPS, COLUMNS = 120, 3
"""The size of an excerpt."""
TRIED_STRETCHES, TRIED_COLUMNS = 12, 200
BEST_SHARE = 0.25
"""With about this share of gaps, both the fills and the values around them can be seen."""
Z_90 = 1.645


@dataclass(frozen=True, eq=False)
class Excerpt:
    """Some neighbouring rows of a few columns."""

    times: Array
    axis_title: str
    axis: Axis
    columns: Array
    """The matrix's columns, and the positions of those that it has."""
    filled: Array
    gaps: Array
    """Both have the shape (rows, columns)."""
    band: Array
    """The ends of each cell's 90% interval, shape (2, rows, columns)."""


def find_excerpt(imputer: Imputer, gaps: GapMap, budget: Budget) -> Excerpt | None:
    """Return an excerpt of ``gaps.data``, or None if no gap is filled from its neighbours."""
    if imputer.past is None:
        return None
    with imputer.reading(Matrix(gaps.data)) as (data, _):
        timeline = arrange(data, ImputeOptions(), budget, imputer.past.without_rows())
    if timeline is None:
        return None

    def read(source: Source, rows: Array, columns: Array) -> Array:
        return gathered(Selected(source, rows, columns), data.name, budget)

    units = imputer.filler.units
    kept = np.flatnonzero(~np.isnan(imputer.mean))
    columns = kept[:: -(-len(kept) // TRIED_COLUMNS)]
    bands = np.argsort(_unsuitability(gaps.shares.mean(axis=1)), kind="stable")[:TRIED_STRETCHES]
    stretches = [_rows_around(timeline, x * data.rows.size // len(gaps.shares)) for x in bands]
    found = [np.isnan(read(timeline.data.source, rows, columns)) for rows in stretches]
    flaws = [_unsuitability(x.mean(axis=0)) + 1 - len(x) / STEPS for x in found]
    best = int(np.argmin([np.sort(x)[:COLUMNS].clip(max=9).sum() for x in flaws]))
    chosen = np.sort([j for j in np.argsort(flaws[best])[:COLUMNS] if np.isfinite(flaws[best][j])])
    if not len(chosen):
        return None
    rows, columns, view = stretches[best], columns[chosen], imputer.views(Matrix(gaps.data))
    filled, std = (read(view(kind, 0).data.source, rows, columns) for kind in ("filled", "std"))
    limits = (x[np.searchsorted(units.kept, columns)] for x in (units.low, units.high))
    band = np.clip([filled - Z_90 * std, filled + Z_90 * std], *limits)
    band = np.where(std > 0, band, filled)
    gaps_in = found[best][:, chosen]
    return Excerpt(*_time_axis(timeline, rows), data.columns, columns, filled, gaps_in, band)


def _unsuitability(shares: Array) -> Array:
    return np.where((shares > 0) & (shares < 1), abs(shares - BEST_SHARE), np.inf)


def _rows_around(timeline: Timeline, row: int) -> Array:
    """Return the rows of up to ``STEPS`` steps around ``row``, in its series and in order."""
    steps, starts = timeline.steps, timeline.order.starts
    ends = np.append(starts, timeline.source.shape[0])
    start, stop = ends[np.searchsorted(starts, steps[row], side="right") - 1 :][:2]
    start = max(start, min(steps[row] - STEPS // 4, stop - STEPS))
    stop = min(stop, start + STEPS)
    if isinstance(steps, range):
        return np.arange(max(start - steps.start, 0), stop - steps.start)
    rows = np.flatnonzero((steps >= start) & (steps < stop))
    return rows[np.argsort(steps[rows], kind="stable")]


def _time_axis(timeline: Timeline, rows: Array) -> tuple[Array, str]:
    """Return the dates of ``rows``, or else their times or numbers, and a title for those."""
    labels, found = timeline.labels, timeline.found
    times, series = timeline.times_of(rows)
    key = found.keys[series[0]] if found.keys else ()
    which = "".join(f" ({title}: {x})" for title, x in zip(found.series_titles, key, strict=False))
    if labels and labels.time and found.clock and found.clock.calendar in ("", "standard"):
        times = (times * 1e6).astype("M8[us]") if found.clock.calendar else times
        return times, " and ".join(labels.time.readers).replace("index", "time") + which
    return rows if (np.diff(rows) > 0).all() else np.arange(len(rows)), f"row{which}"
