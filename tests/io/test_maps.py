"""Files that hold one map each."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bigsvd

xr = pytest.importorskip("xarray")
pytestmark = pytest.mark.filterwarnings("ignore:Consolidated")
COORDS = {"time": pd.date_range("2015", periods=4), "lat": [-10.0, 0, 10], "lon": [5.0, 15]}
FIELD = xr.DataArray(np.random.default_rng(0).random((4, 3, 2)), COORDS, name="sst")
ROWS = FIELD.values.reshape(4, 6)


def saved(parts, folder, extension="nc"):
    for number, part in enumerate(parts):
        save = part.to_netcdf if extension == "nc" else part.to_zarr
        save(folder / f"m{number}.{extension}")
    return str(folder / f"m*.{extension}")


def test_maps_are_rows_labelled_by_time_from_files_and_objects(tmp_path):
    maps = [FIELD[0], FIELD[1, ::-1], FIELD[2].T, FIELD[3]]
    files = [saved(maps, tmp_path, extension) for extension in ("nc", "zarr")]
    for value in (*files, maps, [x.to_dataset() for x in maps]):
        assert_array_equal(field := bigsvd.read(value).to_xarray(), FIELD)
        for dim in FIELD.dims:
            assert_array_equal(field[dim], FIELD[dim])
    chosen = bigsvd.read(files[0], where="time=2015-01-02..", columns="lat=0")
    assert_array_equal(chosen.to_numpy(), FIELD[1:, 1])


def test_maps_with_no_time_are_labelled_by_their_files(tmp_path):
    matrix = bigsvd.read(saved(FIELD.drop_vars("time"), tmp_path))
    assert_array_equal(matrix.to_numpy(), ROWS)
    assert list(matrix.labels["file"]) == [str(tmp_path / f"m{i}.nc") for i in range(4)]
    for name in ("all.nc", "all.zarr"):
        matrix.write(tmp_path / name)
        assert_array_equal(bigsvd.read(tmp_path / name).to_numpy(), ROWS)


def test_a_curvilinear_map_keeps_its_latitudes(tmp_path):
    latitude = np.arange(6.0).reshape(3, 2) * 15
    coords = {"time": FIELD.time, "TLAT": (("j", "i"), latitude, {"units": "degrees_north"})}
    field = xr.DataArray(FIELD.values, coords, ("time", "j", "i"), "sst")
    weighted = ROWS * np.sqrt(np.cos(np.radians(latitude.ravel())))
    model = bigsvd.pca(saved(field, tmp_path), rank=2, weights="coslat")
    assert_allclose(model.singular_values, np.linalg.svd(weighted - weighted.mean(0))[1][:2])


def test_a_map_of_one_dimension_is_a_row(tmp_path):
    assert_array_equal(bigsvd.read(saved(FIELD[..., 0], tmp_path)).to_numpy(), FIELD[..., 0])
    assert_array_equal(bigsvd.read(list(FIELD[..., 0])).to_numpy(), FIELD[..., 0])


def test_rows_decides_for_one_file_or_many(tmp_path):
    files = saved(FIELD, tmp_path)
    assert bigsvd.read(tmp_path / "m1.nc").shape == (3, 2)
    assert_array_equal(bigsvd.read(tmp_path / "m1.nc", rows="time").to_numpy(), ROWS[1:2])
    assert_array_equal(bigsvd.read(files, rows="lat").to_numpy(), ROWS.reshape(12, 2))


def test_one_map_joins_a_series_and_suits_its_model(tmp_path):
    matrix = bigsvd.read(saved([FIELD[:3], FIELD[3]], tmp_path))
    assert_array_equal(matrix.to_numpy(), ROWS)
    assert_array_equal(matrix.labels["time"], FIELD.time)
    model, last = bigsvd.pca(matrix, rank=2), tmp_path / "m1.nc"
    assert_allclose(model.transform(last).to_numpy(), model.transform(FIELD).to_numpy()[3:])
    assert len(bigsvd.read([bigsvd.read(last, where=[0, 1])] * 2)) == 4


@pytest.mark.parametrize(
    "parts",
    [
        [FIELD[0, :1], FIELD[0, 1:2], FIELD[0, 2:]],
        [FIELD[:, 0], FIELD[:, 1]],
        [xr.DataArray(ROWS, {"time": day}, ("sample", "feature")) for day in FIELD.time[:2]],
        [xr.DataArray(ROWS, {"sample": range(4)}, ("sample", "feature"))] * 2,
    ],
    ids=["bands of one map", "series", "daily batches", "numbered batches"],
)
def test_other_parts_stack_by_rows(parts, tmp_path):
    assert_array_equal(bigsvd.read(saved(parts, tmp_path)).to_numpy(), np.vstack(parts))
