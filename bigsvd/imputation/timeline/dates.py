"""Finds the labels that give each row its time, and reads them as numbers."""

import re
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from bigsvd.blocks.source import Array
from bigsvd.errors import log
from bigsvd.imputation.timeline.clock import DAY
from bigsvd.prepare.dates import seconds_since_1970

SECONDS_IN = {"day": DAY, "hour": 3600, "minute": 60, "second": 1}
PARTS = ("month", "quarter", *SECONDS_IN)
"""The names of the columns that may complete a year or a date."""
_TIME_NAME = re.compile(
    r"(?i)(.*[_ .])?(t|ts|(date_?)?time(_?(stamp|step))?|date|year|yr|month|week|day|hour|minute"
    r"|seconds?|step|epoch|period|frame|elapsed)s?([_ .(].*)?"
)
_TIME_OF_DAY = r"(?i)^(\d{1,2})[:.](\d\d)(?:[:.](\d\d(?:\.\d+)?))? ?(?:([ap])\.?m\.?)?$"
_SPELLINGS = (
    (r"^(\d{4})[-_ ]?[Qq]([1-4])$", lambda x: f"{x[1]}-{3 * int(x[2]) - 2:02}"),
    (r"^[Qq]([1-4])[-_ /]?(\d{4})$", lambda x: f"{x[2]}-{3 * int(x[1]) - 2:02}"),
    (r"^(\d{4})[- ]?M(\d\d?)$", r"\1-\2"),
    (r"^(\d{4})[- ]?W(\d\d)$", r"\1-W\2-1"),
    (r"(?<=\d)(st|nd|rd|th)\b", ""),
)
"""Quarters, months, weeks and ordinals, each with a spelling that ``strptime`` can read."""
_SHORT_YEARS = [
    date.replace("/", mark) + time
    for date in ("%d/%m/%y", "%m/%d/%y", "%d/%b/%y")
    for mark in "/-. "
    for time in ("", " %H:%M", " %H:%M:%S", " %I:%M %p")
]
_FORMATS = ("ISO8601", "%b %Y", "%B %Y", "%b-%y", "%b-%Y", "%Y %b", "%m/%Y", "%G-W%V-%u")
"""With ``_SHORT_YEARS``, the formats that pandas does not guess."""
_DIGITS = {4: "%Y", 6: "%Y%m", 8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_YEARS = ((1700 - 1970) * 365.25 * DAY, (2200 - 1970) * 365.25 * DAY)
"""Digits alone are dates only between these times. Otherwise they are codes or counts."""
SHORTEST_SORTED = 4
"""Fewer dates than this may be in order by chance."""
Reader = Callable[["pd.Series[Any]"], Array]


@dataclass(frozen=True)
class TimeLabels:
    """The labels whose sum is a row's time: a date and a time of day, say."""

    readers: dict[str, Reader]
    calendar: str
    """That of the dates, which are read as seconds since 1970. It is empty for plain numbers."""
    in_months: tuple[str, ...] = ()
    """The titles whose readers count months since 1970: a year, with its month or quarter."""

    def read(self, labels: pd.DataFrame) -> Array:
        """Return the time of each row as a float, with NaN for a row that has none."""
        terms = {title: read(labels[title]) for title, read in self.readers.items()}
        if self.in_months:
            months = np.sum([terms.pop(title) for title in self.in_months], axis=0)
            first = np.nan_to_num(months).astype(int).astype("M8[M]").astype("M8[s]").astype(float)
            return np.asarray(sum(terms.values(), np.where(np.isnan(months), np.nan, first)))
        return np.asarray(sum(terms.values()))


def find_time(
    sample: pd.DataFrame, titles: list[str], counted: list[str], near: float
) -> TimeLabels | None:
    """Return the labels that date the rows of ``sample``, or None if there are none.

    ``titles`` names the labels among its columns; the others can only complete a date. ``counted``
    names numbers that are times whatever their names. Dates such as 03/04/2021, which fit both day
    first and month first, are read in the way that is sorted, more even, or closer to ``near``.
    """
    found = []
    for title, column in sample[titles].items():
        if column.count() > len(column) / 2 and (dates := _date_reader(column, near)):
            found.append(_completed(TimeLabels({str(title): dates[0]}, dates[1]), sample))
    for year in (x for x in titles if x.lower() == "year" and _is_number(sample[x])):
        readers: dict[str, Reader] = {year: partial(_numbers, origin=1970, unit=12)}
        readers |= _parts(sample, ("month",)) or _parts(sample, ("quarter",))
        if len(in_months := tuple(readers)) > 1:
            readers |= _parts(sample, tuple(SECONDS_IN)) if _parts(sample, ("day",)) else {}
            found.append(TimeLabels(readers, "standard", in_months))
    if not found:
        titles = [x for x in titles if x in counted or is_time_name(x)]
        found = [TimeLabels({x: _numbers}, "") for x in titles if _is_number(sample[x])]
    return max(found, key=lambda x: _merit(x.read(sample)), default=None)


def is_time_name(title: str) -> bool:
    return bool(_TIME_NAME.fullmatch(title)) and title.lower() not in PARTS[:2]


def is_time_of_day(column: "pd.Series[Any]") -> bool:
    if column.dtype.kind != "O" or not len(cells := column.dropna()[:100]):
        return False
    return bool(cells.astype(str).str.match(_TIME_OF_DAY).all())


def is_time_text(text: str) -> bool:
    """Say whether ``text`` is a date or a time of day. A plain number is neither."""
    if text.replace(".", "", 1).isdigit() or not re.search(r"\d\d", text):
        return False
    return bool(re.match(_TIME_OF_DAY, text) or _date_reader(pd.Series([text]), near=0))


def _merit(times: Array) -> tuple[bool, int]:
    """Rank the labels that could be the time: first one that is sorted, then the finest."""
    steps = np.diff(times[~np.isnan(times)])
    rising, falling = np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)
    return bool(min(rising, falling) < 0.2 * max(rising, falling)), len(np.unique(times))


def _completed(dates: TimeLabels, sample: pd.DataFrame) -> TimeLabels:
    """Add a time of day from other labels to dates that have none."""
    times = dates.read(sample)
    if len(np.unique(times[~np.isnan(times)] % DAY)) > 2:  # A zone's midnight has two times in UTC.
        return dates
    clocks = [x for x in sample.columns if x not in dates.readers and is_time_of_day(sample[x])]
    readers: dict[str, Reader] = dict.fromkeys(clocks[:1], _times_of_day)
    readers = readers or _parts(sample, ("hour", "minute", "second"))
    return TimeLabels(dates.readers | readers, dates.calendar)


def _parts(sample: pd.DataFrame, names: tuple[str, ...]) -> dict[str, Reader]:
    """Return a reader for each column with one of these names: in months, or else in seconds."""
    readers: dict[str, Reader] = {}
    for title in (x for x in sample.columns if x.lower() in names):
        name, column = title.lower(), sample[title]
        unit = {"month": 1, "quarter": 3, **SECONDS_IN}[name]
        if _is_number(column) and column.notna().all():
            readers[title] = partial(_numbers, origin=int(name in PARTS[:3]), unit=unit)
        elif name == "month" and not np.isnan(_month_names(column)).any():
            readers[title] = _month_names
    return readers


def _date_reader(column: "pd.Series[Any]", near: float) -> tuple[Reader, str] | None:
    """Return a function that reads ``column`` in seconds, and its calendar, if it holds dates."""
    first = column.dropna().iloc[0]
    if hasattr(first, "calendar") and hasattr(first, "dayofyr"):
        return _by_distinct(seconds_since_1970), first.calendar
    if isinstance(first, pd.Timedelta):
        return _durations, "elapsed"
    if isinstance(first, pd.Period) or hasattr(first, "toordinal"):
        return seconds_since_1970, "standard"
    if not isinstance(first, str) and not (_is_number(column) and is_time_name(str(column.name))):
        return None
    cells = pd.Series(column.dropna().unique())
    few = cells.iloc[:: max(len(cells) // 20, 1)]
    readings = []
    for layout in dict.fromkeys(_formats(_text(few))):
        reader = partial(_text_dates, layout=layout)
        if np.isnan(reader(few)).mean() > 0.5:
            continue
        given = reader(cells)
        unread, times = np.isnan(given).mean(), np.unique(given[~np.isnan(given)])
        if layout in _DIGITS.values() and (unread or times[0] < _YEARS[0] or times[-1] > _YEARS[1]):
            continue
        # Dates that are read the wrong way round leap by months between runs of short steps.
        steps = np.diff(times) if len(times) > 1 else np.ones(1)
        leap = round(np.log2(steps.max() / np.median(steps)))
        is_mixed = (np.diff(given) > 0).any() and (np.diff(given) < 0).any()
        is_mixed |= len(times) < SHORTEST_SORTED
        ties = np.nan_to_num(abs(times[0] - near)), np.ptp(times)
        if unread <= 0.1:
            readings.append(_Reading(unread, leap, bool(is_mixed), ties, layout, given))
    if not readings:
        return None
    most_even = min(readings, key=lambda x: (x.unread, x.leap))
    likely = [x for x in readings if x.unread == most_even.unread and x.leap <= most_even.leap + 1]
    best = min(likely, key=lambda x: (x.is_mixed, x.leap, x.ties))
    if np.isnan(near) and any(x.is_mixed == best.is_mixed and best.differs(x) for x in likely):
        _warn_of_guess(str(column.name), best.layout)
    return partial(_text_dates, layout=best.layout), "standard"


class _Reading(NamedTuple):
    """The distinct cells of a column as ``times``, in one ``layout`` of dates."""

    unread: float
    leap: int
    """The longest interval over the usual one, as a power of two."""
    is_mixed: bool
    """Whether the times are out of order, or too few to tell."""
    ties: tuple[float, float]
    """The distance from the expected time, and the span. They settle what nothing else does."""
    layout: str
    times: Array

    def differs(self, other: "_Reading") -> bool:
        """Say whether ``other`` would put the rows in another order, or space them differently."""
        both = np.stack([self.times, other.times])[:, ~np.isnan(self.times + other.times)]
        steps = np.diff(both[:, both[0].argsort()])
        shares = steps / np.maximum(abs(steps).sum(axis=1, keepdims=True), 1)
        return not np.allclose(shares[0], shares[1], rtol=0.15, atol=0)


def _warn_of_guess(title: str, layout: str) -> None:
    log.warning(
        "the dates in %r fit both day first and month first, and neither spaces them clearly more "
        "evenly, so they were read as %s; to settle it, give them as dates or as 2021-03-04",
        title,
        layout,
    )


def _formats(cells: "pd.Series[str]") -> Iterator[str]:
    """Yield the formats that these cells may have."""
    if cells.str.fullmatch(r"\d+").all():
        if (width := len(cells.iloc[0])) in _DIGITS and (cells.str.len() == width).all():
            yield _DIGITS[width]
        return
    if not cells.str.contains(r"\d\d").any() or cells.str.fullmatch(r"-?\d*\.\d+").any():
        return
    with warnings.catch_warnings(action="ignore"):  # It warns where the day cannot come first.
        for cell in cells:
            for day_first in (False, not cell[:4].isdigit()):
                if "%Y" in (guess := guess_datetime_format(cell, dayfirst=day_first) or ""):
                    yield guess
    yield from _FORMATS
    if cells.str.match(r"\d\d?[-/. ]\w+[-/. ]\d\d\b").any():
        yield from _SHORT_YEARS


def _text(column: "pd.Series[Any]") -> "pd.Series[str]":
    """Return the cells as text, with the ``_SPELLINGS`` that the first few use replaced."""
    text = column.astype(str).str.strip()
    for pattern, spelling in _SPELLINGS:
        if any(re.search(pattern, x) for x in text.dropna()[:20]):
            text = text.str.replace(pattern, spelling, regex=True)
    return text


def _by_distinct(read: Callable[..., Array]) -> Callable[..., Array]:
    """Make a slow reader read each distinct cell once, and give NaN for a missing one."""

    def reader(column: "pd.Series[Any]", **settings: Any) -> Array:
        codes, cells = pd.factorize(column)
        times: Any = read(pd.Series(np.asarray(cells, object)), **settings) if len(cells) else []
        return np.append(times, np.nan)[codes]

    return reader


@_by_distinct
def _text_dates(column: "pd.Series[Any]", layout: str) -> Array:
    text = _text(column)
    times = seconds_since_1970(pd.to_datetime(text, format=layout, errors="coerce", utc=True))
    if (unread := np.isnan(times)).any():  # Midnight may be written as 24:00, or left out.
        days = text[unread].str.replace(r"[ T]24:00(:00)?$", "", regex=True)
        date_layout = re.sub(r"[ T]%[HI].*", "", layout)
        midnights = pd.to_datetime(days, format=date_layout, errors="coerce", utc=True)
        times[unread] = seconds_since_1970(midnights) + DAY * (days != text[unread]).to_numpy()
    return times


@_by_distinct
def _times_of_day(column: "pd.Series[Any]") -> Array:
    fields = column.astype(str).str.extract(_TIME_OF_DAY)
    hour, minute, second = (pd.to_numeric(fields[i]) for i in range(3))
    half = fields[3].str.lower().map({"a": 0, "p": 12})
    hour = hour.where(half.isna(), hour % 12 + half)
    return np.asarray(3600 * hour + 60 * minute + second.fillna(0), float)


@_by_distinct
def _month_names(column: "pd.Series[Any]") -> Array:
    months = pd.to_datetime(column.astype(str).str[:3], format="%b", errors="coerce")
    return np.asarray(months.dt.month - 1, float)


def _durations(column: "pd.Series[Any]") -> Array:
    return np.asarray(pd.to_timedelta(column).dt.total_seconds(), float)


def _numbers(column: "pd.Series[Any]", origin: int = 0, unit: int = 1) -> Array:
    values = pd.to_numeric(column, errors="coerce").to_numpy(float, na_value=np.nan)
    return np.where(np.isinf(values), np.nan, (values - origin) * unit)


def _is_number(column: "pd.Series[Any]") -> bool:
    return column.dtype.kind in "iuf"
