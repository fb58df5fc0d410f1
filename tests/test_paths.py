from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import fsspec
import numpy as np
import pandas as pd
import pytest
import zarr
from fsspec.implementations.memory import MemoryFileSystem

import bigsvd
from bigsvd.errors import BigSVDError, InputError
from bigsvd.paths import DataPath
from tests.io.samples import CELLS, SAVERS, saved
from tests.io.test_target import fail_to_write

FRAME = pd.DataFrame(CELLS, pd.RangeIndex(100, 160, name="id")).add_prefix("c")


@pytest.mark.parametrize("ending", ["zarr", "parquet", "csv"])
def test_results_are_written_replaced_and_read_on_s3(ending, s3):
    url, options = f"{s3.url()}/x.{ending}", {"storage_options": s3.storage_options}
    bigsvd.read(FRAME).write(url, **options)
    bigsvd.read(url, **options).map_blocks(lambda x: 2 * x).write(url, **options)
    pd.testing.assert_frame_equal(bigsvd.read(url, **options).to_pandas(), 2 * FRAME)


@pytest.mark.parametrize(
    "name",
    [
        "zstd.zarr",
        "shards.zarr",
        "zipped.zarr.zip",
        "plain.npy",
        "csr.npz",
        "modern.nc",
        "cells.h5ad",
    ],
)
def test_other_peoples_files_are_read_from_s3_by_a_glob(name, s3, tmp_path):
    folder = s3.url()
    s3.fs.put(str(saved(name, tmp_path)), f"{folder}/day=1/{name}", recursive=name.endswith("zarr"))
    matrix = bigsvd.read(f"{folder}/day=*", storage_options=s3.storage_options)
    np.testing.assert_array_equal(matrix.to_numpy(), CELLS)


def test_reading_in_order_fetches_each_chunk_once(s3, tmp_path, monkeypatch):
    zarr.create_array(tmp_path / "x.zarr", data=CELLS, chunks=(10, 12))
    s3.fs.put(str(tmp_path / "x.zarr"), url := f"{s3.url()}/x.zarr", recursive=True)
    source = bigsvd.read(url, storage_options=s3.storage_options).data.source
    fetch, fetched = source.array.fetch, []
    monkeypatch.setattr(source.array, "fetch", lambda index: fetched.append(index) or fetch(index))
    for top in range(0, 60, 10):
        np.testing.assert_array_equal(
            source.read(slice(top, top + 10), slice(0, 12)), CELLS[top : top + 10]
        )
    assert sorted(fetched) == [(i, 0) for i in range(6)]


def test_passing_faults_are_retried_up_to_a_limit(monkeypatch):
    monkeypatch.setattr("bigsvd.paths.PATIENCE", 0.25)
    monkeypatch.setattr(DataPath, "remote", True)
    place, faults = DataPath.at("memory://x"), [ConnectionError("reset")] * 2

    def operation():
        if faults:
            raise faults.pop()
        return "done"

    assert place.attempt(operation) == "done"
    faults += [ConnectionError("reset")] * 10
    with pytest.raises(BigSVDError, match=r"memory://x kept failing.*reset"):
        place.attempt(operation)


def test_a_password_in_a_url_stays_out_of_messages():
    with pytest.raises(InputError) as caught:
        bigsvd.read("memory://me:hunter2@host/x.csv")
    assert "hunter2" not in str(caught.value)


@pytest.fixture(params=["disk", "file", "memory", "s3"])
def folder(request, tmp_path):
    if request.param == "s3":
        return request.getfixturevalue("s3").url()
    return str(tmp_path) if request.param == "disk" else f"{request.param}://{tmp_path}"


@pytest.mark.parametrize("name", ["run[1].zarr", "run*.zarr", "run?/a=b/x.zarr", "run[1].csv"])
def test_wildcards_in_the_name_of_a_result_are_plain_letters(name, folder):
    neighbour = f"{folder}/" + name.translate(str.maketrans("*?", "11", "[]"))
    bigsvd.read(FRAME).write(neighbour)
    fail_to_write(f"{folder}/{name}")
    for factor in (2, 3):
        bigsvd.read(factor * FRAME).write(f"{folder}/{name}")
    np.testing.assert_array_equal(bigsvd.read(f"{folder}/{name}").to_numpy(), 3 * CELLS)
    np.testing.assert_array_equal(bigsvd.read(neighbour).to_numpy(), CELLS)
    fs, path = fsspec.url_to_fs(folder)
    fs.invalidate_cache()
    assert not [x for x in fs.find(path, withdirs=True) if ".partial" in x]


def test_a_store_that_caches_its_listings_shows_new_files():
    class Caching(MemoryFileSystem):
        protocol = "caching"

        def ls(self, path, detail=True, **options):
            if path not in self.dircache:
                self.dircache[path] = super().ls(path, detail=False)
            return self.dircache[path]

        def invalidate_cache(self, path=None):
            self.dircache.clear()

    fsspec.register_implementation("caching", Caching, clobber=True)
    place = DataPath.at("caching://nights")
    for names in (["a"], ["a", "b"]):
        (DataPath.at(f"memory://{place.fs_path}") / names[-1]).write(b"1")
        assert place.children() == names


@pytest.fixture
def web(tmp_path, monkeypatch):
    """The URL of ``tmp_path``, and for each path a list of statuses to answer with first."""
    faults = {}

    class Handler(SimpleHTTPRequestHandler):
        def send_head(self):
            if statuses := faults.get(self.path):
                return self.send_error(statuses.pop())
            return super().send_head()

    monkeypatch.setattr("bigsvd.paths.PATIENCE", 0.25)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as server:
        Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}", faults
        server.shutdown()


@pytest.mark.parametrize("status", [401, 403, 429, 500, 503])
@pytest.mark.parametrize("path", ["time/.zarray", "time/0", "v/.zattrs", "v/0.0"])
def test_over_http_only_a_404_means_absent(path, status, web, tmp_path):
    xr, (url, faults) = pytest.importorskip("xarray"), web
    field = xr.DataArray(CELLS, {"time": np.arange(100, 160)}, ("time", "x"), name="v")
    field.to_zarr(tmp_path / "x.zarr", zarr_format=2)
    faults[f"/x.zarr/{path}"] = [status] * 1000
    with pytest.raises(BigSVDError, match=f"answers {status}"):
        bigsvd.read(f"{url}/x.zarr", variable="v").to_pandas()
    if status > 403:  # a passing fault is waited out
        faults[f"/x.zarr/{path}"] = [status] * 2
        frame = bigsvd.read(f"{url}/x.zarr", variable="v").to_pandas()
        np.testing.assert_array_equal(frame.index, field.time)
        np.testing.assert_array_equal(frame, CELLS)


@pytest.mark.parametrize("name", SAVERS)
def test_an_input_whose_name_has_wildcards_is_the_one_that_is_read(name, tmp_path):
    for folder in ("a!", "a1", "a*", "a[1]"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / name).write_text("a decoy")
    for folder in (tmp_path / "a*", tmp_path / "a[1]"):
        (folder / name).unlink()
        np.testing.assert_array_equal(bigsvd.read(saved(name, folder)).to_numpy(), CELLS)


def test_a_server_may_forbid_the_files_that_only_bigsvd_looks_for(web, tmp_path):
    """A bucket that cannot be listed answers 403 for whatever it lacks."""
    url, faults = web
    (tmp_path / "latest").mkdir()
    saved("table.csv", tmp_path / "latest")
    faults |= {path: [403] * 100 for path in ("/LATEST", "/latest/.table.csv.bigsvd")}
    np.testing.assert_array_equal(bigsvd.read(f"{url}/latest/table.csv").to_numpy(), CELLS)


@pytest.mark.parametrize("size", [0, 2**24, 2**24 + 5])
def test_a_file_that_is_fetched_ahead_comes_back_whole(s3, size):
    path, content = DataPath.at(f"{s3.url()}/x.csv"), np.random.default_rng(0).bytes(size)
    path.write(content)
    with path.open(ahead=True) as file:
        assert b"".join(iter(partial(file.read, 3_000_000), b"")) == content
