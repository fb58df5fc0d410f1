"""Wild cells, inferred floors, and gaps that hidden cells cannot stand for."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bigsvd
from benchmarks.sane_fills import KINDS, judged, normal, scattered
from bigsvd.imputation.profiling.wild import find_fences
from bigsvd.imputation.training.blind_spots import _ridge


@pytest.mark.parametrize(
    "kind", ["lognormal", "many-markers", "gross-errors", "one-link", "end-of-a-curve"]
)
def test_fills_are_no_worse_than_means_and_the_error_does_not_flatter(kind):
    to_means, to_reported, cover = judged(
        kind, seeds=3, rows=300 if kind == "end-of-a-curve" else 150
    )
    assert to_means <= 1.02
    assert to_reported <= 1.3
    assert cover >= 0.8


@pytest.mark.parametrize(
    ("shape", "options"),
    [((300, 8), {}), ((300, 8), {"rank": 3}), ((40, 2100), {"rank": 3, "tol": 0.01})],
)
def test_a_wild_cell_is_kept_reported_and_treated_as_a_gap(shape, options):
    random = np.random.default_rng(0)
    seen = scattered(random, normal(random, *shape) + 10, 0.1)[1]
    seen[7, 3] = np.nan
    clean = bigsvd.impute(seen, **options).filled.to_numpy()
    seen[7, 3] = clean[7, 3] = -9999
    result = bigsvd.impute(seen, **options)
    assert_allclose(result.filled, clean, atol=0.02)
    assert (result.diagnostics.wild_cells, result.diagnostics.wild_columns) == (1, ["3"])
    assert "wild cells, kept as they are but not used: 1, in columns 3" in repr(result)


def test_svd_sees_every_cell_as_the_published_method_does():
    x = np.outer(np.arange(1.0, 31), [1, 2, 3])
    x[0, 0], x[1, 1] = 1e6, np.nan
    assert bigsvd.impute(x, method="svd", rank=1).diagnostics.wild_cells == 0


@pytest.mark.parametrize("kind", ["very-skewed", "mostly-zeros", "counts", "long-tails"])
def test_long_tails_are_not_wild(kind):
    assert np.isinf(find_fences(KINDS[kind](np.random.default_rng(0), 3000)[1], True)).all()


def test_a_rare_state_that_other_columns_share_is_not_wild():
    random = np.random.default_rng(0)
    x = random.normal(size=(2000, 3))
    x[::25] += 100
    assert np.isinf(find_fences(x, True)).all()


def test_a_column_with_no_negative_cell_gets_no_negative_fill():
    random = np.random.default_rng(0)
    seen = scattered(random, normal(random, 300).clip(0))[1]
    result = bigsvd.impute(seen, method="gaussian")
    assert np.min(result.filled) == np.min(result.draw(0)) == 0
    assert np.min(bigsvd.impute(seen, method="gaussian", bounds=(-np.inf, None)).filled) < 0


@pytest.mark.parametrize("options", [{}, {"method": "mixture", "rank": 3}])
@pytest.mark.parametrize("spread", [3, 0.7])
def test_a_model_of_summer_fills_a_frost_but_ignores_a_marker(tmp_path, options, spread):
    random = np.random.default_rng(0)
    summer, winter = (
        level + spread * (random.normal(size=(300, 1)) + 0.1 * random.normal(size=(300, 4)))
        for level in (20, -8)
    )
    bigsvd.impute(summer, **options).model.save(tmp_path / "summer.zarr")
    new = np.vstack([winter, summer[:2]])
    truth, new[:, 0] = new[:, 0].copy(), np.nan
    new[0, 1] = new[-1, 1] = new[-2, 1:3] = -9999
    result = bigsvd.impute(new, model=tmp_path / "summer.zarr")
    assert_allclose(result.filled.to_numpy()[:, 0], truth, atol=2)
    assert result.diagnostics.wild_cells == 4


def test_columns_never_seen_together_get_their_means_from_a_saved_model_too(tmp_path):
    seen = KINDS["never-together"](np.random.default_rng(0), 300)[1]
    result, gaps = bigsvd.impute(seen, rank=4), np.isnan(seen)
    assert np.abs(result.filled.to_numpy() - np.nanmean(seen, axis=0))[gaps].max() < 0.05
    assert result.diagnostics.error == pytest.approx(1, abs=0.1)
    assert result.draw(0).to_numpy()[gaps].std() == pytest.approx(1, abs=0.2)
    result.model.save(tmp_path / "imputer.zarr")
    again = bigsvd.impute(seen, model=tmp_path / "imputer.zarr")
    assert_array_equal(again.filled, result.filled)
    assert_array_equal(again.std, result.std)
    assert again.diagnostics.error == pytest.approx(1, abs=0.1)


def test_gaps_that_depend_on_another_column_are_still_filled_by_regression():
    assert judged("gaps-by-another-column", seeds=1, rows=600, method="gaussian")[0] < 0.5


def assert_error_holds(result, gappy, truth):
    gaps, misses = np.isnan(gappy), result.filled.to_numpy() - truth
    error = np.sqrt(np.mean((misses / np.nanstd(gappy, axis=0))[gaps] ** 2))
    assert 0.5 < error / result.diagnostics.error < 1.3
    assert np.mean((abs(misses) < 1.645 * result.std.to_numpy())[gaps]) > 0.8


@pytest.mark.parametrize("method", ["mean", "factor"])
def test_the_error_widens_where_a_model_does_not_follow_a_plain_trend(method):
    random, time = np.random.default_rng(0), np.linspace(0, 1, 400)[:, None]
    truth = time * [10, 5, 0] + random.normal(size=(400, 3)) * [0.2, 0.3, 1]
    gappy = truth.copy()
    gappy[:300, 1] = np.nan
    assert_error_holds(bigsvd.impute(gappy, method=method, workers=1), gappy, truth)


def test_the_error_of_a_wide_matrix_widens_for_batches_that_share_no_column():
    random = np.random.default_rng(0)
    truth = random.normal(size=(40, 2)) @ random.normal(size=(2, 2100))
    truth += 0.3 * random.normal(size=truth.shape)
    gappy = truth.copy()
    gappy[::2, :1000] = gappy[1::2, 1000:] = np.nan
    assert_error_holds(bigsvd.impute(gappy, rank=4, workers=1), gappy, truth)
    assert_error_holds(result := bigsvd.impute(gappy, workers=1), gappy, truth)
    assert result.diagnostics.method == "mean"


@pytest.mark.parametrize("columns", [5, 80])
def test_the_back_test_is_ridge_regression_for_few_columns_or_many(columns):
    from sklearn.linear_model import Ridge

    x, new, y = np.split(np.random.default_rng(0).normal(size=(26, columns)), [20, 25])
    y = x @ y[0]
    ridge = Ridge(max(columns / 10, 1))
    guess, _, misses = _ridge(x, y, new)
    np.testing.assert_allclose(guess, ridge.fit(x, y).predict(new))
    np.testing.assert_allclose(misses[0], y[0] - ridge.fit(x[1:], y[1:]).predict(x[:1])[0])
