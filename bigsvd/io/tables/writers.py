"""Writes a matrix as CSV or Parquet: its labels first, and then its columns."""

import json
from functools import partial
from math import isqrt
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bigsvd.blocks.labels import Labelled
from bigsvd.blocks.source import Array, Block
from bigsvd.execution.budget import Budget
from bigsvd.execution.orientation import by_rows
from bigsvd.io.output import densified, drain, unchanged
from bigsvd.io.tables.arrow import NOTE
from bigsvd.io.tables.labels import as_arrow

_FORMULA = r"^([-=+@\t\r])"
"""A spreadsheet runs text that starts like this."""
_COLUMN_BYTES, _CHUNK_BYTES = 6000, 1300
"""What Arrow's Parquet writer holds for each column, and for each column of each row group."""


def write_parquet(data: Labelled, path: Path, budget: Budget) -> None:
    """Write row groups with checksums, and a note of which columns are labels."""
    import pyarrow.parquet as pq

    names, labels = column_names(data)
    note = json.dumps({"version": 1, "labels": labels, "named": data.columns.labelled})
    # The writer holds a description of every row group to the end. Groups of this size make
    # those descriptions, and the group that is being gathered, smallest together.
    size = data.source.shape[0] * len(names) * data.source.layout.dtype.itemsize
    group_bytes = isqrt(size * len(names) * _CHUNK_BYTES)
    writer: Any = None  # It is opened once the first block has given the labels' types.
    group: list[pa.Table] = []

    def append(keys: list[pa.Array], block: Array) -> None:
        nonlocal writer
        cells = [pa.array(column, from_pandas=True) for column in np.asfortranarray(block).T]
        table = pa.table([*keys, *cells], [*labels, *names], metadata={NOTE: note})
        if writer is None:
            settings = {"use_dictionary": labels, "write_page_checksum": True}
            writer = pq.ParquetWriter(path, table.schema, **settings)
        group.append(table.cast(writer.schema))
        if sum(map(len, group)) * len(names) * block.itemsize >= group_bytes:
            writer.write_table(pa.concat_tables(group))
            group.clear()

    try:
        held = len(names) * _COLUMN_BYTES + 3 * group_bytes
        budget = budget.less(max(held - 2**20, 0))  # A megabyte goes unnoticed.
        _drain(data, append, unchanged, budget, copies=3)
        if group:
            writer.write_table(pa.concat_tables(group))
    finally:
        if writer is not None:
            writer.close()


def write_csv(data: Labelled, path: Path, budget: Budget, delimiter: str = ",") -> None:
    """Write numbers so that they read back exactly, and gaps as empty cells."""
    names, labels = column_names(data)
    with path.open("wb") as file:
        header = _text_cells(pa.array([*labels, *names], pa.string()))
        file.write(delimiter.join(header.to_pylist()).encode() + b"\n")

        def append(keys: list[pa.Array], numbers: pa.Array) -> None:
            cells = [_text_cells(key) for key in keys]
            lines = pc.binary_join_element_wise(*cells, numbers, delimiter)
            lines = pc.if_else(pc.equal(lines, ""), "NaN", lines)  # a blank line would be no row
            file.write("".join(f"{line}\n" for line in lines.to_pylist()).encode())

        _drain(data, append, partial(_lines, delimiter), budget, copies=16)


def write_tsv(data: Labelled, path: Path, budget: Budget) -> None:
    write_csv(data, path, budget, "\t")


def column_names(data: Labelled) -> tuple[list[str], list[str]]:
    """Return the names of the data columns, and names for the labels that differ from those."""
    names = data.columns.headings()
    labels, taken = [], set(names)
    for label in data.rows.titles:
        while label in taken:
            label += "_label"
        taken.add(label)
        labels.append(label)
    return names, labels


def _lines(delimiter: str, block: Block, first_row: int) -> pa.Array:
    """Return the numbers of each row of a block as one line of text."""
    values = block.astype(np.uint8) if block.dtype == bool else block
    cells = pa.array(values.ravel(), from_pandas=True).cast(pa.string()).fill_null("")
    starts = np.arange(block.shape[0] + 1, dtype=np.int32) * block.shape[1]
    return pc.binary_join(pa.ListArray.from_arrays(starts, cells), delimiter)


def _drain(data: Labelled, append: Any, kernel: Any, budget: Budget, copies: float) -> None:
    """Call ``append(label_columns, kernel(block, first_row))`` in row order, at least once."""

    def consume(rows: slice, result: Any) -> None:
        labels = data.rows.frame(rows).items() if data.rows.labelled else ()
        append([as_arrow(column) for _, column in labels], result)

    source, title = densified(data.source), f"writing {data.name}"
    if source.shape[0]:
        drain(by_rows(source, budget, copies), consume, budget, title, kernel, copies)
    else:
        consume(source.all_rows, kernel(np.empty(source.shape, source.layout.dtype), 0))


def _text_cells(column: pa.Array) -> pa.Array:
    """Return cells as CSV text: quoted where needed, and with a ' before a would-be formula."""
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    cells = column.cast(pa.string()).fill_null("")
    if pa.types.is_timestamp(column.type):
        return pc.replace_substring_regex(cells, r"( 00:00:00)?(\.0+)?$", "")
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
        return cells
    number = pc.match_substring_regex(cells, r"^-\d+(\.\d+)?$")
    cells = pc.if_else(number, cells, pc.replace_substring_regex(cells, _FORMULA, r"'\1"))
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(cells, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring_regex(cells, r'[,;\t"\r\n]|^#'), quoted, cells)
