"""Lets stored results stand for the table that they came from, so that a model can learn again.

A zarr store has a table's labels, but does not say which are categories or which were filled. So
a mask that is kept has gaps in its labels at the fills, and names the categories in its ``attrs``.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bigsvd.blocks.labels import Axis, Labelled
from bigsvd.blocks.source import regular_edges, spans
from bigsvd.imputation.categories.category import Category
from bigsvd.io.tables.labels import as_arrow
from bigsvd.io.tables.original import BATCH_ROWS, Original, Place, from_floats, plain_type
from bigsvd.matrix import Matrix
from bigsvd.options.reading import ReadOptions

if TYPE_CHECKING:
    import pandas as pd


def mask_to_keep(mask: Matrix, given: Axis, categories: Sequence[Category]) -> Matrix:
    """Return ``mask`` with gaps in the labels that were filled. ``given`` has the input's."""
    rows = mask.data.rows
    if names := [x.name for x in categories if x.name in rows.titles]:
        rows = replace(rows, table=_WithoutFills(rows, given, names))
    return Matrix(
        replace(mask.data, rows=rows, originals=()),
        mask.attrs | {"categories": [x.name for x in categories]},
    )


def as_table(data: Labelled, names: list[str]) -> Labelled:
    """Return ``data`` as a table, in which the columns ``names`` may be categories."""
    places, titles = [Place((name,)) for name in data.columns.headings()], data.rows.titles
    facts = data.source, places, titles, [name for name in names if name in titles], ReadOptions()
    return replace(data, originals=(_KeptOriginal(*facts, data.rows, frozenset(names)),))


@dataclass(frozen=True, eq=False)
class _WithoutFills:
    """Serves as an axis's ``table``: the ``filled`` labels, with gaps where ``given`` differs."""

    filled: Axis
    given: Axis
    names: list[str]

    def __call__(self, span: slice) -> pd.DataFrame:
        frame, given = self.filled.frame(span).copy(), self.given.frame(span)
        for name in self.names:
            same = pc.equal(*(as_arrow(x[name]).cast(pa.string()) for x in (frame, given)))
            frame[name] = frame[name].where(np.asarray(same.fill_null(False)))
        return frame


@dataclass(frozen=True, eq=False)
class _KeptOriginal(Original):
    """The labels ``rows``, and then the matrix, whose columns among ``categories`` are booleans."""

    rows: Axis
    categories: frozenset[str]

    @cached_property
    def schema(self) -> pa.Schema:
        head = self.rows.frame(slice(0, 1))
        kinds = {str(name): plain_type(as_arrow(cells).type) for name, cells in head.items()}
        for (name,), _ in self.places:
            kinds[name] = pa.bool_() if name in self.categories else pa.float64()
        return pa.schema(kinds.items())

    def batches(self, names: list[str]) -> Iterator[pa.Table]:
        positions = {place.path[0]: j for j, place in enumerate(self.places)}
        for rows in spans(regular_edges(self.rows.size, BATCH_ROWS)):
            labels, cells = self.rows.frame(rows).rename(columns=str), {}
            for name, kind in zip(names, (self.schema.field(x).type for x in names), strict=True):
                if (j := positions.get(name)) is None:
                    cells[name] = as_arrow(labels[name]).cast(kind)
                else:
                    cells[name] = from_floats(self.source.read(rows, slice(j, j + 1))[:, 0], kind)
            yield pa.table(cells)
