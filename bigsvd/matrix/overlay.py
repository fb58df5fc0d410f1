"""Lays a fixed map, such as a land mask or cell areas, on the cells of a matrix by coordinates."""

import os
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from bigsvd.blocks.geography import coordinate_named
from bigsvd.blocks.labels import Axis, Coordinate, Grid, Labelled, Quantity
from bigsvd.blocks.regions import INDEX
from bigsvd.blocks.source import Array
from bigsvd.blocks.units import full_circle
from bigsvd.errors import ParameterError
from bigsvd.io.inputs import expand
from bigsvd.io.maps import FILE
from bigsvd.matrix.matrix import Matrix, as_matrix
from bigsvd.options.reading import ReadOptions, file_and_variable


@dataclass(frozen=True, eq=False)
class Overlay:
    """The array that was given for ``parameter``, in its own shape."""

    parameter: str
    values: Array
    grid: Grid | None = None
    """Its dimensions, if they have names."""
    quantity: Quantity | None = None

    def on(self, axes: list[Axis], name: str) -> Array:
        """Return its value at each cell of the input ``name``, with a dimension for each axis."""
        values, grid, sizes = self.values, self.grid, [axis.size for axis in axes]
        places = [self._places(dim, axes, name) for dim in grid.dims] if grid else []
        if grid and any(x is not None for x in places):
            for axis in (i for i, x in enumerate(places) if x is None):  # such as time
                first = np.broadcast_to(values.take([0], axis), values.shape)
                if not np.array_equal(values, first, equal_nan=True):
                    raise self.error(f"varies along {grid.dims[axis]!r}, and must be one fixed map")
            return np.broadcast_to(values[tuple(0 if x is None else x for x in places)], sizes)
        shape = [size for axis in axes for size in (axis.grid.shape if axis.grid else [axis.size])]
        if grid is None and values.ndim == len(shape):
            with suppress(ValueError):  # as NumPy would, for a column of latitudes' weights
                return np.broadcast_to(values, shape).reshape(sizes)
        values, long = values.squeeze(), [size for size in shape if size > 1]
        if values.shape == tuple(sizes):
            return values
        dims = [x for x in grid.dims if x in grid.coords and x != FILE] if grid else []
        if dims and (own := axes[-1].grid) and {*own.dims} & {*own.coords}:
            raise self.error(f"lies along {dims}, but {name} along {[*own.dims]}; rename them")
        if list(values.shape) != long[-values.ndim :] or not values.ndim:
            fault = f"has the shape {values.shape}, but a map of {name} has {tuple(shape)}"
            raise self.error(fault)
        return np.broadcast_to(values, long).reshape(sizes)

    def error(self, fault: str) -> ParameterError:
        return ParameterError(f"{self.parameter} {fault}", self.parameter)

    def _places(self, dim: str, axes: list[Axis], name: str) -> Array | None:
        """Return each cell's position along one of its dimensions, or None if the data lacks it."""
        assert self.grid is not None
        size, known = self.grid.shape[self.grid.dims.index(dim)], self.grid.coords.get(dim)
        for number, axis in enumerate(axes):
            grid, cells = axis.grid or Grid((), ()), np.arange(axis.size)
            key = coordinate_named(grid, dim)
            own = grid.coords.get(key)
            if known and axis.names is not None and known.values.dtype.kind in "OU" and dim != FILE:
                places = self._by_name(dim, known, axis.names, name)
            elif dim.startswith("dim_"):  # Such names only count the dimensions.
                continue
            elif own and known and known.values.dtype.kind in "iuf":
                places = self._by_value(dim, known, grid.flat(key, cells), name)
            elif key not in grid.dims:
                continue
            elif size == (count := grid.shape[grid.dims.index(key)]):
                places = np.unravel_index(cells, grid.shape)[grid.dims.index(key)]
            elif own and own.attrs == INDEX and own.values.max() < size:
                places = grid.flat(key, cells)
            else:
                raise self.error(f"has {size} cells along {dim!r}, but {name} has {count}")
            return places[:, None] if number < len(axes) - 1 else places
        return None

    def _by_name(self, dim: str, known: Coordinate, wanted: Array, name: str) -> Array:
        positions = {str(x): i for i, x in enumerate(known.values)}
        if absent := [x for x in map(str, wanted) if x not in positions]:
            raise self.error(f"has no {dim}={absent[0]}, which {name} has")
        return np.array([positions[str(x)] for x in wanted])

    def _by_value(self, dim: str, known: Coordinate, wanted: Array, name: str) -> Array:
        """Find coordinates in its own, which may run the other way or use other longitudes."""
        distinct, numbers = np.unique(wanted.astype(float), return_inverse=True)
        values, circle = known.values.astype(float), full_circle(dim, known.attrs)
        step = np.median(np.abs(np.diff(np.sort(values)))) if len(values) > 1 else 1
        if circle:  # A hair under 0 is rounding.
            values, found = ((x + step / 20) % circle for x in (values, distinct))
        else:
            found = distinct
        order = np.argsort(values, kind="stable")
        places = order[np.searchsorted((values[order][1:] + values[order][:-1]) / 2, found)]
        if (far := ~(np.abs(values[places] - found) <= step / 20)).any():
            fault = f"has no {dim}={distinct[far.argmax()]:g}, which {name} has"
            raise self.error(f"{fault}; put it on the same grid")
        return np.asarray(places[numbers])


def overlay(parameter: str, given: Any, data: Labelled, opened_from: Any) -> Overlay:
    """Open an array, a file, a file's variable, or another variable of what ``data`` came from."""
    origin, storage = opened_from or (None, None)
    result = Overlay(parameter, np.empty(0))
    if hasattr(given, "dims") and hasattr(given, "shape"):  # xarray
        coords = {k: Coordinate(x.dims, x.values, x.attrs) for k, x in given.coords.items()}
        return Overlay(parameter, np.asarray(given.values), Grid(given.dims, given.shape, coords))
    if not isinstance(given, str | os.PathLike | Matrix):
        if (values := np.asarray(given)).dtype.kind not in "biuf":
            raise result.error("should be a variable's name, a path, or an array of numbers")
        return Overlay(parameter, values)
    file, variable = (given, None) if isinstance(given, Matrix) else file_and_variable(given)
    if file is None and (grid := data.columns.grid) and variable in grid.coords:
        return Overlay(parameter, grid.flat(str(variable), np.arange(data.columns.size)))
    if file is None:
        if origin is None:
            fault = f"names a variable, {variable!r}, but {data.name} is no file or Dataset"
            raise result.error(f"{fault} that has others")
        file = origin if hasattr(origin, "data_vars") else expand(origin, storage)[0]
    rows = None if isinstance(file, Matrix) else FILE  # As one row, it may have one dimension.
    try:
        read = as_matrix(file, ReadOptions(variable, rows, storage_options=storage))
    except ParameterError as error:
        if error.parameter != "rows":
            raise result.error(f"cannot be read: {error}") from None
        read = as_matrix(file, ReadOptions(variable, storage_options=storage))
    values, down, across = read.to_numpy(), read.data.rows.grid, read.data.columns.grid
    if read.data.source.layout.stored_dtype == np.dtype(bool):
        values = values > 0
    if down is None or across is None:
        shape = across.shape if across else values.shape[1:]
        return Overlay(parameter, values.reshape(-1, *shape))
    coords = {**down.coords, **across.coords}
    grid = Grid(down.dims + across.dims, down.shape + across.shape, coords)
    return Overlay(parameter, values.reshape(grid.shape), grid, read.data.quantity)
