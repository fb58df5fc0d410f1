"""Other libraries' arrays: masked, sparse, lazy, and open in xarray's threads."""

import subprocess
import sys

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import bigsvd
from bigsvd.errors import InputError

CELLS = np.arange(24).reshape(6, 4)
HIDDEN = CELLS % 5 == 0
GAPPY = np.where(HIDDEN, np.nan, CELLS)


@pytest.mark.parametrize("dtype", ["i2", "i8", "f4"])
def test_a_mask_is_kept_in_arrays_lists_and_dask(dtype):
    masked = np.ma.array(CELLS.astype(dtype), mask=HIDDEN)
    for value in (masked, list(masked), da.from_array(masked, 2)):
        assert_array_equal(bigsvd.read(value).to_numpy(), GAPPY)
        assert bigsvd.info(value, missing=7).gaps == HIDDEN.sum() + 1
    assert_array_equal(masked.data, CELLS)


def test_any_array_that_can_be_sliced_is_read_in_parts_and_never_changed():
    values = CELLS.astype(float)

    class Sliced:
        shape, dtype = values.shape, values.dtype

        def __getitem__(self, key):
            return values[key]

    assert bigsvd.info(Sliced(), missing=7).gaps == 1
    assert_array_equal(values, CELLS)


@pytest.mark.parametrize("fill", [0, np.nan, 7])
def test_the_sparse_package_keeps_its_fill_value(fill):
    sparse = pytest.importorskip("sparse")
    dense = np.where(HIDDEN, fill, CELLS)
    array = sparse.COO.from_numpy(dense, fill_value=fill)
    for value in (array, array.reshape((6, 2, 2)), da.from_array(array, 3, asarray=False)):
        assert_array_equal(bigsvd.read(value).to_numpy(), dense)
    assert (bigsvd.info(array).stored_entries is None) == (fill == 7)


def test_a_filtered_dask_array_is_measured_and_left_as_it_was():
    rows = da.from_array(CELLS, (2, 4))
    chosen = rows[rows[:, 0] > 10]
    assert_array_equal(bigsvd.read(chosen).to_numpy(), CELLS[3:])
    assert np.isnan(chosen.shape[0])
    assert_array_equal(bigsvd.read(chosen[:, 0]).to_numpy(), [CELLS[3:, 0]])


def test_a_file_behind_xarray_must_not_change(tmp_path):
    xr = pytest.importorskip("xarray")
    for name, rows in (("a.nc", 6), ("b.nc", 3)):
        xr.DataArray(GAPPY[:rows]).to_netcdf(tmp_path / name)
    with xr.open_dataarray(tmp_path / "a.nc") as array:
        matrix = bigsvd.read(array)
        (tmp_path / "b.nc").replace(tmp_path / "a.nc")
        with pytest.raises(InputError, match="has changed"):
            matrix.to_numpy()


BESIDE_XARRAY = """
from concurrent.futures import ThreadPoolExecutor
import bigsvd, numpy as np, xarray as xr

cells = np.random.default_rng(0).random((400, 500))
array = xr.DataArray(cells, {"site": [f"s{i}" for i in range(500)]}, ("time", "site"), "v")
for name in ("a.nc", "b.nc"):
    array.to_netcdf(name, encoding={"v": {"chunksizes": (20, 250), "zlib": True}})
theirs = xr.open_dataarray("a.nc", chunks={"time": 20})
with ThreadPoolExecutor(1) as pool:
    sums = pool.map(lambda _: float(theirs.sum()), range(6))
    for name in ("a.nc", "b.nc") * 2:
        bigsvd.read(name).write("c.nc")
    bigsvd.read(theirs).write("c.nc")
    assert np.allclose(list(sums), cells.sum())
for name in ("a.nc", "c.nc"):
    assert np.array_equal(xr.load_dataarray(name), cells)
"""


def test_netcdf_is_read_and_written_beside_xarrays_threads(tmp_path):
    pytest.importorskip("netCDF4")
    subprocess.run([sys.executable, "-c", BESIDE_XARRAY], cwd=tmp_path, check=True, timeout=120)
