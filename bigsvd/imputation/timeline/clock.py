"""Measures the step between rows, and counts times in such steps."""

import re
from dataclasses import dataclass, replace

import numpy as np

from bigsvd.blocks.labels import Labelled
from bigsvd.blocks.source import Array

DAY = 86_400
_DAYS_IN_YEAR = {"360_day": 360, "noleap": 365, "all_leap": 366, "julian": 365.25, "": 0}
_ROUND_STEPS = [
    *(count * unit for unit in (1, 60) for count in (1, 2, 3, 4, 5, 6, 10, 12, 15, 20, 30)),
    *(3600 * hours for hours in (1, 2, 3, 4, 6, 8, 12, 24, 7 * 24, 14 * 24)),
]
_YEAR_STEPS = (1 / 36, 1 / 24, 1 / 12, 1 / 6, 1 / 4, 1 / 3, 1 / 2, 1, 2, 5, 10)
JITTER = 0.25
"""A time is on a tick if it is within this share of a step. Months differ by a tenth at most."""
FINEST = 4
"""The most steps that the usual interval between two rows is divided into."""
_CLOCK_NAME = re.compile(
    r"(?i)(t|ts|(unix|date|elapsed)?[_ ]?time([_ ]?(stamp|step))?|epoch|elapsed|step|frame|seconds"
    r"|day|hour|minute|week)([_ ]?[(\[]?(s|sec|ms|min|h|days?|utc)[)\]]?)?"
)


def clock_columns(data: Labelled) -> list[str]:
    """Return the columns of data whose names say that they may be the time of each row."""
    names, (m, n) = data.columns.names, data.source.shape
    if names is None or n < 2 or n > m + 1000 or data.source.layout.sparse:
        return []
    return [x for x in names if isinstance(x, str) and _CLOCK_NAME.fullmatch(x)]


@dataclass(frozen=True)
class Clock:
    """Equal steps of time. A *tick* is the number of a step, counted from a fixed time."""

    calendar: str
    """That of the dates, whose unit is the second, or empty if the times are plain numbers."""
    step: float
    origin: float | None = None
    """The time of tick 0, or None if the rows are too uneven to keep to any ticks."""
    open_steps: tuple[int, ...] = ()
    """The only steps of a day that have rows, if others never do, as outside opening hours."""
    open_days: tuple[int, ...] = ()
    """The only days of the week with rows, counted from 1 January 1970. Others have no ticks."""

    def ticks(self, times: Array) -> Array:
        """Return the nearest tick to each time."""
        ticks: Array = np.rint((times - (self.origin or 0)) / self.step).astype(np.int64)
        if not (self.open_steps or self.open_days):
            return ticks
        days, steps = np.divmod(ticks, self._steps_in_day)
        if self.open_days:  # A time that is closed takes the next tick that is open.
            steps[~np.isin(days % 7, self.open_days)] = 0
            days = days // 7 * len(self.open_days) + np.searchsorted(self.open_days, days % 7)
        if self.open_steps:
            steps = np.searchsorted(self.open_steps, steps)
        return np.asarray(days * (len(self.open_steps) or self._steps_in_day) + steps)

    @property
    def periods(self) -> tuple[int, ...]:
        """The numbers of ticks in a day, a week and a year, where those suit the step."""
        if self.origin is None or not self.calendar:
            return ()
        if self._steps_in_day:
            day = len(self.open_steps) or self._steps_in_day
            periods = [day, day * (len(self.open_days) or 7)]
        else:
            periods = [round(_year(self.calendar) / self.step)] if self.step > DAY else []
        return tuple(x for x in periods if x > 1)

    @property
    def _steps_in_day(self) -> int:
        """The steps in a day, or 0 if they do not divide it."""
        return int(DAY // self.step) if self.calendar and DAY % self.step == 0 else 0


def find_clock(times: Array, intervals: Array, calendar: str) -> Clock | None:
    """Return the clock of ``times``, or None if no series has two different ones.

    ``intervals`` holds the differences between each series' neighbouring times.
    """
    if not len(intervals := intervals[intervals > 0]):
        return None
    usual, short, shortest = np.quantile(intervals, [0.5, 0.25, 0.03], method="lower")
    # Where many rows are absent, the usual interval is a multiple of the step.
    for guess in (x for x in dict.fromkeys([usual, short, shortest]) if x * FINEST >= usual):
        mean = float(intervals[abs(intervals / guess - 1) < JITTER].mean())
        for step in (*_round_steps(mean, calendar), float(guess), mean):
            angle = np.angle(np.exp(2j * np.pi * (times % step / step)).mean())
            origin = float(angle / (2 * np.pi) * step)
            if np.mean(abs(((times - origin) / step + 0.5) % 1 - 0.5) <= JITTER) >= 0.97:
                # Tick 0 must be the first of its day, even if it falls a moment before midnight.
                origin += step if origin < -JITTER * step else 0
                return _with_closed_times(Clock(calendar, step, origin), times)
    return Clock(calendar, float(max(short, usual / 2)))


def _round_steps(interval: float, calendar: str) -> list[float]:
    """Return the round step that ``interval`` is near, such as a minute or a month, if any is."""
    steps = np.array([*_ROUND_STEPS, *(_year(calendar) * x for x in _YEAR_STEPS)], float)
    nearest = float(steps[abs(steps - interval).argmin()])
    return [nearest] if calendar and abs(nearest / interval - 1) < 0.1 else []


def _year(calendar: str) -> float:
    return _DAYS_IN_YEAR.get(calendar, 365.2425) * DAY


def _with_closed_times(clock: Clock, times: Array) -> Clock:
    """Leave out the times of day, and the days of the week, that never have a row."""
    if not 0 < clock._steps_in_day <= 1440:
        return clock
    days, steps = np.divmod(np.unique(clock.ticks(times)), clock._steps_in_day)
    open_steps, open_days = _used(steps, clock._steps_in_day), _used(np.unique(days) % 7, 7)
    return replace(clock, open_steps=open_steps, open_days=open_days)


def _used(slots: Array, count: int) -> tuple[int, ...]:
    """Return those of ``count`` slots that occur, or none unless the rest are plainly closed."""
    used, counts = np.unique(slots, return_counts=True)
    return tuple(used.tolist()) if len(used) <= 0.9 * count and np.median(counts) >= 4 else ()
