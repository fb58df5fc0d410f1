"""The labels of a matrix: names, coordinates and units, and ``Labelled``, a source with them."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from bigsvd.blocks.source import Array, Source, regular_edges, spans
from bigsvd.blocks.units import same_unit
from bigsvd.errors import CellError, InputError

if TYPE_CHECKING:
    import pandas as pd

Frame: TypeAlias = "pd.DataFrame"
Series: TypeAlias = "pd.Series[Any]"
"""Names for annotations, which spare a module the slow import of pandas."""
LABELS_AT_ONCE = 65_536
"""The number of rows of labels to read at a time, where all may not fit in memory."""
UNNAMED = "index"
"""The name of a label column that came without one."""
REFERENCE = "REF"
"""The label of a genetic marker that names the allele which its cells do not count."""
_PLACEHOLDERS = ("", "data", "__xarray_dataarray_variable__")
"""What bigsvd and xarray call a variable that has no name."""
_STORAGE_ATTRIBUTE = re.compile(
    r"_.*|missing_value|fill_?value|nodata(vals)?|scale_factor|add_offset|dtype"  # packing
    r"|least_significant_digit|quantization.*"
    r"|(unpacked_)?(valid|actual|data)_(range|min|max)"
    r"|coordinates|bounds|climatology|grid_mapping|ancillary_variables|cell_measures"
    r"|formula_terms|dimension_list|dimension_labels|reference_list"  # other variables
    r"|bigsvd|encoding-type|encoding-version",  # the layout of a store
    re.IGNORECASE,
)


@dataclass(frozen=True, eq=False)
class Coordinate:
    """Values along one or more dimensions of a grid."""

    dims: tuple[str, ...]
    values: Array
    attrs: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Grid:
    """The dimensions of an N-dimensional array that are flattened, in C order, into one axis."""

    dims: tuple[str, ...]
    shape: tuple[int, ...]
    coords: Mapping[str, Coordinate] = field(default_factory=dict)

    def flat(self, name: str, positions: Array) -> Array:
        """Return the coordinate ``name`` at each of these positions along the flattened axis."""
        coordinate = self.coords[name]
        index = dict(zip(self.dims, np.unravel_index(positions, self.shape), strict=True))
        return np.asarray(coordinate.values[tuple(index[dim] for dim in coordinate.dims)])

    def renamed(self, rename: Callable[[str], str]) -> Grid:
        """Return it with each name of a dimension or a coordinate passed through ``rename``."""
        coords = {
            rename(key): Coordinate(tuple(map(rename, x.dims)), x.values, x.attrs)
            for key, x in self.coords.items()
        }
        return Grid(tuple(map(rename, self.dims)), self.shape, coords)


@dataclass(frozen=True, eq=False)
class Axis:
    """The labels of the rows, or of the columns. Any of the three kinds may be absent."""

    size: int
    names: Array | None = None
    """One unique key for each position: column names, or the IDs in a long table."""
    table: Callable[[slice], pd.DataFrame] | None = None
    """Reads the label columns for a span of positions; there may be too many to hold."""
    grid: Grid | None = None
    chosen: Chosen | None = None
    """How ``columns=`` or ``where=`` took these positions from the input, if one did."""
    fields: tuple[Field, ...] = ()
    """The variables that lie side by side along it, if there are several."""
    read_with: Mapping[str, Any] = field(default_factory=dict)
    """The ``variable=`` and ``missing=`` that columns were read with, for a model to repeat."""

    def frame(self, span: slice | None = None) -> pd.DataFrame:
        """Return the labels of ``span`` (default: all), with one row for each position."""
        import pandas as pd

        span = span or slice(0, self.size)
        if self.table is not None:
            return self.table(span)
        positions = np.arange(span.start, span.stop)
        coords = self.grid.coords if self.grid else {}
        if self.names is not None and not coords:
            return pd.DataFrame({self.grid.dims[0] if self.grid else "name": self.names[span]})
        values = {name: self.grid.flat(name, positions) for name in coords if self.grid}
        return pd.DataFrame(values, index=pd.RangeIndex(len(positions)))

    def frames(self) -> Iterator[tuple[slice, pd.DataFrame]]:
        """Yield all the labels, a span at a time, with their ``titles`` as the columns' names."""
        for span in spans(regular_edges(self.size, LABELS_AT_ONCE)):
            yield span, self.frame(span).rename(columns=str)

    @property
    def labelled(self) -> bool:
        """Whether ``frame`` has any columns."""
        return bool(self.table or self.names is not None or (self.grid and self.grid.coords))

    @property
    def titles(self) -> list[str]:
        """The names of ``frame``'s columns. A table that knows them saves importing pandas."""
        if not self.labelled:
            return []
        return getattr(self.table, "titles", None) or [str(x) for x in self.frame(slice(0, 0))]

    def headings(self) -> list[str]:
        """Return a heading for each position: its name, or ``lat=10 lon=20``, or its number."""
        if self.names is not None:
            return [str(name) for name in self.names]
        frame = self.frame() if self.labelled else None
        if frame is None or frame.duplicated().any():
            return [str(position) for position in range(self.size)]
        if self.grid:  # in the order of the dimensions, whatever that of the coordinates
            frame = frame[list(dict.fromkeys(x for x in (*self.grid.dims, *frame) if x in frame))]
        text = frame.astype(str).itertuples(index=False)
        return [
            " ".join(f"{key}={cell}" for key, cell in zip(frame, row, strict=True)) for row in text
        ]

    def describe(self, position: int) -> str:
        """Return a position as an error message shows it: ``3``, or ``3 ('price')``."""
        if self.names is not None:
            return f"{position} ({str(self.names[position])!r})"
        if not self.labelled:
            return str(position)
        labels = self.frame(slice(position, position + 1)).iloc[0, :2]
        return f"{position} ({', '.join(f'{key}={value}' for key, value in labels.items())})"


@dataclass(frozen=True, eq=False)
class Field:
    """One of several variables in a matrix, with its own columns and its own attributes."""

    name: str
    columns: Axis
    attrs: Mapping[str, Any]


@dataclass(frozen=True, eq=False)
class Chosen:
    """Records a choice, so that a model can repeat it. Names need no record to be found again."""

    whole: Axis | None = None
    positions: Array | range | None = None
    """For an axis with no names: the one that it was taken from, and its positions there.
    Position p is given as ~p if its cells were made gaps, as those around a region may be."""
    labels: tuple[str, ...] = ()
    """The labels that the choice had conditions on. They are not stored."""


@dataclass(frozen=True, eq=False)
class Held:
    """Serves as an axis's ``table`` where the labels are a DataFrame in memory."""

    labels: pd.DataFrame

    def __call__(self, span: slice) -> pd.DataFrame:
        return self.labels.iloc[span].reset_index(drop=True)


@dataclass(frozen=True, eq=False)
class Quantity:
    """What the cells measure, as a NetCDF, zarr or xarray variable describes itself.

    It holds only the attributes that stay true of the cells once they are decoded or filled.
    """

    name: str | None = None
    attrs: Mapping[str, Any] = field(default_factory=dict)
    """The variable's attributes, such as ``units`` and ``long_name``."""
    file_attrs: Mapping[str, Any] = field(default_factory=dict)
    """The attributes of the file or dataset that held it, such as ``title``."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", None if self.name in _PLACEHOLDERS else self.name)
        object.__setattr__(self, "attrs", descriptive(self.attrs))
        object.__setattr__(self, "file_attrs", descriptive(self.file_attrs))

    @property
    def units(self) -> str | None:
        """The unit as the variable spells it, or None if it states none."""
        text = str(self.attrs.get("units", self.attrs.get("Units", ""))).strip()
        return None if text.lower() in ("", "unknown") else text

    def to_json(self) -> dict[str, Any]:
        """Return the stored form, which ``from_json`` reads."""
        return plain_json({"name": self.name, "attrs": self.attrs, "file_attrs": self.file_attrs})

    @classmethod
    def from_json(cls, stored: Mapping[str, Any] | None) -> Quantity | None:
        return cls(stored["name"], stored["attrs"], stored["file_attrs"]) if stored else None


def require_same_quantity(data: Labelled, expected: Quantity | None, against: str) -> None:
    """Refuse ``data`` if its variable or unit differs from ``expected``, that of ``against``.

    A name or a unit that either side does not state matches any other.
    """
    if (own := data.quantity) is None or expected is None:
        return
    if own.name and expected.name and own.name.lower() != expected.name.lower():
        raise InputError(
            f"{data.name} holds the variable {own.name!r}, but {against} has {expected.name!r}; "
            "choose the same one with variable=, or rename it if both measure the same thing"
        )
    if own.units and expected.units and not same_unit(own.units, expected.units):
        raise InputError(
            f"{data.name} has the units {own.units!r}, but {against} has {expected.units!r}; "
            "convert it, or correct its units attribute if both mean the same"
        )


def descriptive(attrs: Mapping[str, Any]) -> dict[str, Any]:
    """Return ``attrs`` without those of range and packing, or that point to other variables.

    A ``grid_mapping`` stays if it has been resolved, to ``{variable: its attributes}``.
    """
    return {
        str(key): value.decode(errors="replace") if isinstance(value, bytes) else value
        for key, value in attrs.items()
        if not _STORAGE_ATTRIBUTE.fullmatch(str(key))
        or (key == "grid_mapping" and isinstance(value, dict))
    }


def plain_json(attrs: Mapping[str, Any]) -> dict[str, Any]:
    """Return ``attrs`` with only JSON's types: arrays become lists, and other objects text."""

    def plain(value: Any) -> Any:
        if isinstance(value, bytes):
            return value.decode(errors="replace")
        return value.tolist() if hasattr(value, "tolist") else str(value)

    return dict(json.loads(json.dumps(dict(attrs), default=plain)))


@dataclass(frozen=True, eq=False)
class Labelled:
    """A source with its labels. Tasks get the source alone."""

    source: Source
    rows: Axis
    columns: Axis
    name: str = "the input"
    """What messages call it: usually its path."""
    attrs: Mapping[str, Any] = field(default_factory=dict)
    """The notes that were stored with it, which become ``Matrix.attrs``."""
    origin: Labelled | None = None
    """For a lazy result, the input that it is computed from, whose labels name any bad cell."""
    quantity: Quantity | None = None
    originals: tuple[Any, ...] = ()
    """The tables that its cells may have come from; see ``bigsvd.io.tables.original``."""

    @classmethod
    def plain(cls, source: Source, name: str = "the input") -> Labelled:
        return cls(source, Axis(source.shape[0]), Axis(source.shape[1]), name)


@contextmanager
def naming_cells(data: Labelled) -> Iterator[None]:
    """Add labels to any ``CellError`` raised inside, since kernels know only a cell's position."""
    try:
        yield
    except CellError as error:
        if isinstance(error.row, str) or isinstance(error.column, str):
            raise
        if data.origin and error.name == data.origin.name:
            data = data.origin
        elif error.name not in ("the input", data.name):
            raise
        row, column = data.rows.describe(error.row), data.columns.describe(error.column)
        raise CellError(row, column, error.infinite, data.name) from None
