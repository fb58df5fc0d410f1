"""Anything that a user has, as a labelled source."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from bigsvd.blocks.labels import Axis, Labelled
from bigsvd.blocks.stack import stacked
from bigsvd.blocks.views import WithGaps, transposed
from bigsvd.errors import InputError, ParameterError
from bigsvd.execution.budget import Budget
from bigsvd.io import faults
from bigsvd.io.choosing import positions_named, with_columns, with_rows
from bigsvd.io.formats import ZARR, Format, file_format, format_of, imported
from bigsvd.io.inputs import expand
from bigsvd.io.maps import one_row_each
from bigsvd.io.objects import holds_arrays, read_object
from bigsvd.io.paths import DataPath
from bigsvd.io.stamps import unchanged
from bigsvd.io.tables.partitions import keyed_cells, partition_keys, with_partitions
from bigsvd.options.reading import ReadOptions, listed


def read(value: Any, options: ReadOptions, budget: Budget) -> Labelled:
    """Columns are chosen in each part, so that parts may differ in the others; then rows."""
    parts = one_row_each(list(_parts(value, options, budget.local())))
    parts = [with_columns(_marked(part, options), options.columns) for part in parts]
    more = f"{parts[0].name} and {len(parts) - 1} more"
    data = with_rows(stacked(parts, more), options.where)
    if options.absent == "missing" and not data.source.layout.absent_missing:
        raise ParameterError(
            f"absent='missing' is for sparse data, and {data.name} is dense; to make its zeros "
            "gaps, pass missing=0",
            "absent",
        )
    if options.missing is not None and data.source.layout.sparse and not options.long:
        raise ParameterError(f"missing= is for dense data, and {data.name} is sparse", "missing")
    if options.transpose:
        columns = _named(data.rows)
        return replace(data, source=transposed(data.source), rows=data.columns, columns=columns)
    return data


def _marked(data: Labelled, options: ReadOptions) -> Labelled:
    """Make gaps of the markers that ``missing`` gives for single columns."""
    if not isinstance(options.missing, dict):
        return data
    known = options.long or data.columns.headings()
    places = positions_named(list(options.missing), known, "missing", data.name)
    if data.source.layout.sparse:
        return data
    markers = {place: options.numeric_markers(name) for name, place in places.items()}
    return replace(data, source=WithGaps(data.source, markers))


def _named(rows: Axis) -> Axis:
    """Rows that are to be columns take their names from the first label that tells them apart."""
    if rows.names is not None or rows.table is None:
        return rows
    keys = (column for _, column in rows.frame().items() if column.is_unique and not column.hasnans)
    return replace(rows, names=next(map(np.asarray, keys), None))


def _parts(value: Any, options: ReadOptions, budget: Budget) -> Iterator[Labelled]:
    several = isinstance(value, list | tuple) and all(map(_is_matrix, value))
    if isinstance(value, Labelled):
        _refuse_rereading(value, options)
        yield value
    elif _is_path(value) or (several and all(map(_is_path, value))):
        places = [
            DataPath.at(x, options.storage_options) for x in expand(value, options.storage_options)
        ]
        alone = (
            _is_path(value)
            and places[0].fs_path == DataPath.at(value, options.storage_options).fs_path
        )
        keys = [{} if alone else partition_keys(place) for place in places]
        with unchanged([x for x in places if file_format(x.name) not in (None, ZARR)]):
            yield from _files(places, keys, options, budget)
    elif several:
        for item in value:
            yield from _parts(item, options, budget)
    elif options.long and not hasattr(value, "columns"):
        raise ParameterError("long= is for tables: CSV, Parquet or a DataFrame", "long")
    else:
        yield read_object(value, options, budget)


def _refuse_rereading(data: Labelled, options: ReadOptions) -> None:
    text = ("header", "delimiter", "decimal", "encoding", "skip_rows", "quote")
    keys = ("variable", "rows", "labels", "missing", "valid_range", "long", *text)
    late = [key for key in keys if getattr(options, key) is not None]
    if options.absent and (options.absent == "missing") != data.source.layout.absent_missing:
        late.append("absent")
    if late:
        raise ParameterError(
            f"{late[0]}= has no effect on {data.name}, which is read already; give it to read",
            late[0],
        )


def _files(
    places: list[DataPath], keys: list[dict[str, str]], options: ReadOptions, budget: Budget
) -> list[Labelled]:
    """Read each file. ``keys`` has the partition keys of each."""
    if options.long:
        from bigsvd.io.tables.long import read_long

        name = places[0].name + f" and {len(places) - 1} more" * (len(places) > 1)
        files = zip(places, keys, strict=True)
        cells = (
            x
            for place, own in files
            for x in keyed_cells(partial(_cells, place, budget=budget), own, options)
        )
        with faults.reading(name):
            return [read_long(cells, options, name)]
    if any(keys) and options.labels is not None:
        options = replace(options, labels=[x for x in listed(options.labels) if x not in keys[0]])
    parts = []
    for place in places:
        with faults.reading(place.name):
            parts.append(imported(_format(place).reader)(place, options, budget.remeasured()))
    return with_partitions(parts, keys) if any(keys) else parts


def _cells(place: DataPath, options: ReadOptions, budget: Budget) -> Iterator[Any]:
    with faults.reading(place.name):
        if (cells := _format(place).cells) is None:
            raise ParameterError(f"long= is for tables, and {place.name} is not one", "long")
        yield from imported(cells)(place, options, budget.remeasured())


def _format(place: DataPath) -> Format:
    kind = format_of(place)
    if kind is not ZARR and place.size() == 0:
        raise InputError(f"{place.name} is empty")
    return kind


def _is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


def _is_matrix(value: Any) -> bool:
    whole = _is_path(value) or isinstance(value, Labelled) or holds_arrays(value)
    return whole or getattr(value, "ndim", 0) > 1
