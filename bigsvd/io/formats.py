"""Lists the file formats, whose modules are imported only when a file needs them."""

from pkgutil import resolve_name
from typing import Any, NamedTuple

from bigsvd.errors import InputError
from bigsvd.paths import DataPath

ZARR_METADATA = frozenset({"zarr.json", ".zarray", ".zgroup"})
"""The files by which a folder is known to be a zarr array or group."""
COMPRESSIONS = {"gz": "gzip", "bz2": "bz2", "xz": "xz"}


class Format(NamedTuple):
    """How to read one format. Functions are named as "module:function" within ``bigsvd.io``."""

    extensions: str
    reader: str
    """``reader(path, options, budget)`` returns a ``Labelled`` matrix."""
    cells: str | None = None
    """``cells(path, options, budget)`` yields a long table's (rows, columns, values) in batches."""
    compressible: bool = False
    """Whether it is read from start to end, so that it may be inside one of ``COMPRESSIONS``."""
    opening: tuple[int, int] | None = None
    """If threads may open several files at once: the bytes that each takes, and copies of it."""


class Writer(NamedTuple):
    """How to write one format other than zarr."""

    function: str
    """``function(data, local_path, budget)`` writes a ``Labelled`` matrix."""
    megabytes: int
    """The growth in resident memory from writing one cell, in a process that has pandas."""
    imports_pandas: bool = False


ZARR = Format("zarr", "zarrs.reader:read_zarr")
TENX = Format("", "single_cell:read_tenx_folder")
ZIP = Format("zip", "")  # its content has a format of its own: see inputs.zip_content
FORMATS = (
    ZARR,
    ZIP,
    Format(
        "csv tsv tab txt dat data vec",
        "tables.text:read_text",
        "tables.text:text_cells",
        compressible=True,
        opening=(12_000_000, 16),
    ),
    Format(
        "parquet pq",
        "tables.parquet:read_parquet",
        "tables.parquet:parquet_cells",
        opening=(12_000_000, 0),
    ),
    Format("feather arrow ipc", "tables.arrow:read_feather", "tables.arrow:feather_cells"),
    Format("xlsx xlsm xlsb xls ods", "tables.excel:read_excel", "tables.excel:excel_cells"),
    Format("npy", "numpy_files:read_npy", opening=(20_000_000, 0)),
    Format("npz", "numpy_files:read_npz"),
    Format("safetensors", "safetensors:read_safetensors"),
    Format("nc nc4 cdf netcdf", "netcdf:read_netcdf"),
    Format("h5 hdf5 he5 h5ad", "hdf5:read_hdf5"),
    Format("mtx mm", "market:read_market", compressible=True),
    Format("png jpg jpeg bmp gif webp pgm ppm", "pictures:read_picture"),
    Format("tif tiff", "tiff:read_tiff"),
    Format("mat", "matlab:read_matlab"),
    Format("bed", "genotypes:read_bed"),
)
_REMEDIES = {
    **dict.fromkeys(("bim", "fam"), "pass the .bed file that lies beside it"),
    **dict.fromkeys(("pgen", "bgen", "ped"), "convert it with plink2 --make-bed"),
    **dict.fromkeys(("vcf", "bcf"), "convert it with vcf2zarr, or with plink2 --make-bed"),
}
"""What to do with the other files of genotypes that users have."""
WRITERS = {
    "csv": Writer("tables.writers:write_csv", 15, imports_pandas=True),
    "tsv": Writer("tables.writers:write_tsv", 15, imports_pandas=True),
    "parquet": Writer("tables.writers:write_parquet", 30, imports_pandas=True),
    "feather": Writer("tables.writers:write_feather", 15, imports_pandas=True),
    "npy": Writer("numpy_files:write_npy", 9),
    "nc": Writer("netcdf:write_netcdf", 25),
    "h5ad": Writer("h5ad:write_h5ad", 100, imports_pandas=True),
    "png": Writer("pictures:write_png", 12),
}


def imported(function: str) -> Any:
    """Import and return the function that a ``Format`` or a ``Writer`` names."""
    return resolve_name(f"bigsvd.io.{function}")


def extension(path: str) -> tuple[str, str | None]:
    """Return the format's extension and any compression, as ("csv", "gzip") for x.csv.gz."""
    *rest, last = path.rstrip("/").rpartition("/")[2].lower().split(".")
    if [*rest[-2:], last] == ["safetensors", "index", "json"]:  # the list of a model's shards
        return "safetensors", None
    if last in COMPRESSIONS and rest:
        return rest[-1], COMPRESSIONS[last]
    return last if rest else "", None


def format_of(path: DataPath) -> Format:
    """Return the format of a file or folder, or raise an ``InputError`` if it is unknown."""
    if extension(path.name)[0] == "zarr":
        return ZARR
    # A web server does not tell a folder from a file.
    web = "http" in path.fs.protocol and not file_format(path.name)
    if web and any((path / name).exists() for name in sorted(ZARR_METADATA)):
        return ZARR
    if path.is_folder():
        return TENX if tenx_samples(path.children()) else ZARR
    if found := file_format(path.name):
        return found
    if remedy := _REMEDIES.get(extension(path.name)[0]):
        raise InputError(f"bigsvd does not read {path.name} itself; {remedy}")
    known = ", ".join(f".{x.extensions.split()[0]}" for x in FORMATS)
    raise InputError(f"cannot tell the format of {path.name}; bigsvd reads {known} and their like")


def file_format(name: str) -> Format | None:
    """Return the format that a file's extension stands for, if any."""
    ending, compression = extension(name)
    possible = (x for x in FORMATS if x.compressible or not compression)
    return next((x for x in possible if ending in x.extensions.split()), None)


def tenx_samples(names: list[str]) -> dict[str, list[str]]:
    """Return the matrix, barcodes and features files of each 10x Genomics sample in ``names``.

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
