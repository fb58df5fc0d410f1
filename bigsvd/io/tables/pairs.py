"""A table of (row, column) pairs, whose cells are to be predicted."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import pandas as pd

from bigsvd.errors import ParameterError
from bigsvd.io import faults
from bigsvd.io.places import Place
from bigsvd.io.tables.sniffing import open_text, sniff
from bigsvd.options.reading import ReadOptions


def read_pairs(pairs: Any, row: str, column: str) -> pd.DataFrame:
    """The columns named ``row`` and ``column`` or, if it has neither, its first two."""
    table = _file(pairs) if isinstance(pairs, str | os.PathLike) else pd.DataFrame(pairs)
    if not len(table):
        raise ParameterError("pairs has no rows", "pairs")
    names = [str(name).strip().lower() for name in table.columns]
    found = [names.index(key.lower()) for key in (row, column) if key.lower() in names]
    if len(found) == 1 or len(names) < 2:
        raise ParameterError(f"pairs needs the two columns {row!r} and {column!r}", "pairs")
    table = table.iloc[:, found or [0, 1]].reset_index(drop=True)
    return table.set_axis([row, column if column != row else "column"], axis=1)


def _file(path: str | os.PathLike[str]) -> pd.DataFrame:
    """IDs in a text file stay text, so that 007 is not taken for 7."""
    place = Place.at(path, None)
    with faults.reading(place.name):
        if Path(path).suffix.lower() == ".parquet":
            return pd.read_parquet(path)
        shape = sniff(place, ReadOptions())
        with open_text(place, shape.dialect.encoding) as file:
            table = pd.read_csv(
                file,
                sep=shape.dialect.delimiter,
                skiprows=shape.skip,
                names=shape.names,
                dtype=str,
                skipinitialspace=True,
                keep_default_na=False,
                na_values=[""],
            )
    return table.dropna(how="all")
