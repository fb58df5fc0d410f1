"""The steps before a decomposition: fitted once, saved with the model, and replayed on new rows."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from bigsvd.blocks.arithmetic import dense
from bigsvd.blocks.labels import Axis, Labelled
from bigsvd.blocks.preparation import Anomalies, Logged, Normalized, row_powers
from bigsvd.blocks.source import Array, Block, Source, regular_cuts, spans
from bigsvd.errors import InputError, ParameterError
from bigsvd.execution.planner import Cost
from bigsvd.execution.sweep import stream_tiles
from bigsvd.options.fitting import FitOptions

POWERS = {"total": 1, "l2": 2}
PERIODS = {"month": 12, "dayofyear": 366}


@dataclass(frozen=True, eq=False)
class Preparation:
    """Rows are normalised, then logged, then turned into anomalies."""

    normalize: str | None = None
    norm: float = 1.0
    log1p: bool = False
    anomaly: str | None = None
    normals: Array | None = None
    """The mean row of each month or day; NaN for one that the fit never saw."""

    def apply(self, data: Labelled, powers: Array | None = None) -> Source:
        source, layout = data.source, data.source.layout
        if self.normalize:
            power = POWERS[self.normalize]
            if powers is None and layout.row_cuts is not None and layout.cut_by_columns:
                powers = _row_powers(source, power)
            source = Normalized(source, power, self.norm, powers)
        if self.log1p:
            source = Logged(source)
        if self.anomaly and self.normals is not None:
            groups = _groups(data, self.anomaly)
            if (unseen := np.isnan(self.normals[:, 0])[groups]).any():
                row = int(unseen.argmax())
                raise InputError(
                    f"row {data.rows.describe(row)} of {data.name} is in {self.anomaly} "
                    f"{groups[row] + 1}, of which the model saw no row"
                )
            source = Anomalies(source, self.normals, groups)
        return source


def prepare(data: Labelled, options: FitOptions) -> tuple[Preparation, Source]:
    """Fit the steps that ``options`` ask for. Gives the prepared source too."""
    preparation = Preparation(options.normalize, options.normalize_to or 1.0, options.log1p)
    powers = None
    if options.normalize == "total" and options.normalize_to is None:
        powers = _row_powers(data.source, 1)
        median = np.median(powers[powers != 0]) if powers.any() else 1
        preparation = replace(preparation, norm=float(median))
    if options.anomaly:
        groups = _groups(data, options.anomaly)
        normals = _normals(preparation.apply(data, powers), groups, PERIODS[options.anomaly])
        preparation = replace(preparation, anomaly=options.anomaly, normals=normals)
    return preparation, preparation.apply(data, powers)


def _row_powers(source: Source, power: int) -> Array:
    powers = np.zeros(source.shape[0])

    def add(rows: slice, columns: slice, sums: Array) -> None:
        powers[rows] += sums

    stream_tiles(
        source,
        Cost(shared=2 * powers.nbytes, copies=1 + 2 * power),
        lambda block, rows, columns: row_powers(block, power, rows, columns),
        add,
        title="row totals",
    )
    return powers


def _groups(data: Labelled, period: str) -> Array:
    """Each row's month or day of the year, from 0."""
    parts = [
        _period(data.rows, rows, period) for rows in spans(regular_cuts(data.rows.size, 2**16))
    ]
    if any(part is None for part in parts):
        message = f"anomaly={period!r} needs a date for every row, and {data.name} lacks them"
        raise ParameterError(message, "anomaly")
    return np.concatenate([part for part in parts if part is not None]).astype(np.int16) - 1


def _period(rows: Axis, span: slice, period: str) -> Array | None:
    for _, labels in rows.frame(span).items():
        if labels.dtype.kind == "M" and not labels.isna().any():
            return np.asarray(getattr(labels.dt, period))
        if labels.dtype == object and all(hasattr(date, "timetuple") for date in labels):
            field = "tm_mon" if period == "month" else "tm_yday"  # also for model calendars
            return np.array([getattr(date.timetuple(), field) for date in labels])
    return None


def _normals(source: Source, groups: Array, count: int) -> Array:
    """The mean of the rows of each group. Gaps are the decomposition's to refuse."""
    n, dtype = source.shape[1], source.layout.dtype
    present, groups = np.unique(groups, return_inverse=True)
    held = count * n * dtype.itemsize + len(present) * n * 8
    sums: Array = np.zeros((len(present), n))
    observed = np.zeros(source.shape[0], bool)

    def add_up(block: Block, rows: slice, columns: slice) -> tuple[Array, Array, Array]:
        values = dense(block)
        finite, here = np.isfinite(values), np.unique(groups[rows])
        values = np.where(finite, values, 0)
        totals = [values[groups[rows] == group].sum(axis=0, dtype=float) for group in here]
        return here, np.array(totals), np.asarray(finite.any(axis=1))

    def add(rows: slice, columns: slice, part: tuple[Array, Array, Array]) -> None:
        sums[part[0], columns] += part[1]
        observed[rows] |= part[2]

    cost = Cost(shared=held, copies=8, row=n * 8 * source.layout.sparse)
    stream_tiles(source, cost, add_up, add, title="climatology")
    sums /= np.bincount(groups, observed).clip(1)[:, None]
    normals = np.full((count, n), np.nan, dtype)
    normals[present] = sums
    return normals
