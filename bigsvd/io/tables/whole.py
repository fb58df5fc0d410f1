"""Reads a table of labels alone, which is no matrix, whole into a DataFrame."""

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


def read_labels(url: str | os.PathLike[str], header: bool | None = None) -> pd.DataFrame:
    """Read Parquet, or text in any form that ``read`` takes. A code such as 007 stays text."""
    path, budget = DataPath.at(url), Budget.on_threads(RunOptions(workers=1))
    with faults.reading(path.name):
        if (ending := extension(path.name)[0]) == "parquet":
            with path.open() as file:
                return pd.read_parquet(file)
        table = TextTable(path, ReadOptions(header=header), budget)
        if table.dialect.delimiter == " " and ending == "csv":  # one column, of several words
            table = TextTable(path, ReadOptions(header=header, delimiter=","), budget)
        if header is None and not table.named and not table.sample(0)[0]:
            return read_labels(url, True)  # a header over an index
        used = [j for j, name in enumerate(table.names) if name]
        schema = pa.schema((table.names[j], pa.string()) for j in used)
        batches = [pa.record_batch(texts, schema=schema) for _, texts in table.chunks([], used, [])]
        return typed(pa.Table.from_batches(batches, schema))
