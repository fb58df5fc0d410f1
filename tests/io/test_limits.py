import io
import struct
import tracemalloc
import zipfile

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp
import zarr

import bigsvd
from bigsvd.errors import InputError
from tests.io.samples import save_matlab_73

HUGE = (2 * 10**9, 100)
WRITERS = {}


def writer(name):
    return lambda function: WRITERS.setdefault(name, function)


def _zarr(path, shape=HUGE, chunks=(1000, 100), **settings):
    zarr.create_array(path, shape=shape, chunks=chunks, dtype="f4", fill_value=np.nan, **settings)


def _npy_header(shape=HUGE):
    header = {"descr": "<f4", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(content := io.BytesIO(), header)
    return content.getvalue()


def _mtx(kind, body):
    return lambda path: path.write_text(f"%%MatrixMarket matrix {kind} real general\n{body}\n")


WRITERS |= {
    "tall.zarr": _zarr,
    "many.zarr": lambda path: _zarr(path, (10**12, 100)),
    "shards.zarr": lambda path: _zarr(path, (10**12, 100), shards=(10**9, 100)),
    "tiny_chunks.zarr": lambda path: _zarr(path, (10**8, 2), (2, 2)),
    "empty_chunks.zarr": lambda path: _zarr(path, (10**7, 2), (2, 2)),
    "tall.npy": lambda path: path.write_bytes(_npy_header()),
    "no_columns.npy": lambda path: path.write_bytes(_npy_header((10**12, 0))),
    "tall.mtx": _mtx("coordinate", "2000000000 5 1\n1 1 1"),
    "wide.mtx": _mtx("coordinate", "5 2000000000 1\n1 1 1"),
    "dense.mtx": _mtx("array", "1000000 1000000\n1"),
    "coo.npz": lambda path: sp.save_npz(path, sp.coo_array(([1], ([0], [0])), HUGE)),
    "csc.npz": lambda path: sp.save_npz(path, sp.csc_array(([1], ([0], [0])), HUGE)),
    "old.mat": lambda path: scipy.io.savemat(path, {"x": sp.csc_array(HUGE)}),
    "new.mat": lambda path: save_matlab_73(path, {"x": sp.csc_array(HUGE)}),
}


@writer("dense.npz")
def _npz(path):
    with zipfile.ZipFile(path, "w") as file:
        file.writestr("x.npy", _npy_header((2, 10**8)))


@writer("tall.zarr.zip")
def _zipped(path):
    _zarr(store := zarr.storage.ZipStore(path, mode="w"))
    store.close()


@writer("tall.h5")
def _hdf5(path):
    with pytest.importorskip("h5py").File(path, "w") as file:
        file.create_dataset("x", HUGE, "f4", chunks=(1000, 100))


@writer("tall.nc")
def _netcdf(path):
    with pytest.importorskip("netCDF4").Dataset(path, "w") as file:
        dims = [file.createDimension(*x) for x in zip(("time", "x"), HUGE, strict=True)]
        file.createVariable("v", "f4", dims, chunksizes=(1000, 100))
        file.createVariable("time", "f8", dims[:1], chunksizes=(1000,))


@writer("tall.tif")
def _tiff(path):
    tifffile = pytest.importorskip("tifffile")
    tifffile.imwrite(path, np.ones((4, 100), "f4"), metadata=None, compression="zlib")
    with tifffile.TiffFile(path, mode="r+") as file:
        for tag in ("ImageLength", "RowsPerStrip"):
            file.pages[0].tags[tag].overwrite(HUGE[0])


@writer("large.bmp")
def _picture(path):
    pytest.importorskip("PIL.Image").new("L", (4, 4)).save(path)
    content = path.read_bytes()
    path.write_bytes(content[:18] + struct.pack("<ii", 10**6, 10**6) + content[26:])


@pytest.mark.parametrize("name", WRITERS)
def test_a_huge_shape_with_nothing_behind_it_is_refused_on_opening(name, tmp_path):
    WRITERS[name](tmp_path / name)
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=name):
            bigsvd.read(tmp_path / name, memory="300MB")
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()


def test_a_huge_array_that_nothing_needs_is_no_obstacle(tmp_path):
    group = zarr.open_group(tmp_path, mode="w")
    group["x"] = np.eye(3)
    _zarr(tmp_path / "log", (10**15,), (10,))
    np.testing.assert_array_equal(bigsvd.read(tmp_path).to_numpy(), np.eye(3))


def test_many_empty_rows_within_the_limit_are_read_within_the_budget(tmp_path):
    _mtx("coordinate", "9000000 3 2\n1 1 4\n8999999 3 5")(tmp_path / "x.mtx")
    tracemalloc.start()
    source = bigsvd.read(tmp_path / "x.mtx", memory="40MB").data.source
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 40e6
    last = source.read(slice(8_999_998, 9_000_000), source.all_columns)
    np.testing.assert_array_equal(last.toarray(), [[0, 0, 5], [0, 0, 0]])
