"""The step ``normalize``."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from bigsvd.blocks.arithmetic import mapped, row_sums, scaled_rows
from bigsvd.blocks.labels import Labelled
from bigsvd.blocks.source import Array, Block
from bigsvd.blocks.views import Transformed
from bigsvd.execution.budget import Budget
from bigsvd.execution.orientation import orient, stream_tiles
from bigsvd.execution.planner import Cost
from bigsvd.prepare.step import Step, Stored
from bigsvd.statistics.gaps import refuse_infinities


class Normalize(Step):
    """Scales each row to the same total or length, ``state["norm"]``. Rows of zeros stay zeros.

    After ``for_rows``, ``state["sums"]`` has each row's total or squared length, shape (m,). That
    lets the step be undone, and spares a block of columns from reading whole rows.
    """

    order = 20
    keeps_sparse = True

    @property
    def power(self) -> int:
        return 1 if self.setting == "total" else 2

    def held_bytes(self, shape: tuple[int, int]) -> int:
        return 8 * shape[0]

    def copies(self) -> float:
        return 2 * self.power

    def fit(self, data: Labelled, budget: Budget) -> tuple[Step, Labelled]:
        if self.setting == "l2" or self.options.normalize_to:
            fitted = replace(self, state={"norm": self.options.normalize_to or 1.0})
            return fitted, fitted.apply(data, budget)
        sums = self.for_rows(data, budget).state["sums"]
        median = {"norm": float(np.median(sums[sums != 0])) if sums.any() else 1.0}
        prepared = replace(self, state=median | {"sums": sums}).apply(data, budget)
        return replace(self, state=median), prepared

    def for_rows(self, data: Labelled, budget: Budget) -> Step:
        sums = np.zeros(data.source.shape[0])

        def add(rows: slice, columns: slice, part: Array) -> None:
            sums[rows] += part

        cost = Cost(shared=2 * sums.nbytes, copies=1 + 2 * self.power)
        stream_tiles(data.source, cost, budget, self._row_sums, add, title="row totals")
        return replace(self, state={**self.state, "sums": sums})

    def apply(self, data: Labelled, budget: Budget) -> Labelled:
        source = data.source
        if "sums" in self.state:
            return self.planned(data)
        if source.layout.row_edges is not None and orient(source, budget, "either").by_columns:
            return self.for_rows(data, budget).planned(data)
        return replace(data, source=Transformed(source, self.forward, True, True, self.copies()))

    def forward(self, block: Block, rows: slice, columns: slice) -> Block:
        known = self.state.get("sums")
        sums = self._row_sums(block, rows, columns) if known is None else known[rows]
        return scaled_rows(block, self.state["norm"] / np.where(sums, sums, 1) ** (1 / self.power))

    def backward(self, block: Array, rows: slice, columns: slice) -> Array:
        return scaled_rows(block, self.state["sums"][rows] ** (1 / self.power) / self.state["norm"])

    def invert(self, data: Labelled, budget: Budget) -> Labelled | None:
        if "sums" not in self.state:
            return None
        return replace(data, source=Transformed(data.source, self.backward))

    def identity(self) -> tuple[object, ...]:
        return self.setting, self.state["norm"]

    def stored(self) -> Stored:
        return {"norm": self.state["norm"]}, {}

    def restore(self, attrs: Mapping[str, Any], arrays: Mapping[str, Array]) -> dict[str, Any]:
        return {"norm": attrs["norm"]}

    def _row_sums(self, block: Block, rows: slice, columns: slice) -> Array:
        squared = self.power == 2
        sums = row_sums(mapped(block, lambda x: np.square(x, dtype=float)) if squared else block)
        if not np.isfinite(sums).all():
            refuse_infinities(block, rows.start, columns.start)
        return sums
