"""A table that holds labels alone, and so is no matrix, read whole."""

from __future__ import annotations

import os

import pandas as pd
import pyarrow as pa

from bigsvd.io import faults
from bigsvd.io.formats import extension
from bigsvd.io.places import Place
from bigsvd.io.tables.labels import TextTypes, as_frame
from bigsvd.io.tables.parsing import Parser
from bigsvd.io.tables.sniffing import sniff
from bigsvd.options.reading import ReadOptions


def read_labels(path: str | os.PathLike[str], header: bool | None = None) -> pd.DataFrame:
    """Parquet, or text in any form that ``read`` takes. A code such as 007 stays text."""
    place = Place.at(path, None)
    with faults.reading(place.name):
        if extension(place.name)[0] == "parquet":
            with place.open() as file:
                return pd.read_parquet(file)
        table = _text(place, header)
    types = TextTypes(table.num_columns)
    types.observe(table.columns)
    return as_frame(types.apply(table))


def _text(place: Place, header: bool | None) -> pa.Table:
    shape = sniff(place, ReadOptions(), header)
    if shape.dialect.delimiter == " " and extension(place.name)[0] == "csv":
        shape = sniff(place, ReadOptions(delimiter=","), header)  # one column, of several words
    if header is None and not shape.named and not shape.sample[0][0].strip():
        return _text(place, True)  # a header over an index
    places = [at for at, name in enumerate(shape.names) if name]
    schema = pa.schema((shape.names[at], pa.string()) for at in places)
    pieces = Parser(place, shape, [], places).pieces()
    return pa.Table.from_batches([pa.record_batch(x.texts, schema=schema) for x in pieces], schema)
