"""Reads a table's labels, to find its categories, to code them, and to count their gaps."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bigsvd.blocks.flattened import Stored
from bigsvd.blocks.labels import LABELS_AT_ONCE, Labelled
from bigsvd.blocks.source import Array, regular_edges, spans
from bigsvd.execution.budget import Budget
from bigsvd.imputation.categories.category import Category
from bigsvd.imputation.categories.indicators import GAP, UNKNOWN
from bigsvd.imputation.timeline.dates import is_time_text
from bigsvd.io.scratch import Spill
from bigsvd.io.tables.labels import as_arrow
from bigsvd.io.tables.original import MOST_COLUMNS, Table, plain_type, table_of
from bigsvd.io.tables.text_original import GAP_WORDS, TextOriginal
from bigsvd.options.reading import listed

MOST_LEVELS = 60
MOST_INDICATORS = 500
"""Beyond this, the categories of the most levels are left as labels."""
JUDGED_LEVELS = 4
"""A column holds dates if this many of its first levels are dates."""
_TEXT = ("string", "large_string")
_CAPITALS = re.compile(r"[A-Z]{2}")


class Labels:
    """The columns of ``data``'s table that its matrix does not hold, or else its row labels."""

    def __init__(self, data: Labelled, keys: Collection[str] = ()) -> None:
        self.data, self.keys = data, set(keys)
        """The columns that are never filled, even by a model that has them as categories."""
        self.table = table_of(data) if data.columns.size <= MOST_COLUMNS else None
        self.names = data.rows.titles if data.rows.table else []
        self.gap_words = self.markers = frozenset[str]()
        if table := self.table:
            own = table.data_names
            self.names = [name for name in table.schema.names if name not in own]
            self.markers = table.first.options.markers_as_text()
            self.keys |= {*listed(table.first.options.labels), *map(str, table.index)}
            is_text = any(isinstance(x.original, TextOriginal) for x in table.pieces)
            self.gap_words = self.markers | GAP_WORDS if is_text else self.markers

    def batches(self, names: list[str]) -> Iterator[pa.Table]:
        """Yield some of these columns, a few rows at a time."""
        if self.table and names:
            yield from self.table.batches(names)
            return
        for rows in spans(regular_edges(self.data.rows.size, LABELS_AT_ONCE)) if names else ():
            frame = self.data.rows.frame(rows).rename(columns=str)
            yield pa.table([as_arrow(frame[name]) for name in names], names)

    def tally(
        self, candidates: Collection[str], known: Sequence[Category] = ()
    ) -> tuple[Counter[str], dict[str, Counter[str]]]:
        """Return each column's number of gaps, and the levels of the ``candidates`` with few.

        A level of a ``known`` category is no gap, however it is spelled.
        """
        gaps, own = Counter[str](), {x.name: x.levels for x in known}
        words = {
            x: pa.array(sorted(self.gap_words.difference(own.get(x, ()))), pa.string())
            for x in self.names
        }
        levels = {name: Counter[str]() for name in self.names if name in candidates}
        for batch in self.batches(self.names):
            for name, cells in zip(self.names, map(_plain, batch.columns), strict=True):
                gaps[name] += pc.sum(cells.is_null(nan_is_null=_is_float(cells))).as_py() or 0
                if len(words[name]) and str(plain_type(cells.type)) in _TEXT:
                    gaps[name] += pc.sum(pc.is_in(cells, words[name])).as_py() or 0
                if name in levels:
                    levels[name] += _counted(cells, most := MOST_LEVELS + len(self.gap_words))
                    if len(levels[name]) > most:
                        del levels[name]
        for name, tally in levels.items():
            # Among codes such as EU and AS, NA is North America.
            codes = [x for x in tally if x not in self.gap_words]
            is_code = (
                "NA" not in self.markers and len(codes) > 1 and all(map(_CAPITALS.fullmatch, codes))
            )
            kept = [*codes, *(["NA"] if is_code and "NA" in self.gap_words else [])]
            levels[name] = Counter({x: tally[x] for x in kept if tally[x]})
            gaps[name] -= tally["NA"] if len(kept) > len(codes) else 0
        return gaps, levels


def _counted(cells: Any, most: int) -> Counter[str]:
    """Count the cells of each level, but of no more levels than one over the ``most``."""
    found = pc.value_counts(cells.drop_null())[: most + 1]
    levels, counts = found.field(0).cast(pa.string()).to_pylist(), found.field(1).to_pylist()
    return Counter(dict(zip(levels, counts, strict=True)))


def find_categories(
    labels: Labels, keys: Callable[[], Collection[str]] | None
) -> tuple[list[Category], Counter[str]]:
    """Return the booleans and the categories but for ``keys()``, and the gaps of every label.

    With no ``keys``, it only counts the gaps.
    """
    if (table := labels.table) is None or keys is None or labels.data.source.layout.sparse:
        return [], labels.tally(())[0]
    kinds = {x: plain_type(table.schema.field(x).type) for x in table.first.candidates}
    candidates = {name for name, kind in kinds.items() if _may_be_level(kind)}
    gaps, tallies = labels.tally(candidates.difference(keys()) if candidates else ())
    found = []
    for name, tally in tallies.items():
        counts = sorted(tally.items(), key=lambda pair: (-pair[1], pair[0]))
        by_choice = pa.types.is_dictionary(table.schema.field(name).type)
        if _is_category(tally, gaps[name], by_choice):
            found.append(Category(name, [x for x, _ in counts], [x for _, x in counts]))
    while sum(len(x.levels) - 1 for x in found) > MOST_INDICATORS:
        found.remove(max(found, key=lambda x: len(x.levels)))
    return [*_booleans(table), *found], gaps


def _is_category(tally: Counter[str], gaps: int, by_choice: bool) -> bool:
    """Tell a category from names, dates, and a mark that most rows leave blank."""
    levels, cells = len(tally), tally.total()
    if not 0 < levels <= MOST_LEVELS or all(map(is_time_text, list(tally)[:JUDGED_LEVELS])):
        return False
    if levels == 1:  # It predicts nothing, so it matters only if it has gaps.
        return 0 < gaps < cells
    return levels < cells if by_choice or levels <= 3 else 2 * levels <= cells


def _booleans(table: Table) -> Iterator[Category]:
    for place, columns in table.places.items():
        if not place.path[1:] and pa.types.is_boolean(table.schema.field(place.path[0]).type):
            yield Category(place.path[0], ["false", "true"], [], int(columns[0]))


def code_labels(
    labels: Labels, categories: Sequence[Category], budget: Budget, left_out: Array | None
) -> Stored:
    """Return the position of each cell's level, or ``GAP`` or ``UNKNOWN``, shape (m, categories).

    A column that the table lacks is all ``UNKNOWN``, so that it neither helps nor is filled. So
    are the levels of the rows that ``left_out`` flags, shape (m,).
    """
    codes = Spill(labels.data.name, np.int8, budget, (len(categories),))
    names = [x.name for x in categories if x.name in labels.names]
    for batch in labels.batches(names):
        block = np.full((len(batch), len(categories)), UNKNOWN, np.int8)
        for j, category in enumerate(categories):
            if category.name in names:
                block[:, j] = _codes(batch[category.name], category.levels, labels.gap_words)
        block[(block == GAP) & [x.name in labels.keys for x in categories]] = UNKNOWN
        if left_out is not None:
            block[(block >= 0) & left_out[codes.size : codes.size + len(block), None]] = UNKNOWN
        codes.append(block)
    codes.append(np.full((labels.data.rows.size - codes.size, len(categories)), UNKNOWN, np.int8))
    pa.default_memory_pool().release_unused()
    return codes.finish()


def _codes(cells: Any, levels: list[str], gap_words: Collection[str]) -> Array:
    if not pa.types.is_dictionary(cells.type):
        cells = pc.dictionary_encode(_plain(cells))
    coded = cells.combine_chunks()
    known = dict.fromkeys([None, *gap_words], GAP) | {x: i for i, x in enumerate(levels)}
    if _is_float(coded.dictionary):
        known["nan"] = GAP
    text = [*coded.dictionary.cast(pa.string()).to_pylist(), None]
    index = coded.indices.cast(pa.int64()).fill_null(len(text) - 1)
    return np.array([known.get(x, UNKNOWN) for x in text], np.int8).take(np.asarray(index))


def _plain(cells: Any) -> Any:
    """Return cells in a type that Arrow can count."""
    return cells.cast(pa.string()) if pa.types.is_null(cells.type) else cells


def _is_float(cells: Any) -> bool:
    return bool(pa.types.is_floating(cells.type))


def _may_be_level(kind: pa.DataType) -> bool:
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean)
    return str(kind) in _TEXT or any(x(kind) for x in tests)
