"""Stores the labels of an axis as coordinates that xarray understands, and reads them back."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from bigsvd.blocks.fields import axis_of
from bigsvd.blocks.flattened import InMemory, Stored
from bigsvd.blocks.labels import (
    LABELS_AT_ONCE,
    Axis,
    Coordinate,
    Field,
    Frame,
    Grid,
    descriptive,
    plain_json,
)
from bigsvd.blocks.source import Array, regular_edges, spans
from bigsvd.io.values import decode_column, decode_values, encode_column, encode_values
from bigsvd.io.zarrs.group import OwnStore, StoreWriter


class StoredAxis(NamedTuple):
    """One axis of a matrix as dimensions of a store: several for a grid, and otherwise one."""

    dims: tuple[str, ...]
    shape: tuple[int, ...]
    coordinates: Sequence[str] = ()
    """The names of the arrays of labels that lie along ``dims``."""


def write_axis(
    store: StoreWriter, axis: Axis, dim: str, folder: str = "", shared: dict[str, Any] | None = None
) -> StoredAxis:
    """Write the labels under ``folder``, and describe them in the manifest's ``axes[dim]``.

    ``dim`` also names the dimension, unless the axis has a grid with dimensions of its own.
    Grids that are given the same ``shared``, at first empty, share what has the same name.
    """
    grid, shared = axis.grid, {} if shared is None else shared
    for key in dict.fromkeys([*grid.dims, *grid.coords] if grid else [dim]):
        shared[key] = shared.get(key) or {"array": store.unique_name(key)}
    entry: dict[str, Any] = {"size": axis.size}
    store.manifest.setdefault("axes", {})[dim] = entry
    dims = tuple(shared[x]["array"] for x in (grid.dims if grid else [dim]))
    flat = dims if len(dims) == 1 else (store.unique_name(dim),)  # of the names and the table
    arrays = []
    if grid:
        renamed, coords = dict(zip(grid.dims, dims, strict=True)), {}
        for key, x in grid.coords.items():
            name, attrs = folder + shared[key]["array"], plain_json(descriptive(x.attrs))
            if "dims" not in shared[key]:
                stored = _write_labels(store, name, [renamed[d] for d in x.dims], x.values, attrs)
                shared[key] = {**stored, "dims": x.dims, "attrs": attrs}
            coords[key] = shared[key]
            arrays.append(name)
        entry["grid"] = {"dims": grid.dims, "shape": grid.shape, "coords": coords}
    if axis.names is not None:
        name = folder + (store.unique_name("name") if folder + flat[0] in arrays else flat[0])
        entry["names"] = _write_labels(store, name, flat, axis.names, {})
        arrays += [name] if flat == dims else []
    if axis.table is not None:
        entry["table"] = _write_table(store, axis, flat[0], folder)
        arrays += [column["array"] for column in entry["table"]] if flat == dims else []
    for i, field in enumerate(axis.fields):
        write_axis(store, field.columns, f"{dim}_{i}", folder)
        own = {"name": field.name, "attrs": plain_json(field.attrs)}
        entry.setdefault("fields", []).append(own)
        store.manifest["version"] = 2
    return StoredAxis(dims, grid.shape if grid else (axis.size,), arrays)


def coordinates_attribute(axes: Sequence[StoredAxis]) -> dict[str, str]:
    """Return the attribute that tells xarray the labels of an array that lies along ``axes``."""
    names = [name for axis in axes for name in axis.coordinates if name not in axis.dims]
    return {"coordinates": " ".join(names)} if names else {}


def read_axis(store: OwnStore, dim: str, lazy: bool = True) -> Axis:
    """Undo ``write_axis``. If ``lazy``, the table of labels stays in the store until needed."""
    entry = store.manifest["axes"][dim]
    if "fields" in entry:
        own = (read_axis(store, f"{dim}_{i}", lazy) for i in count())
        return axis_of([Field(x["name"], next(own), x["attrs"]) for x in entry["fields"]])
    axis = Axis(entry["size"], _read_labels(store, entry["names"]) if "names" in entry else None)
    if grid := entry.get("grid"):
        coords = {
            key: Coordinate(tuple(x["dims"]), _read_labels(store, x), x["attrs"])
            for key, x in grid["coords"].items()
        }
        axis = replace(axis, grid=Grid(tuple(grid["dims"]), tuple(grid["shape"]), coords))
    if not (columns := entry.get("table")):
        return axis
    levels = [_read_labels(store, x["categories"]) if "categories" in x else None for x in columns]
    arrays: list[Stored] = [store.array(column["array"]) for column in columns]
    if not lazy:
        arrays = [InMemory(array.whole()) for array in arrays]
    return replace(
        axis, table=partial(_read_table, list(zip(columns, arrays, levels, strict=True)))
    )


def _read_table(columns: list[tuple[Any, Stored, Array | None]], span: slice) -> Frame:
    import pandas as pd

    return pd.DataFrame({x["name"]: decode_column(a.read((span,)), x, c) for x, a, c in columns})


def _write_labels(
    store: StoreWriter, name: str, dims: Sequence[str], values: Array, attrs: Mapping[str, Any]
) -> dict[str, Any]:
    """Write an array of labels whole, and return its entry for the manifest."""
    stored, encoding = encode_values(values)
    attrs = {**attrs, **encoding.get("cf", {})}
    array = _create_labels(store, name, dims, stored.shape, stored.dtype, attrs)
    array[...] = stored
    return {"array": name, **encoding}


def _read_labels(store: OwnStore, entry: Mapping[str, Any]) -> Array:
    return decode_values(store.array(entry["array"]).whole(), entry)


def _write_table(store: StoreWriter, axis: Axis, dim: str, folder: str) -> list[dict[str, Any]]:
    """Write the table's columns, a span of rows at a time, and return their entries."""
    entries, arrays = [], []
    parts = spans(regular_edges(axis.size, LABELS_AT_ONCE))
    wider = _wider_types(axis, parts)
    for span in parts:
        for number, (key, column) in enumerate(axis.frame(span).astype(wider).items()):
            stored, encoding = encode_column(column)
            if span.start == 0:
                name = folder + store.unique_name(str(key))
                attrs = encoding.get("cf", {})
                arrays.append(_create_labels(store, name, [dim], [axis.size], stored.dtype, attrs))
                if encoding["column"] == "category":
                    own = store.unique_name(f"{key}_categories")
                    levels = np.asarray(column.cat.categories)
                    encoding["categories"] = _write_labels(store, folder + own, [own], levels, {})
                entries.append({"name": str(key), "array": name, **encoding})
            arrays[number][span] = stored
    return entries


def _wider_types(axis: Axis, parts: Sequence[slice]) -> dict[Any, Any]:
    """Return a type for each label column whose own changes from span to span.

    A late gap turns integers into floats, and a late category is not among the first ones.
    """
    first: dict[Any, Any] = axis.frame(parts[0]).dtypes.to_dict() if len(parts) > 1 else {}
    seen = {key: {x} for key, x in first.items() if x.kind in "iubf" or x.name == "category"}
    for span in parts[1:] if seen else ():
        dtypes = axis.frame(span).dtypes
        for key, types in seen.items():
            types.add(dtypes[key])
    return {
        key: float if all(x.kind in "iuf" for x in types) else object
        for key, types in seen.items()
        if len(types) > 1
    }


def anndata_attrs(kind: str, version: str = "0.2.0") -> dict[str, Any]:
    """Return the attributes that tell AnnData how an array or a group is encoded."""
    return {"encoding-type": kind, "encoding-version": version}


def _create_labels(
    store: StoreWriter, name: str, dims: Sequence[str], shape: Sequence[int], dtype: Any, attrs: Any
) -> Any:
    """Create a compressed array for labels. In a folder, it is a column of AnnData's obs or var."""
    if "/" in name:
        attrs = {**attrs, **anndata_attrs("string-array" if dtype.kind == "O" else "array")}
    chunks = [min(size, LABELS_AT_ONCE) for size in shape]
    return store.create(name, dims, shape, chunks, dtype, attrs, compressed=True)
