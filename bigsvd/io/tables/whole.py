"""A table that holds labels alone, and so is no matrix, read whole."""

from __future__ import annotations

import os

import pandas as pd
import pyarrow as pa

from bigsvd.execution.budget import Budget
from bigsvd.io import faults
from bigsvd.io.formats import extension
from bigsvd.io.paths import DataPath
from bigsvd.io.tables.labels import typed
from bigsvd.io.tables.parsing import TextTable
from bigsvd.options.reading import ReadOptions
from bigsvd.options.running import RunOptions


def read_labels(path: str | os.PathLike[str], header: bool | None = None) -> pd.DataFrame:
    """Parquet, or text in any form that ``read`` takes. A code such as 007 stays text."""
    place = DataPath.at(path, None)
    with faults.reading(place.name):
        if extension(place.name)[0] == "parquet":
            with place.open() as file:
                return pd.read_parquet(file)
        return typed(_text(place, header))


def _text(place: DataPath, header: bool | None) -> pa.Table:
    budget = Budget.on_threads(RunOptions(workers=1))
    table = TextTable(place, ReadOptions(), budget, header)
    if table.dialect.delimiter == " " and extension(place.name)[0] == "csv":
        # It has one column, of several words.
        table = TextTable(place, ReadOptions(delimiter=","), budget, header)
    if header is None and not table.named and not table.column(0)[0]:
        return _text(place, True)  # a header over an index
    places = [at for at, name in enumerate(table.names) if name]
    schema = pa.schema((table.names[at], pa.string()) for at in places)
    batches = [pa.record_batch(texts, schema=schema) for _, texts in table.pieces([], places, [])]
    return pa.Table.from_batches(batches, schema)
