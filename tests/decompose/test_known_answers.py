"""Faults that users of other tools have met, each with its right answer."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import bigsvd
from bigsvd.errors import AccuracyWarning, BudgetError, InputError
from tests.known import SLOW_DECAY, data_file, hilbert, with_spectrum

METHODS = ["auto", "gram", "krylov", "tsqr", "compressed"]
every_method = pytest.mark.parametrize("method", METHODS)


@pytest.mark.parametrize(
    ("rows", "expected"), [(4000, [2.3483763, 1.0768298]), (16000, [2.3522797, 1.0833891])]
)
def test_a_budget_smaller_than_the_matrix_is_enough(rows, expected):
    model = bigsvd.svd(hilbert(rows, 200), rank=2, memory="4MB")
    assert_allclose(model.singular_values, expected, rtol=1e-7)
    assert model.diagnostics.predicted_memory <= 4e6


def test_wide_and_chunked_by_rows():
    model = bigsvd.svd(da.from_array(hilbert(40, 1000), chunks=(4, 1000)), rank=2)
    assert_allclose(model.singular_values, [2.1443344, 0.7684136], rtol=1e-7)
    wider = hilbert(40, 20000)
    model = bigsvd.svd(da.from_array(wider, chunks=(4, -1)), rank=2, memory="8MB")
    assert_allclose(model.singular_values, np.linalg.svd(wider, compute_uv=False)[:2], rtol=1e-4)


@every_method
@pytest.mark.parametrize("chunks", [(4, 3), (2, 8)])
def test_chunked_on_both_axes(chunks, method):
    x = da.from_array(with_spectrum(12, 8, [3, 2, 1]), chunks=chunks)
    assert_allclose(bigsvd.svd(x, rank=3, method=method).singular_values, [3, 2, 1])


@every_method
def test_a_slow_decay_is_within_the_reported_error(method):
    model = bigsvd.svd(SLOW_DECAY, rank=3, method=method)
    assert model.diagnostics.converged
    assert model.diagnostics.error <= 1e-4
    exact = 1 / np.sqrt([1, 2, 3])
    assert_allclose(model.singular_values, exact, rtol=model.diagnostics.error + 2e-15)
    norm = np.linalg.norm(model.transform(SLOW_DECAY).to_numpy())
    assert norm == pytest.approx(1.3540064, rel=1e-4)


@every_method
def test_a_large_offset_costs_no_digits(method):
    x = with_spectrum(200, 4, [30, 20, 10])
    model = bigsvd.pca(x + 1e8, rank=3, method=method)
    assert_allclose(model.singular_values, [30, 20, 10], rtol=1e-7)
    single = (x + 3e4).astype(np.float32)
    model = bigsvd.pca(single, rank=3, method=method)
    assert_allclose(model.singular_values, [30.00082, 20.00108, 10.00010], rtol=1e-6)
    scores = model.transform(single).to_numpy()
    assert scores.dtype == model.components.dtype == np.float32
    assert_allclose(np.linalg.norm(scores, axis=0), model.singular_values, rtol=1e-5)


@every_method
def test_tiny_components_are_found_and_whitened(method):
    x = with_spectrum(200, 5, [1, 1e-3, 1e-6, 1e-10])
    model = bigsvd.pca(x, rank=4, whiten=True, method=method)
    assert_allclose(model.singular_values, [1, 1e-3, 1e-6, 1e-10], rtol=1e-4)
    assert_allclose(model.transform(x).to_numpy().std(axis=0, ddof=1), 1, rtol=1e-4)


@every_method
@pytest.mark.parametrize("shape", [(60, 40), (40, 60), (300, 6)])
def test_values_beyond_the_true_rank_are_zero_and_not_whitened(shape, method):
    x = with_spectrum(*shape, [3, 2, 1])
    model = bigsvd.pca(x, rank=5, whiten=True, method=method)
    assert_allclose(model.singular_values, [3, 2, 1, 0, 0], rtol=1e-9)
    assert_allclose(model.components @ model.components.T, np.eye(5), atol=1e-10)
    assert not model.transform(x).to_numpy()[:, 3:].any()


def test_integers_do_not_wrap():
    x = (np.arange(24).reshape(8, 3) ** 2 % 251).astype(np.uint8)
    assert_allclose(bigsvd.pca(x).singular_values, [280.95392, 185.74357, 135.23903], rtol=1e-7)


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize("rows", [6, 7, 10, 15, 30])
def test_signs_do_not_depend_on_chunks_or_workers(rows, workers):
    x = da.from_array(with_spectrum(30, 4, [3, 2, 1]), chunks=(rows, 4))
    first = bigsvd.svd(x, rank=3, workers=workers).components[0]
    assert_allclose(first, [0.6532815, 0.2705981, -0.2705981, -0.6532815], atol=1e-7)


@every_method
def test_sparse_data_is_centred(method):
    i, j = np.indices((30, 6))
    x = sparse.csr_array(np.where((i + j) % 4 == 0, j + 1.0, 0))
    values = bigsvd.pca(x, rank=2, method=method).singular_values
    assert_allclose(values, [15.947508, 12.975833], rtol=1e-7)


def test_a_value_repeated_more_often_than_the_block_is_wide():
    values = np.concatenate([np.full(40, 5.0), 1 / np.arange(1, 2461)])
    model = bigsvd.svd(sparse.diags_array(values).tocsr(), rank=45, method="krylov")
    assert_allclose(model.singular_values, values[:45], rtol=1e-4)


@every_method
@pytest.mark.parametrize("shape", [(50, 6), (6, 50)])
@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array])
def test_a_constant_column_is_not_blown_up_by_scale(kind, shape, method):
    x = np.random.default_rng(0).standard_normal(shape)
    x[:, 2] = 0.1
    model = bigsvd.pca(kind(x), rank=3, scale=True, method=method)
    others = np.delete(x, 2, axis=1)
    expected = np.linalg.svd((others - others.mean(0)) / others.std(0, ddof=1), compute_uv=False)
    assert_allclose(model.singular_values, expected[:3], rtol=1e-4)
    assert model.scale[2] == 1


@every_method
@pytest.mark.parametrize("factor", [1e-25, 1e25])
def test_float32_squares_may_leave_its_range(factor, method):
    x = (with_spectrum(3000, 400, [3, 2, 1]) * factor).astype(np.float32)
    values = bigsvd.pca(x, rank=3, method=method).singular_values
    assert_allclose(values / factor, [3, 2, 1], rtol=1e-4)


@every_method
def test_a_matrix_of_zeros_has_no_nan(method):
    model = bigsvd.pca(np.zeros((20, 5)), rank=2, method=method)
    assert model.singular_values.tolist() == model.explained_variance_ratio.tolist() == [0, 0]
    assert np.isfinite(model.components).all()


@pytest.mark.parametrize(
    ("x", "options", "cause"),
    [
        (np.ones((4, 3)) * 1j, {}, "complex"),
        (np.eye(4, 3), {"rank": 4}, "rank=4 is more than the 3 columns"),
        (np.empty((0, 3)), {}, "no rows"),
        (np.ones((1, 3)), {}, "one row"),
        (np.full((4, 3), np.nan), {}, "no observed cell"),
        (np.eye(4) * 1e200, {}, "overflows"),
        (np.eye(4), {"rank": 2, "variance": 0.5}, "only one of rank and variance"),
        (np.eye(4), {"rnak": 2}, "did you mean 'rank'"),
        (np.eye(4), {"rank": True}, "rank=True"),
        (np.eye(4), {"memory": "lots"}, "not a size"),
    ],
)
def test_bad_input_is_refused_with_its_cause(x, options, cause):
    with pytest.raises(InputError, match=cause):
        bigsvd.pca(x, **options)


@every_method
@pytest.mark.parametrize("shape", [(40, 9), (9, 40)])
@pytest.mark.parametrize(("value", "cause"), [(np.nan, "impute"), (np.inf, "infinite")])
def test_a_bad_cell_is_named(shape, value, cause, method):
    x = np.random.default_rng(0).standard_normal(shape)
    x[1], x[:, 5], x[6, 3] = np.nan, np.nan, value
    with pytest.raises(InputError, match=f"row 6, column 3.*{cause}"):
        bigsvd.pca(x, rank=2, method=method)


def test_a_column_that_is_empty_in_only_one_block_is_a_gap():
    x = np.random.default_rng(0).standard_normal((40000, 20))
    x[20000:, 7] = np.nan
    with pytest.raises(InputError, match="row 20000, column 7"):
        bigsvd.pca(da.from_array(x, chunks=(10000, 20)), rank=2)


def test_a_cap_on_passes_warns_and_reports_its_error():
    with pytest.warns(AccuracyWarning, match="max_passes=2"):
        model = bigsvd.svd(SLOW_DECAY, rank=10, method="krylov", max_passes=2)
    assert (model.diagnostics.converged, model.diagnostics.passes) == (False, 2)
    error = np.abs(model.singular_values * np.sqrt(np.arange(1, 11)) - 1).max()
    assert 1e-4 < error <= model.diagnostics.error


def test_a_job_that_cannot_fit_is_refused_unread_with_a_budget_that_works():
    reads = []
    x = bigsvd.read(hilbert(2000, 300)).map_blocks(lambda block: reads.append(1) or block)
    reads.clear()
    with pytest.raises(BudgetError, match=r"use memory=\S+ or more") as refusal:
        bigsvd.svd(x, rank=5, memory="100kB")
    assert not reads
    assert bigsvd.svd(x, rank=5, memory=refusal.value.needed).diagnostics.converged


def test_all_components_that_do_not_fit_ask_for_a_rank():
    with pytest.raises(BudgetError, match="one of rank, variance and error"):
        bigsvd.pca(hilbert(2000, 1000), memory="5MB")


def test_a_share_that_needs_more_components_than_fit_says_what_was_reached():
    x = np.random.default_rng(0).standard_normal((1500, 1200))
    with pytest.raises(bigsvd.BigSVDError, match=r"explain \d+\.\d+% of the variance"):
        bigsvd.pca(x, variance=0.99, memory="15MB")


def test_a_wide_share_gets_its_components_if_they_fit_and_else_says_what_was_reached():
    x = with_spectrum(300, 20_000, np.ones(200))
    assert bigsvd.pca(x, variance=0.248, memory="40MB").rank == 50
    with pytest.raises(bigsvd.BigSVDError, match=r"explain \d+\.\d+% .* 190 that are needed"):
        bigsvd.pca(x, variance=0.948, memory="40MB")


def test_usarrests_gives_the_published_table():
    model = bigsvd.pca(data_file("published/USArrests.csv"), scale=True)
    deviations = np.sqrt(model.explained_variance)
    assert_allclose(deviations, [1.5748783, 0.9948694, 0.5971291, 0.4164494], atol=1e-7)
    assert_allclose(model.components[0], [0.5358995, 0.5831836, 0.2781909, 0.5434321], atol=1e-7)


def test_iris_gives_the_published_table():
    deviations = np.sqrt(bigsvd.pca(data_file("published/iris.csv")).explained_variance)
    assert_allclose(deviations, [2.0562689, 0.4926162, 0.2796596, 0.1543862], atol=1e-7)


def test_newsgroups_give_their_spectrum_and_part_into_three_groups():
    from sklearn.neighbors import KNeighborsClassifier

    path = data_file("text/news3_tfidf.npz")
    model = bigsvd.pca(path, rank=3, tol=1e-8)
    assert_allclose(model.singular_values, [4.0566291, 3.9357238, 3.4362784], atol=1e-7)
    groups = np.loadtxt(data_file("text/news3_labels.csv"), str, delimiter=",", skiprows=1)[:, 1]
    scores = model.transform(path).to_numpy()
    neighbours = KNeighborsClassifier().fit(scores[::2], groups[::2])
    assert neighbours.score(scores[1::2], groups[1::2]) > 0.85
