"""Varimax, patterns and North's errors, against their definitions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import bigsvd
from bigsvd.decompose import varimax
from tests.models.fields import field, flat


@pytest.fixture(scope="module")
def x():
    random = np.random.default_rng(0)
    factors = random.normal(size=(200, 4)) * [3, 2.8, 2.5, 2]
    return factors.repeat(6, axis=1) + random.normal(size=(200, 24)) + 10


def criterion(loadings):
    return np.sum(np.var(loadings**2 / np.sum(loadings**2, axis=0), axis=1))


@pytest.mark.parametrize("whiten", [False, True])
def test_a_rotated_model_is_consistent(x, whiten, tmp_path):
    plain = bigsvd.pca(x, rank=4)
    bigsvd.pca(x, rank=4, rotate="varimax", whiten=whiten).save(tmp_path / "m.zarr")
    model = bigsvd.load(tmp_path / "m.zarr")
    scores, variances = model.transform(x).to_numpy(), model.explained_variance
    assert_allclose(np.cov(scores.T), np.eye(4) * (1 if whiten else variances), atol=1e-9)
    assert (np.diff(variances) < 0).all()
    assert_allclose(variances.sum(), plain.explained_variance.sum())
    assert (np.sum(model.components > 0.3, axis=1) == 6).all()
    rebuilt, left = plain.reconstruct(x).to_numpy(), model.left_vectors(x).to_numpy()
    assert_allclose(model.reconstruct(x).to_numpy(), rebuilt)
    assert_allclose(model.inverse_transform(scores).to_numpy(), rebuilt)
    parts = left * model.singular_values
    assert_allclose(parts @ model.components + model.mean, rebuilt)
    rest = x - model.mean - parts[:, :2] @ model.components[:2]
    assert_allclose(model.relative_error[1], np.linalg.norm(rest) / np.linalg.norm(x - model.mean))
    assert_allclose(model.outliers(x).to_numpy(), plain.outliers(x).to_numpy())
    assert model.drift(x[:50]).summary() == pytest.approx(plain.drift(x[:50]).summary())


def test_a_rotated_update_equals_one_fit(x):
    whole = bigsvd.pca(x, rank=4, rotate="varimax")
    model = bigsvd.pca(x[:120], rank=4, rotate="varimax").update(x[120:])
    assert_allclose(model.singular_values, whole.singular_values)
    assert_allclose(model.transform(x).to_numpy(), whole.transform(x).to_numpy(), atol=1e-7)


@pytest.mark.parametrize("few", [0, 32])
@pytest.mark.parametrize("rank", [2, 4])
def test_no_small_turn_improves_on_varimax(x, rank, few, monkeypatch):
    monkeypatch.setattr(varimax, "FEW_COMPONENTS", few)
    loadings = bigsvd.pca(x[:, : 6 * rank], rank=rank, rotate="varimax").patterns.to_numpy()
    for turn in np.random.default_rng(0).normal(size=(20, rank, rank)):
        rotation = np.linalg.qr(np.eye(rank) + 1e-4 * turn)[0]
        assert criterion(rotation @ loadings) < criterion(loadings)


def test_components_of_no_variance_are_not_rotated(x):
    model = bigsvd.pca(x[:5], rotate="varimax")
    assert model.singular_values[-1] == 0
    assert_allclose(model.reconstruct(x[:5]).to_numpy(), x[:5])


@pytest.mark.parametrize("options", [{}, {"scale": True, "rotate": "varimax"}])
def test_patterns_are_regressions_on_the_standardised_scores(options):
    maps = field()
    model = bigsvd.pca(maps, rank=3, weights="coslat", whiten=True, **options)
    scores, patterns = model.transform(maps).to_xarray(), model.patterns.to_xarray()
    expected = np.linalg.lstsq(scores.values, flat(maps - maps.mean("time")))[0]
    assert_allclose(flat(patterns), expected, atol=1e-9)
    assert (patterns.name, patterns.attrs) == ("sst", {"units": "degC"})
    assert scores.dot(patterns).dims == ("time", "lat", "lon")
    assert "units" not in bigsvd.pca(maps, rank=3, log1p=True).patterns.to_xarray().attrs


def test_variance_errors_match_the_spread_over_samples():
    samples = np.random.default_rng(0).normal(size=(2000, 300, 3)) * [9, 3, 1]
    variances = np.linalg.svd(samples, compute_uv=False) ** 2 / 299
    model = bigsvd.pca(samples[0])
    spread = variances.std(axis=0) / variances.mean(axis=0)
    assert_allclose(model.variance_errors / model.explained_variance, spread, rtol=0.05)


@pytest.mark.parametrize("method", ["auto", "krylov", "compressed"])
def test_rotated_values_are_as_accurate_as_they_claim(method):
    noise = np.random.default_rng(0).normal(size=(300, 400)).astype("f4") * np.linspace(
        1, 3, 400, dtype="f4"
    )
    exact = bigsvd.pca(noise.astype(float), rank=5, rotate="varimax", method="tsqr")
    model = bigsvd.pca(noise, rank=5, rotate="varimax", method=method)
    off = max(abs(model.singular_values / exact.singular_values - 1))
    assert off < model.diagnostics.error < 1e-4


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("method", ["gram", "tsqr", "krylov"])
def test_columns_that_are_constant_or_have_no_weight_do_not_turn_it(method, dtype):
    random = np.random.default_rng(0)
    x = (random.normal(size=(200, 3)) @ random.normal(size=(3, 40))).astype(dtype)
    x += random.normal(size=x.shape)
    x[:, 1::4], weights = 271.35, np.arange(40) % 4
    model = bigsvd.pca(x, rank=3, rotate="varimax", method=method, weights=weights.clip(0, 1))
    without = bigsvd.pca(x[:, np.arange(40) % 4 > 1], rank=3, rotate="varimax")
    np.testing.assert_allclose(model.singular_values, without.singular_values, rtol=1e-4)
