"""A model that was fitted on chosen columns takes the input that they were chosen from."""

import pickle

import anndata
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from click.testing import CliRunner
from numpy.testing import assert_allclose
from scipy import sparse

import bigsvd
from bigsvd.cli import main
from bigsvd.errors import InputError, ParameterError

X = np.random.default_rng(0).poisson(5, (30, 6)).astype(float)
NAMES = ["a", "year", "c", "d", "e", "f"]
TABLE = pd.DataFrame(X, columns=NAMES)
VAR = pd.DataFrame({"highly_variable": np.arange(6) % 2 > 0, "coding": np.arange(6) > 1}, NAMES)
CELLS = anndata.AnnData(sparse.csr_array(X), var=VAR)
PLACES = {"lat": [10.0, 20.0], "lon": [1.0, 2.0, 3.0]}
MAPS = xr.DataArray(X.reshape(-1, 2, 3), PLACES, ("time", "lat", "lon"), "sst")
WRITERS = {
    "npy": lambda path: np.save(path, X),
    "npz": lambda path: sparse.save_npz(path, sparse.csr_array(X)),
    "csv": lambda path: TABLE.assign(f=[*X[1:, 5], "oops"]).to_csv(path, index=False),
    "parquet": TABLE.to_parquet,
    "h5ad": CELLS.write_h5ad,
    "nc": MAPS.to_netcdf,
}


@pytest.mark.parametrize(
    ("kind", "choice", "kept"),
    [
        ("npy", [4, 0, 2], [4, 0, 2]),
        ("npy", [5, 4, 3, 2, 1, 0], [5, 4, 3, 2, 1, 0]),
        ("npz", "1:4", [1, 2, 3]),
        ("csv", ["d", "year", "a"], [3, 1, 0]),
        ("parquet", "1:4", [2, 3, 4]),
        ("h5ad", "highly_variable", [1, 3, 5]),
        ("nc", "lon=2..3", [1, 2, 4, 5]),
    ],
)
def test_it_takes_its_file_with_or_without_the_choice(tmp_path, kind, choice, kept):
    path, saved, scores = (str(tmp_path / x) for x in (f"x.{kind}", "model.zarr", "scores.npy"))
    WRITERS[kind](path)
    model = bigsvd.pca(path, rank=2, columns=choice)
    model.save(saved)
    expected = (X[:, kept] - X[:, kept].mean(axis=0)) @ model.components.T
    assert_allclose(model.transform(path), expected, atol=1e-9)
    assert_allclose(bigsvd.transform(path, saved, columns=choice), expected, atol=1e-9)
    assert_allclose(model.transform(model.reconstruct(path)), expected, atol=1e-9)
    result = CliRunner().invoke(main, ["transform", path, "--model", saved, "-o", scores])
    assert_allclose(np.load(scores), expected, atol=1e-9, err_msg=result.output)
    assert_allclose(bigsvd.update(path, saved).singular_values, model.singular_values * 2**0.5)


def test_an_array_is_reordered_as_it_was_for_the_fit():
    model = bigsvd.pca(X, rank=2, columns=[5, 4, 3, 2, 1, 0])
    assert_allclose(model.transform(X[:1]), (X[:1, ::-1] - model.mean) @ model.components.T)


def test_a_region_is_found_on_a_flipped_grid_and_on_a_single_map():
    model = bigsvd.pca(MAPS, rank=2, columns="lat=20")
    expected = (X[:, 3:] - X[:, 3:].mean(axis=0)) @ model.components.T
    assert_allclose(model.transform(MAPS[:, ::-1]), expected, atol=1e-9)
    assert_allclose(model.transform(MAPS[4]), expected[4:5], atol=1e-9)


@pytest.mark.parametrize(("x", "choice"), [(TABLE, ["c", "a"]), (X, [2, 0])])
def test_an_imputer_takes_its_input_too(x, choice):
    result = bigsvd.impute(x * np.where(np.eye(30, 6), np.nan, 1), columns=choice, method="mean")
    assert_allclose(result.model.fill(x), X[:, [2, 0]])


def test_an_imputer_finds_its_categories_and_a_column_named_like_a_key():
    table = TABLE.assign(kind=["x", "y"] * 15, other="z")
    model = bigsvd.impute(table, columns=["year", "kind"], method="mean").model
    filled = bigsvd.impute(table.mask(np.eye(30, 8, dtype=bool)), model=model).to_frame()
    assert list(filled.columns[filled.notna().all()]) == ["year", "kind"]


def test_a_missing_column_is_still_named_and_an_unchosen_model_refuses_more():
    with pytest.raises(InputError, match="lacks the column 'c'"):
        bigsvd.pca(TABLE, columns=["a", "c"]).transform(TABLE.drop(columns="c"))
    with pytest.raises(InputError, match="has the columns 'd'"):
        bigsvd.pca(TABLE[["a", "c"]]).transform(TABLE)


def test_variable_genes_cannot_be_chosen_before_normalising_but_others_can():
    chosen = bigsvd.read(CELLS, columns="highly_variable")
    for x, options in ((chosen, {}), (CELLS, {"columns": "highly_variable=True"})):
        with pytest.raises(ParameterError, match="use features='highly_variable'"):
            bigsvd.pca(x, normalize="total", **options)
    for choice in ("coding", VAR["coding"]):
        model = bigsvd.pca(CELLS, columns=choice, normalize="total", normalize_to=1)
        assert_allclose(model.mean, (X[:, 2:] / X[:, 2:].sum(axis=1)[:, None]).mean(axis=0))


@pytest.mark.parametrize("kind", ["h5ad", "nc", "npz"])
def test_it_takes_its_own_variable_from_an_input_that_has_it(tmp_path, kind):
    path, cells = tmp_path / f"x.{kind}", anndata.AnnData(X**2, layers={"counts": X})
    dataset = xr.Dataset({"counts": MAPS, "other": MAPS**2})
    writers = {"h5ad": cells.write_h5ad, "nc": dataset.to_netcdf}
    writers.get(kind, lambda path: np.savez(path, counts=X, other=X**2))(path)
    bigsvd.pca(bigsvd.read(path, variable="counts"), rank=2).save(tmp_path / "model.zarr")
    model = bigsvd.load(tmp_path / "model.zarr")
    expected = (X - X.mean(axis=0)) @ model.components.T
    objects = {"h5ad": [cells, anndata.AnnData(X)], "nc": [dataset, dataset.counts]}
    for x in (path, model.reconstruct(path), X, *objects.get(kind, ())):
        assert_allclose(model.transform(x), expected, atol=1e-9)
    if kind == "h5ad":
        other = bigsvd.transform(path, model, variable="X")
        assert_allclose(other, (X**2 - X.mean(axis=0)) @ model.components.T, atol=1e-9)


def test_it_knows_the_marker_of_gaps_that_it_was_fitted_with(tmp_path):
    gaps = np.eye(30, 6, dtype=bool)
    np.save(path := tmp_path / "x.npy", marked := np.where(gaps, -1, X))
    bigsvd.pca(path, rank=2, missing=-1, gaps="mean").save(tmp_path / "model.zarr")
    model, mean = bigsvd.load(tmp_path / "model.zarr"), X.mean(axis=0, where=~gaps)
    expected = np.where(gaps, 0, X - mean) @ model.components.T
    for x in (path, marked, iter([marked]), bigsvd.read(path, missing=-1)):
        assert_allclose(model.transform(x), expected, atol=1e-9)
    assert_allclose(model.transform(sparse.csr_array(X)), (X - mean) @ model.components.T)
    plain = bigsvd.pca(bigsvd.impute(path, missing=-1, method="mean"), rank=2)
    assert_allclose(plain.transform(marked), (marked - mean) @ plain.components.T)


@pytest.mark.parametrize("options", [{"columns": "coding"}, {"features": 3}])
def test_it_can_be_pickled_with_the_labels_of_its_columns(options):
    model = bigsvd.pca(CELLS, rank=2, **options)
    assert_allclose(pickle.loads(pickle.dumps(model)).transform(CELLS), model.transform(CELLS))
