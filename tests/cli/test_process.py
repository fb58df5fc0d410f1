"""What only a real process shows: its imports, its terminal and its signals."""

import os
import pty
import signal
import subprocess
import sys
from contextlib import suppress

import pytest

import bigsvd
from benchmarks.interfaces import command as measured
from bigsvd.cli import terminal
from bigsvd.execution.resources import parse_memory

BIGSVD = [sys.executable, "-m", "bigsvd"]


def test_version(cli):
    assert cli("--version").stdout == f"bigsvd {bigsvd.__version__}\n"


@pytest.mark.parametrize("arguments", [["--help"], ["pca", "--help"]])
def test_help_imports_no_heavy_library(arguments):
    command = [sys.executable, "-X", "importtime", *BIGSVD[1:], *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "click" in imported
    assert not imported & {"numpy", "pydantic", "rich", "dask", "ruamel.yaml"}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_terminal_shows_a_bar_and_a_signal_leaves_nothing_behind(tmp_path, number):
    screen, device = pty.openpty()
    job = ["generate", "--rows", "20000000", "--workers", "1", "-o", "x.zarr"]
    with subprocess.Popen(
        [*BIGSVD, *job],
        cwd=tmp_path,
        stderr=device,
        env={**os.environ, "TERM": "xterm"},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        os.close(device)
        shown = b""
        while b"left" not in shown:
            shown += os.read(screen, 4096)
        process.send_signal(number)
        with suppress(OSError):  # the terminal closes with the process
            while more := os.read(screen, 4096):
                shown += more
    os.close(screen)
    assert process.returncode == 128 + number
    assert b"Traceback" not in shown
    assert not list(tmp_path.iterdir())


def test_a_log_gets_plain_lines_and_few_of_them(capsys, monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(terminal, "monotonic", lambda: clock[0])
    with terminal.logged(), terminal.progress_reporter()("gram", 100) as advance:
        for _ in range(100):
            clock[0] += 0.25
            advance(1)
    assert capsys.readouterr().err == "gram: 40%, 0:00:15 left\ngram: 80%, 0:00:05 left\n"


def test_a_warning_is_one_line(cli):
    cli("generate --rows 300 --columns 200 --decay 0.1 -o x.zarr")
    result = cli("svd x.zarr --rank 5 --method krylov --max-passes 1 -o m.zarr")
    assert result.stderr.startswith("warning: max_passes=1")
    assert result.stderr.count("\n") == 1


@pytest.mark.parametrize("model", [[], ["--model", "model.zarr"]])
def test_the_budget_that_impute_names_also_covers_writing_a_table(tmp_path, model):
    bigsvd.read([[1.0, 2, 3], [2, 4, float("nan")], [3, 6, 9]]).write(tmp_path / "x.npy")
    bigsvd.impute(tmp_path / "x.npy").model.save(tmp_path / "model.zarr")
    command = [*BIGSVD, "impute", "x.npy", *model, "-o", "filled.csv", "--memory"]
    refusal = subprocess.run([*command, "10MB"], cwd=tmp_path, capture_output=True, text=True)
    needed = refusal.stderr.partition("use memory=")[2].split()[0]
    subprocess.run([*command, needed], cwd=tmp_path, capture_output=True, check=True)
    assert bigsvd.read(tmp_path / "filled.csv").shape == (3, 3)


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
def test_a_pipelines_budget_counts_the_libraries_that_a_stage_loads(tmp_path):
    bigsvd.generate(rows=50_000, columns=10).write(tmp_path / "x.zarr")
    (file := tmp_path / "job.yaml").write_text(
        "output: out\nstages:\n  table: {use: read, path: x.zarr, format: csv}\n"
    )
    with pytest.raises(subprocess.CalledProcessError) as refusal:
        measured("run", file, "--set", "table.memory=10MB")
    needed = refusal.value.stderr.partition("use memory=")[2].split()[0]
    assert measured("run", file, "--set", f"table.memory={needed}").peak * 1e9 < parse_memory(
        needed
    )
