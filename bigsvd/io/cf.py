"""Applies the CF conventions of NetCDF: gap markers, valid ranges, packed numbers, and times.

Three kinds of number occur. *Stored* ones are in the file. *Real* ones are ``stored * scale +
offset``. *Cells* are what the array gives: stored numbers, or real ones if xarray has unpacked
them. Each marker and range is translated once into an interval of cells, which reads compare with.
"""

import base64
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import reduce
from operator import ior
from typing import Any, TypeAlias

import numpy as np

from bigsvd.blocks.flattened import Box, Stored, sample_cells
from bigsvd.blocks.labels import Coordinate, descriptive
from bigsvd.blocks.memory import as_floats, float_dtype
from bigsvd.blocks.source import Array
from bigsvd.errors import ParameterError, log

Interval: TypeAlias = tuple[Any, Any]
"""The lowest and the highest of a set of numbers, both included."""
_RANGE = ("valid_range", "valid_min", "valid_max")
_DEFAULT_FILLS = {
    "i2": -32767,
    "u2": 65535,
    "i4": -2147483647,
    "u4": 4294967295,
    "i8": -9223372036854775806,
    "u8": 18446744073709551614,
    "f4": 9.969209968386869e36,
    "f8": 9.969209968386869e36,
}
"""What NetCDF leaves in cells that were never written. In bytes, every value may be data."""


class Packing:
    """Translates stored and real numbers into cells, whose dtype is ``cells``.

    If xarray has decoded the array, ``encoding`` has the stored dtype and what it applied.
    """

    def __init__(
        self, cells: np.dtype[Any], attrs: Mapping[str, Any], encoding: Mapping[str, Any]
    ) -> None:
        self.unpacked = bool(encoding) and not {"scale_factor", "add_offset"} & set(attrs)
        attrs = {**encoding, **attrs} if self.unpacked else attrs
        self.declared = np.dtype(encoding.get("dtype", cells) if self.unpacked else cells)
        self.stored = _with_sign(self.declared, attrs)
        self.cells = _with_sign(cells, attrs)
        scale, offset = (_numbers(attrs.get(key))[:1] for key in ("scale_factor", "add_offset"))
        self.scale, self.offset = scale[0] if scale else 1, offset[0] if offset else 0
        self.scaled = bool(self.scale != 1 or self.offset != 0)
        self.factor_dtypes = [] if self.unpacked else [x.dtype for x in scale + offset]

    def as_stored(self, number: Any) -> Any:
        """Return the stored number that ``number`` spells, or None if its type has no such one."""
        if self.stored.kind == "f":
            return _rounded(number, self.stored)
        for dtype in (self.stored, self.declared):  # -1 and 255 are the same unsigned byte
            low, high = _limits(dtype)
            if low <= number <= high and number == int(number):
                return np.array(int(number), dtype).view(self.stored).item()
        return None

    def from_stored(self, low: Any, high: Any) -> Interval:
        """Return the cells whose stored numbers lie from ``low`` to ``high``."""
        if not self.unpacked or not (self.scaled or self.cells.kind != self.stored.kind):
            return self._as_cells(low, high)
        ends = (low - self._slack(low), high + self._slack(high))
        scale, offset = float(self.scale), float(self.offset)
        return self._as_cells(*(x * scale + offset for x in (ends if scale > 0 else ends[::-1])))

    def from_real(self, low: float, high: float) -> Interval:
        """Return the cells that real numbers from ``low`` to ``high`` become once packed."""
        ends = [(x - float(self.offset)) / float(self.scale or 1) for x in (low, high)]
        low, high = ends if self.scale > 0 else ends[::-1]
        if self.stored.kind == "f":
            return self.from_stored(low - self._slack(low), high + self._slack(high))
        return self.from_stored(float(np.rint(low)), float(np.rint(high)))

    def stored_marker(self, marker: Any) -> list[Interval]:
        """Return the cells that ``marker`` means in stored units, if a stored number equals it."""
        spellings = [marker]
        # -999.9 or 1e20 may have passed through float32, in the cells or in the attribute.
        inexact = self.stored.kind == "f" and (marker % 1 or abs(marker) > 2**53)
        if inexact and (single := _rounded(marker, np.dtype(np.float32))):
            spellings.append(float(str(np.float32(single))) if single == marker else single)
        return [self.from_stored(x, x) for x in map(self.as_stored, spellings) if x is not None]

    def real_marker(self, marker: Any) -> list[Interval]:
        """Return the cells of packed data that ``marker`` means in real units."""
        return [self.from_real(marker, marker)] if self.scaled and np.isfinite(marker) else []

    def _slack(self, stored: float) -> float:
        """Return how far packing or unpacking may round a number, in stored units."""
        if self.stored.kind != "f":
            return 0.5
        return 2e-7 * (abs(stored) + abs(float(self.offset) / float(self.scale or 1)))

    def _as_cells(self, low: Any, high: Any) -> Interval:
        """Return the interval in the cells' own type, in which comparing is quickest."""
        if self.cells.kind == "f":
            with np.errstate(over="ignore"):
                return self.cells.type(low), self.cells.type(high)
        least, most = _limits(self.cells)
        low, high = (min(max(x, least - 1), most + 1) for x in (low, high))
        return math.ceil(low), math.floor(high)


class Decoded(Stored):
    """Makes gaps of the cells in any of ``markers`` or outside ``valid``, and unpacks the rest."""

    def __init__(self, stored: Stored, packing: Packing, name: str) -> None:
        self.stored, self.packing, self.name = stored, packing, name
        self.shape, self.chunk_edges = stored.shape, stored.chunk_edges
        self.stored_dtype, self.remote = stored.dtype, stored.remote
        self.dtype = np.result_type(float_dtype(stored.dtype, name), *packing.factor_dtypes)
        self.markers: set[Interval] = set()
        self.valid: Interval | None = None

    def read(self, box: Box) -> Array:
        return self.decode(self.stored.read(box))

    def undecoded(self) -> tuple[Stored, Callable[[Array], Array] | None]:
        return self.stored, self.decode

    def decode(self, read: Array) -> Array:
        packing = self.packing
        raw = read if packing.cells == self.stored.dtype else read.view(packing.cells)
        gaps = _marked(raw, self.markers, self.valid)
        if raw.dtype.kind in "iu" and raw.itemsize == 8:
            raw = np.where(gaps, 0, raw)  # a marker need not fit a float
        values = as_floats(raw, self.dtype, self.name)
        if values is read and (self.stored.resident or not read.flags.writeable):
            values = values.copy()
        if gaps.any():
            np.copyto(values, np.nan, where=gaps)
        if packing.scale != 1 and not packing.unpacked:
            values *= packing.scale
        if packing.offset != 0 and not packing.unpacked:
            values += packing.offset
        return values

    def footprint(self, box: Box) -> int:
        copied = self.stored.resident or self.stored.dtype != self.dtype
        masks = 3 * self.nbytes(box) // self.dtype.itemsize
        return self.stored.footprint(box) + masks + (self.nbytes(box) if copied else 0)

    def sample(self, boxes: int) -> Array:
        """Return a sample of the cells that are neither NaN nor among ``markers``, shape (n,)."""
        cells = sample_cells(self.stored, boxes).astype(self.packing.cells, copy=False)
        return np.asarray(cells[~(_marked(cells, self.markers) | np.isnan(cells))])


def decoded(
    stored: Stored,
    attrs: Mapping[str, Any],
    name: str,
    more: Iterable[Any] = (),
    valid_range: bool | None = None,
    encoding: Mapping[str, Any] | None = None,
) -> Stored:
    """Return ``stored`` as its attributes say to read it: in real units, with NaN in its gaps.

    ``more`` are the user's own markers, and ``valid_range`` is the option of that name.
    ``encoding`` is what xarray has decoded already. A sample of the cells is read only where a
    valid range, or a user's marker for packed data, has to be judged.
    """
    packing = Packing(stored.dtype, attrs, encoding or {})
    array = Decoded(stored, packing, name)
    for marker in gap_markers(attrs):
        array.markers.update(packing.stored_marker(marker) or packing.real_marker(marker))
    array.markers.update(_users_markers(array, list(more)))
    if valid_range is not False:
        array.valid = _valid_cells(array, attrs, forced=bool(valid_range))
    differs = array.markers or array.valid or packing.factor_dtypes or packing.cells != stored.dtype
    return array if differs else stored


def gap_markers(attrs: Mapping[str, Any]) -> list[Any]:
    """Return the numbers in ``_FillValue`` and ``missing_value``."""
    return [x.item() for key in ("_FillValue", "missing_value") for x in _numbers(attrs.get(key))]


def with_default_fill(attrs: Mapping[str, Any], dtype: np.dtype[Any]) -> dict[str, Any]:
    """Return a NetCDF variable's attributes, with its type's ``_FillValue`` if it states none."""
    default = _DEFAULT_FILLS.get(dtype.str[1:])
    return dict(attrs) if default is None else {"_FillValue": default, **attrs}


def coordinate(dims: tuple[str, ...], stored: Stored, attrs: Mapping[str, Any]) -> Coordinate:
    """Read a coordinate variable whole, with its times as dates."""
    if stored.dtype.kind == "f" or {"scale_factor", "add_offset"} & set(attrs):
        stored = decoded(stored, attrs, "a coordinate", valid_range=False)
    values, kept = stored.whole(), descriptive(attrs)
    if values.dtype.kind in "ST":
        values = values.astype(str if values.dtype.kind == "S" else object)
    elif " since " in str(attrs.get("units")) and (dates := _dates(values, attrs)) is not None:
        values = dates
        kept = {k: v for k, v in kept.items() if k not in ("units", "calendar")}
    return Coordinate(dims, values.astype(values.dtype.newbyteorder("="), copy=False), kept)


def _users_markers(array: Decoded, markers: list[Any]) -> list[Interval]:
    """Return the cells that ``missing=`` means. For packed data it may be in either kind of units.

    Real units always count. Stored units count too, unless the real value occurs, or the stored
    one lies amid the data: -99 must not take the anomalies of -0.99 that are stored as -99.
    """
    packing, as_given = array.packing, Packing(array.packing.cells, {}, {})
    if not packing.scaled:
        own = as_given if packing.unpacked else packing
        return [x for marker in markers for x in own.stored_marker(marker)]
    found = [x for marker in markers for x in packing.real_marker(marker)]
    if packing.unpacked:
        found += [x for marker in markers for x in as_given.stored_marker(marker)]
    if possible := [(marker, x) for marker in markers for x in packing.stored_marker(marker)]:
        cells = np.unique(array.sample(8))
        data = cells[~_marked(cells, [*found, *(x for _, x in possible)])]
        for marker, (low, high) in possible:
            amid = min(np.count_nonzero(data < low), np.count_nonzero(data > high)) > 1
            if not amid and not _marked(cells, packing.real_marker(marker)).any():
                found.append((low, high))
    return found


def _valid_cells(array: Decoded, attrs: Mapping[str, Any], forced: bool) -> Interval | None:
    """Return the valid range as an interval of cells. Unless ``forced``, it must fit a sample."""
    readings = list(_range_readings(attrs, array.packing))
    if not readings or (forced and len(readings) == 1):
        return readings[0] if readings else None
    for boxes in (8, 64):  # the larger sample only if the small one is not clear
        cells = array.sample(boxes)
        shares = [np.count_nonzero(_marked(cells, [], x)) / max(cells.size, 1) for x in readings]
        if cells.size and min(shares) < 0.02 and not 0.2 < shares[0] < 0.8:
            break
    chosen = next((i for i, share in enumerate(shares) if share <= 0.5), 0)
    share, valid = shares[chosen], readings[chosen]
    stated = ", ".join(f"{key}={np.asarray(attrs[key])}" for key in _RANGE if key in attrs)
    finding = f"about {share:.0%} of the values of {array.name} lie outside its {stated}"
    if share > 0.5 and not forced:
        raise ParameterError(
            f"{finding}, which may be stale or in other units; pass valid_range=False to keep "
            "those values, or valid_range=True to make them gaps",
            "valid_range",
        )
    if share > 0.1 and not forced:
        log.warning("%s, and are gaps; valid_range=False keeps them", finding)
    return valid


def _range_readings(attrs: Mapping[str, Any], packing: Packing) -> Iterator[Interval]:
    """Yield the cells that the valid range may mean: first in stored units, then in real ones.

    CF asks for stored units, but many packed files give a range of floats in real units. As in
    netCDF4, a limit that is text, or an integer that the stored type lacks, is ignored.
    """
    pair, least, most = (_numbers(attrs.get(key), text=False) for key in _RANGE)
    limits = [pair[:1], pair[1:]] if len(pair) == 2 else [least[:1], most[:1]]
    # The keys of ``given`` are 0 for the lower limit, and 1 for the upper.
    given = {side: x[0].item() for side, x in enumerate(limits) if x and np.isfinite(x[0])}
    fitting = {k: y for k, x in given.items() if (y := packing.as_stored(x)) is not None}
    floats = any(isinstance(x, float) for x in given.values())
    if not floats or (packing.scaled and fitting.keys() == given.keys()):
        in_stored_units = fitting
    else:
        in_stored_units = {} if packing.scaled else given | fitting
    if in_stored_units:
        yield packing.from_stored(in_stored_units.get(0, -1e308), in_stored_units.get(1, 1e308))
    if floats and packing.scaled:
        yield packing.from_real(given.get(0, -1e200), given.get(1, 1e200))


def _marked(cells: Array, markers: Collection[Interval], valid: Interval | None = None) -> Array:
    """Return whether each cell lies in one of ``markers``, or outside ``valid``."""

    def tests() -> Iterator[Array]:
        for low, high in markers:
            yield cells == low if low == high else (cells >= low) & (cells <= high)
        if valid:
            yield cells < valid[0]
            yield cells > valid[1]

    return reduce(ior, tests()) if markers or valid else np.zeros(cells.shape, bool)


def _numbers(attribute: Any, text: bool = True) -> list[Any]:
    """Return the numbers in an attribute as NumPy scalars; with ``text``, spelt-out ones too."""
    numbers: list[Any] = []
    for value in np.ravel([] if attribute is None else attribute):
        if np.asarray(value).dtype.kind in "biuf":
            numbers.append(np.asarray(value)[()])
        elif text and isinstance(value, str | bytes):
            with suppress(ValueError):
                numbers.append(np.float64(_from_text(value)))
    return numbers


def _from_text(text: str | bytes) -> float:
    try:
        return float(text)
    except ValueError:  # xarray writes a float's bytes, in zarr format 3
        (number,) = np.frombuffer(base64.b64decode(text, validate=True), "<f8")
        return float(number)


def _rounded(number: Any, dtype: np.dtype[Any]) -> float | None:
    """Return the nearest float of ``dtype``, or None for NaN or a number out of its range."""
    with np.errstate(over="ignore"):
        nearest = float(dtype.type(number))
    return nearest if nearest == number or (nearest and np.isfinite(nearest)) else None


def _with_sign(dtype: np.dtype[Any], attrs: Mapping[str, Any]) -> np.dtype[Any]:
    """Return the integer type that ``_Unsigned`` asks for, where a format has only the other."""
    kind = {"true": "u", "false": "i"}.get(str(attrs.get("_Unsigned")).lower())
    return np.dtype(dtype.str.replace(dtype.kind, kind)) if kind and dtype.kind in "iu" else dtype


def _limits(dtype: np.dtype[Any]) -> Interval:
    return (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)


def _dates(values: Array, attrs: Mapping[str, Any]) -> Array | None:
    """Return times as dates, or None if the units are too vague, as "months since" is."""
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
    real = calendar.lower() in ("standard", "gregorian", "proleptic_gregorian")
    if dates.size and getattr(dates.flat[0], "datetime_compatible", True) and real:
        return np.array([x.isoformat() for x in dates.flat], "M8[us]").reshape(dates.shape)
    return dates
