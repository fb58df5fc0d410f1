"""Finds when each row was observed: its month or day of the year, or its time as a number."""

import re
from collections.abc import Callable

import numpy as np

from bigsvd.blocks.labels import LABELS_AT_ONCE, Axis, Labelled, Series
from bigsvd.blocks.source import Array
from bigsvd.errors import ParameterError

DATES, POSITIONS = "dates", "positions"
"""A *clock* says what gives the rows' times: one of these, or the title of a numeric label."""
_DAYS_IN_YEAR = {"360_day": 360, "noleap": 365, "all_leap": 366, "julian": 365.25}
_GREGORIAN_YEAR = 365.2425
_TIME_TITLE = re.compile(r"t|date|(year|month|day)s?|(.*_)?time(_.*|stamp)?", re.IGNORECASE)


def date_title(rows: Axis) -> str | None:
    """Return the title of the first label that dates every row, in any calendar, or None."""
    titles = rows.titles
    for _, frame in rows.frames():
        titles = [x for x in titles if _holds_dates(frame[x]) and not frame[x].hasnans]
    return next(iter(titles), None)


def row_periods(rows: Axis, period: str) -> Array | None:
    """Return each row's "month" or "dayofyear", from 0, or None if any row lacks a date."""

    def numbers(dates: Series) -> Array:
        if dates.dtype != object:
            return np.asarray(getattr(dates.dt, period))
        field = "tm_mon" if period == "month" else "tm_yday"
        return np.array([getattr(date.timetuple(), field) for date in dates])

    title = date_title(rows)
    return _read(rows, title, numbers, np.int16) - 1 if title or not rows.size else None


def find_clock(data: Labelled) -> str:
    """Return what gives the rows' times: ``DATES``, a numeric label's title, or ``POSITIONS``."""
    rows = data.rows
    if date_title(rows):
        return DATES
    for title, labels in rows.frame(slice(0, min(rows.size, LABELS_AT_ONCE))).items():
        if _holds_dates(labels):
            fault = f"needs a date for every row, and {title} in {data.name} has gaps"
            raise ParameterError(f"detrend {fault}; leave those rows out with where=", "detrend")
        # In a table, a year that repeats is only a part of the time.
        whole = (rows.grid and title in rows.grid.coords) or labels.is_unique
        if labels.dtype.kind in "iuf" and _TIME_TITLE.fullmatch(str(title)) and whole:
            return _numeric_clock(rows, str(title))
    return POSITIONS


def row_times(rows: Axis, clock: str) -> Array | None:
    """Return each row's time, shape (m,), or None if any has none. Dates are years since 1970."""
    if not rows.size:
        return np.empty(0)
    if clock == DATES:
        title = date_title(rows)
        return _read(rows, title, _years, float) if title else None
    title = next((x for x in rows.titles if _numeric_clock(rows, x) == clock), None)
    times = title and _read(rows, title, lambda x: x.to_numpy(float, na_value=np.nan), float)
    return times if isinstance(times, np.ndarray) and np.isfinite(times).all() else None


def _numeric_clock(rows: Axis, title: str) -> str:
    """Name a label with its units, since "months since 1960" are not "months since 1980"."""
    coordinate = rows.grid.coords.get(title) if rows.grid else None
    return f"{title} in {x}" if coordinate and (x := coordinate.attrs.get("units")) else title


def _holds_dates(labels: Series) -> bool:
    if labels.dtype == object:
        return bool(labels.count()) and all(hasattr(x, "timetuple") for x in labels.dropna())
    return labels.dtype.kind == "M" or labels.dtype.name.startswith("period")


def _read(rows: Axis, title: str | None, convert: Callable[[Series], Array], dtype: type) -> Array:
    values: Array = np.empty(rows.size, dtype)
    for span, frame in rows.frames():
        values[span] = convert(frame[title])
    return values


def seconds_since_1970(dates: Series) -> Array:
    """Return dates, periods or a model calendar's dates as seconds. Any other cell gives NaN."""
    import pandas as pd

    if isinstance(dates.dtype, pd.CategoricalDtype):
        dates = dates.astype(dates.cat.categories.dtype)
    if len(dates) and hasattr(dates.iloc[0], "calendar"):
        import cftime

        return np.asarray(cftime.date2num(dates.to_numpy(), "seconds since 1970-01-01"), float)
    dates = dates.dt.start_time if isinstance(dates.dtype, pd.PeriodDtype) else dates
    dates = pd.to_datetime(dates, utc=True, errors="coerce", cache=False).dt.tz_localize(None)
    return np.asarray((dates.to_numpy("M8[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "s"))


def _years(dates: Series) -> Array:
    days = _DAYS_IN_YEAR.get(getattr(dates.iloc[0], "calendar", ""), _GREGORIAN_YEAR)
    return seconds_since_1970(dates) / (86_400 * days)
