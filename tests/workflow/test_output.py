import json
from datetime import timedelta

import numpy as np
import pytest
import zarr

import bigsvd
from bigsvd.errors import BigSVDError, CheckError, InputError, LockedError
from bigsvd.workflow.records import now
from tests.workflow.project import ran, rows, singular_values


def runs(project, seeds, **params):
    for seed in seeds:
        project.save("x.npy", rows(seed))
        project.run(params=params)


def test_one_switch_shows_a_whole_generation_with_no_copy(project):
    project.run()
    old, reader = project.out / "generations" / project.latest(), project.read("latest/scores.zarr")
    opened = bigsvd.read(project.out / "latest/scores.zarr")
    project.edit("use: transform", "use: left_vectors")
    project.run()
    assert (project.out / "LATEST").read_text() == f"generations/{project.latest()}\n"
    assert str((project.out / "latest").readlink()) == f"generations/{project.latest()}"
    for file in (x for x in (old / "model.zarr").rglob("*") if x.is_file()):
        assert file.samefile(project.out / "latest" / file.relative_to(old))
    np.testing.assert_array_equal(opened.to_numpy(), reader)
    vectors = zarr.open_array(project.out / "latest/scores.zarr/data")[:]
    np.testing.assert_allclose(vectors.T @ vectors, np.eye(2), atol=1e-12)


def test_space_is_bounded_by_the_retention(project, monkeypatch):
    monkeypatch.setattr("bigsvd.workflow.output.retention.RECORDS", 5)
    runs(project, range(6), keep=3)
    used = project.bytes_used()
    runs(project, range(6, 12), keep=3)
    assert len(project.generations()) == 3
    assert project.bytes_used() < 1.005 * used


def test_the_last_failed_generation_is_kept(project):
    project.run()
    failed = []
    for rank in (1, 3):
        with pytest.raises(CheckError):
            project.run(params={"model.rank": rank, "model.expect": {"variance": 1}})
        failed.append(project.generations()[-1])
    runs(project, (1, 2, 3), keep=2)
    assert project.generations()[:-2] == failed[1:]


def test_a_generation_that_was_long_in_use_is_spared_for_a_day(project, monkeypatch):
    def later(hours):
        for module in ("folder", "retention"):
            clock = f"bigsvd.workflow.output.{module}.now"
            monkeypatch.setattr(clock, lambda: now() + timedelta(hours=hours))

    project.run()
    first = project.latest()
    later(20)
    runs(project, (1, 2, 3), keep=2)
    assert project.generations()[:-2] == [first]
    later(45)
    assert project.json("clean", "--keep", "2")["removed"] == [first]


def test_clean_spares_recent_generations_and_what_is_the_users(project):
    runs(project, range(3))
    first = project.out / "generations" / project.generations()[0]
    project.write("precious", "notes.txt")
    mine = [first / "scores.csv", first / "model.zarr/notes", project.out / "generations/mine"]
    for path in mine:
        path.write_text("mine")
    (first / "scores.zarr/link").symlink_to(project.folder)
    assert project.json("clean", "--keep", "2")["removed"] == []
    assert project.json("clean", "--keep", "2", "--now")["removed"] == [first.name]
    left = {str(x.relative_to(first)) for x in first.rglob("*")}
    assert left == {
        "scores.csv",
        "model.zarr",
        "model.zarr/notes",
        "scores.zarr",
        "scores.zarr/link",
    }
    assert mine[2].exists()
    assert (project.folder / "notes.txt").exists()
    assert project.run().status == "unchanged"


def test_rollback_sticks_until_the_input_changes_or_is_released(project):
    runs(project, range(3))
    first, second, third = project.generations()
    assert project.json("rollback") == {"latest": second, "held": ["x.npy"]}
    np.testing.assert_allclose(project.model().singular_values, singular_values(rows(1), 2))
    assert ran(project.run()) == []
    assert project.latest() == second
    assert project.json("rollback", "--to", third)["latest"] == third
    assert project.json("rollback", "--to", first)["latest"] == first
    for flags in ([], ["--to", "../x"]):
        assert project.cli("rollback", *flags).exit_code == 2
    project.run(release="all")
    np.testing.assert_allclose(project.model().singular_values, singular_values(rows(2), 2))


def test_an_output_belongs_to_one_pipeline(project):
    (project.out / "runs").mkdir(parents=True)
    with pytest.raises(InputError, match="runs exists and bigsvd did not write it"):
        project.run()
    (project.out / "runs").rmdir()
    project.run()
    with pytest.raises(InputError, match="belongs to the pipeline 'job', not 'other'"):
        project.run(params={"name": "other"})
    (project.out / "scores/date=2020-01-01").mkdir(parents=True)
    with pytest.raises(InputError, match="scores exists and bigsvd did not write it"):
        project.run(params={"scores.partition": "date"})


def test_a_removed_link_is_restored(project):
    project.run()
    (project.out / "latest").unlink()
    assert project.run().status == "unchanged"
    assert project.model().rank == 2


def test_a_newer_format_is_refused(project):
    project.run()
    state = project.out / ".bigsvd.json"
    state.write_text(json.dumps({**json.loads(state.read_text()), "version": 2}))
    with pytest.raises(BigSVDError, match=r"version 2 .* upgrade bigsvd"):
        project.run()


def test_publishing_fails_if_another_node_has_published(project):
    """There, flock does not reach, which a lock file of its own stands in for."""
    project.write(
        f"""
        import os, bigsvd
        def overtaken(x):
            os.unlink({str(project.out / ".lock")!r})
            bigsvd.run({str(project.path)!r})
            return x
        """,
        "race.py",
    )
    with pytest.raises(LockedError, match="another run has published"):
        project.run(params={"stages.last": {"use": "race:overtaken", "input": "x.npy"}})
    assert not (project.out / "latest/last.zarr").exists()
    assert project.read("latest/scores.zarr").shape == (40, 2)
    assert project.run().status == "unchanged"
