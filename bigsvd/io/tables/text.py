"""Reads CSV and its like, by parsing the file once into a copy that sweeps can read quickly."""

import logging
import re
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bigsvd.blocks.labels import Axis, Labelled
from bigsvd.blocks.source import Source
from bigsvd.errors import InputError
from bigsvd.execution.budget import Budget
from bigsvd.io.choosing import positions_named, with_rows
from bigsvd.io.output import drain
from bigsvd.io.scratch import Spill
from bigsvd.io.stamps import FileStamp
from bigsvd.io.tables.labels import TextLabels
from bigsvd.io.tables.long import Cells, TextIds
from bigsvd.io.tables.numbers import is_number
from bigsvd.io.tables.original import Place
from bigsvd.io.tables.parsing import TextTable
from bigsvd.io.tables.roles import assign_roles
from bigsvd.io.tables.text_original import TextOriginal
from bigsvd.io.target import note_on
from bigsvd.io.variables import Variable, as_labelled
from bigsvd.options.reading import ReadOptions, listed
from bigsvd.paths import DataPath

log = logging.getLogger("bigsvd")
_TOTAL = re.compile(r"(grand )?(totals?|sum)\W*", re.IGNORECASE)
_FORMULA = re.compile(r"^'(?=[=+@-])")
"""The quote that kept a name from running as a formula."""
_LONG_INTEGER = re.compile(r"[+-]?\d{16,40}")
_CODES = re.compile("|".join(rf"(\d{{{n}}},)*\d{{{n}}}" for n in range(3, 16)))
"""Cells of digits, all of one length, as postcodes are."""


def read_text(path: DataPath, options: ReadOptions, budget: Budget) -> Labelled:
    """Read a table with a row of the matrix on each line, as float64."""
    note = note_on(path)  # On a file that bigsvd wrote, this lists the labels.
    if "labels" in note and options.header is None:
        options = replace(options, header=True)
    table = TextTable(path, options, budget)
    used = table.used
    names = [_FORMULA.sub("", table.names[j]) for j in used]
    # Codes, and numbers with stray words, are read as numbers if ``columns=`` names them.
    forced = {j for j, x in zip(used, names, strict=True) if x in listed(options.columns)}
    numeric = [
        table.numeric[j] or (j in forced and any(map(is_number, table.sample(j)))) for j in used
    ]

    def integers(column: int) -> list[int]:
        return [int(x) for x in table.sample(used[column]) if _LONG_INTEGER.fullmatch(x)]

    roles = assign_roles(names, numeric, options, path.name, note.get("labels"), None, integers)
    data, label_columns = [used[i] for i in roles.data], [used[i] for i in roles.labels]
    guessed = options.columns is None and options.labels is None and not note
    codes = [j for j in data[:200] if guessed and _CODES.fullmatch(",".join(table.sample(j)))]
    # A column of a few distinct words may be a long run of gaps, with its numbers still to come.
    distinct = {used[i]: set(table.sample(used[i])) for i in roles.inferred}
    values = Spill(path.name, np.float64, budget, (len(data),))
    labels, last_label = TextLabels(path.name, [names[i] for i in roles.labels], budget), ""
    for cells, texts in table.chunks(data, label_columns, codes):
        values.append(cells)
        if texts and len(cells):
            labels.append(pa.table(texts, labels.titles))
            last_label = "".join(column[-1].as_py().strip() for column in texts)
        for j in (j for j, seen in distinct.items() if len(seen) < 6):
            distinct[j].update(pc.unique(texts[label_columns.index(j)])[:200].to_pylist())
    pa.default_memory_pool().release_unused()
    if not values.size:
        raise InputError(f"{path.name} has no rows of data")
    for j, seen in distinct.items():
        word = next((x for x in table.sample(j) if table.numbers.parse(x) is None), None)
        if word and table.numbers.is_numeric([*table.sample(j), *seen - {*table.sample(j)}]):
            raise InputError(f"{path.name} has {table.numbers.complaint(word, table.names[j])}")
    source = as_labelled(Variable(values.finish()), options, path.name).source
    named = table.has_header and note.get("named", True)
    columns = Axis(len(data), np.array([names[i] for i in roles.data], object) if named else None)
    rows = Axis(values.size, table=labels.finish() if label_columns else None)
    original = TextOriginal(
        source,
        [Place((names[i],)) for i in roles.data],
        labels.titles,
        [names[i] for i in roles.candidates],
        options,
        names=dict(zip(names, used, strict=True)),
        labels=labels,
        types=table.first_types(data),
        spelling=table.spelling,
        path=path,
        stamp=FileStamp.of(path.name, path),
        budget=budget,
    )
    result = Labelled(source, rows, columns, path.name, originals=(original,))
    if _TOTAL.fullmatch(last_label) and not note and _ends_in_sums(source, budget):
        log.info("left out the last row of %s, which sums the others", path.name)
        return with_rows(result, ":-1")
    return result


def text_cells(path: DataPath, options: ReadOptions, budget: Budget) -> Cells:
    table, wanted = TextTable(path, options, budget), options.long or []
    positions = positions_named(wanted, table.names, "long", path.name)
    row, column, *value = (positions[name] for name in wanted)
    for values, texts in table.chunks(value, [row, column]):
        cells = values[:, 0] if value else np.ones(len(values), np.float32)
        yield TextIds(texts[0]), TextIds(texts[1]), cells


def _ends_in_sums(source: Source, budget: Budget) -> bool:
    """Tell whether the last row is a spreadsheet's totals, which would swamp the data."""
    m, sums = source.shape[0], np.zeros(source.shape[1])
    drain(source, lambda _, x: np.add(sums, np.nansum(x, 0), out=sums), budget, "checking totals")
    last = source.read(slice(m - 1, m), source.all_columns)[0]
    informative = np.isfinite(last) & (last != 0)
    summed = informative & np.isclose(2 * last, sums, rtol=1e-3)
    # Other columns may hold means. But one small whole number can match by chance.
    convincing = summed & ((abs(last) >= 20) | (last % 1 != 0))
    return m > 2 and bool(convincing.any() or 2 * summed.sum() > informative.sum())
