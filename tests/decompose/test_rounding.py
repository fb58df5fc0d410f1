"""gram takes one pass over float32 data, whatever precision it needs, and never flatters."""

import numpy as np
import pytest

import bigsvd
from benchmarks.honesty import beyond_the_bound
from bigsvd.decompose.gram import scatter_of
from bigsvd.decompose.rounding import Probed, rounding_of_squares

RANDOM = np.random.default_rng(0)
NOISE = RANDOM.standard_normal((24_000, 128), np.float32)
AXES = np.linalg.qr(RANDOM.standard_normal((128, 128)))[0].astype(np.float32)


def decaying(power):
    return NOISE * np.arange(1, 129, dtype=np.float32) ** -power @ AXES


def true_error(model, x):
    centred = x - x.mean(axis=0, dtype=float)
    squares = np.linalg.eigvalsh(centred.T @ centred if len(x) > 128 else centred @ centred.T)
    return np.abs(model.singular_values / np.sqrt(squares[::-1][: model.rank]) - 1).max()


def fitted(x, rank):
    model = bigsvd.pca(x, rank=rank, workers=1)
    assert true_error(model, x) <= model.diagnostics.error <= 1e-4
    return model


@pytest.mark.parametrize("seed", range(5))
def test_a_rank_beyond_the_bound_takes_one_pass(seed):
    x, rank = beyond_the_bound(seed)
    assert fitted(x, rank).diagnostics.passes == 1


def test_a_measured_model_updates_without_a_warning(tmp_path, recwarn):
    x = decaying(0.95) + 3
    model = fitted(x, 30)
    assert model.diagnostics.error > 1e-7  # float64 would give far less
    model.save(tmp_path / "model.zarr")
    updated = bigsvd.load(tmp_path / "model.zarr").update(x[:100])
    assert true_error(updated, np.vstack([x, x[:100]])) <= updated.diagnostics.error <= 1e-4
    assert not recwarn.list


def test_no_pass_is_wasted_on_a_steep_spectrum_a_noise_floor_or_a_late_outlier():
    wild = decaying(0.5)
    wild[-7, :5] = 1e5
    floor = NOISE * np.r_[300, 300, np.ones(126)].astype(np.float32) @ AXES
    for x in (decaying(2), floor, wild):
        assert fitted(x, 12).diagnostics.passes == 1
    assert fitted(decaying(1.5).T, 20).diagnostics.passes == 2  # one is for the components


def test_empty_rows_and_columns_are_left_out_of_the_measuring():
    x = decaying(0.8)
    x[::9], x[:, 3] = np.nan, np.nan
    model = bigsvd.pca(x, rank=30, workers=1)
    kept = np.delete(np.delete(x, np.s_[::9], 0), 3, 1).astype(float)
    assert 1e-12 < true_error(model, kept) <= model.diagnostics.error <= 1e-4
    np.testing.assert_allclose(np.delete(model.mean, 3), kept.mean(axis=0), atol=1e-12)


@pytest.mark.parametrize(
    "x",
    [
        np.eye(40)[np.arange(6000) % 40] * 0.1,
        np.sign(NOISE[:6000, :40]) * 0.1,
        NOISE[:6000, np.arange(40) % 3] + 0.01 * NOISE[:6000, 40:80],
        np.tile(NOISE[:50, :40], (120, 1)) + 100,
        np.where(np.arange(6000)[:, None] % 300, NOISE[:6000, :40], 3e3),
    ],
    ids=["one-hot", "signs", "twin columns", "repeated rows", "outliers"],
)
def test_the_measured_bound_holds_for_every_eigenvalue_of_sums_that_round_alike(x):
    x = x.astype(np.float32)
    first, second = (
        Probed.of(block, scatter_of(block, 0, height=4096, dtype=x.dtype))
        for block in np.split(x, 2)
    )
    moments = (first + second).bounded()
    squares, vectors = np.linalg.eigh(moments.scatter)
    exact = np.linalg.eigvalsh(np.cov(x.T, dtype=float) * (len(x) - 1))
    bound = rounding_of_squares(vectors.T, squares, moments, np.ones(40))
    assert (np.abs(squares - exact) <= bound + 1e-14 * exact[-1]).all()


@pytest.mark.parametrize("tol", [1e-5, 2e-5, 2.5e-5, 3e-5])
def test_krylov_does_not_start_in_float32_where_that_cannot_meet_tol(tol, caplog):
    x = decaying(0.1)
    with caplog.at_level("INFO", "bigsvd"):
        model = bigsvd.pca(x, rank=10, method="krylov", tol=tol)
    assert "cannot meet" not in caplog.text
    assert true_error(model, x) <= model.diagnostics.error <= tol
