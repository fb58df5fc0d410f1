"""The two axes of a matrix as the dimensions and coordinates of one array."""

from __future__ import annotations

import numpy as np

from bigsvd.blocks.labels import Axis, Coordinate, Grid, Labelled


def unfolded(data: Labelled) -> Grid:
    """Every label is read, and becomes a coordinate."""
    rows, columns = _as_grid(data.rows, "row"), _as_grid(data.columns, "column")
    taken = {*rows.dims, *rows.coords}
    fresh = {x: f"{x}_2" if x in taken else x for x in (*columns.dims, *columns.coords)}
    coords = {
        fresh[name]: Coordinate(tuple(fresh[dim] for dim in x.dims), x.values, x.attrs)
        for name, x in columns.coords.items()
    }
    dims = rows.dims + tuple(fresh[dim] for dim in columns.dims)
    return Grid(dims, rows.shape + columns.shape, {**rows.coords, **coords})


def unfolded_shape(*axes: Axis) -> tuple[int, ...]:
    return tuple(int(n) for x in axes for n in (x.grid.shape if x.grid else [x.size]))


def _as_grid(axis: Axis, dim: str) -> Grid:
    grid = axis.grid or Grid((dim,), (axis.size,))
    coords = dict(grid.coords)
    if axis.names is not None and len(grid.dims) == 1:
        coords.setdefault(grid.dims[0], Coordinate(grid.dims, axis.names))
    for name, column in axis.frame().items() if axis.table else ():
        coords.setdefault(str(name), Coordinate(grid.dims, np.asarray(column).reshape(grid.shape)))
    return Grid(grid.dims, grid.shape, coords)
