"""Opening a folder on S3, and imputing from S3, take few requests, which wait side by side."""

import pickle
from collections import Counter
from threading import Barrier, Lock

import fsspec
import numpy as np
import pandas as pd
import pytest
import zarr
from numpy.testing import assert_allclose, assert_array_equal

import bigsvd
from bigsvd.errors import InputError
from bigsvd.io import reading
from bigsvd.paths import DataPath

CELLS = np.random.default_rng(0).integers(100, size=(90, 3)) / 4
FILES = 9


def folder(s3, name="{}.parquet"):
    """Store ``CELLS`` as several files, and return the folder's URL."""
    url = s3.url()
    for number, cells in enumerate(np.split(CELLS, FILES)):
        frame = pd.DataFrame(cells).add_prefix("x")
        content = frame.to_csv(index=False).encode() if "csv" in name else frame.to_parquet()
        s3.fs.pipe_file(f"{url}/{name.format(number + 5)}", content)
    return url


@pytest.fixture
def requests(s3, monkeypatch):
    """A count of each kind of request that bigsvd sends to S3, by the key that it is about."""
    fs, counts = DataPath.at(s3.url()).fs, Counter()
    call = fs._call_s3

    async def counted(method, *args, **kwargs):
        counts[method, kwargs.get("Key", kwargs.get("Prefix"))] += 1
        return await call(method, *args, **kwargs)

    monkeypatch.setattr(fs, "_call_s3", counted)
    monkeypatch.setattr(fs, "call_s3", lambda *x, **y: fsspec.asyn.sync(fs.loop, counted, *x, **y))
    return counts


@pytest.mark.parametrize(
    ("name", "glob"),
    [
        ("{}.parquet", ""),
        ("{}.parquet", "/*.parquet"),
        ("shop={}/part.parquet", ""),
        ("date={}/part.parquet", "/**/*.parquet"),
    ],
)
def test_a_parquet_file_costs_one_request_to_open_and_one_to_check(name, glob, s3, requests):
    matrix = bigsvd.read(folder(s3, name) + glob)
    of_files = (x for (x, key) in requests.elements() if key.endswith("parquet") and "*" not in key)
    assert Counter(of_files) == {"get_object": FILES, "head_object": FILES}
    assert requests.total() <= (2 + ("/" in name)) * FILES + 8
    assert_array_equal(matrix.to_numpy(), CELLS)


@pytest.mark.parametrize("name", ["{}.parquet", "{}.csv"])
@pytest.mark.parametrize(("memory", "together"), [("60MB", 1), ("200MB", 4), ("1GB", 8)])
def test_as_many_files_are_opened_at_once_as_fit(name, memory, together, s3, monkeypatch):
    identify, meeting, lock, state = reading._identify, Barrier(together), Lock(), Counter()

    def waiting(path, *arguments):
        with lock:
            state["open"] += 1
            state["most"] = max(state["most"], state["open"])
        if path.basename != name.format(5):  # the first is opened alone
            meeting.wait(20)
        with lock:
            state["open"] -= 1
        return identify(path, *arguments)

    monkeypatch.setattr(reading, "_identify", waiting)
    assert_array_equal(bigsvd.read(folder(s3, name), memory=memory).to_numpy(), CELLS)
    assert state["most"] == together


def test_the_first_bad_file_is_the_one_named(s3):
    url = folder(s3)
    s3.fs.pipe({f"{url}/7.parquet": b"not Parquet at all", f"{url}/8.parquet": b""})
    with pytest.raises(InputError, match=r"cannot read .*/7\.parquet.*magic bytes"):
        bigsvd.read(url)


def test_a_file_that_changes_after_the_listing_is_noticed(s3, monkeypatch):
    url, as_days = folder(s3), reading.as_days
    other = pd.DataFrame(CELLS[:10]).add_prefix("x").to_parquet()
    matrix = pickle.loads(pickle.dumps(bigsvd.read(url)))
    s3.fs.pipe_file(f"{url}/7.parquet", other)
    with pytest.raises(InputError, match=r"7\.parquet has changed"):
        matrix.to_numpy()

    def changing(*arguments):
        s3.fs.pipe_file(f"{url}/9.parquet", other)
        return as_days(*arguments)

    monkeypatch.setattr(reading, "as_days", changing)
    with pytest.raises(InputError, match=r"9\.parquet has changed"):
        bigsvd.read(url)


def test_a_long_footer_and_labels_far_from_the_end_are_read(s3, monkeypatch):
    monkeypatch.setattr("bigsvd.io.tables.parquet._TAIL_BYTES", 100)
    frame = pd.DataFrame(CELLS, pd.Index([f"row {i}" for i in range(90)], name="name"))
    frame = frame.add_prefix("x")
    s3.fs.pipe_file(url := f"{s3.url()}/x.parquet", frame.reset_index().to_parquet())
    pd.testing.assert_frame_equal(bigsvd.read(url).to_pandas(), frame)


@pytest.mark.parametrize("name", ["x.zarr", "x.npy", "x.parquet"])
def test_impute_fits_from_one_read_of_a_remote_store(name, s3, requests, tmp_path):
    random = np.random.default_rng(0)
    cells = random.normal(size=(3000, 2)) @ random.normal(size=(2, 8))
    cells[random.random(cells.shape) < 0.05] = np.nan
    if name == "x.zarr":
        zarr.create_array(tmp_path / name, data=cells, chunks=(700, 4))
    else:
        bigsvd.convert(cells, tmp_path / name)
    s3.fs.put(str(tmp_path / name), url := f"{s3.url()}/{name}", recursive=True)
    matrix = bigsvd.read(url)
    requests.clear()
    result = bigsvd.impute(matrix, method="svd", rank=2)
    assert {n for (method, _), n in requests.items() if method == "get_object"} == {1}
    expected = bigsvd.impute(tmp_path / name, method="svd", rank=2).filled.to_numpy()
    assert_allclose(result.filled.to_numpy(), expected, atol=1e-6)
