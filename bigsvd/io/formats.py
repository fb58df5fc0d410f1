"""The file formats, by extension. A format's module is imported only when a file needs it."""

from __future__ import annotations

from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any

from bigsvd.errors import InputError
from bigsvd.io.paths import DataPath

ZARR_MARKS = frozenset({"zarr.json", ".zarray", ".zgroup"})
COMPRESSIONS = {"gz": "gzip", "bz2": "bz2", "xz": "xz"}


@dataclass(frozen=True)
class Format:
    extensions: str
    reader: str
    """``reader(path, options, budget) -> Labelled``"""
    cells: str | None = None
    """``cells(path, options, budget)`` gives the batches of a long table."""
    compressible: bool = False


ZARR = Format("zarr", "zarrs.reader:read_zarr")
TENX = Format("", "tenx:read_tenx_folder")
FORMATS = (
    ZARR,
    Format("zip", "archives:read_zip", "archives:zip_cells"),
    Format("csv tsv tab txt dat data vec", "tables.text:read_text", "tables.text:text_cells", True),
    Format("parquet pq", "tables.parquet:read_parquet", "tables.parquet:parquet_cells"),
    Format("feather arrow ipc", "tables.feather:read_feather", "tables.feather:feather_cells"),
    Format("xlsx xlsm xlsb xls ods", "tables.excel:read_excel", "tables.excel:excel_cells"),
    Format("npy", "numpy_files:read_npy"),
    Format("npz", "numpy_files:read_npz"),
    Format("nc nc4 cdf netcdf", "netcdf:read_netcdf"),
    Format("h5 hdf5 he5 h5ad", "hdf5:read_hdf5"),
    Format("mtx mm", "market:read_market", compressible=True),
    Format("png jpg jpeg bmp gif webp pgm ppm", "pictures:read_picture"),
    Format("tif tiff", "tiff:read_tiff"),
    Format("mat", "matlab:read_matlab"),
)
WRITERS = {
    "csv": "tables.writers:write_csv",
    "tsv": "tables.writers:write_tsv",
    "parquet": "tables.writers:write_parquet",
    "npy": "numpy_files:write_npy",
    "nc": "netcdf_writer:write_netcdf",
    "png": "pictures:write_png",
}
"""Each is ``write(data, local_path, budget)``."""


def imported(function: str) -> Any:
    return resolve_name(f"bigsvd.io.{function}")


def extension(path: str) -> tuple[str, str | None]:
    """The extension that names the format, and fsspec's name for any compression around it."""
    *rest, last = path.rstrip("/").rpartition("/")[2].lower().split(".")
    if last in COMPRESSIONS and rest:
        return rest[-1], COMPRESSIONS[last]
    return last if rest else "", None


def format_of(place: DataPath) -> Format:
    if extension(place.name)[0] == "zarr":
        return ZARR
    # A web server does not tell a folder from a file.
    web = "http" in place.fs.protocol and not file_format(place.name)
    if web and any((place / name).exists() for name in sorted(ZARR_MARKS)):
        return ZARR
    if place.is_folder():
        return TENX if tenx_samples(place.children()) else ZARR
    if found := file_format(place.name):
        return found
    known = ", ".join(f".{x.extensions.split()[0]}" for x in FORMATS)
    raise InputError(f"cannot tell the format of {place.name}; bigsvd reads {known} and their like")


def file_format(name: str) -> Format | None:
    """The format that a file's extension stands for, if any."""
    ending, compression = extension(name)
    possible = (x for x in FORMATS if x.compressible or not compression)
    return next((x for x in possible if ending in x.extensions.split()), None)


def tenx_samples(names: list[str]) -> dict[str, list[str]]:
    """The 10x Genomics samples among a folder's files: each one's matrix, barcodes and features.

    A sample is known by the prefix that its three files share, such as ``GSM123``.
    """
    files = {name.removesuffix(".gz"): name for name in sorted(names) if name[0] != "."}
    samples = {}
    for prefix in (x.removesuffix("matrix.mtx") for x in files if x.endswith("matrix.mtx")):
        features = "features.tsv" if f"{prefix}features.tsv" in files else "genes.tsv"
        parts = [prefix + part for part in ("matrix.mtx", "barcodes.tsv", features)]
        if all(part in files for part in parts):
            samples[prefix.rstrip("_-.") or "matrix"] = [files[part] for part in parts]
    return samples
