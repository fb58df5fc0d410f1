import json
import os
import shutil
import sys
import threading

import numpy as np
import pandas as pd
import pytest
import zarr

import bigsvd
from bigsvd.errors import BigSVDError, CheckError, DeadlineError, InputError
from tests.known import ROOT
from tests.workflow.project import ran, rows, singular_values

STEPS = """
    import helper

    def doubled(x, by=2):
        return x.map_blocks(lambda block: block * by * helper.FACTOR)

    def shifted(x):
        return x.to_numpy() + _offset()

    def _offset():
        return 1
"""
OWN = """
    output: out
    stages:
      a: {use: "steps:doubled", input: x.npy, by: 3}
      b: {use: "steps:shifted", input: a, format: csv}
"""


def test_the_fertility_pipeline_runs_and_says_what_it_found(project):
    project.path = ROOT / "pipelines/fertility.yaml"
    result = project.cli("run", "--set", f"output={project.out}")
    assert result.exit_code == 0
    assert "219 x 54" in result.stdout
    assert f"Results are in {project.out}/latest" in result.stdout
    table = pd.read_csv(ROOT / "pipelines/data/fertility.csv").iloc[:, 4:].to_numpy()
    filled, seen = project.read("latest/filled.zarr"), ~np.isnan(table)
    np.testing.assert_allclose(filled[seen], table[seen], rtol=1e-15)
    model, live = project.model(), filled[np.ix_(seen.any(axis=1), seen.any(axis=0))]
    np.testing.assert_allclose(model.singular_values, singular_values(live, model.rank), rtol=1e-6)
    assert bigsvd.read(project.out / "latest/scores.zarr").labels.iloc[0, 0] == "Aruba"


def test_finished_work_is_not_done_again(project):
    assert ran(project.run()) == ["table", "model", "scores"]
    first = project.latest()
    assert ran(project.run()) == []
    project.edit("stages:", "# a comment\nmemory: 1GB\nstages:")
    project.edit("rank: 2", "rank: 2, tol: 1e-4")
    assert project.run().status == "unchanged"
    assert project.generations() == [first]
    project.edit("rank: 2", "rank: 3")
    stages = project.json("run")["stages"]
    assert {name: (x["status"], x["reason"]) for name, x in stages.items()} == {
        "table": ("skipped", "nothing has changed"),
        "model": ("ran", "rank changed from 2 to 3"),
        "scores": ("ran", "stage model changed"),
    }
    scores = project.read("latest/scores.zarr")
    np.testing.assert_allclose(np.linalg.norm(scores, axis=0), singular_values(rows(0), 3))
    assert (
        zarr.open_group(project.out / "latest/scores.zarr").attrs["model_id"] == project.model().id
    )
    assert ran(project.run(force="model")) == ["model", "scores"]


def test_a_rewritten_chunk_counts_even_with_its_old_size_and_time(project):
    store = zarr.create_array(
        project.folder / "x.zarr", data=rows(0), chunks=(10, 6), compressors=None
    )
    project.edit("x.npy", "x.zarr")
    project.run()
    chunk = project.folder / "x.zarr/c/2/0"
    before = chunk.stat()
    store[25] = 0.0
    os.utime(chunk, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert project.run().stages["table"].reason == "x.zarr changed"
    np.testing.assert_allclose(project.model().singular_values, singular_values(store[:], 2))


def test_nothing_to_do_reads_no_data_and_starts_no_cluster(project, monkeypatch):
    project.run()
    project.write("cluster: no.such.Cluster", "config.yaml")
    monkeypatch.setattr("bigsvd.io.reading.read", None)
    assert project.run(config=project.folder / "config.yaml").status == "unchanged"


def test_a_moved_project_is_still_up_to_date(project):
    project.run()
    shutil.move(project.folder, moved := project.folder.with_name(f"{project.folder.name}-moved"))
    assert bigsvd.run(moved / "job.yaml").status == "unchanged"


def test_a_damaged_result_is_made_again(project):
    project.run()
    next((project.out / "latest/scores.zarr/data/c").rglob("0/0")).unlink()
    record = project.run()
    assert ran(record) == ["scores"]
    assert record.stages["scores"].reason == "its stored result is missing or damaged"


def test_a_function_reruns_when_code_that_it_uses_changes(project):
    project.write(OWN).write(STEPS, "steps.py").write("FACTOR = 1", "helper.py").run()
    np.testing.assert_allclose(project.read("latest/b.csv"), rows(0) * 3 + 1)
    project.edit("def doubled", "# why\ndef doubled", "steps.py")
    assert ran(project.run()) == []
    project.edit("return 1", "return 2", "steps.py")
    assert ran(project.run()) == ["b"]
    project.edit("1", "5", "helper.py")
    assert project.run().stages["a"].reason == "its function's code changed"
    np.testing.assert_allclose(project.read("latest/b.csv"), rows(0) * 15 + 2)
    project.edit("by: 3", "bye: 3")
    with pytest.raises(InputError, match=r"job.yaml:3: stages.a.bye: .*did you mean 'by'"):
        project.run()


def test_a_function_runs_on_workers_that_lack_its_file(project, client):
    project.write(OWN).write(STEPS.replace(" * helper.FACTOR", " * _offset()"), "steps.py")
    project.write("", "helper.py").run()
    np.testing.assert_allclose(project.read("latest/a.zarr"), rows(0) * 3)


def test_a_functions_error_is_one_line_with_its_traceback_in_the_log(project):
    project.write(OWN).write(STEPS.replace("return 1", "return 1 / 0"), "steps.py")
    result = project.write("FACTOR = 1", "helper.py").cli("run", "--json")
    record = json.loads(result.stdout)
    assert result.exit_code == 1
    assert [x["status"] for x in record["stages"].values()] == ["ran", "failed"]
    assert "stage b raised ZeroDivisionError" in result.stderr.splitlines()[-1]
    assert "in _offset" in (project.out / f"runs/{record['id']}.log").read_text()
    project.edit("1 / 0", "1", "steps.py")
    assert ran(project.run()) == ["b"]


def test_later_stages_do_not_read_a_lossy_format(project):
    project.write("""
        output: out
        stages:
          copy: {use: reconstruct, input: x.npy, model: saved.zarr, format: png}
          model: {use: pca, input: copy, rank: 2}
    """)
    bigsvd.pca(rows(0)).save(project.folder / "saved.zarr")
    project.run()
    assert (project.out / "latest/copy.png").is_file()
    np.testing.assert_allclose(project.model().singular_values, singular_values(rows(0), 2))


def test_an_input_that_changes_during_the_run_fails_it(project):
    project.write(OWN).write(STEPS, "steps.py").write("FACTOR = 1", "helper.py").run()
    before, touch = project.latest(), f"open({str(project.folder / 'x.npy')!r}, 'ab').write(b' ')"
    project.edit("return 1", f"return {touch}", "steps.py")
    with pytest.raises(InputError, match=r"x\.npy changed while it was being read"):
        project.run()
    assert project.latest() == before


def test_a_failed_check_exits_3_and_can_be_accepted_on_the_record(project):
    project.run()
    before = project.latest()
    project.edit("rank: 2", "rank: 1, expect: {variance: 0.99}")
    assert project.cli("run").exit_code == 3
    assert project.latest() == before
    share = (singular_values(rows(0), 6) ** 2)[0] / (singular_values(rows(0), 6) ** 2).sum()
    failure = project.json("status")["runs"][-1]["failure"]
    assert (failure["stage"], failure["limit"]) == ("model", 0.99)
    assert failure["value"] == pytest.approx(share)
    shown = project.cli("status").stdout
    assert f"bigsvd run {project.path} --accept" in shown
    assert f"{project.out}/runs/" in shown
    record = project.run(accept=True)
    assert ran(record) == ["scores"]
    assert record.accepted == [f"model: variance is {share:.6g}, below the limit of 0.99"]
    assert project.model().rank == 1
    assert project.run().status == "unchanged"


@pytest.mark.parametrize(
    ("stage", "expect", "message"),
    [
        ("table", {"rows": 41}, "rows is 40, below"),
        ("table", {"gaps": 0.01}, "gaps is 0.025, above"),
        ("filled", {"gaps": {"max": 0.01}}, "gaps is 0.025, above"),
        ("filled", {"error": 0.01}, "error is .*, above"),
    ],
)
def test_a_new_limit_applies_to_a_result_that_is_up_to_date(project, stage, expect, message):
    project.save("x.npy", np.where(np.eye(40, 6), np.nan, rows(0)))
    project.write("""
        output: out
        stages:
          table: {use: read, path: x.npy}
          filled: {use: impute, input: table, method: gaussian}
    """).run()
    with pytest.raises(CheckError, match=message):
        project.run(params={f"{stage}.expect": expect})
    assert ran(project.run(params={f"{stage}.expect": expect}, accept=True)) == []
    assert project.run(params={f"{stage}.expect": expect}).status == "unchanged"


def test_a_trial_publishes_nothing_and_its_work_is_reused(project):
    record = project.run(publish=False)
    assert not (project.out / "latest").exists()
    assert bigsvd.load(f"{record.results}/model.zarr").rank == 2
    assert ran(project.run()) == []
    assert project.model().rank == 2


def test_a_backfill_keeps_each_day_and_a_rerun_replaces_one(project):
    project.edit("x.npy", '"in/{date}.npy"')
    project.edit("model: model,", "model: model, partition: date, format: csv,")
    for number in range(3):
        project.arrive(number)
    project.run(date="2026-01-01..2026-01-03", params={"keep": 2})
    assert project.partitions() == ["2026-01-01", "2026-01-02", "2026-01-03"]
    before = project.read("scores")
    project.arrive(0, rows(9, m=10))
    project.run(date="2026-01-01", params={"scores.format": "zarr"})
    assert [x.name for x in project.out.glob("scores/date=2026-01-01/*")] == ["scores.zarr"]
    np.testing.assert_array_equal(project.read("scores/date=2026-01-0[23]"), before[40:])
    assert project.read("scores/date=2026-01-01").shape == (10, 2)
    project.cli("rollback")
    np.testing.assert_array_equal(project.read("scores"), before)


def test_it_waits_for_a_ready_marker(project, monkeypatch):
    monkeypatch.setattr("bigsvd.workflow.attempt.POLL", 0.01)
    project.edit("stages:", "ready: _SUCCESS\nstages:")
    with pytest.raises(DeadlineError, match="_SUCCESS did not appear"):
        project.run(params={"wait": 0.02})

    def finish():
        project.save("x.npy", rows(1))
        project.write("", "_SUCCESS")

    threading.Timer(0.2, finish).start()
    project.run()
    np.testing.assert_allclose(project.model().singular_values, singular_values(rows(1), 2))


def test_hooks_get_their_arguments_unexpanded_and_the_record(project):
    code = "import os, sys; open(sys.argv[1], 'w').write(os.environ['BIGSVD_STATUS'] + input())"
    hooks = {x: [sys.executable, "-c", code, f"{x} $(id);"] for x in ("on_success", "on_failure")}
    project.run(params=hooks)
    assert (project.folder / "on_success $(id);").read_text() == "published{"
    with pytest.raises(InputError):
        project.run(params=hooks | {"model.rank": 99})
    assert (project.folder / "on_failure $(id);").read_text() == "failed{"
    assert project.run(params={"on_success": ["no-such-program"]}).status == "unchanged"


def test_secrets_reach_no_log_record_or_message(project, monkeypatch):
    monkeypatch.setenv("TOKEN", "hunter2-hunter2")
    project.write("""
        output: out
        params: {token: "${TOKEN}"}
        storage_options: {secret: typed-in-the-file}
        on_failure: [echo, "{token}"]
        stages:
          a: {use: "leaky:fetch", token: "{token}"}
          b: {use: "leaky:fail", input: a, token: "${TOKEN}"}
    """).write(
        """
        import logging, numpy
        def fetch(token):
            logging.getLogger("bigsvd").warning("using %s", token)
            return numpy.full((2, 2), len(token))
        def fail(x, token):
            raise RuntimeError(f"{token} and {'typed-in' + '-the-file'} were refused")
        """,
        "leaky.py",
    )
    results = [
        project.cli(x, *y) for x in ("run", "status", "plan", "validate") for y in ([], ["--json"])
    ]
    results.append(project.cli("validate", "--set", "keep={token}"))
    stored = [x.read_bytes().decode("latin-1") for x in project.out.rglob("*") if x.is_file()]
    everything = "".join([*(x.output for x in results), *stored])
    assert "${TOKEN} and *** were refused" in everything
    assert "hunter2" not in everything
    assert "typed-in-the-file" not in everything
    with pytest.raises(BigSVDError, match=r"\$\{TOKEN\} and"):
        project.run()


def test_a_record_holds_versions_inputs_and_each_stages_figures(project):
    record = json.loads((project.out / f"runs/{project.run().id}.json").read_text())
    assert record["versions"]["numpy"] == np.__version__
    assert record["inputs"]["x.npy"]["bytes"] == (project.folder / "x.npy").stat().st_size
    model = record["stages"]["model"]
    assert model["parameters"] == {"rank": 2}
    assert model["seconds"] > 0
    assert model["summary"]["diagnostics"]["error"] < 1e-4


def test_plan_says_what_would_run_and_writes_nothing(project):
    stages = project.json("plan")["stages"]
    assert not project.out.exists()
    assert (stages["model"]["method"], stages["model"]["passes"]) == ("gram", 1)
    assert stages["scores"]["disk"] == 40 * 2 * 8
    project.run()
    stages = project.json("plan", "--set", "model.rank=3")["stages"]
    assert [x["runs"] for x in stages.values()] == [False, True, True]
    assert "rank changed from 2 to 3" in project.cli("plan", "--set", "model.rank=3").stdout


def test_an_iterative_stage_resumes_from_its_last_sweep(project, monkeypatch):
    from bigsvd.execution.checkpoint import Checkpoint

    x = project.save("x.npy", np.random.default_rng(0).normal(size=(400, 300)))
    project.edit("rank: 2", "rank: 2, method: krylov, tol: 1e-8")
    save, saves = Checkpoint.save, []

    def dying(self, state):
        self._next_save = 0
        save(self, state)
        saves.append(self)
        if len(saves) == stop:
            raise KeyboardInterrupt

    monkeypatch.setattr(Checkpoint, "save", dying)
    stop = 0
    project.run(params={"output": project.folder / "unbroken"})
    unbroken, stop = len(saves), len(saves) + 3
    with pytest.raises(KeyboardInterrupt):
        project.run()
    project.run()
    assert len(saves) == 2 * unbroken
    np.testing.assert_allclose(project.model().singular_values, singular_values(x, 2), rtol=1e-8)
    assert not list((project.out / "work").iterdir())


def test_the_budget_that_an_imputation_names_also_covers_writing_its_table(project):
    project.write("output: out\nstages: {filled: {use: impute, input: x.npy, format: csv}}")
    refusal = project.start("--set", "filled.memory=10MB").communicate()[1]
    needed = refusal.partition("use memory=")[2].split()[0]
    process = project.start("--set", f"filled.memory={needed}")
    assert "error" not in process.communicate()[1]
    assert project.read("latest/filled.csv").shape == (40, 6)


def test_a_compression_is_held_to_its_limits(project):
    project.write("""
        output: out
        stages:
          x: {use: generate, rows: 50, columns: 5}
          factors: {use: compress, input: x, rank: 1, expect: {error: 0.1}}
    """)
    with pytest.raises(CheckError, match="factors: error is"):
        project.run()


def test_an_error_keeps_its_kind_when_a_secret_in_it_is_masked(project, monkeypatch):
    monkeypatch.setenv("PLACE", "hidden-folder")
    project.edit("x.npy", '"${PLACE}/x.npy"')
    with pytest.raises(InputError, match=r"\$\{PLACE\}/x.npy"):
        project.run()
