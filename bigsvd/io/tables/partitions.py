"""Makes labels of the keys in a table's path, as in ``sales/year=2024/shop=11/part.parquet``."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from itertools import takewhile
from typing import TYPE_CHECKING
from urllib.parse import unquote

from bigsvd.blocks.labels import Axis, Labelled
from bigsvd.io.formats import file_format
from bigsvd.paths import DataPath

if TYPE_CHECKING:
    import pandas as pd

_NULL = "__HIVE_DEFAULT_PARTITION__"


def partition_keys(path: DataPath) -> dict[str, str]:
    """Return the keys and values in the names of the folders just above a table.

    A pipeline's days give none, as their rows keep the labels that they were published with.
    """
    *above, _ = path.fs_path.split("/")
    folders = list(takewhile(lambda name: "=" in name[1:], reversed(above)))[::-1]
    keys = {unquote(key): unquote(value) for key, value in (x.split("=", 1) for x in folders)}
    if not keys or not (kind := file_format(path.fs_path)) or not kind.cells:
        return {}
    generations = replace(path, fs_path="/".join([*above[: -len(folders) - 1], "generations"]))
    if list(keys) == ["date"] and generations.exists():
        return {}
    return {key: value.replace(_NULL, "") for key, value in keys.items()}


def with_partitions(parts: list[Labelled], keys: list[dict[str, str]]) -> list[Labelled]:
    """Give each part its ``keys`` as labels, but for those that it has as columns already."""
    import pyarrow as pa

    from bigsvd.io.tables.labels import typed

    names = dict.fromkeys(name for own in keys for name in own)
    values = typed(pa.table({name: [own.get(name, "") for own in keys] for name in names}))
    keyed = list(parts)
    for number, part in enumerate(parts):
        taken = {*part.rows.titles, *part.columns.headings()}
        if added := [name for name in names if name not in taken]:
            table = partial(_labels, part.rows, values.loc[[number], added])
            keyed[number] = replace(part, rows=replace(part.rows, table=table))
    return keyed


def _labels(rows: Axis, keys: pd.DataFrame, span: slice) -> pd.DataFrame:
    """Return the labels of ``span``, with the one row of ``keys`` repeated beside them."""
    frame = rows.frame(span)
    return frame.join(keys.iloc[[0] * len(frame)].reset_index(drop=True))
