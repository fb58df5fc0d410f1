"""Real processes, really killed."""

import errno
import os
import random
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
import zarr

import bigsvd
from bigsvd.errors import BigSVDError
from tests.kills import kills
from tests.servers import eventually
from tests.workflow.project import day, ran, rows, singular_values

KILLS = int(os.environ.get("BIGSVD_KILLS", "4"))
KILLER = """
import os, signal, sys, time, threading, bigsvd
bigsvd.run(sys.argv[1], publish=False, params={"output": sys.argv[1] + ".warm"})
while delay := sys.stdin.readline():
    started = time.perf_counter()
    if not (child := os.fork()):
        bigsvd.run(sys.argv[1])
        os._exit(0)
    if float(delay):
        time.sleep(float(delay))
        os.kill(child, signal.SIGKILL)
    print(os.waitpid(child, 0)[1], time.perf_counter() - started, flush=True)
"""


def reach_gate(project, *flags):
    process = project.start(*flags, stdout=subprocess.DEVNULL)
    eventually((project.folder / "reached").exists)
    return process


def statuses(project):
    return [x["status"] for x in project.json("status")["runs"]]


def test_a_live_lock_names_its_holder_and_a_dead_one_is_free(gated):
    with reach_gate(gated) as process:
        second = gated.cli("run")
        assert second.exit_code == 75
        assert f"process {process.pid} on" in second.stderr
        assert gated.cli("clean").exit_code == 75
        assert statuses(gated) == ["running"]
        process.kill()
    assert gated.json("status")["runs"][0]["failure"]["stage"] == "second"
    (gated.folder / "shut").unlink()
    assert ran(gated.run()) == ["second", "model"]
    assert statuses(gated) == ["killed", "published"]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_cancelled_run_is_recorded_and_the_next_finishes(gated, number):
    with reach_gate(gated) as process:
        process.send_signal(number)
        assert "Traceback" not in process.stderr.read()
    assert process.returncode == 128 + number
    (gated.folder / "shut").unlink()
    assert ran(gated.run()) == ["second", "model"]
    assert statuses(gated) == ["cancelled", "published"]


def test_a_deadline_stops_a_stage_with_exit_124(gated):
    assert gated.cli("run", "--deadline", "0.7s").exit_code == 124
    assert gated.json("status")["runs"][0]["failure"]["exit_code"] == 124
    assert not (gated.out / "latest").exists()


def test_a_kill_at_any_moment_leaves_a_whole_generation(nightly):
    """Each round kills a night's run at a random moment, then runs it again."""
    nightly.edit("stages:", "keep: 2\nstages:")
    batches, chance, killed = [nightly.arrive(0)], random.Random(0), 0
    nightly.run()
    command = [sys.executable, "-W", "ignore", "-c", KILLER, nightly.path]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes) as killer:

        def run(delay):
            print(delay, file=killer.stdin, flush=True)
            code, seconds = killer.stdout.readline().split()
            return int(code), float(seconds)

        batches.append(nightly.arrive(1))
        code, seconds = run(0)
        assert code == 0
        while killed < KILLS:
            batches.append(nightly.arrive(len(batches)))
            killed += run(chance.uniform(0.001, seconds))[0] == signal.SIGKILL
            model, scores = nightly.model(), zarr.open_group(nightly.out / "latest/scores.zarr")
            nights = model.n_rows // 40
            assert nights in (len(batches) - 1, len(batches))
            axes = bigsvd.load(nightly.out / "latest/model.axes.zarr")
            assert scores.attrs["model_id"] == axes.id
            expected = (batches[nights - 1] - axes.mean) @ axes.components.T
            np.testing.assert_allclose(scores["data"][:], expected, atol=1e-10)
            nightly.run()
            expected = singular_values(np.vstack(batches), 3)
            np.testing.assert_allclose(nightly.model().singular_values, expected, rtol=1e-10)
            assert nightly.partitions() == [str(day(x)) for x in range(len(batches))]
        killer.stdin.close()
    assert len(nightly.read("scores")) == 40 * len(batches)
    assert len(nightly.generations()) <= 4


def test_a_fault_at_each_step_of_publishing_loses_nothing(nightly, monkeypatch):
    from bigsvd.workflow.output.disk import Disk

    def failing(method):
        def call(self, *arguments):
            if next(countdown, 0) == 0:  # and from then on, as on a full disk
                raise BigSVDError(os.strerror(errno.ENOSPC))
            return method(self, *arguments)

        return call

    batches = [nightly.arrive(0)]
    nightly.run()
    for calls in range(12, 100):
        batches.append(nightly.arrive(len(batches)))
        countdown = iter(range(calls, 0, -1))
        with monkeypatch.context() as patch:
            for name in ("write", "duplicate", "switch"):
                patch.setattr(Disk, name, failing(getattr(Disk, name)))
            finished = nightly.cli("run").exit_code == 0
        nightly.run()
        assert nightly.model().n_rows == len(nightly.read("scores")) == 40 * len(batches)
        if finished:
            break
    assert len(batches) > 5


def test_a_file_that_cannot_be_written_gives_a_clear_error_and_loses_nothing(project):
    import resource

    project.run()
    before = project.latest()
    x = project.save("x.npy", rows(1, m=20_000))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        result = project.cli("run")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert result.exit_code == 1
    assert result.stderr.endswith("scores.zarr: File too large\n")
    assert project.latest() == before
    assert project.read("latest/scores.zarr").shape == (40, 2)
    assert ran(project.run()) == ["scores"]
    np.testing.assert_allclose(project.model().singular_values, singular_values(x, 2))


@pytest.mark.parametrize("change", ["new day", "same day", "new table"])
def test_a_kill_at_any_step_of_a_rollback_leaves_the_scores_readable(nightly, change):
    if change == "new table":
        nightly.edit("partition: date", "partition: date, format: csv")
    for number in range(2):
        nightly.arrive(number)
        nightly.run()
    if change == "same day":
        nightly.run(date=day(1), force="scores")
    saved = shutil.copytree(nightly.out, nightly.folder / "saved", symlinks=True)
    before, target = nightly.read("scores"), nightly.generations()[-2]
    after = before if change == "same day" else before[:40]
    setup = (
        "from bigsvd.workflow.output.folder import Output\n"
        "from bigsvd.workflow.spec.pipeline import load_pipeline\n"
        f"output = Output(load_pipeline({str(nightly.path)!r}))"
    )
    for _ in kills(setup, "with output.locked(): output.rollback(None)"):
        assert any(np.array_equal(nightly.read("scores"), x) for x in (before, after))
        assert nightly.json("rollback", "--to", target)["latest"] == target
        np.testing.assert_array_equal(nightly.read("scores"), after)
        assert len(nightly.partitions()) == len(after) // 40
        shutil.rmtree(nightly.out)
        shutil.copytree(saved, nightly.out, symlinks=True)
