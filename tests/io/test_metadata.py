"""What written results keep of their input's variable, as xarray sees it."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import zarr

import bigsvd
from bigsvd.errors import InputError
from tests.known import ROOT

xr = pytest.importorskip("xarray")
pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::FutureWarning")

KEPT = {"units": "degC", "long_name": "Sea temperature", "levels": [1, 2], "depth": 0.5}


@pytest.fixture
def packed(tmp_path):
    """A packed NetCDF file with gaps, whose attributes give ranges and name other variables."""
    random = np.random.default_rng(0)
    cells = 20 + random.normal(size=(24, 1, 1)) * random.normal(size=(3, 4))
    cells[random.random(cells.shape) < 0.1] = np.nan
    coords = {
        "time": ("time", pd.date_range("2015", periods=24, freq="MS"), {"axis": "T"}),
        "lat": ("lat", [10.0, 0, -10], {"units": "degrees_north", "actual_range": [-10, 10]}),
        "lon": ("lon", [0.0, 90, 180, 270], {"units": "degrees_east"}),
    }
    stale = {"valid_range": np.int16([-4000, 4000]), "cell_measures": "area: absent"}
    maps = xr.DataArray(cells, coords, ("time", "lat", "lon"), "sst", {**KEPT, **stale})
    packing = {"dtype": "i2", "scale_factor": 0.01, "_FillValue": -32767}
    maps.to_dataset().assign_attrs(title="T").to_netcdf(
        tmp_path / "a.nc", encoding={"sst": packing}
    )
    return tmp_path / "a.nc"


def opened(matrix, path):
    matrix.write(path)
    engine = "zarr" if path.suffix == ".zarr" else "netcdf4"
    return xr.load_dataset(path, engine=engine, decode_coords="all")


def plain(attrs):
    return {key: np.asarray(value).tolist() for key, value in attrs.items()}


MAKERS = {
    "converted": bigsvd.read,
    "chosen": lambda path: bigsvd.read([path, path], where="time=2015", columns="lat=0.."),
    "filled": lambda path: bigsvd.impute(path, rank=1).filled,
}


@pytest.mark.parametrize("ending", ["nc", "zarr"])
@pytest.mark.parametrize("maker", MAKERS)
def test_data_keeps_its_name_and_attributes(maker, ending, packed):
    matrix, path = MAKERS[maker](packed), packed.with_name(f"b.{ending}")
    result = opened(matrix, path)
    assert (list(result), result.attrs["title"]) == (["sst"], "T")
    for array in (result.sst, matrix.to_xarray(), bigsvd.read(path, variable="sst").to_xarray()):
        assert (array.name, plain(array.attrs)) == ("sst", KEPT)
        assert (array.lat.attrs, array.time.attrs) == ({"units": "degrees_north"}, {"axis": "T"})
        np.testing.assert_array_equal(array.values.reshape(matrix.shape), matrix.to_numpy())
    assert opened(bigsvd.read(path), packed.with_name("c.nc")).attrs == {"title": "T"}


@pytest.mark.parametrize("ending", ["nc", "zarr"])
def test_scores_and_mapped_cells_inherit_no_units(ending, packed):
    filled = bigsvd.impute(packed, rank=1).filled
    for matrix in (bigsvd.pca(filled, rank=1).transform(filled), filled.map_blocks(np.sqrt)):
        assert opened(matrix, packed.with_name(f"b.{ending}"))["data"].attrs == {}


@pytest.mark.parametrize("ending", ["nc", "zarr"])
@pytest.mark.parametrize(("name", "stored"), [("PM2.5", "PM2.5"), ("../a/b", "a_b"), ("x", "x")])
def test_odd_names_attributes_and_labels_are_written(name, stored, ending, tmp_path):
    attrs = {"checked": True, "history": {"by": None}, "tags": ["a", "b"], "a/b": 1, "note": "é"}
    steps = pd.to_timedelta([1, 2, None], "h")
    array = xr.DataArray(np.ones((3, 2)), {"step": steps}, ("step", "x"), name, attrs)
    result = opened(bigsvd.read(array), tmp_path / f"a.{ending}")[stored]
    np.testing.assert_array_equal(result.step, steps)
    assert (result.tags, result.note) == (["a", "b"], "é")
    assert result.history in (attrs["history"], '{"by": null}')
    np.testing.assert_array_equal(bigsvd.read(tmp_path / f"a.{ending}"), array)


def test_a_store_asks_for_version_2_only_if_its_array_is_named(packed):
    for value, version in ((np.eye(2), 1), (packed, 2)):
        bigsvd.read(value).write(path := packed.with_name("b.zarr"))
        assert zarr.open_group(path, mode="r").attrs["bigsvd"]["version"] == version
    with pytest.raises(InputError, match="units 'K'"):
        bigsvd.read([path, xr.load_dataarray(packed).assign_attrs(units="K")])


@pytest.mark.parametrize("ending", ["nc", "zarr"])
def test_labels_longer_than_one_span_keep_a_late_gap(ending, tmp_path):
    import pyarrow as pa
    import pyarrow.parquet as pq

    size = 70_000
    ids, names = [*range(size - 1), None], [f"customer-{i}" for i in range(size)]
    table = pa.table({"id": ids, "name": names, "cell": np.arange(size) / 7})
    pq.write_table(table, tmp_path / "a.parquet")
    result = opened(bigsvd.read(tmp_path / "a.parquet", labels=["id"]), tmp_path / f"a.{ending}")
    assert result["name"].values.tolist() == names
    assert pd.to_numeric(pd.Series(result["id"].values)).equals(pd.Series(ids, dtype=float))


def test_labels_are_read_from_part_of_a_parquet_row_group(tmp_path, monkeypatch):
    monkeypatch.setattr("bigsvd.io.tables.parquet.BATCH_BYTES", 1000)
    frame = pd.DataFrame({"name": [f"customer-{i}" for i in range(50_000)], "cell": 1.5})
    frame.to_parquet(tmp_path / "a.parquet", row_group_size=30_000)
    rows = bigsvd.read(tmp_path / "a.parquet").data.rows
    for span in (slice(9000, 9010), slice(8000, 17_000), slice(29_990, 50_000), slice(0, 1)):
        assert rows.frame(span)["name"].tolist() == frame["name"][span].tolist()


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
def test_a_netcdf_files_labels_are_written_within_the_budget(tmp_path):
    names = [f"customer-{i:070}" for i in range(1_000_000)]
    pd.DataFrame({"name": names, "cell": 1.5}).to_parquet(tmp_path / "a.parquet")
    code = (
        "import atexit, bigsvd.cli; "
        "atexit.register(lambda: print(open('/proc/self/status').read())); bigsvd.cli.main()"
    )
    command = ["convert", tmp_path / "a.parquet", tmp_path / "a.nc", "--memory", "330MB"]
    status = subprocess.check_output([sys.executable, "-c", code, *command], cwd=ROOT, text=True)
    assert int(status.split("VmHWM:")[1].split()[0]) * 1024 <= 330e6
    with pytest.importorskip("netCDF4").Dataset(tmp_path / "a.nc") as file:
        assert file["name"][-20_000:].tolist() == names[-20_000:]
