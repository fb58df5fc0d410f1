import json
import subprocess
import sys
import tracemalloc
from dataclasses import replace

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import zarr

import bigsvd
from bigsvd.blocks.labels import Axis, Coordinate, Grid
from bigsvd.decompose.compression import Compressed
from bigsvd.errors import BudgetError, InputError
from bigsvd.execution.context import budget_for, using
from bigsvd.io import writing
from bigsvd.io.zarrs import bundle
from bigsvd.io.zarrs.chunks import SimpleCodecs
from bigsvd.options.running import RunOptions
from bigsvd.paths import DataPath
from tests.io.samples import CELLS

TWOS = np.full((9, 4), 2.0)
MAP = Grid(("lat", "lon"), (3, 4), {"lat": Coordinate(("lat",), np.array([10.0, 20, 30]))})


@pytest.mark.parametrize("settings", [{}, {"shards": (3, 4)}])
def test_a_lost_band_of_chunks_is_an_error_that_names_its_rows(settings, tmp_path):
    zarr.create_array(path := tmp_path / "x.zarr", data=TWOS, chunks=(3, 4), **settings)
    (path / "c/1/0").unlink()
    with pytest.raises(InputError, match=r"rows 3-5.*unfinished.*absent_chunks='fill'"):
        bigsvd.read(path).to_numpy()
    assert bigsvd.read(path, absent_chunks="fill").to_numpy().sum() == 48


def test_an_absent_tile_is_fill_and_a_band_of_gaps_is_gaps(tmp_path):
    cells = TWOS.copy()
    cells[:3, :2] = 0
    zarr.create_array(tmp_path / "tile.zarr", data=cells, chunks=(3, 2))
    np.testing.assert_array_equal(bigsvd.read(tmp_path / "tile.zarr").to_numpy(), cells)
    cells[3:6] = np.nan
    zarr.create_array(tmp_path / "band.zarr", data=cells, chunks=(3, 2), fill_value=np.nan)
    np.testing.assert_array_equal(bigsvd.read(tmp_path / "band.zarr").to_numpy(), cells)


def test_any_loss_or_change_in_our_own_store_is_an_error(tmp_path):
    bigsvd.read(pd.DataFrame(TWOS, list("abcdefghi"))).write(
        path := tmp_path / "x.zarr", chunks=(3, 2)
    )
    (path / "index/c/0").unlink()
    with pytest.raises(InputError, match="lost"):
        _ = bigsvd.read(path).labels
    content = (path / "data/c/2/0").read_bytes()
    (path / "data/c/2/0").write_bytes(b"\1" + content[1:])
    with pytest.raises(InputError, match=r"rows 6-8.*checksum"):
        bigsvd.read(path).to_numpy()
    (path / "data/c/1/1").unlink()
    with pytest.raises(InputError, match="lost a chunk of rows 3-5"):
        bigsvd.read(path, absent_chunks="fill").to_numpy()


def test_a_valid_chunk_of_the_wrong_size_is_an_error(tmp_path):
    zarr.create_array(tmp_path / "x.zarr", data=TWOS, chunks=(3, 4))
    zarr.create_array(tmp_path / "y.zarr", data=TWOS, chunks=(2, 4))
    (tmp_path / "y.zarr/c/1/0").replace(tmp_path / "x.zarr/c/1/0")
    with pytest.raises(InputError, match="rows 3-5"):
        bigsvd.read(tmp_path / "x.zarr").to_numpy()


@pytest.mark.parametrize(
    ("change", "cause"), [({"version": 99}, "upgrade"), ({"complete": False}, "unfinished")]
)
def test_a_newer_or_unfinished_store_is_refused(change, cause, tmp_path):
    bigsvd.read(TWOS).write(path := tmp_path / "x.zarr")
    metadata = json.loads((path / "zarr.json").read_text())
    metadata["attributes"]["bigsvd"] |= change
    (path / "zarr.json").write_text(json.dumps(metadata))
    with pytest.raises(InputError, match=cause):
        bigsvd.read(path)


def test_a_store_that_other_tools_have_worked_on_is_read_as_it_is_now(tmp_path):
    xr = pytest.importorskip("xarray")
    matrix = bigsvd.read(pd.DataFrame(CELLS, pd.RangeIndex(100, 160, name="id")))
    matrix.write(ours := tmp_path / "ours.zarr")
    xr.open_zarr(ours).isel(row=slice(5, 9)).to_zarr(
        theirs := tmp_path / "theirs.zarr", consolidated=False
    )
    assert list(bigsvd.read(theirs).labels["id"]) == [105, 106, 107, 108]
    xr.open_zarr(theirs, consolidated=False).load().to_zarr(
        ours, append_dim="row", consolidated=False
    )
    np.testing.assert_array_equal(bigsvd.read(ours).to_numpy(), np.vstack([CELLS, CELLS[5:9]]))
    (ours / "notes.txt").touch()
    for path in (ours, theirs):
        with pytest.raises(InputError, match="bigsvd did not write"):
            matrix.write(path)


def test_a_misaligned_write_is_exact_and_opens_in_plain_zarr(tmp_path):
    cells = np.arange(1, 91).reshape(30, 3)
    bigsvd.read(da.from_array(cells, (3, 3))).write(tmp_path / "x.zarr", chunks=10)
    stored = zarr.open_group(tmp_path / "x.zarr", mode="r")["data"]
    assert stored.chunks == (10, 3)
    np.testing.assert_array_equal(stored[:], cells)


@pytest.mark.parametrize("chunks", [(1, 30_000), (40, 500), (7, 900)])
def test_a_wide_matrix_converts_in_a_budget_smaller_than_itself(chunks, tmp_path):
    cells = np.random.default_rng(0).random((40, 30_000))
    zarr.create_array(tmp_path / "x.zarr", data=cells, chunks=chunks, compressors=None)
    bigsvd.convert(tmp_path / "x.zarr", tmp_path / "y.zarr", memory="6MB")
    np.testing.assert_array_equal(zarr.open_array(tmp_path / "y.zarr/data", mode="r")[:], cells)


@pytest.mark.parametrize("compressors", [None, "auto"])
@pytest.mark.parametrize(
    ("chunks", "dtype"), [((1000, 200), "f4"), ((700, 90), "f4"), ((1000, 200), "i2")]
)
def test_the_footprint_is_what_reading_takes(chunks, dtype, compressors, tmp_path):
    cells = np.random.default_rng(0).uniform(-3e4, 3e4, (2000, 200)).astype(dtype)
    zarr.create_array(tmp_path / "x.zarr", data=cells, chunks=chunks, compressors=compressors)
    source = bigsvd.read(tmp_path / "x.zarr").data.source
    block = slice(0, chunks[0] * 2), source.all_columns
    source.read(*block)
    tracemalloc.start()
    source.read(*block)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 0.97 * peak <= source.footprint(*block) <= 1.25 * peak


@pytest.mark.parametrize("version", [2, 3])
def test_gaps_are_masked_before_unpacking_and_times_become_dates(version, tmp_path):
    xr = pytest.importorskip("xarray")
    cells = np.where(CELLS == 0, np.nan, CELLS / 4 + 10).reshape(60, 3, 4)
    dims, days = ("time", "lat", "lon"), pd.date_range("2001-01-01", periods=60)
    encoding = {
        "packed": {"dtype": "i2", "scale_factor": 0.25, "add_offset": 10.0, "_FillValue": -1},
        "marked": {"_FillValue": -999.0},
    }
    dataset = xr.Dataset({"packed": (dims, cells), "marked": (dims, cells)}, {"time": days})
    dataset.to_zarr(tmp_path / "x.zarr", zarr_format=version, encoding=encoding, consolidated=False)
    with pytest.raises(InputError, match="variable=: marked, packed"):
        bigsvd.read(tmp_path / "x.zarr")
    for matrix in (
        bigsvd.read(tmp_path / "x.zarr", variable="packed"),
        bigsvd.read(tmp_path / "x.zarr/marked"),
    ):
        np.testing.assert_array_equal(matrix.to_numpy(), cells.reshape(60, 12))
        assert list(matrix.labels["time"]) == list(days)


def test_labels_of_every_dtype_come_back(tmp_path, monkeypatch):
    monkeypatch.setattr("bigsvd.io.zarrs.axes.LABELS_AT_ONCE", 2)
    labels = pd.DataFrame(
        {
            "../text": ["a", None, "ü"],
            "data": pd.Categorical([3, None, 1], [3, 2, 1], ordered=True),
            "id": np.array([1, 2, 2**63 + 1], np.uint64),
            "n_id": pd.array([1, None, 2**60 + 1]),
            "flag_id": pd.array([True, None, False]),
            "zoned": pd.date_range("2020-03-28", periods=3, tz="Europe/Paris"),
            "when": pd.to_datetime(["2020-01-01", None, "1800-05-05"]),
            "took": pd.to_timedelta([1, 2, 3], "s"),
            "month": pd.period_range("2020-01", periods=3, freq="M"),
        }
    )
    bigsvd.read(labels.assign(x=1.5)).write(tmp_path / "x.zarr")
    pd.testing.assert_frame_equal(bigsvd.read(tmp_path / "x.zarr").labels, labels)


@pytest.mark.parametrize("rows", ["time", ["lon", "lat"]])
def test_grids_come_back_and_open_in_xarray(rows, tmp_path):
    xr = pytest.importorskip("xarray")
    times = xr.date_range("2001", periods=60, calendar="360_day", use_cftime=True)
    cube = xr.DataArray(
        CELLS.reshape(60, 3, 4), {"time": times, "lat": [1, 2, 3], "lon": list("abcd")}
    )
    bigsvd.read(cube, rows=rows).write(tmp_path / "x.zarr", chunks=(2, 5))
    expected = cube.transpose(*np.atleast_1d(rows), ...)
    xr.testing.assert_equal(bigsvd.read(tmp_path / "x.zarr").to_xarray(), expected)
    np.testing.assert_array_equal(xr.open_zarr(tmp_path / "x.zarr")["data"], expected)
    assert list(xr.open_zarr(tmp_path / "x.zarr")["time"].values) == list(times)


@pytest.mark.parametrize("layout", [sp.csr_array, sp.csc_array])
def test_sparse_data_stays_sparse_in_anndatas_layout(layout, tmp_path, monkeypatch):
    monkeypatch.setattr("bigsvd.io.zarrs.matrix.CHUNK_ENTRIES", 50)
    bigsvd.read(layout(CELLS), absent="missing").write(path := tmp_path / "x.zarr", memory="20kB")
    np.testing.assert_array_equal(bigsvd.read(path).to_numpy(), np.where(CELLS, CELLS, np.nan))
    np.testing.assert_array_equal(bigsvd.read(path, absent="zero").to_scipy().toarray(), CELLS)
    np.testing.assert_array_equal(pytest.importorskip("anndata").read_zarr(path).X.toarray(), CELLS)


def test_sparse_rows_that_are_read_in_order_decode_each_chunk_once(tmp_path, monkeypatch):
    monkeypatch.setattr("bigsvd.io.zarrs.matrix.CHUNK_ENTRIES", 50)
    bigsvd.read(sp.csr_array(CELLS)).write(tmp_path / "x.zarr")
    source, load, loaded = bigsvd.read(tmp_path / "x.zarr").data.source, SimpleCodecs.load, []
    monkeypatch.setattr(
        SimpleCodecs, "load", lambda *given: loaded.append(given[1]) or load(*given)
    )
    blocks = [source.read(slice(top, top + 4), source.all_columns) for top in range(0, 60, 4)]
    np.testing.assert_array_equal(sp.vstack(blocks).toarray(), CELLS)
    assert len(loaded) == len(set(loaded)) > 10


def test_a_write_leaves_room_for_what_its_caller_holds(tmp_path):
    matrix = bigsvd.generate(rows=20_000, columns=50)
    target = DataPath.at(tmp_path / "x.zarr")
    with using(RunOptions(memory="50MB")), pytest.raises(BudgetError):
        writing.write(matrix.data, target, None, False, {}, budget_for().less(50_000_000))


def test_a_bundle_comes_back_and_shows_its_maps_to_xarray(tmp_path):
    arrays = {"components": (("component", "column"), CELLS[:2]), "count": ((), np.array(7))}
    bundle.save(
        path := tmp_path / "m.zarr", "pca", {"a": 1}, arrays, {"column": Axis(12, grid=MAP)}
    )
    loaded = bundle.load(path)
    assert (loaded.kind, loaded.attrs, loaded.arrays["count"]) == ("pca", {"a": 1}, 7)
    np.testing.assert_array_equal(loaded.arrays["components"], CELLS[:2])
    assert loaded.axes["column"].grid.shape == (3, 4)
    with pytest.raises(InputError, match="is a model, not a matrix"):
        bigsvd.read(path)
    maps = pytest.importorskip("xarray").open_zarr(path)["components"]
    np.testing.assert_array_equal(maps.sel(lat=20), CELLS[:2, 4:8])


def test_a_compressed_matrix_rebuilds_any_rows_with_their_labels(tmp_path):
    data = bigsvd.read(pd.DataFrame(CELLS, pd.RangeIndex(100, 160, name="id"))).data
    matrix, path = bigsvd.Matrix(replace(data, columns=Axis(12, grid=MAP))), tmp_path / "c.zarr"
    Compressed(bigsvd.pca(matrix, scale=True), matrix).save(path)
    some = bigsvd.read(path, where="id=110..114")
    np.testing.assert_allclose(some.to_numpy(), CELLS[10:15], atol=1e-10)
    assert list(some.labels["id"]) == [110, 111, 112, 113, 114]
    assert some.data.columns.grid.dims == ("lat", "lon")


def test_an_unlabelled_job_loads_no_heavy_library(tmp_path):
    zarr.create_array(tmp_path / "x.zarr", data=TWOS)
    job = "import bigsvd, sys; bigsvd.convert('x.zarr', 'y.zarr'); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", job], cwd=tmp_path, text=True).split()
    assert not {"pandas", "pyarrow", "scipy", "xarray", "dask.array"} & set(loaded)
