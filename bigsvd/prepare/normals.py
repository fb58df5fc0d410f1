"""The mean row of each month or day of the year, which ``anomaly`` subtracts."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from bigsvd.blocks.arithmetic import dense
from bigsvd.blocks.labels import Axis, Labelled
from bigsvd.blocks.select import Selected
from bigsvd.blocks.source import Array, Block, Source, regular_edges, spans
from bigsvd.errors import ParameterError, UnseenPeriodError
from bigsvd.execution.budget import Budget
from bigsvd.execution.orientation import stream_tiles
from bigsvd.execution.planner import Cost

PERIODS = {"month": 12, "dayofyear": 366}


@dataclass(frozen=True, eq=False)
class Normals:
    period: str
    """Either ``"month"`` or ``"dayofyear"``."""
    means: Array
    """The mean row of each period, shape (12 or 366, n). It is NaN if no row was observed.

    It is float64 for any data, since an update may move it by less than float32 can hold.
    """
    shares: Array | None
    """Each period's share of the total weight of the rows, shape (12 or 366,).

    Unlike counts, shares stay true when all the rows are partly forgotten. Models from 0.2.0 and
    before have none.
    """

    def groups_of(self, data: Labelled, budget: Budget) -> Array:
        """Return each row's period, and refuse an observed row whose period has no normal."""
        groups = required_groups(data, self.period)
        rows = np.flatnonzero(np.isnan(self.means[:, 0])[groups])
        if len(rows) and (observed := _observed(Selected(data.source, rows, None), budget)).any():
            row = int(rows[observed.argmax()])
            raise UnseenPeriodError(
                f"row {data.rows.describe(row)} of {data.name} is in {self.period} "
                f"{groups[row] + 1}, of which the model saw no row with values; "
                f"leave it out, or fit the model on rows that include that {self.period}"
            )
        return groups

    def merge(self, weight: float, new: Normals, count: int) -> tuple[Normals, Array]:
        """Return the normals of old rows of total ``weight`` and ``count`` new rows together.

        The second result has a row for each period that both have, shape (periods, n). The
        scatter of all the anomalies is the sum of the scatters of these rows and of each part's
        own anomalies (Chan et al., 1979).
        """
        assert self.shares is not None
        assert new.shares is not None
        before, added = self.shares * weight, new.shares * count
        total, means = before + added, self.means.copy()
        np.copyto(means, new.means, where=((before == 0) & (added > 0))[:, None])
        both = np.flatnonzero((before > 0) & (added > 0))
        links = np.empty((len(both), means.shape[1]))
        for link, period in zip(links, both, strict=True):  # Whole arrays would need more copies.
            step, pull = new.means[period] - means[period], added[period] / total[period]
            means[period] += step * pull
            link[:] = step * np.sqrt(before[period] * pull)
        return Normals(self.period, means, total / (total.sum() or 1)), links


def fit_normals(source: Source, groups: Array, period: str, budget: Budget) -> tuple[Normals, int]:
    """Return the normals of ``source``, in one pass, and the number of its observed rows.

    Single gaps count as zeros here, since the decomposition goes on to refuse them.
    """
    n, size = source.shape[1], PERIODS[period]
    means: Array = np.zeros((size, n))
    counts_by_band: dict[int, Array] = defaultdict(lambda: np.zeros(size, int))

    def add(rows: slice, columns: slice, part: tuple[Array, Array, Array]) -> None:
        present, added, own = part
        counts = counts_by_band[columns.start]
        counts[present] += added
        own -= means[present, columns]
        own *= (added / counts[present])[:, None]
        means[present, columns] += own

    cost = Cost(shared=means.nbytes, copies=8, row=n * 8 * source.layout.sparse)
    stream_tiles(
        source,
        cost,
        budget,
        lambda block, rows, _: _means(block, groups[rows]),
        add,
        title="climatology",
    )
    counts = np.max([np.zeros(size, int), *counts_by_band.values()], axis=0)
    means[counts == 0] = np.nan
    return Normals(period, means, counts / max(counts.sum(), 1)), int(counts.sum())


def required_groups(data: Labelled, period: str) -> Array:
    if (groups := row_groups(data.rows, period)) is None:
        message = f"anomaly={period!r} needs a date for every row, and {data.name} lacks them"
        raise ParameterError(message, "anomaly")
    return groups


def row_groups(rows: Axis, period: str) -> Array | None:
    """Return each row's month or day of the year, from 0, or None if any row lacks a date."""
    groups = np.empty(rows.size, np.int16)
    for span in spans(regular_edges(rows.size, 2**16)):
        if (numbers := _period_numbers(rows, span, period)) is None:
            return None
        groups[span] = numbers - 1
    return groups


def _period_numbers(rows: Axis, span: slice, period: str) -> Array | None:
    for _, labels in rows.frame(span).items():
        if labels.dtype.kind == "M" and not labels.isna().any():
            return np.asarray(getattr(labels.dt, period))
        if labels.dtype == object and all(hasattr(date, "timetuple") for date in labels):
            field = "tm_mon" if period == "month" else "tm_yday"  # also for model calendars
            return np.array([getattr(date.timetuple(), field) for date in labels])
    return None


def _means(block: Block, groups: Array) -> tuple[Array, Array, Array]:
    """Return the groups that have observed rows in ``block``, their counts and their mean rows."""
    values = dense(block)
    if not (finite := np.isfinite(values)).all():
        values, groups = np.where(finite, values, 0), np.where(finite.any(axis=1), groups, -1)
    present, counts = np.unique(groups[groups >= 0], return_counts=True)
    means = np.empty((len(present), values.shape[1]))
    for mean, group in zip(means, present, strict=True):
        # About its first row, a constant column's mean is exact, and leaves no noise to scale up.
        members = values[groups == group]
        mean[:] = members[0]
        members -= members[0].copy()
        mean += members.mean(axis=0, dtype=float)
    return present, counts, means


def _observed(source: Source, budget: Budget) -> Array:
    """Return whether each row has any cell that is not a gap, shape (m,)."""
    observed = np.zeros(source.shape[0], bool)

    def add(rows: slice, columns: slice, part: Array) -> None:
        observed[rows] |= part

    def kernel(block: Block, rows: slice, columns: slice) -> Array:
        return np.asarray(~np.isnan(dense(block)).all(axis=1))

    cost = Cost(copies=1, row=source.shape[1] * 9 * source.layout.sparse)
    stream_tiles(source, cost, budget, kernel, add, title="rows with no normal")
    return observed
