"""Tells from a table's first lines whether it has one rating, count or click on each."""

import re
from collections.abc import Mapping, Sequence
from itertools import count
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from bigsvd.execution.context import budget_for
from bigsvd.io.faults import reading as naming_faults
from bigsvd.io.formats import extension
from bigsvd.io.inputs import expand
from bigsvd.io.tables.labels import typed
from bigsvd.io.tables.parsing import TextTable
from bigsvd.matrix import Matrix
from bigsvd.options.reading import ReadOptions
from bigsvd.paths import DataPath
from bigsvd.recommendation.feedback import Feedback

_USER = re.compile("user|customer|member|person|visitor|session|client|^uid$", re.IGNORECASE)
_DOCUMENT = re.compile("doc", re.IGNORECASE)
_ITEM = re.compile("item|product|movie|film|track|song|artist|book|article|sku|isbn", re.IGNORECASE)
_TIME = re.compile("time|date|^ts$", re.IGNORECASE)
_COUNT = re.compile("^n$|count$|counts|freq|qty|quantity|plays|clicks", re.IGNORECASE)
_UNIX_SECONDS = 6e8, 4e9
FEWEST_IDS = 10
"""Columns with no names, and no values beside them, are keys only if each has so many IDs."""


def lines_of_matrix(head: Matrix) -> pd.DataFrame:
    """Return the labels and cells of ``head`` as a table, under the names that ``long`` takes."""
    labels = head.data.rows.frame().rename(columns=str)
    unnamed = (name for name in map(str, count()) if name not in labels)
    names = [str(x) for x in head.columns or ()] or [next(unnamed) for _ in range(head.shape[1])]
    table = pd.concat([labels, pd.DataFrame(head.to_numpy(), columns=names)], axis=1)
    return table if head.columns else table.sort_index(axis=1)


def options_for_labels(inputs: Sequence[str], reading: Mapping[str, Any]) -> dict[str, Any]:
    """Return ``long_options`` for files that cannot be read as they are, for lack of numbers."""
    options = ReadOptions(**reading)
    path = DataPath.at(expand(list(inputs), options.storage_options)[0], options.storage_options)
    with naming_faults(path.name):
        if extension(path.name)[0] == "parquet":
            from pyarrow.parquet import ParquetFile

            with path.open() as file:
                batches = ParquetFile(file).iter_batches()
                return next((long_options(x.to_pandas(), ()) for x in batches), {})
        text = TextTable(path, options, budget_for(local=True))
        names = [text.names[j] for j in text.used]
        chunks = (pa.table(cells, names=names) for _, cells in text.chunks([], text.used))
        table = next(map(typed, chunks), pd.DataFrame())
    # Among words, a header cannot be told from data, except that data comes again.
    if options.header is None and any((table[name] == name).any() for name in table):
        found = long_options(table.set_axis([str(j) for j in text.used], axis=1), ())
        return found and {**found, "header": False}
    return long_options(table, ())


def long_options(table: pd.DataFrame, numeric: Sequence[str]) -> dict[str, Any]:
    """Return the options to read a long table with, or none if these lines are not of one.

    ``numeric`` names the columns that were read as data, and so may be measurements.
    """
    names = [x for i, x in enumerate(table.columns) if not _is_time(table[x], i)]
    users = [x for x in names if _USER.search(x) or _DOCUMENT.search(x)]
    items = [x for x in names if _ITEM.search(x) and x not in users[:1]]
    if users and items:  # Other labels, such as a title or a kind of event, are passed over.
        keys = [users[0], items[0]]
        values = [x for x in names if x in numeric and x not in keys]
    else:
        if table.shape[1] == 3 and table.columns[-1] in names:  # A time before a value is a key.
            names = list(table.columns)
        keys, values = sorted(names[:2], key=lambda name: name not in users), names[2:]
    if len(keys) < 2 or len(values) > 1 or not {*values} <= {*numeric}:
        return {}
    ids = table[keys]
    if any((ids[x] % 1 != 0).any() for x in keys if x in numeric):
        return {}
    if not ids.nunique().between(2, 0.8 * len(ids)).all():  # In a long table each key repeats.
        return {}
    repeats = int(ids.duplicated().sum())
    if not values:
        unnamed = keys[0].isdigit() and ids.nunique().min() >= FEWEST_IDS
        crossed = len(ids) - repeats > 1.2 * ids.nunique().max()  # not one item for each user
        return {"long": keys} if crossed and (keys[0] in users or unnamed or not numeric) else {}
    cells = table[values[0]].to_numpy()
    counts = _COUNT.search(values[0]) or Feedback.of(cells, True).kind != "ratings"
    if repeats > 0.1 * len(ids) and not (counts and keys[0] in users):
        return {}
    # Unless their names say that they are keys, pairs must repeat far less than by chance.
    named = keys[0] in users or not {*keys} & {*numeric}
    two_lines_match = [np.sum(ids[x].value_counts(normalize=True) ** 2) for x in keys]
    if not named and len(ids) ** 2 / 2 * np.prod(two_lines_match) <= 10 * (repeats + 1):
        return {}
    long = {"long": [*keys, *values]}
    if _COUNT.search(values[0]) or (counts and holds_choices(long)):
        return {**long, "absent": "zero", "duplicates": "sum"}
    rated_again = {"duplicates": "last"} if repeats and holds_choices(long) else {}
    return {**long, "absent": "missing", **rated_again}


def holds_choices(reading: Mapping[str, Any]) -> bool:
    """Return whether these options read users' choices, and not, say, counts of words."""
    if not (long := reading.get("long")) or _DOCUMENT.search(long[0]):
        return False
    return bool(len(long) == 2 or long[0].isdigit() or _USER.search(long[0]))


def _is_time(column: "pd.Series[Any]", position: int) -> bool:
    """Tell a column of times by its name or type, or if it has no name, by its Unix times."""
    name = str(column.name)
    if not name.isdigit() or column.dtype.kind not in "iuf":
        return column.dtype.kind == "M" or bool(_TIME.search(name))
    return position >= 2 and any((column / x).between(*_UNIX_SECONDS).all() for x in (1, 1000))
