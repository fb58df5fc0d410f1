"""``dask_tsqr`` and ``dask_compressed`` run Dask's own functions, and do not trust the answer."""

import dask.array as da
import numpy as np
import pytest
import zarr
from numpy.testing import assert_allclose
from scipy import sparse

import bigsvd
from bigsvd.errors import AccuracyError, AccuracyWarning, ParameterError
from tests.known import with_spectrum

VALUES = 1 / np.arange(1, 60)
X = with_spectrum(900, 60, VALUES)
TOP = np.linalg.svd(X, full_matrices=False)[2][0]
METHODS = ["dask_tsqr", "dask_compressed"]


@pytest.fixture
def power_steps(monkeypatch):
    """The power steps of each call of Dask's ``svd_compressed``."""
    real, steps = da.linalg.svd_compressed, []

    def spy(*args, **options):
        steps.append(options["n_power_iter"])
        return real(*args, **options)

    monkeypatch.setattr(da.linalg, "svd_compressed", spy)
    return steps


def test_a_smaller_tol_takes_more_power_steps(power_steps):
    for tol in (1e-2, 1e-8):
        model = bigsvd.svd(X, rank=3, method="dask_compressed", tol=tol)
        true = np.abs(model.singular_values / VALUES[:3] - 1).max()
        assert true <= model.diagnostics.error <= tol
        assert model.diagnostics.passes == 2 * power_steps[-1] + 4
    assert power_steps[0] < power_steps[1]


def test_a_run_that_falls_short_is_followed_by_a_longer_one(power_steps):
    values = np.linspace(1, 0.3, 59)
    model = bigsvd.svd(with_spectrum(300, 60, values), rank=3, method="dask_compressed")
    assert_allclose(model.singular_values, values[:3], rtol=1e-4)
    assert power_steps[0] < power_steps[-1]


def test_max_passes_limits_the_power_steps():
    with pytest.warns(AccuracyWarning, match="max_passes=5"):
        model = bigsvd.svd(X, rank=10, method="dask_compressed", max_passes=5, tol=1e-9)
    assert model.diagnostics.passes == 5
    with pytest.raises(ParameterError, match="at least 3 passes"):
        bigsvd.svd(X, method="dask_tsqr", max_passes=2)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda x: x * 1.01,
        lambda x: x @ np.roll(np.eye(60), 7, axis=0),
        lambda x: x - x @ np.outer(TOP, TOP),
    ],
    ids=["values", "vectors", "a missing component"],
)
def test_the_check_refuses_a_wrong_triangle(monkeypatch, spoil):
    real = da.linalg.tsqr
    monkeypatch.setattr(da.linalg, "tsqr", lambda x: real(spoil(x)))
    with pytest.raises(AccuracyError, match="reached an error"):
        bigsvd.svd(X, rank=3, method="dask_tsqr")


def test_dask_tsqr_keeps_tiny_values_and_updates_exactly():
    values = np.logspace(0, -10, 30)
    x = with_spectrum(400, 31, values)
    model = bigsvd.svd(x[:300], method="dask_tsqr").update(x[300:])
    assert_allclose(model.singular_values[:30], values, rtol=1e-4)


@pytest.mark.parametrize("where", ["threads", "client"])
@pytest.mark.parametrize("method", METHODS)
def test_many_chunks_give_lapacks_answer(method, where, tmp_path, request, monkeypatch):
    if where == "client":
        request.getfixturevalue("client")
    monkeypatch.setattr("bigsvd.execution.planner.BLOCK_BYTES", 50_000)
    monkeypatch.setattr("bigsvd.decompose.dask_matrix.BLOCK_BYTES", 50_000)
    x = X * (np.random.default_rng(0).random(X.shape) < 0.9)
    exact = np.linalg.svd(x - x.mean(axis=0), compute_uv=False)[:3]
    model = bigsvd.pca(sparse.csr_array(x), rank=3, method=method, tol=1e-3)
    assert model.diagnostics.method == method
    assert_allclose(model.singular_values, exact, rtol=1e-3)


@pytest.mark.parametrize("where", ["threads", "client"])
def test_a_tall_chunk_of_the_store_is_cut_up_for_dask(where, tmp_path, request, monkeypatch):
    if where == "client":
        request.getfixturevalue("client")
    monkeypatch.setattr("bigsvd.decompose.dask_matrix.BLOCK_BYTES", 50_000)
    real, heights = da.linalg.tsqr, []
    monkeypatch.setattr(da.linalg, "tsqr", lambda x: heights.extend(x.chunks[0]) or real(x))
    zarr.create_array(tmp_path / "x.zarr", data=X, chunks=(800, 60))
    model = bigsvd.svd(tmp_path / "x.zarr", rank=3, method="dask_tsqr")
    assert_allclose(model.singular_values, VALUES[:3], rtol=1e-12)
    assert sum(heights) == len(X)
    assert max(heights) < 2 * 4 * 60
