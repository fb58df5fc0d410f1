"""The statistics that name a sensor's fault, on arrays."""

from datetime import date
from functools import cache

import numpy as np
import pandas as pd
import pytest

import bigsvd
from bigsvd.decompose.drift import departures
from bigsvd.workflow.health.history import History
from bigsvd.workflow.health.judge import Judge
from bigsvd.workflow.health.predictor import Predictor
from bigsvd.workflow.health.sampling import sampled
from tests.known import data_file
from tests.workflow.project import day

MIXING = np.random.default_rng(0).normal(size=(3, 12))
SIZES = np.tile([10.0, 100, 1000], 4)


def air(seed, weather=None):
    """A day of 4 stations with 3 skewed readings each, which all rise and fall with the weather."""
    rng = np.random.default_rng(seed)
    level = 0.7 * rng.normal() if weather is None else weather
    cells = level + 0.3 * rng.normal(size=(24, 3)) @ MIXING + 0.1 * rng.normal(size=(24, 12))
    return np.where(rng.random((24, 12)) < 0.03, np.nan, SIZES * np.exp(cells))


def as_day(cells):
    return sampled(bigsvd.read(cells).data, date(2026, 1, 1))


def judge_of(days):
    history = History({day(i): as_day(x) for i, x in enumerate(days)})
    return Judge(history, history.names)


@cache
def usual():
    return judge_of(map(air, range(60)))


def found(cells, judge=None):
    judge, tonight = judge or usual(), as_day(cells)
    faults = judge.rows(day(99), tonight, None) + judge.sensors(day(99), tonight, [])
    return {x.kind: (sorted(map(int, x.sensors)), x.stops) for x in faults}


def spoiled(cells, columns, change):
    cells = cells.copy()
    cells[:, columns] = change(cells[:, columns])
    return cells


def test_each_cell_is_predicted_by_the_gaussian_conditional_on_its_rows_others():
    rng = np.random.default_rng(0)
    root, mean, rows = rng.normal(size=(6, 6)), rng.normal(size=6), rng.normal(size=(30, 6))
    covariance = root @ root.T + np.eye(6)
    rows[rng.random(rows.shape) < 0.4] = rows[0] = np.nan
    predicted, deviation = Predictor(mean, np.linalg.inv(covariance)).predict(rows)
    for i, j in np.ndindex(rows.shape):
        given = ~np.isnan(rows[i]) & (np.arange(6) != j)
        gains = np.linalg.solve(covariance[np.ix_(given, given)], covariance[given, j])
        assert predicted[i, j] == pytest.approx(mean[j] + gains @ (rows[i] - mean)[given])
        variance = covariance[j, j] - gains @ covariance[given, j]
        assert deviation[i, j] ** 2 == pytest.approx(variance)


def test_weather_is_no_fault_even_if_it_breaks_every_record():
    nights = [*map(air, range(100, 130)), air(1, weather=2.5), air(2, weather=-2.5)]
    assert [found(x) for x in nights] == [{}] * len(nights)


@pytest.mark.parametrize(
    ("columns", "change", "kind", "stops"),
    [
        ([1, 4, 7, 10], lambda x: x / 1000, "rescaled", True),
        ([5], lambda x: x * 1000, "rescaled", True),
        ([5], lambda x: x / 8, "rescaled", False),
        ([3, 4, 5], lambda x: np.nanmedian(x, axis=0), "stuck", True),
        ([4], lambda x: np.nanmedian(x, axis=0), "stuck", False),
        ([4], lambda x: -9999, "stuck", True),
        ([4], lambda x: np.nan, "dead", False),
        ([4], lambda x: x + 20_000, "shifted", True),
        ([0, 5], lambda x: x[:, ::-1], "swapped", True),
        ([4], lambda x: np.where(np.arange(24)[:, None] == 7, -9999, x), "spiking", True),
    ],
)
def test_a_fault_is_named_and_its_neighbours_are_not_blamed(columns, change, kind, stops):
    for seed in range(200, 204):
        assert found(spoiled(air(seed, weather=0), columns, change)) == {kind: (columns, stops)}


def test_a_sensor_that_often_rests_at_one_value_is_not_stuck():
    def with_rain(seed, wet):
        return np.c_[air(seed), wet * np.random.default_rng(seed).exponential(size=24)]

    judge = judge_of(with_rain(seed, seed % 3 == 0) for seed in range(40))
    assert found(with_rain(100, 0), judge) == found(with_rain(101, 2), judge) == {}
    assert found(with_rain(102, 15), judge).keys() <= {"spiking"}


def test_a_set_point_may_hold_a_new_value_all_day():
    judge = judge_of(np.c_[air(seed), np.full(24, seed % 20)] for seed in range(40))
    assert found(np.c_[air(100), np.full(24, 7.5)], judge) == {}


def test_a_coarse_sensor_may_stay_at_one_step_but_not_while_the_others_move():
    def coarse(cells):
        return spoiled(cells, [4], lambda x: 60 * np.round(x / 60))

    judge = judge_of(map(coarse, map(air, range(60))))
    calm = np.exp(0.3 * np.log(air(100, weather=0) / SIZES)) * SIZES
    assert found(spoiled(calm, [4], lambda x: 120), judge) == {}
    assert "stuck" in found(spoiled(air(100, weather=2), [4], lambda x: 720), judge)


def test_a_reading_that_is_seldom_given_is_not_dead_without_it():
    def with_gusts(seed, count):
        return np.c_[air(seed), np.where(np.arange(24) < count, air(seed + 99)[:, 0], np.nan)]

    assert found(with_gusts(100, 0), judge_of(with_gusts(seed, 4) for seed in range(30))) == {}


def test_each_station_of_a_long_table_has_its_own_sensors():
    def stacked(cells):
        times = pd.date_range(day(0), periods=24, freq="h", name="time")
        table = pd.DataFrame(cells.reshape(-1, 3), columns=["x", "y", "z"])
        table = table.assign(
            time=times.repeat(4), site=list("abcd") * 24, hour=times.hour.repeat(4)
        )
        return table.sample(frac=1, random_state=0)

    judge = judge_of(stacked(air(seed)) for seed in range(20))
    tonight = as_day(stacked(spoiled(air(100), [4], lambda x: x / 1000))).in_columns(judge.names)
    assert len(judge.names) == 12
    (fault,) = judge.sensors(day(99), tonight, [])
    assert (fault.kind, fault.sensors, fault.stops) == ("rescaled", ["y at b"], True)


def test_a_day_is_short_by_the_sizes_that_days_have_had():
    assert found(air(100)[:2]) == {"short": ([], True)}
    assert found(air(100)[:15]) == {"short": ([], False)}
    assert found(air(100)[:23]) == {}
    weekends = judge_of(air(seed)[: 8 if seed % 7 > 4 else 24] for seed in range(28))
    assert found(air(100)[:8], weekends) == {}
    assert found(air(100)[:1], weekends) == {"short": ([], True)}


def test_faults_are_found_among_many_sensors_about_zero():
    rng = np.random.default_rng(0)
    mixing = rng.normal(size=(3, 140))
    days = rng.normal(size=(16, 24, 3)) @ mixing + 0.2 * rng.normal(size=(16, 24, 140))
    night = spoiled(spoiled(days[-1], [3], lambda x: x / 1000), [100, 130], lambda x: x[:, ::-1])
    assert found(night, judge_of(days[:-1])) == {
        "rescaled": ([3], True),
        "swapped": ([100, 130], True),
    }


def test_beijings_winter_does_not_stop_a_job_that_learnt_in_autumn():
    days = np.load(data_file("impute/beijing_air.npz"))["x"].reshape(-1, 24, 72)
    judge = judge_of(days[200:290])
    assert not any(stops for x in days[290:320] for _, stops in found(x, judge).values())


def test_only_a_turn_away_from_near_equal_components_counts():
    rng = np.random.default_rng(0)
    rows = np.linalg.qr(np.c_[np.ones(50), rng.normal(size=(50, 4))])[0][:, 1:] * [10, 9, 3, 0.1]
    before = bigsvd.pca(rows, rank=3)
    assert departures(before, bigsvd.pca(rows[:, [1, 0, 2, 3]], rank=3)) == pytest.approx(
        [0, 0, 0], abs=1e-3
    )
    assert departures(before, bigsvd.pca(rows[:, [2, 1, 0, 3]], rank=3)) == pytest.approx(
        [90, 0, 90], abs=1e-3
    )
