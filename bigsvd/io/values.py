"""Turns labels of any dtype into numbers or text that any format can hold, and back."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bigsvd.blocks.labels import Series
from bigsvd.blocks.source import Array

_UNITS = {"D": "days", "s": "seconds", "ms": "milliseconds", "us": "microseconds"}
_EPOCH = "since 1970-01-01"


def encode_values(values: Array) -> tuple[Array, dict[str, Any]]:
    """Return numbers or text of the same shape, and the JSON that ``decode_values`` needs.

    Times become integers. The JSON then has their CF attributes (units, calendar) under "cf".
    """
    kind, encoding = values.dtype.kind, {"dtype": values.dtype.str}
    if kind in "biuf":
        return values, encoding
    if kind in "Mm":  # dates and durations
        if (unit := np.datetime_data(values.dtype)[0]) not in (*_UNITS, "ns"):
            values, unit = values.astype(f"{kind}8[s]"), "s"
        cf: dict[str, Any] = {"units": _UNITS.get(unit, "nanoseconds")}
        if kind == "M":
            cf = {"units": f"{cf['units']} {_EPOCH}", "calendar": "proleptic_gregorian"}
        else:  # xarray takes numbers for durations only if they say so
            cf["dtype"] = f"timedelta64[{unit if unit != 'D' else 's'}]"
        return values.view(np.int64), {"dtype": values.dtype.str, "cf": cf}
    cells = values.ravel().tolist()
    if cells and hasattr(cells[0], "calendar"):
        import cftime

        cf = {"units": f"microseconds {_EPOCH}", "calendar": cells[0].calendar}
        return np.asarray(cftime.date2num(values, **cf), np.int64), {"dtype": "cftime", "cf": cf}
    if cells and all(type(cell) is int for cell in cells):
        return values.astype(np.int64), encoding
    text = [cell.decode() if isinstance(cell, bytes) else str(cell) for cell in cells]
    return np.array(text, object).reshape(values.shape), {"dtype": "U" if kind == "U" else "O"}


def decode_values(stored: Array, encoding: Mapping[str, Any]) -> Array:
    if encoding["dtype"] == "cftime":
        import cftime

        return np.asarray(cftime.num2date(stored, **encoding["cf"]))
    if stored.dtype.kind == "T":
        stored = stored.astype(object)
    return stored.astype(encoding["dtype"], copy=False)


def encode_column(column: Series) -> tuple[Array, dict[str, Any]]:
    """Encode a pandas column. A dtype that NumPy lacks becomes text, empty where missing."""
    import pandas as pd

    dtype = column.dtype
    encoding: dict[str, Any] = {"column": str(dtype)}
    cftimes = len(column) > 0 and hasattr(column.iloc[0], "calendar")
    if isinstance(dtype, pd.DatetimeTZDtype):
        values = column.dt.tz_convert(None).to_numpy()
        encoding["zone"] = str(dtype.tz)
    elif isinstance(dtype, np.dtype) and (dtype.kind != "O" or cftimes):
        values = column.to_numpy()
    elif isinstance(dtype, pd.StringDtype):
        return column.to_numpy(object, na_value=""), {**encoding, "dtype": "O"}
    elif isinstance(dtype, pd.CategoricalDtype):
        levels = np.array([*map(str, dtype.categories.astype(object)), ""], object)
        return levels[column.cat.codes], {**encoding, "ordered": bool(dtype.ordered), "dtype": "O"}
    else:
        values = column.astype(object).where(column.notna(), "").to_numpy(object)
        values = np.array([str(cell) for cell in values], object)
    stored, inner = encode_values(values)
    return stored, {**encoding, **inner}


def decode_column(
    stored: Array, encoding: Mapping[str, Any], categories: Array | None = None
) -> Series:
    """Undo ``encode_column``. A categorical column needs its ``categories``."""
    import pandas as pd

    values = decode_values(stored, encoding)
    if "zone" in encoding:
        return pd.Series(pd.DatetimeIndex(values, tz="UTC").tz_convert(encoding["zone"]))
    if encoding["dtype"] != "O":
        return pd.Series(values)
    if categories is not None:
        levels: pd.Index[Any] = pd.Index(categories)
        codes = pd.Index([str(x) for x in levels.astype(object)]).get_indexer(pd.Index(values))
        return pd.Series(pd.Categorical.from_codes(codes, levels, encoding["ordered"]))
    text = pd.Series(np.where(values == "", np.array(None), values), dtype=object)
    if encoding["column"] == "boolean":
        text = text.map({"True": True, "False": False})
    try:
        return text.astype(encoding["column"]).where(text.notna())
    except (TypeError, ValueError, NotImplementedError):  # a dtype that pandas cannot parse
        return text
