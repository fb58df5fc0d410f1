"""Turns the option ``weights`` into a factor for each column, for the ``Standardizer``."""

import re
from typing import Any

import numpy as np

from bigsvd.blocks.labels import Coordinate, Labelled
from bigsvd.blocks.source import Array
from bigsvd.errors import InputError, ParameterError

LATITUDES = ("lat", "latitude", "nav_lat", "xlat")
DEGREES_NORTH = re.compile(r"deg(ree)?s?[_ ]?n(orth)?")
RADIANS = ("rad", "radian", "radians")


def column_weights(data: Labelled, weights: Any) -> Array | None:
    """Return the weights, shape (n,), given as a list, as a mapping by name, or as "coslat"."""
    if weights is None:
        return None
    n = data.source.shape[1]
    if isinstance(weights, str):
        # Rebuilding divides by the weights, so at a pole a smaller one would blow up rounding.
        least = np.finfo(data.source.layout.dtype).eps
        return np.asarray(np.sqrt(np.cos(np.radians(_latitudes(data))).clip(least)))
    if isinstance(weights, dict):
        weights = _in_column_order(weights, data)
    values = np.array(weights, float)
    if len(values) != n:
        message = f"weights has {len(values)} values, but {data.name} has {n} columns"
        raise ParameterError(message, "weights")
    if not (np.isfinite(values) & (values >= 0)).all() or not values.any():
        raise ParameterError("weights must be finite, not negative, and not all zero", "weights")
    return values


def _in_column_order(weights: dict[Any, float], data: Labelled) -> list[float]:
    given, names = {str(key): value for key, value in weights.items()}, data.columns.names
    keys = [str(key) for key in (range(data.columns.size) if names is None else names)]
    if odd := sorted(set(given) ^ set(keys)):
        raise ParameterError(f"only one of weights and {data.name} has {odd[0]!r}", "weights")
    return [given[key] for key in keys]


def _latitudes(data: Labelled) -> Array:
    """Return each column's latitude in degrees, shape (n,)."""
    grid = data.columns.grid
    evidence = {name: _evidence(name, x) for name, x in grid.coords.items()} if grid else {}
    if grid is None or not any(evidence.values()):
        raise ParameterError(
            "weights='coslat' needs a coordinate with units='degrees_north', with "
            f"standard_name='latitude', or named lat or latitude, and {data.name} has none",
            "weights",
        )
    name = max(evidence, key=evidence.__getitem__)
    degrees = grid.flat(name, np.arange(data.columns.size)).astype(float)
    if _units(grid.coords[name]) in RADIANS:
        degrees = np.degrees(degrees)
    if (outside := ~(np.abs(degrees) <= 90.001)).any():
        column = int(outside.argmax())
        raise InputError(
            f"{name} in {data.name} is {degrees[column]:g} degrees at column {column}, and not "
            "from -90 to 90; correct its units, or give weights as a list"
        )
    return degrees


def _evidence(name: str, coordinate: Coordinate) -> int:
    """Return how surely a coordinate is the true latitude, from 0 (it is not) to 4."""
    standard_name = coordinate.attrs.get("standard_name")
    named, north = name.lower() in LATITUDES, bool(DEGREES_NORTH.fullmatch(_units(coordinate)))
    if standard_name == "latitude":
        return 4
    if not (named or north):
        return 0
    if standard_name == "grid_latitude":  # It is measured from a rotated pole.
        return 1
    return 3 if named else 2


def _units(coordinate: Coordinate) -> str:
    return str(coordinate.attrs.get("units", "")).strip().lower()
