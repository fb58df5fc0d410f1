"""The rows that a report shows: a sample with its scores and colours, and the outliers of all."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from bigsvd.blocks.arithmetic import dense
from bigsvd.blocks.filtered import KeptRows
from bigsvd.blocks.labels import Axis, Held, naming_cells
from bigsvd.blocks.products import Projected
from bigsvd.blocks.select import selected_axis
from bigsvd.blocks.source import Array, Block
from bigsvd.decompose.drift import residuals_and_t2
from bigsvd.decompose.model import Decomposition
from bigsvd.errors import InputError, ParameterError, nearest
from bigsvd.execution.budget import Budget
from bigsvd.io.output import drain
from bigsvd.io.tables.labels import read_labels
from bigsvd.matrix import Matrix

SAMPLE = 100_000
OUTLIERS = 6
MOST_GROUPS = 24
"""A label with more values than this is not chosen to colour by."""
_SAMPLED_ROW_BYTES = 200
Outliers: TypeAlias = "pd.Series[float]"
"""The largest values of some measure, largest first, indexed by the positions of their rows."""


@dataclass(frozen=True, eq=False)
class RowSample:
    axis: Axis
    """All the rows, and not only the sample."""
    positions: Array
    """The rows in the sample: every row, unless there are more than ``SAMPLE``."""
    scores: dict[int, Array]
    """The sample's scores by component, counting from 0; NaN for a row with no observed cell."""
    labels: pd.DataFrame
    by_residual: Outliers
    by_t2: Outliers


def survey_rows(model: Decomposition, x: Any, components: list[int], budget: Budget) -> RowSample:
    """Score a sample of the rows of ``x``, and find the outliers among all rows, in one pass."""
    plain, spreads = model.unrotated, np.sqrt(model.explained_variance)
    variances = plain.explained_variance
    turn = model.rotation and model.rotation.orthogonal(model.singular_values)[1][:, components]
    with model.reading(x) as data, naming_cells(data):
        if not data.rows.size:
            raise InputError(f"{data.name} has no rows")
        positions = _stratified_sample(data.rows.size)
        scores = np.empty((len(positions), len(components)))
        outliers: list[Outliers] = [pd.Series(np.empty(0), np.empty(0, int))] * 2

        def measure(block: Block, start: int) -> tuple[slice, Array, list[Outliers]]:
            """Return where this block's rows are in the sample, their scores, and its outliers."""
            projected, rows = dense(block), np.arange(start, start + block.shape[0])
            part = slice(*np.searchsorted(positions, [start, start + len(rows)]))
            distances = residuals_and_t2(projected, variances)
            found = [_largest(pd.Series(x, rows)) for x in distances.T]
            sampled = projected[positions[part] - start, :-1]
            return part, sampled[:, components] if turn is None else sampled @ turn, found

        def keep(rows: slice, result: tuple[slice, Array, list[Outliers]]) -> None:
            part, sampled, found = result
            scores[part] = sampled
            outliers[:] = (_largest(pd.concat(pair)) for pair in zip(outliers, found, strict=True))

        projection = replace(plain.scoring(np.sqrt(variances)), with_squares=True)
        source = Projected(data.source, projection, np.dtype(float), data.name)
        budget = budget.less(len(positions) * _SAMPLED_ROW_BYTES)
        drain(source, keep, budget, "report", measure, copies=2)
        labels = labels_at(data.rows, positions)
    scores *= 1 if model.options.whiten else spreads[components]  # the projection was whitened
    by_component = dict(zip(components, scores.T, strict=True))
    return RowSample(data.rows, positions, by_component, labels, *outliers)


def labels_at(axis: Axis, positions: Array) -> pd.DataFrame:
    """Return a line of labels for each position, with no columns if the axis has no labels."""
    if not axis.labelled or not len(positions):
        return pd.DataFrame(index=pd.RangeIndex(len(positions)))
    return selected_axis(axis, positions).frame()


def with_labels(x: Matrix, file: Path) -> tuple[Matrix, str]:
    """Return ``x`` with a table's columns as more labels of its rows, and the last one's name."""
    more = read_labels(file)
    _require_one_each(len(more), x.data.rows, str(file))

    def table(span: slice) -> pd.DataFrame:
        own = x.data.rows.frame(span).drop(columns=list(more), errors="ignore")
        return Held(more)(span).join(own)

    return Matrix(replace(x.data, rows=replace(x.data.rows, table=table))), more.columns[-1]


def coloring(rows: RowSample, color: Any) -> pd.Series[Any] | None:
    """Return the value to colour each sampled row by. ``color`` is a label's name, or the values.

    Without it, the first label that makes a few groups is taken, or else the first date.
    """
    if color is None:
        most = min(MOST_GROUPS, len(rows.labels) / 3)
        found = [x for _, x in rows.labels.items() if 2 <= x.nunique() <= most or is_date(x)]
        return min(found, key=is_date, default=None)
    if not isinstance(color, str):
        if isinstance(rows.axis, KeptRows) and np.shape(color) == (rows.axis.whole.size,):
            color = pd.Series(color).iloc[rows.axis.positions]
        _require_one_each(len(color) if np.ndim(color) == 1 else 0, rows.axis, "color")
        return pd.Series(np.asarray(color)[rows.positions], name=getattr(color, "name", None))
    named = {str(name): values for name, values in rows.labels.items()}
    if color not in named:
        hint = nearest(color, named) if named else "the rows have none, so use color_file="
        raise ParameterError(f"color={color!r} is not a label; {hint}", "color")
    return named[color]


def is_date(labels: pd.Series[Any] | Array) -> bool:
    return labels.dtype.kind == "M"


def _require_one_each(count: int, rows: Axis, name: str) -> None:
    if count != rows.size:
        raise ParameterError(f"{name} has {count:,} labels for {rows.size:,} rows", "color")


def _stratified_sample(size: int) -> Array:
    """Pick a row at random from each of ``SAMPLE`` runs, so that no cycle in the rows is missed."""
    count = min(size, SAMPLE)
    edges = np.arange(count + 1) * size // count
    return np.random.default_rng(0).integers(edges[:-1], edges[1:])


def _largest(values: Outliers) -> Outliers:
    return values.dropna().nlargest(OUTLIERS)
