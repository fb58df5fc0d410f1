"""A region of a grid is a smaller grid, wherever it lies."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import bigsvd
from tests.models.fields import field, flat, leading


def globe(west=0, descending=False):
    maps = field(24, lon=12)
    maps["lon"] = maps.lon + west
    return maps[:, ::-1, ::-1] if descending else maps


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize(
    ("west", "box", "expected"),
    [
        (0, "120..210", [120, 150, 180, 210]),
        (0, "-70..30", [-60, -30, 0, 30]),
        (-180, "120..210", [120, 150, 180, 210]),
        (-180, "150..-150", [150, 180, 210]),
        (-180, "300..30", [-60, -30, 0, 30]),
    ],
)
def test_a_box_is_a_map_with_its_longitudes_in_order(west, box, expected, descending):
    maps = globe(west, descending)
    region = bigsvd.read(maps, columns=["lat=0..40", f"lon={box}"]).to_xarray()
    assert region.lon.values.tolist() == expected[:: -1 if descending else 1]
    there = maps.sel(lat=region.lat, lon=(region.lon.values - west) % 360 + west)
    assert there.shape == (24, 2, len(expected))
    assert_array_equal(region, there)


@pytest.mark.parametrize(("lat", "lon"), [("latitude", "longitude"), ("COADSY", "COADSX")])
def test_lat_and_lon_find_their_longer_names_and_their_units(lat, lon):
    maps = globe().rename(lat=lat, lon=lon)
    if lat == "COADSY":
        maps[lat].attrs["units"], maps[lon].attrs["units"] = "degrees_north", "degrees_east"
    region = bigsvd.read(maps, columns=["lat=0..40", "lon=30..60"]).to_xarray()
    xr.testing.assert_equal(region, maps[:, 1:3, 1:3])


def curvilinear():
    maps = globe().rename(lat="y", lon="x")
    lat, lon = xr.broadcast(maps.y + maps.x / 6, maps.x + maps.y * 0)
    return maps.assign_coords(lat=lat, lon=lon.T).drop_vars(["x", "y"])


@pytest.mark.parametrize("maps", [globe(), curvilinear()])
def test_a_model_of_a_region_gives_maps_and_takes_the_globe(maps, tmp_path):
    box, area = ["lat=-10..55", "lon=-70..70"], 1 + abs(maps[0].drop_vars("time"))
    bigsvd.pca(maps[:18], rank=3, columns=box, area=area).save(tmp_path / "m.zarr")
    model = bigsvd.load(tmp_path / "m.zarr").update(maps[18:])
    inside = (maps.lat >= -10) & (maps.lat <= 55) & ((maps.lon + 70) % 360 <= 140)
    x = flat(((maps - maps.mean("time")) * area**0.5).where(inside, 0))
    assert_allclose(model.singular_values, leading(x))
    patterns = model.patterns.to_xarray()
    assert (patterns.ndim, patterns.shape[2], patterns[0].count()) == (3, 5, inside.sum())
    for rows in (maps, bigsvd.read(maps, columns=box)):
        assert_allclose(np.linalg.norm(model.transform(rows), axis=0), leading(x))


def test_a_model_of_a_list_of_points_takes_the_region():
    maps, box = globe(), ["lat=0..40", "lon=-70..30"]
    points = maps.sel(lat=[0, 30], lon=[0, 30, 300, 330]).stack(point=["lat", "lon"])
    model = bigsvd.pca(points, rank=2)
    assert_allclose(model.transform(bigsvd.read(maps, columns=box)), model.transform(points))


def test_chosen_rows_keep_their_dimensions():
    members = xr.concat([globe(), -globe()], "member")
    chosen = bigsvd.read(members, rows=["member", "time"], where="time=2016").to_xarray()
    assert_array_equal(chosen, members.sel(time="2016"))


@pytest.mark.parametrize("name", ["out.nc", "out.zarr"])
@pytest.mark.filterwarnings("ignore:Object at .bigsvd")
def test_a_maps_projection_is_written_with_it(name, tmp_path):
    crs = {"grid_mapping_name": "polar_stereographic", "standard_parallel": 70.0}
    dataset = xr.Dataset({"sst": globe().assign_attrs(grid_mapping="crs"), "crs": ((), 0, crs)})
    dataset.to_netcdf(tmp_path / "in.nc")
    bigsvd.read(tmp_path / "in.nc", columns="lat=0..40").write(tmp_path / name)
    patterns = bigsvd.pca(dataset, rank=2).patterns.to_xarray().to_dataset()
    for result in (xr.load_dataset(tmp_path / name), patterns):
        assert result[result.sst.grid_mapping].attrs == crs
