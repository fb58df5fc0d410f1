"""Writes a matrix as a NetCDF variable, with its labels as coordinates."""

import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from bigsvd.blocks.flattened import boxes
from bigsvd.blocks.labels import Labelled, Quantity, plain_json
from bigsvd.blocks.source import Array, length, regular_edges, spans
from bigsvd.errors import log
from bigsvd.execution.budget import Budget
from bigsvd.execution.orientation import by_rows
from bigsvd.execution.resources import release_memory
from bigsvd.io.grids import unfolded, unfolded_shape, variable_name
from bigsvd.io.netcdf import opened
from bigsvd.io.output import densified, drain
from bigsvd.io.values import encode_column, encode_values

_LABELS_AT_ONCE = 16_384
"""Few, since the library makes several copies of each text."""


def write_netcdf(data: Labelled, path: Path, budget: Budget) -> None:
    """Stream the cells and the rows' labels into a new file, so neither need fit in memory."""
    grid, source = unfolded(data, row_table=False), densified(data.source)
    quantity, name = data.quantity or Quantity(), variable_name(data)
    titles = [x for x in data.rows.titles if x not in grid.coords] if data.rows.table else []
    names = _safe_names([*grid.dims, *grid.coords, *titles], name)
    dims, row_shape = [names[x] for x in grid.dims], unfolded_shape(data.rows)
    dtype = np.dtype(np.uint8) if source.layout.dtype == bool else source.layout.dtype
    dtype = dtype.newbyteorder("=")  # zarr spells its order out, which netCDF4 warns of
    with opened(str(path), "w") as file:
        _set_attributes(file, quantity.file_attrs)
        for dim, size in zip(dims, grid.shape, strict=True):
            file.createDimension(dim, size)
        fill = np.nan if dtype.kind == "f" else False
        values = file.createVariable(name, dtype, dims, fill_value=fill)
        _set_attributes(values, quantity.attrs)
        if others := [names[x] for x in (*titles, *grid.coords) if x not in grid.dims]:
            values.coordinates = " ".join(others)

    def store(rows: slice, block: Array) -> None:
        # Opened for each block, since the input may be waiting for the same library.
        with opened(str(path), "a") as file:
            _write_rows(file[name], row_shape, rows, block.astype(dtype, copy=False))

    drain(by_rows(source, budget, copies=2), store, budget, f"writing {data.name}", copies=2)

    def table(span: slice) -> dict[str, Any]:
        frame = data.rows.frame(span).rename(columns=str)
        return {names[title]: frame[title] for title in titles}

    def coordinate(key: str, span: slice) -> dict[str, Any]:
        return {names[key]: grid.coords[key].values.flat[span]}

    # The labels come last, to reuse the memory that the cells' sweep was planned with.
    release_memory()
    if titles:
        _write_labels(path, dims[: len(row_shape)], row_shape, table, {})
    for key, x in grid.coords.items():
        along = [names[dim] for dim in x.dims]
        _write_labels(path, along, x.values.shape, partial(coordinate, key), x.attrs)


def _write_rows(variable: Any, row_shape: Sequence[int], rows: slice, block: Array) -> None:
    """Store a run of rows in a variable whose first dimensions, ``row_shape``, make the rows."""
    for box, part in boxes(row_shape, rows):
        variable[box] = block[part].reshape(*map(length, box), *variable.shape[len(box) :])


def _write_labels(
    path: Path,
    dims: Sequence[str],
    shape: Sequence[int],
    read: Callable[[slice], Mapping[str, Any]],
    attrs: Mapping[str, Any],
) -> None:
    """Store a variable for each column of labels that ``read`` gives, one span at a time.

    A first pass finds the types, since a late gap turns a column of integers into floats.
    """
    parts = spans(regular_edges(prod(shape), _LABELS_AT_ONCE)) or [slice(0, 0)]
    dtypes: dict[str, np.dtype[Any]] = {}
    time_attrs = {}
    for span in parts:
        for name, labels in read(span).items():
            stored, time_attrs[name] = _encoded(labels)
            dtypes[name] = np.result_type(stored.dtype, dtypes.get(name, stored.dtype))
    with opened(str(path), "a") as file:
        for name, dtype in dtypes.items():
            variable = file.createVariable(name, str if dtype.kind == "O" else dtype, dims)
            _set_attributes(variable, {**attrs, **time_attrs[name]})
    for span in parts:
        for name, labels in read(span).items():
            stored, _ = _encoded(labels, as_text=dtypes[name].kind == "O")
            with opened(str(path), "a") as file:  # closing it empties the library's caches
                _write_rows(file[name], shape, span, stored)


def _encoded(labels: Any, as_text: bool = False) -> tuple[Array, Mapping[str, str]]:
    """Return an array or a Series as numbers or text, with the CF attributes of any times."""
    if isinstance(labels, np.ndarray) and labels.dtype.kind != "O":
        stored, encoding = encode_values(labels)
    else:
        import pandas as pd

        numeric = labels.dtype.name == "category" or labels.dtype.kind in "biuf"
        column = pd.Series(np.asarray(labels) if numeric else labels)
        stored, encoding = encode_column(column.infer_objects())
        if as_text and stored.dtype.kind != "O":
            stored, encoding = encode_column(pd.Series(labels).astype("string"))
    return stored.astype(np.uint8) if stored.dtype == bool else stored, encoding.get("cf", {})


def _set_attributes(node: Any, attrs: Mapping[str, Any]) -> None:
    """Set attributes. A value that NetCDF has no type for, such as a mapping, becomes JSON."""
    for key, value in attrs.items():
        try:
            node.setncattr(key, value)
        except (TypeError, ValueError):
            plain = plain_json({key: value})[key]
            text = plain if isinstance(plain, str) else json.dumps(plain)
            _set_attributes(node, {key: text.encode(errors="replace")})
        except AttributeError:
            log.warning("NetCDF allows no attribute named %r, so it is left out", key)


def _safe_names(names: Iterable[str], taken: str) -> dict[str, str]:
    """Map each of ``names`` to a distinct one that NetCDF allows, other than ``taken``."""
    safe: dict[str, str] = {}
    for name in dict.fromkeys(names):
        candidate = re.sub(r"\W", "_", name) or "label"
        while candidate in (taken, *safe.values()):
            candidate += "_"
        safe[name] = candidate
    return safe
