"""Odd nights, and whether the command that a failed run suggests gets past them."""

import shutil
from datetime import date, timedelta

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bigsvd
from tests.workflow.project import day, singular_values
from tests.workflow.test_events import SENSORS, follow, put, table


@pytest.fixture
def job(project):
    put(project, 0, table(0))
    project.write(SENSORS).run()
    return project


def suggestions(project):
    assert project.cli("run").exit_code
    failure = project.json("status")["runs"][-1]["failure"]
    return [failure["next_command"], *failure["other_commands"]]


def test_a_failed_day_that_is_after_today_can_be_accepted(job):
    (table(1) + 100).to_csv(job.folder / f"in/{date.today() + timedelta(2)}.csv")
    assert follow(job, suggestions(job)[1]) == 0
    assert job.model().n_rows == 96


def test_a_day_with_no_readings_can_be_accepted(job):
    job.edit("method: gaussian", "method: gaussian, expect: {gaps: 0.9}")
    put(job, 1, table(1) * np.nan)
    assert follow(job, suggestions(job)[1]) == 0
    assert_allclose(job.model().singular_values, singular_values(table(0).to_numpy(), 2))


def test_days_are_read_together_after_a_new_label_is_accepted(job):
    put(job, 1, table(1).assign(site="x"))
    assert follow(job, suggestions(job)[1]) == 0
    for name in ("filled", "scores"):
        labels = bigsvd.read(job.out / name).data.rows.frame()
        assert labels["site"].fillna("").tolist() == [""] * 48 + ["x"] * 48
        assert labels["time"].tolist() == [*table(0).index, *table(1).index]


def test_a_lost_model_is_refitted(job):
    shutil.rmtree((job.out / "latest/model.zarr").resolve())
    put(job, 1, table(1))
    assert follow(job, suggestions(job)[0]) == 0
    assert job.model().n_rows == 96


def test_a_late_file_with_no_date_in_its_name_goes_to_the_day_of_its_rows(job):
    job.write("[.ShellClassInfo]", "in/desktop.ini")
    table(1).to_csv(job.folder / "in/resent.csv")
    assert job.run().new_days == [day(1)]
    assert job.partitions() == [str(day(0)), str(day(1))]


@pytest.mark.parametrize("features", ["", ", features: 3"])
def test_a_refit_with_anomalies_scores_the_months_that_have_left_the_window(nightly, features):
    nightly.edit('"in/*.npy"', "in/")
    nightly.edit("rank: 3", f"rank: 2, anomaly: month, window: 5{features}")
    days = [table(0), table(40) * [1, 1, 1, 9, 1]]
    for number, rows in zip((0, 40), days, strict=True):
        put(nightly, number, rows)
        nightly.run()
    nightly.run(refit=True)
    axes = bigsvd.load(nightly.out / "latest/model.axes.zarr")
    anomalies = pd.concat([x - x.mean() for x in days])[axes.columns.headings()]
    assert_allclose(nightly.read("scores"), anomalies @ axes.components.T, atol=1e-9)


@pytest.mark.parametrize("steps", ["clip: 1000", "detrend: true"])
def test_a_new_month_is_scored_after_a_refit_has_chosen_other_features(nightly, steps):
    nightly.edit('"in/*.npy"', "in/")
    nightly.edit("rank: 3", f"rank: 2, anomaly: month, window: 5, features: 3, {steps}")
    first, later = table(0), table(40) * [1, 1, 1, 9, 1]
    for number, rows in (0, first), (40, later):
        put(nightly, number, rows)
        nightly.run()
    axes = bigsvd.load(nightly.out / "latest/model.axes.zarr")
    kept = axes.columns.headings()
    assert kept != nightly.model().columns.headings()
    anomalies = (later - later.mean())[kept]
    if "detrend" in steps:
        old, new = ((x.index - first.index.mean()).total_seconds() for x in (first, later))
        anomalies -= np.outer(new, np.polyfit(old, first[kept], 1)[0])
    assert_allclose(nightly.read("scores")[48:], anomalies @ axes.components.T, atol=1e-7)
