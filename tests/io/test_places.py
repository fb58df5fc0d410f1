import numpy as np
import pandas as pd
import pytest
import zarr

import bigsvd
from bigsvd.errors import BigSVDError, InputError
from bigsvd.io.places import Place
from tests.io.samples import CELLS, saved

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
    monkeypatch.setattr("bigsvd.io.places.PATIENCE", 0.25)
    monkeypatch.setattr(Place, "remote", True)
    place, faults = Place.at("memory://x"), [ConnectionError("reset")] * 2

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
