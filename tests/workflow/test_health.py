"""The checks in a pipeline: their levels, their history, the metrics, the report and ``init``."""

import re
from html import escape

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from prometheus_client.parser import text_string_to_metric_families

import bigsvd
from bigsvd.cli import main
from bigsvd.errors import CheckError, InputError
from bigsvd.workflow.status import sensor_health
from tests.workflow.project import day

CHECKED = """
    output: out
    checks: true
    stages:
      model: {use: pca, input: in/, rank: 2, update: true}
"""
ODD = 'c"} 1 <b>$\\x$'
DAYS = 8


def readings(number):
    rng = np.random.default_rng(number)
    cells = 50 + rng.normal(size=(24, 1)) * [3, 2, -2, 1, 4] + 0.3 * rng.normal(size=(24, 5))
    return pd.DataFrame(cells, columns=["a", "b", ODD, "d", "e"])


def put(project, number, **changes):
    (project.folder / "in").mkdir(exist_ok=True)
    table = readings(number).assign(**changes)
    table.to_csv(project.folder / f"in/{day(number)}.csv", index=False)


def in_grams(table):
    return table["b"] * 1000


def metrics(path):
    """Return each sample by its name and the values of its labels, other than the pipeline."""
    samples = (x for y in text_string_to_metric_families(path.read_text()) for x in y.samples)
    found = {}
    for x in samples:
        del x.labels["pipeline"]
        found[x.name.removeprefix("bigsvd_"), *x.labels.values()] = x.value
    return found


@pytest.fixture
def fed(project):
    for number in range(DAYS):
        put(project, number)
    return project.write(CHECKED)


def test_a_grave_fault_stops_until_it_is_accepted_once_and_a_rollback_forgets_that(fed):
    assert fed.run().warnings == []
    put(fed, DAYS, b=in_grams)
    result = fed.cli("run")
    assert result.exit_code == 3
    assert f"on {day(DAYS)}, 1 sensor is rescaled: 'b' by 1e+03" in result.stderr
    found = metrics(fed.out / "metrics.prom")
    assert (found["run_success",], found["run_exit_code",]) == (0, 3)
    assert found["sensor_state", "b", "rescaled"] == found["run_faults", "rescaled"] == 1
    assert found["sensor_score", "b"] > 1 > found["sensor_score", ODD]
    assert fed.model().n_rows == 24 * DAYS
    fed.run(accept=True)
    put(fed, DAYS + 1, b=in_grams)
    assert [(x.kind, x.sensors, x.stops) for x in fed.run().faults] == [("rescaled", ["b"], False)]
    for _ in range(2):
        fed.cli("rollback")
    assert sensor_health(fed.path)["days"][-1] == str(day(DAYS - 1))
    with pytest.raises(CheckError, match="rescaled"):
        fed.run(release="all")


def test_a_warning_publishes_and_a_correction_takes_its_days_place_in_the_history(fed):
    fed.edit("update: true", "update: true, warn: {mean_shift: 0.001}")
    fed.write(fed.path.read_text() + "  report: {use: report, model: model}\n")
    fed.run()
    put(fed, DAYS, **{ODD: 50.0})
    record = fed.run()
    assert record.status == "published"
    assert record.warnings[0] == f"on {day(DAYS)}, 1 sensor is stuck: {ODD!r} at 50"
    assert "model: mean_shift is" in record.warnings[1]
    assert record.warnings[0] in fed.cli("status").stdout
    page = (fed.out / "latest/report.html").read_text()
    assert "1 of 5 sensors had a fault" in page
    assert escape("<b>") in page
    assert "<b>$" not in page
    assert fed.run().status == "unchanged"
    assert metrics(fed.out / "metrics.prom")["sensor_healthy", ODD] == 0
    fed.edit("  report: {use: report, model: model}\n", "")
    put(fed, DAYS)
    fed.run()
    assert sensor_health(fed.path)["states"] == [["ok"] * 5] * (DAYS + 1)


@pytest.mark.filterwarnings("ignore::bigsvd.errors.AccuracyWarning")
def test_an_outage_in_a_feed_that_often_has_them_warns_once_it_lasts(fed):
    for number, sensor in enumerate("abe"):
        put(fed, number, **{sensor: np.nan})
    fed.edit("rank: 2", "rank: 2, gaps: mean")
    fed.run()
    nights = []
    for number in range(DAYS, DAYS + 3):
        put(fed, number, d=np.nan)
        record = fed.run()
        nights.append(([x.kind for x in record.faults], any("dead" in x for x in record.warnings)))
    assert nights == [(["dead"], False), (["dead"], True), ([], False)]


def test_checks_that_are_added_later_learn_from_the_input_and_take_levels(fed):
    fed.run(params={"checks": False})
    put(fed, DAYS, b=in_grams, d=50.0)

    def trial(checks):
        record = fed.run(params={"checks": checks}, publish=False)
        return {x.kind: x.stops for x in record.faults}

    assert trial("warn") == {"rescaled": False, "stuck": False}
    assert trial({"skip": ["b", "stuck"]}) == {}
    with pytest.raises(CheckError, match="stuck: 'd'"):
        trial({"stop": ["stuck"], "warn": ["rescaled"]})
    with pytest.raises(InputError, match="no fault 'stick'"):
        trial({"stop": ["stick"]})


def test_a_first_fit_warns_of_its_bad_days_and_a_refit_judges_its_new_ones(fed):
    put(fed, 3, b=in_grams)
    assert [(x.day, x.kind, x.stops) for x in fed.run().faults] == [(day(3), "rescaled", False)]
    put(fed, DAYS, e=-9999.0)
    with pytest.raises(CheckError, match="stuck: 'e' at -9999"):
        fed.run(refit=True)
    assert fed.model().n_rows == 24 * DAYS


def test_metrics_go_where_they_are_asked_for_but_replace_no_other_file(project):
    project.write("mine", "taken.prom")
    project.run(params={"metrics": str(project.folder / "taken.prom")})
    assert (project.folder / "taken.prom").read_text() == "mine"
    project.write(project.path.read_text() + "metrics: collected/job.prom\n").run()
    found = metrics(project.folder / "collected/job.prom")
    assert found["run_status", "unchanged"] == found["run_success",] == 1
    assert found["stage_measure", "rank", "model"] == 2


def test_init_plans_for_gaps_among_many_sensors_but_not_in_other_wide_rows(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    times = pd.date_range(day(0), periods=4, freq="h")
    for name, index in (("sensors", times), ("vectors", list("wxyz"))):
        (project.folder / name).mkdir()
        table = pd.DataFrame(np.arange(4.0 * 201).reshape(4, -1), index).add_prefix("c")
        table.to_csv(f"{name}/{day(0)}.csv")
        CliRunner().invoke(main, ["init", name], catch_exceptions=False)
        text = (project.folder / f"pipelines/{name}.yaml").read_text()
        assert ("use: impute" in text) == (name == "sensors")


def test_init_on_dated_files_writes_a_nightly_job(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    for number in range(3):
        put(project, number, **{"f": np.arange(24.0)} if number else {})
    project.save("2026-05-05/x.npy", readings(0).to_numpy())
    for path, name in (("in", "daily"), ("in/*.csv", "globbed"), ("2026-05-05", "plain")):
        CliRunner().invoke(main, ["init", path, "--name", name], catch_exceptions=False)
        text = (project.folder / f"pipelines/{name}.yaml").read_text()
        assert ("update: true" in text) == ("checks: true" in text) == (name != "plain")
    text = (project.folder / "pipelines/daily.yaml").read_text()
    project.write(re.sub("  report: .*", "", text), "pipelines/daily.yaml")
    quick = {"filled.method": "mean"}
    bigsvd.run("pipelines/daily.yaml", params=quick)
    put(project, 3, d=np.nan, f=np.arange(24.0))
    record = bigsvd.run("pipelines/daily.yaml", params=quick)
    assert (record.new_days, [x.kind for x in record.faults]) == ([day(3)], ["dead"])
    assert bigsvd.read("results/daily/filled").shape == (96, 6)
