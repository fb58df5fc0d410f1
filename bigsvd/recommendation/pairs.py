"""Reads a table of (row, column) pairs, whose cells are to be predicted."""

import os
from collections.abc import Callable
from typing import Any

import pandas as pd

from bigsvd.blocks.labels import UNNAMED
from bigsvd.errors import ParameterError
from bigsvd.io.tables.labels import read_labels


def read_pairs(pairs: Any, row: str, column: str, is_row: Callable[[str], bool]) -> pd.DataFrame:
    """Return the table's columns named ``row`` and ``column``, or its first two if it has neither.

    ``is_row`` tells a row's ID from a header, where both are words.
    """
    table = _table(pairs, is_row)
    if not len(table):
        raise ParameterError("pairs has no rows", "pairs")
    names = [str(name).strip().lower() for name in table.columns]
    found = [names.index(key.lower()) for key in (row, column) if key.lower() in names]
    if len(found) == 1 or len(names) < 2:
        raise ParameterError(f"pairs needs the two columns {row!r} and {column!r}", "pairs")
    indexed = names[0] == UNNAMED and len(names) > 2  # as pandas and R save a table
    table = table.iloc[:, found or ([1, 2] if indexed else [0, 1])].reset_index(drop=True)
    return table.set_axis([row, column if column != row else "column"], axis=1)


def _table(pairs: Any, is_row: Callable[[str], bool]) -> pd.DataFrame:
    if isinstance(pairs, str | os.PathLike):
        table = read_labels(pairs)
        first = str(table.columns[0])
        return read_labels(pairs, False) if not first.isdigit() and is_row(first) else table
    try:
        return pd.DataFrame(pairs)
    except (TypeError, ValueError):
        message = f"pairs={pairs!r:.80} should be a table, its path, or a list of pairs"
        raise ParameterError(message, "pairs") from None
