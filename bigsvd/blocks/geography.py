"""Finds which coordinates of a grid are its latitude and its longitude."""

import re
from typing import Literal

from bigsvd.blocks.labels import Coordinate, Grid

Direction = Literal["latitude", "longitude"]
_NAMES: dict[Direction, tuple[str, ...]] = {
    "latitude": ("lat", "latitude", "nav_lat", "xlat"),
    "longitude": ("lon", "longitude", "nav_lon", "xlong"),
}
_UNITS = {"latitude": r"deg(ree)?s?[_ ]?n(orth)?", "longitude": r"deg(ree)?s?[_ ]?e(ast)?"}


def coordinate_for(grid: Grid | None, direction: Direction, rotated: bool = False) -> str | None:
    """Return the name of the coordinate that is most surely the latitude, or the longitude.

    One that is measured from a ``rotated`` pole counts only if that is allowed, and then last.
    """
    coords = grid.coords if grid else {}
    evidence = {name: _evidence(name, x, direction) for name, x in coords.items()}
    found = [name for name in coords if evidence[name] >= (1 if rotated else 2)]
    return max(found, key=evidence.__getitem__, default=None)


def coordinate_named(grid: Grid | None, name: str) -> str:
    """Return ``name``, or if ``grid`` lacks it and it is lat or lon, what the grid calls that."""
    direction = next((key for key, names in _NAMES.items() if name.lower() in names), None)
    if grid is None or direction is None or name in (*grid.coords, *grid.dims):
        return name
    return coordinate_for(grid, direction) or name


def units_of(coordinate: Coordinate) -> str:
    return str(coordinate.attrs.get("units", "")).strip().lower()


def _evidence(name: str, coordinate: Coordinate, direction: Direction) -> int:
    """Return how surely a coordinate runs in this direction, from 0 (it does not) to 4."""
    standard_name, named = coordinate.attrs.get("standard_name"), name.lower() in _NAMES[direction]
    if standard_name == direction:
        return 4
    if not (named or re.fullmatch(_UNITS[direction], units_of(coordinate))):
        return 0
    if standard_name == f"grid_{direction}":
        return 1
    return 3 if named else 2
