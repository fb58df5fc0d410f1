"""The one sweep behind a report: the scores of a sample of rows, and the oddest of all rows."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from bigsvd.blocks.arithmetic import dense
from bigsvd.blocks.labels import Axis, naming_cells
from bigsvd.blocks.products import Projected
from bigsvd.blocks.select import selected_axis
from bigsvd.blocks.source import Array, Block
from bigsvd.decompose.model import Decomposition
from bigsvd.errors import InputError
from bigsvd.execution.context import current_budget, reserving
from bigsvd.io.output import drain

SAMPLE = 100_000
ODDEST = 6
_SAMPLED_ROW_BYTES = 200
"""A sampled row's scores and labels."""
Oddest: TypeAlias = "pd.Series[float]"
"""The largest values of some measure, largest first, indexed by the positions of their rows."""


@dataclass(frozen=True, eq=False)
class Rows:
    axis: Axis
    positions: Array
    """Those of the sample: every row, unless there are more than ``SAMPLE``."""
    scores: dict[int, Array]
    """By component, counting from 0; NaN for a row with no observed cell."""
    labels: pd.DataFrame
    by_residual: Oddest
    by_t2: Oddest


def survey_rows(model: Decomposition, x: Any, components: list[int]) -> Rows:
    variances = model.explained_variance
    spreads = np.sqrt(variances)
    with model.reading(x) as data, naming_cells(data), reserving(SAMPLE * _SAMPLED_ROW_BYTES):
        if not data.rows.size:
            raise InputError(f"{data.name} has no rows")
        positions = _spread_sample(data.rows.size)
        scores = np.empty((len(positions), len(components)))
        oddest: list[Oddest] = [pd.Series(np.empty(0), np.empty(0, int))] * 2

        def measure(block: Block, start: int) -> tuple[slice, Array, list[Oddest]]:
            whitened, totals = dense(block)[:, :-1], dense(block)[:, -1]
            rows, squares = np.arange(start, start + len(totals)), whitened**2
            residuals = np.sqrt((totals - squares @ variances).clip(0))
            part = slice(*np.searchsorted(positions, [start, start + len(totals)]))
            found = [_largest(pd.Series(x, rows)) for x in (residuals, squares.sum(axis=1))]
            return part, whitened[positions[part] - start][:, components], found

        def keep(rows: slice, result: tuple[slice, Array, list[Oddest]]) -> None:
            part, scores[part], found = result
            oddest[:] = (_largest(pd.concat(pair)) for pair in zip(oddest, found, strict=True))

        projection = replace(model.projection(spreads), with_squares=True)
        source = Projected(data.source, projection, np.dtype(float), data.name)
        drain(source, keep, current_budget(), "report", measure, copies=2)
        labels = labels_at(data.rows, positions)
    scores *= 1 if model.options.whiten else spreads[components]
    return Rows(data.rows, positions, dict(zip(components, scores.T, strict=True)), labels, *oddest)


def labels_at(axis: Axis, positions: Array) -> pd.DataFrame:
    if not axis.labelled or not len(positions):
        return pd.DataFrame(index=pd.RangeIndex(len(positions)))
    return selected_axis(axis, positions).frame()


def _spread_sample(size: int) -> Array:
    """One row at random from each of ``SAMPLE`` runs, so that no cycle in the rows is missed."""
    count = min(size, SAMPLE)
    edges = np.arange(count + 1) * size // count
    return np.random.default_rng(0).integers(edges[:-1], edges[1:])


def _largest(values: Oddest) -> Oddest:
    return values.dropna().nlargest(ODDEST)
