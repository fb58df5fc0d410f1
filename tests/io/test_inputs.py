import numpy as np
import pandas as pd
import pytest

import bigsvd
from bigsvd.errors import InputError
from bigsvd.io.inputs import expand


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


@pytest.mark.parametrize("pattern", ["", "/*", "/day=*/*", "/**/*.*"])
def test_matches_come_in_natural_order_without_hidden_names(pattern, tmp_path):
    touch(tmp_path, "day=10/a.csv", "day=2/a.csv", "day=2/_b.csv", "day=2/.c.csv", "_tmp/a.csv")
    touch(tmp_path, "day=3/s.zarr/zarr.json", "day=3/s.zarr/0.0")
    expected = [f"{tmp_path}/day={x}" for x in ("2/a.csv", "3/s.zarr", "10/a.csv")]
    assert expand(f"{tmp_path}{pattern}") == expected


@pytest.mark.parametrize(
    ("pattern", "cause"),
    [("*.csv", "matches no file"), ("a.csv", "does not exist"), ("", "holds no")],
)
def test_no_match_is_an_error(pattern, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        expand(tmp_path / pattern)


@pytest.mark.parametrize("pattern", ["", "data", "data/*.parquet", "**/*.parquet"])
@pytest.mark.parametrize(
    ("log", "kind"), [("_delta_log/0.json", "Delta"), ("metadata/v1.metadata.json", "Iceberg")]
)
def test_tables_with_superseded_files_are_refused(log, kind, pattern, tmp_path):
    touch(tmp_path, log, "data/0.parquet")
    with pytest.raises(InputError, match=kind):
        expand(tmp_path / pattern)


def test_latest_is_resolved_once(tmp_path):
    for generation in (1, 2):
        bigsvd.read(np.full((2, 2), generation)).write(tmp_path / f"g/{generation}/x.zarr")
    (tmp_path / "latest").symlink_to("g/1")
    opened = bigsvd.read(tmp_path / "latest/x.zarr")
    (tmp_path / "latest").unlink()
    (tmp_path / "LATEST").write_text("g/2\nold.zarr\tg/1/x.zarr\n")
    assert opened.to_numpy().sum() == 4
    assert bigsvd.read(tmp_path / "latest/x.zarr").to_numpy().sum() == 8
    assert bigsvd.read(tmp_path / "latest/old.zarr").to_numpy().sum() == 4


def test_files_are_stacked_with_their_columns_matched_by_name(tmp_path):
    (tmp_path / "2.csv").write_text("id,a,b\n1,1,2\n")
    pd.DataFrame({"b": [4], "id": [2], "a": [3]}).to_parquet(tmp_path / "10.parquet")
    assert bigsvd.read(tmp_path).to_pandas().to_dict() == {"a": {1: 1, 2: 3}, "b": {1: 2, 2: 4}}
    (tmp_path / "11.csv").write_text("id,a,c\n3,5,6\n")
    with pytest.raises(InputError, match=r"11\.csv lacks the column 'b'.* has the column 'c'"):
        bigsvd.read(tmp_path)
    assert bigsvd.read(tmp_path, columns="a").to_numpy().tolist() == [[1], [3], [5]]


def test_each_grid_is_unpacked_with_its_own_scale_and_matched_by_coordinates(tmp_path):
    xr = pytest.importorskip("xarray")
    coords = {"time": pd.date_range("2020", periods=4), "lat": [1.0, 2, 3], "lon": [5.0, 6]}
    cube = xr.DataArray(np.arange(24.0).reshape(4, 3, 2), coords, name="t")
    for name, part, scale in (("1.nc", cube[:1], 0.5), ("2.nc", cube[1:, ::-1], 0.25)):
        packing = {"dtype": "i2", "scale_factor": scale, "_FillValue": -1}
        part.to_netcdf(tmp_path / name, encoding={"t": packing})
    stack = bigsvd.read(tmp_path / "*.nc").to_xarray()
    np.testing.assert_array_equal(stack, cube)
    np.testing.assert_array_equal(stack["time"], cube["time"])
    cube.assign_coords(lat=[1.0, 2, 4]).to_netcdf(tmp_path / "3.nc")
    with pytest.raises(InputError, match=r"3\.nc has lat=4"):
        bigsvd.read(tmp_path / "*.nc")
