"""Writes a matrix as CSV, Parquet or Feather: its labels first, and then its columns.

A result that revises a table, as a filled one does, is written in that table's own form instead.
"""

import json
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from math import isqrt
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bigsvd.blocks.labels import Axis, Labelled
from bigsvd.blocks.source import Array, Block, length, regular_edges, spans
from bigsvd.execution.budget import Budget
from bigsvd.execution.orientation import by_rows
from bigsvd.io.output import densified, drain, unchanged
from bigsvd.io.tables.arrow import NOTE, ArrowOriginal
from bigsvd.io.tables.labels import as_arrow
from bigsvd.io.tables.original import BATCH_ROWS, MOST_COLUMNS, Revision, plain_type, revision_of
from bigsvd.io.tables.respelled import SpelledRows, can_respell, spelling_of
from bigsvd.io.tables.revised import TypedRows

_FORMULA = r"^([-=+@\t\r])"
"""A spreadsheet runs text that starts like this."""
_COLUMN_BYTES, _CHUNK_BYTES = 6000, 1300
"""What Arrow's Parquet writer holds for each column, and for each column of each row group."""
_STRIP_CELLS = 2**18
"""The most cells of a revised table that are put together at once."""
_DATE_TYPES = (pa.date32(), *map(pa.timestamp, ("s", "ms", "us", "ns")))
"""The forms in which a date can be written as text, from the shortest."""
_REREADING_SHARE, _REREADING_BYTES = 0.2, 120_000_000
"""The share of the budget, and the most, that is left for reading a table again."""


def write_parquet(data: Labelled, path: Path, budget: Budget, vector: str | None = None) -> None:
    """Write row groups with checksums, and a note of which columns are labels."""
    import pyarrow.parquet as pq

    (m, n), itemsize = data.source.shape, data.source.layout.dtype.itemsize
    # The writer holds a description of every row group to the end. Groups of this size make
    # those descriptions, and the group that is being gathered, smallest together.
    columns = 1 if vector else n
    group_bytes = isqrt(m * n * itemsize * columns * _CHUNK_BYTES) or 2**20
    writer: Any = None  # It is opened once the first block has given the labels' types.
    group: list[pa.Table] = []

    def flush() -> None:
        writer.write_table(pa.concat_tables(group).unify_dictionaries())
        group.clear()

    def append(table: pa.Table) -> None:
        nonlocal writer
        if writer is None:
            coded = [x.name for x in table.schema if not pa.types.is_floating(x.type)]
            settings = {"use_dictionary": coded, "write_page_checksum": True}
            writer = stack.enter_context(pq.ParquetWriter(path, table.schema, **settings))
        group.append(table if table.schema == writer.schema else table.cast(writer.schema))
        if sum(map(len, group)) * max(n, 1) * itemsize >= group_bytes:
            flush()

    with ExitStack() as stack:
        # A megabyte goes unnoticed.
        held = max(columns * _COLUMN_BYTES + 3 * group_bytes - 2**20, 0)
        _typed_tables(data, append, budget.less(held), vector, group_bytes)
        if group:
            flush()


def write_feather(data: Labelled, path: Path, budget: Budget, vector: str | None = None) -> None:
    """Write Arrow's file format, in which all the batches of a column share one dictionary."""
    writer: Any = None
    schema = pa.schema([])
    levels: dict[str, pa.Array] = {}

    def append(table: pa.Table) -> None:
        nonlocal writer, schema
        if writer is None:
            options, schema = pa.ipc.IpcWriteOptions(emit_dictionary_deltas=True), table.schema
            writer = stack.enter_context(pa.ipc.new_file(path, schema, options=options))
        table = table if table.schema == schema else table.cast(schema)
        for j, column in enumerate(schema):
            if pa.types.is_dictionary(column.type):  # A dictionary may grow, but not change.
                cells = table[j].combine_chunks()
                known = levels.get(column.name, cells.dictionary)
                known = levels[column.name] = pc.unique(pa.concat_arrays([known, cells.dictionary]))
                indices = pc.index_in(cells.dictionary, known).take(cells.indices)
                coded = indices.cast(column.type.index_type), known
                cells = pa.DictionaryArray.from_arrays(*coded, ordered=column.type.ordered)
                table = table.set_column(j, column, cells)
        writer.write_table(table, BATCH_ROWS)

    with ExitStack() as stack:
        _typed_tables(data, append, budget, vector)


def write_csv(data: Labelled, path: Path, budget: Budget, delimiter: str = ",") -> None:
    """Write numbers so that they read back exactly, and gaps as empty cells."""
    with path.open("wb") as file:

        def put(columns: list[pa.Array], delimiter: str) -> None:
            lines = pc.binary_join_element_wise(*columns, delimiter)
            lines = pc.if_else(pc.equal(lines, ""), "NaN", lines)  # a blank line would be no row
            file.write("\n".join([*lines.to_pylist(), ""]).encode())

        if revision := _revision(data, as_text=True):
            _revised_text(data, revision, put, delimiter, budget)
            return
        names, labels = column_names(data)
        put([_header([*labels, *names], delimiter)], delimiter)
        forms = _date_forms(data.rows)

        def append(rows: slice, numbers: pa.Array) -> None:
            columns = zip(data.rows.titles, _label_columns(data, rows, {}), strict=True)
            put(
                [*(_text_cells(x, forms.get(title, 0)) for title, x in columns), numbers], delimiter
            )

        _drain(data, append, partial(_lines, delimiter), budget, copies=16)


def write_tsv(data: Labelled, path: Path, budget: Budget) -> None:
    write_csv(data, path, budget, "\t")


def column_names(data: Labelled, vector: str | None = None) -> tuple[list[str], list[str]]:
    """Return the names of the data columns, and names for the labels that differ from those."""
    names = [vector] if vector else data.columns.headings()
    labels, taken = [], set(names)
    for label in data.rows.titles:
        while label in taken:
            label += "_label"
        taken.add(label)
        labels.append(label)
    return names, labels


def text_note(data: Labelled) -> dict[str, Any]:
    """Return the note for a text file's receipt, by which it reads back as the same matrix."""
    if (revision := _revision(data, as_text=True)) is None:
        return {"labels": column_names(data)[1], "named": data.columns.labelled}
    if can_respell(revision) and not spelling_of(revision).has_header:
        return {}
    table = revision.table
    others = [*data.rows.titles, *(x for x in table.schema.names if x not in table.index)]
    labels = [x for x in dict.fromkeys(others) if x not in table.data_names]
    return {"labels": labels, "named": data.columns.labelled}


def _revision(data: Labelled, as_text: bool = False) -> Revision | None:
    """Return the revised table that ``data`` is, if it can be written in that form."""
    if data.source.shape[1] > MOST_COLUMNS or (revision := revision_of(data)) is None:
        return None
    stored = (getattr(x, "storage_type", x) for x in revision.table.schema.types)
    return None if as_text and any(map(pa.types.is_nested, stored)) else revision


def _typed_tables(
    data: Labelled,
    append: Callable[[pa.Table], None],
    budget: Budget,
    vector: str | None,
    least_bytes: int = 0,
) -> None:
    """Call ``append`` with the rows in order, at least once, and a note of the labels.

    Each table costs some time for every column, so blocks are first joined up to ``least_bytes``.
    """

    def noted(table: pa.Table, labels: list[str]) -> None:
        note = json.dumps({"version": 1, "labels": labels, "named": data.columns.labelled})
        append(table.replace_schema_metadata({**(table.schema.metadata or {}), NOTE: note}))

    def of_matrix(rows: slice, block: Array) -> None:
        blocks.append(block)
        if sum(x.nbytes for x in blocks) >= least_bytes or rows.stop == data.source.shape[0]:
            rows = slice(rows.stop - sum(map(len, blocks)), rows.stop)
            cells = _number_columns(blocks, bool(vector))
            blocks.clear()
            keys = _label_columns(data, rows, kinds)
            noted(pa.table([*keys, *cells], [*labels, *names]), labels)

    if vector or (revision := _revision(data)) is None:
        (names, labels), kinds = column_names(data, vector), _label_types(data)
        blocks: list[Array] = []
        _drain(data, of_matrix, unchanged, budget, copies=3)
        return
    typed, own = TypedRows(data, revision), revision.table.data_names

    def of_revision(rows: slice, block: Array) -> None:
        table = typed(rows, block)
        noted(table, [name for name in table.column_names if name not in own])

    _drain_strips(data, of_revision, budget)


def _revised_text(
    data: Labelled, revision: Revision, put: Callable[..., None], delimiter: str, budget: Budget
) -> None:
    """Call ``put(columns, delimiter)`` with the text of the header, and then of the rows."""
    typed, spelled = TypedRows(data, revision, index_first=True), None
    if can_respell(revision):
        spelled = SpelledRows(revision, budget.less(budget.memory - _rereading_bytes(budget)))
        delimiter = ";" if (delimiter, spelled.spelling.delimiter) == (",", ";") else delimiter
    # Text from these columns needs no guard against formulas, since it has been read as numbers.
    numbers = {place.path[0] for place in revision.table.first.places} if spelled else set()
    forms = _date_forms(data.rows)

    def consume(rows: slice, block: Array) -> None:
        table = typed.labelled(spelled(rows, block), rows) if spelled else typed(rows, block)
        names = table.column_names
        if not rows.start and (not spelled or spelled.spelling.has_header):
            is_blank = spelled and spelled.spelling.first_is_blank
            put([_header(["", *names[1:]] if is_blank else names, delimiter)], delimiter)
        cells = (
            _quoted(table[x], f'[{delimiter}"]')
            if x in numbers
            else _text_cells(table[x], forms.get(x, 0))
            for x in names
        )
        put(list(cells), delimiter)

    _drain_strips(data, consume, budget)


def _drain_strips(data: Labelled, consume: Callable[[slice, Array], None], budget: Budget) -> None:
    """Call ``consume(rows, cells)`` for strips of rows in order, leaving room to reread a table."""
    room = _rereading_bytes(budget)
    cells = min(_STRIP_CELLS, room // 200)
    height = max(cells // (data.source.shape[1] + len(data.rows.titles)), 16)

    def of_block(rows: slice, block: Array) -> None:
        for strip in spans(regular_edges(length(rows), height)):
            consume(slice(rows.start + strip.start, rows.start + strip.stop), block[strip])

    budget = budget.less(room)
    drain(by_rows(data.source, budget), of_block, budget, f"writing {data.name}")


def _rereading_bytes(budget: Budget) -> int:
    return int(np.clip(budget.memory * _REREADING_SHARE, 0, _REREADING_BYTES))


def _header(names: list[str], delimiter: str) -> pa.Array:
    return pa.array([delimiter.join(_text_cells(pa.array(names, pa.string())).to_pylist())])


def _lines(delimiter: str, block: Block, first_row: int) -> pa.Array:
    """Return the numbers of each row of a block as one line of text."""
    values = block.astype(np.uint8) if block.dtype == bool else block
    cells = pa.array(values.ravel(), from_pandas=True).cast(pa.string()).fill_null("")
    starts = np.arange(block.shape[0] + 1, dtype=np.int32) * block.shape[1]
    return pc.binary_join(pa.ListArray.from_arrays(starts, cells), delimiter)


def _number_columns(blocks: list[Array], as_lists: bool) -> list[pa.Array]:
    """Return the joined blocks as a column for each of theirs, or as one of lists. NaN is null."""
    m, n = sum(map(len, blocks)), blocks[0].shape[1]
    order: Any = "C" if as_lists else "F"
    values = np.concatenate(blocks, out=np.empty((m, n), blocks[0].dtype, order)).ravel(order)
    cells = pa.array(values, mask=gaps if (gaps := np.isnan(values)).any() else None)
    if as_lists:
        return [pa.FixedSizeListArray.from_arrays(cells, n)]
    return [cells.slice(j * m, m) for j in range(n)]


def _label_types(data: Labelled) -> dict[str, pa.DataType]:
    """Return the Arrow types that labels were read from, where all the input's parts agree."""
    schemas = [x.schema for x in (data.origin or data).originals if isinstance(x, ArrowOriginal)]
    kinds = {
        title: {x.field(title).type for x in schemas if x.get_field_index(title) >= 0}
        for title in data.rows.titles
    }
    return {title: found.pop() for title, found in kinds.items() if len(found) == 1}


def _label_columns(data: Labelled, rows: slice, kinds: dict[str, pa.DataType]) -> list[pa.Array]:
    labels = data.rows.frame(rows).items() if data.rows.labelled else ()
    return [as_arrow(column, kinds.get(str(title))) for title, column in labels]


def _drain(data: Labelled, consume: Any, kernel: Any, budget: Budget, copies: float) -> None:
    """Call ``consume(rows, kernel(block, first_row))`` in row order, at least once."""
    source, title = densified(data.source), f"writing {data.name}"
    if source.shape[0]:
        drain(by_rows(source, budget, copies), consume, budget, title, kernel, copies)
    else:
        consume(source.all_rows, kernel(np.empty(source.shape, source.layout.dtype), 0))


def _date_forms(rows: Axis) -> dict[str, int]:
    """Return the ``_date_form`` of each label of dates. pandas parses only one form a column."""
    forms: dict[str, int] = {}
    for _, frame in rows.frames() if rows.labelled else ():
        for title, dates in frame.select_dtypes("datetime").items():
            forms[str(title)] = _date_form(as_arrow(dates), forms.get(str(title), 0))
        if not forms:
            break
    return forms


def _date_form(dates: pa.Array, least: int) -> int:
    """Return the position of the first of ``_DATE_TYPES``, from ``least``, that holds all dates."""
    rounded = (dates.cast(kind, safe=False).cast(dates.type) for kind in _DATE_TYPES[least:])
    return least + next(i for i, x in enumerate(rounded) if x.equals(dates))


def _text_cells(column: pa.Array, date_form: int = 0) -> pa.Array:
    """Return cells as CSV text: quoted where needed, and with a ' before a would-be formula."""
    kind = plain_type(column.type)
    if isinstance(kind, pa.BaseExtensionType):  # such as pandas's periods
        column, kind = as_arrow(column.to_pandas()), pa.string()
    column = column.cast(kind)
    if pa.types.is_timestamp(kind) and not kind.tz:
        column = column.cast(_DATE_TYPES[_date_form(column, date_form)])
    cells = column.cast(pa.string()).fill_null("")
    if pa.types.is_timestamp(kind) or pa.types.is_integer(kind) or pa.types.is_floating(kind):
        return cells
    if pc.any(pc.match_substring_regex(pc.unique(cells), _FORMULA)).as_py():
        number = pc.match_substring_regex(cells, r"^(-\d+([.,]\d+)?([eE][-+]?\d+)?|[-+]+)$")
        cells = pc.if_else(number, cells, pc.replace_substring_regex(cells, _FORMULA, r"'\1"))
    return _quoted(cells, r'[,;\t"\r\n]|^#')


def _quoted(cells: pa.Array, pattern: str) -> pa.Array:
    """Put quotes around the cells that match ``pattern``."""
    if not pc.any(special := pc.match_substring_regex(cells, pattern)).as_py():
        return cells
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(cells, '"', '""'), '"', "")
    return pc.if_else(special, quoted, cells)
