"""Reads a land mask, lays it on the cells of a matrix, and finds which of its values mean land."""

import os
from typing import Any

import numpy as np

from bigsvd.blocks.labels import Axis, Coordinate, Grid
from bigsvd.blocks.source import Array
from bigsvd.blocks.units import full_circle
from bigsvd.errors import ParameterError
from bigsvd.imputation.grids.shapes import is_one_map
from bigsvd.io.inputs import expand
from bigsvd.matrix import Matrix, as_matrix
from bigsvd.options.imputing import names_variable
from bigsvd.options.reading import ReadOptions

MOST_CLASSES = 16
"""A mask with more values than this is a share of land or of sea, and is split in the middle."""


def mask_values(given: Any, matrix: Matrix) -> Array:
    """Return the mask's value at each column, shape (n,), or at each cell of a lone map, (m, n)."""
    data = matrix.data
    values, grid = _opened(given, matrix)
    axes = [data.rows, data.columns] if is_one_map(data) else [data.columns]
    if grid is not None:
        places = [_places(dim, grid, axes, data.name) for dim in grid.dims]
        if any(x is not None for x in places):
            for axis in (i for i, x in enumerate(places) if x is None):  # such as time
                first = np.broadcast_to(values.take([0], axis), values.shape)
                if not np.array_equal(values, first, equal_nan=True):
                    raise _error(f"varies along {grid.dims[axis]!r}, and must be one fixed map")
            cells = values[tuple(0 if x is None else x for x in places)]
            return np.broadcast_to(cells, [axis.size for axis in axes])
    shape = [size for axis in axes for size in (axis.grid.shape if axis.grid else [axis.size])]
    sizes, values = [axis.size for axis in axes], values.squeeze()
    if values.shape == tuple(sizes):
        return values
    long = [size for size in shape if size > 1]
    if list(values.shape) != long[-values.ndim :] or not values.ndim:
        raise _error(f"has the shape {values.shape}, but a map of {data.name} has {tuple(shape)}")
    return np.broadcast_to(values, long).reshape(sizes)


def find_land(values: Array, counts: Array) -> Array:
    """Flag the land, given ``mask_values`` and the number of observed cells at each of them.

    Masks differ in whether 1 means land or sea, so land is any value that has far fewer
    observations than another. Failing that, it is True in an array of booleans.
    """
    classes = values
    if len(np.unique(values)) > MOST_CLASSES:
        middle = (np.nanmin(values) + np.nanmax(values)) / 2
        classes = np.where(np.isnan(values), np.nan, values > middle)
    kinds, numbers = np.unique(classes.ravel(), return_inverse=True)
    density = np.bincount(numbers, counts.ravel()) / np.bincount(numbers)
    land = density < density.max() / 4
    if len(kinds) > 1 and not land.any():
        if values.dtype != bool:
            raise _error(
                "does not show which of its values is land, since the data has observations on "
                "all of them; give an array of booleans that is True on land"
            )
        return np.array(values)
    return np.asarray(land[numbers].reshape(values.shape))


def _opened(given: Any, matrix: Matrix) -> tuple[Array, Grid | None]:
    """Return the mask as an array of its own shape, with its dimensions if they have names."""
    data, (origin, storage) = matrix.data, matrix.opened_from or (None, None)
    if hasattr(given, "dims") and hasattr(given, "values"):  # xarray
        coords = {k: Coordinate(x.dims, x.values, x.attrs) for k, x in given.coords.items()}
        return np.asarray(given.values), Grid(given.dims, given.shape, coords)
    if not isinstance(given, str | os.PathLike | Matrix):
        if (values := np.asarray(given)).dtype.kind not in "biuf":
            raise _error("should be a variable's name, a path, or an array of numbers or booleans")
        return values, None
    variable = str(given) if names_variable(given) else None
    if variable and data.columns.grid and variable in data.columns.grid.coords:
        flat = data.columns.grid.flat(variable, np.arange(data.columns.size))
        return flat, None
    if variable:
        if origin is None:
            raise _error(f"names a variable, but {data.name} is no file or Dataset that has others")
        given = origin if hasattr(origin, "data_vars") else expand(origin, storage)[0]
    try:
        mask = as_matrix(given, ReadOptions(variable=variable, storage_options=storage))
    except ParameterError as error:
        raise _error(f"cannot be read: {error}") from None
    values, rows, columns = mask.to_numpy(), mask.data.rows.grid, mask.data.columns.grid
    if mask.data.source.layout.stored_dtype == np.dtype(bool):
        values = values > 0
    if rows is None or columns is None:
        return values.reshape(-1, *(columns.shape if columns else values.shape[1:])), None
    grid = Grid(
        rows.dims + columns.dims, rows.shape + columns.shape, {**rows.coords, **columns.coords}
    )
    return values.reshape(grid.shape), grid


def _places(dim: str, mask: Grid, axes: list[Axis], name: str) -> Array | None:
    """Return each cell's position along one dimension of the mask, or None if the data lacks it."""
    size = mask.shape[mask.dims.index(dim)]
    for number, axis in enumerate(axes):
        grid, cells = axis.grid, np.arange(axis.size)
        if grid is None or dim.startswith("dim_"):  # Such names only count the dimensions.
            continue
        if (
            dim in grid.coords
            and dim in mask.coords
            and mask.coords[dim].values.dtype.kind in "iuf"
        ):
            places = _matched(dim, mask.coords[dim], grid.flat(dim, cells), name)
        elif dim in grid.dims:
            if size != (own := grid.shape[grid.dims.index(dim)]):
                raise _error(f"has {size} cells along {dim!r}, but {name} has {own}")
            places = np.unravel_index(cells, grid.shape)[grid.dims.index(dim)]
        else:
            continue
        return places[:, None] if number < len(axes) - 1 else places
    return None


def _matched(dim: str, known: Coordinate, wanted: Array, name: str) -> Array:
    """Find coordinates in the mask's, which may run the other way or use other longitudes."""
    distinct, numbers = np.unique(wanted.astype(float), return_inverse=True)
    values, circle = known.values.astype(float), full_circle(dim, known.attrs)
    step, places = np.median(np.abs(np.diff(values))) if len(values) > 1 else 1, []
    for value in distinct:
        apart = values - value
        apart = np.abs((apart + circle / 2) % circle - circle / 2 if circle else apart)
        if not apart.min() <= step / 20:
            raise _error(f"has no {dim}={value:g}, which {name} has; put it on the same grid")
        places.append(apart.argmin())
    return np.asarray(np.array(places)[numbers])


def _error(fault: str) -> ParameterError:
    return ParameterError(f"land_mask {fault}", "land_mask")
