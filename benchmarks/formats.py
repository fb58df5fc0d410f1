"""Reading, converting and writing each format, beside its own library.

python -m benchmarks.formats
"""

from __future__ import annotations

import shutil
import time
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import anndata
import h5py
import numpy as np
import pandas as pd
import xarray as xr
import zarr
from PIL import Image
from scipy import io, sparse

import bigsvd
from benchmarks import limits
from benchmarks.contest import Contender, heading, median, race, row, timed
from benchmarks.interfaces import WAYS, WORK, command, every_way, workspace
from benchmarks.workloads import load, matrix, store

SPARSE = ("npz", "mtx", "h5ad")
WRITABLE = ("zarr", "npy", "parquet", "csv", "nc", "png")


def own_libraries() -> dict[str, tuple[Any, Any]]:
    """How each format's library writes and loads 12 million cells, or 5 million entries."""
    x = matrix(200_000, 60, "f4", 1)
    thin = sparse.random_array((100_000, 5000), density=0.01, format="csr", dtype="f4", rng=0)
    frame, picture = pd.DataFrame(x).add_prefix("c"), x.reshape(3000, -1).astype("u1")

    def write_hdf5(path: Path) -> None:
        with h5py.File(path, "w") as file:
            file["x"] = x

    return {
        "zarr": (lambda path: store(path, x, (20_000, 60)), load),
        "npy": (lambda path: np.save(path, x), np.load),
        "parquet": (frame.to_parquet, pd.read_parquet),
        "csv": (partial(frame.to_csv, index=False), pd.read_csv),
        "nc": (xr.DataArray(x, name="x").to_netcdf, xr.load_dataarray),
        "h5": (write_hdf5, lambda path: h5py.File(path)["x"][:]),
        "png": (Image.fromarray(picture).save, lambda path: np.array(Image.open(path))),
        "npz": (lambda path: sparse.save_npz(path, thin), sparse.load_npz),
        "mtx": (
            lambda path: io.mmwrite(path, thin),
            lambda x: io.mmread(x, spmatrix=False).tocsr(),
        ),
        "h5ad": (anndata.AnnData(thin).write_h5ad, anndata.read_h5ad),
    }


def loaded(path: Path) -> Any:
    opened = bigsvd.read(path, memory="1GB")
    return opened.to_scipy() if path.suffix[1:] in SPARSE else opened.to_numpy()


def each_format() -> None:
    libraries = own_libraries()
    paths = {ending: WORK / f"input.{ending}" for ending in libraries}
    columns = ("bigsvd loads", "Its library loads", "bigsvd writes", "Its library writes")
    heading("Seconds to load and to write", "Format", *columns)
    for ending, (write, read) in libraries.items():
        writing = timed(partial(write, path := paths[ending]))[0]
        times = [timed(partial(job, path), 2)[0] for job in (loaded, read)]
        if ending in WRITABLE:
            held = bigsvd.read(loaded(path), memory="1GB")
            times += [timed(partial(held.write, WORK / f"output.{ending}"))[0], writing]
        row([ending, *(f"{seconds:.3f}" for seconds in times), *[""] * (4 - len(times))])
    heading("Seconds to convert to zarr", "Format", *WAYS, "Limit")
    for ending, times in every_way({x: ("read", path, {}) for x, path in paths.items()}).items():
        least = limits.reading(paths[ending]) + limits.writing(40e6 if ending in SPARSE else 48e6)
        row([ending, *(f"{seconds:.2f}" for seconds in times), f"{least:.3f}"])


def cpu_seconds(read: Any, bands: list[slice]) -> float:
    started = time.process_time()
    for band in bands:
        read(band)
    return time.process_time() - started


def zstd_chunks() -> None:
    """Compare bigsvd's own decoding of chunks with zarr's, reading one chunk at a time."""
    heading("CPU seconds to read 96 MB of zstd chunks", "Cells", "Chunk", "bigsvd", "zarr")
    x, path = matrix(400_000, 60, "f4", 1), WORK / "zstd.zarr"
    for (cells, values), height in product(
        {"noisy": x, "rounded": x.round()}.items(), (1000, 40_000)
    ):
        store(path, values, (height, 60))
        source, array = bigsvd.read(path).data.source, zarr.open_array(path)
        bands = [slice(top, top + height) for top in range(0, len(x), height)]
        readers = partial(source.read, columns=source.all_columns), array.__getitem__
        times = [min(cpu_seconds(read, bands) for _ in range(5)) for read in readers]
        row([cells, f"{values[:height].nbytes / 1e6:g} MB", *(f"{t:.3f}" for t in times)])


def load_csv(path: Path) -> int:
    return len(pd.read_csv(path))


def large_csv() -> None:
    path, rows = WORK / "large.csv", pd.DataFrame(matrix(50_000, 100, "f8", 1)).add_prefix("c")
    rows.insert(0, "site", [f"site {i % 500}" for i in range(len(rows))])
    header, _, body = rows.to_csv(index=False, float_format="%.5f").partition("\n")
    with path.open("w") as file:
        file.writelines([f"{header}\n", *[body] * round(2e9 / len(body))])
    peer = Contender("pandas", partial(load_csv, path))
    ours, theirs = [], []
    for _ in range(3):
        ours.append(command("convert", path, WORK / "large.zarr", "--memory", "1GB"))
        shutil.rmtree(WORK / "large.zarr")
        theirs.append(race([peer], 1)["pandas"])
    heading("A CSV file of 2 GB", "Contender", "Seconds", "Peak GB")
    names = ("bigsvd convert, to zarr", f"pandas {pd.__version__} read_csv, to memory")
    for name, lap in zip(names, map(median, (ours, theirs)), strict=True):
        row([name, f"{lap.seconds:.1f}", f"{lap.peak:.2f}"])


if __name__ == "__main__":
    for part in (each_format, zstd_chunks, large_csv):
        with workspace():
            part()
