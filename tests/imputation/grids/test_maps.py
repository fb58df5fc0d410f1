"""Imputing series of maps, single maps and wide matrices, with land masks and anomalies."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.ndimage import gaussian_filter

import bigsvd
from bigsvd.errors import ParameterError
from bigsvd.imputation.grids import fitting
from bigsvd.imputation.grids.land import find_land, mask_values

SHAPE = (14, 20, 36)
COORDS = {
    "time": pd.date_range("2020-01-01", periods=SHAPE[0]),
    "lat": np.linspace(-47.5, 47.5, SHAPE[1]),
    "lon": np.arange(0.0, 360, 10),
}
LAND = np.zeros(SHAPE[1:], bool)
LAND[:6, 10:20] = True


def smooth(shape, widths, seed):
    field = gaussian_filter(np.random.default_rng(seed).standard_normal(shape), widths, mode="wrap")
    return field / field.std()


def rms(values):
    return np.sqrt(np.mean(values**2))


@pytest.fixture(scope="module")
def sea():
    """The truth, and a Dataset with clouds, a lost day, land, and a bay that is never seen."""
    noise = 0.05 * smooth(SHAPE, 0, 2)
    truth = (285 + smooth(SHAPE, (1.5, 2.5, 2.5), 0) + noise).astype("f4")
    seen = np.where((smooth(SHAPE, (0, 2, 2), 1) > 0.5) | LAND, np.nan, truth)
    seen[5] = seen[:, 12:15, 25:29] = np.nan
    seen[0, 2, 12] = 300  # A lake.
    dims = tuple(COORDS)
    variables = {"sst": (dims, seen, {"units": "K"}), "wet": (dims[1:], (~LAND).astype("i1"))}
    return truth, xr.Dataset(variables, COORDS)


@pytest.fixture(scope="module")
def result(sea):
    return bigsvd.impute(sea[1], variable="sst", land_mask="wet")


def maps(matrix):
    return matrix.to_numpy().reshape(-1, *SHAPE[1:])


def test_the_sea_is_filled_with_honest_errors_and_the_land_is_not(sea, result):
    truth, seen = sea[0], sea[1].sst.values
    filled, std, gaps = maps(result.filled), maps(result.std), np.isnan(seen) & ~LAND
    np.testing.assert_array_equal(filled[~gaps], seen[~gaps])
    np.testing.assert_array_equal(maps(result.mask), gaps)
    np.testing.assert_array_equal(std[~gaps], 0 * seen[~gaps])
    assert result.diagnostics.gaps == gaps.sum()
    misses = filled - truth
    assert rms(misses[gaps]) < 0.2  # The field's deviation is 1.
    assert rms(misses[5][~LAND]) < 0.25
    assert rms(misses[:, 12:15, 25:29]) < 0.3
    assert 0.82 < np.mean(abs(misses[gaps]) < 1.645 * std[gaps]) < 0.97
    assert 0.7 < rms(result.trial.guess - result.trial.truth) / rms(misses[gaps]) < 2
    drawn = maps(result.draw(1))
    np.testing.assert_array_equal(drawn[~gaps], seen[~gaps])
    assert rms((drawn - filled)[gaps] / std[gaps]) == pytest.approx(1, abs=0.25)


def test_with_no_mask_cells_never_seen_stay_empty_and_longitudes_wrap(sea):
    truth, seen = sea[0], sea[1].sst.copy()
    seen[2:12, :, :2] = np.nan  # Only the far side of the date line tells what lies here.
    errors = []
    for name in ("lon", "column"):
        filled = maps(bigsvd.impute(seen.rename(lon=name)).filled)
        np.testing.assert_array_equal(np.isnan(filled).any(axis=0), np.isnan(seen).all("time"))
        errors.append(rms((filled - truth)[2:12, :, 0]))
    assert errors[0] < 0.7 * errors[1]


def test_a_saved_model_fills_new_days_in_any_order(sea, result, tmp_path):
    result.model.save(tmp_path / "model.zarr")
    model = bigsvd.load(tmp_path / "model.zarr")
    assert model.id == result.model.id
    np.testing.assert_array_equal(model.fill(sea[1].sst).to_numpy(), result.filled.to_numpy())
    truth = (285 + smooth(SHAPE, (1.5, 2.5, 2.5), 3)).astype("f4")
    gaps = (smooth(SHAPE, (0, 2, 2), 4) > 0.5) & ~LAND
    later = sea[1].sst.copy(data=np.where(gaps | LAND, np.nan, truth))
    later["time"] = later.time + np.timedelta64(100, "D")
    applied = bigsvd.impute(later, model=model)
    error = rms((maps(applied.filled) - truth)[gaps])
    assert error < 0.2
    assert rms(applied.trial.guess - applied.trial.truth) == pytest.approx(error, rel=0.4)
    order = np.random.default_rng(0).permutation(SHAPE[0])
    assert rms((maps(model.fill(later.values[order])) - truth[order])[gaps[order]]) < 0.45
    assert rms((maps(model.fill(later[3]))[0] - truth[3])[gaps[3]]) < 0.45
    with pytest.raises(ParameterError, match="fixed by the model"):
        bigsvd.impute(later, model=model, land_mask=LAND)


def test_tiles_and_boxes_give_the_same_answer_for_any_blocks(monkeypatch):
    monkeypatch.setattr(fitting, "BOX_CELLS", 2**14)
    monkeypatch.setattr(fitting, "SHORT_SERIES", 8)
    shape = (26, 2, 8, 100)  # time, depth, y and x
    truth = smooth(shape, (0.8, 0, 1.5, 1.5), 0) * [[[1]], [[0.01]]] + [[[15]], [[4]]]
    gaps = smooth(shape, (0, 0, 1, 1), 1) > 0.5
    result = bigsvd.impute(np.where(gaps, np.nan, truth))
    model = result.model.filler.ordered
    assert model.tile < 26
    assert model.sides[-1] < 100
    filled = result.filled.to_numpy()
    assert rms(((filled.reshape(shape) - truth) / [[[1]], [[0.01]]])[gaps]) < 0.3
    part = result.filled.data.source.read(slice(20, 26), slice(100, 900))
    np.testing.assert_array_equal(part, filled[20:26, 100:900])


def test_a_single_map_is_filled_around_its_land():
    truth, land = smooth((40, 48), 3, 0), np.zeros((40, 48), bool)
    land[:10, :15] = True
    gaps = (smooth((40, 48), 1.5, 1) > 0.7) & ~land
    coords = {"lat": np.arange(40), "lon": np.arange(48)}
    result = bigsvd.impute(
        xr.DataArray(np.where(gaps | land, np.nan, truth), coords), land_mask=land
    )
    filled = result.filled.to_numpy()
    np.testing.assert_array_equal(np.isnan(filled), land)
    assert result.diagnostics.gaps == result.mask.to_numpy().sum() == gaps.sum()
    assert rms((filled - truth)[gaps]) < 0.15


def test_a_wide_matrix_uses_order_only_if_it_has_any(monkeypatch):
    monkeypatch.setattr("bigsvd.imputation.grids.model.MANY_COLUMNS", 30)
    random = np.random.default_rng(0)
    truth = smooth((60, 2), (3, 0), 0) @ random.standard_normal((2, 40)) + smooth(
        (60, 40), (2, 0), 1
    )
    truth *= np.exp(3 * random.standard_normal(40))  # Each column has its own unit.
    gaps, order = random.random(truth.shape) < 0.2, random.permutation(60)
    seen = np.where(gaps, np.nan, truth)
    assert rms(((bigsvd.impute(seen).filled.to_numpy() - truth) / truth.std(axis=0))[gaps]) < 0.15
    assert bigsvd.impute(seen[order]).diagnostics.method != "temporal"


def test_where_the_row_model_is_best_it_fills_all_but_the_empty_days():
    random, time = np.random.default_rng(0), pd.date_range("2020", periods=60)
    truth = np.tensordot(smooth((60, 2), (3, 0), 0), random.standard_normal((2, 15, 15)), 1)
    seen = truth + 0.05 * random.standard_normal(truth.shape)
    seen[random.random(truth.shape) < 0.3] = seen[30] = np.nan
    result = bigsvd.impute(xr.DataArray(seen, {"time": time}, ("time", "y", "x")))
    misses, std = result.filled.to_xarray().values - truth, result.std.to_xarray().values
    assert rms(np.delete(np.where(np.isnan(seen), misses, 0), 30, axis=0)) < 0.02
    assert rms(misses[30]) < 0.15
    assert std[30].min() > 0
    assert np.median(std[:30][np.isnan(seen[:30])]) == pytest.approx(0.05, rel=0.3)


def test_anomalies_come_back_in_the_units_and_bounds_of_the_data(tmp_path):
    random, time = np.random.default_rng(0), pd.date_range("2000", periods=144, freq="MS")
    normals = np.tile(random.uniform(0, 30, (12, 5)), (12, 1))
    truth = pd.DataFrame(normals + random.standard_normal((144, 5)), time).astype("f4")
    seen = truth.mask(gaps := random.random(truth.shape) < 0.15)
    result = bigsvd.impute(seen[:120], anomaly="month", bounds=(0, 25))
    result.model.save(tmp_path / "model.zarr")
    new = bigsvd.impute(seen[120:], model=tmp_path / "model.zarr")
    filled = np.vstack([result.filled.to_numpy(), new.filled.to_numpy()])
    np.testing.assert_array_equal(filled[~gaps], truth.values[~gaps])
    assert filled[gaps].max() == 25
    assert rms((filled - truth.values.clip(0, 25))[gaps]) < 1.3  # The noise is 1.
    assert rms(result.std.to_numpy()[gaps[:120]]) == pytest.approx(1.1, abs=0.3)
    with pytest.raises(ParameterError, match="at least 2 rows for each normal"):
        bigsvd.impute(seen[:18], anomaly="month")
    with pytest.raises(ParameterError, match="needs a date"):
        bigsvd.impute(seen.values, anomaly="month")


def test_a_mask_is_matched_by_its_coordinates_or_its_shape(sea, tmp_path):
    dataset, path = sea[1], tmp_path / "mask.nc"
    turned = dataset.wet.assign_coords(lon=(dataset.lon + 180) % 360 - 180).sortby("lon")[::-1].T
    turned.expand_dims(time=dataset.time.values[:1]).to_netcdf(path)
    np.save(tmp_path / "land.npy", LAND)
    matrix, counts = bigsvd.read(dataset, variable="sst"), dataset.sst.count("time").values.ravel()
    shares = LAND * np.random.default_rng(0).uniform(0.7, 1, LAND.shape)
    for given in (path, str(tmp_path / "land.npy"), turned, LAND.ravel(), 1 + LAND, shares):
        np.testing.assert_array_equal(find_land(mask_values(given, matrix), counts), LAND.ravel())
    region = bigsvd.read(dataset, variable="sst", columns="lon=100..190")
    np.testing.assert_array_equal(mask_values("wet", region), ~LAND[:, 10:20].ravel())
    deep = bigsvd.read(dataset.sst.expand_dims(depth=2, axis=1))
    np.testing.assert_array_equal(mask_values(dataset.wet, deep), np.tile(~LAND.ravel(), 2))


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        (lambda _: LAND.T, r"has the shape \(36, 20\)"),
        (lambda _: "dry", "dry"),
        (lambda x: x.wet[2:], "has no lat=-47.5"),
        (lambda x: x.sst, "varies along 'time'"),
        (lambda _: np.indices(SHAPE[1:]).sum(axis=0) % 2, "does not show which"),
        (lambda _: [["a"]], "should be a variable's name"),
    ],
)
def test_a_mask_that_does_not_fit_is_refused(sea, mask, message):
    with pytest.raises(bigsvd.errors.BigSVDError, match=message):
        bigsvd.impute(sea[1], variable="sst", land_mask=mask(sea[1]))


@pytest.mark.skipif("BIGSVD_TEST_DATA" not in os.environ, reason="needs BIGSVD_TEST_DATA")
def test_ten_days_under_real_clouds():
    file = xr.load_dataset(Path(os.environ["BIGSVD_TEST_DATA"]) / "series/alboranSST_small.nc")
    truth = file.SST.where(file["mask"] == 1)
    gaps, hidden = np.isnan(truth.values), np.zeros(truth.shape, bool)
    by_cloud = np.argsort(gaps.sum(axis=(1, 2)))
    hidden[by_cloud[:3]] = gaps[by_cloud[-3:]] & ~gaps[by_cloud[:3]]
    result = bigsvd.impute(truth.where(~hidden), land_mask=file["mask"])
    misses = (result.filled.to_xarray().values - truth.values)[hidden]
    assert rms(misses) < 0.325
    assert 0.8 < np.mean(abs(misses) < 1.645 * result.std.to_xarray().values[hidden]) < 0.96
    assert rms(result.trial.guess - result.trial.truth) == pytest.approx(rms(misses), rel=0.25)
