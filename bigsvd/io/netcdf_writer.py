"""Writes a matrix as a NetCDF variable, with its labels as coordinates."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

import numpy as np

from bigsvd.blocks.folded import boxes
from bigsvd.blocks.labels import Coordinate, Labelled
from bigsvd.blocks.source import Array, length
from bigsvd.io.grids import unfolded, unfolded_shape
from bigsvd.io.netcdf import opened
from bigsvd.io.output import densified, drain, in_rows
from bigsvd.io.values import encode_column, encode_values


def write_netcdf(data: Labelled, path: Path) -> None:
    grid, source = unfolded(data), densified(data.source)
    names = _safe_names([*grid.dims, *grid.coords])
    dtype = np.dtype(np.uint8) if source.layout.dtype == bool else source.layout.dtype
    dtype = dtype.newbyteorder("=")  # zarr spells its order out, which netCDF4 warns of
    with opened(str(path), "w") as file:
        for dim, size in zip(grid.dims, grid.shape, strict=True):
            file.createDimension(names[dim], size)
        for name, coordinate in grid.coords.items():
            _write_coordinate(file, names[name], [names[x] for x in coordinate.dims], coordinate)
        fill = np.nan if dtype.kind == "f" else False
        values = file.createVariable("data", dtype, [names[x] for x in grid.dims], fill_value=fill)
        if others := [names[name] for name in grid.coords if name not in grid.dims]:
            values.coordinates = " ".join(others)

    def store(rows: slice, block: Array) -> None:
        # Opened for each block, since the input may be waiting for the same library.
        with opened(str(path), "a") as file:
            for box, place in boxes(unfolded_shape(data.rows), rows):
                shape = (*map(length, box), *grid.shape[len(box) :])
                file["data"][box] = block[place].astype(dtype, copy=False).reshape(shape)

    drain(in_rows(source), store, f"writing {data.name}", copies=2)


def _write_coordinate(file: Any, name: str, dims: list[str], coordinate: Coordinate) -> None:
    values = coordinate.values
    if values.dtype == object:
        import pandas as pd

        stored, encoding = encode_column(pd.Series(values.ravel()).infer_objects())
    else:
        stored, encoding = encode_values(
            values.astype(np.uint8) if values.dtype == bool else values
        )
    variable = file.createVariable(name, str if stored.dtype == object else stored.dtype, dims)
    attrs = {**coordinate.attrs, **encoding.get("cf", {})}
    variable.setncatts({k: v for k, v in attrs.items() if np.asarray(v).dtype.kind in "iufU"})
    variable[...] = stored.reshape(values.shape)


def _safe_names(names: list[str]) -> dict[str, str]:
    safe: dict[str, str] = {}
    for name in dict.fromkeys(names):
        candidate = re.sub(r"\W", "_", name) or "label"
        while candidate in ("data", *safe.values()):
            candidate += "_"
        safe[name] = candidate
    return safe
