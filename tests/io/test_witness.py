import os

import numpy as np
import pandas as pd
import pytest
import zarr

import bigsvd
from bigsvd.errors import InputError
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
