"""The four ways to run a verb, from a stored input to a stored result, within 1 GB."""

from __future__ import annotations

import json
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import bigsvd
from benchmarks.contest import Lap, peak_gb, timed
from benchmarks.workloads import FOLDER
from bigsvd.execution.context import connected
from bigsvd.options.cluster import ComputeConfig

WORK = FOLDER / "work"
WAYS = ("Python", "Command line", "Pipeline", "Two workers")
MEASURED = """
import atexit, pathlib, sys
from bigsvd.cli import main
atexit.register(lambda: print(pathlib.Path("/proc/self/status").read_text(), file=sys.stderr))
main()
"""
Job = tuple[str, Path, dict[str, Any]]
"""A verb, its input, and its other arguments."""


@contextmanager
def workspace() -> Iterator[None]:
    WORK.mkdir(parents=True, exist_ok=True)
    try:
        yield
    finally:
        shutil.rmtree(WORK)


def command(*words: Any) -> Lap:
    """A command's time, start-up included, its peak memory, and its JSON."""
    arguments = [sys.executable, "-c", MEASURED, *map(str, words), "--json"]
    started = time.perf_counter()
    done = subprocess.run(arguments, check=True, capture_output=True, text=True)
    seconds = time.perf_counter() - started
    return Lap(seconds, peak_gb(done.stderr), json.loads(done.stdout))


def output(verb: str) -> Path:
    return WORK / f"{verb}.{'html' if verb == 'report' else 'zarr'}"


def every_way(jobs: Mapping[str, Job]) -> dict[str, list[float]]:
    """Each job's seconds, in the order of ``WAYS``."""
    ways = (from_python, from_command_line, from_pipeline)
    times = {name: [timed(partial(way, *job), 2)[0] for way in ways] for name, job in jobs.items()}
    with connected(ComputeConfig(cluster="local", workers=2, scratch=WORK)):
        for name, job in jobs.items():
            times[name].append(timed(partial(from_python, *job), 2)[0])
    return times


def from_python(verb: str, source: Path, arguments: dict[str, Any]) -> None:
    given = {"path" if verb == "read" else "input": source}
    result = getattr(bigsvd, verb)(**given, **arguments, memory="1GB")
    result = getattr(result, "filled", result)
    (getattr(result, "save", None) or result.write)(output(verb))


def from_command_line(verb: str, source: Path, arguments: dict[str, Any]) -> None:
    flags = [word for key, value in arguments.items() for word in (f"--{key}", value)]
    words = ("convert", source) if verb == "read" else (verb, source, *flags, "-o")
    command(*words, output(verb), "--memory", "1GB")


def from_pipeline(verb: str, source: Path, arguments: dict[str, Any]) -> None:
    given = {"path": source, "format": "zarr"} if verb == "read" else {"input": source}
    stage = {"use": verb, "memory": "1GB", **given, **arguments}
    pipeline = {"name": verb, "output": "published", "stages": {"result": stage}}
    (WORK / "pipeline.yaml").write_text(json.dumps(pipeline, default=str))
    command("run", WORK / "pipeline.yaml")
    shutil.rmtree(WORK / "published")
