"""A table that holds labels alone, and so is no matrix, read whole."""

from __future__ import annotations

import os
from itertools import islice

import pandas as pd
import pyarrow as pa

from bigsvd.errors import InputError
from bigsvd.io import faults
from bigsvd.io.formats import extension
from bigsvd.io.places import Place
from bigsvd.io.tables.labels import TextTypes, as_frame
from bigsvd.io.tables.sniffing import open_text, sniff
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
    columns: dict[int, list[str]] = {at: [] for at, name in enumerate(shape.names) if name}
    needed = max(columns) + 1
    with open_text(place, shape.dialect.encoding) as file:
        lines = (line.removeprefix("\ufeff") for line in islice(file, shape.skip, None))
        for line, row in shape.dialect.rows(lines):
            if not any(map(str.strip, row)):
                continue
            if len(row) < needed or any(map(str.strip, row[needed:])):
                if shape.numbers.is_remark(row):
                    continue
                raise InputError(
                    f"line {shape.skip + line} of {place.name} has {len(row)} cells where the "
                    f"table has {needed}"
                )
            for at, cells in columns.items():
                cells.append(row[at])
    arrays = [pa.array(cells, pa.string()) for cells in columns.values()]
    return pa.table(arrays, [shape.names[at] for at in columns])
