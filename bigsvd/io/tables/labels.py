"""Label columns that were read as Arrow arrays, kept out of memory when they are many."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bigsvd.blocks.stack import overlaps
from bigsvd.io.scratch import Spill

if TYPE_CHECKING:
    import pandas as pd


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


@dataclass(frozen=True)
class _Reading:
    """One way to take a column of text."""

    pattern: str
    """What every cell must look like, so that nothing is lost, as it would be from the code 007."""
    type: pa.DataType
    format: str | None = None

    def __call__(self, cells: pa.Array) -> pa.Array:
        return pc.strptime(cells, self.format, "us") if self.format else cells.cast(self.type)

    def fits(self, cells: pa.Array) -> bool:
        try:
            alike = pc.all(pc.match_substring_regex(cells, f"^(?:{self.pattern})$")).as_py()
            return alike is not False and self(cells) is not None
        except pa.ArrowInvalid:
            return False


_TIME = pa.timestamp("us")
_INTEGERS = _Reading(r"0|-?[1-9]\d*", pa.int64())
_READINGS = (
    _INTEGERS,
    _Reading(r"-?(0|[1-9]\d{0,14})(\.\d+)?", pa.float64()),
    _Reading(r"\d{4}-.*", _TIME),
    _Reading(r"\d{4}-.*", pa.timestamp("us", "UTC")),
    _Reading(r"\d{4}/.*", _TIME, "%Y/%m/%d"),
    *(_Reading(r".*\d{4}", _TIME, x) for x in ("%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d %b %Y")),
)


class TextTypes:
    """Finds the type that every cell of each text column fits: integers, floats or times."""

    def __init__(self, count: int) -> None:
        self._possible = [list(_READINGS) for _ in range(count)]

    def observe(self, columns: Sequence[pa.Array]) -> None:
        for possible, column in zip(self._possible, columns, strict=True):
            if possible:
                cells = _cleaned(column)
                # Integers with a blank would change their dtype from one span to the next.
                kept = [x for x in possible if x is not _INTEGERS or not cells.null_count]
                possible[:] = [x for x in kept if x.fits(cells[:8]) and x.fits(cells)]

    def apply(self, table: pa.Table) -> pa.Table:
        """Dates that read both day first and month first stay text."""
        columns = []
        for possible, column in zip(self._possible, map(_cleaned, table.columns), strict=True):
            settled = len(possible) == 1 or _INTEGERS in possible
            columns.append(possible[0](column) if settled else column)
        return pa.table(columns, table.column_names)


def as_frame(table: pa.Table) -> pd.DataFrame:
    frame: pd.DataFrame = table.to_pandas(date_as_object=False, ignore_metadata=True)
    return frame


def _cleaned(column: pa.Array) -> pa.Array:
    """Without blanks around a cell, or the quote that kept it from running as a formula."""
    cells = pc.replace_substring_regex(pc.utf8_trim_whitespace(column), r"^'([=+@-])", r"\1")
    return pc.if_else(pc.equal(cells, ""), None, cells)
