"""The step ``detrend``, which takes each column's least-squares line out of it."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from bigsvd.blocks.labels import Labelled
from bigsvd.blocks.source import Array
from bigsvd.errors import InputError, ParameterError, log
from bigsvd.execution.budget import Budget
from bigsvd.prepare.anomaly import Anomaly, Shifted
from bigsvd.prepare.climatology import Climatology
from bigsvd.prepare.dates import POSITIONS, find_clock, row_times
from bigsvd.prepare.step import Step, Stored


class Detrend(Anomaly):
    """Subtracts ``normals[period] + slope * (time - centre)`` from each row.

    It also carries out an ``anomaly`` that has no ``base``, so that one pass finds the normals and
    the slope, and an update learns both again. Otherwise all rows are in one period, whose normal
    is their mean. The state holds the ``Climatology`` of the rows for each unit of their weight,
    the ``clock`` that gave their times, and their number, ``rows``.
    """

    order = 60

    @property
    def period(self) -> Any:
        return None if self.options.base else self.options.anomaly

    def held_bytes(self, shape: tuple[int, int]) -> int:
        return super().held_bytes(shape) + 16 * shape[1] + 16 * shape[0]

    def fit(self, data: Labelled, budget: Budget) -> tuple[Step, Labelled]:
        fresh = replace(self, state={"clock": find_clock(data), "rows": 0})
        found, anomalies = fresh.own(data, budget)
        state = fresh.state_for(found) | {"rows": data.rows.size}
        times = fresh._new_times(data) - found.centre
        return replace(self, state=state), _tilted(anomalies, times, -found.slope)

    def apply(self, data: Labelled, budget: Budget) -> Labelled:
        if (times := self._times(data)) is None:
            raise self._no_times(data)
        anomalies = super().apply(data, budget)
        return _tilted(anomalies, times - self.state["centre"], -self.state["slope"])

    def invert(self, data: Labelled, budget: Budget) -> Labelled | None:
        if (times := self._times(data)) is None:
            log.warning("%s has no times, so the rebuilt rows stay detrended", data.name)
            return None
        rows = super().invert(data, budget)
        return rows and _tilted(rows, times - self.state["centre"], self.state["slope"])

    def update(self, data: Labelled, weight: float, budget: Budget) -> tuple[Step, Labelled, Array]:
        """Fit the normals and the slope to all the rows, with links that make up for the change.

        If A are anomalies and b their slope, detrended rows have the scatter AᵀA - T bbᵀ, where T
        is the times' sum of squares. So the old trend joins the new anomalies and their links as
        one more row, and the new trend is taken off them all. That leaves a multiple of bbᵀ, the
        growth of ``between``. Where that is negative, the row for it is the ``surplus``.
        """
        if not weight and self.state["rows"]:  # The old rows are gone, so positions start again.
            return replace(self, state={**self.state, "rows": 0}).update(data, weight, budget)
        (new, anomalies), old = self.own(data, budget), self._so_far(weight)
        links, waits = old.links(new)
        merged = self._merged(weight, new)
        slope, growth = merged.slope, merged.between - old.between
        links -= np.outer(waits, slope)
        turn = np.sqrt(old.within + old.between) * (old.slope - slope)
        rest = np.sqrt(abs(growth)) * slope
        state = self.state_for(merged) | {"rows": self.state["rows"] + data.rows.size}
        state |= {"surplus": rest} if growth < 0 else {}
        times = self._new_times(data) - new.times[self.required_periods(data)]
        links = np.vstack([links, turn, *[rest] * (growth > 0)])
        return replace(self, state=state), _tilted(anomalies, times, -slope), links

    @property
    def surplus(self) -> Array | None:
        return self.state.get("surplus")

    def observe(self, data: Labelled, weight: float, budget: Budget) -> Step:
        if self.state["clock"] == POSITIONS:
            raise InputError("with a step after detrend, update needs rows that have times")
        return super().observe(data, weight, budget)

    def staleness(self, axes: Array, values: Array) -> Array:
        """Add the length by which a new line would move each column of scores."""
        if "pooled" not in self.state:
            return np.zeros(len(values))
        now, used = self._so_far(self.state["weight"]), axes @ self.state["slope"]
        tilt = np.abs(axes @ now.slope - used) * np.sqrt(now.within + now.between)
        shift = np.abs(used * (now.centre - self.state["centre"])) * np.sqrt(self.state["weight"])
        return np.asarray(super().staleness(axes, values) + tilt + shift)

    def stored(self) -> Stored:
        return {"trend": {key: self.state[key] for key in ("clock", "rows")}}, super().stored()[1]

    def restore(self, attrs: Mapping[str, Any], arrays: Mapping[str, Array]) -> dict[str, Any]:
        return {**super().restore(attrs, arrays), **attrs["trend"]}

    @property
    def _applied(self) -> tuple[str, ...]:
        return "normals", "slope", "centre"

    def _stored_names(self) -> dict[str, tuple[str, list[str]]]:
        period = "period" if self.period else "trend_period"
        return {
            "normals": ("normals" if self.period else "trend_mean", [period, "column"]),
            "slope": ("trend_slope", ["column"]),
            "centre": ("trend_centre", []),
            "shares": ("state_shares", [period]),
            "times": ("state_times", [period]),
            "cross": ("state_cross", ["column"]),
            "within": ("state_within", []),
            "pooled": ("state_normals", [period, "column"]),
            "weight": ("state_weight", []),
        }

    def state_for(self, found: Climatology) -> dict[str, Any]:
        weight = found.counts.sum() or 1
        line = {"slope": found.slope, "centre": np.array(found.centre), "times": found.times}
        sums = {"cross": found.cross / weight, "within": found.within / weight}
        return (
            super().state_for(found) | line | sums | {x: self.state[x] for x in ("clock", "rows")}
        )

    def _so_far(self, weight: float) -> Climatology:
        cross, within = self.state["cross"] * weight, float(self.state["within"] * weight)
        return replace(
            super()._so_far(weight), times=self.state["times"], cross=cross, within=within
        )

    def _times(self, data: Labelled) -> Array | None:
        """Return the times of rows to prepare. Those that go by position must be all the rows."""
        if self.state["clock"] != POSITIONS:
            return row_times(data.rows, self.state["clock"])
        m = data.rows.size
        return np.arange(m, dtype=float) if m == self.state["rows"] else None

    def _new_times(self, data: Labelled) -> Array:
        """Return the times of rows to learn from. Those that go by position follow the old ones."""
        if self.state["clock"] == POSITIONS:
            return np.asarray(self.state["rows"] + np.arange(data.rows.size, dtype=float))
        if (times := self._times(data)) is None:
            raise self._no_times(data)
        return times

    def _no_times(self, data: Labelled) -> ParameterError:
        fault = f"needs {self.state['clock']} for every row, and {data.name} lacks that"
        if self.state["clock"] == POSITIONS:
            fault = (
                f"was fitted on {self.state['rows']:,} rows with no times, so it cannot place the "
                f"{data.rows.size:,} of {data.name}; give all the rows, or fit on rows with dates"
            )
        return ParameterError(f"the model's trend {fault}", "detrend")


class _Tilted(Shifted):
    """Shifted rows, plus the outer product of ``times``, shape (m,), and ``slope``, shape (n,)."""

    def __init__(self, rows: Shifted, times: Array, slope: Array) -> None:
        super().__init__(rows.base, rows.normals, rows.periods, rows.by)
        self.times, self.slope = times.astype(self.layout.dtype), slope.astype(self.layout.dtype)

    def finish(self, strip: Array, top: int, columns: slice) -> None:
        strip += self.times[top : top + len(strip), None] * self.slope[columns]


def _tilted(data: Labelled, times: Array, slope: Array) -> Labelled:
    assert isinstance(data.source, Shifted)
    return replace(data, source=_Tilted(data.source, times, slope))
