import os
import pickle

import fsspec
import numpy as np
import pandas as pd
import pytest
import zarr

import bigsvd
from bigsvd.errors import InputError
from bigsvd.io import market
from tests.io.samples import CELLS, saved


def backdated(folder):
    """As if written a while ago, since a disk's clock may tick too slowly for a test."""
    for file in folder.rglob("*"):
        os.utime(file, (1e9, 1e9))


@pytest.mark.parametrize(
    "name", ["zstd.zarr", "shards.zarr", "plain.npy", "table.parquet", "chunked.h5", "modern.nc"]
)
def test_input_that_is_replaced_under_an_open_matrix_is_an_error(name, tmp_path):
    path = saved(name, tmp_path)
    backdated(tmp_path)
    matrix = bigsvd.read(path)
    path.rename(tmp_path / "old")
    with pytest.raises(InputError, match=f"{name} has lost a file"):
        matrix.to_numpy()
    saved(name, tmp_path)
    with pytest.raises(InputError, match=f"{name} has changed since it was opened"):
        matrix.to_numpy()
    np.testing.assert_array_equal(bigsvd.read(path).to_numpy(), CELLS)


def test_the_labels_of_a_replaced_store_are_an_error_too(tmp_path):
    bigsvd.read(pd.DataFrame(CELLS[:2], ["a", "b"])).write(path := tmp_path / "x.zarr")
    backdated(tmp_path)
    matrix = bigsvd.read(path)
    bigsvd.read(pd.DataFrame(CELLS[:2], ["c", "d"])).write(path)
    with pytest.raises(InputError, match="has changed"):
        _ = matrix.labels


def test_a_store_that_is_rewritten_during_a_fit_stops_it(tmp_path):
    array = zarr.open_array(path := saved("zstd.zarr", tmp_path))
    backdated(tmp_path)

    def rewriting(block):
        if len(block) > 2:
            array[:] = 2 * CELLS
        return block

    matrix = bigsvd.read(path).map_blocks(rewriting)
    with pytest.raises(InputError, match="has changed"):
        bigsvd.pca([matrix, matrix], rank=2, workers=1)


def test_appending_to_a_store_leaves_an_open_matrix_as_it_was(tmp_path):
    path = saved("zstd.zarr", tmp_path)
    backdated(tmp_path)
    matrix = bigsvd.read(path)
    zarr.open_array(path).append(CELLS)
    np.testing.assert_array_equal(matrix.to_numpy(), CELLS)


def test_a_labelled_file_converts_onto_itself(tmp_path):
    pd.DataFrame(CELLS[:2], ["a", "b"]).to_parquet(path := tmp_path / "x.parquet")
    assert bigsvd.convert(path, path, overwrite=True).labels == ["index"]


@pytest.mark.parametrize("name", ["zstd.zarr", "raw.zarr", "fortran.zarr", "shards.zarr"])
@pytest.mark.parametrize("value", [7, 0])
def test_an_edit_of_a_later_chunk_is_an_error_even_in_another_process(name, value, tmp_path):
    path = saved(name, tmp_path)
    backdated(tmp_path)
    source = pickle.loads(pickle.dumps(bigsvd.read(path).data.source))
    zarr.open_array(path)[32:] = value  # zarr removes a chunk that holds only zeros
    np.testing.assert_array_equal(source.read(slice(0, 16), source.all_columns), CELLS[:16])
    with pytest.raises(InputError, match="since it was opened"):
        source.read(slice(50, 60), source.all_columns)


def test_a_chunk_that_appears_later_is_an_error(tmp_path):
    array = zarr.create_array(tmp_path, shape=(4, 2), chunks=(2, 2), dtype="f4", fill_value=np.nan)
    array[:2] = 1
    matrix = bigsvd.read(tmp_path)
    array[2:] = 2
    with pytest.raises(InputError, match="has changed"):
        matrix.to_numpy()


@pytest.mark.parametrize("name", ["tiled.tif", "new.mat", "cells.h5ad", "zipped.zarr.zip"])
def test_one_file_of_several_that_is_rewritten_is_an_error(name, tmp_path):
    (tmp_path / "other").mkdir()
    paths = [saved(name, tmp_path), saved(name, tmp_path / "other")]
    backdated(tmp_path)
    matrix = bigsvd.read(paths)
    paths[1].write_bytes(paths[1].read_bytes())
    with pytest.raises(InputError, match=f"other/{name} has changed"):
        matrix.to_numpy()


def test_a_file_that_changes_while_the_next_is_parsed_is_an_error(tmp_path, monkeypatch):
    paths, parse = [saved(name, tmp_path) for name in ("dense.mtx", "sparse.mtx")], market.mminfo
    backdated(tmp_path)
    monkeypatch.setattr(market, "mminfo", lambda header: paths[0].touch() or parse(header))
    with pytest.raises(InputError, match=r"dense\.mtx has changed"):
        bigsvd.read(paths)


@pytest.mark.parametrize("name", ["raw.zarr", "shards.zarr", "plain.npy", "table.parquet"])
@pytest.mark.parametrize("store", ["memory", "s3"])
def test_a_remote_input_that_is_edited_is_an_error(store, name, tmp_path, request):
    base = request.getfixturevalue("s3").url() if store == "s3" else f"memory://{tmp_path}"
    fs, root = fsspec.url_to_fs(f"{base}/{name}", skip_instance_cache=True)
    fs.put(str(path := saved(name, tmp_path)), root, recursive=path.is_dir())
    matrix = bigsvd.read(f"{base}/{name}")
    unread = pickle.loads(pickle.dumps(matrix.data.source))
    np.testing.assert_array_equal(matrix.to_numpy(), CELLS)
    if path.is_dir():
        zarr.open_array(path)[32:40] = 7
        fs.pipe_file(f"{root}/c/1/0", (path / "c/1/0").read_bytes())
    else:
        fs.pipe_file(root, path.read_bytes().replace(b"\x40", b"\x41", 1))
    with pytest.raises(InputError, match="has changed"):
        matrix.to_numpy()
    if store == "s3":
        with pytest.raises(InputError, match="has changed"):
            unread.read(unread.all_rows, unread.all_columns)
