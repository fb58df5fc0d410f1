"""The steps that take the seasonal cycle out of dated rows: ``anomaly``, and with a ``base``."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from bigsvd.blocks import buffers
from bigsvd.blocks.arithmetic import dense
from bigsvd.blocks.filled import observed_rows
from bigsvd.blocks.labels import Labelled
from bigsvd.blocks.select import Selected
from bigsvd.blocks.source import Array, Block, Source, length, regular_edges, spans
from bigsvd.blocks.views import View
from bigsvd.errors import ParameterError, UnseenPeriodError, log
from bigsvd.execution.budget import Budget
from bigsvd.execution.orientation import stream_tiles
from bigsvd.execution.planner import Cost
from bigsvd.io.choosing import with_rows
from bigsvd.prepare.climatology import Climatology, climatology
from bigsvd.prepare.dates import DATES, date_title, row_periods, row_times
from bigsvd.prepare.step import Step, Stored

PERIODS = {"month": 12, "dayofyear": 366}
STRIP_CELLS = 2**16


class Seasonal(Step):
    """Subtracts from each row its *normal*: the mean row of its month, or of its day of the year.

    ``state["normals"]`` has shape (12 or 366, n), with NaN for a period that had no observed row.
    It is float64 for any data, since an update may move it by less than float32 can hold.
    """

    order = 50

    @property
    def period(self) -> Any:
        """The name of the period: "month" or "dayofyear", or None if all rows are in one."""
        return self.options.anomaly

    @property
    def period_count(self) -> int:
        return PERIODS.get(self.period, 1)

    @property
    def unseen(self) -> Array:
        """Whether each period lacks a normal, shape (period_count,)."""
        return np.asarray(np.isnan(self.state["normals"][:, 0]))

    def held_bytes(self, shape: tuple[int, int]) -> int:
        return self.period_count * shape[1] * 8 + 2 * shape[0]

    def copies(self) -> float:
        return 0

    def apply(self, data: Labelled, budget: Budget) -> Labelled:
        return self._shifted(data, self.required_periods(data), np.subtract, budget)

    def invert(self, data: Labelled, budget: Budget) -> Labelled | None:
        if (periods := self._periods(data)) is None:
            log.warning("%s has no dates, so the rebuilt rows stay anomalies", data.name)
            return None
        return self._shifted(data, periods, np.add, budget)

    def normals_of(self, data: Labelled, budget: Budget) -> Array:
        """Return the mean row of each period in ``data``, or NaN, shape (period_count, n)."""
        periods = self.required_periods(data)
        return climatology(data.source, periods, self.period_count, budget).means

    def inside(self, data: Labelled) -> Labelled | None:
        """Return the rows that give normals, or None if there are none."""
        return data if data.rows.size else None

    def required_periods(self, data: Labelled) -> Array:
        """Return each row's month or day of the year, from 0, and refuse rows with no date."""
        if (periods := self._periods(data)) is None:
            lack = f"needs a date for every row, and {data.name} lacks them"
            raise ParameterError(f"anomaly={self.period!r} {lack}", "anomaly")
        return periods

    def _periods(self, data: Labelled) -> Array | None:
        if self.period is None:
            return np.broadcast_to(0, data.rows.size)
        return row_periods(data.rows, self.period)

    def _shifted(self, data: Labelled, periods: Array, by: np.ufunc, budget: Budget) -> Labelled:
        """Subtract or add the normals, and refuse an observed row whose period has none."""
        normals, base = self.state["normals"], self.options.base
        rows = np.flatnonzero(self.unseen[periods])
        if len(rows) and (observed := _observed(Selected(data.source, rows, None), budget)).any():
            row = int(rows[observed.argmax()])
            remedy = "choose a base that includes" if base else "fit the model on rows that include"
            raise UnseenPeriodError(
                f"row {data.rows.describe(row)} of {data.name} is in {self.period} "
                f"{periods[row] + 1}, of which the model saw no row with values"
                f"{f' in {base}' if base else ''}; leave it out, or {remedy} that {self.period}"
            )
        return replace(data, source=Shifted(data.source, normals, periods, by))


class BasePeriod(Seasonal):
    """Takes the normals from the rows of a fixed range of dates, and keeps them in an update."""

    def learn(self, data: Labelled, budget: Budget) -> dict[str, Any]:
        self.required_periods(data)
        if (base := self.inside(data)) is None:
            ends = " to ".join(data.rows.describe(row) for row in (0, data.rows.size - 1))
            raise ParameterError(
                f"base={self.setting!r} holds no row of {data.name}, which runs from row {ends}; "
                "give years or dates, as in '1991..2020'",
                "base",
            )
        asked = [int(x) for x in re.findall(r"(?:^|\.\.) *(\d{4})", str(self.setting))]
        years = 1970 + np.asarray(row_times(base.rows, DATES))
        if asked and (years.min() >= min(asked) + 1 or years.max() < max(asked) - 0.01):
            message = "base=%s covers only %d rows of %s, from %d to %d"
            log.warning(message, self.setting, len(years), data.name, years.min(), years.max())
        return {"normals": self.normals_of(base, budget)}

    def observe(self, data: Labelled, weight: float, budget: Budget) -> Step:
        if base := self.inside(data):
            message = "%d new rows are in base=%s, whose normals stay those of the first fit"
            log.warning(message, base.rows.size, self.setting)
        return self

    def stored(self) -> Stored:
        return {}, {"normals": (["period", "column"], self.state["normals"])}

    def restore(self, attrs: Mapping[str, Any], arrays: Mapping[str, Array]) -> dict[str, Any]:
        return {"normals": arrays["normals"]}

    def inside(self, data: Labelled) -> Labelled | None:
        """Return the rows that are in the base period, if there are any."""
        try:
            return with_rows(data, f"{date_title(data.rows)}={self.setting}")
        except ParameterError:
            return None


class Anomaly(Seasonal):
    """Takes the normals from all the rows, and learns them again in an update.

    ``state["shares"]`` has each period's share of the weight of the rows. Unlike counts, shares
    stay true when all rows are partly forgotten. Models from 0.2.0 and before have None.
    If a later step keeps it from learning, ``state["pooled"]`` has the normals that a new fit
    would find, and ``state["weight"]`` the weight of its rows.
    """

    @property
    def period(self) -> Any:
        return self.setting

    def fit(self, data: Labelled, budget: Budget) -> tuple[Step, Labelled]:
        found, anomalies = self.own(data, budget)
        return replace(self, state=self.state_for(found)), anomalies

    def update(self, data: Labelled, weight: float, budget: Budget) -> tuple[Step, Labelled, Array]:
        """Merge the new rows' own normals into the old, with a link for each period in both."""
        if self.state["shares"] is None:
            return super().update(data, weight, budget)
        new, anomalies = self.own(data, budget)
        links = self._so_far(weight).links(new)[0]
        return replace(self, state=self.state_for(self._merged(weight, new))), anomalies, links

    def observe(self, data: Labelled, weight: float, budget: Budget) -> Step:
        if self.state["shares"] is None:
            return self
        merged = self._merged(weight, self.own(data, budget)[0])
        noted = self.state_for(merged) | {"pooled": merged.means, "weight": merged.counts.sum()}
        return replace(self, state=noted | {key: self.state[key] for key in self._applied})

    def staleness(self, axes: Array, values: Array) -> Array:
        """Return the length by which new normals would move each column of scores."""
        if "pooled" not in self.state:
            return np.zeros(len(values))
        moves = np.nan_to_num(self.state["pooled"] - self.state["normals"]) @ axes.T
        return np.asarray(np.sqrt(self.state["weight"] * self.state["shares"] @ moves**2))

    def identity(self) -> tuple[object, ...]:
        return tuple(self.state[key] for key in self._applied)

    def stored(self) -> Stored:
        entries = self._stored_names().items()
        return {}, {name: (dims, self.state.get(key)) for key, (name, dims) in entries}

    def restore(self, attrs: Mapping[str, Any], arrays: Mapping[str, Array]) -> dict[str, Any]:
        entries = self._stored_names().items()
        return {"shares": None} | {key: arrays[x] for key, (x, _) in entries if x in arrays}

    @property
    def _applied(self) -> tuple[str, ...]:
        """The keys of the state that decide how a row is prepared."""
        return ("normals",)

    def _stored_names(self) -> dict[str, tuple[str, list[str]]]:
        """Return the stored name and the dimensions of each entry of the state."""
        return {
            "normals": ("normals", ["period", "column"]),
            "shares": ("state_shares", ["period"]),
            "pooled": ("state_normals", ["period", "column"]),
            "weight": ("state_weight", []),
        }

    def state_for(self, found: Climatology) -> dict[str, Any]:
        return {"normals": found.means, "shares": found.counts / (found.counts.sum() or 1)}

    def _so_far(self, weight: float) -> Climatology:
        """Return the statistics of the rows that the state covers, given their total weight."""
        means = self.state.get("pooled", self.state["normals"])
        p, n = means.shape
        return Climatology(self.state["shares"] * weight, means, np.zeros(p), np.zeros(n))

    def _merged(self, weight: float, new: Climatology) -> Climatology:
        old = self._so_far(weight)
        merged = replace(old, means=old.means.copy(), times=old.times.copy())
        merged.add(new)
        return merged

    def own(self, data: Labelled, budget: Budget) -> tuple[Climatology, Labelled]:
        """Return the statistics of ``data``, from one pass, and its departures from its normals."""
        periods, times = self.required_periods(data), self._new_times(data)
        found = climatology(data.source, periods, self.period_count, budget, times)
        return found, replace(data, source=Shifted(data.source, found.means, periods, np.subtract))

    def _new_times(self, data: Labelled) -> Array | None:
        """Return the times of rows to learn from, if the step fits a trend."""
        return None


class Shifted(View):
    """``by(base, normals[periods])``, where ``by`` subtracts or adds. Its blocks are dense."""

    def __init__(self, base: Source, normals: Array, periods: Array, by: np.ufunc) -> None:
        super().__init__(base, nnz=None)
        self.normals, self.periods, self.by = normals, periods, by

    def read(self, rows: slice, columns: slice) -> Array:
        block, periods = dense(self.base.read(rows, columns)), self.periods[rows]
        present, periods = np.unique(periods, return_inverse=True)
        normals = self.normals[present, columns].astype(self.layout.dtype, copy=False)
        result = buffers.empty(block.shape, self.layout.dtype)
        for strip in spans(regular_edges(len(block), STRIP_CELLS // max(length(columns), 1))):
            self.by(block[strip], normals[periods[strip]], out=result[strip])
            self.finish(result[strip], rows.start + strip.start, columns)
        return result

    def finish(self, strip: Array, top: int, columns: slice) -> None:
        """Change a strip of shifted rows further, in place, while it is in the cache."""

    def footprint(self, rows: slice, columns: slice) -> int:
        converted = min(length(rows), len(self.normals)) * length(columns) * 12
        return super().footprint(rows, columns) + converted


def _observed(source: Source, budget: Budget) -> Array:
    """Return whether each row has any cell that is not a gap, shape (m,)."""
    observed = np.zeros(source.shape[0], bool)

    def kernel(block: Block, rows: slice, columns: slice) -> Array:
        return observed_rows(dense(block))

    def add(rows: slice, columns: slice, part: Array) -> None:
        observed[rows] |= part

    cost = Cost(copies=1, row=9 * source.shape[1] if source.layout.sparse else 0)
    stream_tiles(source, cost, budget, kernel, add, title="rows with no normal")
    return observed
