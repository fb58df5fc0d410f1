"""Picks the best unseen columns of each row, and labels them as lists."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from html import escape
from math import isqrt
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from bigsvd.blocks.arithmetic import entries, strips
from bigsvd.blocks.labels import Axis, Held, Labelled, naming_cells
from bigsvd.blocks.memory import DenseSource
from bigsvd.blocks.select import Selected
from bigsvd.blocks.source import Array, Block, Source
from bigsvd.blocks.views import View
from bigsvd.errors import ParameterError
from bigsvd.execution.budget import Budget
from bigsvd.execution.planner import Cost, plan_sweep
from bigsvd.execution.sweep import stream
from bigsvd.matrix import Matrix
from bigsvd.recommendation.keys import as_ids, keys_of, positions_of, title_of

if TYPE_CHECKING:
    import pandas as pd

Scorer: TypeAlias = Callable[[Block], Array]
"""Returns minus the score of every item for a strip of users, in a new array of its shape."""
STRIP_CELLS, STRIP_ROWS = 4_000_000, 200
"""A strip has so many cells, or more if it takes that to repay reading the items' factors."""


class Lists(Matrix):
    """A line for each listed item, labelled by whose list it is in, the item and its rank.

    ``attrs`` holds the NDCG on hidden lines. ``model`` made the lists, and can be saved.
    """

    def __init__(self, data: Labelled, model: Any, attrs: Mapping[str, Any], note: str) -> None:
        super().__init__(data, attrs)
        self.model, self._note = model, note

    def __repr__(self) -> str:
        return f"{super().__repr__()}\n{self._note}".rstrip()

    def _repr_html_(self) -> str:
        return f"{super()._repr_html_()}<pre>{escape(self._note)}</pre>"


@dataclass(frozen=True, eq=False)
class Lister:
    """Makes a list for each row of a source, in one sweep."""

    best: Callable[[Block, int], tuple[Array, Array]]
    """Given a strip and k, returns its lists' columns and values, shape (rows, k). NaN is none."""
    items: Axis
    value_name: str
    shared_bytes: int
    row_bytes: int
    """The memory that ``best`` holds, and what it needs for each row of a strip."""

    def lists(self, data: Labelled, top: int, wanted: Any, budget: Budget) -> Labelled:
        """Return the ``top`` lines of each row, or of those whose IDs are ``wanted``.

        A wanted ID that ``data`` lacks is a row with no lines.
        """
        if top < 1:
            raise ParameterError(f"top={top} should be at least 1", "top")
        source, rows, top = data.source, data.rows, min(top, self.items.size)
        if wanted is None:
            with naming_cells(data):
                return self._labelled(rows, *self._swept(source, top, budget))
        import pandas as pd
        from scipy.sparse import csr_array

        ids = as_ids(wanted)
        positions = positions_of(rows, ids)
        shape, dtype = (1, source.shape[1]), source.layout.dtype
        empty = csr_array(shape, dtype=dtype) if source.layout.sparse else np.full(shape, np.nan)
        columns, values = (x.repeat(len(ids), 0) for x in self.best(empty, top))
        if (known := positions >= 0).any():
            chosen = Selected(source, positions[known], None)
            columns[known], values[known] = self._swept(chosen, top, budget)
        if known.all():  # IDs that were given as text take the type of the data's.
            ids = keys_of(rows)[positions]
        labels = Held(pd.DataFrame({title_of(rows, "row"): ids}))
        return self._labelled(Axis(len(ids), table=labels), columns, values)

    def _swept(self, source: Source, top: int, budget: Budget) -> tuple[Array, Array]:
        """Return the columns and the values of every row's list, each of shape (m, top)."""
        columns = np.empty((source.shape[0], top), np.int32)
        values, best = np.empty(columns.shape, source.layout.dtype), self.best
        cost = Cost(
            shared=self.shared_bytes + 32 * values.size,
            row=self.row_bytes + 200 * top,
            strip=max(STRIP_CELLS // self.items.size, STRIP_ROWS),
            copies=3,
        )
        # Every cell is scored, so even a few lines are worth sharing among threads.
        source = _Costly(source, effort=4 * source.shape[0] * self.items.size)
        schedule = plan_sweep(source, cost, budget, "listing the best items")
        height = schedule.strip

        def kernel(block: Block, start: int) -> list[Array]:
            parts = [best(strip, top) for _, strip in strips(block, height)]
            return [np.concatenate(arrays) for arrays in zip(*parts, strict=True)]

        def store(rows: slice, part: list[Array]) -> None:
            columns[rows], values[rows] = part

        if len(values):
            stream(source, schedule, kernel, store, title="listing")
        return columns, values

    def _labelled(self, owners: Axis, columns: Array, values: Array) -> Labelled:
        found = np.flatnonzero(~np.isnan(values))  # A row may have too few unseen items.
        items, title = keys_of(self.items), title_of(self.items, "column")
        labels = _Labels(owners, title, items, columns, found)
        axes = Axis(len(found), table=labels), Axis(1, np.array([self.value_name]))
        return Labelled(DenseSource(values.ravel()[found, None]), *axes, "the recommendations")


class _Costly(View):
    """The same blocks, in a layout that states more ``effort`` than their size does."""

    copies = 0

    def read(self, rows: slice, columns: slice) -> Block:
        return self.base.read(rows, columns)


@dataclass(frozen=True, eq=False)
class _Labels:
    """Gives the labels of a span of lines, which are the cells ``found`` in ``columns``."""

    owners: Axis
    title: str
    items: Array
    columns: Array
    found: Array

    def __call__(self, span: slice) -> pd.DataFrame:
        import pandas as pd

        rows, ranks = np.divmod(self.found[span], self.columns.shape[1])
        first = int(rows[0]) if len(rows) else 0
        frame = self.owners.frame(slice(first, int(rows.max(initial=0)) + 1)).iloc[rows - first]
        frame = frame.reset_index(drop=True) if frame.shape[1] else pd.DataFrame({"row": rows})
        return frame.assign(
            **{self.title: self.items[self.columns[rows, ranks]], "rank": ranks + 1}
        )


def best_unseen(negated: Array, seen: Block, top: int, quick: bool = True) -> tuple[Array, Array]:
    """Return the columns and scores of each row's best cells that are not ``seen``, best first.

    ``negated`` holds minus the scores, and is overwritten. Where a row runs out, scores are NaN.
    ``quick`` changes only which of some equal scores make the end of a list.
    """
    negated[entries(seen)[:2]] = np.inf
    (m, n), size = negated.shape, isqrt(negated.shape[1] // top)
    if quick and size > 3:
        # The best cells lie in the groups with the best minima, and a minimum is far quicker to
        # find than a partition. Group g holds the columns g, g + groups, g + 2 * groups, ...
        groups = n // size
        minima = negated[:, : size * groups].reshape(m, size, groups).min(axis=1)
        chosen = np.argpartition(minima, top - 1, axis=1)[:, None, :top]
        members = (chosen + groups * np.arange(size)[:, None]).reshape(m, -1)
        members = np.hstack([members, np.tile(np.arange(size * groups, n), (m, 1))])
        among = np.argpartition(np.take_along_axis(negated, members, 1), top - 1, axis=1)
        columns = np.take_along_axis(members, among[:, :top], 1)
    else:
        columns = np.argpartition(negated, top - 1, axis=1)[:, :top]
    best = np.take_along_axis(negated, columns, axis=1)
    order = np.lexsort((columns, best))
    columns, best = np.take_along_axis(columns, order, 1), -np.take_along_axis(best, order, 1)
    return columns, np.where(np.isinf(best), np.nan, best)
