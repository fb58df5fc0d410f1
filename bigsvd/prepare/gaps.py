"""The step ``gaps="mean"``. That of ``gaps="impute"`` extends it, in ``imputation/step.py``."""

from dataclasses import replace
from typing import Any

import numpy as np

from bigsvd.blocks.filled import MeanFilled
from bigsvd.blocks.labels import Labelled
from bigsvd.blocks.select import Selected
from bigsvd.blocks.source import Array
from bigsvd.execution.budget import Budget
from bigsvd.execution.orientation import orient
from bigsvd.prepare.anomaly import Seasonal
from bigsvd.prepare.step import Step
from bigsvd.statistics.observed import Tally, tally


class MeanFill(Step):
    """Fills each gap with its column's mean. Rows and columns with no observed cell stay empty.

    ``state["means"]`` has shape (1, n). With ``anomaly`` it has a row for each month or day of the
    year, since the mean of all seasons would put a false anomaly in every gap. The rest of
    ``state`` is the ``Tally`` of all the rows so far. Its means are "pooled", after an update.
    """

    order = 10

    def held_bytes(self, shape: tuple[int, int]) -> int:
        return 16 * self._seasons.period_count * shape[1] + 3 * shape[0]

    def planned(self, data: Labelled) -> Labelled:
        m, n = data.source.shape
        means, periods = (
            np.broadcast_to(0.0, (self._seasons.period_count, n)),
            np.broadcast_to(0, m),
        )
        return replace(data, source=MeanFilled(data.source, means, periods, periods == 0))

    def fit(self, data: Labelled, budget: Budget) -> tuple[Step, Labelled]:
        found, observed = self._tally(data, budget)
        fitted = replace(self, state=found._asdict())
        return fitted, fitted._filled(data, observed)

    def apply(self, data: Labelled, budget: Budget) -> Labelled:
        source = data.source
        if source.layout.row_edges is None or not orient(source, budget, "either").by_columns:
            return self._filled(data, None)
        # Blocks of columns cannot tell an empty row. A few columns nearly always can.
        first = Selected(source, None, range(min(source.shape[1], 64)))
        observed = tally(first, np.broadcast_to(0, data.rows.size), 1, budget)[1]
        return self._filled(data, observed if observed.all() else self._tally(data, budget)[1])

    def invert(self, data: Labelled, budget: Budget) -> Labelled:
        return data

    def observe(self, data: Labelled, weight: float, budget: Budget) -> Step:
        state, new = self.state, self._tally(data, budget)[0]
        fade = weight / (state["rows"].sum() or 1)
        counts, old = state["counts"] * fade + new.counts, state.get("pooled", state["means"])
        pooled = old + np.nan_to_num(new.means - old) * new.counts / np.where(counts, counts, 1)
        rows = state["rows"] * fade + new.rows
        return replace(self, state={**state, "pooled": pooled, "counts": counts, "rows": rows})

    def staleness(self, axes: Array, values: Array) -> Array:
        """Estimate how far new fills would move the scores, if gaps were apart or all together."""
        if "pooled" not in self.state:
            return np.zeros(len(values))
        gaps = (self.state["rows"][:, None] - self.state["counts"]).clip(0)
        moves = np.nan_to_num(self.fill_changes()) * np.sqrt(gaps)
        apart = np.sqrt(axes**2 @ np.square(moves).sum(axis=0))
        return np.asarray(apart + np.linalg.norm(axes @ moves.T, axis=1))

    def fill_changes(self) -> Any:
        """Return how much a new fit on all the rows would change a fill, in the means' shape."""
        return self.state["pooled"] - self.state["means"]

    def identity(self) -> tuple[object, ...]:
        return self.name, self.state["means"]

    @property
    def _seasons(self) -> Seasonal:
        """A step that says which row of ``state["means"]`` fills each row of the data."""
        return Seasonal("anomaly", self.options.anomaly, self.options)

    def _tally(self, data: Labelled, budget: Budget) -> tuple[Tally, Array]:
        seasons = self._seasons
        return tally(data.source, seasons.required_periods(data), seasons.period_count, budget)

    def _filled(self, data: Labelled, observed: Array | None) -> Labelled:
        periods = self._seasons.required_periods(data)
        view = MeanFilled(data.source, self.state["means"], periods, observed)
        return replace(data, source=view)
