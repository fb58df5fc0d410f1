"""Picks one matrix, with its coordinates, out of a NetCDF, HDF5 or zarr tree of arrays."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from bigsvd.blocks.flattened import Stored
from bigsvd.blocks.labels import Coordinate, Labelled
from bigsvd.blocks.source import Source
from bigsvd.errors import InputError
from bigsvd.io.cf import coordinate
from bigsvd.io.grids import with_projection
from bigsvd.io.maps import FILE, as_matrix_or_map
from bigsvd.io.sparse import PARTS, compressed_source
from bigsvd.io.variables import Variable, as_labelled, choose_variable, no_such_variable
from bigsvd.options.reading import ReadOptions

_AUXILIARY = ("coordinates", "bounds", "climatology")
"""Attributes that name the variables which only describe another."""


class Outline(NamedTuple):
    """The metadata that tells whether an array could be the matrix."""

    shape: tuple[int, ...]
    kind: str
    """NumPy's letter for the kind of its dtype."""
    attrs: Mapping[str, Any]


class Dataset(ABC):
    """A tree of arrays, each at a path such as ``"group/name"``. The root's path is empty."""

    name: str

    @abstractmethod
    def paths(self) -> list[str]:
        """Return the path of every array."""

    @abstractmethod
    def variable(self, path: str, coordinate: bool = False) -> Variable | None:
        """Return the array at ``path``, or None. ``coordinate`` says that it will label an axis."""

    def outline(self, path: str) -> Outline | None:
        found = self.variable(path)
        return Outline(found.array.shape, found.array.dtype.kind, found.attrs) if found else None

    def group_attrs(self, path: str) -> Mapping[str, Any]:
        return {}

    def element(self, path: str) -> Any:
        """Return a group as its own library's object, for the single-cell readers."""
        raise NotImplementedError


def read_dataset(dataset: Dataset, options: ReadOptions, group: str = "") -> Labelled:
    """Read the array that ``variable=`` names within ``group``, or else the only matrix there."""
    folder, name = f"{group.strip('/')}/".lstrip("/"), dataset.name
    wanted = (options.variable or "").strip("/")
    if dataset.group_attrs("var").get("encoding-type") == "dataframe":
        from bigsvd.io.single_cell import choose_matrix, with_stored_annotations

        path = choose_matrix(f"{folder}{wanted}".strip("/"), _candidates(dataset), name)
        source = bare_matrix(dataset, path, options)
        return with_stored_annotations(source, dataset.element, path, name)
    inside = [] if wanted else [x for x in _candidates(dataset) if f"{x}/".startswith(folder)]
    if not (wanted or inside) and options.rows == FILE:  # A row may have only one dimension.
        found = ((x, dataset.variable(x)) for x in dataset.paths())
        inside = [key for key, x in found if x and x.dims and x.dims != (key,)]

    if "call_genotype" in inside and dataset.variable("sample_id"):
        from bigsvd.io.genotypes import read_vcf_zarr

        def find(key: str) -> Stored | None:
            found = dataset.variable(key, coordinate=key != "call_genotype")
            return found.array if found else None

        return read_vcf_zarr(find, dataset.group_attrs(""), name, options)
    path = folder + wanted if wanted else choose_variable(None, inside, name)
    if sparse := _sparse_matrix(dataset, path, options):
        if not dataset.variable(f"{path}/barcodes"):
            return Labelled.plain(sparse, name)
        from bigsvd.io.single_cell import with_tenx_labels

        return with_tenx_labels(sparse, dataset.element(path), name, options)
    if (variable := dataset.variable(path)) is None:
        raise no_such_variable(path, _candidates(dataset), name)
    key = str(variable.attrs.get("grid_mapping", ""))
    if key.isidentifier() and (projection := dataset.variable(key, True)):
        variable = replace(variable, attrs=with_projection(variable.attrs, key, projection.attrs))
    variable = replace(variable, name=path.rpartition("/")[2], file_attrs=dataset.group_attrs(""))
    return as_matrix_or_map(_with_coordinates(variable, dataset, path), options, name)


def bare_matrix(dataset: Dataset, path: str, options: ReadOptions) -> Source:
    """Return the dense or sparse matrix that is known to be at ``path``, without labels."""
    if variable := dataset.variable(path):
        return as_labelled(replace(variable, dims=None), options, dataset.name).source
    if source := _sparse_matrix(dataset, path, options):
        return source
    raise InputError(f"{dataset.name} is damaged: {path} does not say how it is stored")


def candidates(arrays: Mapping[str, Outline], other_attrs: list[Any]) -> list[str]:
    """Return the paths of what could be the matrix: not a coordinate, nor the bounds of one."""
    all_attrs = [*other_attrs, *(x.attrs for x in arrays.values())]
    auxiliary = {*" ".join(str(x.get(key, "")) for x in all_attrs for key in _AUXILIARY).split()}
    numeric = {
        path: x
        for path, x in arrays.items()
        if x.kind in "biufc"
        if path.rpartition("/")[2] not in auxiliary and not path.endswith(("_bnds", "_bounds"))
    }
    dense = [path for path, x in numeric.items() if len(x.shape) > 1]
    sparse = [path.removesuffix("/indptr") for path in arrays if path.endswith("/indptr")]
    # A map on an unstructured grid has one dimension, and names its time as a coordinate.
    maps = [path for path, x in numeric.items() if "time" in str(x.attrs.get("coordinates"))]
    return dense + sparse or maps


def _candidates(dataset: Dataset) -> list[str]:
    arrays = {path: found for path in dataset.paths() if (found := dataset.outline(path))}
    return candidates(arrays, [dataset.group_attrs("")])


def _sparse_matrix(dataset: Dataset, path: str, options: ReadOptions) -> Source | None:
    """Return the matrix at ``path`` if it is a sparse one of AnnData's or 10x's."""
    attrs = dataset.group_attrs(path)
    if attrs.get("encoding-type") in ("csr_matrix", "csc_matrix"):
        shape, by_columns = attrs["shape"], attrs["encoding-type"] == "csc_matrix"
    elif dataset.variable(f"{path}/barcodes") and dataset.variable(f"{path}/indptr"):
        # 10x stores genes x cells by columns, which is cells x genes by rows.
        shape, by_columns = dataset.element(path)["shape"][:][::-1], False
    else:
        return None
    parts = [found.array for part in PARTS if (found := dataset.variable(f"{path}/{part}"))]
    if len(parts) < len(PARTS):
        raise InputError(f"{dataset.name} is damaged: {path} lacks one of {', '.join(PARTS)}")
    return compressed_source(parts, shape, dataset.name, by_columns, options.absent == "missing")


def _with_coordinates(variable: Variable, dataset: Dataset, path: str) -> Variable:
    """Add the coordinates that lie beside the variable at ``path``, or at the dataset's root."""
    if variable.dims is None:
        return variable
    folder = path[: path.rfind("/") + 1]
    sizes = dict(zip(variable.dims, variable.array.shape, strict=True))
    named = str(variable.attrs.get("coordinates", "")).split()
    coords, loaders = {}, dict[str, Callable[[], Coordinate]]()
    for key in dict.fromkeys([*variable.dims, *named, "time"]):
        found = dataset.variable(folder + key, True) or dataset.variable(key, True)
        if found is None or folder + key == path:
            continue
        dims, shape = found.dims or (), found.array.shape
        is_scalar = shape in ((), (1,)) and not set(dims) & set(sizes)
        if is_scalar and found.array.dtype.kind != "S":
            loaders[key] = partial(coordinate, (), found.array, found.attrs)
        if not dims or not set(dims) <= set(sizes) or key not in (*sizes, *named):
            continue
        if shape != tuple(sizes[dim] for dim in dims):
            raise InputError(
                f"{dataset.name} has {shape} values of {key} for {path}, of shape "
                f"{variable.array.shape}; an append to it may be unfinished"
            )
        if len(dims) == len(sizes) > 1:
            loaders[key] = partial(coordinate, dims, found.array, found.attrs)
        else:
            coords[key] = coordinate(dims, found.array, found.attrs)
    return replace(variable, coords=coords, loaders=loaders)
