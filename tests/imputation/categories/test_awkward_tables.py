"""Tables whose time, places or categories are not where the usual table has them."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import bigsvd
from bigsvd.errors import InputError
from bigsvd.execution.context import budget_for
from bigsvd.imputation.timeline.arranging import arrange
from bigsvd.options.imputing import ImputeOptions

QUICK = {"method": "gaussian", "workers": 1}


def regions(countries, years=1):
    """Return a table with some gaps, in which the numbers follow from the region."""
    random, country = np.random.default_rng(0), np.arange(countries).repeat(years)
    numbers = 10.0 * (country % 3)[:, None] + random.normal(size=(len(country), 3))
    table = pd.DataFrame(numbers, columns=["a", "b", "c"]).assign(
        region=np.array(list("xyz"), object)[country % 3], country=[f"k{x}" for x in country]
    )
    table.loc[::7, "a"] = table.loc[1::9, "region"] = np.nan
    return table.assign(year=np.tile(2000 + np.arange(years), countries)) if years > 1 else table


@pytest.mark.parametrize(("countries", "years"), [(60, 1), (6, 10)])
def test_a_country_with_no_data_is_not_filled_from_its_region(countries, years):
    table = regions(countries, years)
    empty = table.country == "k4"
    table.loc[empty, ["a", "b", "c"]] = np.nan
    result = bigsvd.impute(table, workers=1)
    again = bigsvd.impute(table, model=result.model)
    for filled in (result.to_frame(), again.to_frame(), result.to_frame(result.model.fill(table))):
        assert_frame_equal(filled[empty], table[empty])
        assert filled[~empty].notna().all(axis=None)
    for found in (result.diagnostics, again.diagnostics):
        assert found.gaps == table[~empty].isna().sum().sum()
        assert found.kept_gaps == table[empty].isna().sum().sum()
    asked = bigsvd.impute(table, model=result.model, ordered=True).to_frame()
    np.testing.assert_allclose(asked.b[empty & table.region.notna()], 10, atol=2)


def test_other_rows_with_only_categories_are_filled_from_them():
    for table in (regions(60).rename(columns={"country": "name"}), regions(6, 10)):
        table.loc[11, ["a", "b", "c"]] = np.nan
        filled = bigsvd.impute(table, **QUICK).to_frame()
        assert abs(filled.b[11] - 10 * "xyz".index(table.region[11])) < 2


@pytest.mark.parametrize("ending", ["", "csv", "parquet"])
def test_text_that_columns_names_is_a_category(tmp_path, ending):
    given = table = regions(60)
    if ending:
        getattr(table, f"to_{ending}")(given := tmp_path / f"in.{ending}", index=False)
    result = bigsvd.impute(given, columns=["region", "b"], **QUICK)
    assert result.filled.columns == ["b"]
    assert result.to_frame().region.tolist() == list("xyz") * 20
    assert result.to_frame().a.isna().equals(table.a.isna())
    with pytest.raises(InputError, match="region"):
        bigsvd.read(given, columns=["region", "b"])


def test_a_mask_in_zarr_marks_the_filled_levels(tmp_path):
    result = bigsvd.impute(table := regions(60), **QUICK)
    result.mask.write(tmp_path / "mask.zarr")
    stored = bigsvd.read(tmp_path / "mask.zarr")
    np.testing.assert_array_equal(stored.labels.region_filled, table.region.isna())
    np.testing.assert_array_equal(stored.to_numpy(), table[["a", "b", "c"]].isna())


def steps_of(**columns):
    data = bigsvd.read(pd.DataFrame(columns).assign(a=1.0)).data
    timeline = arrange(data, ImputeOptions(), budget_for())
    return np.asarray(timeline.steps).tolist(), timeline.order.known


def test_a_column_of_numbers_is_the_time_only_if_it_looks_like_a_clock():
    random = np.random.default_rng(0)
    steps = random.permutation(np.delete(np.arange(50), [7, 8, 30]))
    assert steps_of(time=steps * 0.5) == (steps.tolist(), True)
    both = steps_of(t=np.tile(steps, 2), unit=np.repeat(["u", "v"], 47))
    assert both == ([*steps, *steps + 50], True)
    for durations in (random.exponential(size=47), random.integers(1, 20, 47)):
        assert steps_of(time=durations) == (list(range(47)), False)


def test_shuffled_rows_are_filled_along_a_numeric_time_and_so_are_new_ones():
    random = np.random.default_rng(0)
    truth = pd.DataFrame({"time": np.arange(200) / 2, "a": random.normal(size=200).cumsum()})
    table = truth.assign(a=truth.a.mask(random.random(200) < 0.2))
    old, new = (x.sample(frac=1, random_state=0) for x in (table[:160], table[160:]))
    result = bigsvd.impute(old, workers=1)
    filled = pd.concat([result.to_frame(), bigsvd.impute(new, model=result.model).to_frame()])
    assert result.filled.columns == ["time", "a"]
    assert (filled.a - truth.a)[table.a.isna()].std(skipna=False) < 1.2


def test_dates_that_fit_both_ways_follow_the_order_of_the_rows_or_are_reported(caplog):
    days = pd.to_datetime(["2021-01-09", "2021-02-03", "2021-03-11", "2021-06-01", "2021-07-05"])
    for layout in ("%d/%m/%Y", "%m/%d/%Y"):
        assert steps_of(date=days.strftime(layout)) == steps_of(date=days)
    steps_of(date=[f"01/{x:02}/2021" for x in range(1, 13)])  # Days or months, they are even.
    assert not caplog.records
    steps_of(date=days.strftime("%d/%m/%Y")[[1, 0, 4, 2, 3]])
    assert "both day first and month first" in caplog.text


def test_the_only_gap_of_an_undated_series_is_filled_though_it_is_long():
    series = np.sin(np.arange(200)[:, None] ** 1.5 / 150 + [0, 1])
    series[60:130] = np.nan
    assert np.isfinite(bigsvd.impute(series, workers=1).filled.to_numpy()).all()


def test_a_series_of_summer_fills_a_far_frost_but_ignores_markers():
    truth = np.sin(np.arange(300) / 9) + np.where(np.arange(300) < 200, 20, -8)
    log = pd.DataFrame({"air": truth.copy()}, pd.date_range("2026-01-01", periods=300))
    log.iloc[5::7] = np.nan
    model = bigsvd.impute(log[:200], workers=1).model
    frost = bigsvd.impute(log[210:290], model=model)
    np.testing.assert_allclose(frost.filled.to_numpy()[:, 0], truth[210:290], atol=1)
    assert (frost.diagnostics.error < 1, frost.diagnostics.wild_cells) == (True, 0)
    broken = bigsvd.impute(log[200:230] * 0 - 9999, model=model)
    assert broken.diagnostics.wild_cells == log[200:230].count().sum()
    assert np.isnan(bigsvd.impute(log[290:] * np.nan, model=model).diagnostics.error)
