"""Decides from a sample what the rows' labels say of time and series, and then reads them all."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bigsvd.blocks.arithmetic import dense
from bigsvd.blocks.labels import LABELS_AT_ONCE, UNNAMED, Labelled
from bigsvd.blocks.source import Array, length, regular_edges, spans
from bigsvd.errors import ParameterError, nearest
from bigsvd.imputation.timeline.clock import clock_columns
from bigsvd.imputation.timeline.dates import (
    PARTS,
    TimeLabels,
    find_time,
    is_time_name,
    is_time_of_day,
)
from bigsvd.imputation.timeline.past import Key, Past
from bigsvd.imputation.timeline.series import find_series, is_clock, numbered

SAMPLED_SPANS = 32
_ROW_NUMBER = re.compile(rf"(?i){UNNAMED}|level_\d|Unnamed: 0|row|#|dim_\d|name")


@dataclass(frozen=True, eq=False)
class RowLabels:
    """The labels of ``data`` that give each row its time and its series."""

    data: Labelled
    time: TimeLabels | None
    series: list[str]
    only_time: bool
    """Whether the other labels, if any, are constant, or are times too, or only number the rows."""

    @property
    def titles(self) -> list[str]:
        return [*(self.time.readers if self.time else ()), *self.series]

    def read(self, numbers: dict[Key, int]) -> Iterator[tuple[Array, Array]]:
        """Yield each row's time and series, for one span of rows after another.

        Rows with no time label all have the time 0. ``numbers`` gains the series that it lacks.
        """
        for span in spans(regular_edges(self.data.rows.size, LABELS_AT_ONCE)):
            labels = _frame(self.data, span, self.titles)
            times = self.time.read(labels) if self.time else np.zeros(length(span))
            yield times, numbered(labels[self.series], numbers)

    def read_all(self, numbers: dict[Key, int]) -> tuple[Array, Array]:
        """Return the time and the series of every row, each of shape (m,)."""
        m, top = self.data.rows.size, 0
        times, series = np.empty(m), np.empty(m, np.int32)
        for some_times, some_series in self.read(numbers):
            span = slice(top, top := top + len(some_times))
            times[span], series[span] = some_times, some_series
        return times, series


def survey_labels(data: Labelled, series: list[str] | None, past: Past | None = None) -> RowLabels:
    """Find the time labels, and unless ``series`` names them, those of the series.

    Rows that are new to a model are read as its ``past`` was, if they have the same labels.
    """
    titles, columns = data.rows.titles, _column_positions(data)
    for title in (x for x in series or () if x not in titles and x not in columns):
        hint = nearest(title, [*titles, *columns])
        raise ParameterError(f"series names {title!r}, no label of {data.name}; {hint}", "series")
    # A month or an hour beside a year or a date was read as data, being a number.
    parts = [x for x in columns if x.lower() in PARTS] if titles else []
    present, timing, near = {*titles, *columns}, [*titles, *parts], np.nan
    if past:
        near = past.times.max() if len(past.times) else near
        if past.time_titles and set(past.time_titles) <= present:
            timing = past.time_titles
        if series is None and past.series_titles and set(past.series_titles) <= present:
            series = past.series_titles
    m, height = data.rows.size, LABELS_AT_ONCE // SAMPLED_SPANS
    tops = np.linspace(0, m - height, SAMPLED_SPANS).astype(int).tolist()
    some = [slice(x, x + height) for x in tops] if m > LABELS_AT_ONCE else [slice(0, m)]
    clocks = [x for x in clock_columns(data) if not past or past.time_titles == [x]]
    read = list(dict.fromkeys([*parts, *clocks, *(series or () if clocks else ())]))
    sample = pd.concat([_frame(data, span, read) for span in some], ignore_index=True)
    named = sample[[x for x in series or () if x in sample]]
    sample = sample.drop(columns=list(named))
    coords = data.rows.grid.coords if data.rows.grid else {}
    counted = [name for name, x in coords.items() if " since " in str(x.attrs.get("units"))]
    timing = [x for x in timing if x in sample]
    time = find_time(sample[timing], [x for x in timing if x in titles], counted, near)
    rest = [x for x in sample if x in titles and not (time and x in time.readers)]
    others = sample[[x for x in rest if _names_something(x, sample[x])]]
    for title in (x for x in clocks if time is None and x in sample):
        # A column of data may as well be a duration, so its cells must look like a clock's.
        clock = find_time(sample[[title]], [title], [title], near)
        if clock and not past:
            times = clock.read(sample)
            keys = named if series is not None else others[find_series(others, times, m, False)]
            clock = clock if is_clock(times, numbered(keys, {})) else None
        time = clock
    if series is None:
        series = find_series(
            others, time.read(sample) if time else None, m, strict=past is not None
        )
    return RowLabels(data, time, series, set(others) <= set(series))


def _names_something(title: str, column: "pd.Series[str]") -> bool:
    """Say whether a label tells rows apart by something other than time or their number."""
    if _ROW_NUMBER.fullmatch(title) and column.dtype.kind in "iuf":
        return not column.is_monotonic_increasing
    timed = is_time_name(title) or title.lower() in PARTS or is_time_of_day(column)
    return not timed and column.nunique(dropna=False) > 1


def _column_positions(data: Labelled) -> dict[str, int]:
    names = data.columns.names
    return {} if names is None else {str(name): j for j, name in enumerate(names)}


def _frame(data: Labelled, span: slice, titles: list[str]) -> pd.DataFrame:
    """Return the labels of some rows, with those of ``titles`` that are columns of data."""
    labels, source = data.rows.frame(span).rename(columns=str), data.source
    if lacking := [x for x in titles if x not in labels]:
        wanted = np.array([_column_positions(data)[x] for x in lacking])
        columns = slice(int(wanted.min()), int(wanted.max()) + 1)
        values = dense(source.read(span, columns), source.layout.absent_missing)
        labels[lacking] = values[:, wanted - columns.start]
    return labels
