"""Stores the labels of an axis as coordinates that xarray understands, and reads them back."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from bigsvd.blocks.labels import LABELS_AT_ONCE, Axis, Coordinate, Grid, descriptive, plain_json
from bigsvd.blocks.source import Array, regular_edges, spans
from bigsvd.io.values import decode_column, decode_values, encode_column, encode_values
from bigsvd.io.zarrs.group import Draft, Written

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class StoredAxis:
    dims: tuple[str, ...]
    shape: tuple[int, ...]
    coordinates: list[str]
    """The arrays that lie along ``dims``."""
    entry: dict[str, Any]
    """What ``read_axis`` needs."""


def write_axis(draft: Draft, axis: Axis, dim: str, folder: str = "") -> StoredAxis:
    """``dim`` names the dimension, unless the axis has a grid. Arrays go under ``folder``."""
    grid, entry = axis.grid, dict[str, Any](size=axis.size)
    dims = tuple(draft.unused(x) for x in (grid.dims if grid else [dim]))
    flat = dims if len(dims) == 1 else (draft.unused(dim),)
    arrays = []
    if grid:
        renamed, coords = dict(zip(grid.dims, dims, strict=True)), {}
        for key, x in grid.coords.items():
            name = folder + (renamed.get(key) or draft.unused(key))
            attrs = plain_json(descriptive(x.attrs))
            stored = _put(draft, name, [renamed[d] for d in x.dims], x.values, attrs)
            coords[key] = {**stored, "dims": x.dims, "attrs": attrs}
            arrays.append(name)
        entry["grid"] = {"dims": grid.dims, "shape": grid.shape, "coords": coords}
    if axis.names is not None:
        name = folder + (draft.unused("name") if folder + flat[0] in arrays else flat[0])
        entry["names"] = _put(draft, name, flat, axis.names, {})
        arrays += [name] if flat == dims else []
    if axis.table is not None:
        entry["table"] = _put_table(draft, axis, flat[0], folder)
        arrays += [column["array"] for column in entry["table"]] if flat == dims else []
    return StoredAxis(dims, grid.shape if grid else (axis.size,), arrays, entry)


def coordinates_attribute(axes: Sequence[StoredAxis]) -> dict[str, str]:
    """Tells xarray which arrays label an array that lies along ``axes``."""
    names = [name for axis in axes for name in axis.coordinates if name not in axis.dims]
    return {"coordinates": " ".join(names)} if names else {}


def read_axis(store: Written, entry: Mapping[str, Any], lazy: bool = True) -> Axis:
    """Unless ``lazy``, the axis no longer needs the store."""
    axis = Axis(entry["size"], _get(store, entry["names"]) if "names" in entry else None)
    if grid := entry.get("grid"):
        coords = {
            key: Coordinate(tuple(x["dims"]), _get(store, x), x["attrs"])
            for key, x in grid["coords"].items()
        }
        axis = replace(axis, grid=Grid(tuple(grid["dims"]), tuple(grid["shape"]), coords))
    if not (columns := entry.get("table")):
        return axis
    categories = [_get(store, x["categories"]) if "categories" in x else None for x in columns]
    arrays = [store.array(column["array"]) for column in columns]
    held = None if lazy else [array.whole() for array in arrays]

    def table(span: slice) -> pd.DataFrame:
        import pandas as pd

        values = [x[span] for x in held] if held else [x.read((span,)) for x in arrays]
        parts = zip(columns, values, categories, strict=True)
        return pd.DataFrame({x["name"]: decode_column(v, x, c) for x, v, c in parts})

    return replace(axis, table=table)


def _put(
    draft: Draft, name: str, dims: Sequence[str], values: Array, attrs: Mapping[str, Any]
) -> dict[str, Any]:
    stored, encoding = encode_values(values)
    chunks = [min(size, LABELS_AT_ONCE) for size in stored.shape]
    attrs = _described(name, stored, {**attrs, **encoding.get("cf", {})})
    draft.create(name, dims, stored.shape, chunks, stored.dtype, attrs, True)[...] = stored
    return {"array": name, **encoding}


def _get(store: Written, entry: Mapping[str, Any]) -> Array:
    return decode_values(store.array(entry["array"]).whole(), entry)


def _put_table(draft: Draft, axis: Axis, dim: str, folder: str) -> list[dict[str, Any]]:
    """Write the label columns one span at a time."""
    entries, arrays = [], []
    parts = list(spans(regular_edges(axis.size, LABELS_AT_ONCE)))
    wider = _wider_types(axis, parts)
    for span in parts:
        for number, (key, column) in enumerate(axis.frame(span).astype(wider).items()):
            stored, encoding = encode_column(column)
            if span.start == 0:
                name = folder + draft.unused(str(key))
                attrs = _described(name, stored, encoding.get("cf", {}))
                shape, chunks = [axis.size], [span.stop]
                arrays.append(draft.create(name, [dim], shape, chunks, stored.dtype, attrs, True))
                entries.append({"name": str(key), "array": name, **encoding})
                if encoding["column"] == "category":
                    levels, kinds = draft.unused(f"{key}_categories"), column.cat.categories
                    entries[-1]["categories"] = _put(
                        draft, folder + levels, [levels], np.asarray(kinds), {}
                    )
            arrays[number][span] = stored
    return entries


def _wider_types(axis: Axis, parts: Sequence[slice]) -> dict[Any, Any]:
    """A type for each label column whose own changes from span to span.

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


def _described(name: str, stored: Array, attrs: Mapping[str, Any]) -> dict[str, Any]:
    """An array in a folder is a column of an AnnData table, and must say how it is encoded."""
    kind = "string-array" if stored.dtype.kind == "O" else "array"
    return {
        **attrs,
        **({"encoding-type": kind, "encoding-version": "0.2.0"} if "/" in name else {}),
    }
