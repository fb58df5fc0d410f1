"""A model's projection, and its quick scores of a few rows, agree with its planned scores."""

import numpy as np
import pandas as pd
import pytest
from sklearn.decomposition import PCA

import bigsvd
from bigsvd.errors import InputError

X = np.random.default_rng(0).gamma(2, size=(60, 8)) * np.arange(1, 9)
LINEAR = [
    {},
    {"scale": True, "whiten": True, "weights": np.arange(8.0)},
    {"rotate": "varimax", "whiten": True},
    {"features": 5, "gaps": "mean"},
    {"gaps": "impute", "min_total": 1},
]


def planned(model, x):
    return model.transform(bigsvd.read(x)).to_numpy()


def test_projection_whitens_as_scikit_learn_does(tmp_path):
    bigsvd.pca(X, rank=3, whiten=True).save(tmp_path / "model.zarr")
    offset, matrix = bigsvd.load(tmp_path / "model.zarr").projection
    expected = PCA(3, whiten=True).fit_transform(X)
    np.testing.assert_allclose(np.abs((X - offset) @ matrix), np.abs(expected), atol=1e-10)


@pytest.mark.parametrize("verb", [bigsvd.pca, bigsvd.svd])
@pytest.mark.parametrize("options", LINEAR, ids=lambda x: "+".join(x))
def test_projection_gives_the_scores_of_every_linear_model(verb, options):
    model = verb(X, rank=3, **options)
    offset, matrix = model.projection
    np.testing.assert_allclose((X - offset) @ matrix, planned(model, X), atol=1e-10)


def test_a_column_that_was_empty_has_no_part_in_the_projection():
    model = bigsvd.pca(np.where(np.arange(8) == 2, np.nan, X).astype("f4"), rank=3)
    offset, matrix = model.projection
    assert offset.dtype == matrix.dtype == "f4"
    np.testing.assert_allclose((X - offset) @ matrix, planned(model, X), atol=1e-4)


@pytest.mark.parametrize(
    "step", [{"normalize": "l2"}, {"log1p": True}, {"clip": 2}, {"detrend": True}]
)
def test_a_step_that_is_not_linear_is_named(step):
    model = bigsvd.pca(pd.DataFrame(X, pd.date_range("2020", periods=60)), rank=2, **step)
    with pytest.raises(InputError, match=f"no projection, because its step {next(iter(step))}"):
        _ = model.projection


@pytest.mark.parametrize(
    "options", [*LINEAR[:4], {"normalize": "l2", "features": 6}, {"log1p": True}]
)
def test_a_few_rows_score_as_they_do_among_many(options):
    model = bigsvd.pca(X + 1e3, rank=3, **options)
    for rows in (X[0], X[0].tolist(), X[:3].astype("f4"), X[:3].astype("f2"), X[::-9]):
        scores, expected = model.transform(rows), planned(model, rows)
        assert (scores.dtype, scores.columns) == (expected.dtype, ["PC1", "PC2", "PC3"])
        np.testing.assert_allclose(scores.to_numpy(), expected, 1e-5)


def test_one_bad_vector_gets_the_usual_errors():
    model = bigsvd.pca(X, rank=3)
    for vector, message in [(X[0, :7], "7 columns"), (np.r_[X[0, :7], np.inf], "infinit")]:
        with pytest.raises(InputError, match=message):
            model.transform(vector).to_numpy()
    assert np.isnan(model.transform(np.full(8, np.nan)).to_numpy()).all()
