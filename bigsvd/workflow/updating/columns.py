"""Brings a night's rows into the columns that a model knows, as sensors come and go."""

from dataclasses import replace

import numpy as np

from bigsvd.blocks.labels import Axis, Labelled
from bigsvd.blocks.source import Array
from bigsvd.blocks.views import with_blank_columns
from bigsvd.blocks.widen import in_columns
from bigsvd.decompose.model import Decomposition
from bigsvd.imputation.imputer import Imputer
from bigsvd.matrix import Matrix


def with_columns(rows: Matrix, columns: Axis) -> Matrix:
    """Return ``rows`` in ``columns``, with gaps in those that it lacks."""
    return _holding(rows, in_columns(rows.data, columns))


def without_columns(rows: Matrix, names: list[str]) -> Matrix:
    """Return ``rows`` without these columns; if columns go by position, with gaps in them."""
    own = rows.data.columns
    if not names or not (unwanted := np.isin(own.headings(), names)).any():
        return rows
    if own.names is None:
        return blanked(rows, unwanted)
    return with_columns(rows, Axis(int((~unwanted).sum()), own.names[~unwanted]))


def relabelled(rows: Matrix, imputer: Imputer) -> Matrix:
    """Return ``rows`` with the imputer's labels as labels, so that a blank one is no new sensor."""
    return _holding(rows, imputer.relabelled(rows.data))


def for_model(rows: Matrix, model: Decomposition) -> Matrix:
    """Return ``rows`` in the columns of ``model``, with gaps in those that it found empty."""
    columns = model.preparation.columns or model.columns
    rows = with_columns(rows, columns)
    in_order = columns is model.columns and not columns.grid and rows.shape[1] == columns.size
    dense = not rows.data.source.layout.sparse
    return blanked(rows, model.moments.empty) if in_order and dense else rows


def blanked(rows: Matrix, unwanted: Array) -> Matrix:
    """Return ``rows`` with gaps in the columns that the mask ``unwanted`` marks."""
    if not unwanted.any():
        return rows
    source = with_blank_columns(rows.data.source, unwanted)
    return _holding(rows, replace(rows.data, source=source))


def named(columns: list[str]) -> str:
    """Return the first few of these names, for a message."""
    more = f" and {len(columns) - 5} more" if len(columns) > 5 else ""
    return f"column{'s' * (len(columns) > 1)} {', '.join(map(repr, columns[:5]))}{more}"


def _holding(rows: Matrix, data: Labelled) -> Matrix:
    changed = Matrix(data, rows.attrs)
    changed.opened_from = rows.opened_from
    return changed
