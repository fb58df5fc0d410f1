"""The step ``anomaly``, which takes the seasonal cycle out of dated rows."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from bigsvd.blocks.arithmetic import dense
from bigsvd.blocks.labels import Axis, Labelled
from bigsvd.blocks.select import Selected
from bigsvd.blocks.source import Array, Block, Source, length, regular_edges, spans
from bigsvd.blocks.views import View
from bigsvd.errors import ParameterError, UnseenPeriodError, log
from bigsvd.execution.budget import Budget
from bigsvd.execution.orientation import stream_tiles
from bigsvd.execution.planner import Cost
from bigsvd.prepare.step import Step, Stored

PERIODS = {"month": 12, "dayofyear": 366}


class Anomaly(Step):
    """Subtracts from each row its *normal*: the mean row of its month, or of its day of the year.

    ``state["normals"]`` has shape (12 or 366, n), with NaN for a period that had no observed row.
    It is float64 for any data, since an update may move it by less than float32 can hold.
    ``state["shares"]`` has each period's share of the weight of the rows. Unlike counts, shares
    stay true when all rows are partly forgotten. Models from 0.2.0 and before have None.
    """

    order = 50

    def held_bytes(self, shape: tuple[int, int]) -> int:
        return PERIODS[self.setting] * shape[1] * 8 + 2 * shape[0]

    def copies(self) -> float:
        return 0

    def fit(self, data: Labelled, budget: Budget) -> tuple[Step, Labelled]:
        normals, counts, anomalies = self._own_normals(data, budget)
        shares = counts / max(counts.sum(), 1)
        return replace(self, state={"normals": normals, "shares": shares}), anomalies

    def apply(self, data: Labelled, budget: Budget) -> Labelled:
        return self._shifted(data, self.required_periods(data), np.subtract, budget)

    def invert(self, data: Labelled, budget: Budget) -> Labelled | None:
        if (periods := _row_periods(data.rows, self.setting)) is None:
            log.warning("%s has no dates, so the rebuilt rows stay anomalies", data.name)
            return None
        return self._shifted(data, periods, np.add, budget)

    def update(self, data: Labelled, weight: float, budget: Budget) -> tuple[Step, Labelled, Array]:
        """Merge the new rows' own normals into the old, with a link for each period in both."""
        if self.state["shares"] is None:
            return super().update(data, weight, budget)
        new, added, anomalies = self._own_normals(data, budget)
        before, normals = self.state["shares"] * weight, self.state["normals"].copy()
        total, both = before + added, np.flatnonzero((before > 0) & (added > 0))
        np.copyto(normals, new, where=((before == 0) & (added > 0))[:, None])
        links = np.empty((len(both), normals.shape[1]))
        for link, period in zip(links, both, strict=True):  # Whole arrays would need more copies.
            step, share = new[period] - normals[period], added[period] / total[period]
            normals[period] += step * share
            link[:] = step * np.sqrt(before[period] * share)
        state = {"normals": normals, "shares": total / (total.sum() or 1)}
        return replace(self, state=state), anomalies, links

    def identity(self) -> tuple[object, ...]:
        return (self.state["normals"],)

    def stored(self) -> Stored:
        normals, shares = self.state["normals"], self.state["shares"]
        return {}, {
            "normals": (["period", "column"], normals),
            "state_shares": (["period"], shares),
        }

    def restore(self, attrs: Mapping[str, Any], arrays: Mapping[str, Array]) -> dict[str, Any]:
        return {"normals": arrays["normals"], "shares": arrays.get("state_shares")}

    def required_periods(self, data: Labelled) -> Array:
        """Return each row's month or day of the year, from 0, and refuse rows with no date."""
        if (periods := _row_periods(data.rows, self.setting)) is None:
            lack = f"needs a date for every row, and {data.name} lacks them"
            raise ParameterError(f"anomaly={self.setting!r} {lack}", "anomaly")
        return periods

    def _shifted(self, data: Labelled, periods: Array, by: np.ufunc, budget: Budget) -> Labelled:
        """Subtract or add the normals, and refuse an observed row whose period has none."""
        normals = self.state["normals"]
        rows = np.flatnonzero(np.isnan(normals[:, 0])[periods])
        if len(rows) and (observed := _observed(Selected(data.source, rows, None), budget)).any():
            row = int(rows[observed.argmax()])
            raise UnseenPeriodError(
                f"row {data.rows.describe(row)} of {data.name} is in {self.setting} "
                f"{periods[row] + 1}, of which the model saw no row with values; "
                f"leave it out, or fit the model on rows that include that {self.setting}"
            )
        return replace(data, source=_Shifted(data.source, normals, periods, by))

    def _own_normals(self, data: Labelled, budget: Budget) -> tuple[Array, Array, Labelled]:
        """Return the normals of ``data``, each period's count of observed rows, and the anomalies.

        It takes one pass. Single gaps count as zeros, since the decomposition will refuse them.
        """
        source, periods, size = data.source, self.required_periods(data), PERIODS[self.setting]
        normals: Array = np.zeros((size, source.shape[1]))
        counts_by_band: dict[int, Array] = defaultdict(lambda: np.zeros(size, int))

        def kernel(block: Block, rows: slice, columns: slice) -> tuple[Array, Array, Array]:
            return _period_means(dense(block), periods[rows])

        def add(rows: slice, columns: slice, part: tuple[Array, Array, Array]) -> None:
            present, added, means = part
            counts = counts_by_band[columns.start]
            counts[present] += added
            means -= normals[present, columns]
            means *= (added / counts[present])[:, None]
            normals[present, columns] += means

        densified = 8 * source.shape[1] if source.layout.sparse else 0
        cost = Cost(shared=normals.nbytes, copies=8, row=densified)
        stream_tiles(source, cost, budget, kernel, add, title="climatology")
        counts = np.max([np.zeros(size, int), *counts_by_band.values()], axis=0)
        normals[counts == 0] = np.nan
        anomalies = replace(data, source=_Shifted(source, normals, periods, np.subtract))
        return normals, counts, anomalies


class _Shifted(View):
    """``by(base, normals[periods])``, where ``by`` subtracts or adds. Its blocks are dense."""

    def __init__(self, base: Source, normals: Array, periods: Array, by: np.ufunc) -> None:
        super().__init__(base, nnz=None)
        self.normals, self.periods, self.by = normals, periods, by

    def read(self, rows: slice, columns: slice) -> Block:
        periods, dtype = self.periods[rows], self.layout.dtype
        if len(periods) < len(self.normals):  # Convert whichever has fewer rows.
            result = self.normals[periods, columns].astype(dtype, copy=False)
        else:
            result = self.normals[:, columns].astype(dtype, copy=False)[periods]
        return self.by(dense(self.base.read(rows, columns)), result, out=result)

    def footprint(self, rows: slice, columns: slice) -> int:
        converted = min(length(rows), len(self.normals)) * length(columns) * 8
        return super().footprint(rows, columns) + converted


def _row_periods(rows: Axis, period: str) -> Array | None:
    """Return each row's month or day of the year, from 0, or None if any row lacks a date."""
    periods = np.empty(rows.size, np.int16)
    for span in spans(regular_edges(rows.size, 2**16)):
        for _, labels in rows.frame(span).items():
            if labels.dtype.kind == "M" and not labels.isna().any():
                periods[span] = getattr(labels.dt, period)
                break
            if labels.dtype == object and all(hasattr(date, "timetuple") for date in labels):
                field = "tm_mon" if period == "month" else "tm_yday"  # also for model calendars
                periods[span] = [getattr(date.timetuple(), field) for date in labels]
                break
        else:
            return None
    return periods - 1


def _period_means(values: Array, periods: Array) -> tuple[Array, Array, Array]:
    """Return the periods that have observed rows, their counts of rows, and their mean rows."""
    if not (finite := np.isfinite(values)).all():
        values, periods = np.where(finite, values, 0), np.where(finite.any(axis=1), periods, -1)
    present, counts = np.unique(periods[periods >= 0], return_counts=True)
    means = np.empty((len(present), values.shape[1]))
    for mean, period in zip(means, present, strict=True):
        # About its first row, a constant column's mean is exact, and leaves no noise to scale up.
        members = values[periods == period]
        mean[:] = members[0]
        members -= members[0].copy()
        mean += members.mean(axis=0, dtype=float)
    return present, counts, means


def _observed(source: Source, budget: Budget) -> Array:
    """Return whether each row has any cell that is not a gap, shape (m,)."""
    observed = np.zeros(source.shape[0], bool)

    def kernel(block: Block, rows: slice, columns: slice) -> Array:
        return np.asarray(~np.isnan(dense(block)).all(axis=1))

    def add(rows: slice, columns: slice, part: Array) -> None:
        observed[rows] |= part

    cost = Cost(copies=1, row=9 * source.shape[1] if source.layout.sparse else 0)
    stream_tiles(source, cost, budget, kernel, add, title="rows with no normal")
    return observed
