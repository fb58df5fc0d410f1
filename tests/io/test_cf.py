"""Gap markers, valid ranges and packing, against netCDF4's own masks."""

import pickle

import numpy as np
import pytest
import zarr

import bigsvd
from bigsvd.errors import InputError, ParameterError

netCDF4, h5py, xr = map(pytest.importorskip, ("netCDF4", "h5py", "xarray"))
pytestmark = pytest.mark.filterwarnings("ignore:variable 'v' has multiple fill", "ignore:Cons")


def cells(dtype, *odd):
    values = np.arange(10, 34).astype(dtype)
    values[3 : 3 + len(odd)] = odd
    return values.reshape(6, 4)


def save(path, raw, chunks=None, **attrs):
    with netCDF4.Dataset(path, "w") as file:
        for dim, size in zip(("time", "x"), raw.shape, strict=True):
            file.createDimension(dim, size)
        fill = attrs.pop("_FillValue", None)
        v = file.createVariable("v", raw.dtype, ("time", "x"), fill_value=fill, chunksizes=chunks)
        v.set_auto_maskandscale(False)
        v.setncatts(attrs)
        v[:] = raw
    return path


def by_netcdf4(path):
    with netCDF4.Dataset(path) as file:
        return file["v"][:].astype(float).filled(np.nan)


def equal(matrix, expected):
    np.testing.assert_allclose(matrix.to_numpy(), expected, rtol=1e-6)


PACKED = {"scale_factor": np.float32(0.01), "add_offset": np.float32(273.15), "units": "K"}
VARIABLES = {
    "range": (cells("i2", 101, -1, 100, 0), {"valid_range": np.int16([0, 100]), **PACKED}),
    "negative scale": (cells("i2", 101, 100), {"valid_max": np.int16(100), "scale_factor": -0.5}),
    "minimum": (cells("f4", -5, 0.1), {"valid_min": np.float32(0.1)}),
    "range of floats": (cells("i2", 251), {"valid_range": [0.0, 100.0], "scale_factor": 0.01}),
    "two markers": (cells("i2", -1, -2, -3), {"missing_value": np.int16([-1, -3])}),
    "fill and marker": (cells("f8", -9, 1e20), {"_FillValue": -9.0, "missing_value": 1e20}),
    "packed fill of 0": (cells("u2", 0), {"_FillValue": np.uint16(0), **PACKED}),
    "unsigned": (
        cells("i1", -1, -6, -5, -100),
        {"_Unsigned": "true", "_FillValue": np.int8(-1), "valid_range": np.int8([0, -6])},
    ),
    "default, packed": (cells("i2", -32767, -32768), PACKED),
    "default and marker": (cells("i2", -32767, -9), {"missing_value": np.int16(-9)}),
    "default of bytes": (cells("u1", 255), {}),
    "default overruled": (cells("i2", -32767, -9), {"_FillValue": np.int16(-9)}),
    **{
        f"default of {x}": (cells(x, netCDF4.default_fillvals[x]), {})
        for x in ("u2", "i4", "u4", "i8", "f4", "f8")
    },
}
OPENERS = {
    "netCDF4": netCDF4.Dataset,
    "h5py": h5py.File,
    "xarray": xr.open_dataset,
    "xarray, loaded": xr.load_dataset,
    "xarray on Dask": lambda path: xr.open_dataset(path, chunks={"time": 4}),
    "xarray, undecoded": lambda path: xr.open_dataset(path, decode_cf=False),
    "xarray's tree": xr.open_datatree,
}


@pytest.mark.parametrize("kind", VARIABLES)
def test_a_path_and_every_librarys_object_give_what_netcdf4_gives(kind, tmp_path):
    raw, attrs = VARIABLES[kind]
    expected = by_netcdf4(path := save(tmp_path / "a.nc", raw, **attrs))
    if kind == "default of bytes":  # netCDF4 masked these until version 1.7.6
        expected = raw
    equal(bigsvd.read(path), expected)
    (tmp_path / "a.h5").write_bytes(path.read_bytes())
    equal(bigsvd.read(tmp_path / "a.h5"), expected)
    for opener in OPENERS.values():
        with opener(path) as file:
            for value in (file, file["v"]):
                equal(matrix := bigsvd.read(value), expected)
                assert matrix.data.quantity.name == "v"
                assert matrix.data.quantity.units == attrs.get("units")


@pytest.mark.parametrize("kind", [x for x in VARIABLES if "default" not in x])
def test_the_same_attributes_hold_in_hdf5_and_zarr(kind, tmp_path):
    raw, attrs = VARIABLES[kind]
    expected = by_netcdf4(save(tmp_path / "a.nc", raw, **attrs))
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("inner/v", data=raw).attrs.update(attrs)
        file["other"] = raw
        equal(bigsvd.read(file["inner"]), expected)
    equal(bigsvd.read(tmp_path / "a.h5", variable="inner/v"), expected)
    for store in (tmp_path / "a.zarr", zarr.storage.MemoryStore()):
        group, plain = zarr.create_group(store), {k: np.array(x).tolist() for k, x in attrs.items()}
        array = group.create_array("v", data=raw, attributes=plain, dimension_names=["t", "x"])
        for value in (group, array):
            equal(bigsvd.read(value), expected)


def test_the_default_fill_is_a_gap_in_classic_files_and_data_elsewhere(tmp_path):
    array = xr.DataArray(raw := cells("i2", -32767), name="v")
    array.to_netcdf(path := tmp_path / "a.nc", engine="scipy")
    for value in (path, xr.load_dataset(path, engine="scipy")):
        equal(bigsvd.read(value), cells("f8", np.nan))
    array.to_zarr(path := tmp_path / "a.zarr")
    for value in (array, path, xr.open_zarr(path)):
        equal(bigsvd.read(value), raw)


@pytest.mark.parametrize("limits", [[185.16, 331.16], [150.0, 350.0]])
def test_a_range_of_floats_may_be_in_real_units(limits, tmp_path):
    raw = cells("i2", 9000, -20000)
    path = save(tmp_path / "a.nc", raw, valid_range=np.float32(limits), **PACKED)
    for value in (path, xr.load_dataset(path)):
        equal(bigsvd.read(value), np.where(abs(raw) > 100, np.nan, raw * 0.01 + 273.15))


@pytest.mark.parametrize("attrs", [{"valid_min": "20"}, {"missing_value": "none"}])
def test_words_are_neither_limits_nor_markers(attrs, tmp_path):
    equal(bigsvd.read(save(tmp_path / "a.nc", cells("f4"), **attrs)), cells("f4"))


def test_a_range_that_masks_most_is_refused_until_the_user_decides(tmp_path):
    path = save(tmp_path / "a.nc", cells("f4", 200), valid_range=np.float32([150, 350]))
    for value in (path, xr.load_dataarray(path)):
        with pytest.raises(ParameterError, match=r"96% .* valid_range=False"):
            bigsvd.read(value)
        equal(bigsvd.read(value, valid_range=False), cells("f4", 200))
        equal(bigsvd.read(value, valid_range=True), by_netcdf4(path))


def test_declared_gaps_do_not_count_against_a_range(tmp_path):
    raw = cells("f4", *[-9] * 18, 500)
    path = save(tmp_path / "a.nc", raw, _FillValue=-9, valid_range=np.float32([0, 100]))
    equal(bigsvd.read(path), by_netcdf4(path))


def test_a_range_is_judged_on_all_of_a_large_array(tmp_path):
    raw = np.ones((3000, 400), "f4")
    raw[:600] = -1
    path = save(tmp_path / "early.nc", raw, (50, 400), valid_min=np.float32(0))
    assert bigsvd.info(path).gaps == 600 * 400
    with pytest.raises(ParameterError, match="stale"):
        bigsvd.read(save(tmp_path / "late.nc", -raw, (50, 400), valid_min=np.float32(0)))


@pytest.mark.parametrize(
    ("odd", "marker", "gaps"),
    [
        ([-9990], -99.9, [-9990]),
        ([-9990], -9990, [-9990]),
        ([-9900, -99], -99, [-9900]),
        ([-150, -120, -99], -99, []),
        ([-999], -999, [-999]),
    ],
)
def test_a_users_marker_is_in_real_or_in_stored_units(odd, marker, gaps, tmp_path):
    raw = cells("i2", *odd)
    path = save(tmp_path / "a.nc", raw, scale_factor=np.float32(0.01))
    for value in (path, xr.load_dataarray(path)):
        equal(bigsvd.read(value, missing=marker), np.where(np.isin(raw, gaps), np.nan, raw * 0.01))


@pytest.mark.parametrize("marker", [-999.9, 1e20])
def test_a_marker_may_have_passed_through_float32(marker):
    for raw in (cells("f4", marker), cells("f4", marker).astype(float), cells("f8", marker)):
        for given in (marker, float(np.float32(marker))):
            equal(bigsvd.read(raw, missing=given), cells("f8", np.nan))


def test_a_marker_that_the_type_cannot_hold_masks_nothing():
    for raw, marker in ((cells("f4", 0), 1e-60), (cells("u1", 255), -1), (cells("i2", 0), 0.4)):
        equal(bigsvd.read(raw, missing=marker), raw)


def test_an_open_file_is_read_as_it_is_now_and_left_as_it_was(tmp_path):
    path = save(tmp_path / "a.nc", cells("i2", -32767), **PACKED)
    with netCDF4.Dataset(path, "a") as file:
        file["v"][0, 0] = 280
        equal(bigsvd.read(file["v"]), file["v"][:].filled(np.nan))
        assert file["v"].mask
        assert file["v"].scale


@pytest.mark.parametrize("opener", [netCDF4.Dataset, h5py.File])
def test_a_matrix_outlives_the_open_file_that_it_came_from(opener, tmp_path):
    path = save(tmp_path / "a.nc", cells("i2", -32767), **PACKED)
    with opener(path) as file:
        matrix = bigsvd.read(variable := file["v"])
        copy = pickle.loads(pickle.dumps(matrix))
    equal(matrix, by_netcdf4(path))
    equal(copy, by_netcdf4(path))
    with pytest.raises(InputError, match="closed"):
        bigsvd.read(variable)


def test_a_file_in_memory_must_stay_open():
    with h5py.File("nowhere.h5", "w", driver="core", backing_store=False) as file:
        equal(matrix := bigsvd.read(file.create_dataset("v", data=cells("f4"))), cells("f4"))
    with pytest.raises(InputError, match="keep it open"):
        matrix.to_numpy()


def test_coordinates_keep_their_attributes_and_ignore_their_range(tmp_path):
    east = {"units": "degrees_east", "standard_name": "longitude"}
    coords = {"x": ("x", [0.0, 90, 200, 300], {**east, "valid_max": 180.0})}
    array = xr.DataArray(cells("f4"), coords, ("time", "x"), "v")
    array.to_netcdf(tmp_path / "a.nc")
    array.to_zarr(tmp_path / "a.zarr")
    with h5py.File(tmp_path / "a.nc") as file:
        for value in (array, tmp_path / "a.nc", tmp_path / "a.zarr", file["v"]):
            data = bigsvd.read(value).data
            assert data.columns.grid.coords["x"].attrs == east
            assert data.columns.grid.coords["x"].values.tolist() == [0, 90, 200, 300]
            assert not data.rows.labelled
