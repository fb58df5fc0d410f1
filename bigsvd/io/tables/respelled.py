"""Puts a result's cells back into a text table, whose other cells stay as they were spelled."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bigsvd.blocks.source import Array, length
from bigsvd.execution.budget import Budget
from bigsvd.io.tables.original import Revision, from_floats
from bigsvd.io.tables.parsing import Spelling
from bigsvd.io.tables.revised import RowQueue, changes, new_codes, replaced, with_levels
from bigsvd.io.tables.text_original import TextOriginal


def can_respell(revision: Revision) -> bool:
    """Tell whether all the rows come from text files of one form, which are still as they were."""
    originals = [x for x, _ in revision.table.pieces if isinstance(x, TextOriginal)]
    alike = len({(frozenset(x.names), x.spelling.decimal or ".") for x in originals}) == 1
    every = len(originals) == len(revision.table.pieces) and not revision.as_floats
    return every and alike and all(x.is_unchanged for x in originals)


def spelling_of(revision: Revision) -> Spelling:
    first = revision.table.first
    assert isinstance(first, TextOriginal)
    return first.spelling


class SpelledRows:
    """Makes the rows of a revised table, in order, as text. It parses the files again."""

    def __init__(self, revision: Revision, budget: Budget) -> None:
        self.revision, self.spelling = revision, spelling_of(revision)
        self.names = revision.table.schema.names
        self._rows = RowQueue(self._batches(replace(budget, threads=1)))

    def __call__(self, rows: slice, block: Array) -> pa.Table:
        """Return the table's next ``rows``, whose cells in the matrix are ``block``."""
        revision, table = self.revision, self.revision.table
        cells = dict(zip(self.names, self._rows.take(length(rows)).columns, strict=True))
        changed = changes(revision.before.read(rows, revision.before.all_columns), block)
        for place, (j,) in table.places.items():
            name, fills = place.path[0], block[changed[:, j], j]
            values = self._spelled(fills, table.schema.field(name).type)
            cells[name] = replaced(cells[name], changed[:, j], values)
        for name, codes in new_codes(revision, rows).items():
            cells[name] = with_levels(cells[name], codes, revision.levels[name])
        return pa.table(cells)

    def _spelled(self, values: Array, kind: pa.DataType) -> pa.Array:
        """Spell fills as the file spells its numbers, or its booleans."""
        if pa.types.is_boolean(kind):
            return pa.array(self.spelling.truths).take(np.asarray(values > 0.5, int))
        text = from_floats(values, kind).cast(pa.string())
        return pc.replace_substring(text, ".", ",") if self.spelling.decimal == "," else text

    def _batches(self, budget: Budget) -> Iterator[pa.Table]:
        for piece in self.revision.table.pieces:
            assert isinstance(piece.original, TextOriginal)
            yield from (x.select(self.names) for x in piece.of(piece.original.spelled(budget)))
