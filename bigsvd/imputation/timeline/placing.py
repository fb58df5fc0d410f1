"""Gives each row its place among equal steps of time. Nothing here reads data."""

from dataclasses import dataclass, field

import numpy as np

from bigsvd.blocks.select import Positions
from bigsvd.blocks.source import Array
from bigsvd.imputation.timeline.clock import Clock, find_clock

MANY_REPEATS = 0.25
"""If more than this share of the rows repeat a time, the times are too coarse to place them."""
LONGEST_PAUSE = 48
"""A series is cut where more steps than this, and than two of its periods, have no row."""
MOST_ABSENT = 3
"""Shorter pauses are cut too, until there are at most this many empty steps for each row."""


@dataclass(eq=False)
class Placer:
    """Takes rows that are sorted by series and time, some at a time, and notes each one's step.

    It keeps four bytes for each row, and none while every row takes the next step. A row with no
    time is a series of its own.
    """

    calendar: str | None
    """That of the times, or None if the rows have none and are taken as they come."""
    clock: Clock | None
    """The clock to use. If there is none, the first rows decide it."""
    spare_steps: int
    """The empty steps that are allowed beyond ``MOST_ABSENT`` for each row."""
    rows: int = 0
    size: int = 0
    """The numbers of rows and of steps so far."""
    rows_at_a_time: int = 0
    """If the times are too coarse to place the rows, the usual number of rows that share one."""
    starts: list[Array] = field(default_factory=list)
    """The steps at which a series starts, or starts again after a long pause."""
    ticks: list[Array] | None = field(default_factory=list)
    """The clock's tick at each of ``starts``, as long as the rows keep to its ticks."""
    firsts: list[Array] = field(default_factory=list)
    """The first row of each series."""
    _steps: list[Positions] = field(default_factory=list)
    _last: tuple[float, int] = (np.nan, -1)

    def add(self, times: Array, series: Array) -> bool:
        """Place the next rows. Return False, and place none, if they are out of order."""
        times, series = np.append(self._last[0], times), np.append(self._last[1], series)
        intervals, changes = np.diff(times), np.diff(series)
        follows = (changes == 0) & ~np.isnan(intervals)
        undated = np.isnan(times)
        if (changes < 0).any() or (intervals[follows] < 0).any():
            return False
        if (undated[:-1] & ~undated[1:] & (changes == 0)).any():
            return False
        if not self.rows and self.calendar is not None:
            self._choose_clock(times[~undated], intervals[follows], follows)
        strides, ticks = self._strides(np.nan_to_num(times), follows)
        breaks = ~follows | (strides > self._longest_stride(strides[follows]))
        strides[breaks] = 1
        steps = self.size - 1 + np.cumsum(strides)
        self.starts.append(steps[breaks])
        self.ticks = None if ticks is None or self.ticks is None else [*self.ticks, ticks[breaks]]
        self.firsts.append(self.rows + np.flatnonzero(changes))
        self._steps.append(compact(steps))
        self.rows, self.size = self.rows + len(steps), int(steps[-1]) + 1
        self._last = times[-1], series[-1]
        return True

    def add_all(self, count: int) -> None:
        """Place all the rows, as one series in which each takes the next step."""
        self.starts, self.firsts, self.ticks = [np.zeros(1, int)], [np.zeros(1, int)], None
        self.rows = self.size = count

    def steps(self) -> Positions:
        """Return the step of each row, rising from 0. Rows that repeat a time may share one."""
        if self.size == self.rows and all(isinstance(x, range) for x in self._steps):
            return range(self.size)
        dtype = np.int32 if self.size < 2**31 else np.int64
        parts = (np.arange(x.start, x.stop) if isinstance(x, range) else x for x in self._steps)
        return np.concatenate([x.astype(dtype, copy=False) for x in parts])

    def _choose_clock(self, times: Array, intervals: Array, follows: Array) -> None:
        if np.count_nonzero(intervals == 0) > MANY_REPEATS * len(follows):
            counts = np.diff(np.flatnonzero([True, *(np.diff(times) != 0), True]))
            self.clock, self.rows_at_a_time = None, int(np.bincount(counts).argmax())
        elif self.clock is None:
            self.clock = find_clock(times, intervals, self.calendar or "")

    def _strides(self, times: Array, follows: Array) -> tuple[Array, Array | None]:
        """Return the steps from each of ``times`` to the next, and the latter's tick, if any."""
        if (clock := self.clock) is None:
            return np.ones(len(follows), int), None
        intervals = np.diff(times) / clock.step
        if clock.origin is None:
            return np.rint(intervals).clip(1, 2**31).astype(int), None
        ticks = clock.ticks(times)
        strides = np.diff(ticks)
        strides[(strides == 0) & (intervals > 0.9)] = 1  # a row at a time that is usually closed
        repeats, single = (np.count_nonzero(follows & (strides == x)) for x in (0, 1))
        # Second readings in a steady log are merged. Where most ticks have no row, or many have
        # several, rows that share one are more likely to be separate events.
        steady = single >= 0.7 * (np.count_nonzero(follows) - repeats)
        if repeats and not (steady and repeats <= MANY_REPEATS * len(strides)):
            return strides.clip(1), None
        return strides, ticks[1:]

    def _longest_stride(self, strides: Array) -> int:
        """Return the most steps from one row to the next that do not cut their series."""
        periods = self.clock.periods if self.clock else ()
        longest = 1 + max(LONGEST_PAUSE, 2 * min(periods, default=0))
        pauses = np.sort(strides[(strides > 1) & (strides <= longest)] - 1)
        too_many = pauses[np.cumsum(pauses) > MOST_ABSENT * len(strides) + self.spare_steps]
        return int(too_many[0]) if len(too_many) else longest


def compact(positions: Array) -> Positions:
    """Return ``positions`` as a range if they count up by one, and else in 32 bits if they fit."""
    if (
        positions[-1] - positions[0] == len(positions) - 1
        and (positions[1:] > positions[:-1]).all()
    ):
        return range(int(positions[0]), int(positions[-1]) + 1)
    return positions.astype(np.int32 if positions.max() < 2**31 else np.int64, copy=False)


def sorting(times: Array, series: Array) -> tuple[Array, Array | None]:
    """Return the order that sorts rows by series and time, and any better numbers for the series.

    Where many rows repeat a time, and time goes back only now and then, the table is taken for
    series that are stacked with no label.
    """
    order = np.lexsort((times, series)) if series.any() else np.argsort(times, kind="stable")
    some = order[:65_536]
    if np.mean((np.diff(times[some]) == 0) & (np.diff(series[some]) == 0)) > MANY_REPEATS:
        rising, falling = times[1:] > times[:-1], times[1:] < times[:-1]
        turns = min(rising, falling, key=np.count_nonzero)
        moves = np.count_nonzero(rising | falling)
        if 0 < 8 * np.count_nonzero(turns) < moves and moves > (1 - MANY_REPEATS) * len(times):
            runs = np.cumsum(np.append(False, turns | (np.diff(series) != 0)), dtype=np.int32)
            return np.lexsort((times, runs)), runs
    return order, None
