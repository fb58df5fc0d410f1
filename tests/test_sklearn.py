import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import decomposition
from sklearn.datasets import load_digits, load_iris
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import bigsvd
from bigsvd.sklearn import PCA, Imputer, TruncatedSVD

DIGITS = load_digits().data[:400]
SHARED = ("singular_values_", "explained_variance_", "explained_variance_ratio_")


def assert_same_fit(ours, theirs, names):
    for name in names:
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), 1e-6, 1e-9)
    cosines = np.sum(ours.components_ * theirs.components_, axis=1)
    np.testing.assert_allclose(np.abs(cosines), 1, 1e-6)


@pytest.mark.parametrize("estimator", [PCA(), TruncatedSVD(1), Imputer()], ids=repr)
def test_passes_check_estimator(estimator):
    results = check_estimator(estimator, on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 40


@pytest.mark.parametrize("n_components", [5, 0.8])
@pytest.mark.parametrize("whiten", [False, True])
def test_pca_has_scikit_learns_attributes_and_scores(n_components, whiten):
    ours = PCA(n_components, whiten=whiten).fit(DIGITS)
    theirs = decomposition.PCA(n_components, whiten=whiten, svd_solver="full").fit(DIGITS)
    assert_same_fit(ours, theirs, (*SHARED, "mean_", "noise_variance_", "n_components_"))
    scores, expected = ours.transform(DIGITS), theirs.transform(DIGITS)
    np.testing.assert_allclose(np.abs(scores), np.abs(expected), atol=1e-6)
    rebuilt = theirs.inverse_transform(expected)
    np.testing.assert_allclose(ours.inverse_transform(scores), rebuilt, atol=1e-6)


def test_truncated_svd_has_scikit_learns_attributes_on_sparse_data():
    x = sparse.csr_matrix(DIGITS)
    theirs = decomposition.TruncatedSVD(5, algorithm="arpack").fit(x)
    assert_same_fit(TruncatedSVD(5, algorithm="arpack", tol=1e-9).fit(x), theirs, SHARED)


def test_partial_fit_equals_one_fit():
    ours = PCA(5)
    for batch in np.split(DIGITS, [100, 101, 250]):
        ours.partial_fit(batch)
    assert_same_fit(ours, decomposition.PCA(5, svd_solver="full").fit(DIGITS), SHARED)
    assert ours.n_samples_seen_ == 400


def test_a_column_named_like_a_key_is_still_a_feature():
    frame = pd.DataFrame(DIGITS[:, 2:5], range(100, 500), ["id", "year", "x"])
    estimator = PCA(3).set_output(transform="pandas")
    scores = estimator.fit_transform(frame)
    assert list(estimator.feature_names_in_) == ["id", "year", "x"]
    assert list(scores) == ["pca0", "pca1", "pca2"]
    assert scores.index.equals(frame.index)


def test_fits_a_store_by_its_path(tmp_path):
    bigsvd.read(DIGITS).write(path := tmp_path / "digits.zarr")
    ours = PCA(3, memory="200MB").fit(path)
    assert_same_fit(ours, decomposition.PCA(3, svd_solver="full").fit(DIGITS), SHARED)
    np.testing.assert_allclose(ours.transform(path), ours.transform(DIGITS), atol=1e-9)


def test_imputer_feeds_a_classifier_and_leaves_no_gap():
    x, y = load_iris(return_X_y=True)
    x = np.where(np.random.default_rng(0).random(x.shape) < 0.15, np.nan, x)
    x[7] = np.nan
    pipeline = make_pipeline(Imputer(min_value=0), PCA(3), LogisticRegression()).fit(x, y)
    assert pipeline.score(x, y) > 0.9
    filled, seen = pipeline[0].transform(x), ~np.isnan(x)
    np.testing.assert_array_equal(filled[seen], x[seen])
    np.testing.assert_allclose(filled[7], np.nanmean(x, axis=0), atol=0.1)


@pytest.mark.parametrize("height", [1, 3])
def test_partial_fit_takes_batches_smaller_than_the_rank(height):
    ours, rows, buffer = PCA(8, whiten=True), DIGITS[:24], np.empty((height, 64))
    for i, buffer[:] in enumerate(np.split(rows, 24 // height)):
        ours.partial_fit(buffer)
        if i == 1:
            with pytest.raises(NotFittedError, match=f"has had {2 * height} rows, and needs 8"):
                ours.transform(rows)
    assert_same_fit(ours, decomposition.PCA(8, svd_solver="full").fit(rows), (*SHARED, "mean_"))
    assert ours.n_samples_seen_ == 24


def test_fit_transform_reads_a_stream_once():
    scores = TruncatedSVD(3).fit_transform(iter(np.split(DIGITS, 4)))
    left, values, _ = np.linalg.svd(DIGITS, full_matrices=False)
    np.testing.assert_allclose(np.abs(scores), np.abs(left * values)[:, :3], atol=1e-8)
