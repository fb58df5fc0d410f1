"""Single cells and best cells of a matrix that is too sparse to fill whole."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from bigsvd.blocks.arithmetic import entries, strips
from bigsvd.blocks.labels import Axis, Held, Labelled
from bigsvd.blocks.memory import DenseSource
from bigsvd.blocks.source import Array, Block, Source
from bigsvd.blocks.views import Relocated
from bigsvd.errors import InputError, ParameterError
from bigsvd.execution.budget import Budget
from bigsvd.execution.orientation import by_rows
from bigsvd.execution.planner import Cost, plan_sweep
from bigsvd.execution.sweep import stream
from bigsvd.imputation.filling import Filler
from bigsvd.imputation.lowrank import LowRank
from bigsvd.matrix import Matrix

if TYPE_CHECKING:
    import pandas as pd

    from bigsvd.imputation.imputer import Imputer

STRIP_CELLS = 2_000_000


def in_known_columns(data: Labelled, columns: Axis, drop_unknown: bool) -> Labelled:
    """Ratings in the model's ``columns``. A column that nobody rated is simply all gaps."""
    if data.columns.names is None or columns.names is None or data.columns is columns:
        return data
    places = _places(columns, data.columns.names)
    if (places < 0).any() and not drop_unknown:
        unknown = data.columns.describe(int(places.argmin()))
        raise InputError(f"{data.name} has column {unknown}, which the model lacks; fit it again")
    return replace(data, source=Relocated(data.source, places, columns.size), columns=columns)


def predict(imputer: Imputer, data: Labelled, pairs: Any, budget: Budget) -> Matrix:
    """An unknown row is taken for a typical row, and an unknown column for a typical column."""
    from bigsvd.recommendation.pairs import read_pairs

    table = read_pairs(
        pairs.labels if isinstance(pairs, Matrix) else pairs,
        _title(data.rows, "row"),
        _title(imputer.columns, "column"),
        lambda name: bool(_places(data.rows, [name])[0] >= 0),
    )
    filler, live = imputer.filler, imputer.filler.units.live
    rows = _places(data.rows, table.iloc[:, 0])
    among = np.full(imputer.columns.size + 1, len(live))
    among[live] = np.arange(len(live))
    columns = among[_places(imputer.columns, table.iloc[:, 1])]
    result = np.empty((len(table), 3), data.source.layout.dtype)
    result[:, 2] = (rows < 0) | (columns == len(live))
    order = np.argsort(rows, kind="stable")
    rows, columns = rows[order], columns[order]

    def kernel(block: Block, start: int) -> tuple[slice, Array]:
        some = slice(*np.searchsorted(rows, [start, start + block.shape[0]]))
        return some, _predicted(filler, block, rows[some] - start, columns[some])

    def place(_: slice, part: tuple[slice, Array]) -> None:
        result[order[part[0]], :2] = part[1]

    source = imputer.standardized(by_rows(data.source, budget))
    place(slice(0), kernel(np.full((1, len(live)), np.nan), -1))
    _sweep(source, filler, kernel, place, 100 * len(table), budget, "predicting")
    names = Axis(3, np.array(["prediction", "std", "unknown"]))
    return Matrix(
        Labelled(DenseSource(result), Axis(len(table), table=Held(table)), names, "the predictions")
    )


def recommend(imputer: Imputer, data: Labelled, top: int, budget: Budget) -> Matrix:
    if top < 1:
        raise ParameterError(f"top={top} should be at least 1", "top")
    filler, m = imputer.filler, data.source.shape[0]
    top, height = min(top, len(filler.units.live)), max(STRIP_CELLS // len(filler.units.live), 1)
    columns, values = np.empty((m, top), np.int32), np.empty((m, top), data.source.layout.dtype)

    def kernel(block: Block, start: int) -> tuple[Array, Array]:
        parts = [_best(filler, strip, top) for _, strip in strips(block, height)]
        return np.concatenate([x for x, _ in parts]), np.concatenate([x for _, x in parts])

    def place(rows: slice, part: tuple[Array, Array]) -> None:
        columns[rows], values[rows] = part

    _sweep(
        imputer.standardized(by_rows(data.source, budget)),
        filler,
        kernel,
        place,
        32 * m * top,
        budget,
        "recommending",
    )
    found = np.flatnonzero(~np.isnan(values))  # a row may have fewer gaps than that
    items = _keys(imputer.columns)[filler.units.live]

    def labels(span: slice) -> pd.DataFrame:
        import pandas as pd

        rows, places = np.divmod(found[span], top)
        first = int(rows[0]) if len(rows) else 0
        frame = data.rows.frame(slice(first, int(rows.max(initial=0)) + 1)).iloc[rows - first]
        frame = frame.reset_index(drop=True) if frame.shape[1] else pd.DataFrame({"row": rows})
        title = _title(imputer.columns, "column")
        return frame.assign(**{title: items[columns[rows, places]], "rank": places + 1})

    source = DenseSource(values.ravel()[found, None])
    return Matrix(
        Labelled(
            source,
            Axis(len(found), table=labels),
            Axis(1, np.array(["prediction"])),
            "the recommendations",
        )
    )


def _sweep(
    source: Source, filler: Filler, kernel: Any, place: Any, held: int, budget: Budget, title: str
) -> None:
    n, k = source.shape[1], filler.model.rank
    model = n * (k + 3) * (k * 2 + 32) if isinstance(filler.model, LowRank) else 16 * n * n
    cost = Cost(
        shared=held + model,
        task=24 * min(STRIP_CELLS, source.shape[0] * n),
        row=24 * k * k,
        copies=6,
    )
    stream(source, plan_sweep(source, cost, budget, title), kernel, place, title=title)


def _predicted(filler: Filler, block: Block, rows: Array, columns: Array) -> Array:
    """Values and standard errors. Column n is the typical one; an observed cell is itself."""
    model, n = filler.model, block.shape[1]
    wanted, rows = np.unique(rows, return_inverse=True)
    block, known = block[wanted], columns < n
    mean, variance = np.zeros(len(rows)), np.ones(len(rows))
    if isinstance(model, LowRank):
        posterior = model.posterior(block, spread=True)
        mean, variance = (
            _with_typical(model).at_scores(posterior, rows, columns, x) for x in (False, True)
        )
    elif known.any():
        mean[known], variance[known] = (
            model.at(block, rows[known], columns[known], x) for x in (False, True)
        )
    down, across, values = entries(block)
    cells, asked = down * (n + 1) + across, rows * (n + 1) + columns
    if len(cells):
        order = np.argsort(cells, kind="stable")
        found = order.take(np.searchsorted(cells, asked, sorter=order), mode="clip")
        seen = cells[found] == asked
        mean[seen], variance[seen] = values[found[seen]], 0
    filler = _with_typical_units(filler)
    return np.column_stack(
        [filler.values(mean, columns, False), filler.values(variance, columns, True)]
    )


def _with_typical(model: LowRank) -> LowRank:
    """With one more column: the mean of the others, and as unsure as they vary."""
    known = np.column_stack([model.loadings, model.offset])
    doubt = known.var(axis=0) + model.doubt.mean(axis=0)
    loadings, offset, noise = map(_with_mean, (model.loadings, model.offset, model.noise))
    return LowRank(loadings, offset, noise, np.vstack([model.doubt, doubt]))


def _with_typical_units(filler: Filler) -> Filler:
    units = replace(
        filler.units, mean=_with_mean(filler.units.mean), unit=_with_mean(filler.units.unit)
    )
    low, high = np.append(filler.low, filler.low.min()), np.append(filler.high, filler.high.max())
    return replace(filler, units=units, low=low, high=high, deviation=_with_mean(filler.deviation))


def _with_mean(values: Array) -> Array:
    return np.concatenate([values, values.mean(axis=0, keepdims=True)])


def _best(filler: Filler, block: Block, top: int) -> tuple[Array, Array]:
    """The columns and values of each row's best gaps, ranked before any bound ties them."""
    units = filler.units
    ranking = filler.model.estimate(block, spread=False)
    ranking *= -units.unit
    ranking -= units.mean
    ranking[entries(block)[:2]] = np.inf
    columns = np.argpartition(ranking, top - 1, axis=1)[:, :top]
    best = np.take_along_axis(ranking, columns, axis=1)
    order = np.lexsort((columns, best))
    columns, best = np.take_along_axis(columns, order, 1), -np.take_along_axis(best, order, 1)
    return columns, np.where(
        np.isinf(best), np.nan, best.clip(filler.low[columns], filler.high[columns])
    )


def _keys(axis: Axis) -> Array:
    """What a position is called: its name, or its first label, or else its number."""
    if axis.names is not None:
        return axis.names
    return np.asarray(axis.frame().iloc[:, 0]) if axis.labelled else np.arange(axis.size)


def _title(axis: Axis, default: str) -> str:
    return str(axis.frame(slice(0, 1)).columns[0]) if axis.table else default


def _places(axis: Axis, wanted: Any) -> Array:
    """The position of each key, or -1. Keys of unlike types are compared as text."""
    import pandas as pd

    keys, wanted = pd.Index(_keys(axis)), pd.Index(wanted)
    if keys.dtype.kind in "iuf" and wanted.dtype.kind not in "iuf":
        wanted = pd.Index(pd.to_numeric(wanted, errors="coerce"))
    elif isinstance(keys, pd.DatetimeIndex) and wanted.dtype.kind == "M":
        times = pd.DatetimeIndex(wanted)
        wanted = times if times.tz and keys.tz else times.tz_localize(keys.tz)
    elif keys.dtype.kind not in "iuf" and keys.dtype != wanted.dtype:
        keys, wanted = keys.astype(str), wanted.astype(str)
    if not keys.is_unique:
        raise InputError(f"the key {keys[keys.duplicated()][0]!r} names more than one row")
    return np.asarray(keys.get_indexer(wanted))
