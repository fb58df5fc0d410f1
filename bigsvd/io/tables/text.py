"""CSV and its like, parsed once into a copy that sweeps can read quickly."""

from __future__ import annotations

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import compress
from typing import Any

import numpy as np

from bigsvd.blocks.labels import Axis, Labelled
from bigsvd.blocks.source import Array, Source
from bigsvd.errors import InputError, ParameterError
from bigsvd.io.choosing import with_rows
from bigsvd.io.output import drain
from bigsvd.io.places import Place
from bigsvd.io.scratch import Spill
from bigsvd.io.tables.cells import columns_of
from bigsvd.io.tables.labels import TextLabels
from bigsvd.io.tables.parsing import Parser
from bigsvd.io.tables.roles import assign_roles, positions_named
from bigsvd.io.tables.sniffing import sniff
from bigsvd.io.target import note_on
from bigsvd.io.variables import Variable, as_labelled
from bigsvd.options.reading import ReadOptions

log = logging.getLogger("bigsvd")
_JUDGED_CELLS = 30_000
_TOTAL = re.compile(r"(grand )?(totals?|sum)\W*", re.IGNORECASE)


def read_text(place: Place, options: ReadOptions) -> Labelled:
    with _decoding(place):
        note = note_on(place)
        keys = note.get("labels")
        shape = sniff(place, options, True if keys is not None else None)
        places = [place for place, name in enumerate(shape.names) if name]
        names = [_unquoted(shape.names[place]) for place in places]
        sample = shape.sample[: max(_JUDGED_CELLS // len(names), 8)]
        numeric = list(
            map(shape.numbers.fill, compress(columns_of(sample, len(shape.names)), shape.names))
        )
        roles = assign_roles(names, numeric, options, place.name, keys)
        parser = Parser(
            place, shape, [places[i] for i in roles.data], [places[i] for i in roles.labels]
        )
        values, rows, last_label = _spilled(parser, [names[i] for i in roles.labels])
    named = shape.named and note.get("named", True)
    columns = np.array([names[i] for i in roles.data], object) if named else None
    source = as_labelled(values, options, place.name).source
    data = Labelled(source, rows, Axis(source.shape[1], columns), place.name)
    if _TOTAL.fullmatch(last_label) and not note and _ends_in_sums(source):
        log.info("left out the last row of %s, which sums the others", place.name)
        return with_rows(data, ":-1")
    return data


def text_cells(place: Place, options: ReadOptions) -> Iterator[tuple[Any, Any, Array]]:
    """The rows, columns and values of a long table. Its IDs are still text."""
    from bigsvd.io.tables.long import Text

    with _decoding(place):
        shape = sniff(place, options)
        wanted = options.long or []
        places = positions_named(wanted, shape.names, "long", place.name)
        *keys, value = (places[name] for name in wanted)
        for piece in Parser(place, shape, [value], keys).pieces():
            yield Text(piece.texts[0]), Text(piece.texts[1]), piece.values[:, 0]


def _spilled(parser: Parser, names: list[str]) -> tuple[Variable, Axis, str]:
    """The values, the labels, and the text of the last row's labels."""
    name, last_label = parser.place.name, ""
    values, labels = Spill(name, np.float64, (len(parser.numeric),)), TextLabels(name, names)
    for piece in parser.pieces():
        values.append(piece.values)
        if names and len(piece.values):
            labels.append(piece.texts)
            last_label = "".join(column[-1].as_py().strip() for column in piece.texts)
    if not values.size:
        raise InputError(f"{name} has no rows of data")
    rows = Axis(values.size, table=labels.finish() if names else None)
    return Variable(values.finish()), rows, last_label


def _ends_in_sums(source: Source) -> bool:
    """Whether the last row is a spreadsheet's totals, which would swamp the data."""
    m, sums = source.shape[0], np.zeros(source.shape[1])
    drain(source, lambda _, block: np.add(sums, np.nansum(block, 0), out=sums), "checking totals")
    last = source.read(slice(m - 1, m), source.all_columns)[0]
    return m > 2 and bool((np.isclose(2 * last, sums, rtol=1e-3) & (last != 0)).any())


def _unquoted(name: str) -> str:
    """Without the quote that kept a name from running as a formula."""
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
