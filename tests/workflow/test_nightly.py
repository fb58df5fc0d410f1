import os
import shutil

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import zarr

import bigsvd
from bigsvd.errors import CheckError, InputError
from bigsvd.workflow.inputs.files import InputFile
from bigsvd.workflow.status import drift_history
from tests.known import ROOT, data_file
from tests.workflow.project import day, ran, rows, singular_values


def assert_holds(project, batches):
    """The model is the PCA of just these rows, and each has its scores."""
    whole, model = np.vstack(batches), project.model()
    assert model.n_rows == len(project.read("scores")) == len(whole)
    np.testing.assert_allclose(model.singular_values, singular_values(whole, model.rank), rtol=1e-9)


def nights(project, numbers):
    batches = []
    for number in numbers:
        batches.append(project.arrive(number))
        project.run(date=day(number))
    return batches


@pytest.fixture(params=["*", "{date}"])
def feed(nightly, request):
    nightly.edit("in/*", f"in/{request.param}")
    return nightly


@pytest.fixture
def store(nightly):
    nightly.edit("in/*.npy", "x.zarr")
    return zarr.create_array(nightly.folder / "x.zarr", data=rows(0), chunks=(16, 6))


@pytest.fixture
def shipped(project):
    """pipelines/nightly.yaml as it is, on the files in ``in``."""
    shutil.copy(ROOT / "pipelines/nightly.yaml", project.path)
    project.edit("../results/nightly", "out")
    project.edit("../data/nightly", "in")
    return project


def test_no_row_counts_twice_whatever_is_rerun_backfilled_or_touched(feed):
    batches = nights(feed, [0, 1, 3])
    assert feed.json("status")["missing"] == [str(day(2))]
    for number in (3, 1):
        assert feed.run(date=day(number)).status == "unchanged"
    feed.arrive(1)
    (feed.folder / f"in/{day(0)}.npy").unlink()
    assert feed.run(date=f"{day(0)}..{day(1)}").status == "unchanged"
    assert_holds(feed, [*batches, *nights(feed, [2])])
    assert feed.json("status")["missing"] == []


def test_a_history_is_one_fit_and_waiting_days_come_one_by_one(nightly):
    batches = [nightly.arrive(x) for x in range(3)]
    assert nightly.run().new_days == [day(0), day(1), day(2)]
    assert nightly.run().status == "unchanged"
    scores = nightly.model().transform(batches[1]).to_numpy()
    np.testing.assert_allclose(nightly.read(f"scores/date={day(1)}"), scores)
    batches += [nightly.arrive(x) for x in (3, 4)]
    assert nightly.json("plan")["absorbs"] == [str(day(3))]
    nightly.run()
    assert [x["day"] for x in drift_history(nightly.path)] == [str(day(3)), str(day(4))]
    assert_holds(nightly, batches)


def test_a_night_opens_only_its_own_file(nightly, monkeypatch):
    nights(nightly, range(3))
    nightly.arrive(3)
    opened, make = [], InputFile.matrix.func
    monkeypatch.setattr(InputFile.matrix, "func", lambda x: opened.append(x.label) or make(x))
    nightly.run()
    assert opened == [f"in/{day(3)}.npy"]


@pytest.mark.parametrize("name", ["part-0", "part-new"])
def test_a_rewritten_day_with_fewer_rows_replaces_the_old_once_accepted(nightly, name):
    nightly.edit("in/*.npy", "in")
    batches = [nightly.save(f"in/date={day(x)}/part-0.npy", rows(x)) for x in range(2)]
    nightly.run()
    (nightly.folder / f"in/date={day(0)}/part-0.npy").unlink()
    batches[0] = nightly.save(f"in/date={day(0)}/{name}.npy", rows(7, m=30))
    with pytest.raises(CheckError, match=f"{day(0)} now has fewer rows: 30 in place of 40"):
        nightly.run()
    nightly.run(accept=True)
    assert_holds(nightly, batches)


def test_the_same_rows_under_another_name_are_not_new(nightly):
    batches = nights(nightly, [0])
    for name, message in (("copy", "has the same rows as"), (f"{day(0)}b", "has appeared beside")):
        nightly.save(f"in/{name}.npy", batches[0][: None if name == "copy" else 0 : -1])
        with pytest.raises(CheckError, match=message):
            nightly.run()
        (nightly.folder / f"in/{name}.npy").unlink()
    batches.append(nightly.save(f"in/{day(0)}b.npy", rows(5)))
    nightly.run(accept=True)
    assert_holds(nightly, batches)


def test_a_refit_refuses_to_lose_days_that_have_expired(feed):
    batches = nights(feed, range(3))
    (feed.folder / f"in/{day(0)}.npy").unlink()
    feed.edit("rank: 3", "rank: 2")
    with pytest.raises(InputError, match="rank changed from 3 to 2; use --refit"):
        feed.run(date=day(2))
    with pytest.raises(InputError, match=f"the input of {day(0)} is gone"):
        feed.run(date=day(2), refit=True)
    feed.run(date=day(2), refit=True, exclude=day(0))
    expected = singular_values(np.vstack(batches[1:]), 2)
    np.testing.assert_allclose(feed.model().singular_values, expected)
    assert feed.read("scores").shape == (80, 2)
    feed.cli("rollback")
    assert_holds(feed, batches)


def test_a_rollback_holds_a_day_back_until_it_changes_or_is_released(feed):
    batches = nights(feed, range(3))
    assert feed.json("rollback")["held"] == [str(day(2))]
    assert "held back" in feed.run(date=day(2)).notes[0]
    batches[2:] = nights(feed, [3, 4])
    assert_holds(feed, batches)
    feed.cli("rollback")
    assert feed.json("status")["held"] == [str(day(2)), str(day(4))]
    batches[-1] = feed.arrive(4, rows(9, m=50))
    feed.run(date=day(4))
    assert_holds(feed, batches)
    feed.run(date=day(4), release=day(2))
    assert_holds(feed, [*batches, rows(2)])
    assert [x["day"] for x in drift_history(feed.path)] == [str(day(x)) for x in (1, 3, 4, 2)]


def test_an_excluded_day_stays_out_even_if_it_cannot_be_read(feed):
    batches = nights(feed, [0])
    feed.write("junk", f"in/{day(1)}.npy")
    assert feed.cli("run", "--date", str(day(1))).exit_code == 2
    assert f"--exclude {day(1)}" in feed.cli("status").stdout
    feed.run(date=day(1), exclude=day(1))
    assert_holds(feed, [*batches, *nights(feed, [2])])
    assert (feed.json("status")["excluded"], feed.json("status")["missing"]) == ([str(day(1))], [])


def test_forcing_a_day_replaces_its_scores_alone(feed):
    batches = nights(feed, range(3))
    before = feed.read("scores")
    assert ran(feed.run(date=day(0), force="scores")) == ["rows", "scores"]
    np.testing.assert_array_equal(feed.read("scores"), before)
    assert_holds(feed, batches)


def test_appended_rows_are_absorbed_without_reading_old_chunks(nightly, store, monkeypatch):
    nightly.run(date=day(0))
    spans, hashed = [], InputFile.fingerprint
    monkeypatch.setattr(
        InputFile,
        "fingerprint",
        lambda x, *span, **more: spans.append(span) or hashed(x, *span, **more),
    )
    for number, seed in ((1, 1), (2, 2), (2, 3)):
        store.append(rows(seed))
        spans.clear()
        nightly.run(date=day(number))
        assert min(start for start, _ in spans) >= 40 * seed - 16
    assert_holds(nightly, [store[:]])
    assert len(nightly.read(f"scores/date={day(2)}")) == 80
    nightly.run(date=day(3), refit=True)
    assert [len(nightly.read(f"scores/date={x}")) for x in nightly.partitions()] == [40, 40, 80]


@pytest.mark.parametrize("row", [3, 39])
def test_an_old_row_that_changes_under_an_append_corrects_its_day(nightly, store, row):
    nightly.run(date=day(0))
    store[row] = store[row] + 1e-4
    store.append(rows(1))
    nightly.run(date=day(1))
    assert_holds(nightly, [store[:]])


@pytest.mark.parametrize("fill", [0.0, np.nan, -7.0])
def test_appended_rows_that_are_all_fill_are_an_unfinished_write(nightly, fill):
    nightly.edit("in/*.npy", "x.zarr")
    store = zarr.create_array(
        nightly.folder / "x.zarr", data=rows(0), chunks=(99, 6), fill_value=fill
    )
    nightly.run(date=day(0))
    store.resize((80, 6))
    store[40:70] = rows(1)[:30]
    with pytest.raises(CheckError, match="unfinished write"):
        nightly.run(date=day(1))
    store[70:] = rows(1)[30:]
    nightly.run(date=day(2))
    assert_holds(nightly, [rows(0), rows(1)])
    assert nightly.partitions() == [str(day(0)), str(day(1))]


def test_bad_appended_rows_can_be_undone_or_excluded(nightly, store):
    nightly.edit("update: true", "update: true, expect: {mean_shift: 3}")
    nightly.run(date=day(0))
    store.append(rows(1))
    nightly.run(date=day(1))
    nightly.cli("rollback")
    store.append(rows(2) + 100)
    with pytest.raises(CheckError):
        nightly.run(date=day(2))
    store.append(rows(3))
    nightly.run(date=day(3), exclude=day(2))
    assert_holds(nightly, [rows(0), rows(3)])
    store[40:80] = rows(4)
    nightly.run(date=day(4))
    assert_holds(nightly, [rows(0), rows(4), rows(3)])
    assert nightly.partitions() == [str(day(x)) for x in (0, 1, 3)]


def test_a_growing_table_and_sparse_files_are_incremental_too(nightly):
    nightly.edit("in/*.npy", "x.csv")
    for number in range(3):
        frame = pd.DataFrame(rows(number), columns=list("abcdef"))
        frame.to_csv(nightly.folder / "x.csv", mode="a", header=not number, index=False)
        nightly.run(date=day(number))
    assert_holds(nightly, [rows(x) for x in range(3)])
    shutil.rmtree(nightly.out)
    nightly.edit("x.csv", "*.npz")
    batches = [np.where(rows(x) > 5, rows(x), 0) for x in range(2)]
    for number, batch in enumerate(batches):
        scipy.sparse.save_npz(nightly.folder / f"{number}.npz", scipy.sparse.csr_array(batch))
        nightly.run(date=day(number))
    assert_holds(nightly, batches)


@pytest.mark.parametrize("order", [[0, 1, 4, 5], [0, 4, 5, 1], "at once"])
def test_forget_goes_by_the_day_of_the_data(nightly, order):
    nightly.edit("update: true", "update: true, forget: 0.5")
    batches = {x: rows(x, m=2 if x == 0 and order == "at once" else 40) for x in (0, 1, 4, 5)}
    for number in batches if order == "at once" else order:
        nightly.arrive(number, batches[number])
        if order != "at once" or number == 5:
            nightly.run()
            nightly.run()
    weights = np.concatenate([np.full(len(x), 0.5 ** (5 - age)) for age, x in batches.items()])
    whole = np.vstack(list(batches.values()))
    centred = (whole - np.average(whole, 0, weights)) * np.sqrt(weights)[:, None]
    np.testing.assert_allclose(nightly.model().singular_values, np.linalg.svd(centred)[1][:3])
    assert nightly.model().n_rows == len(whole)


def test_rows_are_judged_by_the_model_from_before_them(nightly):
    nightly.edit("rank: 3", "variance: 0.8")
    nights(nightly, [0])
    before = nightly.model()
    tonight = nightly.arrive(1, (rows(1) - 5) * [1, 6, 1, 1, 1, 9] + 5)
    result = nightly.cli("run")
    assert "component 1 has turned by 86" in result.stderr
    after = nightly.model()
    assert after.rank == before.rank == 2
    assert (np.sum(after.components * before.components, axis=1) >= 0).all()
    scores = (tonight - before.mean) @ before.components.T
    residuals = np.linalg.norm(tonight - before.mean - scores @ before.components, axis=1)
    t2 = (scores**2 / before.explained_variance).sum(axis=1)
    outliers = nightly.read("latest/model.outliers.zarr")
    np.testing.assert_allclose(outliers, np.column_stack([residuals, t2]), rtol=1e-6)
    ids = [bigsvd.read(nightly.out / f"scores/date={day(x)}").attrs["model_id"] for x in (0, 1)]
    assert ids == [before.id, before.id]


def test_accept_lets_in_one_night_and_not_those_behind_it(nightly):
    nightly.edit("update: true", "update: true, expect: {mean_shift: 3}")
    batches = [*nights(nightly, [0]), nightly.arrive(1, rows(1) + 9)]
    nightly.arrive(2, rows(2) + 999)
    assert [nightly.cli("run", *x).exit_code for x in ([], ["--accept"])] == [3, 3]
    assert_holds(nightly, batches)


def test_max_age_notices_a_dead_feed(nightly):
    assert nightly.cli("status", "--max-age", "36h").exit_code == 3
    nightly.arrive(-2000, rows(0))
    nightly.run()
    assert nightly.run().status == "unchanged"
    assert nightly.cli("status", "--max-age", "36h").exit_code == 3
    nightly.save("in/undated.npy", rows(1))
    nightly.run()
    assert nightly.cli("status", "--max-age", "36h").exit_code == 0


def test_beijing_air_in_30_nights_with_mishaps_is_one_pca(nightly, monkeypatch):
    x = np.load(data_file("impute/beijing_air.npz"))["x"].astype(np.float64)
    batches = np.array_split(x[~np.isnan(x).any(axis=1)], 30)
    nightly.edit("rank: 3", "rank: 10")
    steps = {
        4: "output.disk.Disk.switch",
        9: "output.folder.Output._change_partitions",
        14: "updating.absorbing.absorb",
    }
    for number, batch in enumerate(batches):
        nightly.arrive(number, batch * (100 if number == 20 else 1))
        if number in steps:
            with monkeypatch.context() as patch:
                patch.setattr(f"bigsvd.workflow.{steps[number]}", lambda *_: os.close(-1))
                assert nightly.cli("run").exit_code == 1
        for _ in range(1 + (number % 7 == 0)):
            nightly.run()
        if number == 20:
            nightly.cli("rollback")
            nightly.arrive(number, batch)
    assert_holds(nightly, batches)


def test_beijing_air_with_its_gaps_and_a_dead_sensor_keeps_every_days_scores(shipped):
    batches = np.array_split(np.load(data_file("impute/beijing_air.npz"))["x"][:3000], 6)
    batches[4][:, 7] = np.nan
    for number, batch in enumerate(batches):
        shipped.arrive(number, batch)
        record = shipped.run(params={"keep": 2, "filled.method": "gaussian"})
        if number == 0:
            imputer = record.stages["filled"].summary["id"]
        if number == 4:
            assert np.isfinite(shipped.read("latest/filled.zarr")[~np.isnan(batch).all(1)]).all()
    assert record.stages["filled"].summary["id"] != imputer
    assert len(shipped.generations()) == 2
    for number, batch in enumerate(batches):
        scores = zarr.open_array(shipped.out / f"scores/date={day(number)}/scores.zarr/data")[:]
        np.testing.assert_array_equal(np.isnan(scores).any(axis=1), np.isnan(batch).all(axis=1))


def test_after_a_year_the_shipped_limits_stop_bad_nights_and_pass_good_ones(shipped):
    rng = np.random.default_rng(0)
    loadings, means = rng.normal(size=(4, 20)), rng.uniform(-2, 2, 20)

    def normal(m=48):
        return means + rng.normal(size=(m, 4)) @ loadings + 0.3 * rng.normal(size=(m, 20))

    year = normal(365 * 48)
    shipped.arrive(364, year)
    shipped.run()
    one = np.arange(20) == 7
    spoiled = [
        np.zeros((48, 20)),
        normal()[:, ::-1],
        normal() + 5 * year.std(axis=0),
        normal() + 5 * year.std(axis=0) * one,
        np.where(one, -9999, normal()),
    ]
    for number, night in enumerate(spoiled, 365):
        shipped.arrive(number, night)
        before = shipped.latest()
        assert shipped.cli("run").exit_code == 3
        assert shipped.latest() == before
        shipped.arrive(number, normal())
        assert shipped.run().status == "published"


def labelled_night(project, number, **labels):
    (project.folder / "in").mkdir(exist_ok=True)
    table = pd.DataFrame(rows(number), columns=list("abcdef")).assign(**labels)
    table.to_csv(project.folder / f"in/{day(number)}.csv", index=False)


@pytest.mark.parametrize("updating", [True, False])
@pytest.mark.parametrize("labels", [{"site": "x", "note": "y"}, {}])
def test_a_night_with_other_label_columns_is_refused_until_mended(nightly, labels, updating):
    nightly.edit("*.npy", "{date}.csv")
    nightly.edit("update: true", f"update: {updating}")
    labelled_night(nightly, 0, site="x")
    first = nightly.run(date=day(0)).id
    labelled_night(nightly, 1, **labels)
    for _ in range(2):
        with pytest.raises(CheckError, match=r"has the label column 'note'|lacks .* 'site'"):
            nightly.run(date=day(1))
    assert (nightly.latest(), len(nightly.read("scores"))) == (first, 40)
    labelled_night(nightly, 1, site="x")
    nightly.run(date=day(1))
    assert len(nightly.read("scores")) == 80


def test_new_label_columns_can_be_accepted_for_good(nightly):
    nightly.edit("*.npy", "*.csv")
    labelled_night(nightly, 0)
    nightly.run()
    for number in (1, 2):
        labelled_night(nightly, number, site="x")
        assert nightly.run(accept=number == 1).status == "published"
    assert nightly.model().n_rows == 120
