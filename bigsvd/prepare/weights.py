"""Turns ``weights`` and ``area`` into a factor for each column, for the ``Standardizer``."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from bigsvd.blocks.fields import separate
from bigsvd.blocks.geography import coordinate_for, units_of
from bigsvd.blocks.labels import Labelled
from bigsvd.blocks.source import Array
from bigsvd.errors import InputError, ParameterError, log
from bigsvd.matrix.overlay import overlay
from bigsvd.options.fitting import FitOptions

AREA = re.compile(r"[ck]?m(et[er]+s?)?\W*2")
RADIANS = ("rad", "radian", "radians")


def column_weights(data: Labelled, options: FitOptions, origin: Any = None) -> Array | None:
    """Return ``weights`` times the root of ``area``, shape (n,), or None if neither is given.

    ``origin`` is the ``opened_from`` of the input, where a variable that they name is looked for.
    """
    if (
        isinstance(options.weights, str)
        and options.weights == "coslat"
        and options.area is not None
    ):
        raise ParameterError("weights='coslat' stands for the cells' area; give only one", "area")
    weights = None
    for parameter, given, power in ("weights", options.weights, 1), ("area", options.area, 0.5):
        if given is None:
            continue
        values = _values(parameter, given, data, origin)
        if not (np.isfinite(values) & (values >= 0)).all() or not values.any():
            fault = "must be finite, not negative, and not all zero"
            raise ParameterError(f"{parameter} {fault}", parameter)
        weights = values**power * (1 if weights is None else weights)
    return weights


def _values(parameter: str, given: Any, data: Labelled, origin: Any) -> Array:
    """Return a number for each column, from any of the forms that ``parameter`` may take."""
    n = data.columns.size
    if isinstance(given, list):
        if len(given) != n:
            message = f"{parameter} has {len(given)} values, but {data.name} has {n} columns"
            raise ParameterError(message, parameter)
        return np.array(given, float)
    by_name = hasattr(given, "keys")  # a mapping, a Series or a Dataset
    if parts := separate(data):
        each = _in_order(parameter, given, [*parts], data) if by_name else [given] * len(parts)
        pairs = zip(each, parts.values(), strict=True)
        return np.concatenate([_values(parameter, x, part, origin) for x, part in pairs])
    if by_name:
        names = range(n) if data.columns.names is None else data.columns.names
        return np.array(_in_order(parameter, given, names, data), float)
    if isinstance(given, float | int):
        return np.full(n, float(given))
    if isinstance(given, str) and given == "coslat":
        # Rebuilding divides by the weights, so at a pole a smaller one would blow up rounding.
        cosines = np.cos(np.radians(_latitudes(data))).clip(np.finfo(data.source.layout.dtype).eps)
        return np.asarray(np.sqrt(cosines) if parameter == "weights" else cosines)
    found = overlay(parameter, given, data, origin)
    if parameter == "weights" and found.quantity and AREA.fullmatch(found.quantity.units or ""):
        log.warning("weights=%s holds areas, and so weighs by their squares; see area=", given)
    values = found.on([data.columns], data.name).astype(float)
    return np.where(np.isnan(values), 0, values)  # A file of areas has gaps on land.


def _in_order(parameter: str, by_name: Any, names: Iterable[Any], data: Labelled) -> list[Any]:
    given, keys = {str(key): value for key, value in by_name.items()}, [str(x) for x in names]
    if odd := sorted(set(given) ^ set(keys)):
        raise ParameterError(f"only one of {parameter} and {data.name} has {odd[0]!r}", parameter)
    return [given[key] for key in keys]


def _latitudes(data: Labelled) -> Array:
    """Return each column's latitude in degrees, shape (n,)."""
    grid = data.columns.grid
    if grid is None or (name := coordinate_for(grid, "latitude", rotated=True)) is None:
        raise ParameterError(
            "weights='coslat' needs a coordinate with units='degrees_north', with "
            f"standard_name='latitude', or named lat or latitude, and {data.name} has none",
            "weights",
        )
    degrees = grid.flat(name, np.arange(data.columns.size)).astype(float)
    if units_of(grid.coords[name]) in RADIANS:
        degrees = np.degrees(degrees)
    if (outside := ~(np.abs(degrees) <= 90.001)).any():
        column = int(outside.argmax())
        raise InputError(
            f"{name} in {data.name} is {degrees[column]:g} degrees at column {column}, and not "
            "from -90 to 90; correct its units, or give weights as a list"
        )
    return degrees
