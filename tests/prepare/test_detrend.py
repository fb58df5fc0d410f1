"""Trends and base periods agree with xarray and SciPy, and an update equals one fit."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import detrend

import bigsvd
from bigsvd.errors import AccuracyWarning, InputError, ParameterError
from tests.models.fields import field, flat, leading

MONTHLY = {"anomaly": "month", "detrend": True}


def prepared(maps, anomaly=None, base=None, detrend=False, weights=None):
    """Prepare the maps with xarray and NumPy. Each row is times the root of its weight."""
    maps = maps.dropna("time", how="all").astype(float)
    weights = xr.DataArray(np.ones(len(maps)) if weights is None else weights, {"time": maps.time})
    if anomaly:
        span, key = slice(*base.split("..")) if base else slice(None), f"time.{anomaly}"
        total, count = (x.sel(time=span).groupby(key).sum() for x in (maps * weights, weights))
        maps = maps.groupby(key) - total / count
    x, roots = np.nan_to_num(flat(maps)), np.sqrt(weights.values)
    days = np.array((maps.time - maps.time[0]).values, "m8[h]").astype(float)
    slope, offset = np.polyfit(days, x, 1, w=roots)
    return (x - detrend * (offset + days[:, None] * slope)) * roots[:, None]


@pytest.mark.parametrize("calendar", ["standard", "noleap", "360_day"])
@pytest.mark.parametrize(
    "options", [{"detrend": True}, MONTHLY, {"anomaly": "month", "base": "2016..2018"}]
)
def test_uneven_maps_of_any_calendar_are_prepared_as_xarray_does(calendar, options, tmp_path):
    maps = field(70)
    maps["time"] = xr.date_range("2015", periods=70, freq="MS", calendar=calendar)
    maps = maps.drop_isel(time=[3, 4, 5, 40])
    maps[:, 0, 0] = maps[9] = np.nan
    maps.to_netcdf(tmp_path / "sst.nc")
    bigsvd.svd(tmp_path / "sst.nc", **options).save(tmp_path / "m.zarr")
    model, x = bigsvd.load(tmp_path / "m.zarr"), prepared(maps, **options)
    assert_allclose(model.singular_values[:9], leading(x, 9))
    assert_allclose(model.reconstruct(maps[8:30]).to_numpy(), flat(maps[8:30]))


@pytest.mark.parametrize("chunks", [{"time": 7}, {"lat": 1}])
def test_daily_float32_kelvins_are_detrended_along_either_axis(chunks):
    days = (field(1100, freq="D") + 273).astype("f4")
    days[:, 0], days[:, 1, 0] = np.nan, 271.35  # a band of land, and ice
    options = {"anomaly": "dayofyear", "detrend": True}
    model = bigsvd.pca(days.chunk(chunks), rank=3, scale=True, **options)
    x = prepared(days, **options)[:, 7:]
    assert_allclose(model.singular_values, leading(x / x.std(axis=0, ddof=1)), rtol=1e-5)
    assert not model.components[:, 6].any()


@pytest.mark.parametrize("forget", [1, 0.5])
@pytest.mark.parametrize(
    ("lon", "options", "method"),
    [
        (6, {"detrend": True}, "auto"),
        (6, MONTHLY, "gram"),
        (6, MONTHLY, "tsqr"),
        (600, MONTHLY, "auto"),
        (6, MONTHLY | {"base": "2015..2016"}, "auto"),
    ],
)
def test_updates_equal_one_fit(lon, options, method, forget, tmp_path):
    maps = field(lon=lon)
    bigsvd.pca(maps[:24], rank=3, method=method, **options).save(tmp_path / "m.zarr")
    model = bigsvd.load(tmp_path / "m.zarr").update(maps[24:25]).update(maps[25:30])
    model = model.update(maps[30:], forget)
    x = prepared(maps, weights=np.repeat([forget, 1.0], [30, 42]), **options)
    assert_allclose(model.singular_values, leading(x), rtol=1e-9)
    scores = model.transform(maps[30:]).to_numpy()
    assert_allclose(abs(scores), abs(x[30:] @ np.linalg.svd(x, False)[2][:3].T), atol=1e-6)


@pytest.mark.parametrize(
    ("lon", "options"),
    [
        (600, {"method": "krylov"}),
        (600, {"method": "krylov", "rotate": "varimax"}),
        (6, {"clip": 50}),
        (6, {"clip": 50, "detrend": False}),
    ],
)
def test_an_inexact_update_states_its_error(lon, options):
    maps, options = field(lon=lon), MONTHLY | options
    with pytest.warns(AccuracyWarning):
        model = bigsvd.pca(maps[:60], rank=3, **options).update(maps[60:66])
    expected = bigsvd.pca(maps[:66], rank=3, **options | {"method": "tsqr"}).singular_values
    assert 1e-6 < max(abs(model.singular_values / expected - 1)) < model.diagnostics.error < 1


def test_rows_with_no_times_go_by_position():
    x = flat(field())
    model = bigsvd.pca(x[:40], rank=3, detrend=True).update(x[40:])
    assert_allclose(model.singular_values, leading(detrend(x, axis=0)))
    assert_allclose(np.linalg.norm(model.transform(x).to_numpy(), axis=0), model.singular_values)
    with pytest.raises(ParameterError, match="72 rows with no times"):
        model.transform(x[:5])


def test_a_numeric_time_is_used_with_its_units():
    maps = field()[np.r_[:20, 50:72]]
    maps["time"] = ("time", np.r_[:20, 50:72], {"units": "months since 1960"})
    model = bigsvd.pca(maps, rank=3, detrend=True)
    residuals = maps - xr.polyval(maps.time, maps.polyfit("time", 1).polyfit_coefficients)
    assert_allclose(model.singular_values, leading(flat(residuals)))
    maps.time.attrs["units"] = "months since 1980"
    with pytest.raises(ParameterError, match="months since 1960"):
        model.transform(maps)


def test_an_update_keeps_the_normals_of_the_base(caplog):
    maps = field()
    model = bigsvd.pca(maps[:30], rank=3, anomaly="month", base="2015..2018")
    normals = [x.preparation.steps[0].state["normals"] for x in (model, model.update(maps[30:]))]
    assert_array_equal(*normals)
    assert "covers only 30 rows of the DataArray 'sst', from 2015 to 2017" in caplog.text
    assert "18 new rows are in base=2015..2018" in caplog.text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"base": "2015..2016"}, "base needs anomaly"),
        ({"anomaly": "month", "base": "1961..1990"}, "holds no row.*2015-01-01"),
        ({"anomaly": "month", "base": "2015-01..2015-06"}, "month 7.*choose a base"),
    ],
)
def test_a_base_that_does_not_fit_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        bigsvd.pca(field(), rank=2, **options)


def test_a_row_that_lacks_its_date_is_refused():
    maps = field()
    with pytest.raises(ParameterError, match="date for every row"):
        bigsvd.pca(maps.assign_coords(time=maps.time.shift(time=1)), rank=2, detrend=True)
