"""The weight of each column, from a list, from names, or from latitudes."""

from __future__ import annotations

from typing import Any

import numpy as np

from bigsvd.blocks.labels import Labelled
from bigsvd.blocks.source import Array
from bigsvd.errors import InputError, ParameterError

LATITUDES = ("lat", "latitude", "nav_lat", "xlat")


def column_weights(data: Labelled, weights: Any) -> Array | None:
    if weights is None:
        return None
    n = data.source.shape[1]
    if isinstance(weights, str):
        return np.asarray(np.sqrt(np.cos(np.radians(_latitudes(data))).clip(0)))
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
    grid = data.columns.grid
    for name, coordinate in grid.coords.items() if grid else ():
        if grid and (
            name.lower() in LATITUDES or coordinate.attrs.get("standard_name") == "latitude"
        ):
            degrees = grid.flat(name, np.arange(data.columns.size)).astype(float)
            if not (np.abs(degrees) <= 90.001).all():
                raise InputError(f"{name} in {data.name} is not in degrees from -90 to 90")
            return degrees
    raise ParameterError(
        f"weights='coslat' needs a coordinate named lat or latitude, and {data.name} has none",
        "weights",
    )
