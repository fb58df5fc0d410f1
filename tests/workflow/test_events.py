"""The ordinary events of a nightly job with an imputer, and what it keeps through them."""

import shlex
import shutil

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bigsvd
from bigsvd.errors import BigSVDError, CheckError, InputError
from bigsvd.workflow.output.disk import Disk
from bigsvd.workflow.stage_runner import StageRunner
from tests.workflow.project import day, singular_values

SENSORS = """
    output: out
    stages:
      rows: {use: read, path: in/}
      filled: {use: impute, input: rows, method: gaussian, update: true}
      model: {use: pca, input: filled, rank: 2, update: true, expect: {mean_shift: 4}}
      scores: {use: transform, model: model, input: filled, partition: date}
"""
MIXING = np.array([[3.0, 2, 1, -1, 2], [1, -1, 2, 1, 0]])


def table(number, gaps=0.0, mixing=MIXING, seed=0):
    random = np.random.default_rng([number, seed])
    cells = 10 + random.normal(size=(48, 2)) @ mixing + 0.1 * random.normal(size=(48, 5))
    cells[random.random(cells.shape) < gaps] = np.nan
    times = pd.date_range(day(number), periods=48, freq="30min", name="time")
    return pd.DataFrame(cells.round(3), times, list("abcde"))


def put(project, number, rows, folder="in"):
    path = project.folder / f"{folder}/{day(number)}.csv"
    path.parent.mkdir(parents=True, exist_ok=True)
    rows.to_csv(path)
    return path


def notes(record):
    return " | ".join(record.notes)


def assert_consistent(project):
    """The model is the PCA of the kept rows, and all their scores are on its axes."""
    filled, axes = project.read("filled"), bigsvd.load(project.out / "latest/model.axes.zarr")
    assert_allclose(project.model().singular_values, singular_values(filled, 2), rtol=1e-9)
    assert_allclose(project.read("scores"), (filled - axes.mean) @ axes.components.T, atol=1e-9)


def follow(project, command):
    return project.cli("run", *shlex.split(command)[3:]).exit_code


@pytest.fixture
def sensors(project):
    """Two days are absorbed, each with gaps."""
    for number in range(2):
        put(project, number, table(number, 0.1))
    project.write(SENSORS).run()
    return project


@pytest.fixture
def plain(nightly):
    """The same with no imputer, and so no gaps."""
    nightly.edit('"in/*.npy"', "in/")
    for number in range(2):
        put(nightly, number, table(number))
    nightly.run()
    return nightly


def test_published_rows_change_only_when_their_own_day_is_corrected(sensors):
    put(sensors, 2, table(2, 0.1))
    assert "filled has learnt" not in notes(sensors.run())
    given, before = bigsvd.read(sensors.folder / "in").to_numpy(), sensors.read("filled")
    assert_array_equal(sensors.read("filled.mask"), np.isnan(given))
    assert_array_equal(sensors.read("filled.std") > 0, np.isnan(given))
    assert_array_equal(before[~np.isnan(given)], given[~np.isnan(given)])
    put(sensors, 1, table(1, 0.2))
    with pytest.raises(CheckError, match="fewer observed cells"):
        sensors.run()
    put(sensors, 1, table(1))
    assert f"{day(1)} is replaced" in notes(sensors.run())
    assert_array_equal(sensors.read("filled"), np.vstack([before[:48], table(1), before[96:]]))
    assert_consistent(sensors)
    sensors.cli("rollback")
    (sensors.folder / f"in/{day(0)}.csv").unlink()
    sensors.run(refit=True)  # One day's input has expired, and another's is held back.
    assert_array_equal(sensors.read("filled"), before)
    assert bigsvd.load(sensors.out / "latest/model.axes.zarr").id == sensors.model().id
    assert_consistent(sensors)


def test_the_imputer_learns_a_new_relation_and_the_axes_ask_for_a_refit(sensors, monkeypatch):
    monkeypatch.setattr("bigsvd.workflow.updating.filling.RECENT_DAYS", 2)
    monkeypatch.setattr("bigsvd.workflow.updating.filling.RECENT_ROWS", 0)
    errors, mixing = [], MIXING * [-1, 1, 1, 1, 1]
    for number in range(2, 5):
        put(sensors, number, table(number, 0.1, mixing))
        record = sensors.run()
        error = sensors.read("latest/filled.zarr") - table(number, 0, mixing)
        errors.append(abs(error.to_numpy()).max())
    assert errors[0] > 3 > 1 > errors[-1]
    assert "--refit scores every day again" in notes(record)
    assert_consistent(sensors)


def test_a_new_sensor_is_kept_and_then_joins_while_a_retired_one_is_a_gap(sensors, monkeypatch):
    monkeypatch.setattr("bigsvd.workflow.updating.filling.PROBATION", 2)
    monkeypatch.setattr("bigsvd.workflow.updating.filling.RECENT_DAYS", 2)
    monkeypatch.setattr("bigsvd.workflow.updating.filling.RECENT_ROWS", 0)
    said = []
    for number in range(2, 5):
        rows = table(number)
        put(sensors, number, rows.assign(g=rows.a + rows.c).drop(columns="b"))
        said.append(notes(sensors.run()))
        assert sensors.model().columns.size == (6 if number == 4 else 5)
    assert "lacks column 'b'" in said[0]
    assert "has the new column 'g'" in said[0]
    assert "now includes column 'g'" in said[2]
    filled = bigsvd.read(sensors.out / "filled").to_pandas()
    assert filled.g.isna().tolist() == [True] * 96 + [False] * 144
    assert_allclose(filled.b[-48:], table(4).b, atol=0.7)
    whole = filled.assign(g=filled.a + filled.c).to_numpy()
    assert_allclose(sensors.model().singular_values, singular_values(whole, 2), rtol=0.01)
    assert sensors.read("scores").shape == (240, 2)


def test_a_refit_leaves_out_a_failed_night_and_each_suggestion_works(plain):
    plain.edit("update: true", "update: true, expect: {mean_shift: 4}")
    put(plain, 2, table(2) - 9999)
    assert plain.cli("run").exit_code == 3
    exclude = plain.json("status")["runs"][-1]["failure"]["other_commands"][-1]
    assert "failed a check" in notes(plain.run(refit=True))
    assert plain.model().n_rows == 96
    assert follow(plain, exclude) == 0
    plain.edit("rank: 3", "rank: 2")
    (plain.folder / f"in/{day(0)}.csv").unlink()
    assert plain.cli("run").exit_code == 2
    failure = plain.json("status")["runs"][-1]["failure"]
    assert (follow(plain, failure["next_command"]), failure["other_commands"]) == (0, [])
    assert plain.read("scores").shape == (48, 2)
    assert plain.read(f"scores/_excluded/date={day(0)}").shape == (48, 3)


def test_a_file_waits_while_it_is_cut_short_or_changing(plain, monkeypatch):
    path = put(plain, 2, table(2))
    whole = path.read_text()
    for text in ("", whole[:-9], whole[:-2]):
        path.write_text(text)
        assert "is cut short" in notes(plain.run())
    path.write_text(whole[: whole.index("\n", 500) + 1])
    with monkeypatch.context() as patch:
        run = StageRunner.run
        patch.setattr(StageRunner, "run", lambda *x: path.write_text(whole) and run(*x))
        assert "changed while it was being read" in notes(plain.run())
    assert plain.model().n_rows == 96
    plain.run()
    assert plain.model().n_rows == 144


def test_rows_count_once_but_other_rows_at_their_times_all_count(plain):
    put(plain, 2, table(1))
    assert "48 rows of" in notes(record := plain.run())
    assert record.status == "unchanged"
    tonight = pd.concat([table(2), table(2, seed=1)])
    put(plain, 2, pd.concat([table(0)[:5], tonight, tonight[-3:]])[list("edcba")])
    plain.run()
    whole = pd.concat([table(0), table(1), tonight]).to_numpy()
    assert_allclose(plain.model().singular_values, singular_values(whole, 3))


@pytest.mark.parametrize("path", ["in/", '"in/{date}.csv"'])
def test_one_copy_of_a_removed_row_counts_but_no_copy_of_a_corrected_one(nightly, path):
    nightly.edit('"in/*.npy"', path)
    first = table(0)
    put(nightly, 0, first)
    put(nightly, 1, first[-4:])
    put(nightly, 2, pd.concat([first[-4:], table(2)]))
    nightly.run(date=f"{day(0)}..{day(2)}", refit=True)
    put(nightly, 0, first + 0.5)
    assert f"{day(0)} is replaced" in notes(nightly.run(date=day(0)))
    assert nightly.model().n_rows == 96
    nightly.cli("rollback")
    put(nightly, 0, first[:-3])
    nightly.run(date=day(0), accept=True)
    whole = pd.concat([first, table(2)]).to_numpy()
    assert_allclose(nightly.model().singular_values, singular_values(whole, 3))
    assert nightly.read(f"scores/date={day(1)}").shape == (3, 3)
    nightly.run(date=day(2), refit=True, exclude=[day(0), day(1)])
    assert_allclose(nightly.model().singular_values, singular_values(whole[44:], 3))


def test_a_copy_counts_only_while_a_rollback_or_a_correction_keeps_its_original_out(plain):
    put(plain, 2, table(2))
    plain.run()
    put(plain, 3, table(2))
    assert plain.run().status == "unchanged"
    plain.cli("rollback")
    with pytest.raises(CheckError, match="has the same rows as"):  # as the day that is held back
        plain.run()
    assert plain.run(accept=True).new_days == [day(3)]
    put(plain, 4, pd.concat([table(1)[-4:], table(4)]))
    plain.run()
    put(plain, 1, table(1)[:-4])
    assert f"{day(4)} is done again" in notes(plain.run(accept=True))
    plain.cli("rollback")
    assert plain.run().status == "unchanged"
    whole = pd.concat(map(table, (0, 1, 2, 4))).to_numpy()
    assert_allclose(plain.model().singular_values, singular_values(whole, 3))


def test_checksums_notes_empty_tables_and_files_in_transit_are_not_data(plain):
    put(plain, 2, table(2))
    put(plain, 4, table(4)[:0])
    table(2)[:0].to_parquet(plain.folder / f"in/{day(2)}.parquet")
    for name in (f"{day(2)}.csv.md5", f"{day(3)}.csv.part", "README.txt"):
        plain.write("a,b\n", f"in/{name}")
    assert (record := plain.run()).new_days == [day(2)]
    assert f"{day(4)}.csv has no rows" in notes(record)


def test_a_moved_input_and_a_copied_output_go_on(plain):
    (plain.folder / "in").rename(plain.folder / "new")
    plain.edit("in/", "new/")
    shutil.copytree(plain.out, plain.folder / "copy")
    plain.edit("output: out", "output: copy")
    put(plain, 2, table(2), "new")
    record = plain.run()
    assert f"is now new/{day(0)}.csv" in notes(record)
    assert "latest was a copy" in notes(record)
    assert bigsvd.load(plain.folder / "copy/latest/model.zarr").n_rows == 144
    assert not list(plain.folder.glob("copy/.latest*"))


def test_a_late_station_completes_its_day_and_its_folder_labels_it(nightly):
    nightly.edit('"in/*.npy"', "in/")
    for seed, station in enumerate("ab"):
        put(nightly, 0, table(0, seed=seed), f"in/station={station}")
        nightly.run()
    put(nightly, 0, table(0, seed=1).replace(table(0, seed=1).a.iloc[0], 9), "in/station=b")
    nightly.run()
    assert bigsvd.read(nightly.out / "scores").labels.station.tolist() == ["a"] * 48 + ["b"] * 48


def test_one_file_that_is_overwritten_each_day_is_not_taken_for_a_correction(nightly):
    nightly.edit('"in/*.npy"', "today.csv")
    table(0).to_csv(nightly.folder / "today.csv")
    nightly.run(date=day(0))
    table(1).to_csv(nightly.folder / "today.csv")
    with pytest.raises(CheckError, match="was overwritten"):
        nightly.run(date=day(1))


def test_a_model_that_is_no_sum_of_days_is_fitted_again_for_its_window(nightly):
    nightly.edit('"in/*.npy"', "in/")
    nightly.edit("update: true", "update: true, window: 2, gaps: mean")
    for numbers in ([29, 30], [31]):
        paths = [put(nightly, number, table(number, 0.1)) for number in numbers]
        nightly.run()
    rows = pd.concat([table(30, 0.1), table(31, 0.1)])
    filled = rows.fillna(rows.mean()).to_numpy()
    assert_allclose(nightly.model().singular_values, singular_values(filled, 3))
    paths[0].unlink()
    put(nightly, 32, table(32))
    with pytest.raises(InputError, match="not all of its rows are kept"):
        nightly.run()


@pytest.mark.parametrize("detrend", [False, True])
def test_a_window_of_anomalies_needs_no_old_rows(nightly, detrend):
    nightly.edit('"in/*.npy"', "in/")
    nightly.edit("update: true", f"update: true, window: 3, anomaly: month, detrend: {detrend}")
    for numbers in ([28, 29, 30], [31], [32]):
        paths = [put(nightly, number, table(number) + number) for number in numbers]
        nightly.run()
        for path in paths:
            path.unlink()
    rows = pd.concat([table(x) + x for x in (30, 31, 32)])
    rows = (rows - rows.groupby(rows.index.month).transform("mean")).to_numpy()
    times = np.linspace(-1, 1, len(rows))
    rows = rows - detrend * np.outer(times, times @ rows) / (times @ times)
    assert_allclose(nightly.model().singular_values, singular_values(rows, 3), rtol=1e-9)


def test_rows_that_come_a_day_early_stay_in_the_window_with_their_own_day(nightly):
    nightly.edit('"in/*.npy"', "in/")
    nightly.edit("update: true", "update: true, window: 2")
    for numbers in ([0, 1, 2], [3], [4]):
        for x in numbers:
            put(nightly, x, pd.concat([table(x), table(x + 1)[: 3 * (x < 2)]]))
        nightly.run()
        rows = np.vstack([table(x - 1), table(x)])
        assert_allclose(nightly.model().singular_values, singular_values(rows, 3), rtol=1e-9)


def test_wide_rows_are_absorbed_exactly_and_leave_the_window_by_their_sums(nightly, monkeypatch):
    for module in ("planning", "update", "sums"):
        monkeypatch.setattr(f"bigsvd.decompose.{module}.EXACT_STATE", 10)
    nightly.edit("update: true", "update: true, window: 3")
    rows = np.random.default_rng(0).normal(size=(4, 10, 60))
    for numbers in ([0, 1], [2], [3]):
        for number in numbers:
            nightly.arrive(number, rows[number])
        assert not nightly.run().warnings
        for path in nightly.folder.glob("in/*"):
            path.unlink()
    assert_allclose(nightly.model().singular_values, singular_values(np.vstack(rows[1:]), 3))


def test_a_late_file_of_undated_rows_joins_its_day_unless_it_seems_a_copy(nightly):
    first = nightly.arrive(0)
    nightly.run()
    late = nightly.save(f"in/{day(0)}-b.npy", table(0).to_numpy()[:, [0, 1, 2, 3, 4, 0]])
    nightly.run()
    assert_allclose(nightly.model().singular_values, singular_values(np.vstack([first, late]), 3))
    for copy in (first * [1, 1, 1, 1, 1, 2], first[::-1][:30]):
        nightly.save(f"in/{day(0)}-c.npy", copy)
        with pytest.raises(CheckError, match="seems to repeat its rows"):
            nightly.run()


def test_a_function_that_drops_rows_leaves_the_window_right(project):
    project.write("def half(x):\n    return x.to_numpy()[::2]\n", "halving.py").write("""
        output: out
        stages:
          rows: {use: read, path: in/}
          half: {use: "halving:half", input: rows}
          model: {use: pca, input: half, rank: 2, update: true, window: 2}
    """)
    for number in range(3):
        put(project, number, table(number))
        project.run()
    whole = np.vstack([table(1)[::2], table(2)[::2]])
    assert_allclose(project.model().singular_values, singular_values(whole, 2))


def test_scores_that_a_killed_refit_left_on_two_sets_of_axes_are_not_mixed(plain, monkeypatch):
    put(plain, 2, table(2))
    duplicate = Disk.duplicate

    def failing(store, key, target):
        if target.startswith(f"scores/date={day(1)}"):
            raise BigSVDError("the disk has gone")
        duplicate(store, key, target)

    with monkeypatch.context() as patch:
        patch.setattr(Disk, "duplicate", failing)
        assert plain.cli("run", "--refit").exit_code == 1
    with pytest.raises(InputError, match="are on different axes"):
        plain.read("scores")
    plain.run()
    assert_allclose(plain.read("scores"), plain.model().transform(plain.folder / "in"))


def test_the_day_before_helps_to_fill_a_new_day_and_a_corrected_one(project):
    """Each sensor wanders slowly, and only yesterday says where: its first hours are gaps."""
    walks = np.random.default_rng(0).normal(size=(4 * 96, 3)).cumsum(axis=0)
    times = pd.date_range(day(0), periods=len(walks), freq="15min", name="time")
    days = [pd.DataFrame(walks, times, list("abc"))[96 * x : 96 * x + 96].copy() for x in range(4)]
    project.write(SENSORS.replace("gaussian", "temporal, period: 1").split("      model:")[0])
    for number in range(3):
        put(project, number, days[number])
    project.run()
    for hidden in (96, 95):
        put(project, 3, days[3].assign(a=days[3].a[hidden:]))
        assert project.run().status == "published"
        std = project.read("latest/filled.std.zarr")[:, 0]
        assert abs(project.read("latest/filled.zarr")[0, 0] - days[2].a.iloc[-1]) < 2
        assert std[0] < 1.3  # one step of the walk


def test_the_suggested_command_holds_bad_days_back_until_they_are_mended(plain):
    plain.edit("update: true", "update: true, expect: {mean_shift: 4}")
    put(plain, 2, table(2) - 9999)
    plain.write("junk", f"in/{day(3)}.npy")
    put(plain, 4, table(4))
    assert plain.cli("run").exit_code == 3
    assert follow(plain, plain.json("status")["runs"][-1]["failure"]["next_command"]) == 0
    assert plain.json("status")["held"] == [str(day(2)), str(day(3))]
    put(plain, 2, table(2))
    plain.run()
    assert (plain.model().n_rows, plain.json("status")["held"]) == (192, [str(day(3))])
