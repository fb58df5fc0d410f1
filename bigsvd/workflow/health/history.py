"""Keeps a sample of each recent day's rows, and what the checks found in it.

It is one file of bounded size in each generation, so a rollback restores it with the model.
"""

import io
from dataclasses import dataclass, field
from datetime import date
from functools import partial
from typing import Any, Self
from zipfile import BadZipFile

import numpy as np

from bigsvd.blocks.source import Array
from bigsvd.errors import BigSVDError
from bigsvd.workflow.output.folder import Output
from bigsvd.workflow.spec.checks import FAULTS

FILE, VERSION = ".health.npz", 1
STATES = ("ok", "unjudged", "absent", *FAULTS)
DAYS, FEWEST_ROWS, MOST_ROWS, CELLS = 90, 12, 48, 1_000_000
"""The sample has at most these days, rows of each day, and cells in all."""
SENSOR = np.dtype(
    [
        ("state", "u1"),
        ("grave", "?"),
        ("slight", "?"),
        ("score", "f4"),
        ("gaps", "f4"),
        ("ends", "f8", 2),
    ]
)
"""What is kept of a sensor's day. ``ends`` are its least and its greatest reading."""


@dataclass
class Day:
    """A sample of one day's rows, shape (m, n), and a ``SENSOR`` for each of its n columns."""

    names: list[str]
    cells: Array
    sensors: Array
    rows: int
    """The number of rows that it had when it first arrived."""
    short: bool = False

    def in_columns(self, names: list[str]) -> Self:
        """Return the day with these columns. Those that it lacks are absent."""
        if names == self.names:
            return self
        own = {name: j for j, name in enumerate(self.names)}
        places = [own.get(name, -1) for name in names]
        absent = np.array([(STATES.index("absent"), False, False, np.nan, 1, np.nan)], SENSOR)
        cells = np.column_stack([self.cells, np.full(len(self.cells), np.nan)])[:, places]
        sensors = np.append(self.sensors, absent)[places]
        return type(self)(names, cells, sensors, self.rows, self.short)


@dataclass
class History:
    days: dict[date, Day] = field(default_factory=dict)

    @property
    def names(self) -> list[str]:
        """The sensors that any day has, with those of the newest first."""
        days = (self.days[day] for day in sorted(self.days, reverse=True))
        present = (np.compress(x.sensors["state"] != STATES.index("absent"), x.names) for x in days)
        return list(dict.fromkeys(name for names in present for name in names.tolist()))

    def cells(self, names: list[str], usual: int) -> Array:
        """Return the samples in order, shape (days, rows, n), with gaps where a day has fewer.

        A day with many times the ``usual`` rows is an archive, and stands for several.
        """
        days: list[Array] = []
        for _, day in sorted(self.days.items()):
            pieces = min(day.rows // max(usual, 1), len(day.cells) // min(max(usual, 1), MOST_ROWS))
            days += map(thinned, np.array_split(day.in_columns(names).cells, max(pieces, 1)))
        cells = np.full((len(days), max(map(len, days)), len(names)), np.nan)
        for place, sample in zip(cells, days, strict=True):
            place[: len(sample)] = sample
        return cells

    def summary(self) -> dict[str, Any]:
        """Return the sensors' health as lists, with one row for each day in order."""
        names, dates = self.names, sorted(self.days)
        days = [self.days[day].in_columns(names) for day in dates]
        return {
            "days": list(map(str, dates)),
            "sensors": names,
            "rows": [x.rows for x in days],
            "short": [x.short for x in days],
            "states": [[STATES[code] for code in x.sensors["state"]] for x in days],
            "scores": [x.sensors["score"].tolist() for x in days],
        }

    def encode(self) -> bytes:
        names, dates = self.names, sorted(self.days)
        days = [self.days[day].in_columns(names) for day in dates]
        np.savez(
            file := io.BytesIO(),
            version=VERSION,
            names=np.array(names, str),
            days=np.array(dates, "M8[D]"),
            sampled=[len(x.cells) for x in days],
            cells=np.concatenate([x.cells for x in days]),
            sensors=np.stack([x.sensors for x in days]),
            rows=[x.rows for x in days],
            short=[x.short for x in days],
        )
        return file.getvalue()

    @classmethod
    def published(cls, output: Output) -> Self:
        """Read the history of the latest generation. It is empty if that has none."""
        key = f"{output.current.folder}/{FILE}" if output.current else ""
        if not key or (content := output.store.read(key)) is None:
            return cls()
        try:
            stored = dict(np.load(io.BytesIO(content)))
            if stored["version"] > VERSION:
                raise BigSVDError(f"{output.store.url_of(key)} is from a newer bigsvd; upgrade")
        except (BadZipFile, EOFError, KeyError, ValueError):
            remedy = "remove it, and the checks will learn from the input again"
            raise BigSVDError(f"{output.store.url_of(key)} is damaged; {remedy}") from None
        samples = np.split(stored["cells"], stored["sampled"].cumsum())
        counts = stored["rows"].tolist(), stored["short"].tolist()
        days = map(partial(Day, stored["names"].tolist()), samples, stored["sensors"], *counts)
        return cls(dict(zip(stored["days"].tolist(), days, strict=True)))


def days_kept(sensors: int) -> int:
    return min(DAYS, CELLS // (FEWEST_ROWS * max(sensors, 1)))


def thinned(cells: Array) -> Array:
    return cells[:: max(-(-len(cells) // MOST_ROWS), 1)]
