"""Picks one matrix out of a file that holds several arrays."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from bigsvd.blocks.labels import Axis, Coordinate, Labelled
from bigsvd.blocks.source import Source
from bigsvd.errors import InputError, ParameterError, nearest
from bigsvd.io.cf import coordinate
from bigsvd.io.maps import as_matrix_or_map
from bigsvd.io.sparse import PARTS, compressed_source
from bigsvd.io.variables import Variable
from bigsvd.options.reading import ReadOptions

_AUXILIARY = ("coordinates", "bounds", "climatology")
"""Attributes that name the variables which only describe another."""


class Outline(NamedTuple):
    """As much of an array as tells whether it could be the matrix."""

    shape: tuple[int, ...]
    kind: str
    """NumPy's letter for the kind of its dtype."""
    attrs: Mapping[str, Any]


class Dataset(ABC):
    """A tree of arrays. Paths have slashes between their parts, and none at either end."""

    name: str

    @abstractmethod
    def paths(self) -> list[str]:
        """Every array."""

    @abstractmethod
    def variable(self, path: str, coordinate: bool = False) -> Variable | None:
        """None if no array is there."""

    def outline(self, path: str) -> Outline | None:
        found = self.variable(path)
        return Outline(found.array.shape, found.array.dtype.kind, found.attrs) if found else None

    def group_attrs(self, path: str) -> Mapping[str, Any]:
        return {}

    def element(self, path: str) -> Any:
        """A group as its own library gives it, for AnnData to read."""
        raise NotImplementedError


def read_dataset(dataset: Dataset, options: ReadOptions, group: str = "") -> Labelled:
    """Read the array that ``variable=`` names within ``group``, or else the only matrix there."""
    folder = f"{group.strip('/')}/".lstrip("/")
    annotated = dataset.group_attrs("var").get("encoding-type") == "dataframe"
    if annotated and folder:
        options = replace(options, variable=f"{folder}{options.variable or ''}".strip("/"))
    if annotated:
        from bigsvd.io.anndata import read_stored_anndata

        return read_stored_anndata(dataset, options)
    if wanted := (options.variable or "").strip("/"):
        path = folder + wanted
    else:
        inside = [x for x in candidates(dataset) if f"{x}/".startswith(folder)]
        path = choose(inside, dataset.name)
    if source := sparse_group(dataset, path, options):
        return Labelled(source, Axis(source.shape[0]), Axis(source.shape[1]), dataset.name)
    if dataset.variable(f"{path}/barcodes") and dataset.variable(f"{path}/indptr"):
        from bigsvd.io.tenx import read_tenx_group

        return read_tenx_group(dataset, path, options)
    if (variable := dataset.variable(path)) is None:
        raise no_such_variable(path, candidates(dataset), dataset.name)
    variable = replace(variable, name=path.rpartition("/")[2], file_attrs=dataset.group_attrs(""))
    return as_matrix_or_map(variable, options, dataset.name, *_coordinates(dataset, path, variable))


def choose(names: list[str], name: str) -> str:
    """The only candidate."""
    if not names:
        raise InputError(f"{name} holds no numeric array of two or more dimensions")
    if len(names) > 1:
        listing = ", ".join(names[:30]) + ", ..." * (len(names) > 30)
        raise ParameterError(
            f"{name} holds several arrays; choose one with variable=: {listing}", "variable"
        )
    return names[0]


def no_such_variable(variable: str, names: list[str], name: str) -> ParameterError:
    hint = nearest(variable, names) if names else "it holds no matrix"
    return ParameterError(f"{name} has no variable {variable!r}; {hint}", "variable")


def candidates(dataset: Dataset) -> list[str]:
    paths = dataset.paths()
    variables = {path: found for path in paths if (found := dataset.outline(path))}
    auxiliary = {
        name
        for attrs in (dataset.group_attrs(""), *(x.attrs for x in variables.values()))
        for key in _AUXILIARY
        for name in str(attrs.get(key, "")).split()
    }
    numeric = {
        path: x
        for path, x in variables.items()
        if x.kind in "biufc"
        if path.rpartition("/")[2] not in auxiliary and not path.endswith(("_bnds", "_bounds"))
    }
    dense = [path for path, x in numeric.items() if len(x.shape) > 1]
    sparse = [path.removesuffix("/indptr") for path in paths if path.endswith("/indptr")]
    # A map on an unstructured grid has one dimension, and names its time as a coordinate.
    maps = [path for path, x in numeric.items() if "time" in str(x.attrs.get("coordinates"))]
    return dense + sparse or maps


def sparse_group(dataset: Dataset, path: str, options: ReadOptions) -> Source | None:
    """The matrix at ``path``, if it is sparse and in AnnData's layout."""
    attrs = dataset.group_attrs(path)
    if attrs.get("encoding-type") not in ("csr_matrix", "csc_matrix"):
        return None
    parts = [found.array for part in PARTS if (found := dataset.variable(f"{path}/{part}"))]
    if len(parts) < len(PARTS):
        raise InputError(f"{dataset.name} is damaged: {path} lacks one of {', '.join(PARTS)}")
    by_columns = attrs["encoding-type"] == "csc_matrix"
    missing = options.absent == "missing"
    return compressed_source(parts, attrs["shape"], dataset.name, by_columns, missing)


def _coordinates(
    dataset: Dataset, path: str, variable: Variable
) -> tuple[dict[str, Coordinate], dict[str, Callable[[], Coordinate]]]:
    """The coordinates of a matrix's axes, and readers of those that only a whole map can use."""
    if variable.dims is None:
        return {}, {}
    folder = path[: path.rfind("/") + 1]
    sizes = dict(zip(variable.dims, variable.array.shape, strict=True))
    named = str(variable.attrs.get("coordinates", "")).split()
    coords, further = {}, dict[str, Callable[[], Coordinate]]()
    for key in dict.fromkeys([*variable.dims, *named, "time"]):
        found = dataset.variable(folder + key, True) or dataset.variable(key, True)
        if found is None or folder + key == path:
            continue
        dims, shape = found.dims or (), found.array.shape
        if shape in ((), (1,)) and not set(dims) & set(sizes) and found.array.dtype.kind != "S":
            further[key] = partial(coordinate, (), found.array, found.attrs)
        if not dims or not set(dims) <= set(sizes) or key not in (*sizes, *named):
            continue
        if shape != tuple(sizes[dim] for dim in dims):
            raise InputError(
                f"{dataset.name} has {shape} values of {key} for {path}, of shape "
                f"{variable.array.shape}; an append to it may be unfinished"
            )
        if len(dims) == len(sizes) > 1:
            further[key] = partial(coordinate, dims, found.array, found.attrs)
        else:
            coords[key] = coordinate(dims, found.array, found.attrs)
    return coords, further
