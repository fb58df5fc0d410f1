"""Every method, over shapes, chunkings, dtypes and storage, gives LAPACK's answer."""

import json

import dask.array as da
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse

import bigsvd
from bigsvd.decompose.fitting import plan_fit
from bigsvd.execution.context import budget_for
from bigsvd.options.fitting import FitOptions
from tests.known import SLOW_DECAY, with_spectrum

METHODS = ["auto", "gram", "krylov", "tsqr", "compressed", "dask_tsqr", "dask_compressed"]


def prepared(x, center, scale, weights):
    x = x.astype(float)
    spread = x.std(axis=0, ddof=1) * scale
    return (x - x.mean(axis=0) * center) / np.where(spread > 1e-12, spread, 1) * weights


@settings(max_examples=250, derandomize=True, deadline=None)
@given(
    m=st.integers(2, 150),
    n=st.integers(1, 150),
    dtype=st.sampled_from(["f4", "f8", "i2", "bool"]),
    storage=st.sampled_from(["array", "fortran", "chunks", "csr", "csc"]),
    method=st.sampled_from(METHODS),
    center=st.booleans(),
    scale=st.booleans(),
    weighted=st.booleans(),
    seed=st.integers(0, 1000),
)
def test_every_method_matches_lapack(m, n, dtype, storage, method, center, scale, weighted, seed):
    random = np.random.default_rng(seed)
    x = (random.standard_normal((m, n)) * 20 / np.arange(1, n + 1) ** 0.5 + 3).astype(dtype)
    x[random.random((m, n)) < random.choice([0.3, 0.98])] = 0
    stored = {
        "array": np.asarray,
        "fortran": np.asfortranarray,
        "chunks": lambda x: da.from_array(x, chunks=tuple(random.integers(20, 80, 2).tolist())),
        "csr": sparse.csr_array,
        "csc": sparse.csc_array,
    }[storage](x)
    weights = random.uniform(0.5, 2, n) if weighted else None
    k = int(random.integers(1, min(m, n, 12) + 1))
    fit = bigsvd.pca if center else bigsvd.svd
    model = fit(stored, rank=k, scale=scale, weights=weights, method=method)

    json.dumps(model.summary(), allow_nan=False)
    a = prepared(x, center, scale, weights if weighted else 1)
    exact = np.linalg.svd(a, compute_uv=False)
    eps = np.finfo(model.components.dtype).eps
    floor = 20 * eps * exact[0] + 1e-13
    assert_allclose(model.singular_values, exact[:k], rtol=1e-4, atol=floor)
    assert_allclose(model.components @ model.components.T, np.eye(k), atol=1e4 * eps)
    scores = model.transform(stored).to_numpy()
    assert_allclose(scores, a @ model.components.T, atol=50 * floor + 1e3 * eps * np.abs(x).max())
    assert_allclose(np.linalg.norm(scores, axis=0), exact[:k], rtol=2e-4, atol=50 * floor + 1e-4)
    if exact[0] > 1e-9:
        left = np.append(np.cumsum(exact[::-1] ** 2)[::-1], 0)[1 : k + 1] / np.sum(exact**2)
        assert_allclose(model.relative_error**2, left, atol=2e-4)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize("shape", [(900, 200), (200, 9000)])
def test_compiled_sparse_products_give_lapacks_answer(shape, scale, dtype, monkeypatch):
    monkeypatch.setattr("bigsvd.execution.timings.COMPILER_SECONDS", 0)
    x = sparse.random_array(shape, density=0.05, format="csr", dtype=dtype, rng=0)
    options = FitOptions(rank=20, scale=scale, method="krylov")
    assert plan_fit(bigsvd.read(x), options, center=True, budget=budget_for()).compiled
    exact = np.linalg.svd(prepared(x.toarray(), True, scale, 1), compute_uv=False)
    assert_allclose(bigsvd.pca(x, **vars(options)).singular_values, exact[:20], rtol=1e-4)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("shape", [(200, 60), (60, 200)])
@pytest.mark.parametrize("scale", [False, True])
def test_empty_rows_and_columns_are_left_out_and_stay_nan(shape, scale, method):
    x = np.random.default_rng(1).standard_normal(shape) + 5
    rows, columns = np.ones(shape[0], bool), np.ones(shape[1], bool)
    rows[[0, 17]] = columns[[0, 3, 59]] = False
    x[~rows] = x[:, ~columns] = np.nan
    model = bigsvd.pca(x, rank=4, scale=scale, method=method, tol=1e-8)
    exact = np.linalg.svd(prepared(x[rows][:, columns], True, scale, 1), compute_uv=False)
    assert_allclose(model.singular_values, exact[:4], rtol=1e-8)
    assert (model.diagnostics.empty_rows, model.diagnostics.empty_columns) == (2, 3)
    assert model.n_rows == rows.sum()
    assert (np.isnan(model.components) == ~columns).all()
    assert (np.isnan(model.reconstruct(x).to_numpy()) == np.isnan(x)).all()


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("x", [SLOW_DECAY, SLOW_DECAY.T], ids=["tall", "wide"])
@pytest.mark.parametrize("target", [{"variance": 0.5}, {"variance": 0.95}, {"error": 0.4}])
def test_a_share_gives_the_lowest_rank_that_reaches_it(x, target, method):
    shares = np.cumsum(1 / np.arange(1, 101))
    wanted = target.get("variance") or 1 - target["error"] ** 2
    expected = int(np.argmax(shares / shares[-1] >= wanted)) + 1
    assert bigsvd.pca(x, method=method, **target).rank == expected


@pytest.mark.parametrize("rank", [4, 25])
@pytest.mark.parametrize(
    "values",
    [
        1 / np.arange(1, 200),
        np.append(np.ones(40), 0.8 ** np.arange(1, 99)),
        1 - np.arange(200) / 1e4,
    ],
)
def test_the_leading_pairs_of_a_large_gram_matrix_have_full_accuracy(values, rank):
    x = with_spectrum(1100, 1000, values)
    model = bigsvd.pca(x, rank=rank, method="gram")
    assert_allclose(model.singular_values, values[:rank], rtol=1e-13)
    images = model.components @ x.T @ x
    assert_allclose(images, model.components * values[:rank, None] ** 2, atol=1e-9)


@pytest.mark.parametrize("kind", ["one-hot", "outlier"])
def test_float32_rounding_that_does_not_cancel_is_within_the_reported_error(kind):
    random = np.random.default_rng(0)
    x = np.eye(300, dtype="f4")[random.integers(300, size=6000)] * np.float32(0.1)
    if kind == "outlier":
        x = random.standard_normal((6000, 300), "f4") / np.arange(1, 301, dtype="f4")
        x[5] *= 1000
    model = bigsvd.pca(x, rank=20, method="gram", tol=1e-2)
    exact = np.linalg.svd(x - x.mean(axis=0, dtype=float), compute_uv=False)[:20]
    assert np.abs(model.singular_values / exact - 1).max() <= 2 * model.diagnostics.error


def test_a_steep_float32_spectrum_goes_to_float64_with_no_wasted_pass():
    values = 10.0 ** -np.arange(0, 4, 0.5)
    x = with_spectrum(40_000, 800, values).astype("f4")
    model = bigsvd.pca(x, rank=8, workers=2)
    assert_allclose(model.singular_values, values, rtol=1e-4)
    assert model.diagnostics.passes == 1


def test_a_share_too_fine_for_squares_is_still_met():
    x = with_spectrum(300, 20, [1, 1e-3, 1e-9, 1e-12])
    assert bigsvd.svd(x, error=1e-10).rank == 3
    assert bigsvd.svd(x, variance=1.0).rank == 4


@pytest.mark.parametrize("method", ["auto", "krylov"])
@pytest.mark.parametrize("shape", [(2000, 300), (400, 400)])
def test_auto_rank_finds_the_components_above_the_noise(shape, method):
    noise = np.random.default_rng(2).standard_normal(shape)
    x = with_spectrum(*shape, [400, 300, 200, 150, 100, 5]) + noise
    model = bigsvd.pca(x, rank="auto", method=method)
    assert model.rank == 5
    assert "Gavish-Donoho" in model.diagnostics.rank_reason


def test_the_threshold_for_a_square_matrix_is_the_published_multiple_of_the_median():
    def rank(first):
        return bigsvd.svd(np.diag([10, first, *np.ones(49)]), rank="auto").rank

    assert (rank(2.857), rank(2.860)) == (1, 2)


def test_a_layout_that_fights_the_method_is_staged_and_cleaned_up(tmp_path, caplog):
    x = np.random.default_rng(3).standard_normal((100, 20000))
    with caplog.at_level("INFO", "bigsvd"):
        model = bigsvd.pca(da.from_array(x, chunks=(5, -1)), rank=3, memory="8MB", scratch=tmp_path)
    exact = np.linalg.svd(x - x.mean(axis=0), compute_uv=False)
    assert_allclose(model.singular_values, exact[:3], rtol=1e-4)
    assert "staging" in caplog.text
    assert not list(tmp_path.iterdir())
