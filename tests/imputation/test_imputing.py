"""Gap filling, against worked examples, published values and hidden cells of real data."""

import json

import numpy as np
import pandas as pd
import pytest
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import bigsvd
from bigsvd.errors import AccuracyWarning, BudgetError, InputError
from tests.known import RANK_ONE, data_file

METHODS = ["auto", "factor", "gaussian", "mixture", "svd"]
every_method = pytest.mark.parametrize("method", METHODS)
PLAIN = {"method": "svd", "center": False, "scale": False, "shrink": False}


def low_rank(m, n, rank=3, noise=0.1, share=0.2, seed=0):
    """The whole matrix, with columns in different units, and a copy with gaps."""
    random = np.random.default_rng(seed)
    x = random.standard_normal((m, rank)) @ random.standard_normal((rank, n))
    x = (x + noise * random.standard_normal((m, n)) + 5) * 10.0 ** (np.arange(n) % 4)
    return x, np.where(random.random((m, n)) < share, np.nan, x)


def rmse(filled, truth, gappy):
    hidden = np.isnan(gappy) & ~np.isnan(truth)
    filled = np.where(np.isnan(filled), np.nanmean(gappy, axis=0), filled)
    return np.sqrt(np.mean(((filled - truth) / np.nanstd(gappy, axis=0))[hidden] ** 2))


def real(name):
    x = np.load(data_file(f"impute/{name}.npz"))["x"]
    return x[~np.isnan(x).all(axis=1)][:, ~np.isnan(x).all(axis=0)]


def test_one_round_on_a_table_of_ratings():
    random = np.random.RandomState(42)
    ratings = random.uniform(1, 5, (5, 5))
    ratings[random.random_sample(ratings.shape) < 0.3] = np.nan
    with pytest.warns(AccuracyWarning, match="max_iter=1") as caught:
        result = bigsvd.impute(ratings, rank=2, max_iter=1, bounds=(1, 5), **PLAIN)
    assert caught[0].filename == __file__
    fills = [
        3.102215,
        3.231569,
        2.991536,
        3.330003,
        3.200333,
        2.266037,
        2.839124,
        2.791106,
        2.967974,
    ]
    assert_allclose(result.filled.to_numpy()[np.isnan(ratings)], fills, atol=1e-6)
    assert not result.diagnostics.converged
    assert "2.498 [3.102] 3.928" in " ".join(repr(result).split())
    model = bigsvd.svd(np.where(np.isnan(ratings), np.nanmean(ratings, axis=0), ratings))
    values = [13.79267417, 3.16189592, 1.46989499, 0.95074141, 0.15299826]
    assert_allclose(model.singular_values, values, atol=1e-8)
    shares = [0.93564195, 0.98481282, 0.9954392, 0.99988487, 1]
    assert_allclose(model.explained_variance_ratio.cumsum(), shares, atol=1e-8)


def test_exact_structure_is_recovered_and_fills_new_rows():
    result = bigsvd.impute(np.where(np.eye(8, 5), np.nan, RANK_ONE), rank=1, **PLAIN)
    assert_allclose(result.filled.to_numpy().diagonal(), [1, 4, 9, 16, 25], rtol=1e-6)
    new = result.model.fill(np.array([[10, np.nan, 30, np.nan, 50]])).to_numpy()
    assert_allclose(new, [[10, 20, 30, 40, 50]], rtol=1e-6)


@every_method
def test_empty_rows_and_columns_stay_nan_and_are_named(method):
    x = RANK_ONE.copy()
    x[:, 2] = x[4] = x[0, 0] = np.nan
    result = bigsvd.impute(x, method=method)
    left = np.isnan(x)
    left[0, 0] = False
    assert_array_equal(np.isnan(result.filled.to_numpy()), left)
    assert_array_equal(result.mask.to_numpy(), np.isnan(x) & ~left)
    assert (result.diagnostics.empty_rows, result.diagnostics.gaps) == (1, 1)
    assert "columns left out: 2" in repr(result)


def test_an_infinity_is_named_and_nothing_is_written(tmp_path):
    x = RANK_ONE.copy()
    x[1, 1] = np.nan
    model = bigsvd.impute(x, rank=1).model
    x[6, 3] = np.inf
    with pytest.raises(InputError, match="row 6, column 3"):
        bigsvd.impute(x)
    with pytest.raises(InputError, match="row 6, column 3"):
        model.fill(x).write(tmp_path / "filled.zarr")
    assert not list(tmp_path.iterdir())


def test_ozone_gives_the_published_values():
    filled = bigsvd.impute(data_file("published/ozoneNA.csv"), method="svd", rank=2).filled
    table = filled.to_pandas().reset_index()
    cells = [(0, "T15"), (1, "T9"), (1, "T12"), (1, "T15"), (2, "Ne12"), (2, "Ne15")]
    published = [20.47146, 18.5047, 20.86986, 21.79932, 3.984066, 3.812104]
    assert_allclose([table.loc[cell] for cell in cells], published, atol=1e-4)


@pytest.mark.parametrize(("name", "limit"), [("fertility", 0.028), ("jester5k", 0.808)])
def test_the_default_beats_tuned_peers_and_its_intervals_hold(name, limit):
    x = real(name)
    gappy = np.where(np.random.default_rng(0).random(x.shape) < 0.2, np.nan, x)
    result = bigsvd.impute(gappy)
    filled, hidden = result.filled.to_numpy(), np.isnan(gappy) & ~np.isnan(x)
    assert rmse(filled, x, gappy) <= limit
    assert 0.85 <= np.mean((np.abs(filled - x) <= 1.645 * result.std.to_numpy())[hidden]) <= 0.97


def test_a_row_models_error_holds_when_a_station_is_down_for_days():
    x = real("beijing_air")[:6000]
    down = np.random.default_rng(0).random((len(x) // 24 + 1, 12)) < 0.08
    gappy = np.where(down.repeat(24, axis=0).repeat(6, axis=1)[: len(x)], np.nan, x)
    result = bigsvd.impute(gappy, method="gaussian")
    true = rmse(result.filled.to_numpy(), x, gappy)
    assert result.diagnostics.error == pytest.approx(true, rel=0.25)
    assert result.diagnostics.baseline_error == pytest.approx(1, abs=0.15)


@pytest.mark.filterwarnings("ignore::bigsvd.errors.AccuracyWarning")
@settings(max_examples=25, derandomize=True, deadline=None)
@given(
    m=st.integers(1, 40),
    n=st.integers(1, 12),
    share=st.sampled_from([0, 0.1, 0.5, 0.9]),
    dtype=st.sampled_from(["f4", "f8"]),
    method=st.sampled_from(METHODS),
    seed=st.integers(0, 99),
)
def test_observed_cells_come_back_bit_for_bit(m, n, share, dtype, method, seed):
    x = low_rank(m, n, share=share, seed=seed)[1].astype(dtype)
    x[0, 0] = -0.0
    result = bigsvd.impute(x, method=method, bounds=(0, 6), max_iter=20)
    filled, seen = result.filled.to_numpy(), ~np.isnan(x)
    assert filled.dtype == x.dtype
    assert filled[seen].tobytes() == x[seen].tobytes()
    fillable = ~seen & np.outer(seen.any(axis=1), seen.any(axis=0))
    assert ((filled[fillable] >= 0) & (filled[fillable] <= 6)).all()
    assert np.isfinite(result.std.to_numpy()[fillable]).all()
    json.dumps(result.summary(), allow_nan=False)


@every_method
def test_awkward_rows_and_columns_get_sensible_fills(method):
    x, gappy = low_rank(300, 10)
    x[:, 8], x[:, 9] = 0.1, x[:, 0]
    gappy = np.where(np.isnan(gappy), np.nan, x)
    gappy[7] = np.where(np.arange(10) == 1, x[7], np.nan)
    result = bigsvd.impute(gappy, method=method)
    filled, std = result.filled.to_numpy(), result.std.to_numpy()
    assert (filled[:, 8] == 0.1).all()
    twins = np.isnan(gappy[:, 9]) & ~np.isnan(gappy[:, 0])
    assert np.median(np.abs(filled - x)[twins, 9]) < (0.15 if method == "svd" else 0.03)
    assert (np.abs(filled[7] - x.mean(0)) <= 3 * x.std(0) + 1e-9).all()
    assert std[7, 2] > 2 * np.median(std[np.isnan(gappy[:, 2]), 2])


def test_a_matrix_that_is_nearly_all_gaps():
    x, gappy = low_rank(700, 200, rank=2, share=0.95)
    result = bigsvd.impute(gappy)
    assert rmse(result.filled.to_numpy(), x, gappy) < 0.3


def test_a_sensor_that_was_added_late_is_filled_well_or_said_not_to_be():
    x, gappy = low_rank(30_000, 8, share=0.02)
    gappy[:29_700, 3] = np.nan
    assert rmse(bigsvd.impute(gappy).filled.to_numpy(), x, gappy) < 0.15
    x[:, 3] = np.random.default_rng(1).standard_normal(len(x))
    gappy[29_700:, 3] = x[29_700:, 3]
    result = bigsvd.impute(gappy)
    true = rmse(result.filled.to_numpy(), x, gappy)
    assert result.diagnostics.error == pytest.approx(true, rel=0.25)


def test_with_no_gaps_the_model_still_fills_tomorrows_rows(tmp_path):
    x, gappy = low_rank(600, 12)
    frame = pd.DataFrame(gappy, columns=list("abcdefghijkl"))
    result = bigsvd.impute(pd.DataFrame(x[:500], columns=frame.columns))
    assert (result.diagnostics.gaps, result.mask.to_numpy().any()) == (0, False)
    result.model.save(tmp_path / "imputer.zarr")
    later = bigsvd.impute(frame[500:][frame.columns[::-1]], model=tmp_path / "imputer.zarr")
    filled = later.filled.to_numpy()
    assert_array_equal(filled, result.model.fill(frame[500:]).to_numpy())
    assert rmse(filled, x[500:], gappy[500:]) < 0.2
    assert (later.model.id, later.diagnostics.iterations) == (result.model.id, 0)
    assert 0.03 < later.diagnostics.error < 0.3


@pytest.mark.parametrize("method", METHODS[1:])
def test_a_saved_imputer_fills_alike(tmp_path, method):
    gappy = low_rank(100, 8)[1].astype(np.float32)
    gappy[:, 3] = np.nan
    result = bigsvd.impute(gappy, method=method, bounds=(2, None))
    result.model.save(tmp_path / "imputer.zarr")
    again = bigsvd.impute(gappy, model=bigsvd.load(tmp_path / "imputer.zarr"))
    assert_array_equal(again.filled.to_numpy(), result.filled.to_numpy())
    assert_array_equal(again.std.to_numpy(), result.std.to_numpy())


def test_bounds_by_name_and_thin_rows_and_columns():
    frame = pd.DataFrame(low_rank(60, 5, share=0.1)[1], columns=list("abcde"))
    frame.loc[3:, "e"] = frame.loc[9, "b":] = np.nan
    frame.loc[9, "a"] = 1
    result = bigsvd.impute(frame, bounds={"a": (4.9, 5.1)}, min_observed=0.5)
    filled, was_gap = result.filled.to_pandas(), frame.isna()
    assert filled["a"][was_gap["a"]].between(4.9, 5.1).all()
    assert filled["b"][was_gap["b"]].max() > 10
    assert filled["e"].equals(frame["e"])
    assert filled.loc[9].equals(frame.loc[9])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"bounds": (3, 1)}, "allow no value"),
        ({"bounds": {"z": (0, 1)}}, "'z', no column"),
        ({"bounds": [(0, 1)] * 3}, "3 pairs"),
        ({"rank": 6}, "more than the 5 columns"),
        ({"shrink": False}, "only with method='svd'"),
        ({"min_observed": 50}, "50 or more"),
    ],
)
def test_bad_options_are_refused_with_their_cause(options, cause):
    with pytest.raises(InputError, match=cause):
        bigsvd.impute(RANK_ONE, **options)


@pytest.mark.parametrize("options", [{}, {"rank": 4}, {"method": "gaussian"}])
@pytest.mark.parametrize("chunks", [None, (1000, 40)])
def test_a_budget_that_is_too_small_is_refused_with_one_that_fits_and_writes(
    tmp_path, chunks, options
):
    x, given = low_rank(2000, 40)
    gappy = given
    if chunks:
        zarr.create_array(given := tmp_path / "x.zarr", data=gappy, chunks=chunks)
    with pytest.raises(BudgetError) as refusal:
        bigsvd.impute(given, memory="50kB", **options)
    result = bigsvd.impute(given, memory=refusal.value.needed, **options)
    for name in ("filled.csv", "filled.zarr"):
        result.filled.write(tmp_path / name)
        assert rmse(bigsvd.read(tmp_path / name).to_numpy(), x, gappy) < 1


def test_ranks_that_do_not_fit_are_not_tried():
    x, gappy = low_rank(40, 2500, rank=20)
    assert rmse(bigsvd.impute(gappy, memory="28MB", tol=0.1).filled.to_numpy(), x, gappy) < 0.8


@pytest.mark.parametrize("options", [{}, {"method": "svd", "rank": 3}])
@pytest.mark.parametrize(
    ("shape", "chunks"),
    [
        ((20000, 40), (1000, 40)),
        ((20000, 40), (20000, 2)),
        ((60, 12000), (60, 500)),
        ((60, 12000), (1, 12000)),
    ],
)
def test_a_matrix_larger_than_its_sample_in_any_chunks(tmp_path, shape, chunks, options):
    x, gappy = low_rank(*shape, share=0.05)  # Few gaps, so the last fit can spare its test cells.
    gappy[5], gappy[:, 7] = np.nan, np.nan
    x[5], x[:, 7] = np.nan, np.nan
    zarr.create_array(tmp_path / "x.zarr", data=gappy, chunks=chunks)
    result = bigsvd.impute(tmp_path / "x.zarr", memory="30MB", **options)
    result.filled.write(tmp_path / "filled.zarr")
    filled = bigsvd.read(tmp_path / "filled.zarr").to_numpy()
    assert_array_equal(np.isnan(filled), np.isnan(x))
    live = np.arange(shape[1]) != 7
    true = rmse(filled[:, live], x[:, live], gappy[:, live])
    assert true < 0.11
    json.dumps(result.summary())
    assert result.diagnostics.error == pytest.approx(true, rel=0.25)
    assert_allclose(result.model.fill(gappy[6:20]).to_numpy(), filled[6:20], rtol=1e-6)


def test_a_model_that_is_applied_keeps_its_own_score(tmp_path):
    random = np.random.default_rng(0)
    x = random.normal(size=(90, 2)) @ random.normal(size=(2, 6)) + random.random((90, 6))
    x[random.random(x.shape) < 0.1] = np.nan
    model = bigsvd.impute(x[:60]).model
    result = bigsvd.impute(x[60:], model=model)
    result.model.save(tmp_path / "again.zarr")
    assert_array_equal(bigsvd.load(tmp_path / "again.zarr").trial.truth, model.trial.truth)
    assert len(result.trial.truth) == result.diagnostics.hidden_cells
    assert f"{result.diagnostics.error:.3g}" in repr(bigsvd.report(result))
    assert_array_equal(bigsvd.read(result), result.filled)


@pytest.mark.parametrize("bounds", [0, [0], [0, 1, 2], ["(0", "5)"]])
def test_bounds_of_the_wrong_form_are_shown_the_right_one(bounds):
    with pytest.raises(InputError, match="such as 0,None"):
        bigsvd.impute(RANK_ONE, bounds=bounds)


def test_a_filled_matrix_is_written_under_a_smaller_budget_than_it_was_made_in(tmp_path):
    zarr.create_array(tmp_path / "x.zarr", data=low_rank(4000, 40)[1], chunks=(2000, 40))
    filled = bigsvd.impute(tmp_path / "x.zarr", rank=3, memory="1GB").filled
    filled.write(tmp_path / "filled.zarr", memory="5MB")
    assert_allclose(bigsvd.read(tmp_path / "filled.zarr"), filled, rtol=1e-9)
