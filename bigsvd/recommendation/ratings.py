"""Finds single cells, and each row's best cells, of a matrix that is too sparse to fill whole."""

from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from bigsvd.blocks.labels import Axis, Held, Labelled
from bigsvd.blocks.memory import DenseSource
from bigsvd.blocks.source import Array, Block, Source
from bigsvd.execution.budget import Budget
from bigsvd.execution.orientation import by_rows
from bigsvd.execution.planner import Cost, plan_sweep
from bigsvd.execution.sweep import stream
from bigsvd.matrix import Matrix
from bigsvd.recommendation.keys import positions_of, title_of
from bigsvd.recommendation.lists import Lister, best_unseen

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
            title_of(data.rows, "row"),
            title_of(self.columns, "column"),
            lambda name: bool(positions_of(data.rows, [name])[0] >= 0),
        )
        in_model = np.full(self.columns.size + 1, n)  # The last entry serves position -1.
        in_model[model.units.kept] = np.arange(n)
        rows = positions_of(data.rows, table.iloc[:, 0])
        columns = in_model[positions_of(self.columns, table.iloc[:, 1])]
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
        source, fixed, row = self._standardized()
        strip = 24 * min(STRIP_CELLS, source.shape[0] * n)
        cost = Cost(shared=100 * len(table) + fixed, task=strip, row=row, copies=6)
        schedule = plan_sweep(source, cost, self.budget, "predicting")
        stream(source, schedule, kernel, store, title="predicting")
        lines = Axis(len(table), table=Held(table))
        names = Axis(3, np.array(["prediction", "std", "unknown"]))
        return Matrix(Labelled(DenseSource(result), lines, names, "the predictions"))

    def recommend(self, top: int, users: Any) -> Labelled:
        """Return each row's ``top`` gaps in the order of their expected values."""
        model, kept = self.model, self.model.units.kept

        def best(strip: Block, top: int) -> tuple[Array, Array]:
            # The quick search would break ties otherwise than it did for models already saved.
            columns, values = best_unseen(model.ranking(strip), strip, top, quick=False)
            # Bounds apply only after ranking.
            return kept[columns], values.clip(model.units.low[columns], model.units.high[columns])

        source, fixed, row = self._standardized()
        lister = Lister(best, self.columns, "prediction", fixed, row + 24 * len(kept))
        data = replace(self.data, source=source)
        return lister.lists(data, min(top, len(kept)), users, self.budget)

    def _standardized(self) -> tuple[Source, int, int]:
        """Return the rows as the model takes them, and the model's bytes: once, and for a row."""
        source = self.model.standardized(by_rows(self.data.source, self.budget))
        fixed, one_row = (self.model.working_bytes(x, source.layout.sparse) for x in (0, 1))
        return source, fixed, one_row - fixed
