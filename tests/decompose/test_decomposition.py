"""What a fitted model does: scores, reconstructions, saving, preparation and drift."""

import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import bigsvd
from bigsvd.errors import InputError
from tests.known import data_file

X = np.random.default_rng(0).standard_normal((80, 7)) * np.arange(1, 8) + 50


def counts(m=300, n=40):
    random = np.random.default_rng(0)
    rates = random.gamma(1, 1, (m, 4)) @ random.gamma(0.3, 1, (4, n))
    return random.poisson(rates).astype(np.float32)


def monthly_grid():
    random = np.random.default_rng(0)
    time = pd.date_range("2001-01-01", periods=60, freq="MS")
    values = (random.standard_normal((60, 4)) * [5, 3, 2, 1]) @ random.standard_normal((4, 120))
    values += np.outer(np.cos(time.month * np.pi / 6), random.uniform(0, 20, 120)) + 280
    values[:, 13:17] = np.nan
    coords = {"time": time, "lat": np.linspace(-70, 70, 10), "lon": np.arange(12) * 30.0}
    return xr.DataArray(values.reshape(60, 10, 12), coords, name="sst")


@pytest.mark.parametrize("options", [{}, {"scale": True, "whiten": True}, {"weights": range(1, 8)}])
@pytest.mark.parametrize("fit", [bigsvd.pca, bigsvd.svd])
def test_all_components_rebuild_the_matrix(fit, options):
    model = fit(X, **options)
    assert_allclose(model.inverse_transform(model.transform(X)).to_numpy(), X)
    assert_allclose(model.reconstruct(X).to_numpy(), X)
    left = model.left_vectors(X).to_numpy()
    assert_allclose(left.T @ left, np.eye(7), atol=1e-9)


def test_relative_error_is_that_of_the_reconstruction():
    model = bigsvd.pca(X, rank=3)
    missed = np.linalg.norm(model.reconstruct(X).to_numpy() - X) / np.linalg.norm(X - X.mean(0))
    assert model.relative_error[-1] == pytest.approx(missed)


def test_scores_keep_their_labels_and_refuse_gaps():
    frame = pd.DataFrame(X, columns=list("abcdefg")).assign(site=[f"s{i}" for i in range(80)])
    model = bigsvd.pca(frame, rank=2)
    scores = model.transform(frame[frame.columns[::-1]]).to_pandas()
    assert (list(scores.columns), scores.index[3]) == (["PC1", "PC2"], "s3")
    assert_allclose(scores, (X - X.mean(0)) @ model.components.T)
    frame.loc[5, "c"] = np.nan
    with pytest.raises(InputError, match=r"row 5 \(site=s5\), column 2.*impute"):
        model.transform(frame).to_numpy()


def test_numbered_columns_and_a_series_of_weights_match_by_name():
    frame, model = pd.DataFrame(X), bigsvd.pca(pd.DataFrame(X), rank=2)
    assert_allclose(model.transform(frame[frame.columns[::-1]]), model.transform(X))
    named, weights = frame.add_prefix("c"), pd.Series(np.arange(1, 8)).add_prefix("c")
    exact = np.linalg.svd(X * np.arange(1, 8), compute_uv=False)
    assert_allclose(bigsvd.svd(named, weights=weights[::-1]).singular_values, exact)
    with pytest.raises(InputError, match="'c0'"):
        bigsvd.svd(named, weights=weights[1:])


def test_a_saved_model_gives_the_same_results_and_opens_in_xarray(tmp_path):
    grid = monthly_grid()
    model = bigsvd.pca(grid, rank=3, anomaly="month", weights="coslat", whiten=True)
    model.save(tmp_path / "model.zarr")
    loaded = bigsvd.load(tmp_path / "model.zarr")
    assert json.dumps(loaded.summary()) == json.dumps(model.summary())
    assert_array_equal(
        loaded.transform(grid[7:9]).to_numpy(), model.transform(grid[7:9]).to_numpy()
    )
    maps = xr.open_zarr(tmp_path / "model.zarr", consolidated=False)["components"]
    assert maps.dims == ("component", "lat", "lon")
    assert_array_equal(maps[0].isnull(), grid[0].isnull())


def test_a_model_from_a_later_release_is_refused(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("bigsvd.options.fitting.FitOptions.stored", lambda _: ({}, 3))
        bigsvd.pca(X).save(tmp_path / "model.zarr")
    with pytest.raises(InputError, match="upgrade"):
        bigsvd.load(tmp_path / "model.zarr")


def test_sea_surface_temperature_gives_the_eofs_reference_solution():
    folder = data_file("published/eofs_sst")
    sst, eigenvalues, percent, patterns, series = (
        np.load(folder / f"{name}.npy")
        for name in ("sst", "eigenvalues.equal", "variance.equal", "eofs.equal", "pcs.equal")
    )
    model = bigsvd.pca(sst, rank=14)
    assert_allclose(model.explained_variance, eigenvalues, rtol=1e-5)
    assert_allclose(model.explained_variance_ratio * 100, percent, rtol=1e-5)
    maps = model.loadings.to_xarray().values
    signs = np.sign(np.nansum(maps * patterns, axis=(1, 2)))
    assert_allclose(maps * signs[:, None, None], patterns, atol=1e-5)
    assert_allclose(model.transform(sst).to_numpy() * signs, series, atol=1e-4)


def test_normalised_logged_counts_agree_with_scanpy():
    scanpy = pytest.importorskip("scanpy")
    cells = scanpy.AnnData(counts())  # Sparse counts would have scanpy compile for long.
    model = bigsvd.pca(sparse.csr_matrix(cells.X), rank=5, normalize="total", log1p=True)
    scores = model.transform(sparse.csr_matrix(cells.X)).to_numpy()
    scanpy.pp.normalize_total(cells)
    scanpy.pp.log1p(cells)
    scanpy.pp.pca(cells, n_comps=5)
    assert_allclose(model.explained_variance, cells.uns["pca"]["variance"], rtol=1e-4)
    assert_allclose(np.abs(scores), np.abs(cells.obsm["X_pca"]), atol=2e-3)


def test_weighted_anomalies_agree_with_xeofs():
    xeofs = pytest.importorskip("xeofs")
    grid = monthly_grid()
    anomalies = grid.groupby("time.month") - grid.groupby("time.month").mean()
    peer = xeofs.single.EOF(n_modes=4, use_coslat=True, solver="full")
    peer.fit(anomalies.drop_vars("month"), dim="time")
    model = bigsvd.pca(grid, rank=4, anomaly="month", weights="coslat")
    assert_allclose(model.explained_variance, peer.explained_variance(), rtol=1e-8)
    patterns = peer.components().transpose("mode", "lat", "lon")
    assert_allclose(np.abs(model.loadings.to_xarray()), np.abs(patterns), atol=1e-8)


@pytest.mark.parametrize("chunks", [(20, 300), (40, 20)])
@pytest.mark.parametrize(("normalize", "order"), [("total", 1), ("l2", 2)])
def test_rows_are_normalised_in_any_chunks(tmp_path, chunks, normalize, order):
    x = counts(40, 300).astype(float)
    zarr.create_array(tmp_path / "x.zarr", data=x, chunks=chunks)
    model = bigsvd.pca(tmp_path / "x.zarr", rank=3, normalize=normalize, normalize_to=9, log1p=True)
    a = np.log1p(9 * x / np.linalg.norm(x, order, axis=1, keepdims=True))
    assert_allclose(model.singular_values, np.linalg.svd(a - a.mean(0), compute_uv=False)[:3])
    scores = model.transform(tmp_path / "x.zarr").to_numpy()
    assert_allclose(scores, (a - a.mean(0)) @ model.components.T, atol=1e-10)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"anomaly": "month"}, "needs a date"),
        ({"weights": "coslat"}, "lat or latitude"),
        ({"weights": [1, 2]}, "2 values"),
        ({"log1p": True}, "above -1"),
    ],
)
def test_a_preparation_that_the_data_cannot_take_is_refused(options, cause):
    with pytest.raises(InputError, match=cause):
        bigsvd.pca(X - 50, **options)


def test_a_month_that_the_fit_never_saw_is_refused():
    grid = monthly_grid()
    model = bigsvd.pca(grid.sel(time=grid.time.dt.month < 7), rank=2, anomaly="month")
    with pytest.raises(InputError, match="month 7"):
        model.transform(grid)


@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array])
def test_outliers_are_residuals_and_hotellings_t2(kind):
    model = bigsvd.pca(X, rank=3, scale=True)
    z = (X - X.mean(0)) / X.std(0, ddof=1)
    scores = z @ model.components.T
    residual = np.linalg.norm(z - scores @ model.components, axis=1)
    t2 = np.sum(scores**2 / scores.var(0, ddof=1), axis=1)
    assert_allclose(model.outliers(kind(X)).to_numpy(), np.column_stack([residual, t2]), rtol=1e-7)


def test_drift_tells_bad_rows_from_more_of_the_same():
    x = np.random.default_rng(1).standard_normal((6000, 7)) * np.arange(1, 8) + 50
    model, night = bigsvd.pca(x[:5000], rank=3), x[5000:]
    same = model.drift(night)
    assert_allclose([same.variance_ratio, same.residual_ratio, same.t2_ratio], 1, atol=0.12)
    assert same.mean_shift < 0.15
    moved = model.drift(night + np.eye(7)[1] * 10)
    assert (moved.mean_shift, moved.shifted_column) == (pytest.approx(5, abs=0.2), "1")
    assert model.drift(night * 0).variance_ratio == 0
    assert model.drift(night[:, ::-1]).residual_ratio > 3


def test_components_that_swap_are_reported():
    x = np.random.default_rng(0).standard_normal((4000, 2))
    changes = bigsvd.pca(x * [1, 3]).changes_from(bigsvd.pca(x * [3, 1]))
    assert [(change.nearest, round(change.angle, -1)) for change in changes] == [(2, 90), (1, 90)]


def test_a_compressed_picture_is_rebuilt_without_the_original(tmp_path):
    boat = data_file("images/boat.png")
    compressed = bigsvd.compress(boat, rank=40)
    assert compressed.model.relative_error[-1] == pytest.approx(0.0794069, abs=1e-6)
    assert compressed.numbers == (512 + 512) * 40
    compressed.save(tmp_path / "boat.zarr")
    original, rebuilt = bigsvd.read(boat).to_numpy(), bigsvd.read(tmp_path / "boat.zarr").to_numpy()
    error = np.linalg.norm(rebuilt - original) / np.linalg.norm(original)
    assert error == pytest.approx(0.0794069, abs=1e-6)


def test_a_model_shows_its_figures_and_is_not_taken_for_an_imputer():
    model = bigsvd.pca(X, rank=2)
    assert f"{model.singular_values[0]:.7g}" in repr(model)
    assert f"<td>{model.singular_values[1]:.7g}</td>" in model._repr_html_()
    with pytest.raises(InputError, match="should come from impute"):
        bigsvd.impute(X, model=model)


def test_a_lazy_result_names_a_bad_cell_by_its_labels(tmp_path):
    table = pd.DataFrame(np.eye(4), pd.Index(list("wxyz"), name="site"), list("abcd"))
    model, imputer = bigsvd.pca(table, rank=2), bigsvd.impute(table).model
    table.loc["y", "d"] = np.inf
    for make in (model.transform, model.reconstruct, model.outliers, imputer.fill):
        for use in (np.asarray, lambda x: x.write(tmp_path / "x.zarr"), bigsvd.svd):
            with pytest.raises(InputError, match=r"row 2 \(site=y\), column 3 \('d'\) of the Da"):
                use(make(table))


def test_a_column_that_was_read_as_a_label_is_not_just_called_absent():
    table = pd.DataFrame({"year": [1.0, 2, 4], "a": [3.0, 1, 2]})
    with pytest.raises(InputError, match="'year' was read as a label"):
        bigsvd.pca(table, labels=[]).transform(table)


def test_a_table_that_is_named_after_coordinates_is_matched_to_a_grid(tmp_path):
    values = np.random.default_rng(0).normal(size=(9, 2, 3))
    maps = xr.DataArray(values, {"lat": [1.0, 2], "lon": [5, 6, 7]}, ("time", "lat", "lon"))
    model, path = bigsvd.pca(maps, rank=2), tmp_path / "maps.csv"
    bigsvd.read(maps.isel(lat=[1, 0])).write(path)
    assert_allclose(model.transform(path), model.transform(maps))
    other = bigsvd.pca(path, rank=2)
    assert_allclose(other.transform(maps), other.transform(path))
    bigsvd.read(maps.assign_coords(lat=[1.0, 3])).write(path)
    with pytest.raises(InputError, match=r"lacks the columns 'lat=2\.0 lon=5'"):
        model.transform(path)
    line = maps.isel(lat=0)
    model = bigsvd.pca(line, rank=2)
    assert_allclose(model.transform(line.to_pandas()[[7, 5, 6]]), model.transform(line))
