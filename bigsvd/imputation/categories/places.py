"""Finds the places and series that have no number at all, such as a country with no data.

Their categories, such as the country's region, describe them, and are no readings to fill from.
"""

import re
from collections.abc import Collection, Iterator

import numpy as np
import pandas as pd

from bigsvd.blocks.arithmetic import dense
from bigsvd.blocks.labels import LABELS_AT_ONCE, Labelled
from bigsvd.blocks.source import Array, Block, regular_edges, spans
from bigsvd.execution.budget import Budget
from bigsvd.execution.orientation import stream_tiles
from bigsvd.execution.planner import Cost

_PLACE = re.compile(
    r"(?i)(.*[_ .])?(country|nation|state|province|county|district|city|town|place|location|station"
    r"|site|iso)([_ .]?(id|name|code|[23]))?"
)


def rows_without_data(
    data: Labelled, categories: Collection[str], series: Collection[str], budget: Budget
) -> Array | None:
    """Flag the rows, shape (m,), whose series or place has no number in any row; or return None.

    ``series`` names the labels that tell series apart. With none, a label that is not among the
    ``categories`` may name places, unless a row with no number is only a gap in the one column.
    """
    titles, n = data.rows.titles, data.columns.size
    places = [x for x in titles if _PLACE.fullmatch(x) and x not in categories and n > 1]
    if not n or not (keys := [x for x in series if x in titles] or places):
        return None
    if not (is_empty := _empty_rows(data, budget)).any():
        return None
    groups = np.unique(np.concatenate([x[is_empty[rows]] for rows, x in _hashes(data, keys)]))
    for rows, hashes in _hashes(data, keys):
        groups = np.setdiff1d(groups, hashes[~is_empty[rows]])
        if not len(groups):
            return None
    return np.concatenate([np.isin(x, groups) for _, x in _hashes(data, keys)])


def _empty_rows(data: Labelled, budget: Budget) -> Array:
    is_empty = np.ones(data.rows.size, bool)

    def kernel(block: Block, rows: slice, columns: slice) -> Array:
        return np.asarray(np.isnan(dense(block)).all(axis=1))

    def add(rows: slice, columns: slice, found: Array) -> None:
        is_empty[rows] &= found

    stream_tiles(data.source, Cost(copies=1), budget, kernel, add, title="finding empty rows")
    return is_empty


def _hashes(data: Labelled, keys: list[str]) -> Iterator[tuple[slice, Array]]:
    """Yield each span of rows, with a hash of each row's ``keys``."""
    for rows in spans(regular_edges(data.rows.size, LABELS_AT_ONCE)):
        labels = data.rows.frame(rows).rename(columns=str)[keys]
        yield rows, pd.util.hash_pandas_object(labels, index=False).to_numpy()
