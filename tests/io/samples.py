"""One matrix, saved in every format by that format's own library."""

import gzip
import shutil

import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse as sp
import zarr

_rng = np.random.default_rng(0)
CELLS = (_rng.integers(1, 200, (60, 12)) * (_rng.random((60, 12)) < 0.6)).astype(float)
TABLE = pd.DataFrame(CELLS, columns=[f"c{i}" for i in range(12)])
SAVERS = {}


def saver(name):
    return lambda function: SAVERS.setdefault(name, function)


def saved(name, folder):
    SAVERS[name](path := folder / name)
    return path


def _zarr(path, data=CELLS, **settings):
    zarr.create_array(path, data=data, **{"chunks": (16, 5), **settings})


SAVERS |= {
    "zstd.zarr": _zarr,
    "raw.zarr": lambda path: _zarr(path, compressors=None, chunks=(20, 12)),
    "gzip.zarr": lambda path: _zarr(path, compressors=zarr.codecs.GzipCodec()),
    "blosc.zarr": lambda path: _zarr(path, compressors=zarr.codecs.BloscCodec()),
    "v2.zarr": lambda path: _zarr(path, zarr_format=2),
    "fortran.zarr": lambda path: _zarr(path, CELLS.astype(">i2"), zarr_format=2, order="F"),
    "shards.zarr": lambda path: _zarr(path, chunks=(8, 6), shards=(32, 12)),
    "cube.zarr": lambda path: _zarr(path, CELLS.reshape(60, 3, 4), chunks=(7, 2, 3)),
    "plain.npy": lambda path: np.save(path, CELLS),
    "fortran.npy": lambda path: np.save(path, np.asfortranarray(CELLS.reshape(60, 3, 4), ">f4")),
    "dense.npz": lambda path: np.savez_compressed(path, x=CELLS, note=np.arange(3)),
    "csr.npz": lambda path: sp.save_npz(path, sp.csr_array(CELLS)),
    "csc.npz": lambda path: sp.save_npz(path, sp.csc_array(CELLS)),
    "coo.npz": lambda path: sp.save_npz(path, sp.coo_array(CELLS)),
    "sparse.mtx": lambda path: scipy.io.mmwrite(path, sp.coo_array(CELLS)),
    "dense.mtx": lambda path: scipy.io.mmwrite(path, CELLS),
    "table.csv": lambda path: TABLE.to_csv(path, index=False),
    "table.tsv.gz": lambda path: TABLE.to_csv(path, sep="\t"),
    "table.parquet": lambda path: TABLE.to_parquet(path, row_group_size=25),
    "lists.parquet": lambda path: pd.DataFrame({"v": list(CELLS)}).to_parquet(path),
}


@saver("zipped.zarr.zip")
def _zipped(path):
    _zarr(path.with_suffix(""))
    shutil.make_archive(path.with_suffix(""), "zip", path.parent, path.stem)


@saver("sparse.mtx.gz")
def _gzipped(path):
    path.write_bytes(gzip.compress(saved("sparse.mtx", path.parent).read_bytes()))


@saver("chunked.h5")
def _hdf5(path):
    with pytest.importorskip("h5py").File(path, "w") as file:
        file.create_dataset("inner/x", data=CELLS, chunks=(16, 5), compression="gzip")


def _netcdf(path, kind):
    with pytest.importorskip("netCDF4").Dataset(path, "w", format=kind) as file:
        for dim, size in (("time", None), ("lat", 3), ("lon", 4)):
            file.createDimension(dim, size)
        file.createVariable("x", "f8", ("time", "lat", "lon"))[:] = CELLS.reshape(60, 3, 4)


SAVERS["classic.nc"] = lambda path: _netcdf(path, "NETCDF3_CLASSIC")
SAVERS["modern.nc"] = lambda path: _netcdf(path, "NETCDF4")


@saver("cells.h5ad")
def _h5ad(path):
    pytest.importorskip("anndata").AnnData(sp.csr_matrix(CELLS)).write_h5ad(path)


@saver("grey.png")
def _picture(path):
    pytest.importorskip("PIL.Image").fromarray(CELLS.astype(np.uint8)).save(path)
