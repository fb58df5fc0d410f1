"""What 0.2.0 stored opens whole, and its nightly job goes on. ``make.py`` made the archive."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import bigsvd
from tests.released.make import FITS, IMPUTERS, PAIRS, RATINGS, sensors
from tests.workflow.project import Project, ran


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    shutil.unpack_archive(Path(__file__).with_name("0.2.0.tar.xz"), tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)


def answer(name):
    with np.load("answers.npz") as answers:
        return answers[name]


def cells_of(name):
    return pd.read_csv(name, index_col="site").to_numpy()


def prepared(name):
    """The matrix that this decomposition factorises, computed here with NumPy."""
    if name == "normalized":
        counts = sp.load_npz("in/counts.npz").toarray()
        totals = counts.sum(axis=1, keepdims=True)
        cells = np.log1p(counts / totals * np.median(totals))
    elif name == "anomalies":
        field = xr.load_dataarray("in/field.nc").astype(float)
        anomalies = field.groupby("time.month") - field.groupby("time.month").mean()
        cells = (anomalies * np.sqrt(np.cos(np.radians(field.lat)))).values.reshape(36, -1)
    else:
        cells = cells_of("in/table.csv")
    cells = cells if name == "svd" else cells - cells.mean(axis=0)
    return cells / cells.std(axis=0, ddof=1) if name == "whitened" else cells


def test_dense_and_sparse_matrices_open():
    assert_array_equal(bigsvd.read("dense.zarr").to_numpy(), cells_of("in/table.csv"))
    counts = sp.load_npz("in/counts.npz").toarray()
    assert_array_equal(bigsvd.read("sparse.zarr").to_scipy().toarray(), counts)


def test_ratings_keep_their_keys_and_their_gaps():
    expected = pd.read_csv("in/ratings.csv").pivot(index="user", columns="film", values="stars")
    opened = bigsvd.read("ratings.zarr")
    assert_array_equal(opened.to_numpy(), expected.loc[opened.labels["user"], opened.columns])


@pytest.mark.parametrize("name", ["table.zarr", "table.csv", "table.parquet"])
def test_a_table_keeps_its_names_and_labels(name):
    opened, expected = bigsvd.read(name), pd.read_csv("in/table.csv")
    assert opened.columns == list("abcde")
    assert opened.labels["site"].tolist() == expected["site"].tolist()
    assert_array_equal(opened.to_numpy(), expected[list("abcde")])


@pytest.mark.parametrize("name", ["grid.zarr", "grid.nc"])
def test_a_grid_keeps_its_coordinates(name):
    opened, expected = bigsvd.read(name).to_xarray(), xr.load_dataarray("in/field.nc")
    assert opened.dims == expected.dims
    assert_array_equal(opened.values, expected.values, strict=True)
    for dimension in expected.dims:
        assert_array_equal(opened[dimension], expected[dimension])


@pytest.mark.parametrize("name", ["table.zarr", "table.csv", "table.parquet", "grid.nc"])
def test_a_result_is_still_known_as_ours_and_can_be_replaced(name):
    bigsvd.read(np.eye(3)).write(name)
    assert_array_equal(bigsvd.read(name).to_numpy(), np.eye(3))


def test_a_compressed_matrix_is_the_truncated_svd():
    left, values, right = np.linalg.svd(cells_of("in/table.csv"), full_matrices=False)
    opened = bigsvd.read("compressed.zarr")
    assert_allclose(opened.to_numpy(), left[:, :2] * values[:2] @ right[:2], rtol=1e-8)
    assert opened.columns == list("abcde")
    assert opened.labels["site"].tolist() == pd.read_csv("in/table.csv")["site"].tolist()


@pytest.mark.parametrize("name", FITS)
def test_a_decomposition_keeps_its_id_its_spectrum_and_its_scores(name):
    model = bigsvd.load(f"models/{name}.zarr")
    assert model.id == answer(f"{name} id")
    exact = np.linalg.svd(prepared(name), compute_uv=False)
    assert_allclose(model.singular_values, exact[:2], rtol=1e-4)
    assert_allclose(model.transform(f"in/{FITS[name][1]}").to_numpy(), answer(name), atol=1e-4)


@pytest.mark.parametrize("name", FITS)
def test_a_decomposition_can_be_saved_again_and_updated(name):
    bigsvd.load(f"models/{name}.zarr").save("again.zarr")
    model, cells = bigsvd.load("again.zarr"), prepared(name)
    assert model.id == answer(f"{name} id")
    twice = np.vstack([cells, cells])
    twice = twice / twice.std(axis=0, ddof=1) if name == "whitened" else twice
    updated = model.update(f"in/{FITS[name][1]}")
    assert_allclose(updated.singular_values, np.linalg.svd(twice, compute_uv=False)[:2], rtol=1e-4)


@pytest.mark.parametrize("name", [f"{method}-imputer" for method in IMPUTERS])
def test_an_imputer_keeps_its_id_and_fills_as_it_did(name):
    model = bigsvd.load(f"models/{name}.zarr")
    assert model.id == answer(f"{name} id")
    assert_allclose(model.fill("in/gaps.csv").to_numpy(), answer(name), rtol=1e-9)


def test_a_ratings_model_predicts_as_it_did():
    assert bigsvd.load("models/ratings.zarr").id == answer("ratings id")
    predicted = bigsvd.predict(
        "in/ratings.csv", model="models/ratings.zarr", pairs=PAIRS, **RATINGS
    )
    assert_allclose(predicted.to_numpy(), answer("ratings"), rtol=1e-6)


def test_a_ratings_model_lists_as_it_did_even_if_saved_again():
    bigsvd.load("models/ratings.zarr").save("again.zarr")
    for model in ("models/ratings.zarr", "again.zarr"):
        lists = bigsvd.recommend("in/ratings.csv", model, top=3, **RATINGS)
        assert_allclose(lists.to_pandas().reset_index(), answer("ratings lists"), rtol=1e-6)


@pytest.fixture
def nightly(tmp_path):
    return Project(tmp_path / "nightly")


def test_a_nightly_job_goes_on_with_no_refit(nightly):
    filler = bigsvd.load(nightly.out / "latest/filled.model.zarr")
    assert ran(nightly.run()) == []
    sensors(13, gaps=0.05).to_csv("nightly/in/2026-03-03.csv", index=False)
    rows = filler.fill("nightly/in/*.csv").to_numpy()
    Path("nightly/in/2026-03-01.csv").unlink()  # so that nothing could be fitted again
    assert nightly.run().status == "published"
    assert bigsvd.load(nightly.out / "latest/filled.model.zarr").id == filler.id
    exact = np.linalg.svd((rows - rows.mean(axis=0)) / rows.std(axis=0, ddof=1), compute_uv=False)
    assert_allclose(nightly.model().singular_values, exact[:2], rtol=1e-6)
    assert nightly.read("scores").shape == (120, 2)
    assert [run["status"] for run in nightly.json("status")["runs"]].count("published") == 3


def test_a_nightly_job_rolls_back_and_forward(nightly):
    first, second = nightly.generations()
    scores = nightly.read("scores")
    assert nightly.json("rollback") == {"latest": first, "held": ["2026-03-02"]}
    assert nightly.model().n_rows == 40
    assert_array_equal(nightly.read("scores"), scores[:40])
    assert nightly.json("rollback", "--to", second)["latest"] == second
    assert_array_equal(nightly.read("scores"), scores)


def test_a_nightly_job_takes_a_correction_and_a_refit_puts_its_scores_on_one_set_of_axes(nightly):
    before = nightly.read("scores")
    sensors(11).to_csv("nightly/in/2026-03-01.csv", index=False)
    assert "each have their own until a --refit" in nightly.run().notes[-1]
    assert nightly.model().n_rows == 80
    assert_array_equal(nightly.read("scores")[40:], before[40:])
    nightly.run(refit=True)
    expected = nightly.model().transform(nightly.out / "filled").to_numpy()
    assert_allclose(nightly.read("scores"), expected, atol=1e-9)
