"""``features``, ``clip`` and the row filters, against scanpy and against dense formulas."""

import numpy as np
import pandas as pd
import pytest
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import bigsvd
from benchmarks.counts import RECIPE, simulated
from bigsvd.errors import AccuracyWarning, InputError, ParameterError

pytestmark = pytest.mark.filterwarnings("ignore:zero-centering", "ignore:`n_top_genes`")
CELLS = simulated(300, 400, depth=150, types=5)
X = CELLS.X.toarray().astype(float)
KINDS = [np.asarray, sparse.csr_array, sparse.csc_array]


def logged(x):
    totals = x.sum(axis=1, keepdims=True)
    return np.log1p(x / totals * np.median(totals))


def variable(logs, count):
    """Return the positions that scanpy chooses. Dense input spares it its slow compiling."""
    scanpy = pytest.importorskip("scanpy")
    found = scanpy.pp.highly_variable_genes(scanpy.AnnData(logs), n_top_genes=count, inplace=False)
    return np.flatnonzero(found["highly_variable"])


def assert_pca_of(prepared, model, scores):
    centred = prepared - prepared.mean(axis=0) * model.centered
    u, values, _ = np.linalg.svd(centred, full_matrices=False)
    assert_allclose(model.singular_values, values[: model.rank], rtol=1e-6)
    assert_allclose(np.abs(scores), np.abs(u * values)[:, : model.rank], atol=1e-6)


@pytest.mark.parametrize("count", [1, 60, 333, 1000])
@pytest.mark.parametrize("kind", KINDS)
def test_features_are_scanpys_from_counts_and_from_their_logarithms(kind, count):
    expected = [f"gene{j}" for j in variable(logged(X), count)]
    for x, options in ((X, {"normalize": "total", "log1p": True}), (logged(X), {})):
        cells = type(CELLS)(kind(x), var=CELLS.var)
        assert bigsvd.pca(cells, rank=1, features=count, **options).loadings.columns == expected


def test_columns_that_tie_are_all_kept_as_scanpy_keeps_them():
    x = np.column_stack([X[:, :50], 9 * np.eye(300)[:, ::30]])
    counts = [len(variable(np.log1p(x), count)) for count in range(1, 20)]
    count = next(count for count, kept in enumerate(counts, 1) if kept > count)
    model = bigsvd.pca(sparse.csr_array(x), rank=1, log1p=True, features=count, workers=3)
    assert_array_equal(model.preparation.kept, variable(np.log1p(x), count))


@pytest.mark.parametrize("x", [X, logged(X) - 1, logged(X) + 3, 100 * logged(X)])
def test_features_of_other_data_are_the_columns_of_largest_variance(x):
    kept = np.sort(np.argsort(-x.var(axis=0))[:7])
    model = bigsvd.pca(x, rank=2, features=7)
    assert_pca_of(x[:, kept], model, model.transform(x))


def test_flagged_features_take_their_totals_and_weights_from_all_the_columns():
    cells, flags, weights = CELLS.copy(), np.arange(400) % 3 == 0, np.linspace(1, 2, 400)
    cells.X, cells.var["hv"] = X, flags
    model = bigsvd.pca(cells, 3, normalize="total", log1p=True, features="hv", weights=weights)
    del cells.var["hv"]
    assert_pca_of((logged(X) * weights)[:, flags], model, model.transform(cells))


def test_an_update_keeps_the_features_and_is_exact_on_them(tmp_path):
    bigsvd.pca(X[:150], rank=3, log1p=True, features=40).save(tmp_path / "model.zarr")
    model = bigsvd.update(X[150:], tmp_path / "model.zarr")
    assert_pca_of(np.log1p(X)[:, variable(np.log1p(X[:150]), 40)], model, model.transform(X))
    assert zarr.open_group(tmp_path / "model.zarr").attrs["bigsvd"]["attrs"]["model_version"] == 2


def test_rebuilt_rows_are_counts_of_the_features():
    model = bigsvd.pca(X, min_total=150, features=20, **RECIPE | {"clip": 100})
    expected = np.where(X.sum(axis=1)[:, None] >= 150, X[:, model.preparation.kept], np.nan)
    assert_allclose(model.reconstruct(sparse.csr_array(X)), expected, atol=1e-6)


@pytest.mark.parametrize("scale", [True, False, "binomial"])
@pytest.mark.parametrize("verb", [bigsvd.pca, bigsvd.svd])
@pytest.mark.parametrize("shape", [(200, 12), (40, 90)])
def test_clip_limits_both_ends_before_the_weights_whatever_the_storage(shape, verb, scale):
    random, n = np.random.default_rng(0), shape[1]
    x = random.binomial(2, np.linspace(0.1, 0.9, n), shape).astype(float)
    mean, weights = x.mean(axis=0), random.uniform(1, 2, n)
    divisors = {False: 1, True: x.std(axis=0, ddof=1), "binomial": np.sqrt(mean * (1 - mean / 2))}
    scaled = (x - mean * (verb is bigsvd.pca)) / divisors[scale]
    for fitted, given in zip(KINDS, np.roll(KINDS, 1), strict=True):
        model = verb(fitted(x), rank=3, scale=scale, clip=1.2, weights=weights)
        assert_pca_of(scaled.clip(-1.2, 1.2) * weights, model, model.transform(given(x)))
        assert_allclose(model.scale, divisors[scale])


def test_sparse_rows_stay_sparse_though_their_zeros_are_clipped():
    x = sparse.csr_array(np.where(np.eye(100, 4), 0, 50 + X[:100, :4]))
    model = bigsvd.pca(x, scale=True, clip=3)
    with model.reading(x) as prepared:
        assert prepared.source.read(slice(0, 100), slice(0, 4)).nnz == x.nnz
    lowest = x.mean(axis=0) - 3 * x.toarray().std(axis=0, ddof=1)
    assert_allclose(model.reconstruct(x), np.maximum(x.toarray(), lowest))


@pytest.mark.parametrize(("first", "gain"), [(100, 1), (280, 1), (150, 3)])
def test_an_update_owns_up_to_the_limits_that_it_keeps(first, gain):
    x = np.log1p(X[:, (X > 0).mean(axis=0) > 0.1])
    x[first:] *= gain
    options = {"rank": 4, "scale": True, "clip": 3}
    with pytest.warns(AccuracyWarning, match="clip"):
        model = bigsvd.pca(x[:first], **options).update(x[first:])
    error = np.abs(model.singular_values / bigsvd.pca(x, **options).singular_values - 1).max()
    assert error < model.diagnostics.error < 20 * error


@pytest.mark.parametrize("kind", KINDS)
def test_filtered_rows_are_left_out_of_the_fit_and_keep_their_places_as_gaps(kind):
    totals, entries = X.sum(axis=1), (X > 0).sum(axis=1)
    kept = (totals >= 100) & (totals <= 400) & (entries >= 55) & (entries <= 120)
    limits = {"min_total": 100, "max_total": 400, "min_entries": 55, "max_entries": 120}
    cells = type(CELLS)(kind(X), CELLS.obs)
    model = bigsvd.pca(cells, rank=3, normalize="total", log1p=True, **limits)
    scores = model.transform(cells)
    assert_pca_of(logged(X[kept]), model, scores.to_numpy()[kept])
    assert list(scores.labels["index"]) == list(CELLS.obs_names)
    for result in (scores, model.outliers(cells), model.left_vectors(cells)):
        assert_array_equal(np.isnan(result).all(axis=1), ~kept)
    assert np.isnan(model.transform(kind(X[~kept]))).all()
    assert model.update(kind(X[~kept])).n_rows == kept.sum()
    assert model.update(kind(X)).n_rows == 2 * kept.sum()


def test_an_error_names_the_inputs_own_row_and_column():
    table = pd.DataFrame([[0, 0, 0], [1, 2, 3], [2, 5, np.nan], [4, 1, 1]], columns=list("abc"))
    with pytest.raises(InputError, match=r"row 2, column \d \('c'\)"):
        bigsvd.pca(table, min_entries=1, features=["b", "c"])


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        (CELLS, {"features": "highly_variable"}, "it has no 'highly_variable'"),
        (CELLS, {"features": "0"}, "keeps no column"),
        (CELLS, {"features": 3, "rank": 4}, "more than the 3 columns"),
        (CELLS, {"min_total": 1e6}, "0 of the 300 rows"),
        (X - 0.5, {"features": 9, "log1p": True}, r"ranks counts, but column \d+ holds -0.5"),
        (np.ones((5, 4)), {"features": 2}, "no column of the array varies"),
    ],
)
def test_what_cannot_be_done_is_refused(x, options, message):
    with pytest.raises((InputError, ParameterError), match=message):
        bigsvd.pca(x, **options)
