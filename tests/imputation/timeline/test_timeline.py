"""Where ``arrange`` puts each row. The expected steps are those that the rows were made from."""

from typing import Any

import cftime
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bigsvd
from bigsvd.errors import BudgetError, ParameterError
from bigsvd.execution.context import budget_for
from bigsvd.imputation.timeline.arranging import arrange
from bigsvd.imputation.timeline.timeline import Timeline
from bigsvd.options.imputing import ImputeOptions
from bigsvd.options.running import RunOptions

KEPT = np.delete(np.arange(120), [5, 30, 31, 32, 77])
"""The steps that have a row."""
SHUFFLED = np.random.default_rng(0).permutation(KEPT)


def timeline_of(table: Any, memory: int | None = None, **options: Any) -> Timeline:
    if isinstance(table, dict):
        size = len(next(iter(table.values())))
        table = pd.DataFrame({"a": np.arange(size) + 0.5, "b": 1.0}).assign(**table)
    budget = budget_for(RunOptions(memory=memory))
    found = arrange(bigsvd.read(table).data, ImputeOptions(**options), budget)
    assert found is not None
    return found


def cells(source: Any) -> np.ndarray[Any, Any]:
    return np.array(source.read(source.all_rows, source.all_columns))


def dates(step: str, start: str = "2021-03-01", count: int = 120, **zone: Any) -> pd.DatetimeIndex:
    return pd.date_range(start, periods=count, freq=step, **zone)


def model_days(calendar: str) -> Any:
    return cftime.num2date(np.arange(120), "days since 2000-02-01", calendar)


HOURS, DAYS, MONTHS = dates("h"), dates("D"), dates("MS")
OPENING = dates("30min", count=3000).to_series().between_time("09:30", "15:30").index
LABELS: dict[str, tuple[dict[str, Any], tuple[int, ...]]] = {
    "hours": ({"when": HOURS}, (24, 168)),
    "clocks change": ({"when": dates("h", "2021-10-29", tz="Europe/Paris")}, (24, 168)),
    "local midnights": ({"when": dates("D", tz="America/New_York")}, (7,)),
    "text with offsets": ({"when": dates("h", "2021-10-29", tz="CET").astype(str)}, (24, 168)),
    "jitter": (
        {"when": HOURS + pd.to_timedelta(np.arange(120) * 7919 % 601 - 300, "s")},
        (24, 168),
    ),
    "milliseconds": ({"when": dates("20ms")}, ()),
    "month starts": ({"when": MONTHS}, (12,)),
    "month ends": ({"when": dates("ME")}, (12,)),
    "quarters": ({"when": dates("QS").to_period("Q")}, (4,)),
    "years": ({"when": dates("YS", "1890")}, ()),
    "weeks": ({"when": dates("W")}, (52,)),
    "business days": ({"when": dates("B")}, (5,)),
    "opening hours": ({"when": OPENING[:120]}, (13, 91)),
    "date objects": ({"when": DAYS.date}, (7,)),
    "categories": ({"when": pd.Categorical(DAYS)}, (7,)),
    "durations": ({"when": HOURS - HOURS[0]}, (24, 168)),
    "no leap years": ({"when": model_days("noleap")}, (7,)),
    "360 days": ({"when": model_days("360_day")}, (7,)),
    "date and time": (
        {"day": HOURS.strftime("%d/%m/%Y"), "at": HOURS.strftime("%H.%M.%S")},
        (24, 168),
    ),
    "date and 12 hours": ({"day": HOURS.date, "at": HOURS.strftime("%I:%M %p")}, (24, 168)),
    "date and hour": ({"date": HOURS.normalize(), "Hour": HOURS.hour}, (24, 168)),
    "year and month": ({"year": MONTHS.year, "month": MONTHS.month}, (12,)),
    "year and its name": ({"Year": MONTHS.year, "Month": MONTHS.month_name()}, (12,)),
    "year to hour": ({x: getattr(HOURS, x) for x in ("year", "month", "day", "hour")}, (24, 168)),
    "digits": ({"date": DAYS.strftime("%Y%m%d").astype(int)}, (7,)),
    "epoch": ({"timestamp": 1_600_000_000 + 10 * np.arange(120)}, ()),
    "year": ({"year": 1900 + np.arange(120)}, ()),
    "bare midnights": (
        {"when": HOURS.strftime("%m/%d/%Y %H:%M").str.removesuffix(" 00:00")},
        (24, 168),
    ),
    "hour 24": ({"when": pd.Index([f"{x:%Y-%m-%d} {x.hour + 1:02}:00" for x in HOURS])}, (24, 168)),
    "year as a date": ({"year": dates("h")}, (24, 168)),
    "1999Q1": ({"when": dates("QS").to_period("Q").astype(str)}, (4,)),
    **{
        x: ({"when": HOURS.strftime(x)}, (24, 168))
        for x in ("%d/%m/%Y %H:%M", "%m/%d/%Y %I:%M %p", "%d.%m.%y %H:%M")
    },
    **{
        x: ({"when": DAYS.strftime(x)}, (7,))
        for x in ("%B %d, %Y", "%d-%b-%y", "%m/%d/%y", "%a %d %b %Y")
    },
    **{
        x: ({"when": MONTHS.strftime(x)}, (12,))
        for x in ("%Y-%m", "%b %Y", "%YM%m", "%d/%m/%Y", "%m/%d/%Y")
    },
    "%G-W%V": ({"when": dates("W").strftime("%G-W%V")}, (52,)),
}


@pytest.mark.parametrize("case", LABELS)
def test_shuffled_rows_with_absent_times_find_their_steps(case: str) -> None:
    labels, periods = LABELS[case]
    found = timeline_of({title: x[SHUFFLED] for title, x in labels.items()})
    np.testing.assert_array_equal(found.steps, SHUFFLED)
    assert (found.order.periods, found.order.starts.tolist()) == (periods, [0])
    assert found.order.known
    assert found.order.fills_empty
    np.testing.assert_array_equal(np.flatnonzero(~found.order.absent), KEPT)  # type: ignore[operator]
    on_steps = cells(found.source)
    np.testing.assert_array_equal(on_steps[SHUFFLED], cells(found.data.source))
    assert np.isnan(np.delete(on_steps, KEPT, axis=0)).all()


def test_regular_rows_and_plain_arrays_are_used_as_they_are() -> None:
    for table in (np.ones((9, 2)), {"when": dates("min", count=70_000)}, {"when": dates("B")}):
        found = timeline_of(table)
        assert found.is_as_given
        assert found.held_bytes <= 16


def test_a_long_pause_cuts_the_series_and_keeps_the_phase() -> None:
    found = timeline_of({"when": dates("h", count=50).append(dates("h", "2022-01-01 05:00", 50))})
    assert found.is_as_given
    assert found.order.starts.tolist() == [0, 50]
    assert (found.order.clock % 24).tolist() == [0, 5]  # type: ignore[operator, union-attr]


def test_uneven_rows_are_spaced_by_their_intervals() -> None:
    seconds = np.cumsum(np.random.default_rng(0).exponential(100, 2000))
    found = timeline_of({"when": pd.to_datetime(seconds, unit="s")})
    assert np.corrcoef(np.diff(found.steps), np.diff(seconds))[0, 1] > 0.98
    assert np.diff(found.steps).min() == 1
    assert found.source.shape[0] < 4 * 2000


def test_a_stray_second_reading_shares_its_step() -> None:
    rows = np.array([0, 1, 2, 2, *range(3, 20)])
    found = timeline_of({"when": HOURS[rows], "b": np.where(np.arange(21) == 2, np.nan, 7)})
    np.testing.assert_array_equal(found.steps, rows)
    np.testing.assert_array_equal(cells(found.source)[2], [3, 7])


def test_rows_that_share_coarse_dates_keep_their_order() -> None:
    found = timeline_of({"date": HOURS.normalize()})
    assert found.is_as_given
    assert found.order.periods == (24,)
    assert not found.order.known


def test_a_row_with_no_date_stands_alone() -> None:
    found = timeline_of({"when": HOURS[:20].where(np.arange(20) != 4)})
    assert list(found.steps) == [0, 1, 2, 3, 20, *range(5, 20)]
    assert found.order.starts.tolist() == [0, 20]


def panel(interleaved: bool) -> tuple[Any, Any]:
    """Return the series and the step of each row, for 4 series of 30 steps."""
    rows = np.arange(120)
    return (rows % 4, rows // 4) if interleaved else (rows // 30, rows % 30)


@pytest.mark.parametrize("interleaved", [False, True])
def test_series_are_found_from_the_labels_that_explain_repeated_times(interleaved: bool) -> None:
    series, step = panel(interleaved)
    weather = np.random.default_rng(0).choice(["rain", "sun", "fog"], 120)
    one = {"weather": weather, "place": np.array(list("dbca"))[series]}
    two = {"x": np.array(list("ab"))[series // 2], "y": np.array(list("uv"))[series % 2]}
    late = pd.to_timedelta(7 * series + step % 3, "s")  # No two rows then share a time.
    for labels, titles, times in ((one, ["place"], 0), (two, ["x", "y"], 0), (one, ["place"], 1)):
        found = timeline_of({"when": HOURS[step] + late * times, **labels})
        assert found.found.series_titles == titles
        assert found.order.starts.tolist() == [0, 30, 60, 90]
        np.testing.assert_array_equal(found.steps, 30 * series + step)


def test_stacked_series_with_no_label_are_cut_where_time_goes_back() -> None:
    found = timeline_of({"when": HOURS[panel(False)[1]]})
    assert found.order.starts.tolist() == [0, 30, 60, 90]


def test_series_may_name_a_column_of_numbers() -> None:
    series, step = panel(True)
    found = timeline_of({"when": HOURS[step], "shop": series}, series="shop")
    np.testing.assert_array_equal(found.steps, 30 * series + step)
    with pytest.raises(ParameterError, match="did you mean 'shop'"):
        timeline_of({"when": HOURS[step], "shop": series}, series="shops")


def test_a_label_that_only_describes_the_rows_makes_no_series() -> None:
    weather = np.random.default_rng(0).choice(["rain", "sun"], 12).repeat(10)
    assert timeline_of({"when": HOURS, "weather": weather, "id": np.arange(120)}).is_as_given


def test_empty_rows_are_filled_only_where_they_may_be_times() -> None:
    countries = {"country": [f"c{i}" for i in range(30)]}
    assert not timeline_of(countries).order.fills_empty
    assert timeline_of(countries, ordered=True).order.fills_empty
    codes = {"code": [str(x) + "A" for x in range(1990, 2020)]}
    assert not timeline_of(codes).order.fills_empty
    assert timeline_of(pd.DataFrame(np.ones((30, 2))).iloc[5:]).order.fills_empty
    maps = xr.DataArray(np.ones((4, 5, 3)), dims=("y", "x", "time"))
    assert not timeline_of(bigsvd.read(maps, rows=["y", "x"])).order.fills_empty
    assert timeline_of(bigsvd.read(maps, rows="time")).order.fills_empty


def test_many_shuffled_rows_are_sorted_through_scratch_space() -> None:
    order = np.random.default_rng(0).permutation(100_000)
    table = {"when": dates("min", count=100_000)[order], "b": order * 1.0}
    found = timeline_of(table, memory=8_000_000)
    assert not found.source.layout.resident
    np.testing.assert_array_equal(cells(found.source)[:, 1], np.arange(100_000))
    back = found.back(found.source, budget_for(RunOptions(memory=8_000_000)))
    np.testing.assert_array_equal(
        back.read(slice(500, 70_000), slice(1, 2))[:, 0], order[500:70_000]
    )
    with pytest.raises(BudgetError, match="sorting the rows"):
        timeline_of(table, memory=2_000_000, ordered=True)


@pytest.mark.parametrize("seed", [*range(8), 102])
def test_any_mess_keeps_series_apart_and_time_in_order(seed: int, monkeypatch: Any) -> None:
    for module in ("labels", "arranging"):  # The rows then come in many spans.
        monkeypatch.setattr(f"bigsvd.imputation.timeline.{module}.LABELS_AT_ONCE", 64)
    random = np.random.default_rng(seed)
    strides = random.choice([0, 1, 2, 7, 500], 300, p=random.dirichlet([1, 20, 2, 1, 0.5]))
    hours = np.where(random.random(300) < 0.02 * (seed % 2), np.nan, strides.cumsum() % 4000)
    table = pd.DataFrame(
        {"when": pd.to_datetime(hours, unit="h"), "k": random.integers(3, size=300)}
    )
    table = table.sort_values(["k", "when"]) if seed % 3 else table
    found = timeline_of({x: table[x].to_numpy() for x in table}, series="k")
    table["step"] = np.asarray(found.steps)
    table["run"] = found.order.series_of(table.step.to_numpy())
    for _, run in table.sort_values(["step", "when"]).groupby("run"):
        assert run.k.nunique() == 1
        assert run.when.is_monotonic_increasing or len(run) == 1
    assert (table.groupby("step").when.nunique(dropna=False) == 1).all()
    means = pd.Series(np.arange(300) + 0.5).groupby(table.step.to_numpy()).transform("mean")
    np.testing.assert_array_equal(cells(found.back(found.source, budget_for()))[:, 0], means)
