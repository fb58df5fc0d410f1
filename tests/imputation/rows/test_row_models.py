"""The mixture and mean models, and draws, against dense formulas and known distributions."""

import numpy as np
import pytest
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import bigsvd
from benchmarks.sane_fills import coverage, normal, scattered
from bigsvd.imputation.rows.components import Components
from bigsvd.imputation.rows.gaussian import perturbed_normals
from bigsvd.imputation.rows.marginals import Marginals


def test_components_condition_and_add_up_as_the_dense_formulas_do():
    random, n = np.random.default_rng(0), 5
    roots, means = random.normal(size=(2, 3, n, n + 2)), random.normal(size=(2, 3, n))
    weights, covariances = random.dirichlet(np.ones(3), 2), roots @ roots.mT
    x = np.where(random.random((25, n)) < 0.4, np.nan, random.normal(size=(25, n)))
    x[:, 0], scatter = random.normal(size=25), np.zeros((2, 3, n + 1, n + 1))
    for row in x:
        gap, seen = np.isnan(row), ~np.isnan(row)
        odds, seconds = np.zeros((2, 3)), np.zeros(scatter.shape)
        for k in np.ndindex(2, 3):
            own, across = covariances[k][seen][:, seen], covariances[k][gap][:, seen]
            odds[k] = weights[k] * stats.multivariate_normal.pdf(row[seen], means[k][seen], own)
            slopes, filled = across @ np.linalg.inv(own), np.append(row, 1)
            filled[:n][gap] = means[k][gap] + slopes @ (row - means[k])[seen]
            seconds[k] = np.outer(filled, filled)
            seconds[k][:n, :n][np.ix_(gap, gap)] += covariances[k][gap][:, gap] - slopes @ across.T
        scatter += (odds / odds.sum(axis=1, keepdims=True))[..., None, None] * seconds
    found = Components(weights, means, covariances).expected_scatter(x)
    assert_allclose(found.reshape(scatter.shape), scatter, atol=1e-9)


def test_normal_scores_give_the_moments_of_a_lognormal():
    marginals = Marginals.of(np.exp(stats.norm.ppf(np.arange(0.5, 20000) / 20000))[:, None])
    assert_allclose(marginals.to_scores(np.exp([[-1.0], [2.0]])), [[-1], [2]], atol=0.01)
    mean, variance = marginals.moments(np.array([0.5]), np.array([0.25]), np.array([0]))
    assert_allclose([mean[0], variance[0]], stats.lognorm.stats(0.5, scale=np.exp(0.5)), rtol=0.02)


def test_auto_follows_a_curve_and_its_saved_mixture_fills_alike(tmp_path):
    random = np.random.default_rng(0)
    x = random.uniform(-1, 1, (1200, 1)) ** [1, 2] + 0.03 * random.normal(size=(1200, 2))
    gaps = np.c_[np.zeros(1200, bool), random.random(1200) < 0.3]
    result = bigsvd.impute(seen := np.where(gaps, np.nan, x))
    assert result.diagnostics.method == "mixture"
    assert np.std((result.filled.to_numpy() - x)[gaps]) < 0.06  # A line leaves 0.3.
    assert np.std((result.draw(0).to_numpy() - x)[gaps]) < 0.2  # From a line, 0.42.
    result.model.save(tmp_path / "imputer.zarr")
    assert_array_equal(bigsvd.load(tmp_path / "imputer.zarr").fill(seen), result.filled)


def test_a_mixture_larger_than_its_sample_is_the_same_in_any_chunks(tmp_path):
    random = np.random.default_rng(0)
    x, seen = scattered(random, np.exp(normal(random, 24_000, 4)), 0.1)
    found = []
    for rows in (700, 24_000):
        zarr.create_array(tmp_path / f"{rows}.zarr", data=seen, chunks=(rows, 4))
        options = {"method": "mixture", "rank": 2, "memory": "16MB"}
        found.append(bigsvd.impute(tmp_path / f"{rows}.zarr", **options))
    assert found[0].diagnostics.passes > 2
    # A mixture is fitted in float32, whose rounding depends on where the blocks end.
    assert_allclose(found[0].filled, found[1].filled, rtol=1e-4)
    first, second = (x.draw(1).data.source.read for x in found)
    wanted = second(slice(800, 900), slice(0, 4))
    assert_allclose(first(slice(0, 900), slice(0, 4))[800:], wanted, rtol=1e-4)
    assert np.nanstd(found[0].filled.to_numpy() - x) < 0.8 * np.std(
        np.isnan(seen) * (x - x.mean(0))
    )


@pytest.mark.parametrize("shape", [(40, 5), (12, 2100)])
def test_mean_fills_with_column_means(shape):
    random = np.random.default_rng(0)
    seen = scattered(random, normal(random, *shape))[1]
    result, gaps = bigsvd.impute(seen, method="mean"), np.isnan(seen)
    assert_allclose(result.filled, np.where(gaps, np.nanmean(seen, axis=0), seen), atol=1e-12)
    assert result.diagnostics.error == pytest.approx(result.diagnostics.baseline_error)
    assert 0.7 < result.draw(0).to_numpy()[gaps].std() < 1.5


def test_a_complete_matrix_is_spared_the_comparison():
    result = bigsvd.impute(np.exp(normal(np.random.default_rng(0), 3000)), ordered=False)
    assert "gaussian, since there was nothing to fill" in repr(result)


def test_drawn_parameters_vary_as_estimates_from_that_many_rows_do():
    covariances = np.tile([[1, 0.6], [0.6, 1]], (4000, 1, 1))
    counts, random = np.tile([400.0, 100], (4000, 1)), np.random.default_rng(0)
    means, drawn = perturbed_normals(np.zeros((4000, 2)), covariances, counts, random)
    slopes = drawn[:, 0, 1] / drawn[:, 0, 0]
    assert_allclose([slopes.mean(), slopes.std(), means[:, 0].std()], [0.6, 0.08, 0.05], rtol=0.05)


@pytest.mark.parametrize("method", ["gaussian", "factor", "mixture"])
def test_draws_keep_the_covariance_of_gaps_that_share_a_row(method):
    random, covariance = np.random.default_rng(0), [[1, 0.7, 0.3], [0.7, 1, 0.3], [0.3, 0.3, 1]]
    x = random.multivariate_normal(np.zeros(3), covariance, 4000)
    x[::2, :2] = np.nan
    result = bigsvd.impute(x, method=method, rank=None if method == "gaussian" else 2)
    assert_allclose(np.cov(result.draw(0).to_numpy()[::2].T), covariance, atol=0.12)


def test_pooled_intervals_cover_a_slope():
    cover, width = coverage(simulations=20, rows=100, draws=5, method="gaussian")
    assert cover >= 0.85
    assert 0.35 < width < 0.6  # With no gaps it would be 0.31.


def test_a_normal_of_fewer_rows_than_columns_can_be_drawn_from():
    random = np.random.default_rng(0)
    seen = scattered(random, normal(random, 4, 60), 0.05)[1]
    assert np.isfinite(bigsvd.impute(seen, method="gaussian", tol=0.1).draw(0).to_numpy()).all()


@pytest.mark.parametrize("noise", [0.03, 1e-4])
def test_a_wide_fit_in_float32_is_as_good_as_in_float64_where_its_systems_are_singular(noise):
    random = np.random.default_rng(0)
    groups = random.integers(3, size=120)
    x = random.standard_normal((3, 1100))[groups] + noise * random.standard_normal((120, 1100))
    gaps = random.random(x.shape) < 0.3
    gaps[:, :20] |= groups[:, None] > 0  # These columns are seen in only one kind of row.
    single, double = (
        bigsvd.impute(np.where(gaps, np.nan, x).astype(dtype), rank=4, tol=1e-2).filled
        for dtype in (np.float32, np.float64)
    )
    assert_allclose(single.to_numpy()[:, 50:], double.to_numpy()[:, 50:], atol=noise / 3)
    assert abs(single.to_numpy()).max() < 2 * abs(x).max()


@pytest.mark.parametrize("shape", [(900, 60), (90, 1100)])
def test_a_fit_of_high_rank_comes_close_to_the_fills_of_the_true_model(shape):
    random, (m, n) = np.random.default_rng(0), shape
    loadings = random.standard_normal((n, 16))
    x = random.standard_normal((m, 16)) @ loadings.T + 0.5 * random.standard_normal(shape)
    gaps = random.random(shape) < 0.2
    best = np.empty(shape)
    for row, (cells, seen) in enumerate(zip(x, ~gaps, strict=True)):
        system = loadings[seen].T @ loadings[seen] + 0.25 * np.eye(16)
        best[row] = loadings @ np.linalg.solve(system, cells[seen] @ loadings[seen])
    filled = bigsvd.impute(np.where(gaps, np.nan, x), rank=16, ordered=False).filled.to_numpy()
    # Estimating 17 weights from a column's cells adds this share to the squared error.
    allowed = 1.03 * np.sqrt(1 + 17 / (0.8 * m - 18))
    assert np.linalg.norm((filled - x)[gaps]) < allowed * np.linalg.norm((best - x)[gaps])


def test_a_total_of_other_columns_is_filled_exactly_given_many_rows():
    random = np.random.default_rng(0)
    parts = random.standard_normal((40_000, 7))
    truth = np.column_stack([parts, parts.sum(axis=1)])
    x = truth.copy()
    x[np.arange(0, len(x), 4), random.integers(8, size=len(x) // 4)] = np.nan
    filled = bigsvd.impute(x, method="gaussian", tol=1e-7).filled.to_numpy()
    assert np.abs(filled - truth).max() < 1e-5
