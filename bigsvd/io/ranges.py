"""Finds the labels that have a value, or lie in a range ``LOW..HIGH``."""

from __future__ import annotations

import operator
import re
from typing import TYPE_CHECKING, Any

import numpy as np

from bigsvd.blocks.source import Array

if TYPE_CHECKING:
    import pandas as pd

_DATE = re.compile(
    r"(-?\d{1,4}+)(?:-?(1[0-2]|0[1-9]|[1-9]\b)(?:-?(3[01]|[12]\d|0[1-9]|[1-9]\b)"
    r"(?:[T ](\d\d?)(?::?(\d\d)(?::?(\d\d))?)?)?)?)?"
)
"""An ISO 8601 date that may stop after any field, and need not exist in our calendar."""


def in_range(labels: pd.Series[Any], value: str, circle: float | None = None) -> Array:
    """Flag the labels that match ``value``, as booleans of shape (n,).

    Both ends of a range are included, and either may be left out. They may come in either order,
    except for longitudes, whose full ``circle`` is given. Raises ValueError or TypeError if
    ``value`` is not of the labels' type.
    """
    import pandas as pd

    low, dots, high = (x.strip() for x in value.partition(".."))
    ends = [low, high if dots else low]
    if isinstance(labels.dtype, pd.CategoricalDtype) and labels.cat.categories.dtype != object:
        labels = pd.Series(np.asarray(labels))
    if isinstance(labels.dtype, pd.PeriodDtype):
        labels = labels.dt.start_time
    if not value.strip():
        return _flags(labels.isna() | (labels.astype(str) == value))
    if labels.dtype.kind == "M":
        return _in_periods(labels, ends)
    if labels.dtype.kind == "m":
        return _between(labels, *(pd.Timedelta(x) if x else None for x in ends))
    if labels.dtype.kind in "iuf":
        first, last = (_number(x) if x else None for x in ends)
        if circle:
            return _eastwards(labels, first, last, circle)
        return _between(labels, first, last)
    text = labels.astype(str)
    if any(hasattr(x, "year") for x in labels.dropna()[:1]):
        return _in_calendar(text, ends)
    if dots and all(_DATE.fullmatch(x) for x in ends if x):
        return _flags(text == value) | _in_calendar(text, ends)
    return _flags(text == value)


def _number(text: str) -> float:
    """Parse a number. Integers stay exact, since a float would merge long IDs."""
    return int(text) if text.lstrip("+-").isdigit() else float(text)


def _between(labels: pd.Series[Any], low: Any, high: Any) -> Array:
    if low is not None and high is not None:
        low, high = sorted([low, high])
    above = labels.notna() if low is None else labels >= low
    return _flags(above if high is None else above & (labels <= high))


def _eastwards(labels: pd.Series[Any], west: Any, east: Any, circle: float) -> Array:
    """Flag the longitudes from ``west`` to ``east``, in whichever convention each is given."""

    def shifted(turns: int) -> Array:
        # Moving the ends, and not the labels, keeps a float32 label equal to an end that names it.
        ends = (x if x is None else round(x + turns * circle, 10) for x in (west, east))
        return _between(labels, *ends)

    if west is None or east is None:  # it runs to the edge of the convention that its end is in
        end = west or east or 0
        if end < 0:
            return np.where(_flags(labels > circle / 2), shifted(1), shifted(0))
        return np.where(_flags(labels < 0) & (end > circle / 2), shifted(-1), shifted(0))
    if 0 < west - east < circle:
        east += circle
    return np.asarray(np.any([shifted(turns) for turns in range(-2, 3)], axis=0))


def _in_periods(times: pd.Series[Any], ends: list[str]) -> Array:
    """Flag the times between ``ends``, each of which covers the whole year, day or hour it names.

    An end is read in the labels' time zone, unless it has an offset of its own.
    """
    import pandas as pd

    def periods(end: str) -> tuple[Any, pd.Period]:
        period, zone = pd.Period(end), pd.Timestamp(end).tz
        local = times.dt.tz_convert(zone) if zone else times
        return local.dt.tz_localize(None).dt.to_period(period.freq), period

    if all(ends):
        first, last = map(pd.Period, ends)
        if first.asfreq("s", "start") > last.asfreq("s", "end") and not pd.Timestamp(ends[0]).tz:
            ends = ends[::-1]
    kept = _flags(times.notna())
    for end, compare in zip(ends, (operator.ge, operator.le), strict=True):
        if end:
            kept = kept & _flags(compare(*periods(end)))
    return kept


def _in_calendar(dates: pd.Series[str], ends: list[str]) -> Array:
    """Do as ``_in_periods``, for dates of any calendar in ISO text, such as 2015-02-30."""
    if not all(_DATE.fullmatch(x) for x in ends if x):
        raise ValueError("not a date")
    first, last = map(_fields, ends)
    if first[: len(last)] > last[: len(first)]:
        first, last = last, first

    def is_inside(date: Any) -> bool:
        if not re.match(r"-?\d{4}-\d\d", str(date)):
            return False
        fields = _fields(date)
        fields += (1, 1, 1, 0, 0, 0)[len(fields) :]
        return first <= fields and fields[: len(last)] <= last

    return np.array([is_inside(date) for date in dates], bool)


def _fields(date: str) -> tuple[int, ...]:
    """Return the year, month, day, hour, minute and second, as far as ``date`` gives them."""
    found = _DATE.match(date)
    return tuple(int(x) for x in found.groups() if x) if found else ()


def _flags(tests: pd.Series[Any]) -> Array:
    return tests.to_numpy(bool, na_value=False)
