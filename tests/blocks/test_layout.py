"""A layout tells the dtype in storage from the one that kernels compute in."""

import numpy as np
import pytest
import scipy.sparse as sp
import xarray as xr
import zarr

import bigsvd

CELLS = np.arange(12, dtype=np.int8).reshape(4, 3)


def dtypes(value):
    layout = bigsvd.read(value).data.source.layout
    return layout.stored_dtype, layout.dtype


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("x.npy", np.save),
        ("x.zarr", lambda path, cells: zarr.create_array(path, data=cells, fill_value=0)),
        ("x.npz", lambda path, cells: sp.save_npz(path, sp.csr_array(cells))),
    ],
)
def test_small_integers_in_a_file_are_computed_in_float32(tmp_path, name, save):
    save(tmp_path / name, CELLS)
    assert dtypes(tmp_path / name) == (np.int8, np.float32)


def test_a_packed_variable_has_the_dtype_of_its_packing(tmp_path):
    packing = {"dtype": "int16", "scale_factor": 0.5, "_FillValue": -1}
    xr.DataArray(CELLS * 0.5, name="x").to_netcdf(tmp_path / "x.nc", encoding={"x": packing})
    assert dtypes(tmp_path / "x.nc") == (np.int16, np.float64)


def test_a_stack_has_a_stored_dtype_only_if_its_parts_agree():
    part = bigsvd.read(CELLS)
    assert dtypes([part, part]) == (np.int8, np.float32)
    assert dtypes([part, bigsvd.read(CELLS / 2)]) == (None, np.float64)
