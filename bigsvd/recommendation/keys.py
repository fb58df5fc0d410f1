"""Finds users and items by their IDs."""

from dataclasses import replace
from typing import Any

import numpy as np

from bigsvd.blocks.labels import Axis, Labelled
from bigsvd.blocks.source import Array
from bigsvd.blocks.views import Relocated
from bigsvd.errors import InputError


def in_known_columns(data: Labelled, columns: Axis, drop_unknown: bool) -> Labelled:
    """Move sparse ratings into a model's ``columns``. A column that nobody rated is all gaps."""
    if data.columns.names is None or columns.names is None or data.columns is columns:
        return data
    positions = positions_of(columns, data.columns.names)
    if (positions < 0).any() and not (drop_unknown or columns.chosen):
        unknown = data.columns.describe(int(positions.argmin()))
        raise InputError(f"{data.name} has column {unknown}, which the model lacks; fit it again")
    return replace(data, source=Relocated(data.source, positions, columns.size), columns=columns)


def keys_of(axis: Axis) -> Array:
    """Return what each position is called: its name, or its first label, or else its number."""
    if axis.names is not None:
        return axis.names
    return np.asarray(axis.frame().iloc[:, 0]) if axis.labelled else np.arange(axis.size)


def title_of(axis: Axis, default: str) -> str:
    """Return the name of the column that holds the keys, such as ``user``."""
    return str(axis.frame(slice(0, 1)).columns[0]) if axis.table else default


def positions_of(axis: Axis, wanted: Any) -> Array:
    """Return the position of each key, or -1. Keys of unlike types are compared as text."""
    import pandas as pd

    keys, wanted = pd.Index(keys_of(axis)), pd.Index(wanted)
    if keys.dtype.kind in "iuf" and wanted.dtype.kind not in "iuf":
        wanted = pd.Index(pd.to_numeric(wanted, errors="coerce"))
    elif isinstance(keys, pd.DatetimeIndex) and wanted.dtype.kind == "M":
        times = pd.DatetimeIndex(wanted)
        wanted = times if times.tz and keys.tz else times.tz_localize(keys.tz)
    elif keys.dtype.kind not in "iuf" and keys.dtype != wanted.dtype:
        keys, wanted = keys.astype(str), wanted.astype(str)
    if not keys.is_unique:
        raise InputError(f"the key {keys[keys.duplicated()][0]!r} names more than one row")
    return np.asarray(keys.get_indexer(wanted))


def as_ids(wanted: Any) -> Any:
    """Return one ID or several as a pandas index, with each of them once."""
    import pandas as pd

    return pd.Index([wanted] if np.isscalar(wanted) else list(wanted)).unique()
