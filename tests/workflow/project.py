"""A folder with a pipeline in it, worked on as a user would."""

import json
import os
import signal
import subprocess
import sys
from datetime import date, timedelta
from pathlib import Path
from textwrap import dedent

import numpy as np
from click.testing import CliRunner

import bigsvd
from bigsvd.cli import main

PLAIN = """
    output: out
    stages:
      table: {use: read, path: x.npy}
      model: {use: pca, input: table, rank: 2}
      scores: {use: transform, model: model, input: table}
"""
NIGHTLY = """
    output: out
    stages:
      rows: {use: read, path: "in/*.npy"}
      model: {use: pca, input: rows, rank: 3, update: true}
      scores: {use: transform, model: model, input: rows, partition: date}
"""
GATE = """
    import os, pathlib, time

    def gate(x):
        "Waits for as long as a file named shut is there."
        folder = pathlib.Path(__file__).parent
        (folder / "reached").write_text(str(os.getpid()))
        until = time.monotonic() + 120
        while (folder / "shut").exists() and time.monotonic() < until:
            time.sleep(0.01)
        return x
"""
GATED = """
    output: out
    stages:
      first: {use: read, path: x.npy, format: zarr}
      second: {use: "gates:gate", input: first}
      model: {use: pca, input: second, rank: 2}
"""


def day(number):
    return date(2026, 1, 1) + timedelta(number)


def rows(seed, m=40, n=6):
    """Rows of one steady source, whose components are well apart."""
    rng = np.random.default_rng(seed)
    return 5 + rng.normal(size=(m, n)) * 0.6 ** np.arange(n)


def singular_values(x, rank):
    return np.linalg.svd(x - x.mean(axis=0), compute_uv=False)[:rank]


def ran(record):
    return [name for name, stage in record.stages.items() if stage.status == "ran"]


class Project:
    def __init__(self, folder):
        self.folder, self.path, self.out = folder, folder / "job.yaml", folder / "out"

    def write(self, text, name="job.yaml"):
        (self.folder / name).write_text(dedent(text).lstrip("\n"))
        return self

    def edit(self, old, new, name="job.yaml"):
        text = (self.folder / name).read_text()
        assert old in text
        (self.folder / name).write_text(text.replace(old, new))

    def save(self, name, values):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        np.save(self.folder / name, values)
        return values

    def arrive(self, number, values=None):
        return self.save(f"in/{day(number)}.npy", rows(number) if values is None else values)

    def run(self, **flags):
        return bigsvd.run(self.path, **flags)

    def cli(self, command, *flags):
        return CliRunner().invoke(main, [command, str(self.path), *flags], catch_exceptions=False)

    def json(self, command, *flags):
        return json.loads(self.cli(command, "--json", *flags).stdout)

    def start(self, *flags, **options):
        command = [sys.executable, "-m", "bigsvd", "run", str(self.path), *flags]
        previous = signal.signal(signal.SIGINT, signal.default_int_handler)
        try:  # a child inherits SIGINT as ignored, which it is in a background job
            return subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **options)
        finally:
            signal.signal(signal.SIGINT, previous)

    def model(self):
        return bigsvd.load(self.out / "latest/model.zarr")

    def read(self, name):
        return bigsvd.read(self.out / name).to_numpy()

    def latest(self):
        return (self.out / "latest").resolve().name

    def generations(self):
        return sorted(x.name for x in (self.out / "generations").iterdir())

    def partitions(self, stage="scores"):
        return sorted(x.name.removeprefix("date=") for x in (self.out / stage).iterdir())

    def bytes_used(self):
        files = (Path(top, x).lstat() for top, _, names in os.walk(self.out) for x in names)
        return sum({x.st_ino: x.st_size for x in files}.values())
