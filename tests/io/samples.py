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


@saver("tiled.tif")
def _tiff(path):
    pytest.importorskip("tifffile").imwrite(path, CELLS, tile=(16, 16), compression="zlib")


def save_matlab_73(path, variables):
    """As MATLAB does: HDF5 after a header of 512 bytes, with every array stored by columns."""

    def store(group, name, value):
        if isinstance(value, dict):
            node, kind = group.create_group(name), "struct"
            for key, field in value.items():
                store(node, key, field)
        elif sp.issparse(value):
            node, kind = group.create_group(name), "double"
            node.update(
                data=value.data, ir=value.indices.astype("u8"), jc=value.indptr.astype("u8")
            )
            node.attrs["MATLAB_sparse"] = np.uint64(value.shape[0])
        elif isinstance(value, str):
            node, kind = group.create_dataset(name, data=[[ord(x)] * 2 for x in value]), "char"
        else:
            node = group.create_dataset(name, data=value.T)
            kind = "single" if value.dtype == "f4" else "double"
        node.attrs["MATLAB_class"] = np.bytes_(kind)

    with pytest.importorskip("h5py").File(path, "w", userblock_size=512) as file:
        for name, value in variables.items():
            store(file, name, value)
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")


SAVERS["old.mat"] = lambda path: scipy.io.savemat(path, {"x": CELLS})
SAVERS["new.mat"] = lambda path: save_matlab_73(path, {"x": CELLS})
SAVERS["sparse.mat"] = lambda path: save_matlab_73(path, {"x": sp.csc_array(CELLS)})
SAVERS["table.csv.zip"] = lambda path: TABLE.to_csv(path, index=False)
