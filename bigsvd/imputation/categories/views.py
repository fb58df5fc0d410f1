"""Gives a model's views of the indicators as views of the user's table, with levels in its gaps."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from bigsvd.blocks.flattened import Stored
from bigsvd.blocks.labels import LABELS_AT_ONCE, Axis, Labelled
from bigsvd.blocks.source import Array, Block, Layout, Source, length, regular_edges, spans
from bigsvd.blocks.views import View
from bigsvd.execution.budget import Budget
from bigsvd.execution.context import budget_for, inherited_options, using
from bigsvd.execution.orientation import by_rows
from bigsvd.imputation.categories.category import Category, WidenedAxis
from bigsvd.imputation.categories.indicators import GAP, Indicators, put_booleans, whole_rows
from bigsvd.imputation.categories.places import rows_without_data
from bigsvd.imputation.categories.survey import Labels, code_labels
from bigsvd.imputation.filling import Kind
from bigsvd.imputation.noise import uniform_at
from bigsvd.imputation.views import Viewer
from bigsvd.io.output import drain
from bigsvd.io.scratch import Spill
from bigsvd.io.tables.original import Revision, Table, table_of
from bigsvd.io.tables.revised import series_with_levels
from bigsvd.matrix import Matrix
from bigsvd.options.running import RunOptions

if TYPE_CHECKING:
    import pandas as pd

ViewerOf = Callable[[Labelled, int | None], Viewer]
"""Applies a model to other indicators. Given the seed of a draw, it uses that draw's parameters."""
DRAWING_PASSES = 3
"""Each pass draws one more level of a row, given those drawn before. The last draws the rest."""


@dataclass(frozen=True, eq=False)
class Coded:
    """A table's matrix, ``data``, and the same with the indicators of its categories."""

    data: Labelled
    indicators: Indicators

    @classmethod
    def of(
        cls,
        labels: Labels,
        categories: Sequence[Category],
        fewest: int,
        budget: Budget,
        series: Sequence[str] | None,
    ) -> Coded:
        """Code the categories that are labels. ``Indicators`` explains ``fewest``.

        A place, or one of the ``series`` that these labels name, stays empty if it has no number.
        ``series`` is None if the user wants every row filled.
        """
        coded, left_out = [x for x in categories if x.column is None], None
        if coded and series is not None:
            left_out = rows_without_data(labels.data, [x.name for x in coded], series, budget)
        codes = code_labels(labels, coded, budget, left_out)
        return cls(labels.data, Indicators(labels.data.source, categories, codes, fewest))

    @property
    def widened(self) -> Labelled:
        data, categories = self.data, self.indicators.categories
        if not categories:
            return data
        columns = WidenedAxis.of(data.columns, categories)
        return replace(data, source=self.indicators, columns=columns, originals=())

    def leaves(self, budget: Budget) -> Budget:
        """Return what is left of ``budget`` beside the codes, the filled levels, and pandas."""
        codes, budget = self.indicators.codes, budget if budget.processes else budget.remeasured()
        return budget.less(2 * prod(codes.shape) if codes.resident else 0)

    def with_categories(self, categories: Sequence[Category]) -> Coded:
        old = self.indicators
        return Coded(self.data, Indicators(old.numbers, categories, old.codes, old.fewest))


class Levels(NamedTuple):
    """The levels that were chosen for the gaps of categories."""

    fills: Stored | None
    """As in ``Indicators``. It is None if no gap of a category got a level."""
    filled: Array
    estimated: Array
    """For each category, the gaps that have a level, and the cells that the model estimated."""

    @classmethod
    def chosen(cls, indicators: Indicators, view: Viewer, budget: Budget) -> Levels:
        """Choose the likeliest levels. It takes a pass of the model if there is any to choose."""
        m, count = indicators.shape[0], len(indicators.categories)
        parts = spans(regular_edges(m, LABELS_AT_ONCE)) if count else ()
        if len(indicators.booleans) or any((indicators.known(x) < 0).any() for x in parts):
            return _choose(indicators, view, budget)
        return cls(None, np.zeros(count, int), np.zeros(count, int))


def _choose(
    indicators: Indicators,
    view: Viewer,
    budget: Budget,
    seed: int | None = None,
    every: bool = True,
) -> Levels:
    """Give each gap of a category its likeliest level, or with a ``seed`` a random one.

    ``view`` fills ``indicators``. Unless ``every``, a row gets only one more level than it has.
    """
    categories, count = indicators.categories, len(indicators.categories)
    fills, totals = Spill("the filled levels", np.int8, budget, (count,)), np.zeros((2, count), int)

    def kernel(block: Array, start: int) -> tuple[Array, Array]:
        rows = slice(start, start + len(block))
        known, estimated = indicators.known(rows), np.zeros(count, int)
        chosen = np.full(known.shape, GAP, np.int8)
        if indicators.fills is not None:
            chosen[:] = whole_rows(indicators.fills, rows)
        is_done = np.zeros(len(block), bool)
        for j, (category, columns) in enumerate(zip(categories, indicators.columns, strict=True)):
            absent = np.flatnonzero(known[:, j] < 0)
            expected = block[absent[:, None], columns]
            usable = ~np.isnan(expected).any(axis=1)
            estimated[j] = usable.sum()
            usable &= (known[absent, j] == GAP) & (chosen[absent, j] == GAP) & ~is_done[absent]
            gaps, odds = absent[usable], category.probabilities(expected[usable])
            if seed is None:
                chosen[gaps, j] = odds.argmax(axis=1)
                continue
            uniform = uniform_at(seed, (start + gaps) * count + j)
            chosen[gaps, j] = (odds.cumsum(axis=1)[:, :-1] < uniform[:, None]).sum(axis=1)
            is_done[gaps] = not every
        return chosen, np.array([(chosen >= 0).sum(axis=0), estimated])

    def consume(rows: slice, result: tuple[Array, Array]) -> None:
        fills.append(result[0])
        totals[:] += result[1]

    filled = by_rows(view("filled", 0).data.source, budget)
    drain(filled, consume, budget, "choosing levels", kernel, copies=1)
    return Levels(fills.finish() if totals[0].any() or seed is not None else None, *totals)


@dataclass(frozen=True, eq=False)
class TableViews:
    """The ``Viewer`` of a table, made from that of its indicators."""

    coded: Coded
    inner: Viewer
    fills: Stored | None
    """The likeliest levels."""
    viewer_of: ViewerOf
    run_options: RunOptions

    def __call__(self, kind: Kind, seed: int = 0) -> Matrix:
        with using(inherited_options(self.run_options)):
            inner, fills = self.inner, self.fills
            if kind == "draw" and fills is not None:
                inner, fills = self._drawn(seed)
            return Matrix(self._as_table(inner(kind, seed).data, kind, fills))

    def _drawn(self, seed: int) -> tuple[Viewer, Stored | None]:
        """Draw the missing levels, and return the views that draw the numbers given those."""
        coded, budget = self.coded, self.coded.leaves(budget_for())
        for left in reversed(range(min(DRAWING_PASSES, len(coded.indicators.categories)))):
            view = self.viewer_of(coded.widened, seed)
            fills = _choose(coded.indicators, view, budget, seed, every=not left).fills
            coded = replace(coded, indicators=coded.indicators.with_fills(fills))
        return self.viewer_of(coded.widened, None), fills

    def _as_table(self, view: Labelled, kind: Kind, fills: Stored | None) -> Labelled:
        data, indicators = self.coded.data, self.coded.indicators
        as_floats, source, rows, codes = kind in ("mask", "std"), view.source, data.rows, None
        if indicators.categories:
            source = Narrowed(source, indicators, None if as_floats else fills)
        labels = [x for x in indicators.categories if x.column is None]
        if labels and (fills is not None or kind == "mask"):
            codes = NewCodes(fills, len(indicators.booleans), (data.rows.size, len(labels)))
        if codes and fills is not None:
            rows = replace(rows, table=FilledLabels(rows, labels, codes))
        revisions = []
        if (table := table_of(data)) and _has_room(table, as_floats):
            levels = {x.name: x.levels for x in labels} if codes and kind != "std" else {}
            revisions.append(
                Revision(source, table, data.source, codes if levels else None, levels, as_floats)
            )
        view = replace(view, source=source, rows=rows, columns=data.columns)
        return replace(view, originals=tuple(revisions))


def _has_room(table: Table, as_floats: bool) -> bool:
    """Tell whether it has a place for each column. A mask would not fit lists and structs."""
    is_nested = any(x.shape or x.path[1:] for x in table.first.places)
    return bool((table.columns >= 0).all()) and not (as_floats and is_nested)


def table_viewer(
    data: Labelled,
    categories: Sequence[Category],
    fewest: int,
    viewer_of: ViewerOf,
    series: Sequence[str] | None,
    budget: Budget,
) -> TableViews:
    """Return the views of new rows, as the model behind ``viewer_of`` fills their indicators."""
    coded = Coded.of(Labels(data), categories, fewest, budget, series)
    inner = viewer_of(coded.widened, None)
    levels = Levels.chosen(coded.indicators, inner, coded.leaves(budget))
    return TableViews(coded, inner, levels.fills, viewer_of, budget.options)


class Narrowed(View):
    """The columns of numbers of a view of ``indicators``, with ``fills`` in its booleans."""

    def __init__(self, base: Source, indicators: Indicators, fills: Stored | None) -> None:
        shape = indicators.numbers.shape
        super().__init__(base, shape=shape, column_edges=np.unique([0, shape[1]]))
        self.booleans, self.fills = indicators.booleans, fills

    def read(self, rows: slice, columns: slice) -> Block:
        if not length(columns):
            return np.empty((length(rows), 0), self.layout.dtype)
        block = np.array(self.base.read(rows, self.base.all_columns)[:, : self.shape[1]])
        if self.fills is not None:
            put_booleans(
                block, self.booleans, whole_rows(self.fills, rows)[:, : len(self.booleans)]
            )
        return block[:, columns]

    def footprint(self, rows: slice, columns: slice) -> int:
        reading = self.base.footprint(rows, self.base.all_columns)
        return reading + self.nbytes(rows, self.all_columns)


class NewCodes(Source):
    """The columns of ``fills`` from ``first`` on, as floats, with NaN where they give no level."""

    def __init__(self, fills: Stored | None, first: int, shape: tuple[int, int]) -> None:
        self.fills, self.first, self.layout = fills, first, Layout(shape, np.dtype(np.float32))

    def read(self, rows: slice, columns: slice) -> Block:
        block = np.full((length(rows), length(columns)), np.nan, np.float32)
        if self.fills is not None:
            codes = whole_rows(self.fills, rows)[:, self.first :][:, columns]
            np.copyto(block, codes, where=codes >= 0)
        return block


@dataclass(frozen=True, eq=False)
class FilledLabels:
    """Serves as an axis's ``table``: the labels of ``rows``, with the categories filled."""

    rows: Axis
    categories: Sequence[Category]
    codes: Source

    @property
    def titles(self) -> list[str]:
        return self.rows.titles

    def __call__(self, span: slice) -> pd.DataFrame:
        frame, codes = self.rows.frame(span).copy(), self.codes.read(span, self.codes.all_columns)
        for category, own in zip(self.categories, codes.T, strict=True):
            if category.name in frame:
                frame[category.name] = series_with_levels(
                    frame[category.name], own, category.levels
                )
        return frame
