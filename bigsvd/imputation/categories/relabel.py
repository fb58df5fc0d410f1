"""Makes labels of columns that were read as data, such as a series' number, or blank text."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from bigsvd.blocks.labels import Axis, Labelled
from bigsvd.blocks.select import Selected, selected_axis
from bigsvd.blocks.source import Source

if TYPE_CHECKING:
    import pandas as pd


def as_labels(data: Labelled, names: Collection[str]) -> Labelled:
    """Return ``data`` with those of its columns that are among ``names`` moved to its labels."""
    if not names or data.columns.names is None or data.source.layout.sparse:
        return data
    moved = np.array([str(name) in names for name in data.columns.names], bool)
    if not moved.any():
        return data
    kept, titles = np.flatnonzero(~moved), [str(name) for name in data.columns.names[moved]]
    labels = _MoreLabels(data.rows, Selected(data.source, None, np.flatnonzero(moved)), titles)
    source, columns = Selected(data.source, None, kept), selected_axis(data.columns, kept)
    return replace(data, source=source, rows=replace(data.rows, table=labels), columns=columns)


@dataclass(frozen=True, eq=False)
class _MoreLabels:
    """Serves as an axis's ``table``: the labels of ``rows``, and then the columns of ``cells``."""

    rows: Axis
    cells: Source
    names: list[str]

    @property
    def titles(self) -> list[str]:
        return [*self.rows.titles, *self.names]

    def __call__(self, span: slice) -> pd.DataFrame:
        cells = self.cells.read(span, self.cells.all_columns)
        return self.rows.frame(span).assign(**dict(zip(self.names, cells.T, strict=True)))
