"""CSV and its like, parsed once into a copy that sweeps can read quickly."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa

from bigsvd.blocks.labels import Axis, Labelled
from bigsvd.blocks.source import Array
from bigsvd.errors import InputError, ParameterError
from bigsvd.io.places import Place
from bigsvd.io.scratch import Spill
from bigsvd.io.tables.labels import LabelSpill, TextTypes
from bigsvd.io.tables.parsing import Parser
from bigsvd.io.tables.roles import assign_roles, positions_named
from bigsvd.io.tables.sniffing import column_of, is_numeric, sniff
from bigsvd.io.target import note_on
from bigsvd.io.variables import Variable, as_labelled
from bigsvd.options.reading import ReadOptions

_JUDGED_CELLS = 30_000


def read_text(place: Place, options: ReadOptions) -> Labelled:
    with _decoding(place):
        note = note_on(place)
        keys = note.get("labels")
        shape = sniff(place, options, True if keys is not None else None)
        places = [place for place, name in enumerate(shape.names) if name]
        names = [_unquoted(shape.names[place]) for place in places]
        sample = shape.sample[: max(_JUDGED_CELLS // len(names), 20)]
        numeric = [is_numeric(column_of(sample, place), shape.numbers) for place in places]
        roles = assign_roles(names, numeric, options, place.name, keys)
        parser = Parser(
            place, shape, [places[i] for i in roles.data], [places[i] for i in roles.labels]
        )
        values, rows = _spilled(parser, [names[i] for i in roles.labels])
    named = shape.named and note.get("named", True)
    columns = np.array([names[i] for i in roles.data], object) if named else None
    source = as_labelled(values, options, place.name).source
    return Labelled(source, rows, Axis(source.shape[1], columns), place.name)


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


def _spilled(parser: Parser, names: list[str]) -> tuple[Variable, Axis]:
    name, types = parser.place.name, TextTypes(len(names))
    values, labels = Spill(name, np.float64, (len(parser.numeric),)), LabelSpill(name, types.apply)
    for piece in parser.pieces():
        values.append(piece.values)
        if names:
            types.observe(piece.texts)
            labels.append(pa.table(piece.texts, names))
    if not values.size:
        raise InputError(f"{name} has no rows of data")
    return Variable(values.finish()), Axis(values.size, table=labels.table() if names else None)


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
