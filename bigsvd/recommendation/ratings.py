"""Finds single cells, and each row's best cells, of a matrix that is too sparse to fill whole."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Protocol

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
from bigsvd.matrix import Matrix

if TYPE_CHECKING:
    import pandas as pd

STRIP_CELLS = 2_000_000


class Predictor(Protocol):
    """A model of n of the columns. It takes standardised blocks, and answers in data units."""

    @property
    def units(self) -> Any:
        """Has those columns' positions ``kept``, and their bounds ``low`` and ``high``."""

    def standardized(self, source: Source) -> Source:
        """Return those n columns of ``source``, in the form that the methods below take."""

    def predict(self, block: Block, rows: Array, columns: Array) -> Array:
        """Return a row of (value, standard error) for each cell. Column n is an unknown one."""

    def ranking(self, block: Block) -> Array:
        """Return minus each gap's unbounded value, in a new array of the block's shape."""

    def working_bytes(self, rows: int, sparse: bool) -> int:
        """Return the memory that the model needs for a block of so many rows."""


@dataclass(frozen=True, eq=False)
class Ratings:
    """Some rows' observed cells, with a model of their ``columns``. Each method takes one sweep."""

    data: Labelled
    columns: Axis
    model: Predictor
    budget: Budget

    def predict(self, pairs: Any) -> Matrix:
        """Predict each (row, column) of ``pairs``. An unknown one is taken for a typical one."""
        from bigsvd.recommendation.pairs import read_pairs

        data, model, n = self.data, self.model, len(self.model.units.kept)
        table = read_pairs(
            pairs.labels if isinstance(pairs, Matrix) else pairs,
            _title(data.rows, "row"),
            _title(self.columns, "column"),
            lambda name: bool(_positions(data.rows, [name])[0] >= 0),
        )
        in_model = np.full(self.columns.size + 1, n)  # The last entry serves position -1.
        in_model[model.units.kept] = np.arange(n)
        rows = _positions(data.rows, table.iloc[:, 0])
        columns = in_model[_positions(self.columns, table.iloc[:, 1])]
        result = np.empty((len(table), 3), data.source.layout.dtype)
        result[:, 2] = (rows < 0) | (columns == n)
        order = np.argsort(rows, kind="stable")
        rows, columns = rows[order], columns[order]

        def kernel(block: Block, start: int) -> tuple[slice, Array]:
            some = slice(*np.searchsorted(rows, [start, start + block.shape[0]]))
            return some, model.predict(block, rows[some] - start, columns[some])

        def store(_: slice, part: tuple[slice, Array]) -> None:
            result[order[part[0]], :2] = part[1]

        store(slice(0), kernel(np.full((1, n), np.nan), -1))  # Row -1, unknown, is all gaps.
        self._sweep(kernel, store, 100 * len(table), "predicting")
        lines = Axis(len(table), table=Held(table))
        names = Axis(3, np.array(["prediction", "std", "unknown"]))
        return Matrix(Labelled(DenseSource(result), lines, names, "the predictions"))

    def recommend(self, top: int) -> Matrix:
        """Return a line for each of every row's ``top`` gaps, labelled by row, column and rank."""
        if top < 1:
            raise ParameterError(f"top={top} should be at least 1", "top")
        model, users, kept = self.model, self.data.rows, self.model.units.kept
        top, height = min(top, len(kept)), max(STRIP_CELLS // len(kept), 1)
        columns = np.empty((users.size, top), np.int32)
        values = np.empty(columns.shape, self.data.source.layout.dtype)

        def kernel(block: Block, start: int) -> list[Array]:
            parts = [_best_gaps(model, strip, top) for _, strip in strips(block, height)]
            return [np.concatenate(arrays) for arrays in zip(*parts, strict=True)]

        def store(rows: slice, part: list[Array]) -> None:
            columns[rows], values[rows] = part

        self._sweep(kernel, store, 32 * values.size, "recommending")
        found = np.flatnonzero(~np.isnan(values))  # A row may have fewer than ``top`` gaps.
        items, title = _keys(self.columns)[kept], _title(self.columns, "column")

        def labels(span: slice) -> pd.DataFrame:
            import pandas as pd

            rows, ranks = np.divmod(found[span], top)
            first = int(rows[0]) if len(rows) else 0
            frame = users.frame(slice(first, int(rows.max(initial=0)) + 1)).iloc[rows - first]
            frame = frame.reset_index(drop=True) if frame.shape[1] else pd.DataFrame({"row": rows})
            return frame.assign(**{title: items[columns[rows, ranks]], "rank": ranks + 1})

        source = DenseSource(values.ravel()[found, None])
        axes = Axis(len(found), table=labels), Axis(1, np.array(["prediction"]))
        return Matrix(Labelled(source, *axes, "the recommendations"))

    def _sweep(
        self, kernel: Callable[..., Any], store: Callable[..., None], held: int, title: str
    ) -> None:
        """Stream the standardised rows through ``kernel``, while results take ``held`` bytes."""
        source = self.model.standardized(by_rows(self.data.source, self.budget))
        fixed, one_row = (self.model.working_bytes(x, source.layout.sparse) for x in (0, 1))
        strip = 24 * min(STRIP_CELLS, source.shape[0] * source.shape[1])
        cost = Cost(shared=held + fixed, task=strip, row=one_row - fixed, copies=6)
        stream(source, plan_sweep(source, cost, self.budget, title), kernel, store, title=title)


def in_known_columns(data: Labelled, columns: Axis, drop_unknown: bool) -> Labelled:
    """Move sparse ratings into a model's ``columns``. A column that nobody rated is all gaps."""
    if data.columns.names is None or columns.names is None or data.columns is columns:
        return data
    positions = _positions(columns, data.columns.names)
    if (positions < 0).any() and not drop_unknown:
        unknown = data.columns.describe(int(positions.argmin()))
        raise InputError(f"{data.name} has column {unknown}, which the model lacks; fit it again")
    return replace(data, source=Relocated(data.source, positions, columns.size), columns=columns)


def _best_gaps(model: Predictor, block: Block, top: int) -> tuple[Array, Array]:
    """Return the columns and values of each row's best gaps. Bounds apply only after ranking."""
    negated = model.ranking(block)
    negated[entries(block)[:2]] = np.inf
    columns = np.argpartition(negated, top - 1, axis=1)[:, :top]
    best = np.take_along_axis(negated, columns, axis=1)
    order = np.lexsort((columns, best))
    columns, best = np.take_along_axis(columns, order, 1), -np.take_along_axis(best, order, 1)
    bounded = best.clip(model.units.low[columns], model.units.high[columns])
    return columns, np.where(np.isinf(best), np.nan, bounded)


def _keys(axis: Axis) -> Array:
    """Return what each position is called: its name, or its first label, or else its number."""
    if axis.names is not None:
        return axis.names
    return np.asarray(axis.frame().iloc[:, 0]) if axis.labelled else np.arange(axis.size)


def _title(axis: Axis, default: str) -> str:
    return str(axis.frame(slice(0, 1)).columns[0]) if axis.table else default


def _positions(axis: Axis, wanted: Any) -> Array:
    """Return the position of each key, or -1. Keys of unlike types are compared as text."""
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
