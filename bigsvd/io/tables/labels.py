"""Label columns that were read as Arrow arrays, kept out of memory when they are many."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from bigsvd.blocks.stack import overlaps
from bigsvd.io.scratch import Spill

if TYPE_CHECKING:
    import pandas as pd

_GUESSES = (pa.int64(), pa.float64(), pa.timestamp("us"), pa.timestamp("us", "UTC"))


class LabelSpill:
    """Collects batches of labels. Once finished, it is an axis's ``table``."""

    def __init__(self, name: str, finish: Callable[[pa.Table], pa.Table] = lambda x: x) -> None:
        """``finish`` is applied to labels as they are read back."""
        self._spill, self._finish = Spill(name, np.uint8), finish
        self._rows, self._offsets = [0], [0]

    def append(self, labels: pa.Table) -> None:
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, labels.schema) as writer:
            writer.write_table(labels)
        self._spill.append(np.frombuffer(sink.getvalue(), np.uint8))
        self._rows.append(self._rows[-1] + labels.num_rows)
        self._offsets.append(self._spill.size)

    def table(self) -> Callable[[slice], pd.DataFrame]:
        stored, edges = self._spill.finish(), np.array(self._rows)

        def batch(number: int) -> pa.Table:
            content = stored.read((slice(*self._offsets[number : number + 2]),))
            return pa.ipc.open_stream(pa.py_buffer(content)).read_all()

        def read(span: slice) -> pd.DataFrame:
            parts = [batch(number)[rows] for number, rows in overlaps(edges, span)]
            return as_frame(self._finish(pa.concat_tables(parts or [batch(0)[:0]])))

        return read


class TextTypes:
    """Finds the type that every cell of each text column fits: integers, floats or ISO times."""

    def __init__(self, count: int) -> None:
        self._possible = [list(_GUESSES) for _ in range(count)]
        self._blanks = [False] * count

    def observe(self, columns: Sequence[pa.Array]) -> None:
        for place, column in enumerate(columns):
            if self._possible[place]:
                cells = _cleaned(column)
                self._blanks[place] |= cells.null_count > 0
                self._possible[place] = [x for x in self._possible[place] if _fits(cells, x)]

    def apply(self, table: pa.Table) -> pa.Table:
        columns = [
            _cleaned(column).cast(self._type(place)) for place, column in enumerate(table.columns)
        ]
        return pa.table(columns, table.column_names)

    def _type(self, place: int) -> pa.DataType:
        # An integer column with a blank would change its dtype from one span to the next.
        kinds = [x for x in self._possible[place] if not (x == pa.int64() and self._blanks[place])]
        return kinds[0] if kinds and len(self._possible[place]) < len(_GUESSES) else pa.string()


def as_frame(table: pa.Table) -> pd.DataFrame:
    frame: pd.DataFrame = table.to_pandas(date_as_object=False, ignore_metadata=True)
    return frame


def _cleaned(column: pa.Array) -> pa.Array:
    """Without blanks around a cell, or the quote that kept it from running as a formula."""
    import pyarrow.compute as pc

    cells = pc.replace_substring_regex(pc.utf8_trim_whitespace(column), r"^'([=+@-])", r"\1")
    return pc.if_else(pc.equal(cells, ""), None, cells)


def _fits(cells: pa.Array, kind: pa.DataType) -> bool:
    """Whether the cells can take that type and lose nothing, as the code 007 would."""
    import pyarrow.compute as pc

    if not pa.types.is_timestamp(kind):
        digits = r"\d{0,18}" if kind == pa.int64() else r"\d{0,14}(\.\d+)?"
        if (
            pc.all(pc.match_substring_regex(cells, rf"^-?(0(\.\d+)?|[1-9]{digits})$")).as_py()
            is False
        ):
            return False
    try:
        cells.cast(kind)
    except pa.ArrowInvalid:
        return False
    return True
