"""Joins tables whose named columns differ, as they do when sensors come and go."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from bigsvd.blocks.arithmetic import dense
from bigsvd.blocks.labels import Axis, Labelled
from bigsvd.blocks.source import Array, Block, Source, length
from bigsvd.blocks.views import View

if TYPE_CHECKING:
    import pandas as pd


class Rearranged(View):
    """Column j is column ``positions[j]`` of a dense source, or all gaps where that is -1."""

    def __init__(self, base: Source, positions: Array) -> None:
        shape, edges = (base.shape[0], len(positions)), np.array([0, len(positions)])
        super().__init__(base, shape=shape, column_edges=edges, resident=False, stored_dtype=None)
        self.positions = positions

    def read(self, rows: slice, columns: slice) -> Block:
        positions = self.positions[columns]
        block = dense(self.base.read(rows, self.base.all_columns)).take(positions, axis=1)
        block[:, positions < 0] = np.nan
        return block

    def footprint(self, rows: slice, columns: slice) -> int:
        return self.base.footprint(rows, self.base.all_columns) + self.nbytes(rows, columns)


class Paired(View):
    """Gives ``function(a, b)`` for the blocks of two sources of one shape, as a dense block."""

    def __init__(self, base: Source, other: Source, function: Callable[[Array, Array], Array]):
        super().__init__(base, resident=False, stored_dtype=None, nnz=None, absent_missing=False)
        self.other, self.function = other, function

    def read(self, rows: slice, columns: slice) -> Block:
        pair = (self.base, self.other)
        a, b = (dense(x.read(rows, columns), x.layout.absent_missing) for x in pair)
        return self.function(a, b).astype(self.layout.dtype, copy=False)

    def footprint(self, rows: slice, columns: slice) -> int:
        own = super().footprint(rows, columns) + length(rows) * length(columns)
        return own + self.other.footprint(rows, columns)


def in_columns(data: Labelled, columns: Axis) -> Labelled:
    """Return ``data`` in ``columns``, with gaps for those it lacks, and without its others.

    That takes dense cells and shared names. Any other ``data`` comes back as it is.
    """
    if data.columns.names is None or columns.names is None or data.source.layout.sparse:
        return data
    own = {name: j for j, name in enumerate(data.columns.headings())}
    positions = np.array([own.get(name, -1) for name in columns.headings()])
    if (positions < 0).all() or np.array_equal(positions, np.arange(data.columns.size)):
        return data
    return replace(data, source=Rearranged(data.source, positions), columns=columns)


def all_columns(axes: Sequence[Axis]) -> Axis:
    """Return the first axis, followed by any names that only the others have."""
    first = axes[0]
    if any(axis.names is None for axis in axes):
        return first
    names = dict.fromkeys(name for axis in axes for name in axis.headings())
    return first if len(names) <= first.size else Axis(len(names), np.array(list(names), object))


def in_all_columns(parts: Sequence[Labelled]) -> list[Labelled]:
    """Return the parts, each with every column, and every label column, that any of them has."""
    columns = all_columns([part.columns for part in parts])
    return [in_columns(part, columns) for part in in_all_labels(parts)]


def in_all_labels(parts: Sequence[Labelled]) -> list[Labelled]:
    """Return the parts, each with blanks in the label columns that only the others have."""
    if len({frozenset(part.rows.titles) for part in parts}) == 1:
        return list(parts)
    empty = dict(item for part in parts for item in part.rows.frame(slice(0, 0)).items())

    def table(rows: Axis, span: slice) -> "pd.DataFrame":
        frame = rows.frame(span).copy()
        for title in (x for x in empty if x not in frame):
            frame[title] = empty[title].reindex(frame.index)
        return frame[list(empty)]

    return [replace(x, rows=Axis(x.rows.size, table=partial(table, x.rows))) for x in parts]
