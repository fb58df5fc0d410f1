"""What an imputer remembers of the rows that it has seen, so that new rows can follow them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from bigsvd.blocks.source import Array, Source
from bigsvd.imputation.timeline.clock import Clock
from bigsvd.models.stored import Arrays

Key = tuple[str, ...]
"""The labels of one series, as text. It is empty where the table is a single series."""


@dataclass(frozen=True, eq=False)
class Past:
    """How the fitted rows were laid out in time, and the last rows of each series."""

    clock: Clock | None
    """None if the rows had no times, or times too coarse to place them."""
    time_titles: list[str]
    series_titles: list[str]
    """The labels that give the times, and those that tell the series apart."""
    vouched: bool
    """Whether the user said that the rows are in order."""
    keys: list[Key]
    """The labels of each series."""
    values: Array
    """The last rows, with their gaps, sorted by series and time, shape (k, n)."""
    times: Array
    series: Array
    """The time of each of those rows, and its series as a position in ``keys``, shape (k,)."""

    @classmethod
    def empty(cls, like: Source, time_titles: list[str], series_titles: list[str]) -> Past:
        """Return one with no clock and no rows, for a matrix ``like`` this one."""
        rows = np.empty((0, like.shape[1]), like.layout.dtype), np.empty(0), np.empty(0, np.int32)
        return cls(None, time_titles, series_titles, False, [], *rows)

    def continued_by(self, new: Past, calendar: str | None) -> Past:
        """Return the empty ``new`` with as much of this one as holds for rows of that calendar."""
        same_times = calendar == (self.clock.calendar if self.clock else None)
        if same_times and self.series_titles == new.series_titles:
            return self
        return replace(new, clock=self.clock if same_times else None, vouched=self.vouched)

    def numbers(self) -> dict[Key, int]:
        return {key: number for number, key in enumerate(self.keys)}

    def without_rows(self) -> Past:
        return self.taken(np.empty(0, int))

    def taken(self, rows: Array) -> Past:
        """Return it with only these of its rows."""
        values, times, series = self.values[rows], self.times[rows], self.series[rows]
        return replace(self, values=values, times=times, series=series)

    def before(self, times: Array, series: Array) -> Past:
        """Return it with only the rows that precede all the new ones of their series."""
        if not len(self.times):
            return self
        firsts = np.full(max(len(self.keys), series.max() + 1), np.nan)
        np.fmin.at(firsts, series, times)
        return self.taken(self.times < firsts[self.series])

    def followed_by(self, new: Past, count: int) -> Past:
        """Return the last ``count`` rows of each series, among its own and those of ``new``.

        ``new.keys`` must start with its own. New rows replace those of the times that they span,
        and so all rows if none has a time.
        """
        new = new.taken(~np.isnan(new.times))
        first, last = np.full((2, len(new.keys)), np.nan)
        np.fmin.at(first, new.series, new.times)
        np.fmax.at(last, new.series, new.times)
        old = self.taken(~((self.times >= first[self.series]) & (self.times <= last[self.series])))
        values = np.concatenate([old.values, new.values])
        times, series = np.append(old.times, new.times), np.append(old.series, new.series)
        order = np.lexsort((times, series))
        after = np.searchsorted(series[order], series[order], side="right") - np.arange(len(order))
        both = replace(self, keys=new.keys, values=values, times=times, series=series)
        return both.taken(order[after <= count])

    def leads_into(self, row: Array, mean: Array, deviation: Array) -> bool:
        """Say whether an undated ``row`` is as near the last one as neighbouring rows are.

        It must also be far nearer than chance would bring two rows, in several columns.
        """
        rows = (np.vstack([self.values, row]) - mean) / np.where(deviation > 0, deviation, np.nan)
        changes = np.diff(rows, axis=0) ** 2
        shared = ~np.isnan(changes[-1])
        if len(changes) < 2 or shared.sum() < 3 or np.isnan(changes[:-1, shared]).all():
            return False
        change, usual = changes[-1, shared].mean(), np.nanmean(changes[:-1, shared])
        return bool(change <= min(3 * usual, 0.5))  # Unrelated rows differ by 2 on average.

    def stored(self) -> tuple[dict[str, Any], Arrays]:
        """Return the attributes and the arrays that ``restored`` takes."""
        clock = self.clock and asdict(self.clock)
        attrs: dict[str, Any] = {
            "clock": clock,
            "time": self.time_titles,
            "series": self.series_titles,
        }
        attrs |= {"ordered": self.vouched, "keys": self.keys}
        return attrs, {
            "past_values": (("past_row", "past_column"), self.values),
            "past_times": (("past_row",), self.times),
            "past_series": (("past_row",), self.series),
        }

    @classmethod
    def restored(cls, attrs: Mapping[str, Any], arrays: Mapping[str, Array]) -> Past | None:
        if (past := attrs.get("past")) is None:
            return None
        fields: dict[str, Any] = {
            k: tuple(v) if isinstance(v, list) else v for k, v in (past["clock"] or {}).items()
        }
        clock, keys = Clock(**fields) if fields else None, [tuple(key) for key in past["keys"]]
        rows = (arrays[f"past_{name}"] for name in ("values", "times", "series"))
        return cls(clock, past["time"], past["series"], past["ordered"], keys, *rows)
