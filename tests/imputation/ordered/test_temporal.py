"""The temporal model: its algebra against dense formulas, its choices, and its use out of core."""

import numpy as np
import pytest
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import block_diag
from scipy.signal import lfilter

import bigsvd
from bigsvd.errors import BudgetError
from bigsvd.imputation.ordered import finishing, sampling
from bigsvd.imputation.ordered.autoregression import NEAR, Autoregression, Form
from bigsvd.imputation.ordered.completion import ANCHOR, Completion
from bigsvd.imputation.ordered.cycles import SimilarCycles, find_period
from bigsvd.imputation.ordered.hiding import hidden_like_gaps
from bigsvd.imputation.ordered.interpolation import Gaps, interpolated
from bigsvd.imputation.ordered.order import Order

LAGS = (1, 2, 3, 7)


def known_model(random, n=3):
    own = np.array([0.5, 0.2, -0.1, 0.25])[:, None] * random.uniform(0.7, 1, (4, n))
    weights = own, 0.08 * random.normal(size=(2, n, n))
    whiteners = (np.eye(n) * size + 0.3 * random.normal(size=(n, n)) for size in (2, 1))
    return Autoregression(np.array(LAGS), *(x.astype("f4") for x in (*weights, *whiteners)))


def lag_matrices(model):
    cross = [*model.cross, *np.zeros((len(LAGS) - len(model.cross), *model.whitener.shape))]
    return {lag: np.diag(own) + x for lag, own, x in zip(LAGS, model.own, cross, strict=True)}


def dense_precision(model, rows, mixing=None):
    """Return the precision of one series' cells, with those of its unknown past in front."""
    n, total = len(model.whitener), rows + NEAR
    predicting = sum(np.kron(np.eye(total, k=-k), x.T) for k, x in lag_matrices(model).items())
    innovations = (np.eye(total * n) - predicting)[NEAR * n :]
    across = np.eye(rows) if mixing is None else np.kron(mixing, np.eye(rows // len(mixing)))
    whitened = np.kron(across, model.whitener.T) @ innovations
    past = np.diag(np.arange(total) < NEAR) / NEAR
    return whitened.T @ whitened + np.kron(past, model.level_whitener @ model.level_whitener.T)


def dense_conditional(precision, series):
    """Return the mean and the covariance of the gaps of some series, in row order."""
    n = series[0].shape[1]
    cells = np.concatenate([np.append(np.full(NEAR * n, np.nan), x) for x in series])
    real = np.concatenate([np.arange(x.size + NEAR * n) >= NEAR * n for x in series])
    gaps = np.isnan(cells)
    covariance = np.linalg.inv(precision[np.ix_(gaps, gaps)] + ANCHOR * np.eye(gaps.sum()))
    mean = -covariance @ precision[np.ix_(gaps, ~gaps)] @ cells[~gaps]
    return mean[real[gaps]], covariance[np.ix_(real[gaps], real[gaps])]


def scattered(random, truth, share=0.2):
    return np.where(random.random(truth.shape) < share, np.nan, truth)


def drifting(random, m, n, memory=0.95):
    shocks = random.normal(size=(m + 100, n)) + random.normal(size=(m + 100, 1))
    return lfilter([0.25], [1, -memory], shocks, axis=0)[100:]


def error(filled, truth, seen):
    """Return the RMSE at the gaps of ``seen``, in column deviations."""
    return np.sqrt(np.mean(((filled - truth) / truth.std(axis=0))[np.isnan(seen)] ** 2))


def line(seen):
    rows = np.arange(len(seen))
    return np.column_stack([np.interp(rows, rows[x == x], x[x == x]) for x in seen.T])


def test_fills_variances_and_draws_are_those_of_a_dense_gaussian_conditional():
    random = np.random.default_rng(0)
    model, values = known_model(random), scattered(random, random.normal(size=(30, 3)), 0.3)
    values[[0, 8, 9, 19, 29]], values[12:18, 1] = np.nan, np.nan
    series, gaps = np.split(values, [19, 20]), np.isnan(values)
    precision = block_diag(*(dense_precision(model, len(x)) for x in series))
    mean, covariance = dense_conditional(precision, series)
    std = np.sqrt(covariance.diagonal())

    completion = Completion(values, np.zeros(()), np.array([0, 19, 20]))
    completion.solve(model)
    assert_allclose(completion.filled[gaps] / std, mean / std, atol=0.06)
    assert_allclose(completion.variance(model, random, 300)[gaps], std**2, rtol=0.3)
    draws = np.array([completion.deviation(model, random)[gaps] for _ in range(300)])
    whitened = np.linalg.solve(np.linalg.cholesky(covariance), draws.T)
    assert_allclose(whitened @ whitened.T / 300, np.eye(len(mean)), atol=0.3)
    assert np.mean(whitened**2) == pytest.approx(1, abs=0.05)


def test_similar_cycles_give_the_dense_conditional_under_their_covariance():
    random = np.random.default_rng(0)
    days = np.tile(random.normal(size=(6, 3)), (5, 1)) + 0.3 * random.normal(size=(30, 3))
    model, values = known_model(random), scattered(random, days)
    completion = SimilarCycles(values, np.zeros(values.shape), period=6)
    completion.solve(model)
    mean, _ = dense_conditional(dense_precision(model, 30, completion.mixing), [values])
    assert_allclose(completion.filled[np.isnan(values)], mean, atol=0.03)


def test_the_estimate_recovers_the_weights_that_made_a_series():
    random = np.random.default_rng(0)
    model = known_model(random)
    rows, matrices = (
        random.normal(size=(8000, 3)) @ np.linalg.inv(model.whitener),
        lag_matrices(model),
    )
    for t in range(max(LAGS), len(rows)):
        rows[t] += sum(rows[t - lag] @ x for lag, x in matrices.items())
    gram, count = Completion(rows, rows, np.zeros(1, int)).gram(LAGS)
    found = Autoregression.estimated(gram, count, Form(LAGS, crossed=2), None)
    assert_allclose(list(lag_matrices(found).values()), list(matrices.values()), atol=0.05)
    assert_allclose(found.precision, model.precision, rtol=0.1, atol=0.15)


def test_interpolation_is_numpys_within_each_series():
    random = np.random.default_rng(0)
    values = scattered(random, random.normal(size=(60, 4)), 0.5)
    filled = interpolated(Order(np.array([0, 25])).window(values, 0))
    assert_allclose(filled, np.vstack([line(values[:25]), line(values[25:])]))


@pytest.mark.parametrize(("run", "width"), [(1, 12), (10, 12), (4, 1)])
def test_hidden_cells_have_the_shape_of_the_real_gaps(run, width):
    random = np.random.default_rng(0)
    real = np.repeat(random.random((4000 // run, width)) < 0.15, run, axis=0) & np.ones(12, bool)
    window = Order().window(np.where(real, np.nan, 0), 0)
    hidden = hidden_like_gaps(window, random)

    def shape(window, cells):
        gaps = Gaps.of(window)
        runs = (gaps.behind + gaps.ahead - 1)[cells[gaps.cells]]
        shares = np.isnan(window.values).mean(1)
        return runs[runs < np.inf].mean(), np.average(shares, weights=cells.sum(axis=1))

    assert not (hidden & real).any()
    assert_allclose(shape(window.without(hidden), hidden), shape(window, real), rtol=0.35)


@pytest.mark.parametrize("period", [0, 7, 24, 144])
def test_the_period_is_found_under_slow_swings(period):
    random = np.random.default_rng(period)
    angles = 2 * np.pi * np.arange(3000)[:, None] / (period or np.inf) + random.random(4)
    values = 0.6 * drifting(random, 3000, 4) + np.sin(angles) + 0.5 * np.sin(2 * angles)
    assert find_period(Order().window(scattered(random, values), 0), hints=()) == period


def test_the_reported_error_and_the_intervals_hold_for_runs_and_empty_rows():
    random = np.random.default_rng(0)
    truth = drifting(random, 3000, 6)
    runs, rows = (np.repeat(random.random((300, k)) < 0.08, 10, axis=0) for k in (6, 1))
    seen = np.where(runs | rows, np.nan, truth)
    result = bigsvd.impute(seen)
    filled, found = result.filled.to_numpy(), result.diagnostics
    assert error(filled, truth, seen) < 0.95 * error(line(seen), truth, seen)
    assert found.error == pytest.approx(error(filled, truth, seen), rel=0.25)
    assert found.interpolation_error == pytest.approx(error(line(seen), truth, seen), rel=0.25)
    assert 0.85 < np.mean((abs(filled - truth) < 1.645 * result.std.to_numpy())[runs | rows]) < 0.95


@pytest.fixture(scope="module")
def days():
    """Sixty days of twelve steps, whose shape differs at weekends, and a fit to the first forty."""
    random = np.random.default_rng(0)
    shapes = random.normal(size=(2, 12, 5))[(np.arange(60) % 7 > 4).astype(int)].reshape(-1, 5)
    truth = shapes + 0.2 * drifting(random, 720, 5)
    seen = scattered(random, truth, 0.1)
    seen[random.random(720) < 0.1] = np.nan
    return truth, seen, bigsvd.impute(seen[:480])


def test_a_cycle_fills_whole_rows_that_interpolation_cannot(days):
    truth, seen, result = days
    assert result.diagnostics.period == 12
    assert error(result.filled.to_numpy(), truth[:480], seen[:480]) < 0.25


def test_a_saved_model_finds_the_phase_of_new_rows_and_scores_itself_on_them(days, tmp_path):
    truth, seen = (x[485:] for x in days[:2])
    days[2].model.save(tmp_path / "model.zarr")
    result = bigsvd.impute(seen, model=tmp_path / "model.zarr")
    assert_array_equal(result.filled.to_numpy(), days[2].model.fill(seen).to_numpy())
    assert error(result.filled.to_numpy(), truth, seen) < 0.35
    assert result.diagnostics.error < 0.45 < result.diagnostics.interpolation_error


def test_a_saved_model_uses_order_only_in_the_rows_that_bear_it_out():
    random = np.random.default_rng(0)
    truth = drifting(random, 1700, 6)
    model = bigsvd.impute(scattered(random, truth[:700])).model
    truth = np.vstack([truth[700:1500], random.permutation(truth[1500:])])
    seen = scattered(random, truth)
    filled = model.fill(seen).to_numpy()
    alone = bigsvd.impute(seen, model=model, ordered=False).filled.to_numpy()
    assert error(filled[:700], truth[:700], seen[:700]) < 0.5 * error(alone, truth, seen)
    assert np.isclose(filled[850:], alone[850:], atol=1e-5).mean() > 0.98


def test_shuffled_rows_get_the_row_model_and_keep_their_empty_rows():
    random = np.random.default_rng(0)
    seen = random.permutation(scattered(random, drifting(random, 400, 4)))
    seen[7] = np.nan
    filled = bigsvd.impute(seen).filled.to_numpy()
    assert_array_equal(filled, bigsvd.impute(seen, ordered=False).filled.to_numpy())
    assert np.isnan(filled[7]).all()


@pytest.mark.parametrize("gaps", ["every other row", "nearly all"])
def test_a_series_with_no_two_cells_side_by_side_is_filled_as_well_as_by_lines(gaps):
    random = np.random.default_rng(0)
    truth = drifting(random, 800, 2, memory=0.99)
    seen = scattered(random, truth, 0.8 if gaps == "nearly all" else 0)
    seen[1::2] = np.nan
    filled = bigsvd.impute(seen).filled.to_numpy()
    assert error(filled, truth, seen) < 1.15 * error(line(seen), truth, seen)


def test_a_smooth_curve_is_followed_through_long_runs():
    random = np.random.default_rng(0)
    truth = np.sin(np.arange(400)[:, None] / np.array([6.1, 7.7]))
    seen = np.where(np.repeat(random.random((20, 2)) < 0.2, 20, axis=0), np.nan, truth)
    assert error(bigsvd.impute(seen, period=1).filled.to_numpy(), truth, seen) < 0.1


def test_blocks_threads_and_a_cluster_give_the_same_answer(tmp_path, monkeypatch, request):
    monkeypatch.setattr(sampling, "MOST_ROWS", 1000)  # So a short series is swept, in many tiles.
    monkeypatch.setattr(sampling, "MOST_FOLDS", 1)
    monkeypatch.setattr(finishing, "TILE_CELLS", 1000)
    random = np.random.default_rng(0)
    truth = drifting(random, 3000, 4).astype("f4")
    seen = scattered(random, truth)
    zarr.create_array(tmp_path / "x.zarr", data=seen, chunks=(170, 3))

    def answers(x, **options):
        result = bigsvd.impute(x, **options)
        assert result.diagnostics.passes > 4
        return [view.to_numpy() for view in (result.filled, result.std, result.draw(1))], result

    expected, result = answers(seen, workers=1)
    assert error(expected[0], truth, seen) < 0.9 * error(line(seen), truth, seen)
    assert_array_equal(expected[0][seen == seen], seen[seen == seen])
    assert_array_equal(
        result.filled.data.source.read(slice(590, 1300), slice(0, 4)), expected[0][590:1300]
    )
    assert_allclose(answers(tmp_path / "x.zarr", workers=2)[0], expected, atol=1e-3)
    request.getfixturevalue("client")
    assert_allclose(answers(tmp_path / "x.zarr")[0], expected, atol=1e-3)


def test_a_sensor_that_the_first_sample_misses_is_still_learnt(monkeypatch):
    monkeypatch.setattr(sampling, "MOST_ROWS", 1200)
    monkeypatch.setattr(sampling, "MOST_FOLDS", 1)
    random = np.random.default_rng(0)
    truth = drifting(random, 6000, 3)
    truth[:, 0] = truth[:, 1] - truth[:, 2] + 0.1 * random.normal(size=6000)
    seen = scattered(random, truth, 0.1)
    seen[:5650, 0] = np.nan
    result = bigsvd.impute(seen)
    assert result.diagnostics.method == "temporal"
    alone = np.nan_to_num(bigsvd.impute(seen, method="gaussian").filled.to_numpy())
    assert error(result.filled.to_numpy(), truth, seen) < error(alone, truth, seen)


def test_a_budget_too_small_for_it_is_refused_only_if_it_was_asked_for(caplog):
    random = np.random.default_rng(0)
    seen = scattered(random, drifting(random, 200, 120))
    with pytest.raises(BudgetError, match="the temporal model does not fit"):
        bigsvd.impute(seen, method="temporal", rank=2, memory="30MB")
    assert bigsvd.impute(seen, ordered=True, rank=2, memory="30MB").diagnostics.method == "factor"
    assert "each row is filled alone, since the temporal model does not fit" in caplog.text


@pytest.mark.parametrize("seed", range(4))
def test_a_series_whose_every_cell_some_fold_hides_is_filled(seed):
    result = bigsvd.impute(np.array([[1.0], [np.nan], [3.0]]), method="temporal", seed=seed)
    assert 1 <= result.filled.to_numpy()[1, 0] <= 3


def test_exact_relations_between_columns_are_found_and_spare_the_temporal_model():
    made = {"rows": 60_000, "columns": 12, "rank": 6}  # Its rows are cosines, so order is plain.
    truth = bigsvd.generate(**made).to_numpy()
    x = np.where(np.random.default_rng(0).random(truth.shape) < 0.03, np.nan, truth)
    result = bigsvd.impute(x)
    misses = ((result.filled.to_numpy() - truth) / truth.std(axis=0))[np.isnan(x)]
    assert result.diagnostics.method == "gaussian"
    assert np.sqrt(np.mean(misses**2)) < 3e-4
    x[30_000:30_003, 2:] = np.nan  # Only their neighbours can fill these rows.
    assert bigsvd.impute(x).diagnostics.method == "temporal"
