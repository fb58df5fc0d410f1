"""Outputs on a real S3 server."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier, Lock

import numpy as np
import pandas as pd
import pytest

import bigsvd
from bigsvd.errors import LockedError
from bigsvd.paths import DataPath
from bigsvd.workflow.output.bucket import Bucket
from bigsvd.workflow.output.folder import open_store
from bigsvd.workflow.output.store import LOCK
from tests.servers import NO_RETRIES, SECRET, eventually
from tests.workflow.project import day, ran, rows, singular_values


@pytest.fixture
def url(s3, project):
    return s3.url()


@pytest.fixture
def short_lease(monkeypatch):
    monkeypatch.setattr("bigsvd.workflow.output.bucket.LEASE", 1.0)


def test_a_skipped_stage_is_reachable_with_no_copy_and_outlives_retention(s3, url, project):
    bigsvd.read(rows(0)).write(f"{url}/x.zarr")
    project.edit("x.npy", f'"{url}/x.zarr"')
    project.edit("output: out", f"output: {url}/out\nkeep: 2")
    first = project.run()
    assert project.run().status == "unchanged"
    for _ in range(3):
        assert ran(last := project.run(force="scores")) == ["scores"]
    assert s3.fs.cat(f"{url}/out/LATEST").startswith(f"generations/{last.id}\n".encode())
    stored = [x.split("/")[-2:] for x in s3.fs.glob(f"{url}/out/generations/*/*.zarr")]
    assert [name for _, name in stored] == ["model.zarr", "scores.zarr", "scores.zarr"]
    assert stored[0][0] == first.id
    model = bigsvd.load(f"{url}/out/latest/model.zarr")
    np.testing.assert_allclose(model.singular_values, singular_values(rows(0), 2))
    bigsvd.read(rows(1)).write(f"{url}/x.zarr")
    project.run()
    project.run(force="model")
    assert len(s3.fs.ls(f"{url}/out/generations")) == 2


def test_a_finished_stage_leaves_no_checkpoint_in_its_own_scratch_folder(url, project):
    project.save("x.npy", np.random.default_rng(0).normal(size=(400, 300)))
    project.edit("output: out", f"output: {url}")
    project.edit("rank: 2", "rank: 2, method: krylov, scratch: tmp")
    project.run()
    assert (project.folder / "tmp/bigsvd").is_dir()
    assert not list((project.folder / "tmp").rglob("*.npz"))


def test_nights_and_a_rollback_with_storage_options(s3_server, nightly, monkeypatch):
    url, options = s3_server.url(), s3_server.storage_options
    monkeypatch.setenv("S3_SECRET", SECRET)
    nightly.edit("output: out", f"output: {url}\nstorage_options: {options}")
    nightly.edit(SECRET, "${S3_SECRET}")
    batches = []
    for number in range(3):
        batches.append(nightly.arrive(number))
        nightly.run()
    assert nightly.json("rollback")["held"] == [str(day(2))]
    assert nightly.run().status == "unchanged"
    model = bigsvd.load(f"{url}/latest/model.zarr", options)
    np.testing.assert_allclose(model.singular_values, singular_values(np.vstack(batches[:2]), 3))
    assert len(bigsvd.read(f"{url}/scores", storage_options=options).to_numpy()) == 80
    assert not any(SECRET.encode() in x for x in s3_server.fs.cat(f"{url}/runs/*").values())


def test_of_runners_that_race_one_wins(url, monkeypatch):
    """All find the lock absent, and the second time free, before any of them writes it."""
    looked, finish, turn, put = Barrier(4), Barrier(4), Lock(), Bucket._put

    def put_in_turn(store, *arguments):
        if not vars(store).get("has_looked"):
            store.has_looked = True
            looked.wait(30)
        with turn:  # SeaweedFS sleeps for a second whenever two writes of one key meet
            return put(store, *arguments)

    def race(store):
        try:
            with store.lock():
                finish.wait(30)
                return "won"
        except LockedError:
            finish.wait(30)
            return "lost"

    monkeypatch.setattr(Bucket, "_put", put_in_turn)
    for _ in range(2):
        with ThreadPoolExecutor(4) as pool:
            outcomes = pool.map(race, [open_store(url) for _ in range(4)])
        assert sorted(outcomes) == ["lost", "lost", "lost", "won"]


def test_a_lease_keeps_others_out_and_frees_itself_when_its_holder_dies(url, gated, monkeypatch):
    gated.edit("output: out", f"output: {url}")
    # The holder shows that it lives by renewing its lease, so let it do that often.
    hurry = "if 'HOLDER' in os.environ:\n    from bigsvd.workflow.output import bucket\n"
    gated.edit("def gate", f"{hurry}    bucket.LEASE = 2.0\n\ndef gate", "gates.py")
    with gated.start(env=os.environ | {"HOLDER": "1"}) as process:
        eventually((gated.folder / "reached").exists)
        with pytest.raises(LockedError, match=f"process {process.pid} on"):
            gated.run()
        process.kill()
    monkeypatch.setattr("bigsvd.workflow.output.bucket.LEASE", 0.5)
    (gated.folder / "shut").unlink()
    assert ran(gated.run()) == ["second", "model"]


def test_a_run_that_lost_its_lease_or_was_overtaken_does_not_publish(s3, url):
    store = open_store(url)
    with store.lock():
        store.switch(None, "generations/a", {})
        with pytest.raises(LockedError, match="has published"):
            store.switch(None, "generations/b", {})
        s3.fs.pipe(f"{url}/{LOCK}", b"someone else")
        with pytest.raises(LockedError, match="has taken over"):
            store.switch("generations/a", "generations/b", {})
    assert store.latest() == "generations/a"
    assert s3.fs.cat(f"{url}/{LOCK}") == b"someone else"


def test_a_run_and_its_lease_outlast_a_server_that_is_away(s3, url, gated, short_lease):
    gated.edit("output: out", f"output: {url}\nstorage_options: {NO_RETRIES}")
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(gated.run)
        eventually(lambda: (gated.folder / "reached").exists() or running.done())
        s3.stop()
        (gated.folder / "shut").unlink()
        time.sleep(1)
        s3.start()
        assert running.result().status == "published"
    model = bigsvd.load(f"{url}/latest/model.zarr")
    np.testing.assert_allclose(model.singular_values, singular_values(rows(0), 2))


@pytest.mark.parametrize("change", ["new day", "same day"])
def test_the_scores_can_be_read_between_any_two_requests_of_a_rollback(
    s3, url, nightly, change, monkeypatch
):
    nightly.edit("output: out", f'output: "{url}/out[1]"')
    for number in range(2):
        nightly.arrive(number)
        nightly.run()
    if change == "same day":
        nightly.run(date=day(1), force="scores")
    attempt, looking, seen = DataPath.attempt, Lock(), []

    def look(place, operation, *args, **kwargs):
        result = attempt(place, operation, *args, **kwargs)
        reads = getattr(operation, "__name__", "").lstrip("_") in (
            "info",
            "ls",
            "find",
            "get_object",
        )
        if (
            "scores/" in f"{place.fs_path}{kwargs}"
            and not reads
            and looking.acquire(blocking=False)
        ):
            seen.append(bigsvd.read(f"{url}/out[1]/scores").to_numpy())
            looking.release()
        return result

    before = bigsvd.read(f"{url}/out[1]/scores").to_numpy()
    monkeypatch.setattr(DataPath, "attempt", look)
    assert nightly.cli("rollback").exit_code == 0
    assert len(seen) > 2
    assert len(seen[-1]) == (80 if change == "same day" else 40)
    for scores in seen:
        np.testing.assert_array_equal(scores, before[: len(scores)])


def test_old_days_cost_no_request_and_a_correction_can_be_undone(s3, url, nightly, monkeypatch):
    def put(number, seed):
        table = pd.DataFrame(rows(seed), columns=list("abcdef")).to_csv(index=False)
        s3.fs.pipe(f"{url}/in/date={day(number)}/part.csv", table.encode())

    nightly.edit("output: out", f"output: {url}/out")
    nightly.edit("in/*.npy", f"{url}/in/*/*.csv")
    nightly.edit("update: true", "update: true, window: 2")
    for number in range(3):
        put(number, number)
    nightly.run()
    put(2, 9)
    attempt, asked = DataPath.attempt, []
    monkeypatch.setattr(
        DataPath, "attempt", lambda x, *a, **k: asked.append(x.fs_path) or attempt(x, *a, **k)
    )
    nightly.run()
    assert not [x for x in asked if f"/in/date={day(0)}" in x]
    for seed in (9, 2):
        if seed == 2:
            nightly.cli("rollback")
        model = bigsvd.load(f"{url}/out/latest/model.zarr")
        expected = singular_values(np.vstack([rows(1), rows(seed)]), 3)
        np.testing.assert_allclose(model.singular_values, expected)
        axes = bigsvd.load(f"{url}/out/latest/model.axes.zarr")
        scores = bigsvd.read(f"{url}/out/scores").to_numpy()
        np.testing.assert_allclose(scores[80:], axes.transform(rows(seed)))
