"""What each release stored still opens. An archive holds one table, and what was made from it."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bigsvd


@pytest.fixture(scope="module", params=["0.1.0"])
def stored(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    shutil.unpack_archive(
        Path(__file__).with_name(f"{request.param}.tar.xz"), folder, filter="data"
    )
    return folder


@pytest.fixture
def table(stored):
    return pd.read_csv(stored / "table.csv")


def test_matrices_open_with_their_cells_and_labels(stored, table):
    cells = table.drop(columns="site").to_numpy()
    assert_allclose(bigsvd.read(stored / "sparse.zarr").to_numpy(), cells.clip(0))
    for name in ("dense.zarr", "compressed.zarr"):
        opened = bigsvd.read(stored / name).to_pandas().reset_index()
        assert opened["site"].tolist() == table["site"].tolist()
        assert_allclose(opened[list("abcde")], cells, atol=1e-12)


def test_a_model_of_the_first_rows_updates_to_the_pca_of_all(stored, table):
    cells = table.drop(columns="site").to_numpy()
    exact = np.linalg.svd(cells - cells.mean(axis=0), compute_uv=False)
    assert_allclose(bigsvd.load(stored / "pca.zarr").update(table[30:]).singular_values, exact[:2])


@pytest.mark.parametrize("method", ["gaussian", "factor", "svd"])
def test_an_imputer_fills_as_it_did(stored, table, method):
    table.loc[::4, "b"] = np.nan
    filled = bigsvd.load(stored / f"{method}.zarr").fill(table).to_numpy()
    assert_allclose(filled, np.load(stored / f"{method}.npy"), atol=1e-9)
