"""Reads a text table again: in the types that its cells have, or just as they were spelled."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bigsvd.blocks.source import regular_edges, spans
from bigsvd.execution.budget import Budget
from bigsvd.io.stamps import FileStamp, stamp_of
from bigsvd.io.tables.labels import TextLabels
from bigsvd.io.tables.original import BATCH_ROWS, Original, from_floats
from bigsvd.io.tables.parsing import Spelling, TextTable
from bigsvd.paths import DataPath

GAP_WORDS = frozenset(
    ["", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "<NA>", "#N/A", r"\N", "?", ".", ".."]
)
"""What stands for a gap among words. ``None`` and ``-`` do among numbers, but may be levels."""


@dataclass(frozen=True, eq=False)
class TextOriginal(Original):
    """A text file. Its data and its labels are read from the copies that were made of them."""

    names: dict[str, int]
    """The position of each column in the file."""
    labels: TextLabels
    types: list[pa.DataType]
    """The type that each column of data has in the first rows."""
    spelling: Spelling
    path: DataPath
    stamp: FileStamp
    budget: Budget

    @cached_property
    def schema(self) -> pa.Schema:
        """A column of data is of integers or booleans only if every row agrees with the first."""
        kinds = list(self.types)
        unsure = np.flatnonzero([kind != pa.float64() for kind in kinds])
        for rows in self._spans() if len(unsure) else ():
            block = np.nan_to_num(self.source.read(rows, self.source.all_columns)[:, unsure])
            fractional = ((block != np.rint(block)) | (abs(block) >= 2**63)).any(axis=0)
            binary = (block == (block != 0)).all(axis=0)
            for i, j in enumerate(unsure):
                if fractional[i] or (kinds[j] == pa.bool_() and not binary[i]):
                    kinds[j] = pa.float64()
        types = {place.path[0]: kind for place, kind in zip(self.places, kinds, strict=True)}
        for texts in self._texts:
            types |= {column.name: column.type for column in texts.typed(slice(0, 0)).schema}
        return pa.schema((name, types[name]) for name in self.names)

    def batches(self, names: list[str]) -> Iterator[pa.Table]:
        data = {x.path[0]: j for j, x in enumerate(self.places) if x.path[0] in names}
        for rows in self._spans():
            cells: dict[str, pa.Array] = {}
            for texts in self._texts:
                table = texts.typed(rows, names)
                cells |= dict(zip(table.column_names, table.columns, strict=True))
            for name, j in data.items():
                values = self.source.read(rows, slice(j, j + 1))[:, 0]
                cells[name] = from_floats(values, self.schema.field(name).type)
            yield pa.table([cells[name] for name in names], names)

    @property
    def is_unchanged(self) -> bool:
        """Whether the file is still the one that was read, so that it can be parsed again."""
        return not self.stamp.file or stamp_of(self.stamp.file) == self.stamp.stamp

    def spelled(self, budget: Budget) -> Iterator[pa.Table]:
        """Yield the text of every column, some rows at a time."""
        data = [self.names[place.path[0]] for place in self.places]
        labels = [self.names[title] for title in self.titles]
        with self.stamp.reading():
            table = TextTable(self.path, self.options, budget)
            for _, texts in table.chunks(data, labels, spelled=True):
                yield pa.table(texts, list(self.names))

    @cached_property
    def _texts(self) -> list[TextLabels]:
        """The labels, and any columns that ``columns=`` left out, which are parsed only now."""
        read = {*self.titles, *(place.path[0] for place in self.places)}
        found = [self.labels] if self.titles else []
        if not (names := [name for name in self.names if name not in read]):
            return found
        rest, gaps = TextLabels(self.path.name, names, self.budget), pa.array(sorted(GAP_WORDS))
        for table in self.spelled(replace(self.budget, threads=1)):
            cells = [pc.if_else(pc.is_in(table[name], gaps), "", table[name]) for name in names]
            rest.append(pa.table(cells, names))
        return [*found, rest.finish()]

    def _spans(self) -> list[slice]:
        height = min(BATCH_ROWS, 2**19 // max(self.source.shape[1], 1))
        return spans(regular_edges(self.source.shape[0], height))
