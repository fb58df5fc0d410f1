"""Choosing by coordinates, and matching grids. xarray and pandas give the answers."""

import numpy as np
import pandas as pd
import pytest

import bigsvd
from bigsvd.errors import InputError

xr = pytest.importorskip("xarray")


def field(time=None, lon=None, name="sst", units="degC"):
    time = pd.date_range("2015", periods=30, freq="MS") if time is None else time
    lon = np.arange(0.0, 360, 30) if lon is None else lon
    cells = np.random.default_rng(0).normal(size=(len(time), 4, len(lon)))
    coords = {"time": time, "lat": [-60.0, 0, 30, 60], "lon": lon}
    return xr.DataArray(cells, coords, name=name, attrs={"units": units})


def mirrored(maps):
    """The same maps with latitudes from north to south and longitudes from -180."""
    lon = ((maps.lon + 180) % 360 - 180).astype("f4")
    return maps.assign_coords(lon=lon).sortby("lon").isel(lat=slice(None, None, -1))


def chosen(labels, condition):
    frame = pd.DataFrame({"cell": np.arange(len(labels)) + 0.5}, labels.rename("key"))
    return bigsvd.read(frame, where=f"key={condition}").to_numpy()[:, 0].astype(int).tolist()


@pytest.mark.parametrize("calendar", ["standard", "noleap", "360_day"])
@pytest.mark.parametrize(
    "dates",
    [
        "2015..2016",
        "2015",
        "2015-02",
        "2015-12..2016-01",
        "2015-06..2015",
        "2015-01-03..2015-01-28",
        "2015-01-02..2015-01-03T02",
        "20150102",
        "2016..",
        "..2015-03",
    ],
)
def test_a_range_of_dates_includes_its_last_period(calendar, dates):
    maps = field(xr.date_range("2014-12-25", periods=900, freq="1230min", calendar=calendar), [0])
    low, dots, high = dates.partition("..")
    expected = maps.sel(time=slice(low or None, (high if dots else low) or None))
    for value in (maps, maps[::-1]):
        got = bigsvd.read(value, where=f"time={dates}").to_xarray()
        xr.testing.assert_equal(got.sortby("time"), expected)


@pytest.mark.parametrize("calendar", ["standard", "360_day"])
def test_dates_in_a_file_may_come_in_either_order(calendar, tmp_path):
    field(xr.date_range("2015", periods=36, freq="MS", calendar=calendar)).to_netcdf(
        tmp_path / "a.nc"
    )
    for dates in ("2015..2016", "2016..2015", "1000..2016-12-31"):
        assert len(bigsvd.read(tmp_path / "a.nc", where=f"time={dates}")) == 24
    with pytest.raises(InputError, match="not a value of time"):
        bigsvd.read(tmp_path / "a.nc", where="time=2015-13")


@pytest.mark.parametrize(
    ("low", "high"),
    [("2024-10-27", "2024-10-27"), ("2024-10-26T22:00Z", "2024-10-27T03:00Z"), ("2024", "2024-10")],
)
def test_dates_are_read_in_the_labels_time_zone(low, high):
    times = pd.date_range("2024-10-25", periods=200, freq="h", tz="Europe/Oslo")
    assert chosen(times, f"{low}..{high}") == pd.Series(range(200), times)[low:high].tolist()


@pytest.mark.parametrize(
    ("labels", "condition", "rows"),
    [
        (pd.Index([5, 250, 900]), "200..", [1, 2]),
        (pd.Index([5, 250, 900]), "..250", [0, 1]),
        (pd.Index([5, 250, 900]), "250..0", [0, 1]),
        (pd.Index([-1, 0, 1]), "0..", [1, 2]),
        (pd.Index([2**60, 2**60 + 1]), str(2**60 + 1), [1]),
        (pd.Index([0.1, 0.2, 0.3, np.nan], dtype="f4"), "0.2..0.3", [1, 2]),
        (pd.Index([1, None, 3], dtype="Int64"), "..5", [0, 2]),
        (pd.CategoricalIndex([1, 2, 10]), "2..", [1, 2]),
        (pd.to_timedelta([1, 2, 3], "D"), "36h..", [1, 2]),
        (pd.period_range("2015-11", periods=4, freq="M"), "2016", [2, 3]),
        (pd.Index(["2015-11", "2015-12", "2016-01"]), "..2015", [0, 1]),
        (pd.Index(pd.date_range("2015-12-31", periods=3).date), "2016", [1, 2]),
        (pd.Index(["a..b", "a", "b"]), "a..b", [0]),
    ],
)
def test_ranges_may_be_open_on_labels_of_any_type(labels, condition, rows):
    assert chosen(labels, condition) == rows


@pytest.mark.parametrize(
    ("condition", "east"),
    [
        ("-80..20", [0, 300, 330]),
        ("330..30", [0, 30, 330]),
        ("150..-150", [150, 180, 210]),
        ("180..240", [180, 210, 240]),
        ("-30", [330]),
        ("360", [0]),
        ("-180..180", range(0, 360, 30)),
        ("280..", [300, 330]),
    ],
)
def test_longitudes_wrap_in_either_convention(condition, east):
    for maps in (field(), mirrored(field())):
        got = bigsvd.read(maps, columns=[f"lon={condition}", "lat=10..-10"]).to_xarray()
        got = got.sortby(got.lon % 360)
        np.testing.assert_array_equal(got, field().sel(lat=[0], lon=list(east)))


def test_a_longitude_is_known_by_its_units_and_its_float32_ends_are_kept():
    maps = field(lon=np.array([0, 0.1, 0.2, 359.8, 359.9], "f4")).rename(lon="x")
    assert bigsvd.read(maps, columns="x=-0.1..0.1").shape[1] == 4 * 2
    maps.x.attrs["units"] = "degrees_east"
    assert bigsvd.read(maps, columns="x=-0.1..0.1").shape[1] == 4 * 3


def curvilinear(maps):
    lat, lon = (x.variable for x in xr.broadcast(maps.lat, maps.lon))
    coords = {"lat": (("y", "x"), lat.values), "lon": (("y", "x"), lon.values)}
    return xr.DataArray(maps.values, coords, ("time", "y", "x"))


@pytest.mark.parametrize("columns", [None, ["lon=-80..40", "lat=0.."]])
@pytest.mark.parametrize("form", [lambda maps: maps, curvilinear])
def test_grids_match_whatever_their_direction_and_convention(form, columns):
    maps = field(lon=np.arange(0.1, 360, 30))
    first, second = (bigsvd.read(form(x), columns=columns) for x in (maps, mirrored(maps)))
    cells = first.to_numpy()
    np.testing.assert_array_equal(bigsvd.read([first, second]).to_numpy(), np.vstack([cells] * 2))
    model = bigsvd.pca(first, rank=2)
    scores = (cells - cells.mean(0)) @ model.components.T
    np.testing.assert_allclose(model.transform(second).to_numpy(), scores, atol=1e-9)


@pytest.mark.parametrize("form", [lambda maps: maps, curvilinear])
def test_a_shifted_grid_is_refused(form):
    with pytest.raises(InputError, match="put both on one grid"):
        bigsvd.read([form(field()), form(field(lon=np.arange(0.01, 360, 30)))])


def test_files_stack_only_if_they_measure_the_same_thing():
    unstated = field().rename(None).drop_attrs()
    both = bigsvd.read([unstated, field(), field(units="deg C")]).data.quantity
    assert (both.name, both.units) == ("sst", "degC")
    with pytest.raises(InputError, match=r"units 'K', but .* has 'degC'"):
        bigsvd.read([unstated, field(), field(units="K")])
    with pytest.raises(InputError, match=r"variable 'air', but .* has 'sst'"):
        bigsvd.read([unstated, field(), field(name="air")])


def test_dates_of_two_calendars_are_refused():
    with pytest.raises(InputError, match="has time in 'the 360_day calendar'"):
        bigsvd.read([field(), field(xr.date_range("2020", periods=3, calendar="360_day"))])


def test_row_labels_in_other_units_are_refused():
    first, second = field(np.arange(3.0)), field(np.arange(3.0))
    first.time.attrs["units"], second.time.attrs["units"] = "months since 1960", "months since 1970"
    with pytest.raises(InputError, match="has time in 'months since 1970'"):
        bigsvd.read([first, second])
