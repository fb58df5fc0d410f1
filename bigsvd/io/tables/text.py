"""CSV and its like, parsed once into a copy that sweeps can read quickly."""

from __future__ import annotations

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bigsvd.blocks.labels import Axis, Labelled
from bigsvd.blocks.source import Array, Source
from bigsvd.errors import InputError, ParameterError
from bigsvd.io.choosing import positions_named, with_rows
from bigsvd.io.output import drain
from bigsvd.io.places import Place
from bigsvd.io.scratch import Spill
from bigsvd.io.tables.labels import TextLabels
from bigsvd.io.tables.numbers import is_figure
from bigsvd.io.tables.parsing import TextTable
from bigsvd.io.tables.roles import assign_roles
from bigsvd.io.target import note_on
from bigsvd.io.variables import Variable, as_labelled
from bigsvd.options.reading import ReadOptions

log = logging.getLogger("bigsvd")
_TOTAL = re.compile(r"(grand )?(totals?|sum)\W*", re.IGNORECASE)


def read_text(place: Place, options: ReadOptions) -> Labelled:
    with _decoding(place):
        note = note_on(place)
        table = TextTable(place, options, True if "labels" in note else None)
        places = [j for j, name in enumerate(table.names) if name]
        names = [_unquoted(table.names[j]) for j in places]
        numeric = [table.numbers.is_numeric(table.sample[j]) for j in places]
        roles = assign_roles(names, numeric, options, place.name, note.get("labels"))
        data, keys = ([places[i] for i in role] for role in (roles.data, roles.labels))
        guessed = options.columns is None and options.labels is None and not note
        codes = [j for j in data if guessed and _may_be_codes(table.sample[j])]
        worded = {
            k: set(table.sample[j]) for k, j in enumerate(keys) if roles.labels[k] in roles.judged
        }
        values = Spill(place.name, np.float64, (len(data),))
        labels, last_label = TextLabels(place.name, [names[i] for i in roles.labels]), ""
        for cells, texts in table.pieces(data, keys, codes):
            values.append(cells)
            if texts and len(cells):
                labels.append(pa.table(texts, labels.titles), len(cells))
                last_label = "".join(column[-1].as_py().strip() for column in texts)
                worded = {k: seen for k, seen in worded.items() if _still_few(seen, texts[k])}
    if not values.size:
        raise InputError(f"{place.name} has no rows of data")
    for k, seen in worded.items():
        _refuse_late_numbers(table, keys[k], seen)
    source = as_labelled(Variable(values.finish()), options, place.name).source
    named = table.named and note.get("named", True)
    columns = Axis(len(data), np.array([names[i] for i in roles.data], object) if named else None)
    rows = Axis(values.size, table=labels.finish() if keys else None)
    result = Labelled(source, rows, columns, place.name)
    if _TOTAL.fullmatch(last_label) and not note and _ends_in_sums(source):
        log.info("left out the last row of %s, which sums the others", place.name)
        return with_rows(result, ":-1")
    return result


def text_cells(place: Place, options: ReadOptions) -> Iterator[tuple[Any, Any, Array]]:
    """Yield the rows, columns and values of a long table. Its IDs are still text."""
    from bigsvd.io.tables.long import Text

    with _decoding(place):
        table, wanted = TextTable(place, options), options.long or []
        places = positions_named(wanted, table.names, "long", place.name)
        *keys, value = (places[name] for name in wanted)
        for values, texts in table.pieces([value], keys, []):
            yield Text(texts[0]), Text(texts[1]), values[:, 0]


def _may_be_codes(cells: tuple[str, ...]) -> bool:
    """Tell whether the cells are digits of one length, as postcodes are."""
    return bool(cells and cells[0][2:]) and all(
        len(x) == len(cells[0]) and x.isdigit() for x in cells
    )


def _still_few(seen: set[str], cells: pa.Array) -> bool:
    """Add to the distinct cells ``seen`` in a column, and tell whether few of them are words."""
    seen.update(pc.unique(cells)[: max(200 - len(seen), 0)].to_pylist())
    return len(seen) < 6 or sum(not is_figure(x) for x in seen) < 6


def _refuse_late_numbers(table: TextTable, column: int, seen: set[str]) -> None:
    """Measurements that start with a run of some word for a gap must not pass for a label."""
    words = [x for x in table.sample[column] if table.numbers.parse(x) is None]
    if words and table.numbers.is_numeric(list(seen)):
        complaint = table.numbers.complaint(words[0], table.names[column])
        raise InputError(f"{table.place.name} starts with {complaint}")


def _ends_in_sums(source: Source) -> bool:
    """Tell whether the last row is a spreadsheet's totals, which would swamp the data."""
    m, sums = source.shape[0], np.zeros(source.shape[1])
    drain(source, lambda _, block: np.add(sums, np.nansum(block, 0), out=sums), "checking totals")
    last = source.read(slice(m - 1, m), source.all_columns)[0]
    informative = np.isfinite(last) & (last != 0)
    summed = informative & np.isclose(2 * last, sums, rtol=1e-3)
    # Other columns may hold means. But one small whole number can match by chance.
    telling = summed & ((abs(last) >= 20) | (last % 1 != 0))
    return m > 2 and bool(telling.any() or 2 * summed.sum() > informative.sum())


def _unquoted(name: str) -> str:
    """Take off the quote that kept a name from running as a formula."""
    return name[1:] if name[:2] in ("'=", "'+", "'-", "'@") else name


@contextmanager
def _decoding(place: Place) -> Iterator[None]:
    try:
        yield
    except UnicodeDecodeError as error:
        raise ParameterError(
            f"{place.name} is not all {error.encoding} text; name its encoding, as in "
            "encoding='cp1252'",
            "encoding",
        ) from None
