"""The CF conventions: gap markers, packed numbers, and times."""

from __future__ import annotations

import base64
from collections.abc import Iterable, Mapping
from functools import reduce
from operator import ior
from typing import Any

import numpy as np

from bigsvd.blocks.folded import Box, Stored
from bigsvd.blocks.labels import Coordinate
from bigsvd.blocks.memory import as_floats, float_dtype
from bigsvd.blocks.source import Array

_ENCODING = ("_FillValue", "missing_value", "scale_factor", "add_offset", "_Unsigned")


class Decoded(Stored):
    """Masks the gap markers first, and then unpacks."""

    def __init__(self, stored: Stored, attrs: Mapping[str, Any], gaps: Array, name: str) -> None:
        self.stored, self.gaps, self.name = stored, gaps, name
        self.shape, self.cuts = stored.shape, stored.cuts
        self.unsigned = stored.dtype.kind == "i" and str(attrs.get("_Unsigned")).lower() == "true"
        self.scale, self.offset = (
            np.ravel(attrs[key])[0] if key in attrs else None
            for key in ("scale_factor", "add_offset")
        )
        factors = [x.dtype for x in (self.scale, self.offset) if x is not None]
        self.dtype = np.result_type(float_dtype(stored.dtype, name), *factors)

    def read(self, box: Box) -> Array:
        raw = self.stored.read(box)
        gaps = reduce(ior, (raw == marker for marker in self.gaps)) if len(self.gaps) else np.False_
        if self.unsigned:
            raw = raw.view(raw.dtype.str.replace("i", "u"))
        if raw.dtype.kind in "iu" and raw.itemsize == 8:
            raw = np.where(gaps, 0, raw)  # a marker need not fit a float
        values = as_floats(raw, self.dtype, self.name)
        if values is raw and (self.stored.resident or not raw.flags.writeable):
            values = values.copy()
        if gaps.any():
            np.copyto(values, np.nan, where=gaps)
        if self.scale is not None:
            values *= self.scale
        if self.offset is not None:
            values += self.offset
        return values

    def footprint(self, box: Box) -> int:
        copied = self.stored.resident or self.stored.dtype != self.dtype
        size = self.nbytes(box)
        return self.stored.footprint(box) + copied * size + 2 * size // self.dtype.itemsize


def decoded(
    stored: Stored, attrs: Mapping[str, Any], name: str, more: Iterable[Any] = ()
) -> Stored:
    """``stored`` as its attributes say to read it. ``more`` are further gap markers."""
    float_dtype(stored.dtype, name)
    gaps = _as_stored([*gap_markers(attrs), *more], stored.dtype)
    if len(gaps) or any(key in attrs for key in _ENCODING[2:]):
        return Decoded(stored, attrs, gaps, name)
    return stored


def gap_markers(attrs: Mapping[str, Any]) -> list[Any]:
    values = [x for key in _ENCODING[:2] for x in np.ravel(attrs.get(key, [])).tolist()]
    return [_from_text(x) if isinstance(x, str | bytes) else x for x in values if x is not None]


def coordinate(dims: tuple[str, ...], stored: Stored, attrs: Mapping[str, Any]) -> Coordinate:
    """Read a coordinate variable whole, with its times as dates."""
    packed = stored.dtype.kind == "f" or "scale_factor" in attrs
    values = (decoded(stored, attrs, "a coordinate") if packed else stored).whole()
    kept = {k: v for k, v in attrs.items() if k not in _ENCODING and not k.startswith("_")}
    kept.pop("bounds", None)
    if values.dtype.kind in "ST":
        values = values.astype(str if values.dtype.kind == "S" else object)
    elif " since " in str(attrs.get("units")) and (dates := _dates(values, attrs)) is not None:
        values = dates
        kept = {k: v for k, v in kept.items() if k in ("long_name", "standard_name", "axis")}
    return Coordinate(dims, values.astype(values.dtype.newbyteorder("="), copy=False), kept)


def _dates(values: Array, attrs: Mapping[str, Any]) -> Array | None:
    """None where the units are too vague for dates, as "months since" is."""
    import cftime

    units, calendar = attrs["units"], attrs.get("calendar", "standard")
    if units.startswith("nanoseconds"):
        origin = cftime.num2pydate(0, units.removeprefix("nano"), calendar)
        return np.asarray(np.datetime64(origin, "ns") + values.astype("m8[ns]"))
    try:
        dates = cftime.num2date(values, units, calendar, only_use_cftime_datetimes=False)
    except (ValueError, OverflowError):
        return None
    if np.ma.is_masked(dates):
        return None
    dates = np.asarray(dates)
    if dates.size and getattr(dates.flat[0], "datetime_compatible", True) and _real(calendar):
        return np.array([x.isoformat() for x in dates.flat], "M8[us]").reshape(dates.shape)
    return dates


def _real(calendar: str) -> bool:
    return calendar.lower() in ("standard", "gregorian", "proleptic_gregorian")


def _from_text(text: str | bytes) -> float:
    try:
        return float(text)
    except ValueError:  # xarray writes a float's bytes, in format 3
        return float(np.frombuffer(base64.b64decode(text), "<f8")[0])


def _as_stored(markers: list[Any], dtype: np.dtype[Any]) -> Array:
    """The markers that a cell of ``dtype`` could equal."""
    if dtype.kind == "f":
        with np.errstate(over="ignore"):
            return np.array([x for x in markers if not np.isnan(x)], np.float64).astype(dtype)
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return np.array([int(x) for x in markers if low <= x <= high and x == int(x)], dtype)
