"""Parses days and lengths of time, as people type them and as paths hold them."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import date, datetime, timedelta
from itertools import groupby
from typing import TypeAlias

from bigsvd.errors import ParameterError

Spans: TypeAlias = dict[date, tuple[int, int]]
"""The start and stop of each day's rows, in a matrix that holds several days in order."""
MAX_DAYS = 36_600
_IN_PATH = re.compile(
    r"(?<!\d)((?:19|20)\d\d)([-_./]?)(\d\d)\2(\d\d)(?:\d\d){0,3}(?!\d)"
    r"|year=(\d{4})(/)month=(\d\d?)/day=(\d\d?)"
)
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}


def parse_days(given: str | date, parameter: str = "date") -> list[date]:
    """Return the one day that is ``given``, or every day of ``FIRST..LAST``."""
    if isinstance(given, date):
        return [given.date() if isinstance(given, datetime) else given]
    ends = given.split("..", 1)
    try:
        first, last = date.fromisoformat(ends[0].strip()), date.fromisoformat(ends[-1].strip())
    except ValueError:
        form = "a day such as 2027-01-02, or a range such as 2027-01-02..2027-01-31"
        raise ParameterError(f"{parameter}={given!r} should be {form}") from None
    if not 0 <= (last - first).days < MAX_DAYS:
        raise ParameterError(f"{parameter}={given!r} should run forwards, for under 100 years")
    return days_between(first, last)


def days_between(first: date, last: date) -> list[date]:
    return [first + timedelta(i) for i in range((last - first).days + 1)]


def spans_for(spans: Spans, rows: int) -> Spans | None:
    """Return the days of a result with this many ``rows``, or None if there is no telling.

    A user's function may drop or add rows, and then only a single day is still known.
    """
    if len(spans) == 1:
        return dict.fromkeys(spans, (0, rows))
    return spans if spans and max(spans.values())[1] == rows else None


def as_ranges(days: Iterable[date]) -> list[str]:
    """Return the days as text that ``parse_days`` takes, with consecutive days joined."""
    runs = groupby(enumerate(sorted(set(days))), lambda x: x[1].toordinal() - x[0])
    spans = [[day for _, day in run] for _, run in runs]
    return [f"{x[0]}..{x[-1]}" if len(x) > 1 else str(x[0]) for x in spans]


def day_in(path: str) -> date | None:
    """Return the first date that ``path`` spells out, year first, if there is one."""
    for match in _IN_PATH.finditer(path):
        year, _, month, day = (group for group in match.groups() if group is not None)
        with suppress(ValueError):
            return date(int(year), int(month), int(day))
    return None


def parse_seconds(given: str | float, parameter: str) -> float:
    """Return the seconds in a time such as ``90s``, ``1h30m`` or ``2d``, or in a bare number."""
    text, term = str(given).strip().lower(), r"(\d+(?:\.\d+)?) ?([smhd]|$)"
    if not re.fullmatch(f"(?:{term})+", text):
        raise ParameterError(f"{parameter}={given!r} should be a time such as 90s, 30m, 2h or 1d")
    return sum(float(count) * _SECONDS[unit or "s"] for count, unit in re.findall(term, text))
