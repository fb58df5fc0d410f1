"""``gaps=`` and ``scale="binomial"``, against LAPACK on a matrix that NumPy has filled."""

import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import xarray as xr
import zarr

import bigsvd
from bigsvd.errors import AccuracyWarning, InputError, ParameterError
from bigsvd.sklearn import PCA


def gappy(m, n, share=0.1, seed=0):
    random = np.random.default_rng(seed)
    x = random.standard_normal((m, 3)) * [6, 4, 2] @ random.standard_normal((3, n))
    x += random.standard_normal((m, n)) + 5
    return np.where(random.random((m, n)) < share, np.nan, x)


def mean_filled(x, like=None):
    return np.where(np.isnan(x), np.nanmean(x if like is None else like, axis=0), x)


def centred_values(x, rank=3):
    return np.linalg.svd(x - x.mean(axis=0), compute_uv=False)[:rank]


@pytest.mark.parametrize("method", ["gram", "krylov"])
@pytest.mark.parametrize(("shape", "chunks"), [((200, 30), (40, 30)), ((30, 400), (30, 50))])
def test_means_fill_single_gaps_but_not_empty_rows_or_columns(tmp_path, shape, chunks, method):
    x = gappy(*shape)
    x[3] = x[:, 5] = np.nan
    zarr.create_array(tmp_path / "x.zarr", data=x, chunks=chunks)
    model = bigsvd.pca(tmp_path / "x.zarr", rank=3, gaps="mean", method=method)
    filled = mean_filled(np.delete(np.delete(x, 3, 0), 5, 1))
    assert model.singular_values == pytest.approx(centred_values(filled), rel=1e-4)
    scores = model.transform(tmp_path / "x.zarr").to_numpy()
    expected = (filled - filled.mean(axis=0)) @ np.delete(model.components, 5, 1).T
    assert np.isnan(scores[3]).all()
    np.testing.assert_allclose(np.delete(scores, 3, 0), expected, atol=1e-8)


def test_sparse_gaps_are_stored_nans_or_absent_cells():
    x = gappy(60, 12)
    x[x < 4] = 0
    model = bigsvd.pca(sp.csr_array(x), rank=3, gaps="mean")
    assert model.singular_values == pytest.approx(centred_values(mean_filled(x)))
    rated = bigsvd.read(sp.csr_array(np.nan_to_num(x)), absent="missing")
    model, filled = bigsvd.pca(rated, rank=3, gaps="mean"), mean_filled(np.where(x, x, np.nan))
    assert model.singular_values == pytest.approx(centred_values(filled))
    np.testing.assert_allclose(model.transform(rated), model.transform(filled), atol=1e-9)


def test_with_anomalies_a_gap_has_none():
    days = pd.date_range("2000-01-01", periods=96, freq="MS")
    x = gappy(96, 20) + 50 * np.sin(days.month.to_numpy() / 2)[:, None]
    x[:, 7] = np.nan
    field = xr.DataArray(x.reshape(96, 4, 5), {"time": days}, ("time", "y", "x"))
    model = bigsvd.pca(field, rank=3, gaps="mean", anomaly="month")
    table = pd.DataFrame(x)
    anomalies = (table - table.groupby(days.month).transform("mean")).fillna(0).to_numpy()
    assert model.singular_values == pytest.approx(centred_values(anomalies))


def test_a_constant_column_with_gaps_gains_no_variance():
    x = np.column_stack([gappy(300, 4), np.where(np.arange(300) % 7, 0.1, np.nan)])
    model = bigsvd.pca(x, gaps="mean", scale=True)
    assert model.explained_variance.sum() == pytest.approx(4)


def test_impute_decomposes_what_the_verb_fills():
    x = gappy(150, 8)
    model = bigsvd.pca(x, rank=3, gaps="impute")
    filled = bigsvd.impute(x).filled.to_numpy()
    assert model.singular_values == pytest.approx(centred_values(filled))
    np.testing.assert_allclose(model.transform(x), model.transform(filled), atol=1e-9)


@pytest.mark.parametrize("gaps", ["mean", "impute"])
def test_a_saved_model_updates_and_owns_up_to_its_old_fills(tmp_path, gaps):
    x = gappy(300, 8)
    x[150:] += 1
    first = bigsvd.pca(x[:150], rank=3, gaps=gaps)
    first.save(tmp_path / "m.zarr")
    loaded = bigsvd.load(tmp_path / "m.zarr")
    np.testing.assert_array_equal(loaded.reconstruct(x), first.reconstruct(x))
    with pytest.warns(AccuracyWarning, match="gaps"):
        model = loaded.update(x[150:])
    refit = bigsvd.pca(x, rank=3, gaps=gaps).singular_values
    assert np.abs(model.singular_values / refit - 1).max() < model.diagnostics.error < 0.5
    if gaps == "mean":
        assert model.singular_values == pytest.approx(centred_values(mean_filled(x, x[:150])))


def test_the_estimator_takes_gaps_when_asked_to():
    x = gappy(50, 6)
    scores = PCA(3, gaps="mean").fit(x).transform(x)
    np.testing.assert_allclose(scores, PCA(3).fit_transform(mean_filled(x)), atol=1e-9)


def test_rows_with_no_gaps_update_exactly():
    x = gappy(100, 6, share=0)
    with warnings.catch_warnings(action="error"):
        model = bigsvd.pca(x[:50], rank=3, gaps="mean").update(x[50:], forget=0.9)
    assert model.diagnostics.error < 1e-6


def test_the_error_for_a_gap_names_both_remedies_and_an_infinity_is_no_gap():
    x = gappy(20, 4)
    with pytest.raises(InputError, match="gaps='mean' or gaps='impute'"):
        bigsvd.pca(x)
    x[11, 2] = np.inf
    with pytest.raises(InputError, match=r"row 11, column 2 .* is infinite"):
        bigsvd.pca(x, gaps="mean")


@pytest.mark.parametrize("shape", [(200, 20), (20, 300)])
def test_binomial_scaling_spares_monomorphic_columns(shape):
    random = np.random.default_rng(0)
    x = random.binomial(2, random.uniform(0.3, 0.7, shape[1]), shape).astype(float)
    x[:, :2] = 0, 2
    model = bigsvd.pca(x, rank=3, scale="binomial")
    p = x[:, 2:].mean(axis=0) / 2
    assert model.scale == pytest.approx([1, 1, *np.sqrt(2 * p * (1 - p))])
    assert model.singular_values == pytest.approx(centred_values(x / model.scale), rel=1e-4)
    x[0, 5] = -9
    with pytest.raises(ParameterError, match="counts from 0 to 2"):
        bigsvd.pca(x, rank=3, scale="binomial")
