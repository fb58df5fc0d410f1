"""Decides whether a variable with no time dimension is a matrix, or one row of a series.

A file may hold one map, such as a day's temperatures by latitude and longitude. Read alone, it is a
matrix of latitudes by longitudes. Read with the other days, each map is flattened into one row.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod

import numpy as np

from bigsvd.blocks.flattened import Flattened, Stored
from bigsvd.blocks.labels import Axis, Coordinate, Grid, Labelled
from bigsvd.blocks.source import Source
from bigsvd.io.variables import Variable, as_labelled
from bigsvd.options.reading import ReadOptions, listed

FILE = "file"
"""The rows' dimension, for maps that state no time."""
_GEOGRAPHIC = ("lat", "latitude", "lon", "longitude", "rlat", "rlon")


@dataclass(frozen=True, eq=False)
class Map:
    """A variable with no time dimension, which may be one of a series."""

    variable: Variable
    cells: Stored
    """The variable's array, decoded."""
    name: str

    @cached_property
    def grid(self) -> Grid:
        """The map's dimensions, with every coordinate along them."""
        along = {key: x for key, x in self._coords.items() if x.dims}
        return Grid(self.variable.dims or (), self.cells.shape, along)

    @cached_property
    def scalars(self) -> dict[str, Coordinate]:
        return {key: x for key, x in self._coords.items() if not x.dims}

    @property
    def times(self) -> list[str]:
        """The names of the scalar coordinates that are times, with ``time`` itself first."""
        times = [key for key, x in self.scalars.items() if _is_time(key, x)]
        return sorted(times, key=lambda key: key != "time")

    @cached_property
    def _coords(self) -> dict[str, Coordinate]:
        return {**self.variable.coords, **{k: load() for k, load in self.variable.loaders.items()}}

    def as_row(self, dim: str, labels: Sequence[str]) -> Labelled:
        """Return a matrix of one row along ``dim``, labelled by the scalars in ``labels``."""
        scalars = {key: self.scalars[key] for key in labels}
        if dim not in scalars:
            scalars = {dim: Coordinate((), np.array(self.name, object)), **scalars}
        coords = {k: Coordinate((dim,), x.values.reshape(1), x.attrs) for k, x in scalars.items()}
        rows = Axis(1, grid=Grid((dim,), (1,), coords))
        columns = Axis(prod(self.grid.shape), grid=self.grid)
        source = Flattened(self.cells, (), self.name)
        return Labelled(source, rows, columns, self.name, quantity=self.variable.quantity)


@dataclass(frozen=True, eq=False, kw_only=True)
class _MatrixOrMap(Labelled):
    """A map as a matrix of its own, which becomes one row beside other maps or a model of them."""

    map: Map
    whole: Source
    """The source as it was read. A copy with another source is no longer the map."""


def as_matrix_or_map(variable: Variable, options: ReadOptions, name: str) -> Labelled:
    """Return the variable as a matrix that ``one_row_each`` may yet turn into one row.

    It is one row at once if ``rows=`` names one of its scalar coordinates, or is ``"file"``.
    """
    dims, wanted = variable.dims or (), listed(options.rows)
    map_ = Map(variable, variable.cells(options, name), name)
    timeless = dims and not any(_is_time(dim, variable.coords.get(dim)) for dim in dims)
    if len(dims) == 1 and timeless and not wanted:
        wanted = map_.times[:1]
    if dims and len(wanted) == 1 and wanted[0] not in dims and wanted[0] in (FILE, *map_.scalars):
        return map_.as_row(wanted[0], list(map_.scalars))
    data = as_labelled(variable, options, name, map_.cells)
    if timeless and not wanted:
        return _MatrixOrMap(**vars(data), map=map_, whole=data.source)
    return data


def one_row_each(parts: Sequence[Labelled]) -> list[Labelled]:
    """Return the parts of an input, with its maps as one row each if they belong to a series."""
    maps = [map_ for part in parts if (map_ := _map_of(part))]
    if len(maps) < len(parts):
        series = next(part for part in parts if not _map_of(part))
        return [as_row_of(part, series.columns) for part in parts]
    if len(maps) > 1:
        shared = [key for key in maps[0].scalars if all(key in x.scalars for x in maps)]
        varying = [key for key in shared if len({str(x.scalars[key].values) for x in maps}) > 1]
        times = [key for key in maps[0].times if key in varying]
        if _form_a_series(maps, bool(times)):
            return [map_.as_row(times[0] if times else FILE, varying) for map_ in maps]
    return list(parts)


def as_row_of(data: Labelled, columns: Axis) -> Labelled:
    """Return ``data`` as one row if it is a single map with the dimensions of ``columns``."""
    map_, columns = _map_of(data), (columns.chosen and columns.chosen.whole) or columns
    if map_ and columns.grid and set(map_.variable.dims or ()) == set(columns.grid.dims):
        return map_.as_row([*map_.times, FILE][0], map_.times[:1])
    return data


def as_dated_row(data: Labelled) -> Labelled:
    """Return ``data`` as one row if it is a single map that states its time."""
    map_ = _map_of(data)
    return map_.as_row(map_.times[0], map_.times[:1]) if map_ and map_.times else data


def _map_of(data: Labelled) -> Map | None:
    """Return the map that ``data`` is, or None if it is none, or has been changed since reading."""
    return data.map if isinstance(data, _MatrixOrMap) and data.source is data.whole else None


def _form_a_series(maps: Sequence[Map], timed: bool) -> bool:
    """Tell whether maps are states of one field, and not batches of rows or strips of one map.

    ``timed`` says that their times differ.
    """
    first = maps[0].grid
    row_coordinate = first.coords.get(first.dims[0])
    geographic = any(
        _is_geographic(key, x)
        and first.dims[0] in x.dims
        and (x is row_coordinate or len(x.dims) > 1)
        for key, x in first.coords.items()
    )
    geographic |= first.dims[0].lower() in _GEOGRAPHIC or first.dims[-1].lower() in _GEOGRAPHIC
    geographic |= first.dims[-2:] == ("y", "x") and (timed or row_coordinate is not None)
    if geographic and timed:
        return True
    repeated = all(_same_rows(first, x.grid) for x in maps)
    return repeated and (geographic or (timed and row_coordinate is not None))


def _same_rows(first: Grid, other: Grid) -> bool:
    """Tell whether two grids' first dimensions have the same coordinates, in any order."""
    keys = [key for key, x in first.coords.items() if first.dims[0] in x.dims]
    return first.shape[0] == other.shape[0] and all(
        _same_values(first.coords[key], other.coords[key]) for key in keys if key in other.coords
    )


def _same_values(first: Coordinate, other: Coordinate) -> bool:
    a, b = (np.sort(x.values, axis=None) for x in (first, other))
    floats = a.dtype.kind == b.dtype.kind == "f" and a.shape == b.shape
    return bool(np.allclose(a, b, rtol=2e-7, equal_nan=True) if floats else np.array_equal(a, b))


def _is_time(key: str, coordinate: Coordinate | None) -> bool:
    if "time" in key.lower() or key.lower() in ("t", "date", "day", "month", "year"):
        return True
    return coordinate is not None and (
        coordinate.values.dtype.kind == "M"
        or any(hasattr(x, "calendar") for x in coordinate.values.flat[:1])
        or " since " in str(coordinate.attrs.get("units"))
        or coordinate.attrs.get("axis") == "T"
    )


def _is_geographic(key: str, coordinate: Coordinate) -> bool:
    attrs = coordinate.attrs
    return (
        key.lower() in _GEOGRAPHIC
        or str(attrs.get("units")).lower().startswith(("degrees_", "degree_n", "degree_e"))
        or str(attrs.get("standard_name")).endswith(("latitude", "longitude", "_coordinate"))
        or attrs.get("axis") in ("X", "Y", "Z")
    )
