"""Describes a matrix as an n-dimensional array, for the formats that store those.

An axis that was flattened from a grid, such as (lat, lon), gets its dimensions back.
"""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from bigsvd.blocks.fields import separate
from bigsvd.blocks.labels import Axis, Coordinate, Grid, Labelled, descriptive

UNNAMED_VARIABLE = "data"


def variable_name(data: Labelled) -> str:
    """Return the name to store the cells under: their variable's, made safe as a file's name."""
    name = re.sub(r"[^\w .+-]", "_", (data.quantity and data.quantity.name) or "")
    return name[:80].lstrip("_ .+-").rstrip(" .") or UNNAMED_VARIABLE


def with_projection(attrs: Mapping[str, Any], name: Any, of_projection: Any) -> Mapping[str, Any]:
    """Resolve a ``grid_mapping`` to the attributes of the variable ``name``, if there is one."""
    return {**attrs, "grid_mapping": {name: descriptive(of_projection)}} if of_projection else attrs


def projections(attrs: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Undo ``with_projection``: return ``attrs``, and those of the variable that they name."""
    found = attrs.get("grid_mapping", {})
    return {**attrs, **({"grid_mapping": next(iter(found))} if found else {})}, found


def unfolded(data: Labelled, row_table: bool = True) -> Grid:
    """Return the dimensions of the rows and then of the columns, with all labels as coordinates.

    The rows' table of labels, which may be large, is read only if ``row_table``.
    """
    rows = _as_grid(data.rows if row_table else replace(data.rows, table=None), "row")
    columns = _as_grid(data.columns, "column")
    # A name that both axes use, as in a matrix of (lat) by (lat), gets a suffix in the columns.
    taken = {*rows.dims, *rows.coords, *(data.rows.titles if data.rows.table else ())}
    columns = columns.renamed(lambda x: f"{x}_2" if x in taken else x)
    coords = {**rows.coords, **columns.coords}
    return Grid(rows.dims + columns.dims, rows.shape + columns.shape, coords)


def variables(data: Labelled) -> list[Labelled]:
    """Return ``data`` alone, or its variables, so named that they can share one dataset.

    A dimension or a coordinate that differs from an earlier one of its name, such as ``lat``,
    gets its variable's name too: ``lat_wind``.
    """
    parts, meanings = [], dict[str, Any]()
    for name, part in separate(data).items():
        grid, fresh = _as_grid(part.columns, "column"), dict[str, str]()
        sizes = dict(zip(grid.dims, grid.shape, strict=True))
        for key in dict.fromkeys([*grid.dims, *grid.coords]):
            x = grid.coords.get(key)
            own = x and ([fresh.get(dim, dim) for dim in x.dims], x.values.tolist())
            same = meanings.setdefault(key, (sizes.get(key), own)) == (sizes.get(key), own)
            fresh[key] = key if same else f"{key}_{name}"
        columns = Axis(part.columns.size, part.columns.names, grid=grid.renamed(fresh.__getitem__))
        parts.append(replace(part, columns=columns))
    return parts or [data]


def unfolded_shape(*axes: Axis) -> tuple[int, ...]:
    return tuple(int(n) for x in axes for n in (x.grid.shape if x.grid else [x.size]))


def _as_grid(axis: Axis, dim: str) -> Grid:
    grid = axis.grid or Grid((dim,), (axis.size,))
    coords = {key: replace(x, attrs=descriptive(x.attrs)) for key, x in grid.coords.items()}
    if axis.names is not None and len(grid.dims) == 1:
        coords.setdefault(grid.dims[0], Coordinate(grid.dims, axis.names))
    for name, column in axis.frame().items() if axis.table else ():
        coords.setdefault(str(name), Coordinate(grid.dims, np.asarray(column).reshape(grid.shape)))
    return Grid(grid.dims, grid.shape, coords)
