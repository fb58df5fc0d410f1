"""Runs contenders in turn, each in a process of its own, and prints medians as a table."""

from __future__ import annotations

import multiprocessing
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

SLOW = 20
"""A contender that takes this many seconds runs only once."""


@dataclass(frozen=True)
class Contender:
    name: str
    run: Callable[[], Any]
    imports: Sequence[str] = ()
    """Loaded before the clock starts."""


@dataclass(frozen=True)
class Lap:
    seconds: float
    peak: float
    """Of the whole process, in GB."""
    answer: Any


def race(contenders: Sequence[Contender], repeats: int) -> dict[str, Lap]:
    laps: dict[str, list[Lap]] = {contender.name: [] for contender in contenders}
    for _ in range(repeats):
        for contender in contenders:
            if not any(lap.seconds > SLOW for lap in laps[contender.name]):
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                    laps[contender.name].append(pool.submit(_lap, contender).result())
    return {name: median(own) for name, own in laps.items()}


def median(laps: Sequence[Lap]) -> Lap:
    seconds = statistics.median(lap.seconds for lap in laps)
    return Lap(seconds, max(lap.peak for lap in laps), laps[0].answer)


def peak_gb(status: str) -> float:
    """From the text of a process's /proc/PID/status."""
    return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e9


def peak_of(code: str, *arguments: object) -> float:
    """Run ``code`` in a process of its own, and return its peak memory in GB."""
    at_exit = "atexit.register(lambda: print(open('/proc/self/status').read()))"
    command = [sys.executable, "-c", f"import atexit, sys; {at_exit}\n{code}", *map(str, arguments)]
    return peak_gb(subprocess.check_output(command, text=True))


def _lap(contender: Contender) -> Lap:
    for name in contender.imports:
        import_module(name)
    started = time.perf_counter()
    answer = contender.run()
    seconds = time.perf_counter() - started
    if isinstance(answer, Lap):  # It ran in another interpreter, which timed itself.
        return answer
    return Lap(seconds, peak_gb(Path("/proc/self/status").read_text()), answer)


def heading(title: str, *columns: str) -> None:
    print(f"\n### {title}\n")
    row(columns)
    row("---" for _ in columns)


def row(cells: Iterable[object]) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


BIGSVD = (
    "bigsvd.decompose.fitting",
    "bigsvd.imputation.fitting",
    "bigsvd.io.zarrs.reader",
    "bigsvd.verbs.definitions",
    "dask.threaded",
    "pydantic.fields",
    "pydantic.plugin._loader",
    "pydantic.type_adapter",
    "scipy.linalg",
    "scipy.sparse",
)
"""What bigsvd would load on first use."""


def timed(job: Callable[[], Any], at_least: int = 1) -> tuple[float, Any]:
    """The median of up to five runs in this process, within about a second; and the answer."""
    time.sleep(0.15)  # BLAS's threads go on spinning after the contender before
    laps: list[float] = []
    while len(laps) < at_least or (len(laps) < 5 and sum(laps) < 1):
        started = time.perf_counter()
        answer = job()
        laps.append(time.perf_counter() - started)
    return statistics.median_low(laps), answer
